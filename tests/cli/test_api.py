"""`argda_scale.adapt`: the command, from Python."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import RidgeClassifier

from argda_scale import adapt
from argda_scale.cli import main
from argda_scale.errors import AdaptationWarning, BusyError, InputError
from tests.small_task import small_task


@pytest.fixture(autouse=True)
def tables(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y, target, _ = small_task()
    pd.DataFrame(X, columns=list("abcdef")).assign(kind=y).to_csv("s.csv", index=False)
    pd.DataFrame(target, columns=list("abcdef")).assign(key=np.arange(60) + 100).to_parquet("t.parquet")


def run(**flags):
    return adapt("s.csv", "t.parquet", **{"out": "out", "labels": "kind", "id": "key", "outputs": "labels"} | flags)


def test_python_values_and_the_commands_text_give_the_commands_run(capsys):
    line = "--ignore e,f --class-prior 0=2,1=1,2=1 --n-neighbors 6 --no-attention --base-estimator none --memory 8GB"
    assert main(f"adapt s.csv t.parquet -o cli --labels kind --id key --outputs labels --json {line}".split()) == 0
    expected = json.loads(capsys.readouterr().out)
    values = {"ignore": ["e", "f"], "class_prior": pd.Series([2, 1, 1]), "n_neighbors": np.int64(6)}
    values |= {"attention": False, "base_estimator": None, "out": Path("values"), "outputs": ["labels"]}
    text = {"ignore": "e,f", "class_prior": "0=2,1=1,2=1", "n_neighbors": "6", "attention": "false"}
    for flags in (values, text | {"base_estimator": "none", "out": "text"}):
        record = run(memory="8GB", **flags)
        assert record == json.loads(Path(flags["out"], "run.json").read_text())
        assert record["settings"] == expected["settings"]
        assert Path(flags["out"], "labels.csv").read_bytes() == Path("cli/labels.csv").read_bytes()
    assert adapt(out="again", from_=Path("cli"))["settings"] == expected["settings"]
    assert capsys.readouterr() == ("", "")


def test_progress_overwriting_and_a_classifier_of_ones_own(capsys):
    assert run(base_estimator=RidgeClassifier())["settings"]["base_estimator"] == "RidgeClassifier()"
    with pytest.raises(BusyError, match="overwrite"):
        run()
    run(overwrite=True, progress=True)
    out, err = capsys.readouterr()
    assert (out, "round 1 of at most" in err) == ("", True)


def test_warnings_are_pythons_and_are_recorded():
    np.save("truth.npy", np.arange(60) % 4)
    with pytest.warns(AdaptationWarning, match="count as errors") as caught:
        record = run(target_labels=Path("truth.npy"))
    assert record["warnings"] == [str(each.message) for each in caught]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"n_neighbours": 3}, "no flag 'n_neighbours'; did you mean n_neighbors"),
        ({"zzz": 3}, "argda adapt --help"),
        ({"n_neighbors": "many"}, "'many'; give a whole number"),
        ({"n_neighbors": 2.5}, "is 2.5"),
        ({"attention": "maybe"}, "True or False"),
        ({"labels": np.zeros(60)}, "give a name or a path"),
        ({"out": None}, "give out"),
        ({"outputs": ["all"]}, "choose among"),
    ],
)
def test_a_bad_flag_is_named_and_nothing_is_written(flags, words):
    with pytest.raises(InputError, match=words):
        run(**flags)
    assert not Path("out").exists()


def test_data_in_memory_is_sent_to_the_estimator():
    with pytest.raises(TypeError, match="DataFrame; give a path"):
        adapt(pd.read_csv("s.csv"), "t.parquet", out="out")
