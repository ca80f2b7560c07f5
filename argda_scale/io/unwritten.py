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
from zarr.storage import FsspecStore

from argda_scale.errors import InputError
from argda_scale.io.urls import ZARR_METADATA
from argda_scale.messages import doubt, listing

Ranges = list[tuple[int, int]]
Grid = tuple[np.ndarray, list[np.ndarray]]  # which chunks are absent, and their edges along each axis
ABSENT = 2**64 - 1  # in a shard's index
_PROBED_GAPS, _PROBED_ROWS, _PROBED_COLUMNS = 64, 64, 1_024
_INDEPENDENT_VALUES = 16  # a longer stretch counts as no less likely, since real values come in runs
_BY_CHANCE = 1e-3


def absent_rows(array: Any, axis: int, name: str) -> Ranges:
    """The row ranges along `axis` that lack a chunk. Refuses the array if they are unlikely to be all fill value.

    Zarr leaves out a chunk that holds only the fill value, so an absent one may be lost or may be blank.
    """
    if len(array.shape) not in (1, 2) or 0 in array.shape:
        return []
    lacking, edges = sync(_zarr_grid(array)) if isinstance(array, zarr.Array) else _hdf5_grid(array, axis)
    if lacking.any() and (lost := _unlike_their_neighbours(array, axis, lacking, edges)):
        raise InputError(
            f"{name} has no stored chunk for rows {_spelled(lost)}, and the stored values give no reason to think "
            "them blank. Copy the store again; or if they are blank, write them (in Zarr, with write_empty_chunks)."
        )
    return _along(lacking, edges, axis)


def warn_of_absent(name: str, gaps: Ranges) -> None:
    if gaps:
        doubt(
            f"{name} has no stored chunk for rows {_spelled(gaps)}, which read as the fill value, usually 0. Either "
            "that is their value and the store is whole, or the chunks were lost and it must be copied again."
        )


def check_chunks(vector: Any, name: str) -> None:
    """Refuse, or warn of, the absent chunks of labels or ids. The fit does the same for the features."""
    if vector.shape:
        warn_of_absent(name, absent_rows(vector, int(np.argmax(vector.shape)), name))


def _spelled(gaps: Ranges) -> str:
    return listing((f"{start} to {stop - 1}" for start, stop in gaps), 6)


