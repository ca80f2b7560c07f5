"""Parquet columns with a vector in each cell: lists of every kind, tensors, and Spark's dense and sparse vectors."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from argda_scale.basics import sparse
from argda_scale.blocks.readers import Block
from argda_scale.tabular.arrow_cells import floats, is_number

_LISTS = ("list", "large_list", "fixed_size_list", "list_view", "large_list_view")


def value_type(dtype: pa.DataType) -> pa.DataType | None:
    """The type of the numbers in a column of vectors. None for any other column."""
    dtype = getattr(dtype, "storage_type", dtype)
    if pa.types.is_struct(dtype) and [field.name for field in dtype] == ["type", "size", "indices", "values"]:
        dtype = dtype.field("values").type
    is_list = any(getattr(pa.types, f"is_{kind}")(dtype) for kind in _LISTS)
    return dtype.value_type if is_list and is_number(dtype.value_type) else None


def _lengths(lists: pa.Array) -> np.ndarray:
    return pc.list_value_length(lists).fill_null(0).to_numpy()


def vector_widths(column: pa.Array) -> np.ndarray:
    column = getattr(column, "storage", column)
    if not pa.types.is_struct(column.type):
        return _lengths(column)
    kind, size, _, values = column.flatten()
    return np.where(floats(kind) == 0, floats(size), _lengths(values)).astype(np.int64)


def vector_block(column: pa.Array, width: int, dtype: type) -> Block:
    """Spark's are CSR, since it stores each row in whichever form is smaller."""
    column = getattr(column, "storage", column)
    if not pa.types.is_struct(column.type):
        return floats(column.flatten(), dtype).reshape(len(column), width)
    kind, _, indices, values = column.flatten()
    ends, is_sparse = np.r_[0, np.cumsum(lengths := _lengths(values))], floats(kind) == 0
    places = np.arange(ends[-1]) - np.repeat(ends[:-1], lengths)
    places[np.repeat(is_sparse, lengths)] = indices.filter(is_sparse).flatten().to_numpy()
    block = sparse.csr_array((floats(values.flatten(), dtype), places, ends), (len(column), width))
    block.check_format()
    return block
