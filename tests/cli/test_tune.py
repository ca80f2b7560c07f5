"""`argda tune`."""

import os
from pathlib import Path

import numpy as np
import pytest
import zarr

from argda_scale import tuning
from argda_scale.cli import fit

TUNE = "tune s.npz t.npz -o out --outputs proba --max-iter 1"


def proba(folder):
    return zarr.open_array(f"{folder}/result.zarr/proba", mode="r")[:]


@pytest.mark.filterwarnings("ignore::argda_scale.errors.AdaptationWarning")
def test_it_chooses_as_the_python_form_does_and_repeats_from_its_record(argda, task):
    # Each domain has its own units and origin, which only standardising each alone undoes.
    target = task.target * [50, 1, 0.1, 1, 20, 1] + 30
    np.savez("t.npz", X=target)
    run = argda(TUNE + " --json").record
    model = tuning.tune(task.X, task.y, target, max_iter=1)
    assert run["tuning"]["settings"] == model.choice_.settings != {}
    np.testing.assert_array_equal(proba("out"), model.target_proba_)
    assert argda("adapt --from out/run.json -o again").code == 0
    np.testing.assert_array_equal(proba("again"), proba("out"))


def test_the_choice_is_printed_as_flags_and_not_made_again_on_resuming(argda, monkeypatch):
    settings = {"standardize": "domain", "propagate": False, "base_estimator": None, "class_prior": [0.5, 0.25, 0.25]}
    with monkeypatch.context() as patch:
        patch.setattr(tuning, "choose", lambda *_, **__: tuning.Choice(settings, "It scored best.", []))
        patch.delattr(fit, "ResultWriter")
        assert argda(TUNE).code == 1
    monkeypatch.setattr(tuning, "choose", None)
    lines = dict(line.split(None, 1) for line in argda(TUNE).out.splitlines())
    assert lines["because"] == "It scored best."
    assert "resumed" in lines["rounds"]
    assert sorted(os.listdir("out")) == ["labels.csv", "result.zarr", "run.json"]
    assert argda(f"adapt s.npz t.npz -o typed --outputs proba --max-iter 1 {lines['chose']}").code == 0
    assert Path("typed/labels.csv").read_bytes() == Path("out/labels.csv").read_bytes()
