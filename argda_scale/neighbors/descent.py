"""The `nndescent` back end: pynndescent, which holds all rows in this process's RAM."""

import os
import tempfile
import threading
import warnings
from functools import cache
from typing import Any, ClassVar

import numba
import numpy as np

from argda_scale.errors import InputError
from argda_scale.execution.estimates import MB, Sizing
from argda_scale.execution.tables import Table
from argda_scale.io.readers import MemoryReader
from argda_scale.neighbors.exact import ExactIndex
from argda_scale.neighbors.index import RECALL_GOAL, Search, Truth
from argda_scale.neighbors.links import UNFILLED, link_rows, link_values
from argda_scale.settings import SearchSettings

_EFFORTS = ((15, 0.1), (30, 0.25))  # the graph's degree, and the slack of a query
_FEWEST_ROWS = 64  # too few for a descent: they are searched exactly
_numba_config: Any = numba.config
_one_at_a_time = threading.Lock()  # its parallel kernels abort the process if two threads enter them


@cache
def _descent_class() -> Any:
    """Imported late: this takes seconds, and over a minute the first time."""
    try:
        from pynndescent import NNDescent
    except RuntimeError:  # it insists on a cache that can be written
        _numba_config.CACHE_DIR = tempfile.mkdtemp(prefix="argda-numba-")
        from pynndescent import NNDescent
    return NNDescent


_first_process = cache(os.getpid)


def _refuse_after_fork() -> None:
    """OpenMP kills a forked child that enters a parallel kernel which its parent has run."""
    if _first_process() != os.getpid() and numba.threading_layer() == "omp":
        raise InputError("nndescent cannot run in a forked child; use the spawn start method, or neighbors='cells'.")


class DescentIndex(ExactIndex):
    library_bytes: ClassVar[int] = 800 * MB  # importing and compiling pynndescent, and its update buffer

    @staticmethod
    def searching_bytes(sizing: Sizing, settings: SearchSettings, dims: int, queries: int, k: int) -> int:
        return sizing.layout.n * (8 * dims + 90 * max(30, k + 1))

    @staticmethod
    def compared_rows(n: int, dims: int) -> float:
        return 2_560

    def search(self, request: Search, truth: Truth, name: str) -> tuple[Table, None]:
        if request.among <= max(_FEWEST_ROWS, 2 * request.k):
            return super().search(request, truth, name)
        rows = self.rows.read(0, len(self.rows))
        for degree, slack in _EFFORTS:
            found = self._descend(rows, request, max(degree, request.k + 1), slack)
            if truth.recall(MemoryReader(found)) >= RECALL_GOAL:
                break
        links = self.searcher.store.table(name, found.shape, np.int64)
        links.write(0, found)
        return links, None

    def _descend(self, rows: np.ndarray, request: Search, degree: int, slack: float) -> np.ndarray:
        _refuse_after_fork()
        with _one_at_a_time, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # short lists count against recall, which has its own warning
            index = _descent_class()(
                rows[: request.among],
                n_neighbors=degree,
                max_candidates=min(degree, 20),
                random_state=int(self.searcher.draws.rng("descent").integers(2**31)),
                n_jobs=min(self.searcher.runner.threads, _numba_config.NUMBA_NUM_THREADS),
            )
            if request.own[0] >= request.among:
                found, distances = index.query(rows[request.own], k=request.k, epsilon=slack)
            else:
                found, distances = (array[request.own] for array in index.neighbor_graph)
        links = np.empty(found.shape, np.int64)
        link_rows(links)[...], link_values(links)[...] = found, np.square(distances)
        # A query's unfilled slot has a row number that looks valid, so the distance decides.
        links[~np.isfinite(distances) | (found < 0) | (found == request.own[:, None])] = UNFILLED
        links.sort(axis=1)
        return np.ascontiguousarray(links[:, : request.k])
