"""CSV and TSV files, parsed by pandas a block at a time."""

import csv
import io
import itertools
import re
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import TextIO

import numpy as np
import pandas as pd

from argda_scale.errors import InputError
from argda_scale.files.base import VECTOR_STEP, Sink, warn
from argda_scale.files.compression import open_bytes
from argda_scale.files.hints import Hints
from argda_scale.files.staging import Staging
from argda_scale.files.table_file import BLOCK_VALUES, TableFile
from argda_scale.files.text_head import read_head

_HEAD_LINES, _HEAD_CHARACTERS, _BLOCK_CHARACTERS = 200, 2**19, 2**23
_SUMMARY = re.compile(r"((grand|sub) ?)?totals?:?|sum:?", re.I)


class TextTable(TableFile):
    """Its numbers are copied as float64."""

    def __init__(self, path: str, hints: Hints, staging: Staging, known: Collection[str]) -> None:
        if hints.decimal not in (None, ".", ","):
            raise InputError(f"--decimal is {hints.decimal!r}; give a point or a comma.")
        self.path, self.staging, self.encoding = path, staging, hints.encoding or "utf-8-sig"
        csv.field_size_limit(_BLOCK_CHARACTERS)  # an ignored column may hold whole documents
        with self._open() as (text, _):
            lines = text.readlines(_HEAD_CHARACTERS)[:_HEAD_LINES]
            if len(lines) < 10:
                lines += itertools.islice(text, 10)
        if lines and "\0" in lines[0][:4]:
            raise UnicodeError("it has NUL characters")
        if (head := read_head(lines, hints, known)) is None:
            raise InputError(f"{path} is empty; export it again.")
        if not any(line.strip() for line in lines[head.first_line :]):
            raise InputError(f"{path} has a header and no rows; export it again.")
        self.head, self.has_header = head, head.header is not None
        header = head.header or [str(at + 1) for at in range(len(head.kinds))]
        super().__init__(path, staging, [name or f"(column {at + 1})" for at, name in enumerate(header)], head.kinds)
        line_length = sum(map(len, lines)) // len(lines)
        self.step = max(1, min(VECTOR_STEP, BLOCK_VALUES // len(header), _BLOCK_CHARACTERS // line_length))
        if head.title_lines:
            warn(f"{path}: the table starts on line {head.title_lines + 1}; what is above it was skipped.")

    def is_typed(self, name: str) -> bool:
        return False

    @contextmanager
    def _open(self) -> Iterator[tuple[TextIO, Callable[[], None]]]:
        with open_bytes(self.path, self.staging) as (stream, report), io.TextIOWrapper(stream, self.encoding) as text:
            yield text, report

    def _frames(self, texts: Collection[int]) -> Iterator[pd.DataFrame]:
        """Blocks of cells, indexed by line number. A spare last column catches rows that are too long."""
        columns = range(self.head.stored_width + 1)
        with self._open() as (text, report):
            for _ in range(self.head.first_line):
                text.readline()
            reader = pd.read_csv(
                text,
                sep=self.head.separator,
                decimal=self.head.decimal,
                header=None,
                names=columns,
                index_col=False,
                converters=dict.fromkeys(texts, lambda cell: cell or None),  # dtypes would cost a Series a column
                keep_default_na=False,
                na_values=[""],
                skipinitialspace=True,
                skip_blank_lines=False,
                low_memory=False,
                chunksize=self.step,
            )
            with reader:
                while (frame := self._next(reader)) is not None:
                    frame = frame.copy()  # which joins the columns of each type, so that wide tables are quick
                    frame.index += self.head.first_line + 1
                    yield frame
                    report()

    def _next(self, reader: Iterator[pd.DataFrame]) -> pd.DataFrame | None:
        try:
            with warnings.catch_warnings(action="ignore", category=pd.errors.ParserWarning):
                return next(reader, None)
        except pd.errors.ParserError as error:
            if found := re.search(r"fields in line (\d+)", str(error)):
                raise self._too_long(int(found[1]) + self.head.first_line) from error
            if found := re.search(r"inside string starting at row (\d+)", str(error)):
                line = int(found[1]) + self.head.first_line + 1
                raise InputError(f"{self.path}, line {line} opens a quote that is never closed; close it.") from error
            raise

    def _too_long(self, line: int) -> InputError:
        return InputError(
            f"{self.path}, line {line} has more cells than the table's {len(self.names)} columns; name every "
            f"column, and put quotes around cells that contain {self.head.separator!r}."
        )

    def _numbers(self, cells: pd.DataFrame) -> np.ndarray:
        """The cells as floats, or an error for the first that is no finite number."""
        numbers = cells
        if unparsed := [at for at, dtype in cells.dtypes.items() if dtype.kind not in "biuf"]:
            text = pd.Series(cells[unparsed].to_numpy(object).ravel()).map(str).str.strip().str.lower()
            text = text.str.replace("−", "-")
            if self.head.decimal == ",":
                text = text.str.translate(str.maketrans(",.", ".,"))
            parsed = pd.to_numeric(text.replace({"true": "1", "false": "0"}), errors="coerce")
            repaired = pd.DataFrame(parsed.to_numpy(float).reshape(len(cells), -1), cells.index, unparsed)
            numbers = pd.concat([cells.drop(columns=unparsed), repaired], axis=1)[cells.columns]
        block = numbers.to_numpy(np.float64)
        if not np.isfinite(block).all():
            row, column = np.argwhere(~np.isfinite(block))[0]
            cell = cells.iat[row, column]
            content = "the cell is empty" if pd.isna(cell) else f"the cell is {str(cell)[:40]!r}"
            hint = "fill it in" if pd.isna(cell) else "correct it"
            if re.fullmatch(r"[-+\d\s.,']*\d[,.'\s]\d+\s*", str(cell)):
                hint = "remove thousands separators or name the decimal mark with --decimal"
            raise self.bad_cell(f"line {cells.index[row]}", cells.columns[column], content, hint)
        return block

    def _without_blank_rows(self, frame: pd.DataFrame) -> pd.DataFrame:
        empty = frame.iloc[:, 1:].isna().to_numpy().all(axis=1)
        if not empty.any():
            return frame
        empty[empty] = [pd.isna(cell) or not str(cell).strip() for cell in frame[0][empty]]
        return frame[~empty]

    def blocks(self, features: list[int], sinks: Mapping[int, list[Sink]]) -> Iterator[np.ndarray]:
        last, sums = None, np.zeros(len(features))
        for frame in self._frames(sinks):
            if features or len(self.names) > 1:  # in a lone column of labels, a blank line is a missing one
                frame = self._without_blank_rows(frame)
            if frame.empty:
                continue
            if len(spare := frame.iloc[:, len(self.names) :].dropna(how="all")):
                raise self._too_long(spare.index[0])
            yield (block := self._numbers(frame[features]))
            for at in sinks:
                for sink in sinks[at]:
                    sink(frame[at].to_numpy(object))
            last, sums = frame.iloc[-1], sums + block.sum(axis=0)
        if last is None or not any(_SUMMARY.fullmatch(cell.strip()) for cell in last if isinstance(cell, str)):
            return
        if (np.isclose(2 * block[-1], sums, rtol=1e-3) & (sums != 0)).any():
            raise InputError(f"{self.path}, line {last.name} is a row of totals, not a sample; delete it.")


def open_file(path: str, hints: Hints, staging: Staging, known: Collection[str] = ()) -> TableFile:
    return TextTable(path, hints, staging, known)
