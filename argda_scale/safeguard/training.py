"""Train the plain classifiers."""

import numpy as np
from scipy import linalg, optimize, special

from argda_scale.basics.slates import slots_for
from argda_scale.safeguard.classifiers import Centres, Linear, Neighbors, leading

_STEPS = 100
_NEVER = -1e4  # the logit of a class without rows
_RIDGE = 0.1  # of the mean variance


def neighbors(rows: np.ndarray, labels: np.ndarray, n_classes: int) -> Neighbors:
    return Neighbors(leading(rows), labels, n_classes, slots_for(n_classes))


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


def discriminant(means: np.ndarray, sizes: np.ndarray, moments: np.ndarray) -> Centres:
    """From the classes' means and sizes, and their rows' mean outer product."""
    shares, rank = sizes / sizes.sum(), len(moments)
    scatter = moments - (means.T * shares) @ means
    variance = np.trace(moments) - np.square(shares @ means).sum()
    values, vectors = linalg.eigh(scatter)
    whitening = vectors / np.sqrt(np.maximum(values, 0) + (_RIDGE * variance / rank if variance > 0 else 1))
    rarity = np.where(sizes > 0, np.log(sizes.max() / np.maximum(sizes, 1)), -_NEVER)
    centres = np.column_stack([means @ whitening, np.sqrt(2 * rarity)])
    return Centres(np.column_stack([whitening, np.zeros(rank)]), centres.astype(np.float32), slots_for(len(means)))


def _linear(weights: np.ndarray, intercepts: np.ndarray, labels: np.ndarray) -> Linear:
    seen = np.bincount(labels, minlength=len(intercepts)) > 0
    return Linear(np.vstack([weights * seen, np.where(seen, intercepts, _NEVER)]))
