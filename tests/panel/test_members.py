"""The plain members, against scikit-learn's."""

import numpy as np
import pytest
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

from argda_scale.execution import samples
from argda_scale.execution.samples import Draws
from argda_scale.panel import members, trees
from argda_scale.panel.classifiers import Trees
from tests.blobs import blobs
from tests.panel import oracle
from tests.small_task import fit_despite_doubts


def sample_of(X, y):
    return members.Sample(X.astype(np.float32), y, np.ones(len(y), np.float32), y.max() + 1, 0)


def table(rows, seed):
    """Thresholds and an interaction decide the class, among columns that say nothing."""
    X = (rng := np.random.default_rng(seed)).standard_normal((rows, 12))
    return X, ((((X[:, 0] > 0) & (np.abs(X[:, 1]) < 1)) | (X[:, 2] > 1)) ^ (rng.random(rows) < 0.1)).astype(int)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_logistic_regression_is_scikit_learns(n_classes):
    y = np.arange(200) % n_classes
    X = blobs(y, np.random.default_rng(0)) / 10
    ours = members.logistic(sample_of(X, y), 1)
    np.testing.assert_allclose(ours(X), LogisticRegression().fit(X, y).predict_proba(X), atol=0.01)


@pytest.mark.parametrize("train", [trees.extra_trees, trees.boosted_trees])
def test_trees_give_a_row_the_same_probabilities_alone_and_among_many(train):
    trained, rows = train(sample_of(*table(400, 0))), table(30, 1)[0].astype(np.float32)
    np.testing.assert_array_equal(np.concatenate([trained(row[None]) for row in rows]), trained(rows))


def test_extra_trees_are_the_oracles():
    (X, y), rows = table(300, 0), table(200, 1)[0].astype(np.float32)
    X[:, 3:9] = X[:, 3:9] > 1.5  # constant in most nodes
    expected = oracle.extra_trees(X.astype(np.float32), y, rows, seed=0)
    np.testing.assert_allclose(trees.extra_trees(sample_of(X, y))(rows), expected, atol=1e-6)


@pytest.mark.parametrize("n_classes", [3, 40])
def test_extra_trees_are_as_accurate_as_scikit_learns(n_classes):
    rng, y = np.random.default_rng(0), np.arange(4_000) % n_classes
    X = (rng.standard_normal((n_classes, 30)) * (np.arange(30) < 8))[y] + 0.7 * rng.standard_normal((len(y), 30))
    rival = ExtraTreesClassifier(48, min_samples_leaf=2, random_state=0).fit(X[:1_000], y[:1_000])
    said = trees.extra_trees(sample_of(X[:1_000], y[:1_000]))(X[1_000:].astype(np.float32)).argmax(axis=1)
    assert np.mean(said == y[1_000:]) > rival.score(X[1_000:], y[1_000:]) - 0.03


def test_boosting_finds_a_narrow_band_in_a_long_tail():
    X = np.exp(4 * np.random.default_rng(0).standard_normal((4_000, 3)))
    y = ((X[:, 0] > 1) & (X[:, 0] < 2)).astype(int)
    said = trees.boosted_trees(sample_of(X[:2_000], y[:2_000]))(X[2_000:].astype(np.float32)).argmax(axis=1)
    assert np.mean(said == y[2_000:]) > 0.995


@pytest.mark.parametrize("train", [trees.extra_trees, trees.boosted_trees])
def test_trees_on_constant_columns_give_the_priors(train):
    X, y = np.ones((100, 2), np.float32), (np.arange(100) < 25).astype(int)
    np.testing.assert_allclose(train(sample_of(X, y))(X), np.tile([0.75, 0.25], (100, 1)), atol=1e-3)


def test_a_large_table_is_labelled_as_well_as_by_gradient_boosting(monkeypatch):
    monkeypatch.setattr(samples, "SAMPLE_ROWS", 1_500)
    (X, y), (target, truth) = table(12_000, 0), table(2_000, 1)
    model = fit_despite_doubts(X, y, target, max_iter=1)
    weights = model.assessment_["weights"]
    assert max(weights, key=weights.get) == "gradient boosting"
    rival = HistGradientBoostingClassifier(random_state=0).fit(X, y).score(target, truth)
    assert np.mean(model.target_labels_ == truth) > rival - 0.015


@pytest.mark.parametrize("child", [0, 3, -1])
def test_a_damaged_tree_is_refused(child):
    nodes = np.array([[0, 1, child], [-1, 0, 0], [-1, 1, 0]], np.int32)
    with pytest.raises(ValueError, match="outside itself"):
        Trees(np.zeros(1, np.int32), nodes, np.zeros(3, np.float32), np.eye(2, dtype=np.float32), False)


def test_a_sample_holds_enough_of_a_rare_class_to_learn_it():
    labels = np.random.default_rng(0).permutation(np.repeat([0, 1, 2, 3], [200_000, 70, 3, 0]))
    rows = Draws(0).stratified("test", labels, 2_000)
    assert (np.diff(rows) > 0).all() and len(rows) < 2_100
    assert np.bincount(labels[rows])[1] > 50 and np.bincount(labels[rows])[2] == 3


@pytest.mark.parametrize(("n_classes", "rows"), [(100, 900), (1_000, 3_000)])
def test_the_accuracy_on_held_out_rows_of_pure_noise_is_chance(n_classes, rows, monkeypatch):
    monkeypatch.setattr(samples, "SAMPLE_ROWS", rows // 3)
    X, y = np.random.default_rng(0).standard_normal((rows, 64)), np.arange(rows) % n_classes
    said = fit_despite_doubts(X, y, X[:50] + 0.1, max_iter=0, safeguard=False).assessment_
    assert said["baseline_source_accuracy"] < 1 / n_classes + 0.02
