"""What this process and its machine have: memory in use and free, and sizes as people write them."""

import ctypes
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from argda_scale.errors import InputError

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
_UNITS |= {"ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_CGROUP_FILES = {  # version -> (mount, limit, usage, reclaimable part of the usage)
    2: ("", "memory.max", "memory.current", "inactive_file"),
    1: ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def parse_size(size: str | float) -> int:
    """Bytes in a size such as "600MB" (decimal) or "1.5GiB" (binary). A bare number is bytes."""
    match = re.fullmatch(r"\s*(\d+\.?\d*(?:e\+?\d+)?|\.\d+)\s*([kmgt]i?)?b?\s*", str(size).lower())
    if not match or float(match[1]) == 0:
        raise InputError(f"memory is {size!r}; give a positive size such as 600MB, 2GB or 1.5GiB.")
    return int(float(match[1]) * _UNITS[match[2] or ""])


def format_size(size: float) -> str:
    """A size in decimal units that `parse_size` reads back."""
    return f"{size / 1e9:.2f}GB" if size >= 1e9 else f"{size / 1e6:.0f}MB"


def resident_bytes() -> int:
    """This process's resident size now."""
    return int(psutil.Process().memory_info().rss)


def peak_bytes() -> int:
    """This process's peak resident size. On Linux this is VmHWM: ru_maxrss is inherited from a parent."""
    if sys.platform == "linux":
        return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    elif sys.platform == "win32":
        return int(psutil.Process().memory_info().peak_wset)
    else:
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def free_bytes(root: Path = Path("/")) -> int:
    """What the machine has free, or less if this process's control group or one above it has less."""
    free = int(psutil.virtual_memory().available)
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        mount, limit_file, usage_file, cache_key = _CGROUP_FILES[1 if controllers else 2]
        for level in (Path(group.lstrip("/")), *Path(group.lstrip("/")).parents):
            folder = root / "sys/fs/cgroup" / mount / level
            if (folder / limit_file).exists() and (limit := (folder / limit_file).read_text().strip()).isdigit():
                stats = dict(row.split() for row in (folder / "memory.stat").read_text().splitlines())
                used = int((folder / usage_file).read_text()) - int(stats.get(cache_key, 0))
                free = min(free, int(limit) - used)
    return free


def existing_parent(folder: Path) -> Path:
    """The folder itself, or the nearest one above it that exists."""
    folder = folder.resolve()
    return next(path for path in (folder, *folder.parents) if path.exists())


def is_in_ram(folder: Path) -> bool:
    """Whether files under this folder live in memory."""
    folder = existing_parent(folder)
    mounts = [part for part in psutil.disk_partitions(all=True) if folder.is_relative_to(part.mountpoint)]
    # Of two mounts at one point, the later hides the earlier.
    return bool(mounts) and max(mounts[::-1], key=lambda m: len(m.mountpoint)).fstype in ("tmpfs", "ramfs")


def _glibc(name: str, *arguments: int) -> None:
    if sys.platform == "linux" and (function := getattr(ctypes.CDLL(None), name, None)):
        function(*arguments)


def release_freed_memory() -> None:
    """Hand freed heap pages back to the system. glibc keeps them resident otherwise."""
    _glibc("malloc_trim", 0)


@contextmanager
def lean_heap() -> Iterator[None]:
    """Stop glibc from keeping up to 64 MB of freed memory for each thread, which `malloc_trim` cannot reach.

    It also lifts the very low thresholds that dask gives its workers, under which every block is paged in anew.
    Afterwards they are the environment's, or else those that glibc adapts to once large arrays have been freed.
    """
    _set_thresholds(6 * 2**20, 12 * 2**20)
    try:
        yield
    finally:
        given = [os.environ.get(f"MALLOC_{kind}_THRESHOLD_", "") for kind in ("MMAP", "TRIM")]
        # Setting either one stops glibc from adapting the other.
        after = [int(text) if text.isdigit() else 2**17 for text in given] if any(given) else [32 * 2**20, 64 * 2**20]
        _set_thresholds(*after)


def _set_thresholds(mapped_from: int, trimmed_from: int) -> None:
    _glibc("mallopt", _M_MMAP_THRESHOLD, mapped_from)
    _glibc("mallopt", _M_TRIM_THRESHOLD, trimmed_from)
