"""Every container, memory layout and label type gives the result of a plain array."""

import copy
import io

import dask.array as da
import dask.dataframe as dd
import h5py
import numpy as np
import pandas as pd
import pytest
import zarr
from scipy import sparse
from sklearn.exceptions import DataConversionWarning

from argda_scale import ARGDA
from argda_scale.errors import InputError
from tests.small_task import fit, fit_despite_doubts, small_task

# Small whole numbers, which every type holds exactly.
_task = small_task(noise=1.2)
X, TARGET = ((4 * rows).round() + 40 for rows in (_task.X, _task.target))
Y = _task.y


@pytest.fixture(scope="module")
def plain():
    return fit(X, Y, TARGET)


def read_only(rows, path):
    rows = rows.copy()
    rows.flags.writeable = False
    return rows


def memmap(rows, path):
    np.save(path.with_suffix(".npy"), rows)
    return np.load(path.with_suffix(".npy"), mmap_mode="r")


def hdf5(**options):
    def store(rows, path):
        with h5py.File(path, "w") as file:
            file.create_dataset("rows", data=rows, **options)
        return h5py.File(path)["rows"]

    return store


def zarr_array(**options):
    return lambda rows, path: zarr.create_array(path, data=rows, **options)


def sparse_chunks(rows, layout, **options):
    return da.from_array(rows, chunks=(25, 4)).map_blocks(layout, **options)


def unsorted_duplicates(rows, path):
    """A CSR matrix that stores each value as two halves."""
    columns = np.tile(np.arange(6)[::-1], 2 * len(rows))
    return sparse.csr_array((np.tile(rows[:, ::-1] / 2, 2).ravel(), columns, 12 * np.arange(len(rows) + 1)))


