"""`neighbors="cells"`, an IVF index: k-means sorts rows into inverted lists, and a query probes the nearest few.

Each domain has its own lists, so that one arrangement serves the votes and the graph.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from argda_scale.execution import samples
from argda_scale.execution.executors import Runner
from argda_scale.execution.samples import Draws
from argda_scale.execution.sums import block_means
from argda_scale.io.readers import Reader, Span, cut
from argda_scale.neighbors.centres import Lookup, fit_centres
from argda_scale.neighbors.index import RECALL_GOAL, Index, Neighbors, Search, Truth
from argda_scale.neighbors.links import link_rows
from argda_scale.neighbors.scan import bucket, scan_all, scan_probed

EXACT_ROWS = 6_000  # up to here, lists do not repay themselves
MAX_LIST, MAX_PROBES = 1_024, 128
TASK_PROBES, TASK_QUERIES = 2**19, 2**15  # that one task holds
_LIST_ROWS, _LIST_SAMPLE, _SAMPLE_VALUES = (128, 256, 512), 12, 2**23
_EFFORTS = (3, 4, 5, 6, 7, 8, 9, 10, 12, 14, 16, 20, 24, 28, 32, 40, 48, 64, 80, 96, MAX_PROBES)
_CLASS_EFFORTS, _CLASS_GOAL = (4, 8, 12, 16, 24, 32, 48, 64), 0.97  # these are tried by searching
# A large graph that is this far from the goal at these efforts has no few dimensions to follow. Rows are then nearly as
# far from their nearest as from the next, and the goal would cost several times as much for much the same links.
_FAR_SHORT = (8, 24), (0.4, 0.85)


class Arrangement(NamedTuple):
    order: np.ndarray  # the row at each place
    bounds: np.ndarray  # list c is places `bounds[c]` to `bounds[c + 1]`


def list_sizes(n: int, dims: int) -> tuple[int, int]:
    """The mean rows of a list, and how many of them k-means sees. Both give way as that sample grows."""
    rows = next((rows for rows in _LIST_ROWS if n // rows * _LIST_SAMPLE * dims <= _SAMPLE_VALUES), _LIST_ROWS[-1])
    return rows, max(_LIST_SAMPLE // 3, min(_LIST_SAMPLE, _SAMPLE_VALUES * rows // (n * dims)))


def short_lists(bounds: np.ndarray) -> np.ndarray:
    """The bounds without empty lists, and with those too long split. k-means cannot part the copies of one row."""
    oversized = np.flatnonzero(np.diff(bounds) > MAX_LIST)
    return np.unique(np.concatenate([bounds, *(np.arange(bounds[at], bounds[at + 1], MAX_LIST) for at in oversized)]))


def arrange(runner: Runner, draws: Draws, rows: Reader, sides: list[Span]) -> Arrangement:
    seed, (list_rows, seen) = int(draws.rng("cells").integers(2**63)), list_sizes(*rows.shape)

    def fit(side: Span) -> Lookup:
        size, rng = side[1] - side[0], np.random.default_rng([seed, side[0]])
        count = max(1, size // list_rows)
        sample = side[0] + np.sort(rng.choice(size, min(size, seen * count), replace=False, shuffle=False))
        taken = [rows.take(sample[start:stop]) for start, stop in cut(0, len(sample), runner.tile)]
        return fit_centres(np.concatenate(taken), count, rng)

    lookups = runner.map(fit, sides)
    firsts = np.cumsum([0, *(len(lookup.order) for lookup in lookups)]).tolist()
    tiles = [(side, span) for side, whole in enumerate(sides) for span in cut(*whole, runner.tile)]
    lists = runner.map(lambda tile: lookups[tile[0]].nearest(rows.read(*tile[1]), 1) + firsts[tile[0]], tiles)
    order, bounds = bucket(np.concatenate(lists), firsts[-1])
    return Arrangement(order, short_lists(bounds))


def partition(rows: np.ndarray) -> np.ndarray | None:
    """The inverted list of each of a model's rows, for `finder`. None for so few that an exact search is as quick."""
    if len(rows) <= EXACT_ROWS:
        return None
    rng, count = np.random.default_rng(0), round(math.sqrt(len(rows) / 2))
    sample = rows[rng.choice(len(rows), min(len(rows), 4 * _LIST_SAMPLE * count), replace=False)]
    return fit_centres(sample, count, rng).nearest(rows, 1).ravel()


