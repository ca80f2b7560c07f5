"""The last step, from class scores to probabilities. A fit sets it, and the target and unseen rows both pass it."""

from dataclasses import dataclass

import numpy as np

_FLOOR = 1e-12


def shares(scores: np.ndarray) -> np.ndarray:
    """Rows clipped at 0, scaled to sum to 1, and floored so that any class can still be raised."""
    clipped = np.maximum(scores, 0)
    clipped /= np.maximum(np.einsum("ij->i", clipped), np.finfo(np.float32).tiny)[:, None]
    return np.maximum(clipped, _FLOOR, out=clipped)


@dataclass(frozen=True)
class Readout:
    factors: np.ndarray  # one for each class, float32

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        weighted = shares(scores)
        weighted *= self.factors
        weighted /= np.einsum("ij->i", weighted)[:, None]
        return weighted
