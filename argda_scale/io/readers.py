"""One interface for reading row blocks, whatever holds the rows."""

import mmap
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from argda_scale.io import sparse, urls

Span = tuple[int, int]
Block = Any  # an ndarray, or a CSR array from a sparse reader
_PROBED_VALUES = 2**16
STEP_VALUES = 2**20  # dense values in a block that is read only to be filtered or copied


def cut(start: int, stop: int, size: int) -> list[Span]:
    """Consecutive spans of `size` rows."""
    return [(first, min(first + size, stop)) for first in range(start, stop, size)]


def overlaps(edges: np.ndarray, start: int, stop: int) -> Iterator[tuple[int, int, int]]:
    """For each stretch between `edges` that has some of these rows: its number, and their span within it."""
    for at in range(np.searchsorted(edges, start, "right") - 1, np.searchsorted(edges, stop)):
        if (first := max(start, edges[at])) < (last := min(stop, edges[at + 1])):
            yield at, int(first - edges[at]), int(last - edges[at])


def stack(blocks: Sequence[Block]) -> Block:
    """Join dense or sparse row blocks."""
    if len(blocks) == 1:
        return blocks[0]
    if any(sparse.issparse(block) for block in blocks):
        return sparse.vstack([sparse.csr_array(block) for block in blocks], format="csr")
    return np.concatenate(blocks)


