"""Readers over Zarr, HDF5, Dask and anndata arrays, and the chunks that their stores lack.

Zarr and HDF5 read a chunk that was never written, or was lost, as a fill value.
"""

import errno
import io
import itertools
import math
import os
import pickle
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, suppress
from typing import Any, Self

import cloudpickle
import numpy as np
import zarr
from zarr.abc.store import RangeByteRequest, Store, SuffixByteRequest
from zarr.codecs import ShardingCodec
from zarr.core.buffer import default_buffer_prototype
from zarr.core.sync import sync
from zarr.storage import FsspecStore, LocalStore, ZipStore

from argda_scale.errors import InputError
from argda_scale.io import sparse, urls
from argda_scale.io.readers import STEP_VALUES, Block, MappedReader, MemoryReader, Reader, Span, cut, overlaps
from argda_scale.messages import doubt, listing

_ZARR_CHUNKS_IN_FLIGHT, _HDF5_CACHE_BYTES = 10, 2**23
_PACKED_BYTES = 2**23  # the most that a Dask graph may take to be sent to the workers
_WINDOW = 256  # rows over which the density of a sparse matrix is measured
_UNEVEN = 1.5  # how far above the mean density the memory plan's margins reach
CSR_PARTS = ("data", "indices", "indptr")
Grid = tuple[np.ndarray, list[np.ndarray]]  # which chunks are absent, and their edges along each axis
ABSENT = 2**64 - 1  # in a shard's index
_PROBED_GAPS, _PROBED_ROWS, _PROBED_COLUMNS = 64, 64, 1_024
_INDEPENDENT_VALUES = 16  # a longer stretch counts as no less likely, since real values come in runs
_BY_CHANCE = 1e-3


def _is_private(value: Any) -> bool:
    """Whether only this process can open a store or a dataset: it is in memory, or is still being written."""
    if isinstance(value, ZipStore):
        return not value.read_only
    if isinstance(value, urls.Url):
        return not urls.is_shared(value)
    if is_instance(value, "h5py", "Dataset"):  # HDF5 locks a file that is open for writing
        return value.file.mode != "r" or not os.path.isfile(value.file.filename)
    in_memory = ("fsspec.implementations.memory", "MemoryFileSystem")
    return is_instance(value, *in_memory) or (isinstance(value, Store) and not isinstance(value, FsspecStore))


class _Packer(cloudpickle.Pickler):
    """Pickles an array that holds no values, in at most `limit` bytes, and notes the Zarr arrays that it reads."""

    def __init__(self, limit: int) -> None:
        self.limit, self.content, self.stored = limit, bytearray(), list[zarr.Array]()
        super().__init__(self, protocol=5)

    def write(self, piece: Any) -> None:
        if len(self.content) + memoryview(piece).nbytes > self.limit:
            raise pickle.PicklingError("the array holds its values")
        self.content += memoryview(piece).tobytes("A")

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, zarr.Array):
            self.stored.append(value)
        elif isinstance(value, LocalStore):
            (store := value.with_read_only(True)).root = value.root.resolve()  # a worker has another current folder
            return store.__reduce_ex__(5)
        elif _is_private(value):
            raise pickle.PicklingError("no other process can open the array")
        elif is_instance(value, "h5py", "Dataset"):
            return _open_dataset, (os.path.abspath(value.file.filename), value.name)
        return super().reducer_override(value)


def _require_visible(array: zarr.Array) -> None:
    """Raise if the array's store is gone, since Zarr would read all its chunks as the fill value."""
    metadata = array.store_path / ("zarr.json" if array.metadata.zarr_format == 3 else ".zarray")
    if isinstance(store := array.store, LocalStore | FsspecStore):
        with suppress(FileNotFoundError):
            if sync(metadata.get()) is not None:
                return
        root = store.root if isinstance(store, LocalStore) else getattr(store.fs, "url", urls.redact(store.path))
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), f"{root}/{array.path}".rstrip("/"))


class _LazyArray(Reader):
    """Base class of the readers of a Zarr, HDF5 or Dask `array`. A worker unpacks the array when it first reads it."""

    _array: Any = None

    def _pack(self, array: Any, limit: int) -> None:
        self._array, packer = array, _Packer(limit)
        with suppress(Exception):  # whatever cannot be pickled is copied to scratch for a cluster
            packer.dump(array)
            packer.dump(list(packer.stored))
            self._packed, self.portable = bytes(packer.content), True

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | ({"_array": None} if self.portable else {})

    def __copy__(self) -> Self:
        vars(twin := object.__new__(type(self))).update(vars(self))
        return twin

    @property
    def array(self) -> Any:
        if self._array is None:
            with urls.expected(self.name):
                unpacker = pickle.Unpickler(io.BytesIO(self._packed))
                array = unpacker.load()
                for each in unpacker.load():
                    _require_visible(each)
            self._array = array
        return self._array


