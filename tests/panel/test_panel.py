"""The defaults never lose much to a plain classifier, and say what they did."""

import json

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier

import argda_scale
from argda_scale import ARGDA, class_scores
from argda_scale.errors import AdaptationWarning
from argda_scale.synthetic import Generator
from bench.families import plain
from bench.scoreboard import calibration_error
from tests.blobs import CLASSES, COLUMNS, blobs, even
from tests.small_task import assert_probabilities, fit, fit_despite_doubts, small_task, topical_task

Y = even(900)
TOPICAL = topical_task()
UNEVEN = {
    "one class": np.zeros(600, int),
    "80% one class": np.r_[np.full(480, 5), np.arange(120) % 5],
    "31 rows": np.repeat(np.arange(CLASSES), [12, 8, 5, 3, 2, 1]),
    "half the classes": np.arange(300) % 3,
}


def drawn(source_labels, truth, seed=0):
    rng = np.random.default_rng(seed)
    return blobs(source_labels, rng), blobs(truth, rng, 0.27)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("truth", UNEVEN.values(), ids=UNEVEN)
def test_an_uneven_target_is_labelled_as_well_as_by_neighbours(truth, seed):
    X, target = drawn(Y, truth, seed)
    model = fit_despite_doubts(X, Y, target)
    plainly = KNeighborsClassifier().fit(X, Y).predict(target)
    assert np.sum(model.target_labels_ != truth) <= np.sum(plainly != truth) + max(1, 0.02 * len(truth))
    assert model.assessment_["shares"] == "estimated"
    np.testing.assert_allclose(model.class_shares_, np.bincount(truth, minlength=CLASSES) / len(truth), atol=0.04)
    assert model.score(target, truth) > 0.93


@pytest.mark.parametrize("seed", range(3))
def test_a_class_that_is_rare_in_the_source_is_found(seed):
    y, truth = np.repeat(np.arange(CLASSES), [300] * 5 + [15]), even(600)
    X, target = drawn(y, truth, seed)
    found, plainly = fit(X, y, target).target_labels_, KNeighborsClassifier().fit(X, y).predict(target)
    assert np.mean(found[truth == 5] == 5) >= np.mean(plainly[truth == 5] == 5)


def test_far_rows_get_little_confidence():
    (X, target), rng = drawn(Y, even(600)), np.random.default_rng(1)
    direction = rng.standard_normal(COLUMNS)
    far = 22 * direction / np.linalg.norm(direction) + rng.standard_normal((100, COLUMNS))
    model = fit_despite_doubts(X, Y, np.r_[target, far])
    for proba in (model.target_proba_, model.predict_proba(np.r_[target, far])):
        assert_probabilities(proba)
        assert np.median(proba[600:].max(axis=1)) < 0.6 < 0.9 < np.median(proba[:600].max(axis=1))


def test_blank_and_noisy_images_get_less_confidence_than_real_ones():
    X, y = load_digits(return_X_y=True)
    model = fit(X[:600], y[:600], X[600:1200])
    odd = np.r_[np.zeros((1, 64)), np.random.default_rng(0).uniform(0, 16, (20, 64))]
    assert model.predict_proba(odd).max() < np.median(model.predict_proba(X[1200:]).max(axis=1)) - 0.2


def test_the_plain_members_decide_where_neighbours_do_not_share_labels(tmp_path):
    X, y, target, truth = TOPICAL
    model, alone = fit(X, y, target), fit(X, y, target, safeguard=False)
    said = json.loads(json.dumps(model.assessment_))
    assert said["weights"]["ARG-DA"] < 0.5 and sum(said["weights"].values()) == pytest.approx(1)
    assert (alone.assessment_["action"], alone.assessment_["weights"]) == ("off", {"ARG-DA": 1})
    assert said["changed"] == np.mean(model.target_labels_ != alone.target_labels_) > 0
    assert said["agreement"] == pytest.approx(np.mean(model.target_labels_ == model.baseline_labels_))
    np.testing.assert_array_equal(alone.baseline_labels_, model.baseline_labels_)
    assert np.mean(model.target_labels_ == truth) > plain(X, y).score(target, truth) - 0.02
    model.save(tmp_path / "model")
    loaded = argda_scale.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict(target), model.target_labels_)
    assert loaded.assessment_ == said
    np.testing.assert_array_equal(loaded.class_shares_, model.class_shares_)


def test_confidence_is_near_accuracy_on_generated_shifts():
    errors = []
    for seed, noise in enumerate(np.linspace(1, 4, 8)):
        X, y, target, truth = small_task(400, 600, n_features=12, n_classes=2 + seed, noise=noise, seed=seed)
        model = fit_despite_doubts(X, y, target)
        errors.append(calibration_error(model.target_proba_.max(axis=1), model.target_labels_ == truth))
    assert np.mean(errors) < 0.08 and max(errors) < 0.16


