"""One pass of SP.1, from pseudo-labels to the map A, with its graph (FEEL) term.

That term is Σ w_ij o(x_i - x_j) / (2 Σ w_ij) over links in the PCA space.
The links are those of a bounded sample of rows, and never change. Attention changes only on the links between
the domains, so the others are summed once, and the differences of these are kept.
"""

from functools import partial

import numpy as np

from argda_scale.class_scores import as_matrix, normalised, one_hot, scaled, score_values, values_in, with_values
from argda_scale.domains import Domains
from argda_scale.execution.executors import Runner
from argda_scale.execution.plan import FOLD_BYTES, MB, Sizing
from argda_scale.execution.samples import Draws, spaced_rows
from argda_scale.execution.sums import group_means
from argda_scale.io.readers import Block, MemoryReader, Reader, Span, cut
from argda_scale.method.eigenproblem import (
    between_bytes,
    between_domains,
    cost_matrix,
    known_term,
    solve_eigenproblem,
    sums_without,
)
from argda_scale.method.graph import Attention, bandwidth
from argda_scale.method.labeller import Labelling
from argda_scale.neighbors.index import Index, Search
from argda_scale.neighbors.links import NEGLIGIBLE, affinities, link_rows
from argda_scale.neighbors.search import Searcher, search_bytes
from argda_scale.preprocessing.pca_space import PcaSpace
from argda_scale.settings import Method

_SAMPLE_ROWS, _SAMPLE_LINKS = 8_192, 2**20
_KEPT_VALUES = 2**22  # of differences across the domains. Few links cross as a rule; more are computed in each round
_ROWS_A_TASK = 1_024


