"""What the user calls the target's rows: their ids if they have any, and their numbers in the file."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from argda_scale.preprocessing.loading import Loaded


@dataclass(frozen=True)
class IdColumn:
    name: str
    longest: int  # in bytes
    blocks: Callable[[], Iterator[pa.Array]]

    def spans(self) -> Iterator[tuple[int, pa.Array]]:
        """Each block, after the row that it starts at."""
        first = 0
        for block in self.blocks():
            yield first, block
            first += len(block)

    def at(self, rows: np.ndarray) -> list[str]:
        """The ids of these rows, in one pass."""
        found = np.empty(len(rows), object)
        for first, block in self.spans():
            here = (first <= rows) & (rows < first + len(block))
            found[here] = block.take(rows[here] - first).to_pylist()
        return found.tolist()


@dataclass(frozen=True)
class RowNames:
    """A row is a place among the target's rows. Its number differs only in a file that holds both domains."""

    count: int
    ids: IdColumn | None = None
    numbers: np.ndarray | None = None  # ascending

    @classmethod
    def of(cls, rows: Loaded) -> "RowNames":
        ids = None if rows.ids is None else IdColumn(rows.ids.name, rows.ids.longest, rows.ids.blocks)
        return cls(len(rows.features), ids, rows.rows)

    def numbers_at(self, rows: np.ndarray) -> np.ndarray:
        return (rows if self.numbers is None else self.numbers[rows]).astype(np.int64)

    def rows_numbered(self, numbers: np.ndarray) -> np.ndarray:
        """-1 where the target has no row of that number."""
        rows = numbers if self.numbers is None else np.searchsorted(self.numbers, numbers)
        rows = rows.clip(0, self.count - 1)
        return np.where(self.numbers_at(rows) == numbers, rows, -1)
