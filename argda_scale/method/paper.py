"""The paper's start: each target row takes the label of its nearest source row, before any embedding."""

import numpy as np

from argda_scale.blocks.readers import Reader
from argda_scale.domains import Domains
from argda_scale.neighbors.index import Search, Searcher
from argda_scale.neighbors.links import link_rows
from argda_scale.neighbors.search import backend, build_index, find_neighbors
from argda_scale.runtime.estimates import Allocation, MemoryEstimate, Sizing
from argda_scale.settings import SearchSettings

_SORTED, _LINKS = "sorted start", "start links"


def start_memory(sizing: Sizing, settings: SearchSettings) -> MemoryEstimate:
    layout, index = sizing.layout, backend(settings, sizing.layout.n)
    arranging = index.arranging_bytes(sizing, _SORTED, layout.rank)
    searching = index.searching_bytes(sizing, settings, layout.rank, layout.n_target, 1)
    allocations = (
        Allocation(_SORTED, 4 * layout.n * layout.rank * index.reorders, "start", "start", priority=10),
        Allocation(_LINKS, 8 * layout.n_target, "start", "start", priority=80),
    )
    return MemoryEstimate("start", max(arranging, searching), allocations, row_bytes=36)


def nearest_labels(searcher: Searcher, domains: Domains, rows: Reader, negligible: float) -> np.ndarray:
    """For the target's `rows`, in input order."""
    index = build_index(searcher, rows, _SORTED)
    request = Search(np.arange(*domains.target, dtype=np.int32), domains.n_source, 1)
    links, labels = find_neighbors(index, request, negligible, _LINKS).links, np.empty(domains.n_target, np.int32)
    places = domains.target_order(index.order)
    for first, block in links.blocks(step=searcher.runner.tile):
        labels[places[first : first + len(block)]] = domains.labels[index.order[link_rows(block)[:, 0]]]
    labels[domains.known] = domains.known_labels
    return labels
