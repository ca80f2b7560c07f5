"""Tables with a line for each labelled row, as CSV or Parquet, written a block at a time."""

from collections.abc import Collection, Iterator, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from argda_scale.domains import Coded
from argda_scale.execution.machine import release_freed_memory
from argda_scale.io.row_names import RowNames
from argda_scale.messages import fold

WRITING_BYTES = 30_000_000  # what a writer adds to the resident size
_BLOCK_ROWS, _BLOCK_BYTES = 2**15, 2**20
_FORMULA = r"^[=+\-@\t\r]"  # what a spreadsheet would run
_NUMBER = r"^[-+]?\d+\.?\d*([eE][-+]?\d+)?$"
_SPECIAL = r'[,;"\t\r\n]'  # semicolons and tabs separate cells in some locales


Columns = Mapping[str, Coded | np.ndarray]


def _as_cells(column: pa.Array) -> pa.Array:
    """An apostrophe before a formula makes a spreadsheet show it as text."""
    if pa.types.is_floating(column.type):
        return pa.array(column.to_numpy(zero_copy_only=False).astype(np.float64).round(4), from_pandas=True)
    if not pa.types.is_string(column.type):
        return column
    formula = pc.and_not(pc.match_substring_regex(column, _FORMULA), pc.match_substring_regex(column, _NUMBER))
    return pc.if_else(formula, pc.binary_join_element_wise("'", column, ""), column) if formula.true_count else column


class TableWriter:
    """Writes Parquet if the name says so, with every value as it is, and otherwise CSV."""

    def __init__(self, path: Path) -> None:
        self.is_parquet = path.suffix.lower() in (".parquet", ".pq", ".parq")
        self._file = open(path, "wb")  # noqa: SIM115
        self._library: Any = import_module("pyarrow.parquet") if self.is_parquet else None  # CSV need not wait for it
        self._parquet: Any = None

    def cells(self, column: Coded | np.ndarray, rows: slice) -> pa.Array:
        """Some rows of a column. NaN is an empty cell."""
        if not isinstance(column, Coded):
            return pa.array(column[rows], pa.float32(), from_pandas=True)
        typed = self.is_parquet and not column.is_text
        return pa.array(column.names if typed else column.texts).take(column.codes[rows])

    def write(self, columns: dict[str, pa.Array]) -> None:
        if self.is_parquet:
            table = pa.table(columns)
            # Statistics would hold two ids of each block until the end.
            self._parquet = self._parquet or self._library.ParquetWriter(
                self._file, table.schema, write_statistics=False
            )
            self._parquet.write_table(table)
            return
        if not self._file.tell():
            self._write_lines({name: pa.array([name]) for name in columns})
        self._write_lines(columns)

    def _write_lines(self, columns: dict[str, pa.Array]) -> None:
        cells = {name: _as_cells(column) for name, column in columns.items()}
        texts = (column for column in cells.values() if pa.types.is_string(column.type))
        # Arrow quotes all text or none, and most files need none.
        quoting = "needed" if any(pc.match_substring_regex(text, _SPECIAL).true_count for text in texts) else "none"
        csv.write_csv(pa.table(cells), self._file, csv.WriteOptions(include_header=False, quoting_style=quoting))

    def close(self) -> None:
        with self._file:
            if self._parquet:
                self._parquet.close()
        pa.default_memory_pool().release_unused()
        release_freed_memory()


class LabelWriter:
    """Writes a line for each row: its id or its number, and then the columns given."""

    def __init__(self, path: Path, names: RowNames) -> None:
        self._table, self._names, self._rows = TableWriter(path), names, 0
        self._ids: Iterator[pa.Array] | None = names.ids.blocks() if names.ids else None
        self._waiting = pa.array([], pa.string())

    def _next_names(self, most: int) -> pa.Array:
        """At least one, and no more than one stored block's."""
        if self._ids is None:
            return pa.array(self._names.numbers_at(np.arange(self._rows, self._rows + most)))
        while not len(self._waiting):
            self._waiting = next(self._ids)
        most = max(1, min(most, _BLOCK_BYTES * len(self._waiting) // max(1, self._waiting.nbytes)))
        taken, self._waiting = self._waiting[:most], self._waiting[most:]
        return taken

    def write(self, columns: Columns) -> None:
        """Append rows."""
        start, count = 0, len(next(iter(columns.values())))
        text = sum(column.longest for column in columns.values() if isinstance(column, Coded))
        step = max(1, min(_BLOCK_ROWS, _BLOCK_BYTES // max(1, text)))
        while start < count:
            names = self._next_names(min(step, count - start))
            rows = slice(start, start + len(names))
            cells = {name: self._table.cells(column, rows) for name, column in columns.items()}
            self._table.write({key_heading(self._names, columns): names} | cells)
            start, self._rows = rows.stop, self._rows + len(names)

    def close(self) -> None:
        self._table.close()


def key_heading(names: RowNames, others: Collection[str]) -> str:
    """The heading of the first column: that of the ids, unless another column has it."""
    if names.ids is None:
        return "row"
    return "id" if fold(names.ids.name) in others else names.ids.name
