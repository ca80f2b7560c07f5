"""The compiled walk through decision trees. It is apart from `Trees`, so that a few rows need not load numba."""

import numpy as np

from argda_scale.blocks.jit import inlined, kernel


@inlined
def _step(nodes: np.ndarray, thresholds: np.ndarray, rows: np.ndarray, row: int, node: int) -> int:
    """A leaf stays where it is."""
    column = nodes[node, 0]
    child = nodes[node, 1 + (rows[row, max(column, 0)] > thresholds[node])]
    return child if column >= 0 else node


@kernel
def add_leaves(
    rows: np.ndarray, roots: np.ndarray, nodes: np.ndarray, thresholds: np.ndarray, leaves: np.ndarray, sums: np.ndarray
) -> None:
    last = len(rows) - 1
    for root in roots:  # a tree at a time, which then stays in the cache
        for row in range(0, len(rows), 4):  # each step waits for the one before, so four rows walk together
            second, third, fourth = min(row + 1, last), min(row + 2, last), min(row + 3, last)
            a = b = c = d = root
            while max(nodes[a, 0], nodes[b, 0], nodes[c, 0], nodes[d, 0]) >= 0:
                a, b = _step(nodes, thresholds, rows, row, a), _step(nodes, thresholds, rows, second, b)
                c, d = _step(nodes, thresholds, rows, third, c), _step(nodes, thresholds, rows, fourth, d)
            for place, node in enumerate((a, b, c, d)):
                if row + place <= last:
                    for label in range(leaves.shape[1]):
                        sums[row + place, label] += leaves[nodes[node, 1], label]
