"""Any cell of a table as one float64: its number, NaN for a gap, or a token that stands for its text.

A token lies far above every usable number. Its exponent gives the kind of text, and its mantissa a checksum of the
text. So a table is a plain matrix before anything is known of its columns, and two tables agree without a dictionary.
"""

import copy
import math
import re
import zlib
from collections.abc import Callable, Collection, Mapping, Sequence
from enum import IntEnum
from typing import Any, Self

import numpy as np

from argda_scale.errors import InputError
from argda_scale.io import sparse
from argda_scale.io.readers import Block, Reader, RowSubset, Vector, View

LARGEST = 1e150  # squares of larger numbers overflow
MISSING = frozenset({"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None", "?"})
_DAY = r"\d{1,2}(st|nd|rd|th)?"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DATE_LIKE = (
    rf"(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d|\d{{4}})|{_DAY}[- ]{_MONTH}[-, ]+\d{{2,4}}"
    rf"|{_MONTH} {_DAY},? \d{{4}})([T, ]+\d\d?:\d\d.*)?|\d\d?:\d\d:\d\d(\.\d+)?"
)
# Wider than what can be read: 1,234 and $5 make a column numeric, and are then refused by line.
NUMBER_LIKE = (
    r"[-+−(]?[$€£]?\s?([.,]?\d[\d.,'’\s" + "\u00a0\u202f" + r"]*(e[-+]?\d+)?\s?[-%$€£)]?|inf(inity)?|true|false)"
)
NOTHING_LIKE = r"none|nil|null|missing|unknown|n\.?/?[ad]\.?|[-–—.]+"
_EXPONENT, _CASE_BITS = 1000, 20
_SHORT = 2  # letters in a code, such as a genotype, whose case may matter


class Text(IntEnum):
    WORD = 0
    DATE = 1
    ODD_NUMBER = 2  # such as $5 or 1,234
    NOTHING = 3  # such as None or a dash: a gap among numbers, and a level among words


def token(text: str, kind: Text, end: str = "") -> float:
    """The float that stands for a text.

    Its high bits are equal for "Never married" and "never_married.". Its low bits tell Aa from aa, and long texts by
    their `end`.
    """
    loose = "".join(text.casefold().replace("_", "").split()).rstrip(".") or text
    exact = text if len(loose) <= _SHORT else loose + end.casefold()
    mantissa = zlib.crc32(loose.encode()) << _CASE_BITS | zlib.crc32(exact.encode()) % 2**_CASE_BITS
    return math.ldexp(1 + mantissa / 2**52, _EXPONENT + kind)


def is_text(cells: np.ndarray, kind: Text | None = None) -> np.ndarray:
    low, high = (0, len(Text)) if kind is None else (kind, kind + 1)
    return (cells >= np.float64(2.0 ** (_EXPONENT + low))) & (cells < np.float64(2.0 ** (_EXPONENT + high)))


def caseless(cells: np.ndarray) -> np.ndarray:
    """Tokens that are equal where their texts differ only in letter case."""
    return np.where(is_text(cells), (cells.view(np.int64) & -(2**_CASE_BITS)).view(np.float64), cells)


def numbers_only(cells: np.ndarray) -> np.ndarray:
    """A copy with NaN wherever there is no usable number."""
    return np.where(np.abs(cells) < LARGEST, cells, np.nan)


