"""Target labels that the user gives."""

import numpy as np
import pandas as pd
import pytest

from argda_scale import ARGDA, load
from argda_scale.errors import InputError
from bench.families import Task
from bench.scoreboard import Case, Scores, rival
from tests.blobs import blobs, even

NAMES = np.array(["ant", "bee", "cat", "dog", "eel", "flamingo"])
RNG = np.random.default_rng(0)
X, Y, TARGET, TRUTH = blobs(even(300), RNG), NAMES[even(300)], blobs(even(240), RNG, 0.27), NAMES[even(240)]


def test_known_labels_are_kept_even_against_the_data():
    model = ARGDA().fit(X, Y, TARGET, known={0: "dog", 7: "bee"})
    assert model.target_labels_[[0, 7]].tolist() == ["dog", "bee"]
    np.testing.assert_array_equal(model.target_proba_[[0, 7]], np.eye(6)[[3, 1]])


@pytest.mark.parametrize("lacking", ["ant", "flamingo"])
def test_a_class_that_the_source_lacks_spreads_from_a_few_rows(lacking, tmp_path):
    rows, kept = np.flatnonzero(lacking == TRUTH), lacking != Y
    model = ARGDA().fit(X[kept], Y[kept].tolist(), TARGET, known=dict.fromkeys(rows[:3], lacking))
    assert model.classes_.tolist() == NAMES.tolist()
    assert np.mean(model.target_labels_[rows] == lacking) > 0.9
    assert np.mean(model.target_labels_ == TRUTH) > 0.9
    model.save(tmp_path / "model")
    assert np.mean(load(tmp_path / "model").predict(TARGET[rows]) == lacking) > 0.9


def test_no_known_rows_change_nothing():
    plain = ARGDA(max_iter=1).fit(X, Y, TARGET)
    np.testing.assert_array_equal(ARGDA(max_iter=1).fit(X, Y, TARGET, known={}).target_proba_, plain.target_proba_)


def test_the_result_is_the_same_on_disk_from_a_series_and_with_ids(spill_everything):
    known = dict(enumerate(TRUTH[:12]))
    in_ram = ARGDA(max_iter=2).fit(X, Y, TARGET, known=known)
    spill_everything()
    rows, labels, ids = np.vstack([TARGET, X]), np.r_[[""] * 240, Y], np.repeat([-1, 1], [240, 300])
    spilled = ARGDA(max_iter=2).fit(rows, labels, sample_domain=ids, known=pd.Series(known)[::-1])
    np.testing.assert_array_equal(spilled.target_proba_, in_ram.target_proba_)


@pytest.mark.parametrize(
    ("known", "message"),
    [
        ({240: "ant"}, "row 240, and the target has 240 rows"),
        ({-1: "ant"}, "row -1"),
        ({"3": "ant"}, "whole numbers"),
        ({3: None}, "None for row 3"),
        ({3: " "}, "leave that row out"),
        ({3: 1}, "labels of that type"),
        (pd.Series(["ant", "bee"], [3, 3]), "two labels for row 3"),
        (["ant"], "give a dict"),
    ],
)
def test_bad_known_labels_are_refused(known, message):
    with pytest.raises(InputError, match=message):
        ARGDA().fit(X, Y, TARGET, known=known)


@pytest.mark.filterwarnings("ignore:.*unlike every source class")
def test_known_rows_show_the_embedding_a_shift_that_swaps_two_classes():
    """Column 0 tells the source's classes apart best, but the target has it reversed. Column 1 holds in both."""
    rng, codes = np.random.default_rng(2), np.arange(400) % 2
    source, target = (rng.standard_normal((400, 6)) + np.outer(codes - 0.5, [gap, 4, 0, 0, 0, 0]) for gap in (5, -5))

    def leaning(**known):
        model = ARGDA(normalize=False, n_components=1, max_iter=0).fit(source, codes, target, **known)
        origin, *moved = model.transform(np.eye(3, 6, -1))[:, 0]
        return abs((moved[0] - origin) / (moved[1] - origin))

    assert leaning(known=dict(enumerate(codes[:8]))) < leaning() / 2


def test_known_rows_that_count_from_1_are_refused():
    truth = NAMES[RNG.permutation(even(240))]
    target = blobs(np.searchsorted(NAMES, truth), RNG, 0.27)
    with pytest.raises(InputError, match="count from 1"):
        ARGDA().fit(X, Y, target, known={row + 1: truth[row] for row in range(0, 200, 4)})


@pytest.mark.filterwarnings("ignore:baseline agrees")
@pytest.mark.filterwarnings("ignore:The baseline agrees with plain classifiers")
def test_known_rows_take_weight_from_a_model_that_they_prove_wrong():
    wrong = np.eye(6)[np.random.default_rng(0).integers(6, size=240)]
    unaided, guided = (
        ARGDA().fit(X, Y, TARGET, known=known, baseline=wrong) for known in ({}, dict(enumerate(TRUTH[:30])))
    )
    assert guided.assessment_["weights"].get("your model", 0) <= unaided.assessment_["weights"].get("your model", 0)
    assert np.mean(guided.target_labels_ == TRUTH) > 0.95


@pytest.mark.filterwarnings("ignore::argda_scale.errors.AdaptationWarning")
@pytest.mark.parametrize("n_known", [5, 20, 200, 2_000])
def test_known_labels_are_worth_as_much_as_to_a_plain_classifier(n_known):
    """The classes overlap, and the target's lie along other columns than the source's."""
    rng, y, truth = np.random.default_rng(0), np.arange(600) % 3, np.arange(3_600) % 3
    source, target = (rng.standard_normal((len(each), 12)) for each in (y, truth))
    source[:, :3] += 2.5 * np.eye(3)[y]
    target[:, :6] += np.c_[0.8 * np.eye(3)[truth], 2 * np.eye(3)[truth]]
    rows = np.sort(ARGDA().fit(source, y, target).suggest(n_known))
    ours = ARGDA().fit(source, y, target, known=dict(zip(rows, truth[rows], strict=True))).target_labels_
    theirs = rival(Case("", "", Task(source, y, target, truth), False), rows).argmax(axis=1)
    assert np.delete(ours == truth, rows).mean() > np.delete(theirs == truth, rows).mean() - 0.01


@pytest.mark.filterwarnings("ignore::argda_scale.errors.AdaptationWarning")
def test_known_rows_of_a_lopsided_target_do_not_cost_it_its_rare_class():
    """The signal is weak, so a full correction for the label shift would give nearly every row to the common class."""
    gains = []
    for seed in range(4):
        rng, y, truth = np.random.default_rng(seed), np.arange(800) % 2, np.arange(800) % 10 == 0
        source, target = (rng.standard_normal((800, 10)) + np.eye(10)[0] * each[:, None] for each in (y, truth))
        task, rows = Task(source, y, target, truth.astype(int)), np.sort(ARGDA().fit(source, y, target).suggest(20))
        ours = ARGDA().fit(source, y, target, known=dict(zip(rows, task.y_target[rows], strict=True))).target_proba_
        both = ours, rival(Case("", "", task, False), rows)
        ours, theirs = (Scores.of(np.delete(each, rows, axis=0), np.delete(task.y_target, rows)) for each in both)
        gains.append(ours.over(theirs))
    assert not any(each["lost"] for each in gains)
    assert np.mean([each["macro-F1"] for each in gains]) > 0
