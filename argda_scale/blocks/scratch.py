"""The scratch folder of one fit: its lock, its checkpoints and its clean-up."""

import contextlib
import logging
import os
import shutil
import tempfile
import uuid
import zipfile
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import filelock
import numpy as np

from argda_scale.errors import BusyError, InputError

logger = logging.getLogger(__name__)


class Scratch:
    """`<work_dir>/argda-scratch`, or with no `work_dir` a temporary folder made on first use.

    `state/<fingerprint>` holds what a repeated run may reuse, and `tiles` what it never does. Nothing else
    is ever deleted.
    """

    def __init__(self, work_dir: str | None) -> None:
        self.resumable = work_dir is not None
        self._root = None if work_dir is None else Path(work_dir).resolve() / "argda-scratch"
        self._made: list[Path] = []
        self._lock: filelock.BaseFileLock | None = None
        self._fingerprint = ""

    def __enter__(self) -> Self:
        if self._root is not None:
            self._made = [self._root, *(path for path in self._root.parents if not path.exists())]
            try:
                self._root.mkdir(parents=True, exist_ok=True)
                self._lock = filelock.FileLock(self._root / "lock")
                self._lock.acquire(timeout=0)
            except filelock.Timeout:
                raise BusyError(
                    f"Another run is using {self._root.parent}; wait for it, or choose another work_dir."
                ) from None
            except (PermissionError, NotADirectoryError, FileExistsError) as error:
                raise InputError(
                    f"work_dir {self._root.parent} cannot be written ({error.strerror}); choose another."
                ) from None
            shutil.rmtree(self._root / "tiles", ignore_errors=True)
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        if self._root is None:
            return
        shutil.rmtree(self._root / "tiles", ignore_errors=True)
        if error is None or not self.resumable:
            shutil.rmtree(self._root / "state", ignore_errors=True)
        if self._lock is not None:
            with contextlib.suppress(OSError):
                os.unlink(self._lock.lock_file)
            self._lock.release()
        for folder in self._made:
            with contextlib.suppress(OSError):  # it stays if anything is in it
                folder.rmdir()

    @property
    def root(self) -> Path:
        if self._root is None:
            self._root = Path(tempfile.mkdtemp(prefix="argda-"))
            self._made = [self._root]
        return self._root

    def new_folder(self, label: str) -> Path:
        """An empty folder with a name never used before: a dead run's tasks may still be writing."""
        folder = self.root / "tiles" / f"{label}-{uuid.uuid4().hex[:12]}"
        folder.mkdir(parents=True)
        return folder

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
