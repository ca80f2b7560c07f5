"""Calls of `fit` that would give wrong labels in silence, or another library's error."""

import dask.array as da
import dask.dataframe as dd
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from argda_scale import ARGDA
from argda_scale.errors import AdaptationWarning, InputError
from argda_scale.preprocessing.validation import check_domains, check_matrix
from tests.small_task import small_task

X, Y, TARGET, _ = small_task()


def test_a_pipeline_inside_a_pipeline():
    with pytest.warns(AdaptationWarning, match="earlier steps, such as StandardScaler"):
        make_pipeline(StandardScaler(), make_pipeline(ARGDA())).fit(X, Y, pipeline__argda__X_target=TARGET)
    make_pipeline(make_pipeline(ARGDA())).fit(X, Y, pipeline__argda__X_target=TARGET)


@pytest.mark.parametrize(
    ("name", "library"), [(int, pd.DataFrame), (lambda at: ("a", at), pd.DataFrame), (str, dd.from_pandas)]
)
def test_columns_in_another_order_whatever_names_them(name, library):
    frame = pd.DataFrame(X).rename(columns=name)
    with pytest.raises(InputError, match="out of order"):
        ARGDA().fit(library(frame), Y, library(frame.iloc[:, ::-1]))


def test_a_dask_frame_is_read_by_its_partitions():
    rows = check_matrix(dd.from_pandas(pd.DataFrame(X), chunksize=10), "X")
    assert rows.shape == X.shape and rows.chunk_rows == 10


@pytest.mark.parametrize("given", [{"a": [1, 2]}, pa.table({"a": [1, 2]}).to_reader()])
def test_what_is_neither_an_array_nor_a_frame(given):
    with pytest.raises(InputError, match=f"of type {type(given).__name__}"):
        ARGDA().fit(given, [0, 1])


def test_labels_of_128_bits():
    assert check_domains(X, pl.Series(Y, dtype=pl.Int128), TARGET, None)[2].tolist() == Y.tolist()


def test_masked_values_of_a_dask_array():
    with pytest.raises(InputError, match="masked values"):
        ARGDA().fit(X, Y, da.ma.masked_greater(da.from_array(TARGET), 1))
