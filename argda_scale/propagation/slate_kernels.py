"""The numba kernel of propagation on slates. A slot is packed like a link, so slots sort by their scores."""

import numpy as np

from argda_scale.basics.jit import inlined, kernel
from argda_scale.basics.lanes import item, pack, packed_row, packed_value, prefetch, row_at, value_at
from argda_scale.basics.slates import EMPTY

_AHEAD = 16  # edges between the request for a slate and its use
_TRACE = np.float32(1e-30)  # in every term, so that a sum of 0 means an untouched class


@inlined
def _add_slate(slates: np.ndarray, row: int, weight: float, sums: np.ndarray, touched: np.ndarray, count: int) -> int:
    for slot in range(row * slates.shape[1], (row + 1) * slates.shape[1]):
        label = row_at(slates, slot)
        if label >= 0:
            before = item(sums, label)
            touched[np.uint64(count)] = label
            count += before == 0
            sums[np.uint64(label)] = before + (weight * value_at(slates, slot) + _TRACE)
    return count


@inlined
def _offer(slate: np.ndarray, offered: int) -> None:
    """Put a slot in its place in a descending slate, whose last drops out."""
    if offered < item(slate, len(slate) - 1):
        return
    for slot in range(len(slate)):
        held = item(slate, slot)
        slate[np.uint64(slot)] = max(held, offered)
        offered = min(held, offered)


@kernel
def sweep(
    counts: np.ndarray,
    edges: np.ndarray,
    first: int,
    alpha: np.float32,
    seeds: np.ndarray,
    slates: np.ndarray,
    sums: np.ndarray,
    touched: np.ndarray,
) -> float:
    """Set each row of a tile to the best slots of (its seed + α Σ w · its neighbours' slates) / its degree.

    `sums` holds a zero for each class, before and after. Returns the residual that the rows' best classes had.
    """
    place, residual = 0, 0.0
    for offset in range(len(counts)):
        count, degree = _add_slate(seeds, offset, np.float32(1), sums, touched, 0), np.float32(0)
        for _ in range(item(counts, offset)):
            prefetch(slates, row_at(edges, min(place + _AHEAD, len(edges) - 1)) * slates.shape[1])
            weight = value_at(edges, place)
            count = _add_slate(slates, row_at(edges, place), alpha * weight, sums, touched, count)
            degree += weight
            place += 1
        degree = degree if degree > 0 else np.float32(1)
        slate = slates[np.uint64(first + offset)]
        leader = packed_row(item(slate, 0))
        residual += abs(item(sums, leader) - degree * packed_value(item(slate, 0))) if leader >= 0 else 1
        for slot in range(len(slate)):
            slate[slot] = EMPTY
        for at in range(count):
            label = item(touched, at)
            _offer(slate, pack(item(sums, label) / degree, label))
            sums[np.uint64(label)] = 0
    return residual
