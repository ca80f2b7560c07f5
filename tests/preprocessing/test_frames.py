"""The estimator and the command take a raw table, from any library or file, and the model repeats its encoding."""

import shutil
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from argda_scale import ARGDA, adapt, load
from argda_scale.cli import main
from argda_scale.errors import BudgetError, InputError
from argda_scale.execution.machine import resident_bytes
from argda_scale.io.formats import table_file
from argda_scale.io.formats.frames import FrameCells, pieces
from argda_scale.preprocessing.encoding import describe_columns
from argda_scale.preprocessing.validation import check_domains, check_matrix
from tests.io.reading import read
from tests.small_task import small_task

pytestmark = pytest.mark.filterwarnings("ignore:.*(has gaps|Not used as features)")
LIBRARIES = {"pandas": pd.DataFrame, "polars": pl.from_pandas, "pyarrow": pa.Table.from_pandas}


def records(X):
    """The small task in mixed units, with an id, text, a flag and gaps."""
    frame = pd.DataFrame(X[:, :4] * [1, 100, 1e4, 0.01], columns=list("abcd")).round(6)
    frame.insert(0, "case", [f"case {row}" for row in range(len(X))])
    frame = frame.assign(grade=np.where(X[:, 4] > np.median(X[:, 4]), "high", "low"), flag=X[:, 5] > 0)
    frame.loc[3, "b"] = frame.loc[5, "grade"] = None
    return frame


TASK = small_task()
SOURCE, TARGET = records(TASK.X), records(TASK.target)


@pytest.fixture(scope="module")
def model():
    return ARGDA().fit(SOURCE, TASK.y, TARGET)


def test_the_model_knows_the_raw_table(model, tmp_path):
    assert np.mean(model.target_labels_ == TASK.truth) > 0.95
    model.save(tmp_path / "model")
    for each in (model, load(tmp_path / "model")):
        assert (each.n_features_in_, list(each.feature_names_in_)) == (7, list(SOURCE))
        for rows in (TARGET[:9], TARGET[:9].drop(columns="case"), TARGET[:9].astype({"grade": "category"})):
            np.testing.assert_array_equal(each.predict_proba(rows), model.predict_proba(TARGET)[:9])


@pytest.mark.parametrize("library", LIBRARIES)
def test_every_library_gives_the_same_and_minds_the_order_of_columns(model, library):
    convert = LIBRARIES[library]
    other = ARGDA().fit(convert(SOURCE), TASK.y, convert(TARGET))
    np.testing.assert_array_equal(other.target_proba_, model.target_proba_)
    np.testing.assert_array_equal(model.predict_proba(convert(TARGET)), model.predict_proba(TARGET))
    turned = convert(TARGET.iloc[:, ::-1])
    with pytest.raises(InputError, match="out of order"):
        ARGDA().fit(convert(SOURCE), TASK.y, turned)
    with pytest.raises(InputError, match="out of order"):
        model.predict(turned)


def test_one_frame_of_both_domains(model):
    both = ARGDA().fit(pd.concat([SOURCE, TARGET]), np.r_[TASK.y, TASK.y], sample_domain=np.repeat([1, -1], 60))
    np.testing.assert_array_equal(both.target_proba_, model.target_proba_)


def test_gaps_are_counted_in_each_domain(tmp_path, capsys):
    ids = np.r_[np.ones(60, int), np.where(np.arange(60) < 4, -1, -2)]
    both, expected = pd.concat([SOURCE, TARGET]), {"b": {"-1": 1, "1": 1}, "grade": {"-2": 1, "1": 1}}
    encoding = check_domains(both, np.r_[TASK.y, TASK.y], None, ids, "auto")[0].encoding
    assert {name: gaps["by_domain"] for name, gaps in describe_columns(encoding)["filled"].items()} == expected
    both.assign(site=ids, label=[*TASK.y, *[None] * 60]).to_csv(tmp_path / "both.csv", index=False)
    main(["adapt", str(tmp_path / "both.csv"), "-o", str(tmp_path / "out"), "--domain", "site", "--outputs", "labels"])
    assert "grade (1 + 1; 1 in -2; 1 in 1)" in capsys.readouterr().out


