"""Softmax regression, for the linear first guess and for the panel. Its objective is scikit-learn's, at C = 1.

Written out because it stays in the rows' precision, is preconditioned, and may stop early without a warning.
"""

from dataclasses import dataclass

import numpy as np

NEVER = -1e4  # the logit of a class without rows
_STEPS = 100  # of L-BFGS
_CURVATURE = 0.03  # of a row's loss in a logit, as it usually is near the optimum


def softmax(logits: np.ndarray) -> np.ndarray:
    odds = np.array(logits.T, order="C")  # by class, since NumPy is slow along short rows
    np.exp(np.subtract(odds, odds.max(axis=0), out=odds), out=odds)
    return (odds / odds.sum(axis=0)).T.astype(np.float32, order="C")


@dataclass(frozen=True)
class Linear:
    weights: np.ndarray  # (columns + 1) × classes, with the intercepts last

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        # In float64, so that a row's batch does not show in float32.
        return softmax(rows.astype(np.float64) @ np.ascontiguousarray(self.weights[:-1]) + self.weights[-1])


def fit_logistic(
    rows: np.ndarray, labels: np.ndarray, weights: np.ndarray, n_classes: int, scale: np.ndarray | float, tol: float
) -> Linear:
    """The penalty is that of a fit on the rows times `scale`."""
    from scipy import optimize  # late, as a loaded model predicts without SciPy

    mean, each, total = rows.mean(axis=0), np.arange(len(rows)), weights.sum(dtype=np.float64)
    design = np.ones((len(rows), rows.shape[1] + 1), rows.dtype)
    np.subtract(rows, mean, out=design[:, :-1])
    design[:, :-1] *= scale
    penalty = 2 if n_classes == 2 else 1  # two columns share what is one vector of weights
    preconditioner = _preconditioner(design, penalty)

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        slopes = flat.reshape(n_classes, -1).astype(rows.dtype) @ preconditioner
        logits = np.ascontiguousarray((design @ slopes.T).T)  # by class, since NumPy is slow along short rows
        logits -= logits.max(axis=0)
        errors = np.exp(np.maximum(logits, -40))  # denormal numbers would slow the product
        sums = errors.sum(axis=0)
        value = (np.log(sums) - logits[labels, each]).astype(np.float64) @ weights
        errors *= weights / sums
        errors[labels, each] -= weights
        gradient = errors @ design
        gradient[:, :-1] += penalty * slopes[:, :-1]
        value += penalty * np.square(slopes[:, :-1], dtype=np.float64).sum() / 2
        return value / total, (gradient @ preconditioner.T).ravel().astype(np.float64) / total

    start, options = np.zeros(n_classes * design.shape[1]), {"maxiter": _STEPS, "maxcor": 5, "gtol": tol, "ftol": 1e-7}
    found = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options=options).x
    found = (found.reshape(n_classes, -1) @ preconditioner).T
    slopes, seen = np.reshape(scale, (-1, 1)) * found[:-1], np.bincount(labels, minlength=n_classes) > 0
    return Linear(np.vstack([slopes * seen, np.where(seen, found[-1] - mean @ slopes, NEVER)]))


def _preconditioner(design: np.ndarray, penalty: float) -> np.ndarray:
    """The inverse root of the Hessian of the mean loss, were every row's curvature the usual one."""
    from scipy import linalg

    hessian = _CURVATURE * (design.T @ design)
    hessian[np.diag_indices_from(hessian)] += penalty + 1e-5 * hessian.trace()  # the latter is over the rounding
    factor = linalg.cholesky(hessian / len(design), lower=True, overwrite_a=True)
    return linalg.solve_triangular(factor, np.eye(len(factor), dtype=design.dtype), lower=True, overwrite_b=True)