def _sample_rows(n: int, k: int) -> int:
    return min(n, _SAMPLE_ROWS, _SAMPLE_LINKS // k)


def graph_term_bytes(sizing: Sizing, settings: Method) -> tuple[int, int]:
    """What making the term takes, and what it holds."""
    layout = sizing.layout
    rank, k = layout.rank, layout.n_neighbors
    rows = _sample_rows(layout.n, k)
    summing = 4 * rows * rank + sizing.threads * (8 * MB + 24 * rank**2) + FOLD_BYTES
    finding = search_bytes(settings, layout.n, rank, 1, sizing.threads) + sizing.tiles(rank, 1)
    return max(finding, summing) + 48 * rows * k, 16 * rows * k + 4 * min(_KEPT_VALUES, rows * k * rank)


def find_links(index: Index, k: int, negligible: float) -> dict[str, np.ndarray]:
    """The sample's rows, and each link's place in the sample, far end and weight. Sorted by far end."""
    sample = index.draws.sample("graph term", len(index.rows), _sample_rows(len(index.rows), k))
    own = np.flatnonzero(np.isin(index.order, sample, kind="table")).astype(np.int32)
    links = index.find(Search(own, len(index.rows), k, negligible)).links
    weights = affinities(links, bandwidth(links, negligible))
    near, slot = np.nonzero(weights)
    far = index.order[link_rows(links)[near, slot]]
    by_far = np.argsort(far, kind="stable")
    return {
        "sample": sample,
        "near": np.searchsorted(sample, index.order[own]).astype(np.int32)[near[by_far]],
        "far": far[by_far],
        "weights": weights[near, slot][by_far],
    }


class GraphTerm:
    def __init__(
        self,
        runner: Runner,
        domains: Domains,
        rows: Reader,
        links: dict[str, np.ndarray],
        attention: Attention,
    ) -> None:
        """`attention` may be any round's: only its source-source part is used here."""
        self.runner, groups = runner, domains.groups(None)
        sample, near, far, weights = (links[key] for key in ("sample", "near", "far", "weights"))
        sample_rows = rows.take(sample)
        across = domains.in_target(sample[near]) != domains.in_target(far)

        within = _Differences(sample_rows, rows, near[~across], far[~across])
        factors = attention[groups[sample[within.near]], groups[within.far]]
        self.within_sum, self.within_weight = self._sum(within, weights[~across] * factors)

        self.across: Reader = _Differences(sample_rows, rows, near[across], far[across])
        if len(self.across) * rows.shape[1] <= _KEPT_VALUES:
            self.across = MemoryReader(self.across[:])
        self.ends, self.weights = (sample[near[across]], far[across]), weights[across]

    def matrix(self, groups: np.ndarray, attention: Attention) -> np.ndarray:
        """The r × r term for these groups."""
        total, weight = self._sum(self.across, self.weights * attention[groups[self.ends[0]], groups[self.ends[1]]])
        return (self.within_sum + total) / (2 * (self.within_weight + weight) or 1)

    @staticmethod
    def _step(differences: Reader) -> int:
        return max(256, 2**19 // differences.shape[1])

    def _sum(self, differences: Reader, weights: np.ndarray) -> tuple[np.ndarray, float]:
        rank, step = differences.shape[1], self._step(differences)
        spans = cut(0, len(weights), step * max(1, len(weights) // step // 16)) or [(0, 0)]
        total = self.runner.total(partial(_weighted_gram, differences, weights, step), spans, 8 * rank * rank)
        return total, float(weights.sum(dtype=np.float64))


class _Differences(Reader):
    """x_i - x_j for each link. The far ends ascend, so reading the links in order reads `rows` in order."""

    def __init__(self, sample_rows: np.ndarray, rows: Reader, near: np.ndarray, far: np.ndarray) -> None:
        self.sample_rows, self.rows, self.near, self.far = sample_rows, rows, near, far
        self.shape, self.dtype = (len(near), rows.shape[1]), rows.dtype

    def read(self, start: int, stop: int) -> np.ndarray:
        differences = self.sample_rows[self.near[start:stop]]
        differences -= self.rows.take(self.far[start:stop])
        return differences


def _weighted_gram(differences: Reader, weights: np.ndarray, step: int, span: Span) -> np.ndarray:
    total = np.zeros((differences.shape[1],) * 2)
    for first, block in differences.blocks(*span, step):
        scaled = block * np.sqrt(weights[first : first + len(block), None])
        total += scaled.T @ scaled
    return total


def embedding_bytes(sizing: Sizing) -> int:
    rank = sizing.layout.rank
    summing = sizing.tiles(rank, 4) + sizing.threads * 24 * rank**2 + FOLD_BYTES
    solving = max(summing + 96 * rank**2, sizing.sampled(rank, 24), between_bytes(sizing) + 32 * rank**2)
    return solving + sizing.group_tables


class Embedder:
    def __init__(
        self,
        runner: Runner,
        draws: Draws,
        settings: Method,
        domains: Domains,
        space: PcaSpace,
        components: int,
    ) -> None:
        self.runner, self.settings, self.domains, self.space = runner, settings, domains, space
        self.components, self.negligible = components, NEGLIGIBLE * float(np.trace(space.variance))
        self.draws = draws
        self.graph_term: GraphTerm | None = None
        self.graph_matrix: np.ndarray | None = None  # the last solve's. With no `graph_term`, it stays as it is set

    def link(self, searcher: Searcher, k: int) -> None:
        """Find the links of the graph term, once for all rounds."""
        runner, rows = self.runner, self.space.rows
        with runner.stage("graph term"):
            attention = self._attention(*group_means(runner, rows, self.domains.groups(None), self.domains.n_groups))
            links = find_links(searcher.index(self.draws, rows), k, self.negligible)
            self.graph_term = GraphTerm(runner, self.domains, rows, links, attention)

    def _attention(self, means: np.ndarray, sizes: np.ndarray) -> Attention:
        return Attention(means, sizes, self.negligible, self.settings.attention)

    def solve(
        self,
        target_labels: np.ndarray | None,
        softening: np.ndarray | None = None,
        rejected: np.ndarray | None = None,
        matched: np.ndarray | None = None,
    ) -> np.ndarray:
        """A, of shape rank × components. Round 0 has no `target_labels`. `rejected` rows are not aligned.

        `matched` are the priors that the MMD terms give the source's classes, if not their own.
        """
        with self.runner.stage("solve"):
            return self.solve_with(target_labels, softening, rejected, matched, self.graph_term)

    def solve_with(
        self,
        target_labels: np.ndarray | None,
        softening: np.ndarray | None,
        rejected: np.ndarray | None,
        matched: np.ndarray | None,
        term: GraphTerm | None,
        attention: Attention | None = None,
    ) -> np.ndarray:
        """The same with this graph term. Without `attention`, the groups' means in the PCA space give it."""
        labelled, groups = target_labels is not None, self.domains.groups(target_labels)
        means, sizes, moments = sums_without(self.runner, self.domains, self.space, groups, rejected)
        if softening is not None:
            means, sizes = soften(means, sizes, softening)
        if labelled and term:
            self.graph_matrix = term.matrix(groups, attention or self._attention(means, sizes))
        graph = self.graph_matrix if labelled else None
        if self.domains.several:
            between = between_domains(self.draws, self.domains, self.space.rows, groups, labelled)
            graph = between if graph is None else graph + between
        if len(self.domains.copies):
            known = known_term(self.draws, self.domains, self.space.rows, means)
            graph = known if graph is None else graph + known
        cost = cost_matrix(self.settings, moments, means, sizes, labelled, graph, matched)
        return solve_eigenproblem(self.settings, self.space.variance, cost, self.components)

    def negligible_in(self, mapping: np.ndarray) -> float:
        """The squared distance that counts as none in this embedding."""
        return NEGLIGIBLE * (1.0 if self.space.unit else float(np.sum(mapping * (self.space.variance @ mapping))))


def softening(
    runner: Runner, domains: Domains, rows: Reader, labelling: Labelling, rejected: np.ndarray | None
) -> np.ndarray:
    """What soft membership adds to each target class's sum of `rows`, and then to its size: C × (rank + 1).

    A row's memberships are its squared probabilities, among the classes that some row has, scaled to sum to 1.
    With few rows, the embedding would otherwise learn the wrong pseudo-labels by heart. Only a bounded sample of the
    rows is soft, which on a large target, where that cannot happen, is a small share.
    """
    members = spaced_rows(domains.n_target, max(rows.shape[1], score_values(domains.n_classes)))
    labels = labelling.labels
    if rejected is not None:
        members, labels = members[~rejected[members]], labels[~rejected]
    present = np.bincount(labels, minlength=domains.n_classes) > 0
    proba, own = scaled(labelling.proba(domains, members), present), labelling.labels[members]
    proba = with_values(proba, normalised(np.square(values_in(proba), dtype=np.float64)))
    weights = as_matrix(proba, domains.n_classes) - as_matrix(one_hot(own, proba), domains.n_classes)
    task = partial(_weighted_sums, rows, domains.target_rows(members), weights)
    step = max(_ROWS_A_TASK, domains.n_classes)
    sums = runner.total(task, cut(0, len(members), step), 8 * domains.n_classes * rows.shape[1])
    return np.column_stack([sums, weights.sum(axis=0)])


def _weighted_sums(rows: Reader, members: np.ndarray, weights: Block, span: Span) -> np.ndarray:
    return weights[slice(*span)].T @ rows.take(members[slice(*span)]).astype(np.float64)


def soften(means: np.ndarray, sizes: np.ndarray, change: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The 2C groups' means and sizes after that change."""
    sums = np.column_stack([means * sizes[:, None], sizes])
    sums[len(change) :] += change
    return sums[:, :-1] / np.where(sizes > 0, sums[:, -1], 1)[:, None], sums[:, -1]
