"""When the rounds end."""

from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

from argda_scale import ARGDA
from argda_scale.errors import DoubtWarning
from argda_scale.method.rounds import finished, unsettled, warn_of_rounds
from argda_scale.parameters import method_of
from tests.small_task import UNGUARDED, fit


def last_round(changes, recall=0.96, tol=None, many_classes=False, warm=False):
    history = [{"changed": changed, "recall": recall, "vote_recall": None} for changed in (None, *changes)]
    method = SimpleNamespace(tol=tol, max_iter=len(changes))
    return next(at for at in range(len(history)) if finished(history[: at + 1], method, many_classes, warm))


@pytest.mark.parametrize(
    ("job", "last"), [({}, 4), ({"warm": True}, 3), ({"many_classes": True}, 2), ({"many_classes": True, "tol": 0}, 5)]
)
def test_a_larger_job_stops_sooner_unless_tol_is_given(job, last):
    assert last_round([0.3, 0.05, 0.01, 0.001, 0], **job) == last


def test_a_large_job_whose_search_mostly_misses_stops_sooner():
    assert [last_round([0.3, 0.06, 0.03, 0.01], recall, warm=True) for recall in (0.3, 0.8)] == [2, 4]


@pytest.mark.parametrize("large", ["many_classes", "warm"])
def test_changes_that_level_off_end_a_large_job_only_if_its_search_is_poor(large):
    changes = [0.9, 0.56, 0.5, 0.5, 0.5]
    assert last_round(changes, recall=0.4, **{large: True}) == 3
    assert last_round(changes, recall=0.4, tol=0.1, **{large: True}) == 5
    assert last_round(changes, **{large: True}) == last_round(changes, recall=0.4) == 5


@pytest.mark.parametrize(
    ("changes", "job", "expected"),
    [
        ([0.4, 0.3], {}, True),
        ([0.4, 0.01], {}, False),
        ([0.4, 0.3], {"tol": 0.35}, False),
        ([0.4, 0.08], {"max_iter": 10}, False),  # a large job stops there by design
        ([0.5, 0.5], {"recall": 0.4}, False),
        ([], {}, False),
    ],
)
def test_only_rounds_that_max_iter_cut_short_are_unsettled(changes, job, expected):
    history = [{"changed": each, "recall": job.get("recall"), "vote_recall": None} for each in (None, *changes)]
    method = SimpleNamespace(tol=job.get("tol"), max_iter=job.get("max_iter", len(changes)))
    assert unsettled(history, method) == (changes[-1] if expected else 0)


def test_a_fit_that_ends_unsettled_says_so():
    rng = np.random.default_rng(0)
    with pytest.warns(DoubtWarning, match=r"ended at max_iter with \d+% of the labels still changing"):
        fit(rng.normal(size=(90, 20)), np.arange(90) % 3, rng.normal(size=(90, 20)), max_iter=1, **UNGUARDED)


@pytest.mark.parametrize(("alpha", "warns"), [(0.9, True), (0.99, False)])
def test_a_solve_is_judged_by_the_goal_that_it_had(alpha, warns):
    record = {"class_counts": [10_000] * 2, "cg_residual": 0.01, "balance": 0, "balance_moved": 0}
    method = method_of(ARGDA().get_params(), np.arange(2))
    with pytest.warns(ConvergenceWarning, match="stopped short") if warns else nullcontext():
        warn_of_rounds([record], method, alpha)
