"""Train extra trees and gradient boosting. One kernel grows the trees of both, and frees the GIL.

A split is judged on all classes at once. Where they outnumber the kernel's lanes, each tree sees a random projection.
"""

import math

import numpy as np
from scipy import sparse

from argda_scale.method.labelling.logistic import softmax
from argda_scale.neighbors.scan import aligned
from argda_scale.panel.classifiers import Sample, Trees
from argda_scale.panel.tree_kernels import LANES, grow

FOREST, LEAF_VALUES = 48, 2**16  # its trees, and the class scores in all the leaves of one
BOOSTING_ROUNDS, BOOSTED_LEAVES = 100, 32
_LEARNING_RATE, _BINS, _LEAF_ROWS = 0.15, 64, 20
_DRAWS = 2**13


class _Grower:
    """Grows trees on these `columns`, each of which is a row of the array."""

    def __init__(self, columns: np.ndarray, sample: Sample, tried: int, bins: int, least: int, leaves: int) -> None:
        self.columns, self.labels, self.weights = columns, sample.labels.astype(np.int32), sample.weights
        self.limits, self.most_nodes = (max(1, tried), bins, least), 2 * max(1, leaves) - 1
        self.rng = np.random.default_rng(sample.seed)
        self.sums = aligned((bins + 2) * LANES).reshape(-1, LANES)
        self.sums[-1, 2:] = 1

    def __call__(self, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray, sparse.csc_array]:
        """The nodes and thresholds that `Trees` takes, and leaves × rows: each row's weight, in its leaf."""
        (width, n), rng, most = self.columns.shape, self.rng, self.most_nodes
        if targets.shape[1] > LANES - 2:
            targets = targets @ rng.standard_normal((targets.shape[1], LANES - 2), np.float32)
        lanes = aligned(n * LANES).reshape(n, LANES)
        lanes[:, 0], lanes[:, 1], lanes[:, 2 : 2 + targets.shape[1]] = self.weights, 1, targets * self.weights[:, None]
        room = np.arange(n), np.arange(width), np.empty(n, np.float32), self.sums, np.empty(2 * most, int)
        nodes, thresholds, reached = np.full((most, 3), -1, np.int32), np.zeros(most, np.float32), np.empty(n, int)
        count = grow(
            self.columns, self.labels, lanes, *self.limits, rng.random(_DRAWS), *room, nodes, thresholds, reached
        )
        leaves = np.flatnonzero(nodes[:count, 0] < 0)
        nodes[leaves, 1] = np.arange(len(leaves))
        members = sparse.csc_array((self.weights, nodes[reached, 1], np.arange(n + 1)), (len(leaves), n))
        return nodes[:count].copy(), thresholds[:count].copy(), members


def _joined(trees: list[tuple[np.ndarray, np.ndarray, np.ndarray]], boosted: bool) -> Trees:
    nodes, thresholds, leaves = zip(*trees, strict=True)
    roots, firsts = (np.cumsum([0, *map(len, part[:-1])], dtype=np.int32) for part in (nodes, leaves))
    for own, root, first in zip(nodes, roots, firsts, strict=True):
        own[:, 1:] += np.where(own[:, :1] < 0, first, root)
    return Trees(roots, np.concatenate(nodes), np.concatenate(thresholds), np.concatenate(leaves, dtype="f4"), boosted)


def extra_trees(sample: Sample) -> Trees:
    """A node takes the best of √columns random splits."""
    (n, width), trees = sample.rows.shape, []
    least, one_hot = (
        max(2, -(-n * sample.n_classes // LEAF_VALUES)),
        np.eye(sample.n_classes, dtype="f4")[sample.labels],
    )
    grower = _Grower(np.ascontiguousarray(sample.rows.T), sample, math.isqrt(width), 2, least, n // least)
    for _ in range(FOREST):
        nodes, thresholds, members = grower(one_hot)
        counts = members @ one_hot
        trees.append((nodes, thresholds, counts / counts.sum(axis=1, keepdims=True)))
    return _joined(trees, False)


def boosted_trees(sample: Sample) -> Trees:
    """One tree a round for all classes, in whose leaves all rows take a Newton step.

    It grows on each value's rank among the distinct ones, so that a long tail does not take all the bins.
    """
    (rows, labels, weights, n_classes, *_), trees = sample, []
    ranks = np.empty(rows.shape[::-1], np.float32)
    for own, column in zip(ranks, rows.T, strict=True):
        own[:] = np.unique(column, return_inverse=True)[1]
    grower = _Grower(ranks, sample, len(ranks) // 3, _BINS, _LEAF_ROWS, BOOSTED_LEAVES)
    start = np.log(np.bincount(labels, weights, n_classes) / weights.sum() + 1e-30).astype(np.float32)
    logits, each = np.tile(start, (len(rows), 1)), np.arange(len(rows))
    for number in range(BOOSTING_ROUNDS):
        errors = -(proba := softmax(logits))
        errors[each, labels] += 1
        nodes, thresholds, members = grower(errors)
        steps = _LEARNING_RATE * (1 - 1 / n_classes) * (members @ errors) / (members @ (proba * (1 - proba)) + 1)
        logits += steps.take(members.indices, axis=0)
        trees.append((nodes, thresholds, steps + start * (not number)))
    joined = _joined(trees, True)
    for number, column in enumerate(rows.T):  # from ranks back to values
        distinct, splits = np.unique(column), joined.nodes[:, 0] == number
        below, above = distinct[joined.thresholds[splits].astype(int) + np.array([[0], [1]])]
        joined.thresholds[splits] = np.minimum(below + (above - below) / 2, np.nextafter(above, below))
    return joined
