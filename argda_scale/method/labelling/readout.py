"""The last step, from class scores to probabilities. A fit sets it, and the target and unseen rows both pass it."""

from dataclasses import dataclass

import numpy as np

from argda_scale.class_scores import is_top_k, normalised, one_hot, scaled, values_in, with_values

_FLOOR = 1e-12


def proportions(scores: np.ndarray) -> np.ndarray:
    """Rows clipped at 0, scaled to sum to 1, and floored so that any class can still be raised."""
    clipped = normalised(np.maximum(values_in(scores), 0))
    return with_values(scores, np.maximum(clipped, _FLOOR, out=clipped))


def domain_scaled(scores: np.ndarray, factors: np.ndarray | None, domain: np.ndarray | int) -> np.ndarray:
    """Scores times the factors of their row's domain, which give each domain class priors of its own."""
    return scores if factors is None else scaled(proportions(scores), factors, np.broadcast_to(domain, len(scores)))


@dataclass(frozen=True)
class Readout:
    factors: np.ndarray  # one for each class, float32

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        weighted = scaled(proportions(scores), self.factors)
        if is_top_k(weighted):  # a row's top k may hold only classes that are ruled out
            lost = ~values_in(weighted).any(axis=1)
            weighted[lost] = one_hot(np.array([self.factors.argmax()]), weighted)
        return normalised(weighted)
