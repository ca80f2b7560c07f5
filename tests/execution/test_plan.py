from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from argda_scale import ARGDA
from argda_scale.errors import BudgetError
from argda_scale.execution.layout import Layout
from argda_scale.execution.machine import format_size, parse_size
from argda_scale.execution.plan import Host, make_plan
from argda_scale.parameters import method_of
from argda_scale.pipeline import stages_memory
from tests.small_task import small_task

METHOD = method_of(ARGDA().get_params(), np.arange(10))
HOST = Host(budget=10**13, resident=260_000_000, threads=2, free_disk=10**15)


def plan(rows, features=64, classes=10, read_bytes=0, output_bytes=0, **host):
    layout = Layout(rows // 2, rows // 2, features, classes, features, False, METHOD.sizes)
    return make_plan(layout, partial(stages_memory, layout, METHOD, read_bytes, output_bytes), replace(HOST, **host))


@settings(max_examples=60, derandomize=True, database=None, deadline=None)
@given(st.integers(4, 10**8), st.integers(1, 5000), st.integers(2, 1000), st.floats(1, 4))
def test_the_smallest_budget_does_and_less_is_refused_by_name(rows, features, classes, room):
    smallest = plan(rows, features, classes).smallest
    assert parse_size(format_size(smallest)) == smallest
    roomy = plan(rows, features, classes, budget=int(room * smallest))
    assert roomy.peak == max(roomy.stage_peaks.values()) <= roomy.budget
    with pytest.raises(BudgetError, match=f"at least {format_size(smallest)}"):
        plan(rows, features, classes, budget=smallest - 20_000_000)


def test_what_does_not_fit_spills_and_the_tiles_stay():
    free, tight = plan(10**7), plan(10**7, budget=2 * 10**9)
    assert not free.spilled
    assert "working space" in tight.spilled
    assert tight.scratch > 10**7 * 64 * 4
    assert tight.tile_rows == free.tile_rows


@pytest.mark.parametrize("features", [16, 256, 4096])
def test_a_hundred_million_rows_need_tens_of_bytes_each(features):
    assert plan(10**8, features).smallest < 40 * 10**8


@pytest.mark.parametrize(
    ("shape", "budget"),
    [
        ((80_000, 256, 10), 0.7),
        ((1_140_000, 45, 19), 1),
        ((2 * 10**6, 512, 10), 1),
        ((500_000, 768, 200), 1),
        ((10**7, 64, 10), 2),
    ],
)
def test_the_benchmarks_fit_their_budgets_on_two_threads(shape, budget):
    assert plan(*shape, read_bytes=40_000_000, output_bytes=60_000_000, budget=int(budget * 10**9)).threads == 2


def test_a_hundred_million_rows_fit_4_gb_with_their_labels_loaded():
    assert plan(10**8, 8, 3, read_bytes=40_000_000, resident=650_000_000).smallest <= 4 * 10**9


def test_the_headline_task_fits_600_mb():
    assert plan(80_000, 256, 10, read_bytes=40_000_000, output_bytes=60_000_000, budget=6 * 10**8).peak <= 6 * 10**8


def test_a_store_that_is_one_huge_chunk_is_refused():
    with pytest.raises(BudgetError, match=r"at least 4\."):
        plan(10**6, read_bytes=4 * 10**9, budget=10**9)


def test_too_little_disk_is_refused():
    with pytest.raises(BudgetError, match="of disk"):
        plan(10**7, budget=2 * 10**9, free_disk=10**9)


def test_scratch_on_tmpfs_counts_as_memory():
    with pytest.raises(BudgetError, match="tmpfs"):
        plan(10**7, budget=2 * 10**9, scratch_in_ram=True)


def test_a_cluster_keeps_nothing_large_in_ram():
    assert not plan(10**6, cluster=True).resident


def test_a_refusal_creates_nothing(tmp_path):
    with pytest.raises(BudgetError, match="100MB"):
        ARGDA(memory="100MB", work_dir=tmp_path / "work").fit(*small_task()[:3])
    assert not list(tmp_path.iterdir())
