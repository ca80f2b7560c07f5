"""Tables that are stored by column and read in place: the reader that the formats share, and Arrow files.

A format supplies a `Part`. The features are then a portable reader, which decodes a window of rows at a time.
Compressed Arrow and JSON Lines are first copied to uncompressed Arrow, a batch at a time.
"""

import copy
import functools
import io
import json
import mmap
import re
import struct
import uuid
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from argda_scale.errors import InputError
from argda_scale.io import urls
from argda_scale.io.formats.arrow_cells import CellCoder, VectorRows, floats, is_number, pandas_roles, plain, value_type
from argda_scale.io.formats.base import VECTOR_STEP, data_files, line_blocks, reading
from argda_scale.io.formats.raw_table import plain_numbers
from argda_scale.io.formats.table_file import Kind, TableFile
from argda_scale.io.hints import Hints
from argda_scale.io.readers import Block, Reader, cut, overlaps
from argda_scale.io.staging import Staging
from argda_scale.messages import listing

Keys = Mapping[str, str | None]  # the values of a part's partition columns
_WINDOW_BYTES, _WINDOW_ROWS = 2**25, 2**17  # the most that one read should return
_KEPT_VALUES = 2**19  # for which Arrow may keep memory that it has freed
_MAGIC = b"ARROW1"  # of the file format, which is the stream format with a footer
_PIECE_BYTES, _PIECE_COLUMNS = 2**22, 8  # the kernel maps up to 2 MB around each column's rows
_NAN = re.compile(rb'("(?:[^"\\]|\\.)*+")|\bNaN\b')  # outside strings. Python writes it, though it is no JSON
_ARRAY_BYTES = 600  # that Arrow holds for each column of each open batch


def _kind(dtype: pa.DataType) -> Kind:
    if value_type(dtype):
        return "lists"
    if pa.types.is_nested(getattr(dtype, "storage_type", dtype)):
        return "nested"
    return "numbers" if is_number(dtype) and not pa.types.is_null(dtype) else "text"


def _fits_float32(dtype: pa.DataType) -> bool:
    dtype = value_type(dtype) or dtype
    return dtype == pa.float32() or (_kind(dtype) == "numbers" and dtype.bit_width <= 16)


class Part(ABC):
    """One file of a table, in groups of rows. A subclass is made from a path alone, and is read from any thread."""

    held = 0  # the memory that its metadata takes
    keys: Keys  # set by its table

    def __init__(self, path: str, schema: pa.Schema, group_rows: Sequence[int]) -> None:
        self.path, self.schema, self.edges = path, schema, np.cumsum([0, *group_rows])
        self.types = dict(zip(schema.names, schema.types, strict=True))
        pandas = schema.pandas_metadata or {}
        written_as = {each.get("field_name"): str(each.get("numpy_type")) for each in pandas.get("columns", [])}
        self.periods = {name: written_as[name] for name in self.types if written_as.get(name, "").startswith("period[")}
        self.class_names = _class_names(schema)
        self.types |= dict.fromkeys((*self.periods, *self.class_names), pa.string())
        index, self.categorical = pandas_roles(schema)
        # pandas stores a named range index in its metadata alone.
        ranges = (each for each in pandas.get("index_columns", []) if isinstance(each, dict))
        named = (each for each in ranges if isinstance(each["name"], str) and each["name"] not in self.types)
        spans = {each["name"]: range(each["start"], each["stop"], each["step"]) for each in named}
        self.ranges = {name: span for name, span in spans.items() if len(span) == self.edges[-1]}
        self.kinds: dict[str, Kind] = {name: _kind(dtype) for name, dtype in self.types.items()}
        self.kinds.update((name, "index") for name in (*index, *self.ranges))

    @abstractmethod
    def batches(self, group: int, names: list[str], start: int, stop: int, step: int) -> Iterator[pa.RecordBatch]:
        """Rows `start` to `stop` of a group, at most `step` at a time. A batch may hold only some of the columns."""

    @staticmethod
    @abstractmethod
    def prepare(source: str, staging: Staging) -> str:
        """The path to open for a user's file: its own, or that of a copy. Raises if the budget has no room for it."""

    @abstractmethod
    def reading_bytes(self, group: int, name: str) -> int:
        """The memory that reading a column takes besides its batches."""

    @abstractmethod
    def null_count(self, name: str) -> int:
        """The nulls in a column, as far as the file's metadata tells."""

    def stored_values(self, name: str) -> int:
        """The number of values in a column of sparse vectors."""
        spans = overlaps(self.edges, 0, self.edges[-1])
        pieces = (piece for group, start, stop in spans for piece in self.cells(group, name, start, stop))
        return sum(len(piece.field("values").flatten()) for piece in pieces)

    def cells(self, group: int, name: str, start: int, stop: int) -> Iterator[pa.Array]:
        """One column of these rows of a group, in pieces. One that the file lacks is its partition's value, or null."""
        if name not in self.kinds:
            key = pa.scalar(self.keys.get(name), pa.string())
            return (pa.repeat(key, last - first) for first, last in cut(start, stop, VECTOR_STEP))
        if name in self.ranges:
            span = self.ranges[name][self.edges[group] :]
            return (pa.array(span[first:last], pa.int64()) for first, last in cut(start, stop, VECTOR_STEP))
        return (self.decoded(name, batch.column(0)) for batch in self.batches(group, [name], start, stop, VECTOR_STEP))

    def decoded(self, name: str, values: pa.Array) -> pa.Array:
        """A column's values as the user's own library shows them."""
        if name in self.class_names:  # where -1 is no label
            return self.class_names[name].take(pc.if_else(pc.less(values, 0), None, values))
        return _period_texts(values, self.periods[name]) if name in self.periods else values


