"""The memory model: what each stage holds, for one placement of the large arrays. See docs/memory.md."""

import math
from dataclasses import dataclass

from argda_scale.blocks.layout import CG_VECTORS, MAX_PROBES, SAMPLE_VALUES, Layout

MB = 10**6
COMPILE_BYTES = 35 * MB  # the kernels that a first run compiles
COMPILER_BYTES = 60 * MB  # numba's compiler, which loads with the first kernel
HEAP_BYTES = 40 * MB  # freed but not yet handed back, and small objects
THREAD_BYTES = 12 * MB  # BLAS buffers, a run of cells being scanned, and its lookups
DESCENT_BYTES = 800 * MB  # importing and compiling pynndescent, and its update buffer
FOLD_BYTES = 8 * MB  # partial sums that wait to be added
SMALL_TABLE_BYTES = 16 * MB
ROW_BYTES, SOLVING_ROW_BYTES = 36, 14  # labels, groups, orders and degrees, with their temporaries


@dataclass(frozen=True)
class Placement:
    """What the plan is free to choose."""

    resident: frozenset[str]
    threads: int
    solves_at_once: int
    task_bytes: int


@dataclass(frozen=True)
class Reading:
    """What the input and output add."""

    read_bytes: int = 0  # to read one block of input
    output_bytes: int = 0


def table_bytes(layout: Layout) -> dict[str, int]:
    """The arrays that can spill, those that are read most often first."""
    n, method = layout.n, layout.method
    reordered, scores = layout.backend == "cells", 4 * layout.n_target * layout.n_classes
    return {
        "graph": n * (8 * layout.n_neighbors + 4) * method.propagate,
        "sorted embedding": 4 * n * layout.components * reordered,
        "links": 8 * n * max(layout.n_neighbors, method.n_votes),
        "shortlists": 4 * n * layout.shortlist,
        "embedding": 4 * n * layout.components,
        "seeds": scores,
        "scores": scores * method.propagate,
        "probabilities": scores,
        "working space": 4 * n * layout.rank,
        "sorted working space": 4 * n * layout.rank * (reordered and method.feel),
    }


def live_tables(layout: Layout) -> dict[str, tuple[str, ...]]:
    """The arrays that exist during each stage, besides the working space."""
    searched = "sorted embedding" if layout.backend == "cells" else "embedding"
    final = "scores" if layout.method.propagate else "seeds"
    return {
        "project": (),
        "graph term": ("sorted working space",),
        "solve": ("shortlists",),
        "index": ("shortlists", "embedding", "sorted embedding"),
        "search": ("shortlists", searched, "links", "seeds"),
        "graph": ("shortlists", "links", "graph", "seeds"),
        "propagate": ("shortlists", "graph", "seeds", "scores"),
        "output": (final, "probabilities"),
    }


def stage_bytes(layout: Layout, reading: Reading, place: Placement) -> dict[str, int]:
    """Each stage's peak, over what the process held when the fit began."""
    sizes, working = table_bytes(layout), _Working(layout, reading, place)
    everywhere = COMPILE_BYTES + HEAP_BYTES + place.threads * THREAD_BYTES + working.projection()
    if layout.backend == "nndescent":
        everywhere += DESCENT_BYTES
    peaks = {"axes": everywhere + working.axes()}
    for stage, tables in live_tables(layout).items():
        held = sum(sizes[name] for name in ("working space", *tables) if name in place.resident)
        if stage not in ("project", "output"):
            held += working.graph_term_kept()
        per_row = {"project": 0, "propagate": SOLVING_ROW_BYTES}.get(stage, ROW_BYTES)
        peaks[stage] = everywhere + held + per_row * layout.n + getattr(working, stage.replace(" ", "_"))()
    return peaks


