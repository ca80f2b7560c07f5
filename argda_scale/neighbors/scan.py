"""Compare a block of queries with all rows, or with the inverted lists that each query probes.

Dot products are twice as fast as differences, but cancel for near rows. So they give a lower bound that rules
most rows out, and the few that remain are measured from differences. The result is that of measuring every row,
and its bits do not depend on which queries or lists share a call.
"""

import numpy as np

from argda_scale.execution.kernels import (
    HAS_AVX512,
    at_most,
    count_bits,
    greater,
    horizontal_sum,
    inlined,
    item,
    kernel,
    lesser,
    load,
    lowest_bit,
    minimum,
    multiply,
    multiply_add,
    pack,
    packed_value,
    prefetch,
    repeat,
    store,
    subtract,
)
from argda_scale.io.readers import Reader, cut
from argda_scale.neighbors.links import unfilled

_EXACT_CELL = 320  # rows compared with every query while they are in cache
_RUN_VALUES = 2**19  # values read at a time
# The rows whose products with a query are computed at once, in two registers, and the queries that share each load of
# them. Eight sums then hide the latency of multiply-add. Callers leave room for the wider panel.
PANEL, GROUP = 32 if HAS_AVX512 else 16, 4
SWEEP = 64  # rows whose bounds are tested into one word
_LINE = 16  # values in a cache line
_PANEL, _EIGHT = (0,) * PANEL, (0,) * 8
_INFINITY = np.float32(np.inf)
_ROUNDING = 1.2e-7


