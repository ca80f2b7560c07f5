"""What `cells` carries from round to round: its arrangement, and a shortlist of near rows for each row.

After round 1 the embedding moves little. On the digits, a row's 15 nearest in round 1 hold 99% of its 8 nearest
in every later round, and ranking them again costs a tenth of a search. The shortlists are checked against exact
search in every round, and made anew when they fall short. Votes cross the shift, move more, and are always searched.
"""

import shutil
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from argda_scale.blocks.layout import Span
from argda_scale.blocks.readers import Reader
from argda_scale.blocks.tables import DiskTable, Table
from argda_scale.blocks.workspace import Workspace
from argda_scale.neighbors.cells import Arrangement, CellIndex, arrange
from argda_scale.neighbors.index import RECALL_GOAL, Index, Search, Truth
from argda_scale.neighbors.links import link_rows
from argda_scale.neighbors.scan import scan_listed

_NAME = "shortlists"
_SHORTLIST_RECALL = 0.98  # leaves room for the rows to move


class Reuse:
    """Its state decides later rounds' neighbours, so it is part of the checkpoint."""

    def __init__(self, work: Workspace) -> None:
        self.work = work
        self.arrangement: Arrangement | None = None
        self.shortlists: Table | None = None
        self.made_in = 0  # the round of the shortlists

    def index(self, rows: Reader, name: str) -> Index:
        self.arrangement = self.arrangement or arrange(self.work, rows)
        return _ReusingIndex(self, rows, name)

    def _on_disk(self) -> DiskTable:
        layout, folder = self.work.layout, self.work.scratch.state_path(f"{_NAME}-{self.made_in}")
        return DiskTable(folder, (layout.n, layout.shortlist), np.int32, layout.tile)

    def renew(self) -> Table:
        """An unfilled table for this round's shortlists."""
        work, self.shortlists, self.made_in = self.work, None, self.work.round or 0
        shape = (work.layout.n, work.layout.shortlist)
        self.shortlists = self._on_disk().create() if work.scratch.resumable else work.table(_NAME, shape, np.int32)
        return self.shortlists

    def checkpoint(self) -> dict[str, Any]:
        return {**vars(self.arrangement), "made_in": self.made_in} if self.arrangement else {}

    def discard_old(self) -> None:
        """Delete the shortlists that the checkpoint no longer names."""
        if self.work.scratch.resumable:
            current = self._on_disk().folder
            for folder in set(current.parent.glob(f"{_NAME}-*")) - {current}:
                shutil.rmtree(folder)

    def restore(self, saved: dict[str, np.ndarray]) -> bool:
        """Take up a checkpoint, unless its shortlists are damaged."""
        if "made_in" in saved:
            self.made_in = int(saved["made_in"])
            if not (shortlists := self._on_disk()).intact():
                return False
            self.arrangement, self.shortlists = Arrangement(saved["order"], saved["bounds"]), shortlists
        return True


class _ReusingIndex(CellIndex):
    def __init__(self, reuse: Reuse, rows: Reader, name: str) -> None:
        super().__init__(reuse.work, rows, name, reuse.arrangement)
        self.reuse = reuse

    def search(self, request: Search, truth: Truth, name: str) -> tuple[Table, int]:
        work, reuse = self.work, self.reuse
        if request.among < work.layout.n:
            return super().search(request, truth, name)
        links = work.table(name, (len(request.own), request.k), np.int64)
        if (
            reuse.shortlists
            and truth.covered(link_rows(truth.links), reuse.shortlists.take(truth.sample)) >= RECALL_GOAL
        ):
            spans = work.spans(len(links), 4 * self.rows.shape[1] + 8 * request.k + 12 * work.layout.shortlist + 8)
            work.map(partial(_rank, self.rows, reuse.shortlists, links), spans)
            return links, 0
        store = partial(_store_both, links, reuse.renew())
        return links, self.probe(replace(request, k=work.layout.shortlist), truth, _SHORTLIST_RECALL, store)


def _store_both(links: Table, shortlists: Table, start: int, best: np.ndarray) -> None:
    links.write(start, best[:, : links.shape[1]])
    shortlists.write(start, link_rows(best))


def _rank(rows: Reader, shortlists: Reader, links: Table, span: Span) -> None:
    links.write(span[0], scan_listed(rows.read(*span), rows, shortlists.read(*span), links.shape[1]))
