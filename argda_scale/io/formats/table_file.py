"""Files of named columns. One that must be read in sequence is copied once, and a resumed run reuses the copy."""

import hashlib
import json
import os
from abc import abstractmethod
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa

from argda_scale import __version__
from argda_scale.errors import InputError
from argda_scale.io import sparse, urls
from argda_scale.io.adapters import StoredCsr
from argda_scale.io.formats.arrow_cells import CellCoder
from argda_scale.io.formats.base import LABEL_NAMES, File
from argda_scale.io.formats.raw_table import RawTable, plain_numbers
from argda_scale.io.readers import Block, Reader
from argda_scale.io.staging import Staging, mapped, raw_csr
from argda_scale.messages import fold, listing, warn

# "lists" holds a vector in each cell. "index" numbers the rows, or is empty and has no name. "key" names a partition.
Kind = Literal["numbers", "text", "lists", "nested", "index", "key"]
Batch = tuple[Block, dict[str, pa.Array]]  # some rows' features, and their texts in other columns
BLOCK_VALUES = 2**19


class TableFile(File):
    """Base class of the tables. `read` copies the chosen columns to a raw matrix."""

    noun = "column"
    has_header = True  # without one, the columns are named 1, 2, 3 and so on
    categorical: Collection[str] = ()  # columns whose type says that they hold levels
    copied: Collection[str] = ()  # the columns that were asked for along with the features, once there is a `copy`

    def __init__(self, path: str, staging: Staging, names: list[str], kinds: list[Kind]) -> None:
        self.path, self.staging, self.names, self.kinds = path, staging, names, kinds
        self.coder = CellCoder()
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise InputError(f"{path} has several columns named {listing(repeated)}; give each its own name.")

    @abstractmethod
    def batches(self, features: list[int], along: Collection[str], notes: list[str]) -> Iterator[Batch]:
        """Read the features at these positions. What the user should know of the rows is added to `notes`."""

    def version(self) -> object:
        """A value that changes if the file does, or the options that it is read with."""
        return urls.version(self.path)

    def locate(self, row: int, column: int) -> tuple[str, str] | None:
        """The place and text of a cell, if the user knows it by something else than its row's number."""
        return None

    def describe(self) -> str:
        return ("the columns " if self.has_header else "no header, so its columns are ") + listing(self.names)

    def usual_labels(self, domain: str, features: str | None) -> list[str]:
        # Beside a column with a plainer name, y is a coordinate.
        return [name for name in self.names if fold(name) in LABEL_NAMES] or [
            name for name in self.names if fold(name) == "y"
        ]

    def of_kind(self, kinds: Collection[str], taken: Collection[str] = ()) -> list[str]:
        return [name for name, own in zip(self.names, self.kinds, strict=True) if own in kinds and name not in taken]

    def pick_features(
        self, domain: str, named: str | None, taken: Collection[str], flag: str, text: bool = False
    ) -> list[str]:
        """By default a column of vectors, or else the columns of numbers and, with `text`, those of text."""
        lists = self.of_kind(["lists"], taken if named is None else ())
        if named is not None:
            found = [self.require(name, flag) for name in self.split(named)]
        else:
            found = lists or self.of_kind(["numbers", "text"] if text else ["numbers"], taken)
        if not found:
            raise self.unclear("has no column to use as a feature", flag)
        if len(found) > 1 and (lists := [name for name in lists if name in found]):
            raise self.unclear(f"has vectors in {listing(lists)} and other numbers besides", flag)
        if named is None and (unused := self.of_kind(["numbers", "text", "nested", "key"], {*taken, *found})):
            warn(f"{self.path}: not used as features: {listing(unused)}. Name them with --id or --ignore to confirm.")
        return found

    def column_names(self, features: list[str]) -> list[str] | None:
        return features if self.has_header and features[0] not in self.of_kind(["lists"]) else None

    def match(self, columns: list[str], taken: Collection[str], owner: str) -> list[str]:
        """This file's spelling of each of the feature columns that `owner` has. Others not `taken` are a warning."""
        exact = set(self.names)
        folded = Counter(map(fold, self.names))
        alike = {fold(name): name for name in self.names if folded[fold(name)] == 1}
        found = [name if name in exact else alike.get(fold(name), "") for name in columns]
        used = Counter(found)
        if lacking := [name for name, own in zip(columns, found, strict=True) if not own or used[own] > 1]:
            raise InputError(
                f"{self.path} lacks the feature columns {listing(lacking)}, which {owner} has. It holds "
                f"{self.describe()}; add or rename them, or fit without them by --ignore."
            )
        if extra := self.of_kind(["numbers"], {*taken, *found}):
            warn(f"{self.path}: not used, as they are not features of {owner}: {listing(extra)}. --ignore confirms it.")
        return found

    def read(self, features: list[str], transposed: bool = False, along: Collection[str] = ()) -> Reader:
        """A `RawTable`, unless the features are vectors or lie in rows."""
        position = {name: index for index, name in enumerate(self.names)}
        at = [position[name] for name in features]
        notes: list[str] = []
        what, batches = (self.version(), at, along), self.batches(at, along, notes)
        self.copy = copy = copy_table(what, batches, self.coder.spellings, notes, self.staging)
        self.copied = along
        for note in copy.notes:
            warn(note)
        if self.kinds[at[0]] != "lists":
            table = self.raw_table(copy.features(), features, dict(copy.spellings))
            table.finder = lambda row, column: self.locate(row, at[column])
            if not transposed:
                return table
            plain_numbers(table)
        elif transposed and copy.features().nnz is not None:
            raise InputError(f"{self.path} has a sparse vector for each sample; leave out --samples-in-columns.")
        return copy.features(transposed)

    def raw_table(self, cells: Reader, features: list[str], spellings: dict[float, str]) -> RawTable:
        table = RawTable(cells, spellings, [place for place, name in enumerate(features) if name in self.categorical])
        table.name, table.headings = self.path, features
        return table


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
    """Write `batches` to scratch, or reuse a stopped run's copy of `what`: the file's version and the chosen columns.

    Reading the batches fills `spellings` and `notes`.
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
    """Remove a stopped run's copies that this run does not use. With `spare_whole`, remove only unfinished ones."""
    spared = set(staging.in_use)
    for record in staging.folder.glob("*.copy"):
        if spare_whole and (copy := _recorded(record)):
            spared.update([str(record), *copy.files])
    for path in {*map(str, staging.folder.glob("*.copy")), *map(str, staging.folder.glob("*.raw"))} - spared:
        os.remove(path)
