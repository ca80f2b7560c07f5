"""Tables with a line for each labelled row, as CSV or Parquet, written a block at a time."""

import shutil
from collections.abc import Callable, Collection, Mapping
from contextlib import closing
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from argda_scale.domains import Coded
from argda_scale.execution.machine import release_freed_memory
from argda_scale.io.formats.base import PARQUET_SUFFIXES
from argda_scale.io.readers import Span, Vector, cut
from argda_scale.io.row_names import RowNames
from argda_scale.messages import fold

WRITING_BYTES = 30_000_000  # what a writer adds to the resident size
TASK_ROWS = 2**19
_BLOCK_ROWS, _BLOCK_BYTES = 2**15, 2**20
_FORMULA = r"^[=+\-@\t\r]"  # what a spreadsheet would run
_NUMBER = r"^[-+]?\d+\.?\d*([eE][-+]?\d+)?$"
_SPECIAL = r'[,;"\t\r\n]'  # semicolons and tabs separate cells in some locales

RowValues = Mapping[str, Coded | Vector | pa.Array]  # by the column's name
TaskMap = Callable[[Callable[[Span], Any], list[Span]], list[Any]]  # such as `Fit.map`


def in_turn(task: Callable[[Span], Any], spans: list[Span]) -> list[Any]:
    return list(map(task, spans))


def task_spans(rows: int, step: int) -> list[Span]:
    """The rows that each task writes: a whole number of steps."""
    return cut(0, rows, step * max(1, TASK_ROWS // step))


def _csv_cells(column: pa.Array) -> pa.Array:
    """A column as the text of its cells. A value that repeats, as labels and rounded numbers do, is formatted once."""
    if pa.types.is_floating(column.type):
        rounded = column.to_numpy(zero_copy_only=False).astype(np.float64).round(4)
        column = pa.array(rounded, from_pandas=True).dictionary_encode()
        return column.dictionary.cast(pa.string()).take(column.indices)
    if pa.types.is_dictionary(column.type):
        return _csv_cells(column.dictionary).take(column.indices)
    if not pa.types.is_string(column.type):
        return column.cast(pa.string())
    if (formula := pc.match_substring_regex(column, _FORMULA)).true_count:  # an apostrophe keeps it text
        formula = pc.and_not(formula, pc.match_substring_regex(column, _NUMBER))
        column = pc.if_else(formula, pc.binary_join_element_wise("'", column, ""), column)
    if (special := pc.match_substring_regex(column, _SPECIAL)).true_count:
        quoted = pc.binary_join_element_wise('"', pc.replace_substring(column, '"', '""'), '"', "")
        column = pc.if_else(special, quoted, column)
    return column


class TableWriter:
    """Writes Parquet if the name says so, with every value as it is, and otherwise CSV."""

    def __init__(self, path: Path, header: bool = True) -> None:
        self.is_parquet, self._header = path.suffix.lower() in PARQUET_SUFFIXES, header
        self._file = open(path, "wb")  # noqa: SIM115
        self._library: Any = import_module("pyarrow.parquet") if self.is_parquet else None  # CSV need not wait for it
        self._parquet: Any = None

    def write(self, columns: dict[str, pa.Array]) -> None:
        if self.is_parquet:
            repeating = [name for name, column in columns.items() if pa.types.is_dictionary(column.type)]
            table = pa.table(columns | {name: columns[name].dictionary_decode() for name in repeating})
            # Statistics would hold two ids of each block until the end.
            self._parquet = self._parquet or self._library.ParquetWriter(
                self._file, table.schema, write_statistics=False, use_dictionary=repeating
            )
            self._parquet.write_table(table)
            return
        if self._header and not self._file.tell():
            self._write_lines([pa.array([name]) for name in columns])
        self._write_lines(list(columns.values()))

    def _write_lines(self, columns: list[pa.Array]) -> None:
        """Arrow's CSV writer would format every number anew, and quote all text or none."""
        lines = pc.binary_join_element_wise(*map(_csv_cells, columns), ",", null_handling="replace")
        if len(lines):
            self._file.write(pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0].as_buffer())
            self._file.write(b"\n")

    def close(self) -> None:
        with self._file:
            if self._parquet:
                self._parquet.close()
        pa.default_memory_pool().release_unused()
        release_freed_memory()


class LabelWriter:
    """Writes a line for each row from `first` on: its id or its number, the columns given, and its place in a part."""

    def __init__(self, path: Path, names: RowNames, first: int = 0) -> None:
        self._table, self._names, self._next = TableWriter(path, header=not first), names, first
        self._next_ids = names.ids.cursor(first) if names.ids else None

    def write(self, columns: RowValues, span: Span | None = None) -> None:
        """Append all the rows of these columns, or a `span` of them."""
        names = self._names
        start, stop = span or (0, len(next(iter(columns.values()))))
        text = sum(getattr(column, "longest", 0) for column in (names.ids, *columns.values()))
        for first, last in cut(start, stop, max(1, min(_BLOCK_ROWS, _BLOCK_BYTES // max(1, text)))):
            numbers = names.numbers_in(self._next, self._next + last - first)
            key = self._next_ids(last - first) if self._next_ids else pa.array(numbers)
            key = names.ids.typed(key) if names.ids and self._table.is_parquet else key
            cells = {name: self._cells(column, slice(first, last)) for name, column in columns.items()}
            self._table.write({key_heading(names, columns): key} | cells | names.places_in_parts(numbers))
            self._next += last - first

    def close(self) -> None:
        self._table.close()

    def _cells(self, column: Coded | Vector | pa.Array, rows: slice) -> pa.Array:
        """These rows of a column as an Arrow array, with null for NaN."""
        if isinstance(column, Coded):
            names = column.names if self._table.is_parquet and not column.is_text else column.texts
            return pa.DictionaryArray.from_arrays(column.codes[rows], pa.array(names))
        return column[rows] if isinstance(column, pa.Array) else pa.array(column[rows], pa.float32(), from_pandas=True)


def write_labels(path: Path, names: RowNames, columns: RowValues, run: TaskMap = in_turn) -> None:
    """Each task formats a part of a CSV file, and the parts are then joined. A Parquet file has one writer."""
    path = path.absolute()
    spans = task_spans(names.count, _BLOCK_ROWS) if path.suffix == ".csv" else [(0, names.count)]
    parts = (run if len(spans) > 1 else in_turn)(partial(_write_part, path, names, columns), spans)
    with open(path, "ab") as whole:
        for part in parts[1:]:
            with open(part, "rb") as file:
                shutil.copyfileobj(file, whole, _BLOCK_BYTES)
            part.unlink()


def _write_part(path: Path, names: RowNames, columns: RowValues, span: Span) -> Path:
    part = path.with_name(f"{path.name}.{span[0]}") if span[0] else path
    with closing(LabelWriter(part, names, span[0])) as writer:
        writer.write(columns, span)
    return part


def key_heading(names: RowNames, others: Collection[str]) -> str:
    """The heading of the first column: that of the ids, unless another column has it."""
    if names.ids is None:
        return "row"
    return "id" if fold(names.ids.name) in others else names.ids.name
