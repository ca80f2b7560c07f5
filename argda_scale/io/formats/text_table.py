"""Tables whose cells arrive as text, in rows: CSV files, and the rules that sheets share with them.

The first lines give the separator, the header and the kinds of column. Then a block's cells lie end to end in one
Arrow array, so a value costs the same however wide the table is.
"""

import csv
import io
import re
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from argda_scale.errors import InputError
from argda_scale.io import urls
from argda_scale.io.formats.arrow_cells import CellCoder, vector_block, vector_widths
from argda_scale.io.formats.base import LABEL_NAMES
from argda_scale.io.formats.raw_table import DATE_LIKE, MISSING, NOTHING_LIKE, NUMBER_LIKE, numbers_only, plain_numbers
from argda_scale.io.formats.table_file import Batch, Kind, TableFile, copy_table
from argda_scale.io.hints import Hints
from argda_scale.io.readers import Reader
from argda_scale.io.staging import Staging, mapped, read_texts
from argda_scale.messages import counted, fold, warn

HEAD_ROWS, HEAD_CHARACTERS = 200, 2**19
_TITLE_ROWS = 30
_TELLING_CELLS = 1_000  # of a row, which tell a header from data
_NUMBER_LIKE = re.compile(rf"-?\d+\.?\d*|(?!(?:{DATE_LIKE})$)(?:{NUMBER_LIKE})", re.I)
_DECIMAL_COMMA = re.compile(r"[-+]?(?![1-9]\d{0,2},\d{3}$)\d*,\d+(e[-+]?\d+)?", re.I)  # but not 1,234
_DECIMAL_POINT = re.compile(r"[-+]?\d*\.\d+(e[-+]?\d+)?", re.I)
# A vector as JSON, Python, NumPy, PyTorch and PostgreSQL print it, or fractions with nothing around them.
_WRAPPING = r"(np\.\w+|array|tensor)\(|,\s*(dtype|device)=[^)]*|[\[\](){}]"
_VALUE = r"(np\.\w+\()?[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?\)?"
_VECTOR = re.compile(
    rf"(array\(|tensor\()?[\[({{]+\s*{_VALUE}[,;\s]+{_VALUE}([,;\s\])}}]|$)|(-?\d+\.\d+(e[-+]?\d+)?[,;\s]+){{3}}", re.I
)
_SHORT_VECTOR = 3  # values, as in a place or a colour. Beside more columns than that, such a cell is text
_SUMMARY = re.compile(r"((grand|sub) ?)?totals?:?|sum:?", re.I)
_SEPARATORS = ("\t", ";", ",", "|", " ")  # ties go to the first: commas also occur inside numbers
BLOCK_CHARACTERS, MOST_CHARACTERS = 2**19, 2**24  # in a block, and in one row
_CELL_BYTES, _CHARACTER_BYTES = 90, 12  # held while a block is cut and converted
_NAMED_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


@dataclass(frozen=True)
class Head:
    """What a table's first lines say of its layout."""

    decimal: str
    title_lines: int  # above the table
    first_line: int  # lines before the first row of data
    header: list[str] | None
    kinds: list[Kind]
    padded: bool  # spaces around the cells are layout


@dataclass(frozen=True)
class Row:
    start: int
    stop: int  # line numbers from 0: a quoted cell may span lines
    cells: list[str]
    padded: bool = False

    @cached_property
    def numbers(self) -> int:
        return sum(bool(cell and (is_numeric(cell) or _VECTOR.match(cell))) for cell in self.cells[:_TELLING_CELLS])


def is_numeric(cell: str) -> bool:
    return cell in MISSING or bool(_NUMBER_LIKE.fullmatch(cell))


