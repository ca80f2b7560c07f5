"""One pass of SP.1: from pseudo-labels to the map A, and from A to the embedded rows."""

from functools import partial

import numpy as np

from argda_scale.blocks.layout import Span
from argda_scale.blocks.readers import Reader
from argda_scale.blocks.sums import group_means
from argda_scale.blocks.tables import Table
from argda_scale.blocks.workspace import Workspace
from argda_scale.embedding.graph_term import GraphTerm
from argda_scale.embedding.memberships import soften
from argda_scale.embedding.pencil import cost_matrix, solve_pencil
from argda_scale.graph.attention import attention_table
from argda_scale.neighbors.links import NEGLIGIBLE
from argda_scale.preparation.features import unit_rows
from argda_scale.preparation.working import WorkingSpace


def embed_rows(mapping: np.ndarray, unit: bool, rows: np.ndarray) -> np.ndarray:
    """Z = X A, in the precision of `rows`."""
    embedded = rows @ mapping.astype(rows.dtype)
    return unit_rows(embedded) if unit else embedded


class Embedder:
    def __init__(self, work: Workspace, space: WorkingSpace, source_labels: np.ndarray) -> None:
        self.work, self.space, self.source_labels = work, space, source_labels
        layout = work.layout
        self.negligible = NEGLIGIBLE * float(np.trace(space.variance))
        self.graph_term: GraphTerm | None = None
        if work.method.feel and work.method.max_iter and layout.n_target:
            with work.stage("graph term"):
                groups, means, sizes = self._groups(None)
                self.graph_term = GraphTerm(work, space.rows, self.negligible, groups, self._attention(means, sizes))

    def _groups(self, target_labels: np.ndarray | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        layout = self.work.layout
        groups = np.concatenate([self.source_labels, np.full(layout.n_target, layout.n_classes, np.int32)])
        if target_labels is not None:
            groups[layout.n_source :] += target_labels
        return groups, *group_means(self.work, self.space.rows, groups)

    def _attention(self, means: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        if self.work.method.attention:
            return attention_table(means, sizes, self.negligible)
        return np.ones((len(means), len(means)), np.float32)

    def solve(self, target_labels: np.ndarray | None, softening: np.ndarray | None = None) -> np.ndarray:
        """A, of shape rank × components. Round 0 has no `target_labels`."""
        work, labelled = self.work, target_labels is not None
        with work.stage("solve"):
            groups, means, sizes = self._groups(target_labels)
            if softening is not None:
                means, sizes = soften(means, sizes, softening)
            graph = None
            if labelled and self.graph_term:
                graph = self.graph_term.matrix(groups, self._attention(means, sizes))
            cost = cost_matrix(work.method, self.space.moments, means, sizes, labelled, graph)
            return solve_pencil(work.method, self.space.variance, cost, work.layout.components)

    def embed(self, mapping: np.ndarray) -> Table:
        """Z for all rows, in input order."""
        work = self.work
        table = work.table("embedding", (work.layout.n, mapping.shape[1]))
        task = partial(_embed_span, self.space.rows, mapping, self.space.unit, table, work.layout.tile)
        work.map(task, work.spans(work.layout.n, 1))
        return table

    def negligible_in(self, mapping: np.ndarray) -> float:
        """The squared distance that counts as none in this embedding."""
        return NEGLIGIBLE * (1.0 if self.space.unit else float(np.sum(mapping * (self.space.variance @ mapping))))


def _embed_span(rows: Reader, mapping: np.ndarray, unit: bool, table: Table, tile: int, span: Span) -> None:
    for first, block in rows.blocks(*span, tile):
        table.write(first, embed_rows(mapping, unit, block))
