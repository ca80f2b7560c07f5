"""Readers travel to a worker as names, and a worker that cannot see an input says so."""

import io
import shutil
import uuid
from pathlib import Path

import cloudpickle
import dask
import dask.array as da
import h5py
import numpy as np
import pandas as pd
import pytest
import zarr

from argda_scale import adapt
from argda_scale.errors import InputError
from argda_scale.io import urls
from argda_scale.io.adapters import as_reader
from argda_scale.io.hints import Hints
from argda_scale.io.selection import open_file
from argda_scale.io.staging import Staging
from argda_scale.preprocessing.validation import check_matrix
from bench.failures import loopback_cluster
from tests.small_task import small_task

X = np.random.default_rng(0).normal(size=(4_000, 8))


def stored(path="data/t.zarr", **options):
    return zarr.create_array(path, data=X, chunks=(500, 8), **options)


def from_file(path):
    file = open_file(path, Hints(), Staging(Path()))
    return getattr(rows := file.read(file.names), "cells", rows)


def zipped():
    with zarr.storage.ZipStore("data/t.zip", mode="w") as store:
        stored(store)
    return from_file("data/t.zip")


def parquet():
    pd.DataFrame(X).add_prefix("f").to_parquet("data/t.parquet")
    return from_file("data/t.parquet")


def hdf5():
    with h5py.File("data/t.h5", "w") as file:
        file["X"] = X
    return as_reader(h5py.File("data/t.h5")["X"])


def delayed():
    np.save(path := urls.absolute("data/t.npy"), X)
    return as_reader(da.from_delayed(dask.delayed(lambda: np.load(path))(), X.shape, X.dtype))


READERS = {
    "zarr": lambda: as_reader(stored()),
    "zarr 2": lambda: as_reader(stored(zarr_format=2)),
    "zarr, by the command": lambda: (stored(), from_file("data/t.zarr"))[1],
    "dask over zarr": lambda: as_reader(da.from_zarr(stored()) * 1),
    "zip": zipped,
    "parquet": parquet,
    "hdf5": hdf5,
    "dask over hdf5": lambda: as_reader(da.from_array(hdf5().array, chunks=500)),
    "dask over a file": delayed,
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "data").mkdir()
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("kind", READERS)
def test_a_reader_is_sent_as_a_name_and_a_worker_that_lacks_the_input_names_it(tmp_path, monkeypatch, kind):
    reader = READERS[kind]()
    assert reader.portable
    sent = cloudpickle.dumps(reader)
    assert len(sent) < X.nbytes / 25
    monkeypatch.chdir(tmp_path.parent)
    np.testing.assert_array_equal(cloudpickle.loads(sent).read(700, 1_900), X[700:1_900])
    shutil.rmtree(tmp_path / "data")
    on_the_worker = cloudpickle.loads(sent)
    with pytest.raises(InputError, match=r"data/t\.\w+ was removed, or a worker cannot see it"):
        on_the_worker.read(700, 1_900)


def test_a_zarr_store_that_goes_during_a_job_is_not_read_as_zeros():
    reader = as_reader(stored())
    shutil.rmtree("data")
    with pytest.raises(InputError, match=r"t\.zarr was removed"):
        reader.read(0, 10)


def test_what_is_in_this_process_alone_is_not_portable():
    urls.copy(stored().store.root, url := f"memory://{uuid.uuid4().hex}/t.zarr")
    with zarr.storage.ZipStore("data/open.zip", mode="w") as unfinished:
        arrays = [stored({}), stored(unfinished), zarr.open_array(url), da.from_array(X), da.from_zarr(stored({}))]
        assert [as_reader(array).portable for array in arrays] == [False] * 5
    assert not from_file(urls.locate(url)).portable
    urls.remove(url)


@pytest.mark.parametrize("place", ["buffer", "core", "being written"])
def test_an_hdf5_file_of_this_process_alone_is_read_through_its_own_handle(place):
    options = {"driver": "core", "backing_store": False} if place == "core" else {}
    with h5py.File(io.BytesIO() if place == "buffer" else "data/t.h5", "w", **options) as file:
        reader = check_matrix(file.create_dataset("X", data=X), "X")
        assert not reader.portable
        np.testing.assert_array_equal(reader.read(5, 9), X[5:9])


@pytest.mark.slow
def test_worker_processes_read_parquet_parts_and_give_the_labels_of_zarr(shard):
    shard(32, 16)
    task = small_task()
    pd.DataFrame(task.X).add_prefix("f").assign(label=task.y).to_parquet("s.parquet")
    for part in range(3):
        pd.DataFrame(task.target[20 * part :][:20]).add_prefix("f").to_parquet(f"data/{part}.parquet")
    zarr.create_array("t.zarr", data=task.target)
    adapt("s.parquet", "t.zarr", "here", outputs="labels", max_iter=1)
    with loopback_cluster(1) as cluster:
        adapt("s.parquet", "data", "there", outputs="labels", max_iter=1, scheduler=cluster.scheduler_address)
    here, there = (pd.read_csv(f"{out}/labels.csv")[["label", "confidence"]] for out in ("here", "there"))
    pd.testing.assert_frame_equal(here, there)
