"""Build an index with the chosen back end, search it, and measure the result against exact search."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from argda_scale.blocks.layout import cut
from argda_scale.blocks.readers import Reader
from argda_scale.blocks.tables import Table
from argda_scale.blocks.workspace import Workspace
from argda_scale.neighbors.cells import CellIndex
from argda_scale.neighbors.descent import DescentIndex
from argda_scale.neighbors.exact import ExactIndex
from argda_scale.neighbors.index import Index, Search, Truth
from argda_scale.neighbors.scan import scan_all

_BACKENDS: dict[str, Callable[[Workspace, Reader, str], Index]] = {
    "exact": ExactIndex,
    "cells": CellIndex,
    "nndescent": DescentIndex,
}
_RECALL_QUERIES = 256


@dataclass(frozen=True)
class Neighbors:
    links: Table  # queries × k; see `links.py`
    recall: float
    n_probes: int | None


def build_index(work: Workspace, rows: Reader, name: str) -> Index:
    """Arrange `rows` for search. A back end that reorders them does so in a table called `name`."""
    return _BACKENDS[work.layout.backend](work, rows, name)


def find_neighbors(work: Workspace, index: Index, request: Search, negligible: float, name: str) -> Neighbors:
    """Answer the request in a table called `name`. Squared distances up to `negligible` count as ties."""
    truth = _exact_sample(work, index.rows, request, negligible, name)
    links, n_probes = index.search(request, truth, name)
    return Neighbors(links, truth.recall(links), n_probes)


def _exact_sample(work: Workspace, rows: Reader, request: Search, negligible: float, name: str) -> Truth:
    sample = work.sample(f"recall of {name}", len(request.own), _RECALL_QUERIES)
    own = request.own[sample]
    queries = rows.take(own)
    spans = cut(0, request.among, max(work.layout.tile, -(-request.among // work.slots)))
    links = np.hstack(work.map(partial(scan_all, queries, rows, k=request.k, own=own), spans))
    return Truth(sample, queries, np.ascontiguousarray(np.sort(links, axis=1)[:, : request.k]), negligible)
