"""What an audit guarantees, over many draws of its stratified sample, and the estimator's methods for it."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
import zarr
from scipy import sparse

from argda_scale import ARGDA, class_scores, load
from argda_scale.errors import AdaptationWarning, InputError
from argda_scale.evaluation import guarantees, methods
from argda_scale.evaluation.audit import examine
from argda_scale.evaluation.guarantees import conformity, least_confidence, set_cutoff, sets_of
from argda_scale.evaluation.sampling import draw_pool
from tests.small_task import small_task

N, NONE = 2000, np.empty(0, np.int32)
RNG = np.random.default_rng(0)
PROBA = RNG.dirichlet(np.full(6, 0.3), N).astype(np.float32)
CONFIDENCE, LABELS = PROBA.max(axis=1), PROBA.argmax(axis=1)
TRUTH = (PROBA**0.7 / RNG.exponential(size=PROBA.shape)).argmax(axis=1)  # the fit is too sure
POOLS = [draw_pool(LABELS, None, CONFIDENCE, range(6), None, NONE, seed) for seed in range(300)]
DRAWS = [pool.draw(100) for pool in POOLS]


def audited(seed, baseline, rows=None, truth=TRUTH, in_row_order=False):
    """The keys that an audit adds to the assessment."""
    pool, rows = replace(POOLS[seed], baseline=baseline[POOLS[seed].rows]), DRAWS[seed] if rows is None else rows
    return examine(pool, rows, truth[rows].tolist(), in_row_order).assessment({}, True)


def changed(share, to):
    return np.where(np.random.default_rng(1).random(N) < share, to, LABELS)


@pytest.mark.parametrize(
    ("baseline", "word"),
    [(changed(0.7, 0), "better"), (changed(0.5, TRUTH), "worse"), (changed(0.03, 0), "level"), (LABELS, "level")],
)
def test_the_gains_interval_holds_and_decides_the_verdict(baseline, word):
    gain, differing = np.mean(LABELS == TRUTH) - np.mean(baseline == TRUTH), int(np.sum(baseline != LABELS))
    found = [audited(seed, baseline) for seed in range(len(DRAWS))]
    estimate, low, high = np.transpose([each["audit"]["gain"] for each in found])
    assert np.mean((low <= gain) & (gain <= high)) >= 0.95
    assert abs(estimate.mean() - gain) < 0.01
    assert np.median(high - low) <= min(0.28, 2 * differing / N)
    assert np.mean([each["verdict"] == word for each in found]) > 0.85


def test_the_gain_of_a_whole_target_is_exact_and_skipping_the_losses_gains_nothing():
    baseline = changed(0.5, TRUTH)
    gain = np.mean(LABELS == TRUTH) - np.mean(baseline == TRUTH)
    assert audited(0, baseline, np.arange(N))["audit"]["gain"] == pytest.approx([gain] * 3)
    easy = DRAWS[0][(baseline == LABELS)[DRAWS[0]]]
    with pytest.warns(AdaptationWarning, match="Skipped"):
        assert audited(0, baseline, easy)["audit"]["gain"].low <= gain


@pytest.mark.parametrize("coverage", [0.8, 0.9, 0.95])
def test_sets_cover_as_often_as_asked(coverage):
    scores = conformity(PROBA, TRUTH)
    cutoffs = [set_cutoff({"conformity": scores[rows].tolist()}, coverage) for rows in DRAWS]
    covered = [sets_of(PROBA, cutoff)[np.arange(N), TRUTH].mean() for cutoff in cutoffs]
    assert coverage - 0.003 < np.mean(covered) < coverage + 0.02


@pytest.mark.parametrize(
    ("rates", "wanted", "least_kept"),
    [(CONFIDENCE**0.2, 0.8, 0.55), (np.full(N, 0.89), 0.9, 0), (1.3 - CONFIDENCE, 0.8, 0), (np.ones(N), 0.95, 1)],
    ids=["ranked", "just short", "reversed", "perfect"],
)
@pytest.mark.parametrize("confidence", [CONFIDENCE, CONFIDENCE.round(1)], ids=["distinct", "tied"])
def test_the_threshold_holds(confidence, rates, wanted, least_kept):
    right = np.random.default_rng(2).random(N) < rates
    kept = [confidence > least_confidence(confidence[rows], right[rows], wanted, 100) for rows in DRAWS]
    assert np.mean([not rows.any() or right[rows].mean() >= wanted for rows in kept]) >= 0.95
    assert np.mean(kept) >= least_kept


def test_too_few_rows_guarantee_nothing():
    assert least_confidence(CONFIDENCE[:58], np.ones(58, bool), 0.95, 58) == np.inf  # as 0.95^58 > 0.05
    assert set_cutoff({"conformity": [1.0] * 9}, 0.9) == 0


def test_the_fits_own_answers_measure_nothing():
    with pytest.raises(InputError, match="own answers"):
        audited(0, LABELS, np.arange(N), np.r_[TRUTH[:100], LABELS[100:]], in_row_order=True)


@pytest.mark.parametrize("size", [1100, N])
def test_an_audit_may_show_that_an_unsure_fit_is_all_right(size):
    assert audited(0, LABELS, POOLS[0].draw(size), LABELS)["audit"]["accuracy"].estimate == 1


TASK = small_task(300, 600, n_classes=5, noise=2.0)


@pytest.fixture(scope="module")
def stored():
    return pickle.dumps(ARGDA().fit(TASK.X, TASK.y, TASK.target, known={3: TASK.truth[3]}))


def calibrated(model, n=100, truth=TASK.truth):
    return model.calibrate({row: truth[row] for row in model.audit(n)})


def test_calibrating_changes_no_label_and_does_not_compound(stored):
    before, model = pickle.loads(stored), calibrated(pickle.loads(stored))
    np.testing.assert_array_equal(model.target_proba_.argmax(axis=1), before.target_labels_)
    assert (np.abs(model.target_proba_ - before.target_proba_).max() > 0.01, model.target_proba_[3].max()) == (True, 1)
    labels = {row: TASK.truth[row] for row in before.audit(100)}
    assert model.assessment_["audit"]["accuracy"] == before.estimate_accuracy(labels)
    assert model.assessment_["verdict"] in ("better", "worse", "level")
    assert model.assessment_["reason"] in model._repr_html_()
    again = calibrated(pickle.loads(pickle.dumps(calibrated(before, 30))))
    np.testing.assert_array_equal(again.target_proba_, model.target_proba_)
    assert again.assessment_ == model.assessment_
    sets = model.predict_set(None, 0.9)
    assert (sets.dtype, sets[3].sum(), sets[np.arange(600), model.target_labels_].all()) == (bool, 1, True)
    assert 0.83 < sets[np.arange(600), TASK.truth].mean() < 0.97
    sure = model.target_proba_.max(axis=1) > model.threshold(0.6)
    assert np.mean(model.target_labels_[sure] == TASK.truth[sure]) >= 0.6


def test_a_saved_model_keeps_the_calibration(stored, tmp_path):
    before, model = pickle.loads(stored), calibrated(pickle.loads(stored))
    model.save(tmp_path / "model.zip")
    loaded, new = load(tmp_path / "model.zip"), TASK.target + 0.1
    np.testing.assert_array_equal(loaded.predict_proba(new), model.predict_proba(new))
    assert np.abs(loaded.predict_proba(new) - before.predict_proba(new)).max() > 0.01
    np.testing.assert_array_equal(loaded.predict(new), before.predict(new))
    np.testing.assert_array_equal(loaded.predict_set(new), model.predict_set(new))
    assert (loaded.threshold(0.6), loaded.assessment_["audit"]) == (model.threshold(0.6), model.assessment_["audit"])


def test_what_cannot_be_guaranteed_is_said(stored):
    model = pickle.loads(stored)
    for method in (model.predict_set, model.threshold):
        with pytest.raises(InputError, match="not been calibrated"):
            method()
    calibrated(model, 20)
    with pytest.raises(InputError, match="between 0 and 1"):
        model.threshold(95)
    with pytest.warns(AdaptationWarning, match="audit more rows"):
        assert model.predict_set(TASK.target, 0.99).all()
    with pytest.raises(InputError, match="not been calibrated"):
        model.fit(TASK.X, TASK.y, TASK.target).threshold()


def test_probabilities_that_do_not_fit_the_budget_are_recalibrated_on_disk(stored, tmp_path, monkeypatch):
    wanted, model = calibrated(pickle.loads(stored)), pickle.loads(stored).set_params(memory="1MB", work_dir=tmp_path)
    monkeypatch.setattr(methods, "_SMALL_BYTES", 1400)
    monkeypatch.setattr(guarantees, "BLOCK_VALUES", 350)
    assert isinstance(calibrated(model).target_proba_, zarr.Array)
    spilled = pickle.loads(stored)
    spilled.target_proba_ = zarr.array(spilled.target_proba_, chunks=(100, 5))
    for each in (model, calibrated(spilled), calibrated(pickle.loads(pickle.dumps(spilled)))):
        np.testing.assert_array_equal(each.target_proba_[:], wanted.target_proba_)
        np.testing.assert_array_equal(each.predict_set(), wanted.predict_set())


def test_top_k_probabilities_stay_sparse(monkeypatch):
    for module, name in ((class_scores, "FEW_CLASSES"), (class_scores, "DENSE_CLASSES"), (methods, "DENSE_CLASSES")):
        monkeypatch.setattr(module, name, 10)
    X, y, target, truth = small_task(600, 600, n_features=12, n_classes=12, noise=1.5)
    model = calibrated(ARGDA().fit(X, y, target), truth=truth)
    assert sparse.issparse(model.target_proba_)
    np.testing.assert_array_equal(model.target_proba_.argmax(axis=1), model.target_labels_)
    for sets in (model.predict_set(), model.predict_set(target)):
        assert (sets.shape, sets.dtype, sets.data.all()) == ((600, 12), bool, True)
        assert sets.toarray()[np.arange(600), truth].mean() > 0.83
