"""Parquet files and folders of parts, with a feature in each column or a vector in one."""

import base64
import gc
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from argda_scale.basics import sparse, urls
from argda_scale.basics.wording import counted, listing
from argda_scale.blocks.machine import release_freed_memory
from argda_scale.blocks.readers import Block, MappedReader, MemoryReader
from argda_scale.errors import InputError
from argda_scale.files.arrow_cells import INDEX_NAME, floats, is_number, is_view, pandas_roles, uuid_texts
from argda_scale.files.base import VECTOR_STEP
from argda_scale.files.copies import Batch
from argda_scale.files.hints import Hints
from argda_scale.files.parquet_parts import find_parts
from argda_scale.files.staging import Staging
from argda_scale.files.table_file import BLOCK_VALUES, Kind, TableFile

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
        self.rows = self.metadata.num_rows
        self.types = dict(zip(self.schema.names, self.schema.types, strict=True))
        leaves = [self.metadata.schema.column(at) for at in range(self.metadata.num_columns)]
        self.texts = {leaf.path: at for at, leaf in enumerate(leaves) if leaf.physical_type == "BYTE_ARRAY"}
        self.uuids = {leaf.path for leaf in leaves if leaf.logical_type.type == "UUID"}
        self.keys = {key: value for key, value in keys.items() if key not in self.types}
        pandas = self.schema.pandas_metadata or {}
        written_as = {each.get("field_name"): str(each.get("numpy_type")) for each in pandas.get("columns", [])}
        self.periods = {name: written_as[name] for name in self.types if written_as.get(name, "").startswith("period[")}
        self.types |= dict.fromkeys(self.periods, pa.string())
        self.index, self.categorical = pandas_roles(self.schema)
        if written := (self.metadata.metadata or {}).get(b"ARROW:schema"):  # Arrow restores only dictionaries of text
            self.categorical |= pandas_roles(pa.ipc.read_schema(pa.py_buffer(base64.b64decode(written))))[1]
        index = pandas.get("index_columns", [])
        ranges = {each["name"]: each for each in index if isinstance(each, dict) and isinstance(each["name"], str)}
        spans = {name: range(each["start"], each["stop"], each["step"]) for name, each in ranges.items()}
        self.ranges = {name: span for name, span in spans.items() if name not in self.types}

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

    def column(self, group: int, first: int, name: str) -> Iterator[pa.Array]:
        """One column of the row group that starts at row `first`, in pieces of bounded size."""
        rows = self.metadata.row_group(group).num_rows
        if name in self.texts:
            yield from self._text(group, name)
        elif name in self.types:
            width = self.types[name].byte_width if pa.types.is_fixed_size_binary(self.types[name]) else 8
            for batch in self.file.iter_batches(
                max(1, min(VECTOR_STEP, _TEXT_BYTES // width)), [group], [name], use_threads=False
            ):
                values = batch.column(0)
                stored = getattr(values, "storage", values)
                if name in self.periods:
                    yield _period_texts(stored, self.periods[name])
                else:
                    yield uuid_texts(stored) if name in self.uuids else values
        else:
            for start in range(0, rows, VECTOR_STEP):
                count = min(VECTOR_STEP, rows - start)
                if name in self.ranges:
                    yield pa.array(self.ranges[name][first + start :][:count], pa.int64())
                else:
                    yield pa.repeat(pa.scalar(self.keys.get(name), pa.string()), count)

    def _text(self, group: int, name: str) -> Iterator[pa.Array]:
        """Arrow decodes a page whole, and reports the size only of a column chunk, which may be one page."""
        chunk = self.metadata.row_group(group).column(self.texts[name])
        held = 2 * chunk.total_compressed_size + _PAGE_COPIES * chunk.total_uncompressed_size
        remedy = "write smaller row groups, or leave it out with --ignore"
        self.staging.require(held, f"Reading column {name!r} of {self.path}", remedy)
        row_bytes = chunk.total_uncompressed_size // max(1, chunk.num_values)
        if chunk.has_dictionary_page:  # whose long texts may repeat in every row
            with self._open(metadata=self.metadata, read_dictionary=[name]) as file:
                first = next(file.iter_batches(1, [group], [name], use_threads=False)).column(0)
            texts = getattr(first, "dictionary", getattr(first, "storage", first))
            row_bytes = max(row_bytes, (pc.max(pc.binary_length(texts)).as_py() or 0) if not is_view(texts.type) else 0)
        most = _TEXT_ROWS if "DELTA_BYTE_ARRAY" in chunk.encodings else VECTOR_STEP  # which stores a prefix once
        step = max(1, min(most, _TEXT_BYTES // (8 + row_bytes)))
        for batch in self.file.iter_batches(step, [group], [name], use_threads=False):
            values = getattr(batch.column(0), "storage", batch.column(0))
            yield values.dictionary_decode() if pa.types.is_dictionary(values.type) else values


class ParquetTable(TableFile):
    def __init__(self, path: str, staging: Staging) -> None:
        self.path, self.staging = path, staging
        self.parts, self.declared = find_parts(path)
        self._litter = 0  # bytes of the metadata of closed parts
        if not self.parts:
            raise InputError(f"{path} is a folder with no Zarr store or Parquet files in it; name a data file.")
        self.first = part = self._closed(next(iter(self.parts)))
        types = self.declared | part.types
        names = part.schema.names + [name for name in types if name not in part.types]
        kinds: list[Kind] = ["index" if name in part.index else _kind(types[name]) for name in names]
        self.keys = list(part.keys)
        ranges = [name for name, span in part.ranges.items() if len(span) == part.rows]
        kinds += ["key" if name in self.keys else "index" for name in self.keys + ranges]
        super().__init__(path, staging, names + self.keys + ranges, kinds)
        self.categorical = part.categorical
        self.width: int | None = None  # of the vectors, once one has been seen

    @contextmanager
    def _open(self, path: str) -> Iterator[_Part]:
        with closing(_Part(path, self.parts[path], self.staging)) as part:
            yield part
        self._litter += part.held
        if self._litter > _OPEN_BYTES:
            gc.collect()  # Arrow's metadata and its schema refer to each other, and so outlive the file
            release_freed_memory()
            self._litter = 0

    def _closed(self, path: str) -> _Part:
        """For its rows and types."""
        with self._open(path) as part:
            return part

    @cached_property
    def _optional(self) -> set[str]:
        """A table's own columns, which are empty in the parts that were written before them."""
        return {name for name, dtype in self.declared.items() if _kind(dtype) != "lists"}

    def is_typed(self, name: str) -> bool:
        return name not in self.keys

    def version(self) -> object:
        return [(urls.absolute(part), urls.files_under(part)) for part in self.parts], self.names

    def batches(self, features: list[int], vectors: list[int], notes: list[str]) -> Iterator[Batch]:
        names = [self.names[at] for at in features]
        rows, dtype = self._survey(names, [self.names[at] for at in vectors], notes)
        done = 0
        for path in self.parts:
            with self._open(path) as part:
                first = 0
                for group in range(part.metadata.num_row_groups):
                    if not (count := part.metadata.row_group(group).num_rows):
                        continue
                    for at in vectors:
                        yield from ((None, {at: values}) for values in part.column(group, first, self.names[at]))
                    if features and self.kinds[features[0]] == "lists":
                        blocks = self._vectors(part, group, names[0], dtype, done)
                    else:
                        blocks = self._scalars(part, group, first, names, dtype)
                    for block in blocks:
                        yield block, {}
                        done += block.shape[0]
                        self.staging.report(self.path, done, rows)
                    first += count

    def _survey(self, features: list[str], others: list[str], notes: list[str]) -> tuple[int, type]:
        """Check that every part has the columns. Return the rows, and the float type that holds them."""
        rows, dtype = 0, np.float32
        later: dict[str, None] = {}
        for part in chain([self.first], map(self._closed, list(self.parts)[1:])):
            path, rows = part.path, rows + part.rows
            later |= dict.fromkeys(
                name for name in part.types if name not in self.first.types and name not in self.declared
            )
            for name in (*features, *others):
                if not any(name in each for each in (part.types, part.keys, part.ranges, self._optional)):
                    raise InputError(f"{path} lacks the column {name!r}; give every part the same columns.")
            types = {name: part.types.get(name, pa.string()) for name in (*features, *others)}
            for name, own in types.items():
                if _kind(own) == "nested" or (_kind(own) == "lists" and name in others):
                    raise InputError(
                        f"{path}: column {name!r} holds {own}; give one value for each row, or --ignore it."
                    )
            for value in (_value_type(types[name]) or types[name] for name in features):
                if value != pa.float32() and (_kind(value) != "numbers" or value.bit_width > 16):
                    dtype = np.float64  # type: ignore[assignment]
        if unread := [name for name in later if not INDEX_NAME.fullmatch(name)]:
            notes.append(f"{self.path}: not read, as its first part lacks them: the columns {listing(unread)}.")
        return rows, dtype

    def _scalars(self, part: _Part, group: int, first: int, names: list[str], dtype: type) -> Iterator[np.ndarray]:
        """Row blocks of one row group. What is too much to hold open at once is read in strips, through the disk."""
        rows = part.metadata.row_group(group).num_rows
        numeric = [name in part.types and is_number(part.types[name]) for name in names]
        plain, most = np.flatnonzero(numeric), _OPEN_BYTES // min(_COLUMN_BYTES, 24 * rows + 2**16)
        places = [plain[at : at + most] for at in range(0, len(plain), most)]
        strips = [_numbers(part.file, group, [names[at] for at in strip], dtype) for strip in places]
        for at in np.flatnonzero(np.logical_not(numeric)):
            places.append(np.array([at]))
            strips.append(self.coder(values)[:, None] for values in part.column(group, first, names[at]))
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


def open_file(path: str, hints: Hints, staging: Staging) -> TableFile:
    return ParquetTable(path, staging)
