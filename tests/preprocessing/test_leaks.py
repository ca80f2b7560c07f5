"""Columns that predict the label stay, and are doubted if one alone gives it. Those of no use in the target go."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from argda_scale import ARGDA, adapt
from argda_scale.cli.summary import describe_accuracy
from argda_scale.errors import DoubtWarning
from argda_scale.preprocessing.encoding import describe_columns
from argda_scale.preprocessing.validation import check_domains
from tests.io.reading import read

pytestmark = pytest.mark.filterwarnings("ignore::argda_scale.errors.AdaptationWarning")
ROWS = 300
Y, TRUTH = np.arange(ROWS) // 100, np.random.default_rng(0).integers(3, size=ROWS)


def tables(extra, target=None, apart=1.0):
    """Two domains of overlapping classes, with the columns that `extra(labels, rng)` gives, or `target` in that one."""
    rng = np.random.default_rng(1)
    plain = (rng.standard_normal((ROWS, 3)) + apart * np.eye(3)[labels] for labels in (Y, TRUTH))
    first, second = (pd.DataFrame(rows, columns=list("abc")) for rows in plain)
    return first.assign(**extra(Y, rng)), second.assign(**(target or extra)(TRUTH, rng))


def columns(source, target, labels=Y):
    return describe_columns(check_domains(source, labels, target, None, "auto")[0].encoding)


def slipped(y, rng, share):
    return np.where(rng.permutation(ROWS) < share * ROWS, (y + 1) % 3, y)


CODES = {
    "numbers": lambda y, _: {"v": y},
    "fractions in another order": lambda y, _: {"v": np.array([7.5, -1.25, 3.1])[y]},
    "text": lambda y, _: {"v": np.array(["cat", "dog", "hen"])[y]},
    "categories": lambda y, _: {"v": pd.Categorical(10 * y)},
    "with gaps": lambda y, rng: {"v": np.where(rng.random(ROWS) < 0.3, np.nan, y)},
    "with slips": lambda y, rng: {"v": slipped(y, rng, 0.01)},
    "with a fill value": lambda y, rng: {"v": np.where(rng.random(ROWS) < 0.05, -999, y)},
    "with a word": lambda y, rng: {"v": np.where(rng.random(ROWS) < 0.05, "unknown", y.astype(str))},
    "with a level for the rest": lambda y, rng: {
        "v": np.where(rng.random(ROWS) < 0.4, "tbd", np.array(list("xyz"))[y])
    },
    "a reason for one class": lambda y, rng: {"v": np.where(y == 1, rng.choice(["price", "moved"], ROWS), None)},
    "an amount for most of one class": lambda y, rng: {"v": (y == 1) * (rng.random(ROWS) < 0.7) * rng.random(ROWS)},
    "the measurement that was cut": lambda y, rng: {"v": 40 + 20 * (y + rng.random(ROWS))},
    "subclasses": lambda y, rng: {"v": 10 * y + rng.integers(5, size=ROWS)},
    "subclasses by name": lambda y, rng: {"v": [f"kind {code}" for code in 10 * y + rng.integers(8, size=ROWS)]},
    "one-hot": lambda y, _: {"v": y == 1, "w": y == 2},
}


@pytest.mark.parametrize("name", CODES)
def test_a_column_that_gives_the_label_stays_and_is_doubted(name):
    source, target = tables(CODES[name])
    with pytest.warns(DoubtWarning, match="gives the label or a class: 'v'.*--ignore"):
        found = columns(source, target)
    assert (found["left_out"], found["suspects"]) == ({}, list(source.columns[3:]))


@pytest.mark.parametrize("name", CODES)
def test_a_column_that_is_constant_in_the_target_is_left_out(name):
    source, target = tables(CODES[name])
    found = columns(source, target.assign(**{column: source[column].dropna().iloc[0] for column in source.columns[3:]}))
    assert (found["left_out"], found["suspects"]) == (dict.fromkeys(source.columns[3:], "one value in the target"), [])


def test_subclass_codes_with_a_placeholder_in_the_target_cost_no_accuracy():
    source, target = tables(lambda y, rng: {"v": 1 + 5 * y + rng.integers(5, size=ROWS)}, lambda *_: {"v": 0}, apart=3)
    assert np.mean(ARGDA().fit(source, Y, target).target_labels_ == TRUTH) > 0.9


def test_a_column_that_varies_only_outside_the_targets_sample_stays():
    source = tables(CODES["numbers"])[0]
    target = pd.DataFrame(np.random.default_rng(0).random((200_000, 3)), columns=list("abc")).assign(v=0)
    target.loc[len(target) - 1, "v"] = 1
    assert columns(source, target)["left_out"] == {}


REAL = {
    "a grade that is right in 85%": lambda y, rng: {"v": slipped(y, rng, 0.15)},
    "a measurement that parts one class from two": lambda y, rng: {"v": 20 * (y == 1) + rng.standard_normal(ROWS)},
    "a symptom in a tenth of one class": lambda y, rng: {"v": (y == 1) & (rng.random(ROWS) < 0.1)},
    "years of birth": lambda y, rng: {"year": 1950 + 5 * y + rng.integers(30, size=ROWS)},
    "sums as large as epoch seconds": lambda y, rng: {"v": 1.5e9 + 1e8 * (y + rng.standard_normal(ROWS))},
    "a sensor with an offset in each domain": lambda y, rng: {"v": 100 * rng.random() + y + 2 * rng.random(ROWS)},
}


@pytest.mark.parametrize("name", REAL)
def test_a_strong_feature_that_leaves_the_label_open_draws_no_doubt(name):
    found = columns(*tables(REAL[name]))
    assert (found["left_out"], found["suspects"]) == ({}, [])


TRAITS = {
    "shape and colour": lambda y, _: {"shape": np.where(y == 2, "oval", "round"), "colour": np.where(y, "red", "blue")},
    "a sharp rating": lambda y, rng: {"rating": 1 + 2 * y - (y > 0) * rng.integers(2, size=ROWS)},
    "an odour": lambda y, rng: {"odour": np.array(["almond", "foul", "spicy"])[slipped(y, rng, 0.01)]},
}


@pytest.mark.parametrize("name", TRAITS)
def test_traits_that_fix_the_class_give_the_right_labels(name):
    source, target = tables(TRAITS[name], apart=0)
    assert np.mean(ARGDA().fit(source, Y, target).target_labels_ == TRUTH) > 0.97


def test_a_table_of_nothing_but_one_flag_for_each_class_is_labelled_right():
    labels, truth = np.arange(400) % 4, np.random.default_rng(0).integers(4, size=200)
    flags = (np.where(np.eye(10)[each], "high", "low") for each in (labels, truth))
    source, target = (pd.DataFrame(each).add_prefix("marker") for each in flags)
    np.testing.assert_array_equal(ARGDA().fit(source, labels, target).target_labels_, truth)


def test_the_code_of_a_class_too_rare_for_the_sample_is_doubted():
    labels = np.isin(np.arange(200_000), [5, 70_000, 70_001, 150_000])
    frame = pd.DataFrame({"amount": np.random.default_rng(0).random(len(labels)), "is_fraud": labels})
    assert columns(frame, frame[::-1], labels)["suspects"] == ["is_fraud"]


def test_a_reason_of_a_small_class_is_doubted_though_it_is_nearly_empty():
    rng, labels = np.random.default_rng(0), np.arange(2000) < 60
    frame = pd.DataFrame({"a": rng.random(2000), "why": np.where(labels, rng.choice(["price", "moved"], 2000), None)})
    assert columns(frame, frame[::-1], labels)["suspects"] == ["why"]


def test_repeated_rows_are_no_evidence():
    source, target = tables(lambda *_: {})
    rows = np.repeat(np.arange(0, ROWS, 10), 10)
    found = columns(source.iloc[rows], source.iloc[rows], Y[rows])
    assert (found["left_out"], found["suspects"]) == ({}, [])
    assert columns(source, target.iloc[[0] * 50])["left_out"] == {}


@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas, dd.from_pandas])
def test_a_leak_is_found_in_any_librarys_frame(library):
    assert columns(*map(library, tables(CODES["numbers"])))["suspects"] == ["v"]


def test_a_leak_makes_the_verdict_doubtful_unless_the_column_is_named(tmp_path):
    source, target = tables(lambda y, _: {"label": np.array(list("xyz"))[y], "label_id": y})
    source.to_csv(first := tmp_path / "s.csv", index=False)
    target.to_parquet(second := tmp_path / "t.parquet")
    record = adapt(first, second, tmp_path / "out", outputs="labels")
    assert (record["verdict"], "'label_id'" in record["reason"]) == ("doubtful", True)
    assert "Not earned if the label leaks through 'label_id'" in next(describe_accuracy(record))[1]
    assert read(first, second, features="a,label_id")[1].encoding["suspects"] == []
    model = ARGDA().fit(source.drop(columns="label"), Y, target.drop(columns="label"))
    assert (model.assessment_["verdict"], "'label_id'" in model.assessment_["reason"]) == ("doubtful", True)


RNG = np.random.default_rng(2)
CLOCK = np.cumsum(RNG.integers(1, 600, (2, ROWS))).reshape(2, ROWS)
SHIFTS = {
    "epoch seconds": (1_700_000_000 + CLOCK, "dates"),
    "milliseconds, shuffled": (1e3 * (1.7e9 + RNG.permuted(CLOCK, axis=1)) + 0.5, "dates"),
    "seconds since the start": (CLOCK, "dates"),
    "days, as 20240131": (20240100 + np.array([[0], [600]]) + RNG.integers(1, 29, (2, ROWS)) + 100 * Y, "dates"),
    "one year, then others": ([[2021] * ROWS, 2022 + TRUTH % 2], "dates"),
    "one batch, then others": ([[1] * ROWS, 1 + TRUTH], "one value in the source"),
    "a score that the target lacks yet": ([Y + RNG.random(ROWS), [0] * ROWS], "one value in the target"),
}


@pytest.mark.parametrize("name", SHIFTS)
def test_a_column_that_tells_only_the_domain_is_left_out(name):
    (first, second), why = SHIFTS[name]
    assert columns(*tables(lambda *_: {"v": first}, lambda *_: {"v": second}))["left_out"] == {"v": why}


@pytest.mark.parametrize("stopped", [0, -1])
def test_real_zeros_keep_their_class(stopped):
    def speed(y, rng):
        return {"speed": 40 + 20 * y + 3 * rng.standard_normal(ROWS)}

    source, target = tables(speed, apart=0.5)
    target.loc[still := (TRUTH == 0) & (np.arange(ROWS) % 2 == 0), "speed"] = stopped
    assert (columns(source, target)["filled"], columns(source, target)["left_out"]) == ({}, {})
    assert np.mean(ARGDA().fit(source, Y, target).target_labels_[still] == 0) > 0.9


@pytest.mark.parametrize(("spreads", "filled"), [([20, 20, 20], ["v"]), ([2, 2, 30], [])])
def test_a_pile_of_zeros_is_a_gap_only_where_no_class_depends_on_the_column(spreads, filled):
    source, target = tables(lambda y, rng: {"v": rng.normal(240, np.array(spreads)[y])})
    target.loc[:59, "v"] = 0
    assert list(columns(source, target)["filled"]) == filled


def test_a_customary_fill_value_that_goes_with_a_class_is_real():
    def latency(timed_out):
        return lambda y, rng: {"v": np.where(timed_out(y) & (rng.random(ROWS) < 0.3), 9999, 100 * rng.random(ROWS))}

    assert columns(*tables(latency(lambda y: y == 2)))["filled"] == {}
    assert columns(*tables(latency(lambda y: y >= 0)))["filled"]["v"]["fill_values"] == [9999]
