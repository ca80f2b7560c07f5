"""Several domains on each side."""

import numpy as np
import pytest

from argda_scale import ARGDA, load
from argda_scale.errors import AdaptationWarning
from tests.blobs import blobs, even


def batches(labels, shift, seed=0, sources=1):
    """X, y, the ids and the target's truth: an even source, and a moved target domain for each of `labels`."""
    rng, parts = np.random.default_rng(seed), [even(900 // sources)] * sources + labels
    ids = np.repeat([*range(1, sources + 1), *range(-1, -len(labels) - 1, -1)], [len(part) for part in parts])
    X = np.vstack([blobs(part, rng, shift * (number >= sources or sources > 1)) for number, part in enumerate(parts)])
    y = np.concatenate(parts)
    return X, np.where(ids < 0, -1, y), ids, y[ids < 0]


@pytest.fixture(scope="module")
def four():
    X, y, ids, truth = batches([even(150)] * 4, 2.5)
    return X, y, ids, truth, ARGDA(standardize="domain").fit(X, y, sample_domain=ids)


def test_batches_that_are_far_apart_are_each_aligned(four):
    X, _, ids, truth, model = four
    assert np.mean(model.target_labels_ == truth) > 0.97
    assert np.mean(model.predict(X[ids < 0], sample_domain=ids[ids < 0]) == truth) > 0.97


def test_a_saved_model_knows_its_domains(four, tmp_path):
    X, _, ids, _, model = four
    model.save(tmp_path / "model")
    found = load(tmp_path / "model").predict_proba(X, sample_domain=ids)
    np.testing.assert_array_equal(found, model.predict_proba(X, sample_domain=ids))


def test_a_new_domain_is_the_pool_and_the_user_is_told(four):
    X, *_, model = four
    with pytest.warns(AdaptationWarning, match="no domain -9.*pooled"):
        new = model.predict_proba(X[-20:], sample_domain=-9)
    with pytest.warns(AdaptationWarning, match="4 target domains, and these rows name none"):
        np.testing.assert_array_equal(model.predict_proba(X[-20:]), new)


def test_one_id_a_side_is_the_fit_without_ids():
    X, y, ids, _ = batches([even(120)], 0.3)
    with_ids = ARGDA().fit(X, y, sample_domain=7 * ids)
    np.testing.assert_array_equal(with_ids.target_proba_, ARGDA().fit(X[:900], y[:900], X[900:]).target_proba_)


def test_two_hundred_small_domains_beat_their_pool():
    X, y, ids, truth = batches([even(18)] * 200, 1.0)
    accuracy = [
        np.mean(ARGDA(max_iter=2, tol=0.1).fit(X, y, sample_domain=each).target_labels_ == truth)
        for each in (ids, np.sign(ids))
    ]
    assert accuracy[0] > accuracy[1] + 0.03


def test_domains_of_one_row_borrow_from_the_pool():
    X, y, ids, truth = batches([np.array([label]) for label in even(120)], 0.0)
    model = ARGDA(max_iter=2).fit(X, y, sample_domain=ids)
    assert np.mean(model.target_labels_ == truth) > 0.95


def test_a_domain_keeps_class_priors_of_its_own():
    X, y, ids, truth = batches([np.full(100, 0), np.full(100, 1), 2 + np.arange(400) % 4], 0.27)
    assert np.mean(ARGDA().fit(X, y, sample_domain=ids).target_labels_ == truth) > 0.96


def test_the_result_is_the_same_on_disk_and_on_one_thread(spill_everything):
    X, y, ids, _ = batches([even(90)] * 3, 0.5, sources=3)
    in_ram = ARGDA(max_iter=2, standardize="domain").fit(X, y, sample_domain=ids)
    spill_everything()
    spilled = ARGDA(max_iter=2, standardize="domain", n_jobs=1).fit(X, y, sample_domain=ids)
    np.testing.assert_array_equal(spilled.target_proba_, in_ram.target_proba_)


def test_ids_of_rows_are_pooled_with_a_warning():
    X, y, ids, _ = batches([even(2100)], 0.0)
    with pytest.warns(AdaptationWarning, match="2,101 domains.*row ids"):
        ARGDA(max_iter=0).fit(X, y, sample_domain=np.where(ids < 0, -np.arange(len(ids)), 1))
