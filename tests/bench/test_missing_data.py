"""With a part of the data, a benchmark scores what it has and names what it lacks."""

import runpy
import sys

import numpy as np
import pytest

from bench.families import families
from tests.small_task import small_task

pytestmark = pytest.mark.filterwarnings("ignore:.*found in sys.modules:RuntimeWarning")


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a command on the temporary folder. Gives what it printed, and its complaints with the last word."""

    def run(line):
        name, *words = line.split()
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *(word.replace("DATA", str(tmp_path)) for word in words)])
        try:
            runpy.run_module(f"bench.{name}", run_name="__main__")
            code = 0
        except SystemExit as end:
            code = end.code
        printed, complaints = capsys.readouterr()
        return printed, f"{complaints}{code}"

    return run


def save_pair(folder, source, target):
    X, y, rows, truth = small_task()
    np.savez(folder / source, X=X, y=y)
    np.savez(folder / target, X=rows, y=truth)


@pytest.mark.parametrize(
    ("line", "file"),
    [
        ("accuracy DATA", "coil_1.npz"),
        ("audit DATA", "watch_aside0.npz"),
        ("domains DATA", "pie_07.npz"),
        ("domains DATA --cost", "usps_9298.npz"),
        ("failures DATA", "usps_9298.npz"),
        ("memory DATA headline dsads", "dsads_1to4.npz"),
        ("novelty DATA", "pacs_photo.npz"),
        ("pancreas DATA", "pancreas_xin.npz"),
        ("scoreboard DATA", "heart_cleveland.npz"),
        ("scoreboard DATA --large", "ecg_ds1.npz"),
        ("serving DATA", "gas_1.npz"),
        ("speed DATA headline dsads", "dsads_1to4.npz"),
        ("tables accuracy DATA", "adult_us.npz"),
        ("waiting DATA --only two small", "usps_1800.npz"),
    ],
)
def test_an_empty_folder_ends_a_command_with_a_message(line, file, run):
    _, complaints = run(line)
    assert f"{file} is missing" in complaints and "python -m bench.data" in complaints


def test_a_family_keeps_the_tasks_that_are_whole(tmp_path, capsys):
    save_pair(tmp_path, "pie_05", "pie_07")
    assert [(family, len(tasks)) for family, tasks in families(tmp_path)] == [("pie", 1)]
    assert capsys.readouterr().err.count("pie_29.npz is missing") == 1


def test_an_unknown_family_is_refused(tmp_path):
    with pytest.raises(SystemExit, match=r"no pies\. Choose from digits, coil, pie,"):
        list(families(tmp_path, ["pies"]))


@pytest.mark.parametrize(
    ("line", "row"),
    [("scoreboard DATA", "| pie |"), ("serving DATA", "pie:"), ("accuracy DATA --only paper", "| 1-NN")],
)
def test_a_part_is_scored(line, row, run, tmp_path):
    save_pair(tmp_path, "pie_05", "pie_07")
    printed, complaints = run(line)
    assert row in printed and "| nan" not in printed
    assert "coil_1.npz is missing" in complaints and complaints.endswith("\n0")
