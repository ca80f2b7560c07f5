"""The steps of the paper that the default fit leaves out, and that `base_estimator="paper"` takes.

It starts from each target row's nearest source row, and solves SP.1 in two stages a round.
"""

import numpy as np

from argda_scale.domains import Domains
from argda_scale.execution.samples import Draws
from argda_scale.execution.sums import group_means
from argda_scale.method.attention import Attention
from argda_scale.method.embedding.embedder import Embedder
from argda_scale.method.embedding.graph_term import GraphTerm, find_links
from argda_scale.neighbors.index import Index, Search, invert
from argda_scale.neighbors.links import link_rows
from argda_scale.neighbors.search import Searcher


def nearest_labels(index: Index, domains: Domains, negligible: float) -> np.ndarray:
    """The start: the label of each target row's nearest source row, before any embedding. In input order."""
    links = index.find(Search(np.arange(*domains.target, dtype=np.int32), domains.n_source, 1, negligible)).links
    labels = domains.labels[index.order[link_rows(links)[:, 0]]][invert(domains.target_order(index.order))]
    labels[domains.known] = domains.known_labels
    return labels


def second_stage(
    embedder: Embedder, searcher: Searcher, draws: Draws, k: int, mapping: np.ndarray, labels: np.ndarray
) -> tuple[GraphTerm, Attention]:
    """The graph term and the attention as the embedding `mapping` gives them, with which A is solved once more."""
    runner, domains, embedded = embedder.runner, embedder.domains, embedder.space.embedded(mapping)
    negligible = embedder.negligible_in(mapping)
    means, sizes = group_means(runner, embedded, domains.groups(labels), domains.n_groups)
    attention = Attention(means, sizes, negligible, embedder.settings.attention)
    links = find_links(searcher.index(draws, embedded), k, negligible)
    return GraphTerm(runner, domains, embedder.space.rows, links, attention), attention
