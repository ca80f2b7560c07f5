"""k-means centres, and the lookup of those nearest to a row. Both cost about the same per row at any size."""

import numpy as np

from argda_scale.blocks.readers import MemoryReader
from argda_scale.blocks.sums import block_means
from argda_scale.neighbors.links import link_rows
from argda_scale.neighbors.scan import bucket, scan_all, scan_probed

_FLAT = 320  # up to this many centres are all compared
_FAMILY = 32  # otherwise they are grouped in families of about this size, whose centres are looked up first
_LLOYD_STEPS = 3


class Lookup:
    """Finds the centres near a row, through as many levels of families as their number needs."""

    def __init__(self, centres: np.ndarray, rng: np.random.Generator) -> None:
        self.order = np.arange(len(centres), dtype=np.int32)  # keeps each family, and near families, together
        self.families: Lookup | None = None
        if len(centres) > _FLAT:
            self.families = fit_centres(centres, len(centres) // _FAMILY, rng)
            family = self.families.nearest(centres, 1)
            self.order, self.bounds = bucket(family, len(self.families.order))
        self.centres = MemoryReader(centres[self.order])

    def nearest(self, queries: np.ndarray, k: int) -> np.ndarray:
        """For each query, `k` near centres as places in `order`, nearest first. -1 pads a short list."""
        if self.families is None:
            links = scan_all(queries, self.centres, (0, len(self.centres)), k)
        else:
            probes = self.families.nearest(queries, min(len(self.families.order), 3 + k // 2))
            links = scan_probed(queries, self.centres, self.bounds, probes, k)
        found = np.ascontiguousarray(link_rows(links))
        np.maximum(found[:, 0], 0, out=found[:, 0])  # if only empty families were probed, any centre will do
        return found


def fit_centres(sample: np.ndarray, count: int, rng: np.random.Generator) -> Lookup:
    """At most `count` centres of the sample, from a few steps of Lloyd's algorithm."""
    centres = sample[rng.choice(len(sample), count, replace=False)]
    for _ in range(_LLOYD_STEPS):
        centres = block_means(sample, Lookup(centres, rng).nearest(sample, 1).ravel(), len(centres))
    return Lookup(centres, rng)
