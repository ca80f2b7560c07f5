"""numba kernels for products and triangular solves with the Laplacian D - αW, a tile of rows at a time.

L is the lower triangle of αW. Vectors have one row for each graph row and `len(width)` class columns, all of
which one pass over the edges serves.
"""

import numpy as np

from argda_scale.execution.jit import kernel
from argda_scale.execution.simd import (
    add,
    greater,
    item,
    lesser,
    load,
    multiply,
    multiply_add,
    prefetch,
    repeat,
    row_at,
    store,
    subtract,
    value_at,
)

Width = tuple[int, ...]
_AHEAD = 32  # edges between the request for a row and its use: past the cache, waiting for rows is most of a sweep


@kernel
def subtract_product(
    counts: np.ndarray,
    edges: np.ndarray,
    first: int,
    diagonal: np.ndarray,
    omega: float,
    alpha: float,
    x: np.ndarray,
    out: np.ndarray,
    width: Width,
) -> None:
    """out -= (D - αW) x, where D is ω times the diagonal.

    It is summed as (1 - α) D x plus the flow along each edge, since D x - αW x cancels at a row with many edges.
    """
    columns, place = len(width), 0
    for row in range(first, first + len(counts)):
        own = load(x, row * columns, width)
        total = multiply(own, repeat((alpha - 1) * omega * item(diagonal, row), width))
        for _ in range(item(counts, row - first)):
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
    first: int,
    diagonal: np.ndarray,
    alpha: float,
    y: np.ndarray,
    t: np.ndarray,
    width: Width,
) -> None:
    """t = (E - Lᵀ)⁻¹ E y, for the diagonal E. `t` starts as zeros, and the tiles come last to first."""
    columns, place = len(width), len(edges)
    for row in range(first + len(counts) - 1, first - 1, -1):
        scale = repeat(np.float32(alpha) / item(diagonal, row), width)
        solved = multiply_add(load(t, row * columns, width), scale, load(y, row * columns, width))
        store(t, row * columns, solved)
        end = place - item(counts, row - first)
        while place > end:
            place -= 1
            prefetch(t, row_at(edges, greater(place - _AHEAD, 0)) * columns)
            other = row_at(edges, place) * columns
            store(t, other, multiply_add(repeat(value_at(edges, place), width), solved, load(t, other, width)))


@kernel
def sweep_forward(
    counts: np.ndarray,
    edges: np.ndarray,
    first: int,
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
    for row in range(first, first + len(counts)):
        total, end = repeat(0, width), place + item(counts, row - first)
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
def relax(
    counts: np.ndarray,
    edges: np.ndarray,
    first: int,
    degree: np.ndarray,
    alpha: float,
    omega: float,
    one_hots: np.ndarray,
    labels: np.ndarray,
    guessed: np.ndarray,
    pairs: np.ndarray,
    squares: np.ndarray,
    width: Width,
) -> None:
    """A sweep of over-relaxation, which sums the squares of the residuals that it meets into `squares`.

    The right-hand side is `one_hots[labels]` for the tile's source rows, and then `guessed`.
    A row of `pairs` holds x, and then Σ w x over the later rows as of the last sweep: one cache miss serves both.
    """
    columns, place, met = len(width), 0, repeat(0, width)
    for offset in range(len(counts)):
        at, begin, end = 2 * columns * (first + offset), place, place + item(counts, offset)
        total, own, pivot = load(pairs, at + columns, width), load(pairs, at, width), item(degree, first + offset)
        while place < end:
            ahead = 2 * columns * row_at(edges, lesser(place + _AHEAD, len(edges) - 1))
            prefetch(pairs, ahead)
            prefetch(pairs, ahead + 2 * columns - 1)
            other = load(pairs, 2 * columns * row_at(edges, place), width)
            total = multiply_add(repeat(value_at(edges, place), width), other, total)
            place += 1
        if offset < len(labels):
            right = load(one_hots, item(labels, offset) * columns, width)
        else:
            right = load(guessed, (offset - len(labels)) * columns, width)
        residual = multiply_add(total, repeat(alpha, width), right)
        residual = subtract(residual, multiply(own, repeat(pivot, width)))
        met, own = multiply_add(residual, residual, met), multiply_add(residual, repeat(omega / pivot, width), own)
        store(pairs, at, own)
        store(pairs, at + columns, repeat(0, width))
        for edge in range(begin, end):
            at = columns * (2 * row_at(edges, edge) + 1)
            store(pairs, at, multiply_add(repeat(value_at(edges, edge), width), own, load(pairs, at, width)))
    store(squares, 0, met)


@kernel
def divide_rows(x: np.ndarray, diagonal: np.ndarray, out: np.ndarray, width: Width) -> None:
    for row in range(len(diagonal)):
        scale = repeat(np.float32(1) / item(diagonal, row), width)
        store(out, row * len(width), multiply(load(x, row * len(width), width), scale))
