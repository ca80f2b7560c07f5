"""Turn blended scores into probabilities that mean what they say. No step here changes a row's order of classes."""

import numpy as np

from argda_scale.basics.slates import normalised, values_in, with_values

CLASS_POWER, DOUBT = 0.2, 0.85


def powered(proba: np.ndarray, exponent: float) -> np.ndarray:
    """Each probability to this power, with rows scaled to sum to 1."""
    values = values_in(proba)
    return normalised(with_values(proba, (values / values.max(axis=1, keepdims=True)) ** np.float32(exponent)))


def calibrating_power(
    n_classes: int, estimated: bool, agreement: float, class_power: float = CLASS_POWER, doubt: float = DOUBT
) -> float:
    """With many classes, much of a row's mass lies thinly on those that it is not, so the power is higher.

    The less the adapted labels agree with the baseline's, the likelier a whole cluster has confirmed a wrong label, and
    the lower the power. That counts twice with `estimated` shares, which do nothing to stop it.
    """
    return float(n_classes**class_power * np.exp(-doubt * (1 + estimated) * (1 - agreement)))
