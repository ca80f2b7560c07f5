"""pandas, polars and pyarrow frames as raw tables or matrices, converted through Arrow in pieces of bounded size."""

import copy
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, Self

import numpy as np
import pyarrow as pa

from argda_scale.errors import InputError
from argda_scale.io.adapters import is_instance
from argda_scale.io.formats.arrow_cells import (
    INDEX_NAME,
    CellCoder,
    VectorRows,
    is_view,
    pandas_roles,
    plain,
    value_type,
)
from argda_scale.io.formats.base import require_vectors_outnumber
from argda_scale.io.formats.raw_table import RawTable
from argda_scale.io.formats.text_table import holds_vectors, parse_vectors
from argda_scale.io.readers import Block, Reader, cut
from argda_scale.messages import listing, warn

_PIECE_BYTES, _PIECE_COPIES = 2**22, 8  # of text, on its way to tokens
_FEWEST_ROWS, _MOST_ROWS = 16, 2**15  # each distinct text of a piece becomes a Python object
_GUESSED_BYTES = 2**12  # of a cell whose size its library does not tell
_MEASURED_ROWS = 2**10  # a longer frame is not measured, and is planned as if it held the largest piece


def frame_table(frame: Any, name: str) -> Reader:
    """A `RawTable` without the columns that were once pandas' index, or the matrix in the frame's column of vectors."""
    if is_instance(frame, "polars", "LazyFrame"):
        raise InputError(f"{name} is a lazy frame; collect it, or save it as Parquet and use argda_scale.adapt.")
    if is_instance(frame, "pandas", "DataFrame") and any(dtype.kind == "c" for dtype in frame.dtypes):
        raise InputError(f"Complex data not supported: give {name} as real and imaginary columns.")
    cells = FrameCells(frame)
    index, levels = pandas_roles(frame.schema) if isinstance(frame, pa.Table | pa.RecordBatch) else (set(), set())
    kept = [at for at, own in enumerate(cells.names) if own not in index and not INDEX_NAME.fullmatch(str(own))]
    cells, names = cells.only(kept), [cells.names[at] for at in kept]
    cells.name, cells.columns = name, tuple(names) if names and all(isinstance(own, str) for own in names) else None
    firsts = {at: next(pieces(cells.others[at], 0, min(16, len(cells))), None) for at in kept if at in cells.others}
    heads = {at: head for at, head in firsts.items() if head is not None}
    if vectors := [at for at, head in heads.items() if _holds_vectors(head, len(kept) - 1)]:
        if len(vectors) > 1:
            raise InputError(f"{name} has vectors in {listing(str(cells.names[at]) for at in vectors)}; keep one.")
        at = vectors[0]
        dtype = np.float32 if value_type(heads[at].type) in (pa.float16(), pa.float32()) else np.float64
        rows = VectorRows(name, cells.names[at], partial(_vector_pieces, cells.others[at]), len(cells), dtype, None)
        rows.decode_bytes = _PIECE_COPIES * min(_PIECE_BYTES, 8 * len(rows) * rows.shape[1])
        if others := [str(cells.names[other]) for other in kept if other != at]:
            require_vectors_outnumber(name, rows.shape[1], others, "drop one or the other, or give each value a column")
            warn(f"{name}: not used as features, beside the vectors: {listing(others)}. Drop them to confirm.")
        return rows
    for at, head in heads.items():
        if pa.types.is_nested(getattr(head.type, "value_type", head.type)) or pa.types.is_nested(head.type):
            raise InputError(
                f"Column {cells.names[at]!r} of {name} holds lists or records; drop it, or give each value a column."
            )
    levels |= {cells.names[at] for at, head in heads.items() if pa.types.is_dictionary(head.type)}
    return RawTable(cells, cells.coder.spellings, [place for place, own in enumerate(names) if own in levels])


def _holds_vectors(head: pa.Array, n_others: int) -> bool:
    if head.type in (pa.string(), pa.large_string()):
        return holds_vectors(head.drop_null().to_pylist(), n_others)
    return value_type(head.type) is not None


def _vector_pieces(column: Any, start: int, stop: int, step: int) -> Iterator[pa.Array]:
    for span in cut(start, stop, step):
        yield from (each if value_type(each.type) else parse_vectors(each) for each in pieces(column, *span))


