"""Plain classifiers of working-space rows, which are nothing but arrays once trained."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from argda_scale.basics.slates import normalised, tallied
from argda_scale.neighbors.finder import Finder
from argda_scale.neighbors.links import FARTHEST, link_rows, link_values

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
    slots: int  # of the slates that it answers with, if any

    @cached_property
    def _finder(self) -> Finder:
        return Finder(self.rows)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        weights = _VOTES[: len(self.rows)]
        voters = link_rows(self._finder(leading(rows), len(weights)))
        shares = np.broadcast_to(weights / weights.sum(), voters.shape)
        return tallied(self.labels[voters], shares, self.n_classes, self.slots)


@dataclass(frozen=True)
class Centres:
    """Linear discriminant analysis as a search for the nearest class means, which answers with slates."""

    whitening: np.ndarray  # rank × (rank + 1): to where the classes are round. Its last column is 0
    centres: np.ndarray  # the classes' means there. The last coordinate moves a rare class away
    slots: int

    @cached_property
    def _finder(self) -> Finder:
        return Finder(self.centres)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        whitened = rows.astype(np.float64) @ np.ascontiguousarray(self.whitening)
        links = self._finder(whitened.clip(-FARTHEST, FARTHEST), self.slots)
        odds = np.exp((link_values(links)[:, :1] - link_values(links)) / 2)
        return normalised(tallied(link_rows(links), odds, len(self.centres), self.slots))


Classifier = Linear | Neighbors | Centres


def leading(rows: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(rows[:, :LEADING_AXES])
