"""k-means centres, and the lookup of those nearest to a row. Both cost about the same per row at any size."""

import numpy as np

from argda_scale.execution.kernels import (
    add,
    at_most,
    count_bits,
    inlined,
    item,
    kernel,
    lesser,
    load,
    lowest_bit,
    minimum,
    multiply_add,
    pack,
    packed_value,
    repeat,
    store,
    subtract,
)
from argda_scale.execution.sums import block_means
from argda_scale.neighbors.scan import aligned, bucket

_FLAT = 320  # up to this many centres are all compared
_FAMILY = 32  # otherwise they are grouped in families of about this size, whose centres are looked up first
_LLOYD_STEPS = 3
PANEL = 16  # centres that are measured at once
_PANEL = (0,) * PANEL
_INFINITY = np.float32(np.inf)
_DOUBLING, _LARGEST = 1 << 23, 0x7F7FFFFF  # as the bits of a float32, which sort as it does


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
        """Lay the families out as `choose` reads them."""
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
        choose(queries, families, self.starts, self.firsts, self.panels, *room, found)
        np.maximum(found[:, 0], 0, out=found[:, 0])  # if only empty families were probed, any centre will do
        return found


def fit_centres(sample: np.ndarray, count: int, rng: np.random.Generator) -> Lookup:
    """At most `count` centres of the sample, from a few steps of Lloyd's algorithm."""
    centres = sample[rng.choice(len(sample), count, replace=False)]
    for _ in range(_LLOYD_STEPS):
        centres = block_means(sample, Lookup(centres, rng).nearest(sample, 1).ravel(), len(centres))
    return Lookup(centres, rng)


# The kernels. A query wants dozens of a few hundred centres, in no order. A sorted list would spend far longer on
# inserting them than on their distances, so all are measured and a threshold is sought that just so many pass.


@inlined
def _measure(queries: np.ndarray, query: int, panels: np.ndarray, panel: int) -> object:
    """Squared distances, in four sums that need not wait for each other."""
    dims = queries.shape[1]
    row, at, whole = query * dims, panel * dims * PANEL, dims - dims % 4
    a = b = c = d = repeat(0, _PANEL)
    for dim in range(0, whole, 4):
        a = _add_gap(a, panels, at + dim * PANEL, item(queries, row + dim))
        b = _add_gap(b, panels, at + (dim + 1) * PANEL, item(queries, row + dim + 1))
        c = _add_gap(c, panels, at + (dim + 2) * PANEL, item(queries, row + dim + 2))
        d = _add_gap(d, panels, at + (dim + 3) * PANEL, item(queries, row + dim + 3))
    for dim in range(whole, dims):
        a = _add_gap(a, panels, at + dim * PANEL, item(queries, row + dim))
    return add(add(a, b), add(c, d))


@inlined
def _add_gap(sums: object, panels: np.ndarray, at: int, value: float) -> object:
    gaps = subtract(load(panels, at, _PANEL), repeat(value, _PANEL))
    return multiply_add(gaps, gaps, sums)


@inlined
def _within(lengths: np.ndarray, place: int, bits: int) -> int:
    """The bits -1 are a NaN, within which nothing lies."""
    return at_most(load(lengths, place * PANEL, _PANEL), packed_value(bits << 32))


@inlined
def _threshold(lengths: np.ndarray, count: int, least: int, k: int) -> int:
    """The bits of a length that `k` of the `count` panels' lengths do not exceed, or fewer if the next ones tie."""
    low, high, step = least, _LARGEST + 1, _DOUBLING
    while high - low > 1:
        middle, passing = lesser(low + step, (low + high) >> 1), 0
        for place in range(count):
            passing += count_bits(_within(lengths, place, middle))
        if passing == k:
            return middle
        low, high, step = (middle, high, 2 * step) if passing < k else (low, middle, step)
    return low


@inlined
def _take(
    lengths: np.ndarray, measured: np.ndarray, count: int, above: int, upto: int, answer: np.ndarray, filled: int
) -> int:
    """Add the centres whose lengths lie between these bits, for as long as there is room."""
    for place in range(count):
        hits = _within(lengths, place, upto) & ~_within(lengths, place, above)
        while hits and filled < len(answer):
            answer[np.uint64(filled)] = item(measured, place) + lowest_bit(hits)
            filled, hits = filled + 1, hits & (hits - 1)
    return filled


@kernel
def choose(
    queries: np.ndarray,
    families: np.ndarray,
    starts: np.ndarray,
    firsts: np.ndarray,
    panels: np.ndarray,
    lengths: np.ndarray,
    measured: np.ndarray,
    chosen: np.ndarray,
) -> None:
    """Fill `chosen[q]` with the nearest centres of the `families[q]`, the very nearest first. -1 stands for none.

    Family f has the panels `starts[f]` to `starts[f + 1]`. Panel p has the centres from `firsts[p]` on, by
    coordinate, and is filled up with infinity. `lengths` and `measured` are room for the panels of one query.
    """
    k = chosen.shape[1]
    for query in range(len(queries)):
        count, lanes = np.int64(0), repeat(_INFINITY, _PANEL)
        for slot in range(families.shape[1]):
            family = item(families, query * families.shape[1] + slot)
            if family >= 0:
                for panel in range(item(starts, family), item(starts, family + 1)):
                    found = _measure(queries, query, panels, panel)
                    store(lengths, count * PANEL, found)
                    measured[np.uint64(count)] = item(firsts, panel)
                    lanes, count = minimum(lanes, found), count + 1
        store(lengths, count * PANEL, lanes)
        least, answer = np.int64(_LARGEST), chosen[np.uint64(query)]
        for lane in range(PANEL):
            least = lesser(least, pack(item(lengths, count * PANEL + lane), 0) >> 32)
        filled = _take(lengths, measured, count, np.int64(-1), least, answer, np.int64(0))  # a literal compiles anew
        if filled < k:
            limit = _threshold(lengths, count, least, k)
            filled = _take(lengths, measured, count, least, limit, answer, filled)
            if filled < k and limit < _LARGEST:
                filled = _take(lengths, measured, count, limit, limit + 1, answer, filled)
        for slot in range(filled, k):
            answer[slot] = -1
