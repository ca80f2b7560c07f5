"""`argda predict`."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file

from argda_scale import load
from argda_scale.cli import predict as predicting
from tests.small_task import fit


@pytest.fixture
def frame(task):
    return pd.DataFrame(task.target, columns=list("abcdef"))


@pytest.fixture
def model(task, frame):
    model = fit(pd.DataFrame(task.X, columns=frame.columns), np.array(["x", "y", "z"])[task.y], frame)
    model.save("model.zarr")
    return model


@pytest.mark.parametrize("step", [7, 59, 60, 61])
def test_columns_are_matched_by_name_and_blocks_do_not_show(argda, model, frame, monkeypatch, step):
    monkeypatch.setattr(predicting, "_STEP_ROWS", step)
    labels, ids = model.predict(frame), [f"r{row}" for row in range(60)]
    frame.assign(key=ids, truth=labels).iloc[:, ::-1].to_csv("new.csv", index=False)
    record = argda("predict model.zarr new.csv -o labels.csv --id key --labels truth --json").record
    table = pd.read_csv("labels.csv")
    assert (table.key.tolist(), table.label.tolist(), record["accuracy"]) == (ids, labels.tolist(), 1)
    np.testing.assert_allclose(table.confidence, model.predict_proba(frame).max(axis=1), atol=1e-4)
    assert [name for name in os.listdir() if name.startswith(".")] == [".labels.csv.sha256"]


def test_parquet_keeps_the_type_of_the_labels(argda, task, monkeypatch):
    monkeypatch.setattr(predicting, "_STEP_ROWS", 7)
    (model := fit(task.X, task.y * 10, task.target)).save("model.zarr")
    assert argda("predict model.zarr t.npz -o labels.parquet").code == 0
    table = pd.read_parquet("labels.parquet")
    assert (table.row.tolist(), table.label.tolist()) == (list(range(60)), model.predict(task.target).tolist())


def test_svmlight_indices_that_the_model_never_saw_are_dropped(argda, model, task, frame):
    dump_svmlight_file(np.hstack([task.target, np.ones((60, 1))]), task.truth, "new.svm")
    assert "indices past 5" in argda("predict model.zarr new.svm -o labels.csv").err
    assert pd.read_csv("labels.csv").label.tolist() == model.predict(frame).tolist()


def test_refusals_change_nothing(argda, model, task, frame, tree, monkeypatch):
    monkeypatch.setattr(predicting, "_STEP_ROWS", 7)
    frame.drop(columns="c").to_csv("narrow.csv", index=False)
    np.save("narrow.npy", task.target[:, :5])
    task.target[50, 1] = np.nan
    np.save("nan.npy", task.target)
    Path("old.csv").write_text("mine")
    before = tree()
    argda("predict model.zarr narrow.csv -o new/a.csv").refused(2, "lacks the feature columns c")
    argda("predict model.zarr narrow.npy -o a.csv").refused(2, "5 features", "the model has 6")
    argda("predict model.zarr nan.npy -o old.csv --overwrite").refused(2, "nan.npy", "row 50")
    argda("predict model.zarr t.npz -o old.csv").refused(4, "--overwrite")
    argda("predict model.zarr t.npz -o t.npz --overwrite").refused(2, "is an input")
    argda("predict model.zarr t.npz -o .").refused(2, "is a folder")
    argda("predict model.zarr t.npz -o a.csv --memory 50MB").refused(3, "at least")
    argda("predict s.npz t.npz -o a.csv").refused(2, "not a saved model")
    argda("predict modle.zarr t.npz -o a.csv").refused(2, "does not exist")
    assert tree() == before


@pytest.mark.parametrize("out", ["labels.csv", "labels.parquet"])
@pytest.mark.parametrize("edit", ["label", "column", "checksum lost"])
def test_overwrite_replaces_its_own_output_and_never_a_corrected_one(argda, model, task, tree, out, edit):
    np.save("next.npy", task.X)
    for new in ("t.npz", "next.npy", "t.npz"):
        assert argda(f"predict model.zarr {new} -o {out} --overwrite").code == 0
    table = (pd.read_csv if out == "labels.csv" else pd.read_parquet)(out)
    if edit == "column":
        table["note"] = "checked"
    else:
        table.loc[3, "label"] = "y" if table.label[3] == "x" else "x"
    (table.to_csv if out == "labels.csv" else table.to_parquet)(out, index=False)
    if edit == "checksum lost":
        os.remove(f".{out}.sha256")
    before = tree()
    for new in ("t.npz", "next.npy"):
        argda(f"predict model.zarr {new} -o {out} --overwrite").refused(4, out)
    assert tree() == before


def test_a_doubtful_model_holds_no_path(argda, task, tmp_path):
    (folder := tmp_path / "secret project").mkdir()
    np.savez(folder / "first.npz", X=task.X, y=np.array(["T cell", "t cell", "B"])[task.y])
    np.save(folder / "second.npy", task.target)
    run = argda(f"adapt '{folder}/first.npz' '{folder}/second.npy' -o out --outputs model --json").record
    assert (run["verdict"], "secret project" in run["reason"]) == ("doubtful", True)
    stored = Path("out/model.zarr/zarr.json").read_text()
    assert [word for word in ("secret", "first.npz", "second.npy", tmp_path.name) if word in stored] == []
    assert load("out/model.zarr").assessment_["verdict"] == "doubtful"
