"""The symmetric, attention-weighted graph W_AM (Eq. 11), from directed neighbour lists.

Only the lower triangle is stored, a tile of rows at a time: at most k edges of 8 bytes a row on average.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from argda_scale.basics.settings import LabelSettings
from argda_scale.basics.spans import Span, cut
from argda_scale.blocks.needs import Held, Need, Room
from argda_scale.blocks.readers import Reader
from argda_scale.blocks.runner import Runner
from argda_scale.blocks.store import Store
from argda_scale.blocks.tables import Shelf, Table
from argda_scale.graph import edge_kernels
from argda_scale.neighbors.scan import bucket


@dataclass(frozen=True)
class Graph:
    counts: Table  # for each row, its edges to earlier rows
    edges: list[Table]  # those edges, for each tile
    tile: int
    shelf: Shelf  # owns the scratch of `edges`

    def tiles(self, backwards: bool = False) -> Iterator[tuple[np.ndarray, np.ndarray, int]]:
        """Stream (counts, edges, first row) for each tile."""
        tiles = list(zip(cut(0, len(self.counts), self.tile), self.edges, strict=True))
        for span, edges in reversed(tiles) if backwards else tiles:
            yield self.counts.read(*span), edges.read(0, len(edges)), span[0]

    def degree(self) -> np.ndarray:
        """D, the row sums. A row that a back end left without any edge gets 1, and so keeps its votes."""
        degree = np.zeros(len(self.counts))
        for tile in self.tiles():
            edge_kernels.add_degrees(*tile, degree)
        degree[degree == 0] = 1
        return degree.astype(np.float32)


def build_graph(
    runner: Runner, store: Store, links: Reader, bandwidth: float, groups: np.ndarray, attention: np.ndarray
) -> Graph:
    """Symmetrise by maximum: both directions of a link have one length, so that is the union of the links.

    A task holds the lists of a span of rows, and scans the lists before them for links that land in it.
    """
    counts, shelf, tile = store.table("graph", (len(links),), np.int32), store.shelf("graph"), runner.tile
    task = partial(_merge_span, links, bandwidth, groups, attention, counts, shelf, tile)
    spans = runner.spans(len(links), 24 * links.shape[1] + 8, per_slot=2)
    return Graph(counts, [edges for tiles in runner.map(task, spans) for edges in tiles], tile, shelf)


def graph_need(room: Room, settings: LabelSettings) -> Need:
    k = room.layout.n_neighbors
    graph = Held("graph", room.layout.n * (8 * k + 4) * settings.propagate, "graph", "propagate", priority=100)
    return Need("graph", room.tasks(24 * k + 8, 2) + room.tiles(k, 10) + room.group_tables, (graph,))


def _merge_span(
    links: Reader,
    bandwidth: float,
    groups: np.ndarray,
    attention: np.ndarray,
    counts: Table,
    shelf: Shelf,
    tile: int,
    span: Span,
) -> list[Table]:
    start, stop = span
    held = links.read(start, stop)
    rows, turned = _reversed_links(links, held, start, tile)
    order, offsets = bucket(rows[:, None], len(held))
    pieces = []
    for low, high in cut(0, len(held), tile):
        edges = np.empty(held[low:high].size + offsets[high] - offsets[low] + 1, np.int64)
        with counts.filling(start + low, start + high) as row_counts:
            arrivals = (turned, order, offsets[low : high + 1])
            used = edge_kernels.lower_edges(
                held[low:high], start + low, *arrivals, bandwidth, groups, attention, row_counts, edges
            )
        pieces.append(shelf.put(edges[:used].copy()))
    return pieces


def _reversed_links(links: Reader, held: np.ndarray, start: int, tile: int) -> tuple[np.ndarray, np.ndarray]:
    room = tile * links.shape[1] + 1
    rows, turned = np.empty(room, np.int32), np.empty(room, np.int64)
    all_rows, all_turned = [], []
    for first, block in links.blocks(0, start + len(held), tile):
        count = edge_kernels.reverse_links(block, first, held, start, rows, turned)
        all_rows.append(rows[:count].copy())
        all_turned.append(turned[:count].copy())
    return np.concatenate(all_rows), np.concatenate(all_turned)
