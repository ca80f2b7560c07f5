"""Absent chunks are found in every kind of store. They draw a warning if they could be blank, and else an error."""

import shutil

import h5py
import numpy as np
import pytest
import zarr
from zarr.storage import ZipStore

from argda_scale.errors import AdaptationWarning, InputError
from argda_scale.io.adapters import ChunkedReader
from tests.io.reading import read

ROWS = np.random.default_rng(0).uniform(1, 2, (45, 6))
LAYOUTS = {
    "v2": {"zarr_format": 2},
    "v3": {},
    "shards": {"shards": (20, 6)},
    "index first": {"shards": {"shape": (20, 6), "index_location": "start"}},
}


def assert_lost(reader, rows="10 to 19, 40 to 44"):
    with pytest.raises(InputError, match=f"no stored chunk for rows {rows}, .* Copy the store again"):
        reader.gaps()


def write_around(array, turned=False):
    """All but rows 10 to 19, and half of rows 40 to 44."""
    for place in (np.s_[:10, :], np.s_[20:40, :], np.s_[40:, :3]):
        array[place[::-1] if turned else place] = ROWS[place].T if turned else ROWS[place]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("store", ["folder", "zip", "memory"])
def test_unwritten_zarr_chunks(tmp_path, store, layout):
    place = {} if store == "memory" else tmp_path / "a"
    write_around(array := zarr.create_array(place, shape=ROWS.shape, chunks=(5, 3), dtype="f8", **LAYOUTS[layout]))
    if store == "zip":
        with ZipStore(shutil.make_archive(place, "zip", place)) as zipped:
            assert_lost(ChunkedReader(zarr.open_array(zipped, mode="r")))
    assert_lost(ChunkedReader(array))
    array[:] = ROWS
    assert ChunkedReader(array).gaps() == []