CONTAINERS = {
    "read-only": read_only,
    "Fortran order": lambda rows, _: np.asfortranarray(rows),
    "strided": lambda rows, _: np.repeat(rows[::-1], 2, axis=1)[::-1, ::2],
    **{name: lambda rows, _, name=name: rows.astype(name) for name in ("u1", "i8", "f2", "f4", ">f4", ">i2", "O")},
    "lists": lambda rows, _: rows.tolist(),
    "masked, with nothing hidden": lambda rows, _: np.ma.array(rows),
    "memmap": memmap,
    "memmap, Fortran order": lambda rows, path: memmap(np.asfortranarray(rows, ">f4"), path),
    "memmap, sliced": lambda rows, path: memmap(np.pad(rows, 3), path)[3:-3, 3:-3],
    **{
        name: lambda rows, _, name=name: getattr(sparse, name)(rows)
        for name in ("csr_matrix", "csr_array", "csc_array", "coo_matrix", "lil_array", "dok_array")
    },
    "CSR with duplicates": unsorted_duplicates,
    "DataFrame": lambda rows, _: pd.DataFrame(rows, columns=["a", "b", "dtype", "mask", "_mask", "shape"]),
    "DataFrame, unnamed": lambda rows, _: pd.DataFrame(rows, index=np.arange(len(rows))[::-1]),
    "DataFrame, mixed types": lambda rows, _: pd.DataFrame(rows).astype({0: "Int64", 1: "u1", 2: "float[pyarrow]"}),
    "Zarr v3": zarr_array(chunks=(7, 6)),
    "Zarr v2": zarr_array(chunks=(7, 6), zarr_format=2),
    "Zarr, sharded": zarr_array(chunks=(8, 3), shards=(32, 6)),
    "Zarr, chunked by column": zarr_array(chunks=(60, 1)),
    "Zarr in memory": lambda rows, _: zarr.array(rows),
    "Dask": lambda rows, _: da.from_array(rows, chunks=(25, 4)),
    "Dask, of unknown length": lambda rows, _: (array := da.from_array(rows, chunks=(25, 4)))[array[:, 0] > 0],
    **{
        f"Dask, of {name} chunks": lambda rows, _, name=name: sparse_chunks(rows, getattr(sparse, name))
        for name in ("csr_array", "csc_matrix", "coo_matrix")
    },
    "Dask, of sparse chunks that it takes for dense": lambda rows, _: sparse_chunks(
        rows, sparse.csr_array, meta=np.empty((0, 0))
    ),
    "Dask frame": lambda rows, _: dd.from_pandas(pd.DataFrame(rows).astype({1: "u1"}), npartitions=3),
    "HDF5": hdf5(),
    "HDF5 in a buffer": lambda rows, _: h5py.File(io.BytesIO(), "w").create_dataset("rows", data=rows),
    "HDF5, compressed": hdf5(chunks=(7, 4), compression="gzip", dtype=">f4"),
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_a_container_gives_the_result_of_a_plain_array(name, plain, tmp_path):
    source, target = CONTAINERS[name](X, tmp_path / "source"), CONTAINERS[name](TARGET, tmp_path / "target")
    model = fit(source, Y, target)
    np.testing.assert_array_equal(model.target_proba_, plain.target_proba_)
    np.testing.assert_array_equal(model.predict_proba(target), plain.predict_proba(TARGET))
    np.testing.assert_array_equal(model.transform(target), plain.transform(TARGET))


@pytest.mark.parametrize("name", ["memmap", "csc_array", "DataFrame", "Zarr, sharded", "Dask", "HDF5, compressed"])
def test_a_container_of_both_domains(name, plain, tmp_path):
    rows = CONTAINERS[name](np.stack([X, TARGET], axis=1).reshape(120, 6), tmp_path / "both")
    model = ARGDA().fit(rows, np.repeat(Y, 2), sample_domain=np.tile([1, -1], 60))
    np.testing.assert_array_equal(model.target_proba_, plain.target_proba_)


@pytest.mark.parametrize("target", [TARGET, TARGET.astype(np.uint8), sparse.csr_array(TARGET)], ids=type)
def test_the_domains_may_differ_in_type(target, plain):
    np.testing.assert_array_equal(fit(X.astype(np.float32), Y, target).target_proba_, plain.target_proba_)


def test_wide_sparse_and_dense_domains_mix():
    source, target = np.pad(X, ((0, 0), (0, 3_000))), np.pad(TARGET, ((0, 0), (0, 3_000)))
    dense, mixed = fit(source, Y, target), fit(source.astype(np.float32), Y, sparse.csr_array(target))
    np.testing.assert_array_equal(mixed.target_labels_, dense.target_labels_)
    np.testing.assert_array_equal(mixed.predict(target), dense.predict(sparse.csr_array(target)))


def test_a_prior_of_float32_thirds():
    single, double = (fit(X, Y, TARGET, class_prior=np.full(3, 1 / 3, dtype)) for dtype in ("f4", "f8"))
    np.testing.assert_array_equal(single.target_proba_, double.target_proba_)


@pytest.mark.parametrize(
    "values",
    [[3, 7, 42], ["a", "b", "c"], [1.0, 2.0, 3.0], [-1, 0, 1], ["$x$", "<b>x</b>", "=1+1"], [b"a", b"b", b"c"]],
    ids=str,
)
def test_labels_come_back_in_the_users_values(values, plain):
    values = np.array(values)
    model = fit(X, values[Y], TARGET)
    np.testing.assert_array_equal(model.target_labels_, values[plain.target_labels_], strict=True)
    np.testing.assert_array_equal(model.predict(TARGET), values[plain.predict(TARGET)], strict=True)


@pytest.mark.parametrize("values", [[False, True], [-1, 1]], ids=str)
def test_two_classes(values):
    values, codes = np.array(values), Y % 2
    expected = values[fit(X, codes, TARGET).target_labels_]
    np.testing.assert_array_equal(fit(X, values[codes], TARGET).target_labels_, expected, strict=True)


NAMES = np.array(["ant", "bee", "cat"])[Y]
LABEL_CONTAINERS = {
    "list": lambda: NAMES.tolist(),
    "objects": lambda: NAMES.astype(object),
    "boxed numbers": lambda: Y.astype(object),
    "StringDType": lambda: NAMES.astype("T"),
    "big-endian": lambda: Y.astype(">i4"),
    "Series": lambda: pd.Series(NAMES, index=np.arange(60)[::-1]),
    "categorical": lambda: pd.Categorical(NAMES, categories=["cat", "unused", "bee", "ant"]),
    "nullable": lambda: pd.array(Y, "Int64"),
    "Zarr": lambda: zarr.array(Y),
    "Dask": lambda: da.from_array(Y, chunks=7),
}


@pytest.mark.parametrize("name", LABEL_CONTAINERS)
def test_a_container_of_labels(name, plain):
    model = fit(X, LABEL_CONTAINERS[name](), TARGET)
    np.testing.assert_array_equal(model.target_proba_, plain.target_proba_)
    assert model.classes_.tolist() in ([0, 1, 2], ["ant", "bee", "cat"])


@pytest.mark.parametrize("column", [np.asarray, pd.DataFrame, sparse.csr_array])
def test_a_column_vector_of_labels(column, plain):
    with pytest.warns(DataConversionWarning, match="column-vector y"):
        np.testing.assert_array_equal(fit(X, column(Y[:, None]), TARGET).target_labels_, plain.target_labels_)


@pytest.mark.parametrize("on_target", [_task.truth, np.full(60, 99), np.full(60, np.nan), [None] * 60])
def test_labels_on_target_rows_are_never_read(on_target, plain):
    model = ARGDA().fit(np.r_[X, TARGET], [*Y, *on_target], sample_domain=np.repeat([1, -1], 60))
    np.testing.assert_array_equal(model.target_proba_, plain.target_proba_)


@pytest.mark.parametrize("width", [6, 3_000])
@pytest.mark.parametrize("container", [np.float32, np.float64, sparse.csr_array])
def test_the_callers_arrays_are_unchanged(container, width):
    given = [container(np.pad(rows, ((0, 0), (0, width - 6)))) for rows in (X, TARGET)]
    before, y = copy.deepcopy(given), Y.astype(np.int32)
    fit_despite_doubts(given[0], y, given[1], standardize="domain", normalize=True, max_iter=1).predict(given[1])
    assert all((now != was).sum() == 0 for now, was in zip([*given, y], [*before, Y], strict=True))


def test_a_zarr_store_that_lost_a_chunk_is_refused_with_its_rows(plain, tmp_path):
    target = zarr.create_array(tmp_path / "target", data=TARGET, chunks=(5, 6))
    (tmp_path / "target" / "c" / "2" / "0").unlink()
    for use in (lambda: fit(X, Y, target), lambda: plain.predict(target)):
        with pytest.raises(InputError, match="no stored chunk for rows 10 to 14"):
            use()


def test_and_so_are_labels_that_lost_one(tmp_path):
    labels = zarr.create_array(tmp_path / "y", data=np.arange(60) % 3, chunks=(20,))
    (tmp_path / "y" / "c" / "1").unlink()
    with pytest.raises(InputError, match="y has no stored chunk for rows 20 to 39"):
        fit(X, labels, TARGET)
