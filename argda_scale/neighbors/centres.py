"""k-means centres, and the lookup of those nearest to a row. Both cost about the same per row at any size."""

import numpy as np

from argda_scale.blocks.sums import block_means
from argda_scale.neighbors import centre_kernels
from argda_scale.neighbors.centre_kernels import PANEL
from argda_scale.neighbors.scan import aligned, bucket

_FLAT = 320  # up to this many centres are all compared
_FAMILY = 32  # otherwise they are grouped in families of about this size, whose centres are looked up first
_LLOYD_STEPS = 3


class Lookup:
    """Finds the centres near a row, through as many levels of families as their number needs."""

    def __init__(self, centres: np.ndarray, rng: np.random.Generator) -> None:
        self.order = np.arange(len(centres), dtype=np.int32)  # keeps each family, and near families, together
        self.families: Lookup | None = None
        bounds = np.array([0, len(centres)])
        if len(centres) > _FLAT:
            self.families = fit_centres(centres, len(centres) // _FAMILY, rng)
            self.order, bounds = bucket(self.families.nearest(centres, 1), len(self.families.order))
        self._pack(centres, bounds)

    def _pack(self, centres: np.ndarray, bounds: np.ndarray) -> None:
        """Lay the families out as `centre_kernels.choose` reads them."""
        sizes = np.diff(bounds)
        self.starts = np.r_[0, np.cumsum(-(-sizes // PANEL))]
        panel, lane = np.divmod(
            np.arange(len(centres)) + np.repeat(PANEL * self.starts[:-1] - bounds[:-1], sizes), PANEL
        )
        self.firsts = np.flatnonzero(lane == 0)
        self.panels = aligned(len(self.firsts) * centres.shape[1] * PANEL).reshape(len(self.firsts), -1, PANEL)
        self.panels.fill(np.inf)
        self.panels[panel, :, lane] = centres[self.order]

    def nearest(self, queries: np.ndarray, k: int) -> np.ndarray:
        """For each query, `k` near centres as places in `order`, with the nearest first. -1 pads a short list."""
        if self.families is None:
            families = np.zeros((len(queries), 1), np.int32)
        else:
            families = self.families.nearest(queries, min(len(self.families.order), 3 + k // 2))
        most = min(len(self.panels), families.shape[1] * np.diff(self.starts).max())
        room, found = (aligned((most + 1) * PANEL), np.empty(most, np.int64)), np.empty((len(queries), k), np.int32)
        centre_kernels.choose(queries, families, self.starts, self.firsts, self.panels, *room, found)
        np.maximum(found[:, 0], 0, out=found[:, 0])  # if only empty families were probed, any centre will do
        return found


def fit_centres(sample: np.ndarray, count: int, rng: np.random.Generator) -> Lookup:
    """At most `count` centres of the sample, from a few steps of Lloyd's algorithm."""
    centres = sample[rng.choice(len(sample), count, replace=False)]
    for _ in range(_LLOYD_STEPS):
        centres = block_means(sample, Lookup(centres, rng).nearest(sample, 1).ravel(), len(centres))
    return Lookup(centres, rng)
