"""Label propagation (Eq. 22): solve (D - αW) F = Y0, for dense class scores or for top-k scores.

Dense scores are solved by conjugate gradients, a batch of class columns a task. The preconditioner is a sweep of
symmetric over-relaxation in Eisenstat's form, which costs one pass over the edges a step, as the plain product does.
With E = D / ω and L the lower triangle of αW, CG solves

    E (E - L)⁻¹ (D - αW) (E - Lᵀ)⁻¹ E y = E (E - L)⁻¹ Y0,    F = (E - Lᵀ)⁻¹ E y.

Top-k scores are solved by Gauss-Seidel sweeps that keep each row's best classes, at one cost for any number of classes.

In the kernels, vectors have one row for each graph row and `len(width)` class columns, all of which one pass serves.
"""

import math
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from argda_scale.class_scores import EMPTY, is_top_k, slots_for
from argda_scale.execution import samples
from argda_scale.execution.executors import Runner
from argda_scale.execution.kernels import (
    add,
    greater,
    inlined,
    item,
    kernel,
    lesser,
    load,
    multiply,
    multiply_add,
    pack,
    packed_row,
    packed_value,
    prefetch,
    repeat,
    row_at,
    store,
    subtract,
    value_at,
)
from argda_scale.io.readers import Span, cut
from argda_scale.method.graph import Graph
from argda_scale.neighbors.links import link_rows, link_values

RESIDUAL, LARGE_RESIDUAL = 1e-3, 2e-2  # relative
MAX_STEPS = 500
_SLOW_ALPHA = 0.98
_ATTEMPTS, _OMEGA = 3, 1.3
_BATCH_COLUMNS, _VECTORS = 8, 7  # a task holds so many float32 vectors of rows × columns
_SUMMED_ROWS = 2**15
Width = tuple[int, ...]
_AHEAD = 32  # edges between the request for a row and its use: past the cache, waiting for rows is most of a sweep
_TRACE = np.float32(1e-30)  # in every term of a top-k sum, so that a sum of 0 means an untouched class


class Spread(NamedTuple):
    scores: np.ndarray  # F
    steps: int  # passes over the graph
    residual: float  # relative


def residual_goal(n_target: int, n_classes: int, alpha: float) -> float:
    """Where a large target's solve is slow, its labels settle long before the residual does.

    A quick one must go on: a few steps leave an error that differs by class, and estimated priors drift on it.
    """
    slow = alpha > _SLOW_ALPHA or slots_for(n_classes)
    return LARGE_RESIDUAL if slow and n_target > samples.SAMPLE_ROWS else RESIDUAL


