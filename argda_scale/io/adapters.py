"""Readers over other libraries' arrays: Zarr, HDF5, Dask and anndata."""

import errno
import io
import itertools
import math
import os
import pickle
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Self

import cloudpickle
import numpy as np
import zarr
from zarr.abc.store import Store
from zarr.core.sync import sync
from zarr.storage import FsspecStore, LocalStore, ZipStore

from argda_scale.errors import InputError
from argda_scale.io import sparse, urls
from argda_scale.io.readers import STEP_VALUES, Block, MappedReader, MemoryReader, Reader, cut
from argda_scale.io.unwritten import absent_rows, largest_chunk

_ZARR_CHUNKS_IN_FLIGHT = 10
_PACKED_BYTES = 2**23  # the most that a Dask graph may take to be sent to the workers
_WINDOW = 256  # rows over which the density of a sparse matrix is measured
_UNEVEN = 1.5  # how far above the mean density the memory plan's margins reach
CSR_PARTS = ("data", "indices", "indptr")


class _NotPortable(Exception):
    """An array cannot be sent to a worker: it holds its values, or only this process can open its store."""


def _is_private(value: Any) -> bool:
    """Whether a store, or a part of one, is in this process's memory or is still being written."""
    if isinstance(value, ZipStore):
        return not value.read_only
    if isinstance(value, urls.Url):
        return not urls.is_shared(value)
    in_memory = ("fsspec.implementations.memory", "MemoryFileSystem")
    return is_instance(value, *in_memory) or (isinstance(value, Store) and not isinstance(value, FsspecStore))


class _Packer(cloudpickle.Pickler):
    """Pickles an array that holds no values, in at most `limit` bytes, and notes the Zarr arrays that it reads."""

    def __init__(self, limit: int) -> None:
        self.limit, self.content, self.stored = limit, bytearray(), list[zarr.Array]()
        super().__init__(self, protocol=5)

    def write(self, piece: Any) -> None:
        if len(self.content) + memoryview(piece).nbytes > self.limit:
            raise _NotPortable
        self.content += memoryview(piece).tobytes("A")

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, zarr.Array):
            self.stored.append(value)
        elif isinstance(value, LocalStore):
            (store := value.with_read_only(True)).root = value.root.resolve()  # a worker has another current folder
            return store.__reduce_ex__(5)
        elif _is_private(value):
            raise _NotPortable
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
    """Base class of the readers of a Zarr or Dask `array`. A worker unpacks the array when it first reads it."""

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


class ZarrReader(_LazyArray):
    """A Zarr matrix or vector. With `transposed`, its columns are the samples."""

    def __init__(self, array: zarr.Array, transposed: bool = False) -> None:
        self._pack(array, _PACKED_BYTES)
        self.transposed, turn = transposed, -1 if transposed else 1
        self.shape, self.dtype = array.shape[::turn], np.dtype(array.dtype)
        chunk = largest_chunk(array)[::turn]
        self.chunk_rows = rows = chunk[0]
        columns = math.prod(chunk[1:])
        in_a_read = math.ceil(self.row_values / columns) * math.ceil(STEP_VALUES / rows / self.row_values)
        # A chunk in flight is held twice: as stored, and decoded.
        self.decode_bytes = 2 * min(in_a_read, _ZARR_CHUNKS_IN_FLIGHT) * rows * columns * self.dtype.itemsize

    def read(self, start: int, stop: int) -> Block:
        block = np.asarray(self.array[:, start:stop]).T if self.transposed else self.array[start:stop]
        if len(block) and np.all((block[-1] == (self.array.fill_value or 0)) | (block[-1] != block[-1])):
            with urls.expected(self.name):  # the store may have gone since it was opened
                _require_visible(self.array)
        return block

    def gaps(self) -> list[tuple[int, int]]:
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


class Hdf5Reader(Reader):
    """An h5py matrix or vector, which another process opens by path. See `ZarrReader`."""

    def __init__(self, dataset: Any, transposed: bool = False) -> None:
        load_filters(dataset)
        self.dataset, self.transposed = dataset, transposed
        self.path, self.key = os.path.abspath(dataset.file.filename), dataset.name
        turn = -1 if transposed else 1
        self.shape, self.dtype = dataset.shape[::turn], dataset.dtype
        # HDF5 locks a file that is open for writing against other processes.
        self.portable = dataset.file.mode == "r" and os.path.isfile(self.path)
        if dataset.chunks:
            self.chunk_rows = dataset.chunks[::turn][0]
            self.decode_bytes = 3 * math.prod(dataset.chunks) * self.dtype.itemsize + 2**23

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "dataset": None}

    def _opened(self) -> Any:
        if self.dataset is None:
            import h5py

            with urls.expected(self.path):
                self.dataset = h5py.File(self.path, "r")[self.key]
            load_filters(self.dataset)
        return self.dataset

    def read(self, start: int, stop: int) -> Block:
        return self._opened()[:, start:stop].T if self.transposed else self._opened()[start:stop]

    def gaps(self) -> list[tuple[int, int]]:
        return absent_rows(self._opened(), int(self.transposed), self.name)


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
        """Dask can neither slice nor join every sparse layout, so each chunk is computed alone."""
        parts = [sparse.csr_array((0, self.shape[1]), dtype=self.dtype)]
        for band, (first, last) in enumerate(itertools.pairwise(np.cumsum([0, *self.array.chunks[0]]))):
            if first < stop and start < last:
                chunks = [chunk.compute(scheduler="synchronous") for chunk in self.array.blocks[band].to_delayed().flat]
                rows = sparse.hstack([_as_csr(chunk) for chunk in chunks], format="csr")
                parts.append(rows[max(start - first, 0) : stop - first])
        return sparse.vstack(parts, format="csr")


def sparse_offsets(indptr: Any, rows: int) -> Iterator[np.ndarray]:
    """The offsets of each stretch of rows, with that of its end."""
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

    def gaps(self) -> list[tuple[int, int]]:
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
    if isinstance(matrix, zarr.Array):
        return ZarrReader(matrix)
    if is_instance(matrix, "h5py", "Dataset"):
        return Hdf5Reader(matrix)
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
    if (
        isinstance(matrix, np.memmap)
        and matrix.ndim == 2
        and matrix.mode != "c"
        and os.path.isfile(matrix.filename or "")
    ):
        return MappedReader(matrix)
    return MemoryReader(np.asarray(matrix))
