"""What every format offers: named contents, of which some are read as a matrix and others as vectors."""

import codecs
import errno
import io
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from argda_scale.errors import BudgetError, InputError
from argda_scale.io import urls
from argda_scale.io.readers import Block, Reader, View
from argda_scale.messages import fold, listing, warn

if TYPE_CHECKING:  # which loads Arrow
    from argda_scale.io.staging import Staging

_LINE_BYTES, _PARSED = 2**22, 12  # of text in a block; and bytes in memory for each, once it is parsed
VECTOR_STEP = 2**17  # labels or ids in one block
PARQUET_SUFFIXES = (".parquet", ".pq", ".parq")
LABEL_NAMES = ("label", "labels", "class", "target")


@contextmanager
def reading(path: str) -> Iterator[None]:
    """Report whatever a format's library raises on a damaged file as an error that names the file."""
    try:
        yield
    except (InputError, BudgetError, MemoryError, ConnectionError, PermissionError):
        raise
    except UnicodeError as error:
        raise InputError(
            f"{path} is not text in the expected encoding ({error}); "
            "name its encoding, such as --encoding cp1252 or --encoding utf-16."
        ) from error
    except Exception as error:
        if type(error) is LookupError:
            raise InputError(f"--encoding: {error}; give one such as cp1252 or utf-16.") from error
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise InputError(
            f"{path} cannot be read ({str(error).strip() or type(error).__name__}); "
            "check that it is whole, and of the format that its name says."
        ) from error


def line_blocks(path: str, staging: "Staging") -> Iterator[tuple[int, list[bytes]]]:
    """Yield (first line's number, whole lines) for a text file. A long line is checked against the budget."""
    first = 1
    with staging.unpacked(path) as (stream, report):
        while lines := io.BytesIO(stream.read(_LINE_BYTES)).readlines():
            while not lines[-1].endswith(b"\n") and (rest := stream.readline(_LINE_BYTES)):
                lines[-1] += rest
                what = f"Reading line {first + len(lines) - 1:,} of {path}, of at least {len(lines[-1]):,} bytes,"
                staging.require(_PARSED * len(lines[-1]), what, "check the file's line ends")
            lines[0] = lines[0].removeprefix(codecs.BOM_UTF8)
            yield first, lines
            first += len(lines)
            report()


def as_text(value: object) -> str | None:
    """A cell as text: a whole number without a point or an exponent, and unprintable bytes in hexadecimal."""
    if value is None or value != value:
        return None
    if isinstance(value, float | np.floating):
        return str(int(value)) if value.is_integer() else str(value)
    if isinstance(value, bytes):
        text = value.decode(errors="surrogateescape")
        return text if text.isprintable() else value.hex()
    return str(value)


def in_number_order(names: Iterable[str]) -> list[str]:
    """File names sorted so that part 2 comes before part 10."""
    return sorted(names, key=lambda name: re.sub(r"\d+", lambda run: run[0].zfill(20), name))


def data_files(folder: str, suffixes: tuple[str, ...]) -> list[str]:
    """The names of a folder's files that end so, in number order. Any others draw a warning."""
    names = in_number_order(name for name in urls.names_in(folder) if name[0] != "." and not urls.is_clutter(name))
    if others := [name for name in names if not name.lower().endswith(suffixes) and name != "_SUCCESS"]:
        warn(f"{folder}: not read, as they are not {' or '.join(suffixes)} files: {listing(others)}.")
    return [name for name in names if name.lower().endswith(suffixes)]


def require_vectors_outnumber(name: str, width: int, others: Collection[str], remedy: str) -> None:
    """A column of vectors is the features by itself, unless the table has more other columns than it has values."""
    if len(others) > width:
        raise InputError(
            f"{name} has vectors of length {width}, which cannot be combined with its {len(others)} other columns "
            f"({listing(others)}); {remedy}."
        )


def is_bfloat16(dtype: np.dtype) -> bool:
    """NumPy has no bfloat16, and saves an array of it as two opaque bytes a value."""
    return dtype.kind == "V" and dtype.itemsize == 2 and dtype.names is None


class _Bfloat16Rows(View):
    """bfloat16 as float32, whose upper half it is."""

    def __init__(self, base: Reader) -> None:
        super().__init__(base, base.shape, np.float32)

    def read(self, start: int, stop: int) -> Block:
        return np.left_shift(self.base.read(start, stop).view(np.uint16), 16, dtype=np.uint32).view(np.float32)


def widened(rows: Reader) -> Reader:
    """Rows of bfloat16 as float32, and any others as they are."""
    return _Bfloat16Rows(rows) if is_bfloat16(rows.dtype) else rows


class File(ABC):
    """An open file of named arrays or named columns."""

    noun: str  # "array" or "column"
    path: str
    names: list[str]
    keys: Collection[str] = ()  # partition columns, whose values come from folders' names and are never gaps
    typed = True  # if not, as in a CSV file, the text 5 may be a number and NA a gap
    records_width = True  # if not, as in svmlight, its rows are as wide as the other domain's
    parts: Sequence[tuple[str, int]] = ()  # of a folder: each part's name and rows, in reading order

    def find(self, name: str | None) -> str | None:
        """This file's spelling of a name: the exact one, or the only one that folds to the same."""
        if name is None or name in self.names:
            return name
        alike = [own for own in self.names if fold(own).lstrip("/") == fold(name).lstrip("/")]
        return alike[0] if len(alike) == 1 else None

    def split(self, names: str) -> list[str]:
        """The names in a flag's value: one that this file has, or several with commas between."""
        return [names] if self.find(names) else [name.strip() for name in names.split(",")]

    def version(self) -> object:
        """A value that two files share only if they give the same rows."""
        return urls.identity(self.path)

    def of_kind(self, kinds: Collection[str], taken: Collection[str] = ()) -> list[str]:
        """A table's columns of these kinds."""
        return []

    def column_names(self, features: list[str]) -> list[str] | None:
        """The features' names, if they have any that another file could share."""
        return None

    def require(self, name: str, flag: str) -> str:
        """`find`, for a name that a flag gave."""
        if (found := self.find(name)) is None:
            raise self.unclear(f"has no {self.noun} {name!r}", flag)
        return found

    def unclear(self, problem: str, flag: str) -> InputError:
        """An error that lists what the file holds, and the flag that chooses among it."""
        return InputError(f"{self.path} {problem}. It holds {self.describe()}; name one with {flag}.")

    @abstractmethod
    def describe(self) -> str:
        """The contents, for a message."""

    @abstractmethod
    def usual_labels(self, domain: str, features: str | None) -> list[str]:
        """The contents whose names say that they are this domain's labels."""

    @abstractmethod
    def pick_features(
        self, domain: str, named: str | None, taken: Collection[str], flag: str, text: bool = False
    ) -> list[str]:
        """The features `named` by `flag`, or else the evident ones that are not `taken`, with or without `text`."""

    @abstractmethod
    def read(self, features: list[str], transposed: bool = False, along: Collection[str] = ()) -> Reader:
        """The features. `along` are the vectors that will be wanted next, which a text file reads in the same pass."""

    @abstractmethod
    def vector(self, name: str) -> Iterator[np.ndarray]:
        """One value for each row, in blocks."""

    def ids(self, name: str) -> Iterator[Any]:
        """As `vector`, or as Arrow arrays where those keep the file's own type."""
        return self.vector(name)

    def close(self) -> None:  # noqa: B027
        """Release what the readers read from."""
