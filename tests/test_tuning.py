"""`tune`: what it chooses, what it leaves alone, and what it refuses."""

import json
from dataclasses import asdict

import numpy as np
import pytest
from scipy import sparse

from argda_scale import ARGDA, tune
from argda_scale.cli import main
from argda_scale.errors import InputError
from argda_scale.tuning import choose
from tests.small_task import fit_despite_doubts, small_task, topical_task

pytestmark = pytest.mark.filterwarnings("ignore::argda_scale.errors.AdaptationWarning")

X, Y, TARGET, TRUTH = small_task(150, 150, n_features=10)
# Columns in a far larger unit, which say nothing about the class.
LOUD_X, LOUD_TARGET = (
    np.hstack([rows, np.random.default_rng(seed).normal(0, 1e4, (150, 4))]) for seed, rows in enumerate((X, TARGET))
)


def test_good_settings_are_left_alone():
    model = tune(X, Y, TARGET)
    assert model.choice_.settings == {}
    assert "clearly beat the given settings" in model.choice_.reason
    np.testing.assert_array_equal(model.target_proba_, ARGDA().fit(X, Y, TARGET).target_proba_)


def test_mixed_units_are_standardised():
    model = tune(LOUD_X, Y, LOUD_TARGET)
    assert model.standardize in ("joint", "domain")
    assert "standardised" in model.choice_.reason
    assert np.mean(model.target_labels_ == TRUTH) > 0.95
    assert np.mean(fit_despite_doubts(LOUD_X, Y, LOUD_TARGET, safeguard=False).target_labels_ == TRUTH) < 0.8


def test_noisy_features_get_a_linear_classifier():
    rows, labels, target, truth = topical_task()
    model = tune(sparse.csr_array(rows), labels, sparse.csr_array(target))
    votes = fit_despite_doubts(rows, labels, target, base_estimator=None, safeguard=False)
    assert model.history_[-1]["base"] == "linear"
    assert np.mean(model.target_labels_ == truth) > np.mean(votes.target_labels_ == truth) + 0.03


def test_absent_classes_that_the_fit_misses_are_caught_by_the_trials(monkeypatch):
    monkeypatch.setattr("argda_scale.method.labeller.CUT_COST_LIMIT", np.inf)
    rows, labels, target, truth = small_task(240, 240, n_features=10, n_classes=6, noise=1.5)
    choice = choose(ARGDA(class_prior=None), rows, labels, target[truth < 3])
    assert choice.settings == {"balance": 0}


def test_no_candidate_changes_a_given_setting_even_one_that_equals_the_default():
    given = {"standardize": "domain", "balance": 0.8, "class_prior": np.ones(3)}
    model = ARGDA(**given)
    choice = choose(model, X, Y, TARGET, given)
    assert len(choice.candidates) > 1
    for candidate in choice.candidates:
        assert all(given.get(name, value) == value for name, value in candidate["settings"].items())
    assert not hasattr(model, "classes_")
    assert json.loads(json.dumps(asdict(choice)))["settings"] == choice.settings


def test_trials_run_on_a_sample_and_only_the_whole_fit_calls_back(monkeypatch):
    monkeypatch.setattr("argda_scale.tuning.pilot_size", lambda _: 40)
    names, sizes = np.array(["cat", "dog", "eel"]), []
    prior = {"cat": 1, "dog": 1, "eel": 1}
    model = tune(X, names[Y], TARGET, class_prior=prior, callback=lambda _, labels: sizes.append(len(labels)))
    assert "On 40 target rows" in model.choice_.reason
    assert sizes == [150] * len(model.history_)
    assert np.mean(model.target_labels_ == names[TRUTH]) > 0.95


def test_bad_input_is_named_as_in_a_fit(monkeypatch):
    monkeypatch.setattr("argda_scale.tuning.pilot_size", lambda _: 40)
    broken = TARGET.copy()
    broken[100:, 2] = np.nan
    with pytest.raises(InputError, match="NaN in row 100, column 2"):
        tune(X, Y, broken)
    with pytest.raises(InputError, match="no target rows"):
        tune(X, Y, None)


def test_the_command_says_what_it_chose_and_writes_what_adapt_does_with_it(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("source.npz", X=LOUD_X, y=Y)
    np.savez("target.npz", X=LOUD_TARGET)
    assert main(["tune", "source.npz", "target.npz", "-o", "tuned", "--outputs", "labels"]) == 0
    printed = capsys.readouterr().out
    assert "--standardize" in printed
    assert "beat the given settings by" in " ".join(printed.split())
    assert main(["adapt", "--from", "tuned/run.json", "-o", "again"]) == 0
    assert (tmp_path / "tuned/labels.csv").read_bytes() == (tmp_path / "again/labels.csv").read_bytes()


def test_class_weights_may_name_text_labels():
    names, weights = np.array(["cat", "dog", "fox"]), {"fox": 3}
    assert tune(X, names[Y], TARGET, class_weight=weights, max_iter=0).class_weight == weights
