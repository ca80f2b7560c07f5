"""Every format gives back the values that were saved."""

import gzip
import pickle
import shutil

import h5py
import numpy as np
import pandas as pd
import pytest
import zarr
from scipy import io, sparse
from sklearn.datasets import dump_svmlight_file

from argda_scale.errors import BudgetError, InputError
from argda_scale.execution.machine import resident_bytes
from argda_scale.io import staging
from argda_scale.io.formats import base
from argda_scale.io.hints import Hints
from argda_scale.preprocessing.domain_files import read_domains
from tests.io.reading import X, Y, read


def save_zarr(path, zarr_format=3, **options):
    group = zarr.create_group(path, zarr_format=zarr_format)
    group.create_array("X", data=X, **options)
    group.create_array("y", data=np.array(Y))


def save_zipped_zarr(path):
    save_zarr(path.with_suffix(""))
    shutil.make_archive(path.with_suffix(""), "zip", path.with_suffix(""))


def save_hdf5(path, **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("set/data", data=X, **options)
        file["set/target"] = np.array(Y)[:, None]


def save_v73(path, **variables):
    """As MATLAB does: HDF5 after a 512-byte header, with every matrix transposed."""
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            if sparse.issparse(value):
                value, group = sparse.csc_array(value), file.create_group(name)
                group.attrs["MATLAB_sparse"] = value.shape[0]
                group["data"], group["ir"], group["jc"] = (
                    value.data,
                    value.indices.astype("u8"),
                    value.indptr.astype("u8"),
                )
            elif isinstance(value, list):
                for at, text in enumerate(value):
                    file[f"#refs#/{at}"] = np.frombuffer(text.encode("utf-16-le"), "<u2")[:, None]
                    file[f"#refs#/{at}"].attrs["MATLAB_class"] = np.bytes_("char")
                cells = [[file[f"#refs#/{at}"].ref for at in range(len(value))]]
                file.create_dataset(name, data=cells, dtype=h5py.ref_dtype).attrs["MATLAB_class"] = np.bytes_("cell")
            else:
                file[name] = value.T
                file[name].attrs["MATLAB_class"] = np.bytes_("char" if value.dtype == "u2" else "double")
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


def frame():
    return pd.DataFrame(X, columns=list("abcdef")).assign(label=Y)


COLUMN = np.array(Y, float)[:, None]
SAVERS = {
    "stored.npz": lambda path: np.savez(path, X=X, y=Y),
    "compressed.npz": lambda path: np.savez_compressed(path, X=X.astype("f2"), y=COLUMN),
    "fortran.npz": lambda path: np.savez_compressed(path, X=np.asfortranarray(X, ">f4"), y=np.array(Y, ">i2")),
    "unused_pickle.npz": lambda path: np.savez(path, X=X, y=Y, notes={"a": 1}),
    "v3.zarr": save_zarr,
    "v2.zarr": lambda path: save_zarr(path, zarr_format=2),
    "by_column": lambda path: save_zarr(path, chunks=(6, 1)),
    "sharded.zarr": lambda path: save_zarr(path, chunks=(2, 3), shards=(4, 6)),
    "store.zarr.zip": save_zipped_zarr,
    "plain.h5": save_hdf5,
    "chunked.HDF5": lambda path: save_hdf5(path, chunks=(5, 2), compression="gzip"),
    "v4.mat": lambda path: io.savemat(path, {"fts": X, "labels": COLUMN}, format="4"),
    "v5.mat": lambda path: io.savemat(path, {"fts": X, "labels": COLUMN, "note": "hello"}),
    "v7.mat": lambda path: io.savemat(path, {"X": X, "Y": COLUMN.T}, do_compression=True),
    "v5_sparse.mat": lambda path: io.savemat(path, {"X": sparse.csc_array(X), "y": sparse.csc_array(COLUMN)}),
    "v73.mat": lambda path: save_v73(path, fts=X, labels=COLUMN),
    "v73_sparse.mat": lambda path: save_v73(path, X=sparse.csc_array(X), y=sparse.csc_array(COLUMN)),
    "sparse.svm": lambda path: dump_svmlight_file(X, Y, str(path), comment="a comment"),
    "sparse_without_suffix": lambda path: dump_svmlight_file(X, Y, str(path), query_id=Y),
    "table.csv": lambda path: frame().to_csv(path, index=False),
    "indexed.csv.gz": lambda path: frame().to_csv(path),
    "table.tsv": lambda path: frame().to_csv(path, sep="\t", index=False),
    "table.parquet": lambda path: frame().set_index(np.array(Y)).to_parquet(path, row_group_size=4),
    "vectors.parquet": lambda path: pd.DataFrame({"vector": list(X), "label": Y}).to_parquet(path),
}


@pytest.mark.parametrize("name", SAVERS)
def test_the_saved_values_come_back(tmp_path, name):
    SAVERS[name](tmp_path / name)
    source, _ = read(tmp_path / name)
    np.testing.assert_array_equal(source.X, X)
    assert source.y == Y
    assert {type(label) for label in source.y} == {int}
    assert source.is_sparse == ("sparse" in name)


@pytest.mark.parametrize("name", [name for name in SAVERS if not name.startswith(("sparse", "vectors"))])
def test_samples_in_columns(tmp_path, name):
    SAVERS[name](tmp_path / name)
    source, target = read(tmp_path / name, samples_in_columns=True, target_samples_in_columns=False)
    np.testing.assert_array_equal(source.X, X.T)
    np.testing.assert_array_equal(target.X, X)


@pytest.mark.parametrize("name", [name for name in SAVERS if not name.endswith(".zip")])
def test_a_worker_can_read_the_rows_by_path(tmp_path, name):
    SAVERS[name](tmp_path / name)
    np.save(tmp_path / "t.npy", X)
    paths = str(tmp_path / name), str(tmp_path / "t.npy")
    with read_domains(*paths, Hints(), staging.Staging(tmp_path)) as (source, _):
        rows = getattr(source.features, "cells", source.features)  # those of a table, which is not encoded yet
        assert rows.portable
        block = pickle.loads(pickle.dumps(rows)).read(1, 4)
        np.testing.assert_array_equal(sparse.csr_array(block.astype(float)).toarray(), X[1:4])


@pytest.mark.parametrize("name", [name for name in SAVERS if name.endswith(("z", "zip", "5", "mat", "parquet"))])
def test_a_file_cut_short_is_named(tmp_path, name):
    SAVERS[name](tmp_path / name)
    whole = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(whole[: len(whole) // 2])
    with pytest.raises(InputError, match=name):
        read(tmp_path / name)


@pytest.mark.parametrize("turned", [False, True])
@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
def test_scipy_sparse_files_with_a_file_of_labels(tmp_path, layout, compressed, turned):
    matrix = sparse.csr_array(np.vstack([X, np.zeros(6)]))
    sparse.save_npz(tmp_path / "X.npz", (matrix.T if turned else matrix).asformat(layout), compressed)
    np.save(tmp_path / "y.npy", [*Y, 3])
    source, _ = read(tmp_path / "X.npz", labels=str(tmp_path / "y.npy"), samples_in_columns=turned)
    np.testing.assert_array_equal(source.X, matrix.toarray())
    assert source.is_sparse
    assert source.y == [*Y, 3]


NAMES = ["é", "ab", "c", "é", "ab", "c"]


def save_hdf5_names(path, dtype):
    with h5py.File(path, "w") as file:
        file["X"], file["y"] = X, np.array([name.encode() for name in NAMES], dtype)


def save_zarr_names(path):
    group = zarr.create_group(path)
    group["X"] = X
    group.create_array("y", shape=(6,), dtype=str)[:] = NAMES


NAME_SAVERS = {
    "a.npz": lambda path: np.savez(path, X=X, y=NAMES),
    "a.zarr": save_zarr_names,
    "fixed.h5": lambda path: save_hdf5_names(path, "S4"),
    "varying.h5": lambda path: save_hdf5_names(path, h5py.string_dtype()),
    "char.mat": lambda path: io.savemat(path, {"X": X, "y": NAMES}),
    "cell.mat": lambda path: io.savemat(path, {"X": X, "y": np.array(NAMES, object)}),
    "cell73.mat": lambda path: save_v73(path, X=X, y=NAMES),
    "char73.mat": lambda path: save_v73(path, X=X, y=np.array([list(map(ord, n.ljust(2))) for n in NAMES], "u2")),
    "a.parquet": lambda path: frame().assign(label=pd.Categorical(NAMES)).to_parquet(path),
}


@pytest.mark.parametrize("name", NAME_SAVERS)
def test_text_labels(tmp_path, name):
    NAME_SAVERS[name](tmp_path / name)
    assert read(tmp_path / name)[0].y == NAMES


def test_svmlight_files_line_up_whatever_their_largest_index(tmp_path, monkeypatch):
    monkeypatch.setattr(base, "_LINE_BYTES", 1)
    (tmp_path / "s.txt").write_text("+1 1:0.5 2:1\n\n-1 2:2 # note\n")
    (tmp_path / "t.libsvm.gz").write_bytes(gzip.compress(b"1 0:7\n1\n-1 3:4\n"))
    source, target = read(tmp_path / "s.txt", tmp_path / "t.libsvm.gz")
    assert (source.X.tolist(), source.y) == ([[0, 0.5, 1, 0], [0, 0, 2, 0]], [1, -1])
    assert target.X.tolist() == [[7, 0, 0, 0], [0, 0, 0, 0], [0, 0, 0, 4]]


def test_a_bad_svmlight_line_is_named(tmp_path):
    (tmp_path / "s.svm").write_text("1 1:1\n" * 6 + "1 2:x\n" + "0 1:1\n" * 4)
    with pytest.raises(InputError, match="line 7"):
        read(tmp_path / "s.svm")


def test_svmlight_indices_from_one_do_not_pass_for_a_dense_domain(tmp_path):
    dump_svmlight_file(X, Y, str(tmp_path / "s.svm"), zero_based=False)
    with pytest.raises(InputError, match="start at 1"):
        read(tmp_path / "s.svm")


@pytest.mark.parametrize("name", ["a.mat", "a.npz"])
def test_a_whole_load_over_the_budget_is_refused_before_it_is_made(tmp_path, monkeypatch, name):
    if name == "a.mat":  # small on disk
        io.savemat(tmp_path / name, {"X": np.zeros((6, 800_000)), "y": COLUMN}, do_compression=True)
    else:
        sparse.save_npz(tmp_path / name, sparse.csc_array(np.ones((6, 200_000))), compressed=False)
    np.save(tmp_path / "y.npy", Y)
    monkeypatch.delattr(io, "loadmat")
    monkeypatch.delattr(sparse, "load_npz")
    with pytest.raises(BudgetError, match=r"whole needs --memory [\d.]+[MG]B or more"):
        read(tmp_path / name, budget=resident_bytes() + 10**7, labels=str(tmp_path / "y.npy"))


def test_copies_on_tmpfs_count_against_the_budget(tmp_path, monkeypatch):
    np.savez_compressed(tmp_path / "a.npz", X=np.zeros((6, 800_000)), y=Y)
    monkeypatch.setattr(staging, "is_in_ram", lambda folder: True)
    with pytest.raises(BudgetError, match=r"in RAM.*--work-dir"):
        read(tmp_path / "a.npz", budget=resident_bytes() + 10**7)


def test_a_damaged_chunk_names_its_store(tmp_path):
    save_zarr(tmp_path / "a.zarr")
    (tmp_path / "a.zarr/X/c/0/0").write_bytes(b"junk")
    with pytest.raises(InputError, match=r"a\.zarr cannot be read"):
        read(tmp_path / "a.zarr")
