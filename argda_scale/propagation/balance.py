"""From class scores to probabilities and labels, with the class shares drawn towards the expected ones."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from argda_scale.basics.settings import Method
from argda_scale.blocks.layout import Span
from argda_scale.blocks.readers import Derived, Reader
from argda_scale.blocks.workspace import Workspace
from argda_scale.propagation.sample import spaced_rows

_FLOOR = 1e-12
_STEPS = 10
_SAMPLE_ROWS = 32_768


@dataclass(frozen=True)
class Decision:
    proba: Reader  # n_target × C, computed when read
    labels: np.ndarray
    moved: float  # the share of labels that balancing changed


def expected_shares(method: Method, source_labels: np.ndarray) -> np.ndarray:
    expected = np.bincount(source_labels) if method.class_prior is None else np.array(method.class_prior)
    return expected / expected.sum()


def decide(work: Workspace, scores: Reader, expected: np.ndarray, strength: float) -> Decision:
    """Fit one factor a class on a sample of the rows, and apply it to all."""
    rows, classes = scores.shape
    sample = shares(scores.take(spaced_rows(rows, classes, _SAMPLE_ROWS)))
    factors = class_factors(sample, expected, strength).astype(np.float32)
    moved = float(np.mean(sample.argmax(axis=1) != (sample * factors).argmax(axis=1)))
    labels = work.map(partial(_label, scores, factors, work.layout.tile), work.spans(rows, 4, 1))
    return Decision(Derived(scores, partial(_probabilities, factors), classes), np.concatenate(labels), moved)


def shares(scores: np.ndarray) -> np.ndarray:
    """Rows clipped at 0, scaled to sum to 1, and floored so that any class can still be raised."""
    clipped = np.maximum(scores, 0)
    clipped /= np.maximum(np.einsum("ij->i", clipped), np.finfo(np.float32).tiny)[:, None]
    return np.maximum(clipped, _FLOOR, out=clipped)


def class_factors(sample: np.ndarray, expected: np.ndarray, strength: float) -> np.ndarray:
    """u, after repeating u = (u · expected / column means of G) ^ strength, with G = shares · u by unit rows."""
    factors = np.ones(len(expected))
    if strength:
        sample = sample.astype(np.float64)
        for _ in range(_STEPS):
            # The column means of G are u times this, so u cancels, and an absent class gives no 0 / 0.
            factors = (expected / ((1 / (sample @ factors)) @ sample / len(sample))) ** strength
    return factors / factors.max()


def _probabilities(factors: np.ndarray, scores: np.ndarray) -> np.ndarray:
    weighted = shares(scores)
    weighted *= factors
    weighted /= np.einsum("ij->i", weighted)[:, None]
    return weighted


def _label(scores: Reader, factors: np.ndarray, tile: int, span: Span) -> np.ndarray:
    blocks = scores.blocks(*span, tile)
    return np.concatenate([_probabilities(factors, block).argmax(axis=1).astype(np.int32) for _, block in blocks])
