"""The scratch of one fit: the tables that tasks fill, in RAM or as Zarr arrays, and the folder with its checkpoints."""

import contextlib
import logging
import math
import os
import shutil
import tempfile
import uuid
import zipfile
from abc import abstractmethod
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import numpy as np
import zarr

from argda_scale.errors import ScratchError
from argda_scale.io import sparse
from argda_scale.io.readers import STEP_VALUES, Block, MemoryReader, Reader, stack
from argda_scale.io.run_folder import claimed
from argda_scale.io.staging import Staging

logger = logging.getLogger(__name__)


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


class Scratch:
    """`<work_dir>/argda-scratch`, or with no `work_dir` a temporary folder made on first use.

    `state/<fingerprint>` holds what a repeated run may reuse, and `tiles` what it never does. Nothing else
    is ever deleted.
    """

    def __init__(self, work_dir: str | None) -> None:
        self.resumable = work_dir is not None
        self._root = None if work_dir is None else Path(work_dir).resolve() / "argda-scratch"
        self._held = contextlib.ExitStack()
        self._fingerprint = ""

    def __enter__(self) -> Self:
        if self._root is not None:
            self._held.enter_context(claimed(self._root))
            shutil.rmtree(self._root / "tiles", ignore_errors=True)
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        with self._held:
            if self._root is not None:
                for name in ("tiles",) if error else ("tiles", "state"):
                    shutil.rmtree(self._root / name, ignore_errors=True)

    @property
    def root(self) -> Path:
        if self._root is None:
            self._root = Path(self._held.enter_context(tempfile.TemporaryDirectory(prefix="argda-")))
        return self._root

    def new_folder(self, label: str) -> Path:
        """An empty folder with a name never used before: a dead run's tasks may still be writing."""
        folder = self.root / "tiles" / f"{label}-{uuid.uuid4().hex[:12]}"
        folder.mkdir(parents=True)
        return folder

    def table(self, name: str, shape: tuple[int, ...], dtype: Any, tile: int, in_ram: bool) -> Table:
        """An unfilled table. On disk it is among the checkpoints, and keeps the chunks that a killed run wrote."""
        if in_ram:
            return RamTable(np.empty(shape, dtype))
        return DiskTable(self.state_path(name), shape, dtype, tile).create()

    def gather(self, blocks: Iterator[Block], rows: int, in_ram: bool) -> Reader:
        """Blocks of so many rows in all as one reader: in RAM, or in files that any worker can read."""
        first = next(blocks)
        blocks = chain([first], blocks)
        if not in_ram:
            staging = Staging(self.new_folder("rows"))
            return staging.csr(blocks) if sparse.issparse(first) else staging.dense(blocks)
        if sparse.issparse(first):
            return MemoryReader(stack(list(blocks)))
        joined, start = np.empty((rows, first.shape[1]), first.dtype), 0
        for block in blocks:
            joined[start : (start := start + len(block))] = block
        return MemoryReader(joined)

    def portable(self, rows: Reader) -> Reader:
        """The reader itself if any worker can read it, or else a copy."""
        if rows.portable or not len(rows):
            return rows
        if len(rows.shape) == 2:
            return self.gather((block for _, block in rows.blocks()), len(rows), in_ram=False).named_as(rows)
        copy = DiskTable(self.new_folder("vector"), rows.shape, rows.dtype, STEP_VALUES).create()
        for first, block in rows.blocks(step=STEP_VALUES):
            copy.write(first, block)
        return copy

    def adopt(self, fingerprint: str) -> None:
        """Keep the state of runs with this fingerprint, and discard any other."""
        self._fingerprint = fingerprint
        for folder in (self.root / "state").glob("*") if self.resumable else ():
            if folder.name != fingerprint:
                logger.info("Discarding the state of a run with other data or settings.")
                shutil.rmtree(folder)

    def state_path(self, name: str) -> Path:
        return self.root / "state" / self._fingerprint / name

    def save(self, name: str, arrays: dict[str, Any]) -> None:
        """Write a checkpoint whole or not at all."""
        if self.resumable:
            partial = self.state_path(f"{name}.partial")
            partial.parent.mkdir(parents=True, exist_ok=True)
            with open(partial, "wb") as file:
                np.savez(file, **arrays)
            os.replace(partial, self.state_path(f"{name}.npz"))

    def load(self, name: str) -> dict[str, np.ndarray] | None:
        """A checkpoint, unless it is absent or fails its checksums."""
        if not self.resumable:
            return None
        try:
            with open(self.state_path(f"{name}.npz"), "rb") as file, np.load(file) as arrays:
                return dict(arrays)
        except (OSError, ValueError, EOFError, zipfile.BadZipFile):
            return None
