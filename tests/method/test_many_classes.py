"""Fits that keep each row's few best classes."""

import numpy as np
import pandas as pd
import pytest
import zarr
from scipy import sparse

from argda_scale import ARGDA, adapt, class_scores, load
from argda_scale.cli import main
from argda_scale.method.graph import Attention
from argda_scale.synthetic import Generator

pytestmark = pytest.mark.filterwarnings("ignore::argda_scale.errors.AdaptationWarning")


def clusters(classes, each=4):
    rng, labels = np.random.default_rng(0), np.repeat(np.arange(classes), each)
    source, target = rng.standard_normal((classes, 24))[labels] + 0.2 * rng.standard_normal((2, len(labels), 24))
    return source, labels, target + 1.2


@pytest.fixture(scope="module")
def many_classes():
    X, y, target = clusters(class_scores.DENSE_CLASSES + 1)
    return ARGDA(max_iter=1).fit(X, y, target), y, target


def test_tallies_are_the_best_of_the_dense_sums():
    rng = np.random.default_rng(0)
    classes, values = (
        rng.integers(30, size=(200, 20)),
        rng.random((200, 20), np.float32) * (rng.random((200, 20)) > 0.4),
    )
    dense = class_scores.tallied(classes, values, 30, 0)
    best = np.where(dense >= np.sort(dense, axis=1)[:, -class_scores.SLOTS, None], dense, 0)
    for found in (
        class_scores.tallied(classes, values, 30, class_scores.SLOTS),
        class_scores.cut_to_top_k(lambda rows: rows, 30, class_scores.SLOTS, dense),
    ):
        np.testing.assert_allclose(class_scores.as_matrix(found, 30).toarray(), best, rtol=1e-6)
        np.testing.assert_array_equal(class_scores.best_class(found), dense.argmax(axis=1))
        np.testing.assert_allclose(class_scores.class_sums(found, 30), best.sum(axis=0), rtol=1e-5)


def test_attention_is_the_same_computed_or_stored(monkeypatch):
    means, sizes, groups = np.random.default_rng(0).standard_normal((40, 5)), np.arange(40) % 7, np.arange(40)
    stored = Attention(means, sizes, 1e-12)[groups[:, None], groups]
    monkeypatch.setattr(class_scores, "FEW_CLASSES", 0)
    np.testing.assert_array_equal(Attention(means, sizes, 1e-12)[groups[:, None], groups], stored)


def test_thousands_of_classes_are_labelled_and_come_back_sparse(many_classes):
    model, truth, target = many_classes
    assert np.mean(model.target_labels_ == truth) > max(0.97, np.mean(model.baseline_labels_ == truth))
    for proba in (model.target_proba_, model.predict_proba(target)):
        assert isinstance(proba, sparse.csr_array) and proba.shape == (len(target), len(model.classes_))
        assert np.diff(proba.indptr).max() <= class_scores.SLOTS and proba.sum(axis=1).max() < 1 + 1e-5
        assert np.mean(proba.argmax(axis=1) == model.target_labels_) > 0.99
    assert len(set(model.suggest(20))) == 20


def test_a_saved_model_of_them_predicts_alike_in_any_batch(many_classes, tmp_path):
    model, _, target = many_classes
    model.save(tmp_path / "model.zip")
    rows = np.vstack([target[::400] + 0.05, np.full(24, 1e6)])
    expected, loaded = model.predict_proba(rows).toarray(), load(tmp_path / "model.zip")
    alone = sparse.vstack([loaded.predict_proba(row[None]) for row in rows]).toarray()
    np.testing.assert_allclose(alone, expected, atol=1e-6)
    assert expected[-1].max() < 0.01 < expected[:-1].max(axis=1).min()


def test_the_commands_take_them(tmp_path):
    X, y, target = clusters(class_scores.DENSE_CLASSES + 1, 3)
    paths = [tmp_path / name for name in ("source.npz", "target.npz", "out")]
    np.savez(paths[0], X=X, y=y)
    np.savez(paths[1], X=target, y=y)
    assert adapt(*paths[:2], out=paths[2], max_iter=1)["accuracy"] > 0.95
    result = zarr.open_group(paths[2] / "result.zarr", mode="r")
    best = np.take_along_axis(result["proba_classes"][:], result["proba_values"][:].argmax(axis=1)[:, None], axis=1)
    np.testing.assert_array_equal(best[:, 0], result["labels"][:])
    assert not main(["suggest", str(paths[2]), "-n", "5", "-o", str(tmp_path / "rows.csv")])
    assert not main(["predict", str(paths[2] / "model.zarr"), str(paths[1]), "-o", str(tmp_path / "said.csv")])
    assert np.mean(pd.read_csv(tmp_path / "said.csv")["label"] == y) > 0.95


@pytest.mark.parametrize("safeguard", [True, False])
def test_hundreds_of_classes_stay_dense_and_keep_every_setting(safeguard, spill_everything):
    X, y, target = clusters(150, 12)
    prior, known = np.r_[0, np.full(149, 1 / 149)], {20: 77}
    domains = np.r_[np.ones(len(y), int), -1 - np.arange(len(y)) % 2]

    def fit():
        model = ARGDA(class_prior=prior, safeguard=safeguard, max_iter=1, neighbors="cells")
        return model.fit(np.vstack([X, target]), np.r_[y, y * 0 - 1], sample_domain=domains, known=known)

    model = fit()
    assert model.target_proba_.shape == (len(y), 150) and model.target_proba_[20, 77] == 1
    np.testing.assert_allclose(model.target_proba_.sum(axis=1), 1, atol=1e-4)
    assert 0 not in model.target_labels_ and np.mean(model.target_labels_ == y) > 0.95
    if safeguard:  # far rows fade towards even odds, but not towards the class that is ruled out
        far = model.predict_proba(1e3 * target[:5], sample_domain=-1)
        assert far.max() < 0.5 and not far[:, 0].any() and not model.target_proba_[:, 0].any()
    spill_everything()
    np.testing.assert_array_equal(fit().target_proba_[:], model.target_proba_)


def test_classes_that_overlap_but_are_far_above_chance_are_not_given_up():
    generator = Generator(32, 300)
    (X, y), (target, truth) = (generator.rows(side, 0, 2_400) for side in ("source", "target"))
    model = ARGDA(max_iter=2).fit(X, y, target)
    assert np.mean(model.target_labels_ == truth) > 2 * np.mean(model.baseline_labels_ == truth)
