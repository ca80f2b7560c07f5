"""The compiled walk through decision trees. It is apart from `Trees`, so that a few rows need not load numba."""

import numpy as np

from argda_scale.basics.jit import kernel


@kernel
def add_leaves(
    rows: np.ndarray, roots: np.ndarray, nodes: np.ndarray, thresholds: np.ndarray, leaves: np.ndarray, sums: np.ndarray
) -> None:
    for root in roots:  # a tree at a time, which then stays in the cache
        for row in range(len(rows)):
            node = root
            while nodes[node, 0] >= 0:
                node = nodes[node, 1 + (rows[row, nodes[node, 0]] > thresholds[node])]
            for label in range(leaves.shape[1]):
                sums[row, label] += leaves[nodes[node, 1], label]
