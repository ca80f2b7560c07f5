"""`neighbors="cells"`, an IVF index: k-means sorts rows into inverted lists, and a query probes the nearest few.

Each domain has its own lists, so that one arrangement serves the votes and the graph. A task holds a span of
queries and streams the lists they probe past them, which works from disk as it does in RAM.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from argda_scale.execution import samples
from argda_scale.execution.estimates import Sizing
from argda_scale.execution.store import invert, reorder
from argda_scale.execution.sums import block_means
from argda_scale.execution.tables import Table
from argda_scale.io.readers import Reader, RowRange, Span, cut
from argda_scale.neighbors.centres import Lookup, fit_centres
from argda_scale.neighbors.index import MAX_PROBES, RECALL_GOAL, Search, Searcher, Truth
from argda_scale.neighbors.links import link_rows
from argda_scale.neighbors.scan import MAX_LIST, bucket, scan_all, scan_probed
from argda_scale.settings import SearchSettings

Keep = Callable[[int, np.ndarray], None]  # takes the first query of a span, and the span's links
_LIST_ROWS, _LIST_SAMPLE = (128, 256, 512), 12
_EFFORTS = (3, 4, 5, 6, 7, 8, 9, 10, 12, 14, 16, 20, 24, 28, 32, 40, 48, 64, 80, 96, MAX_PROBES)
_CLASS_EFFORTS, _CLASS_GOAL = (4, 8, 12, 16, 24, 32, 48, 64), 0.97  # these are tried by searching
# A large graph that is this far from the goal at these efforts has no few dimensions to follow. Rows are then nearly as
# far from their nearest as from the next, and the goal would cost several times as much for much the same links.
_FAR_SHORT = (8, 24), (0.4, 0.85)
_LOOKUP_LINKS = 2**18  # probes chosen at a time
_MEAN_VALUES = 2**11  # values of list means found at a time


@dataclass(frozen=True)
class _Prober:
    """Chooses the lists that a query visits."""

    lookup: Lookup
    bounds: np.ndarray

    def probes(self, queries: np.ndarray, effort: int) -> np.ndarray:
        probes = np.empty((len(queries), effort), np.int32)
        lists = np.append(self.lookup.order, np.int32(-1))
        for start, stop in cut(0, len(queries), _LOOKUP_LINKS // effort):
            np.take(lists, self.lookup.nearest(queries[start:stop], effort), out=probes[start:stop], mode="wrap")
        return probes

    def effort_for(self, rows: Reader, truth: Truth, goal: float, most: int) -> int:
        """The fewest probes that visit enough of the sample's true neighbours, or find nearly all their classes."""
        homes = np.searchsorted(self.bounds, link_rows(truth.links), side="right") - 1
        large_graph = truth.classes is None and len(rows) > samples.RELAXED_ROWS
        for effort in _EFFORTS:
            if effort >= most:
                break
            covered = truth.covered(homes, probes := self.probes(truth.queries, effort))
            if covered >= goal or (large_graph and covered < np.interp(effort, *_FAR_SHORT, left=0)):
                break
            if truth.classes is not None and effort in _CLASS_EFFORTS:
                found = scan_probed(truth.queries, rows, self.bounds, probes, truth.links.shape[1])
                if truth.class_recall(found) >= _CLASS_GOAL:
                    break
        return effort


@dataclass(frozen=True)
class Arrangement:
    order: np.ndarray  # the input row at each place
    bounds: np.ndarray  # list c is places `bounds[c]` to `bounds[c + 1]`


