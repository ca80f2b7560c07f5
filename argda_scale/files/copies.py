"""The copy of a table's chosen columns. It outlives a stopped run, so that the next need not read the file again."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from argda_scale import __version__
from argda_scale.basics import sparse
from argda_scale.blocks.readers import Block, Reader
from argda_scale.files.staging import RawCsr, RawVector, Staging, mapped

# A block of the features, if there is one, and the next values of some vectors, by the number of their column.
Batch = tuple[Block | None, dict[int, pa.Array]]


@dataclass(frozen=True)
class TableCopy:
    matrix: list[str]  # one file, or the three of a CSR matrix
    dtype: str
    shape: list[int]
    vectors: list[str]
    spellings: list[tuple[float, str]]
    notes: list[str]  # warnings from reading

    def features(self, transposed: bool = False) -> Reader:
        if len(self.matrix) != 3:
            return mapped("".join(self.matrix), np.dtype(self.dtype), tuple(self.shape), transposed=transposed)
        data, indices, indptr = map(RawVector, self.matrix, map(np.dtype, (self.dtype, "i4", "i8")))
        return RawCsr(data, indices, indptr, tuple(self.shape))

    def vector(self, number: int) -> Iterator[pa.Array]:
        with pa.OSFile(self.vectors[number]) as file:
            while file.tell() < file.size():  # a stream for each piece, since parts may differ in type
                yield from (batch.column(0) for batch in pa.ipc.open_stream(file))


def make_copy(
    batches: Iterable[Batch], vectors: list[int], spellings: dict[float, str], notes: list[str], staging: Staging
) -> TableCopy:
    """`spellings` and `notes` fill as the batches are read."""
    with ExitStack() as stack:
        files = {at: stack.enter_context(staging.create()) for at in vectors}

        def blocks() -> Iterator[Block]:
            for block, pieces in batches:
                for at, values in pieces.items():
                    batch, stream = pa.record_batch([values], ["values"]), pa.BufferOutputStream()
                    with pa.ipc.new_stream(stream, batch.schema) as writer:
                        writer.write_batch(batch)
                    staging.write(files[at], stream.getvalue())
                if block is not None:
                    yield block

        rest = blocks()
        first = next(rest, np.empty((0, 0)))
        rows = (staging.csr if sparse.issparse(first) else staging.dense)(chain([first], rest))
    pa.default_memory_pool().release_unused()
    parts = (rows.data, rows.indices, rows.indptr) if isinstance(rows, RawCsr) else (rows,)
    paths = [getattr(part, "path", "") for part in parts if len(rows)]
    written = [file.name for file in files.values()]
    return TableCopy(paths, rows.dtype.str, list(rows.shape), written, list(spellings.items()), notes)


def _record(staging: Staging, what: object) -> str:
    digest = hashlib.sha256(repr((__version__, str(staging.folder), what)).encode()).hexdigest()
    return os.path.join(staging.folder, f"{digest[:24]}.copy")


def keep_copy(copy: TableCopy, staging: Staging, what: object) -> None:
    """`what` tells this copy from any other: the file, its state and the choices. The record comes last, and whole."""
    for path in copy.matrix + copy.vectors:
        with open(path, "rb+") as file:
            os.fsync(file.fileno())
    sizes = {path: os.path.getsize(path) for path in copy.matrix + copy.vectors}
    with staging.create() as record:
        record.write(json.dumps({"files": sizes, "copy": vars(copy)}).encode())
    os.replace(record.name, _record(staging, what))
    staging.in_use.add(_record(staging, what))


def _read(record: str | Path) -> dict[str, Any]:
    """A record that is missing or cut short has no files."""
    try:
        return dict(json.loads(Path(record).read_bytes()))
    except (FileNotFoundError, ValueError):
        return {"files": {}}


def kept_copy(staging: Staging, what: object) -> TableCopy | None:
    record = _read(_record(staging, what))
    sizes = record["files"]
    if not sizes or not all(os.path.isfile(path) and os.path.getsize(path) == size for path, size in sizes.items()):
        return None
    staging.in_use.update([_record(staging, what), *sizes])
    return TableCopy(**record["copy"])


def drop_unfinished(staging: Staging) -> None:
    """Remove what a stopped run left, besides its whole copies of tables."""
    records = list(staging.folder.glob("*.copy"))
    _keep_only(staging, {*map(str, records), *(path for record in records for path in _read(record)["files"])})


def drop_unused(staging: Staging) -> None:
    """Remove a stopped run's copies that this one did not take over."""
    _keep_only(staging, set())


def _keep_only(staging: Staging, spared: set[str]) -> None:
    for path in (*staging.folder.glob("*.copy"), *staging.folder.glob("*.raw")):
        if str(path) not in spared and str(path) not in staging.in_use:
            path.unlink()
