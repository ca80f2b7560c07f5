import os
from dataclasses import replace
from pathlib import Path

import pytest

from argda_scale.execution.plan import make_plan


def pytest_configure(config):
    """Parallel workers start after this. Their BLAS threads would only spin against each other."""
    if config.getoption("numprocesses"):
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Mark the slow tests, and give one worker those that share work: a file's fits, or pynndescent's kernels."""
    for item in items:
        descends = "nndescent" in item.name
        if descends or "data_dir" in item.fixturenames or item.path.name == "test_memory.py":
            item.add_marker("slow")
        item.add_marker(pytest.mark.xdist_group("nndescent" if descends else item.path.stem))
    if hasattr(config, "workerinput"):  # the longest group goes first, so that the other workers are busy meanwhile
        items.sort(key=lambda item: "nndescent" not in item.name)


@pytest.fixture(scope="session")
def data_dir():
    """The folder of real benchmarks, which is not part of the project."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the benchmark data is not here")
    return folder


@pytest.fixture
def spill_everything(monkeypatch):
    """Call the result to make later fits keep on disk every table that may lie there."""

    def spilled(*arguments, **options):
        plan = make_plan(*arguments, **options)
        return replace(plan, resident=(), spilled=plan.resident + plan.spilled)

    return lambda: monkeypatch.setattr("argda_scale.pipeline.make_plan", spilled)


@pytest.fixture
def shard(monkeypatch):
    """Call the result to give later fits a core of so many rows of each domain, and shards of so many."""

    def switch_on(core_rows, shard_rows):
        monkeypatch.setattr("argda_scale.execution.samples.CORE_ROWS", core_rows)
        monkeypatch.setattr("argda_scale.execution.samples.SHARD_ROWS", shard_rows)
        monkeypatch.setattr("argda_scale.execution.layout._CORE_ROWS_A_CLASS", 0)

    return switch_on


@pytest.fixture
def warm_start_on(monkeypatch):
    """Call the result to make later fits run their rounds first on so many rows of each domain."""

    def switch_on(rows):
        monkeypatch.setattr("argda_scale.execution.samples.WARM_START_ROWS", rows)
        monkeypatch.setattr("argda_scale.panel.pilot._WARM_A_CLASS", 0)
        monkeypatch.setattr("argda_scale.panel.pilot._FEWEST_WARM_A_CLASS", 0)

    return switch_on
