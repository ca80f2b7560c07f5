"""One run at a time in a folder."""

import errno
import itertools
import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLock, Timeout

from argda_scale.errors import BusyError, InputError

_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


@contextmanager
def claimed(folder: Path, name: object = None) -> Iterator[Path]:
    """Create and lock a work folder for the output `name`. Afterwards remove it and any new parents, if empty."""
    made = list(itertools.takewhile(lambda parent: not parent.exists(), folder.parents))
    try:
        try:
            _make(folder)
            lock = _acquire(folder / "lock", name or folder.parent)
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


def _make(folder: Path) -> None:
    """In a folder that all users share, such as /tmp, ours is private, and one that another user made is refused."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    shared = folder.parent.stat().st_mode & stat.S_ISVTX
    folder.mkdir(0o700 if shared else 0o777, exist_ok=True)
    if shared and folder.lstat().st_uid != os.geteuid():
        raise PermissionError(errno.EACCES, f"{folder.name} in it belongs to another user")


def _acquire(path: Path, name: object) -> BaseFileLock:
    """Use flock, which ends with the process. Without flock, the lock is a file, which a killed run leaves behind."""
    has_flock = _has_flock(path.parent)
    lock = (FileLock if has_flock else SoftFileLock)(path, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        stale = "" if has_flock else f" If no run is alive, one was killed and left its lock; delete {path}."
        raise BusyError(f"Another run is using {name}; wait for it to end, or choose another folder.{stale}") from None
    return lock


def _has_flock(folder: Path) -> bool:
    if os.name != "posix":
        return True
    import fcntl

    with tempfile.TemporaryFile(dir=folder) as probe:
        try:
            fcntl.flock(probe, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            return error.errno not in _NO_FLOCK
    return True
