"""Files of named columns. One that must be read in sequence is copied once, and a resumed run reuses the copy."""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa

from argda_scale import __version__
from argda_scale.errors import InputError
from argda_scale.io.formats.base import LABEL_NAMES, File
from argda_scale.io.formats.raw_table import RawTable
from argda_scale.io.readers import Reader
from argda_scale.io.staging import Staging
from argda_scale.messages import fold, listing, warn

# "lists" holds a vector in each cell. "index" numbers the rows, or is empty and has no name. "key" names a partition.
Kind = Literal["numbers", "text", "lists", "nested", "index", "key"]
Batch = tuple[np.ndarray, dict[str, pa.Array]]  # some rows' features as float64, and their texts in other columns


class TableFile(File):
    """Base class of the tables. `read` gives a `RawTable`, unless the features are vectors or lie in rows."""

    noun = "column"
    has_header = True  # without one, the columns are named 1, 2, 3 and so on
    categorical: Collection[str] = ()  # columns whose type says that they hold levels

    def __init__(self, path: str, staging: Staging, names: list[str], kinds: list[Kind]) -> None:
        self.path, self.staging, self.names, self.kinds = path, staging, names, kinds
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise InputError(f"{path} has several columns named {listing(repeated)}; give each its own name.")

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

    def raw_table(self, cells: Reader, features: list[str], spellings: dict[float, str]) -> RawTable:
        table = RawTable(cells, spellings, [place for place, name in enumerate(features) if name in self.categorical])
        table.name, table.headings = self.path, features
        return table


@dataclass(frozen=True)
class TableCopy:
    files: list[str]  # the matrix of features, and the texts of the other columns
    shape: list[int]
    spellings: list[tuple[float, str]]
    notes: list[str]  # warnings from reading


def copy_table(
    what: object, batches: Iterable[Batch], spellings: dict, notes: list[str], staging: Staging
) -> TableCopy:
    """Write `batches` to scratch, or reuse a stopped run's copy of `what`: the file's version and the chosen columns.

    Reading the batches fills `spellings` and `notes`.
    """
    digest = hashlib.sha256(repr((__version__, str(staging.folder), what)).encode()).hexdigest()
    if (copy := _recorded(record := staging.folder / f"{digest[:24]}.copy")) is None:
        copy = TableCopy(*_write(batches, staging), list(spellings.items()), notes)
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


def _write(batches: Iterable[Batch], staging: Staging) -> tuple[list[str], list[int]]:
    rows = width = 0
    with staging.create() as matrix, staging.create() as texts:
        for block, columns in batches:
            staging.write(matrix, block)
            staging.write_texts(texts, columns)
            rows, width = rows + len(block), block.shape[1]
        for file in (matrix, texts):  # the record must not outlast them in a power cut
            file.flush()
            os.fsync(file.fileno())
    pa.default_memory_pool().release_unused()
    return [matrix.name, texts.name], [rows, width]


def drop_stale(staging: Staging, spare_whole: bool) -> None:
    """Remove a stopped run's copies that this run does not use. With `spare_whole`, remove only unfinished ones."""
    spared = set(staging.in_use)
    for record in staging.folder.glob("*.copy"):
        if spare_whole and (copy := _recorded(record)):
            spared.update([str(record), *copy.files])
    for path in {*map(str, staging.folder.glob("*.copy")), *map(str, staging.folder.glob("*.raw"))} - spared:
        os.remove(path)
