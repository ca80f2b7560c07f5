"""numba kernels for products and triangular solves with the Laplacian D - αW, and for sweeps on top-k scores.

L is the lower triangle of αW. Vectors have one row for each graph row and `len(width)` class columns, all of
which one pass over the edges serves.
"""

import numpy as np

from argda_scale.class_scores import EMPTY
from argda_scale.execution.jit import inlined, kernel
from argda_scale.execution.simd import (
    add,
    greater,
    item,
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

Width = tuple[int, ...]
_AHEAD = 32  # edges between the request for a row and its use: past the cache, waiting for rows is most of a sweep
_TRACE = np.float32(1e-30)  # in every term of a top-k sum, so that a sum of 0 means an untouched class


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
