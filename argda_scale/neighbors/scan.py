"""Compare a block of queries with all rows, or with the inverted lists that each query probes."""

import numpy as np

from argda_scale.io.readers import Reader, cut
from argda_scale.neighbors import scan_kernels
from argda_scale.neighbors.links import unfilled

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


def scan_all(queries: np.ndarray, rows: np.ndarray | Reader, k: int, own: np.ndarray | None = None) -> np.ndarray:
    """Each query's links to its `k` nearest `rows`, leaving out row `own[query]`."""
    scanner, everyone = _Scanner(queries, k, own, _EXACT_CELL), np.arange(len(queries), dtype=np.int32)
    for start, stop in cut(0, len(rows), max(_EXACT_CELL, _RUN_VALUES // queries.shape[1])):
        bounds = np.minimum(np.arange(start, stop + _EXACT_CELL, _EXACT_CELL), stop)
        first, last = np.zeros(len(bounds) - 1, np.int64), np.full(len(bounds) - 1, len(queries))
        scanner.scan(everyone, first, last, rows[start:stop], bounds)
    return scanner.best


def scan_probed(
    queries: np.ndarray, rows: np.ndarray, bounds: np.ndarray, probes: np.ndarray, k: int, own: np.ndarray | None = None
) -> np.ndarray:
    """The same among the lists `probes[query]`, where list c is rows `bounds[c]` to `bounds[c + 1]`."""
    scanner = _Scanner(queries, k, own, int(np.diff(bounds).max()))
    # The nearest list goes first, so that few rows of the others come within reach.
    for begin, end in ((0, 1), (1, probes.shape[1]))[: probes.shape[1]]:
        members, offsets = bucket(probes, len(bounds) - 1, begin, end)
        scanner.scan(members, offsets[:-1], offsets[1:], rows, bounds)
    return scanner.best
