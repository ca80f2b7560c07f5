"""A column of a pandas, polars or pyarrow frame, as plain Arrow arrays of bounded size."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import pyarrow as pa

from argda_scale.tabular.arrow_types import is_view, plain

PIECE_BYTES = 2**22
_FEWEST_ROWS, _MOST_ROWS = 16, 2**15  # each distinct text of a piece becomes a Python object
_GUESSED_BYTES = 2**12  # of a cell whose size its library does not tell


class Column(ABC):
    """Its library slices it without a copy."""

    def __init__(self, values: Any) -> None:
        self.values = values

    def cut(self, start: int, stop: int) -> Any:
        return self.values[start:stop]

    @abstractmethod
    def size(self, part: Any) -> int:
        """The bytes that a slice takes once it is converted."""

    @abstractmethod
    def convert(self, part: Any) -> Any:
        """A slice as an Arrow array, chunked or not."""

    def pieces(self, start: int, stop: int) -> Iterator[pa.Array]:
        """Each slice is measured before it is converted, since texts may grow long anywhere."""
        part = self.cut(start, stop)
        if stop - start > _MOST_ROWS or (stop - start > _FEWEST_ROWS and self.size(part) > PIECE_BYTES):
            yield from self.pieces(start, middle := (start + stop) // 2)
            yield from self.pieces(middle, stop)
        else:
            values = self.convert(part)
            yield from map(plain, values.chunks if isinstance(values, pa.ChunkedArray) else [values])


class ArrowColumn(Column):
    def size(self, part: Any) -> int:
        return _arrow_size(part)

    def convert(self, part: Any) -> Any:
        return part


class PolarsColumn(Column):
    def size(self, part: Any) -> int:
        return int(part.estimated_size())

    def convert(self, part: Any) -> Any:
        if part.dtype.is_nested():  # of which only that matters: Arrow may lack the inner type
            return pa.nulls(len(part), pa.list_(pa.null()))
        if part.dtype.is_integer():  # Arrow has none of 128 bits
            return part.cast(float).to_arrow()
        return _as_texts(part.to_list()) if part.dtype == sys.modules["polars"].Object else part.to_arrow()


class PandasColumn(Column):
    def cut(self, start: int, stop: int) -> Any:
        return self.values.iloc[start:stop]

    def size(self, part: Any) -> int:
        if hasattr(part.dtype, "pyarrow_dtype"):
            return _arrow_size(pa.array(part))
        if part.dtype.name == "category":
            return 8 * len(part)
        return sum(map(sys.getsizeof, part.to_numpy())) if _holds_objects(part.dtype) else int(part.nbytes)

    def convert(self, part: Any) -> Any:
        with suppress(pa.ArrowException, OverflowError, TypeError, UnicodeError):
            values = pa.array(part, from_pandas=True)
            inner = getattr(values.type, "value_type", values.type)
            if not getattr(inner, "extension_name", "").startswith("pandas."):
                return values
        # Objects of several types, or of pandas' own, such as intervals.
        return _as_texts(None if gap else value for value, gap in zip(part, part.isna(), strict=True))


def _holds_objects(dtype: Any) -> bool:
    return dtype.name == "object" or getattr(dtype, "storage", None) == "python"


def _arrow_size(part: Any) -> int:
    dtype = part.type
    if pa.types.is_dictionary(dtype):
        return 8 * len(part)
    return _GUESSED_BYTES * len(part) if is_view(dtype) or pa.types.is_nested(dtype) else int(part.nbytes)


def _as_texts(values: Iterable[Any]) -> pa.Array:
    """Python's text may hold lone surrogates, as from a file's undecodable bytes, and Arrow's may not."""
    texts = [None if value is None else str(value).encode(errors="backslashreplace") for value in values]
    return pa.array(texts, pa.large_string())
