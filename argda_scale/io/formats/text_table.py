"""CSV and TSV files, cut into cells a block at a time: by Arrow's `split_pattern`, or by `csv` where there are quotes.

`pyarrow.csv` would not do. It builds an array for each column of each block, so that blocks which fit a budget cost
200 times as much a value at 50,000 columns (`bench.tables wide`).
"""

import csv
import io
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from argda_scale.errors import InputError
from argda_scale.io.formats.grid import (
    HEAD_CHARACTERS,
    HEAD_ROWS,
    Grid,
    Lines,
    find_separator,
    is_numeric,
    read_head,
    split_rows,
)
from argda_scale.io.formats.raw_table import NOTHING_LIKE
from argda_scale.io.hints import Hints
from argda_scale.io.staging import Staging

BLOCK_CHARACTERS, MOST_CHARACTERS = 2**19, 2**24  # in a block, and in one row
_CELL_BYTES, _CHARACTER_BYTES = 90, 12  # held while a block is cut and converted
_NAMED_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


class TextTable(Grid):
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
        """The rows' line numbers, their cells, and the lines read. The last row may go on past the block."""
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
        """With its quotes taken as letters. Of the lines of one row, one at most has all of the row's cells."""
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


open_file = TextTable