@dataclass(frozen=True)
class _Working:
    """The working memory of each stage, in a method of its name."""

    layout: Layout
    reading: Reading
    place: Placement

    def _tasks(self, row_bytes: int, per_slot: int, rows: int | None = None) -> int:
        """What the running tasks hold of spans that `Workspace.spans` cuts."""
        rows, tile, threads = rows or self.layout.n, self.layout.tile, self.place.threads
        shared_out = math.ceil(rows / tile / (per_slot * threads)) * tile * row_bytes
        return min(threads * min(max(self.place.task_bytes, tile * row_bytes), shared_out), rows * row_bytes)

    def _tiles(self, columns: int, copies: int) -> int:
        return self.place.threads * copies * 4 * self.layout.tile * columns

    def _input_tasks(self, sum_bytes: int) -> int:
        layout = self.layout
        blocks = 8 * layout.step * (2 * layout.input_values + 3 * layout.width * bool(layout.method.kernel))
        fold = min(FOLD_BYTES, len(layout.parts(layout.n)) * sum_bytes) + sum_bytes
        return self.place.threads * (self.reading.read_bytes + blocks + 2 * sum_bytes) + fold

    def _sampled(self, columns: int, value_bytes: int) -> int:
        """A bounded sample of rows, on which a few parameters are fitted."""
        return value_bytes * min(SAMPLE_VALUES, min(self.layout.n, 8_192) * columns)

    def _groups(self) -> int:
        return 24 * (2 * self.layout.n_classes) ** 2

    def _arranging(self, name: str, dims: int) -> int:
        layout = self.layout
        if layout.backend != "cells":
            return 0
        cell_rows, seen = layout.cells(dims)
        sample = layout.n // cell_rows * (seen * (8 * dims + 60) + 32 * dims)
        return max(sample, 0 if name in self.place.resident else self._tasks(4 * dims, 1)) + self._tiles(dims, 2)

    def _searching(self, dims: int, rows: int) -> int:
        layout = self.layout
        k = max(layout.n_neighbors, layout.method.n_votes, layout.shortlist)
        if layout.backend == "nndescent":
            return layout.n * (8 * dims + 90 * max(30, k + 1))
        probes = (layout.method.n_probes or MAX_PROBES) if layout.backend == "cells" else 0
        return (
            self._tasks(4 * dims + 8 * k + max(8 * probes, 12 * layout.shortlist) + 8, 4, rows)
            + 12 * dims * layout.n // layout.cells(dims)[0]
        )

    def projection(self) -> int:
        layout = self.layout
        kernel = 8 * layout.width * (layout.width + layout.input_values) * bool(layout.method.kernel)
        return layout.width * (4 * layout.rank + 8) + 48 * layout.n_features + 24 * layout.rank**2 + kernel

    def axes(self) -> int:
        layout = self.layout
        sample = 8 * min(SAMPLE_VALUES, layout.n * layout.input_values)
        deciding = 4 * sample + 32 * min(layout.n_source, 1_000) ** 2
        kernel = 56 * layout.width**2 * bool(layout.method.kernel)
        if layout.wide:
            summing = self._input_tasks(32 * layout.width)
            solving = layout.sketch_rows * (16 * layout.feature_values + 40 * layout.rank) + 32 * MB
            solving += self.reading.read_bytes
        else:
            summing, solving = self._input_tasks(8 * layout.width**2), 40 * layout.width**2
        return sample + max(deciding, kernel, summing, solving)

    def project(self) -> int:
        layout = self.layout
        rows = self._tiles(layout.rank, 1) + self.place.threads * 16 * layout.step * layout.rank
        return self._input_tasks(16 * layout.rank**2) + rows

    def graph_term_kept(self) -> int:
        layout = self.layout
        links = layout.graph_term_rows * layout.n_neighbors * layout.method.feel
        return 16 * links + min(SMALL_TABLE_BYTES, 4 * links * layout.rank)

    def graph_term(self) -> int:
        layout = self.layout
        if not layout.method.feel:
            return 0
        rows, rank = layout.graph_term_rows, layout.rank
        summing = 8 * rows * rank + self.place.threads * (8 * MB + 24 * rank**2) + FOLD_BYTES
        finding = max(self._arranging("sorted working space", rank), self._searching(rank, rows))
        return max(finding, summing) + 48 * rows * layout.n_neighbors + self._groups()

    def solve(self) -> int:
        rank = self.layout.rank
        summing = self._tiles(rank, 2) + self.place.threads * 24 * rank**2 + FOLD_BYTES
        return max(summing + 96 * rank**2, self._sampled(max(rank, self.layout.n_classes), 24)) + 2 * self._groups()

    def index(self) -> int:
        layout = self.layout
        embedding = self._tiles(layout.rank + 2 * layout.components, 1)
        return max(embedding, self._arranging("sorted embedding", layout.components))

    def search(self) -> int:
        layout = self.layout
        searching = self._searching(layout.components, layout.n)
        guessing = self._tiles(layout.n_classes, 4) + self._sampled(max(layout.components, layout.n_classes), 44)
        return max(searching, guessing) + self._groups() + 10 * MB  # with scikit-learn's linear models

    def graph(self) -> int:
        k = self.layout.n_neighbors
        return self._tasks(24 * k + 8, 2) + self._tiles(k, 10) + self._groups()

    def propagate(self) -> int:
        layout = self.layout
        columns = max(high - low for low, high in layout.column_batches)
        vectors = 4 * CG_VECTORS * layout.n * columns * layout.method.propagate
        solving = self.place.solves_at_once * vectors + self._tiles(layout.n_neighbors, 6)
        balancing = 20 * min(SAMPLE_VALUES, layout.n_target * layout.n_classes) + self._tiles(layout.n_classes, 3)
        softening = self._sampled(max(layout.rank, layout.n_classes), 24)
        return max(solving, balancing, softening) + self._groups()

    def output(self) -> int:
        layout = self.layout
        classes = layout.n_classes
        kept = min(layout.n, layout.kept_rows + 5_000) * 8 * (classes + layout.components)
        ordering = 0 if "probabilities" in self.place.resident else self._tasks(4 * classes, 1, layout.n_target)
        streaming = self._tiles(max(classes, layout.rank), 3)
        return max(ordering + streaming, kept + max(streaming, self.reading.output_bytes)) + self._groups()
