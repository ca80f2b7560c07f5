"""Accuracy on the public benchmarks, and the script that measures it."""

import numpy as np
import pytest

from argda_scale import ARGDA
from bench.accuracy.runner import BASELINES, Runner
from bench.accuracy.tasks import LARGE, OTHER, PAPER, Domain, Task, mixed
from tests.small_task import small_task

pytestmark = pytest.mark.filterwarnings("ignore::argda_scale.errors.AdaptationWarning")


@pytest.fixture
def runner(data_dir, tmp_path):
    return Runner(data_dir, tmp_path / "fits.jsonl", None)


@pytest.mark.parametrize(
    ("name", "floor"),
    [("digits", 82), ("COIL20", 97), ("SURF", 52), ("usps_9298 → mnist_70000", 90), ("mnist_70000 → usps_9298", 85)],
)
def test_the_defaults_reach(name, floor, runner):
    assert np.mean([runner.accuracy(task, {}) for task in (PAPER | LARGE)[name]]) >= floor


def test_the_defaults_reach_84_on_a_hard_pair_of_poses(runner):
    assert runner.accuracy(next(task for task in PAPER["PIE"] if task.name == "pie_07 → pie_29"), {}) >= 84


def test_unseen_digits_are_within_2_points_of_the_fitted_ones(runner):
    source, target = runner.domains(*LARGE["usps_9298 → mnist_70000"])
    model = ARGDA().fit(source.X, source.y, target.X[::2])
    assert model.score(target.X[1::2], target.y[1::2]) > np.mean(model.target_labels_ == target.y[::2]) - 0.02


def test_tune_does_no_harm_on_wine(runner):
    task = OTHER["wine"][0]
    assert runner.tuned(task) >= max(runner.accuracy(task, {}), *(runner.baseline(task, name) for name in BASELINES))


def test_the_defaults_notice_that_half_the_digits_are_absent(runner):
    assert runner.rounds(mixed(PAPER["digits"][1], "absent"), {})["shares"] == "estimated"


def test_thinned_targets_have_the_priors_that_they_claim(tmp_path):
    labels = np.arange(40_000) % 4
    task = Task("even", None, lambda _: Domain(labels[:, None], labels))
    absent, skewed, dominated = (
        np.bincount(mixed(task, mix).target(tmp_path).y, minlength=4) for mix in ("absent", "skewed", "dominated")
    )
    assert sorted(absent) == [0, 0, 10_000, 10_000]
    assert skewed.max() / skewed.min() == 10
    assert dominated.max() / dominated.sum() == 0.8


@pytest.mark.parametrize("digit", [0, 1, 2])
def test_a_target_of_mostly_one_digit_beats_the_baseline(digit, runner):
    source, target = runner.domains(*LARGE["usps_9298 → mnist_70000"])
    main, others = np.flatnonzero(target.y == digit), np.flatnonzero(target.y != digit)
    rows = np.union1d(main, np.random.default_rng(0).permutation(others)[: len(main) // 4])
    model = ARGDA().fit(source.X, source.y, target.X[rows])
    assert np.mean(model.target_labels_ == target.y[rows]) > np.mean(model.baseline_labels_ == target.y[rows])


def test_a_result_is_logged_and_not_computed_again(tmp_path):
    X, y, target, truth = small_task(noise=2)
    task, log = Task("small", lambda _: Domain(X, y), lambda _: Domain(target, truth)), tmp_path / "fits.jsonl"
    accuracy = Runner(tmp_path, log, 1).accuracy(task, {"n_votes": 3})
    assert accuracy == 100 * np.mean(ARGDA(n_votes=3).fit(X, y, target).target_labels_ == truth)
    assert Runner(tmp_path, log, 1).accuracy(Task("small", None, None), {"n_votes": 3}) == accuracy
