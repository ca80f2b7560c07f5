"""`argda update`, and the drift that `argda predict` reports."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from argda_scale import load
from tests.drifting import ring
from tests.io.cells import cells, save

NAMES = np.array(["ash", "elm", "fir", "oak"])
LEAN = "--outputs labels,model"
pytestmark = pytest.mark.filterwarnings("default::argda_scale.errors.AdaptationWarning")


def week(path, degrees, seed=0, **columns):
    rows, labels = ring(degrees, seed=seed)
    frame = pd.DataFrame(rows).add_prefix("x").assign(soil=np.where(rows[:, 3] > 0, "wet", "dry"), label=NAMES[labels])
    frame.assign(x5=frame.x5.mask(frame.index % 9 == 0), **columns).to_csv(path, index=False)


@pytest.fixture
def first(argda):
    """The model of week 0. The source's file is gone."""
    for name, degrees, seed in [("source.csv", 0, 1), ("0.csv", 0, 0), ("1.csv", 20, 0), ("2.csv", 40, 0)]:
        week(name, degrees, seed)
    assert argda(f"adapt source.csv 0.csv -o 0 {LEAN}").code == 0
    Path("source.csv").unlink()


def test_an_update_writes_what_adapt_does_and_leaves_the_model_before(argda, first, tree):
    before = tree()
    done = argda("update 0/model.zarr 1.csv -o 1")
    assert done.code == 0, done.err
    assert "with a true label" in done.out
    assert before.items() <= tree().items()
    assert {path.name for path in Path("1").iterdir()} == {
        "labels.csv",
        "model.zarr",
        "report.html",
        "result.zarr",
        "run.json",
    }
    run = argda(f"update 1/model.zarr 2.csv -o 2 {LEAN} --json").record
    assert (run["command"], run["n_target"]) == ("update", 400)
    assert run["accuracy"] > argda("predict 1/model.zarr 2.csv -o stale.csv --json").record["accuracy"] + 0.05
    with pytest.warns(UserWarning):
        later = load("1/model.zarr").update(pd.read_csv("2.csv").drop(columns="label"))
    assert pd.read_csv("2/labels.csv").label.tolist() == later.target_labels_.tolist()


def test_known_labels_and_a_repeat_from_the_record(argda, first):
    assert argda(f"update 0/model.zarr 1.csv -o 1 {LEAN} --max-iter 3").code == 0
    Path("rows.csv").write_text("row,label\n0,yew\n1,elm\n")
    run = argda("adapt --from 1 --known rows.csv -o again --json").record
    assert (run["command"], run["n_known"], run["settings"]["max_iter"]) == ("update", 2, 3)
    assert pd.read_csv("again/labels.csv").label[:2].tolist() == ["yew", "elm"]
    run = argda(f"update again/model.zarr 2.csv -o 2 {LEAN} --json").record
    assert (run["classes"], run["settings"]["max_iter"]) == ([*NAMES, "yew"], 3)


def test_a_word_among_numbered_classes_keeps_the_others_in_place(argda):
    for name, (rows, labels) in {"s": ring(seed=1), "t": ring(), "b": ring(10)}.items():
        np.savez(name, X=rows, y=np.array([2, 10, 30, 100])[labels])
    Path("rows.csv").write_text("row,label\n0,other\n")
    assert argda(f"adapt s.npz t.npz -o 0 {LEAN}").code == 0
    assert argda(f"update 0/model.zarr b.npz -o 1 {LEAN} --known rows.csv").code == 0
    assert argda(f"update 1/model.zarr b.npz -o 2 {LEAN} --json").record["accuracy"] > 0.9


def test_the_domain_column_of_the_first_fit_is_read_again(argda):
    week("source.csv", 0, 1, site="home")
    week("0.csv", 0, site=np.repeat(["north", "south"], 200))
    week("1.csv", 10, site=np.repeat(["east", "south"], 200))
    assert argda(f"adapt source.csv 0.csv -o 0 --domain site {LEAN}").code == 0
    run = argda(f"update 0/model.zarr 1.csv -o 1 {LEAN} --json").record
    assert run["domains"]["target"] == {"east": 200, "south": 200}
    assert "saw no domain" not in argda("predict 1/model.zarr 1.csv -o again.csv").err


def test_genes_are_matched_by_name(argda):
    for name, degrees, turn in [("s", 0, 1), ("t", 1, 1), ("b", 15, -1)]:
        rows, labels = ring(degrees)
        study = cells(
            sparse.csr_matrix(rows),
            genes=[f"G{at}" for at in range(12)],
            names=list(map(str, range(400))),
            obs={"cell_type": NAMES[labels].tolist()},
        )
        save(study[:, ::turn].copy(), f"{name}.h5ad")
    assert argda(f"adapt s.h5ad t.h5ad -o 0 --labels cell_type {LEAN}").code == 0
    run = argda(f"update 0/model.zarr b.h5ad -o 1 --labels cell_type {LEAN} --json").record
    assert (run["genes"]["shared"], run["accuracy"] > 0.9) == (12, True)
    assert argda("predict 1/model.zarr t.h5ad -o again.csv --labels cell_type --json").record["accuracy"] > 0.9


def test_an_update_that_was_cut_short_resumes(argda, first, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    assert argda(f"update 0/model.zarr 1.csv -o whole {LEAN}").code == 0
    with monkeypatch.context() as patch:
        patch.setattr("argda_scale.cli.fit._write_outputs", interrupt)
        assert argda(f"update 0/model.zarr 1.csv -o 1 {LEAN}").code == 130
    assert argda(f"update 0/model.zarr 1.csv -o 1 {LEAN} --json").record["resumed_from"]
    assert Path("1/labels.csv").read_text() == Path("whole/labels.csv").read_text()


def test_refusals(argda, first, tree):
    shutil.copy(Path(__file__).parents[1] / "fixtures" / "format-3" / "model.zip", "old.zip")
    before = tree()
    argda("update old.zip 1.csv -o 1").refused(2, "old.zip", "fit it again")
    argda("update 0 1.csv -o 1").refused(2, "0/model.zarr")
    argda("update 0/model.zarr 1.csv -o 0 --overwrite").refused(2, "model.zarr")
    argda("update 0/model.zarr 1.csv -o 1 --domain site").refused(2, "site")
    argda("update 0/model.zarr 1.csv -o 1 --memory 20MB").refused(3, "20MB")
    assert tree() == before


def test_predict_reports_drift_in_its_summary_its_json_and_a_warning(argda, first):
    week("same.csv", 0, seed=2)
    same = argda("predict 0/model.zarr same.csv -o a.csv")
    assert "like the fitted target" in same.out
    assert "argda update" not in same.out + same.err
    turned = argda("predict 0/model.zarr 2.csv -o b.csv --json")
    assert "argda update" in turned.err
    with pytest.warns(UserWarning, match="gaps"):
        expected = load("0/model.zarr").drift(pd.read_csv("2.csv").drop(columns="label"))
    assert json.loads(turned.out)["drift"] == expected | {"drifted": True, "score": pytest.approx(expected["score"])}
