"""The terms in which a stage declares its memory, beside its own code. The plan sums the declarations."""

import math
from dataclasses import dataclass

from argda_scale.class_scores import slots_for
from argda_scale.execution.layout import Layout, parts
from argda_scale.execution.samples import SAMPLE_ROWS, SAMPLE_VALUES

MB = 10**6
COMPILE_BYTES = 35 * MB  # the kernels that a first run compiles
COMPILER_BYTES = 60 * MB  # numba's compiler, which loads with the first kernel
HEAP_BYTES = 40 * MB  # freed but not yet handed back, and small objects
THREAD_BYTES = 12 * MB  # BLAS buffers, a run of inverted lists being scanned, and its lookups
FOLD_BYTES = 8 * MB  # partial sums that wait to be added
SMALL_TABLE_BYTES = 16 * MB
ROW_BYTES = 26  # a row's label, group and order, with their temporaries


@dataclass(frozen=True)
class Allocation:
    """Memory that lasts from the stage `first` to the stage `last`. None is the fit's first or last stage."""

    name: str
    size: int
    first: str | None
    last: str | None
    priority: int | None = None  # of an array that can spill: the more often it is read, the higher
    checkpointed: bool = False  # whether a fit that can resume has it on disk in any case


@dataclass(frozen=True)
class MemoryEstimate:
    """What one stage takes."""

    stage: str
    working: int  # bytes that it frees when it ends
    allocations: tuple[Allocation, ...] = ()
    row_bytes: int = ROW_BYTES
    disk: int = 0  # scratch, besides its arrays that spill
    seconds: float = 0.0  # of all threads together, on a processor whose `slowness` is 1


@dataclass(frozen=True)
class Placement:
    """What the plan is free to choose."""

    resident: frozenset[str]
    threads: int
    solves_at_once: int
    task_bytes: int


@dataclass(frozen=True)
class Sizing:
    """A job's sizes under one placement, with the costs that many stages share."""

    layout: Layout
    place: Placement
    rounds: int  # that the fit is likely to take at most
    read_bytes: int  # to read one block of input

    def tasks(self, row_bytes: int, per_slot: int, rows: int | None = None) -> int:
        """What the running tasks hold of spans that `Runner.spans` cuts."""
        rows, tile, threads = rows or self.layout.n, self.layout.tile, self.place.threads
        shared_out = math.ceil(rows / tile / (per_slot * threads)) * tile * row_bytes
        return min(threads * min(max(self.place.task_bytes, tile * row_bytes), shared_out), rows * row_bytes)

    def tiles(self, columns: int, copies: int) -> int:
        """float32 tiles on every thread."""
        return self.place.threads * copies * 4 * self.layout.tile * columns

    def input_tasks(self, sum_bytes: int) -> int:
        """A pass over the input that adds up results of this size."""
        layout = self.layout
        blocks = 8 * layout.step * (2 * layout.input_values + 3 * layout.width * bool(layout.settings.kernel))
        fold = min(FOLD_BYTES, len(parts(layout.n, layout.tile)) * sum_bytes) + sum_bytes
        return self.place.threads * (self.read_bytes + blocks + 2 * sum_bytes) + fold

    def sampled(self, columns: int, value_bytes: int) -> int:
        """A bounded sample of rows, with their class scores."""
        columns = max(columns, self.layout.score_values)
        return value_bytes * min(SAMPLE_VALUES, min(self.layout.n, SAMPLE_ROWS) * columns)

    @property
    def group_tables(self) -> int:
        """The groups' sums on each thread, their means, and with few classes a cell for each pair of groups."""
        layout, groups = self.layout, 2 * self.layout.n_classes
        pairs = 0 if slots_for(layout.n_classes) else 24 * groups**2
        return pairs + 8 * groups * (layout.rank + 1) * (self.place.threads + 3)

    def every_round(self, seconds_a_row: float) -> float:
        """More rows need more probes, and miss the cache more often."""
        return seconds_a_row * self.layout.n * self.rounds * max(1, self.layout.n / 1e5) ** 0.17
