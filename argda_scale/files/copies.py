"""The copy of a table's chosen columns. It outlives a stopped run, so that the next need not read the file again."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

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


def copy_table(
    what: object, batches: Iterable[Batch], vectors: list[int], spellings: dict, notes: list[str], staging: Staging
) -> TableCopy:
    """A stopped run's copy of `what` (the file, its state and the choices), or else one made of `batches`.

    `spellings` and `notes` fill as those are read.
    """
    digest = hashlib.sha256(repr((__version__, str(staging.folder), what)).encode()).hexdigest()
    if (copy := _recorded(record := staging.folder / f"{digest[:24]}.copy")) is None:
        copy = TableCopy(*_write(batches, vectors, staging), list(spellings.items()), notes)
        for path in copy.matrix + copy.vectors:
            with open(path, "rb+") as file:
                os.fsync(file.fileno())
        record.write_text(json.dumps([vars(copy), list(map(os.path.getsize, copy.matrix + copy.vectors))]))
    staging.in_use.update([str(record), *copy.matrix, *copy.vectors])
    return copy


def _recorded(record: Path) -> TableCopy | None:
    """None if the record or one of its files is missing or cut short."""
    with suppress(OSError, ValueError, TypeError):
        fields, sizes = json.loads(record.read_bytes())
        copy = TableCopy(**fields)
        return copy if list(map(os.path.getsize, copy.matrix + copy.vectors)) == sizes else None
    return None


def _write(batches: Iterable[Batch], vectors: list[int], staging: Staging) -> tuple[list, str, list, list]:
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
    return paths, rows.dtype.str, list(rows.shape), [file.name for file in files.values()]


def drop_stale(staging: Staging, spare_whole: bool) -> None:
    """Remove what a stopped run left and this one has not taken over, or with `spare_whole` just what is unfinished."""
    spared = set(staging.in_use)
    for record in staging.folder.glob("*.copy"):
        if spare_whole and (copy := _recorded(record)):
            spared.update([str(record), *copy.matrix, *copy.vectors])
    for path in {*map(str, staging.folder.glob("*.copy")), *map(str, staging.folder.glob("*.raw"))} - spared:
        os.remove(path)
