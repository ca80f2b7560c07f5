"""What the user calls the target's rows: their ids, their numbers in the file, and their places in its parts."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from argda_scale.io.formats.arrow_cells import without_blanks
from argda_scale.io.formats.base import VECTOR_STEP, as_text
from argda_scale.io.readers import Vector, cut
from argda_scale.io.staging import Staging

_BLOCK_BYTES = 2**20
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_TEXT = pa.string()
_KEPT_TYPES = (pa.types.is_integer, pa.types.is_floating, pa.types.is_temporal, pa.types.is_decimal)


@dataclass(frozen=True)
class Ids:
    """Ids as text, in blocks. `type` is the one that they had, and to which a Parquet table casts them back."""

    name: str
    longest: int  # in bytes
    starts: Sequence[int]  # the rows at which reading can start, and last the number of rows
    blocks: Callable[[int], Iterator[pa.Array]]  # from the start with this index
    type: pa.DataType = _TEXT

    @classmethod
    def write(cls, name: str, blocks: Iterable[np.ndarray | pa.Array], staging: Staging, typed: bool = True) -> "Ids":
        """Store ids in the staging folder. Those that are not `typed`, as in a CSV file, may be whole numbers."""
        starts, longest, types = [0], 0, set[pa.DataType]()
        with staging.create() as file, pa.ipc.new_file(file, pa.schema({"id": _TEXT})) as writer:
            for texts, kind in map(_as_texts, blocks):
                if filled := without_blanks(texts).drop_null():
                    types.add(pa.int64() if not typed and _TEXT not in types and _are_whole(filled) else kind)
                longest = max(longest, pc.max(pc.binary_length(texts)).as_py() or 0)
                for start, stop in cut(0, len(texts), max(1, _BLOCK_BYTES // (longest + 4))):
                    writer.write(pa.record_batch({"id": texts[start:stop]}))
                    starts.append(starts[-1] + stop - start)
                staging.write(file, b"")  # which checks the budget, if the folder is in RAM
        return cls(name, longest, starts, partial(_stored_blocks, file.name), types.pop() if len(types) == 1 else _TEXT)

    def __len__(self) -> int:
        return self.starts[-1]

    def spans(self, row: int = 0) -> Iterator[tuple[int, pa.Array]]:
        """Yield (first row, block), from this row on."""
        first = self.starts[at := bisect_right(self.starts, row) - 1]
        for block in self.blocks(at):
            yield max(first, row), block[max(0, row - first) :]
            first += len(block)

    def cursor(self, row: int = 0) -> Callable[[int], pa.Array]:
        """A function that gives the next so many ids, from this row on."""
        spans, waiting = self.spans(row), pa.array([], _TEXT)

        def take(count: int) -> pa.Array:
            nonlocal waiting
            while len(waiting) < count:
                waiting = pa.concat_arrays([waiting, next(spans)[1]])
            taken, waiting = waiting[:count], waiting[count:]
            return taken

        return take

    def equals(self, other: "Ids") -> bool:
        take = other.cursor()
        return len(self) == len(other) and all(block.equals(take(len(block))) for _, block in self.spans())

    def at(self, rows: np.ndarray) -> list[str]:
        """The ids of these rows, in one pass."""
        found = np.empty(len(rows), object)
        for first, block in self.spans():
            here = (first <= rows) & (rows < first + len(block))
            found[here] = block.take(rows[here] - first).to_pylist()
        return found.tolist()

    def where(self, wanted: Vector, staging: Staging) -> "Ids":
        """The ids of the rows that a mask marks."""
        kept = (block.filter(wanted[first : first + len(block)]) for first, block in self.spans())
        return replace(Ids.write(self.name, kept, staging), type=self.type)

    def typed(self, texts: pa.Array) -> pa.Array:
        """Some of the ids in their own type. An empty one is null, unless they are text."""
        return texts if self.type == _TEXT else without_blanks(texts).cast(self.type)


def _stored_blocks(path: str, first: int) -> Iterator[pa.Array]:
    with pa.OSFile(path) as file:
        reader = pa.ipc.open_file(file)
        yield from (reader.get_batch(at).column(0) for at in range(first, reader.num_record_batches))


def _as_texts(block: Any) -> tuple[pa.Array, pa.DataType]:
    """Ids as the user's own tools show them, and their type."""
    if not isinstance(block, pa.Array | pa.ChunkedArray):
        with suppress(pa.ArrowException, OverflowError, UnicodeError):  # of mixed types, which stay objects
            block = pa.array(block.astype(block.dtype.newbyteorder("=")) if block.dtype.kind in "iufM" else block)
    if isinstance(block, pa.ChunkedArray):
        block = block.combine_chunks()
    if isinstance(block, pa.DictionaryArray):
        block = block.dictionary_decode()
    kind = block.type if isinstance(block, pa.Array) and any(test(block.type) for test in _KEPT_TYPES) else _TEXT
    if pa.types.is_floating(kind):
        block = block.to_numpy(zero_copy_only=False)
    elif kind != _TEXT or getattr(block, "type", None) in (_TEXT, pa.large_string()):
        return block.cast(_TEXT).fill_null(""), kind
    values = block if pa.types.is_floating(kind) else block.tolist()
    return pa.array([as_text(value) or "" for value in values], _TEXT), kind


