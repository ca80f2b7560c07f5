"""Label propagation (Eq. 22): solve (D - αW_AM) F = Y0 by conjugate gradients, a batch of classes a task.

The preconditioner is symmetric over-relaxation in Eisenstat's form, which costs one pass over the edges a step,
as the plain product does, and takes far fewer steps. With E = D / ω and L the lower triangle of αW, CG solves

    E (E - L)⁻¹ (D - αW) (E - Lᵀ)⁻¹ E y = E (E - L)⁻¹ Y0,    F = (E - Lᵀ)⁻¹ E y.

A task holds six float32 vectors of n × batch in RAM. Only the edges stream.
"""

import math
from functools import partial
from itertools import pairwise
from typing import ClassVar

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from argda_scale.basics.domains import Domains
from argda_scale.basics.spans import Span, cut
from argda_scale.blocks.layout import Layout
from argda_scale.blocks.needs import Held, Need, Room
from argda_scale.blocks.runner import Runner
from argda_scale.blocks.store import Store
from argda_scale.blocks.tables import Columns, Table
from argda_scale.graph.weights import Graph
from argda_scale.propagation import scores, sweep_kernels
from argda_scale.propagation.scores import Scores, Spread

_ATTEMPTS = 3
_OMEGA = 1.3
_VECTORS = 6
_COLUMNS, _VALUES = 8, 50_000_000  # class columns, and values, in one batch


