"""Parquet's own cases: vectors in a column, folders of parts, and long row groups that are read in place."""

import json
import pickle
import uuid
from contextlib import closing
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from argda_scale.errors import AdaptationWarning, BudgetError, InputError
from argda_scale.execution.machine import resident_bytes
from argda_scale.io import urls
from argda_scale.io.formats import columnar, parquet
from argda_scale.io.hints import Hints
from argda_scale.io.staging import Staging
from tests.io.reading import X, Y, read

FRAME = pd.DataFrame(X, columns=list("abcdef")).assign(label=Y)


@pytest.mark.parametrize("kind", [pa.list_(pa.float32()), pa.large_list(pa.float64()), pa.list_(pa.float32(), 6)])
def test_a_column_of_vectors_beside_other_numbers_is_the_features(tmp_path, kind):
    table = pa.table({"vector": pa.array(X.tolist(), kind), "age": Y, "label": Y})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=4)
    with pytest.warns(AdaptationWarning, match="not used as features: age"):
        np.testing.assert_array_equal(read(tmp_path / "a.parquet")[0].X, X)
    with pytest.raises(InputError, match=r"vectors in vector.*--features"):
        read(tmp_path / "a.parquet", features="vector,age")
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


def test_a_part_that_its_name_hides_is_refused(tmp_path):
    for name in ("part.parquet", "_more.parquet", "_metadata"):
        FRAME.to_parquet(tmp_path / name)
    with pytest.raises(InputError, match=r"_more\.parquet starts with _.*rename it"):
        read(tmp_path)
    (tmp_path / "_more.parquet").unlink()
    np.testing.assert_array_equal(read(tmp_path)[0].X, X)


def test_a_partition_key_is_a_column(tmp_path):
    FRAME.to_parquet(tmp_path / "parts", partition_cols=["label"])
    source, _ = read(tmp_path / "parts")
    np.testing.assert_array_equal(source.X, X[[0, 3, 1, 4, 2, 5]])
    assert source.y == sorted(Y)


def test_a_remote_folder_is_read_like_a_local_one(tmp_path):
    FRAME.assign(id=list("uvwxyz")).to_parquet(tmp_path / "parts", partition_cols=["label"])
    FRAME.to_csv(tmp_path / "s.csv", index=False)
    urls.copy(tmp_path, remote := f"memory://{uuid.uuid4().hex}")
    source, target = read(f"{remote}/s.csv", f"{remote}/parts")
    urls.remove(remote)
    assert (source.X.tolist(), target.y, target.ids) == (X.tolist(), sorted(Y), list("uxvywz"))


def test_wide_row_groups_are_read_in_strips(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "_OPEN_BYTES", 40_000)
    FRAME.to_parquet(tmp_path / "a.parquet", row_group_size=5)
    np.testing.assert_array_equal(read(tmp_path / "a.parquet")[0].X, X)


def test_every_kind_of_number_keeps_its_value(tmp_path):
    columns = {"a": [True], "b": [Decimal("1.25")], "c": [2**40 + 1], "d": np.float16([0.5]), "e": np.int8([-3])}
    pq.write_table(pa.table(columns | {"f": [0.1], "label": ["x"]}), tmp_path / "a.parquet")
    assert read(tmp_path / "a.parquet")[0].X.tolist() == [[1, 1.25, 2**40 + 1, 0.5, -3, 0.1]]


