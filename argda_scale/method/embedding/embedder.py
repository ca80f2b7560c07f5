"""One pass of SP.1: from pseudo-labels to the map A, and from A to the embedded rows."""

from functools import partial

import numpy as np

from argda_scale.class_scores import as_matrix, normalised, one_hot, scaled, score_values, values_in, with_values
from argda_scale.domains import Domains
from argda_scale.execution.estimates import FOLD_BYTES, Allocation, MemoryEstimate, Sizing
from argda_scale.execution.runner import Runner
from argda_scale.execution.samples import Draws, spaced_rows
from argda_scale.execution.store import Store
from argda_scale.execution.sums import group_means
from argda_scale.execution.tables import Table
from argda_scale.io.readers import Block, Reader, Span, cut
from argda_scale.method.embedding.eigenproblem import cost_matrix, solve_eigenproblem
from argda_scale.method.embedding.graph_term import GraphTerm, find_links, graph_term_memory
from argda_scale.method.embedding.terms import between_bytes, between_domains, known_term, sums_without
from argda_scale.method.graph.attention import Attention
from argda_scale.method.labelling.labeller import Labelling
from argda_scale.neighbors.index import Searcher
from argda_scale.neighbors.links import NEGLIGIBLE
from argda_scale.neighbors.search import backend
from argda_scale.preprocessing.features import embed_rows
from argda_scale.preprocessing.pca_space import PcaSpace
from argda_scale.settings import EmbeddingSettings, Method

SORTED = "sorted embedding"
_ROWS_A_TASK = 1_024


def embedding_memory(sizing: Sizing, method: Method, links: bool) -> list[MemoryEstimate]:
    """Unless it `links` rows, the embedder is given its graph term."""
    layout, index = sizing.layout, backend(method.search, sizing.layout.n)
    rank, size = layout.rank, 4 * layout.n * layout.components
    summing = sizing.tiles(rank, 2 if method.unknown is None else 4) + sizing.place.threads * 24 * rank**2 + FOLD_BYTES
    solving = (
        max(summing + 96 * rank**2, sizing.sampled(rank, 24), between_bytes(sizing) + 32 * rank**2)
        + 2 * sizing.group_tables
    )
    embedding = sizing.tiles(rank + 2 * layout.components, 1)
    allocations = (
        Allocation("embedding", size, "index", "index" if index.reorders else "search", priority=60),
        Allocation(SORTED, size * index.reorders, "index", "search", priority=90),
        Allocation("search library", index.library_bytes, None, None),
    )
    return [
        graph_term_memory(sizing, method.search, bool(method.embedding.feel) and links, "graph term", "propagate"),
        MemoryEstimate("solve", solving, seconds=sizing.rounds * 1e-9 * rank**3),
        MemoryEstimate(
            "index", max(embedding, index.arranging_bytes(sizing, SORTED, layout.components)), allocations, row_bytes=18
        ),
    ]


class Embedder:
    def __init__(
        self,
        runner: Runner,
        store: Store,
        draws: Draws,
        settings: EmbeddingSettings,
        domains: Domains,
        space: PcaSpace,
        components: int,
    ) -> None:
        self.runner, self.store, self.settings, self.domains, self.space = runner, store, settings, domains, space
        self.components, self.negligible = components, NEGLIGIBLE * float(np.trace(space.variance))
        self.draws = draws
        self.graph_term: GraphTerm | None = None
        self.graph_matrix: np.ndarray | None = None  # the last solve's. With no `graph_term`, it stays as it is set

    def link(self, searcher: Searcher, k: int) -> None:
        """Find the links of the graph term, once for all rounds."""
        runner, store, rows = self.runner, self.store, self.space.rows
        with runner.stage("graph term"):
            attention = self._attention(*group_means(runner, rows, self.domains.groups(None), self.domains.n_groups))
            if (links := store.scratch.load("graph term")) is None:
                store.scratch.save("graph term", links := find_links(searcher, rows, k, self.negligible))
            self.graph_term = GraphTerm(runner, store, self.domains, rows, links, attention)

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

    def embed(self, mapping: np.ndarray) -> Table:
        """Z for all rows, in input order."""
        runner, table = self.runner, self.store.table("embedding", (self.domains.n, mapping.shape[1]))
        task = partial(_embed_span, self.space.rows, mapping, self.space.unit, table, runner.tile)
        runner.map(task, runner.spans(len(table), 1))
        return table

    def negligible_in(self, mapping: np.ndarray) -> float:
        """The squared distance that counts as none in this embedding."""
        return NEGLIGIBLE * (1.0 if self.space.unit else float(np.sum(mapping * (self.space.variance @ mapping))))


def _embed_span(rows: Reader, mapping: np.ndarray, unit: bool, table: Table, tile: int, span: Span) -> None:
    for first, block in rows.blocks(*span, tile):
        table.write(first, embed_rows(mapping, unit, block))


def softening(
    runner: Runner, domains: Domains, rows: Reader, labelling: Labelling, rejected: np.ndarray | None
) -> np.ndarray:
    """What soft membership adds to each target class's sum of `rows`, and then to its size: C × (rank + 1).

    A row's memberships are its squared probabilities, among the classes that some row has, scaled to sum to 1.
    With few rows, the embedding would otherwise learn the wrong pseudo-labels by heart. Only a bounded sample of the
    rows is soft, which on a large target, where that cannot happen, is a small share.
    """
    places = spaced_rows(domains.n_target, max(rows.shape[1], score_values(domains.n_classes)))
    labels = labelling.labels if rejected is None else labelling.labels[~rejected]
    places = places if rejected is None else places[~rejected[labelling.order[places]]]
    by_row = np.argsort(labelling.order[places])
    members, present = labelling.order[places][by_row], np.bincount(labels, minlength=domains.n_classes) > 0
    proba, own = scaled(labelling.proba.take(places)[by_row], present), labelling.labels[members]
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
