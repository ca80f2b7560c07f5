"""Pool the members' probabilities, and calibrate them. The target's rows and unseen ones take the same path."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from argda_scale.class_scores import best_class, classes_in, is_top_k, normalised, scaled, values_in, with_values
from argda_scale.panel.classifiers import Ensemble, mixture
from argda_scale.panel.outlier_score import LEAST_KEPT, LIMIT, with_even_odds

_LEAST_PRIOR = 0.04  # of an even share: the members' evidence for a rarer class is mostly noise
_NUMBERS = ("sharpening", "weight", "user_weight", "exponent", "kept")
_EDGE = 1e-6  # float32 cannot tell a confidence nearer to 1 from 1
_SLOPE_SD, _INTERCEPT_SD = 0.5, 1.5  # of the normal prior, about no change
_SLOPES = (0.02, 8)


def tempered(proba: np.ndarray, exponent: float) -> np.ndarray:
    """Each probability to this power, with rows scaled to sum to 1."""
    values = values_in(proba)
    ratios, least = values / values.max(axis=1, keepdims=True), np.float32(1e-30 ** (1 / max(exponent, 1)))
    # A power that underflows takes ten times as long.
    return normalised(with_values(proba, np.maximum(ratios, least) ** np.float32(exponent) * (ratios > 0)))


def under_priors(proba: np.ndarray, ratios: np.ndarray) -> np.ndarray:
    """Bayes' rule, for the `ratios` of the target's class priors to the source's. A row may be left with nothing."""
    return normalised(scaled(proba, ratios))


def joined(plain: np.ndarray, user: np.ndarray, user_weight: float) -> np.ndarray:
    return mixture((1 - user_weight, plain), (user_weight, user))


def sharpened(proba: np.ndarray, priors: np.ndarray, exponent: float) -> np.ndarray:
    """Temperature scaling of the likelihood alone: priors · (proba / priors) ^ exponent, with rows that sum to 1.

    A mean of classifiers understates each row's evidence, but not the priors. So rare classes lose most by it.
    """
    factors = (priors + _LEAST_PRIOR / len(priors)) ** (1 / exponent - 1)
    return tempered(scaled(proba, factors.astype(np.float32)), exponent)


def towards_priors(proba: np.ndarray, priors: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """Each row keeps its share `kept` of its probabilities, or as much more as its label needs to stay first.

    The rest goes to the `priors`. Top-k scores only lose it, and `handed_over` spreads it.
    """
    values, result = values_in(proba), proba.copy()
    rows = np.flatnonzero(kept < 1)
    values, best = values[rows], best_class(proba[rows])
    behind = np.maximum(priors[classes_in(proba[rows])] - priors[best, None], 0)
    needed = behind / np.maximum(behind + values.max(axis=1, keepdims=True) - values, 1e-30)
    if is_top_k(proba):  # a class outside the top k may have the largest prior
        behind = (priors.max() - priors[best])[:, None]
        needed = np.hstack([needed, behind / (behind + values.max(axis=1, keepdims=True))])
    share = np.maximum(kept[rows], np.minimum(needed.max(axis=1) + LEAST_KEPT, 1))[:, None]
    values_in(result)[rows] = share * values + (0 if is_top_k(proba) else (1 - share) * priors)
    return result


@dataclass(frozen=True)
class Calibration:
    """An audit's Platt scaling of confidence, shrunk towards no change. It holds only what JSON can.

    With K classes, a row's confidence c lies a share u = (c - 1/K) / (1 - 1/K) of the way from a blind guess to
    certainty. It becomes that of expit(slope · logit(u) + intercept). The slope is positive and the result stays above
    1/K, so rows keep their order, and each row its label.
    """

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


@dataclass(frozen=True)
class Panel:
    """The weighted mean of its members' probabilities, calibrated."""

    plain: Ensemble
    source_priors: np.ndarray
    ratios: np.ndarray  # of the class priors that the user gave to the source's, and otherwise 1
    corrections: np.ndarray  # factors on the pooled probabilities, for the label shift that known rows show
    sharpening: float  # the power that undoes what propagation's α flattens
    weight: float  # of ARG-DA against the members that do not adapt
    user_weight: float  # of the user's own model among those, where it is given
    exponent: float = 1.0  # of the calibration, for `sharpened`
    kept: float = 1.0  # and for `towards_priors`
    platt: Calibration | None = None  # in place of those two, in a model of format 4

    @property
    def priors(self) -> np.ndarray:
        """The class priors that lost confidence goes to. In format 4 they are even."""
        priors = self.ratios > 0 if self.platt else self.source_priors * self.ratios
        return (priors / priors.sum()).astype(np.float32)

    def under_source_priors(self) -> "Panel":
        """The same panel for a target of which nothing is given or known."""
        ones = np.ones_like(self.ratios)
        return replace(self, ratios=ones, corrections=ones, platt=self.platt and replace(self.platt, excluded=()))

    def pooled(self, adapted: np.ndarray, plain: np.ndarray, user: np.ndarray | None = None) -> np.ndarray:
        """From the probabilities of ARG-DA, of `self.plain` and of the user's model, before calibration."""
        unadapted = under_priors(plain if user is None else joined(plain, user, self.user_weight), self.ratios)
        pooled = mixture((self.weight, tempered(adapted, self.sharpening)), (1 - self.weight, unadapted))
        lost = ~values_in(pooled).any(axis=1)  # the others gave all to classes whose given prior is 0
        pooled[lost] = adapted[lost]
        return under_priors(pooled, self.corrections)

    def __call__(
        self, adapted: np.ndarray, plain: np.ndarray, user: np.ndarray | None, novelty: np.ndarray
    ) -> np.ndarray:
        """The final probabilities. Past a `novelty` of `LIMIT` a row fades towards the priors, but keeps its label."""
        pooled, kept = self.pooled(adapted, plain, user), np.clip((1 - novelty) / (1 - LIMIT), LEAST_KEPT, 1)
        if self.platt:
            return with_even_odds(self.platt.proba(pooled), kept, self.ratios > 0)
        return towards_priors(sharpened(pooled, self.priors, self.exponent), self.priors, self.kept * kept)

    def stored(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        """The arrays, by the names that a saved model has, and the rest for JSON."""
        arrays, members = self.plain.stored()
        numbers = {name: getattr(self, name) for name in _NUMBERS} | ({"map": asdict(self.platt)} if self.platt else {})
        priors = {
            "source_priors": self.source_priors,
            "prior_ratios": self.ratios,
            "prior_corrections": self.corrections,
        }
        return arrays | priors, numbers | {"members": members}

    @classmethod
    def from_stored(cls, arrays: dict[str, np.ndarray], described: dict[str, Any]) -> "Panel":
        plain, ratios = Ensemble.from_stored(arrays, described["members"]), arrays["prior_ratios"]
        numbers = {name: described[name] for name in _NUMBERS if name in described}
        platt = Calibration(**described["map"]) if "map" in described else None
        priors, corrections = (
            arrays.get(name, np.ones_like(ratios)) for name in ("source_priors", "prior_corrections")
        )
        return cls(plain, priors, ratios, corrections, **numbers, platt=platt)
