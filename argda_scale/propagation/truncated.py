"""Label propagation for many classes: Gauss-Seidel sweeps on (D - αW_AM) F = Y0 that keep each row's best classes.

A sweep costs the same for any number of classes. One task holds all rows' slates in RAM, and the edges stream.
"""

from functools import partial
from typing import ClassVar

import numpy as np

from argda_scale.basics import slates
from argda_scale.basics.domains import Domains
from argda_scale.blocks.layout import Layout
from argda_scale.blocks.needs import Held, Need, Room
from argda_scale.blocks.readers import Derived, MemoryReader, Reader, Stacked
from argda_scale.blocks.runner import Runner
from argda_scale.blocks.store import Store
from argda_scale.blocks.tables import Table
from argda_scale.graph.weights import Graph
from argda_scale.propagation import scores, slate_kernels
from argda_scale.propagation.scores import Scores, Spread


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
        self.slots = slates.slots_for(domains.n_classes)
        self.seeds: Scores = _Seeds(store.table("seeds", (domains.n_target, self.slots), np.int64))

    def spread(self, graph: Graph, alpha: float) -> Spread:
        table = self.store.table("scores", self.seeds.shape, np.int64)
        sources = Derived(MemoryReader(self.domains.labels), partial(_sure_slates, self.slots), self.slots, np.int64)
        task = partial(_solve, graph, alpha, Stacked(sources, self.seeds), self.domains.n_classes)
        ((steps, residual),) = self.runner.map(task, [table])
        return Spread(table, steps, residual)

    @staticmethod
    def suits(layout: Layout) -> bool:
        return bool(slates.slots_for(layout.n_classes))

    @staticmethod
    def need(room: Room, spreads: bool) -> Need:
        layout, slots = room.layout, slates.slots_for(room.layout.n_classes)
        row_bytes = 8 * slots
        holds = (
            Held("seeds", row_bytes * layout.n_target, "search", "propagate" if spreads else None, priority=50),
            Held("scores", row_bytes * layout.n_target * spreads, "propagate", None, priority=40),
        )
        solving = row_bytes * layout.n * spreads + room.tiles(layout.n_neighbors + slots, 8)
        return Need("propagate", solving, holds, seconds=room.every_round(1.1e-6 * slots))


def _sure_slates(slots: int, labels: np.ndarray) -> np.ndarray:
    sure = np.full((len(labels), slots), slates.EMPTY)
    slates.values_in(sure)[:, 0], slates.classes_in(sure)[:, 0] = 1, labels
    return sure


def _solve(graph: Graph, alpha: float, seeds: Reader, n_classes: int, target: Table) -> tuple[int, float]:
    solution = np.full(seeds.shape, slates.EMPTY)
    room = np.zeros(n_classes, np.float32), np.empty(n_classes + 1, np.int32)
    steps, residual = 0, 1.0
    while residual > scores.residual_goal(len(target)) and steps < scores.MAX_STEPS:
        steps, residual = steps + 1, 0.0
        for counts, edges, first in graph.tiles():
            block = seeds.read(first, first + len(counts))
            residual += slate_kernels.sweep(counts, edges, first, np.float32(alpha), block, solution, *room)
        residual /= len(seeds)  # a row's seed sums to 1 on average
    target.write(0, solution[-len(target) :])
    return steps, residual
