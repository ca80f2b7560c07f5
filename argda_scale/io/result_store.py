"""result.zarr: an uncompressed group in chunks of whole rows. Each task writes chunks of its own."""

import base64
import os
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import zarr

from argda_scale.class_scores import classes_in, is_top_k, values_in
from argda_scale.domains import Coded
from argda_scale.io.adapters import as_reader
from argda_scale.io.label_tables import RowValues, TaskMap, in_turn, task_spans
from argda_scale.io.readers import Reader, Span, Vector, cut
from argda_scale.io.row_names import Ids, RowNames
from argda_scale.io.staging import Progress

RESULT_FORMAT, RESULT_VERSION = "argda-result", 1
_CHUNK_VALUES, _CHUNK_ROWS, _CHUNK_BYTES = 2**19, 2**17, 2**20
_TEXT_BYTES = 24  # that a value costs besides its characters
Blocks = Callable[[int, int, int], Iterator[Any]]  # from (start, stop, step)


class ResultWriter:
    """Writes result.zarr. `run` spreads each array's chunks over tasks, which must be able to reach `path`."""

    def __init__(self, path: Path, classes: np.ndarray, run: TaskMap = in_turn) -> None:
        attributes = {"format": RESULT_FORMAT, "format_version": RESULT_VERSION, "classes": classes.tolist()}
        self._path, self._run = path.absolute(), run
        self._group = zarr.create_group(self._path, attributes=attributes)

    def _create(self, name: str, shape: tuple[int, ...], dtype: Any, step: int, **more: Any) -> zarr.Array:
        if dtype is not str:
            more["fill_value"] = {"f": np.nan, "i": -1}.get(np.dtype(dtype).kind)
        more |= {"compressors": None, "config": {"write_empty_chunks": True}}
        chunks = (max(1, min(shape[0], step)), *shape[1:])
        return self._group.create_array(name, shape=shape, chunks=chunks, dtype=dtype, **more)

    def _fill(self, array: zarr.Array, blocks: Blocks) -> None:
        task = partial(_write_chunks, array, self._path / array.basename / "c", blocks)
        self._run(task, task_spans(array.shape[0], array.chunks[0]))

    def _numbers(self, name: str, values: Any, step: int) -> None:
        """Write an array of numbers. A scratch table's chunk files are already in this form, so they are linked."""
        array = self._create(name, values.shape, values.dtype, getattr(values, "tile", step))
        if not hasattr(values, "chunk_path"):
            return self._fill(array, partial(_blocks, values, np.asarray))
        for index in range(array.nchunks):
            chunk = self._path.joinpath(name, "c", str(index), *["0"] * (array.ndim - 1))
            chunk.parent.mkdir(parents=True, exist_ok=True)
            try:
                os.link(values.chunk_path(index), chunk)  # a move would cost a killed run its checkpoints
            except OSError:  # another disk, or one without links
                shutil.copyfile(values.chunk_path(index), chunk)
        return None

    def vectors(self, columns: RowValues) -> None:
        for name, column in columns.items():
            if isinstance(column, Coded):
                names = pa.array(column.texts) if column.is_text else column.names
                dtype = str if column.is_text else names.dtype
                array = self._create(name, (len(column),), dtype, _text_rows(column.longest))
                self._fill(array, partial(_blocks, column.codes, names.take))
            else:
                self._numbers(name, column, _text_rows(0))

    def row_names(self, names: RowNames) -> None:
        if names.numbers is not None:
            self.vectors({"rows": names.numbers})
        if ids := names.ids:
            attributes = {"name": ids.name, "longest": ids.longest}
            if ids.type != pa.string():
                attributes["arrow_schema"] = base64.b64encode(pa.schema({"id": ids.type}).serialize()).decode()
            array = self._create("ids", (names.count,), str, _text_rows(ids.longest), attributes=attributes)
            self._fill(array, partial(_id_blocks, ids))

    def matrix(self, name: str, matrix: Reader, progress: Progress) -> None:
        """Top-k scores become two arrays, of their values and of their classes."""
        progress(f"writing {name}", None, 0, 1)
        step = _CHUNK_VALUES // matrix.shape[1]
        if not is_top_k(matrix):
            return self._numbers(name, matrix, step)
        for part, dtype, function in (("values", "f4", values_in), ("classes", "i4", classes_in)):
            self._fill(self._create(f"{name}_{part}", matrix.shape, dtype, step), partial(_blocks, matrix, function))
        return None


def _text_rows(longest: int) -> int:
    return min(_CHUNK_ROWS, _CHUNK_BYTES // (longest + _TEXT_BYTES))


def _blocks(values: Vector, function: Callable[[Any], Any], start: int, stop: int, step: int) -> Iterator[Any]:
    return (function(block) for _, block in as_reader(values).blocks(start, stop, step))


def _id_blocks(ids: Ids, start: int, stop: int, step: int) -> Iterator[pa.Array]:
    return map(ids.cursor(start), (last - first for first, last in cut(start, stop, step)))


def _write_chunks(array: zarr.Array, folder: Path, blocks: Blocks, span: Span) -> None:
    for (start, stop), block in zip(cut(*span, step := array.chunks[0]), blocks(*span, step), strict=True):
        if isinstance(block, pa.Array):
            folder.mkdir(exist_ok=True)
            (folder / str(start // step)).write_bytes(_vlen_utf8(block, step))
        else:
            array[start:stop] = block


def _vlen_utf8(texts: pa.Array, rows: int) -> bytes:
    """A chunk of text: its count, then each text after its length. Zarr's codec is far slower, and holds the GIL."""
    lengths = pc.binary_length(texts).view(pa.binary(4)).cast(pa.binary())
    entries = pc.binary_join_element_wise(lengths, texts.cast(pa.binary()), b"")
    joined = pc.binary_join(pa.ListArray.from_arrays([0, len(entries)], entries), b"")[0].as_py()
    return b"".join([rows.to_bytes(4, "little"), joined, bytes(4 * (rows - len(texts)))])


def stored_ids(array: zarr.Array) -> Ids:
    """The ids of a finished result."""
    about: dict[str, Any] = dict(array.attrs)
    schema = about.get("arrow_schema")
    kind = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(schema))).types[0] if schema else pa.string()
    starts = [*range(0, array.shape[0], array.chunks[0]), array.shape[0]]

    def blocks(at: int) -> Iterator[pa.Array]:
        return (pa.array(np.asarray(array[slice(*span)]).tolist(), pa.string()) for span in pairwise(starts[at:]))

    return Ids(about["name"], about["longest"], starts, blocks, kind)
