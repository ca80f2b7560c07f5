"""Parquet files, folders of parts and Delta Lake tables.

pyarrow can start to read only at the first row of a row group, which may hold millions, and it tells nothing of a
column's pages. So we read the pages' headers ourselves, and show pyarrow just the pages that hold the wanted rows.
"""

import base64
import io
import json
import os
import re
import tempfile
from collections.abc import Iterator
from typing import IO, Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from argda_scale.errors import InputError
from argda_scale.io import urls
from argda_scale.io.formats.arrow_cells import pandas_roles, plain, uuid_texts
from argda_scale.io.formats.base import PARQUET_SUFFIXES, in_number_order
from argda_scale.io.formats.columnar import ColumnarTable, Keys, Part
from argda_scale.io.hints import Hints
from argda_scale.io.staging import Staging
from argda_scale.messages import listing, warn

_OPEN_BYTES = 2**23  # for the columns of a short row group, which are read together
_SHORT_GROUP = 2**14  # rows
_TEXT_BYTES, _TEXT_ROWS = 2**21, 2**10  # text decoded at a time, and its rows if their size is unknown
_PAGE_COPIES = 4  # of a page of text, as it is decoded, made a dictionary and cut into rows
_FOOTER_GROWTH = 14  # bytes of memory for each byte of a file's metadata
_PAGE = np.dtype([(field, np.int64) for field in ("offset", "stored", "decoded", "values", "uses_dictionary")])
_DICTIONARY_PAGE, _DATA_PAGE_V2, _DICTIONARY_ENCODINGS = 2, 3, (2, 8)  # as parquet.thrift numbers them
_PARQUET_NAME = re.compile(r"\.(parquet|parq|pq)(\.\w+)?$", re.I)
_NULL_KEYS = ("__HIVE_DEFAULT_PARTITION__", "")


