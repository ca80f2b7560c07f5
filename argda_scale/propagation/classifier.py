"""A classifier for the first guess, trained on a bounded sample of the source, and the rule for when to use one."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import linalg
from sklearn.base import clone

from argda_scale.basics.settings import Method
from argda_scale.blocks.layout import SAMPLE_VALUES
from argda_scale.blocks.readers import MemoryReader, Reader
from argda_scale.blocks.workspace import Workspace
from argda_scale.errors import InputError
from argda_scale.neighbors.links import link_rows
from argda_scale.neighbors.scan import scan_all
from argda_scale.preparation.features import unit_rows
from argda_scale.propagation.sample import SAMPLE_ROWS, with_every_class

LINEAR_ALPHA = 0.8  # where neighbours often differ in class, a long reach only blurs the guess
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


def nearest_rows(queries: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The numbers of each query's few nearest rows. A row is not its own neighbour."""
    own = np.arange(len(rows), dtype=np.int32) if queries is rows else None
    k = max(1, min(_TRIAL_NEIGHBORS, len(rows) - 1))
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


def settle_base(work: Workspace, rows: Reader, source_labels: np.ndarray, unit: bool) -> Method:
    """The method with "auto" decided, on the source's `rows` in the working space."""
    method, layout = work.method, work.layout
    if method.base_estimator == "auto":
        size = min(_TRIAL_ROWS, SAMPLE_VALUES // max(rows.shape[1], layout.n_classes))
        sample = work.sample("trial", layout.n_source, size)
        linear = try_both(rows.take(sample), source_labels[sample], unit).favours_linear
        method = replace(method, base_estimator="linear" if linear else None)
    if method.base_estimator == "linear":
        method = replace(method, alpha=method.alpha or LINEAR_ALPHA)
    return method


def train(work: Workspace, rows: Reader, source_labels: np.ndarray) -> Any:
    """A copy of `base_estimator`, fitted on embedded source rows of every class."""
    base, size = work.method.base_estimator, SAMPLE_VALUES // max(rows.shape[1], work.layout.n_classes)
    sample = with_every_class(work, "classifier", source_labels, min(SAMPLE_ROWS, size))
    embedded = rows.take(sample).astype(np.float64)
    if base == "linear":
        from sklearn.linear_model import LogisticRegression  # late, since most fits never need it

        # The penalty is for rows of unit length.
        base = LogisticRegression(C=3 / (np.square(embedded).sum(axis=1).mean() or 1), tol=1e-5, max_iter=2_000)
    classifier = clone(base)
    unseeded = [name for name, value in classifier.get_params().items() if "random_state" in name and value is None]
    classifier.set_params(**dict.fromkeys(unseeded, int(work.rng("classifier").integers(2**31))))
    try:
        classifier.fit(embedded, source_labels[sample])
    except ValueError as error:
        raise InputError(f"base_estimator cannot be fitted on the embedding ({error}); choose another.") from error
    return classifier


def class_probabilities(classifier: Any, rows: np.ndarray) -> np.ndarray:
    """Its probabilities or, if it has none, its answers as one-hot rows."""
    if hasattr(classifier, "predict_proba"):
        return classifier.predict_proba(rows).astype(np.float32)
    return (classifier.predict(rows)[:, None] == classifier.classes_).astype(np.float32)
