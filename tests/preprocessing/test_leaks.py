"""Columns that code the label or tell only the domains apart are left out, and real features stay."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from argda_scale import ARGDA, adapt
from argda_scale.errors import AdaptationWarning
from argda_scale.preprocessing.encoding import describe_columns
from argda_scale.preprocessing.validation import check_domains
from tests.io.reading import read

pytestmark = pytest.mark.filterwarnings("ignore::argda_scale.errors.AdaptationWarning")
ROWS, LEAK = 300, "gives the label away"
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
    "subclasses": lambda y, rng: {"v": 10 * y + rng.integers(3, size=ROWS)},
    "subclasses by name": lambda y, rng: {"v": [f"kind {code}" for code in 10 * y + rng.integers(8, size=ROWS)]},
    "one-hot": lambda y, _: {"v": y == 1, "w": y == 2},
}


@pytest.mark.parametrize("placeholder", [False, True])
@pytest.mark.parametrize("name", CODES)
def test_a_code_of_the_label_is_left_out(name, placeholder):
    source, target = tables(CODES[name])
    if placeholder:
        target = target.assign(**{column: source[column].dropna().iloc[0] for column in source.columns[3:]})
    assert columns(source, target)["left_out"] == dict.fromkeys(source.columns[3:], LEAK)


REAL = {
    "a measurement that parts the classes": lambda y, rng: {"v": 40 + 20 * y + rng.standard_normal(ROWS)},
    "the same, in whole numbers": lambda y, rng: {"v": np.round(40 + 20 * y + 2 * rng.standard_normal(ROWS))},
    "a grade that is right in 95%": lambda y, rng: {"v": slipped(y, rng, 0.05)},
    "a trait of one class": lambda y, _: {"v": y == 1},
    "measured in one class": lambda y, rng: {"v": np.where(y == 1, rng.integers(3, size=ROWS), np.nan)},
    "zero in one class": lambda y, rng: {"v": y * rng.random(ROWS)},
    "years of birth": lambda y, rng: {"year": 1950 + 5 * y + rng.integers(30, size=ROWS)},
    "sums as large as epoch seconds": lambda y, rng: {"v": 1.5e9 + 1e8 * (y + rng.standard_normal(ROWS))},
    "a sensor with an offset in each domain": lambda y, rng: {"v": 100 * rng.random() + y + rng.random(ROWS)},
    "the weights of 12 patients": lambda y, rng: {"v": rng.random(12)[4 * y + rng.integers(4, size=ROWS)]},
}


@pytest.mark.parametrize("name", REAL)
def test_a_strong_real_feature_stays(name):
    assert columns(*tables(REAL[name]))["left_out"] == {}


def test_the_code_of_a_class_too_rare_for_the_sample_is_left_out():
    labels = np.isin(np.arange(200_000), [5, 70_000, 70_001, 150_000])
    frame = pd.DataFrame({"amount": np.random.default_rng(0).random(len(labels)), "is_fraud": labels})
    assert columns(frame, frame[::-1], labels)["left_out"] == {"is_fraud": LEAK}


def test_repeated_rows_are_no_evidence():
    source, target = tables(lambda *_: {})
    rows = np.repeat(np.arange(0, ROWS, 10), 10)
    assert columns(source.iloc[rows], source.iloc[rows], Y[rows])["left_out"] == {}
    assert columns(source, target.iloc[[0] * 50])["left_out"] == {}


@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas, dd.from_pandas])
def test_the_targets_labels_reach_no_fit_through_a_frame(library):
    source, target = tables(CODES["numbers"])
    with pytest.warns(AdaptationWarning, match=f"v .{LEAK}"):
        rows = check_domains(library(source), Y, library(target), None, "auto")[3]
    np.testing.assert_array_equal(rows.read(0, ROWS), target[list("abc")])


def test_nor_through_a_file_unless_the_column_is_named(tmp_path):
    source, target = tables(lambda y, _: {"label": np.array(list("xyz"))[y], "label_id": y})
    source.to_csv(first := tmp_path / "s.csv", index=False)
    target.to_parquet(second := tmp_path / "t.parquet")
    record = adapt(first, second, tmp_path / "out", outputs="labels")
    assert (record["columns"]["left_out"], record["accuracy"] < 0.75) == ({"label_id": LEAK}, True)
    assert read(first, second, features="a,label_id")[1].columns == ("a", "label_id")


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
