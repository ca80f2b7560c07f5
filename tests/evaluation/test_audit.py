"""The audit's sample and its interval."""

import pickle

import numpy as np
import pytest
from scipy.stats import binomtest

from argda_scale import ARGDA, load
from argda_scale.errors import AdaptationWarning, InputError
from argda_scale.evaluation import sampling
from argda_scale.evaluation.audit import examine
from argda_scale.evaluation.intervals import wilson
from argda_scale.evaluation.sampling import draw_pool
from tests.blobs import blobs, even
from tests.report.sample_fit import InBlocks

NONE = np.empty(0, np.int32)
RNG = np.random.default_rng(0)
CONFIDENCE = RNG.uniform(0.4, 1, 3000).astype(np.float32)
RIGHT = RNG.random(3000) < CONFIDENCE


def pool_of(confidence=CONFIDENCE, known=NONE, seed=0):
    return draw_pool(np.arange(len(confidence)) % 2, None, confidence, [0, 1], None, known, seed)


def audit_rows(confidence, known, seed, n):
    return pool_of(confidence, known, seed).draw(n)


def audit_of(rows, seed=0, confidence=CONFIDENCE):
    return examine(pool_of(confidence, NONE, seed), rows, ((rows + ~RIGHT[rows]) % 2).tolist())


def measure(rows, seed=0, confidence=CONFIDENCE):
    audit = audit_of(rows, seed, confidence)
    return audit.accuracy(audit.pool.labels)


def test_wilson_is_scipys():
    for hits in (0, 37, 100):
        np.testing.assert_allclose(wilson(hits / 100, 0.01), binomtest(hits, 100).proportion_ci(method="wilson"), 1e-6)


@pytest.mark.parametrize("pool", [sampling.POOL_ROWS, 400])
@pytest.mark.parametrize("confidence", [CONFIDENCE, 1 - CONFIDENCE, np.ones(3000)], ids=["true", "reversed", "tied"])
def test_the_interval_covers_whatever_the_confidence_is_worth(confidence, pool, monkeypatch):
    monkeypatch.setattr(sampling, "POOL_ROWS", pool)
    draws = [measure(audit_rows(confidence, NONE, seed, 100), seed, confidence) for seed in range(300)]
    estimate, low, high = np.transpose(draws)
    assert abs(estimate.mean() - RIGHT.mean()) < 0.008
    assert np.mean((low <= RIGHT.mean()) & (RIGHT.mean() <= high)) >= 0.92
    plain = np.mean([np.diff(wilson(share, 0.01)) for share in estimate])
    assert np.mean(high - low) < plain * (0.975 if np.ptp(confidence) else 1)  # the finite target gives 0.983