def parse_vectors(texts: pa.Array) -> pa.Array:
    """Cells such as "[0.1, 0.2]" as lists of floats. A value that is no number is NaN."""
    bare = pc.replace_substring_regex(texts.cast(pa.large_string()).fill_null(""), _WRAPPING, " ")
    spaced = pc.replace_substring(pc.replace_substring(bare, ",", " "), ";", " ")
    words = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(spaced))
    return pa.ListArray.from_arrays(words.offsets, numbers_only(CellCoder().numbers(words.values)))


def holds_vectors(cells: list[str], n_others: int) -> bool:
    """Whether most of a column's first cells are vectors of one width, which is no small part of the table."""
    filled = [cell for cell in cells if cell not in MISSING]
    vectors = [cell for cell in filled if _VECTOR.match(cell) and cell[0] + cell[-1] not in ("(]", "[)")]
    if 2 * len(vectors) <= len(filled):
        return False
    width, count = Counter(vector_widths(parse_vectors(pa.array(vectors))).tolist()).most_common(1)[0]
    is_major = width > _SHORT_VECTOR or (width >= n_others and len(set(vectors)) > 0.9 * len(vectors))  # not ranges
    return bool(2 * count >= len(vectors) and is_major)


def split_rows(lines: list[str], separator: str) -> list[Row]:
    """The rows that are not blank."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows, start = [], 0
    for written in reader:
        if any(cells := [cell.strip() for cell in written]):
            rows.append(Row(start, reader.line_num, cells, cells != written or f"{separator} " in lines[start]))
        start = reader.line_num
    return rows


def _usual_width(rows: list[Row]) -> int:
    """The commonest number of cells in the later half of the rows, which is past any title."""
    return Counter(len(row.cells) for row in reversed(rows[len(rows) // 2 :])).most_common(1)[0][0]


def find_separator(lines: list[str]) -> str:
    """The separator that cuts the last lines most evenly, and with numbers between."""

    def merit(separator: str) -> tuple[bool, float]:
        rows = split_rows(lines, separator) if any(separator in line for line in lines) else []
        if not rows or (width := _usual_width(rows)) == 1:
            return False, 0
        even = [row for row in rows if len(row.cells) == width]
        numeric = any(row.numbers for row in even[-3:])
        if separator == " ":  # spaces also occur inside text
            cells = 2 * even[-1].numbers >= min(width, _TELLING_CELLS) or '" "' in lines[rows[0].start]
            return False, float(cells and len(even) > 0.9 * len(rows) - 2)
        return numeric, round(len(even) / len(rows)) + (len(even) == len(rows))

    best = max(_SEPARATORS, key=merit)
    return best if merit(best) > (False, 0) else ","


def _counts_up(cells: list[str]) -> bool:
    """Whether the numbers among these are 0, 1, 2 and so on, as pandas names unnamed columns."""
    numbers = [cell for cell in cells if _NUMBER_LIKE.fullmatch(cell)]
    return len(numbers) > 2 and numbers == [str(index) for index in range(len(numbers))]


def _is_data(rows: list[Row], at: int, width: int, usual: int) -> bool:
    """Whether a row has about the `usual` count of numbers, only numbers and gaps, or cells that recur below it."""
    row = rows[at]
    filled = {place: cell for place, cell in enumerate(row.cells[:_TELLING_CELLS]) if cell}
    if (usual and 2 * row.numbers > usual) or (row.numbers == len(filled) > 1 and len(row.cells) == width):
        return True
    others = [other for other in rows[at + 1 :] if other.cells != row.cells or not usual]  # not a repeated header
    return len(filled) > 1 and 2 * sum(cell in _column(others, place) for place, cell in filled.items()) > len(filled)


def _role_names(hints: Hints) -> set[str]:
    flagged = [hints.labels, hints.target_labels, hints.id, hints.usual_id, *",".join(hints.ignore or ()).split(",")]
    return {*LABEL_NAMES, "id", *(fold(name) for name in flagged if name)}


def _evident_header(rows: list[Row], width: int, hints: Hints) -> int | None:
    """The first full row of words that has an expected name, as no other row of its column does."""
    names = _role_names(hints).union(map(fold, hints.expected or ()))
    for at, row in enumerate(rows[:_TITLE_ROWS]):
        if not row.numbers and len(set(row.cells) - {""}) >= max(width - 1, min(width, 2)):
            named = (place for place, cell in enumerate(row.cells[:_TELLING_CELLS]) if fold(cell) in names)
            if any(_column(rows, place).count(row.cells[place]) == 1 for place in named):
                return at
    return None


def _find_table(rows: list[Row], hints: Hints) -> tuple[int, bool]:
    """The first row of the table, and whether it is a header."""
    width, header = _usual_width(rows), hints.header
    if header and (names := {fold(name) for name in hints.expected or () if not is_numeric(name)}):
        for at, row in enumerate(rows):
            if len(names.intersection(map(fold, row.cells[:_TELLING_CELLS]))) > 1:
                return at, True
    if header is not False and (found := _evident_header(rows, width, hints)) is not None:
        return found, True
    usual = max(row.numbers for row in rows[len(rows) // 2 :])
    data = next((at for at in range(len(rows)) if _is_data(rows, at, width, usual)), len(rows) if usual else 0)
    # Of the rows above the numbers, the header names the most columns. A title or group names fill few.
    filled = [len(set(row.cells) - {""}) for row in rows[:data]]
    if header is not False and filled:
        best = filled.index(max(filled))
        if width == 1 and any(row.cells == rows[best].cells for row in rows[data:]):  # a word among numeric labels
            data = best
        elif len(rows[best].cells) >= width - 1 and (filled[best] > 1 or width <= 2):
            return best, True
    if header is not None or data == len(rows):
        return min(data, len(rows) - 1), bool(header)
    return data, _names_columns(rows[data].cells, rows[data + 1 :], hints)


def _names_columns(cells: list[str], below: list[Row], hints: Hints) -> bool:
    """Whether a first row that is mostly numbers is a header all the same, as a spectrum's wavelengths are."""
    words = [at for at, cell in enumerate(cells) if cell not in MISSING and not _NUMBER_LIKE.fullmatch(cell)]
    names = {"y", *_role_names(hints)}
    if any(fold(cells[at]) in names and cells[at] not in _column(below, at) for at in words):
        return True
    numbers = [float(cell) for cell in cells if re.fullmatch(r"-?\d+(\.\d+)?", cell)]
    in_order = len(numbers) > 1 and sorted(set(numbers)) in (numbers, numbers[::-1])
    if in_order and any(_kind(_column(below, at)) == "numbers" for at in words):
        return True
    known = hints.expected or ()
    return _counts_up(cells) or len({*map(fold, known)} & {*map(fold, cells)}) > max(1, 3 * len(known) // 4)


def _column(rows: list[Row], at: int) -> list[str]:
    return [row.cells[at] for row in rows if at < len(row.cells)]


def _kind(cells: list[str]) -> Kind:
    filled = [cell for cell in cells if cell not in MISSING]
    numbers = sum(bool(_NUMBER_LIKE.fullmatch(cell)) for cell in filled)
    return "numbers" if numbers and 2 * numbers >= len(filled) else "text"


def _has_row_names(header: list[str], body: list[Row]) -> bool:
    """Whether the header leaves out a first column of row names, as R writes it."""
    names = _column(body, 0)
    longer = _usual_width(body) == len(header) + 1 and any(_column(body, len(header)))
    # A row that R has drawn again is named 5.1, after row 5. Any other fraction is a measurement.
    stems = {name.partition(".")[0] for name in names if _DECIMAL_POINT.fullmatch(name)}
    return longer and len(set(names)) == len(names) and stems <= set(names)


def read_head(path: str, rows: list[Row], hints: Hints, separator: str | None) -> Head:
    if hints.decimal not in (None, ".", ","):
        raise InputError(f"--decimal is {hints.decimal!r}; give a point or a comma.")
    top, has_header = _find_table(rows, hints)
    if not (body := rows[top + has_header :]):
        if rows[top].stop > rows[top].start + 1:
            raise InputError(f"{path}, line {rows[top].start + 1} opens a quote that is never closed; close it.")
        raise InputError(f"{path} has a header and no rows; export it again.")
    header = rows[top].cells if has_header else None
    if header and header[0].startswith("#") and header[0] != "#":  # as numpy.savetxt writes it
        header = [header[0][1:].strip(), *header[1:]]
    elif header and header[0] == "#" and separator == " ":
        header = header[1:]
    if header and _has_row_names(header, body):
        header = ["" if "id" in map(fold, header) else "id", *header]
    columns = [_column(body, at) for at in range(len(header) if header else _usual_width(body))]
    others = len(columns) - 1 - len(_role_names(hints).intersection(map(fold, header or ())))
    kinds: list[Kind] = ["lists" if holds_vectors(cells, others) else _kind(cells) for cells in columns]
    for at, cells in enumerate(columns):
        nameless = not header or not header[at] or re.fullmatch(r"Unnamed: \d+|#", header[at])
        if nameless and (not any(cells) or (header and at == 0)):
            kinds[at] = "index"
    while len(kinds) > 1 and kinds[-1] == "index":  # separators at the end of each line
        del kinds[-1], columns[-1]
    numbers = [cell for kind, cells in zip(kinds, columns, strict=True) if kind == "numbers" for cell in cells]
    comma = any("," in cell and _DECIMAL_COMMA.fullmatch(cell) for cell in numbers) and not any(
        map(_DECIMAL_POINT.fullmatch, numbers)
    )
    first_line = rows[top].stop if has_header else rows[top].start
    decimal, header = hints.decimal or ("," if comma else "."), header and header[: len(kinds)]
    return Head(decimal, top and rows[top].start, first_line, header, kinds, all(row.padded for row in body))


@dataclass(frozen=True)
class Lines:
    """Some rows, each with the number of the line that it starts on."""

    numbers: np.ndarray
    starts: np.ndarray  # among `cells`
    widths: np.ndarray
    cells: pa.Array

    @classmethod
    def of(cls, numbers: np.ndarray, rows: pa.ListArray) -> "Lines":
        edges = rows.offsets.to_numpy().astype(np.int64)
        return cls(numbers, edges[:-1], np.diff(edges), rows.values)

    def where(self, rows: np.ndarray) -> "Lines":
        return Lines(self.numbers[rows], self.starts[rows], self.widths[rows], self.cells)

    def columns(self, at: np.ndarray) -> pa.Array:
        """The cells of these columns, row after row. Those that a short row lacks are null."""
        lacking = (at >= self.widths[:, None]).ravel() if at.max() >= self.widths.min() else None
        return self.cells.take(pa.array((self.starts[:, None] + at).ravel(), mask=lacking))


class Grid(TableFile):
    """Base class of the tables of text. A subclass supplies the lines, whose cells are copied as float64."""

    typed = False
    line = "line"  # what the user calls one
    ends_with_rows = True  # if not, as in a sheet, empty lines at the end are skipped without a warning
    copied: Collection[str] = ()  # the columns whose texts `read` copied along with the features

    def __init__(self, path: str, staging: Staging, head: Head) -> None:
        self.head, self.has_header = head, head.header is not None
        header = head.header or [str(at + 1) for at in range(len(head.kinds))]
        super().__init__(path, staging, [name or f"(column {at + 1})" for at, name in enumerate(header)], head.kinds)
        self.coder = CellCoder(head.decimal)
        if head.title_lines:
            warn(f"{path}: the table starts on {self.line} {head.title_lines + 1}; what is above it was skipped.")

    @abstractmethod
    def lines(self) -> Iterator[Lines]:
        """The lines below the header, in blocks."""

    def version(self) -> object:
        """A value that changes if the file does, or the options that it is read with."""
        return urls.version(self.path), self.head

    def _rows(self, features: list[int], notes: list[str]) -> Iterator[Lines]:
        """The lines that are rows of the table."""
        width, needed = len(self.names), max(features, default=-1) + 1
        first_skipped = skipped = last_row = 0
        for lines in self.lines():
            filled = np.r_[0, np.cumsum(pc.binary_length(pc.utf8_ltrim_whitespace(lines.cells)).to_numpy() > 0)]
            stops = lines.starts + lines.widths
            if len(long := np.flatnonzero(filled[stops] > filled[np.minimum(stops, lines.starts + width)])):
                raise InputError(
                    f"{self.path}, {self.line} {lines.numbers[long[0]]} has more cells than the table's "
                    f"{counted(width, 'column')}; name every column, and put quotes around cells that contain "
                    "the separator."
                )
            if features or width > 1:  # in a lone column of labels, a blank line is a missing one
                blank = filled[stops] == filled[lines.starts]
                if len(empty := lines.numbers[blank & ((lines.widths > 1) | (width == 1))]):
                    first_skipped, skipped = first_skipped or empty[0], skipped + len(empty)
                lines = lines.where(~blank)
            if len(short := np.flatnonzero(lines.widths < needed)):  # nothing says which of its cells was lost
                raise InputError(
                    f"{self.path}, {self.line} {lines.numbers[short[0]]} has {lines.widths[short[0]]} of the table's "
                    f"{width} cells; complete it, with an empty cell for each gap, or delete it if it is a note."
                )
            if len(lines.numbers):
                last_row = lines.numbers[-1]
                yield lines
        if skipped and (self.ends_with_rows or first_skipped < last_row):
            notes.append(
                f"{self.path}: {self.line} {first_skipped}{f' (like {skipped - 1:,} more)' * (skipped > 1)} has only "
                "empty cells, so it is skipped and not counted as a row."
            )

    def read(self, features: list[str], transposed: bool = False, along: Collection[str] = ()) -> Reader:
        position = {name: index for index, name in enumerate(self.names)}
        at, notes = [position[name] for name in features], list[str]()
        what, batches = (self.version(), at, along), self.batches(at, along, notes)
        copy = copy_table(what, batches, self.coder.spellings, notes, self.staging)
        (path, self.texts), self.copied = copy.files, along
        for note in copy.notes:
            warn(note)
        matrix = partial(mapped, path, np.dtype(np.float64), tuple(copy.shape))
        if self.kinds[at[0]] != "lists":
            table = self.raw_table(matrix(), features, dict(copy.spellings))
            table.finder = lambda row, column: self._locate(row, at[column])
            if not transposed:
                return table
            plain_numbers(table)  # which refuses gaps and text
        return matrix(transposed=transposed)

    def batches(self, features: list[int], along: Collection[str], notes: list[str]) -> Iterator[Batch]:
        """The features at these positions. What the user should know of the rows is added to `notes`."""
        if features and self.kinds[features[0]] == "lists":
            yield from self._vectors(features[0], along, notes)
            return
        at, sums, last = np.array(features, int), np.zeros(len(features)), None
        numeric = np.array([self.kinds[each] == "numbers" for each in features], bool)
        for last in self._rows(features, notes):
            block = np.empty((len(last.numbers), len(at)))
            for group, code in ((numeric, self.coder.numbers), (~numeric, self.coder)):
                if group.any():
                    cells = code(last.columns(at[group]))
                    block[:, slice(None) if group.all() else group] = cells.reshape(len(block), -1)
            sums += np.nansum(numbers_only(block), axis=0)
            yield block, {name: self._column(last, name) for name in along}
        if last and (np.isclose(2 * numbers_only(block[-1]), sums, rtol=1e-3) & (sums != 0)).any():
            where, cells = f"{self.path}, {self.line} {last.numbers[-1]}", last.cells[last.starts[-1] :]
            if any(_SUMMARY.fullmatch(cell.strip()) for cell in cells[: last.widths[-1]].to_pylist()):
                raise InputError(f"{where} is a row of totals, not a sample; delete it.")

    def _vectors(self, at: int, along: Collection[str], notes: list[str]) -> Iterator[Batch]:
        done = width = 0
        for lines in self._rows([at], notes):
            vectors = parse_vectors(lines.columns(np.array([at])))
            width = width or int(vector_widths(vectors)[0])
            block = vector_block(vectors, width, np.float64, self.path, self.names[at], done)
            yield block, {name: self._column(lines, name) for name in along}
            done += len(block)

    def vector(self, name: str) -> Iterator[np.ndarray]:
        afresh = (texts[name] for _, texts in self.batches([], [name], []))
        for block in read_texts(self.texts, name) if name in self.copied else afresh:
            yield block.to_numpy(zero_copy_only=False)

    def _column(self, lines: Lines, name: str) -> pa.Array:
        texts = lines.columns(np.array([self.names.index(name)]))
        return pc.utf8_trim_whitespace(texts) if self.head.padded else texts

    def _locate(self, row: int, column: int) -> tuple[str, str]:
        """The line that holds a cell, and the cell's text."""
        for lines in self._rows([column], []):
            if row < len(lines.numbers):
                break
            row -= len(lines.numbers)
        text = lines.columns(np.array([column]))[row].as_py() or ""
        return f"{self.path}, {self.line} {lines.numbers[row]}", text.strip()


class TextTable(Grid):
    """A CSV or TSV file, cut into cells by Arrow's `split_pattern`, or by `csv` in blocks that have quotes.

    `pyarrow.csv` would not do. It builds an array for each column of each block, so that blocks which fit a budget cost
    200 times as much a value at 50,000 columns (`bench.tables wide`).
    """

    def __init__(self, path: str, hints: Hints, staging: Staging) -> None:
        separator = hints.separator and _NAMED_SEPARATORS.get(hints.separator.lower(), hints.separator)
        if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
            raise InputError(f"--separator is {hints.separator!r}; give one character, or the word tab or space.")
        self.path, self.staging, self.encoding = path, staging, hints.encoding or "utf-8"
        csv.field_size_limit(max(csv.field_size_limit(), 2 * MOST_CHARACTERS))  # a cell may hold a whole document
        lines = self._first_lines()
        if lines and "\0" in lines[0][:4]:
            raise UnicodeError("it has NUL characters")
        self.separator = separator or find_separator(lines)
        if not (rows := split_rows(lines, self.separator)):
            raise InputError(f"{path} is empty; export it again.")
        super().__init__(path, staging, read_head(path, rows, hints, self.separator))

    def version(self) -> object:
        return super().version(), self.separator, self.encoding

    @contextmanager
    def _open(self) -> Iterator[tuple[TextIO, Callable[[], None]]]:
        with self.staging.unpacked(self.path) as (stream, report), io.TextIOWrapper(stream, self.encoding) as text:
            yield text, report

    def _first_lines(self) -> list[str]:
        lines: list[str] = []
        size = long_lines = quotes = 0
        with self._open() as (text, _):
            # A quoted cell, such as a vector that NumPy printed, may go on for many lines.
            while (len(lines) < HEAD_ROWS or (quotes % 2 and size < HEAD_CHARACTERS)) and (
                size < HEAD_CHARACTERS or long_lines < 4
            ):
                if not (line := self._rest_of_line(text, len(lines) + 1)):
                    break
                lines.append(line if lines else line.removeprefix("\ufeff"))
                quotes += line.count('"')
                size, long_lines = size + len(line), long_lines + (len(line) > HEAD_CHARACTERS // HEAD_ROWS)
        cells = max(sum(line.count(mark) for line in lines) for mark in ",;\t| ")
        self._require(3 * cells, size, len(lines))  # the columns' names are held several times
        return lines

    def _rest_of_line(self, text: TextIO, number: int) -> str:
        if len(line := text.readline(MOST_CHARACTERS + 1)) > MOST_CHARACTERS:
            raise InputError(
                f"{self.path}, line {number} is longer than the limit of {MOST_CHARACTERS:,} characters; "
                "shorten its text, or save so wide a table as Parquet or .npy."
            )
        return line

    def _require(self, cells: int, characters: int, line: int) -> None:
        what = f"Reading the long lines of {self.path}, near line {line},"
        self.staging.require(_CELL_BYTES * cells + _CHARACTER_BYTES * characters, what, "save the table as .npy")

    def lines(self) -> Iterator[Lines]:
        done = self.head.first_line
        with self._open() as (text, report):
            for _ in range(done):
                text.readline()
            while block := text.read(BLOCK_CHARACTERS):
                block = block if done else block.removeprefix("\ufeff")
                block += self._rest_of_line(text, done + block.count("\n") + 1)
                self._require(block.count(self.separator), len(block), done + 1)
                if '"' in block:
                    numbers, rows, done = self._quoted(block, text, done)
                else:
                    rows = self._plain(block)
                    numbers, done = np.arange(done + 1, done + 1 + len(rows)), done + len(rows)
                yield Lines.of(numbers, rows)
                report()

    def _plain(self, block: str) -> pa.ListArray:
        lines = pa.array(block.removesuffix("\n").split("\n"), pa.string())
        if self.separator == " ":
            return pc.ascii_split_whitespace(pc.ascii_trim_whitespace(lines))
        return pc.split_pattern(lines, self.separator)

    def _quoted(self, block: str, text: TextIO, done: int) -> tuple[np.ndarray, pa.ListArray, int]:
        """Parse a block that has quotes: each row's line number, its cells, and the count of lines read by then.

        The last row may go on past the block.
        """
        lines = io.StringIO(block, newline="\n").readlines()
        count, numbers, rows = len(lines), [], []

        def feed() -> Iterator[str]:
            yield from lines
            size = 0
            while size <= MOST_CHARACTERS and (line := self._rest_of_line(text, done + len(lines) + 1)):
                lines.append(line)
                size += len(line)
                yield line
            raise self._lone_quote(done + start + 1, "is never closed" if not line else "does not close")

        reader = csv.reader(feed(), delimiter=self.separator, skipinitialspace=True)
        while (start := reader.line_num) < count:
            rows.append(next(reader))
            numbers.append(done + start + 1)
            if reader.line_num > start + 1 and sum(map(self._looks_like_a_row, lines[start : reader.line_num])) > 1:
                raise self._lone_quote(numbers[-1], f"takes in the rows down to line {done + reader.line_num}")
        return np.array(numbers), pa.array(rows, pa.list_(pa.string())), done + len(lines)

    def _looks_like_a_row(self, line: str) -> bool:
        """Whether a line would be a whole row if its quotes were text. Two such in one row betray a stray quote."""
        cells = line.split() if self.separator == " " else line.split(self.separator)
        if "numbers" not in self.kinds:  # then only the count tells a row from a line of prose
            return len(cells) == len(self.kinds) > 1
        numeric = [cell.strip() for cell, kind in zip(cells, self.kinds, strict=False) if kind == "numbers"]
        fitting = sum(bool(is_numeric(cell.strip('"')) or re.fullmatch(NOTHING_LIKE, cell, re.I)) for cell in numeric)
        return len(cells) >= len(self.kinds) and 2 * fitting > len(numeric)

    def _lone_quote(self, line: int, fault: str) -> InputError:
        return InputError(
            f"{self.path}, line {line} opens a quote that {fault}; close it, or if it is part of the text, "
            'write the cell in quotes with that one doubled: """5 inch".'
        )
