"""The plan: a pure function from shapes, settings and a budget to what stays in RAM, or a refusal."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from argda_scale.blocks.footprint import COMPILER_BYTES, MB, Placement, Reading, live_tables, stage_bytes, table_bytes
from argda_scale.blocks.layout import Layout
from argda_scale.blocks.machine import format_size
from argda_scale.errors import BudgetError

_TASK_BYTES = tuple(16 * MB << doublings for doublings in range(12))
_START_VARIES = 8 * MB  # between two starts of a process; added to the budget that a refusal names


@dataclass(frozen=True)
class Host:
    """The machine, as measured when the fit begins."""

    budget: int
    resident: int  # what the process holds already
    threads: int
    free_disk: int
    compiler_loaded: bool = False
    resumable: bool = False  # then the shortlists are part of the checkpoint, on disk
    scratch_in_ram: bool = False
    cluster: bool = False  # then `threads` are a worker's, and everything large is in scratch
    other_disk: int = 0  # for outputs, and for input that is copied to reach the workers


@dataclass(frozen=True)
class Plan:
    budget: int
    peak: int
    smallest: int  # the smallest budget that would do
    scratch: int  # bytes of disk
    seconds: float  # a rough figure for all rounds
    threads: int
    solves_at_once: int | None  # batches of conjugate gradients; None on a cluster
    tile_rows: int
    task_bytes: int
    span: int  # tiles of the embedding that a task may hold
    resident: tuple[str, ...]
    spilled: tuple[str, ...]
    stage_peaks: dict[str, int]
    cluster: bool


def make_plan(layout: Layout, reading: Reading, host: Host) -> Plan:
    """Start with everything spilled on one thread, and take each improvement that still fits."""
    sizes = table_bytes(layout)

    def peaks(place: Placement) -> dict[str, int]:
        extra = host.resident + (0 if host.compiler_loaded else COMPILER_BYTES)
        extra += _scratch_bytes(layout, place) if host.scratch_in_ram else 0
        return {stage: size + extra for stage, size in stage_bytes(layout, reading, place).items()}

    def peak(place: Placement) -> int:
        return max(peaks(place).values())

    fewest = host.threads if host.cluster else 1
    in_ram = frozenset(name for name, size in sizes.items() if not size or (host.scratch_in_ram and not host.cluster))
    place = Placement(frozenset() if host.cluster else in_ram, fewest, fewest, 0)
    smallest = math.ceil((peak(place) + _START_VARIES) / (10 * MB)) * 10 * MB
    if peak(place) > host.budget:
        raise BudgetError(_too_little_memory(host, smallest))
    for change in _improvements(layout, host):
        better = replace(place, **({"resident": place.resident | {change}} if isinstance(change, str) else change))
        if better.solves_at_once <= better.threads and peak(better) <= host.budget:
            place = better
    scratch = _scratch_bytes(layout, place)
    if scratch + host.other_disk > host.free_disk:
        raise BudgetError(
            f"This job needs {format_size(scratch + host.other_disk)} of disk, and {format_size(host.free_disk)} "
            "is free; free some, choose another work_dir, or raise the memory budget."
        )
    return Plan(
        budget=host.budget,
        peak=peak(place),
        smallest=smallest,
        scratch=scratch,
        seconds=_rough_seconds(layout, place.threads),
        threads=place.threads,
        solves_at_once=None if host.cluster else place.solves_at_once,
        tile_rows=layout.tile,
        task_bytes=place.task_bytes,
        span=max(1, min(place.task_bytes // (4 * layout.components), layout.n) // layout.tile),
        resident=tuple(name for name in sizes if name in place.resident),
        spilled=tuple(name for name in sizes if name not in place.resident),
        stage_peaks=peaks(place),
        cluster=host.cluster,
    )


def _improvements(layout: Layout, host: Host) -> Iterator[str | dict[str, Any]]:
    """Changes to a placement, the most valuable first. A name makes that array resident."""
    if not host.cluster:
        yield from ({"threads": count} for count in range(2, host.threads + 1))
        yield from ({"solves_at_once": count} for count in range(2, len(layout.column_batches) + 1))
    yield from ({"task_bytes": size} for size in _TASK_BYTES[:3])
    if not host.cluster:
        yield from (name for name in table_bytes(layout) if not (name == "shortlists" and host.resumable))
    # Longer tasks reread less, so they grow with the rows.
    yield from ({"task_bytes": size} for size in _TASK_BYTES[3:] if size <= 48 * layout.n)


def _scratch_bytes(layout: Layout, place: Placement) -> int:
    sizes = table_bytes(layout)
    spilled = max(
        sum(sizes[name] for name in ("working space", *tables) if name not in place.resident)
        for tables in live_tables(layout).values()
    )
    # Few of the graph term's links cross the domains as a rule, but all of them may.
    crossing = 4 * layout.graph_term_rows * layout.n_neighbors * layout.rank * layout.method.feel
    # A checkpoint has the labels and the order, and its shortlists stay until their successors are whole.
    checkpoint = 16 * layout.n + 4 * layout.width * layout.rank + sizes["shortlists"]
    return spilled + crossing + checkpoint


def _too_little_memory(host: Host, smallest: int) -> str:
    message = (
        f"The memory budget is {format_size(host.budget)}, and this job needs at least {format_size(smallest)} "
        f"({format_size(host.resident)} of it is in use already); raise the budget to {format_size(smallest)}"
    )
    if host.scratch_in_ram:
        return message + ", or choose a work_dir on a disk: this one is in RAM (tmpfs), so nothing can spill."
    return message + (", or give each worker fewer threads." if host.cluster and host.threads > 1 else ".")


def _rough_seconds(layout: Layout, threads: int) -> float:
    """From rates measured on one core of a server with AVX2. Most fits stop before `max_iter`."""
    compared = 0.7 * layout.n if layout.backend == "exact" else 20 * layout.cells(layout.components)[0]
    a_round = 5e-11 * compared * layout.components + 7e-7 * layout.n_classes + 3e-6
    a_round *= max(1, layout.n / 1e5) ** 0.17  # more rows need more probes, and miss the cache more often
    once = 1e-10 * layout.feature_values * (min(layout.width, 2_048) + layout.rank)
    return layout.n * (once + a_round * (layout.method.max_iter + 1)) / threads
