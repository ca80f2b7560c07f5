"""The steps of the paper that the default fit leaves out, and that `base_estimator="paper"` takes.

It starts from each target row's nearest source row, and solves SP.1 in two stages a round.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from argda_scale.domains import Domains
from argda_scale.execution.estimates import Allocation, MemoryEstimate, Sizing
from argda_scale.execution.sums import group_means
from argda_scale.io.readers import Derived, Reader
from argda_scale.method.embedding.embedder import Embedder
from argda_scale.method.embedding.graph_term import GraphTerm, find_links, graph_term_memory
from argda_scale.method.graph.attention import Attention
from argda_scale.neighbors.index import Search, Searcher
from argda_scale.neighbors.links import link_rows
from argda_scale.neighbors.search import backend, build_index, find_neighbors
from argda_scale.preprocessing.features import embed_rows
from argda_scale.settings import Method, SearchSettings

_SORTED, _LINKS = "sorted start", "start links"


def with_paper_memory(embedding: list[MemoryEstimate], sizing: Sizing, method: Method) -> list[MemoryEstimate]:
    """The embedder's estimates, with those of the paper's steps where they run."""
    graph_term, solve, index = embedding
    again = graph_term_memory(sizing, method.search, True, "second stage", "second stage")
    second = [replace(again, working=max(again.working, solve.working))] if method.embedding.feel else []
    return [graph_term, _start_memory(sizing, method.search), solve, *second, index]


def _start_memory(sizing: Sizing, settings: SearchSettings) -> MemoryEstimate:
    layout, index = sizing.layout, backend(settings, sizing.layout.n)
    arranging = index.arranging_bytes(sizing, _SORTED, layout.rank)
    searching = index.searching_bytes(sizing, settings, layout.rank, layout.n_target, 1)
    allocations = (
        Allocation(_SORTED, 4 * layout.n * layout.rank * index.reorders, "start", "start", priority=10),
        Allocation(_LINKS, 8 * layout.n_target, "start", "start", priority=80),
    )
    return MemoryEstimate("start", max(arranging, searching), allocations, row_bytes=36)


def nearest_labels(searcher: Searcher, domains: Domains, rows: Reader, negligible: float) -> np.ndarray:
    """The start: the label of each target row's nearest source row, before any embedding. In input order."""
    index = build_index(searcher, rows, _SORTED)
    request = Search(np.arange(*domains.target, dtype=np.int32), domains.n_source, 1)
    links, labels = find_neighbors(index, request, negligible, _LINKS).links, np.empty(domains.n_target, np.int32)
    places = domains.target_order(index.order)
    for first, block in links.blocks(step=searcher.runner.tile):
        labels[places[first : first + len(block)]] = domains.labels[index.order[link_rows(block)[:, 0]]]
    labels[domains.known] = domains.known_labels
    return labels


def second_stage(
    embedder: Embedder, searcher: Searcher, k: int, mapping: np.ndarray, labels: np.ndarray
) -> tuple[GraphTerm, Attention]:
    """The graph term and the attention as the embedding `mapping` gives them, with which A is solved once more."""
    runner, domains, space = embedder.runner, embedder.domains, embedder.space
    embedded = Derived(space.rows, partial(embed_rows, mapping, space.unit), mapping.shape[1])
    negligible = embedder.negligible_in(mapping)
    means, sizes = group_means(runner, embedded, domains.groups(labels), domains.n_groups)
    attention = Attention(means, sizes, negligible, embedder.settings.attention)
    links = find_links(searcher, embedded, k, negligible)
    return GraphTerm(runner, embedder.store, domains, space.rows, links, attention), attention
