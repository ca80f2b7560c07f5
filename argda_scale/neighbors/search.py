"""Build an index with the chosen back end, search it, and measure the result against exact search."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from argda_scale.execution.runner import Runner
from argda_scale.execution.samples import Draws
from argda_scale.execution.tables import Table
from argda_scale.io.readers import Reader, cut
from argda_scale.neighbors.descent import DescentIndex
from argda_scale.neighbors.exact import ExactIndex
from argda_scale.neighbors.index import Index, Search, Searcher, Truth
from argda_scale.neighbors.ivf import IvfIndex
from argda_scale.neighbors.scan import scan_all
from argda_scale.settings import SearchSettings

_BACKENDS: dict[str, type[Index]] = {
    "exact": ExactIndex,
    "cells": IvfIndex,
    "nndescent": DescentIndex,
}
_RECALL_QUERIES = 256
_EXACT_ROWS = 6_000  # `auto` searches exactly up to here


@dataclass(frozen=True)
class Neighbors:
    links: Table  # queries × k; see `links.py`
    recall: float
    n_probes: int | None


def backend(settings: SearchSettings, n: int) -> type[Index]:
    automatic = "exact" if n <= _EXACT_ROWS else "cells"
    return _BACKENDS[automatic if settings.neighbors == "auto" else settings.neighbors]


def build_index(searcher: Searcher, rows: Reader, name: str) -> Index:
    return backend(searcher.settings, len(rows))(searcher, rows, name)


def find_neighbors(index: Index, request: Search, negligible: float, name: str) -> Neighbors:
    """Answer the request in a table called `name`. Squared distances up to `negligible` count as ties."""
    if type(index) is ExactIndex:
        return Neighbors(index.links(request, name), 1.0, None)
    truth = _exact_sample(index.searcher.runner, index.searcher.draws, index.rows, request, negligible, name)
    links, n_probes = index.search(request, truth, name)
    return Neighbors(links, truth.recall(links), n_probes)


def _exact_sample(runner: Runner, draws: Draws, rows: Reader, request: Search, negligible: float, name: str) -> Truth:
    sample = draws.sample(f"recall of {name}", len(request.own), _RECALL_QUERIES)
    own = request.own[sample]
    queries = rows.take(own)
    spans = cut(0, request.among, max(runner.tile, -(-request.among // runner.slots)))
    links = np.hstack(runner.map(partial(scan_all, queries, rows, k=request.k, own=own), spans))
    return Truth(
        sample, queries, np.ascontiguousarray(np.sort(links, axis=1)[:, : request.k]), negligible, request.classes
    )
