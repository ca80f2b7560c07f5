"""Rare classes are kept, and probabilities are honest. Two controls have no covariate shift, so nothing to gain."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import recall_score

from argda_scale import ARGDA
from bench.families import Task, pair_task, plain
from bench.scoreboard import Case, Scores, rival
from tests.blobs import CLASSES, blobs, even

pytestmark = pytest.mark.filterwarnings("ignore::argda_scale.errors.AdaptationWarning")
LOPSIDED = np.array([90, 2, 2, 2, 2, 2]) / 100
EVEN, FIFTY_TO_ONE = (1, 1), (50, 1)


def gaussian_task(n_classes, apart, source_ends, target_ends, rows=3_000, columns=20):
    """Both domains have the same classes. Their sizes run geometrically between these ends."""
    rng = np.random.default_rng(n_classes)
    centres = apart / np.sqrt(2) * np.linalg.qr(rng.standard_normal((columns, n_classes)))[0].T
    sizes = (np.geomspace(*ends, n_classes) for ends in (source_ends, target_ends))
    y, truth = (rng.permutation(np.arange(n_classes).repeat((rows * each / each.sum()).astype(int))) for each in sizes)
    X, target = (centres[labels] + rng.standard_normal((len(labels), columns)) for labels in (y, truth))
    return Task(X, y, target, truth)


def gains(model, task, theirs):
    return Scores.of(np.asarray(model.target_proba_), task.y_target).over(Scores.of(theirs, task.y_target))


@pytest.mark.parametrize(("n_classes", "apart"), [(2, 1.5), (2, 4), (6, 3), (6, 6)])
@pytest.mark.parametrize(
    "ends",
    [(EVEN, EVEN), (FIFTY_TO_ONE, FIFTY_TO_ONE), (EVEN, FIFTY_TO_ONE), (FIFTY_TO_ONE, EVEN)],
    ids=["no shift, even", "no shift, 50 to 1", "label shift to 50 to 1", "label shift to even"],
)
def test_without_a_covariate_shift_we_are_as_good_as_a_plain_classifier(ends, n_classes, apart):
    task = gaussian_task(n_classes, apart, *ends)
    found = gains(ARGDA().fit(*task[:3]), task, plain(*task[:2]).predict_proba(task.X_target))
    assert found["accuracy"] > -1.5 and found["macro-F1"] > -2 and found["Brier"] < 0.01 and not found["lost"]


@pytest.mark.parametrize("class_prior", ["auto", LOPSIDED.tolist()], ids=["estimated", "given"])
def test_the_small_classes_of_a_lopsided_target_are_found(class_prior):
    rng, y, truth = np.random.default_rng(0), even(1_800), np.arange(CLASSES).repeat((5_000 * LOPSIDED).astype(int))
    X, target = blobs(y, rng), blobs(truth, rng, 0.27)

    def recall(labels):
        return recall_score(truth, labels, labels=range(1, CLASSES), average="macro")

    fitted = ARGDA(class_prior=class_prior).fit(X, y, target)
    updated = ARGDA().fit(X, y, blobs(even(600), rng, 0.27)).update(target)
    floor = recall(LogisticRegression().fit(X, y).predict(target)) - 0.05
    assert recall(fitted.target_labels_) > floor and recall(updated.target_labels_) > floor


def assert_honest(proba, truth):
    rate = truth.mean()
    assert proba[:, 1].mean() == pytest.approx(rate, abs=0.01)
    assert np.mean(np.square(proba[:, 1] - truth)) <= rate * (1 - rate)


@pytest.mark.parametrize("apart", [1, 2, 4])
def test_the_mean_probability_of_a_rare_class_is_its_rate(apart):
    task = gaussian_task(2, apart, FIFTY_TO_ONE, FIFTY_TO_ONE, rows=6_000)
    model = ARGDA().fit(*task[:3])
    assert_honest(np.asarray(model.target_proba_), task.y_target)
    assert model.class_shares_[1] == pytest.approx(task.y_target.mean(), abs=0.01)
    far = 30 * np.random.default_rng(0).standard_normal((200, task.X_source.shape[1]))
    assert np.median(model.predict_proba(far)[:, 1]) < 0.05  # lost confidence goes to the priors


@pytest.mark.slow
def test_rare_rain_has_honest_probabilities(data_dir):
    X, y, target, truth = pair_task(data_dir, "rain", "south>east", rows=None, whole=True)
    source, rows = (np.flatnonzero(np.cumsum(each) * each <= np.sum(each == 0) / 49) for each in (y, truth))
    model = ARGDA().fit(X[source], y[source], target[rows])
    assert_honest(np.asarray(model.target_proba_), truth[rows])
    assert model.assessment_["verdict"] != "doubtful"


@pytest.mark.slow
def test_the_class_shares_of_whole_rain_estimate_its_priors(data_dir):
    task = pair_task(data_dir, "rain", "south>east", rows=None, whole=True)
    assert ARGDA().fit(*task[:3]).class_shares_[1] == pytest.approx(task.y_target.mean(), abs=0.03)


@pytest.mark.slow
@pytest.mark.parametrize(
    "pair", ["ds1>ds2", pytest.param("ds2>ds1", marks=pytest.mark.xfail(reason="4 points down in macro-F1"))]
)
def test_heartbeats_of_other_patients_are_labelled_as_well_as_by_the_rival(pair, data_dir):
    task = pair_task(data_dir, "ecg", pair, whole=True, rows=200_000)
    found = gains(ARGDA().fit(*task[:3]), task, rival(Case("ecg", "natural", task, True), np.empty(0, int)))
    assert found["accuracy"] > -3 and found["macro-F1"] > -3 and not found["lost"]
