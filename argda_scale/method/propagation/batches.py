"""Dense scores, solved a batch of class columns a task. A pass over the edges serves all the columns of a batch."""

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import ClassVar

import numpy as np

from argda_scale.domains import Domains
from argda_scale.execution.estimates import Allocation, MemoryEstimate, Sizing
from argda_scale.execution.runner import Runner
from argda_scale.execution.store import Store
from argda_scale.execution.tables import Columns, Table
from argda_scale.io.readers import Span
from argda_scale.method.graph.weights import Graph
from argda_scale.method.propagation.scores import Scores, Spread

CHUNK_TILES = 16  # a batch's scores are written at once, so they need few chunks


class Seeds(Scores):
    """Dense scores that are written by tile and read by batch of classes: a tile holds its batches in turn."""

    def __init__(self, store: Store, rows: int, batches: list[Span], tile: int) -> None:
        classes = batches[-1][1]
        self.shape, self.dtype, self.batches, self.chunk_rows = (rows, classes), np.dtype(np.float32), batches, tile
        self.values = store.table("seeds", (rows * classes,), tile=tile * classes)

    def write(self, start: int, block: np.ndarray) -> None:
        self.values.write(
            start * self.shape[1], np.concatenate([block[:, slice(*batch)].ravel() for batch in self.batches])
        )

    def batch(self, start: int, stop: int, classes: Span) -> np.ndarray:
        """These columns of these rows."""
        width, parts = classes[1] - classes[0], [np.empty(0, self.dtype)]
        for first in range(start - start % self.chunk_rows, stop, self.chunk_rows):
            rows = min(self.chunk_rows, len(self) - first)
            begin = first * self.shape[1] + rows * classes[0]
            low, high = max(start - first, 0), min(stop - first, rows)
            parts.append(self.values.read(begin + low * width, begin + high * width))
        return np.concatenate(parts).reshape(-1, width)

    def read(self, start: int, stop: int) -> np.ndarray:
        return np.hstack([self.batch(start, stop, batch) for batch in self.batches])


# Fills the table with the target rows of F for these classes, and returns its steps and its residual.
Solver = Callable[[Graph, np.ndarray, float, Domains, Seeds, tuple[Span, Table]], tuple[int, float]]


class ByBatches:
    """A propagator, but for its solver and its sizes."""

    whole_graph: ClassVar[bool] = False
    solver: ClassVar[Solver]  # whose second argument is D
    most_columns: ClassVar[int]
    most_values: ClassVar[int]  # rows × columns
    vectors: ClassVar[int]  # float32, of that size, which a task holds in RAM
    seconds: ClassVar[float]  # for each row and class

    def __init__(self, runner: Runner, store: Store, domains: Domains) -> None:
        self.runner, self.store, self.domains = runner, store, domains
        self._seeds = Seeds(store, domains.n_target, self.batches(domains.n, domains.n_classes), runner.tile)
        self.seeds: Scores = self._seeds

    @classmethod
    def batches(cls, n: int, n_classes: int) -> list[Span]:
        """The class columns that are solved together: an even number of near-equal batches."""
        widest = max(1, min(cls.most_columns, cls.most_values // n))
        count = min(n_classes, 2 * math.ceil(n_classes / widest / 2))
        return list(pairwise(n_classes * batch // count for batch in range(count + 1)))

    def spread(self, graph: Graph, alpha: float) -> Spread:
        rows, batches = self.domains.n_target, self._seeds.batches
        tile = CHUNK_TILES * self.runner.tile
        tables = [self.store.table("scores", (rows, high - low), tile=tile) for low, high in batches]
        task = partial(type(self).solver, graph, graph.degree(), alpha, self.domains, self._seeds)
        solved = self.runner.map(task, list(zip(batches, tables, strict=True)), self.runner.solves_at_once)
        steps, residuals = zip(*solved, strict=True)
        return Spread(Columns(tables), max(steps), max(residuals))

    @classmethod
    def memory(cls, sizing: Sizing, spreads: bool) -> MemoryEstimate:
        layout = sizing.layout
        batches, size = cls.batches(layout.n, layout.n_classes), 4 * layout.n_target * layout.n_classes
        columns = max(high - low for low, high in batches)
        vectors = min(sizing.place.solves_at_once, len(batches)) * 4 * cls.vectors * layout.n * columns
        solving = max(vectors * spreads, 9 * layout.n) + 2 * layout.n_source  # before the vectors, the degrees' sums
        solving += sizing.tiles(layout.n_neighbors, 6) + sizing.tiles(columns, CHUNK_TILES + 2)
        allocations = (
            Allocation("seeds", size, "search", "propagate" if spreads else None, priority=50),
            Allocation("scores", size * spreads, "propagate", None, priority=40),
        )
        return MemoryEstimate(
            "propagate", solving, allocations, row_bytes=15, seconds=sizing.every_round(cls.seconds * layout.n_classes)
        )
