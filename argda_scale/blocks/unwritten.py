"""The parts of a Zarr or HDF5 array that were never written or were lost. Both libraries read them as a fill value."""

import itertools
import math
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np
import zarr
from zarr.abc.store import RangeByteRequest, SuffixByteRequest
from zarr.codecs import ShardingCodec
from zarr.core.buffer import default_buffer_prototype
from zarr.core.sync import sync

Ranges = list[tuple[int, int]]
ABSENT = 2**64 - 1  # in a shard's index
_PROBED_VALUES = 2**16


def chunk_edges(array: zarr.Array) -> list[np.ndarray]:
    """For each axis, where its chunks start, and then its length. Rectilinear chunks differ in size."""
    if hasattr(array, "read_chunk_sizes"):  # from Zarr 3.2
        return [np.cumsum([0, *sizes]) for sizes in array.read_chunk_sizes]
    return _even_edges(array.shape, array.chunks)


def _file_edges(array: zarr.Array) -> list[np.ndarray]:
    """The same for its files, which are shards if it has any."""
    if hasattr(array, "write_chunk_sizes"):
        return [np.cumsum([0, *sizes]) for sizes in array.write_chunk_sizes]
    return _even_edges(array.shape, array.shards or array.chunks)


def largest_chunk(array: Any) -> tuple[int, ...]:
    """The most that a chunk of a Zarr or HDF5 array spans along each axis."""
    try:
        return array.chunks or (1,) * len(array.shape)
    except NotImplementedError:
        return tuple(int(np.diff(edges).max(initial=1)) for edges in chunk_edges(array))


def _even_edges(shape: tuple[int, ...], chunks: tuple[int, ...]) -> list[np.ndarray]:
    return [np.append(np.arange(0, size, chunk), size) for size, chunk in zip(shape, chunks, strict=True)]


def _ranges(lacking: np.ndarray, edges: np.ndarray) -> Ranges:
    """The stretches between edges that are marked, with neighbours joined."""
    turns = edges[np.flatnonzero(np.diff(lacking, prepend=False, append=False))].tolist()
    return list(zip(turns[::2], turns[1::2], strict=True))


def _along(lacking: np.ndarray, edges: list[np.ndarray], axis: int) -> Ranges:
    others = tuple(other for other in range(lacking.ndim) if other != axis)
    return _ranges(np.asarray(lacking.any(axis=others)), edges[axis])


def zarr_gaps(array: zarr.Array, axis: int) -> Ranges:
    """The ranges along `axis` that lack a chunk. Zarr also leaves out a chunk that holds only the fill value."""
    edges = chunk_edges(array)
    lacking = sync(_lacking_chunks(array, edges))
    if lacking.ndim == 2 and lacking.any():
        _excuse_blank_columns(array, lacking.T if axis else lacking, edges[:: -1 if axis else 1], axis)
    return _along(lacking, edges, axis)


async def _lacking_chunks(array: zarr.Array, edges: list[np.ndarray]) -> np.ndarray:
    lacking = np.ones([len(each) - 1 for each in edges], bool)
    files = _file_edges(array)
    # The chunks of each file, along each axis.
    spans = [list(itertools.pairwise(np.searchsorted(own, outer))) for own, outer in zip(edges, files, strict=True)]
    async for cell, _, index in stored_files(array):
        inside = lacking[tuple(slice(*span[at]) for span, at in zip(spans, cell, strict=True))]
        inside[...] = False if index is None else index[..., 0][tuple(map(slice, inside.shape))] == ABSENT
    return lacking


async def stored_files(array: zarr.Array) -> AsyncIterator[tuple[tuple[int, ...], Any, np.ndarray | None]]:
    """Each file that exists: its cell in the grid of files, its place in the store and, of a shard, its index."""
    codecs = list(getattr(array.metadata, "codecs", ()))
    sharding = codecs[0] if len(codecs) == 1 and isinstance(codecs[0], ShardingCodec) else None
    for cell in np.ndindex(*(len(edges) - 1 for edges in _file_edges(array))):
        place = array.store_path / array.metadata.encode_chunk_key(cell)
        if await place.exists():
            yield cell, place, await _shard_index(place, sharding, _shard_shape(array, cell)) if sharding else None


def _shard_shape(array: Any, cell: tuple[int, ...]) -> tuple[int, ...]:
    """With the part that overhangs the array."""
    try:
        return array.shards
    except NotImplementedError:
        axes = array.metadata.to_dict()["chunk_grid"]["configuration"]["chunk_shapes"]
        return tuple(_size_at(sizes, at) for sizes, at in zip(axes, cell, strict=True))


def _size_at(sizes: Any, at: int) -> int:
    """A rectilinear axis is stored as one size, or as a list of sizes and of [size, repeats]."""
    if isinstance(sizes, int):
        return sizes
    runs = np.array([[each, 1] if isinstance(each, int) else each for each in sizes])
    return int(runs[np.searchsorted(np.cumsum(runs[:, 1]), at, "right"), 0])


