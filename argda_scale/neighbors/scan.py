"""Compare a block of queries with rows that stream past it: all of them, or the lists that it probes."""

import numpy as np

from argda_scale.io.readers import Reader, cut
from argda_scale.neighbors import scan_kernels
from argda_scale.neighbors.links import unfilled

MAX_LIST = 1_024
_EXACT_CELL = 320  # rows compared with every query while they are in cache
_RUN_VALUES = 2**19  # values read at a time


def aligned(size: int) -> np.ndarray:
    """float32 values that start on a cache line."""
    room = np.zeros(size + 16, np.float32)
    return room[-room.ctypes.data % 64 // 4 :][:size]


class _Scanner:
    """A block of queries with their best links so far, and the kernel's room for a list of `size` rows."""

    def __init__(self, queries: np.ndarray, k: int, own: np.ndarray | None, size: int) -> None:
        own = np.full(len(queries), -1, np.int32) if own is None else own
        self.queries, self.best = (queries, np.einsum("ij,ij->i", queries, queries), own), unfilled(len(queries), k)
        size += -size % scan_kernels.SWEEP
        floors = aligned(scan_kernels.GROUP * (size + scan_kernels.SWEEP)).reshape(scan_kernels.GROUP, -1)
        self.room = aligned(size * (queries.shape[1] + 1)), floors

    def scan(
        self, members: np.ndarray, first: np.ndarray, last: np.ndarray, rows: np.ndarray, bounds: np.ndarray
    ) -> None:
        scan_kernels.scan_inverted_lists(*self.queries, members, first, last, rows, bounds, *self.room, self.best)


def bucket(lists: np.ndarray, n_lists: int, begin: int = 0, end: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """Rows of `lists` sorted by the lists in columns `begin` to `end`, and where each list's rows start."""
    offsets, members = np.zeros(n_lists + 2, np.int64), np.empty(len(lists) * (end - begin), np.int32)
    scan_kernels.bucket(np.ascontiguousarray(lists), begin, end, offsets, members)
    return members, offsets[:-1]


def scan_all(
    queries: np.ndarray, rows: Reader, span: tuple[int, int], k: int, own: np.ndarray | None = None
) -> np.ndarray:
    """Each query's links to its `k` nearest rows in `span`, leaving out row `own[query]`."""
    scanner, everyone = _Scanner(queries, k, own, _EXACT_CELL), np.arange(len(queries), dtype=np.int32)
    for start, block in rows.blocks(*span, max(_EXACT_CELL, _RUN_VALUES // queries.shape[1])):
        stop = start + len(block)
        bounds = np.minimum(np.arange(start, stop + _EXACT_CELL, _EXACT_CELL), stop)
        first, last = np.zeros(len(bounds) - 1, np.int64), np.full(len(bounds) - 1, len(queries))
        scanner.scan(everyone, first, last, block, bounds)
    return scanner.best


def scan_probed(
    queries: np.ndarray,
    rows: Reader,
    bounds: np.ndarray,
    probes: np.ndarray,
    k: int,
    own: np.ndarray | None = None,
) -> np.ndarray:
    """The same among the lists `probes[query]`, where list c is rows `bounds[c]` to `bounds[c + 1]`."""
    scanner = _Scanner(queries, k, own, int(np.diff(bounds).max()))
    run_rows = max(MAX_LIST, _RUN_VALUES // queries.shape[1])
    # The nearest list goes first, so that few rows of the others come within reach.
    for begin, end in ((0, 1), (1, probes.shape[1]))[: probes.shape[1]]:
        members, offsets = bucket(probes, len(bounds) - 1, begin, end)
        probed = np.flatnonzero(np.diff(offsets))
        for run in np.split(probed, np.flatnonzero(np.diff(bounds[probed] // run_rows)) + 1):
            if len(run):
                low, high = run[0], run[-1] + 1
                block = rows.read(int(bounds[low]), int(bounds[high]))
                scanner.scan(members, offsets[low:high], offsets[low + 1 : high + 1], block, bounds[low : high + 1])
    return scanner.best


def scan_listed(queries: np.ndarray, rows: Reader, listed: np.ndarray, k: int) -> np.ndarray:
    """The same among the rows `listed[query]`, in which -1 stands for none."""
    best, run_rows = unfilled(len(queries), k), max(MAX_LIST, _RUN_VALUES // queries.shape[1])
    runs = cut(0, len(rows), run_rows)
    pairs, offsets = bucket(listed.reshape(-1, 1) // np.int32(run_rows), len(runs))
    for run in np.flatnonzero(np.diff(offsets)):
        scan_kernels.scan_pairs(
            queries, listed, pairs[offsets[run] : offsets[run + 1]], rows.read(*runs[run]), runs[run][0], best
        )
    return best
