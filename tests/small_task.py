"""The small two-domain task that the tests of the Python API share."""

import warnings
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from argda_scale import ARGDA
from argda_scale.errors import AdaptationWarning

UNGUARDED = {"safeguard": False, "class_prior": None}  # the rounds alone, on the source's class priors


class Task(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    target: np.ndarray
    truth: np.ndarray


def small_task(n_source=60, n_target=60, n_features=6, n_classes=3, noise=0.6, seed=0):
    """Gaussian classes that take turns, and a target that is stretched and shifted."""
    rng = np.random.default_rng(seed)
    centres = 2 * rng.standard_normal((n_classes, n_features))
    stretch, shift = rng.uniform(0.8, 1.2, n_features), 0.5 * rng.standard_normal(n_features)
    y, truth = np.arange(n_source) % n_classes, np.arange(n_target) % n_classes
    X, target = (centres[c] + noise * rng.standard_normal((len(c), n_features)) for c in (y, truth))
    return Task(X, y, target * stretch + shift, truth)


def topical_task(rows=500, n_features=40):
    """Two classes that overlap along one weak direction, in topics that cluster the rows and say nothing of class."""
    rng = np.random.default_rng(0)
    topics, truth = 2 * rng.standard_normal((12, n_features)), np.arange(rows) % 2
    X, target = (
        topics[rng.integers(12, size=rows)] + rng.standard_normal((rows, n_features)) + 0.3 * truth[:, None] + shift
        for shift in (0, 0.1)
    )
    return Task(X, truth, target, truth)


def fit(X, y, target, **settings):
    """A fit that must raise no warning."""
    return ARGDA(**settings).fit(X, y, X_target=target)


def fit_despite_doubts(X, y, target, **settings):
    """A fit of data so odd that it may be doubted. Its solvers must still converge."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", AdaptationWarning)
        warnings.simplefilter("error", ConvergenceWarning)
        return fit(X, y, target, **settings)


def assert_probabilities(proba):
    proba = np.asarray(proba)
    assert proba.dtype.kind == "f"
    assert (proba >= 0).all()
    np.testing.assert_allclose(proba.sum(axis=1), 1, atol=1e-5)
