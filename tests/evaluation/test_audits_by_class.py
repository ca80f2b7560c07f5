"""Audits of targets with a rare class, and audits that are scored again and again."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import binom, binomtest
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, recall_score, roc_auc_score

from argda_scale import ARGDA, load
from argda_scale.cli.summary import describe_accuracy, describe_audited_classes
from argda_scale.domains import Coded
from argda_scale.errors import AdaptationWarning, InputError
from argda_scale.evaluation.audit import examine
from argda_scale.evaluation.guarantees import calibration_record, class_cutoffs, least_confidence, set_cutoff, sets_of
from argda_scale.evaluation.intervals import risk_of_a_look, weighted_share_low
from argda_scale.evaluation.metrics import Scorer
from argda_scale.evaluation.sampling import draw_pool
from bench.folder import read_arrays

N, NONE = 10_000, np.empty(0, np.int32)


def overlapping(share, distance):
    """True classes, the honest probabilities, and the labels of a baseline with balanced class weights."""
    rng = np.random.default_rng(0)
    truth = (rng.random(N) < share).astype(int)
    odds = distance * (rng.normal(size=N) + distance * (truth - 0.5))
    rare = expit(odds + np.log(share / (1 - share)))
    return truth, np.column_stack([1 - rare, rare]).astype(np.float32), (odds > 0.5).astype(int)


def pools(labels, baseline, confidence, draws, n_classes=2):
    return (draw_pool(labels, baseline, confidence, range(n_classes), None, NONE, seed) for seed in range(draws))


def audit_of(pool, truth, n):
    return examine(pool, rows := pool.draw(n), truth[rows].tolist())


def test_equal_weights_give_clopper_and_pearsons_bound():
    low = weighted_share_low(np.full((2, 1), 7.0), np.full((2, 1), 14.0))
    assert low[0] == pytest.approx(binomtest(7, 20).proportion_ci().low)


def test_a_rare_class_is_drawn_often_its_intervals_hold_and_its_loss_is_not_better():
    truth, proba, baseline = overlapping(0.02, 1.8)
    labels = proba.argmax(axis=1)
    true = {"precision": truth[labels == 1].mean(), "recall": labels[truth == 1].mean(), "share": truth.mean()}
    true |= {"baseline_recall": baseline[truth == 1].mean(), "accuracy": np.mean(labels == truth)}
    true["gain"] = true["accuracy"] - np.mean(baseline == truth)
    assert true["gain"] > 0.08 and true["recall"] < true["baseline_recall"] - 0.3
    audits = [audit_of(pool, truth, 100) for pool in pools(labels, baseline, proba.max(axis=1), 100)]
    found = [audit.assessment({}, True) for audit in audits]
    assert np.mean([audit.truth.sum() for audit in audits]) > 10
    assert np.mean([each["verdict"] == "better" for each in found]) <= 0.05
    for name, value in true.items():
        estimate, low, high = np.transpose([(each["audit"] | each["audit"]["classes"]["1"])[name] for each in found])
        assert np.mean((low <= value) & (value <= high)) >= 0.93, name
        assert "recall" in name or abs(estimate.mean() - value) < 0.02, name
    assert any("But the fit finds" in each["reason"] and "class_weight" in each["next"] for each in found)
    assert next(describe_audited_classes(found[0]["audit"]))[1].startswith("1: precision")


@pytest.mark.parametrize(("shares", "lost", "word"), [([1] * 6, True, "level"), ([45, 1, 1, 1, 1, 1], False, "better")])
def test_only_a_lost_class_keeps_a_large_gain_from_better(shares, lost, word):
    rng = np.random.default_rng(0)
    truth = rng.choice(6, N, p=np.divide(shares, sum(shares)))
    baseline = np.where((truth < 5) & (rng.random(N) < 0.7 * lost + 0.3 * (truth == 0)), rng.integers(5, size=N), truth)
    labels = np.where(lost & (truth == 5), 4, truth)
    found = [audit_of(pool, truth, 200).assessment({}, True) for pool in pools(labels, baseline, np.ones(N), 20, 6)]
    assert [(each["verdict"], each["audit"]["gain"].low > 0) for each in found] == [(word, True)] * 20


def test_sets_for_each_class_cover_the_rare_one():
    truth, proba, _ = overlapping(0.05, 2)
    covered = []
    for pool in pools(proba.argmax(axis=1), None, proba.max(axis=1), 40):
        stored = json.loads(json.dumps(calibration_record(audit_of(pool, truth, 400), proba.__getitem__, None, None)))
        plain, each = (sets_of(proba, cutoff(stored, 0.9)) for cutoff in (set_cutoff, class_cutoffs))
        covered.append([plain[truth == 1, 1].mean(), *(each[truth == c, c].mean() for c in (0, 1)), each.mean()])
    on_average, common, rare, filled = np.mean(covered, axis=0)
    assert on_average < 0.5 and min(common, rare) >= 0.9 and filled < 0.8


def test_a_plain_audit_of_an_earlier_release_is_still_scored():
    truth, proba, baseline = overlapping(0.05, 2)
    (pool,) = pools(labels := proba.argmax(axis=1), baseline, proba.max(axis=1), 1)
    rows = replace(pool, oversampled=False).draw(100)
    assert rows[:6].tolist() == [8325, 3208, 2007, 3235, 1094, 1770]  # as release 0.4.0 drew them
    audit = examine(pool, rows, truth[rows].tolist())
    assert (audit.size, audit.accuracy(pool.labels)[0]) == (100, np.mean(labels[rows] == truth[rows]))


@pytest.mark.parametrize("rate", [0.05, 0.1, 0.2, 0.5])
def test_a_binomial_test_after_every_row_errs_in_under_5_percent(rate):
    sizes, running = np.arange(1, 3001), np.r_[1.0, np.zeros(3000)]  # the chance of each count, if no test has passed
    for least in binom.ppf([risk_of_a_look(n, n * rate) for n in sizes], sizes, rate).astype(int):
        running = running * (1 - rate) + np.r_[0, running[:-1]] * rate
        running[:least] = 0
    assert 0.02 < 1 - running.sum() < 0.05


def test_verdicts_and_thresholds_hold_when_scored_after_every_20_rows():
    rng = np.random.default_rng(0)
    truth, confidence = np.arange(N) % 2, rng.uniform(0.5, 1, N)
    labels, baseline = (truth ^ (rng.permutation(N) < 0.205 * N) for _ in range(2))
    false = []
    for pool in pools(labels, baseline, confidence, 200):
        whole = audit_of(pool, truth, 400)
        looks = [replace(whole, truth=whole.truth[:n]) for n in range(20, 401, 20)]
        gains = [audit.gain(pool.baseline) for audit in looks]
        right = pool.labels[:400] == whole.truth
        least = [least_confidence(pool.confidence[:n], right[:n], 0.81, n) for n in range(20, 401, 20)]
        false.append([any(gain.low > 0 or gain.high < 0 for gain in gains), min(least) < np.inf])
    assert np.mean(false, axis=0).max() <= 0.05


@pytest.mark.parametrize(
    ("doubts", "right", "word"), [(["Odd."], 0, "doubtful"), ([], 0, "doubtful"), (["Odd."], 0.9, "level")]
)
def test_labels_that_do_no_better_than_chance_are_doubtful(doubts, right, word):
    rng = np.random.default_rng(0)
    truth = rng.integers(6, size=N)
    labels = np.where(rng.random(N) < right, truth, rng.integers(6, size=N))
    for pool in pools(labels, labels, np.ones(N), 5, 6):
        said = audit_of(pool, truth, 100).assessment({"doubts": doubts}, True)
        assert (said["verdict"], "predict" in said["next"]) == (word, word == "level")


@pytest.fixture(scope="module")
def task():
    rng = np.random.default_rng(0)
    y = (rng.random(3000) < 0.08).astype(int)
    X = rng.normal(size=(3000, 4)) + 1.2 * y[:, None]
    return X[:1500], y[:1500], X[1500:], y[1500:]


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_the_estimator_reports_each_class_by_its_label_and_keeps_its_labels(task, class_weight, tmp_path):
    X, y, target, truth = task
    model = ARGDA(class_weight=class_weight).fit(X, y, target)
    labels, predicted = model.target_labels_.copy(), model.predict(target)
    model.calibrate({row: truth[row] for row in model.audit(450)}).save(tmp_path / "model.zip")
    loaded, classes = load(tmp_path / "model.zip"), model.assessment_["audit"]["classes"]
    assert (list(classes), loaded.assessment_["audit"]) == ([0, 1], model.assessment_["audit"])
    recall, low, high = classes[1]["recall"]
    assert abs(recall - labels[truth == 1].mean()) < 0.75 * (high - low) < 0.2  # three standard errors
    np.testing.assert_array_equal([model.target_labels_, loaded.predict(target)], [labels, predicted])
    np.testing.assert_array_equal(*(each.predict_set(target, 0.8, per_class=True) for each in (loaded, model)))
    confidence = model.target_proba_[np.arange(1500), labels]
    assert f"<dt>Mean confidence</dt><dd>{confidence.mean():.2f}" in model.report()._page
    with pytest.warns(AdaptationWarning, match="rule out 1 for any row"):
        assert model.predict_set(None, 0.98, per_class=True)[:, 1].all()


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_the_estimators_sets_cover_the_rare_class_on_average_over_audits(task, class_weight):
    (X, y, target, truth), covered = task, []
    for seed in range(8):
        model = ARGDA(class_weight=class_weight, random_state=seed, max_iter=1).fit(X, y, target)
        model.calibrate({row: truth[row] for row in model.audit(300)})
        covered.append(model.predict_set(target, 0.8, per_class=True)[truth == 1, 1].mean())
    assert 0.8 - 2 * np.std(covered) / len(covered) ** 0.5 < np.mean(covered) < 0.95


def test_macro_f1_recall_and_auc_are_scikit_learns():
    truth, proba, baseline = overlapping(0.05, 2)
    saved = type(
        "Saved", (), {"classes": np.array(["dry", "wet"]), "answers": np.array(["dry", "wet"]), "unknown": None}
    )
    scorer = Scorer(Coded(saved.classes, truth), saved, known=np.arange(100))
    scorer.add(0, labels := proba.argmax(axis=1), baseline, proba)
    record = scorer.describe()
    for prefix, said in (("", labels[100:]), ("baseline_", baseline[100:])):
        assert record[f"{prefix}macro_f1"] == pytest.approx(f1_score(truth[100:], said, average="macro"))
        assert list(record[f"{prefix}recall"].values()) == pytest.approx(recall_score(truth[100:], said, average=None))
    assert record["auc"] == pytest.approx(roc_auc_score(truth[100:], proba[100:, 1]), abs=1e-4)
    assert [title for title, _ in describe_accuracy(record)] == ["accuracy", "macro-F1", "recall", "AUC"]


def test_sets_of_new_rows_ask_for_the_baseline_that_was_audited(task):
    X, y, target, truth = task
    mine = LogisticRegression().fit(X, y)
    model = ARGDA().fit(X, y, target, baseline=mine)
    model.calibrate({row: truth[row] for row in model.audit(200)})
    (pool,) = pools(truth, truth, np.ones(1500), 1)
    assert "baseline=" in audit_of(pool, truth, 100).assessment(model.assessment_, True)["next"]
    with pytest.raises(InputError, match="baseline="):
        model.predict_set(target)
    assert model.predict_set(target, baseline=mine)[np.arange(1500), truth].mean() >= 0.9


def test_a_sharded_fit_on_disk_is_audited_as_one_in_memory(task, shard, spill_everything):
    X, y, target, truth = task
    shard(400, 256)
    models = [ARGDA().fit(X, y, target)]
    spill_everything()
    models.append(ARGDA().fit(X, y, target))
    first, second = (model.calibrate({row: truth[row] for row in model.audit(200)}) for model in models)
    assert not isinstance(second.target_labels_, np.ndarray)
    assert first.assessment_["audit"] == second.assessment_["audit"]
    np.testing.assert_array_equal(
        first.predict_set(None, 0.7, per_class=True), second.predict_set(None, 0.7, per_class=True)
    )


@pytest.mark.filterwarnings("ignore::argda_scale.errors.AdaptationWarning")
def test_true_labels_of_most_of_coil_are_accepted(data_dir):
    (X, y), (target, truth) = (read_arrays(data_dir, name) for name in ("coil_1", "coil_2"))
    model = ARGDA().fit(X, y, target)
    accuracy = model.estimate_accuracy({row: truth[row] for row in model.audit(400)})
    assert accuracy.low <= np.mean(model.target_labels_ == truth) <= accuracy.high


@pytest.mark.filterwarnings("ignore::argda_scale.errors.AdaptationWarning")
def test_rare_rain_that_a_weighted_baseline_finds_more_of_is_seldom_better(data_dir):
    def thinned(name):
        X, y = read_arrays(data_dir, f"large/{name}")
        dry, rainy = (np.flatnonzero(y == label) for label in (0, 1))
        rows = np.sort(np.r_[dry, np.random.default_rng(0).choice(rainy, len(dry) // 49, replace=False)])
        return pd.DataFrame(X[rows]).add_prefix("x"), y[rows]

    (X, y), (target, truth) = thinned("rain_south"), thinned("rain_east")
    mine = HistGradientBoostingClassifier(class_weight="balanced", random_state=0).fit(X, y)
    model = ARGDA().fit(X, y, target, baseline=mine)
    assert model.target_labels_[truth == 1].mean() < model.baseline_labels_[truth == 1].mean() - 0.2
    draws = [model.set_params(random_state=seed).audit(100) for seed in range(20)]
    verdicts = [
        model.set_params(random_state=seed).calibrate(dict(zip(rows, truth[rows], strict=True))).assessment_["verdict"]
        for seed, rows in enumerate(draws)
    ]
    assert truth[draws].sum(axis=1).mean() > 5 and verdicts.count("better") <= 2


def test_the_gain_is_exact_once_every_differing_row_is_audited():
    truth, proba, _ = (each[:500] for each in overlapping(0.05, 2))
    labels = proba.argmax(axis=1)
    baseline = np.where(np.arange(500) < 3, 1 - labels, labels)
    gain = np.mean(labels == truth) - np.mean(baseline == truth)
    audits = [audit_of(pool, truth, 200) for pool in pools(labels, baseline, proba.max(axis=1), 20)]
    complete = [audit for audit in audits if (audit.pool.labels != baseline[audit.pool.rows])[audit.places].sum() == 3]
    assert complete
    for audit in complete:
        assert tuple(audit.gain(baseline[audit.pool.rows])) == pytest.approx((gain,) * 3, abs=1e-12)
