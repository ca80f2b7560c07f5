"""Builders of the 8-NN graph alone. Each takes rows and its settings, and returns 8 row numbers a row.

Every peer's settings are searched, from cheap to dear, for the fastest that reach the recall of 0.95.
"""

import time
from contextlib import closing

import numpy as np
from sklearn.neighbors import NearestNeighbors

from argda_scale.execution.executors import Runner, Threads
from argda_scale.execution.machine import thread_count
from argda_scale.execution.samples import Draws
from argda_scale.io.readers import MemoryReader
from argda_scale.neighbors.index import Search, invert
from argda_scale.neighbors.links import link_rows
from argda_scale.neighbors.search import Searcher
from argda_scale.settings import Method

K, GOAL, _CHECKED, _TILE = 8, 0.95, 2_000, 2**13


class Judge:
    """Recall by distance on evenly spaced rows, so that ties and copies count either way."""

    def __init__(self, rows):
        self.rows, self.sample = rows, np.linspace(0, len(rows) - 1, _CHECKED).astype(int)
        found = NearestNeighbors(n_neighbors=K + 1).fit(rows).kneighbors(rows[self.sample], return_distance=False)
        self.reach = self._distances(found).max(axis=1, keepdims=True) * (1 + 1e-4) + 1e-12

    def _distances(self, found):
        return np.square(self.rows[found] - self.rows[self.sample, None]).sum(axis=2)

    def recall(self, found):
        """`found` has a line for each sampled row, which may hold the row itself."""
        good = (found >= 0) & (found != self.sample[:, None]) & (self._distances(found) <= self.reach)
        return float(np.minimum(good.sum(axis=1), K).mean() / K)


def ours(rows, n_source, n_probes):
    sides = [(0, n_source), (n_source, len(rows))]
    with closing(Threads(thread_count(None))) as threads:
        searcher = Searcher(Runner(threads, _TILE), sides, Method(neighbors="cells", n_probes=n_probes))
        index = searcher.index(Draws(0), MemoryReader(rows))
        links = index.find(Search(np.arange(len(rows), dtype=np.int32), len(rows), K, 1e-12)).links
    return index.order[link_rows(links)][invert(index.order)]


def descent(rows, n_source, n_neighbors, n_trees):
    from pynndescent import NNDescent

    return NNDescent(rows, n_neighbors=n_neighbors, n_trees=n_trees, random_state=0).neighbor_graph[0][:, : K + 1]


def _faiss(rows, description, **build):
    import faiss

    index = faiss.index_factory(rows.shape[1], description)
    if build:
        index.hnsw.efConstruction = build["ef_construction"]
    else:
        index.cp.niter, index.cp.max_points_per_centroid, index.cp.min_points_per_centroid = 5, 40, 1
    index.train(rows)
    index.add(rows)
    return index


def _set_effort(index, effort):
    setattr(*((index.hnsw, "efSearch") if hasattr(index, "hnsw") else (index, "nprobe")), effort)


def faiss_graph(rows, n_source, description, effort, **build):
    index = _faiss(rows, description, **build)
    _set_effort(index, effort)
    return index.search(rows, K + 1)[1]


def exact(rows, n_source):
    return NearestNeighbors(n_neighbors=K, n_jobs=-1).fit(rows).kneighbors(return_distance=False)


def _first_to_reach(builder, rows, n_source, judge, ladder):
    """(seconds, settings) of the first of `ladder` that reaches the goal, or of its last."""
    for settings in ladder:
        started = time.perf_counter()
        found = builder(rows, n_source, **settings)
        seconds = time.perf_counter() - started
        if judge.recall(found[judge.sample]) >= GOAL:
            return seconds, settings
    return np.inf, settings


def _tune_faiss(rows, judge, description, **build):
    """One build serves every effort, whose time is scaled up from a part of the queries."""
    started = time.perf_counter()
    index = _faiss(rows, description, **build)
    built = time.perf_counter() - started
    for effort in (2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 14, 16, 20, 24, 32, 48, 64, 128):
        _set_effort(index, effort)
        if reached := judge.recall(index.search(rows[judge.sample], K + 1)[1]) >= GOAL:
            break
    started, some = time.perf_counter(), rows[: len(rows) // 16]
    index.search(some, K + 1)
    seconds = built + 16 * (time.perf_counter() - started)
    return seconds if reached else np.inf, {"description": description, "effort": effort, **build}


def best_settings(name, rows, n_source, judge):
    root = int(len(rows) ** 0.5)
    if name == "argda":
        tried = [
            _first_to_reach(ours, rows, n_source, judge, [{"n_probes": n} for n in (4, 5, 6, 7, 8, 9, 10, 12, 16, 32)])
        ]
    elif name == "pynndescent":
        ladders = [[{"n_neighbors": k, "n_trees": trees} for k in (10, 12, 15, 20)] for trees in (2, 4)]
        descent(rows[:30_000], 0, 10, 2)  # compiles
        tried = [_first_to_reach(descent, rows, n_source, judge, ladder) for ladder in ladders]
    elif name == "faiss IVF":
        tried = [_tune_faiss(rows, judge, f"IVF{root * times},Flat") for times in (1, 2, 4)]
    elif name == "faiss HNSW":
        shapes = ((8, 16), (12, 16), (16, 24))
        tried = [_tune_faiss(rows, judge, f"HNSW{links}", ef_construction=ef) for links, ef in shapes]
    else:
        return {}
    return min(tried, key=lambda each: each[0])[1]


BUILDERS = {
    "argda": ours,
    "pynndescent": descent,
    "faiss IVF": faiss_graph,
    "faiss HNSW": faiss_graph,
    "scikit-learn exact": exact,
}
