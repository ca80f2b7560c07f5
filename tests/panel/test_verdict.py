"""The verdict of a fit that no audit has measured."""

import shlex

import pytest

from argda_scale.errors import AdaptationWarning, noted_doubts, noting_warnings
from argda_scale.evaluation.verdict import in_shell, verdict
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
