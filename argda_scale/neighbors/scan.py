"""Compare a block of queries with rows that stream past it: all of them, or the cells that it probes."""

import numpy as np

from argda_scale.blocks.sources import Source
from argda_scale.neighbors import kernels
from argda_scale.neighbors.links import unfilled

MAX_CELL = 1_024
_EXACT_CELL = 256  # rows compared with every query while they are in cache
_RUN_VALUES = 2**19  # values read at a time


def _panels(rows: int, dims: int) -> np.ndarray:
    """Room for one cell, aligned to a cache line."""
    room = np.empty((rows + kernels.PANEL) * dims + 16, np.float32)
    return room[-room.ctypes.data % 64 // 4 :]


def _no_rows(count: int) -> np.ndarray:
    return np.full(count, -1, np.int32)


def bucket(cells: np.ndarray, n_cells: int, begin: int = 0, end: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """Rows of `cells` sorted by the cells in columns `begin` to `end`, and where each cell's rows start."""
    offsets, members = np.zeros(n_cells + 2, np.int64), np.empty(len(cells) * (end - begin), np.int32)
    kernels.bucket(cells, begin, end, offsets, members)
    return members, offsets[:-1]


def scan_all(
    queries: np.ndarray, rows: Source, span: tuple[int, int], k: int, own: np.ndarray | None = None
) -> np.ndarray:
    """Each query's links to its `k` nearest rows in `span`, leaving out row `own[query]`."""
    best, everyone = unfilled(len(queries), k), np.arange(len(queries), dtype=np.int32)
    own = _no_rows(len(queries)) if own is None else own
    panels = _panels(_EXACT_CELL, queries.shape[1])
    for start, block in rows.blocks(*span, max(_EXACT_CELL, _RUN_VALUES // queries.shape[1])):
        stop = start + len(block)
        bounds = np.minimum(np.arange(start, stop + _EXACT_CELL, _EXACT_CELL), stop)
        first, last = np.zeros(len(bounds) - 1, np.int64), np.full(len(bounds) - 1, len(queries))
        kernels.scan_cells(queries, own, everyone, first, last, block, bounds, panels, best)
    return best


def scan_probed(
    queries: np.ndarray,
    rows: Source,
    bounds: np.ndarray,
    probes: np.ndarray,
    k: int,
    own: np.ndarray | None = None,
) -> np.ndarray:
    """The same among the cells `probes[query]`, where cell c is rows `bounds[c]` to `bounds[c + 1]`."""
    best = unfilled(len(queries), k)
    own = _no_rows(len(queries)) if own is None else own
    panels = _panels(int(np.diff(bounds).max()), queries.shape[1])
    run_rows = max(MAX_CELL, _RUN_VALUES // queries.shape[1])
    # The nearest cell goes first, so that few rows of the others come within reach.
    for begin, end in ((0, 1), (1, probes.shape[1]))[: probes.shape[1]]:
        members, offsets = bucket(probes, len(bounds) - 1, begin, end)
        probed = np.flatnonzero(np.diff(offsets))
        for run in np.split(probed, np.flatnonzero(np.diff(bounds[probed] // run_rows)) + 1):
            if len(run):
                low, high = run[0], run[-1] + 1
                block = rows.read(int(bounds[low]), int(bounds[high]))
                first, last, edges = offsets[low:high], offsets[low + 1 : high + 1], bounds[low : high + 1]
                kernels.scan_cells(queries, own, members, first, last, block, edges, panels, best)
    return best
