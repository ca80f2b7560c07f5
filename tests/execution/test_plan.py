from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from argda_scale import ARGDA
from argda_scale.domains import Domains
from argda_scale.errors import BudgetError
from argda_scale.execution.machine import format_size, parse_size
from argda_scale.execution.plan import Host
from argda_scale.io.readers import Reader
from argda_scale.job import Job
from argda_scale.parameters import method_of, resources_of
from argda_scale.pipeline import plan_on
from tests.small_task import small_task

HOST = Host(budget=10**13, resident=260_000_000, threads=2, free_disk=10**15)


class Stored(Reader):
    """Rows that are never read, in chunks of 8 MB."""

    def __init__(self, rows, features, read_bytes):
        self.shape, self.dtype, self.decode_bytes = (rows, features), np.dtype(np.float32), read_bytes
        self.chunk_rows = max(1, 2_000_000 // features)

    def read(self, start, stop):
        raise NotImplementedError


def plan(rows, features=64, classes=10, read_bytes=16_000_000, **host):
    params, names, side = ARGDA().get_params(), np.arange(classes), Stored(rows // 2, features, read_bytes)
    domains = Domains(np.broadcast_to(np.int32(0), len(side)), len(side), classes)
    job = Job(side, side, domains, names, method_of(params, names), resources_of(params), {}, output_bytes=60_000_000)
    return plan_on(job, replace(HOST, **host))


@settings(max_examples=60, derandomize=True, database=None, deadline=None)
@given(st.integers(4, 10**8), st.integers(1, 5000), st.integers(2, 1000), st.floats(1, 4))
def test_the_smallest_budget_does_and_less_is_refused_by_name(rows, features, classes, room):
    smallest = plan(rows, features, classes).smallest
    assert parse_size(format_size(smallest)) == smallest
    roomy = plan(rows, features, classes, budget=int(room * smallest))
    assert roomy.peak == max(roomy.stage_peaks.values()) <= roomy.budget
    with pytest.raises(BudgetError, match=f"at least {format_size(smallest)}"):
        plan(rows, features, classes, budget=smallest - 20_000_000)


def test_what_does_not_fit_spills_and_the_core_and_the_shards_stay():
    free, tight = plan(10**8), plan(10**8, budget=10**9)
    assert not free.spilled
    assert tight.spilled == ("results",)
    assert (tight.core_rows, tight.shard_rows) == (free.core_rows, free.shard_rows)


@pytest.mark.parametrize(("features", "classes"), [(8, 3), (256, 10), (256, 200), (4096, 10), (64, 2_000)])
def test_the_smallest_budget_does_not_grow_with_the_rows(features, classes):
    assert plan(2 * 10**9, features, classes).smallest == plan(10**7, features, classes).smallest


@pytest.mark.parametrize(
    ("shape", "budget"),
    [
        ((80_000, 256, 10), 0.7),
        ((1_140_000, 45, 19), 1),
        ((2 * 10**6, 512, 10), 1),
        ((500_000, 768, 200), 1),
        ((3 * 10**7, 16, 10), 0.8),
        ((10**8, 8, 3), 1),
        ((10**9, 256, 10), 1),
        ((10**9, 256, 200), 2),
    ],
)
def test_the_benchmarks_fit_their_budgets_on_two_threads(shape, budget):
    assert plan(*shape, budget=int(budget * 10**9)).threads == 2


def test_the_headline_task_fits_600_mb():
    assert plan(80_000, 256, 10, budget=6 * 10**8).peak <= 6 * 10**8


def test_a_store_that_is_one_huge_chunk_is_refused():
    with pytest.raises(BudgetError, match=r"at least 4\."):
        plan(10**6, read_bytes=4 * 10**9, budget=10**9)


def test_too_little_disk_is_refused():
    with pytest.raises(BudgetError, match="of disk"):
        plan(10**8, budget=2 * 10**9, free_disk=10**9)


def test_scratch_on_tmpfs_counts_as_memory():
    with pytest.raises(BudgetError, match="tmpfs"):
        plan(10**8, budget=2 * 10**9, scratch_in_ram=True)


def test_a_cluster_keeps_nothing_large_in_ram():
    assert not plan(10**6, worker_threads=4).resident


def test_a_refusal_creates_nothing(tmp_path):
    with pytest.raises(BudgetError, match="100MB"):
        ARGDA(memory="100MB", work_dir=tmp_path / "work").fit(*small_task()[:3])
    assert not list(tmp_path.iterdir())
