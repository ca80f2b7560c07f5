"""Many duplicates of a target row."""

import numpy as np
import pytest

from argda_scale import ARGDA
from argda_scale.method import labeller
from tests.blobs import blobs, even

RNG = np.random.default_rng(0)
X, Y, TARGET = blobs(even(900), RNG), even(900), blobs(even(600), RNG, 0.27)


@pytest.fixture
def graph_rows(monkeypatch):
    seen, build = [], labeller.build_graph
    monkeypatch.setattr(labeller, "build_graph", lambda *given: seen.append(len(given[2])) or build(*given))
    return seen


@pytest.mark.parametrize("copied", [TARGET[:1], TARGET[:2], np.zeros((1, 30))], ids=["one row", "two rows", "zeros"])
@pytest.mark.filterwarnings("ignore:33% of the target rows are unlike")
def test_the_other_rows_keep_their_labels_and_the_copies_share_one(copied, graph_rows):
    clean, order, rounds = ARGDA().fit(X, Y, TARGET), RNG.permutation(600 + 300 * len(copied)), []
    target = np.vstack([TARGET, np.repeat(copied, 300, axis=0)])[order]
    model = ARGDA(callback=lambda _, labels: rounds.append(labels)).fit(X, Y, target)
    labels, proba = (each[np.argsort(order)] for each in (model.target_labels_, model.target_proba_))
    assert np.mean(labels[:600] == clean.target_labels_) >= 0.99
    assert np.ptp(proba[600:900], axis=0).max() < 1e-4 and len(set(labels[600:900])) == 1
    assert labels[600] == labels[0] or not copied.any()
    assert len(rounds[-1]) == len(target)
    assert graph_rows[-1] <= 1501


def test_known_rows_domains_and_spilling_go_with_a_set_of_duplicates(spill_everything):
    rows, labels = np.vstack([X, TARGET[[0] * 300], TARGET]), np.r_[Y, np.full(900, -1)]
    given = {"sample_domain": np.repeat([1, -1, -2], [900, 600, 300]), "known": {7: 5, 899: 2}}
    in_ram = ARGDA(max_iter=1).fit(rows, labels, **given)
    assert in_ram.target_labels_[[7, 899]].tolist() == [5, 2]
    spill_everything()
    np.testing.assert_array_equal(ARGDA(max_iter=1).fit(rows, labels, **given).target_proba_, in_ram.target_proba_)


def test_data_that_repeats_throughout_keeps_every_row(graph_rows):
    source, target = (RNG.random((600, 4)) < np.where(even(600) % 2, 0.8, 0.2)[:, None] for _ in range(2))
    model = ARGDA(max_iter=0).fit(source, even(600) % 2, target)
    assert model.target_proba_[~target.any(axis=1), 0].min() > 0.8  # a row of all noes is usual here
    assert graph_rows[-1] == 1200
