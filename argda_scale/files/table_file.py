"""Files of named columns, and how the features and labels are found among them."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Collection, Iterator
from typing import Literal

from argda_scale.basics import urls
from argda_scale.basics.wording import fold, listing, warn
from argda_scale.blocks.readers import Reader
from argda_scale.errors import InputError
from argda_scale.files.arrow_cells import CellCoder
from argda_scale.files.base import LABEL_NAMES, File
from argda_scale.files.copies import Batch, copy_table
from argda_scale.files.raw_table import RawTable, plain_numbers
from argda_scale.files.staging import Staging

# "lists" holds a vector in each cell. "index" numbers the rows, or is empty and has no name. "key" names a partition.
Kind = Literal["numbers", "text", "lists", "nested", "index", "key"]
BLOCK_VALUES = 2**19


class TableFile(File):
    """Columns, copied once to a raw matrix."""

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
        """What changes if the file does, or the way that it is read."""
        return urls.absolute(self.path), urls.files_under(self.path)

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
        """Columns of text are among the evident features only with `text`, and never beside vectors."""
        lists = self.of_kind(["lists"], taken if named is None else ())
        if named is not None:
            found = [self.require(name, flag) for name in self.split(named)]
        else:
            found = lists + self.of_kind(["numbers", "text"] if text and not lists else ["numbers"], taken)
        if not found:
            raise self.unclear("has no column to use as a feature", flag)
        if len(found) > 1 and (lists := [name for name in lists if name in found]):
            raise self.unclear(f"has vectors in {listing(lists)} and other numbers besides", flag)
        if named is None and (unused := self.of_kind(["text", "nested", "key"], {*taken, *found})):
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
            categorical = [place for place, name in enumerate(features) if name in self.categorical]
            table = RawTable(copy.features(), dict(copy.spellings), categorical)
            table.name, table.headings = self.path, features
            table.finder = lambda row, column: self.locate(row, at[column])
            if not transposed:
                return table
            plain_numbers(table)
        elif transposed and copy.features().nnz is not None:
            raise InputError(f"{self.path} has a sparse vector for each sample; leave out --samples-in-columns.")
        return copy.features(transposed)
