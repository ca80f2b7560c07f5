"""What a store lacks is named, in every kind of store, and an intact store raises no alarm."""

import shutil

import h5py
import numpy as np
import pytest
import zarr
from zarr.storage import ZipStore

from argda_scale.blocks.adapters import Hdf5Reader, ZarrReader
from argda_scale.errors import AdaptationWarning
from tests.files.reading import read

ROWS = np.random.default_rng(0).uniform(1, 2, (45, 6))
LAYOUTS = {
    "v2": {"zarr_format": 2},
    "v3": {},
    "shards": {"shards": (20, 6)},
    "index first": {"shards": {"shape": (20, 6), "index_location": "start"}},
}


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
            assert ZarrReader(zarr.open_array(zipped, mode="r")).gaps() == [(10, 20), (40, 45)]
    assert ZarrReader(array).gaps() == [(10, 20), (40, 45)]
    array[:] = ROWS
    assert ZarrReader(array).gaps() == []


def test_samples_in_columns(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        options = {"shape": ROWS.T.shape, "chunks": (3, 5), "dtype": "f8"}
        for array, reader in (
            (zarr.create_array({}, **options), ZarrReader),
            (file.create_dataset("X", **options), Hdf5Reader),
        ):
            write_around(array, turned=True)
            assert reader(array, transposed=True).gaps() == [(10, 20), (40, 45)]


@pytest.mark.skipif(not hasattr(zarr.Array, "read_chunk_sizes"), reason="rectilinear chunks need Zarr 3.2")
@pytest.mark.parametrize(
    "options", [{"chunks": [[10, 3, 7, 20, 5], [3, 3]]}, {"chunks": (5, 3), "shards": [[10, 10, 25], 6]}], ids=str
)
def test_rectilinear_chunks(tmp_path, options):
    with zarr.config.set({"array.rectilinear_chunks": True}):
        group = zarr.create_group(tmp_path / "a.zarr")
        write_around(array := group.create_array("X", shape=ROWS.shape, dtype="f8", **options))
        assert ZarrReader(array).gaps() == [(10, 20), (40, 45)]
        array[:] = ROWS
        group.create_array("y", shape=(45,), chunks=[[15, 30]], dtype="i8")[:] = np.arange(45) // 15
    source, _ = read(tmp_path / "a.zarr")
    np.testing.assert_array_equal(source.X, ROWS)
    assert source.y == (np.arange(45) // 15).tolist()


def test_blank_columns_are_no_loss_where_the_stored_values_explain_them():
    pixels = ROWS * [0, 0, 0, 1, 0, 1]
    pixels[2, 2] = pixels[30, 4] = 1
    assert ZarrReader(zarr.create_array({}, data=pixels, chunks=(5, 1))).gaps() == []
    half_written = zarr.create_array({}, data=ROWS * [1, 1, 1, 0, 0, 0], chunks=(5, 3))
    assert ZarrReader(half_written).gaps() == [(0, 45)]


def test_unwritten_hdf5(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        write_around(chunked := file.create_dataset("X", ROWS.shape, "f8", chunks=(5, 3)))
        assert Hdf5Reader(chunked).gaps() == [(10, 20), (40, 45)]
        chunked[:] = 0
        assert Hdf5Reader(chunked).gaps() == []
        assert Hdf5Reader(file.create_dataset("never", ROWS.shape, "f8")).gaps() == [(0, 45)]
        assert Hdf5Reader(file.create_dataset("zeros", data=0 * ROWS)).gaps() == []
        file.create_dataset("y", (45,), "i8", chunks=(15,))[15:] = np.arange(30) // 15 + 1
    with pytest.warns(AdaptationWarning, match="a.h5:/y has no stored chunk for rows 0 to 14, .* read as 0"):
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
                dataset[: 10 if own == "chunk" else 15] = 1
        if own != "mapping":
            layout[start : start + 15] = h5py.VirtualSource(part if absolute else part.name, "X", (15, 6))
    with h5py.File(tmp_path / "all.h5", "w") as file:
        file.create_virtual_dataset("X", layout)
    with h5py.File(tmp_path / "all.h5") as file:
        reader = Hdf5Reader(file["X"])
        assert reader.gaps() == gaps
        assert np.flatnonzero(reader.read(0, 45)[:, 0] == 0).tolist() == [row for gap in gaps for row in range(*gap)]
        assert reader.gaps() == gaps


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
}


@pytest.mark.parametrize("name", INTACT)
@pytest.mark.parametrize("shards", [None, (40,)])
def test_labels_that_fill_a_chunk_with_0_raise_no_alarm(tmp_path, name, shards):
    path = labelled(tmp_path, INTACT[name], shards=shards)
    assert ZarrReader(zarr.open_array(path / "y")).gaps()
    assert read(path)[0].y == INTACT[name].tolist()


@pytest.mark.parametrize(
    "labels", [np.repeat([0, 1, 2], 50), np.arange(150) % 3, np.arange(150) % 2 + 1, np.repeat([1, 2], 75)]
)
def test_a_lost_chunk_of_labels_is_told_from_those(tmp_path, labels):
    (labelled(tmp_path, labels) / "y/c/6").unlink()
    with pytest.warns(AdaptationWarning, match="y has no stored chunk for rows 120 to 139"):
        read(tmp_path / "a.zarr")


@pytest.mark.parametrize(
    ("labels", "lost", "options"),
    [
        (np.repeat([0, 1, 2], 50), 2, {}),  # where class 0 ends
        (np.repeat([2, 1, 0], 50)[5:], 4, {}),  # where it begins
        (np.repeat([0, 1], [50, 45]), 2, {"zarr_format": 2}),
        (np.repeat([1, 2, 3], 50), 0, {}),  # which invents a class
        (np.repeat([1, 2, 3], 50), 2, {}),
        (np.repeat([1, 2, 3], 50), 7, {}),
        (np.repeat([0, 1, 2], 40), 2, {"config": {"write_empty_chunks": True}}),
    ],
)
def test_a_lost_chunk_at_the_edge_of_a_group_of_labels(tmp_path, labels, lost, options):
    group = zarr.create_group(path := tmp_path / "a.zarr", zarr_format=options.get("zarr_format", 3))
    group["X"] = np.ones((len(labels), 6))
    group.create_array("y", data=labels, chunks=(20,), config=options.get("config"))
    assert read(path)[0].y == labels.tolist()
    next(path.glob(f"y/**/{lost}")).unlink()
    with pytest.warns(AdaptationWarning, match="y has no stored chunk for rows"):
        read(path)


def test_a_zip_of_the_stores_folder(tmp_path):
    labelled(tmp_path, np.arange(30) % 3)
    assert read(shutil.make_archive(tmp_path / "b", "zip", tmp_path, "a.zarr"))[0].y == [0, 1, 2] * 10