class _ColumnSubset(View):
    """Some columns of another reader, as dense float64."""

    def __init__(self, base: Reader, at: list[int]) -> None:
        super().__init__(base, (len(base), len(at)), np.float64)
        self.at = slice(None) if at == list(range(base.shape[1])) else np.array(at, int)
        self.step = max(base.chunk_rows, 2**19 // base.shape[1])
        self.decode_bytes += 16 * self.step * base.shape[1]

    def read(self, start: int, stop: int) -> Block:
        block = np.empty((stop - start, self.shape[1]))
        for first, part in self.base.blocks(start, stop, self.step):
            block[first - start :][: part.shape[0]] = (part.toarray() if sparse.issparse(part) else part)[:, self.at]
        return block


class RawTable(Reader):
    """A table's cells as numbers, gaps and tokens. It is encoded before the engine gets it."""

    chosen = False  # whether the user named its columns as the features
    # If its file is read in place, so that a pass costs a decoding: the nulls that the file states for each column.
    nulls: np.ndarray | None = None
    headings: Sequence[str] | None = None  # what the user calls the columns, if they have no names
    # (row, column) -> where the user finds that cell, and its text, if not by the row's number
    finder: Callable[[int, int], tuple[str, str]] | None = None

    def __init__(
        self, cells: Reader, spellings: Mapping[float, str] | None = None, categorical: Collection[int] = ()
    ) -> None:
        self.cells, self.shape, self.dtype = cells, cells.shape, cells.dtype
        self.name, self.columns, self.chunk_rows = cells.name, cells.columns, cells.chunk_rows
        self.spellings = {} if spellings is None else spellings
        self.categorical = categorical  # columns whose type says that their numbers are levels
        self._whole: tuple[RawTable, Vector] | None = None  # the table that these are rows of

    @property
    def names(self) -> list[str]:
        return list(self.columns or self.headings or map(str, range(self.shape[1])))

    def read(self, start: int, stop: int) -> Block:
        return self.cells.read(start, stop)

    def only(self, at: list[int]) -> Reader:
        """These columns, without reading the others if that can be avoided."""
        if self._whole:
            return RowSubset(self._whole[0].only(at), self._whole[1])
        cells: Any = self.cells
        return cells.only(at) if hasattr(cells, "only") else _ColumnSubset(cells, at)

    def subset(self, rows: Vector) -> Self:
        part = copy.copy(self)
        part.cells, part._whole = RowSubset(self.cells, rows), (self, rows)
        part.shape, part.nulls = part.cells.shape, None if self.nulls is None else 0 * self.nulls
        return part

    def spell(self, cell: float) -> str:
        if not is_text(np.array(cell)):
            return f"{cell:.15g}"
        return self.spellings.get(cell) or f"text {cell.hex()[4:12]}"

    def locate(self, row: int, column: int) -> tuple[str, str]:
        """The place of a cell, for a message, and its text."""
        if self._whole:
            return self._whole[0].locate(int(self._whole[1][row : row + 1][0]), column)
        if self.finder:
            return self.finder(row, column)
        return f"{self.name}, row {row}", self.spell(float(self.only([column]).read(row, row + 1)[0, 0]))


def rows_of(matrix: Reader, rows: Vector, name: str) -> Reader:
    """Some rows of a matrix. Those of a table are still a table."""
    part = matrix.subset(rows) if isinstance(matrix, RawTable) else RowSubset(matrix, rows)
    part.name = name
    return part


def plain_numbers(rows: Reader) -> Reader:
    """A table's cells as a plain matrix. A gap or a text is refused."""
    if not isinstance(rows, RawTable):
        return rows
    for first, block in rows.blocks():
        if (bad := ~(np.abs(block) < np.float64(LARGEST))).any():
            row, column = np.argwhere(bad)[0].tolist()
            raise bad_cell(*rows.locate(first + row, column), rows.names[column])
    plain = copy.copy(rows.cells)
    plain.name, plain.columns = rows.name, rows.columns
    return plain


def bad_cell(place: str, text: str, column: str) -> InputError:
    remedy = "correct it"
    if re.fullmatch(r"[-+\d\s.,'’]*\d[,.'’\s]\d+\s*", text):
        remedy = "remove thousands separators or name the decimal mark with --decimal"
    content = f"the cell is {text[:40]!r}" if text else "the cell is empty"
    return InputError(
        f"{place}, column {column!r}: {content}, where a finite number is needed; {remedy}, delete the row, "
        "or leave the column out (--ignore)."
    )
