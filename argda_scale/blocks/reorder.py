"""Put the rows of a table in another order, reading it only in sequence."""

from functools import partial

import numpy as np

from argda_scale.basics.spans import Span
from argda_scale.blocks.readers import Reader
from argda_scale.blocks.runner import Runner
from argda_scale.blocks.store import Store
from argda_scale.blocks.tables import Table


def reorder(runner: Runner, store: Store, name: str, rows: Reader, position: np.ndarray) -> Table:
    """A table whose row `position[i]` is row `i`. Each task fills a span, and scans `rows` once for it."""
    table = store.table(name, rows.shape, rows.dtype)
    spans = runner.spans(len(rows), rows.row_values * rows.dtype.itemsize, per_slot=1)
    runner.map(partial(_fill, rows, position, table, runner.tile), spans)
    return table


def invert(permutation: np.ndarray) -> np.ndarray:
    inverse = np.empty_like(permutation)
    inverse[permutation] = np.arange(len(permutation), dtype=permutation.dtype)
    return inverse


def _fill(rows: Reader, position: np.ndarray, table: Table, tile: int, span: Span) -> None:
    start, stop = span
    with table.filling(start, stop) as filled:
        for first in range(0, len(rows), tile):
            places = position[first : first + tile]
            landing = np.flatnonzero((places >= start) & (places < stop))
            if len(landing):
                filled[places[landing] - start] = rows.take(first + landing, tile)
