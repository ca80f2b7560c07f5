"""A few rows are labelled without the libraries of a fit, and as they would be among many."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from tests.small_task import fit_despite_doubts, small_task

X, Y, TARGET, _ = small_task(n_target=600, n_features=11, noise=2)
HEAVY = {"dask", "distributed", "llvmlite", "matplotlib", "numba", "scipy", "sklearn"}


def loaded_by(program, *arguments, folder):
    """The packages that a new process has loaded after the program."""
    program += "\nimport json, sys; print(json.dumps(list(sys.modules)))"
    paths = f"import sys; sys.path[:0] = {sys.path!r}\n"
    done = subprocess.run(
        [sys.executable, "-c", paths + program, *arguments], capture_output=True, text=True, cwd=folder
    )
    assert done.returncode == 0, done.stderr
    return {name.partition(".")[0] for name in json.loads(done.stdout.splitlines()[-1])}


def raw(rows):
    """With words, categories and gaps."""
    frame = pd.DataFrame(rows).add_prefix("f")
    return frame.assign(
        word=np.where(rows[:, 0] > 0, "up", "down"),
        kind=pd.Categorical(np.where(rows[:, 1] > 0, "a", "b")),
        f2=frame.f2.mask(frame.index % 7 == 1),
    )


@pytest.mark.parametrize(
    ("new", "count", "out"),
    [("new.csv", 1, "a.csv"), ("new.npy", 1, "a.parquet"), ("new.parquet", 30, "a.csv"), ("raw.csv", 30, "a.csv")],
)
@pytest.mark.filterwarnings("ignore:X has gaps")
def test_the_command_loads_no_heavy_library_for_a_few_rows(tmp_path, new, count, out):
    as_given = (
        np.asarray
        if new == "new.npy"
        else (lambda rows: pd.DataFrame(rows).add_prefix("f"))
        if new == "new.csv"
        else raw
    )
    model = fit_despite_doubts(as_given(X), np.array(["x", "y", "z"])[Y], as_given(TARGET))
    model.save(tmp_path / "model.zip")
    rows, labels, flags = as_given(TARGET[:count]), model.predict(as_given(TARGET))[:count], []
    if new == "new.npy":
        np.save(tmp_path / new, rows)
    else:
        rows = rows.assign(truth=labels, when=pd.Timestamp(1) + pd.to_timedelta(rows.index, "D"))
        (rows.to_parquet if new == "new.parquet" else rows.to_csv)(tmp_path / new, index=False)
        flags = ["--labels", "truth", "--id", "when"]
    arguments = "predict", "model.zip", new, "-o", out, "--memory", "300MB", *flags
    loaded = loaded_by("from argda_scale.cli import main; main()", *arguments, folder=tmp_path)
    assert "zarr" in loaded
    assert loaded & HEAVY == set()
    assert (pd.read_csv if out == "a.csv" else pd.read_parquet)(tmp_path / out).label.tolist() == labels.tolist()


@pytest.mark.parametrize(
    ("container", "settings"),
    [(np.asarray, {}), (np.asarray, {"unknown": -1, "normalize": True}), (sparse.csr_array, {"kernel": "rbf"})],
)
def test_a_row_has_the_same_answer_alone_and_among_many(container, settings):
    model = fit_despite_doubts(container(X), Y, container(TARGET), **settings)
    rows = container(np.concatenate([TARGET[:20], 3 * X[:20], 1e3 * X[:2]]))
    for method in (model.predict, model.predict_proba, model.transform):
        alone = [method(rows[row : row + 1]) for row in range(rows.shape[0])]
        np.testing.assert_array_equal(np.concatenate(alone), method(rows))


def test_kept_rows_of_the_target_get_the_probabilities_of_the_fit():
    for safeguard in (True, False):  # the rest is without the plain members, which would dilute the kept rows' scores
        model = fit_despite_doubts(X, Y, TARGET, safeguard=safeguard)
        np.testing.assert_allclose(model.predict_proba(TARGET), model.target_proba_, atol=1e-3)
    smoothed = replace(model._model, same_within=0)
    rows, own = (smoothed.project(each, np.ones(len(each), int)) for each in (TARGET + 0.5, TARGET))
    np.testing.assert_allclose(model._model.proba(rows), smoothed.proba(rows), atol=1e-2)
    assert np.abs(smoothed.proba(own) - model.target_proba_).max() > 0.05


def test_a_fit_on_the_command_line_does_without_scikit_learn(tmp_path):
    np.savez(tmp_path / "source.npz", X=X, y=Y)
    np.save(tmp_path / "target.npy", TARGET)
    arguments = "adapt", "source.npz", "target.npy", "-o", "out", "--base-estimator", "linear", "--quiet"
    loaded = loaded_by("from argda_scale.cli import main; main()", *arguments, folder=tmp_path)
    assert "numba" in loaded and "sklearn" not in loaded


@pytest.mark.parametrize("flags", [("--outputs", "report,model,parquet,proba"), ("--kernel", "rbf")], ids=str)
def test_no_library_is_loaded_after_the_plan_has_measured_the_process(tmp_path, flags):
    np.savez(tmp_path / "source.npz", X=X, y=Y)
    np.save(tmp_path / "target.npy", TARGET)
    program = """
from argda_scale.cli import main
from argda_scale import pipeline as fitting
plan, loaded = fitting.make_plan, set()
fitting.make_plan = lambda *arguments, **options: (loaded.update(sys.modules), plan(*arguments, **options))[1]
main()
late = {name for name in set(sys.modules) - loaded if name.partition(".")[0] in {"pandas", "scipy", "sklearn"}}
assert loaded and not late, late
"""
    loaded_by(program, "adapt", "source.npz", "target.npy", "-o", "out", "--quiet", *flags, folder=tmp_path)


def test_a_loaded_model_labels_a_row_without_dask_or_numba(tmp_path):
    fit_despite_doubts(X, Y, TARGET).save(tmp_path / "model.zarr")
    program = f"import argda_scale; argda_scale.load('model.zarr').predict({TARGET[:1].tolist()})"
    assert loaded_by(program, folder=tmp_path) & HEAVY <= {"pandas", "scipy", "sklearn"}  # ARGDA is scikit-learn's