SPARK = pa.struct(
    {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
)


def spark_vectors():
    dense = [{"type": 1, "values": row} for row in X.tolist()]
    sparse = [{"type": 0, "size": 6, "indices": row.nonzero()[0], "values": row[row != 0]} for row in X]
    return pa.array(dense[:2] + sparse[2:5] + dense[5:], SPARK)


@pytest.mark.parametrize(
    "vectors",
    [
        spark_vectors,
        lambda: pa.FixedShapeTensorArray.from_numpy_ndarray(X.reshape(6, 2, 3)),
        lambda: pa.array(X.tolist(), pa.list_view(pa.float32())),
    ],
    ids=["spark", "tensor", "list view"],
)
def test_other_kinds_of_vector(tmp_path, vectors):
    try:
        pq.write_table(pa.table({"vector": vectors(), "label": Y}), tmp_path / "a.parquet", row_group_size=4)
    except pa.ArrowNotImplementedError:
        pytest.skip("this pyarrow cannot write it")
    np.testing.assert_array_equal(read(tmp_path / "a.parquet")[0].X, X)


def test_an_index_without_its_metadata_is_no_feature(tmp_path):
    table = pa.Table.from_pandas(FRAME.set_axis([5, 3, 9, 1, 0, 2])).replace_schema_metadata()
    pq.write_table(table, tmp_path / "a.parquet")
    assert "__index_level_0__" in table.column_names
    np.testing.assert_array_equal(read(tmp_path / "a.parquet")[0].X, X)


def test_ids_are_as_their_own_tools_show_them(tmp_path):
    def ids(table):
        pq.write_table(table, tmp_path / "t.parquet", row_group_size=4)
        return read(tmp_path / "s.parquet", tmp_path / "t.parquet")[1].ids

    FRAME.to_parquet(tmp_path / "s.parquet")
    plain = pa.Table.from_pandas(FRAME)
    assert ids(plain.append_column("id", [12345678901.0 + np.arange(6)]))[::5] == ["12345678901", "12345678906"]
    assert ids(plain.append_column("id", [[2**60 + 1, None] * 3]))[:2] == [str(2**60 + 1), ""]
    assert ids(pa.Table.from_pandas(FRAME.set_axis(pd.RangeIndex(10, 22, 2, name="id"))))[::5] == ["10", "20"]
    if hasattr(pa, "uuid"):
        keys = [uuid.uuid5(uuid.NAMESPACE_OID, str(row)) for row in range(6)]
        column = pa.array([key.bytes for key in keys], pa.uuid())
        assert ids(plain.append_column("id", column)) == list(map(str, keys))


def test_linked_partitions_and_every_usual_suffix_are_read(tmp_path):
    (table := tmp_path / "table").mkdir()
    (elsewhere := tmp_path / "elsewhere").mkdir()
    for row, name in enumerate(["0.parq", "1.parquet.gzip", "2.snappy.parquet", "3_without_suffix"]):
        FRAME[row : row + 1].to_parquet(table / name)
    FRAME[4:].to_parquet(elsewhere / "part.parquet")
    (table / "later").symlink_to(elsewhere)
    (elsewhere / "loop").symlink_to(table)
    np.testing.assert_array_equal(read(table)[0].X, X)


def test_metadata_that_the_budget_cannot_hold_is_refused_unread(tmp_path, monkeypatch):
    FRAME.to_parquet(tmp_path / "a.parquet", row_group_size=1)
    monkeypatch.setattr(parquet, "_FOOTER_GROWTH", 10**5)
    with pytest.raises(BudgetError, match=r"Loading the metadata.*fewer row groups"):
        read(tmp_path / "a.parquet", budget=resident_bytes() + 50 * 10**6)


@pytest.mark.parametrize(
    "options", [{}, {"use_dictionary": False, "column_encoding": {"id": "DELTA_BYTE_ARRAY"}}, None]
)
def test_a_few_long_texts_count_in_the_budget(tmp_path, monkeypatch, options):
    monkeypatch.setattr(parquet, "_TEXT_BYTES", 1_000)
    frame, path = pd.concat([FRAME] * 500, ignore_index=True), tmp_path / "t.parquet"
    frame["id"] = [f"{row:>{50_000 if row >= 2_990 else 1}}" for row in range(3_000)]
    pl.from_pandas(frame).write_parquet(path) if options is None else frame.to_parquet(path, **options)
    FRAME.to_parquet(tmp_path / "s.parquet")
    assert read(tmp_path / "s.parquet", path)[1].ids == frame.id.tolist()
    monkeypatch.setattr(parquet, "_PAGE_COPIES", 50_000)
    with pytest.raises(BudgetError, match=r"Reading column 'id'.*--ignore"):
        read(tmp_path / "s.parquet", path, budget=resident_bytes() + 900 * 10**6)


@pytest.mark.parametrize("options", [{}, {"data_page_version": "2.0", "write_page_checksum": True}, None])
def test_a_large_group_of_ids_costs_only_its_largest_page(tmp_path, options):
    frame, path = pd.DataFrame({"id": [f"{row:0200}" for row in range(100_000)]}), tmp_path / "t.parquet"

    def read_ids():
        file = parquet.open_parquet(str(path), Hints(), Staging(tmp_path, resident_bytes() + 60 * 10**6))
        return np.concatenate(list(file.vector("id"))).tolist()

    pl.from_pandas(frame).write_parquet(path) if options is None else frame.to_parquet(path, **options)
    assert read_ids() == frame.id.tolist()
    frame.to_parquet(path, dictionary_pagesize_limit=2**30)  # which makes them one page
    with pytest.raises(BudgetError, match="Reading column 'id'"):
        read_ids()


def opened(path, folder):
    return closing(parquet.open_parquet(str(path), Hints(), Staging(folder)))


LONG = np.random.default_rng(0).normal(size=(60_000, 3)).astype("f4")
LONG[:, 1] = LONG[:, 1].round()  # whose pages all use the dictionary, while the others' outgrow theirs
LONG[::7, 2] = np.nan
WRITERS = {
    "pyarrow": lambda table, path: pq.write_table(table, path, data_page_size=4_000, dictionary_pagesize_limit=20_000),
    "plain, version 2": lambda table, path: pq.write_table(
        table, path, use_dictionary=False, data_page_version="2.0", write_page_checksum=True, data_page_size=3_000
    ),
    "two groups": lambda table, path: pq.write_table(table, path, 35_000, compression="zstd", write_page_index=True),
    "polars": lambda table, path: pl.from_arrow(table).write_parquet(path, row_group_size=10**6, data_page_size=5_000),
}


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("layout", ["columns", "list", "fixed list"])
def test_any_rows_of_a_long_row_group_are_read_in_place(tmp_path, writer, layout):
    expected = LONG if layout == "columns" else np.nan_to_num(LONG)
    vectors = pa.FixedSizeListArray.from_arrays(expected.ravel(), 3)
    columns = {"v": vectors if layout == "fixed list" else vectors.cast(pa.list_(pa.float32()))}
    if layout == "columns":
        columns = {name: pa.array(values, from_pandas=True) for name, values in zip("abc", LONG.T, strict=True)}
    WRITERS[writer](pa.table(columns), path := tmp_path / "t.parquet")
    with opened(path, tmp_path) as file:
        rows = file.read(list(columns))
        sent = pickle.dumps(cells := getattr(rows, "cells", rows))
        spans = np.sort(np.random.default_rng(1).integers(0, 60_001, (12, 2))).tolist()
        for start, stop in [*spans, (0, 1), (59_999, 60_000), (20_000, 40_000), (5, 5), (0, 60_000)]:
            np.testing.assert_array_equal(pickle.loads(sent).read(start, stop), expected[start:stop])
    assert (cells.portable, len(sent) < 2_000, list(tmp_path.iterdir())) == (True, True, [path])


def test_text_in_a_long_row_group_has_the_same_tokens_in_any_span(tmp_path):
    words = pd.Series(np.random.default_rng(0).choice(["red", "green", None], 50_000))
    frame = pd.DataFrame({"word": words, "level": words.astype("category")})
    frame.to_parquet(tmp_path / "t.parquet", data_page_size=500)
    with opened(tmp_path / "t.parquet", tmp_path) as file:
        table = file.read(["word", "level"])
        block = table.read(31_234, 31_300)
    spelled = [[None if np.isnan(cell) else table.spell(cell) for cell in column] for column in block.T]
    assert spelled == [[word if isinstance(word, str) else None for word in words[31_234:31_300]]] * 2


@pytest.mark.parametrize("column", ["x", "v"])
def test_a_span_at_the_end_of_a_row_group_costs_only_its_own_pages(tmp_path, monkeypatch, column):
    values = np.random.default_rng(0).normal(size=400_000)
    table = pa.table({"x": values, "v": pa.FixedSizeListArray.from_arrays(np.repeat(values, 2), 2)})
    pq.write_table(table, path := tmp_path / "t.parquet", data_page_size=2**15)
    sizes, read = [], parquet._Splice.read
    with opened(path, tmp_path) as file:
        rows = file.read([column])
        monkeypatch.setattr(parquet._Splice, "read", lambda *given: (sizes.append(len(got := read(*given))), got)[1])
        np.testing.assert_array_equal(rows.read(390_000, 395_000)[:, 0], values[390_000:395_000])
    assert 0 < sum(sizes) < path.stat().st_size / 20


def test_an_odd_vector_deep_in_a_row_group_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(columnar, "_WINDOW_ROWS", 2**12)
    vectors = [[1.0, 2.0]] * 30_000
    vectors[17_000], vectors[25_000] = [1.0], [1.0] * 3
    pq.write_table(pa.table({"v": vectors}), tmp_path / "t.parquet", data_page_size=100)
    with opened(tmp_path / "t.parquet", tmp_path) as file, pytest.raises(InputError, match="row 17000, column 'v'"):
        list(file.read(["v"]).blocks(step=100))


def test_a_file_that_is_replaced_while_it_is_read_is_refused(tmp_path):
    FRAME.to_parquet(path := tmp_path / "t.parquet")
    with opened(path, tmp_path) as file:
        rows = file.read(["a"])
        FRAME.drop(columns="b").to_parquet(path)
        with pytest.raises(InputError, match=r"t\.parquet changed while"):
            rows.read(0, 2)


def test_a_folder_names_its_parts_and_keeps_its_ids_type(tmp_path):
    (tmp_path / "t/k=1").mkdir(parents=True)
    for number, rows in ((10, FRAME[:2]), (2, FRAME[2:])):
        rows.assign(id=rows.index.astype("i4")).to_parquet(tmp_path / f"t/k=1/{number}.parquet", index=False)
    with opened(tmp_path / "t", tmp_path) as file, opened(tmp_path / "t/k=1/2.parquet", tmp_path) as one:
        assert (file.parts, one.parts) == ([("k=1/2.parquet", 4), ("k=1/10.parquet", 2)], ())
        assert pa.concat_arrays(file.ids("id")) == pa.array([2, 3, 4, 5, 0, 1], pa.int32())


def test_hugging_faces_class_codes_become_their_names(tmp_path):
    about = {"info": {"features": {"label": {"_type": "ClassLabel", "names": ["cat", "dog"]}}}}
    table = pa.table({"label": [1, -1, 0]}).replace_schema_metadata({"huggingface": json.dumps(about)})
    pq.write_table(table, tmp_path / "t.parquet")
    with opened(tmp_path / "t.parquet", tmp_path) as file:
        assert next(file.vector("label")).tolist() == ["dog", None, "cat"]
