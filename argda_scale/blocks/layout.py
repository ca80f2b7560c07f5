"""Every size that decides the order of arithmetic. They follow from the shapes and the method alone.

The budget, the threads and the input's chunking never enter here, which is why they never change a label.
"""

import math
from dataclasses import dataclass
from itertools import pairwise

from argda_scale.basics.settings import Method

Span = tuple[int, int]

TILE_VALUES = 2**21  # values in a tile of the widest scratch array: 8 MB
MIN_TILE = 512
BLOCK_VALUES = 2**20  # input values prepared at a time, in float64
MAX_PARTS = 64
WIDE_FEATURES = 2_048  # past this, no features × features matrix is formed
SKETCH_ROWS, SKETCH_VALUES = 16_384, 2**23
GRAPH_TERM_ROWS, GRAPH_TERM_LINKS = 32_768, 2**20
SAMPLE_VALUES = 2**21  # bound on each sample of rows or class scores that is held in RAM
KEPT_TARGET_ROWS, KEPT_SOURCE_ROWS, KEPT_VALUES = 50_000, 5_000, 2**23
EXACT_ROWS = 6_000  # `auto` searches exactly up to here
MAX_PROBES = 128
CELL_ROWS, CELL_SAMPLE = (128, 256, 512), 12
CG_VECTORS = 6
CG_COLUMNS, CG_VALUES = 8, 50_000_000  # class columns, and values, in one batch of conjugate gradients


def _power_of_two(limit: float) -> int:
    return 1 << max(0, int(limit).bit_length() - 1)


def cut(start: int, stop: int, size: int) -> list[Span]:
    """Consecutive spans of `size` rows."""
    return [(first, min(first + size, stop)) for first in range(start, stop, size)]


@dataclass(frozen=True)
class Layout:
    """Rows are numbered source first, then target."""

    n_source: int
    n_target: int
    n_features: int
    n_classes: int
    row_values: int  # stored values in an input row: `n_features` unless the input is sparse
    sparse: bool
    method: Method

    @property
    def n(self) -> int:
        return self.n_source + self.n_target

    @property
    def width(self) -> int:
        """Columns that enter the working space: the input's, or the kernel's."""
        return min(self.method.n_landmarks, self.n) if self.method.kernel else self.n_features

    @property
    def wide(self) -> bool:
        return self.width > WIDE_FEATURES

    @property
    def stays_sparse(self) -> bool:
        """Narrow sparse input is made dense a block at a time, and so gives the labels of dense input."""
        return self.sparse and self.n_features > WIDE_FEATURES

    @property
    def input_values(self) -> int:
        """The memory of one row before any kernel, in 8-byte values."""
        return 2 * self.row_values if self.stays_sparse else self.n_features

    @property
    def feature_values(self) -> int:
        """The same after the kernel, if there is one."""
        return self.width if self.method.kernel else self.input_values

    @property
    def rank(self) -> int:
        """The most columns that the working space can have."""
        return min(self.method.max_rank, self.width, self.n)

    @property
    def components(self) -> int:
        """The most columns that the embedding can have."""
        return min(self.method.n_components or max(40, 2 * self.n_classes), self.rank)

    @property
    def n_neighbors(self) -> int:
        return min(self.method.n_neighbors, self.n - 1)

    @property
    def backend(self) -> str:
        if self.method.neighbors != "auto":
            return self.method.neighbors
        return "exact" if self.n <= EXACT_ROWS else "cells"

    def cells(self, dims: int) -> tuple[int, int]:
        """The mean rows of a search cell, and how many of them k-means sees. Both give way as that sample grows."""
        room = min(max(4 * self.n, 2**24), 2**26)  # values in the sample
        rows = next((rows for rows in CELL_ROWS if self.n // rows * CELL_SAMPLE * dims <= room), CELL_ROWS[-1])
        return rows, max(CELL_SAMPLE // 3, min(CELL_SAMPLE, room * rows // (self.n * dims)))

    @property
    def shortlist(self) -> int:
        """Near rows that each row keeps for later rounds. With a fixed effort or few rounds, none."""
        method = self.method
        reuse = self.backend == "cells" and method.propagate and method.n_probes is None and method.max_iter > 2
        return min(2 * self.n_neighbors - 1, self.n - 1) * reuse

    @property
    def tile(self) -> int:
        """Rows in a scratch chunk. Small data still gets several tiles, for the threads to share."""
        widest = max(self.rank, self.n_classes, 8 * self.n_neighbors, 64)
        return _power_of_two(min(TILE_VALUES / widest, max(self.n / 8, MIN_TILE)))

    @property
    def step(self) -> int:
        """Input rows prepared at a time. It divides `tile`."""
        return min(self.tile, _power_of_two(BLOCK_VALUES / max(self.input_values, self.feature_values)))

    def parts(self, rows: int) -> list[Span]:
        """Spans of whole tiles for sums, whose bits depend on where they are cut."""
        return cut(0, rows, self.tile * max(1, math.ceil(rows / self.tile / MAX_PARTS)))

    @property
    def sketch_rows(self) -> int:
        """Rows from which the working space of wide input is found."""
        return min(self.n, SKETCH_ROWS, max(SKETCH_VALUES // self.feature_values, self.rank + 1))

    @property
    def graph_term_rows(self) -> int:
        """Rows whose links estimate the graph term of SP.1."""
        return min(self.n, GRAPH_TERM_ROWS, GRAPH_TERM_LINKS // self.n_neighbors)

    @property
    def kept_rows(self) -> int:
        """The most target rows that the fitted model keeps."""
        return min(KEPT_TARGET_ROWS, KEPT_VALUES // max(self.n_classes, self.components))

    @property
    def column_batches(self) -> list[Span]:
        """The class columns that are solved together: an even number of near-equal batches."""
        widest = max(1, min(CG_COLUMNS, CG_VALUES // self.n))
        count = min(self.n_classes, 2 * math.ceil(self.n_classes / widest / 2))
        edges = [self.n_classes * batch // count for batch in range(count + 1)]
        return list(pairwise(edges))
