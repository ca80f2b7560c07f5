"""Extra trees and gradient boosting: their training, and the kernels that grow a tree and walk many.

A split is judged on all classes at once. Where they outnumber the kernel's lanes, each tree sees a random projection.
"""

import math

import numpy as np
from scipy import sparse

from argda_scale.execution.kernels import (
    add,
    greater,
    horizontal_sum,
    inlined,
    item,
    kernel,
    lesser,
    load,
    multiply,
    repeat,
    store,
    subtract,
)
from argda_scale.method.logistic import softmax
from argda_scale.neighbors.scan import aligned
from argda_scale.panel.classifiers import Sample, Trees

FOREST, LEAF_VALUES = 48, 2**16  # its trees, and the class scores in all the leaves of one
BOOSTING_ROUNDS, BOOSTED_LEAVES = 100, 32
_LEARNING_RATE, _BINS, _LEAF_ROWS = 0.15, 64, 20
_DRAWS = 2**13
LANES = 16  # what a row adds to a split's sums: its weight, a count of 1, and then its weighted targets
_LANES = (0,) * LANES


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


@inlined
def _best_cut(sums: np.ndarray, bins: int, total: object, size: int, least: int) -> tuple[float, int]:
    """The greatest Σ |targets|² / weight over two sides of `least` rows or more, and the last bin on the left.

    `sums` has the lanes of each bin, then of `total`, and then a mask of the targets' lanes.
    """
    left, best, last = repeat(0, _LANES), -1.0, 0
    mask, weight = load(sums, (bins + 1) * LANES, _LANES), item(sums, bins * LANES)
    left_weight, left_size = np.float32(0), np.float32(0)
    for at in range(bins - 1):
        left = add(left, load(sums, at * LANES, _LANES))
        left_weight, left_size = left_weight + item(sums, at * LANES), left_size + item(sums, at * LANES + 1)
        if least <= left_size <= size - least and left_weight < weight:
            right = subtract(total, left)
            gain = np.float64(horizontal_sum(multiply(multiply(left, mask), left))) / left_weight
            gain += np.float64(horizontal_sum(multiply(multiply(right, mask), right))) / (weight - left_weight)
            if gain > best:
                best, last = gain, at
    return best, last


@kernel
def grow(
    columns: np.ndarray,
    labels: np.ndarray,
    lanes: np.ndarray,
    tried: int,
    bins: int,
    least: int,
    uniform: np.ndarray,
    order: np.ndarray,
    pool: np.ndarray,
    values: np.ndarray,
    sums: np.ndarray,
    ends: np.ndarray,
    nodes: np.ndarray,
    thresholds: np.ndarray,
    reached: np.ndarray,
) -> int:
    """Fill `nodes` and `thresholds` level by level, while they have room, and return how many nodes there are.

    A node with mixed `labels` draws `tried` of the `columns`, and more while all are constant. It cuts each one's
    range into `bins`, of equal width but for a random offset, and takes the cut that most lowers the targets' variance.
    The draws go round `uniform`. Each row's leaf goes into `reached`.

    `order` and `pool` start as ranges over the rows and the columns. Node i has `order[ends[2i]:ends[2i + 1]]`,
    and `lanes` are moved with `order`. `values` is room for a column, and `sums` for `_best_cut`.
    """
    count, node, drawn, n = 1, 0, 0, columns.shape[1]
    ends[0], ends[1] = 0, n
    while node < count:
        start, stop = item(ends, 2 * node), item(ends, 2 * node + 1)
        total, mixed = repeat(0, _LANES), False
        for place in range(start, stop):
            total = add(total, load(lanes, place * LANES, _LANES))
            mixed |= item(labels, item(order, place)) != item(labels, item(order, start))
            reached[np.uint64(item(order, place))] = node
        store(sums, bins * LANES, total)
        best, chosen, threshold, varied = -1.0, -1, np.float32(0), False
        for draw in range(len(pool) if mixed and stop - start >= 2 * least and count + 2 <= len(nodes) else 0):
            if varied and draw >= tried:
                break
            pick, offset = draw + np.int64(item(uniform, drawn) * (len(pool) - draw)), item(uniform, drawn + 1)
            drawn = drawn + 2 if drawn + 4 <= len(uniform) else 0
            column = item(pool, pick)
            pool[np.uint64(pick)], pool[np.uint64(draw)] = item(pool, draw), column
            low, high = np.float32(np.inf), np.float32(-np.inf)
            for place in range(start, stop):
                value = item(columns, column * n + item(order, place))
                values[np.uint64(place)], low, high = value, lesser(low, value), greater(high, value)
            if low == high:
                continue
            varied, scale = True, (bins - 1) / (np.float64(high) - low)
            for at in range(bins):
                store(sums, at * LANES, repeat(0, _LANES))
            for place in range(start, stop):
                at = LANES * lesser(np.int64((np.float64(item(values, place)) - low) * scale + offset), bins - 1)
                store(sums, at, add(load(sums, at, _LANES), load(lanes, place * LANES, _LANES)))
            gain, last = _best_cut(sums, bins, total, stop - start, least)
            if gain > best:
                best, chosen, threshold = gain, column, np.float32(low + (last + 1 - offset) / scale)
        middle = start
        for place in range(start, stop if chosen >= 0 else start):  # without a branch, which would mispredict
            row, moved = item(order, place), load(lanes, place * LANES, _LANES)
            order[np.uint64(place)], order[np.uint64(middle)] = item(order, middle), row
            store(lanes, place * LANES, load(lanes, middle * LANES, _LANES))
            store(lanes, middle * LANES, moved)
            middle += item(columns, chosen * n + row) <= threshold
        if start < middle < stop:
            nodes[node, 0], nodes[node, 1], nodes[node, 2], thresholds[node] = chosen, count, count + 1, threshold
            ends[2 * count], ends[2 * count + 1], ends[2 * count + 2], ends[2 * count + 3] = start, middle, middle, stop
            count += 2
        node += 1
    return count


@kernel
def add_leaves(
    rows: np.ndarray,
    roots: np.ndarray,
    nodes: np.ndarray,
    thresholds: np.ndarray,
    leaves: np.ndarray,
    at: np.ndarray,
    walking: np.ndarray,
    sums: np.ndarray,
) -> None:
    """A row's next step waits for its last, so all rows take one in turn. `at` and `walking` are room for each."""
    width, classes = rows.shape[1], leaves.shape[1]
    for tree in range(len(roots)):
        for row in range(len(rows)):
            at[row], walking[row] = item(roots, tree), row
        count = len(rows) if item(nodes, 3 * item(roots, tree)) >= 0 else 0
        while count:
            left = 0
            for place in range(count):
                row = item(walking, place)
                node = item(at, row)
                past = item(rows, row * width + item(nodes, 3 * node)) > item(thresholds, node)
                child = item(nodes, 3 * node + 1 + past)
                at[np.uint64(row)], walking[np.uint64(left)] = child, row
                left += item(nodes, 3 * child) >= 0
            count = left
        for row in range(len(rows)):
            leaf = item(nodes, 3 * item(at, row) + 1) * classes
            for label in range(classes):
                sums[row, label] += item(leaves, leaf + label)