@pytest.mark.parametrize(("size", "errors"), [(576, 1), (3000, 5), (3000, 2995)])
@pytest.mark.parametrize("rare", [False, True], ids=["plain", "weighted"])
def test_the_interval_covers_an_accuracy_next_to_0_or_1(size, errors, rare):
    """About one audit in six meets an error, and must not then rule out that there are so few."""
    labels = (np.arange(size) % (20 if rare else 2) == 1).astype(int)
    truth, held = np.where(np.arange(size) // errors == 0, 1 - labels, labels), []
    for seed in range(300):
        pool = draw_pool(labels, None, CONFIDENCE[:size], [0, 1], None, NONE, seed)
        _, low, high = examine(pool, rows := pool.draw(100), truth[rows].tolist()).accuracy(pool.labels)
        held.append(low <= 1 - errors / size <= high)
    assert np.mean(held) >= 0.95


def test_any_start_of_an_audit_is_stratified_and_avoids_known_rows():
    known = np.arange(0, 3000, 3)
    rows = audit_rows(CONFIDENCE, known, 0, 200)
    np.testing.assert_array_equal(rows[:50], audit_rows(CONFIDENCE, known, 0, 50))
    edges = np.quantile(np.delete(CONFIDENCE, known), np.linspace(0, 1, 6))
    assert np.histogram(CONFIDENCE[rows[:50]], edges)[0].tolist() == [10] * 5
    assert len(np.setdiff1d(rows, known)) == 200


@pytest.mark.parametrize("size", [1, 3, 57])
def test_an_audit_of_every_row_is_exact(size):
    rows = audit_rows(CONFIDENCE[:size], NONE, 0, 100)
    assert sorted(rows) == list(range(size))
    assert measure(rows, confidence=CONFIDENCE[:size]) == pytest.approx([RIGHT[:size].mean()] * 3)


def test_skipping_the_hard_rows_does_not_flatter():
    rows = audit_rows(CONFIDENCE, NONE, 0, 100)
    with pytest.warns(AdaptationWarning, match="Skipped"):
        whole, easy = measure(rows), measure(rows[RIGHT[rows]])
    assert easy[:2] == pytest.approx(whole[:2], abs=0.02)
    assert easy.high == 1


def test_stopping_early_is_a_smaller_audit():
    found = audit_of(audit_rows(CONFIDENCE, NONE, 0, 100)[:40][::-1])
    assert found.size == 40


@pytest.mark.parametrize("rows", [np.argsort(-CONFIDENCE)[:100], np.arange(100), audit_rows(CONFIDENCE, NONE, 1, 100)])
def test_rows_chosen_otherwise_are_refused(rows):
    with pytest.raises(InputError, match="not from the start of an audit"):
        measure(rows)


def test_a_label_that_is_no_class_is_right_only_where_unknown_was_said():
    said = np.array(["a", "other", "a", "other", "other"])
    pool = draw_pool(said, None, np.ones(5), ["a"], "other", NONE, 0)
    with pytest.warns(AdaptationWarning, match="'zebra'"):
        audit = examine(pool, np.arange(5), ["a", "zebra", "zebra", "other", "a"])
    assert sorted(pool.rows[audit.places][pool.labels[audit.places] == audit.truth]) == [0, 1, 3]
    with pytest.raises(InputError, match="None of the labels"):
        examine(pool_of(np.ones(2)), np.arange(2), ["0", "1"])


def test_an_audit_reads_only_its_pool_of_stored_vectors():
    labels, confidence = np.arange(300_000) % 2, np.random.default_rng(0).random(300_000)
    pool = draw_pool(InBlocks(labels), InBlocks(labels), InBlocks(confidence), [0, 1], None, NONE, 0)
    np.testing.assert_array_equal(pool.draw(100), audit_rows(confidence, NONE, 0, 100))


@pytest.fixture(scope="module")
def fitted():
    rng = np.random.default_rng(0)
    return ARGDA().fit(blobs(even(300), rng), even(300), blobs(even(600), rng, 0.27), known={0: 0, 1: 1})


def test_the_estimator_leaves_out_known_and_chosen_rows(fitted):
    rows, truth = fitted.audit(60), even(600)
    found = pickle.loads(pickle.dumps(fitted)).estimate_accuracy(dict(zip(rows, truth[rows], strict=True)))
    assert found.low < found.estimate == np.mean(fitted.target_labels_[rows] == truth[rows]) <= found.high
    more = np.r_[rows, 0, 1, fitted.audit(400)[-10:]]
    with pytest.warns(AdaptationWarning, match="left out: (2|10)"):
        assert fitted.estimate_accuracy(dict(zip(more, truth[more], strict=True))) == found
    for labels, cause in (({0: 0}, "knew all"), ({}, "No row"), ({600: 0}, "names row 600"), ([1], "give a dict")):
        with pytest.raises(InputError, match=cause):
            fitted.estimate_accuracy(labels)


@pytest.mark.parametrize("method", ["audit", "suggest"])
def test_a_bad_count_or_a_model_with_no_target_is_refused(fitted, method, tmp_path):
    for n in (0, -1, 2.5, "3", True):
        with pytest.raises(InputError, match="whole number"):
            getattr(fitted, method)(n)
    fitted.save(tmp_path / "model")
    with pytest.raises(InputError, match="holds no target rows"):
        getattr(load(tmp_path / "model"), method)(5)