def batches(n_classes: int) -> list[Span]:
    """The class columns that are solved together: an even number of near-equal batches."""
    count = min(n_classes, 2 * math.ceil(n_classes / _BATCH_COLUMNS / 2))
    return list(pairwise(n_classes * batch // count for batch in range(count + 1)))


def solving_bytes(n: int, n_classes: int, threads: int) -> int:
    """Besides the graph and the seeds."""
    if slots := slots_for(n_classes):
        return 8 * slots * n
    columns = batches(n_classes)
    return min(threads, len(columns)) * 4 * _VECTORS * n * max(high - low for low, high in columns) + 20 * n


def propagate(
    runner: Runner, graph: Graph, seeds: np.ndarray, n_classes: int, alpha: float, goal: float, outer: Any = 0
) -> Spread:
    """F for the `seeds` Y0, which dense scores overwrite. `outer` is what edges that leave the graph add to D."""
    diagonal = graph.degree + np.float32(outer)
    diagonal[diagonal == 0] = 1  # a row that a back end left without edges keeps its seed
    if is_top_k(seeds):
        return _by_sweeps(graph, seeds, n_classes, alpha, goal, diagonal)
    system = graph, diagonal / np.float32(_OMEGA), diagonal - np.float32(alpha) * graph.degree, alpha
    steps, residuals = zip(*runner.map(partial(_solve_batch, system, seeds, goal), batches(n_classes)), strict=True)
    return Spread(seeds, max(steps), max(residuals))


def neighbor_sums(edges: np.ndarray, scores: np.ndarray, n_classes: int) -> np.ndarray:
    """Σ weight · score over each row of `edges`, which is a full list of links with their weights."""
    n, k = edges.shape
    if not is_top_k(scores):
        ends = link_values(edges).ravel(), link_rows(edges).ravel(), np.arange(0, n * k + 1, k, dtype=np.int32)
        return sparse.csr_array(ends, (n, len(scores))) @ scores
    sums, graph = np.full((n, scores.shape[1]), EMPTY), Graph(np.full(n, k, np.int32), edges.ravel())
    _sweep(graph, 1, sums, np.ones(n, np.float32), scores, sums, n_classes)
    return sums


class _System:
    """The preconditioned system, on flattened vectors of n × columns."""

    def __init__(self, graph: Graph, diagonal: np.ndarray, leak: np.ndarray, alpha: float, columns: int) -> None:
        """`leak` is what the rows of D - αW sum to."""
        self.graph, self.diagonal, self.leak, self.alpha = (graph.counts, graph.edges), diagonal, leak, alpha
        self.size, self.width, self.steps = len(diagonal) * columns, (0,) * columns, 0
        # CG is done with the preconditioner's result before it asks for a product, so they share this.
        self.result = np.empty(self.size, np.float32)

    def _back(self, y: np.ndarray) -> np.ndarray:
        self.result.fill(0)
        sweep_back(*self.graph, self.diagonal, self.alpha, y, self.result, self.width)
        return self.result

    def _forward(self, y: np.ndarray, t: np.ndarray) -> np.ndarray:
        u = np.empty_like(y)
        sweep_forward(*self.graph, self.diagonal, self.alpha, 2 - _OMEGA, y, t, u, self.width)
        return t

    def _product(self, y: np.ndarray) -> np.ndarray:
        self.steps += 1
        return self._forward(y, self._back(y))

    def _precondition(self, residual: np.ndarray) -> np.ndarray:
        divide_rows(residual, self.diagonal, self.result, self.width)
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
        y, _ = cg(product, self.result, rtol=0, atol=tolerance, maxiter=MAX_STEPS, M=preconditioner)
        return self._back(y)

    def subtract_product(self, solution: np.ndarray, right: np.ndarray) -> None:
        subtract_product(*self.graph, self.leak, self.alpha, solution, right, self.width)


def _column_norms(matrix: np.ndarray) -> np.ndarray:
    blocks = (matrix[start:stop] for start, stop in cut(0, len(matrix), _SUMMED_ROWS))
    return np.sqrt(np.sum([np.diag(block.T @ block) for block in blocks], axis=0, dtype=np.float64))


def _solve_batch(
    parts: tuple[Graph, np.ndarray, np.ndarray, float], scores: np.ndarray, goal: float, classes: Span
) -> tuple[int, float]:
    seeds, columns = scores[:, slice(*classes)], classes[1] - classes[0]
    # With unit columns, one bound on the whole residual serves a rare class as well as a common one.
    norms = _column_norms(right := seeds.copy()).astype(np.float32)
    norms[norms == 0] = 1
    right /= norms
    system, solution = _System(*parts, columns), None
    # CG watches the residual of the preconditioned system, so the true one is checked, and solved for again.
    for attempt in range(_ATTEMPTS):
        change = system.solve(right.ravel(), goal * np.sqrt(columns) / 2**attempt)
        solution = change.copy() if solution is None else np.add(solution, change, out=solution)
        del change
        right = seeds / norms
        system.subtract_product(solution, right.ravel())
        if (residual := float(_column_norms(right).max())) <= goal:
            break
    assert solution is not None
    np.multiply(solution.reshape(-1, columns), norms, out=seeds)
    return system.steps, residual


def _by_sweeps(
    graph: Graph, seeds: np.ndarray, n_classes: int, alpha: float, goal: float, diagonal: np.ndarray
) -> Spread:
    solution, steps, residual = np.full(seeds.shape, EMPTY), 0, math.inf
    while residual > goal and steps < MAX_STEPS:  # a row's seed sums to about 1
        steps, residual = steps + 1, _sweep(graph, alpha, seeds, diagonal, solution, solution, n_classes) / len(seeds)
    return Spread(solution, steps, residual)


def _sweep(
    graph: Graph,
    alpha: float,
    seeds: np.ndarray,
    diagonal: np.ndarray,
    top_k: np.ndarray,
    out: np.ndarray,
    n_classes: int,
) -> float:
    room = np.zeros(n_classes, np.float32), np.empty(n_classes + 1, np.int32)
    return sweep_top_k(graph.counts, graph.edges, np.float32(alpha), seeds, diagonal, top_k, out, *room)


@kernel
def subtract_product(
    counts: np.ndarray,
    edges: np.ndarray,
    leak: np.ndarray,
    alpha: float,
    x: np.ndarray,
    out: np.ndarray,
    width: Width,
) -> None:
    """out -= (D - αW) x, where the rows of D - αW sum to `leak`.

    It is summed as leak · x plus the flow along each edge, since D x - αW x cancels at a row with many edges.
    """
    columns, place = len(width), 0
    for row in range(len(counts)):
        own = load(x, row * columns, width)
        total = multiply(own, repeat(-item(leak, row), width))
        for _ in range(item(counts, row)):
            other = row_at(edges, place) * columns
            flow = multiply(repeat(alpha * value_at(edges, place), width), subtract(load(x, other, width), own))
            total = add(total, flow)
            store(out, other, subtract(load(out, other, width), flow))
            place += 1
        store(out, row * columns, add(load(out, row * columns, width), total))


@kernel
def sweep_back(
    counts: np.ndarray,
    edges: np.ndarray,
    diagonal: np.ndarray,
    alpha: float,
    y: np.ndarray,
    t: np.ndarray,
    width: Width,
) -> None:
    """t = (E - Lᵀ)⁻¹ E y, for the diagonal E. `t` starts as zeros."""
    columns, place = len(width), len(edges)
    for row in range(len(counts) - 1, -1, -1):
        scale = repeat(np.float32(alpha) / item(diagonal, row), width)
        solved = multiply_add(load(t, row * columns, width), scale, load(y, row * columns, width))
        store(t, row * columns, solved)
        end = place - item(counts, row)
        while place > end:
            place -= 1
            prefetch(t, row_at(edges, greater(place - _AHEAD, 0)) * columns)
            other = row_at(edges, place) * columns
            store(t, other, multiply_add(repeat(value_at(edges, place), width), solved, load(t, other, width)))


@kernel
def sweep_forward(
    counts: np.ndarray,
    edges: np.ndarray,
    diagonal: np.ndarray,
    alpha: float,
    overlap: float,
    y: np.ndarray,
    t: np.ndarray,
    u: np.ndarray,
    width: Width,
) -> None:
    """u = (E - L)⁻¹ E (y - overlap · t), and then t = E (t + u)."""
    columns, place = len(width), 0
    for row in range(len(counts)):
        total, end = repeat(0, width), place + item(counts, row)
        while place < end:
            prefetch(u, row_at(edges, lesser(place + _AHEAD, len(edges) - 1)) * columns)
            weight = repeat(value_at(edges, place), width)
            total = multiply_add(weight, load(u, row_at(edges, place) * columns, width), total)
            place += 1
        pivot, swept = item(diagonal, row), load(t, row * columns, width)
        right = subtract(load(y, row * columns, width), multiply(repeat(overlap, width), swept))
        solved = multiply_add(total, repeat(np.float32(alpha) / pivot, width), right)
        store(u, row * columns, solved)
        store(t, row * columns, multiply(add(swept, solved), repeat(pivot, width)))


@kernel
def divide_rows(x: np.ndarray, diagonal: np.ndarray, out: np.ndarray, width: Width) -> None:
    for row in range(len(diagonal)):
        scale = repeat(np.float32(1) / item(diagonal, row), width)
        store(out, row * len(width), multiply(load(x, row * len(width), width), scale))


@inlined
def _add_top_k(top_k: np.ndarray, row: int, weight: float, sums: np.ndarray, touched: np.ndarray, count: int) -> int:
    for slot in range(row * top_k.shape[1], (row + 1) * top_k.shape[1]):
        label = row_at(top_k, slot)
        if label >= 0:
            before = item(sums, label)
            touched[np.uint64(count)] = label
            count += before == 0
            sums[np.uint64(label)] = before + (weight * value_at(top_k, slot) + _TRACE)
    return count


@inlined
def _offer(best: np.ndarray, offered: int) -> None:
    """Put a slot in its place among descending ones, whose last drops out."""
    if offered < item(best, len(best) - 1):
        return
    for slot in range(len(best)):
        held = item(best, slot)
        best[np.uint64(slot)] = max(held, offered)
        offered = min(held, offered)


@kernel
def sweep_top_k(
    counts: np.ndarray,
    edges: np.ndarray,
    alpha: np.float32,
    seeds: np.ndarray,
    diagonal: np.ndarray,
    top_k: np.ndarray,
    out: np.ndarray,
    sums: np.ndarray,
    touched: np.ndarray,
) -> float:
    """Set each row of `out` to the best slots of (its seed + α Σ w · its neighbours' slots in `top_k`) / its diagonal.

    `sums` holds a zero for each class, before and after. Returns the residual that the rows' best classes had.
    """
    place, residual = 0, 0.0
    for row in range(len(counts)):
        count = _add_top_k(seeds, row, np.float32(1), sums, touched, 0)
        for _ in range(item(counts, row)):
            prefetch(top_k, row_at(edges, lesser(place + _AHEAD // 2, len(edges) - 1)) * top_k.shape[1])
            count = _add_top_k(top_k, row_at(edges, place), alpha * value_at(edges, place), sums, touched, count)
            place += 1
        best, degree = out[np.uint64(row)], item(diagonal, row)
        leader = packed_row(item(best, 0))
        residual += abs(item(sums, leader) - degree * packed_value(item(best, 0))) if leader >= 0 else 1
        for slot in range(len(best)):
            best[slot] = EMPTY
        for at in range(count):
            label = item(touched, at)
            _offer(best, pack(item(sums, label) / degree, label))
            sums[np.uint64(label)] = 0
    return residual
