"""A table before it is encoded."""

import copy
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Self

import numpy as np

from argda_scale.basics import sparse
from argda_scale.blocks.readers import Block, Reader, RowSubset
from argda_scale.tabular.tokens import is_text


class ColumnSubset(Reader):
    """Some columns of another reader, as dense float64."""

    def __init__(self, base: Reader, at: list[int]) -> None:
        self.base, self.at = base, slice(None) if at == list(range(base.shape[1])) else np.array(at, int)
        self.shape, self.dtype = (len(base), len(at)), np.dtype(np.float64)
        self.portable, self.chunk_rows = base.portable, base.chunk_rows
        self.step = max(base.chunk_rows, 2**19 // base.shape[1])
        self.decode_bytes = base.decode_bytes + 16 * self.step * base.shape[1]

    def read(self, start: int, stop: int) -> Block:
        block = np.empty((stop - start, self.shape[1]))
        for first, part in self.base.blocks(start, stop, self.step):
            block[first - start :][: part.shape[0]] = (part.toarray() if sparse.issparse(part) else part)[:, self.at]
        return block

    def gaps(self) -> list[tuple[int, int]]:
        return self.base.gaps()


class RawTable(Reader):
    """Cells as `tokens` describes them. It is never given to the engine."""

    headings: Sequence[str] | None = None  # what the user calls the columns, if they have no names
    # (row, column) -> where the user finds that cell, and its text, if not by the row's number
    finder: Callable[[int, int], tuple[str, str] | None] | None = None

    def __init__(
        self, cells: Reader, spellings: Mapping[float, str] | None = None, categorical: Collection[int] = ()
    ) -> None:
        self.cells, self.shape, self.dtype = cells, cells.shape, cells.dtype
        self.name, self.columns, self.chunk_rows = cells.name, cells.columns, cells.chunk_rows
        self.spellings = {} if spellings is None else spellings
        self.categorical = categorical  # columns whose type says that their numbers are levels
        self._whole: tuple[RawTable, np.ndarray] | None = None  # the table that these are rows of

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
        return cells.only(at) if hasattr(cells, "only") else ColumnSubset(cells, at)

    def subset(self, rows: np.ndarray) -> Self:
        part = copy.copy(self)
        part.cells, part._whole = RowSubset(self.cells, rows), (self, rows)
        part.shape = part.cells.shape
        return part

    def spell(self, cell: float) -> str:
        if not is_text(np.array(cell)):
            return f"{cell:.15g}"
        return self.spellings.get(cell) or f"text {cell.hex()[4:12]}"

    def locate(self, row: int, column: int) -> tuple[str, str]:
        """The place of a cell, for a message, and its text."""
        if self._whole:
            return self._whole[0].locate(int(self._whole[1][row]), column)
        if self.finder and (found := self.finder(row, column)):
            return found
        return f"{self.name}, row {row}", self.spell(float(self.only([column]).read(row, row + 1)[0, 0]))


def rows_of(matrix: Reader, rows: np.ndarray, name: str) -> Reader:
    """Some rows of a matrix. Those of a table are still a table."""
    part = matrix.subset(rows) if isinstance(matrix, RawTable) else RowSubset(matrix, rows)
    part.name = name
    return part
