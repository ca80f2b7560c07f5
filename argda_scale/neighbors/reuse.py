"""What the IVF index carries from round to round: its arrangement, and a shortlist of near rows for each row.

After round 1 the embedding moves little. On the digits, a row's 15 nearest in round 1 hold 99% of its 8 nearest
in every later round, and ranking them again costs a tenth of a search. The shortlists are checked against exact
search in every round, and made anew when they fall short. Votes cross the shift, move more, and are always searched.
"""

import shutil
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from argda_scale.execution.estimates import Allocation
from argda_scale.execution.layout import Layout
from argda_scale.execution.store import Store
from argda_scale.execution.tables import DiskTable, Table
from argda_scale.io.readers import Reader, Span
from argda_scale.neighbors.index import RECALL_GOAL, Index, Search, Searcher, Truth
from argda_scale.neighbors.ivf import Arrangement, IvfIndex, arrange
from argda_scale.neighbors.links import link_rows
from argda_scale.neighbors.scan import scan_listed
from argda_scale.neighbors.search import backend, build_index
from argda_scale.settings import SearchSettings

_NAME = "shortlists"
_SHORTLIST_RECALL = 0.98  # leaves room for the rows to move


def shortlist_length(layout: Layout, settings: SearchSettings, graphs: int) -> int:
    """Near rows that each row keeps, in a fit that builds so many `graphs`. With few graphs, or an effort that is
    fixed or capped, none.
    """
    reuse = backend(settings, layout.n) is IvfIndex and settings.n_probes is None and graphs > 3
    reuse &= not layout.many_classes
    return min(2 * layout.n_neighbors - 1, layout.n - 1) * reuse


def shortlists_allocation(n: int, length: int) -> Allocation:
    return Allocation(_NAME, 4 * n * length, "solve", "propagate", priority=70, checkpointed=True)


class Reuse:
    """Its state decides later rounds' neighbours, so it is part of the checkpoint."""

    def __init__(self, store: Store, n: int, length: int, settled: bool = False) -> None:
        """Rounds that start from a `settled` embedding are too few to repay shortlists, and share only the lists."""
        self.store, self.shape, self.settled = store, (n, length), settled
        self.arrangement: Arrangement | None = None
        self.shortlists: Table | None = None
        self.made_in = 0  # the round of the shortlists

    def index(self, searcher: Searcher, rows: Reader, name: str) -> Index:
        keeps_lists = self.settled and backend(searcher.settings, len(rows)) is IvfIndex
        if not (keeps_lists or (searcher.draws.round and self.shape[1])):
            return build_index(searcher, rows, name)
        self.arrangement = self.arrangement or arrange(searcher, rows)
        if keeps_lists:
            return IvfIndex(searcher, rows, name, self.arrangement)
        return _ReusingIndex(searcher, rows, name, self)

    def _on_disk(self) -> DiskTable:
        folder = self.store.scratch.state_path(f"{_NAME}-{self.made_in}")
        return DiskTable(folder, self.shape, np.int32, self.store.plan.tile_rows)

    def renew(self, round: int) -> Table:
        """An unfilled table for this round's shortlists."""
        store, self.shortlists, self.made_in = self.store, None, round
        self.shortlists = (
            self._on_disk().create() if store.scratch.resumable else store.table(_NAME, self.shape, np.int32)
        )
        return self.shortlists

    def checkpoint(self) -> dict[str, Any]:
        return {**vars(self.arrangement), "made_in": self.made_in} if self.arrangement else {}

    def discard_old(self) -> None:
        """Delete the shortlists that the checkpoint no longer names."""
        if self.store.scratch.resumable:
            current = self._on_disk().folder
            for folder in set(current.parent.glob(f"{_NAME}-*")) - {current}:
                shutil.rmtree(folder)

    def restore(self, saved: dict[str, np.ndarray]) -> bool:
        """Take up a checkpoint, unless its shortlists are damaged."""
        if "made_in" in saved:
            self.made_in = int(saved["made_in"])
            if (shortlists := None if self.settled else self._on_disk()) is not None and not shortlists.intact():
                return False
            self.arrangement, self.shortlists = Arrangement(saved["order"], saved["bounds"]), shortlists
        return True


class _ReusingIndex(IvfIndex):
    def __init__(self, searcher: Searcher, rows: Reader, name: str, reuse: Reuse) -> None:
        super().__init__(searcher, rows, name, reuse.arrangement)
        self.reuse = reuse

    def search(self, request: Search, truth: Truth, name: str) -> tuple[Table, int]:
        runner, reuse, length = self.searcher.runner, self.reuse, self.reuse.shape[1]
        if request.among < len(self.rows):
            return super().search(request, truth, name)
        links = reuse.store.table(name, (len(request.own), request.k), np.int64)
        if (
            reuse.shortlists
            and truth.covered(link_rows(truth.links), reuse.shortlists.take(truth.sample)) >= RECALL_GOAL
        ):
            spans = runner.spans(len(links), 4 * self.rows.shape[1] + 8 * request.k + 12 * length + 8)
            runner.map(partial(_rank, self.rows, reuse.shortlists, links), spans)
            return links, 0
        keep = partial(_store_both, links, reuse.renew(self.searcher.draws.round or 0))
        return links, self.probe(replace(request, k=length), truth, _SHORTLIST_RECALL, keep)


def _store_both(links: Table, shortlists: Table, start: int, best: np.ndarray) -> None:
    links.write(start, best[:, : links.shape[1]])
    shortlists.write(start, link_rows(best))


def _rank(rows: Reader, shortlists: Reader, links: Table, span: Span) -> None:
    links.write(span[0], scan_listed(rows.read(*span), rows, shortlists.read(*span), links.shape[1]))
