"""`argda predict`."""

import os
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr
from sklearn.datasets import dump_svmlight_file

from argda_scale import ARGDA, class_scores, load
from argda_scale.cli import predict as predicting
from tests.small_task import fit, fit_despite_doubts, small_task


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
    assert [name for name in os.listdir() if name.startswith(".")] == [".labels.csv.receipt"]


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
@pytest.mark.parametrize("edit", ["label", "column", "receipt lost", "receipt damaged"])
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
    if edit == "receipt lost":
        os.remove(f".{out}.receipt")
    if edit == "receipt damaged":
        Path(f".{out}.receipt").write_text('{"checksums": []}')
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


def test_a_finished_command_may_be_repeated_but_not_on_other_rows(argda, model, task):
    first = argda("predict model.zarr t.npz -o a.csv --json").record
    assert argda("predict model.zarr t.npz -o a.csv --json --memory 2GB").record == first | {"repeated": True}
    argda("predict model.zarr t.npz -o a.csv --outputs proba").refused(4, "--overwrite")
    np.savez("t.npz", X=task.X)
    argda("predict model.zarr t.npz -o a.csv").refused(4, "--overwrite")


@pytest.fixture
def audited(task):
    """A model of overlapping classes, with new rows in new.npy."""
    X, y, target, truth = small_task(300, 600, noise=2.5)
    model = fit_despite_doubts(X, np.array(["x", "y", "z"])[y], target[:400])
    model.save("unaudited.zip")
    model.calibrate({row: "xyz"[truth[row]] for row in model.audit(200)}).save("model.zip")
    np.save("new.npy", target[400:])
    return model, target[400:]


@pytest.mark.parametrize("out", ["new.csv", "new.parquet"])
def test_outputs_are_those_of_python(argda, audited, monkeypatch, out):
    monkeypatch.setattr(predicting, "_STEP_ROWS", 70)
    assert argda(f"predict model.zip new.npy -o {out} --outputs proba,embeddings,sets").code == 0
    (model, rows), table = audited, (pd.read_csv if out == "new.csv" else pd.read_parquet)(out)
    rounding = 5.1e-5 if out == "new.csv" else 0
    np.testing.assert_allclose(table[["proba_x", "proba_y", "proba_z"]], model.predict_proba(rows), atol=rounding)
    np.testing.assert_allclose(table.filter(like="embedding_"), model.transform(rows), atol=rounding)
    np.testing.assert_allclose(table.novelty, model.novelty(rows), atol=rounding)
    np.testing.assert_array_equal(table[["set_x", "set_y", "set_z"]].to_numpy(), model.predict_set(rows), strict=True)
    assert model.predict_set(rows).sum(axis=1).max() > 1
    argda("predict unaudited.zip new.npy -o b.csv --outputs sets").refused(2, "not been calibrated")
    argda("predict model.zip new.npy -o b.csv --outputs probas").refused(2, "'probas'", "proba, embeddings, sets")


def test_with_thousands_of_classes_the_probabilities_are_each_rows_likeliest(argda, task, monkeypatch):
    for name, value in {"FEW_CLASSES": 2, "DENSE_CLASSES": 2}.items():
        monkeypatch.setattr(class_scores, name, value)
    (model := fit_despite_doubts(task.X, task.y, task.target)).save("model.zip")
    assert argda("predict model.zip t.npz -o a.parquet --outputs proba").code == 0
    table, proba = pd.read_parquet("a.parquet"), np.zeros((60, 3), np.float32)
    classes, values = (table.filter(like=name).to_numpy() for name in ("class_", "proba_"))
    np.add.at(proba, (np.arange(60)[:, None], classes), values)
    np.testing.assert_array_equal(proba, model.predict_proba(task.target).toarray())