def _unlike_their_neighbours(array: Any, axis: int, lacking: np.ndarray, edges: list[np.ndarray]) -> Ranges:
    """The gaps that are probably lost data, judged by the stored rows on either side of each, in its columns.

    A gap may be blank if those rows are often the fill value, as in sparse columns, or often repeat the row above, as
    sorted labels do. A gap with no stored neighbours may be blank too, unless it is the whole matrix. So may a gap
    that reads as NaN or as empty text.
    """
    fill = (array.fill_value if isinstance(array, zarr.Array) else array.fillvalue) or 0
    length, lost = array.shape[axis], set()
    if lacking.all() and math.prod(array.shape) > length:
        return [(0, length)]
    if np.dtype(array.dtype).kind not in "biuf" or fill != fill:
        return []

    def blankness(start: int, stop: int, columns: slice) -> float:
        place = (slice(start, stop), columns)[: len(array.shape)]
        values = np.asarray(array[place[::-1]]).T if axis else np.asarray(array[place])
        return max((seen.sum() + 1) / (seen.size + 2) for seen in (values == fill, values[1:] == values[:-1]))

    bands = np.moveaxis(lacking, axis, 0).reshape(lacking.shape[axis], -1).T
    lefts, probes = edges[1 - axis].tolist() if len(edges) > 1 else [0, 1], []
    for band, (left, right) in zip(bands, itertools.pairwise(lefts), strict=True):
        ends = [0, *itertools.chain(*_ranges(band, edges[axis])), length]
        probes += [(*ends[at : at + 4], left, right) for at in range(0, len(ends) - 2, 2)]
    for before, start, stop, after, left, right in probes[:: 1 + len(probes) // _PROBED_GAPS]:
        sides = (max(before, start - _PROBED_ROWS), start), (stop, min(after, stop + _PROBED_ROWS))
        columns = slice(left, min(right, left + _PROBED_COLUMNS))
        chance = max((blankness(first, last, columns) for first, last in sides if first < last), default=1)
        if lacking.size * chance ** min((stop - start) * (right - left), _INDEPENDENT_VALUES) < _BY_CHANCE:
            lost.add((start, stop))
    return sorted(lost)


def _chunk_edges(array: zarr.Array, files: bool = False) -> list[np.ndarray]:
    """For each axis, where its chunks start, and then its length. With `files`, a shard counts as one chunk."""
    if axes := getattr(array, "write_chunk_sizes" if files else "read_chunk_sizes", None):  # uneven from Zarr 3.2
        return [np.cumsum([0, *sizes]) for sizes in axes]
    return _even_edges(array.shape, (files and array.shards) or array.chunks)


def largest_chunk(array: Any) -> tuple[int, ...]:
    """The most that a chunk of a Zarr or HDF5 array spans along each axis."""
    try:
        return array.chunks or (1,) * len(array.shape)
    except NotImplementedError:
        return tuple(int(np.diff(edges).max(initial=1)) for edges in _chunk_edges(array))


def _even_edges(shape: tuple[int, ...], chunks: tuple[int, ...]) -> list[np.ndarray]:
    return [np.append(np.arange(0, size, chunk), size) for size, chunk in zip(shape, chunks, strict=True)]


def _ranges(lacking: np.ndarray, edges: np.ndarray) -> Ranges:
    """The stretches between edges that are marked, with neighbours joined."""
    turns = edges[np.flatnonzero(np.diff(lacking, prepend=False, append=False))].tolist()
    return list(zip(turns[::2], turns[1::2], strict=True))


def _along(lacking: np.ndarray, edges: list[np.ndarray], axis: int) -> Ranges:
    others = tuple(other for other in range(lacking.ndim) if other != axis)
    return _ranges(np.asarray(lacking.any(axis=others)), edges[axis])


async def _zarr_grid(array: zarr.Array) -> Grid:
    edges = _chunk_edges(array)
    lacking = np.ones([len(each) - 1 for each in edges], bool)
    files = _chunk_edges(array, files=True)
    firsts = [np.searchsorted(own, outer) for own, outer in zip(edges, files, strict=True)]  # each file's first chunk
    async for cell, _, index in stored_files(array):
        inside = lacking[tuple(slice(*first[at : at + 2]) for first, at in zip(firsts, cell, strict=True))]
        inside[...] = False if index is None else index[..., 0][tuple(map(slice, inside.shape))] == ABSENT
    return lacking, edges


async def stored_files(array: zarr.Array) -> AsyncIterator[tuple[tuple[int, ...], Any, np.ndarray | None]]:
    """Each file that exists: its cell in the grid of files, its place in the store and, of a shard, its index."""
    codecs = list(getattr(array.metadata, "codecs", ()))
    sharding = codecs[0] if len(codecs) == 1 and isinstance(codecs[0], ShardingCodec) else None
    # One request in place of one for each file. A web server may list nothing, not even the metadata.
    listed = {key async for key in array.store.list_prefix(array.path)} if isinstance(array.store, FsspecStore) else ()
    is_listed = any((array.store_path / name).path in listed for name in ZARR_METADATA)
    for cell in np.ndindex(*(len(edges) - 1 for edges in _chunk_edges(array, files=True))):
        place = array.store_path / array.metadata.encode_chunk_key(cell)
        if place.path in listed if is_listed else await place.exists():
            yield cell, place, await _shard_index(place, sharding, _shard_shape(array, cell)) if sharding else None


def _shard_shape(array: Any, cell: tuple[int, ...]) -> tuple[int, ...]:
    """The shape of one shard, including the part that overhangs the array."""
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


def _hdf5_grid(dataset: Any, axis: int, depth: int = 4) -> Grid:
    if dataset.is_virtual:
        return _virtual_grid(dataset, axis, depth)
    edges = _even_edges(dataset.shape, dataset.chunks or dataset.shape)
    lacking = np.ones([len(each) - 1 for each in edges], bool)
    stored = dataset.id.get_num_chunks() if dataset.chunks else dataset.id.get_storage_size()
    if stored >= lacking.size:
        return ~lacking, edges

    def unmark(chunk: Any) -> None:
        lacking[tuple(at // size for at, size in zip(chunk.chunk_offset, dataset.chunks, strict=True))] = False

    if stored:
        dataset.id.chunk_iter(unmark)
    return lacking, edges


def _virtual_grid(dataset: Any, axis: int, depth: int) -> Grid:
    """The absent rows of a virtual dataset: those for which the existing sources supply too few values."""
    supplies, edges = list(_supplies(dataset, axis, depth)), _even_edges(dataset.shape, dataset.shape)
    edges[axis] = np.union1d(edges[axis], np.array([supply[:2] for supply in supplies], int))
    supplied = np.zeros(len(edges[axis]) - 1)
    for start, stop, values in supplies:
        supplied[slice(*np.searchsorted(edges[axis], [start, stop]))] += values
    lacking = supplied < dataset.size / dataset.shape[axis] * (1 - 1e-9)
    return lacking.reshape([len(each) - 1 for each in edges]), edges


def _supplies(dataset: Any, axis: int, depth: int) -> Iterator[tuple[int, int, float]]:
    """(first row, end, values a row) for each source, and negative entries for that source's own gaps."""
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
                gaps = _along(*_hdf5_grid(source, axis, depth - 1), axis)
                yield from ((start + first, start + last, -values) for first, last in gaps)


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
