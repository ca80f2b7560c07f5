"""Whether a linear rule or the nearest rows label the source better: the rule of `base_estimator="auto"`."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from argda_scale.basics.domains import Domains
from argda_scale.basics.samples import Draws, sample_size
from argda_scale.blocks.readers import MemoryReader, Reader
from argda_scale.neighbors.links import link_rows
from argda_scale.neighbors.scan import scan_all
from argda_scale.preparation.features import unit_rows

_TRIAL_ROWS, _TRIAL_NEIGHBORS, _TRIAL_RIDGE = 2_000, 5, 0.003
_CLEAR_LEAD, _NOISY = 0.03, 0.15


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
    gram[np.diag_indices_from(gram)] += _TRIAL_RIDGE * np.trace(gram) or 1
    return linalg.inv(gram).astype(rows.dtype) @ rows.T


def nearest_rows(queries: np.ndarray, rows: np.ndarray, k: int = _TRIAL_NEIGHBORS) -> np.ndarray:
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
    sample = draws.sample("trial", domains.n_source, sample_size(max(rows.shape[1], domains.n_classes), _TRIAL_ROWS))
    return try_both(rows.take(sample), domains.labels[sample], unit)