def test_a_model_remembers_the_id_and_the_ignored_columns(argda, task, frame):
    for name, rows in {
        "source": pd.DataFrame(task.X, columns=frame.columns).assign(label=task.y),
        "target": frame,
    }.items():
        rows.assign(pid=np.arange(60) + 500, note=np.arange(60) % 7).to_csv(f"{name}.csv", index=False)
    assert argda("adapt source.csv target.csv -o 0 --id pid --ignore note --outputs model").code == 0
    for line in ("predict 0/model.zarr target.csv -o a.csv", "update 0/model.zarr target.csv -o 1 --outputs model"):
        assert (argda(line).code, argda(f"{line} --json").record["warnings"]) == (0, [])
    assert argda("predict 1/model.zarr target.csv -o b.csv").code == 0
    assert [pd.read_csv(name).pid[0] for name in ("a.csv", "1/labels.csv", "b.csv")] == [500] * 3
    frame.to_csv("bare.csv", index=False)
    assert argda("predict 1/model.zarr bare.csv -o c.csv").code == 0
    assert pd.read_csv("c.csv").columns[0] == "row"


def test_a_model_remembers_its_array_of_features(argda, task):
    noise = np.random.default_rng(0).normal(size=task.X.shape)
    np.savez("source.npz", X=noise, Z=task.X, y=task.y)
    np.savez("target.npz", X=noise, Z=task.target, y=task.truth)
    assert argda("adapt source.npz target.npz -o 0 --features Z --outputs model").code == 0
    for line in (
        "predict 0/model.zarr target.npz -o a.csv",
        "update 0/model.zarr target.npz -o 1 --outputs model",
        "predict 1/model.zarr target.npz -o b.csv",
        "predict 1/model.zarr t.npz -o c.csv",  # which has only X
    ):
        assert argda(f"{line} --json").record["accuracy"] > 0.9
    assert argda("predict 0/model.zarr target.npz -o d.csv --features X --json").record["accuracy"] < 0.6


@pytest.mark.filterwarnings("ignore::argda_scale.errors.AdaptationWarning")
def test_what_needs_the_fits_baseline_asks_for_it(argda, task):
    X, y, target, truth = small_task(300, 600, noise=4)
    theirs = pd.DataFrame(0.05 + 0.85 * np.eye(3)[truth])
    model = ARGDA().fit(X, y, target[:400], baseline=theirs[:400].to_numpy())
    uncalibrated = model.predict_proba(target[400:])
    model.calibrate({row: truth[row] for row in model.audit(200)}).save("model.zip")
    with pytest.warns(UserWarning, match="fitted with a baseline.*calibration does not apply"):
        np.testing.assert_array_equal(model.predict_proba(target[400:]), uncalibrated)
    np.save("new.npy", target[400:])
    theirs[400:].to_csv("theirs.csv", index=False)
    assert "fitted with a baseline" in argda("predict model.zip new.npy -o a.csv --json").record["warnings"][0]
    np.testing.assert_allclose(pd.read_csv("a.csv").confidence, uncalibrated.max(axis=1), atol=1e-4)
    assert "fitted with a baseline" in argda("update model.zip new.npy -o 1 --json").record["warnings"][0]
    argda("predict model.zip new.npy -o b.csv --outputs sets").refused(2, "--baseline")
    for line in ("predict model.zip new.npy -o b.csv --outputs sets", "update model.zip new.npy -o 2"):
        assert not [
            text for text in argda(f"{line} --baseline theirs.csv --json").record["warnings"] if "baseline" in text
        ]
    assert pd.read_csv("b.csv").filter(like="set_").to_numpy()[np.arange(200), truth[400:]].mean() > 0.85
    assert pd.read_csv("2/labels.csv").baseline.tolist() == truth[400:].tolist()


def test_memory_does_not_grow_with_the_rows(argda, task):
    """Beside the array that Python returns. Two bytes for each further row would fail the test."""
    (model := fit(task.X, task.y.astype(np.int8), task.target, n_jobs=1)).save("model.zip")
    peaks = []
    for rows in (2_000, 50_000, 200_000):  # the first loads the libraries
        stored = zarr.create_array(f"{rows}.zarr", data=np.resize(task.target, (rows, 6)), chunks=(2_000, 6))
        for label in (model.predict, lambda _: argda(f"predict model.zip {rows}.zarr -o {rows}.csv --n-jobs 1").out):  # noqa: B023
            tracemalloc.start()
            peaks.append(-len(label(stored)) + tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
    assert max(peaks[4] - peaks[2], peaks[5] - peaks[3]) < 300_000