@pytest.mark.parametrize("shares", [np.ones(10), np.geomspace(1, 0.1, 10)], ids=["even", "skewed"])
def test_a_target_that_a_large_shift_has_left_beside_one_class_does_not_get_only_that(shares):
    X, y = load_digits(return_X_y=True)
    rows = 900 + np.flatnonzero(np.random.default_rng(0).random(len(y) - 900) < shares[y[900:]])
    model = fit_despite_doubts(X[:900], y[:900], X[rows] + 100)
    assert np.mean(model.target_labels_ == y[rows]) > 0.8
    assert "one class" not in model.assessment_["reason"]


def test_one_class_for_a_target_of_other_features_is_not_given_with_confidence(tmp_path):
    X, y = load_digits(return_X_y=True)
    target = np.random.default_rng(0).uniform(8, 16, (400, 64))
    model = fit_despite_doubts(X[:900], y[:900], target)
    assert model.assessment_["collapse"] > 0.9 and model.assessment_["verdict"] == "doubtful"
    assert any("the same features" in each for each in model.assessment_["doubts"])
    model.save(tmp_path / "model")
    for proba in (model.target_proba_, argda_scale.load(tmp_path / "model").predict_proba(target)):
        assert_probabilities(proba)
        assert proba.max() < 0.3


@pytest.mark.parametrize("nuisance", [0, 40])
@pytest.mark.parametrize("columns", [2, 3, 30])
def test_a_target_that_is_of_one_class_is_not_split_however_far_it_has_moved(columns, nuisance):
    rng, y = np.random.default_rng(0), np.arange(600) % 2
    X, target = rng.standard_normal((600, columns)), rng.standard_normal((300, columns))
    X[:, 0] += 8 * y - 4
    target[:, :2] += 4, nuisance
    model = fit_despite_doubts(X, y, target, normalize=False)
    assert np.mean(model.target_labels_ == 1) > 0.98
    assert (model.assessment_["collapse"] > 0) == (nuisance > 0)
    vouched = ARGDA(normalize=False)
    with pytest.warns(AdaptationWarning, match="one class"):
        vouched.fit(X, y, target, known={0: 1, 1: 1})
    assert vouched.assessment_["collapse"] == 0


def test_known_rows_outlast_the_plain_members_and_can_bring_a_class():
    X, y, target, _ = TOPICAL
    model = fit(X, y, target)
    known = {row: 1 - model.baseline_labels_[row] for row in range(3)} | {3: 7}
    guided = ARGDA().fit(X, y, target, known=known)
    assert guided.target_labels_[:4].tolist() == list(known.values())
    assert (guided.target_proba_[:4].max(axis=1) == 1).all()
    assert guided.assessment_["weight"] < 0.5
    # The baseline sees no known row. Only a few close calls differ, as a third class changes its regressions' penalty.
    assert np.mean(guided.baseline_labels_ == model.baseline_labels_) > 0.98


@pytest.mark.parametrize("balance", [0, 0.8])
@pytest.mark.filterwarnings("ignore::argda_scale.errors.AdaptationWarning")
def test_a_class_with_no_share_is_never_returned(balance):
    X, y, target, _ = TOPICAL
    model = fit(X, y, target, class_prior=[0, 1], balance=balance)
    assert not model.target_proba_[:, 0].any()
    assert not model.predict_proba(np.r_[X, 1e6 * X])[:, 0].any()


def test_a_prior_without_balance_is_not_ignored_in_silence():
    X, target = drawn(Y, UNEVEN["31 rows"])
    with pytest.warns(AdaptationWarning, match="class_prior is given but balance is 0"):
        fit(X, Y, target, class_prior=[12, 8, 5, 3, 2, 1], balance=0)


def test_many_classes_have_a_discriminant_among_their_members(monkeypatch):
    monkeypatch.setattr(class_scores, "FEW_CLASSES", CLASSES - 1)
    X, target = drawn(Y, truth := even(300))
    model = fit(X, Y, target)
    assert "linear discriminant analysis" in model.assessment_["weights"]
    assert np.mean(model.baseline_labels_ == truth) > 0.97


def test_among_many_classes_the_plain_members_do_not_outvote_a_far_better_alignment():
    generator = Generator(64, 600)
    (X, y), (target, truth) = (generator.rows(domain, 0, 6_000) for domain in ("source", "target"))
    pooled, alone = (fit_despite_doubts(X, y, target, max_iter=1, safeguard=each) for each in (True, False))
    assert np.mean(alone.target_labels_ == truth) > np.mean(pooled.baseline_labels_ == truth) + 0.15
    assert np.mean(pooled.target_labels_ == truth) > np.mean(alone.target_labels_ == truth) - 0.02


def test_the_plain_members_learn_from_a_large_source_of_wide_noisy_rows():
    """With so many weak columns, a linear rule from 8,192 rows is points behind one from all."""
    rng, y = np.random.default_rng(0), np.arange(46_000) % 16
    rows = (0.14 * rng.standard_normal((16, 256))[y] + rng.standard_normal((len(y), 256))).astype(np.float32)
    X, target, truth = rows[:40_000], rows[40_000:], y[40_000:]
    ours = ARGDA(max_iter=0).fit(X, y[:40_000], target).baseline_labels_
    theirs = LogisticRegression().fit(X, y[:40_000]).predict(target)
    assert np.mean(ours == truth) > np.mean(theirs == truth) - 0.015
