"""The `nndescent` back end: pynndescent."""

import os
import tempfile
import threading
import warnings
from functools import cache
from typing import Any

import numba
import numpy as np

from argda_scale.errors import InputError
from argda_scale.neighbors.index import RECALL_GOAL, Index, Neighbors, Search
from argda_scale.neighbors.links import UNFILLED, link_rows, link_values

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


class DescentIndex(Index):
    def find(self, search: Search) -> Neighbors:
        if search.among <= max(_FEWEST_ROWS, 2 * search.k):
            return super().find(search)
        truth = self._truth(search)
        for degree, slack in _EFFORTS:
            links = self._descend(self.rows, search, max(degree, search.k + 1), slack)
            if (recall := truth.recall(links)) >= RECALL_GOAL:
                break
        return Neighbors(links, recall)

    def _descend(self, rows: np.ndarray, search: Search, degree: int, slack: float) -> np.ndarray:
        _refuse_after_fork()
        with _one_at_a_time, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # short lists count against recall, which has its own warning
            index = _descent_class()(
                rows[: search.among],
                n_neighbors=degree,
                max_candidates=min(degree, 20),
                random_state=int(self.draws.rng("descent").integers(2**31)),
                n_jobs=min(self.runner.threads, _numba_config.NUMBA_NUM_THREADS),
            )
            if search.own[0] >= search.among:
                found, distances = index.query(rows[search.own], k=search.k, epsilon=slack)
            else:
                found, distances = (array[search.own] for array in index.neighbor_graph)
        links = np.empty(found.shape, np.int64)
        link_rows(links)[...], link_values(links)[...] = found, np.square(distances)
        # A query's unfilled slot has a row number that looks valid, so the distance decides.
        links[~np.isfinite(distances) | (found < 0) | (found == search.own[:, None])] = UNFILLED
        links.sort(axis=1)
        return np.ascontiguousarray(links[:, : search.k])
