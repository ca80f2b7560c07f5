"""The exact search, which is the base class of the back ends and the measure that the others are held to."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from argda_scale.execution.executors import Runner
from argda_scale.execution.samples import Draws
from argda_scale.io.readers import Reader, Span
from argda_scale.neighbors.links import link_rows, link_values
from argda_scale.neighbors.scan import scan_all

RECALL_GOAL = 0.95
_RECALL_QUERIES, _EXACT_QUERIES = 256, 4_096  # in the sample that measures recall, and in one task


@dataclass(frozen=True)
class Search:
    """Find the `k` nearest of the first `among` rows for each of the rows `own`, other than itself."""

    own: np.ndarray  # ascending, int32
    among: int
    k: int
    negligible: float  # squared distances up to this count as ties
    classes: np.ndarray | None = None  # of those rows, if one of the same class is as good as the true neighbour

    def queries(self, rows: np.ndarray, span: Span) -> tuple[np.ndarray, np.ndarray]:
        """The rows of a span of the queries, and their numbers."""
        own = self.own[slice(*span)]
        return rows[own[0] : own[-1] + 1] if own[-1] - own[0] + 1 == len(own) else rows[own], own


class Neighbors(NamedTuple):
    links: np.ndarray  # queries × k; see `links.py`
    recall: float
    n_probes: int | None = None


@dataclass(frozen=True)
class Truth:
    """The exact neighbours of a sample of a search's queries."""

    search: Search
    sample: np.ndarray  # places in `search.own`
    links: np.ndarray

    def covered(self, homes: np.ndarray, visited: np.ndarray) -> float:
        """The share of true neighbours whose entry in `homes` is among those that their query has `visited`."""
        copies = link_values(self.links) <= self.search.negligible  # any other copy is as good
        return float(np.mean(copies | (homes[:, :, None] == visited[:, None, :]).any(axis=2)))

    def recall(self, found: np.ndarray) -> float:
        """The share of slots filled with a row as near as the true k-th. Ties may go either way."""
        links = found[self.sample]
        reach = link_values(self.links)[:, -1:].astype(np.float64) * (1 + 1e-5) + self.search.negligible
        recall = float(np.mean((link_rows(links) >= 0) & (link_values(links) <= reach)))
        return max(recall, self.class_recall(links))

    def class_recall(self, links: np.ndarray) -> float:
        """The share of the true neighbours' classes that the sample's `links` have as often. 0 without classes."""
        if (classes := self.search.classes) is None:
            return 0.0
        true, found = classes[link_rows(self.links)], classes[link_rows(links)]
        found[link_rows(links) < 0] = -1
        wanted, met = ((true[:, :, None] == each[:, None, :]).sum(axis=2) for each in (true, found))
        return float(np.mean(np.minimum(met / wanted, 1)))


class Index:
    """Rows in RAM, arranged for search. All row numbers refer to this arrangement, which keeps the source first."""

    def __init__(self, runner: Runner, draws: Draws, rows: Reader, order: np.ndarray | None = None) -> None:
        """`order` holds the row at each place."""
        self.runner, self.draws = runner, draws
        self.order = np.arange(len(rows), dtype=np.int32) if order is None else order
        self.rows, places = np.empty(rows.shape, np.float32), invert(self.order)

        def scatter(span: Span) -> None:
            for first, block in rows.blocks(*span, runner.tile):
                self.rows[places[first : first + len(block)]] = block

        runner.map(scatter, runner.parts(len(rows)))

    def find(self, search: Search) -> Neighbors:
        return Neighbors(self._exact(search), 1.0)

    def _exact(self, search: Search) -> np.ndarray:
        spans = self.runner.spans(len(search.own), _EXACT_QUERIES)
        return np.concatenate(self.runner.map(partial(self._scan, search), spans))

    def _scan(self, search: Search, span: Span) -> np.ndarray:
        queries, own = search.queries(self.rows, span)
        return scan_all(queries, self.rows[: search.among], search.k, own)

    def _truth(self, search: Search) -> Truth:
        sample = self.draws.sample("recall of links", len(search.own), _RECALL_QUERIES)
        return Truth(search, sample, self._exact(Search(search.own[sample], search.among, search.k, 0)))


def invert(permutation: np.ndarray) -> np.ndarray:
    inverse = np.empty_like(permutation)
    inverse[permutation] = np.arange(len(permutation), dtype=permutation.dtype)
    return inverse
