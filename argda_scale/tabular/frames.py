"""pandas, polars and pyarrow frames as raw tables, converted a block at a time."""

import copy
from contextlib import suppress
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np

from argda_scale.blocks.adapters import is_instance
from argda_scale.blocks.readers import Block, Reader
from argda_scale.errors import InputError
from argda_scale.tabular.raw import RawTable

_TEXT_BYTES, _SLICE_ROWS = 2**22, 2**10  # text that is converted at a time, and the rows of a first try


class FrameCells(Reader):
    """The cells of a frame. Its library slices it without a copy, and Arrow does the rest."""

    def __init__(self, frame: Any) -> None:
        from argda_scale.tabular.arrow_cells import CellCoder  # late: a fit on arrays need not load Arrow

        self.is_pandas, self.coder = nw.dependencies.is_pandas_dataframe(frame), CellCoder()
        self.frame = frame if self.is_pandas else nw.from_native(frame)  # narwhals refuses repeated names
        self.shape, self.dtype, self.decode_bytes = tuple(frame.shape), np.dtype(np.float64), 8 * _TEXT_BYTES
        self.names, self.at = list(self.frame.columns), list(range(self.shape[1]))
        # pandas converts all of its numeric columns in one call, which a wide frame needs.
        self.is_plain = [dtype.kind in "biuf" for dtype in frame.dtypes] if self.is_pandas else [False] * len(self.at)
        if self.names and all(isinstance(name, str) for name in self.names):
            self.columns = tuple(self.names)

    def only(self, at: list[int]) -> Self:
        part = copy.copy(self)
        part.at, part.shape = at, (len(self), len(at))
        return part

    def rows(self, start: int, stop: int) -> Any:
        return self.frame.iloc[start:stop] if self.is_pandas else self.frame[start:stop].to_arrow()

    def read(self, start: int, stop: int) -> Block:
        block, rows = np.empty((stop - start, len(self.at))), self.rows(start, stop)
        if plain := {place: at for place, at in enumerate(self.at) if self.is_plain[at]}:
            block[:, list(plain)] = rows.iloc[:, list(plain.values())].to_numpy(np.float64, na_value=np.nan)
        for place, at in enumerate(self.at):
            first, step = 0, _SLICE_ROWS
            while place not in plain and first < len(block):
                values = self.column(rows, at, first, first + step)
                block[first : first + step, place] = self.coder(values)
                first += step
                step = max(_SLICE_ROWS // 16, min(16 * step, _TEXT_BYTES * step // (values.nbytes + 1)))
        return block

    def column(self, rows: Any, at: int, start: int, stop: int) -> Any:
        """Part of a column of some `rows`, as Arrow has it."""
        import pyarrow as pa

        if not self.is_pandas:
            return rows.column(at)[start:stop]
        series = rows.iloc[start:stop, at]
        with suppress(pa.ArrowException, OverflowError, TypeError):
            values = pa.array(series, from_pandas=True)
            if not isinstance(getattr(values.type, "value_type", values.type), pa.BaseExtensionType):
                return values
        # Objects of several types, or of pandas' own, such as intervals.
        return pa.array(list(map(str, series)), pa.string(), mask=series.isna().to_numpy())


def is_frame(matrix: Any) -> bool:
    kinds = ("pandas", "DataFrame"), ("polars", "DataFrame"), ("polars", "LazyFrame")
    return any(is_instance(matrix, *kind) for kind in (*kinds, ("pyarrow", "Table"), ("pyarrow", "RecordBatch")))


def frame_table(frame: Any, name: str) -> RawTable:
    import pyarrow as pa

    if is_instance(frame, "polars", "LazyFrame"):
        raise InputError(f"{name} is a lazy frame; collect it, or save it as Parquet and use argda_scale.adapt.")
    cells = FrameCells(pa.table(frame) if isinstance(frame, pa.RecordBatch) else frame)
    cells.name, categorical, head = name, [], cells.rows(0, 16)
    for at, column in enumerate(cells.names):
        if cells.is_plain[at]:
            continue
        if cells.is_pandas and head.iloc[:, at].dtype.kind == "c":
            raise InputError(f"Complex data not supported: give {name} as real and imaginary columns.")
        if pa.types.is_nested(dtype := cells.column(head, at, 0, 16).type):
            raise InputError(f"Column {column!r} of {name} holds {dtype}; drop it, or give each value a column.")
        if pa.types.is_dictionary(dtype):
            categorical.append(at)
    return RawTable(cells, cells.coder.spellings, categorical)