class FrameCells(Reader):
    """The cells of a frame. pandas converts its numbers in one call, as a wide frame needs, and Arrow the `others`."""

    def __init__(self, frame: Any) -> None:
        self.frame, self.coder, self.at = frame, CellCoder(), list(range(frame.shape[1]))
        self.shape, self.dtype = tuple(frame.shape), np.dtype(np.float64)
        if isinstance(frame, pa.Table | pa.RecordBatch):
            self.names, self.others = frame.schema.names, dict(enumerate(frame.columns))
        elif is_instance(frame, "polars", "DataFrame"):
            self.names, self.others = frame.columns, dict(enumerate(frame))
        else:
            self.names = list(frame.columns)
            self.others = {at: frame.iloc[:, at] for at, dtype in enumerate(frame.dtypes) if dtype.kind not in "biuf"}
        piece = _PIECE_BYTES if len(self) > _MEASURED_ROWS else max(map(_size, self.others.values()), default=0)
        self.decode_bytes = _PIECE_COPIES * min(piece, _PIECE_BYTES)

    def only(self, at: list[int]) -> Self:
        part = copy.copy(self)
        part.at, part.shape = [self.at[place] for place in at], (len(self), len(at))
        return part

    def read(self, start: int, stop: int) -> Block:
        block = np.empty((stop - start, len(self.at)))
        if numbers := {place: at for place, at in enumerate(self.at) if at not in self.others}:
            rows = self.frame.iloc[start:stop].iloc[:, list(numbers.values())]
            block[:, list(numbers)] = rows.to_numpy(np.float64, na_value=np.nan)
        for place, at in enumerate(self.at):
            if at in self.others:
                block[:, place] = np.concatenate([[], *map(self.coder, pieces(self.others[at], start, stop))])
        return block


def pieces(column: Any, start: int, stop: int) -> Iterator[pa.Array]:
    """These rows of a column as Arrow arrays. Each is measured before it is made, as any row may hold a long text."""
    part = getattr(column, "iloc", column)[start:stop]
    if stop - start > _MOST_ROWS or (stop - start > _FEWEST_ROWS and _size(part) > _PIECE_BYTES):
        yield from pieces(column, start, middle := (start + stop) // 2)
        yield from pieces(column, middle, stop)
    else:
        values = _to_arrow(part)
        yield from map(plain, values.chunks if isinstance(values, pa.ChunkedArray) else [values])


def _size(part: Any) -> int:
    """The bytes that a slice of a column takes once it is converted."""
    if is_instance(part, "polars", "Series"):
        return int(part.estimated_size())
    if is_instance(part, "pandas", "Series") and not hasattr(part.dtype, "pyarrow_dtype"):
        if part.dtype.name == "object" or getattr(part.dtype, "storage", None) == "python":
            return sum(map(sys.getsizeof, part.to_numpy()))
        return 8 * len(part) if part.dtype.name == "category" else int(part.nbytes)
    part = _to_arrow(part)
    if pa.types.is_dictionary(part.type):
        return 8 * len(part)
    return _GUESSED_BYTES * len(part) if is_view(part.type) or pa.types.is_nested(part.type) else int(part.nbytes)


def _to_arrow(part: Any) -> Any:
    if isinstance(part, pa.Array | pa.ChunkedArray):
        return part
    if is_instance(part, "polars", "Series"):
        if part.dtype.is_nested():  # of records, only that matters: Arrow may lack their types
            inner = getattr(part.dtype, "inner", part.dtype)
            if inner.is_integer():
                return part.cast(sys.modules["polars"].List(float)).to_arrow()
            return part.to_arrow() if inner.is_float() else pa.nulls(len(part), pa.list_(pa.string()))
        if part.dtype.is_integer():  # Arrow has none of 128 bits
            return part.cast(float).to_arrow()
        return _as_texts(part.to_list()) if part.dtype == sys.modules["polars"].Object else part.to_arrow()
    with suppress(pa.ArrowException, OverflowError, TypeError, UnicodeError):
        values = pa.array(part, from_pandas=True)
        if not getattr(getattr(values.type, "value_type", values.type), "extension_name", "").startswith("pandas."):
            return values
    # Objects of several types, or of pandas' own, such as intervals.
    return _as_texts(None if gap else value for value, gap in zip(part, part.isna(), strict=True))


def _as_texts(values: Iterable[Any]) -> pa.Array:
    """Python's text may hold lone surrogates, as from a file's undecodable bytes, and Arrow's may not."""
    texts = [None if value is None else str(value).encode(errors="backslashreplace") for value in values]
    return pa.array(texts, pa.large_string())