def _list_sizes(n: int, dims: int) -> tuple[int, int]:
    """The mean rows of a list, and how many of them k-means sees. Both give way as that sample grows."""
    room = min(max(4 * n, 2**24), 2**26)  # values in the sample
    rows = next((rows for rows in _LIST_ROWS if n // rows * _LIST_SAMPLE * dims <= room), _LIST_ROWS[-1])
    return rows, max(_LIST_SAMPLE // 3, min(_LIST_SAMPLE, room * rows // (n * dims)))


def arrange(searcher: Searcher, rows: Reader) -> Arrangement:
    runner, domains = searcher.runner, searcher.sides
    seed = int(searcher.draws.rng("cells").integers(2**63))
    lookups = runner.map(partial(_fit_domain, rows, *_list_sizes(*rows.shape), seed), domains)
    lists = np.concatenate(
        runner.map(partial(_assign, rows, domains, lookups, runner.tile), runner.spans(len(rows), 8))
    )
    order, bounds = bucket(lists, sum(len(lookup.order) for lookup in lookups))
    # Drop empty lists, and split those too large (copies of one row cannot be parted by k-means).
    many_classes = np.flatnonzero(np.diff(bounds) > MAX_LIST)
    splits = [np.arange(bounds[ivf_list], bounds[ivf_list + 1], MAX_LIST) for ivf_list in many_classes]
    return Arrangement(order, np.unique(np.concatenate([bounds, *splits])))


class IvfIndex:
    reorders: ClassVar[bool] = True
    library_bytes: ClassVar[int] = 0

    def __init__(self, searcher: Searcher, rows: Reader, name: str, arrangement: Arrangement | None = None) -> None:
        runner, arrangement = searcher.runner, arrangement or arrange(searcher, rows)
        self.searcher, self.order, self.bounds = searcher, arrangement.order, arrangement.bounds
        self.rows: Reader = reorder(runner, searcher.store, name, rows, invert(self.order))
        # The means of whole lists guide queries better than the centres, which saw only a sample.
        runs = cut(0, len(self.bounds) - 1, -(-len(self.bounds) // runner.slots))
        self.centres = np.concatenate(runner.map(partial(_list_means, self.rows, self.bounds), runs))

    def search(self, request: Search, truth: Truth, name: str) -> tuple[Table, int]:
        links = self.searcher.store.table(name, (len(request.own), request.k), np.int64)
        return links, self.probe(request, truth, RECALL_GOAL, links.write)

    def probe(self, request: Search, truth: Truth, goal: float, keep: Keep) -> int:
        """Search with enough probes for a recall of `goal`, and return how many that is."""
        runner, n_lists = self.searcher.runner, int(np.searchsorted(self.bounds, request.among))
        prober = _Prober(Lookup(self.centres[:n_lists], self.searcher.draws.rng("probes")), self.bounds[: n_lists + 1])
        most = self.searcher.most_probes[request.among == len(self.rows)]
        effort = min(self.searcher.settings.n_probes or prober.effort_for(self.rows, truth, goal, most), n_lists)
        spans = runner.spans(len(request.own), 4 * self.rows.shape[1] + 8 * request.k + 8 * effort + 8)
        runner.map(partial(_search, self.rows, request, prober, effort, keep), spans)
        return effort

    @staticmethod
    def arranging_bytes(sizing: Sizing, name: str, dims: int) -> int:
        list_rows, seen = _list_sizes(sizing.layout.n, dims)
        sample = sizing.layout.n // list_rows * (seen * (8 * dims + 60) + 36 * dims)
        return max(sample, 0 if name in sizing.place.resident else sizing.tasks(4 * dims, 1)) + sizing.tiles(dims, 2)

    @staticmethod
    def searching_bytes(sizing: Sizing, settings: SearchSettings, dims: int, queries: int, k: int) -> int:
        """A task holds its queries' probes, or else ranks their shortlists."""
        probe_bytes = 8 * settings.n_probes if settings.n_probes else max(8 * MAX_PROBES, 12 * k)
        centres = 16 * dims * sizing.layout.n // _list_sizes(sizing.layout.n, dims)[0]
        return sizing.tasks(4 * dims + 8 * k + probe_bytes + 8, 4, queries) + centres

    @staticmethod
    def compared_rows(n: int, dims: int) -> float:
        return 20 * _list_sizes(n, dims)[0]


def _fit_domain(rows: Reader, list_rows: int, seen: int, seed: int, domain: Span) -> Lookup:
    members, rng = RowRange(rows, *domain), np.random.default_rng([seed, domain[0]])
    count = max(1, len(members) // list_rows)
    sample = rng.choice(len(members), min(len(members), seen * count), replace=False, shuffle=False)
    return fit_centres(members.take(np.sort(sample)), count, rng)


def _assign(rows: Reader, domains: list[Span], lookups: list[Lookup], tile: int, span: Span) -> np.ndarray:
    lists, first_list = [], 0
    for (start, stop), lookup in zip(domains, lookups, strict=True):
        for _, block in rows.blocks(max(start, span[0]), min(stop, span[1]), tile):
            lists.append(lookup.nearest(block, 1) + first_list)
        first_list += len(lookup.order)
    return np.concatenate(lists)


def _list_means(rows: Reader, bounds: np.ndarray, lists: Span) -> np.ndarray:
    means = []
    for low, high in cut(*lists, max(1, _MEAN_VALUES // rows.shape[1])):
        members = np.repeat(np.arange(high - low, dtype=np.int32), np.diff(bounds[low : high + 1]))
        means.append(block_means(rows.read(int(bounds[low]), int(bounds[high])), members, high - low))
    return np.concatenate(means)


def _search(rows: Reader, request: Search, prober: _Prober, effort: int, keep: Keep, span: Span) -> None:
    queries, own = request.queries(rows, *span), request.own[slice(*span)]
    best = scan_probed(queries, rows, prober.bounds, prober.probes(queries, effort), request.k, own)
    # Queries whose lists held fewer than k rows probe more of them, and in the end all.
    while len(short := np.flatnonzero(link_rows(best)[:, -1] < 0)) and effort:
        effort = 4 * effort if effort < len(prober.lookup.order) else 0
        for start, stop in cut(0, len(short), max(1, _LOOKUP_LINKS // max(effort, request.k))):
            some = short[start:stop]
            if effort:
                probes = prober.probes(queries[some], effort)
                best[some] = scan_probed(queries[some], rows, prober.bounds, probes, request.k, own[some])
            else:
                best[some] = scan_all(queries[some], rows, (0, request.among), request.k, own[some])
    keep(span[0], best)
