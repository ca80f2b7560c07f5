"""The symmetric, attention-weighted graph W_AM (Eq. 11), from directed neighbour lists.

It is stored a tile of rows at a time. Its lower triangle, which is enough for CG, has at most k edges of 8 bytes a row
on average.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from argda_scale.execution.estimates import Allocation, MemoryEstimate, Sizing
from argda_scale.execution.jit import kernel
from argda_scale.execution.runner import Runner
from argda_scale.execution.simd import greater, item, lesser, pack, row_at, value_at
from argda_scale.execution.store import Store
from argda_scale.execution.tables import Shelf, Table
from argda_scale.io.readers import Reader, Span, cut
from argda_scale.method.graph.attention import Attention
from argda_scale.neighbors.links import AFFINITY_CAP, link_rows, link_values
from argda_scale.neighbors.scan import bucket
from argda_scale.settings import LabelSettings

_FEW_SPANS = 8


def bandwidth(runner: Runner, links: Reader, negligible: float) -> float:
    """The mean squared length of the links that are longer than `negligible`, or 1 if none is."""
    task = partial(_length_sum, links, negligible, runner.tile)
    total, count = runner.total(task, runner.parts(len(links)), 16)
    return float(total / count) if count else 1.0


def _length_sum(links: Reader, negligible: float, tile: int, span: Span) -> np.ndarray:
    return np.sum([length_sum(block, negligible) for _, block in links.blocks(*span, tile)], axis=0)


@dataclass(frozen=True)
class Graph:
    counts: Table  # for each row, its edges: all, or those to earlier rows
    edges: list[Table]  # those edges, for each tile
    tile: int
    shelf: Shelf  # owns the scratch of `edges`

    def tiles(self, backwards: bool = False) -> Iterator[tuple[np.ndarray, np.ndarray, int]]:
        """Stream (counts, edges, first row) for each tile."""
        tiles = list(zip(cut(0, len(self.counts), self.tile), self.edges, strict=True))
        for span, edges in reversed(tiles) if backwards else tiles:
            yield self.counts.read(*span), edges.read(0, len(edges)), span[0]

    def degree(self) -> np.ndarray:
        """D, from the lower triangle. A row that a back end left without any edge gets 1, and so keeps its votes."""
        degree = np.zeros(len(self.counts))
        for tile in self.tiles():
            add_degrees(*tile, degree)
        degree[degree == 0] = 1
        return degree.astype(np.float32)


@dataclass(frozen=True)
class Weighing:
    bandwidth: float
    groups: np.ndarray  # of each row
    attention: Attention


def build_graph(runner: Runner, store: Store, links: Reader, weighing: Weighing, whole: bool) -> Graph:
    """Symmetrise by maximum: both directions of a link have one length, so that is the union of the links.

    A task holds the lists of a span of rows, and scans the other lists for links that land in it.
    """
    counts, shelf, tile = store.table("graph", (len(links),), np.int32), store.shelf("graph"), runner.tile
    spans = runner.spans(len(links), _row_bytes(links.shape[1], whole), per_slot=2)
    tiles = np.array(cut(0, len(links), tile))
    landing = np.ones((len(tiles), len(spans)), bool)
    if len(spans) > _FEW_SPANS:  # near rows are mostly stored near each other, so a task can skip most lists
        landing = np.array(runner.map(partial(_landing, links, spans[0][1], len(spans)), tiles.tolist()))
    items = [
        (span, tiles[lands & (whole | (tiles[:, 0] < span[1]))]) for span, lands in zip(spans, landing.T, strict=True)
    ]
    task = partial(_merge_span, links, weighing, whole, counts, shelf, tile)
    return Graph(counts, [edges for tiles in runner.map(task, items) for edges in tiles], tile, shelf)


def _landing(links: Reader, span_rows: int, n_spans: int, tile: Span) -> np.ndarray:
    """Whether any link of a tile ends in each span."""
    lands = np.zeros(n_spans, bool)
    lands[link_rows(links.read(*tile)) // span_rows] = True
    return lands


def _row_bytes(k: int, whole: bool) -> int:
    return (24 + 8 * whole) * k + 8


def graph_memory(sizing: Sizing, settings: LabelSettings, whole: bool) -> MemoryEstimate:
    k, copies = sizing.layout.n_neighbors, 1 + whole
    size = sizing.layout.n * (8 * k * copies + 4) * settings.propagate
    working = sizing.tasks(_row_bytes(k, whole), 2) + sizing.tiles(k, 14 + 30 * whole) + sizing.group_tables
    allocation = Allocation("graph", size, "graph", "propagate", priority=100)
    return MemoryEstimate("graph", working, (allocation,), seconds=sizing.every_round(k * (3e-7 if whole else 6e-8)))


def _merge_span(
    links: Reader,
    weighing: Weighing,
    whole: bool,
    counts: Table,
    shelf: Shelf,
    tile: int,
    task: tuple[Span, np.ndarray],
) -> list[Table]:
    (start, stop), senders = task
    held, groups = links.read(start, stop), weighing.groups
    rows, turned = _reversed_links(links, held, start, whole, tile, senders)
    order, offsets = bucket(rows[:, None], len(held))
    pieces = []
    for low, high in cut(0, len(held), tile):
        edges = np.empty(held[low:high].size + offsets[high] - offsets[low] + 1, np.int64)
        with counts.filling(start + low, start + high) as row_counts:
            arrivals = (turned, order, offsets[low : high + 1])
            used = row_edges(held[low:high], start + low, *arrivals, weighing.bandwidth, whole, row_counts, edges)
            edges, near = edges[:used].copy(), np.repeat(groups[start + low : start + high], row_counts)
        link_values(edges)[...] *= weighing.attention[near, groups[link_rows(edges)]]
        pieces.append(shelf.put(edges))
    return pieces


def _reversed_links(
    links: Reader, held: np.ndarray, start: int, whole: bool, tile: int, senders: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    room = tile * links.shape[1] + 1
    rows, turned = np.empty(room, np.int32), np.empty(room, np.int64)
    all_rows, all_turned = [rows[:0]], [turned[:0]]
    for first, last in senders.tolist():
        count = reverse_links(links.read(first, last), first, held, start, whole, rows, turned)
        all_rows.append(rows[:count].copy())
        all_turned.append(turned[:count].copy())
    return np.concatenate(all_rows), np.concatenate(all_turned)


# numba kernels that weigh links and merge them into a symmetric graph.
#
# An edge is packed like a link, with its weight in place of the squared distance.


@kernel
def length_sum(links: np.ndarray, negligible: float) -> tuple[float, float]:
    """The sum and count of the squared lengths over `negligible`."""
    total = count = 0.0
    for at in range(links.size):
        if row_at(links, at) >= 0 and value_at(links, at) > negligible:
            total += value_at(links, at)
            count += 1
    return total, count


@kernel
def reverse_links(
    links: np.ndarray, first: int, held: np.ndarray, start: int, whole: bool, rows: np.ndarray, turned: np.ndarray
) -> int:
    """Collect the links from `links` to rows of `held` that do not link back. Returns their number.

    `links` are the lists of the rows from `first`, and `held` those from `start`. Each is turned round into
    `turned`, with the place in `held` of the row that now owns it in `rows`. Unless the graph is `whole`, only
    links up to later rows count.
    """
    count, k = 0, links.shape[1]
    for offset in range(len(links)):
        row = first + offset
        lowest = start if whole else greater(start, row + 1)
        for at in range(offset * k, (offset + 1) * k):
            other = row_at(links, at)
            if lowest <= other < start + len(held):
                mutual = False
                for back in range((other - start) * k, (other - start + 1) * k):
                    mutual |= row_at(held, back) == row
                rows[count], turned[count] = other - start, pack(value_at(links, at), row)
                count += not mutual
    return count


@kernel
def row_edges(
    links: np.ndarray,
    first: int,
    turned: np.ndarray,
    order: np.ndarray,
    offsets: np.ndarray,
    bandwidth: float,
    whole: bool,
    counts: np.ndarray,
    edges: np.ndarray,
) -> int:
    """Write each row's edges, all or those to earlier rows: its own links, then `turned[order[offsets...]]`."""
    count, k = 0, links.shape[1]
    for offset in range(len(links)):
        row, before = first + offset, count
        for at in range(offset * k, (offset + 1) * k):
            edges[count] = item(links, at)
            count += (row_at(links, at) >= 0) & (whole | (row_at(links, at) < row))
        for place in range(item(offsets, offset), item(offsets, offset + 1)):
            edges[count] = item(turned, item(order, place))
            count += 1
        counts[offset] = count - before
    for place in range(count):
        exponent = np.float32(-lesser(value_at(edges, place) / bandwidth, AFFINITY_CAP))
        edges[place] = pack(math.exp(exponent), row_at(edges, place))
    return count


@kernel
def add_degrees(counts: np.ndarray, edges: np.ndarray, first: int, degree: np.ndarray) -> None:
    place = 0
    for offset in range(len(counts)):
        for _ in range(item(counts, offset)):
            degree[first + offset] += value_at(edges, place)
            degree[row_at(edges, place)] += value_at(edges, place)
            place += 1
