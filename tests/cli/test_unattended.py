"""What a scheduler sees: exit codes, JSON, timestamps, and a command that it repeats."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from argda_scale import adapt
from tests.cli.conftest import TIME

ADAPT = "adapt s.npz t.npz -o out --outputs proba,embeddings,model --max-iter 1"


def test_fail_on_exits_with_6_once_the_result_is_written(argda, task):
    assert argda(f"{ADAPT} --fail-on doubtful,worse").code == 0
    np.savez("t.npz", X=task.target + 1000)
    for _ in ("the run", "its retry"):
        done = argda(f"{ADAPT} -o far --fail-on doubtful --json")
        assert (done.code, json.loads(done.out)["verdict"]) == (6, "doubtful")
        assert json.loads(done.err.splitlines()[-1])["exit_code"] == 6
    assert len(pd.read_csv("far/labels.csv")) == 60
    assert argda(f"{ADAPT} -o far --fail-on worse").code == 0
    argda(f"{ADAPT} --fail-on drifted").refused(2, "--fail-on", "doubtful or worse")


def test_predict_fails_on_drift(argda, task):
    rows = np.tile(task.target, (8, 1)) + np.random.default_rng(0).normal(0, 0.1, (480, 6))
    np.savez("t.npz", X=rows)
    np.save("moved.npy", rows + 5)
    assert argda(ADAPT).code == 0
    assert argda("predict out/model.zarr t.npz -o same.csv --fail-on drifted").code == 0
    assert argda("predict out/model.zarr moved.npy -o moved.csv --fail-on drifted").code == 6
    assert len(pd.read_csv("moved.csv")) == 480


def test_score_fails_on_a_verdict_of_worse(argda, task):
    truth = np.where(np.arange(60) % 2, task.truth, (task.truth + 1) % 3)
    np.save("mine.npy", np.eye(3)[truth])
    assert argda(f"{ADAPT} --baseline mine.npy --no-safeguard").code == 0
    assert argda("suggest out --audit -n 60 -o audit.csv").code == 0
    (audit := pd.read_csv("audit.csv")).assign(label=truth[audit.row]).to_csv("audit.csv", index=False)
    assert [argda(f"score out audit.csv {flag}").code for flag in ("", "--fail-on worse")] == [0, 6]


@pytest.mark.parametrize(("more", "code"), [("--no-such-flag", 2), ("--labels absent", 2), ("--memory 50MB", 3)])
def test_with_json_an_error_is_an_object(argda, more, code):
    done = argda(f"{ADAPT} {more} --json")
    error = json.loads(done.out)
    assert done.code == error["exit_code"] == code
    assert more.split()[-1] in error["error"]
    assert [json.loads(line)["event"] for line in done.err.splitlines()][-1] == "error"


def test_with_json_progress_is_json_lines(argda):
    events = [json.loads(line) for line in argda(f"{ADAPT} --json --verbose").err.splitlines()]
    assert {event["event"] for event in events} == {"progress", "log"}
    assert all(re.fullmatch(TIME, event["time"]) for event in events)
    progress = [event for event in events if event["event"] == "progress"]
    assert {"survey", "writing labels.csv"} <= {event["stage"] for event in progress}
    assert {event["round"] for event in progress} == {None, 0, 1}


def test_a_log_that_goes_to_no_terminal_has_timestamps(argda, task):
    np.savez("t.npz", X=task.target + 1000)
    lines = argda(f"{ADAPT} --verbose").err.splitlines()
    assert any(" warning: " in line for line in lines)
    assert all(re.match(f"{TIME} ", line) for line in lines)


@pytest.mark.parametrize("command", [ADAPT, ADAPT.replace("adapt", "tune"), "update first/model.zarr t.npz -o out"])
def test_a_finished_command_is_not_run_again(argda, task, tree, command):
    assert argda(f"{ADAPT} -o first").code == 0
    first, before = argda(f"{command} --json").record, tree()
    assert argda(f"{command} --json --memory 3GB --n-jobs 1").record == first | {"repeated": True}
    assert argda(command).out.startswith("finished")
    argda(f"{command} --alpha 0.4").refused(4, "--overwrite")
    assert tree() == before
    np.savez("t.npz", X=task.target[::-1])
    argda(command).refused(4, "--overwrite")


def test_a_result_that_has_lost_a_file_is_not_finished(task):
    adapt("s.npz", "t.npz", "out", outputs="labels")
    assert adapt("s.npz", "t.npz", "out", outputs="labels")["repeated"]
    Path("out/labels.csv").unlink()
    with pytest.raises(RuntimeError, match="overwrite"):
        adapt("s.npz", "t.npz", "out", outputs="labels")


def test_suggest_can_be_repeated(argda):
    assert argda(ADAPT).code == 0
    assert "repeated" not in argda("suggest out -n 5 -o rows.csv --json").record
    assert argda("suggest out -n 5 -o rows.csv --json").record["repeated"]
    argda("suggest out -n 6 -o rows.csv").refused(4, "--overwrite")


def test_class_weight_is_a_flag(argda):
    for flag, setting in (("balanced", "balanced"), ("0=1,2=50", {"0": 1, "2": 50})):
        assert argda(f"{ADAPT} --overwrite --json --class-weight {flag}").record["settings"]["class_weight"] == setting
    assert argda("adapt --from out -o again").code == 0
    assert Path("again/labels.csv").read_bytes() == Path("out/labels.csv").read_bytes()
    argda(f"{ADAPT} --overwrite --class-weight 7=2").refused(2, "--class-weight names 7")
