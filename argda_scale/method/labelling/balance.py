"""Fit the readout that draws the target's class priors towards the expected ones."""

from dataclasses import dataclass

import numpy as np

from argda_scale.class_scores import as_matrix, best_class, class_sums, scaled, slots_for
from argda_scale.execution import samples
from argda_scale.execution.plan import Sizing
from argda_scale.execution.samples import SAMPLE_VALUES, spaced_rows
from argda_scale.io.readers import cut
from argda_scale.method.labelling.readout import Readout, proportions

_STEPS = 10
_ROWS_A_CLASS = 32
_FOLLOWING = 0.375
_TINY = 1e-100


@dataclass(frozen=True)
class Balanced:
    readout: Readout
    labels: np.ndarray
    moved: float  # the share of labels that balancing changed


def sample_places(rows: int, n_classes: int) -> np.ndarray:
    """The rows that the factors are fitted on."""
    if slots_for(n_classes):
        count = _top_k_sampled(rows, n_classes)
        return np.arange(count) * rows // count
    return spaced_rows(rows, n_classes, samples.LARGE_SAMPLE_ROWS)


def _top_k_sampled(rows: int, n_classes: int) -> int:
    return min(rows, max(samples.LARGE_SAMPLE_ROWS, _ROWS_A_CLASS * n_classes))


def balancing_bytes(sizing: Sizing) -> int:
    rows, classes = sizing.layout.n_target, sizing.layout.n_classes
    slots = slots_for(classes)
    sample = 36 * slots * _top_k_sampled(rows, classes) if slots else 20 * min(SAMPLE_VALUES, rows * classes)
    return sample + 2 * SAMPLE_VALUES


def balance(scores: np.ndarray, expected: np.ndarray, strength: float, rejected: np.ndarray | None = None) -> Balanced:
    """Fit one factor a class on a sample of the rows that are not `rejected`, and apply it to all."""
    sample = _sample(scores, len(expected), rejected)
    return _applied(scores, sample, class_factors(sample, expected, strength) * (expected > 0))


def follow(scores: np.ndarray, source_priors: np.ndarray, strength: float, rejected: np.ndarray | None) -> Balanced:
    """The reverse, for a target with priors of its own: the scores come from the source, and lean to the source's.

    Bayes' rule would multiply by the whole ratio of the priors. A shift skews them too, so only a root is used.
    """
    sample = _sample(scores, len(source_priors), rejected)
    factors = (class_sums(sample, len(source_priors)) / len(sample) / source_priors) ** (_FOLLOWING * strength)
    return _applied(scores, sample, factors / factors.max())


def _sample(scores: np.ndarray, n_classes: int, rejected: np.ndarray | None) -> np.ndarray:
    places = sample_places(len(scores), n_classes)
    return proportions(scores[places if rejected is None else places[~rejected[places]]])


def _applied(scores: np.ndarray, sample: np.ndarray, factors: np.ndarray) -> Balanced:
    readout = Readout(factors.astype(np.float32))
    moved = float(np.mean(best_class(sample) != best_class(scaled(sample, readout.factors))))
    return Balanced(readout, best_classes(scores, readout), moved)


def class_factors(sample: np.ndarray, expected: np.ndarray, strength: float) -> np.ndarray:
    """u, after repeating u = (u · expected / column means of G) ^ strength, with G = sample · u by unit rows."""
    factors = np.ones(len(expected))
    if strength:
        matrix = as_matrix(sample, len(expected)).astype(np.float64)
        for _ in range(_STEPS):
            # The column means of G are u times this, so u cancels, and an absent class gives no 0 / 0.
            means = (1 / np.maximum(matrix @ factors, _TINY)) @ matrix / len(sample)
            factors = (expected / np.where(means > 0, means, 1 / len(sample))) ** strength
    return factors / factors.max()


def best_classes(scores: np.ndarray, readout: Readout) -> np.ndarray:
    spans = cut(0, len(scores), SAMPLE_VALUES // 8 // scores.shape[1])
    return np.concatenate([best_class(readout(scores[start:stop])) for start, stop in spans])
