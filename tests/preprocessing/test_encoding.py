"""What becomes of each kind of column."""

import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA

from argda_scale.errors import AdaptationWarning, InputError
from argda_scale.io import readers
from argda_scale.io.formats import columnar
from argda_scale.io.hints import Hints
from argda_scale.io.staging import Staging
from argda_scale.preprocessing import encoder
from argda_scale.preprocessing.domain_files import read_domains
from argda_scale.preprocessing.encoding import describe_columns, in_user_units
from argda_scale.preprocessing.validation import check_domains

ROWS = 400
NORMAL = np.random.default_rng(0).standard_normal((ROWS, 40))
LABELS = np.random.default_rng(1).integers(2, size=ROWS)
BASE = pd.DataFrame({"age": 50 + 10 * NORMAL[:, 0], "income": 30_000 + 5_000 * NORMAL[:, 1]})


def encode(source, target=None, standardize="auto"):
    """Both domains as frames of encoded columns, the overview, and the warnings."""
    target = source if target is None else target
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", AdaptationWarning)
        first, _, _, second = check_domains(source, LABELS[: len(source)], target, None, standardize)
    frames = (pd.DataFrame(rows.read(0, len(rows)), columns=rows.columns) for rows in (first, second))
    return *frames, describe_columns(first.encoding), " ".join(str(each.message) for each in caught)


def cycle(*values):
    return [values[row % len(values)] for row in range(ROWS)]


def with_cells(frame, column, rows, value):
    changed = frame.copy()
    changed.loc[changed.index[rows], column] = value
    return changed


def test_mixed_units_get_one_scale_unless_the_user_chose():
    source, _, columns, said = encode(BASE)
    assert (columns["scaled"], said) == (True, "")
    np.testing.assert_allclose([source.mean(), source.std(ddof=0)], [[0, 0], [1, 1]], atol=1e-5)
    for choice in (None, "joint", "domain"):
        np.testing.assert_array_equal(encode(BASE, standardize=choice)[0], BASE)


@pytest.mark.parametrize("kind", ["embedding", "pixels", "components"])
def test_a_table_on_one_scale_keeps_every_value(kind):
    pixels = load_digits().data[:ROWS]
    table = {"embedding": NORMAL, "pixels": pixels, "components": PCA(25).fit_transform(pixels)}[kind]
    source, _, _, said = encode(frame := pd.DataFrame(table).add_prefix("x"))
    assert (np.array_equal(source, table), said) == (True, "")
    beside_text = encode(frame.assign(kind=cycle("a", "b")))[0]
    np.testing.assert_array_equal(beside_text[frame.columns], table)


def test_a_heavy_tail_does_not_take_over():
    frame = pd.DataFrame(NORMAL[:, :5]).add_prefix("x").assign(spent=np.exp(3 * NORMAL[:, 5]))
    source = encode(frame)[0]
    assert source.abs().max().max() <= 5
    assert source.spent.quantile(0.75) - source.spent.quantile(0.25) > 0.3  # z-scores give under 0.02


def test_levels_are_indicators_and_a_gap_is_the_average_row():
    source = BASE.assign(pain=cycle("none", "mild", "mild", "severe"), smokes=cycle(True, False))
    target = source[:4].assign(pain=["MILD ", "unheard of", None, "severe."])
    first, second, columns, _ = encode(source, target)
    names = ["pain=mild", "pain=none", "pain=severe"]
    assert list(first) == ["age", "income", "smokes", *names]
    assert second[names].to_numpy().tolist() == [
        first.loc[1, names].tolist(),
        [0] * 3,
        [0] * 3,
        first.loc[3, names].tolist(),
    ]
    np.testing.assert_allclose(first[names].mean(), 0, atol=1e-6)
    assert columns["encoded"] == {"pain": "3 levels"}


def test_short_codes_keep_their_case():
    assert encode(BASE.assign(genotype=cycle("AA", "Aa", "aa")))[2]["encoded"] == {"genotype": "3 levels"}


def test_rare_and_unseen_levels_are_pooled_in_bounded_width():
    source = BASE.assign(town=cycle(*(f"town {number}" for number in range(100))))
    first, second, columns, said = encode(source, source.assign(town=cycle("elsewhere", "abroad")))
    assert (first.shape[1], columns["encoded"]) == (2 + 51, {"town": "50 levels and the rare ones"})
    assert second.iloc[0, 2:].tolist() == first.iloc[99, 2:].tolist()
    assert "100% of column 'town' is none of the source's levels" in said