def _are_whole(texts: pa.Array) -> bool:
    """Whether the texts are whole numbers that print the same again, as 007 does not."""
    try:
        return bool(texts.cast(pa.int64()).cast(_TEXT).equals(texts))
    except pa.ArrowInvalid:
        return False


@dataclass(frozen=True)
class RowNames:
    """A row is a place among the target's rows. Its number differs only in a file that holds both domains."""

    count: int
    ids: Ids | None = None
    numbers: Vector | None = None  # ascending
    parts: Mapping[str, int] = field(default_factory=dict)  # the rows of each file of a folder, in the order read
    index: Ids | None = None  # the index that pandas saved with a table, by which a baseline may name its rows

    @property
    def has_one_order(self) -> bool:
        """Whether all libraries read the parts in our order. Random names, or numbers sorted as text, break that."""
        names = [name for name in self.parts if ".parq" in name]
        return names == sorted(names) and len(set(_UUID.findall(" ".join(names)))) < 2

    def numbers_at(self, rows: np.ndarray) -> np.ndarray:
        if self.numbers is None:
            return rows.astype(np.int64)
        ascending, places = np.unique(rows, return_inverse=True)
        return self.numbers[ascending][places].astype(np.int64)

    @property
    def numbers_as_ids(self) -> Ids:
        def blocks(_: int) -> Iterator[pa.Array]:
            return (pa.array(self.numbers_in(*span)).cast(_TEXT) for span in cut(0, self.count, VECTOR_STEP))

        return Ids("row", 0, [0, self.count], blocks)

    def numbers_in(self, start: int, stop: int) -> np.ndarray:
        return np.arange(start, stop) if self.numbers is None else self.numbers[start:stop].astype(np.int64)

    def rows_numbered(self, numbers: np.ndarray) -> np.ndarray:
        """The target's row for each of these numbers in the file, or -1 where it has none."""
        if self.numbers is None:
            return np.where((numbers >= 0) & (numbers < self.count), numbers, -1)
        rows = np.full(len(numbers), -1)
        for start, stop in cut(0, self.count, VECTOR_STEP):
            places = np.searchsorted((own := self.numbers[start:stop])[:-1], numbers)
            rows = np.where(own[places] == numbers, start + places, rows)
        return rows

    def places_in_parts(self, numbers: np.ndarray) -> dict[str, pa.Array]:
        """The columns `part` and `part_row`, for a folder without ids: no two libraries read its parts in one order."""
        if self.ids or len(self.parts) < 2:
            return {}
        firsts = np.cumsum([0, *self.parts.values()])
        at = np.searchsorted(firsts, numbers, "right") - 1
        used, codes = np.unique(at, return_inverse=True)
        names = pa.array(list(self.parts), _TEXT).take(used)
        return {"part": pa.DictionaryArray.from_arrays(codes, names), "part_row": pa.array(numbers - firsts[at])}
