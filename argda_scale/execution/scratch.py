"""The scratch folder of one fit: its lock, its tables, its checkpoints and its clean-up."""

import contextlib
import logging
import os
import shutil
import tempfile
import uuid
import zipfile
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import numpy as np

from argda_scale.execution.tables import DiskTable, RamTable, Table
from argda_scale.io import sparse
from argda_scale.io.locks import claimed
from argda_scale.io.readers import STEP_VALUES, Block, MemoryReader, Reader, stack
from argda_scale.io.staging import Staging

logger = logging.getLogger(__name__)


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
