"""Parquet files and folders of parts, with a feature in each column or a vector in one."""

import base64
import gc
import os
from collections.abc import Collection, Iterator
from contextlib import closing
from itertools import chain
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from argda_scale.errors import InputError
from argda_scale.execution.machine import release_freed_memory
from argda_scale.io import sparse, urls
from argda_scale.io.formats.arrow_cells import floats, is_number, pandas_roles, plain, uuid_texts
from argda_scale.io.formats.base import VECTOR_STEP
from argda_scale.io.formats.parquet_parts import find_parts
from argda_scale.io.formats.table_file import BLOCK_VALUES, Batch, Kind, TableFile
from argda_scale.io.hints import Hints
from argda_scale.io.readers import Block, MappedReader, MemoryReader, cut
from argda_scale.io.staging import Staging
from argda_scale.messages import counted

# Each column being read holds a page as stored, the page decoded and a dictionary, usually 1 MB each.
_COLUMN_BYTES, _OPEN_BYTES = 3 * 2**20, 32 * 2**20
_TEXT_BYTES, _TEXT_ROWS = 2**21, 2**10  # text decoded at a time, and its rows if their size is unknown
_PAGE_COPIES = 4  # of a page of text, as it is decoded, made a dictionary and cut into rows
_FOOTER_GROWTH = 14  # bytes of memory for each byte of a file's metadata
_LISTS = ("list", "large_list", "fixed_size_list", "list_view", "large_list_view")


def _kind(dtype: pa.DataType) -> Kind:
    if _value_type(dtype):
        return "lists"
    if pa.types.is_nested(getattr(dtype, "storage_type", dtype)):
        return "nested"
    return "numbers" if is_number(dtype) and not pa.types.is_null(dtype) else "text"