class ChunkedReader(_LazyArray):
    """A Zarr array or an HDF5 dataset, of one or two dimensions. With `transposed`, its columns are the samples."""

    def __init__(self, array: Any, transposed: bool = False) -> None:
        self._pack(array, _PACKED_BYTES)
        self.transposed, turn = transposed, -1 if transposed else 1
        self.shape, self.dtype = array.shape[::turn], np.dtype(array.dtype)
        chunk = largest_chunk(array)[::turn]
        self.chunk_rows, chunk_bytes = chunk[0], math.prod(chunk) * self.dtype.itemsize
        if isinstance(array, zarr.Array):  # a chunk in flight is held twice: as stored, and decoded
            across = math.ceil(self.row_values / math.prod(chunk[1:]))
            down = math.ceil(STEP_VALUES / self.row_values / self.chunk_rows)
            self.decode_bytes = 2 * min(across * down, _ZARR_CHUNKS_IN_FLIGHT) * chunk_bytes
        else:
            load_filters(array)
            self.decode_bytes = 3 * chunk_bytes + _HDF5_CACHE_BYTES if array.chunks else 0

    def read(self, start: int, stop: int) -> Block:
        block = self.array[:, start:stop].T if self.transposed else self.array[start:stop]
        if isinstance(self.array, zarr.Array) and len(block):
            last = block[-1]
            if np.all((last == (self.array.fill_value or 0)) | (last != last)):
                with urls.expected(self.name):  # the store may have gone since it was opened
                    _require_visible(self.array)
        return block

    def gaps(self) -> list[Span]:
        return absent_rows(self.array, int(self.transposed), self.name)


def load_filters(dataset: Any) -> None:
    """Register the compressors that HDF5 lacks, such as Zstandard, if this dataset may need one."""
    from h5py.h5z import filter_avail

    properties = dataset.id.get_create_plist()
    filters = [properties.get_filter(at)[0] for at in range(properties.get_nfilters())]
    if dataset.is_virtual or not all(map(filter_avail, filters)):
        with suppress(ImportError):
            import hdf5plugin  # noqa: F401
    if lacking := [number for number in filters if not filter_avail(number)]:
        raise InputError(
            f"{dataset.file.filename} is compressed with HDF5's filter {lacking[0]}, which is not built in; "
            "pip install hdf5plugin, or save the file with gzip."
        )


def _open_dataset(path: str, key: str) -> Any:
    import h5py

    with urls.expected(path):
        load_filters(dataset := h5py.File(path, "r")[key])
    return dataset


def _is_sparse(chunk: Any) -> bool:
    return sparse.issparse(chunk) or is_instance(chunk, "sparse", "SparseArray")


def _as_csr(chunk: Any) -> Block:
    return sparse.csr_array(chunk.tocsr() if _is_sparse(chunk) else chunk)


def _as_dense(chunk: Any) -> Block:
    if np.ma.is_masked(chunk):
        raise InputError(
            "The Dask array has masked values, which would be read as numbers; fill them or drop their rows."
        )
    return _as_csr(chunk).toarray() if _is_sparse(chunk) else chunk


def _measure(chunk: Any) -> np.ndarray:
    return np.array([[*chunk.shape, chunk.nnz if _is_sparse(chunk) else chunk.size]])


