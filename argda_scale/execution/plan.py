"""The plan: a pure function from the stages' estimates and a budget to what stays in RAM, or a refusal."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from argda_scale.errors import BudgetError
from argda_scale.execution.estimates import (
    COMPILE_BYTES,
    COMPILER_BYTES,
    HEAP_BYTES,
    MB,
    THREAD_BYTES,
    Allocation,
    MemoryEstimate,
    Placement,
)
from argda_scale.execution.layout import Layout
from argda_scale.execution.machine import format_size

Estimates = Callable[[Placement], list[MemoryEstimate]]  # of every stage, in the order in which they run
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
    resumable: bool = False  # then the arrays that are part of the checkpoint are on disk
    scratch_in_ram: bool = False
    cluster: bool = False  # then `threads` are a worker's, and everything large is in scratch
    other_disk: int = 0  # for outputs, and for input that is copied to reach the workers
    slowness: float = 1


@dataclass(frozen=True)
class Plan:
    budget: int
    peak: int
    smallest: int  # the smallest budget that would do
    scratch: int  # bytes of disk
    seconds: float  # a rough figure for the fit, without start-up
    threads: int
    solves_at_once: int | None  # tasks of propagation; None on a cluster
    tile_rows: int
    task_bytes: int
    span: int  # tiles of the embedding that a task may hold
    resident: tuple[str, ...]
    spilled: tuple[str, ...]
    stage_peaks: dict[str, int]
    cluster: bool


def make_plan(layout: Layout, estimates: Estimates, host: Host) -> Plan:
    """Start with everything spilled on one thread, and take each improvement that still fits."""
    declared = estimates(Placement(frozenset(), 1, 1, 0))
    arrays = [
        allocation for estimate in declared for allocation in estimate.allocations if allocation.priority is not None
    ]
    arrays.sort(key=lambda allocation: -(allocation.priority or 0))
    sizes = {allocation.name: allocation.size for allocation in arrays}

    def peaks(place: Placement) -> dict[str, int]:
        everywhere = host.resident + COMPILE_BYTES + HEAP_BYTES + place.threads * THREAD_BYTES
        everywhere += 0 if host.compiler_loaded else COMPILER_BYTES
        everywhere += _scratch_bytes(declared, place) if host.scratch_in_ram else 0
        return {
            estimate.stage: everywhere + estimate.working + estimate.row_bytes * layout.n + in_ram
            for estimate, in_ram, _ in _holdings(estimates(place), place)
        }

    def peak(place: Placement) -> int:
        return max(peaks(place).values())

    fewest = host.threads if host.cluster else 1
    in_ram = frozenset(name for name, size in sizes.items() if not size or (host.scratch_in_ram and not host.cluster))
    place = Placement(frozenset() if host.cluster else in_ram, fewest, fewest, 0)
    smallest = math.ceil((peak(place) + _START_VARIES) / (10 * MB)) * 10 * MB
    if peak(place) > host.budget:
        raise BudgetError(_too_little_memory(host, smallest))
    for change in _improvements(layout, arrays, host):
        better = replace(place, **({"resident": place.resident | {change}} if isinstance(change, str) else change))
        if better.solves_at_once <= better.threads and peak(better) <= host.budget:
            place = better
    scratch = _scratch_bytes(declared, place)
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
        seconds=host.slowness * sum(estimate.seconds for estimate in estimates(place)) / place.threads,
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


def _improvements(layout: Layout, arrays: list[Allocation], host: Host) -> Iterator[str | dict[str, Any]]:
    """Changes to a placement, the most valuable first. A name makes that array resident."""
    if not host.cluster:
        yield from ({"threads": count} for count in range(2, host.threads + 1))
        yield from ({"solves_at_once": count} for count in range(2, host.threads + 1))
    yield from ({"task_bytes": size} for size in _TASK_BYTES[:3])
    if not host.cluster:
        yield from (allocation.name for allocation in arrays if not (allocation.checkpointed and host.resumable))
    # Longer tasks reread less, so they grow with the rows.
    yield from ({"task_bytes": size} for size in _TASK_BYTES[3:] if size <= 48 * layout.n)


def _holdings(estimates: list[MemoryEstimate], place: Placement) -> Iterator[tuple[MemoryEstimate, int, int]]:
    """Each stage, with the bytes that are held during it in RAM and on disk."""
    stages, allocations = (
        [estimate.stage for estimate in estimates],
        [allocation for estimate in estimates for allocation in estimate.allocations],
    )
    for number, estimate in enumerate(estimates):
        live = [
            allocation
            for allocation in allocations
            if stages.index(allocation.first or stages[0]) <= number <= stages.index(allocation.last or stages[-1])
        ]
        spilled = sum(
            allocation.size
            for allocation in live
            if allocation.priority is not None and allocation.name not in place.resident
        )
        yield estimate, sum(allocation.size for allocation in live) - spilled, spilled


def most_in_ram(estimates: list[MemoryEstimate], place: Placement, rows: int) -> int:
    """What the stages themselves take at their peak."""
    return max(
        estimate.working + estimate.row_bytes * rows + in_ram for estimate, in_ram, _ in _holdings(estimates, place)
    )


def _scratch_bytes(estimates: list[MemoryEstimate], place: Placement) -> int:
    return max(spilled for _, _, spilled in _holdings(estimates, place)) + sum(estimate.disk for estimate in estimates)


def _too_little_memory(host: Host, smallest: int) -> str:
    message = (
        f"The memory budget is {format_size(host.budget)}, and this job needs at least {format_size(smallest)} "
        f"({format_size(host.resident)} of it is in use already); raise the budget to {format_size(smallest)}"
    )
    if host.scratch_in_ram:
        return message + ", or choose a work_dir on a disk: this one is in RAM (tmpfs), so nothing can spill."
    return message + (", or give each worker fewer threads." if host.cluster and host.threads > 1 else ".")
