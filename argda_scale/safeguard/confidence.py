"""Turn blended scores into probabilities that mean what they say. No step here changes a row's order of classes."""

import numpy as np

CLASS_POWER, DOUBT = 0.11, 1.45
_LEAST_FAMILIAR = 1e-3  # above 0, so that the farthest row keeps its order


def powered(proba: np.ndarray, exponent: float) -> np.ndarray:
    """Each probability to this power, with rows scaled to sum to 1."""
    raised = (proba / proba.max(axis=1, keepdims=True)) ** np.float32(exponent)
    raised /= np.einsum("ij->i", raised)[:, None]
    return raised


def calibrating_power(
    n_classes: int, estimated: bool, agreement: float, class_power: float = CLASS_POWER, doubt: float = DOUBT
) -> float:
    """With many classes, much of a row's mass lies thinly on those that it is not, so the power is higher.

    With `estimated` shares nothing stops a whole cluster from confirming a wrong label. The less the adapted labels
    agree with the baseline's, the likelier that is, and the lower the power.
    """
    return float(n_classes**class_power * np.exp(-doubt * estimated * (1 - agreement)))


def faded(proba: np.ndarray, beyond: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """Mixed with even odds, by a bell curve in the deviations that a row lies `beyond` the usual ones."""
    familiar = np.maximum(np.exp(-np.square(beyond) / 8), _LEAST_FAMILIAR).astype(np.float32)[:, None]
    return familiar * proba + (1 - familiar) * (allowed / allowed.sum()).astype(np.float32)
