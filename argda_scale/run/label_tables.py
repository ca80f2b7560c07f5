"""Tables with a line for each labelled row, as CSV or Parquet, written a block at a time."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

from argda_scale.files.ids import Ids

WRITING_BYTES = 30_000_000  # what a writer adds to the resident size
_BLOCK_ROWS, _BLOCK_BYTES = 2**15, 2**21
_FORMULA = r"^[=+\-@\t\r]"  # what a spreadsheet would run
_NUMBER = r"^[-+]?\d+\.?\d*([eE][-+]?\d+)?$"
_SPECIAL = r'[,;"\t\r\n]'  # semicolons and tabs separate cells in some locales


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
        self._parquet: parquet.ParquetWriter | None = None

    def write(self, columns: dict[str, pa.Array]) -> None:
        if self.is_parquet:
            table = pa.table(columns)
            self._parquet = self._parquet or parquet.ParquetWriter(self._file, table.schema)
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


def ids_at(ids: Ids, rows: np.ndarray) -> list[str]:
    """The ids of a few rows."""
    found: dict[int, str] = {}
    first = 0
    for block in ids.blocks():
        found |= {
            row: block[row - first].as_py() for row in rows[(first <= rows) & (rows < first + len(block))].tolist()
        }
        first += len(block)
    return [found[row] for row in rows.tolist()]


class LabelWriter:
    """Writes lines of id (or row number), label and confidence."""

    def __init__(self, path: Path, classes: np.ndarray, ids: Ids | None) -> None:
        self._table, self._rows = TableWriter(path), 0
        names = [str(name) for name in classes.tolist()]
        self._names = pa.array(classes if self._table.is_parquet and classes.dtype.kind in "biuf" else names)
        self._step = max(1, min(_BLOCK_ROWS, _BLOCK_BYTES // max(1, *(len(name.encode()) for name in names))))
        self._ids: Iterator[pa.Array] | None = None if ids is None else ids.blocks()
        self._waiting = pa.array([], pa.string())
        self._id_name = "row" if ids is None else ids.name

    def _next_ids(self, most: int) -> pa.Array:
        """At least one, and no more than one stored block's."""
        if self._ids is None:
            return pa.array(np.arange(self._rows, self._rows + most))
        while not len(self._waiting):
            self._waiting = next(self._ids)
        most = max(1, min(most, _BLOCK_BYTES * len(self._waiting) // max(1, self._waiting.nbytes)))
        taken, self._waiting = self._waiting[:most], self._waiting[most:]
        return taken

    def write(self, labels: np.ndarray, confidence: np.ndarray) -> None:
        """Append rows, given as indices into the classes."""
        start = 0
        while start < len(labels):
            ids = self._next_ids(min(self._step, len(labels) - start))
            rows = slice(start, start + len(ids))
            columns = {"label": self._names.take(labels[rows]), "confidence": pa.array(confidence[rows], pa.float32())}
            self._table.write({"id" if self._id_name in columns else self._id_name: ids} | columns)
            start, self._rows = rows.stop, self._rows + len(ids)

    def close(self) -> None:
        self._table.close()
