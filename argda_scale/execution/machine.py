"""What this process and its machine have: memory in use and free, speed, and sizes as people write them."""

import ctypes
import os
import re
import sys
import timeit
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import NamedTuple

import psutil

from argda_scale.errors import BudgetError, InputError

_SHARE_OF_FREE = 0.8
_SORT_SECONDS = 0.0024
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
# Any plan needs more than this, so a smaller load is left for the plan to refuse, with the right figure.
_SMALL_LOAD = 32 * 10**6
# What a thread reserves: its stack and two BLAS buffers, and as address space a heap of its own as well.
_THREAD_RESERVES = {"VmData:": 72 * 2**20, "VmSize:": 136 * 2**20}
_SIZE = re.compile(r"(?P<number>.+?)((?P<prefix>[kmgtp])(?P<binary>i)?)?b?")


class _ControlGroup(NamedTuple):
    """How one version of Linux's control groups names its figures."""

    mount: str
    limits: tuple[str, ...]
    usage: str
    cache: tuple[str, ...]  # keys of memory.stat: pages of files,
    busy_cache: tuple[str, ...]  # and those of them that cannot simply be dropped


_CGROUP_1 = _ControlGroup(
    "memory",
    ("memory.limit_in_bytes",),
    "memory.usage_in_bytes",
    ("total_active_file", "total_inactive_file"),
    ("total_dirty", "total_writeback", "total_mapped_file"),
)
_CGROUP_2 = _ControlGroup(
    "",
    ("memory.max", "memory.high"),  # past memory.high a process is not killed, but it crawls
    "memory.current",
    ("active_file", "inactive_file"),
    ("file_dirty", "file_writeback", "file_mapped"),
)


def parse_size(size: str | float) -> int:
    """Bytes in a size such as "600MB" (decimal) or "1.5GiB" (binary). A bare number is bytes, never a share."""
    if parts := _SIZE.fullmatch(str(size).strip().replace(" ", "").lower()):
        unit = (1024 if parts["binary"] else 1000) ** " kmgtp".index(parts["prefix"] or " ")
        with suppress(ValueError, OverflowError):
            # In decimals, since in floats 2.09 × 10⁹ is a byte short.
            if (count := int(Decimal(str(float(parts["number"]))) * unit)) > 0:
                return count
    raise InputError(f"memory is {size!r}; give a positive size with its unit, such as 600MB, 2GB or 1.5GiB.")


def format_size(size: float) -> str:
    """A size in decimal units that `parse_size` reads back."""
    if 0 < size <= 5e5:  # as when a budget's unit is forgotten
        return f"{size:.0f}B" if size < 1e3 else f"{size / 1e3:.0f}kB"
    return f"{size / 1e9:.2f}GB" if size >= 1e9 else f"{size / 1e6:.0f}MB"


def resident_bytes() -> int:
    """This process's resident size now."""
    return int(psutil.Process().memory_info().rss)


def peak_bytes(root: Path = Path("/")) -> int:
    """This process's peak resident size: VmHWM where there is one, since ru_maxrss is inherited from a parent."""
    if (kilobytes := _figures(root / "proc/self/status").get("VmHWM:")) is not None:
        return 1024 * kilobytes
    if sys.platform == "win32":
        return int(psutil.Process().memory_info().peak_wset)
    else:
        import resource

        unit = 1 if sys.platform == "darwin" else 1024
        return max(unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, resident_bytes())


def free_bytes(root: Path = Path("/")) -> int:
    """What the machine has free, or less if `ulimit`, Slurm, this process's control group or one above it says so."""
    rooms = [int(psutil.virtual_memory().available), *_rooms_under_ulimit(root), *_rooms_under_slurm()]
    for line in _kernel_text(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            names, own = _CGROUP_1 if controllers else _CGROUP_2, Path(group.lstrip("/"))
            for level in (own, *own.parents):
                rooms += _rooms(root / "sys/fs/cgroup" / names.mount / level, names)
    return max(0, min(rooms))


def memory_budget(memory: int | None) -> int:
    """The budget given, or else what the process holds and most of what is free."""
    return memory or resident_bytes() + int(_SHARE_OF_FREE * free_bytes())


def thread_count(n_jobs: int | None) -> int:
    """The threads that `n_jobs` stands for: None and -1 are all cores, and -2 is all but one."""
    if n_jobs and n_jobs > 0:
        return int(n_jobs)
    from dask.system import CPU_COUNT  # late: a few rows are labelled without threads, and without dask

    return max(1, CPU_COUNT + 1 + int(n_jobs or -1))


@cache
def slowness() -> float:
    """How many times as long this processor takes as the one that the stages' times were measured on."""
    import numpy as np  # late: --help needs no NumPy

    values = np.random.default_rng(0).random(2**15)
    return min(timeit.repeat(lambda: values.argsort(kind="stable"), number=1, repeat=3)) / _SORT_SECONDS


def require_memory(size: int, budget: int | None, what: str, remedy: str, setting: str = "--memory ") -> int:
    """Refuse, before it is loaded, something that takes `size` bytes if the budget has no room. Return its peak."""
    resident = resident_bytes()
    budget, need = budget or resident + free_bytes(), resident + size
    if size > _SMALL_LOAD and need > budget:
        raise BudgetError(
            f"{what} needs {setting}{format_size(1.02 * need)} or more, and the budget is {format_size(budget)}; "
            f"raise it, or {remedy}."
        )
    return need


def _rooms_under_ulimit(root: Path) -> Iterator[int]:
    """`ulimit -v` and `-d` count what is reserved and never touched too, for which up to half is set aside."""
    if sys.platform == "linux":
        import resource

        status, threads = _figures(root / "proc/self/status"), len(os.sched_getaffinity(0))
        for kind, used in ((resource.RLIMIT_AS, "VmSize:"), (resource.RLIMIT_DATA, "VmData:")):
            if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
                room = limit - (1024 * status.get(used, 0) or resident_bytes())
                yield max(room // 2, room - threads * _THREAD_RESERVES[used])


def _rooms_under_slurm() -> Iterator[int]:
    """Slurm states a job's memory in MiB, and may enforce it without a control group. 0 means all of the node's."""
    names = "SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU", "SLURM_CPUS_ON_NODE"
    node, each, cores = (int(text) if (text := os.environ.get(name, "")).isdigit() else 0 for name in names)
    if limit := node or each * max(cores, 1):
        yield limit * 2**20 - resident_bytes()


def _rooms(folder: Path, names: _ControlGroup) -> list[int]:
    """What each of a group's limits leaves, once its idle cache has been reclaimed."""
    limits = [int(text) for name in names.limits if (text := _kernel_text(folder / name)).isdigit()]
    stats, usage = _figures(folder / "memory.stat"), _kernel_text(folder / names.usage)
    cache, busy = (sum(stats.get(key, 0) for key in keys) for keys in (names.cache, names.busy_cache))
    used = int(usage) - max(0, cache - busy) if usage.isdigit() else resident_bytes()
    return [limit - max(0, used) for limit in limits]


def _kernel_text(path: Path) -> str:
    """Empty where the system lacks or hides the file, as sandboxes such as gVisor do."""
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def _figures(path: Path) -> dict[str, int]:
    """The lines of a kernel file that start with a name and a number."""
    rows = map(str.split, _kernel_text(path).splitlines())
    return {row[0]: int(row[1]) for row in rows if len(row) > 1 and row[1].isdigit()}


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
