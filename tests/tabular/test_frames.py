"""The estimator and the command take a raw table, from any library or file, and the model repeats its encoding."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from argda_scale import ARGDA, adapt, load
from argda_scale.checks.validation import check_domains
from argda_scale.cli import main
from argda_scale.errors import InputError
from argda_scale.files import table_file
from argda_scale.tabular.overview import describe_columns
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


def test_a_resumed_run_copies_only_a_file_that_changed(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    SOURCE.assign(label=TASK.y).to_parquet("s.parquet")
    TARGET.assign(id=TARGET.case).to_csv("t.csv", index=False)
    copies, make_copy = [], table_file.make_copy
    monkeypatch.setattr(table_file, "make_copy", lambda *given: copies.append(1) or make_copy(*given))

    def stop(*_):
        raise KeyboardInterrupt

    def stopped_run():
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr("argda_scale.engine.fitting.collect", stop)
            adapt("s.parquet", "t.csv", "out", outputs="labels")
        return len(copies), len(list(tmp_path.glob("out/.argda/inputs/*")))

    _, kept = stopped_run()
    assert stopped_run() == (2, kept)
    TARGET.assign(id=TARGET.case + "b").to_csv("t.csv", index=False)
    assert stopped_run() == (3, kept)
    record = adapt("s.parquet", "t.csv", "out", outputs="labels")
    assert (len(copies), bool(record["resumed_from"]), (tmp_path / "out/.argda").exists()) == (3, True, False)
    assert any("has gaps" in text for text in record["warnings"])
    labels = pd.read_csv("out/labels.csv")
    assert (labels.id[0], labels.label.tolist()) == ("case 0b", model.target_labels_.tolist())


def test_hospital_records_need_no_flag(data_dir, tmp_path):
    record = adapt(data_dir / "heart_cleveland.csv", data_dir / "heart_hungarian.csv", tmp_path, outputs="labels")
    assert (record["n_target"], record["accuracy"] > 0.77) == (294, True)
