"""Label a shard: rows of the target that were not all in the core, on a graph of their own with the core's rows.

The *landmarks* are the core's rows of both domains with their class scores, which stay fixed. Each row of the shard
links to its nearest landmarks, with weights V, and to its nearest rows in the shard, with weights W. Eq. 22 is then

    (D - αW) F = Y0 + α V F_landmarks,

where D sums both kinds of weight. A shard of sorted input may hold one class alone, so nothing is fitted on it: the
bandwidth, the attention table and the first guess are the core's.
"""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from argda_scale.class_scores import (
    added,
    best_class,
    is_top_k,
    normalised,
    one_hot,
    proportions,
    slots_for,
    values_in,
    with_values,
)
from argda_scale.domains import Domains
from argda_scale.execution.executors import Runner, Threads
from argda_scale.execution.layout import Layout
from argda_scale.io.readers import cut
from argda_scale.method.graph import Attention, attend, build_graph, graph_bytes
from argda_scale.method.labeller import Labelling
from argda_scale.method.propagation import LARGE_RESIDUAL, neighbor_sums, propagate, solving_bytes
from argda_scale.neighbors.index import Index, invert
from argda_scale.neighbors.ivf import TASK_PROBES, InvertedLists, IvfIndex, short_lists
from argda_scale.neighbors.links import affinities, link_rows, link_values
from argda_scale.neighbors.scan import bucket, scan_all, scan_probed

MOST_PROBES = 8  # of the landmarks' lists. Their scores are smooth already, so a near one is as good as the nearest
_OWN_PROBES = 3  # of those lists, in which a row also seeks the shard's other rows


def landmark_bytes(layout: Layout) -> int:
    """Of the core's rows."""
    return layout.n * 4 * (layout.components + layout.score_values + 1)


def shard_bytes(layout: Layout) -> int:
    """What `propagate` takes besides the embedded rows."""
    n, k, slots = layout.shard_rows, layout.n_neighbors, slots_for(layout.n_classes)
    linking = n * (4 * layout.components + 40 * k + 20 * MOST_PROBES)
    building, graph = graph_bytes(n, k, bool(slots))
    solving = graph + max(solving_bytes(n, layout.n_classes, 1), n * (160 * slots or 12 * layout.n_classes))
    return max(linking, n * (16 * k + 8 * layout.score_values) + max(building, solving))


@dataclass(frozen=True)
class Landmarks:
    rows: np.ndarray | InvertedLists  # embedded; in inverted lists unless the search is exact
    n_probes: int
    scores: np.ndarray  # which sum to 1 in each row
    groups: np.ndarray
    n_classes: int
    n_neighbors: int
    bandwidth: float
    attention: Attention
    alpha: float  # 0 without propagation
    classifier: Callable[[np.ndarray], np.ndarray] | None  # the first guess. Without one, the landmarks vote

    @classmethod
    def of(
        cls, index: Index, domains: Domains, last: Labelling, k: int, bandwidth: float, n_probes: int | None
    ) -> "Landmarks":
        """`index` holds the core's rows in the last embedding."""
        places, scores = invert(index.order), np.empty((domains.n, last.scores.shape[1]), last.scores.dtype)
        for start, stop in cut(*domains.source, index.runner.tile):
            scores[places[start:stop]] = one_hot(domains.labels[start:stop], scores)
        for start, stop in cut(0, domains.n_target, index.runner.tile):
            scores[places[domains.target_rows(np.arange(start, stop))]] = proportions(last.scores[start:stop])
        rows = index.lists(domains.n) if isinstance(index, IvfIndex) else index.rows
        n_probes = n_probes or min(MOST_PROBES, last.record["n_probes"] or MOST_PROBES)
        groups, alpha = domains.groups(last.labels)[index.order], last.alpha * bool(last.bandwidth)
        return cls(
            rows, n_probes, scores, groups, domains.n_classes, k, bandwidth, last.attention, alpha, last.classifier
        )

    def propagate(self, embedded: np.ndarray) -> np.ndarray:
        """The class scores of a shard's embedded rows."""
        order, outer, inner = self._links(embedded)
        link_values(outer)[...] = affinities(outer, self.bandwidth)
        scores = guess = normalised(neighbor_sums(outer, self.scores, self.n_classes))
        if self.classifier:
            guess = np.concatenate([self.classifier(embedded[order[a:b]]) for a, b in cut(0, len(order), 4_096)])
        if not self.alpha:
            return (guess if self.classifier else scores)[invert(order)]
        groups = best_class(guess) + np.int32(self.n_classes)
        attend(outer.ravel(), np.repeat(groups, outer.shape[1]), self.groups, self.attention)
        graph = build_graph(inner, self.bandwidth, groups, self.attention, is_top_k(guess))
        leaving = link_values(outer).sum(axis=1)
        # Y0 is scaled so that each row of F sums to 1, as a landmark's does.
        own = with_values(guess, values_in(guess) * (np.float32(1 - self.alpha) * (graph.degree + leaving))[:, None])
        link_values(outer)[...] *= self.alpha
        seeds = added(own, neighbor_sums(outer, self.scores, self.n_classes))
        with closing(Threads(1)) as thread:
            spread = propagate(
                Runner(thread, len(seeds)), graph, seeds, self.n_classes, self.alpha, LARGE_RESIDUAL, leaving
            )
        return spread.scores[invert(order)]

    def _links(self, embedded: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """An order of the rows, and in that order their links to the landmarks and to each other."""
        k, own = self.n_neighbors, np.arange(len(embedded), dtype=np.int32)
        if not isinstance(lists := self.rows, InvertedLists):
            return own, scan_all(embedded, lists, k), scan_all(embedded, embedded, k, own)
        # The shard needs no index of its own: each row joins the list of its nearest landmarks.
        effort = min(self.n_probes, len(lists.bounds) - 1)
        spans = cut(0, len(embedded), TASK_PROBES // effort)
        probes = np.concatenate([lists.probes(embedded[start:stop], effort) for start, stop in spans])
        order, homes = bucket(probes, len(lists.bounds) - 1)
        rows, probes, bounds = embedded[order], probes[order], short_lists(homes)
        outer = np.concatenate([lists.nearest(rows[start:stop], probes[start:stop], k) for start, stop in spans])
        # Besides its own list, a row seeks the others in those of its nearest landmarks.
        visited = np.searchsorted(lists.bounds, link_rows(outer), side="right") - 1
        return order, outer, scan_probed(rows, rows, bounds, _own_probes(visited, homes, bounds), k, own)


def _own_probes(visited: np.ndarray, homes: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Each sorted row's own list among `bounds`, and the first few others that it has `visited`. -1 pads a row.

    `visited` are numbers of the landmarks' lists, whose rows of the shard start at `homes`.
    """
    numbers = np.where(np.diff(homes) > 0, np.searchsorted(bounds, homes[:-1]), -1).astype(np.int32)
    probes = np.full((len(visited), _OWN_PROBES), -1, np.int32)
    probes[:, 0] = np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))
    others = numbers[visited]
    for column in range(1, _OWN_PROBES):
        others[others == probes[:, column - 1 : column]] = -1
        probes[:, column] = others[np.arange(len(others)), (others >= 0).argmax(axis=1)]
    return probes
