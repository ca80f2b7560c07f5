"""Readers over other libraries' arrays: Zarr, HDF5, Dask and pandas."""

import math
import os
import sys
from typing import Any

import numpy as np
import zarr
from scipy import sparse
from zarr.storage import LocalStore

from argda_scale.blocks.readers import STEP_VALUES, Block, MappedReader, MemoryReader, Reader

_ZARR_CHUNKS_IN_FLIGHT = 10


class ZarrReader(Reader):
    """A two-dimensional Zarr array. With `transposed`, its columns are the samples."""

    def __init__(self, array: zarr.Array, transposed: bool = False) -> None:
        self.array, self.transposed = array, transposed
        turn = -1 if transposed else 1
        self.shape, self.dtype = array.shape[::turn], np.dtype(array.dtype)
        self.portable = isinstance(array.store, LocalStore) and array.store.root.is_absolute()
        rows, columns = array.chunks[::turn]
        self.chunk_rows = rows
        in_a_read = math.ceil(self.shape[1] / columns) * math.ceil(STEP_VALUES / rows / self.row_values)
        # A chunk in flight is held twice: as stored, and decoded.
        self.decode_bytes = 2 * min(in_a_read, _ZARR_CHUNKS_IN_FLIGHT) * rows * columns * self.dtype.itemsize

    def read(self, start: int, stop: int) -> Block:
        return np.asarray(self.array[:, start:stop]).T if self.transposed else self.array[start:stop]

    def gaps(self) -> list[tuple[int, int]]:
        store = self.array.store
        if not isinstance(store, LocalStore):
            return []
        files = self.array.shards or self.array.chunks
        grid = [math.ceil(size / chunk) for size, chunk in zip(self.array.shape, files, strict=True)]
        folder, axis = store.root / self.array.path, int(self.transposed)
        lacking = {
            cell[axis]
            for cell in np.ndindex(*grid)
            if not (folder / self.array.metadata.encode_chunk_key(cell)).exists()
        }
        return [(index * files[axis], min((index + 1) * files[axis], len(self))) for index in sorted(lacking)]


class Hdf5Reader(Reader):
    """A two-dimensional h5py dataset, which another process opens by path. See `ZarrReader`."""

    def __init__(self, dataset: Any, transposed: bool = False) -> None:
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

    def read(self, start: int, stop: int) -> Block:
        if self.dataset is None:
            import h5py

            self.dataset = h5py.File(self.path, "r")[self.key]
        return self.dataset[:, start:stop].T if self.transposed else self.dataset[start:stop]


class DaskReader(Reader):
    """A Dask array, computed in the reading thread so that no other scheduler gets its tasks."""

    def __init__(self, array: Any) -> None:
        if np.isnan(array.shape).any():
            sizes = array.map_blocks(lambda block: np.array([block.shape]), chunks=(1, 2), dtype=np.int64).compute(
                scheduler="synchronous"
            )
            chunks = (tuple(sizes[:, 0].tolist()), tuple(sizes[0, 1::2].tolist()))
            array = type(array)(array.dask, array.name, chunks, meta=array._meta)
        self.array, self.shape, self.dtype = array, array.shape, array.dtype
        self.chunk_rows = max(1, *array.chunks[0])
        self.decode_bytes = 2 * self.chunk_rows * self.row_values * self.dtype.itemsize

    def read(self, start: int, stop: int) -> Block:
        return np.asarray(self.array[start:stop].compute(scheduler="synchronous"))


class FrameReader(Reader):
    """A pandas DataFrame of numeric columns, converted a block at a time."""

    def __init__(self, frame: Any) -> None:
        self.frame, self.shape, self.dtype = frame, frame.shape, np.dtype(np.float64)
        if len(frame.columns) and all(isinstance(name, str) for name in frame.columns):
            self.columns = tuple(frame.columns)

    def read(self, start: int, stop: int) -> Block:
        return self.frame.iloc[start:stop].to_numpy(dtype=np.float64, na_value=np.nan)


def is_instance(value: Any, module: str, name: str) -> bool:
    """`isinstance` that does not import the module: if it is not loaded, nothing is of its type."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def as_reader(matrix: Any) -> Reader:
    """Wrap a two-dimensional container without copying it (sparse formats other than CSR aside)."""
    if isinstance(matrix, Reader):
        return matrix
    if isinstance(matrix, zarr.Array):
        return ZarrReader(matrix)
    if is_instance(matrix, "h5py", "Dataset"):
        return Hdf5Reader(matrix)
    if is_instance(matrix, "dask.array", "Array"):
        return DaskReader(matrix)
    if is_instance(matrix, "pandas", "DataFrame"):
        return FrameReader(matrix)
    if sparse.issparse(matrix):
        return MemoryReader(sparse.csr_array(matrix))
    # A copy-on-write map may differ from its file, and an unlinked file cannot be opened again.
    if isinstance(matrix, np.memmap) and matrix.mode != "c" and os.path.isfile(matrix.filename or ""):
        return MappedReader(matrix)
    return MemoryReader(np.asarray(matrix))