async def _shard_index(place: Any, sharding: Any, shard_shape: tuple[int, ...]) -> np.ndarray:
    """An offset and a length for each chunk. As stored, they are followed by 4 bytes for each checksum."""
    shape = np.floor_divide(shard_shape, sharding.chunk_shape).tolist()
    count = math.prod(shape)
    size = 16 * count + 4 * (len(sharding.index_codecs) - 1)
    at_start = sharding.to_dict()["configuration"]["index_location"] == "start"
    index = await place.get(
        default_buffer_prototype(), RangeByteRequest(0, size) if at_start else SuffixByteRequest(size)
    )
    if len(index) < size:  # cut short, which reading it reports
        return np.zeros((*shape, 2), np.uint64)
    return np.frombuffer(index.to_bytes(), np.uint64, 2 * count).reshape(*shape, 2)


def _excuse_blank_columns(array: zarr.Array, lacking: np.ndarray, edges: list[np.ndarray], axis: int) -> None:
    """Unmark chunks that the stored ones give reason to think blank, as an image's border and a silent gene are.

    Either their columns are blank in most other rows, or they have no chunk at all and most stored values are blank.
    Rows that have no chunk at all stay marked.
    """

    def blanks(row_band: int, band: int) -> np.ndarray:
        (first, last), columns = edges[0][row_band : row_band + 2].tolist(), slice(*edges[1][band : band + 2].tolist())
        rows = slice(first, min(last, first + max(1, _PROBED_VALUES // (columns.stop - columns.start))))
        return (np.asarray(array[columns, rows]).T if axis else array[rows, columns]) == array.fill_value

    bare = lacking.all(axis=1)
    if len(lacking) == 1 or bare.all():
        return
    mostly_blank = blanks(*np.argwhere(~lacking)[0]).mean() >= 0.5
    for band in np.flatnonzero(lacking[~bare].any(axis=0)).tolist():
        stored = np.flatnonzero(~lacking[:, band]).tolist()
        if blanks(stored[0], band).all(axis=1).mean() >= 0.5 if stored else mostly_blank:
            lacking[~bare, band] = False


def hdf5_gaps(dataset: Any, axis: int, depth: int = 4) -> Ranges:
    """The ranges along `axis` that were not written, or that a virtual dataset has no source for."""
    if not dataset.size:
        return []
    if dataset.is_virtual:
        return _virtual_gaps(dataset, axis, depth)
    if not dataset.chunks:
        return [] if dataset.id.get_storage_size() else [(0, dataset.shape[axis])]
    edges = _even_edges(dataset.shape, dataset.chunks)
    lacking = np.ones([len(each) - 1 for each in edges], bool)
    if dataset.id.get_num_chunks() >= lacking.size:
        return []

    def unmark(chunk: Any) -> None:
        lacking[tuple(at // size for at, size in zip(chunk.chunk_offset, dataset.chunks, strict=True))] = False

    dataset.id.chunk_iter(unmark)
    return _along(lacking, edges, axis)


def _virtual_gaps(dataset: Any, axis: int, depth: int) -> Ranges:
    """Each source that exists supplies some values a row. Rows that get too few in all are gaps."""
    supplies = list(_supplies(dataset, axis, depth))
    edges = np.unique([0, dataset.shape[axis], *(edge for start, stop, _ in supplies for edge in (start, stop))])
    supplied = np.zeros(len(edges) - 1)
    for start, stop, values in supplies:
        supplied[slice(*np.searchsorted(edges, [start, stop]))] += values
    return _ranges(supplied < dataset.size / dataset.shape[axis] * (1 - 1e-9), edges)


def _supplies(dataset: Any, axis: int, depth: int) -> Iterator[tuple[int, int, float]]:
    """(first row, end, values a row) for each source, and the same taken back for its own gaps."""
    import h5py

    for mapping in dataset.virtual_sources():
        space = mapping.vspace
        endless = space.get_select_type() == h5py.h5s.SEL_HYPERSLABS and space.is_regular_hyperslab()
        if endless and h5py.h5s.UNLIMITED in np.ravel(np.array(space.get_regular_hyperslab(), object)):
            yield 0, dataset.shape[axis], dataset.size  # it ends where its sources do
            continue
        with ExitStack() as stack:
            source = _virtual_source(dataset, mapping, stack)
            if source is None or not space.get_select_npoints():
                continue
            low, high = np.array(space.get_select_bounds()) + np.array([[0], [1]])
            start, stop = int(low[axis]), int(high[axis])
            values = space.get_select_npoints() / (stop - start)
            yield start, stop, values
            if depth and source.shape == tuple(high - low):
                yield from (
                    (start + first, start + last, -values) for first, last in hdf5_gaps(source, axis, depth - 1)
                )


def _virtual_source(dataset: Any, mapping: Any, stack: ExitStack) -> Any:
    """The dataset that a mapping names, looked for where HDF5 looks, or None."""
    import h5py

    if mapping.file_name == ".":
        return dataset.file.get(mapping.dset_name)
    name, here = mapping.file_name, os.path.dirname(os.path.abspath(dataset.file.filename))
    folders = [*os.environ.get("HDF5_VDS_PREFIX", "").replace("${ORIGIN}", here).split(os.pathsep), here, "."]
    short = os.path.basename(name) if os.path.isabs(name) else name
    for path in [name] * os.path.isabs(name) + [os.path.join(folder, short) for folder in folders if folder]:
        if os.path.isfile(path):
            return stack.enter_context(h5py.File(path, "r")).get(mapping.dset_name)
    return None
