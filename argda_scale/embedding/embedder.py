"""One pass of SP.1: from pseudo-labels to the map A, and from A to the embedded rows."""

from dataclasses import replace
from functools import partial

import numpy as np

from argda_scale.basics.domains import Domains
from argda_scale.basics.samples import Draws
from argda_scale.basics.settings import EmbeddingSettings, Method
from argda_scale.basics.spans import Span
from argda_scale.blocks.needs import FOLD_BYTES, Held, Need, Room
from argda_scale.blocks.readers import Derived, Reader
from argda_scale.blocks.runner import Runner
from argda_scale.blocks.store import Store
from argda_scale.blocks.sums import group_means
from argda_scale.blocks.tables import Table
from argda_scale.embedding.aside import sums_without
from argda_scale.embedding.between import between_bytes, between_domains
from argda_scale.embedding.graph_term import GraphTerm, find_links, graph_term_need
from argda_scale.embedding.known_term import known_term
from argda_scale.embedding.memberships import soften
from argda_scale.embedding.pencil import cost_matrix, solve_pencil
from argda_scale.embedding.rows import embed_rows
from argda_scale.graph.attention import Attention
from argda_scale.neighbors.index import Searcher
from argda_scale.neighbors.links import NEGLIGIBLE
from argda_scale.neighbors.search import backend
from argda_scale.preparation.working import WorkingSpace

SORTED = "sorted embedding"


def embedding_needs(room: Room, method: Method, links: bool) -> list[Need]:
    """Unless it `links` rows, the embedder is given its graph term."""
    layout, index = room.layout, backend(method.search, room.layout.n)
    rank, size = layout.rank, 4 * layout.n * layout.components
    summing = room.tiles(rank, 2 if method.unknown is None else 4) + room.place.threads * 24 * rank**2 + FOLD_BYTES
    solving = (
        max(summing + 96 * rank**2, room.sampled(rank, 24), between_bytes(room) + 32 * rank**2) + 2 * room.group_tables
    )
    embedding = room.tiles(rank + 2 * layout.components, 1)
    again = graph_term_need(room, method.search, True, "second stage", "second stage")
    holds = (
        Held("embedding", size, "index", "index" if index.reorders else "search", priority=60),
        Held(SORTED, size * index.reorders, "index", "search", priority=90),
        Held("search library", index.library_bytes, None, None),
    )
    return [
        graph_term_need(room, method.search, bool(method.embedding.feel) and links, "graph term", "propagate"),
        Need("solve", solving, seconds=room.every_round(3e-6)),
        *[replace(again, working=max(again.working, solving))] * bool(method.embedding.paper and method.embedding.feel),
        Need("index", max(embedding, index.arranging_bytes(room, SORTED, layout.components)), holds, row_bytes=18),
    ]


class Embedder:
    def __init__(
        self,
        runner: Runner,
        store: Store,
        draws: Draws,
        settings: EmbeddingSettings,
        domains: Domains,
        space: WorkingSpace,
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
        aside: np.ndarray | None = None,
        matched: np.ndarray | None = None,
    ) -> np.ndarray:
        """A, of shape rank × components. Round 0 has no `target_labels`. Rows set `aside` are not aligned.

        `matched` are the shares that the MMD terms give the source's classes, if not their own.
        """
        with self.runner.stage("solve"):
            return self._solve(target_labels, softening, aside, matched, self.graph_term)

    def solve_again(
        self,
        searcher: Searcher,
        k: int,
        mapping: np.ndarray,
        target_labels: np.ndarray,
        softening: np.ndarray | None,
        aside: np.ndarray | None,
        matched: np.ndarray | None,
    ) -> np.ndarray:
        """The paper's second stage: A once more, with the graph term's links and attention found in the embedding."""
        runner, domains, rows = self.runner, self.domains, self.space.rows
        with runner.stage("second stage"):
            embedded = Derived(rows, partial(embed_rows, mapping, self.space.unit), mapping.shape[1])
            negligible, groups = self.negligible_in(mapping), domains.groups(target_labels)
            means, sizes = group_means(runner, embedded, groups, domains.n_groups)
            attention = Attention(means, sizes, negligible, self.settings.attention)
            links = find_links(searcher, embedded, k, negligible)
            term = GraphTerm(runner, self.store, domains, rows, links, attention)
            return self._solve(target_labels, softening, aside, matched, term, attention)

    def _solve(
        self,
        target_labels: np.ndarray | None,
        softening: np.ndarray | None,
        aside: np.ndarray | None,
        matched: np.ndarray | None,
        term: GraphTerm | None,
        attention: Attention | None = None,
    ) -> np.ndarray:
        labelled, groups = target_labels is not None, self.domains.groups(target_labels)
        means, sizes, moments = sums_without(self.runner, self.domains, self.space, groups, aside)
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
        return solve_pencil(self.settings, self.space.variance, cost, self.components)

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
