"""Plain classifiers of working-space rows, which are nothing but arrays once trained."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from argda_scale.neighbors.finder import Finder
from argda_scale.neighbors.links import link_rows

LEADING_AXES = 64  # searches that every target row makes use only these, at a fraction of the cost
_VOTES = np.array([1.04, 1.03, 1.02, 1.01, 1], np.float32)  # a tie goes to the nearer rows


@dataclass(frozen=True)
class Linear:
    weights: np.ndarray  # (rank + 1) × classes, with the intercepts last

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        # In float64, so that a row's batch does not show in float32.
        logits = rows.astype(np.float64) @ np.ascontiguousarray(self.weights[:-1]) + self.weights[-1]
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        return (odds / odds.sum(axis=1, keepdims=True)).astype(np.float32)


@dataclass(frozen=True)
class Neighbors:
    rows: np.ndarray  # on the leading axes
    labels: np.ndarray
    n_classes: int

    @cached_property
    def _finder(self) -> Finder:
        return Finder(self.rows)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        weights = _VOTES[: len(self.rows)]
        voters = link_rows(self._finder(leading(rows), len(weights)))
        votes = np.zeros((len(rows), self.n_classes), np.float32)
        for column, weight in zip(voters.T, weights / weights.sum(), strict=True):
            votes[np.arange(len(rows)), self.labels[column]] += weight
        return votes


Classifier = Linear | Neighbors


def leading(rows: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(rows[:, :LEADING_AXES])
