"""Choose the back end of a neighbour search, build its index and say what it costs. pynndescent is wrapped here."""

import os
import tempfile
import threading
import warnings
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numba
import numpy as np

from argda_scale.errors import InputError
from argda_scale.execution.executors import Runner
from argda_scale.execution.plan import MB
from argda_scale.execution.samples import Draws
from argda_scale.io.readers import Reader, Span
from argda_scale.neighbors.index import RECALL_GOAL, Index, Neighbors, Search
from argda_scale.neighbors.ivf import (
    EXACT_ROWS,
    MAX_PROBES,
    TASK_PROBES,
    TASK_QUERIES,
    Arrangement,
    IvfIndex,
    arrange,
    list_sizes,
)
from argda_scale.neighbors.links import UNFILLED, link_rows, link_values
from argda_scale.settings import Method

# Among the source and among all rows. Thousands of classes leave no few dimensions for lists to follow, and the
# goal can then cost nearly an exact search.
_MANY_CLASS_PROBES = 40, 16
DESCENT_BYTES = 800 * MB  # importing and compiling pynndescent, and its update buffer
_EFFORTS = ((15, 0.1), (30, 0.25))  # the graph's degree, and the slack of a query
_FEWEST_ROWS = 64  # too few for a descent: they are searched exactly
_numba_config: Any = numba.config
_one_at_a_time = threading.Lock()  # its parallel kernels abort the process if two threads enter them


def backend(settings: Method, n: int) -> str:
    return settings.neighbors if settings.neighbors != "auto" else "exact" if n <= EXACT_ROWS else "cells"


def for_many_tasks(settings: Method) -> Method:
    """For an index that several tasks search at once, which pynndescent's does not allow."""
    return replace(settings, neighbors="auto") if settings.neighbors == "nndescent" else settings


@dataclass
class Searcher:
    """Builds the indices of one fit."""

    runner: Runner
    sides: list[Span]  # an arrangement keeps each row within its side
    settings: Method
    many_classes: bool = False
    arrangement: Arrangement | None = None  # the inverted lists that later indices keep

    def index(self, draws: Draws, rows: Reader, keep: bool = False) -> Index:
        """With `keep`, the rows stay in the lists of the first index that was built so."""
        if (kind := backend(self.settings, len(rows))) != "cells":
            return (Index if kind == "exact" else DescentIndex)(self.runner, draws, rows)
        arrangement = (keep and self.arrangement) or arrange(self.runner, draws, rows, self.sides)
        self.arrangement, fixed = arrangement if keep else self.arrangement, self.settings.n_probes
        most = _MANY_CLASS_PROBES if self.many_classes else (MAX_PROBES, MAX_PROBES)
        return IvfIndex(self.runner, draws, rows, arrangement, (fixed, fixed) if fixed else most, bool(fixed))


def search_bytes(settings: Method, n: int, dims: int, k: int, threads: int) -> int:
    """An index with its rows, and the more of arranging it and of a search with its links."""
    held, kind = n * (4 * dims + 12), backend(settings, n)
    if kind != "cells":
        return held + 16 * n * k + (kind == "nndescent") * n * (8 * dims + 90 * max(30, k + 1))
    list_rows, seen = list_sizes(n, dims)
    task = min(12 * TASK_PROBES, 12 * n * MAX_PROBES) + 8 * min(n * k, TASK_QUERIES * k, TASK_PROBES)
    return max(n // list_rows * (seen * (8 * dims + 60) + 36 * dims), held + 8 * n * k + threads * task)


def search_seconds(settings: Method, n: int, dims: int) -> float:
    """For all `n` rows as queries."""
    compared = 0.7 * n if backend(settings, n) == "exact" else 20 * list_sizes(n, dims)[0]
    return 4.6e-11 * n * compared * dims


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
