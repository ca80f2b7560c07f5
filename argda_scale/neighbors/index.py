"""The interface of a search back end, and the measure that all of them are held to."""

from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np

from argda_scale.execution.estimates import Sizing
from argda_scale.execution.runner import Runner
from argda_scale.execution.samples import Draws
from argda_scale.execution.store import Store
from argda_scale.execution.tables import Table
from argda_scale.io.readers import Reader, Span
from argda_scale.neighbors.links import link_rows, link_values
from argda_scale.settings import SearchSettings

RECALL_GOAL, MAX_PROBES = 0.95, 128
# Among the source and among all rows. Thousands of classes leave no few dimensions for lists to follow, and the
# goal can then cost nearly an exact search.
MANY_CLASS_PROBES = 40, 16


@dataclass(frozen=True)
class Search:
    """Find the `k` nearest of the first `among` rows for each of the rows `own`, other than itself."""

    own: np.ndarray  # ascending, int32
    among: int
    k: int
    classes: np.ndarray | None = None  # of those rows, if one of the same class is as good as the true neighbour

    def queries(self, rows: Reader, start: int, stop: int) -> np.ndarray:
        first, last = int(self.own[start]), int(self.own[stop - 1]) + 1
        return rows.read(first, last) if last - first == stop - start else rows.take(self.own[start:stop])


@dataclass(frozen=True)
class Truth:
    """The exact neighbours of a sample of a request's queries."""

    sample: np.ndarray
    queries: np.ndarray
    links: np.ndarray
    negligible: float
    classes: np.ndarray | None

    def covered(self, homes: np.ndarray, visited: np.ndarray) -> float:
        """The share of true neighbours whose entry in `homes` is among those that their query has `visited`."""
        copies = link_values(self.links) <= self.negligible  # any other copy is as good
        return float(np.mean(copies | (homes[:, :, None] == visited[:, None, :]).any(axis=2)))

    def recall(self, found: Reader) -> float:
        """The share of slots filled with a row as near as the true k-th. Ties may go either way."""
        links = found.take(self.sample)
        reach = link_values(self.links)[:, -1:].astype(np.float64) * (1 + 1e-5) + self.negligible
        recall = float(np.mean((link_rows(links) >= 0) & (link_values(links) <= reach)))
        return max(recall, self.class_recall(links))

    def class_recall(self, links: np.ndarray) -> float:
        """The share of the true neighbours' classes that the sample's `links` have as often. 0 without classes."""
        if self.classes is None:
            return 0.0
        true, found = self.classes[link_rows(self.links)], self.classes[link_rows(links)]
        found[link_rows(links) < 0] = -1
        wanted, met = ((true[:, :, None] == each[:, None, :]).sum(axis=2) for each in (true, found))
        return float(np.mean(np.minimum(met / wanted, 1)))


@dataclass(frozen=True)
class Searcher:
    """What a back end works with."""

    runner: Runner
    store: Store
    draws: Draws
    sides: list[Span]  # an arrangement keeps each row within its side
    settings: SearchSettings
    most_probes: tuple[int, int] = (MAX_PROBES, MAX_PROBES)


class Index(Protocol):
    """Rows arranged for search. All row numbers refer to this arrangement."""

    searcher: Searcher
    rows: Reader
    order: np.ndarray  # the input row at each place, int32
    reorders: ClassVar[bool]  # whether `rows` is a table of its own
    library_bytes: ClassVar[int]  # what loading the back end adds for good

    def __init__(self, searcher: Searcher, rows: Reader, name: str) -> None:
        """A back end that reorders the rows does so in a table called `name`."""

    def search(self, request: Search, truth: Truth, name: str) -> tuple[Table, int | None]:
        """The links, in a table called `name`, and the lists probed if the back end has lists."""

    @staticmethod
    def arranging_bytes(sizing: Sizing, name: str, dims: int) -> int: ...

    @staticmethod
    def searching_bytes(sizing: Sizing, settings: SearchSettings, dims: int, queries: int, k: int) -> int: ...

    @staticmethod
    def compared_rows(n: int, dims: int) -> float:
        """Roughly how many rows a query is compared with."""
