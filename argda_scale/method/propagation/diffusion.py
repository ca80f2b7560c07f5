"""Label propagation (Eq. 22): solve (D - αW_AM) F = Y0 by conjugate gradients, a batch of classes a task.

The preconditioner is symmetric over-relaxation in Eisenstat's form, which costs one pass over the edges a step,
as the plain product does, and takes far fewer steps. With E = D / ω and L the lower triangle of αW, CG solves

    E (E - L)⁻¹ (D - αW) (E - Lᵀ)⁻¹ E y = E (E - L)⁻¹ Y0,    F = (E - Lᵀ)⁻¹ E y.

A task holds six float32 vectors of n × batch in RAM. Only the edges stream.
"""

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from argda_scale.domains import Domains
from argda_scale.execution.layout import Layout
from argda_scale.execution.tables import Table
from argda_scale.io.readers import Span, cut
from argda_scale.method.graph.weights import Graph
from argda_scale.method.propagation import scores, sweep_kernels
from argda_scale.method.propagation.batches import ByBatches, Seeds

_ATTEMPTS = 3
_OMEGA = 1.3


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
    degree: np.ndarray,
    alpha: float,
    domains: Domains,
    seeds: Seeds,
    batch: tuple[Span, Table],
) -> tuple[int, float]:
    (classes, table), diagonal = batch, degree / np.float32(_OMEGA)
    columns, goal = table.shape[1], scores.residual_goal(len(table), alpha > scores.SLOW_ALPHA)

    def initial() -> np.ndarray:
        right = np.empty((len(diagonal), columns), np.float32)
        source, target = right[slice(*domains.source)], right[slice(*domains.target)]
        np.equal(domains.labels[:, None], np.arange(*classes, dtype=np.int32), out=source)
        for first, last in cut(0, len(target), seeds.chunk_rows):
            target[first:last] = seeds.batch(first, last, classes)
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


class Diffusion(ByBatches):
    solver = _solve_batch
    most_columns, most_values, vectors, seconds = 8, 50_000_000, 6, 1.5e-7

    @staticmethod
    def suits(layout: Layout) -> bool:
        return True