def test_a_numeric_frame_gives_the_result_of_its_array():
    frames = ARGDA().fit(pl.DataFrame(TASK.X), TASK.y, pl.DataFrame(TASK.target))
    np.testing.assert_array_equal(frames.target_proba_, ARGDA().fit(*TASK[:3]).target_proba_)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (pl.from_pandas(SOURCE).lazy(), "lazy frame; collect it"),
        (SOURCE.to_numpy(), "give it as a data frame"),
        (SOURCE[list("abcd")].to_numpy(), "NaN in row 3.* as a data frame"),
    ],
)
def test_what_is_no_table_is_told_how_to_be_one(X, message):
    with pytest.raises(InputError, match=message):
        ARGDA().fit(X, TASK.y, X)


@pytest.mark.parametrize(("suffix", "writer"), [("csv", "to_csv"), ("parquet", "to_parquet"), ("xlsx", "to_excel")])
def test_files_give_what_frames_give(model, tmp_path, monkeypatch, suffix, writer):
    monkeypatch.chdir(tmp_path)
    new = TARGET.drop(columns="case").iloc[:, ::-1]
    for name, frame in {"s": SOURCE.assign(label=TASK.y), "t": TARGET, "new": new}.items():
        getattr(frame, writer)(f"{name}.{suffix}", index=False)
    adapt(f"s.{suffix}", f"t.{suffix}", "out", outputs="model")
    assert pd.read_csv("out/labels.csv").label.tolist() == model.target_labels_.tolist()
    np.testing.assert_allclose(load("out/model.zarr").predict_proba(TARGET), model.predict_proba(TARGET), atol=1e-5)
    assert main(["predict", "out/model.zarr", f"new.{suffix}", "-o", "new_labels.csv"]) == 0
    assert pd.read_csv("new_labels.csv").label.tolist() == model.predict(TARGET).tolist()


CODES, WORDS = np.arange(60) % 4, ["ab", "cd", "ef", "gh"] * 15
UUIDS = [uuid.UUID(int=code) for code in CODES.tolist()]
UNUSUAL = {
    "Int128": (pl.DataFrame, pl.Series([code << 100 for code in CODES.tolist()], dtype=pl.Int128), CODES * 2.0**100),
    "UInt128": (pl.DataFrame, pl.Series(CODES, dtype=pl.UInt128), CODES),
    "Object": (pl.DataFrame, pl.Series(UUIDS, dtype=pl.Object), list(map(str, UUIDS))),
    "string view": (pa.table, pa.array(WORDS, pa.string_view()), WORDS),
    "binary view": (pa.table, pa.array(WORDS, pa.binary_view()), WORDS),
    "dictionary of views": (pa.table, pa.DictionaryArray.from_arrays(CODES, pa.array(WORDS, pa.string_view())), WORDS),
    "runs": (pa.table, pc.run_end_encode(pa.array(CODES)), CODES),
    "surrogates": (
        pd.DataFrame,
        pd.Series([f"{w}\udc80" for w in WORDS], dtype=object),
        [rf"{w}\udc80" for w in WORDS],
    ),
}


@pytest.mark.parametrize("name", UNUSUAL)
def test_an_unusual_type_reads_as_its_plain_kin(name):
    library, column, plain = UNUSUAL[name]
    found, wanted = (check_matrix(each, "X") for each in (library({"v": column}), pd.DataFrame({"v": plain})))
    np.testing.assert_array_equal(found.read(3, 50), wanted.read(3, 50))


@pytest.mark.parametrize(
    "frame",
    [
        pl.DataFrame({"v": pl.Series([[1]] * 60, dtype=pl.List(pl.Int128))}),
        pa.table({"v": pa.array([[1]] * 60, pa.list_view(pa.int8()))}),
        pa.table({"v": pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((60, 2)))}),
    ],
)
def test_any_kind_of_list_of_numbers_is_a_vector(frame):
    assert set(check_matrix(frame, "X").read(3, 50).ravel()) == {1}


