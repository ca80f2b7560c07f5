"""Recalibrate confidence on audited rows, by Platt scaling that is shrunk towards no change.

With K classes, a row's confidence c lies a share u = (c - 1/K) / (1 - 1/K) of the way from a blind guess to certainty.
It becomes that of expit(slope · logit(u) + intercept). The slope is positive and the result stays above 1/K, so
rows keep their order, and each row its label.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from argda_scale.class_scores import classes_in, values_in, with_values

_EDGE = 1e-6  # float32 cannot tell a confidence nearer to 1 from 1
_SLOPE_SD, _INTERCEPT_SD = 0.5, 1.5  # of the normal prior, about no change
_SLOPES = (0.02, 8)


@dataclass(frozen=True)
class Calibration:
    """It holds only what JSON can, as a saved model stores it."""

    n_classes: int
    excluded: Sequence[int] = ()  # classes whose given prior is 0, which gain no probability
    slope: float = 1.0
    intercept: float = 0.0

    def fitted(self, confidence: np.ndarray, right: np.ndarray) -> "Calibration":
        """The likeliest, given these rows' uncalibrated `confidence`, and which of them were `right`."""
        from scipy.optimize import minimize  # late, as a loaded model predicts without it

        def at(point: np.ndarray) -> Calibration:
            return replace(self, slope=float(point[0]), intercept=float(point[1]))

        def loss(point: np.ndarray) -> float:
            said = at(point)._mapped(confidence)
            prior = np.square((point - (1, 0)) / (_SLOPE_SD, _INTERCEPT_SD)).sum() / 2
            return float(prior - np.log(np.where(right, said, 1 - said)).sum())

        return at(minimize(loss, [1, 0], method="L-BFGS-B", bounds=[_SLOPES, (-12, 12)]).x)

    def confidence(self, confidence: np.ndarray) -> np.ndarray:
        return self._mapped(confidence).astype(np.float32)

    def proba(self, proba: np.ndarray, known: Any = slice(0)) -> np.ndarray:
        """Dense or top-k. A row that loses confidence is mixed with even odds, and one that gains scales the rest down.

        The `known` rows stay as they are.
        """
        values, guess = values_in(proba), self._guess
        top = np.arange(len(values)), values.argmax(axis=1)
        old = values[top].astype(np.float64)
        new = self._mapped(old)
        lowered = new < old
        kept = np.where(lowered, new - guess, 1 - new) / np.maximum(np.where(lowered, old - guess, 1 - old), 1e-12)
        even = np.full(self.n_classes, guess, np.float32)
        even[list(self.excluded)] = 0
        mixed = (lowered * (1 - kept)).astype(np.float32)[:, None] * even[classes_in(proba)]
        mixed += kept.astype(np.float32)[:, None] * values
        # Rounding must not let another class draw level.
        np.minimum(mixed, np.nextafter(new.astype(np.float32), np.float32(0))[:, None], out=mixed)
        mixed[top], mixed[known] = new, values[known]
        return with_values(proba, mixed)

    @property
    def _guess(self) -> float:
        return 1 / max(2, self.n_classes - len(self.excluded))

    def _mapped(self, confidence: np.ndarray) -> np.ndarray:
        guess = self._guess
        share = np.clip((np.asarray(confidence, np.float64) - guess) / (1 - guess), _EDGE, 1 - _EDGE)
        log_odds = self.slope * np.log(share / (1 - share)) + self.intercept
        return guess + (1 - guess) * np.clip(1 / (1 + np.exp(-log_odds)), _EDGE, 1 - _EDGE)


def recalibrated(proba: np.ndarray, stored: dict[str, Any] | None) -> np.ndarray:
    """`proba` under a saved model's `calibration`, if it has one."""
    return proba if stored is None else Calibration(**stored["map"]).proba(proba)
