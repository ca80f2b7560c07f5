"""A generated task with several tiles and cells, for the tests of spilling, resuming and clusters."""

from functools import cache

import numpy as np

from argda_scale import ARGDA
from argda_scale.synthetic import Generator

SETTINGS = {"neighbors": "cells", "max_iter": 3, "tol": 0, "base_estimator": None}
X, Y = Generator(32, 5).rows("source", 0, 2_100)
TARGET, TRUTH = Generator(32, 5).rows("target", 0, 4_300)


def fit(X=X, y=Y, target=TARGET, **settings):
    return ARGDA(**(SETTINGS | settings)).fit(X, y, target)


@cache
def unbroken():
    """A fit in RAM on one thread. Ask for it before forcing a spill."""
    model = fit(n_jobs=1)
    assert isinstance(model.target_proba_, np.ndarray)
    return model


def assert_identical(model, expected):
    np.testing.assert_array_equal(model.target_labels_[:], expected.target_labels_[:])
    np.testing.assert_array_equal(model.target_proba_[:], expected.target_proba_[:])
    assert [record["changed"] for record in model.history_] == [record["changed"] for record in expected.history_]
