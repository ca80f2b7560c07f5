"""One run at a time in a folder."""

import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from argda_scale.errors import BusyError, InputError


@contextmanager
def claimed(folder: Path) -> Iterator[Path]:
    """Make and lock a folder of our own. Afterwards it goes if it is empty, with any made to hold it."""
    made = list(itertools.takewhile(lambda parent: not parent.exists(), folder.parents))
    lock = FileLock(folder / "lock", timeout=0)
    try:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout:
            raise BusyError(
                f"Another run is using {folder.parent}; wait for it to end, or choose another folder."
            ) from None
        except (FileExistsError, NotADirectoryError, PermissionError) as error:
            raise InputError(
                f"{folder.parent} is not a folder that can be written ({error.strerror}); choose another."
            ) from error
        try:
            yield folder
        finally:
            with suppress(OSError):
                os.remove(lock.lock_file)
            lock.release()
    finally:
        for empty in (folder, *made):
            with suppress(OSError):
                empty.rmdir()
