from dataclasses import replace
from pathlib import Path

import pytest

from argda_scale.blocks.plan import make_plan


@pytest.fixture(scope="session")
def data_dir():
    """The folder of real benchmarks, which is not part of the project."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the benchmark data is not here")
    return folder


@pytest.fixture
def spill_everything(monkeypatch):
    """Call the result to make later fits keep every array on disk, and hold one tile a task."""

    def spilled(*arguments):
        plan = make_plan(*arguments)
        return replace(plan, resident=(), spilled=plan.resident + plan.spilled, task_bytes=0)

    def switch_on():
        monkeypatch.setattr("argda_scale.engine.fitting.make_plan", spilled)
        monkeypatch.setattr("argda_scale.blocks.store.SMALL_TABLE_BYTES", -1)

    return switch_on
