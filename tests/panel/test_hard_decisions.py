"""Shifts on which a wrong choice of class priors, or too much trust in the rounds, costs many points."""

import numpy as np
import pytest
from sklearn.neighbors import KNeighborsClassifier

from argda_scale import ARGDA, tune
from bench.domains import accuracies
from bench.families import families, plain

pytestmark = pytest.mark.filterwarnings("ignore::argda_scale.errors.AdaptationWarning")


def blobs(rng, source_labels, truth, columns=10):
    """Unit noise, centres about 6 apart, and a target that has moved."""
    centres = 6 / np.sqrt(2) * np.linalg.qr(rng.standard_normal((columns, source_labels.max() + 1)))[0].T
    X, target = (centres[y] + rng.standard_normal((len(y), columns)) for y in (source_labels, truth))
    return X, target + 0.27 * rng.standard_normal(columns), centres


def assert_holds_its_own(labels, rival, truth):
    assert np.mean(labels == truth) > np.mean(rival == truth) - 0.03


@pytest.mark.parametrize(("large", "seed"), [(2_000, 0), (16_000, 0), (16_000, 1)])
def test_rare_classes_are_found_at_every_size(large, seed):
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.repeat(np.arange(8), [large] * 4 + [large // 10] * 2 + [70] * 2))
    X, target, _ = blobs(rng, y, y)
    labels, neighbours = ARGDA().fit(X, y, target).target_labels_, KNeighborsClassifier().fit(X, y)
    for rare in (6, 7):
        assert np.sum(labels[y == rare] == rare) >= 0.9 * np.sum(neighbours.predict(target[y == rare]) == rare)


@pytest.mark.parametrize("seed", range(8))
def test_no_stage_of_a_smooth_path_swallows_the_next(seed):
    rng = np.random.default_rng(seed)
    waves, times = rng.standard_normal((4, 40)), (rng.random(1_200), rng.uniform(0.5, 1, 900))
    X, target = (np.sin(np.outer(t, np.arange(1, 5)) * 2) @ waves + rng.standard_normal((len(t), 40)) for t in times)
    y, truth = ((6 * t).astype(int) for t in times)
    target += 0.27 * rng.standard_normal(40)
    assert_holds_its_own(ARGDA().fit(X, y, target).target_labels_, plain(X, y).predict(target), truth)


@pytest.mark.parametrize("seed", range(8))
def test_a_class_that_fills_a_few_small_domains_does_not_go_to_its_neighbour(seed):
    rng, y = np.random.default_rng(seed), np.arange(1_200) % 6
    truth = np.concatenate(
        [np.where(rng.random(100) < 0.7 * (site < 3), 5, rng.integers(5, size=100)) for site in range(12)]
    )
    X, target, centres = blobs(rng, y, truth)
    for rows, labels in ((X, y), (target, truth)):
        rows[labels == 5] += (centres[0] - centres[5]) / 3
    sites = np.repeat(np.arange(12), 100)
    target += 0.27 * rng.standard_normal((12, 10))[sites]
    model = ARGDA().fit(
        np.r_[X, target], np.r_[y, -np.ones_like(truth)], sample_domain=np.r_[np.ones_like(y), -1 - sites]
    )
    assert_holds_its_own(model.target_labels_, plain(X, y).predict(target), truth)


@pytest.mark.parametrize("seed", range(4))
def test_a_source_that_is_mostly_one_class_does_not_skew_an_even_target(seed):
    y, truth = np.repeat(np.arange(6), [1_400] + [120] * 5), np.arange(1_200) % 6
    X, target, _ = blobs(np.random.default_rng(seed), y, truth)
    rival = KNeighborsClassifier().fit(X, y).predict(target)
    assert_holds_its_own(ARGDA().fit(X, y, target).target_labels_, rival, truth)


@pytest.mark.slow
def test_shallow_sequencing_is_labelled_as_well_as_by_plain_classifiers(data_dir):
    X, y, target, truth = dict(families(data_dir, ["depth"]))["depth"][0]
    assert_holds_its_own(ARGDA().fit(X, y, target).target_labels_, plain(X, y).predict(target), truth)


@pytest.mark.slow
@pytest.mark.parametrize("fit", [ARGDA().fit, tune], ids=["fit", "tune"])
def test_half_of_the_digits_are_labelled_as_well_as_without_class_balance(fit, data_dir):
    X, y, target, truth = dict(families(data_dir, ["digits"]))["digits"][0]
    target, truth = (each[np.isin(truth, [0, 1, 4, 5, 8])] for each in (target, truth))
    assert_holds_its_own(fit(X, y, target).target_labels_, ARGDA(balance=0).fit(X, y, target).target_labels_, truth)


@pytest.mark.slow
def test_naming_the_batches_of_drifting_sensors_costs_under_a_point(data_dir):
    pooled, named = accuracies(data_dir, "gas", ["1"], ["2", "3", "6", "9"])
    assert named > pooled - 1
