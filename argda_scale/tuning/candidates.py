"""The settings that are tried."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from argda_scale.estimator import ARGDA

_SCALINGS = {None: "", "joint": ", standardised jointly", "domain": ", standardised by domain"}
_LINEAR = {"base_estimator": "linear", "propagate": False}
# A ridge that outweighs every other term leaves the working space as it is.
_UNADAPTED = {"regularization": 1e6, "max_iter": 0, "propagate": False, "balance": 0.0, "safeguard": False}


@dataclass(frozen=True)
class Candidate:
    name: str
    settings: dict[str, Any]  # the changes to the model
    adapts: bool = True


UNBALANCED = Candidate("ARG-DA without class balance", {"balance": 0.0})


def candidates(model: ARGDA, linear: bool, balanced: bool, source_labels: np.ndarray) -> list[Candidate]:
    """The rivals of `model`, whose own fit made a `linear` first guess or not, and was `balanced` or not.

    A setting that is not at its default was the user's choice, and no candidate changes it.
    """
    unadapted = _UNADAPTED | {"n_components": model.max_rank}
    found = [Candidate(f"ARG-DA{text}", {"standardize": scaling}) for scaling, text in _SCALINGS.items() if scaling]
    for scaling, text in _SCALINGS.items():
        scaled = {"standardize": scaling} if scaling else {}
        found += [
            Candidate(f"a linear classifier in the embedding{text}", _LINEAR | scaled),
            Candidate(f"logistic regression without adaptation{text}", _LINEAR | unadapted | scaled, adapts=False),
        ]
    nearest = unadapted | {"base_estimator": None, "n_votes": 1}
    found.append(Candidate("the nearest neighbour without adaptation", nearest, adapts=False))
    if linear:
        found.append(Candidate("ARG-DA with the neighbours' votes", {"base_estimator": None}))
    decides = isinstance(model.class_prior, str)  # then each fit tries the shares, on better evidence than the scores
    if balanced and not decides:
        found.append(UNBALANCED)
    elif model.balance and not decides:
        shares = [float(f"{share:.3g}") for share in np.bincount(source_labels) / len(source_labels)]
        found.append(Candidate("ARG-DA balanced to the source's class shares", {"class_prior": shares}))
    defaults = ARGDA().get_params()
    fixed = {name: value for name, value in model.get_params(deep=False).items() if _differs(value, defaults[name])}
    return [each for each in found if not any(_differs(fixed.get(key, new), new) for key, new in each.settings.items())]


def _differs(value: Any, other: Any) -> bool:
    return not np.array_equal(np.asarray(value, object), np.asarray(other, object))
