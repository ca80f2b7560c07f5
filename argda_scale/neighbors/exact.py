"""The `exact` back end: every query against every row, a block at a time."""

from functools import partial
from typing import ClassVar

import numpy as np

from argda_scale.execution.estimates import Sizing
from argda_scale.execution.tables import Table
from argda_scale.io.readers import Reader, Span
from argda_scale.neighbors.index import Search, Searcher, Truth
from argda_scale.neighbors.scan import scan_all
from argda_scale.settings import SearchSettings


class ExactIndex:
    reorders: ClassVar[bool] = False
    library_bytes: ClassVar[int] = 0

    def __init__(self, searcher: Searcher, rows: Reader, name: str) -> None:
        self.searcher, self.rows, self.order = searcher, rows, np.arange(len(rows), dtype=np.int32)

    def search(self, request: Search, truth: Truth, name: str) -> tuple[Table, None]:
        return self.links(request, name), None

    def links(self, request: Search, name: str) -> Table:
        runner, links = self.searcher.runner, self.searcher.store.table(name, (len(request.own), request.k), np.int64)
        spans = runner.spans(len(links), 4 * self.rows.shape[1] + 8 * request.k + 4)
        runner.map(partial(_search, self.rows, request, links), spans)
        return links

    @staticmethod
    def arranging_bytes(sizing: Sizing, name: str, dims: int) -> int:
        return 0

    @staticmethod
    def searching_bytes(sizing: Sizing, settings: SearchSettings, dims: int, queries: int, k: int) -> int:
        return sizing.tasks(4 * dims + 8 * k + 8, 4, queries)

    @staticmethod
    def compared_rows(n: int, dims: int) -> float:
        return 0.7 * n


def _search(rows: Reader, request: Search, links: Table, span: Span) -> None:
    queries, own = request.queries(rows, *span), request.own[slice(*span)]
    links.write(span[0], scan_all(queries, rows, (0, request.among), request.k, own))
