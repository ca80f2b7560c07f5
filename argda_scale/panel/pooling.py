"""The fitted panel. The target's rows and unseen ones both pass it, after ARG-DA's readout."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from argda_scale.class_scores import normalised, scaled, values_in, with_values
from argda_scale.panel.calibration import Calibration
from argda_scale.panel.classifiers import Ensemble, mixture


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


@dataclass(frozen=True)
class Panel:
    """The weighted mean of its members' probabilities, calibrated."""

    plain: Ensemble
    ratios: np.ndarray  # of the target's class priors to the source's, as far as the other members are corrected
    sharpening: float  # the power that undoes what propagation's α flattens
    weight: float  # of ARG-DA against the members that do not adapt
    user_weight: float  # of the user's own model among those, where it is given
    calibration: Calibration

    @property
    def allowed(self) -> np.ndarray:
        return self.ratios > 0

    def pooled(self, adapted: np.ndarray, plain: np.ndarray, user: np.ndarray | None = None) -> np.ndarray:
        """From the probabilities of ARG-DA, of `self.plain` and of the user's model, before calibration."""
        unadapted = under_priors(plain if user is None else joined(plain, user, self.user_weight), self.ratios)
        pooled = mixture((self.weight, tempered(adapted, self.sharpening)), (1 - self.weight, unadapted))
        lost = ~values_in(pooled).any(axis=1)  # the others gave all to classes whose given prior is 0
        pooled[lost] = adapted[lost]
        return normalised(pooled)

    def __call__(self, adapted: np.ndarray, plain: np.ndarray, user: np.ndarray | None = None) -> np.ndarray:
        return self.calibration.proba(self.pooled(adapted, plain, user))

    def stored(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        """The arrays, by the names that a saved model has, and the rest for JSON."""
        arrays, members = self.plain.stored()
        numbers = {name: getattr(self, name) for name in ("sharpening", "weight", "user_weight")}
        return arrays | {"prior_ratios": self.ratios}, numbers | {"members": members, "map": asdict(self.calibration)}

    @classmethod
    def from_stored(cls, arrays: dict[str, np.ndarray], described: dict[str, Any]) -> "Panel":
        sharpening, weight, user_weight = (described[name] for name in ("sharpening", "weight", "user_weight"))
        plain = Ensemble.from_stored(arrays, described["members"])
        return cls(plain, arrays["prior_ratios"], sharpening, weight, user_weight, Calibration(**described["map"]))
