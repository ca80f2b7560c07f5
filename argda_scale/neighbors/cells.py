"""The `cells` back end: rows sorted into k-means cells, of which each query probes the nearest few.

Each domain has its own cells, so that one arrangement serves the votes and the graph. A task holds a span of
queries and streams the cells they probe past them, which works from disk as it does in RAM.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from argda_scale.blocks.layout import MAX_PROBES, Span, cut
from argda_scale.blocks.readers import Reader, RowRange
from argda_scale.blocks.reorder import invert, reorder
from argda_scale.blocks.sums import block_means
from argda_scale.blocks.tables import Table
from argda_scale.blocks.workspace import Workspace
from argda_scale.neighbors.centres import Lookup, fit_centres
from argda_scale.neighbors.index import RECALL_GOAL, Search, Truth
from argda_scale.neighbors.links import link_rows
from argda_scale.neighbors.scan import MAX_CELL, bucket, scan_all, scan_probed

Store = Callable[[int, np.ndarray], None]  # takes the first query of a span, and the span's links
_EFFORTS = (3, 4, 5, 6, 7, 8, 9, 10, 12, 14, 16, 20, 24, 28, 32, 40, 48, 64, 80, 96, MAX_PROBES)
_LOOKUP_LINKS = 2**18  # probes chosen at a time
_MEAN_VALUES = 2**11  # values of cell means found at a time


@dataclass(frozen=True)
class _Prober:
    """Chooses the cells that a query visits."""

    lookup: Lookup
    bounds: np.ndarray

    def probes(self, queries: np.ndarray, effort: int) -> np.ndarray:
        probes = np.empty((len(queries), effort), np.int32)
        cells = np.append(self.lookup.order, np.int32(-1))
        for start, stop in cut(0, len(queries), _LOOKUP_LINKS // effort):
            np.take(cells, self.lookup.nearest(queries[start:stop], effort), out=probes[start:stop], mode="wrap")
        return probes

    def effort_for(self, truth: Truth, goal: float) -> int:
        """The fewest probes that visit enough of the sample's true neighbours."""
        homes = np.searchsorted(self.bounds, link_rows(truth.links), side="right") - 1
        for effort in _EFFORTS:
            if truth.covered(homes, self.probes(truth.queries, effort)) >= goal:
                break
        return effort


@dataclass(frozen=True)
class Arrangement:
    order: np.ndarray  # the input row at each place
    bounds: np.ndarray  # cell c is places `bounds[c]` to `bounds[c + 1]`


def arrange(work: Workspace, rows: Reader) -> Arrangement:
    layout = work.layout
    domains = [span for span in ((0, layout.n_source), (layout.n_source, layout.n)) if span[0] < span[1]]
    seed = int(work.rng("cells").integers(2**63))
    lookups = work.map(partial(_fit_domain, rows, *layout.cells(rows.shape[1]), seed), domains)
    cells = np.concatenate(work.map(partial(_assign, rows, domains, lookups, layout.tile), work.spans(layout.n, 8)))
    order, bounds = bucket(cells, sum(len(lookup.order) for lookup in lookups))
    # Drop empty cells, and split those too large (copies of one row cannot be parted by k-means).
    crowded = np.flatnonzero(np.diff(bounds) > MAX_CELL)
    splits = [np.arange(bounds[cell], bounds[cell + 1], MAX_CELL) for cell in crowded]
    return Arrangement(order, np.unique(np.concatenate([bounds, *splits])))


class CellIndex:
    def __init__(self, work: Workspace, rows: Reader, name: str, arrangement: Arrangement | None = None) -> None:
        arrangement = arrangement or arrange(work, rows)
        self.work, self.order, self.bounds = work, arrangement.order, arrangement.bounds
        self.rows: Reader = reorder(work, name, rows, invert(self.order))
        # The means of whole cells guide queries better than the centres, which saw only a sample.
        runs = cut(0, len(self.bounds) - 1, -(-len(self.bounds) // work.slots))
        self.centres = np.concatenate(work.map(partial(_cell_means, self.rows, self.bounds), runs))

    def search(self, request: Search, truth: Truth, name: str) -> tuple[Table, int]:
        links = self.work.table(name, (len(request.own), request.k), np.int64)
        return links, self.probe(request, truth, RECALL_GOAL, links.write)

    def probe(self, request: Search, truth: Truth, goal: float, store: Store) -> int:
        """Search with enough probes for a recall of `goal`, and return how many that is."""
        work, n_cells = self.work, int(np.searchsorted(self.bounds, request.among))
        prober = _Prober(Lookup(self.centres[:n_cells], work.rng("probes")), self.bounds[: n_cells + 1])
        effort = min(work.method.n_probes or prober.effort_for(truth, goal), n_cells)
        spans = work.spans(len(request.own), 4 * self.rows.shape[1] + 8 * request.k + 8 * effort + 8)
        work.map(partial(_search, self.rows, request, prober, effort, store), spans)
        return effort


def _fit_domain(rows: Reader, cell_rows: int, seen: int, seed: int, domain: Span) -> Lookup:
    members, rng = RowRange(rows, *domain), np.random.default_rng([seed, domain[0]])
    count = max(1, len(members) // cell_rows)
    sample = rng.choice(len(members), min(len(members), seen * count), replace=False, shuffle=False)
    return fit_centres(members.take(np.sort(sample)), count, rng)


def _assign(rows: Reader, domains: list[Span], lookups: list[Lookup], tile: int, span: Span) -> np.ndarray:
    cells, first_cell = [], 0
    for (start, stop), lookup in zip(domains, lookups, strict=True):
        for _, block in rows.blocks(max(start, span[0]), min(stop, span[1]), tile):
            cells.append(lookup.nearest(block, 1) + first_cell)
        first_cell += len(lookup.order)
    return np.concatenate(cells)


def _cell_means(rows: Reader, bounds: np.ndarray, cells: Span) -> np.ndarray:
    means = []
    for low, high in cut(*cells, max(1, _MEAN_VALUES // rows.shape[1])):
        members = np.repeat(np.arange(high - low, dtype=np.int32), np.diff(bounds[low : high + 1]))
        means.append(block_means(rows.read(int(bounds[low]), int(bounds[high])), members, high - low))
    return np.concatenate(means)


def _search(rows: Reader, request: Search, prober: _Prober, effort: int, store: Store, span: Span) -> None:
    queries, own = request.queries(rows, *span), request.own[slice(*span)]
    best = scan_probed(queries, rows, prober.bounds, prober.probes(queries, effort), request.k, own)
    # Queries whose cells held fewer than k rows probe more of them, and in the end all.
    while len(short := np.flatnonzero(link_rows(best)[:, -1] < 0)) and effort:
        effort = 4 * effort if effort < len(prober.lookup.order) else 0
        for start, stop in cut(0, len(short), max(1, _LOOKUP_LINKS // max(effort, request.k))):
            some = short[start:stop]
            if effort:
                probes = prober.probes(queries[some], effort)
                best[some] = scan_probed(queries[some], rows, prober.bounds, probes, request.k, own[some])
            else:
                best[some] = scan_all(queries[some], rows, (0, request.among), request.k, own[some])
    store(span[0], best)
