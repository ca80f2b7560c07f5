"""The budget, held by the command line in a new process and measured by the kernel."""

import subprocess
import sys
import time

import numpy as np
import pytest

from argda_scale.execution.machine import is_in_ram
from bench import tasks
from bench.process import argda, command, labels_in

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="VmHWM is Linux's")
BUDGET = 600_000_000  # just over the 590 MB that the plan asks for this job, so that all that can spill does
FLAGS = ("--memory", BUDGET, "--max-iter", 1, "--tol", 0, "--outputs", "labels")
LEAK = """
import numpy, argda_scale.pipeline as engine
assess = engine.assess
engine.assess = lambda *given, **named: (numpy.ones(300_000_000, numpy.uint8), assess(*given, **named))[1]
"""


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    if is_in_ram(folder := tmp_path_factory.mktemp("data")):
        pytest.skip("the temporary folder is in RAM, so nothing can spill")
    return tasks.generated_as_zarr(folder, 100_000, 256, 10)


@pytest.fixture(scope="module")
def unbroken(files):
    return argda("adapt", *files, "-o", files[0].parent / "out", *FLAGS, first_run=True)


def test_a_first_run_stays_under_its_prediction_and_its_budget(unbroken):
    assert "working space" in unbroken.record["plan"]["spilled"]
    assert unbroken.kept_its_promise(BUDGET)
    assert unbroken.record["plan"]["peak"] <= 1.3 * unbroken.peak


def test_a_run_that_over_allocates_is_caught(files, tmp_path):
    assert not argda("adapt", *files, "-o", tmp_path, *FLAGS, "--max-iter", 0, prelude=LEAK).kept_its_promise(BUDGET)


def test_a_killed_command_resumes_to_the_same_labels(files, unbroken, tmp_path):
    arguments = ("adapt", *files, "-o", tmp_path, *FLAGS)
    with subprocess.Popen(command(*arguments), stdout=subprocess.DEVNULL) as process:
        while process.poll() is None and not list(tmp_path.glob(".argda/fit/*/state/*/round.npz")):
            time.sleep(0.02)
        process.kill()
    assert argda(*arguments).record["resumed_from"] == "round 1"
    np.testing.assert_array_equal(labels_in(tmp_path), labels_in(files[0].parent / "out"))
