"""No command writes over an input, or into one."""

import shutil
from pathlib import Path

import pytest


@pytest.fixture
def finished(argda):
    assert argda("adapt s.npz t.npz -o out --outputs embeddings,model").code == 0
    shutil.copytree("out/result.zarr", "copy.zarr")
    Path("link.csv").symlink_to("out/labels.csv")
    Path("alias").symlink_to("out")


def test_each_way_of_writing_an_input_is_refused(argda, finished, tree):
    before = tree()
    for line in [
        "adapt s.npz t.npz -o out --target-labels out/labels.csv",
        "adapt s.npz t.npz -o out --labels link.csv",
        "adapt s.npz t.npz -o alias --outputs labels --labels out/labels.csv",
        "adapt out/labels.csv t.npz -o out",
        "tune s.npz out/result.zarr -o out/../out",
        "adapt s.npz out/result.zarr/target_embedding -o out",
        "adapt s.npz copy.zarr -o copy.zarr",
        "adapt s.npz copy.zarr -o copy.zarr/new/out",
        "adapt s.npz copy.zarr -o new --work-dir copy.zarr",
        "predict out/model.zarr t.npz -o out/model.zarr/zarr.json",
        "predict out/model.zarr t.npz -o alias/model.zarr/labels.csv",
        "predict out/model.zarr copy.zarr -o copy.zarr/labels/c/0",
        "predict out/model.zarr t.npz --labels link.csv -o out/labels.csv",
    ]:
        argda(line + " --overwrite").refused(2, "is an input")
    assert tree() == before


def test_predict_replaces_no_part_of_a_result_but_its_labels(argda, finished, tree):
    before = tree()
    for name in ("out/run.json", "alias/run.json", "out/result.zarr/zarr.json", "out/result.zarr/labels/new.csv"):
        argda(f"predict out/model.zarr t.npz -o {name} --overwrite").refused(2, "would damage the result")
    assert tree() == before
    for name in ("out/labels.csv", "out/later.csv"):
        assert argda(f"predict out/model.zarr t.npz -o {name} --overwrite").code == 0


def test_an_input_may_lie_in_out_under_a_name_of_its_own(argda, finished):
    shutil.copy("t.npz", "out/t.npz")
    assert argda("adapt s.npz out/t.npz -o out --outputs labels --overwrite").code == 0
    assert argda("adapt --from out/run.json -o out --overwrite").code == 0
    assert argda("adapt s.npz t.npz -o . --outputs labels").code == 0
