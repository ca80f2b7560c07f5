"""result.zarr: an uncompressed group, in chunks of whole rows, written a block at a time."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import zarr

from argda_scale.class_scores import classes_in, is_top_k, values_in
from argda_scale.domains import Coded
from argda_scale.io.label_tables import Columns
from argda_scale.io.readers import Reader
from argda_scale.io.row_names import RowNames
from argda_scale.io.staging import Progress

RESULT_FORMAT, RESULT_VERSION = "argda-result", 1
_CHUNK_VALUES, _CHUNK_ROWS, _CHUNK_BYTES = 2**19, 2**17, 2**20
_TEXT_BYTES = 24  # that a value costs besides its characters
_OPTIONS: dict[str, Any] = {"compressors": None, "config": {"write_empty_chunks": True}}


class ResultWriter:
    def __init__(self, path: Path, classes: np.ndarray) -> None:
        attributes = {"format": RESULT_FORMAT, "format_version": RESULT_VERSION, "classes": classes.tolist()}
        self._group = zarr.create_group(path, attributes=attributes)

    def _vector(self, name: str, rows: int, dtype: Any, longest: int = 0, **more: Any) -> zarr.Array:
        step = max(1, min(rows, _CHUNK_ROWS, _CHUNK_BYTES // (longest + _TEXT_BYTES)))
        return self._group.create_array(name, shape=(rows,), chunks=(step,), dtype=dtype, **_OPTIONS, **more)

    def vectors(self, columns: Columns) -> None:
        for name, column in columns.items():
            if isinstance(column, Coded):
                array = self._vector(name, len(column), str if column.is_text else column.names.dtype, column.longest)
                values = np.array(column.texts, object) if column.is_text else column.names
            else:
                lost = {"fill_value": np.nan} if column.dtype.kind == "f" else {"fill_value": -1}
                array = self._vector(name, len(column), column.dtype, **lost)
            for start in range(0, len(column), step := array.chunks[0]):
                rows = slice(start, start + step)
                array[rows] = values[column.codes[rows]] if isinstance(column, Coded) else column[rows]

    def row_names(self, names: RowNames) -> None:
        if names.numbers is not None:
            self.vectors({"rows": names.numbers})
        if ids := names.ids:
            attributes = {"name": ids.name, "longest": ids.longest}
            array = self._vector("ids", names.count, str, ids.longest, attributes=attributes)
            for at, block in enumerate(_regrouped(ids.blocks(), step := array.chunks[0])):
                array[at * step : (at + 1) * step] = block.to_numpy(zero_copy_only=False)

    def _matrix(self, name: str, shape: tuple[int, ...], dtype: str, fill: float) -> zarr.Array:
        chunks = (min(shape[0], max(1, _CHUNK_VALUES // shape[1])), shape[1])
        return self._group.create_array(name, shape=shape, chunks=chunks, dtype=dtype, fill_value=fill, **_OPTIONS)

    def matrix(self, name: str, matrix: Reader, progress: Progress) -> None:
        """Top-k scores become two arrays, of their values and of their classes."""
        top_k = is_top_k(matrix)
        values = self._matrix(f"{name}_values" if top_k else name, matrix.shape, "f4", np.nan)
        classes = self._matrix(f"{name}_classes", matrix.shape, "i4", -1) if top_k else None
        for start, block in matrix.blocks(step=values.chunks[0]):
            values[start : start + len(block)] = values_in(block)
            if classes is not None:
                classes[start : start + len(block)] = classes_in(block)
            progress(f"writing {name}", None, start + len(block), len(matrix))


def _regrouped(blocks: Iterable[pa.Array], step: int) -> Iterator[pa.Array]:
    """The same values in blocks of `step`, so that each chunk is written once."""
    waiting = pa.array([], pa.string())
    for block in blocks:
        waiting = pa.concat_arrays([waiting, block])
        while len(waiting) >= step:
            yield waiting[:step]
            waiting = waiting[step:]
    if len(waiting):
        yield waiting
