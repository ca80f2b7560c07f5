"""Write a result block by block: its label tables, as CSV or Parquet, and result.zarr."""

import base64
import os
import shutil
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing
from functools import partial
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import zarr

from argda_scale.class_scores import classes_in, is_top_k, values_in
from argda_scale.domains import Coded
from argda_scale.execution.machine import release_freed_memory
from argda_scale.io.adapters import as_reader
from argda_scale.io.formats.base import PARQUET_SUFFIXES
from argda_scale.io.readers import Reader, Span, Vector, cut
from argda_scale.io.row_names import Ids, RowNames
from argda_scale.io.staging import Progress
from argda_scale.messages import fold

WRITING_BYTES = 30_000_000  # what a writer adds to the resident size
TASK_ROWS = 2**19
_BLOCK_ROWS, _BLOCK_BYTES = 2**15, 2**20
_FORMULA = r"^[=+\-@\t\r]"  # what a spreadsheet would run
_NUMBER = r"^[-+]?\d+\.?\d*([eE][-+]?\d+)?$"
_SPECIAL = r'[,;"\t\r\n]'  # semicolons and tabs separate cells in some locales

RowValues = Mapping[str, Coded | Vector]  # by the column's name
TaskMap = Callable[[Callable[[Span], Any], list[Span]], list[Any]]  # such as `Fit.map`
RESULT_FORMAT, RESULT_VERSION = "argda-result", 1
_CHUNK_VALUES, _CHUNK_ROWS, _CHUNK_BYTES = 2**19, 2**17, 2**20
_TEXT_BYTES = 24  # that a value costs besides its characters
Blocks = Callable[[int, int, int], Iterator[Any]]  # from (start, stop, step)


def in_turn(task: Callable[[Span], Any], spans: list[Span]) -> list[Any]:
    return list(map(task, spans))


