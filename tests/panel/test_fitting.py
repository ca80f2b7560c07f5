"""The outlier score: where its threshold falls."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from argda_scale import ARGDA, load
from argda_scale.errors import DoubtWarning
from argda_scale.panel.outlier_fit import fit_outlier_score
from tests.blobs import blobs, even

ANY_LENGTH = np.array([-np.inf, np.inf])


def novelty_of(y, truth, seed=0):
    rng = np.random.default_rng(seed)
    source, target = (np.float32(rows / 7) for rows in (blobs(y, rng), blobs(truth, rng, 0.27)))
    return fit_outlier_score(source, y, target, ANY_LENGTH)(target, np.zeros(len(target)))


@pytest.mark.parametrize(("n_source", "n_target"), [(60, 1_000), (1_000, 150), (500, 500)])
def test_the_threshold_follows_the_data_whatever_the_sizes(n_source, n_target):
    truth = even(n_target)
    assert np.mean(novelty_of(even(n_source), truth) > 0.5) < 0.02
    novel = novelty_of(np.arange(n_source) % 5, truth) > 0.5
    assert novel[truth == 5].mean() > 0.6 > 0.05 > novel[truth < 5].mean()


def test_the_known_rows_of_a_mostly_new_target_are_spared():
    truth = np.repeat(np.arange(6), [60, 60, 60, 180, 180, 180])
    novel = novelty_of(np.arange(600) % 3, truth) > 0.5
    assert novel[truth >= 3].mean() > 0.9 > 0.1 > novel[truth < 3].mean()


def test_a_weak_class_signal_that_the_shift_turns_is_no_novelty():
    rng, y = np.random.default_rng(0), np.arange(800) % 2
    source, target = rng.standard_normal((2, 800, 40), np.float32) / 7
    source[:, 0] += 0.15 * y
    target[:, 1] += 0.15 * y
    target[:, 20:] *= 2
    assert np.mean(fit_outlier_score(source, y, target, ANY_LENGTH)(target, np.zeros(800)) > 0.5) < 0.05


@pytest.mark.parametrize("seed", range(2))
def test_a_target_with_no_class_of_the_source_is_novel_and_doubtful(seed):
    rng, y = np.random.default_rng(seed), np.arange(600) % 3
    with pytest.warns(DoubtWarning) as raised:
        model = ARGDA().fit(blobs(y, rng), y, blobs(y + 3, rng, 0.27))
    assert any("unlike every source class" in str(each.message) for each in raised)
    assert np.mean(model.target_novelty_ > 0.5) > 0.8
    assert model.assessment_["verdict"] == "doubtful"


@pytest.mark.filterwarnings("ignore::argda_scale.errors.AdaptationWarning")
@pytest.mark.parametrize("missing", ["alpha", "beta", "gamma", "delta"])
def test_a_cell_type_that_the_reference_lacks_is_unknown(data_dir, missing):
    with np.load(data_dir / "pancreas_wang.npz") as wang, np.load(data_dir / "pancreas_xin.npz") as xin:
        X, y, target, truth = wang["X"], wang["names"][wang["y"]], xin["X"], xin["names"][xin["y"]]
    taken = ARGDA(unknown="other").fit(X[y != missing], y[y != missing], target).target_labels_ == "other"
    assert taken[truth == missing].mean() >= 0.7
    assert taken[truth != missing].mean() < 0.05


@pytest.mark.filterwarnings("ignore::argda_scale.errors.AdaptationWarning")
def test_a_class_too_rare_for_the_sample_is_not_novel():
    rng, y = np.random.default_rng(0), np.repeat(np.arange(3), [3_000, 3_000, 12])
    centres = np.array([[0, 0], [6, 0], [0, 30]])
    source, target = centres[y] + rng.standard_normal((2, len(y), 2))
    assert ARGDA(max_iter=0).fit(source, y, target).target_novelty_[y == 2].mean() < 0.25


def test_thousands_of_classes_need_no_table_of_rows_by_classes():
    rng, classes = np.random.default_rng(0), 6_000
    centres = rng.standard_normal((classes + 4, 24), np.float32)
    truth = np.r_[rng.integers(classes, size=800), classes + rng.integers(4, size=200)]
    source, target = (
        centres[each] + 0.2 * rng.standard_normal((len(each), 24), np.float32) for each in (range(classes), truth)
    )
    samples = source, np.arange(classes), target
    fit_outlier_score(*samples, ANY_LENGTH)  # compiling takes memory too
    tracemalloc.start()
    score, peak = fit_outlier_score(*samples, ANY_LENGTH), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < classes * len(target) * 2
    assert len(score.anchors) < classes
    novelty = score(np.r_[target, 9 * target[:1]], np.zeros(len(target) + 1))
    assert roc_auc_score(truth >= classes, novelty[:-1]) > 0.95
    assert novelty[-1] > 0.9 > 0.03 > np.mean(novelty[:800] > 0.5)


@pytest.mark.parametrize("name", ["format-2/model.zarr", "format-3/model.zip"])
def test_an_older_model_keeps_its_scores_when_it_is_saved_again(name, tmp_path):
    folder = Path(__file__).parents[1] / "fixtures"
    load(folder / name).save(tmp_path / "again")
    with np.load(folder / "outliers.npz") as stored:  # by the release that wrote format 3
        rows, proba, novelty = (stored[f"{name[:8]} {part}"] for part in ("rows", "proba", "novelty"))
    for model in (load(folder / name), load(tmp_path / "again")):
        projected = model._model.project(rows, np.ones(len(rows), int))
        np.testing.assert_allclose(model._model.proba(projected), proba, atol=1e-6)
        np.testing.assert_allclose(model._model.novelty(projected), novelty, atol=1e-5)
