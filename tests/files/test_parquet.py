"""Parquet's own cases: vectors in a column, folders of parts, and wide row groups."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from argda_scale.errors import InputError
from argda_scale.files import parquet
from tests.files.reading import X, Y, read

FRAME = pd.DataFrame(X, columns=list("abcdef")).assign(label=Y)


@pytest.mark.parametrize("kind", [pa.list_(pa.float32()), pa.large_list(pa.float64()), pa.list_(pa.float32(), 6)])
def test_a_column_of_vectors_beside_other_numbers_must_be_named(tmp_path, kind):
    table = pa.table({"vector": pa.array(X.tolist(), kind), "age": Y, "label": Y})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=4)
    with pytest.raises(InputError, match=r"vectors in vector.*--features"):
        read(tmp_path / "a.parquet")
    np.testing.assert_array_equal(read(tmp_path / "a.parquet", features="vector")[0].X, X)


@pytest.mark.parametrize("odd", [None, [], [1.0] * 5, [1.0] * 5 + [None]])
def test_an_odd_vector_is_named(tmp_path, odd):
    table = pa.table({"vector": [*X[:5].tolist(), odd], "label": Y})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=4)
    with pytest.raises(InputError, match="row 5, column 'vector'"):
        read(tmp_path / "a.parquet")


def test_parts_are_read_in_number_order_and_by_column_name(tmp_path):
    (tmp_path / "_SUCCESS").touch()
    FRAME[:0].to_parquet(tmp_path / "part.1.parquet")
    FRAME[:4].to_parquet(tmp_path / "part.2.parquet")
    FRAME[4:].iloc[:, ::-1].astype({"a": "f4"}).to_parquet(tmp_path / "part.10.parquet")
    source, _ = read(tmp_path)
    np.testing.assert_array_equal(source.X, X)
    assert source.y == Y
    FRAME.drop(columns="b").to_parquet(tmp_path / "part.11.parquet")
    with pytest.raises(InputError, match=r"part\.11\.parquet lacks the column 'b'"):
        read(tmp_path)


def test_a_partition_key_is_a_column(tmp_path):
    FRAME.to_parquet(tmp_path / "parts", partition_cols=["label"])
    source, _ = read(tmp_path / "parts")
    np.testing.assert_array_equal(source.X, X[[0, 3, 1, 4, 2, 5]])
    assert source.y == sorted(Y)


def test_wide_row_groups_are_read_in_strips(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "_OPEN_BYTES", 300_000)
    monkeypatch.setattr(parquet, "BLOCK_VALUES", 18)
    FRAME.to_parquet(tmp_path / "a.parquet", row_group_size=5)
    np.testing.assert_array_equal(read(tmp_path / "a.parquet")[0].X, X)


def test_every_kind_of_number_keeps_its_value(tmp_path):
    columns = {"a": [True], "b": [Decimal("1.25")], "c": [2**40 + 1], "d": np.float16([0.5]), "e": np.int8([-3])}
    pq.write_table(pa.table(columns | {"f": [0.1], "label": ["x"]}), tmp_path / "a.parquet")
    assert read(tmp_path / "a.parquet")[0].X.tolist() == [[1, 1.25, 2**40 + 1, 0.5, -3, 0.1]]