def task_spans(rows: int, step: int) -> list[Span]:
    """The rows that each task writes: a whole number of steps."""
    return cut(0, rows, step * max(1, TASK_ROWS // step))


def _csv_cells(column: pa.Array) -> pa.Array:
    """A column as the text of its cells. A value that repeats, as labels and rounded numbers do, is formatted once."""
    if pa.types.is_floating(column.type):
        rounded = column.to_numpy(zero_copy_only=False).astype(np.float64).round(4)
        column = pa.array(rounded, from_pandas=True).dictionary_encode()
        return column.dictionary.cast(pa.string()).take(column.indices)
    if pa.types.is_dictionary(column.type):
        return _csv_cells(column.dictionary).take(column.indices)
    if not pa.types.is_string(column.type):
        return column.cast(pa.string())
    if (formula := pc.match_substring_regex(column, _FORMULA)).true_count:  # an apostrophe keeps it text
        formula = pc.and_not(formula, pc.match_substring_regex(column, _NUMBER))
        column = pc.if_else(formula, pc.binary_join_element_wise("'", column, ""), column)
    if (special := pc.match_substring_regex(column, _SPECIAL)).true_count:
        quoted = pc.binary_join_element_wise('"', pc.replace_substring(column, '"', '""'), '"', "")
        column = pc.if_else(special, quoted, column)
    return column


class TableWriter:
    """Writes Parquet if the name says so, with every value as it is, and otherwise CSV."""

    def __init__(self, path: Path, header: bool = True) -> None:
        self.is_parquet, self._header = path.suffix.lower() in PARQUET_SUFFIXES, header
        self._file = open(path, "wb")  # noqa: SIM115
        self._library: Any = import_module("pyarrow.parquet") if self.is_parquet else None  # CSV need not wait for it
        self._parquet: Any = None

    def write(self, columns: dict[str, pa.Array]) -> None:
        if self.is_parquet:
            repeating = [name for name, column in columns.items() if pa.types.is_dictionary(column.type)]
            table = pa.table(columns | {name: columns[name].dictionary_decode() for name in repeating})
            # Statistics would hold two ids of each block until the end.
            self._parquet = self._parquet or self._library.ParquetWriter(
                self._file, table.schema, write_statistics=False, use_dictionary=repeating
            )
            self._parquet.write_table(table)
            return
        if self._header and not self._file.tell():
            self._write_lines([pa.array([name]) for name in columns])
        self._write_lines(list(columns.values()))

    def _write_lines(self, columns: list[pa.Array]) -> None:
        """Arrow's CSV writer would format every number anew, and quote all text or none."""
        lines = pc.binary_join_element_wise(*map(_csv_cells, columns), ",", null_handling="replace")
        if len(lines):
            self._file.write(pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0].as_buffer())
            self._file.write(b"\n")

    def close(self) -> None:
        with self._file:
            if self._parquet:
                self._parquet.close()
        pa.default_memory_pool().release_unused()
        release_freed_memory()


class LabelWriter:
    """Writes a line for each row from `first` on: its id or its number, the columns given, and its place in a part."""

    def __init__(self, path: Path, names: RowNames, first: int = 0) -> None:
        self._table, self._names, self._next = TableWriter(path, header=not first), names, first
        self._next_ids = names.ids.cursor(first) if names.ids else None

    def write(self, columns: RowValues, span: Span | None = None) -> None:
        """Append all the rows of these columns, or a `span` of them."""
        names = self._names
        start, stop = span or (0, len(next(iter(columns.values()))))
        text = sum(getattr(column, "longest", 0) for column in (names.ids, *columns.values()))
        for first, last in cut(start, stop, max(1, min(_BLOCK_ROWS, _BLOCK_BYTES // max(1, text)))):
            numbers = names.numbers_in(self._next, self._next + last - first)
            key = self._next_ids(last - first) if self._next_ids else pa.array(numbers)
            key = names.ids.typed(key) if names.ids and self._table.is_parquet else key
            cells = {name: self._cells(column, slice(first, last)) for name, column in columns.items()}
            self._table.write({key_heading(names, columns): key} | cells | names.places_in_parts(numbers))
            self._next += last - first

    def close(self) -> None:
        self._table.close()

    def _cells(self, column: Coded | Vector, rows: slice) -> pa.Array:
        """These rows of a column as an Arrow array, with null for NaN."""
        if isinstance(column, Coded):
            names = column.names if self._table.is_parquet and not column.is_text else column.texts
            return pa.DictionaryArray.from_arrays(column.codes[rows], pa.array(names))
        return pa.array(column[rows], pa.float32(), from_pandas=True)


def write_labels(path: Path, names: RowNames, columns: RowValues, run: TaskMap = in_turn) -> None:
    """Each task formats a part of a CSV file, and the parts are then joined. A Parquet file has one writer."""
    path = path.absolute()
    spans = task_spans(names.count, _BLOCK_ROWS) if path.suffix == ".csv" else [(0, names.count)]
    parts = (run if len(spans) > 1 else in_turn)(partial(_write_part, path, names, columns), spans)
    with open(path, "ab") as whole:
        for part in parts[1:]:
            with open(part, "rb") as file:
                shutil.copyfileobj(file, whole, _BLOCK_BYTES)
            part.unlink()


def _write_part(path: Path, names: RowNames, columns: RowValues, span: Span) -> Path:
    part = path.with_name(f"{path.name}.{span[0]}") if span[0] else path
    with closing(LabelWriter(part, names, span[0])) as writer:
        writer.write(columns, span)
    return part


def key_heading(names: RowNames, others: Collection[str]) -> str:
    """The heading of the first column: that of the ids, unless another column has it."""
    if names.ids is None:
        return "row"
    return "id" if fold(names.ids.name) in others else names.ids.name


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
            self._fill(array, partial(_blocks, values, np.asarray))
            return
        for index in range(array.nchunks):
            chunk = self._path.joinpath(name, "c", str(index), *["0"] * (array.ndim - 1))
            chunk.parent.mkdir(parents=True, exist_ok=True)
            try:
                os.link(values.chunk_path(index), chunk)  # a move would cost a killed run its checkpoints
            except OSError:  # another disk, or one without links
                shutil.copyfile(values.chunk_path(index), chunk)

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
            self._numbers(name, matrix, step)
            return
        for part, dtype, function in (("values", "f4", values_in), ("classes", "i4", classes_in)):
            self._fill(self._create(f"{name}_{part}", matrix.shape, dtype, step), partial(_blocks, matrix, function))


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
