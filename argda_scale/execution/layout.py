"""The sizes of the core, the shards and the tiles. They follow from the job's shape and settings alone.

These sizes decide the order of arithmetic. The budget, the threads and the input's chunks never enter here, which is
why they never change a label.
"""

import math
from dataclasses import dataclass, replace

from argda_scale import class_scores
from argda_scale.execution import samples
from argda_scale.io.readers import Span, cut
from argda_scale.settings import MethodParameters

TILE_VALUES = 2**21  # values in a tile of the widest array: 8 MB
MIN_TILE = 512
BLOCK_VALUES = 2**20  # input values prepared at a time, in float64
MAX_PARTS = 64
WIDE_FEATURES = 2_048  # past this, no features × features matrix is formed
_NARROW = 64  # values in a row's embedding or scores. Wider rows get a smaller core and smaller shards
_CHUNK_VALUES = 2**19
_CORE_ROWS_A_CLASS = 25


def _power_of_two(limit: float) -> int:
    return 1 << max(0, int(limit).bit_length() - 1)


def parts(rows: int, tile: int) -> list[Span]:
    """Spans of whole tiles for sums, whose bits depend on where they are cut."""
    return cut(0, rows, tile * max(1, math.ceil(rows / tile / MAX_PARTS)))


@dataclass(frozen=True)
class Layout:
    n_source: int
    n_target: int
    n_features: int
    n_classes: int
    row_values: int  # stored values in an input row: `n_features` unless the input is sparse
    sparse: bool
    settings: MethodParameters
    n_domains: int = 2  # with the two pools
    n_known: int = 0  # target rows whose labels are known
    has_baseline: bool = False  # the probabilities of the user's own model

    @property
    def n(self) -> int:
        return self.n_source + self.n_target

    @property
    def width(self) -> int:
        """Columns that enter the PCA space: the input's, or the kernel's."""
        return min(self.settings.n_landmarks, self.n) if self.settings.kernel else self.n_features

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
        return self.width if self.settings.kernel else self.input_values

    @property
    def rank(self) -> int:
        """The most columns that the PCA space can have."""
        return min(self.settings.max_rank, self.width, self.n)

    @property
    def components(self) -> int:
        """The most columns that the embedding can have."""
        return min(self.settings.n_components or max(40, 2 * self.n_classes), self.rank)

    @property
    def n_neighbors(self) -> int:
        return min(self.settings.n_neighbors, self.n - 1)

    @property
    def many_classes(self) -> bool:
        """Whether a large target has thousands of classes."""
        return self.n_classes > class_scores.DENSE_CLASSES and self.n_target > samples.LARGE_SAMPLE_ROWS

    @property
    def score_values(self) -> int:
        """The size of a row's class scores, in 4-byte values."""
        return class_scores.score_values(self.n_classes)

    @property
    def proba_values(self) -> int:
        """The same of the probabilities that are handed over."""
        return self.n_classes if self.n_classes <= class_scores.DENSE_CLASSES else self.score_values

    @property
    def tile(self) -> int:
        """Rows in a scratch chunk. Small data still gets several tiles, for the threads to share."""
        widest = max(self.rank, self.proba_values, 8 * self.n_neighbors, 64)
        return _power_of_two(min(TILE_VALUES / widest, max(self.n / 8, MIN_TILE)))

    @property
    def step(self) -> int:
        """Input rows prepared at a time. It divides `tile`."""
        return min(self.tile, _power_of_two(BLOCK_VALUES / max(self.input_values, self.feature_values)))

    @property
    def _breadth(self) -> int:
        """How many times as wide as a narrow row the widest array of the rounds is."""
        return math.ceil(max(self.components, self.score_values, 4 * self.n_neighbors) / _NARROW)

    @property
    def core_rows(self) -> tuple[int, int]:
        """The source rows and the target rows of the core. A small domain leaves its room to the other."""
        each = max(samples.CORE_ROWS // min(self._breadth, 2), _CORE_ROWS_A_CLASS * self.n_classes)
        sizes = self.n_source, self.n_target
        source, target = (own if own + min(other, each) <= 2 * each else each for own, other in (sizes, sizes[::-1]))
        return source, target

    @property
    def sharded(self) -> bool:
        """Whether the core holds only a sample of the target."""
        return self.core_rows[1] < self.n_target

    @property
    def core(self) -> "Layout":
        """That of the largest core, which adds known rows, rare classes and small domains to its samples."""
        strata = (self.n_classes + self.n_domains, self.n_domains)
        known = self.n_known + 4 * min(self.n_known, samples.CHECKED_ROWS)
        source, target = (
            min(whole, size + known + count * samples.stratum_rows(size, count))
            for whole, size, count in zip((self.n_source, self.n_target), self.core_rows, strata, strict=True)
        )
        return replace(self, n_source=source, n_target=target)

    @property
    def shard_rows(self) -> int:
        """A power of two. If the core holds the whole target, a shard needs no graph, and is a tile."""
        return _power_of_two(samples.SHARD_ROWS / min(self._breadth, 4)) if self.sharded else self.tile

    @property
    def chunk_rows(self) -> int:
        """Rows in a chunk of the probabilities or the embedding. It divides a shard."""
        return min(self.shard_rows, _power_of_two(_CHUNK_VALUES / max(self.proba_values, self.components)))
