"""Files of named columns, and how the features and labels are found among them."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from typing import Literal

import numpy as np

from argda_scale.blocks.readers import Reader
from argda_scale.errors import InputError
from argda_scale.files.base import LABEL_NAMES, File, Sink, fold, listing, warn
from argda_scale.files.staging import Staging

# "lists" holds a vector in each cell. "index" numbers the rows, or is empty and has no name.
Kind = Literal["numbers", "lists", "text", "index"]
BLOCK_VALUES = 2**19


class TableFile(File):
    """Columns, copied once to a raw matrix."""

    noun = "column"
    has_header = True  # without one, the columns are named 1, 2, 3 and so on

    def __init__(self, path: str, staging: Staging, names: list[str], kinds: list[Kind]) -> None:
        self.path, self.staging, self.names, self.kinds = path, staging, names, kinds
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise InputError(f"{path} has several columns named {listing(repeated)}; give each its own name.")

    @abstractmethod
    def blocks(self, features: list[int], sinks: Mapping[int, list[Sink]]) -> Iterator[np.ndarray]:
        """Yield finite row blocks of the columns at these positions, and pour the others asked for."""

    def describe(self) -> str:
        return ("the columns " if self.has_header else "no header, so its columns are ") + listing(self.names)

    def usual_labels(self, domain: str, features: str | None) -> list[str]:
        # Beside a column with a plainer name, y is a coordinate.
        return [name for name in self.names if fold(name) in LABEL_NAMES] or [
            name for name in self.names if fold(name) == "y"
        ]

    def label_file_contents(self) -> list[str]:
        named = [name for name, kind in zip(self.names, self.kinds, strict=True) if kind != "index"]
        return self.usual_labels("source", None) or [name for name in named if fold(name) != "id"]

    def _of_kind(self, kind: Kind, taken: Collection[str]) -> list[str]:
        return [name for name, own in zip(self.names, self.kinds, strict=True) if own == kind and name not in taken]

    def pick_features(self, domain: str, named: str | None, taken: Collection[str], flag: str) -> list[str]:
        if named is not None:
            found = [self.require(name, flag) for name in self.split(named)]
        else:
            found = self._of_kind("lists", taken) + self._of_kind("numbers", taken)
        if not found:
            raise self.unclear("has no column of numbers to use as features", flag)
        if len(found) > 1 and (lists := [name for name in self._of_kind("lists", ()) if name in found]):
            raise self.unclear(f"has vectors in {listing(lists)} and other numbers besides", flag)
        if named is None and (text := self._of_kind("text", taken)):
            warn(
                f"{self.path}: not used as features, as they do not hold numbers: {listing(text)}. "
                "Name them with --id or --ignore to confirm."
            )
        return found

    def column_names(self, features: list[str]) -> list[str] | None:
        """The features' names, if they have any that another file could share."""
        return features if self.has_header and features[0] not in self._of_kind("lists", ()) else None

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
        if extra := self._of_kind("numbers", {*taken, *found}):
            warn(f"{self.path}: not used, as they are not features of {owner}: {listing(extra)}. --ignore confirms it.")
        return found

    def read(self, features: list[str], sinks: Mapping[str, list[Sink]], transposed: bool) -> Reader:
        position = {name: index for index, name in enumerate(self.names)}
        blocks = self.blocks([position[name] for name in features], {position[name]: sinks[name] for name in sinks})
        return self.staging.dense(blocks, transposed)

    def pour(self, name: str, sink: Sink) -> None:
        for _ in self.blocks([], {self.names.index(name): [sink]}):
            pass

    def bad_cell(self, place: str, column: int, content: str, hint: str = "correct it") -> InputError:
        return InputError(
            f"{self.path}, {place}, column {self.names[column]!r}: {content}, where a finite number is "
            f"needed; {hint}, delete the row, or leave the column out with --ignore."
        )
