"""Known labels that are on the wrong rows."""

import warnings

import numpy as np
import pytest

from argda_scale.errors import DoubtWarning, InputError
from argda_scale.panel.core_fit import check_known_rows

N = 3000


def classifier(truth, accuracy, confidence, rng):
    """Right as often as `accuracy`, which like `confidence` may differ from row to row."""
    n_classes = truth.max() + 1
    said = np.where(rng.random(N) < accuracy, truth, (truth + rng.integers(1, n_classes, N)) % n_classes)
    confidence = np.broadcast_to(confidence, N)[:, None]
    return np.where(np.eye(n_classes, dtype=bool)[said], confidence, (1 - confidence) / (n_classes - 1)).__getitem__


def drawn(rng, size):
    return np.sort(rng.choice(np.arange(2, N - 2), size, replace=False))


@pytest.mark.parametrize(("n_classes", "size"), [(2, 100), (4, 30), (10, 20), (10, 1500)])
@pytest.mark.parametrize(("offset", "words"), [(1, "count from 1"), (2, "line numbers"), (-1, r"with \+1")])
def test_labels_that_fit_one_row_over_are_refused(n_classes, size, offset, words):
    rng = np.random.default_rng(0)
    truth, rows = rng.integers(n_classes, size=N), drawn(rng, size)
    with pytest.raises(InputError, match=words):
        check_known_rows(rows + offset, truth[rows], N, classifier(truth, 0.9, 0.9, rng))


def test_labels_that_fit_no_row_are_doubted():
    rng = np.random.default_rng(0)
    truth, rows = rng.integers(5, size=N), drawn(rng, 100)
    with pytest.warns(DoubtWarning, match="by chance"):
        check_known_rows(rows, rng.permutation(truth)[rows], N, classifier(truth, 0.8, 0.85, rng))


@pytest.mark.parametrize("order", [np.sort, np.asarray], ids=["sorted by class", "shuffled"])
@pytest.mark.parametrize("size", [0, 1, 20, 100])
def test_right_labels_of_rows_that_are_a_toss_up_seldom_raise_anything(order, size):
    rng = np.random.default_rng(0)
    with warnings.catch_warnings(record=True, action="always") as raised:
        for _ in range(100):
            truth, rows = order(rng.integers(2, size=N)), drawn(rng, size)
            sure = np.where(np.isin(np.arange(N), rows), 0.52, 0.9)
            check_known_rows(rows, truth[rows], N, classifier(truth, sure, sure, rng))
    assert len(raised) <= 3