@pytest.mark.parametrize(
    "frame",
    [
        pl.DataFrame({"v": [["a"]] * 60}),
        pl.DataFrame({"v": [{"a": 1}] * 60}),
        pa.table({"v": [[[1]]] * 60}),
        pa.table({"v": pa.DictionaryArray.from_arrays(CODES, pa.array([[1], [2], [3], [4]]))}),
    ],
)
def test_other_nested_cells_are_refused_by_column(frame):
    with pytest.raises(InputError, match="Column 'v' of X holds lists"):
        ARGDA().fit(frame, TASK.y, frame)


def test_unusual_types_in_parquet(tmp_path):
    months = pd.period_range("2020-01", periods=4, freq="M")[CODES]
    pd.DataFrame({"x": TASK.X[:, 0], "id": months, "label": months}).to_parquet(path := tmp_path / "a.parquet")
    source, target = read(path, shutil.copy(path, tmp_path / "b.parquet"))
    assert source.y[:2] == target.ids[:2] == ["2020-01", "2020-02"]
    pl.DataFrame({"x": pl.Series(CODES, dtype=pl.Int128), "label": CODES}).write_parquet(path)
    with pytest.raises(InputError, match="Int128; cast it"):
        read(path, path)


@pytest.mark.parametrize("library", LIBRARIES)
def test_text_that_grows_long_is_converted_in_small_pieces(library):
    frame = LIBRARIES[library](pd.DataFrame({"v": ["short"] * 2000 + ["long" * 3000] * 1000}, dtype=object))
    sizes = [piece.nbytes for piece in pieces(check_matrix(frame, "X").cells.others[0], 0, 3000)]
    assert sum(sizes) > 12e6 > 2 * max(sizes)


def test_an_encoding_that_the_budget_cannot_hold_is_refused_before_a_cell_is_read(monkeypatch):
    monkeypatch.setattr(FrameCells, "read", None)
    frame = pd.DataFrame(np.zeros((60, 40_000), np.float32))
    with pytest.raises(BudgetError, match="Encoding the columns of X needs a memory budget of"):
        ARGDA(memory=resident_bytes() + 140 * 10**6).fit(frame, TASK.y, frame)


def test_a_resumed_run_copies_only_a_file_that_changed(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    SOURCE.assign(label=TASK.y).to_csv("s.csv", index=False)
    TARGET.assign(id=TARGET.case).to_csv("t.csv", index=False)
    copies, make_copy = [], table_file._write
    monkeypatch.setattr(table_file, "_write", lambda *given: copies.append(1) or make_copy(*given))

    def stop(*_):
        raise KeyboardInterrupt

    def stopped_run():
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr("argda_scale.pipeline.Fitting.result", stop)
            adapt("s.csv", "t.csv", "out", outputs="labels")
        return len(copies), len(list(tmp_path.glob("out/.argda/inputs/*")))

    _, kept = stopped_run()
    assert stopped_run() == (2, kept)
    TARGET.assign(id=TARGET.case + "b").to_csv("t.csv", index=False)
    assert stopped_run() == (3, kept)
    record = adapt("s.csv", "t.csv", "out", outputs="labels")
    assert (len(copies), bool(record["resumed_from"]), (tmp_path / "out/.argda").exists()) == (3, True, False)
    assert any("has gaps" in text for text in record["warnings"])
    labels = pd.read_csv("out/labels.csv")
    assert (labels.id[0], labels.label.tolist()) == ("case 0b", model.target_labels_.tolist())


def test_hospital_records_need_no_flag(data_dir, tmp_path):
    record = adapt(data_dir / "heart_cleveland.csv", data_dir / "heart_hungarian.csv", tmp_path, outputs="labels")
    assert (record["n_target"], record["accuracy"] > 0.77) == (294, True)