class _Splice(io.RawIOBase):
    """A file whose bytes from `cut` on are those from `resume` to `end`. At first it is the whole file."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file, self.size, self.at = file, file.seek(0, os.SEEK_END), 0
        self.cut = self.resume = self.end = self.size

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self.at = offset + (0, self.at, self.size)[whence]
        return self.at

    def read(self, size: Any = -1) -> bytes:
        start, self.at = self.at, min(self.at + size, max(self.at, self.cut + self.end - self.resume))
        before = self._range(start, min(self.at, self.cut))
        return before + self._range(*(max(at - self.cut, 0) + self.resume for at in (start, self.at)))

    def _range(self, start: int, stop: int) -> bytes:
        self.file.seek(start)
        return self.file.read(max(0, stop - start))


class ParquetPart(Part):
    def __init__(self, path: str) -> None:
        self.buffer = 2**20 if urls.is_url(path) else 2**16
        with urls.open_ranged(path) as file:
            try:
                parquet = pq.ParquetFile(file)
            except pa.ArrowNotImplementedError as error:
                raise InputError(
                    f"{path} has a column of a type that Arrow cannot read ({error}), such as polars' Int128; "
                    "cast it to Int64, Float64 or text, and save the file again."
                ) from error
            self.metadata, self.size = parquet.metadata, file.seek(0, os.SEEK_END)
        self.held = _FOOTER_GROWTH * self.metadata.serialized_size
        groups = [self.metadata.row_group(at).num_rows for at in range(self.metadata.num_row_groups)]
        super().__init__(path, parquet.schema_arrow, groups)
        if written := (self.metadata.metadata or {}).get(b"ARROW:schema"):  # Arrow restores only dictionaries of text
            self.categorical |= pandas_roles(pa.ipc.read_schema(pa.py_buffer(base64.b64decode(written))))[1]
        schema = pq.ParquetSchema(self.metadata)  # `metadata.schema` would make a cycle, which outlives the part
        self.leaves: dict[str, list[int]] = {}  # each column's stored columns, of which a struct has several
        for at, (name, *_) in enumerate(parquet.reader.column_paths):
            self.leaves.setdefault(name, []).append(at)
        flat = {name: schema.column(at[0]) for name, at in self.leaves.items()}
        self.texts = {name for name, leaf in flat.items() if leaf.physical_type == "BYTE_ARRAY"}
        self.uuids = {name for name, leaf in flat.items() if leaf.logical_type.type == "UUID"}
        self._walked: dict[tuple[int, int], np.ndarray] = {}

    @staticmethod
    def prepare(source: str, staging: Staging) -> str:
        with urls.open_ranged(path := staging.seekable(source)) as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - 8))
            if (end := file.read()).endswith(b"PAR1"):
                size = _FOOTER_GROWTH * int.from_bytes(end[:4], "little")
                staging.require(size, f"Loading the metadata of {source}", "write it in fewer row groups")
        return path

    def reading_bytes(self, group: int, name: str) -> int:
        """Arrow decodes a page whole. Most programs write pages of 1 MB, but some write one for a row group."""
        copies = _PAGE_COPIES if name in self.texts else 2  # for numbers, a page and a dictionary
        page = max(2 * stored + copies * decoded for stored, decoded, _ in self._page_sizes(group, name))
        return self.buffer + page + _OPEN_BYTES * (self.metadata.row_group(group).num_rows <= _SHORT_GROUP)

    def null_count(self, name: str) -> int:
        groups = map(self.metadata.row_group, range(self.metadata.num_row_groups))
        return sum(getattr(group.column(self.leaves[name][0]).statistics, "null_count", 0) or 0 for group in groups)

    def stored_values(self, name: str) -> int:
        groups = map(self.metadata.row_group, range(self.metadata.num_row_groups))
        return sum(group.column(self.leaves[name][-1]).num_values for group in groups)

    def decoded(self, name: str, values: pa.Array) -> pa.Array:
        return uuid_texts(getattr(values, "storage", values)) if name in self.uuids else super().decoded(name, values)

    def batches(self, group: int, names: list[str], start: int, stop: int, step: int) -> Iterator[pa.RecordBatch]:
        rows = self.metadata.row_group(group).num_rows
        together = 1 if rows > _SHORT_GROUP else _OPEN_BYTES // (24 * rows + 2**14)
        with urls.expected(self.path), urls.open_ranged(self.path, 2**12) as file:
            if (splice := _Splice(file)).size != self.size:
                raise urls.changed(self.path)
            parquet = self._reader(splice)
            for strip in (names[at : at + together] for at in range(0, len(names), together)):
                row, splice.cut, splice.resume, splice.end = 0, self.size, self.size, self.size
                if len(strip) == len(self.leaves[strip[0]]) == 1 and stop - start < rows:
                    row, splice.cut, splice.resume, splice.end = self._pages_of(group, strip[0], start, stop)
                size = max(1, min(step, stop - row, _TEXT_BYTES // (8 + self._row_bytes(file, group, strip[0]))))
                for batch in parquet.iter_batches(size, [group], strip, use_threads=False):
                    if row + len(batch) > start:
                        yield batch.select(strip)[max(0, start - row) : stop - row]
                    if (row := row + len(batch)) >= stop:
                        break

    def _reader(self, file: Any, **options: object) -> pq.ParquetFile:
        source = pa.PythonFile(file, "r")
        return pq.ParquetFile(source, metadata=self.metadata, buffer_size=self.buffer, pre_buffer=False, **options)

    def _pages_of(self, group: int, name: str, start: int, stop: int) -> tuple[int, ...]:
        """The first row of the pages that hold these rows, and the `cut`, `resume` and `end` that show just them."""
        leaf, about = self.leaves[name][0], self.metadata.row_group(group)
        width, uneven = divmod(about.column(leaf).num_values, about.num_rows)
        if uneven:  # vectors of several lengths, which reading them reports
            return 0, self.size, self.size, self.size
        pages = self._pages(group, leaf)
        before = np.cumsum(pages["values"]) - pages["values"]
        bounds = np.flatnonzero(before % width == 0)  # a page may begin in the middle of a vector
        first = bounds[np.searchsorted(before[bounds], start * width, "right") - 1]
        last = bounds[np.searchsorted(before[bounds], stop * width)]
        cut = int(pages["values"][0] == 0 and pages["uses_dictionary"][first:last].any())
        return int(before[first] // width), *pages["offset"][[cut, first, last]].tolist()

    def _pages(self, group: int, leaf: int) -> np.ndarray:
        """The pages of a stored column, and an empty one at its end. A dictionary's page counts no values."""
        if (pages := self._walked.get((group, leaf))) is None:
            chunk, found = self.metadata.row_group(group).column(leaf), []
            with urls.open_ranged(self.path, self.buffer if urls.is_url(self.path) else 2**10) as file:
                start = file.seek(min(filter(None, (chunk.dictionary_page_offset, chunk.data_page_offset))))
                while (offset := file.tell()) < start + chunk.total_compressed_size:
                    kind, decoded, stored, *_, details = _thrift_struct(file)
                    encoding = details[3 if kind == _DATA_PAGE_V2 else 1]
                    values = details[0] * (kind != _DICTIONARY_PAGE)
                    found.append((offset, stored, decoded, values, encoding in _DICTIONARY_ENCODINGS))
                    file.seek(stored, os.SEEK_CUR)
            if len(self._walked) > 2 * self.metadata.num_columns:
                self._walked.clear()
            pages = self._walked[group, leaf] = np.array([*found, (offset, 0, 0, 0, 0)], _PAGE)
        return pages

    def _page_sizes(self, group: int, name: str) -> list[tuple[int, int, int]]:
        """The stored bytes, decoded bytes and values of each page. A small column counts as one page."""
        chunk = self.metadata.row_group(group).column(leaf := self.leaves[name][-1])
        if chunk.total_uncompressed_size < _TEXT_BYTES:
            return [(chunk.total_compressed_size, chunk.total_uncompressed_size, chunk.num_values)]
        return self._pages(group, leaf)[["stored", "decoded", "values"]].tolist()

    def _row_bytes(self, file: IO[bytes], group: int, name: str) -> int:
        """The most that a row of a column of text may take, on average over a batch."""
        if name not in self.texts:
            return self.types[name].byte_width if pa.types.is_fixed_size_binary(self.types[name]) else 8
        chunk = self.metadata.row_group(group).column(self.leaves[name][0])
        widths = [8, *(decoded // values for _, decoded, values in self._page_sizes(group, name) if values)]
        if "DELTA_BYTE_ARRAY" in chunk.encodings:  # which stores a prefix once
            widths.append(_TEXT_BYTES // _TEXT_ROWS)
        if chunk.has_dictionary_page:  # whose long texts may repeat in every row
            parquet = self._reader(_Splice(file), read_dictionary=[name])
            first = next(parquet.iter_batches(1, [group], [name], use_threads=False)).column(0)
            texts = plain(getattr(first, "dictionary", getattr(first, "storage", first)))
            widths.append(pc.max(pc.binary_length(texts)).as_py() or 0)
        return max(widths)


def _thrift_struct(file: IO[bytes]) -> list[Any]:
    """The integers and inner structs of a page's header, in order. Its flags and bytes are passed over."""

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


def open_parquet(path: str, hints: Hints, staging: Staging) -> ColumnarTable:
    """A folder's parts are read in number order: part 2 before part 10."""
    if not urls.is_dir(path):
        return ColumnarTable(path, staging, ParquetPart, {path: {}})
    declared: dict[str, pa.DataType] = {}
    files = dict(_data_files(path, {os.path.realpath(path)}, declared, staging))
    others = {name for name in files if not _is_parquet(urls.join(path, name), staging)}
    if not (names := in_number_order(sorted(files.keys() - others))):
        raise InputError(f"{path} is a folder with no Zarr store or Parquet files in it; name a data file.")
    if others:
        warn(f"{path}: not read, as they are not Parquet files: {listing(sorted(others))}.")
    return ColumnarTable(path, staging, ParquetPart, {urls.join(path, name): files[name] for name in names}, declared)


def _is_parquet(path: str, staging: Staging) -> bool:
    """Whether a file is Parquet by its name or its first bytes. The name is enough, so a damaged part is an error."""
    if _PARQUET_NAME.search(path):
        return True
    with urls.open_ranged(staging.seekable(path)) as file:
        return file.read(4) == b"PAR1"


def _data_files(
    folder: str, seen: set[str], declared: dict[str, pa.DataType], staging: Staging
) -> Iterator[tuple[str, Keys]]:
    """Each file under a folder, with its partition's values. Links are followed, and no file is given twice."""
    if root := _table_root(folder):
        yield from _delta_files(folder, root, declared, staging)
        return
    entries = urls.entries(folder)
    for name in sorted(entries, key=lambda name: os.path.islink(urls.join(folder, name))):
        entry, (key, is_partition, value) = urls.join(folder, name), name.partition("=")
        if (name.startswith(("_", ".")) and not is_partition) or name.endswith("_$folder$"):
            if name.startswith("_") and name.lower().endswith(PARQUET_SUFFIXES):
                raise InputError(
                    f"{entry} starts with _, which to Spark and Arrow means that it is no data. If it holds rows of "
                    "the table, rename it; if not, move it out of the folder."
                )
        elif os.path.islink(entry) and not os.path.exists(entry):
            raise InputError(f"{entry} links to {os.readlink(entry)}, which does not exist; mend or remove the link.")
        elif os.path.realpath(entry) not in seen:
            seen.add(os.path.realpath(entry))
            if entries[name]:
                own = {unquote(key): None if value in _NULL_KEYS else unquote(value)} if is_partition else {}
                for inner, keys in _data_files(entry, seen, declared, staging):
                    yield f"{name}/{inner}", {**own, **keys}
            elif urls.is_url(entry) or os.path.isfile(entry):
                yield name, {}


def _table_root(folder: str) -> str | None:
    """The Delta Lake table that a folder is, or is a partition of. Those of Hudi and Iceberg are refused."""
    root = folder if urls.is_url(folder) else os.path.realpath(folder)
    while not urls.is_dir(urls.join(root, "_delta_log")):
        is_iceberg = any(name.endswith(".metadata.json") for name in urls.names_in(urls.join(root, "metadata")))
        if is_iceberg or urls.is_dir(urls.join(root, ".hoodie")):
            raise _unreadable(folder, "holds a Hudi or Iceberg table's files, deleted rows among them")
        is_partition = "=" in unquote(name := os.path.basename(root)) or (name == "data" and not urls.is_url(root))
        if not is_partition or root == urls.parent(root):
            return None
        root = urls.parent(root)
    return root


def _delta_files(folder: str, root: str, declared: dict[str, pa.DataType], staging: Staging) -> list[tuple[str, Keys]]:
    """The live parts in `folder` of the table at `root`, as its log gives them. Its columns are added to `declared`."""
    try:
        from deltalake import DeltaTable
    except ImportError:
        raise InputError(
            f"{folder} is a Delta Lake table; install deltalake: pip install 'argda-scale[delta]'."
        ) from None
    with tempfile.TemporaryDirectory(dir=staging.folder) as copy:
        table = DeltaTable(_copy_log(root, copy) if urls.is_url(root) else root)
        about, features = table.metadata(), table.protocol().reader_features or ()
        if about.configuration.get("delta.columnMapping.mode", "none") != "none":
            raise _unreadable(folder, "is a Delta Lake table whose columns can be renamed")
        if "deletionVectors" in features and any(batch.num_rows for batch in table.deletion_vectors()):
            raise _unreadable(folder, "is a Delta Lake table with deletion vectors")
        declared |= {field.name: field.type for field in pa.schema(table.schema().to_arrow())}
        added = pa.table(table.get_add_actions(flatten=True))
    names = [unquote(name) for name in added["path"].to_pylist()]
    if any("://" in name or name.startswith("/") or ".." in name.split("/") for name in names):
        raise _unreadable(folder, "is a Delta Lake table with parts that are not in its folder")
    values = {key: added[f"partition.{key}"].cast(pa.string()).to_pylist() for key in about.partition_columns if names}
    inside = (urls.canonical(folder) + "/").removeprefix(urls.canonical(root) + "/")
    return [
        (name.removeprefix(inside), {key: values[key][at] for key in values})
        for at, name in enumerate(names)
        if name.startswith(inside)
    ]


def _copy_log(root: str, folder: str) -> str:
    """Fetch a table's log from its last checkpoint on. deltalake's own client lacks the driver's settings."""
    names = list(urls.files_under(log := urls.join(root, "_delta_log")))
    last = json.loads(urls.read_bytes(urls.join(log, "_last_checkpoint"))) if "_last_checkpoint" in names else {}
    for name in names:
        if not name[:20].isdigit() or int(name[:20]) >= last.get("version", 0):
            urls.copy_file(urls.join(log, name), os.path.join(folder, "_delta_log", name))
    for name in urls.names_in(root):
        if name.startswith("deletion_vector"):
            urls.copy_file(urls.join(root, name), os.path.join(folder, name))
    return folder


def _unreadable(path: str, why: str) -> InputError:
    return InputError(f"{path} {why}; export its current rows as plain Parquet.")
