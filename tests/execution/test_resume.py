import errno

import numpy as np
import pytest

from argda_scale import ARGDA
from argda_scale.errors import BusyError, ScratchError
from argda_scale.execution.scratch import DiskTable
from argda_scale.pipeline import run_job
from argda_scale.preprocessing.inputs import make_job
from tests.large_task import SETTINGS, TARGET, X, Y, assert_identical, fit, unbroken


def interrupt(folder, stage, number):
    def progress(now, round_now, done, total):
        if (now, round_now) == (stage, number):
            raise KeyboardInterrupt

    job = make_job(ARGDA(**SETTINGS, work_dir=folder).get_params(), X, Y, TARGET)
    with pytest.raises(KeyboardInterrupt), run_job(job, progress):
        pass


def resume(folder, **changes):
    """The model, and the rounds that it computed."""
    rounds = []
    model = fit(work_dir=folder, callback=lambda record, labels: rounds.append(record["round"]), **changes)
    assert not (folder / "argda-scratch").exists()
    return model, rounds


@pytest.mark.parametrize("spilled", [False, True])
@pytest.mark.parametrize(
    ("stage", "number", "rounds"),
    [("project", None, [0, 1, 2, 3]), ("search", 0, [0, 1, 2, 3]), ("propagate", 2, [2, 3]), ("collect", None, [3])],
)
def test_a_repeated_fit_goes_on_from_its_last_round(tmp_path, spill_everything, spilled, stage, number, rounds):
    expected = unbroken()
    if spilled:
        spill_everything()
    interrupt(tmp_path, stage, number)
    model, computed = resume(tmp_path)
    assert computed == rounds
    assert_identical(model, expected)


def one_value_changed():
    target = TARGET.copy()
    target[-1, -1] += 1
    return target


@pytest.mark.parametrize(
    "changes",
    [{"target": one_value_changed()}, {"y": np.append(Y[:-1], (Y[-1] + 1) % 5)}, {"alpha": 0.9}, {"random_state": 1}],
    ids=lambda changes: next(iter(changes)),
)
def test_stale_state_is_never_used(tmp_path, changes):
    interrupt(tmp_path, "solve", 3)
    model, computed = resume(tmp_path, **changes)
    assert computed == [0, 1, 2, 3]
    assert_identical(model, fit(**changes))


@pytest.mark.parametrize(
    "pattern",
    ["working space/c.3.0", "round.npz", "projection.npz"],
)
@pytest.mark.parametrize("cut_short", [False, True])
def test_damaged_state_is_recomputed(tmp_path, spill_everything, pattern, cut_short):
    expected = unbroken()
    spill_everything()
    interrupt(tmp_path, "solve", 3)
    (path,) = tmp_path.rglob(pattern)
    path.write_bytes(path.read_bytes()[:200]) if cut_short else path.unlink()
    assert_identical(resume(tmp_path)[0], expected)


def test_a_chunk_lost_during_the_fit_stops_it_and_the_repeat_is_right(tmp_path, spill_everything):
    expected = unbroken()
    spill_everything()
    with pytest.raises(ScratchError, match="repeat the run"):
        fit(work_dir=tmp_path, callback=lambda *_: next(tmp_path.rglob("working space/c.2.0")).unlink())
    model, computed = resume(tmp_path)
    assert computed == [1, 2, 3]
    assert_identical(model, expected)


def test_a_full_disk_leaves_a_folder_that_resumes(tmp_path, spill_everything, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    expected = unbroken()
    spill_everything()
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        fit(work_dir=tmp_path, callback=lambda *_: patch.setattr(DiskTable, "write", full))
    model, computed = resume(tmp_path)
    assert computed == [3]
    assert_identical(model, expected)


def test_a_second_fit_on_the_folder_is_refused_and_harms_nothing(tmp_path, spill_everything):
    def intrude(*_):
        with pytest.raises(BusyError, match="Another run"):
            fit(work_dir=tmp_path)

    expected = unbroken()
    spill_everything()
    assert_identical(fit(work_dir=tmp_path, callback=intrude), expected)
