"""How far a row lies from the source, beyond what is usual in either domain."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from argda_scale.neighbors.finder import Finder
from argda_scale.neighbors.links import link_values
from argda_scale.safeguard.classifiers import LEADING_AXES, leading

LANDMARKS = 1_024
_NEAREST = 3
_USUAL = 2  # deviations above the median
_LEAST_DEVIATION, _MOST_DEVIATION = 0.05, 0.25
_LEAST_SQUARE = 1e-3  # of the total variance: a copy of a source row is no nearer than any close row


@dataclass(frozen=True)
class Remoteness:
    landmarks: np.ndarray  # source rows, on the leading axes
    fence: float  # the log squared distance up to which a row is usual
    deviation: float

    @cached_property
    def _finder(self) -> Finder:
        return Finder(self.landmarks)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """The deviations by which each row is beyond the fence."""
        return np.maximum(log_distances(self._finder, rows) - self.fence, 0) / self.deviation


def median_and_deviation(values: np.ndarray) -> tuple[float, float]:
    """The deviation is the standard one for normal values, but far ones cannot move it."""
    median = float(np.median(values))
    return median, 1.48 * float(np.median(np.abs(values - median)))


def log_distances(landmarks: Finder, rows: np.ndarray, own: np.ndarray | None = None) -> np.ndarray:
    """The log of the mean squared distance to the nearest landmarks, with a row's whole length on the other axes."""
    k = min(_NEAREST, len(landmarks.rows) - 1)
    squares = link_values(landmarks(leading(rows), k, own))
    rest = np.square(rows[:, LEADING_AXES:], dtype=np.float64).sum(axis=1)
    return np.log(squares.mean(axis=1, dtype=np.float64) + rest + _LEAST_SQUARE)


def fit_remoteness(source: np.ndarray, target: np.ndarray) -> Remoteness:
    """From a sample of each. Medians set the fence, so that far rows in the target cannot move it."""
    landmarks = Finder(leading(source))
    sides = [log_distances(landmarks, source, np.arange(len(source), dtype=np.int32))]
    sides += [log_distances(landmarks, target)] if len(target) else []
    fence, deviation = max(
        (median + _USUAL * deviation, deviation) for median, deviation in map(median_and_deviation, sides)
    )
    return Remoteness(landmarks.rows, float(fence), float(np.clip(deviation, _LEAST_DEVIATION, _MOST_DEVIATION)))
