"""pandas, polars and pyarrow frames as raw tables, converted a block at a time."""

import copy
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from argda_scale.blocks.adapters import is_instance
from argda_scale.blocks.readers import Block, Reader
from argda_scale.errors import InputError
from argda_scale.tabular.raw import RawTable

if TYPE_CHECKING:
    from argda_scale.tabular.frame_columns import Column

_PIECE_COPIES = 8  # of a piece of text, on its way to tokens
_MEASURED_ROWS = 2**10  # a frame of no more has its columns measured, and a longer one may hold any piece


class FrameCells(Reader):
    """The cells of a frame."""

    def __init__(self, frame: Any) -> None:
        from argda_scale.tabular import arrow_cells, frame_columns  # late: a fit on arrays need not load Arrow

        self.frame, self.coder = frame, arrow_cells.CellCoder()
        self.shape, self.dtype = tuple(frame.shape), np.dtype(np.float64)
        self.at = list(range(self.shape[1]))
        self.others: dict[int, Column]  # all but pandas' numbers, which it converts in one call, as a wide frame needs
        if is_instance(frame, "pandas", "DataFrame"):
            self.names = list(frame.columns)
            others = (at for at, dtype in enumerate(frame.dtypes) if dtype.kind not in "biuf")
            self.others = {at: frame_columns.PandasColumn(frame.iloc[:, at]) for at in others}
        elif is_instance(frame, "polars", "DataFrame"):
            self.names, self.others = frame.columns, dict(enumerate(map(frame_columns.PolarsColumn, frame)))
        else:
            self.names = frame.schema.names
            self.others = dict(enumerate(map(frame_columns.ArrowColumn, frame.columns)))
        sizes = (column.size(column.cut(0, min(len(self), _MEASURED_ROWS))) for column in self.others.values())
        piece = frame_columns.PIECE_BYTES if len(self) > _MEASURED_ROWS else max(sizes, default=0)
        self.decode_bytes = _PIECE_COPIES * min(piece, frame_columns.PIECE_BYTES)
        if self.names and all(isinstance(name, str) for name in self.names):
            self.columns = tuple(self.names)

    def only(self, at: list[int]) -> Self:
        part = copy.copy(self)
        part.at, part.shape = at, (len(self), len(at))
        return part

    def read(self, start: int, stop: int) -> Block:
        block = np.empty((stop - start, len(self.at)))
        if plain := {place: at for place, at in enumerate(self.at) if at not in self.others}:
            rows = self.frame.iloc[start:stop].iloc[:, list(plain.values())]
            block[:, list(plain)] = rows.to_numpy(np.float64, na_value=np.nan)
        for place, at in enumerate(self.at):
            if at in self.others:
                block[:, place] = np.concatenate([[], *map(self.coder, self.others[at].pieces(start, stop))])
        return block


def is_frame(matrix: Any) -> bool:
    kinds = ("pandas", "DataFrame"), ("polars", "DataFrame"), ("polars", "LazyFrame")
    return any(is_instance(matrix, *kind) for kind in (*kinds, ("pyarrow", "Table"), ("pyarrow", "RecordBatch")))


def frame_table(frame: Any, name: str) -> RawTable:
    import pyarrow as pa

    from argda_scale.tabular.arrow_types import holds_several

    if is_instance(frame, "polars", "LazyFrame"):
        raise InputError(f"{name} is a lazy frame; collect it, or save it as Parquet and use argda_scale.adapt.")
    if is_instance(frame, "pandas", "DataFrame") and any(dtype.kind == "c" for dtype in frame.dtypes):
        raise InputError(f"Complex data not supported: give {name} as real and imaginary columns.")
    cells = FrameCells(frame)
    cells.name, categorical = name, []
    for at, column in cells.others.items():
        types = [values.type for values in column.pieces(0, min(16, len(cells)))]
        if any(map(holds_several, types)):
            raise InputError(
                f"Column {cells.names[at]!r} of {name} holds lists or records; drop it, or give each value a column."
            )
        if any(map(pa.types.is_dictionary, types)):
            categorical.append(at)
    return RawTable(cells, cells.coder.spellings, categorical)