def test_samples_in_columns(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        options = {"shape": ROWS.T.shape, "chunks": (3, 5), "dtype": "f8"}
        for array in (zarr.create_array({}, **options), file.create_dataset("X", **options)):
            write_around(array, turned=True)
            assert_lost(ChunkedReader(array, transposed=True))


@pytest.mark.skipif(not hasattr(zarr.Array, "read_chunk_sizes"), reason="rectilinear chunks need Zarr 3.2")
@pytest.mark.parametrize(
    "options", [{"chunks": [[10, 3, 7, 20, 5], [3, 3]]}, {"chunks": (5, 3), "shards": [[10, 10, 25], 6]}], ids=str
)
def test_rectilinear_chunks(tmp_path, options):
    with zarr.config.set({"array.rectilinear_chunks": True}):
        group = zarr.create_group(tmp_path / "a.zarr")
        write_around(array := group.create_array("X", shape=ROWS.shape, dtype="f8", **options))
        assert_lost(ChunkedReader(array))
        array[:] = ROWS
        group.create_array("y", shape=(45,), chunks=[[20, 25]], dtype="i8")[:] = np.arange(45) // 15
    source, _ = read(tmp_path / "a.zarr")
    np.testing.assert_array_equal(source.X, ROWS)
    assert source.y == (np.arange(45) // 15).tolist()


def test_sparse_columns_could_be_blank():
    pixels = ROWS * [0, 0, 0, 1, 0, 1]
    pixels[2, 2] = pixels[30, 4] = 1
    assert ChunkedReader(zarr.create_array({}, data=pixels, chunks=(5, 1))).gaps() == [(0, 45)]
    counts = ROWS * (ROWS > 1.8)
    counts[10:20] = 0
    assert ChunkedReader(zarr.create_array({}, data=counts, chunks=(10, 6))).gaps() == [(10, 20)]


def test_a_dense_chunk_is_lost_though_other_columns_are_blank():
    array = zarr.create_array({}, data=ROWS * [0, 0, 0, 1, 1, 1], chunks=(5, 3))
    array[20:25] = 0
    assert_lost(ChunkedReader(array), "20 to 24")


def test_unwritten_hdf5(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        write_around(chunked := file.create_dataset("X", ROWS.shape, "f8", chunks=(5, 3)))
        assert_lost(ChunkedReader(chunked))
        chunked[:] = 0
        assert ChunkedReader(chunked).gaps() == []
        assert_lost(ChunkedReader(file.create_dataset("never", ROWS.shape, "f8")), "0 to 44")
        assert ChunkedReader(file.create_dataset("zeros", data=0 * ROWS)).gaps() == []
        file.create_dataset("y", (45,), "i8", chunks=(15,))[15:] = np.arange(30) // 15 + 1
    with pytest.warns(AdaptationWarning, match="y in .*a.h5 has no stored chunk for rows 0 to 14"):
        read(tmp_path / "a.h5", features="X")


@pytest.mark.parametrize(
    ("fault", "gaps"),
    [(None, []), ("file", [(15, 30)]), ("dataset", [(15, 30)]), ("mapping", [(15, 30)]), ("chunk", [(25, 30)])],
)
@pytest.mark.parametrize("absolute", [False, True])
def test_a_virtual_dataset(tmp_path, fault, gaps, absolute):
    layout = h5py.VirtualLayout(ROWS.shape, "f8")
    for start in (0, 15, 30):
        own, part = fault if start == 15 else None, tmp_path / f"{start}.h5"
        if own != "file":
            with h5py.File(part, "w") as file:
                dataset = file.create_dataset("other" if own == "dataset" else "X", (15, 6), "f8", chunks=(5, 6))
                dataset[: 10 if own == "chunk" else 15] = ROWS[: 10 if own == "chunk" else 15]
        if own != "mapping":
            layout[start : start + 15] = h5py.VirtualSource(part if absolute else part.name, "X", (15, 6))
    with h5py.File(tmp_path / "all.h5", "w") as file:
        file.create_virtual_dataset("X", layout)
    with h5py.File(tmp_path / "all.h5") as file:
        reader = ChunkedReader(file["X"])
        assert np.flatnonzero(reader.read(0, 45)[:, 0] == 0).tolist() == [row for gap in gaps for row in range(*gap)]
        if gaps:
            assert_lost(reader, f"{gaps[0][0]} to 29")
        else:
            assert reader.gaps() == []


def labelled(tmp_path, labels, chunk=20, **options):
    group = zarr.create_group(tmp_path / "a.zarr")
    group["X"] = np.ones((len(labels), 6))
    group.create_array("y", data=labels, chunks=(chunk,), **options)
    return tmp_path / "a.zarr"


INTACT = {
    "sorted": np.repeat([0, 1, 2], 50),
    "a class to a chunk": np.repeat([0, 1, 2], 20),
    "two classes": np.repeat([False, True], 40),
    "whole chunks of unequal classes": np.repeat([0, 1, 2], [60, 20, 40]),
    "equal classes in halved chunks": np.repeat([0, 1], [40, 39]),
    "falling": np.repeat([2, 1, 0], 40),
    "around 0": np.repeat([-1.0, 0, 1], 40),
    "sorted in each batch": np.tile(np.repeat([0, 1, 2], 40), 3),
    "at rest between activities": np.repeat([0, 1, 0, 2, 0, 3], 45),
    "rare events": (np.arange(400) % 70 == 3).astype(int),
    "a last chunk of one row": np.arange(101) % 10,
}


@pytest.mark.parametrize("name", INTACT)
@pytest.mark.parametrize("shards", [None, (40,)])
def test_a_run_of_class_0_is_read_and_both_readings_are_given(tmp_path, name, shards):
    with pytest.warns(AdaptationWarning, match="Either that is their value .* or the chunks were lost"):
        assert read(labelled(tmp_path, INTACT[name], shards=shards))[0].y == INTACT[name].tolist()


def test_a_lost_chunk_of_sorted_labels_is_named(tmp_path):
    path = labelled(tmp_path, np.repeat([0, 1, 2], 40), config={"write_empty_chunks": True})
    assert read(path)[0].y == np.repeat([0, 1, 2], 40).tolist()
    (path / "y/c/2").unlink()
    with pytest.warns(AdaptationWarning, match="y in .*a.zarr has no stored chunk for rows 40 to 59"):
        read(path)


@pytest.mark.parametrize("labels", [np.arange(150) % 2 + 1, np.random.default_rng(0).integers(0, 3, 150)])
def test_a_lost_chunk_of_mixed_labels_is_refused(tmp_path, labels):
    (labelled(tmp_path, labels) / "y/c/6").unlink()
    with pytest.raises(InputError, match=r"y in .*a\.zarr has no stored chunk for rows 120 to 139"):
        read(tmp_path / "a.zarr")


def test_a_zip_of_the_stores_folder(tmp_path):
    labelled(tmp_path, np.arange(30) % 3)
    assert read(shutil.make_archive(tmp_path / "b", "zip", tmp_path, "a.zarr"))[0].y == [0, 1, 2] * 10
