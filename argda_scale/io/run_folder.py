"""A run's folder: its lock, and its record run.json, from which the run can be repeated."""

import errno
import itertools
import json
import math
import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock, SoftFileLock, Timeout

from argda_scale.errors import BusyError, InputError
from argda_scale.io import urls

Record = dict[str, Any]  # run.json, or a part of it
RUN, RESULT, MODEL, REPORT = "run.json", "result.zarr", "model.zarr", "report.html"
FORMAT, VERSION = "argda-run", 1
_ALWAYS = {"format_version", "argda_version", "source", "target", "files", "outputs", "written", "settings"}
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


def plain(value: Any) -> Any:
    """A value as strict JSON has it: NumPy's types become Python's, NaN null, and a classifier its repr."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, str | int | None) else repr(value)


def as_json(record: Record) -> str:
    return json.dumps(plain(record), indent=2) + "\n"


def read_run(path: urls.Place) -> Record:
    """Read run.json, and fill in the keys that an earlier release did not write."""
    try:
        run = json.loads(urls.read_bytes(path))
    except ConnectionError:
        raise
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read ({error}); name the run.json of a finished run.") from error
    if not isinstance(run, dict) or run.get("format") != FORMAT or not run.keys() >= _ALWAYS:
        raise InputError(f"{path} was not written by argda; name the run.json of a finished run.")
    if run["format_version"] > VERSION:
        raise InputError(
            f"{path} has format version {run['format_version']}, and this argda reads up to {VERSION}; "
            "upgrade argda-scale."
        )
    return _from_release_0_1(run) if run["argda_version"] == "0.1.0" and "checksums" not in run else run


def _from_release_0_1(run: Record) -> Record:
    """Complete a record of 0.1.0, which has no checksums. One that has no seed either came before `safeguard`."""
    arrays = ["zarr.json", "labels", "proba", "proba_values", "proba_classes", "source_embedding", "target_embedding"]
    if "seed" in run:
        arrays += ["confidence", "novelty", "baseline", "known", "rows", "ids"]
    else:
        settings = {"safeguard": False, "unknown": None} | run["settings"]
        lacking = dict.fromkeys(("columns", "genes", "domains", "by_domain", "assessment"))
        run = lacking | {"n_known": 0, "seed": settings.get("random_state") or 0} | run | {"settings": settings}
    parts = [*(f"{RESULT}/{name}" for name in arrays), *(name for name in run["written"] if name not in (RUN, RESULT))]
    return run | {"checksums": dict.fromkeys(parts)}


def finished_run(path: urls.Place) -> Record | None:
    try:
        return read_run(path)
    except InputError:
        return None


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
