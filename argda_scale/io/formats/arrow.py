"""Arrow and Feather files, folders of them, Hugging Face's `save_to_disk` folder, and JSON Lines.

Uncompressed Arrow is read in place. The others are first copied to that form, a batch at a time.
"""

import io
import json
import mmap
import re
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from argda_scale.errors import InputError
from argda_scale.io import urls
from argda_scale.io.formats.base import data_files, line_blocks, reading
from argda_scale.io.formats.columnar import ColumnarTable, Part
from argda_scale.io.hints import Hints
from argda_scale.io.readers import cut
from argda_scale.io.staging import Staging
from argda_scale.messages import listing

_MAGIC = b"ARROW1"  # of the file format, which is the stream format with a footer
_PIECE_BYTES, _PIECE_COLUMNS = 2**22, 8  # the kernel maps up to 2 MB around each column's rows
_NAN = re.compile(rb'("(?:[^"\\]|\\.)*+")|\bNaN\b')  # outside strings. Python writes it, though it is no JSON
_ARRAY_BYTES = 600  # that Arrow holds for each column of each open batch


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
    """The first pass finds the keys and their types, since any of them may first appear in the last line."""
    found = pa.schema([])
    for table in _json_tables(path, staging):
        texts = (each.with_type(pa.string()) if pa.types.is_timestamp(each.type) else each for each in table.schema)
        found = pa.unify_schemas([found, pa.schema(texts)], promote_options="permissive")
    if not found:
        raise InputError(f"{path} is empty; export it again.")
    return _copy(_json_tables(path, staging, found), found, staging)


def _uncompressed(path: str, staging: Staging) -> str:
    """A local file of uncompressed Arrow with these rows."""
    with reading(path):
        with open(local := staging.local(path), "rb") as file:
            if file.read(len(_MAGIC)) != _MAGIC and "json" in "".join(Path(path).suffixes[-2:]).lower():
                return _from_json(path, staging)
        if not (size := (mapping := _Mapping(local)).unpacked_bytes()):
            return local
        what = f"Unpacking a batch of {path}"
        staging.require(size + 6 * _PIECE_BYTES, what, "write it uncompressed, or in smaller batches")
        return _copy(mapping.batches(), mapping.reader.schema, staging)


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
    parts: dict[str, Any] = {file: {} for file in files}
    return ColumnarTable(path, staging, ArrowPart, parts, locate=lambda file: _uncompressed(file, staging))