def _class_names(schema: pa.Schema) -> dict[str, pa.Array]:
    """The names behind the codes of each ClassLabel column that Hugging Face wrote."""
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features") or {}
    return {
        name: pa.array(about["names"], pa.string())
        for name, about in features.items()
        if isinstance(about, dict) and about.get("_type") == "ClassLabel" and about.get("names")
        if name in schema.names and pa.types.is_integer(schema.field(name).type)
    }


def _period_texts(ordinals: pa.Array, dtype: str) -> pa.Array:
    """pandas' periods as text. It stores a month or a quarter as a count since 1970."""
    import pandas as pd

    counts = plain(ordinals).fill_null(pd.NaT.value).to_numpy()
    periods = pd.arrays.PeriodArray(counts, dtype=pd.PeriodDtype(dtype))
    return pa.array(list(map(str, periods)), pa.string(), mask=periods.isna())


@functools.lru_cache(maxsize=2)  # a source's part and a target's
def _opened(opener: Any, path: str, session: str) -> Part:
    """An open part. The process keeps it, since a worker gets a new copy of the reader with each task."""
    return opener(path)


@dataclass(frozen=True)
class _PartList:
    """A table's files in row order, in a form that a worker can open."""

    opener: Any  # a subclass of Part
    paths: list[str]
    keys: list[Keys]
    edges: np.ndarray
    session: str  # differs each time the table is opened, so that no part is remembered from an earlier state

    def open(self, at: int) -> Part:
        with urls.expected(self.paths[at]):
            part = _opened(self.opener, self.paths[at], self.session)
        if part.edges[-1] != self.edges[at + 1] - self.edges[at]:
            raise urls.changed(part.path)
        part.keys = self.keys[at]
        return part

    def groups(self, start: int, stop: int) -> Iterator[tuple[Part, int, int, int]]:
        """For each group that has some of these rows: its part, its number in the part, and their span in it."""
        for at, first, last in overlaps(self.edges, start, stop):
            part = self.open(at)
            yield from ((part, *span) for span in overlaps(part.edges, first, last))

    def column(self, name: str, start: int, stop: int, step: int) -> Iterator[pa.Array]:
        """These rows of a stored column, at most `step` at a time."""
        for part, group, first, last in self.groups(start, stop):
            yield from (batch.column(0) for batch in part.batches(group, [name], first, last, step))


