"""The shape of a CSV file, from its first lines: separator, title lines, header and numeric columns."""

import csv
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from argda_scale.files.base import LABEL_NAMES, fold
from argda_scale.files.hints import Hints
from argda_scale.files.labels import MISSING
from argda_scale.files.table_file import Kind

# Wider than what can be read: 1,234 and $5 make a column numeric, and are then refused by line.
_NUMBER_LIKE = re.compile(
    r"(?!\d\d?\.\d\d?\.\d)"  # a date
    r"[-+−(]?[$€£]?\s?([.,]?\d[\d.,'\s]*(e[-+]?\d+)?\s?[-%$€£)]?|inf(inity)?|true|false)",
    re.I,
)
_DECIMAL_COMMA = re.compile(r"[-+]?(?![1-9]\d{0,2},\d{3}$)\d*,\d+(e[-+]?\d+)?", re.I)  # but not 1,234
_DECIMAL_POINT = re.compile(r"[-+]?\d*\.\d+(e[-+]?\d+)?", re.I)
_SEPARATORS = ("\t", ";", ",", "|", " ")  # ties go to the first: commas also occur inside numbers


@dataclass(frozen=True)
class Head:
    separator: str
    decimal: str
    title_lines: int  # above the table
    first_line: int  # lines before the first row of data
    header: list[str] | None
    kinds: list[Kind]
    stored_width: int  # the columns, and any empty ones after them


@dataclass(frozen=True)
class _Row:
    start: int
    stop: int  # line numbers from 0: a quoted cell may span lines
    cells: list[str]

    @property
    def numbers(self) -> int:
        return sum(bool(cell and (cell in MISSING or _NUMBER_LIKE.fullmatch(cell))) for cell in self.cells)


def _split(lines: list[str], separator: str) -> list[_Row]:
    """The rows that are not blank."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows, start = [], 0
    for cells in reader:
        if any(cells := [cell.strip() for cell in cells]):
            rows.append(_Row(start, reader.line_num, cells))
        start = reader.line_num
    return rows


def _usual_width(rows: list[_Row]) -> int:
    """The commonest number of cells in the later half of the rows, which is past any title."""
    return Counter(len(row.cells) for row in reversed(rows[len(rows) // 2 :])).most_common(1)[0][0]


def _separator(lines: list[str]) -> str:
    """The separator that cuts the last lines most evenly, and with numbers between."""

    def merit(separator: str) -> tuple[bool, float]:
        try:
            rows = _split(lines, separator)
        except csv.Error:  # a whole line is over the limit for one cell
            return False, 0
        if not rows or (width := _usual_width(rows)) == 1:
            return False, 0
        even = [row for row in rows if len(row.cells) == width]
        numeric = any(row.numbers for row in even[-3:])
        if separator == " ":  # spaces also occur inside text
            return False, float(numeric and 2 * even[-1].numbers >= width and len(even) > 0.9 * len(rows) - 2)
        return numeric, round(len(even) / len(rows)) + (len(even) == len(rows))

    best = max(_SEPARATORS, key=merit)
    return best if merit(best) > (False, 0) else ","


def _counts_up(cells: list[str]) -> bool:
    """Whether the numbers among these are 0, 1, 2 and so on, as pandas names unnamed columns."""
    numbers = [cell for cell in cells if _NUMBER_LIKE.fullmatch(cell)]
    return len(numbers) > 2 and numbers == [str(index) for index in range(len(numbers))]


def _find_table(rows: list[_Row], known: Collection[str], hints: Hints) -> tuple[int, bool]:
    """The first row of the table, and whether it is a header."""
    width, header = _usual_width(rows), hints.header
    usual = max(row.numbers for row in rows[len(rows) // 2 :])
    data = next((at for at, row in enumerate(rows) if 2 * row.numbers > usual), len(rows) if usual else 0)
    # Of the rows above the numbers, the header names the most columns. A title or group names fill few.
    filled = [len(set(row.cells) - {""}) for row in rows[:data]]
    if header is not False and filled:
        best = filled.index(max(filled))
        if any(row.cells == rows[best].cells for row in rows[data:]):  # a text label among numeric ones
            data = best
        elif len(rows[best].cells) >= width - 1 and (filled[best] > 1 or width <= 2):
            return best, True
    if header is not None or data == len(rows):
        return min(data, len(rows) - 1), bool(header)
    return data, _names_columns(rows[data].cells, rows[data + 1 :], known, hints)


def _names_columns(cells: list[str], below: list[_Row], known: Collection[str], hints: Hints) -> bool:
    """Whether a first row that is mostly numbers is a header all the same, as a spectrum's wavelengths are."""
    words = [at for at, cell in enumerate(cells) if cell not in MISSING and not _NUMBER_LIKE.fullmatch(cell)]
    flagged = [hints.labels, hints.target_labels, hints.id, *",".join(hints.ignore or ()).split(",")]
    names = {*LABEL_NAMES, "y", "id", *(fold(name) for name in flagged if name)}
    if any(fold(cells[at]) in names and cells[at] not in _column(below, at) for at in words):
        return True
    numbers = [float(cell) for cell in cells if re.fullmatch(r"-?\d+(\.\d+)?", cell)]
    in_order = len(numbers) > 1 and sorted(set(numbers)) in (numbers, numbers[::-1])
    if in_order and any(_kind(_column(below, at)) == "numbers" for at in words):
        return True
    return _counts_up(cells) or (len(known) > 1 and set(known) <= set(cells))


def _column(rows: list[_Row], at: int) -> list[str]:
    return [row.cells[at] for row in rows if at < len(row.cells)]


def _kind(cells: list[str]) -> Kind:
    filled = [cell for cell in cells if cell not in MISSING]
    numbers = sum(bool(_NUMBER_LIKE.fullmatch(cell)) for cell in filled)
    return "numbers" if numbers and 2 * numbers >= len(filled) else "text"


def read_head(lines: list[str], hints: Hints, known: Collection[str]) -> Head | None:
    """None if there is nothing in the lines. `known` are the column names that the file should have."""
    separator = _separator(lines)
    if not (rows := _split(lines, separator)):
        return None
    top, has_header = _find_table(rows, known, hints)
    body = rows[top + has_header :]
    header = rows[top].cells if has_header else None
    if header and header[0].startswith("#") and header[0] != "#":  # as numpy.savetxt writes it
        header = [header[0][1:].strip(), *header[1:]]
    elif header and header[0] == "#" and separator == " ":
        header = header[1:]
    columns = [_column(body, at) for at in range(len(header) if header else _usual_width(body))]
    kinds = [_kind(cells) for cells in columns]
    for at, cells in enumerate(columns):
        nameless = not header or not header[at] or re.fullmatch(r"Unnamed: \d+|#", header[at])
        if nameless and (not any(cells) or (header and at == 0)):
            kinds[at] = "index"
    stored_width = len(kinds)
    while len(kinds) > 1 and kinds[-1] == "index":  # separators at the end of each line
        del kinds[-1], columns[-1]
    numbers = [cell for kind, cells in zip(kinds, columns, strict=True) if kind == "numbers" for cell in cells]
    comma = any(map(_DECIMAL_COMMA.fullmatch, numbers)) and not any(map(_DECIMAL_POINT.fullmatch, numbers))
    first_line = rows[top].stop if has_header else rows[top].start
    decimal, header = hints.decimal or ("," if comma else "."), header and header[: len(kinds)]
    return Head(separator, decimal, top and rows[top].start, first_line, header, kinds, stored_width)