class _Part:
    """One open file. Its partition's `keys` add columns, and so does pandas' range index."""

    def __init__(self, path: str, keys: dict[str, str | None], staging: Staging) -> None:
        self.path, self.staging = path, staging
        with urls.open_binary(path) as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - 8))
            end = file.read()
        self.held = _FOOTER_GROWTH * int.from_bytes(end[:4], "little") if end[4:] == b"PAR1" else 0
        staging.require(self.held, f"Loading the metadata of {path}", "write it in fewer row groups")
        self.file = self._open()
        self.metadata, self.schema = self.file.metadata, self.file.schema_arrow
        self.edges = np.cumsum([0, *(self.metadata.row_group(at).num_rows for at in range(self.file.num_row_groups))])
        self.types = dict(zip(self.schema.names, self.schema.types, strict=True))
        leaves = [self.metadata.schema.column(at) for at in range(self.metadata.num_columns)]
        self.texts = {leaf.path: at for at, leaf in enumerate(leaves) if leaf.physical_type == "BYTE_ARRAY"}
        self.uuids = {leaf.path for leaf in leaves if leaf.logical_type.type == "UUID"}
        self.keys = {key: value for key, value in keys.items() if key not in self.types}
        pandas = self.schema.pandas_metadata or {}
        written_as = {each.get("field_name"): str(each.get("numpy_type")) for each in pandas.get("columns", [])}
        self.periods = {name: written_as[name] for name in self.types if written_as.get(name, "").startswith("period[")}
        self.types |= dict.fromkeys(self.periods, pa.string())
        index, self.categorical = pandas_roles(self.schema)
        if written := (self.metadata.metadata or {}).get(b"ARROW:schema"):  # Arrow restores only dictionaries of text
            self.categorical |= pandas_roles(pa.ipc.read_schema(pa.py_buffer(base64.b64decode(written))))[1]
        ranges = (each for each in pandas.get("index_columns", []) if isinstance(each, dict))
        named = (each for each in ranges if isinstance(each["name"], str) and each["name"] not in self.types)
        spans = {each["name"]: range(each["start"], each["stop"], each["step"]) for each in named}
        self.ranges = {name: span for name, span in spans.items() if len(span) == self.edges[-1]}
        self.kinds: dict[str, Kind] = {name: _kind(dtype) for name, dtype in self.types.items()}
        self.kinds.update((name, "key") for name in self.keys)
        self.kinds.update((name, "index") for name in (*index, *self.ranges))

    def _open(self, **options: object) -> pq.ParquetFile:
        source, buffer = (urls.open_binary(self.path), 2**20) if urls.is_url(self.path) else (self.path, 2**16)
        try:
            return pq.ParquetFile(source, buffer_size=buffer, pre_buffer=False, **options)
        except pa.ArrowNotImplementedError as error:
            raise InputError(
                f"{self.path} has a column of a type that Arrow cannot read ({error}), such as polars' Int128; "
                "cast it to Int64, Float64 or text, and save the file again."
            ) from error

    def close(self) -> None:
        self.file.close()
        del self.file, self.metadata

    def column(self, group: int, name: str) -> Iterator[pa.Array]:
        """One column of a row group, in pieces of bounded size."""
        if name not in self.types:
            for start, stop in cut(self.edges[group], self.edges[group + 1], VECTOR_STEP):
                key = pa.repeat(pa.scalar(self.keys.get(name), pa.string()), stop - start)
                yield pa.array(self.ranges[name][start:stop], pa.int64()) if name in self.ranges else key
            return
        width = self.types[name].byte_width if pa.types.is_fixed_size_binary(self.types[name]) else 8
        step = _TEXT_BYTES // (8 + (self._text_width(group, name) if name in self.texts else width))
        for batch in self.file.iter_batches(max(1, step), [group], [name], use_threads=False):
            values = getattr(batch.column(0), "storage", batch.column(0))
            if name in self.periods:
                values = _period_texts(values, self.periods[name])
            yield uuid_texts(values) if name in self.uuids else values

    def _text_width(self, group: int, name: str) -> int:
        """The bytes to reckon with for a row. Arrow decodes a page whole, so the largest must fit the budget."""
        chunk = self.metadata.row_group(group).column(self.texts[name])
        pages = list(_pages(self.path, chunk))
        held = max(2 * stored + _PAGE_COPIES * decoded for stored, decoded, _ in pages)
        remedy = "write smaller pages or row groups, or leave it out with --ignore"
        self.staging.require(held, f"Reading column {name!r} of {self.path}", remedy)
        widths = [8, *(decoded // max(1, rows) for _, decoded, rows in pages)]
        if "DELTA_BYTE_ARRAY" in chunk.encodings:  # which stores a prefix once
            widths.append(_TEXT_BYTES // _TEXT_ROWS)
        if chunk.has_dictionary_page:  # whose long texts may repeat in every row
            with self._open(metadata=self.metadata, read_dictionary=[name]) as file:
                first = next(file.iter_batches(1, [group], [name], use_threads=False)).column(0)
            texts = plain(getattr(first, "dictionary", getattr(first, "storage", first)))
            widths.append(pc.max(pc.binary_length(texts)).as_py() or 0)
        return max(widths)


def _pages(path: str, chunk: pq.ColumnChunkMetaData) -> Iterator[tuple[int, int, int]]:
    """The stored bytes, decoded bytes and values of each page of a column.

    Arrow reports only their sums, and a budget for those would refuse ordinary files: a million ids lie in pages of
    1 MB, but some programs write one page. So the pages' headers are read, unless even the sum is small.
    """
    if chunk.total_uncompressed_size < _TEXT_BYTES:
        yield chunk.total_compressed_size, chunk.total_uncompressed_size, chunk.num_values
        return
    with urls.open_binary(path, 2**12) as file:
        start = file.seek(min(filter(None, (chunk.dictionary_page_offset, chunk.data_page_offset))))
        while file.tell() < start + chunk.total_compressed_size:
            _, decoded, stored, *_, details = _thrift_struct(file)
            yield stored, decoded, details[0]
            file.seek(stored, os.SEEK_CUR)


def _thrift_struct(file: IO[bytes]) -> list[Any]:
    """The sizes and inner structs of a page's header, in order. Its flags and bytes are passed over."""

    def varint() -> int:
        byte = file.read(1)[0]
        return byte if byte < 128 else byte - 128 + (varint() << 7)

    fields: list[Any] = []
    while kind := file.read(1)[0] & 15:
        if kind in (5, 6):
            fields.append(varint() >> 1)
        elif kind == 8:
            file.seek(varint(), os.SEEK_CUR)
        elif kind == 12:
            fields.append(_thrift_struct(file))
    return fields


class ParquetTable(TableFile):
    """It has the columns of all its parts, and every part must have those that are read."""

    def __init__(self, path: str, hints: Hints, staging: Staging) -> None:
        self.path, self.staging = path, staging
        self.parts, declared = find_parts(path)
        if not self.parts:
            raise InputError(f"{path} is a folder with no Zarr store or Parquet files in it; name a data file.")
        self.rows = 0
        self._unfreed = 0  # bytes of closed parts' metadata
        self.width: int | None = None  # of the vectors, once one has been seen
        self.precise: set[str] = set()  # the columns that float32 would not hold
        kinds: dict[str, Kind] = {}
        for part in self._each_part():
            if not kinds:
                names, self.categorical = part.schema.names, part.categorical
            kinds |= {name: kind for name, kind in part.kinds.items() if name not in kinds}
            self.precise |= {name for name in part.kinds if not _fits_float32(part.types.get(name, pa.string()))}
            self.rows += int(part.edges[-1])
        kinds |= {name: _kind(dtype) for name, dtype in declared.items() if name not in kinds}
        names += list(kinds)[len(set(names)) :]  # the schema's own may repeat, and are then refused
        super().__init__(path, staging, names, [kinds[name] for name in names])
        self.keys = self.of_kind(["key"])
        # A Delta table's own columns are empty in the parts that were written before them.
        self.optional = {name for name in declared if kinds[name] != "lists"}

    def _each_part(self) -> Iterator[_Part]:
        for path, keys in self.parts.items():
            with closing(_Part(path, keys, self.staging)) as part:
                yield part
            self._unfreed += part.held
            if self._unfreed > _OPEN_BYTES:
                gc.collect()  # Arrow's metadata and its schema refer to each other, and so outlive the file
                release_freed_memory()
                self._unfreed = 0

    def _groups(self, names: list[str], kinds: Collection[Kind]) -> Iterator[tuple[_Part, int]]:
        """The row groups that have rows. Each part is checked for these columns, which must be of these kinds."""
        for part in self._each_part():
            for name in names:
                if name not in part.kinds and name not in self.optional:
                    raise InputError(
                        f"{part.path} lacks the column {name!r}; give every part the same columns, or --ignore it."
                    )
                if name in part.types and _kind(part.types[name]) not in kinds:
                    raise InputError(
                        f"{part.path}: column {name!r} holds {part.types[name]}; "
                        "give one value for each row, or --ignore it."
                    )
            yield from ((part, group) for group in np.flatnonzero(np.diff(part.edges)).tolist())

    def version(self) -> object:
        return [(urls.absolute(part), urls.files_under(part)) for part in self.parts], self.names

    def vector(self, name: str) -> Iterator[np.ndarray]:
        for part, group in self._groups([name], ("numbers", "text")):
            yield from map(_as_vector, part.column(group, name))

    def batches(self, features: list[int], along: Collection[str], notes: list[str]) -> Iterator[Batch]:
        names, is_lists, done = [self.names[at] for at in features], self.kinds[features[0]] == "lists", 0
        dtype = np.float64 if self.precise.intersection(names) else np.float32
        kinds: list[Kind] = ["lists"] if is_lists else ["numbers", "text"]
        for part, group in self._groups(names, kinds):
            if is_lists:
                blocks = self._vectors(part, group, names[0], dtype, done)
            else:
                blocks = self._scalars(part, group, names, dtype)
            for block in blocks:
                yield block, {}
                self.staging.report(self.path, done := done + block.shape[0], self.rows)

    def _scalars(self, part: _Part, group: int, names: list[str], dtype: type) -> Iterator[np.ndarray]:
        """Row blocks of one row group. What is too much to hold open at once is read in strips, through the disk."""
        rows = part.metadata.row_group(group).num_rows
        numeric = [name in part.types and is_number(part.types[name]) for name in names]
        numbers, most = np.flatnonzero(numeric), _OPEN_BYTES // min(_COLUMN_BYTES, 24 * rows + 2**16)
        places = [numbers[at : at + most] for at in range(0, len(numbers), most)]
        strips = [_numbers(part.file, group, [names[at] for at in strip], dtype) for strip in places]
        for at in np.flatnonzero(np.logical_not(numeric)):
            places.append(np.array([at]))
            strips.append(self.coder(values).astype(dtype)[:, None] for values in part.column(group, names[at]))
        if len(strips) < 2:
            yield from chain(*strips)
            return
        step = max(1, BLOCK_VALUES // len(names))
        copies = [MemoryReader(np.vstack(list(each))) if rows <= step else self.staging.dense(each) for each in strips]
        for start in range(0, rows, step):
            block = np.empty((min(step, rows - start), len(names)), dtype)
            for strip, copy in zip(places, copies, strict=True):
                block[:, strip] = copy.read(start, start + len(block))
            yield block
        for copy in copies:
            if isinstance(copy, MappedReader):
                os.remove(copy.path)

    def _vectors(self, part: _Part, group: int, name: str, dtype: type, first: int) -> Iterator[Block]:
        if self.width is None:
            self.width = int(_vector_widths(next(part.file.iter_batches(1, [group], [name])).column(0))[0])
        step = max(1, BLOCK_VALUES // max(self.width, 1))
        for batch in part.file.iter_batches(step, [group], [name], use_threads=False):
            widths = _vector_widths(batch.column(0))
            if len(odd := np.flatnonzero((widths != self.width) | (widths == 0))):
                raise self._odd_vector(
                    first + odd[0], name, f"has {counted(widths[odd[0]], 'value')}, and the first has {self.width}"
                )
            block = _vector_block(batch.column(0), self.width, dtype)
            if not np.isfinite(block.data if sparse.issparse(block) else block).all():
                entries = sparse.coo_array(block)
                raise self._odd_vector(
                    first + entries.row[~np.isfinite(entries.data)][0], name, "has a gap or is infinite"
                )
            yield block
            first += len(batch)

    def _odd_vector(self, row: int, name: str, fault: str) -> InputError:
        return InputError(
            f"{self.path}, row {row}, column {name!r}: the vector {fault}; "
            "give every row a vector of as many finite numbers."
        )


def _value_type(dtype: pa.DataType) -> pa.DataType | None:
    """The type of the numbers in a column of vectors. None for any other column."""
    dtype = getattr(dtype, "storage_type", dtype)
    if pa.types.is_struct(dtype) and [field.name for field in dtype] == ["type", "size", "indices", "values"]:
        dtype = dtype.field("values").type
    is_list = any(getattr(pa.types, f"is_{kind}")(dtype) for kind in _LISTS)
    return dtype.value_type if is_list and is_number(dtype.value_type) else None


def _fits_float32(dtype: pa.DataType) -> bool:
    dtype = _value_type(dtype) or dtype
    return dtype == pa.float32() or (_kind(dtype) == "numbers" and dtype.bit_width <= 16)


def _as_vector(values: pa.Array) -> np.ndarray:
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if pa.types.is_temporal(values.type):
        values = values.cast(pa.string())
    if pa.types.is_integer(values.type) and values.null_count:  # as floats, long ids would lose digits
        return np.array(values.to_pylist(), object)
    return values.to_numpy(zero_copy_only=False)


def _lengths(lists: pa.Array) -> np.ndarray:
    return pc.list_value_length(lists).fill_null(0).to_numpy()


def _vector_widths(column: pa.Array) -> np.ndarray:
    column = getattr(column, "storage", column)
    if not pa.types.is_struct(column.type):
        return _lengths(column)
    kind, size, _, values = column.flatten()
    return np.where(floats(kind) == 0, floats(size), _lengths(values)).astype(np.int64)


def _vector_block(column: pa.Array, width: int, dtype: type) -> Block:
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


def _period_texts(ordinals: pa.Array, dtype: str) -> pa.Array:
    """pandas stores a month or a quarter as a count since 1970."""
    import pandas as pd

    periods = pd.arrays.PeriodArray(ordinals.fill_null(pd.NaT.value).to_numpy(), dtype=pd.PeriodDtype(dtype))
    return pa.array(list(map(str, periods)), pa.string(), mask=periods.isna())


def _numbers(file: pq.ParquetFile, group: int, names: list[str], dtype: type) -> Iterator[np.ndarray]:
    for batch in file.iter_batches(max(1, BLOCK_VALUES // len(names)), [group], names, use_threads=False):
        yield np.column_stack([floats(batch.column(name), dtype) for name in names])


open_file = ParquetTable