class Reader(ABC):
    """A matrix whose rows are samples, read by row range from any thread. Blocks are never written to."""

    shape: tuple[int, ...]
    dtype: np.dtype
    name: str = "X"  # what error messages call it
    columns: tuple[str, ...] | None = None
    encoding: dict[str, Any] | None = None  # how a table's columns became these, for the model to repeat
    counts: bool | None = None  # of genes: whether the values are raw counts, if that can be told
    nnz: int | None = None  # stored values, if blocks are sparse
    chunk_rows: int = 1  # rows that are decoded together
    decode_bytes: int = 0  # memory that one read needs besides its result
    portable: bool = False  # whether it pickles as a path that another process can open

    def __len__(self) -> int:
        return self.shape[0]

    @abstractmethod
    def read(self, start: int, stop: int) -> Block:
        """Rows `start` to `stop`."""

    def __getitem__(self, rows: slice | np.ndarray) -> Block:
        """A slice of rows, or those with these ascending numbers. So a stored vector can stand in for an array."""
        if isinstance(rows, slice):
            start, stop, _ = rows.indices(len(self))
            return self.read(start, max(start, stop))
        return self.take(rows)

    def column_name(self, column: int | np.integer) -> str:
        """For a message: the name in quotes, or else the number."""
        return repr(self.columns[column]) if self.columns else str(column)

    def gaps(self) -> list[Span]:
        """Row ranges whose chunks the store lacks, and reads as a fill value. Raises if they were probably lost."""
        return []

    @property
    def row_values(self) -> int:
        """The mean number of stored values in a row."""
        if self.nnz is None:
            return max(1, int(np.prod(self.shape[1:])))
        return self.nnz // max(len(self), 1) + 1

    @property
    def row_bytes(self) -> int:
        """The bytes that a row takes in a block, with its column numbers if it is sparse."""
        return self.row_values * (self.dtype.itemsize + 8 * (self.nnz is not None))

    def blocks(self, start: int = 0, stop: int | None = None, step: int | None = None) -> Iterator[tuple[int, Block]]:
        """Yield (first row, block) for blocks of `step` rows, decoding each stored chunk once."""
        stop = len(self) if stop is None else stop
        step = step or max(1, STEP_VALUES // self.row_values)
        held: Block = None
        held_start = held_stop = start
        for first in range(start, stop, step):
            last = min(first + step, stop)
            parts = []
            if last > held_stop:
                if first < held_stop:
                    parts.append(held[first - held_start :].copy())
                held = None  # released before the next chunk is decoded
                held_start, held_stop = held_stop, min(stop, last + -last % self.chunk_rows)
                held = self.read(held_start, held_stop)
            whole = first <= held_start and last == held_stop
            parts.append(held if whole else held[max(first - held_start, 0) : last - held_start])
            yield first, stack(parts)

    def take(self, rows: np.ndarray, step: int | None = None) -> Block:
        """The rows with these ascending numbers, in one pass that skips what holds none of them."""
        step = step or max(1, STEP_VALUES // self.row_values)
        step += -step % self.chunk_rows
        runs = np.split(rows, np.flatnonzero(np.diff(rows // step)) + 1)
        return stack([self._pick(run) for run in runs]) if len(rows) else self.read(0, 0)

    def _pick(self, rows: np.ndarray) -> Block:
        """A few ascending rows that lie near each other."""
        return self.read(int(rows[0]), int(rows[-1]) + 1)[rows - rows[0]]

    def joined(self, blocks: list[Block]) -> Block:
        """Any number of dense or sparse blocks as one, which is sparse if this reader is."""
        block = stack(blocks or [np.empty((0, *self.shape[1:]), self.dtype)])
        if self.nnz is None:
            return block.toarray() if sparse.issparse(block) else block
        return sparse.csr_array(block)

    def named_as(self, other: "Reader") -> Self:
        """Take over the name and the columns' description of `other`, whose rows this reader holds."""
        self.name, self.columns, self.encoding, self.counts = other.name, other.columns, other.encoding, other.counts
        return self


# One value for each row. It may be on disk, so read it by slices or by ascending row numbers, and never whole.
Vector = np.ndarray | Reader


class MemoryReader(Reader):
    """A NumPy array or CSR matrix in RAM."""

    def __init__(self, matrix: Block) -> None:
        self.matrix = matrix
        self.shape, self.dtype = matrix.shape, matrix.dtype
        self.nnz = int(matrix.nnz) if sparse.issparse(matrix) else None

    def read(self, start: int, stop: int) -> Block:
        return self.matrix[start:stop]

    def take(self, rows: np.ndarray, step: int | None = None) -> Block:
        return self.matrix[rows]


class MappedReader(Reader):
    """A memmap, mapped afresh for each read: the touched pages of a lasting map count as resident."""

    portable = True

    def __init__(self, array: np.memmap) -> None:
        root: Any = array
        while isinstance(root.base, np.ndarray):
            root = root.base
        self.path = os.path.abspath(root.filename)
        self.offset = root.offset + array.ctypes.data - root.ctypes.data
        self.shape, self.dtype, self.strides = array.shape, array.dtype, array.strides
        # The kernel maps up to 2 MB around each touched stretch, and a column-major block has one a column.
        stretches = 1 if abs(array.strides[0]) >= abs(array.strides[-1]) else array.shape[-1]
        self.decode_bytes = min(root.nbytes, 8 * STEP_VALUES + min(stretches, 16) * 2**22)

    def read(self, start: int, stop: int) -> Block:
        return self._copy(slice(start, stop), stop - start)

    def _pick(self, rows: np.ndarray) -> Block:
        return self._copy(rows, len(rows))

    def _copy(self, rows: slice | np.ndarray, count: int) -> np.ndarray:
        block = np.empty((count, self.shape[1]), self.dtype)
        width = self.shape[1] if abs(self.strides[0]) >= abs(self.strides[1]) else 16
        with urls.expected(self.path), open(self.path, "rb") as file:
            for column in range(0, self.shape[1], width):
                with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapping:
                    whole = np.ndarray(self.shape, self.dtype, mapping, self.offset, self.strides)
                    block[:, column : column + width] = whole[rows, column : column + width]
                    del whole
        return block


class View(Reader):
    """Base class of the readers that are computed from another, their `base`, and share its chunks and its costs."""

    def __init__(self, base: Reader, shape: tuple[int, ...], dtype: Any) -> None:
        self.base, self.shape, self.dtype = base, shape, np.dtype(dtype)
        self.chunk_rows, self.decode_bytes, self.portable = base.chunk_rows, base.decode_bytes, base.portable

    def gaps(self) -> list[Span]:
        return self.base.gaps()


class RowSubset(View):
    """Some rows of another reader, given by ascending row number."""

    def __init__(self, base: Reader, rows: Vector) -> None:
        super().__init__(base, (len(rows), base.shape[1]), base.dtype)
        self.rows, self.chunk_rows = rows, 1
        self.columns, self.encoding, self.counts = base.columns, base.encoding, base.counts
        self.nnz = None if base.nnz is None else base.nnz * len(rows) // max(len(base), 1)
        self.portable = base.portable and getattr(rows, "portable", len(rows) <= STEP_VALUES)
        self.decode_bytes += 8 * max(STEP_VALUES, base.chunk_rows * base.row_values)

    def read(self, start: int, stop: int) -> Block:
        return self.base.take(self.rows[start:stop])

    def take(self, rows: np.ndarray, step: int | None = None) -> Block:
        return self.base.take(self.rows[rows], step)


class Stacked(Reader):
    """The rows of several readers of one width, in turn. They are sparse if those of the first, `upper`, are."""

    def __init__(self, *parts: Reader) -> None:
        self.parts, self.upper, self.edges = parts, parts[0], np.cumsum([0, *map(len, parts)])
        self.shape = (int(self.edges[-1]), *self.upper.shape[1:])
        self.dtype = np.result_type(*{part.dtype for part in parts})
        self.named_as(self.upper).chunk_rows = self.upper.chunk_rows
        if self.upper.nnz is not None:
            self.nnz = self.upper.nnz + sum(part.row_values * len(part) for part in parts[1:])
        self.decode_bytes = max(part.decode_bytes for part in parts)
        self.portable = all(part.portable for part in parts)

    def read(self, start: int, stop: int) -> Block:
        blocks = [self.parts[at].read(first, last) for at, first, last in overlaps(self.edges, start, stop)]
        return self.joined(blocks).astype(self.dtype, copy=False)

    def take(self, rows: np.ndarray, step: int | None = None) -> Block:
        runs = np.split(rows, rows.searchsorted(self.edges[1:-1]))
        blocks = [self.parts[at].take(run - self.edges[at], step) for at, run in enumerate(runs) if len(run)]
        return self.joined(blocks).astype(self.dtype, copy=False)


class Derived(Reader):
    """A function of another reader's blocks, computed when read."""

    def __init__(
        self, base: Reader, function: Callable[[Block], np.ndarray], width: int, dtype: Any = np.float32
    ) -> None:
        self.base, self.function = base, function
        self.shape, self.dtype = (len(base), width), np.dtype(dtype)

    def read(self, start: int, stop: int) -> Block:
        return self.function(self.base.read(start, stop))

    def take(self, rows: np.ndarray, step: int | None = None) -> Block:
        return self.function(self.base.take(rows, step))


class RowRange(View):
    """Consecutive rows of another reader."""

    def __init__(self, base: Reader, start: int, stop: int) -> None:
        super().__init__(base, (stop - start, *base.shape[1:]), base.dtype)
        self.start = start

    def read(self, start: int, stop: int) -> Block:
        return self.base.read(self.start + start, self.start + stop)

    def take(self, rows: np.ndarray, step: int | None = None) -> Block:
        return self.base.take(rows + self.start, step)


def holds_counts(rows: Reader) -> bool | None:
    """Whether the first rows are raw counts, or None if their values are too small to tell."""
    block = rows.read(0, min(len(rows), max(1, _PROBED_VALUES // rows.row_values)))
    values = block.data if sparse.issparse(block) else block
    if (values != np.round(values)).any():
        return False
    return True if values.max(initial=0) > 1 else None
