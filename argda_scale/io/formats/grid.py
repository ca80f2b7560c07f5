"""Tables whose cells arrive as text, in rows: CSV files and sheets.

A block's cells lie end to end in one Arrow array, so a value costs the same however wide the table is.
"""

import re
from abc import abstractmethod
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from argda_scale.errors import InputError
from argda_scale.io.formats.arrow_cells import CellCoder
from argda_scale.io.formats.header import Head
from argda_scale.io.formats.raw_table import numbers_only
from argda_scale.io.formats.table_file import Batch, TableFile
from argda_scale.io.staging import Staging, read_texts
from argda_scale.messages import counted, warn

_SUMMARY = re.compile(r"((grand|sub) ?)?totals?:?|sum:?", re.I)


@dataclass(frozen=True)
class Lines:
    """Some rows, each with the number of the line that it starts on."""

    numbers: np.ndarray
    starts: np.ndarray  # among `cells`
    widths: np.ndarray
    cells: pa.Array

    @classmethod
    def of(cls, numbers: np.ndarray, rows: pa.ListArray) -> "Lines":
        edges = rows.offsets.to_numpy().astype(np.int64)
        return cls(numbers, edges[:-1], np.diff(edges), rows.values)

    def where(self, rows: np.ndarray) -> "Lines":
        return Lines(self.numbers[rows], self.starts[rows], self.widths[rows], self.cells)

    def columns(self, at: np.ndarray) -> pa.Array:
        """The cells of these columns, row after row. Those that a short row lacks are null."""
        lacking = (at >= self.widths[:, None]).ravel() if at.max() >= self.widths.min() else None
        return self.cells.take(pa.array((self.starts[:, None] + at).ravel(), mask=lacking))


class Grid(TableFile):
    """Its cells are copied as float64."""

    typed = False
    line = "line"  # what the user calls one
    ends_with_rows = True  # so that empty cells below the last filled row may be a row too

    def __init__(self, path: str, staging: Staging, head: Head) -> None:
        self.head, self.has_header = head, head.header is not None
        header = head.header or [str(at + 1) for at in range(len(head.kinds))]
        super().__init__(path, staging, [name or f"(column {at + 1})" for at, name in enumerate(header)], head.kinds)
        self.coder = CellCoder(head.decimal)
        if head.title_lines:
            warn(f"{path}: the table starts on {self.line} {head.title_lines + 1}; what is above it was skipped.")

    @abstractmethod
    def lines(self) -> Iterator[Lines]:
        """Everything below the header."""

    def version(self) -> object:
        return super().version(), self.head

    def _rows(self, features: list[int], notes: list[str]) -> Iterator[Lines]:
        """The lines that are rows of the table."""
        width, needed = len(self.names), max(features, default=-1) + 1
        first_skipped = skipped = last_row = 0
        for lines in self.lines():
            filled = np.r_[0, np.cumsum(pc.binary_length(pc.utf8_ltrim_whitespace(lines.cells)).to_numpy() > 0)]
            stops = lines.starts + lines.widths
            if len(long := np.flatnonzero(filled[stops] > filled[np.minimum(stops, lines.starts + width)])):
                raise InputError(
                    f"{self.path}, {self.line} {lines.numbers[long[0]]} has more cells than the table's "
                    f"{counted(width, 'column')}; name every column, and put quotes around cells that contain "
                    "the separator."
                )
            if features or width > 1:  # in a lone column of labels, a blank line is a missing one
                blank = filled[stops] == filled[lines.starts]
                if len(empty := lines.numbers[blank & ((lines.widths > 1) | (width == 1))]):
                    first_skipped, skipped = first_skipped or empty[0], skipped + len(empty)
                lines = lines.where(~blank)
            if len(short := np.flatnonzero(lines.widths < needed)):  # nothing says which of its cells was lost
                raise InputError(
                    f"{self.path}, {self.line} {lines.numbers[short[0]]} has {lines.widths[short[0]]} of the table's "
                    f"{width} cells; complete it, with an empty cell for each gap, or delete it if it is a note."
                )
            if len(lines.numbers):
                last_row = lines.numbers[-1]
                yield lines
        if skipped and (self.ends_with_rows or first_skipped < last_row):
            notes.append(
                f"{self.path}: {self.line} {first_skipped}{f' (like {skipped - 1:,} more)' * (skipped > 1)} has only "
                "empty cells, so it is skipped and not counted as a row."
            )

    def batches(self, features: list[int], along: Collection[str], notes: list[str]) -> Iterator[Batch]:
        at, sums, last = np.array(features, int), np.zeros(len(features)), None
        numeric = np.array([self.kinds[each] == "numbers" for each in features], bool)
        for last in self._rows(features, notes):
            block = np.empty((len(last.numbers), len(at)))
            for group, code in ((numeric, self.coder.numbers), (~numeric, self.coder)):
                if group.any():
                    cells = code(last.columns(at[group]))
                    block[:, slice(None) if group.all() else group] = cells.reshape(len(block), -1)
            sums += np.nansum(numbers_only(block), axis=0)
            yield block, {name: self._column(last, name) for name in along}
        if last and (np.isclose(2 * numbers_only(block[-1]), sums, rtol=1e-3) & (sums != 0)).any():
            where, cells = f"{self.path}, {self.line} {last.numbers[-1]}", last.cells[last.starts[-1] :]
            if any(_SUMMARY.fullmatch(cell.strip()) for cell in cells[: last.widths[-1]].to_pylist()):
                raise InputError(f"{where} is a row of totals, not a sample; delete it.")

    def vector(self, name: str) -> Iterator[np.ndarray]:
        afresh = (texts[name] for _, texts in self.batches([], [name], []))
        for block in read_texts(self.copy.files[0], name) if name in self.copied else afresh:
            yield block.to_numpy(zero_copy_only=False)

    def _column(self, lines: Lines, name: str) -> pa.Array:
        texts = lines.columns(np.array([self.names.index(name)]))
        return pc.utf8_trim_whitespace(texts) if self.head.padded else texts

    def locate(self, row: int, column: int) -> tuple[str, str]:
        for lines in self._rows([column], []):
            if row < len(lines.numbers):
                break
            row -= len(lines.numbers)
        text = lines.columns(np.array([column]))[row].as_py() or ""
        return f"{self.path}, {self.line} {lines.numbers[row]}", text.strip()
