"""Where a stage's large arrays go, RAM or scratch, as the plan says; and copies there, reordered or for workers."""

import math
import shutil
import weakref
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from argda_scale.execution.estimates import SMALL_TABLE_BYTES
from argda_scale.execution.plan import Plan
from argda_scale.execution.runner import Runner
from argda_scale.execution.scratch import Scratch
from argda_scale.execution.tables import DiskTable, RamTable, Shelf, Table
from argda_scale.io.readers import Block, Reader, Span


@dataclass(frozen=True)
class Store:
    plan: Plan
    scratch: Scratch

    def table(self, name: str, shape: tuple[int, ...], dtype: Any = np.float32, tile: int = 0) -> Table:
        """An unfilled table, whose scratch goes when it does.

        A table that the plan does not name, since its size is not known beforehand, spills unless small.
        """
        plan, small = self.plan, math.prod(shape) * np.dtype(dtype).itemsize <= SMALL_TABLE_BYTES
        if name in plan.resident or (name not in plan.spilled and small and not plan.cluster):
            return RamTable(np.empty(shape, dtype))
        table = DiskTable(self.scratch.new_folder(name), shape, dtype, tile or plan.tile_rows).create()
        weakref.finalize(table, shutil.rmtree, table.folder, ignore_errors=True)
        return table

    def shelf(self, name: str) -> Shelf:
        """Like `table`, for arrays of unknown lengths."""
        if name in self.plan.resident:
            return Shelf(None)
        folder = self.scratch.new_folder(name)
        shelf = Shelf(folder)
        weakref.finalize(shelf, shutil.rmtree, folder, ignore_errors=True)
        return shelf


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


class _SparseCopy(Reader):
    """A CSR matrix as its row offsets, and the columns and values of each block of `chunk_rows` rows."""

    portable = True

    def __init__(self, store: Store, reader: Reader, step: int) -> None:
        self.shape, self.dtype, self.nnz = reader.shape, reader.dtype, reader.nnz
        self.chunk_rows, self.shelf = step, store.shelf("input")
        self.pieces: list[list[Table]] = [
            [self.shelf.put(array) for array in (block.data, block.indices, block.indptr)]
            for _, block in reader.blocks(step=self.chunk_rows)
        ]

    def read(self, start: int, stop: int) -> Block:
        blocks = [sparse.csr_array((0, self.shape[1]), dtype=self.dtype)]
        first = start // self.chunk_rows
        for piece in self.pieces[first : -(-stop // self.chunk_rows)]:
            values, columns, offsets = (table.read(0, len(table)) for table in piece)
            blocks.append(sparse.csr_array((values, columns, offsets), (len(offsets) - 1, self.shape[1])))
        skipped = first * self.chunk_rows
        return sparse.vstack(blocks, format="csr")[start - skipped : stop - skipped]


def reachable(store: Store, reader: Reader, step: int) -> Reader:
    """The reader itself if every task can read it, or else a copy in scratch."""
    if reader.portable or not store.plan.cluster:
        return reader
    copy: Reader
    if reader.nnz is not None:
        copy = _SparseCopy(store, reader, step)
    else:
        copy = table = store.table("input", reader.shape, np.dtype(reader.dtype.name), step)
        for first, block in reader.blocks(step=step):
            table.write(first, block)
    copy.name = reader.name
    return copy
