"""Plain classifiers of working-space rows, which are nothing but arrays once trained."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, optimize, special

from argda_scale.blocks.readers import MemoryReader
from argda_scale.blocks.sums import block_means
from argda_scale.neighbors.links import link_rows
from argda_scale.neighbors.scan import scan_all

LEADING_AXES = 64  # searches that every target row makes use only these, at a fraction of the cost
_VOTES = np.array([1.04, 1.03, 1.02, 1.01, 1], np.float32)  # a tie goes to the nearer rows
_STEPS = 100
_NEVER = -1e4  # the logit of a class without rows
_RIDGE = 0.1  # of the mean variance


@dataclass(frozen=True)
class Linear:
    weights: np.ndarray  # (rank + 1) × classes, with the intercepts last

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        # In float64, so that a row's batch does not show in float32.
        logits = rows.astype(np.float64) @ np.ascontiguousarray(self.weights[:-1]) + self.weights[-1]
        return special.softmax(logits, axis=1).astype(np.float32)


@dataclass(frozen=True)
class Neighbors:
    rows: np.ndarray  # on the leading axes
    labels: np.ndarray
    n_classes: int

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        weights = _VOTES[: len(self.rows)]
        voters = link_rows(scan_all(leading(rows), MemoryReader(self.rows), (0, len(self.rows)), len(weights)))
        votes = np.zeros((len(rows), self.n_classes), np.float32)
        for column, weight in zip(voters.T, weights / weights.sum(), strict=True):
            votes[np.arange(len(rows)), self.labels[column]] += weight
        return votes


Classifier = Linear | Neighbors


def leading(rows: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(rows[:, :LEADING_AXES])


def neighbors(rows: np.ndarray, labels: np.ndarray, n_classes: int) -> Neighbors:
    return Neighbors(leading(rows), labels, n_classes)


def logistic(scaling: np.ndarray, rows: np.ndarray, labels: np.ndarray, n_classes: int) -> Linear:
    """Softmax regression on `rows @ scaling`, with scikit-learn's penalty at C = 1.

    Written out because it then stays in float32, and a fit that stops early is no cause for a warning.
    """
    mean, each = rows.mean(axis=0), np.arange(len(rows))
    design = np.column_stack([(rows - mean) @ scaling.astype(np.float32), np.ones(len(rows), np.float32)])
    penalty = 2 if n_classes == 2 else 1  # two columns share what is one vector of weights

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat.reshape(-1, n_classes).astype(np.float32)
        logs = special.log_softmax(design @ weights, axis=1)
        value = penalty * np.square(weights[:-1], dtype=np.float64).sum() / 2 - logs[each, labels].sum(dtype=np.float64)
        errors = np.exp(np.maximum(logs, -40))  # denormal numbers would slow the product
        errors[each, labels] -= 1
        slope = design.T @ errors
        slope[:-1] += penalty * weights[:-1]
        return value / len(rows), slope.ravel().astype(np.float64) / len(rows)

    start, options = np.zeros(design.shape[1] * n_classes), {"maxiter": _STEPS, "maxcor": 5, "gtol": 1e-4}
    found = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options=options).x.reshape(-1, n_classes)
    weights = scaling @ found[:-1]
    return _linear(weights, found[-1] - mean @ weights, labels)


def discriminant(rows: np.ndarray, labels: np.ndarray, n_classes: int) -> Linear:
    """Linear discriminant analysis, whose cost hardly grows with the classes."""
    sizes, means = np.bincount(labels, minlength=n_classes), np.zeros((n_classes, rows.shape[1]), np.float32)
    means[sizes > 0] = block_means(rows, labels, n_classes)
    within = rows - means[labels]
    scatter = (within.T @ within).astype(np.float64) / len(rows)
    scatter[np.diag_indices_from(scatter)] += _RIDGE * rows.var(axis=0).mean() or 1
    weights = linalg.solve(scatter, means.T, assume_a="pos")
    return _linear(weights, np.log(np.maximum(sizes, 1)) - np.einsum("ij,ji->i", means, weights) / 2, labels)


def _linear(weights: np.ndarray, intercepts: np.ndarray, labels: np.ndarray) -> Linear:
    seen = np.bincount(labels, minlength=len(intercepts)) > 0
    return Linear(np.vstack([weights * seen, np.where(seen, intercepts, _NEVER)]))
