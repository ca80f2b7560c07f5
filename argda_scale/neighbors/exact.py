"""The `exact` back end: every query against every row, a block at a time."""

from functools import partial

import numpy as np

from argda_scale.blocks.layout import Span
from argda_scale.blocks.readers import Reader
from argda_scale.blocks.tables import Table
from argda_scale.blocks.workspace import Workspace
from argda_scale.neighbors.index import Search, Truth
from argda_scale.neighbors.scan import scan_all


class ExactIndex:
    def __init__(self, work: Workspace, rows: Reader, name: str) -> None:
        self.work, self.rows, self.order = work, rows, np.arange(len(rows), dtype=np.int32)

    def search(self, request: Search, truth: Truth, name: str) -> tuple[Table, None]:
        links = self.work.table(name, (len(request.own), request.k), np.int64)
        spans = self.work.spans(len(links), 4 * self.rows.shape[1] + 8 * request.k + 4)
        self.work.map(partial(_search, self.rows, request, links), spans)
        return links, None


def _search(rows: Reader, request: Search, links: Table, span: Span) -> None:
    queries, own = request.queries(rows, *span), request.own[slice(*span)]
    links.write(span[0], scan_all(queries, rows, (0, request.among), request.k, own))
