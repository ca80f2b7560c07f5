"""Arrow's and pandas' own forms of columns and labels mean in a fit what they meant to the user."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from argda_scale.errors import DoubtWarning, InputError
from argda_scale.preprocessing.validation import check_domains
from tests.io.reading import read
from tests.small_task import small_task

X, Y, TARGET, _ = small_task()
FRAME = pd.DataFrame(X, columns=list("abcdef"))
CODED = pa.array([None if row == 41 else "xyz"[code] for row, code in enumerate(Y)]).dictionary_encode()


@pytest.mark.filterwarnings("ignore:A column-vector")
@pytest.mark.parametrize(
    "labels",
    [
        CODED,
        pa.chunked_array([CODED[:30], CODED[30:]]),
        pa.table({"y": CODED}),
        pd.Series(pd.arrays.ArrowExtensionArray(CODED)),
        pl.Series(CODED),
    ],
    ids=lambda labels: type(labels).__name__,
)
def test_a_null_among_coded_labels_is_refused(labels):
    with pytest.raises(InputError, match=r"label of row 41 of X .* is missing"):
        check_domains(X, labels, TARGET, None)


@pytest.mark.parametrize("other", ["Mast Cells", "mast\u00a0cells", "mast cells.", "ｍａｓｔ cells", "mast-cells"])
def test_labels_that_nearly_match_are_all_named(other):
    with pytest.warns(DoubtWarning, match="count as different classes") as caught:
        check_domains(X, np.array(["mast cells", "mast_cells", other])[Y], TARGET, None)
    assert all(name in str(caught[0].message) for name in ("mast cells", "mast_cells", other))


@pytest.mark.parametrize("names", [["CD4", "CD4-", "CD4+"], ["1-2", "12", "-12"]])
def test_a_sign_or_a_range_is_no_spelling(names):
    assert set(check_domains(X, np.array(names)[Y], TARGET, None)[1]) == set(names)


@pytest.mark.parametrize("name", [None, "case"])
def test_pandas_index_is_no_feature_of_an_arrow_table(name):
    source = pa.Table.from_pandas(FRAME.set_axis(pd.Index(np.arange(60) ** 2, name=name)))
    for each in [source] if name else [source, source.replace_schema_metadata(), pl.from_arrow(source)]:
        rows = check_domains(each, Y, pa.Table.from_pandas(FRAME), None)[0]
        assert (rows.columns, rows.read(0, 60).tolist()) == (tuple("abcdef"), X.tolist())


@pytest.mark.parametrize("writer", ["pandas", "pyarrow"])
def test_integer_categories_survive_parquet(tmp_path, writer):
    frame = FRAME.assign(ward=pd.Categorical(np.array([3, 70, 12, 5])[np.arange(60) % 4]), label=Y)
    table = pa.Table.from_pandas(frame)
    for name in ("s.parquet", "t.parquet"):
        pq.write_table(table if writer == "pandas" else table.replace_schema_metadata(), tmp_path / name)
    expected = (*"abcdef", "ward=3", "ward=70", "ward=12", "ward=5")
    assert read(tmp_path / "s.parquet", tmp_path / "t.parquet")[0].columns == expected
    if writer == "pandas":
        again = pq.read_table(tmp_path / "s.parquet").drop_columns("label")
        assert check_domains(again, Y, again, None)[0].columns == expected


def test_long_levels_that_differ_only_at_their_ends_stay_apart():
    frame = pd.DataFrame({"answer": ["I would say that " * 10 + end for end in ("yes", "no")] * 30})
    rows = check_domains(frame, Y, frame, None)[0].read(0, 2)
    assert np.sign(rows).tolist() == [[1, -1], [-1, 1]]