@pytest.mark.parametrize(
    ("name", "values", "why"),
    [
        ("patient_id", np.arange(1, ROWS + 1), "ids"),
        ("patientID", np.arange(ROWS) // 2 * 17, "ids"),
        ("number", np.random.default_rng(0).permutation(ROWS) + 7000, "ids"),
        ("code", [f"P{row}" for row in range(ROWS)], "ids or free text"),
        ("note", [f"seen again, {row} days on" for row in range(ROWS)], "ids or free text"),
        ("day", pd.date_range("2024-01-01", periods=ROWS), "dates"),
        ("day", cycle("3 Jan 2024", "2024-02-01 10:30", "01/03/2024"), "dates"),
        ("site", "north", "one value in the source"),
        ("blank", np.nan, "empty in the source"),
    ],
)
def test_a_column_of_no_use_is_left_out_with_a_word(name, values, why):
    source, _, columns, said = encode(BASE.assign(**{name: values}))
    assert (list(source), columns["left_out"]) == (["age", "income"], {name: why})
    assert f"{name} ({why})" in said


def test_whole_numbers_that_merely_differ_are_no_ids():
    prices = np.random.default_rng(0).choice(10**6, ROWS, replace=False)
    assert encode(BASE.assign(price=prices, acid=np.arange(ROWS) % 90))[2]["left_out"] == {}


def test_gaps_take_the_sources_median_and_leave_no_mark():
    source, target = with_cells(BASE, "age", slice(3), np.nan), with_cells(BASE + 5, "age", slice(200), np.nan)
    first, second, columns, said = encode(source, target, standardize=None)
    assert list(second) == ["age", "income"]
    assert {*first.age[:3], *second.age[:200]} == {source.age.median()}
    assert columns["filled"] == {"age": {"source": 3, "target": 200, "with": source.age.median()}}
    assert "age (3)" in said
    assert "age (200)" in said


def test_a_column_that_the_target_hardly_has_is_left_out():
    assert encode(BASE, with_cells(BASE, "age", slice(390), np.nan))[2]["left_out"] == {
        "age": "nearly empty in the target"
    }


@pytest.mark.parametrize("value", [-999, 9999, 2**31 - 1, 9.97e36, 0])
def test_a_fill_value_is_a_gap(value):
    _, target, columns, _ = encode(BASE, with_cells(BASE, "age", slice(20), value))
    assert columns["filled"]["age"] == {"source": 0, "target": 20, "with": BASE.age.median(), "fill_values": [value]}
    np.testing.assert_array_equal(target, encode(BASE, with_cells(BASE, "age", slice(20), np.nan))[1])


def test_a_zero_that_the_source_has_is_a_number():
    frame = BASE.assign(gain=np.where(NORMAL[:, 2] > 1, 5_000 + 100 * NORMAL[:, 3], 0))
    assert encode(frame)[2]["filled"] == {}


def test_a_slip_among_numbers_is_refused_and_a_word_for_nothing_is_a_gap():
    frame = BASE.astype({"age": object})
    with pytest.raises(InputError, match="X_target, row 7, column 'age': the cell is 'about 40'"):
        encode(frame, with_cells(frame, "age", [7], "about 40"))
    assert encode(frame, with_cells(frame, "age", [7, 8, 9], ["-", "unknown", "?"]))[2]["filled"]["age"]["target"] == 3
    assert encode(BASE.assign(doors=cycle("2", "3", "4", "5more")))[2]["encoded"] == {"doors": "4 levels"}


@pytest.mark.parametrize("share", [0.13, 0.94])
def test_numeric_codes_beside_many_words_are_levels(share):
    rng = np.random.default_rng(0)
    source = BASE.assign(code=np.where(rng.random(ROWS) < share, "UNK", rng.integers(100, 140, ROWS).astype(str)))
    first, _, columns, _ = encode(source)
    assert (list(columns["encoded"]), "code=UNK" in first) == (["code"], True)


@pytest.mark.parametrize("in_source", [False, True])
def test_many_words_among_measurements_are_gaps(in_source):
    worded = with_cells(BASE.astype({"age": object}), "age", slice(50), "UNK")
    _, target, _, said = encode(worded if in_source else BASE, worded, standardize=None)
    np.testing.assert_array_equal(target.age[50:], BASE.age[50:])
    assert (target.age[:50].nunique(), "age (50, counting words)" in said) == (1, True)


def test_rounded_measurements_beside_many_words_stay_numbers_and_many_slips_are_refused():
    frame = BASE.assign(sugar=(5.5 + NORMAL[:, 2]).round(1), age=BASE.age.round()).astype(object)
    assert encode(with_cells(frame, "sugar", slice(50), "UNK"))[2]["filled"]["sugar"]["source"] == 50
    with pytest.raises(InputError, match="column 'age': the cell is 'about 0'"):
        encode(with_cells(frame, "age", slice(10), [f"about {age}" for age in range(10)]))


def test_each_domains_rows_record_what_they_lack():
    source = BASE.assign(kind=cycle("a", "b"))
    target = with_cells(source.assign(kind=cycle("a", "b", "c", "c")), "income", slice(100), np.nan)
    with pytest.warns(AdaptationWarning):
        first, _, _, second = check_domains(source, LABELS, target, None, "auto")
    assert (first.encoding["unusable"], second.encoding["unusable"]) == ([], [(1, 0.25, 0), (2, 0, 0.5)])


def test_a_table_with_nothing_to_use_is_refused():
    with pytest.raises(InputError, match=r"no column to use as a feature: id \(ids\)"):
        encode(pd.DataFrame({"id": range(ROWS)}))


def test_the_encoding_can_be_undone_for_a_reader():
    frame = BASE.assign(sex=cycle("f", "m", "m"))
    rows = check_domains(frame, LABELS, frame, None, "auto")[0]
    expected = np.c_[BASE, frame.sex == "m", frame.sex == "f"]
    np.testing.assert_allclose(in_user_units(rows.encoding, rows.read(0, ROWS)), expected, rtol=1e-5, atol=1e-5)


def test_the_cell_of_a_text_never_changes():
    """Saved models hold these."""
    levels = check_domains(BASE.assign(kind=cycle("Never married", "Aa")), LABELS, None, None, "auto")[0].encoding[
        "levels"
    ]
    assert [cell.hex() for cell in levels[0]["cells"]] == ["0x1.e65d04b4d04b4p+1000", "0x1.078a19d7e3d75p+1000"]


@pytest.fixture
def large(monkeypatch, tmp_path):
    """A table that counts as large, and a function that encodes Parquet files of it and gives the share read."""
    monkeypatch.setattr(encoder, "_LARGE_ROWS", 2**10)
    monkeypatch.setattr(encoder, "_SAMPLE_ROWS", 500)
    monkeypatch.setattr(columnar, "_WINDOW_ROWS", 64)
    monkeypatch.setattr(readers, "STEP_VALUES", 256)
    rng, spans, read = np.random.default_rng(0), [], columnar._ScalarColumns.read
    monkeypatch.setattr(columnar._ScalarColumns, "read", lambda self, a, b: spans.append(b - a) or read(self, a, b))
    frame = pd.DataFrame(rng.standard_normal((40_000, 4), np.float32), columns=list("abcd"))

    def encode_files(source, target):
        source.to_parquet(tmp_path / "s.parquet")
        target.to_parquet(tmp_path / "t.parquet")
        with read_domains(str(tmp_path / "s.parquet"), str(tmp_path / "t.parquet"), Hints(), Staging(tmp_path)) as both:
            rows = encoder.encode_domains(both[0].features, both[0].labels.codes, both[1].features, "auto")[1]
            return rows, sum(spans) / (len(source) + len(target))

    return frame.assign(label=rng.integers(2, size=len(frame))), encode_files


def test_a_large_table_is_encoded_from_a_small_part_and_keeps_its_values_and_type(large):
    frame, encode_files = large
    rows, share = encode_files(frame, frame)
    assert (share < 0.25, rows.dtype, rows.portable) == (True, np.float32, True)
    np.testing.assert_array_equal(rows.read(0, len(rows)), frame[list("abcd")])


def test_gaps_and_bad_cells_between_the_sampled_ranges_are_still_found(large):
    frame, encode_files = large
    target = with_cells(with_cells(frame, "b", slice(100, 130), np.nan), "c", [200], np.inf)
    with pytest.warns(AdaptationWarning, match=r"b \(30\)\. The counts are estimates"):
        rows, _ = encode_files(frame, target)
    assert set(rows.read(100, 130)[:, 1]) == {rows.encoding["medians"][1]}
    with pytest.raises(InputError, match="row 200, column 'c': the cell is 'inf'"):
        rows.read(150, 250)


def test_a_large_source_that_is_sorted_by_class_keeps_the_levels_of_every_class(large):
    frame, encode_files = large
    label = np.searchsorted([100, 600], np.arange(len(frame))) % 2  # one class lies between two ranges
    frame = frame.assign(label=label, kind=np.where(label, "rare", "usual"))
    with pytest.warns(AdaptationWarning, match="'kind'"):
        assert "kind=rare" in encode_files(frame, frame.sample(frac=1, random_state=0))[0].columns
