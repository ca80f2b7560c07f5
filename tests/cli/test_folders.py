"""The output folder: resuming, replacing, sharing it with the user's files, and being killed at any moment."""

import errno
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import zarr

from argda_scale.cli.terminal import Terminal
from argda_scale.io import writers as result_store
from argda_scale.io.run_folder import claimed

ADAPT = "adapt s.npz t.npz -o out --outputs proba --tol 0 --max-iter 3"
RESULT = ["labels.csv", "result.zarr", "run.json"]


def proba(folder):
    return zarr.open_array(f"{folder}/result.zarr/proba", mode="r")[:]


def stop_at_round_2(patch):
    def progress(self, stage, round, done, total):
        if round == 2:
            raise KeyboardInterrupt

    patch.setattr(Terminal, "progress", progress)


def fill_the_disk(patch):
    def write(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    patch.setattr(result_store.LabelWriter, "write", write)


@pytest.mark.parametrize("work", ["", " --work-dir w"])
@pytest.mark.parametrize(
    ("stop", "code", "word", "resumed"),
    [(stop_at_round_2, 130, "Interrupted", "round 2"), (fill_the_disk, 5, "disk is full", "round 3")],
)
def test_a_stopped_run_spares_the_old_result_and_resumes(argda, monkeypatch, stop, code, word, resumed, work):
    argda(ADAPT + " -o unbroken")
    argda(ADAPT + " --alpha 0.3")
    old, command = proba("out"), f"{ADAPT} --overwrite --quiet --json{work}"
    with monkeypatch.context() as patch:
        stop(patch)
        argda(command).refused(code, word, "repeat the command")
    np.testing.assert_array_equal(proba("out"), old)
    argda(command + " --labels mistyped").refused(2)  # a slip in between does not cost the checkpoints
    assert argda(command).record["resumed_from"] == resumed
    np.testing.assert_array_equal(proba("out"), proba("unbroken"))
    assert sorted(os.listdir("out")) == RESULT
    assert not list(Path().glob("w/*"))


def test_other_data_does_not_resume(argda, task, monkeypatch):
    with monkeypatch.context() as patch:
        stop_at_round_2(patch)
        argda(ADAPT)
    np.savez("t.npz", X=task.target[::-1])
    assert argda(ADAPT + " --json").record["resumed_from"] is None


def test_a_finished_result_needs_overwrite_and_only_ours_is_replaced(argda, tree):
    Path("out/notes").mkdir(parents=True)
    for name in ("notes/a.txt", "report.html"):
        Path("out", name).write_text("mine")
    assert argda(ADAPT + " --outputs model").code == 0
    before = tree()
    argda(ADAPT).refused(4, "finished result", "--overwrite")
    argda(ADAPT + " --overwrite --outputs report").refused(4, "report.html", "move it")
    argda(ADAPT + " --overwrite --labels mistyped").refused(2)
    assert tree() == before
    assert argda(ADAPT + " --overwrite").code == 0
    assert sorted(os.listdir("out")) == sorted([*RESULT, "notes", "report.html"])  # the stale model is gone
    assert Path("out/report.html").read_text() == Path("out/notes/a.txt").read_text() == "mine"


@pytest.mark.parametrize("name", RESULT)
def test_the_users_file_of_the_same_name_is_never_replaced(argda, tree, name):
    Path("out").mkdir()
    Path("out", name).write_text('{"mine": 1}')
    before = tree()
    argda(ADAPT + " --overwrite").refused(4, name)
    assert tree() == before


@pytest.mark.parametrize("held", ["out/.argda", "w/argda-work"])
def test_a_folder_in_use_is_refused(argda, tree, held):
    with claimed(Path(held)):
        before = tree()
        argda(ADAPT + " --work-dir w").refused(4, "Another run")
        assert tree() == before


def test_a_kill_at_any_step_of_publishing_and_tidying(argda, monkeypatch, tmp_path):
    """The folder is copied before each rename and removal, which is what a kill there would leave."""
    argda(ADAPT + " --alpha 0.3 --outputs proba,model")
    Path("out/mine.txt").write_text("mine")
    old, copies = proba("out"), []

    def copying(original):
        def step(path, *more, **options):
            publishing = copies or (str(path).endswith(".argda/new") and original.__name__ == "rename")
            if publishing and not options:  # those with a `dir_fd` are deep in a folder that is being removed
                copies.append(shutil.copytree("out", tmp_path / f"killed-{len(copies)}"))
            return original(path, *more, **options)

        return step

    with monkeypatch.context() as patch:
        for name in ("rename", "rmdir", "remove", "unlink"):
            patch.setattr(os, name, copying(getattr(os, name)))
        assert argda(ADAPT + " --overwrite").code == 0
    new = proba("out")
    assert len(copies) > 12
    assert not np.array_equal(old, new)
    for folder in copies:
        if (folder / "run.json").exists():  # then the result is whole
            is_old = (folder / "model.zarr").exists()
            np.testing.assert_array_equal(proba(folder), old if is_old else new)
            assert (folder / "labels.csv").exists()
        assert argda(f"{ADAPT} --overwrite -o {folder}").code == 0
        np.testing.assert_array_equal(proba(folder), new)
        assert sorted(os.listdir(folder)) == sorted([*RESULT, "mine.txt"])


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_ctrl_c_in_a_real_process(argda):
    command = [sys.executable, "-m", "argda_scale", *ADAPT.split(), "--max-iter", "10000"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert any(" round 2" in line for line in process.stderr)
            argda(ADAPT).refused(4, "Another run")
            process.send_signal(signal.SIGINT)
            said = [line.partition(" ")[2] for line in process.stderr if " round " not in line]
            process.wait(60)
        finally:
            process.kill()
    assert (process.returncode, said) == (130, ["error: Interrupted. To go on, repeat the command, which resumes.\n"])
    assert os.listdir("out") == [".argda"]
