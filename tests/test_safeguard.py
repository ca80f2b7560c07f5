"""The defaults never lose much to a plain classifier, and say what they did."""

import json

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier

import argda_scale
from argda_scale import ARGDA
from argda_scale.basics import slates
from argda_scale.basics.domains import Domains
from argda_scale.checks.parameters import method_of
from argda_scale.errors import AdaptationWarning
from argda_scale.labelling.decisions import Decisions, reach
from argda_scale.safeguard import training
from argda_scale.safeguard.likeness import likeness
from argda_scale.safeguard.retreat import Evidence
from tests.blobs import CLASSES, COLUMNS, blobs, even
from tests.small_task import assert_probabilities, fit, fit_despite_doubts, topical_task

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


def test_it_retreats_where_neighbours_do_not_share_labels(tmp_path):
    X, y, target, truth = TOPICAL
    model, unguarded = fit(X, y, target), fit(X, y, target, safeguard=False)
    said = json.loads(json.dumps(model.assessment_))
    assert (said["action"], said["agreement"], unguarded.assessment_["action"]) == ("retreated", 1, "off")
    assert said["changed"] == np.mean(model.target_labels_ != unguarded.target_labels_) > 0
    np.testing.assert_array_equal(model.target_labels_, model.baseline_labels_)
    np.testing.assert_array_equal(unguarded.baseline_labels_, model.baseline_labels_)
    assert np.mean(model.target_labels_ == truth) > LogisticRegression().fit(X, y).score(target, truth) - 0.02
    model.save(tmp_path / "model")
    loaded = argda_scale.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict(target), model.baseline_labels_)
    assert loaded.assessment_ == said
    np.testing.assert_array_equal(loaded.class_shares_, model.class_shares_)


def test_clusters_under_the_wrong_names_are_retreated_from():
    truth = even(300)
    X, target = (rows.astype(np.float32) / 7 for rows in drawn(Y, truth))
    swapped = np.array([1, 0, 2, 3, 4, 5])[truth]
    lost = [likeness(X, Y, target + 5, truth, labels) for labels in (truth, swapped)]
    assert [Evidence(0.9, 0.25, 0.6, *each).weight() for each in lost] == [1, 0]


def test_classes_that_have_faded_into_other_clusters_are_doubted_but_not_ones_that_only_shrank():
    X = drawn(Y, Y)[0]
    styles = np.random.default_rng(0).standard_normal((Y.max() + 1, X.shape[1]))[Y] * X.std()
    targets = X / 20, X / 20 + styles / 5
    found = [likeness(X, Y, target.astype(X.dtype), Y, Y) for target in targets]
    assert [Evidence(0.9, 0.25, 0.6, *each).weight() for each in found] == [1, 0]


def test_low_purity_gives_way_to_classes_that_lie_better_than_the_baselines():
    assert [Evidence(0.2, 0.5, 0.6, lost, 1).weight() for lost in (0.05, 0, -0.2)] == [0, 0, 0.75]
    assert Evidence(0.2, 0.5, 0.6, -0.2, 0.2).weight() == 0  # unless they have faded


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
    with pytest.warns(AdaptationWarning, match="nearly every row one class"):
        model = ARGDA().fit(X[:900], y[:900], target)
    assert model.assessment_["collapse"] > 0.9 and "the same features" in model.assessment_["reason"]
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


def test_purity_is_judged_against_the_chance_that_so_many_classes_give():
    weights = [Evidence(0.17, 1 / classes, 0.1, 0, 1).weight() for classes in (2, 1_000)]
    assert weights[0] == 0 and weights[1] > 0.9


def test_known_rows_outlast_a_retreat_and_can_bring_a_class():
    X, y, target, _ = TOPICAL
    model = fit(X, y, target)
    known = {row: 1 - model.baseline_labels_[row] for row in range(3)} | {3: 7}
    guided = ARGDA().fit(X, y, target, known=known)
    assert guided.assessment_["weight"] < 0.5
    assert guided.target_labels_[:4].tolist() == list(known.values())
    assert (guided.target_proba_[:4].max(axis=1) == 1).all()
    assert np.mean(guided.baseline_labels_ == model.baseline_labels_) > 0.99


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


@pytest.mark.parametrize("n_classes", [2, 4])
def test_logistic_regression_is_scikit_learns(n_classes):
    y = np.arange(200) % n_classes
    X = (blobs(y, np.random.default_rng(0)) / 10).astype(np.float32)
    ours = training.logistic(np.eye(COLUMNS), X, y, n_classes)
    np.testing.assert_allclose(ours(X), LogisticRegression().fit(X, y).predict_proba(X), atol=0.01)


def test_the_baseline_of_many_classes_is_a_discriminant(monkeypatch):
    monkeypatch.setattr(slates, "FEW_CLASSES", CLASSES - 1)
    X, target = drawn(Y, truth := even(300))
    model = fit(X, Y, target)
    assert model.assessment_["baseline"] == "linear discriminant analysis"
    assert np.mean(model.baseline_labels_ == truth) > 0.97


@pytest.mark.parametrize(("purity", "alpha"), [(0.5, 0.9), (0.8, 0.9), (0.86, 0.9776), (0.95, 0.995)])
def test_a_large_target_gets_a_long_reach_only_where_neighbours_share_their_class(purity, alpha):
    settings = method_of(ARGDA().get_params(), np.arange(CLASSES)).labelling
    decisions = Decisions(True, "neighbors", 0, [], 0, purity=purity)
    assert reach(settings, decisions, Domains(Y, 10**6, CLASSES)) == pytest.approx(alpha, abs=1e-4)
