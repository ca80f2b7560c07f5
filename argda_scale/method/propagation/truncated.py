"""Label propagation for many classes: Gauss-Seidel sweeps on (D - αW_AM) F = Y0 that keep each row's best classes.

A sweep costs the same for any number of classes. One task holds all rows' top k in RAM, and the edges stream.
"""

from functools import partial
from typing import ClassVar

import numpy as np

from argda_scale import class_scores
from argda_scale.class_scores import EMPTY
from argda_scale.domains import Domains
from argda_scale.execution.estimates import Allocation, MemoryEstimate, Sizing
from argda_scale.execution.jit import inlined, kernel
from argda_scale.execution.layout import Layout
from argda_scale.execution.runner import Runner
from argda_scale.execution.simd import item, pack, packed_row, packed_value, prefetch, row_at, value_at
from argda_scale.execution.store import Store
from argda_scale.execution.tables import Table
from argda_scale.io.readers import Derived, MemoryReader, Reader, Stacked
from argda_scale.method.graph.weights import Graph
from argda_scale.method.propagation import scores
from argda_scale.method.propagation.scores import Scores, Spread

_AHEAD = 16  # edges between the request for a row's slots and their use
_TRACE = np.float32(1e-30)  # in every term, so that a sum of 0 means an untouched class


class _Seeds(Scores):
    def __init__(self, table: Table) -> None:
        self.table, self.shape, self.dtype = table, table.shape, table.dtype

    def write(self, start: int, block: np.ndarray) -> None:
        self.table.write(start, block)

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.table.read(start, stop)


class Truncated:
    whole_graph: ClassVar[bool] = True

    def __init__(self, runner: Runner, store: Store, domains: Domains) -> None:
        self.runner, self.store, self.domains = runner, store, domains
        self.slots = class_scores.slots_for(domains.n_classes)
        self.seeds: Scores = _Seeds(store.table("seeds", (domains.n_target, self.slots), np.int64))

    def spread(self, graph: Graph, alpha: float) -> Spread:
        table = self.store.table("scores", self.seeds.shape, np.int64)
        sources = Derived(MemoryReader(self.domains.labels), partial(_one_hot_top_k, self.slots), self.slots, np.int64)
        task = partial(_solve, graph, alpha, Stacked(sources, self.seeds), self.domains.n_classes)
        ((steps, residual),) = self.runner.map(task, [table])
        return Spread(table, steps, residual)

    @staticmethod
    def suits(layout: Layout) -> bool:
        return bool(class_scores.slots_for(layout.n_classes))

    @staticmethod
    def memory(sizing: Sizing, spreads: bool) -> MemoryEstimate:
        layout, slots = sizing.layout, class_scores.slots_for(sizing.layout.n_classes)
        row_bytes = 8 * slots
        allocations = (
            Allocation("seeds", row_bytes * layout.n_target, "search", "propagate" if spreads else None, priority=50),
            Allocation("scores", row_bytes * layout.n_target * spreads, "propagate", None, priority=40),
        )
        solving = row_bytes * layout.n * spreads + sizing.tiles(layout.n_neighbors + slots, 8)
        sweeps = min(20, 3 + layout.n_target / layout.n_classes / 25)  # larger clusters take longer to settle
        seconds = sizing.every_round(5e-8 * slots * sweeps) * sizing.place.threads  # all wait for one task
        return MemoryEstimate("propagate", solving, allocations, seconds=seconds)


def _one_hot_top_k(slots: int, labels: np.ndarray) -> np.ndarray:
    sure = np.full((len(labels), slots), class_scores.EMPTY)
    class_scores.values_in(sure)[:, 0], class_scores.classes_in(sure)[:, 0] = 1, labels
    return sure


def _solve(graph: Graph, alpha: float, seeds: Reader, n_classes: int, target: Table) -> tuple[int, float]:
    solution = np.full(seeds.shape, class_scores.EMPTY)
    room = np.zeros(n_classes, np.float32), np.empty(n_classes + 1, np.int32)
    steps, residual = 0, 1.0
    while residual > scores.residual_goal(len(target)) and steps < scores.MAX_STEPS:
        steps, residual = steps + 1, 0.0
        for counts, edges, first in graph.tiles():
            block = seeds.read(first, first + len(counts))
            residual += sweep(counts, edges, first, np.float32(alpha), block, solution, *room)
        residual /= len(seeds)  # a row's seed sums to 1 on average
    target.write(0, solution[-len(target) :])
    return steps, residual


@inlined
def _add_top_k(top_k: np.ndarray, row: int, weight: float, sums: np.ndarray, touched: np.ndarray, count: int) -> int:
    for slot in range(row * top_k.shape[1], (row + 1) * top_k.shape[1]):
        label = row_at(top_k, slot)
        if label >= 0:
            before = item(sums, label)
            touched[np.uint64(count)] = label
            count += before == 0
            sums[np.uint64(label)] = before + (weight * value_at(top_k, slot) + _TRACE)
    return count


@inlined
def _offer(best: np.ndarray, offered: int) -> None:
    """Put a slot in its place among descending ones, whose last drops out."""
    if offered < item(best, len(best) - 1):
        return
    for slot in range(len(best)):
        held = item(best, slot)
        best[np.uint64(slot)] = max(held, offered)
        offered = min(held, offered)


@kernel
def sweep(
    counts: np.ndarray,
    edges: np.ndarray,
    first: int,
    alpha: np.float32,
    seeds: np.ndarray,
    top_k: np.ndarray,
    sums: np.ndarray,
    touched: np.ndarray,
) -> float:
    """Set each row of a tile to the best slots of (its seed + α Σ w · its neighbours' slots) / its degree.

    `sums` holds a zero for each class, before and after. Returns the residual that the rows' best classes had.
    """
    place, residual = 0, 0.0
    for offset in range(len(counts)):
        count, degree = _add_top_k(seeds, offset, np.float32(1), sums, touched, 0), np.float32(0)
        for _ in range(item(counts, offset)):
            prefetch(top_k, row_at(edges, min(place + _AHEAD, len(edges) - 1)) * top_k.shape[1])
            weight = value_at(edges, place)
            count = _add_top_k(top_k, row_at(edges, place), alpha * weight, sums, touched, count)
            degree += weight
            place += 1
        degree = degree if degree > 0 else np.float32(1)
        best = top_k[np.uint64(first + offset)]
        leader = packed_row(item(best, 0))
        residual += abs(item(sums, leader) - degree * packed_value(item(best, 0))) if leader >= 0 else 1
        for slot in range(len(best)):
            best[slot] = EMPTY
        for at in range(count):
            label = item(touched, at)
            _offer(best, pack(item(sums, label) / degree, label))
            sums[np.uint64(label)] = 0
    return residual
