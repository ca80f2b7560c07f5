"""What the supported versions of SciPy and scikit-learn spell differently, and the warning that needs the latter."""

import inspect
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from scipy.sparse.linalg import eigsh
from sklearn.exceptions import ConvergenceWarning

from argda_scale.errors import NotedWarning


class ShortfallWarning(NotedWarning, ConvergenceWarning):
    """scikit-learn's `ConvergenceWarning`, for the record and the report as well."""


def lanczos_start(rng: np.random.Generator, size: int) -> dict[str, Any]:
    """What makes `eigsh` repeatable. `rng`, from SciPy 1.17, seeds its restarts as well as its first vector."""
    return {"rng": rng} if "rng" in inspect.signature(eigsh).parameters else {"v0": rng.uniform(-1, 1, size)}


def logistic_regression(inverse_penalty: float, **options: Any) -> Any:
    """A `LogisticRegression` with this `C`, which scikit-learn 1.10 takes as `alpha` = 1 / C."""
    from sklearn.linear_model import LogisticRegression  # late, since most fits never need it

    if "alpha" in inspect.signature(LogisticRegression).parameters:
        return LogisticRegression(alpha=1 / inverse_penalty, **options)
    return LogisticRegression(C=inverse_penalty, **options)


@contextmanager
def old_solver_options() -> Iterator[None]:
    """scikit-learn 1.6 gives L-BFGS an option that SciPy has deprecated, which a user can do nothing about."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "scipy.optimize: The `disp` and `iprint` options", DeprecationWarning)
        yield
