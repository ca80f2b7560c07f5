"""Arrays that tasks write by chunk and read by row range, in RAM or as Zarr arrays on disk."""

import math
import os
import uuid
from abc import abstractmethod
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from argda_scale.errors import ScratchError
from argda_scale.io.readers import MemoryReader, Reader


class Table(Reader):
    """A reader that tasks fill. Each task writes whole tiles, so it can be repeated."""

    @abstractmethod
    def write(self, start: int, block: np.ndarray) -> None:
        """Store rows from `start` on."""

    def intact(self, start: int, stop: int) -> bool:
        """Whether these rows are on disk, whole."""
        return False


class RamTable(MemoryReader, Table):
    """A resident table. Reads are views."""

    def write(self, start: int, block: np.ndarray) -> None:
        self.matrix[start : start + len(block)] = block


class DiskTable(Table):
    """An uncompressed Zarr array with one chunk a tile.

    Its chunk files are plain C-order bytes and are read directly: Zarr's own reader decodes a whole chunk
    for any part of it, and reads a lost chunk as zeros.
    """

    portable = True

    def __init__(self, folder: Path, shape: tuple[int, ...], dtype: Any, tile: int) -> None:
        self.folder, self.shape, self.dtype = folder, shape, np.dtype(dtype)
        self.tile = max(1, min(tile, shape[0]))

    def create(self) -> "DiskTable":
        """Write the metadata. The whole chunks that a killed run left in the folder stay."""
        for stale in (self.folder / "zarr.json", *self.folder.glob("*.partial")):
            stale.unlink(missing_ok=True)
        zarr.create_array(
            self.folder,
            shape=self.shape,
            chunks=(self.tile, *self.shape[1:]),
            dtype=self.dtype,
            compressors=None,
            chunk_key_encoding={"name": "default", "separator": "."},
            fill_value={"f": np.nan, "i": -1}.get(self.dtype.kind, 0),
        )
        return self

    def chunk_path(self, index: int) -> Path:
        return self.folder / (f"c.{index}" + ".0" * (len(self.shape) - 1))

    def intact(self, start: int, stop: int) -> bool:
        chunks = map(self.chunk_path, range(start // self.tile, math.ceil(stop / self.tile)))
        return all(path.exists() and path.stat().st_size == self.tile * self.row_bytes for path in chunks)

    def read(self, start: int, stop: int) -> np.ndarray:
        block = np.empty((stop - start, *self.shape[1:]), self.dtype)
        row = start
        while row < stop:
            index, within = divmod(row, self.tile)
            part = block[row - start : row - start + self.tile - within]
            try:
                with open(self.chunk_path(index), "rb") as file:
                    file.seek(within * self.row_bytes)
                    whole = file.readinto(part.data) == part.nbytes
            except FileNotFoundError:
                whole = False
            if not whole:
                raise ScratchError(
                    f"The scratch file {self.chunk_path(index)} is missing or cut short; repeat the run to mend that."
                )
            row += len(part)
        return block

    def write(self, start: int, block: np.ndarray) -> None:
        block = np.ascontiguousarray(block, self.dtype)
        for offset in range(0, len(block), self.tile):
            partial = self.folder / f"{uuid.uuid4().hex}.partial"
            with open(partial, "wb") as file:
                file.write(block[offset : offset + self.tile].data)
                file.truncate(self.tile * self.row_bytes)
            os.replace(partial, self.chunk_path((start + offset) // self.tile))