def aligned(size: int) -> np.ndarray:
    """float32 values that start on a cache line."""
    room = np.zeros(size + 16, np.float32)
    return room[-room.ctypes.data % 64 // 4 :][:size]


class _Scanner:
    """A block of queries with their best links so far, and the kernel's room for a list of `size` rows."""

    def __init__(self, queries: np.ndarray, k: int, own: np.ndarray | None, size: int) -> None:
        own = np.full(len(queries), -1, np.int32) if own is None else own
        self.queries, self.best = (queries, np.einsum("ij,ij->i", queries, queries), own), unfilled(len(queries), k)
        size += -size % SWEEP
        floors = aligned(GROUP * (size + SWEEP)).reshape(GROUP, -1)
        self.room = aligned(size * (queries.shape[1] + 1)), floors

    def scan(
        self, members: np.ndarray, first: np.ndarray, last: np.ndarray, rows: np.ndarray, bounds: np.ndarray
    ) -> None:
        scan_inverted_lists(*self.queries, members, first, last, rows, bounds, *self.room, self.best)


def bucket(lists: np.ndarray, n_lists: int, begin: int = 0, end: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """Rows of `lists` sorted by the lists in columns `begin` to `end`, and where each list's rows start."""
    offsets, members = np.zeros(n_lists + 2, np.int64), np.empty(len(lists) * (end - begin), np.int32)
    _counting_sort(np.ascontiguousarray(lists), begin, end, offsets, members)
    return members, offsets[:-1]


def scan_all(queries: np.ndarray, rows: np.ndarray | Reader, k: int, own: np.ndarray | None = None) -> np.ndarray:
    """Each query's links to its `k` nearest `rows`, leaving out row `own[query]`."""
    scanner, everyone = _Scanner(queries, k, own, _EXACT_CELL), np.arange(len(queries), dtype=np.int32)
    for start, stop in cut(0, len(rows), max(_EXACT_CELL, _RUN_VALUES // queries.shape[1])):
        bounds = np.minimum(np.arange(start, stop + _EXACT_CELL, _EXACT_CELL), stop)
        first, last = np.zeros(len(bounds) - 1, np.int64), np.full(len(bounds) - 1, len(queries))
        scanner.scan(everyone, first, last, rows[start:stop], bounds)
    return scanner.best


def scan_probed(
    queries: np.ndarray, rows: np.ndarray, bounds: np.ndarray, probes: np.ndarray, k: int, own: np.ndarray | None = None
) -> np.ndarray:
    """The same among the lists `probes[query]`, where list c is rows `bounds[c]` to `bounds[c + 1]`."""
    scanner = _Scanner(queries, k, own, int(np.diff(bounds).max()))
    # The nearest list goes first, so that few rows of the others come within reach.
    for begin, end in ((0, 1), (1, probes.shape[1]))[: probes.shape[1]]:
        members, offsets = bucket(probes, len(bounds) - 1, begin, end)
        scanner.scan(members, offsets[:-1], offsets[1:], rows, bounds)
    return scanner.best


@inlined
def _distance(queries: np.ndarray, query: int, rows: np.ndarray, row: int) -> float:
    dims = queries.shape[1]
    sums, whole = repeat(0, _EIGHT), dims - dims % 8
    for dim in range(0, whole, 8):
        gaps = subtract(load(queries, query * dims + dim, _EIGHT), load(rows, row * dims + dim, _EIGHT))
        sums = multiply_add(gaps, gaps, sums)
    total = horizontal_sum(sums)
    for dim in range(whole, dims):
        gap = item(queries, query * dims + dim) - item(rows, row * dims + dim)
        total += gap * gap
    return total


@inlined
def _insert(links: np.ndarray, link: int) -> None:
    """Put a link in its place in a sorted list, whose last drops out. Without a branch, which would mispredict."""
    for slot in range(len(links)):
        held = item(links, slot)
        links[np.uint64(slot)] = lesser(held, link)
        link = greater(held, link)


@inlined
def _pack_list(rows: np.ndarray, first: int, size: int, shrink: np.float32, panels: np.ndarray) -> np.float32:
    """Lay out each panel as -2 × its rows by coordinate, then their shrunk squared lengths. Returns the largest."""
    dims, largest = rows.shape[1], np.float32(0)
    for start in range(0, size, PANEL):
        at, filled = start * (dims + 1), lesser(size - start, PANEL)
        for dim in range(dims):
            store(panels, at + dim * PANEL, repeat(0, _PANEL))
        for slot in range(filled):
            for dim in range(dims):
                value = item(rows, (first + start + slot) * dims + dim)
                panels[np.uint64(at + dim * PANEL + slot)] = np.float32(-2) * value
        lengths = repeat(0, _PANEL)
        for dim in range(dims):
            values = load(panels, at + dim * PANEL, _PANEL)
            lengths = multiply_add(values, values, lengths)
        at += dims * PANEL
        store(panels, at, multiply(lengths, repeat(np.float32(0.25) * shrink, _PANEL)))
        for slot in range(filled):
            largest = greater(largest, item(panels, at + slot))
        for slot in range(filled, PANEL):
            panels[np.uint64(at + slot)] = _INFINITY
    return largest


@inlined
def _bound_list(
    queries: np.ndarray, group: tuple[int, ...], panels: np.ndarray, n_panels: int, floors: np.ndarray
) -> None:
    """floors[i] = the least in each lane, then |r|² - 2 q·r for each row r of the list, for query `group[i]`."""
    dims, stride = queries.shape[1], floors.shape[1]
    a, b, c, d = group[0] * dims, group[1] * dims, group[2] * dims, group[3] * dims
    for slot in range(GROUP):
        store(floors, slot * stride, repeat(_INFINITY, _PANEL))
    for panel in range(n_panels):
        at = panel * (dims + 1) * PANEL
        sum_a = sum_b = sum_c = sum_d = load(panels, at + dims * PANEL, _PANEL)
        for dim in range(dims):
            values = load(panels, at + dim * PANEL, _PANEL)
            sum_a = multiply_add(values, repeat(item(queries, a + dim), _PANEL), sum_a)
            sum_b = multiply_add(values, repeat(item(queries, b + dim), _PANEL), sum_b)
            sum_c = multiply_add(values, repeat(item(queries, c + dim), _PANEL), sum_c)
            sum_d = multiply_add(values, repeat(item(queries, d + dim), _PANEL), sum_d)
        at = (panel + 1) * PANEL
        store(floors, at, sum_a)
        store(floors, stride + at, sum_b)
        store(floors, 2 * stride + at, sum_c)
        store(floors, 3 * stride + at, sum_d)
        store(floors, 0, minimum(load(floors, 0, _PANEL), sum_a))
        store(floors, stride, minimum(load(floors, stride, _PANEL), sum_b))
        store(floors, 2 * stride, minimum(load(floors, 2 * stride, _PANEL), sum_c))
        store(floors, 3 * stride, minimum(load(floors, 3 * stride, _PANEL), sum_d))


@inlined
def _request_row(rows: np.ndarray, row: int) -> None:
    dims = rows.shape[1]
    for dim in range(0, dims + _LINE - 1, _LINE):
        prefetch(rows, row * dims + dim)


@inlined
def _request_query(queries: np.ndarray, lengths: np.ndarray, own: np.ndarray, best: np.ndarray, query: int) -> None:
    """Prefetch what belongs to a query: a list's queries lie far apart."""
    k = best.shape[1]
    _request_row(queries, query)
    prefetch(lengths, query)
    prefetch(own, query)
    prefetch(best, query * k)
    prefetch(best, query * k + k - 1)


@inlined
def _nth_least(floors: np.ndarray, at: int, count: int) -> np.float32:
    """The least of the lanes at `at` that `count` of them do not exceed."""
    lanes, least = load(floors, at, _PANEL), _INFINITY
    for slot in range(PANEL):
        value = item(floors, at + slot)
        least = lesser(least, value if count_bits(at_most(lanes, value)) >= count else _INFINITY)
    return least


@kernel
def scan_inverted_lists(
    queries: np.ndarray,
    lengths: np.ndarray,
    own: np.ndarray,
    members: np.ndarray,
    first: np.ndarray,
    last: np.ndarray,
    rows: np.ndarray,
    bounds: np.ndarray,
    panels: np.ndarray,
    floors: np.ndarray,
    best: np.ndarray,
) -> None:
    """Offer every row of each list to the queries that probe it, keeping each query's nearest in `best`.

    List c is rows `bounds[c]` to `bounds[c + 1]`, of which `rows` starts at `bounds[0]`. Its queries are
    `members[first[c]:last[c]]`. Query q has the squared length `lengths[q]`, and skips row `own[q]`.
    """
    k, base = best.shape[1], item(bounds, 0)
    slack = np.float32(_ROUNDING * (queries.shape[1] + 8))  # covers the rounding of a dot product
    shrink = np.float32(1) - slack
    for ivf_list in range(len(first)):
        begin, stop = item(first, ivf_list), item(last, ivf_list)
        if begin == stop:
            continue
        low = item(bounds, ivf_list)
        size = item(bounds, ivf_list + 1) - low
        largest = _pack_list(rows, low - base, size, shrink, panels)
        for member in range(begin, stop, GROUP):
            group = (
                item(members, member),
                item(members, lesser(member + 1, stop - 1)),
                item(members, lesser(member + 2, stop - 1)),
                item(members, lesser(member + 3, stop - 1)),
            )
            for ahead in range(member + GROUP, lesser(member + 2 * GROUP, stop)):
                _request_query(queries, lengths, own, best, item(members, ahead))
            _bound_list(queries, group, panels, (size + PANEL - 1) // PANEL, floors)
            for slot in range(lesser(GROUP, stop - member)):
                query, at = item(members, member + slot), slot * floors.shape[1]
                length = item(lengths, query)
                limit = packed_value(item(best, query * k + k - 1)) - shrink * length
                lanes_within = count_bits(at_most(load(floors, at, _PANEL), limit))
                if lanes_within == 0:
                    continue
                skipped = item(own, query) - low
                enough = k + (0 <= skipped < size)
                if lanes_within >= enough:  # that many distinct rows cap the k-th distance before any is measured
                    limit = lesser(limit, _nth_least(floors, at, enough) + np.float32(3) * slack * (length + largest))
                for start in range(0, size, SWEEP):
                    hits = 0
                    for part in range(0, SWEEP, PANEL):
                        hits |= at_most(load(floors, at + PANEL + start + part, _PANEL), limit) << part
                    hits &= ~(-2 << lesser(size - start - 1, SWEEP - 1))
                    while hits:
                        row = start + lowest_bit(hits)
                        hits &= hits - 1
                        if row != skipped:
                            distance = _distance(queries, query, rows, low - base + row)
                            _insert(best[np.uint64(query)], pack(distance, low + row))


@kernel
def _counting_sort(lists: np.ndarray, begin: int, end: int, offsets: np.ndarray, members: np.ndarray) -> None:
    """Counting sort of the rows of `lists` by each entry in columns `begin` to `end`. Skips -1.

    `offsets` holds zeros, two more than there are lists. List c gets `members[offsets[c]:offsets[c + 1]]`.
    """
    width = lists.shape[1]
    for row in range(len(lists)):
        for at in range(row * width + begin, row * width + end):
            offsets[np.uint64(item(lists, at) + 2)] += item(lists, at) >= 0
    for ivf_list in range(2, len(offsets)):
        offsets[ivf_list] += item(offsets, ivf_list - 1)
    for row in range(len(lists)):
        for at in range(row * width + begin, row * width + end):
            after = item(lists, at) + 1
            if after > 0:
                members[np.uint64(item(offsets, after))] = row
                offsets[np.uint64(after)] += 1