@dataclass(frozen=True)
class InvertedLists:
    """Rows in the order of their lists, and the lookup that chooses the lists near a query."""

    rows: np.ndarray
    bounds: np.ndarray
    lookup: Lookup

    def probes(self, queries: np.ndarray, effort: int) -> np.ndarray:
        """The lists that each query visits, with the nearest first. -1 pads a short row."""
        return np.append(self.lookup.order, np.int32(-1))[self.lookup.nearest(queries, effort)]

    def nearest(self, queries: np.ndarray, probes: np.ndarray, k: int, own: np.ndarray | None = None) -> np.ndarray:
        """Each query's links. One whose lists hold fewer than `k` rows probes more of them, and in the end all."""
        best, effort = scan_probed(queries, self.rows, self.bounds, probes, k, own), probes.shape[1]
        short, more = np.flatnonzero(link_rows(best)[:, -1] < 0), 4 * effort
        for start, stop in cut(0, len(short), max(1, TASK_PROBES // max(4 * more, k))):
            some = queries[rows := short[start:stop]]
            skipped = None if own is None else own[rows]
            if effort < len(self.lookup.order):
                best[rows] = self.nearest(some, self.probes(some, more), k, skipped)
            else:
                best[rows] = scan_all(some, self.rows, k, skipped)
        return best


class IvfIndex(Index):
    def __init__(
        self, runner: Runner, draws: Draws, rows: Reader, arrangement: Arrangement, probes: tuple[int, int], fixed: bool
    ) -> None:
        """`probes` are the most among the source and among all rows. Unless they are `fixed`, fewer may do."""
        super().__init__(runner, draws, rows, arrangement.order)
        self.bounds, self._probes, self._fixed = arrangement.bounds, probes, fixed
        # The means of whole lists guide queries better than the centres, which saw only a sample.
        homes = np.repeat(np.arange(len(self.bounds) - 1, dtype=np.int32), np.diff(self.bounds))
        self._centres = block_means(self.rows, homes, len(self.bounds) - 1)

    def lists(self, among: int) -> InvertedLists:
        """Those of the first `among` rows."""
        count = int(np.searchsorted(self.bounds, among))
        lookup = Lookup(self._centres[:count], self.draws.rng("probes"))
        return InvertedLists(self.rows[:among], self.bounds[: count + 1], lookup)

    def find(self, search: Search) -> Neighbors:
        lists, truth, most = self.lists(search.among), self._truth(search), self._probes[search.among == len(self.rows)]
        effort = min(most if self._fixed else self._effort(lists, truth, most), len(lists.bounds) - 1)
        spans = self.runner.spans(len(search.own), min(TASK_QUERIES, TASK_PROBES // max(effort, search.k)))
        links = np.empty((len(search.own), search.k), np.int64)
        self.runner.map(partial(self._probe, lists, search, effort, links), spans)
        return Neighbors(links, truth.recall(links), effort)

    def _probe(self, lists: InvertedLists, search: Search, effort: int, links: np.ndarray, span: Span) -> None:
        queries, own = search.queries(self.rows, span)
        links[slice(*span)] = lists.nearest(queries, lists.probes(queries, effort), search.k, own)

    def _effort(self, lists: InvertedLists, truth: Truth, most: int) -> int:
        """The fewest probes that visit enough of the sample's true neighbours, or find nearly all their classes."""
        search, homes = truth.search, np.searchsorted(self.bounds, link_rows(truth.links), side="right") - 1
        queries, large = self.rows[search.own[truth.sample]], len(self.rows) > samples.LARGE_GRAPH_ROWS
        for effort in _EFFORTS:
            if effort >= most:
                break
            covered = truth.covered(homes, probes := lists.probes(queries, effort))
            far_short = large and search.classes is None and covered < np.interp(effort, *_FAR_SHORT, left=0)
            if covered >= RECALL_GOAL or far_short:
                break
            if search.classes is not None and effort in _CLASS_EFFORTS:
                found = scan_probed(queries, lists.rows, lists.bounds, probes, search.k)
                if truth.class_recall(found) >= _CLASS_GOAL:
                    break
        return effort
