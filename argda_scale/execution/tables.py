"""Arrays that the engine writes by tile and reads by row range, in RAM or as scratch Zarr arrays."""

import math
import os
import uuid
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from argda_scale.errors import ScratchError
from argda_scale.io.readers import MemoryReader, Reader


class Table(Reader):
    """A reader that tasks fill. Each task writes whole tiles, so it can be repeated."""

    @abstractmethod
    def filling(self, start: int, stop: int) -> AbstractContextManager[np.ndarray]:
        """Give an array to fill, which becomes rows `start` to `stop`."""

    def write(self, start: int, block: np.ndarray) -> None:
        with self.filling(start, start + len(block)) as rows:
            rows[...] = block


class RamTable(MemoryReader, Table):
    """A resident table. Reads are views."""

    @contextmanager
    def filling(self, start: int, stop: int) -> Iterator[np.ndarray]:
        yield self.matrix[start:stop]


class DiskTable(Table):
    """An uncompressed Zarr array with one chunk a tile.

    Its chunk files are plain C-order bytes and are read directly: Zarr's own reader decodes a whole chunk
    for any part of it, and reads a lost chunk as zeros.
    """

    portable = True

    def __init__(self, folder: Path, shape: tuple[int, ...], dtype: Any, tile: int) -> None:
        self.folder, self.shape, self.dtype = folder, shape, np.dtype(dtype)
        self.tile = max(1, min(tile, shape[0]))
        self.row_bytes = math.prod(shape[1:]) * self.dtype.itemsize

    def create(self) -> "DiskTable":
        zarr.create_array(
            self.folder,
            shape=self.shape,
            chunks=(self.tile, *self.shape[1:]),
            dtype=self.dtype,
            compressors=None,
            chunk_key_encoding={"name": "default", "separator": "."},
            overwrite=True,
        )
        return self

    def _chunk(self, index: int) -> Path:
        return self.folder / (f"c.{index}" + ".0" * (len(self.shape) - 1))

    def intact(self) -> bool:
        """Whether every chunk is there, at its full size."""
        chunks = map(self._chunk, range(math.ceil(len(self) / self.tile)))
        return all(path.exists() and path.stat().st_size == self.tile * self.row_bytes for path in chunks)

    def read(self, start: int, stop: int) -> np.ndarray:
        block = np.empty((stop - start, *self.shape[1:]), self.dtype)
        row = start
        while row < stop:
            index, within = divmod(row, self.tile)
            part = block[row - start : row - start + self.tile - within]
            try:
                with open(self._chunk(index), "rb") as file:
                    file.seek(within * self.row_bytes)
                    whole = file.readinto(part.data) == part.nbytes
            except FileNotFoundError:
                whole = False
            if not whole:
                raise ScratchError(
                    f"The scratch file {self._chunk(index)} is missing or cut short; repeat the run to recompute it."
                )
            row += len(part)
        return block

    @contextmanager
    def filling(self, start: int, stop: int) -> Iterator[np.ndarray]:
        block = np.empty((stop - start, *self.shape[1:]), self.dtype)
        yield block
        self.write(start, block)

    def write(self, start: int, block: np.ndarray) -> None:
        block = np.ascontiguousarray(block, self.dtype)
        for offset in range(0, len(block), self.tile):
            partial = self.folder / f"{uuid.uuid4().hex}.partial"
            with open(partial, "wb") as file:
                file.write(block[offset : offset + self.tile].data)
                file.truncate(self.tile * self.row_bytes)
            os.replace(partial, self._chunk((start + offset) // self.tile))


class Shelf:
    """A place for arrays whose lengths only the tasks that make them know. No folder means RAM."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder

    def put(self, array: np.ndarray) -> Table:
        if self.folder is None:
            return RamTable(array)
        table = DiskTable(self.folder / uuid.uuid4().hex, array.shape, array.dtype, len(array)).create()
        table.write(0, array)
        return table


class Columns(Reader):
    """Tables of the same rows, side by side."""

    def __init__(self, tables: list[Table]) -> None:
        self.tables, self.dtype = tables, tables[0].dtype
        self.shape = (len(tables[0]), sum(table.shape[1] for table in tables))

    def read(self, start: int, stop: int) -> np.ndarray:
        return np.concatenate([table.read(start, stop) for table in self.tables], axis=1)

    def take(self, rows: np.ndarray, step: int | None = None) -> np.ndarray:
        return np.concatenate([table.take(rows, step) for table in self.tables], axis=1)
