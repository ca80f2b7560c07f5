"""A target that gets nearly one class. Either it is of that class, or a large shift has left it nearest to it.

Estimated shares confirm themselves in both cases, and one class has no arrangement for `likeness` to judge.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from argda_scale.safeguard.likeness import means_and_root

_VARIETIES = 0.02, 0.1  # how often two of the target's labels differ, over how often two of the source's do
_COSINES = 0.2, 0.4
_ROWS_A_CLASS = 5  # the mean of fewer is mostly noise
_LEAST_TRUST = 0.1


class Collapse(NamedTuple):
    doubt: float = 0.0  # 1 if the labels are of one class, and the target's mean has not moved towards it
    mixture: float = 0.0  # the shape of the target's spread: 0 as within the source's classes, 1 as across them
    trust: float = 1.0  # the share of a row's probabilities that stands


def collapse(source: np.ndarray, source_labels: np.ndarray, target: np.ndarray, labels: np.ndarray) -> Collapse:
    """Measured where the source's classes are round. `source` has rows of every class."""
    before = np.bincount(source_labels) / len(source_labels)
    after = np.bincount(labels, minlength=len(before)) / len(labels)
    if len(labels) < _ROWS_A_CLASS * len(before) or not 1 < len(before) == len(after):
        return Collapse()
    if not (lone := np.interp((1 - after @ after) / (1 - before @ before), _VARIETIES, (1, 0))):
        return Collapse()
    means, root = means_and_root(source, source_labels)
    root = root.astype(np.float32)

    def rounded(rows: np.ndarray) -> np.ndarray:
        return linalg.solve_triangular(root, rows.astype(np.float32).T, lower=True).T

    centre = before @ means
    classes, moved = rounded(means - centre), rounded(target.mean(axis=0) - centre)
    explained = after @ classes
    cosine = moved @ explained / (np.linalg.norm(moved) * np.linalg.norm(explained) or 1)
    doubt = float(lone * np.interp(cosine, _COSINES, (1, 0)))
    between = (classes.T * before.astype(np.float32)) @ classes
    within, across, found = (
        _along(between, rounded(rows - mean))
        for rows, mean in ((source, means[source_labels]), (source, centre), (target, target.mean(axis=0)))
    )
    mixture = (found - within) / (max(across - within, within / 2) or 1)  # in few dimensions the two shapes are alike
    # In full doubt, the class is about as likely as it is in the source.
    least = max(_LEAST_TRUST, (before[after.argmax()] * len(before) - 1) / (len(before) - 1))
    return Collapse(doubt, mixture, float(1 - doubt * (1 - least)))


def _along(between: np.ndarray, rows: np.ndarray) -> float:
    """How much of the rows' spread lies in the directions that part the classes, whatever its size."""
    scatter = rows.T @ rows
    return float(np.vdot(scatter, between) / (np.trace(scatter) or 1))
