"""Parquet files and folders of parts, with a feature in each column or a vector in one."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from argda_scale.errors import InputError
from argda_scale.files.base import VECTOR_STEP, Sink
from argda_scale.files.hints import Hints
from argda_scale.files.staging import Staging
from argda_scale.files.table_file import BLOCK_VALUES, Kind, TableFile

# Each column being read holds a page as stored, the page decoded and a dictionary, usually 1 MB each.
_COLUMN_BYTES, _OPEN_BYTES = 3 * 2**20, 32 * 2**20
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def _is_number(dtype: pa.DataType) -> bool:
    types = pa.types
    return any(test(dtype) for test in (types.is_integer, types.is_floating, types.is_boolean, types.is_decimal))


def _is_list(dtype: pa.DataType) -> bool:
    return any(test(dtype) for test in (pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list))


def _kind(dtype: pa.DataType) -> Kind:
    if _is_list(dtype):
        return "lists" if _is_number(dtype.value_type) else "text"
    return "numbers" if _is_number(dtype) else "text"


def _parts(path: Path) -> list[Path]:
    """The data files of a folder, with part 2 before part 10. Names that start with _ or . are not data."""
    if not path.is_dir():
        return [path]
    files = [
        file
        for file in path.rglob("*")
        if file.is_file()
        and file.suffix.lower() in (".parquet", ".pq", "")
        and not any(name.startswith(("_", ".")) for name in file.relative_to(path).parts)
    ]
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(file)))


def _open(part: Path) -> pq.ParquetFile:
    return pq.ParquetFile(part, buffer_size=2**16, pre_buffer=False)


class ParquetTable(TableFile):
    """A folder named key=value adds a column, as partitioned data sets have it."""

    def __init__(self, path: str, staging: Staging) -> None:
        self.path, self.parts = path, _parts(Path(path))
        if not self.parts:
            raise InputError(f"{path} is a folder with no Zarr store or Parquet files in it; name a data file.")
        schema = pq.read_schema(self.parts[0])
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        kinds: list[Kind] = ["index" if field.name in index else _kind(field.type) for field in schema]
        keys = [key for key in self._keys(self.parts[0]) if key not in schema.names]
        super().__init__(path, staging, schema.names + keys, kinds + ["text"] * len(keys))
        self.width: int | None = None  # of the vectors, once one has been seen

    def is_typed(self, name: str) -> bool:
        return name not in self._keys(self.parts[0])

    def _keys(self, part: Path) -> dict[str, str]:
        folders = part.relative_to(self.path).parts[:-1]
        return {unquote(key): unquote(value) for key, _, value in (name.partition("=") for name in folders) if value}

    def blocks(self, features: list[int], sinks: Mapping[int, list[Sink]]) -> Iterator[np.ndarray]:
        names = [self.names[at] for at in features]
        rows, dtype = self._survey(names, [self.names[at] for at in sinks])
        done = 0
        for part in self.parts:
            with _open(part) as file:
                for at in sinks:
                    for values in self._column(file, part, self.names[at]):
                        for sink in sinks[at]:
                            sink(values)
                for group in range(file.num_row_groups if features else 0):
                    for block in self._row_group(file, group, names, dtype, done):
                        if not np.isfinite(block).all():
                            row, column = np.argwhere(~np.isfinite(block))[0]
                            content = (
                                "the value is missing or NaN" if np.isnan(block[row, column]) else "it is infinite"
                            )
                            raise self.bad_cell(f"row {done + row}", features[column % len(features)], content)
                        yield block
                        done += len(block)
                        self.staging.report(self.path, done, rows)

    def _survey(self, features: list[str], others: list[str]) -> tuple[int, type]:
        """Check that every part has the columns. Return the rows, and the float type that holds them."""
        rows, dtype = 0, np.float32
        for part in self.parts:
            with _open(part) as file:
                rows += file.metadata.num_rows
                types = {field.name: field.type for field in file.schema_arrow}
            for name in (*features, *others):
                if name not in types and name not in self._keys(part):
                    raise InputError(f"{part} lacks the column {name!r}; give every part the same columns.")
            for name in features:
                if name not in types or _kind(types[name]) == "text":
                    raise InputError(f"{part}: column {name!r} does not hold numbers; convert it, or --ignore it.")
                value = types[name].value_type if _is_list(types[name]) else types[name]
                if value != pa.float32() and value.bit_width > 16:
                    dtype = np.float64  # type: ignore[assignment]
        return rows, dtype

    def _column(self, file: pq.ParquetFile, part: Path, name: str) -> Iterator[np.ndarray]:
        if name not in file.schema_arrow.names:
            value, rows = self._keys(part)[name], file.metadata.num_rows
            for start in range(0, rows, VECTOR_STEP):
                yield np.full(min(VECTOR_STEP, rows - start), None if value == _NULL_PARTITION else value, object)
            return
        for batch in file.iter_batches(VECTOR_STEP, columns=[name], use_threads=False):
            column = batch.column(0)
            if pa.types.is_nested(column.type):
                raise InputError(f"{part}: labels and ids must be one value for each row, and {name!r} is not.")
            if pa.types.is_dictionary(column.type):
                column = column.dictionary_decode()
            if pa.types.is_temporal(column.type) or (column.null_count and pa.types.is_integer(column.type)):
                column = column.cast(pa.string())  # as floats, long ids would lose digits
            yield column.to_numpy(zero_copy_only=False)

    def _row_group(
        self, file: pq.ParquetFile, group: int, names: list[str], dtype: type, first: int
    ) -> Iterator[np.ndarray]:
        """Row blocks of one row group. Too many columns to hold open are read in strips, through the disk."""
        metadata = file.metadata.row_group(group)
        if not metadata.num_rows:
            return
        if _is_list(file.schema_arrow.field(names[0]).type):
            yield from self._vectors(file, group, names[0], dtype, first)
            return
        column_bytes = min(_COLUMN_BYTES, 24 * metadata.num_rows + 2**16)
        strips = [
            names[at : at + _OPEN_BYTES // column_bytes] for at in range(0, len(names), _OPEN_BYTES // column_bytes)
        ]
        if len(strips) == 1:
            yield from _scalars(file, group, names, dtype)
            return
        copies = [self.staging.dense(_scalars(file, group, strip, dtype)) for strip in strips]
        step = max(1, BLOCK_VALUES // len(names))
        for start in range(0, metadata.num_rows, step):
            yield np.hstack([copy.read(start, min(start + step, metadata.num_rows)) for copy in copies])
        for copy in copies:
            os.remove(copy.path)  # type: ignore[attr-defined]

    def _vectors(self, file: pq.ParquetFile, group: int, name: str, dtype: type, first: int) -> Iterator[np.ndarray]:
        if self.width is None:
            self.width = len(next(file.iter_batches(1, [group], [name])).column(0)[0].as_py() or ())
        for batch in file.iter_batches(max(1, BLOCK_VALUES // max(self.width, 1)), [group], [name], use_threads=False):
            lengths = pc.list_value_length(batch.column(0)).fill_null(0).to_numpy()
            if len(odd := np.flatnonzero((lengths != self.width) | (lengths == 0))):
                raise InputError(
                    f"{self.path}, row {first + odd[0]}, column {name!r}: the vector has {lengths[odd[0]]} values, "
                    f"and the first has {self.width}; give every row a vector of the same length."
                )
            yield _floats(batch.column(0).flatten(), dtype).reshape(len(batch), self.width)
            first += len(batch)


def _floats(values: pa.Array, dtype: type) -> np.ndarray:
    """Nulls become NaN."""
    return values.cast(pa.from_numpy_dtype(dtype), safe=False).to_numpy(zero_copy_only=False)


def _scalars(file: pq.ParquetFile, group: int, names: list[str], dtype: type) -> Iterator[np.ndarray]:
    for batch in file.iter_batches(max(1, BLOCK_VALUES // len(names)), [group], names, use_threads=False):
        yield np.column_stack([_floats(batch.column(name), dtype) for name in names])


def open_file(path: str, hints: Hints, staging: Staging) -> TableFile:
    return ParquetTable(path, staging)
