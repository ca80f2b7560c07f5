"""The fitted safeguard, which the target's rows and unseen ones both pass after the readout."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from argda_scale.basics.slates import added, are_slates, scaled, slots_in, values_in, with_values
from argda_scale.novelty.detector import LEAST_KEPT, Detector, with_even_odds
from argda_scale.safeguard.classifiers import Centres, Classifier, Linear, Neighbors
from argda_scale.safeguard.confidence import powered

_FLOOR = 1e-3  # neither side can rule a class out


def blend(adapted: np.ndarray, plain: np.ndarray, weight: float) -> np.ndarray:
    """The weighted geometric mean, whose rows do not yet sum to 1."""
    if not are_slates(adapted):
        return (adapted + _FLOOR) ** np.float32(weight) * (plain + _FLOOR) ** np.float32(1 - weight)
    # As logs above the floor's, a class that one slate lacks adds nothing.
    sides = (adapted, weight), (plain, 1 - weight)
    logs = added(*(with_values(side, say * np.log1p(values_in(side) / _FLOOR)) for side, say in sides))
    return with_values(logs, np.exp(values_in(logs)))


@dataclass(frozen=True)
class Guard:
    fallback: Classifier
    sharpening: float  # the power of the adapted probabilities before the blend
    weight: float  # theirs in it
    power: float  # of the blend
    allowed: np.ndarray  # False for a class whose given share is 0
    detector: Detector
    trust: float  # 1, or lower after a collapse

    def __call__(
        self, adapted: np.ndarray, plain: Callable[[], np.ndarray], rows: np.ndarray, lengths: np.ndarray
    ) -> np.ndarray:
        """The final probabilities, from the readout's, the fallback's, and the rows less their domains' offsets."""
        return self.detector.fade(self.blended(adapted, plain), rows, lengths, self.allowed)

    def blended(self, adapted: np.ndarray, plain: Callable[[], np.ndarray]) -> np.ndarray:
        """The same, before outliers are faded."""
        proba = powered(adapted, self.sharpening)
        if self.weight < 1:
            proba = scaled(blend(proba, plain(), self.weight), self.allowed)
            lost = ~values_in(proba).any(axis=1)  # a slate of the fallback's classes, which are all ruled out
            proba[lost] = adapted[lost]
        proba = powered(scaled(proba, self.allowed), self.power)
        return with_even_odds(proba, max(self.trust, LEAST_KEPT), self.allowed)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Saved models store these names."""
        fallback = self.fallback
        arrays = {
            "guard": np.array([self.sharpening, self.weight, self.power]),
            "guard_allowed": self.allowed,
            "guard_trust": np.array([self.trust]),
        }
        if isinstance(fallback, Linear):
            return arrays | {"baseline_weights": fallback.weights}
        if isinstance(fallback, Centres):
            return arrays | {"baseline_whitening": fallback.whitening, "baseline_centres": fallback.centres}
        return arrays | {"baseline_rows": fallback.rows, "baseline_classes": fallback.labels}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray], detector: Detector) -> "Guard":
        (sharpening, weight, power), allowed = arrays["guard"][:3].tolist(), arrays["guard_allowed"]
        slots = slots_in(arrays["kept_scores"])
        fallback: Classifier
        if "baseline_weights" in arrays:
            fallback = Linear(arrays["baseline_weights"])
        elif "baseline_centres" in arrays:
            fallback = Centres(arrays["baseline_whitening"], arrays["baseline_centres"], slots)
        else:
            fallback = Neighbors(arrays["baseline_rows"], arrays["baseline_classes"], len(allowed), slots)
        return cls(
            fallback, sharpening, weight, power, allowed, detector, *arrays.get("guard_trust", np.ones(1)).tolist()
        )