def _size_window(rows: Reader, most_bytes: int, held: int) -> None:
    """Set how many rows a reader decodes together, and its memory. `held` is that of an open part and its pages."""
    # A power of two, so that windows tile the engine's spans.
    rows.chunk_rows = max(1, min(len(rows), _WINDOW_ROWS, 2 ** (most_bytes // rows.row_bytes).bit_length() // 2))
    # A caller's last block keeps the previous window alive, and Arrow keeps some of what it frees.
    rows.decode_bytes = held + rows.chunk_rows * rows.row_bytes + 32 * min(_KEPT_VALUES, len(rows) * rows.row_values)


class _ScalarColumns(Reader):
    """Reader of a table with a feature in each column. Text becomes tokens, as `raw_table` describes them."""

    def __init__(self, files: _PartList, name: str, names: list[str], dtype: type, held: int) -> None:
        self.files, self.name, self.names, self.held, self.coder = files, name, names, held, CellCoder()
        self.shape, self.dtype = (int(files.edges[-1]), len(names)), np.dtype(dtype)
        _size_window(self, _WINDOW_BYTES, held)

    def only(self, at: list[int]) -> Self:
        """These columns as float64. The others are not read."""
        part = copy.copy(self)
        part.names, part.shape, part.dtype = [self.names[each] for each in at], (len(self), len(at)), np.dtype(float)
        _size_window(part, _WINDOW_BYTES, self.held)
        return part

    def read(self, start: int, stop: int) -> Block:
        block = np.empty((stop - start, len(self.names)), self.dtype)
        places = {name: at for at, name in enumerate(self.names)}
        filled: Counter[str] = Counter()
        with reading(self.name):
            for name, values in self._pieces(start, stop):
                block[filled[name] : filled[name] + len(values), places[name]] = values
                filled[name] += len(values)
            if any(filled[name] != len(block) for name in places):
                raise ValueError("a column has fewer rows than the file states")
        return block

    def _pieces(self, start: int, stop: int) -> Iterator[tuple[str, np.ndarray]]:
        for part, group, first, last in self.files.groups(start, stop):
            numeric = {name: name in part.types and is_number(part.types[name]) for name in self.names}
            if numbers := [name for name in self.names if numeric[name]]:
                for batch in part.batches(group, numbers, first, last, VECTOR_STEP):
                    for name, values in zip(batch.schema.names, batch.columns, strict=True):
                        yield name, floats(values, self.dtype.type)
            for name in (name for name in self.names if not numeric[name]):
                yield from ((name, self.coder(values)) for values in part.cells(group, name, first, last))


class ColumnarTable(TableFile):
    """A table with the columns of all its `parts`, or just those of a `declared` schema.

    Every part must have the columns that are read, but a declared column is empty in the parts that predate it.
    """

    def __init__(
        self,
        path: str,
        staging: Staging,
        opener: type[Part],
        parts: Mapping[str, Keys],
        declared: Mapping[str, pa.DataType] | None = None,
    ) -> None:
        session, paths, rows = uuid.uuid4().hex, list[str](), list[int]()
        kinds: dict[str, Kind] = {}
        self.sources, self.held = list(parts), 0
        self.precise: set[str] = set()  # the columns that float32 would not hold
        for source, keys in parts.items():
            paths.append(urls.locate(urls.absolute(opener.prepare(source, staging))))
            part = _opened(opener, paths[-1], session)
            self.held = max(self.held, part.held)
            if not rows:
                names, self.categorical = part.schema.names, part.categorical
            own: dict[str, Kind] = part.kinds | {name: "key" for name in keys if name not in part.kinds}
            kinds |= {name: kind for name, kind in own.items() if name not in kinds}
            self.precise |= {name for name in own if not _fits_float32(part.types.get(name, pa.string()))}
            rows.append(int(part.edges[-1]))
        if declared:
            names = list(kinds := {name: kinds.get(name) or _kind(dtype) for name, dtype in declared.items()})
        names += list(kinds)[len(set(names)) :]  # the schema's own may repeat, and are then refused
        super().__init__(path, staging, names, [kinds[name] for name in names])
        self.keys = self.of_kind(["key"])
        self.optional = {name for name in declared or () if kinds[name] != "lists"}
        self.files = _PartList(opener, paths, list(parts.values()), np.cumsum([0, *rows]), session)
        if path not in parts:
            self.parts = [(each.removeprefix(path).lstrip("/\\"), n) for each, n in zip(parts, rows, strict=True)]

    def version(self) -> object:
        return [urls.version(source) for source in self.sources], self.names

    def close(self) -> None:
        _opened.cache_clear()

    def _checked_parts(self, names: list[str], kinds: Collection[Kind]) -> Iterator[Part]:
        """Each part, once it is known to have these columns, and that they are of these kinds."""
        for at, source in enumerate(self.sources):
            part = self.files.open(at)
            for name in names:
                if name not in part.kinds and name not in part.keys and name not in self.optional:
                    raise InputError(
                        f"{source} lacks the column {name!r}; give every part the same columns, or --ignore it."
                    )
                if name in part.types and _kind(part.types[name]) not in kinds:
                    raise InputError(
                        f"{source}: column {name!r} holds {part.types[name]}; "
                        "give one value for each row, or --ignore it."
                    )
            yield part

    def _require_pages(self, part: Part, group: int, name: str) -> int:
        size = part.reading_bytes(group, name) if name in part.types else 0
        remedy = "write smaller pages or row groups, or leave it out with --ignore"
        self.staging.require(size, f"Reading column {name!r} of {part.path}", remedy)
        return size

    def ids(self, name: str) -> Iterator[pa.Array]:
        """A column in its own type."""
        for part in self._checked_parts([name], ("numbers", "text")):
            for group, start, stop in overlaps(part.edges, 0, part.edges[-1]):
                self._require_pages(part, group, name)
                for values in map(plain, part.cells(group, name, start, stop)):
                    yield values.dictionary_decode() if pa.types.is_dictionary(values.type) else values

    def vector(self, name: str) -> Iterator[np.ndarray]:
        for values in self.ids(name):
            if pa.types.is_integer(values.type) and values.null_count:  # as floats, long ids would lose digits
                yield np.array(values.to_pylist(), object)
            else:
                is_time = pa.types.is_temporal(values.type)
                yield (values.cast(pa.string()) if is_time else values).to_numpy(zero_copy_only=False)

    def read(self, features: list[str], transposed: bool = False, along: Collection[str] = ()) -> Reader:
        rows = self._in_place(features)
        if not transposed:
            return rows
        if rows.nnz is not None:
            raise InputError(f"{self.path} has a sparse vector for each sample; leave out --samples-in-columns.")
        # A sample then spans every part, and only a copy can be read by sample.
        return self.staging.dense((block for _, block in plain_numbers(rows).blocks()), transposed=True)

    def _in_place(self, names: list[str]) -> Reader:
        is_lists, pages, nnz = names[0] in self.of_kind(["lists"]), 0, None
        nulls = np.zeros(len(names), int)
        for part in self._checked_parts(names, ["lists"] if is_lists else ["numbers", "text"]):
            groups = np.diff(part.edges)
            for at, name in enumerate(names):
                is_absent = name not in part.kinds and part.keys.get(name) is None
                nulls[at] += part.null_count(name) if name in part.types else part.edges[-1] * is_absent
            stored = {name: part.types[name] for name in names if name in part.types and groups.any()}
            texts = {name for name, dtype in stored.items() if _kind(dtype) == "text"}
            # A page of text may be of any size. Those of numbers are alike, so one column of each type stands for all.
            numbers = {dtype: name for name, dtype in stored.items() if name not in texts}.values()
            probes = [(group, name) for name in texts for group in np.flatnonzero(groups).tolist()]
            probes += [(int(groups.argmax()), name) for name in numbers]
            pages = max([pages, *(self._require_pages(part, group, name) for group, name in probes)])
            if is_lists and pa.types.is_struct(part.types[names[0]]):
                nnz = (nnz or 0) + part.stored_values(names[0])
        dtype = np.float64 if self.precise.intersection(names) else np.float32
        portable = all(map(urls.is_shared, self.files.paths))
        if is_lists:
            pieces = functools.partial(self.files.column, names[0])
            rows = VectorRows(self.path, names[0], pieces, int(self.files.edges[-1]), dtype, nnz)
            _size_window(rows, _WINDOW_BYTES // 4 if nnz is None else _WINDOW_BYTES, self.held + pages)
            rows.decode_bytes += rows.chunk_rows * rows.row_values * rows.dtype.itemsize  # the pieces of a window
            rows.portable = portable
            return rows
        cells = _ScalarColumns(self.files, self.path, names, dtype, self.held + pages)
        cells.portable = portable
        table = self.raw_table(cells, names, cells.coder.spellings)
        table.nulls = nulls
        return table


class _Mapping:
    """A mapped file. The pages that have been touched count as resident until they are released."""

    def __init__(self, path: str) -> None:
        with open(path, "rb") as file:
            self.pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self.buffer, self.has_footer = pa.py_buffer(self.pages), self.pages[: len(_MAGIC)] == _MAGIC
        opener = pa.ipc.open_file if self.has_footer else pa.ipc.open_stream
        self.reader = opener(self.buffer, memory_pool=pa.system_memory_pool())  # Arrow's own keeps what is freed

    def release(self) -> None:
        if hasattr(mmap, "MADV_DONTNEED"):  # Windows releases them itself
            self.pages.madvise(mmap.MADV_DONTNEED)

    def batches(self) -> Iterator[pa.RecordBatch]:
        reader = self.reader
        for batch in map(reader.get_batch, range(reader.num_record_batches)) if self.has_footer else reader:
            self.release()
            yield batch
            del batch  # before the next is decoded

    def _messages(self) -> Iterator[pa.Message]:
        if not self.has_footer:
            return iter(pa.ipc.MessageReader.open_stream(self.buffer))
        footer = self.pages[-10 - int.from_bytes(self.pages[-10:-6], "little") : -10]
        blocks = _structs(footer, _child(footer, _child(footer), 3), 3)  # Footer.recordBatches
        return (pa.ipc.read_message(self.buffer[start:]) for start, *_ in blocks)

    def unpacked_bytes(self) -> int:
        """The memory that decoding the largest batch takes, or 0 if the file is not compressed.

        pyarrow tells neither before it decodes a batch. Each compressed buffer starts with its decoded size.
        """
        largest = 0
        for message in (each for each in self._messages() if each.type == "record batch"):
            header, body = message.metadata.to_pybytes(), message.body
            if not _child(header, batch := _child(header, _child(header), 2), 3):  # Message.header, its compression
                break
            buffers = _structs(header, _child(header, batch, 2), 2)  # RecordBatch.buffers
            sizes = (max(size, struct.unpack_from("<q", body, start)[0]) for start, size in buffers if size)
            largest = max(1, largest, body.size + sum(sizes))
            self.release()
        return largest


def _child(flat: bytes, table: int = 0, field: int = 0) -> int:
    """In FlatBuffers, where a table's field points to, or 0 if it is absent. Without a table, the root."""
    if table:
        slots = table - struct.unpack_from("<i", flat, table)[0]
        offsets = np.frombuffer(flat, "<u2", struct.unpack_from("<H", flat, slots)[0] // 2, slots)[2:].tolist()
        if field >= len(offsets) or not offsets[field]:
            return 0
        table += offsets[field]
    return int(table + struct.unpack_from("<I", flat, table)[0])


def _structs(flat: bytes, at: int, width: int) -> list[list[int]]:
    """A FlatBuffers vector of structs, each of `width` 64-bit words."""
    count = struct.unpack_from("<I", flat, at)[0] if at else 0
    return np.frombuffer(flat, "<i8", width * count, at + 4).reshape(-1, width).tolist()


class ArrowPart(Part):
    """An uncompressed Arrow file or stream, whose batches are views of its mapped pages."""

    def __init__(self, path: str) -> None:
        self.mapping = _Mapping(path)
        self.groups = list(self.mapping.batches())
        super().__init__(path, self.mapping.reader.schema, [len(batch) for batch in self.groups])

    @staticmethod
    def prepare(source: str, staging: Staging) -> str:
        with reading(source):
            with open(local := staging.local(source), "rb") as file:
                if file.read(len(_MAGIC)) != _MAGIC and "json" in "".join(Path(source).suffixes[-2:]).lower():
                    return _from_json(source, staging)
            if not (size := (mapping := _Mapping(local)).unpacked_bytes()):
                return local
            what = f"Unpacking a batch of {source}"
            staging.require(size + 6 * _PIECE_BYTES, what, "write it uncompressed, or in smaller batches")
            return _copy(mapping.batches(), mapping.reader.schema, staging)

    def reading_bytes(self, group: int, name: str) -> int:
        pages = min(self.mapping.buffer.size, (2 + _PIECE_COLUMNS) * _PIECE_BYTES)
        return pages + _ARRAY_BYTES * len(self.groups) * len(self.schema)

    def null_count(self, name: str) -> int:
        return sum(batch.column(name).null_count for batch in self.groups)

    def batches(self, group: int, names: list[str], start: int, stop: int, step: int) -> Iterator[pa.RecordBatch]:
        for left, right in cut(0, len(names), _PIECE_COLUMNS):
            columns = self.groups[group].select(names[left:right])
            for first, last in cut(start, stop, step):
                yield from self._pieces(columns[first:last])

    def _pieces(self, batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        """Halve a batch until its pieces are small, since any row may hold a long text."""
        batch.validate()
        if batch.nbytes > _PIECE_BYTES + batch[:1].nbytes:  # every slice counts a whole dictionary
            yield from self._pieces(batch[: len(batch) // 2])
            yield from self._pieces(batch[len(batch) // 2 :])
        else:
            batch.validate(full=True)  # Arrow's kernels trust a damaged file's offsets
            yield batch
            self.mapping.release()


def _copy(batches: Iterable[pa.RecordBatch | pa.Table], schema: pa.Schema, staging: Staging) -> str:
    with staging.create() as file, pa.ipc.new_stream(file, schema) as writer:
        for batch in batches:
            writer.write(batch)
            staging.write(file, b"")  # which checks the budget, if the folder is in RAM
            del batch
    return file.name


def _json_tables(path: str, staging: Staging, schema: pa.Schema | None = None) -> Iterator[pa.Table]:
    for first, lines in line_blocks(path, staging):
        if text := b"".join(lines).strip():
            text = _NAN.sub(lambda match: match[1] or b"null", text) if b"NaN" in text else text
            try:
                whole = pa.json.ReadOptions(use_threads=False, block_size=len(text) + 1)
                yield pa.json.read_json(io.BytesIO(text), whole, pa.json.ParseOptions(explicit_schema=schema))
            except pa.ArrowInvalid as error:
                raise InputError(
                    f"{path} is not JSON Lines ({error}, where line {first:,} is row 0); write one object on each "
                    "line, and give each key one type."
                ) from error


def _from_json(path: str, staging: Staging) -> str:
    """Copy JSON Lines to Arrow. A first pass finds the keys and their types, which may first show in the last line."""
    found = pa.schema([])
    for table in _json_tables(path, staging):
        texts = (each.with_type(pa.string()) if pa.types.is_timestamp(each.type) else each for each in table.schema)
        found = pa.unify_schemas([found, pa.schema(texts)], promote_options="permissive")
    if not found:
        raise InputError(f"{path} is empty; export it again.")
    return _copy(_json_tables(path, staging, found), found, staging)


def _files_in(folder: str) -> list[str]:
    """A folder's data files. Hugging Face lists them in state.json, and leaves caches of other rows beside them."""

    def read(name: str) -> Any:
        return json.loads(urls.read_bytes(urls.join(folder, name)))

    if urls.exists(urls.join(folder, "dataset_dict.json")):
        splits = listing(urls.join(folder, split) for split in read("dataset_dict.json")["splits"])
        raise InputError(f"{folder} holds several splits; name one of {splits}.")
    if urls.exists(urls.join(folder, "state.json")):
        return [each["filename"] for each in read("state.json")["_data_files"]]
    return data_files(folder, (".arrow", ".feather", ".ipc", ".arrows", ".jsonl", ".ndjson"))


def open_arrow(path: str, hints: Hints, staging: Staging) -> ColumnarTable:
    files = [urls.join(path, name) for name in _files_in(path)] if urls.is_dir(path) else [path]
    if not files:
        raise InputError(f"{path} has no rows; export it again.")
    return ColumnarTable(path, staging, ArrowPart, {file: {} for file in files})
