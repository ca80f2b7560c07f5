"""The paper's start: each target row takes the label of its nearest source row, before any embedding."""

import numpy as np

from argda_scale.basics.domains import Domains
from argda_scale.basics.settings import SearchSettings
from argda_scale.blocks.needs import Held, Need, Room
from argda_scale.blocks.readers import Reader
from argda_scale.neighbors.index import Search, Searcher
from argda_scale.neighbors.links import link_rows
from argda_scale.neighbors.search import backend, build_index, find_neighbors

_SORTED, _LINKS = "sorted start", "start links"


def start_need(room: Room, settings: SearchSettings) -> Need:
    layout, index = room.layout, backend(settings, room.layout.n)
    arranging = index.arranging_bytes(room, _SORTED, layout.rank)
    searching = index.searching_bytes(room, settings, layout.rank, layout.n_target, 1)
    holds = (
        Held(_SORTED, 4 * layout.n * layout.rank * index.reorders, "start", "start", priority=10),
        Held(_LINKS, 8 * layout.n_target, "start", "start", priority=80),
    )
    return Need("start", max(arranging, searching), holds, row_bytes=36)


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
