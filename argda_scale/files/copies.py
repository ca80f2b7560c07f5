"""The copy of a table's chosen columns. It outlives a stopped run, so that the next need not read the file again."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa

from argda_scale import __version__
from argda_scale.basics import sparse
from argda_scale.blocks.adapters import StoredCsr
from argda_scale.blocks.readers import Block, Reader
from argda_scale.files.staging import Staging, mapped, raw_csr

Batch = tuple[Block, dict[str, pa.Array]]  # some rows' features, and their texts in other columns


@dataclass(frozen=True)
class TableCopy:
    files: list[str]  # the texts; then the matrix, in one file or in the three of CSR
    dtype: str
    shape: list[int]
    spellings: list[tuple[float, str]]
    notes: list[str]  # warnings from reading

    def features(self, transposed: bool = False) -> Reader:
        if len(self.files) == 4:
            return raw_csr(self.files[1:], np.dtype(self.dtype), tuple(self.shape))
        return mapped(self.files[-1], np.dtype(self.dtype), tuple(self.shape), transposed=transposed)


def copy_table(
    what: object, batches: Iterable[Batch], spellings: dict, notes: list[str], staging: Staging
) -> TableCopy:
    """A stopped run's copy of `what` (the file, its state and the choices), or else one made of `batches`.

    `spellings` and `notes` fill as those are read.
    """
    digest = hashlib.sha256(repr((__version__, str(staging.folder), what)).encode()).hexdigest()
    if (copy := _recorded(record := staging.folder / f"{digest[:24]}.copy")) is None:
        copy = TableCopy(*_write(batches, staging), list(spellings.items()), notes)
        for path in copy.files:
            with open(path, "rb+") as file:
                os.fsync(file.fileno())
        record.write_text(json.dumps([vars(copy), list(map(os.path.getsize, copy.files))]))
    staging.in_use.update([str(record), *copy.files])
    return copy


def _recorded(record: Path) -> TableCopy | None:
    """None if the record or one of its files is missing or cut short."""
    with suppress(OSError, ValueError, TypeError):
        fields, sizes = json.loads(record.read_bytes())
        copy = TableCopy(**fields)
        return copy if list(map(os.path.getsize, copy.files)) == sizes else None
    return None


def _write(batches: Iterable[Batch], staging: Staging) -> tuple[list[str], str, list[int]]:
    def blocks() -> Iterator[Block]:
        for block, texts in batches:
            staging.write_texts(file, texts)
            yield block

    with staging.create() as file:
        first = next(rest := blocks(), np.empty((0, 0)))
        rows = (staging.csr if sparse.issparse(first) else staging.dense)(chain([first], rest))
    pa.default_memory_pool().release_unused()
    parts = (rows.data, rows.indices, rows.indptr) if isinstance(rows, StoredCsr) else (rows,)
    return [file.name, *(part.path for part in parts if hasattr(part, "path"))], rows.dtype.str, list(rows.shape)


def drop_stale(staging: Staging, spare_whole: bool) -> None:
    """Remove what a stopped run left and this one has not taken over, or with `spare_whole` just what is unfinished."""
    spared = set(staging.in_use)
    for record in staging.folder.glob("*.copy"):
        if spare_whole and (copy := _recorded(record)):
            spared.update([str(record), *copy.files])
    for path in {*map(str, staging.folder.glob("*.copy")), *map(str, staging.folder.glob("*.raw"))} - spared:
        os.remove(path)
