"""The memory plan: from the stages' costs and a budget to the threads and what stays in RAM, or to a refusal.

A peak is a fixed part, plus the tasks in flight, plus the few tables that may lie in RAM or on disk.
"""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from argda_scale.class_scores import slots_for
from argda_scale.errors import BudgetError
from argda_scale.execution.layout import Layout, parts
from argda_scale.execution.machine import format_size
from argda_scale.execution.samples import SAMPLE_ROWS, SAMPLE_VALUES

MB = 10**6
COMPILE_BYTES = 35 * MB  # the kernels that a first run compiles
COMPILER_BYTES = 60 * MB  # numba's compiler, which loads with the first kernel
HEAP_BYTES = 40 * MB  # freed but not yet handed back, and small objects
THREAD_BYTES = 12 * MB  # BLAS buffers, and the room of a neighbour scan
FOLD_BYTES = 8 * MB  # partial sums that wait to be added
# The tables that may spill, by their names in run.json. The first is read most often, and so is the first to get RAM.
PCA_SPACE, CORE_ROWS, BASELINE, RESULTS = SPILLABLE = "working space", "core rows", "baseline", "results"
_START_VARIES = 8 * MB  # between two starts of a process; added to the budget that a refusal names


@dataclass(frozen=True)
class Cost:
    """What one stage takes."""

    working: int  # bytes that it frees when it ends
    kept: int = 0  # bytes that last to the end of the fit
    tables: dict[str, int] = field(default_factory=dict)  # more such bytes, which may lie on disk
    seconds: float = 0  # of the client's threads together, on a processor whose `slowness` is 1
    pass_seconds: float = 0  # the same of a pass over all rows, which a cluster's workers share


@dataclass(frozen=True)
class Sizing:
    """A job's sizes on so many threads, with the costs that many stages share."""

    whole: Layout
    threads: int
    read_bytes: int = 0  # to read one block of the core's rows

    @property
    def layout(self) -> Layout:
        """The core's."""
        return self.whole.core

    def tiles(self, columns: int, copies: int) -> int:
        """float32 tiles on every thread."""
        return self.threads * copies * 4 * self.layout.tile * columns

    def input_tasks(self, sum_bytes: int) -> int:
        """A pass over the core's input that adds up results of this size."""
        layout = self.layout
        blocks = 8 * layout.step * (2 * layout.input_values + 3 * layout.width * bool(layout.settings.kernel))
        fold = min(FOLD_BYTES, len(parts(layout.n, layout.tile)) * sum_bytes) + sum_bytes
        return self.threads * (self.read_bytes + blocks + 2 * sum_bytes) + fold

    def sampled(self, columns: int, value_bytes: int) -> int:
        """A bounded sample of rows, with their class scores."""
        columns = max(columns, self.layout.score_values)
        return value_bytes * min(SAMPLE_VALUES, min(self.layout.n, SAMPLE_ROWS) * columns)

    @property
    def group_tables(self) -> int:
        """The groups' sums on each thread, their means, and with few classes a cell for each pair of groups."""
        layout, groups = self.layout, 2 * self.layout.n_classes
        pairs = 0 if slots_for(layout.n_classes) else 24 * groups**2
        return pairs + 8 * groups * (layout.rank + 1) * (self.threads + 3)


@dataclass(frozen=True)
class Host:
    """The machine, as measured when the fit begins."""

    budget: int
    resident: int  # what the process holds already
    threads: int
    free_disk: int
    compiler_loaded: bool = False
    scratch_in_ram: bool = False
    worker_threads: int = 0  # of a cluster's workers together. With a cluster, all tables are on disk
    other_disk: int = 0  # for outputs, and for input that is copied to reach the workers
    slowness: float = 1


@dataclass(frozen=True)
class Plan:
    budget: int  # for each process
    peak: int
    smallest: int  # the smallest budget that would do
    scratch: int  # bytes of disk
    seconds: float  # a rough figure for the fit, without start-up
    threads: int  # the most tasks that one process runs at once
    worker_threads: int
    core_rows: int  # at most
    shard_rows: int
    resident: tuple[str, ...]
    spilled: tuple[str, ...]
    stage_peaks: dict[str, int]

    @property
    def cluster(self) -> bool:
        return self.worker_threads > 0


def make_plan(
    layout: Layout, costs: Callable[[int], dict[str, Cost]], host: Host, on_disk: Collection[str] = ()
) -> Plan:
    """Start on one thread with every table on disk, and take each improvement that still fits.

    `costs` gives those of the stages, in their order, for a number of threads. The tables `on_disk` stay there.
    """
    sizes = {name: size for cost in costs(1).values() for name, size in cost.tables.items() if size}
    names = [name for name in SPILLABLE if name in sizes]

    def peaks(threads: int, resident: list[str]) -> dict[str, int]:
        held = host.resident + COMPILE_BYTES + HEAP_BYTES + threads * THREAD_BYTES
        held, found = held + (0 if host.compiler_loaded else COMPILER_BYTES), {}
        for stage, cost in costs(threads).items():
            in_ram = (size for name, size in cost.tables.items() if name in resident or host.scratch_in_ram)
            held += cost.kept + sum(in_ram)
            found[stage] = held + cost.working
        return found

    def peak(threads: int, resident: list[str]) -> int:
        return max(peaks(threads, resident).values())

    smallest = math.ceil((peak(1, []) + _START_VARIES) / (10 * MB)) * 10 * MB
    if peak(1, []) > host.budget:
        remedy = ", or choose a work_dir on a disk: this one is in RAM (tmpfs), so nothing can spill"
        raise BudgetError(
            f"The memory budget is {format_size(host.budget)}, and this job needs at least {format_size(smallest)} "
            f"({format_size(host.resident)} of it is in use already); raise the budget to {format_size(smallest)}"
            f"{remedy * host.scratch_in_ram}."
        )
    threads = next(count for count in range(host.threads, 0, -1) if peak(count, []) <= host.budget)
    resident: list[str] = []
    for name in names:
        if not host.worker_threads and name not in on_disk and peak(threads, [*resident, name]) <= host.budget:
            resident.append(name)
    spilled = [name for name in names if name not in resident]
    scratch = sum(sizes[name] for name in spilled)
    if scratch + host.other_disk > host.free_disk:
        raise BudgetError(
            f"This job needs {format_size(scratch + host.other_disk)} of disk, and {format_size(host.free_disk)} "
            "is free; free some, choose another work_dir, or raise the memory budget."
        )
    sharing = min(host.worker_threads or threads, max(1, math.ceil(layout.n_target / layout.shard_rows)))
    seconds = sum(cost.seconds / threads + cost.pass_seconds / sharing for cost in costs(threads).values())
    return Plan(
        budget=host.budget,
        peak=peak(threads, resident),
        smallest=smallest,
        scratch=scratch,
        seconds=host.slowness * seconds,
        threads=threads,
        worker_threads=host.worker_threads,
        core_rows=layout.core.n,
        shard_rows=layout.shard_rows,
        resident=tuple(resident),
        spilled=tuple(spilled),
        stage_peaks=peaks(threads, resident),
    )