class DaskReader(_LazyArray):
    """A Dask array of dense or sparse chunks, computed in the reading thread so that no other scheduler gets them."""

    def __init__(self, array: Any) -> None:
        is_sparse = _is_sparse(array._meta)
        if is_sparse or np.isnan(array.shape).any():
            sizes = array.map_blocks(_measure, chunks=(1, 3), meta=np.empty((0, 0), np.int64))
            sizes = sizes.compute(scheduler="synchronous")
            chunks = (tuple(sizes[:, 0].tolist()), tuple(sizes[0, 1::3].tolist()))
            array = type(array)(array.dask, array.name, chunks, meta=array._meta)
        self.shape, self.dtype, self.chunk_rows = array.shape, array.dtype, max(1, *array.chunks[0])
        if is_sparse:
            stored = sizes[:, 2::3].sum(axis=1)
            self.nnz = int(stored.sum())
            self.decode_bytes = 4 * int(stored.max()) * (self.dtype.itemsize + 8)
        else:  # dense by its metadata, though an array that was put together by hand may have sparse chunks
            array = array.map_blocks(_as_dense, meta=array._meta)
            self.decode_bytes = 2 * self.chunk_rows * self.row_values * self.dtype.itemsize
        self._pack(array, min(_PACKED_BYTES, len(self) * self.row_values * self.dtype.itemsize // 2))

    def read(self, start: int, stop: int) -> Block:
        with urls.expected(self.name):
            if self.nnz is None:
                return np.asarray(self.array[start:stop].compute(scheduler="synchronous"))
            return self._sparse_rows(start, stop)

    def _sparse_rows(self, start: int, stop: int) -> Block:
        """Compute each chunk alone, since Dask cannot slice or join every sparse layout."""
        parts = []
        for band, first, last in overlaps(np.cumsum([0, *self.array.chunks[0]]), start, stop):
            chunks = [chunk.compute(scheduler="synchronous") for chunk in self.array.blocks[band].to_delayed().flat]
            parts.append(sparse.hstack([_as_csr(chunk) for chunk in chunks], format="csr")[first:last])
        return self.joined(parts)


def sparse_offsets(indptr: Any, rows: int) -> Iterator[np.ndarray]:
    """CSR's `indptr` in checked pieces. Each piece ends with the first offset of the next."""
    for start, stop in cut(0, rows, STEP_VALUES):
        offsets = indptr.read(start, stop + 1).astype(np.int64)
        if len(offsets) <= stop - start or (np.diff(offsets) < 0).any():
            raise ValueError("the offsets of its sparse matrix are damaged")
        yield offsets


class StoredCsr(Reader):
    """CSR, read in place from three vectors, each a `Reader` or a raw file. Setting `shape` pads or cuts rows.

    Slicing anndata's own dataset would not do: it tells the memory plan nothing, cannot be sent to a worker, and hands
    damaged indices to SciPy's kernels, which trust them.
    """

    def __init__(self, data: Any, indices: Any, indptr: Any, shape: tuple[int, ...]) -> None:
        self.data, self.indices, self.indptr, self.shape, self.dtype = data, indices, indptr, shape, data.dtype
        self.stored_width = shape[1]
        self.parts = [part for part in (data, indices, indptr) if isinstance(part, Reader)]
        self.portable = all(part.portable for part in self.parts)
        self.decode_bytes = sum(part.decode_bytes for part in self.parts)
        # Deeply sequenced cells tend to lie together, and a block of them is far larger than the mean.
        windows = (np.diff(offsets[::_WINDOW]).max(initial=0) for offsets in sparse_offsets(indptr, shape[0]))
        self.densest = int(max(windows, default=0)) // _WINDOW + 1
        self.nnz = nnz = int(indptr.read(shape[0], shape[0] + 1)[0])
        if any(nnz > len(part) or (len(part) and not nnz) for part in self.parts[:2]):
            raise ValueError("the offsets of its sparse matrix do not match its values")

    @property
    def row_values(self) -> int:
        return self.densest if self.densest > _UNEVEN * super().row_values else super().row_values

    def read(self, start: int, stop: int) -> Block:
        offsets = self.indptr.read(start, stop + 1)
        first, last = int(offsets[0]), int(offsets[-1])
        index = np.int32 if max(last - first, self.stored_width) < 2**31 else np.int64
        parts = self.data.read(first, last), self.indices.read(first, last).astype(index, copy=False)
        block = sparse.csr_array((*parts, (offsets - offsets[0]).astype(index)), (stop - start, self.stored_width))
        block.check_format()
        block.resize((stop - start, self.shape[1]))
        return block

    def gaps(self) -> list[Span]:
        """Refuse any absent chunk: CSR stores no run of zeros, except in the offsets of empty first rows."""
        for part, name in zip(self.parts, CSR_PARTS, strict=False):
            part.name = f"The sparse {name} of {self.name}"
            stored = 0 if name == "indptr" else self.nnz or 0
            if any(min(stop, stored) - start > 1 for start, stop in part.gaps()):
                raise InputError(f"{part.name} has no stored chunk for some values; copy the store again.")
        return []


def is_instance(value: Any, module: str, name: str) -> bool:
    """`isinstance` that does not import the module: if it is not loaded, nothing is of its type."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def as_reader(matrix: Any) -> Reader:
    """Wrap a matrix or a vector without copying it (sparse formats other than CSR aside)."""
    if isinstance(matrix, Reader):
        return matrix
    if isinstance(matrix, zarr.Array) or is_instance(matrix, "h5py", "Dataset"):
        return ChunkedReader(matrix)
    if is_instance(matrix, "dask.array", "Array"):
        return DaskReader(matrix)
    if is_instance(matrix, "dask.dataframe", "DataFrame"):
        return DaskReader(matrix.to_dask_array())
    if is_instance(matrix, "anndata.abc", "CSRDataset"):
        data, indices, indptr = (as_reader(matrix.group[part]) for part in CSR_PARTS)
        return StoredCsr(data, indices, indptr, matrix.shape)
    if sparse.issparse(matrix):
        return MemoryReader(sparse.csr_array(matrix))
    # A copy-on-write map may differ from its file, and an unlinked file cannot be opened again.
    is_shared_map = isinstance(matrix, np.memmap) and matrix.mode != "c" and os.path.isfile(matrix.filename or "")
    return MappedReader(matrix) if is_shared_map and matrix.ndim == 2 else MemoryReader(np.asarray(matrix))


def absent_rows(array: Any, axis: int, name: str) -> list[Span]:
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


def warn_of_absent(name: str, gaps: list[Span]) -> None:
    if gaps:
        doubt(
            f"{name} has no stored chunk for rows {_spelled(gaps)}, which read as the fill value, usually 0. Either "
            "that is their value and the store is whole, or the chunks were lost and it must be copied again."
        )


def check_chunks(vector: Any, name: str) -> None:
    """Refuse, or warn of, the absent chunks of labels or ids. The fit does the same for the features."""
    if vector.shape:
        warn_of_absent(name, absent_rows(vector, int(np.argmax(vector.shape)), name))


def _spelled(gaps: list[Span]) -> str:
    return listing((f"{start} to {stop - 1}" for start, stop in gaps), 6)


def _unlike_their_neighbours(array: Any, axis: int, lacking: np.ndarray, edges: list[np.ndarray]) -> list[Span]:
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


def _chunk_edges(array: Any, files: bool = False) -> list[np.ndarray]:
    """For each axis, where its chunks start, and then its length. With `files`, a shard counts as one chunk."""
    if axes := getattr(array, "write_chunk_sizes" if files else "read_chunk_sizes", None):  # uneven from Zarr 3.2
        return [np.cumsum([0, *sizes]) for sizes in axes]
    chunks = (files and array.shards) or array.chunks or array.shape
    return [np.append(np.arange(0, size, chunk), size) for size, chunk in zip(array.shape, chunks, strict=True)]


def largest_chunk(array: Any) -> tuple[int, ...]:
    """The most that a chunk of a Zarr or HDF5 array spans along each axis."""
    try:
        return array.chunks or (1,) * len(array.shape)
    except NotImplementedError:
        return tuple(int(np.diff(edges).max(initial=1)) for edges in _chunk_edges(array))


def _ranges(lacking: np.ndarray, edges: np.ndarray) -> list[Span]:
    """The ranges of the chunks that are `lacking`, with neighbours joined."""
    turns = edges[np.flatnonzero(np.diff(lacking, prepend=False, append=False))].tolist()
    return list(zip(turns[::2], turns[1::2], strict=True))


def _along(lacking: np.ndarray, edges: list[np.ndarray], axis: int) -> list[Span]:
    """The ranges along an axis that lack any of their chunks."""
    others = tuple(other for other in range(lacking.ndim) if other != axis)
    return _ranges(np.asarray(lacking.any(axis=others)), edges[axis])


async def _zarr_grid(array: zarr.Array) -> Grid:
    """A chunk is absent if its file is, or if its shard's index says so."""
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
    is_listed = any((array.store_path / name).path in listed for name in urls.ZARR_METADATA)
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
    """A shard's index: an offset and a length for each chunk. It is stored with 4 more bytes for each checksum."""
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
    edges = _chunk_edges(dataset)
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
    supplies, edges = list(_supplies(dataset, axis, depth)), _chunk_edges(dataset)
    edges[axis] = np.union1d(edges[axis], np.array([supply[:2] for supply in supplies], int))
    supplied = np.zeros(len(edges[axis]) - 1)
    for start, stop, values in supplies:
        supplied[slice(*np.searchsorted(edges[axis], [start, stop]))] += values
    lacking = supplied < dataset.size / dataset.shape[axis] * (1 - 1e-9)
    return lacking.reshape([len(each) - 1 for each in edges]), edges


def _supplies(dataset: Any, axis: int, depth: int) -> Iterator[tuple[int, int, float]]:
    """(first row, end, values a row) for each source of a virtual dataset, negated for that source's own gaps."""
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
