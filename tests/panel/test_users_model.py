"""The user's own model: a member of the panel, and the baseline of every comparison."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import LinearSVC

from argda_scale import ARGDA, class_scores, load
from argda_scale.errors import InputError
from tests.small_task import assert_probabilities, small_task, topical_task

NAMES = np.array(["eel", "cat", "dog"])
X, CODES, TARGET, TRUTH = small_task(200, 300, noise=2)
Y = NAMES[CODES]
MINE = LogisticRegression().fit(X, Y)
PROBA = MINE.predict_proba(TARGET)


@pytest.fixture(scope="module")
def model():
    return ARGDA().fit(X, Y, TARGET, baseline=MINE)


def test_it_is_a_member_and_the_baseline(model):
    np.testing.assert_array_equal(model.baseline_labels_, MINE.predict(TARGET))
    said = model.assessment_
    assert said["baseline"] == "your model" and said["weights"]["your model"] > 0
    assert sum(said["weights"].values()) == pytest.approx(1)
    assert said["agreement"] == pytest.approx(np.mean(model.target_labels_ == MINE.predict(TARGET)))


@pytest.mark.parametrize("form", [PROBA, PROBA.tolist(), pd.DataFrame(PROBA, columns=MINE.classes_).iloc[:, ::-1]])
def test_its_probabilities_do_as_well_as_the_classifier(form, model):
    np.testing.assert_allclose(ARGDA().fit(X, Y, TARGET, baseline=form).target_proba_, model.target_proba_, atol=1e-5)


def test_the_result_is_the_same_spilled_and_from_stacked_rows(model, spill_everything):
    spill_everything()
    rows, labels, ids = np.r_[TARGET, X], np.r_[[""] * len(TARGET), Y], np.repeat([-1, 1], [len(TARGET), len(X)])
    stacked = ARGDA(n_jobs=1).fit(rows, labels, sample_domain=ids, baseline=MINE)
    np.testing.assert_array_equal(stacked.target_proba_, model.target_proba_)


def test_a_saved_model_gives_it_its_say_only_when_it_is_given_again(model, tmp_path):
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    np.testing.assert_allclose(loaded.predict_proba(TARGET, baseline=MINE), model.target_proba_, atol=2e-3)
    np.testing.assert_array_equal(loaded.predict(TARGET, baseline=PROBA), model.target_labels_)
    with pytest.warns(UserWarning, match="fitted with a baseline"):
        assert_probabilities(without := loaded.predict_proba(TARGET))
    assert np.abs(without - model.target_proba_).max() > 0.01


def test_a_pipeline_gets_the_frame_as_it_was_given():
    source, target = (
        pd.DataFrame(rows).add_prefix("x").assign(site=np.resize(["a", "b"], len(rows))) for rows in (X, TARGET)
    )
    encoder = make_column_transformer((OneHotEncoder(), ["site"]), remainder="passthrough")
    mine = make_pipeline(encoder, LogisticRegression()).fit(source, Y)
    np.testing.assert_array_equal(ARGDA().fit(source, Y, target, baseline=mine).baseline_labels_, mine.predict(target))


@pytest.mark.parametrize("few_classes", [128, 0], ids=["dense", "top-k"])
def test_a_classifier_without_probabilities_counts_by_its_answers(few_classes, monkeypatch):
    monkeypatch.setattr(class_scores, "FEW_CLASSES", few_classes)
    mine = LinearSVC().fit(X, Y)
    np.testing.assert_array_equal(ARGDA().fit(X, Y, TARGET, baseline=mine).baseline_labels_, mine.predict(TARGET))


@pytest.mark.parametrize("broken", [PROBA[::-1], PROBA[:, [1, 2, 0]]], ids=["other rows", "other classes"])
def test_a_broken_model_does_little_harm(broken):
    with pytest.warns(UserWarning, match="agrees with plain classifiers"):  # as an array it would be refused
        given = ARGDA().fit(X, Y, TARGET, baseline=pd.DataFrame(broken, columns=NAMES)).target_labels_
    alone = ARGDA().fit(X, Y, TARGET).target_labels_
    assert np.mean(given == NAMES[TRUTH]) > np.mean(alone == NAMES[TRUTH]) - 0.03


def test_a_model_that_knows_more_than_the_features_show_is_not_thrown_away():
    source, y, target, truth = topical_task()
    model = ARGDA().fit(source, y, target, baseline=0.02 + 0.96 * np.eye(2)[truth])
    assert np.mean(model.target_labels_ == truth) > 0.95


@pytest.mark.parametrize(
    ("baseline", "message"),
    [
        (LogisticRegression(), "fitted"),
        (LogisticRegression().fit(X, CODES), "fitted on 0, 1"),
        (LogisticRegression().fit(X[:, :2], Y), "cannot label these rows"),
        (PROBA[:10], "each of the 300 rows"),
        (PROBA[:, :2], "each of the 3 classes"),
        (np.log(PROBA), "row 0 .* holds no probabilities"),
        (MINE.predict(TARGET), "no matrix"),
        (pd.DataFrame(PROBA[:, :2], columns=["cat", "dog"]), "no column for the classes eel"),
    ],
)
def test_a_baseline_that_cannot_be_used_is_refused(baseline, message):
    with pytest.raises(InputError, match=message):
        ARGDA().fit(X, Y, TARGET, baseline=baseline)
