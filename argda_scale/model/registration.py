"""Move a model's exemplars along with the drift, so that true labels stay where the data is.

Pseudo-labels alone would pass every error on to the next batch. So the older exemplars are registered, as a point set,
to the rows of the fitted target: by a rotation and a translation (Wasserstein Procrustes), then by a translation for
each class. Maps so simple cannot follow a minority of wrong labels. Each is kept only if it brings the anchors nearer
to held-out rows, whose labels play no part. The work is on the leading axes of the model's PCA space, which spans both
sets.
"""

from dataclasses import replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from argda_scale.basics.domains import TARGET
from argda_scale.basics.spans import cut
from argda_scale.blocks.readers import STEP_VALUES
from argda_scale.model.exemplars import Exemplars
from argda_scale.preparation.features import Projection

_AXES = 64
_STEPS = 8  # of matching rows and solving for the rotation
_PULL = 0.05  # of the rotation towards the identity, as a share of an axis's mean variance
_MOST_PAIRS, _MOST_HELD, _MATCHED_AT_ONCE = 2_048, 512, 256
_FEWEST_ROWS = 20  # to hold out; and the anchors that can stand for a class alone
_SIGNIFICANT = 3  # standard errors
_ALIKE = 1.5  # how much farther from the anchors than from each other the rows may stay, for the map to explain them


def registered(exemplars: Exemplars, projection: Projection, rng: np.random.Generator) -> Exemplars:
    """The source of the next update: the anchors, moved if a map explains the drift, and the recent rows they need."""
    labels, anchor, latest = exemplars.labels, exemplars.anchor, exemplars.latest
    held, fitted = np.split(rng.permutation(np.flatnonzero(latest)), [np.count_nonzero(latest) // 4])
    groups = _groups(labels, np.flatnonzero(anchor & ~latest), fitted[:_MOST_PAIRS])
    if len(held) < _FEWEST_ROWS or not groups:
        return exemplars
    held, (old, new) = held[:_MOST_HELD], map(np.concatenate, zip(*groups, strict=True))
    spans = cut(
        0, len(labels), max(1, STEP_VALUES // max(len(projection.basis) * (not projection.features.keep_sparse), 256))
    )
    points = np.concatenate(
        [projection(exemplars.rows[slice(*span)], TARGET)[:, :_AXES] for span in spans], dtype=float
    )

    def gaps(places: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return np.sqrt(_squared_distances(points[held], places[rows]).min(axis=1))

    own, left = gaps(points, new), gaps(points, old)
    if not projection.features.keep_sparse and not projection.features.kernel:  # or rows cannot be moved
        moved, reached = points, left
        for move in (_rigid, _by_class):
            if _nearer(trial := gaps(candidate := move(moved, points, labels, groups), old), reached):
                moved, reached = candidate, trial
        if moved is not points and reached.mean() <= _ALIKE * own.mean():
            exemplars, left = _displaced(exemplars, projection, (moved - points) * ~latest[:, None], spans), reached
    if _nearer(own, left):
        return exemplars
    # The anchors cover the target, so pseudo-labels could add only their errors.
    few = np.bincount(labels[anchor], minlength=labels.max() + 1) < _FEWEST_ROWS
    return exemplars.at(np.flatnonzero(anchor | few[labels]))


Groups = list[tuple[np.ndarray, np.ndarray]]


def _groups(labels: np.ndarray, old: np.ndarray, new: np.ndarray) -> Groups:
    """Equally many old and new rows of one class, so that a change of class priors is not taken for a move."""
    classes = np.intersect1d(labels[old], labels[new])
    sides = [[rows[labels[rows] == label] for label in classes] for rows in (old, new)]
    return [
        (before[start:stop], after[start:stop])
        for before, after in zip(*sides, strict=True)
        for start, stop in cut(0, min(len(before), len(after)), _MATCHED_AT_ONCE)
    ]


def _squared_distances(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.maximum(np.square(left).sum(axis=1)[:, None] + np.square(right).sum(axis=1) - 2 * left @ right.T, 0)


def _nearer(distances: np.ndarray, than: np.ndarray) -> bool:
    gains = than - distances
    return bool(gains.mean() > _SIGNIFICANT * gains.std() / np.sqrt(len(gains)))


def _rigid(start: np.ndarray, points: np.ndarray, labels: np.ndarray, groups: Groups) -> np.ndarray:
    old, new = map(np.concatenate, zip(*groups, strict=True))
    centred, centre = start - start[old].mean(axis=0), points[new].mean(axis=0)
    rotation = identity = np.eye(points.shape[1])
    for _ in range(_STEPS):
        matched = [
            after[linear_sum_assignment(_squared_distances(centred[before] @ rotation, points[after] - centre))[1]]
            for before, after in groups
        ]
        product = centred[old].T @ (points[np.concatenate(matched)] - centre)
        left, _, right = np.linalg.svd(product + _PULL * np.square(centred[old]).sum(axis=0).mean() * identity)
        rotation = left @ right
    return centred @ rotation + centre


def _by_class(start: np.ndarray, points: np.ndarray, labels: np.ndarray, groups: Groups) -> np.ndarray:
    """Each class's shift is shrunk as far as chance could have made it (James-Stein)."""
    old, new = map(np.concatenate, zip(*groups, strict=True))
    steps, counts = points[new] - start[old], np.maximum(np.bincount(labels[old], minlength=labels.max() + 1), 1)
    shifts = np.zeros((len(counts), points.shape[1]))
    np.add.at(shifts, labels[old], steps / counts[labels[old], None])
    noise = np.square(steps - shifts[labels[old]]).sum() / max(len(old) - len(np.unique(labels[old])), 1) / counts
    sizes = np.maximum(np.square(shifts).sum(axis=1), np.finfo(float).eps)
    return start + (shifts * np.maximum(1 - noise / sizes, 0)[:, None])[labels]


def _displaced(
    exemplars: Exemplars, projection: Projection, steps: np.ndarray, spans: list[tuple[int, int]]
) -> Exemplars:
    """With these steps in the PCA space taken back to the input's units. The rest of each row stays."""
    features, rows = projection.features, exemplars.rows.copy()
    back = projection.basis[:, : steps.shape[1]].T
    for span in (slice(*span) for span in spans):
        step = steps[span].astype(back.dtype) @ back * np.float64(projection.spread)
        if features.unit:
            step *= np.linalg.norm(features.standardized(rows[span], TARGET), axis=1, keepdims=True)
        rows[span] += step if features.scale is None else step * features.scale[TARGET]
    return replace(exemplars, rows=rows)
