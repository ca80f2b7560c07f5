"""The panel's calibration, and an audit's recalibration of confidence."""

import numpy as np
import pytest

from argda_scale.class_scores import best_class, cut_to_top_k, handed_over, values_in
from argda_scale.panel.pooling import Calibration, sharpened, towards_priors
from bench.scoreboard import calibration_error

RNG = np.random.default_rng(0)
PROBA = np.vstack([RNG.dirichlet(np.full(12, 0.1), 500), np.eye(12), np.full((1, 12), 1 / 12)]).astype(np.float32)
PROBA[0] = [0.4999999, 0.5000001, *[0] * 10]


@pytest.mark.parametrize(("slope", "intercept"), [(0.02, -12), (0.5, -1), (1, 2), (7, 12)])
def test_labels_stay_and_rows_remain_distributions(slope, intercept):
    calibration = Calibration(12, (), slope, intercept)
    found = calibration.proba(PROBA)
    np.testing.assert_array_equal(found.argmax(axis=1), PROBA.argmax(axis=1))
    np.testing.assert_allclose(found.sum(axis=1), 1, atol=1e-5)
    np.testing.assert_array_equal(found.max(axis=1), calibration.confidence(PROBA.max(axis=1)))
    assert (found.dtype, found.min() >= 0) == (np.float32, True)
    assert (np.diff(found.max(axis=1)[np.argsort(PROBA.max(axis=1))]) >= 0).all()
    top = cut_to_top_k(np.asarray, 12, 4, PROBA[:-1])
    np.testing.assert_array_equal(best_class(calibration.proba(top)), PROBA[:-1].argmax(axis=1))
    np.testing.assert_array_equal(values_in(calibration.proba(top)).max(axis=1), found[:-1].max(axis=1))


def test_without_evidence_nothing_changes():
    np.testing.assert_allclose(Calibration(12).fitted(np.empty(0), np.empty(0, bool)).proba(PROBA), PROBA, atol=1e-5)


def test_known_rows_and_classes_that_are_ruled_out_are_left_alone():
    proba = np.float32([[0.9, 0.1, 0], [1, 0, 0], [1, 0, 0]])
    found = Calibration(3, [2], 0.1, -1).proba(proba, np.array([2]))
    assert (found[:, 2].tolist(), found[2, 0], found[1, 0] < 0.9) == ([0, 0, 0], 1, True)


@pytest.mark.parametrize(
    "truly", [lambda c: c**6, lambda c: 0 * c + 0.45, lambda c: c**0.1], ids=["bold", "flat", "shy"]
)
def test_a_hundred_rows_mend_the_confidence(truly):
    rng = np.random.default_rng(0)
    confidence = 1 - 0.7 * rng.beta(0.7, 2, 5000)
    right, draws = rng.random(5000) < truly(confidence), rng.integers(5000, size=(20, 100))
    after = [Calibration(12).fitted(confidence[rows], right[rows]).confidence(confidence) for rows in draws]
    assert np.mean([calibration_error(each, right) for each in after]) < 0.06 < calibration_error(confidence, right) / 2


PRIORS = np.float32(np.r_[np.geomspace(1, 0.01, 11), 0] / np.geomspace(1, 0.01, 11).sum())


def test_lost_confidence_goes_to_the_priors_and_no_label_changes():
    proba = RNG.dirichlet(np.r_[np.full(11, 0.2), 1e-9], 500).astype(np.float32) * (PRIORS > 0)
    kept, labels = np.float32(np.resize([1, 0.5, 0.001], 500)), proba.argmax(axis=1)
    found = towards_priors(proba, PRIORS, kept)
    np.testing.assert_array_equal(found[kept == 1], proba[kept == 1])
    expected = kept[:, None] * proba + (1 - kept[:, None]) * PRIORS
    np.testing.assert_allclose(found[labels == 0], expected[labels == 0], atol=1e-6)
    for each in (found, handed_over(towards_priors(cut_to_top_k(np.asarray, 12, 4, proba), PRIORS, kept), 12, PRIORS)):
        np.testing.assert_allclose(each.sum(axis=1), 1, atol=1e-5)
        assert not each[:, -1].any()
    np.testing.assert_array_equal(found.argmax(axis=1), labels)


def test_sharpening_undoes_a_flattened_likelihood():
    priors, likelihood = np.float32([0.7, 0.2, 0.1]), RNG.dirichlet(np.ones(3), 100).astype(np.float32)
    true, flat = (priors * each / (each @ priors)[:, None] for each in (likelihood, np.sqrt(likelihood)))
    np.testing.assert_allclose(sharpened(flat, priors, 2), true, atol=0.03)
