"""The first guess, Y0: each target row's class scores before they spread over the graph. Which guesser makes it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg

from argda_scale.class_scores import slots_for
from argda_scale.domains import Domains
from argda_scale.execution.estimates import MB, Sizing
from argda_scale.execution.samples import Draws, sample_size
from argda_scale.io.readers import MemoryReader, Reader
from argda_scale.method.labelling.guessers import Guess, Question, by_classifier, by_logistic_regression, by_votes
from argda_scale.neighbors.links import link_rows
from argda_scale.neighbors.scan import scan_all
from argda_scale.preprocessing.features import unit_rows

GUESSES: dict[str, Callable[[Question], Guess]] = {
    "neighbors": by_votes,
    "linear": by_logistic_regression,
}
_COMPARED_ROWS, _NEIGHBORS, _RIDGE = 2_000, 5, 0.003
_CLEAR_LEAD, _NOISY = 0.03, 0.15


def guessing_bytes(sizing: Sizing) -> int:
    """Tiles of scores, a sample of the embedding, and scikit-learn's linear models."""
    return (
        sizing.tiles(sizing.layout.score_values, 8 if slots_for(sizing.layout.n_classes) else 4)
        + sizing.sampled(sizing.layout.components, 44)
        + 10 * MB
    )


def choose_guess(base_estimator: Any, draws: Draws, domains: Domains, rows: Reader, unit: bool) -> str:
    """The name of the first guess. "auto" is decided on the source's `rows` in the PCA space."""
    if base_estimator == "auto" and not slots_for(domains.n_classes):  # a sample has too few rows of so many classes
        return "linear" if compare_on_source(draws, domains, rows, unit).favours_linear else "neighbors"
    if base_estimator in (None, "paper", "auto"):
        return "neighbors"
    return base_estimator if isinstance(base_estimator, str) else type(base_estimator).__name__


def first_guess(name: str, question: Question) -> Guess:
    """A name that is not listed is that of the user's classifier."""
    return GUESSES.get(name, by_classifier)(question)


@dataclass(frozen=True)
class Comparison:
    """Leave-one-out accuracies on the source."""

    linear: float
    neighbors: float
    standard_error: float  # of their difference
    chance: float  # of always answering the commonest class

    @property
    def favours_linear(self) -> bool:
        """Whether neighbours are clearly worse, and on classes that overlap.

        Classes that a linear rule nearly separates become tight clusters in the embedding, and there
        neighbours do better however they did before it.
        """
        lead = self.linear - self.neighbors
        return lead >= max(_CLEAR_LEAD, 2 * self.standard_error) and 1 - self.linear > _NOISY * (1 - self.chance)


def ridge_smoother(rows: np.ndarray) -> np.ndarray:
    """The matrix that takes targets to the ridge weights of centred `rows`: features × rows."""
    gram = (rows.T @ rows).astype(np.float64)
    gram[np.diag_indices_from(gram)] += _RIDGE * np.trace(gram) or 1
    return linalg.inv(gram).astype(rows.dtype) @ rows.T


def nearest_rows(queries: np.ndarray, rows: np.ndarray, k: int = _NEIGHBORS) -> np.ndarray:
    """The numbers of each query's few nearest rows. A row is not its own neighbour."""
    own = np.arange(len(rows), dtype=np.int32) if queries is rows else None
    k = max(1, min(k, len(rows) - 1))
    return link_rows(scan_all(queries, MemoryReader(rows), (0, len(rows)), k, own))


def majority(neighbor_labels: np.ndarray) -> np.ndarray:
    """The commonest label in each row. A tie goes to the nearest neighbour."""
    support = (neighbor_labels[:, :, None] == neighbor_labels[:, None, :]).sum(axis=2)
    return neighbor_labels[np.arange(len(support)), support.argmax(axis=1)]


def try_both(rows: np.ndarray, labels: np.ndarray, unit: bool) -> Comparison:
    """Ridge regression against a vote of the nearest rows, both in closed form."""
    centred, one_hot = rows - rows.mean(axis=0), np.eye(labels.max() + 1, dtype=np.float32)[labels]
    smoother = ridge_smoother(centred)
    leverage = np.einsum("ij,ji->i", centred, smoother) + 1 / len(rows)
    residual = one_hot - one_hot.mean(axis=0) - centred @ (smoother @ one_hot)
    linear = (one_hot - residual / np.maximum(1 - leverage, 1e-6)[:, None]).argmax(axis=1) == labels
    searched = unit_rows(rows.copy()) if unit else rows
    neighbors = majority(labels[nearest_rows(searched, searched)]) == labels
    standard_error = np.sqrt(np.sum(linear != neighbors)) / len(rows)
    return Comparison(*map(float, (linear.mean(), neighbors.mean(), standard_error, one_hot.mean(axis=0).max())))


def compare_on_source(draws: Draws, domains: Domains, rows: Reader, unit: bool) -> Comparison:
    sample = draws.sample("trial", domains.n_source, sample_size(max(rows.shape[1], domains.n_classes), _COMPARED_ROWS))
    return try_both(rows.take(sample), domains.labels[sample], unit)