def _column_batches(n: int, n_classes: int) -> list[Span]:
    """The class columns that are solved together: an even number of near-equal batches."""
    widest = max(1, min(_COLUMNS, _VALUES // n))
    count = min(n_classes, 2 * math.ceil(n_classes / widest / 2))
    return list(pairwise(n_classes * batch // count for batch in range(count + 1)))


class _Seeds(Scores):
    """Dense scores that are written by tile and read by batch of classes: a tile holds its batches in turn."""

    def __init__(self, store: Store, rows: int, batches: list[Span], tile: int) -> None:
        classes = batches[-1][1]
        self.shape, self.dtype, self.batches, self.chunk_rows = (rows, classes), np.dtype(np.float32), batches, tile
        self.values = store.table("seeds", (rows * classes,), tile=tile * classes)

    def write(self, start: int, block: np.ndarray) -> None:
        self.values.write(
            start * self.shape[1], np.concatenate([block[:, slice(*batch)].ravel() for batch in self.batches])
        )

    def batch(self, first: int, classes: Span) -> np.ndarray:
        """These columns of the tile that starts at row `first`."""
        rows = min(self.chunk_rows, len(self) - first)
        return self.values.read(*(first * self.shape[1] + rows * edge for edge in classes)).reshape(rows, -1)

    def read(self, start: int, stop: int) -> np.ndarray:
        block = np.empty((stop - start, self.shape[1]), self.dtype)
        for first in range(start - start % self.chunk_rows, stop, self.chunk_rows):
            low = max(first, start)
            for batch in self.batches:
                part = self.batch(first, batch)[low - first : stop - first]
                block[low - start : low - start + len(part), slice(*batch)] = part
        return block


class Diffusion:
    whole_graph: ClassVar[bool] = False

    def __init__(self, runner: Runner, store: Store, domains: Domains) -> None:
        self.runner, self.store, self.domains = runner, store, domains
        self.batches = _column_batches(domains.n, domains.n_classes)
        self._seeds = _Seeds(store, domains.n_target, self.batches, runner.tile)
        self.seeds: Scores = self._seeds

    def spread(self, graph: Graph, alpha: float) -> Spread:
        rows = self.domains.n_target  # a batch's scores are written at once, so they are one chunk
        tables = [self.store.table("scores", (rows, high - low), tile=rows) for low, high in self.batches]
        task = partial(_solve_batch, graph, graph.degree() / np.float32(_OMEGA), alpha, self.domains, self._seeds)
        solved = self.runner.map(task, list(zip(self.batches, tables, strict=True)), self.runner.solves_at_once)
        steps, residuals = zip(*solved, strict=True)
        return Spread(Columns(tables), max(steps), max(residuals))

    @staticmethod
    def suits(layout: Layout) -> bool:
        return True

    @staticmethod
    def need(room: Room, spreads: bool) -> Need:
        layout = room.layout
        batches, size = _column_batches(layout.n, layout.n_classes), 4 * layout.n_target * layout.n_classes
        vectors = 4 * _VECTORS * layout.n * max(high - low for low, high in batches) * spreads
        solving = min(room.place.solves_at_once, len(batches)) * vectors + room.tiles(layout.n_neighbors, 6)
        holds = (
            Held("seeds", size, "search", "propagate" if spreads else None, priority=50),
            Held("scores", size * spreads, "propagate", None, priority=40),
        )
        return Need("propagate", solving, holds, row_bytes=14, seconds=room.every_round(7e-7 * layout.n_classes))


class _System:
    """The preconditioned system, on flattened vectors of n × columns."""

    def __init__(self, graph: Graph, diagonal: np.ndarray, alpha: float, columns: int) -> None:
        self.graph, self.diagonal, self.alpha, self.width = graph, diagonal, alpha, (0,) * columns
        self.size, self.steps = len(diagonal) * columns, 0
        # CG is done with the preconditioner's result before it asks for a product, so they share this.
        self.result = np.empty(self.size, np.float32)

    def _back(self, y: np.ndarray) -> np.ndarray:
        self.result.fill(0)
        for tile in self.graph.tiles(backwards=True):
            sweep_kernels.sweep_back(*tile, self.diagonal, self.alpha, y, self.result, self.width)
        return self.result

    def _forward(self, y: np.ndarray, t: np.ndarray) -> np.ndarray:
        u = np.empty_like(y)
        for tile in self.graph.tiles():
            sweep_kernels.sweep_forward(*tile, self.diagonal, self.alpha, 2 - _OMEGA, y, t, u, self.width)
        return t

    def _product(self, y: np.ndarray) -> np.ndarray:
        self.steps += 1
        return self._forward(y, self._back(y))

    def _precondition(self, residual: np.ndarray) -> np.ndarray:
        sweep_kernels.divide_rows(residual, self.diagonal, self.result, self.width)
        return self.result

    def solve(self, right: np.ndarray, tolerance: float) -> np.ndarray:
        """F for this right-hand side, whose memory is taken over."""
        scaled = self._precondition(right)
        right.fill(0)
        product, preconditioner = (
            LinearOperator((self.size, self.size), matvec, dtype=np.float32)
            for matvec in (self._product, self._precondition)
        )
        self.result = self._forward(scaled, right)  # CG copies it into its residual first, and never looks again
        del scaled
        y, _ = cg(product, self.result, rtol=0, atol=tolerance, maxiter=scores.MAX_STEPS, M=preconditioner)
        return self._back(y)

    def subtract_product(self, solution: np.ndarray, right: np.ndarray) -> None:
        for tile in self.graph.tiles():
            sweep_kernels.subtract_product(*tile, self.diagonal, _OMEGA, self.alpha, solution, right, self.width)


def _column_norms(matrix: np.ndarray, tile: int) -> np.ndarray:
    blocks = (matrix[start:stop] for start, stop in cut(0, len(matrix), tile))
    return np.sqrt(np.sum([np.diag(block.T @ block) for block in blocks], axis=0, dtype=np.float64))


def _solve_batch(
    graph: Graph,
    diagonal: np.ndarray,
    alpha: float,
    domains: Domains,
    seeds: _Seeds,
    batch: tuple[Span, Table],
) -> tuple[int, float]:
    classes, table = batch
    columns, goal = table.shape[1], scores.residual_goal(len(table))

    def initial() -> np.ndarray:
        right = np.empty((len(diagonal), columns), np.float32)
        source, target = right[slice(*domains.source)], right[slice(*domains.target)]
        np.equal(domains.labels[:, None], np.arange(*classes, dtype=np.int32), out=source)
        for first, last in cut(0, len(target), seeds.chunk_rows):
            target[first:last] = seeds.batch(first, classes)
        return right

    # With unit columns, one bound on the whole residual serves a rare class as well as a common one.
    right = initial()
    norms = _column_norms(right, graph.tile).astype(np.float32)
    right /= norms
    system, solution = _System(graph, diagonal, alpha, columns), None
    # CG watches the residual of the preconditioned system, so the true one is checked, and solved for again.
    for attempt in range(_ATTEMPTS):
        change = system.solve(right.ravel(), goal * np.sqrt(columns) / 2**attempt)
        solution = change.copy() if solution is None else np.add(solution, change, out=solution)
        del change
        right = initial()
        right /= norms
        system.subtract_product(solution, right.ravel())
        if (residual := float(_column_norms(right, graph.tile).max())) <= goal:
            break
    assert solution is not None
    target = solution.reshape(-1, columns)[slice(*domains.target)]
    target *= norms
    table.write(0, target)
    return system.steps, residual
