"""What a user has changed in a result, or added to it, is never replaced."""

import os
import shutil
from pathlib import Path

import pandas as pd
import pytest
import zarr

from argda_scale.cli import fit
from argda_scale.cli.folders import amending
from argda_scale.errors import BusyError
from argda_scale.io.run_folder import as_json, read_run

ADAPT = "adapt s.npz t.npz -o out --max-iter 0 --outputs proba,model --overwrite"
FIXTURES = Path(__file__).parents[1] / "fixtures"


def edit_table(change):
    return lambda: change(pd.read_csv("out/labels.csv")).to_csv("out/labels.csv", index=False)


def note(path):
    return lambda: Path(path).write_text("mine")


def relabel_in_the_store():
    labels = zarr.open_array("out/result.zarr/labels")
    labels[:] = labels[:][::-1]


CHANGES = {
    "result.zarr/umap": lambda: zarr.open_group("out/result.zarr").create_array("umap", shape=(2,), dtype="f4"),
    "result.zarr/notes.txt": note("out/result.zarr/notes.txt"),
    "result.zarr/proba/c/notes.txt": note("out/result.zarr/proba/c/notes.txt"),
    "model.zarr/notes.txt": note("out/model.zarr/notes.txt"),
    "model.zarr/basis/notes.txt": note("out/model.zarr/basis/notes.txt"),
    "labels.csv was changed": edit_table(lambda table: table.assign(label=["mine", *table.label[1:]])),
    "labels.csv was": edit_table(lambda table: table.assign(comment="checked")),
    "labels.csv": edit_table(lambda table: table[:-1]),
    "was changed": relabel_in_the_store,
}


@pytest.fixture(params=["today", "format-1", "format-2"])
def result(request, argda):
    if request.param == "today":
        assert argda(ADAPT).code == 0
    else:
        shutil.copytree(FIXTURES / request.param, "out")


def test_a_change_is_refused_by_name_and_clutter_is_not(argda, result, tree):
    shutil.copytree("out", "pristine")
    for words, change in CHANGES.items():
        change()
        before = tree()
        argda(ADAPT).refused(4, words, "would be lost")
        assert tree() == before
        shutil.rmtree("out")
        shutil.copytree("pristine", "out")
    for name in ("result.zarr/.DS_Store", "result.zarr/labels/c/Thumbs.db", "model.zarr/.DS_Store"):
        Path("out", name).write_text("clutter")
    assert argda(ADAPT).code == 0


def test_a_correction_saved_during_the_run_is_spared_and_the_fit_is_not_repeated(argda, monkeypatch):
    argda(ADAPT)
    write = fit._write_outputs

    def correcting(*arguments):
        Path("out/labels.csv").write_text("row,label\n0,mine\n")
        return write(*arguments)

    monkeypatch.setattr(fit, "_write_outputs", correcting)
    argda(ADAPT + " --alpha 0.3 --quiet").refused(4, "labels.csv was changed")
    os.rename("out/labels.csv", "corrected.csv")
    assert argda(ADAPT + " --alpha 0.3 --json").record["settings"]["alpha"] == 0.3
    assert len(pd.read_csv("out/labels.csv")) == 60
    assert not Path("out/.argda").exists()


def test_predict_spares_a_corrected_table_of_labels(argda):
    argda(ADAPT)
    CHANGES["labels.csv was changed"]()
    argda("predict out/model.zarr t.npz -o out/labels.csv --overwrite").refused(4, "labels.csv was changed")


def test_an_amendment_replaces_only_its_own_outputs(argda, result):
    def amend(name):
        with amending("out", run := read_run("out/run.json")) as new:
            shutil.copy(Path("out", name), new)
            (new / "run.json").write_text(as_json(run | {"amended": True}))

    Path("out/result.zarr/notes.txt").write_text("mine")
    amend("labels.csv")
    assert read_run("out/run.json")["amended"]
    argda(ADAPT).refused(4, "notes.txt")
    CHANGES["labels.csv was changed"]()
    with pytest.raises(BusyError, match=r"labels\.csv was changed"):
        amend("labels.csv")
