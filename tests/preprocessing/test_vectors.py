"""A long `y` or `sample_domain` is read a block at a time, and gives what a short one does."""

import pickle
import tracemalloc

import dask.array as da
import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import zarr

from argda_scale import ARGDA, adapt
from argda_scale.errors import InputError
from argda_scale.preprocessing import vectors
from argda_scale.preprocessing.validation import check_domains
from tests.small_task import small_task


def memmap(values, path):
    np.save(path.with_suffix(".npy"), values)
    return np.load(path.with_suffix(".npy"), mmap_mode="r")


STORES = {
    "zarr": lambda values, path: zarr.create_array(path, data=values, chunks=(max(7, len(values) // 64),)),
    "memmap": memmap,
    "dask": lambda values, path: da.from_array(values, max(7, len(values) // 64)),
}
OTHERS = {
    "hdf5": lambda values, path: h5py.File(path, "w").create_dataset("v", data=values),
    "unknown chunks": lambda values, path: da.from_array(values, 7)[da.ones(len(values), chunks=7) > 0],
    "pandas": lambda values, path: pd.Series(values, index=np.arange(len(values))[::-1]),
    "polars": lambda values, path: pl.Series(values),
    "arrow": lambda values, path: pa.chunked_array([values[:9], values[9:]]),
    "list": lambda values, path: values.tolist(),
}


@pytest.mark.parametrize("kind", STORES | OTHERS)
def test_blocks_do_not_show(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(vectors, "HELD_ROWS", 10)
    monkeypatch.setattr(vectors, "BLOCK_ROWS", 8)
    rng, store = np.random.default_rng(0), (STORES | OTHERS)[kind]
    X, y = rng.normal(size=(90, 3)), rng.choice([5, 10, 20], 90)
    ids = np.r_[np.full(20, 2), rng.choice([1, 2, -1, -3], 50), np.full(20, -1)]
    stored = store(ids, tmp_path / "ids")
    source, classes, codes, target = check_domains(X, store(y, tmp_path / "y"), None, stored)
    np.testing.assert_array_equal(classes[codes[:]], y[ids >= 0])
    np.testing.assert_array_equal(classes[codes[np.array([1, 30])]], y[ids >= 0][[1, 30]])
    np.testing.assert_array_equal(source[3:40], X[ids >= 0][3:40])
    np.testing.assert_array_equal(target[:], X[ids < 0])
    for side, expected in zip(vectors.by_side(stored, 90), (ids[ids >= 0], ids[ids < 0]), strict=True):
        np.testing.assert_array_equal(side.names[side.codes[:]], expected)


def test_a_missing_label_is_named_by_its_row_in_X(tmp_path, monkeypatch):
    monkeypatch.setattr(vectors, "HELD_ROWS", 10)
    monkeypatch.setattr(vectors, "BLOCK_ROWS", 8)
    y = np.where(np.arange(90) == 61, np.nan, np.arange(90) % 3)
    with pytest.raises(InputError, match="row 61 "):
        check_domains(np.ones((90, 2)), memmap(y, tmp_path / "y"), None, np.arange(90) % 2 - 1)


@pytest.mark.parametrize("kind", STORES)
def test_the_checks_hold_nothing_for_each_row(kind, tmp_path):
    rows = 4_000_000
    y, ids = (STORES[kind]((np.arange(rows) % 3 - at).astype("i1"), tmp_path / str(at)) for at in range(2))
    tracemalloc.start()
    _, _, codes, target = check_domains(np.broadcast_to(np.float32(1), (rows, 2)), y, None, ids)
    sides = vectors.by_side(ids, rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (len(codes), len(target), sides[0].names.tolist()) == (2_666_666, 1_333_334, [0, 1])
    assert peak < 1.5 * rows  # one vector of row numbers would take 8 bytes a row
    assert kind == "dask" or (codes.portable and len(pickle.dumps(codes)) < 20_000)


@pytest.mark.filterwarnings("ignore::argda_scale.errors.AdaptationWarning")
def test_a_sharded_fit_on_stored_vectors_is_that_on_arrays(tmp_path, monkeypatch, shard):
    shard(32, 16)
    X, y, target, truth = small_task()
    order = np.random.default_rng(0).permutation(120)
    rows, labels, ids = np.r_[X, target][order], np.r_[y, truth][order], np.repeat([1, 2, -1, -2], 30)[order]
    more = {"known": {3: 1}, "baseline": np.eye(3)[labels[ids < 0]]}
    table = pd.DataFrame(rows).add_prefix("f").assign(site=ids, id=order, label=np.where(ids < 0, None, labels))
    table.to_csv(path := tmp_path / "both.csv", index=False)
    pd.DataFrame(more["baseline"], pd.Index(order[ids < 0], name="id"))[::-1].to_csv(mine := tmp_path / "mine.csv")
    expected = ARGDA(max_iter=1).fit(rows, labels, sample_domain=ids, **more).target_proba_
    adapt(path, out=tmp_path / "held", domain="site", baseline=mine, max_iter=1)
    monkeypatch.setattr(vectors, "HELD_ROWS", 10)
    monkeypatch.setattr(vectors, "BLOCK_ROWS", 8)
    stored = memmap(labels, tmp_path / "y"), STORES["zarr"](ids, tmp_path / "ids")
    found = ARGDA(max_iter=1).fit(rows, stored[0], sample_domain=stored[1], **more).target_proba_
    np.testing.assert_array_equal(found, expected)
    adapt(path, out=tmp_path / "stored", domain="site", baseline=mine, max_iter=1)
    assert (tmp_path / "stored/labels.csv").read_bytes() == (tmp_path / "held/labels.csv").read_bytes()
