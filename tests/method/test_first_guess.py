"""The base classifier, the rule that chooses it, and the bounded samples behind the votes."""

import numpy as np
import pytest
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.naive_bayes import GaussianNB, MultinomialNB

from argda_scale.errors import InputError
from argda_scale.execution import samples
from argda_scale.method import first_guess
from tests import oracle
from tests.small_task import assert_probabilities, fit, fit_despite_doubts, small_task, topical_task

X, Y, TARGET, TRUTH = small_task()


def test_the_closed_form_trial_equals_leaving_each_row_out():
    rows, labels, _, _ = small_task(90, n_features=20, noise=5)
    trial = first_guess.try_both(rows.astype(np.float32), labels, unit=True)
    linear, neighbors = oracle.leave_one_out(rows, labels, normalize=True)
    assert linear.mean() != neighbors.mean()
    assert (trial.linear, trial.neighbors) == pytest.approx((linear.mean(), neighbors.mean()))


def test_auto_goes_linear_where_clusters_are_not_classes_and_gains():
    rows, labels, target, truth = topical_task()
    auto, votes = (
        fit_despite_doubts(rows, labels, target, base_estimator=base, safeguard=False) for base in ("auto", None)
    )
    assert {record["base"] for record in auto.history_} == {"linear"}
    assert np.mean(auto.target_labels_ == truth) > np.mean(votes.target_labels_ == truth) + 0.03


def test_auto_keeps_the_votes_for_clustered_classes():
    assert {record["base"] for record in fit(X, Y, TARGET).history_} == {"neighbors"}


@pytest.mark.parametrize("base", [LogisticRegression(), RidgeClassifier(), ExtraTreesClassifier(5)], ids=repr)
def test_any_classifier_gives_repeatable_labels_and_is_left_unfitted(base):
    first, second = (fit(X, Y, TARGET, base_estimator=base) for _ in range(2))
    assert first.history_[-1]["base"] == type(base).__name__
    assert np.mean(first.target_labels_ == TRUTH) > 0.9
    assert_probabilities(first.target_proba_)
    np.testing.assert_array_equal(first.target_proba_, second.target_proba_)
    assert not hasattr(base, "classes_")


def test_the_classifier_sees_a_bounded_sample_with_every_class(monkeypatch):
    seen, fit_bayes = [], GaussianNB.fit
    monkeypatch.setattr(samples, "SAMPLE_ROWS", 20)
    monkeypatch.setattr(GaussianNB, "fit", lambda self, rows, y: seen.append(y) or fit_bayes(self, rows, y))
    rows, labels, target, _ = small_task(600)
    labels[-1] = 3
    fit_despite_doubts(rows, labels, target, base_estimator=GaussianNB(), max_iter=1)
    assert seen
    assert all(len(y) <= 21 and set(y) == {0, 1, 2, 3} for y in seen)


@pytest.mark.parametrize("base", ["forest", LinearRegression(), LogisticRegression, MultinomialNB()], ids=repr)
def test_what_cannot_classify_the_embedding_is_refused(base):
    with pytest.raises(InputError, match="base_estimator"):
        fit(X, Y, TARGET, base_estimator=base)


def test_a_target_larger_than_the_samples_gets_the_same_labels_from_disk(monkeypatch, spill_everything):
    monkeypatch.setattr(samples, "SAMPLE_VALUES", 600)
    rows, labels, target, truth = small_task(300, 1_500, noise=1)
    in_ram = fit(rows, labels, target, neighbors="cells", max_iter=2, tol=0)
    spill_everything()
    on_disk = fit(rows, labels, target, neighbors="cells", max_iter=2, tol=0)
    assert np.mean(in_ram.target_labels_ == truth) > 0.9
    np.testing.assert_array_equal(on_disk.target_proba_, in_ram.target_proba_)
