"""The verdict of a fit that no audit has measured."""

import shlex
import warnings
from types import SimpleNamespace

import numpy as np
import pytest

from argda_scale.errors import AdaptationWarning, noted_doubts, noting_warnings
from argda_scale.evaluation.verdict import assess, in_shell, verdict
from argda_scale.messages import doubt, warn


@pytest.mark.parametrize(("differing", "word"), [(0, "agrees"), (49, "agrees"), (50, "unchecked"), (1000, "unchecked")])
def test_the_word_follows_the_share_of_rows_at_stake(differing, word):
    said = verdict(differing, 1000, [])
    assert said["verdict"] == word
    assert f"{differing:,} labels of 1,000" in said["reason"]


def test_a_doubt_outranks_agreement():
    said = verdict(0, 1000, ["The columns differ.", "So do the units."])
    assert (said["verdict"], said["reason"]) == ("doubtful", "The columns differ.")


def test_a_fit_that_has_known_labels_is_sent_to_an_audit():
    first, second = (shlex.split(in_shell(verdict(300, 1000, [], known), "my out")["next"]) for known in (0, 20))
    assert first[:3] == second[:3] == ["argda", "suggest", "my out"]
    assert ("--audit" in first, "--audit" in second) == (False, True)


def test_only_warnings_that_are_marked_are_doubts():
    with noting_warnings() as noted, pytest.warns(AdaptationWarning):
        warn("Gaps were filled.")
        doubt("The units differ.")
        doubt("The units differ.")
        assert noted_doubts() == ["The units differ."]
    assert noted == ["Gaps were filled.", "The units differ."]
    assert noted_doubts() == []


@pytest.mark.parametrize(("weight", "word", "adapted"), [(0.0, "agrees", False), (0.8, "doubtful", True)])
def test_unsettled_rounds_count_only_as_far_as_they_gave_the_labels(weight, word, adapted):
    panel = SimpleNamespace(weight=weight, user_weight=0, plain=SimpleNamespace(members=[]))
    given = {"n_differing": 0, "changed": 0, "labels": np.arange(10) % 2, "classes": np.arange(2), "diagnostics": {}}
    with noting_warnings(), warnings.catch_warnings(action="ignore"):
        said = assess(panel, None, None, "assumed", **given, n_known=0, unsettled=0.2)
    assert (said["verdict"], "not adapted" not in said["reason"]) == (word, adapted)
