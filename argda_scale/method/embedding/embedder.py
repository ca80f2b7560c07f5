"""One pass of SP.1: from pseudo-labels to the map A."""

from functools import partial

import numpy as np

from argda_scale.class_scores import as_matrix, normalised, one_hot, scaled, score_values, values_in, with_values
from argda_scale.domains import Domains
from argda_scale.execution.executors import Runner
from argda_scale.execution.plan import FOLD_BYTES, Sizing
from argda_scale.execution.samples import Draws, spaced_rows
from argda_scale.execution.sums import group_means
from argda_scale.io.readers import Block, Reader, Span, cut
from argda_scale.method.attention import Attention
from argda_scale.method.embedding.eigenproblem import cost_matrix, solve_eigenproblem
from argda_scale.method.embedding.graph_term import GraphTerm, find_links
from argda_scale.method.embedding.terms import between_bytes, between_domains, known_term, sums_without
from argda_scale.method.labelling.labeller import Labelling
from argda_scale.neighbors.links import NEGLIGIBLE
from argda_scale.neighbors.search import Searcher
from argda_scale.preprocessing.pca_space import PcaSpace
from argda_scale.settings import EmbeddingSettings

_ROWS_A_TASK = 1_024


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
        settings: EmbeddingSettings,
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
