"""Excel workbooks, streamed row by row. A sheet then follows the rules of a CSV file."""

import datetime
import itertools
import warnings
import zipfile
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import openpyxl
import pyarrow as pa

from argda_scale.basics.wording import fold, listing, warn
from argda_scale.errors import InputError
from argda_scale.files.grid import Grid, Lines
from argda_scale.files.hints import Hints
from argda_scale.files.ids import as_text
from argda_scale.files.staging import Staging
from argda_scale.files.table_file import TableFile
from argda_scale.files.text_head import HEAD_ROWS, Row, read_head

_BLOCK_CELLS, _BLOCK_CHARACTERS = 2**16, 2**20
_HELD = 8  # bytes of memory for each byte of the shared texts and styles, which are loaded whole
_ROW_BYTES = 100  # that the XML parser keeps of each row


class Sheet(Grid):
    line, ends_with_rows = "row", False

    def __init__(self, path: str, hints: Hints, staging: Staging, known: Collection[str]) -> None:
        self.path, self.staging, self.decimal = path, staging, hints.decimal or "."
        with zipfile.ZipFile(path) as archive:
            held = sum(
                part.file_size
                for part in archive.infolist()
                if part.filename.lower().endswith(("strings.xml", "styles.xml"))
            )
        staging.require(_HELD * held, f"Loading the texts of {path}", "save the sheet as CSV")
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # of styles and extensions
            self.book = openpyxl.load_workbook(path, read_only=True, data_only=True, keep_links=False)
        try:
            self.sheet = self._choose(hints)
            filled = (Row(at, at + 1, cells) for at, cells in enumerate(self._texts(self.sheet)) if any(cells))
            rows = list(itertools.islice(filled, 4))
            if not rows:
                raise InputError(f"{path}: the sheet {self.sheet.title!r} is empty; name another with --sheet.")
            rows += itertools.islice(filled, min(HEAD_ROWS, _BLOCK_CELLS // max(len(row.cells) for row in rows)))
            self.width = max(len(row.cells) for row in rows)
            rows = [Row(row.start, row.stop, [cell.strip() for cell in self._whole(row.cells)]) for row in rows]
            super().__init__(path, staging, read_head(path, rows, hints, known, None))
        except BaseException:
            self.close()
            raise

    def _choose(self, hints: Hints) -> Any:
        sheets, name = self.book.worksheets, hints.sheet
        for sheet in sheets:
            sheet.reset_dimensions()  # which many programs write wrongly
        if name is None:
            found = self._evident([each for each in sheets if each.sheet_state == "visible"])
        else:
            if name.count(",") == 1 and name not in self.book.sheetnames:
                name = name.split(",")[bool(hints.is_target)].strip()
            found = [each for each in sheets if each.title == name]
            found = found or [each for each in sheets if fold(each.title) == fold(name)]
        if len(found) != 1:
            problem = "has several sheets" if name is None else f"has no sheet {name!r}"
            raise InputError(
                f"{self.path} {problem}. It holds {listing(each.title for each in sheets)}; name one with --sheet, "
                "or the source's and the target's with a comma between."
            )
        return found[0]

    def _evident(self, sheets: list[Any]) -> list[Any]:
        """Those that hold a table, rather than nothing or lines of notes."""
        heads = {
            each: [sum(map(bool, row)) for row in itertools.islice(self._texts(each), HEAD_ROWS)] for each in sheets
        }
        filled = [each for each in sheets if any(heads[each])]
        tables = [each for each in filled if sum(cells > 1 for cells in heads[each]) > 1]
        if len(tables) == 1 < len(filled):
            warn(f"{self.path}: only the sheet {tables[0].title!r} holds a table, and was read. --sheet confirms it.")
        return tables or filled or sheets[:1]

    def _texts(self, sheet: Any) -> Iterator[list[str]]:
        """Every row from the first, without the empty cells at its end."""
        for cells in sheet.iter_rows(min_row=1, min_col=1):
            texts = [self._shown(cell) for cell in cells]
            while texts and not texts[-1].strip():
                del texts[-1]
            yield texts

    def _shown(self, cell: Any) -> str:
        value = cell.value
        if isinstance(value, datetime.timedelta):
            value = value.total_seconds()
        if isinstance(value, datetime.datetime) and value.time() == datetime.time():
            value = value.date()
        text = as_text(value) or ""
        if isinstance(value, float):
            return text.replace(".", self.decimal)
        if type(value) is int and set(cell.number_format) == {"0"}:  # an id shown as 00042
            return text.zfill(len(cell.number_format))
        return text

    def _whole(self, cells: list[str]) -> list[str]:
        return cells + [""] * (self.width - len(cells))

    def version(self) -> object:
        return super().version(), self.sheet.title

    def lines(self) -> Iterator[Lines]:
        done, rows, size = self.head.first_line, [], 0
        for cells in itertools.chain(itertools.islice(self._texts(self.sheet), done, None), [None]):
            if cells is not None:
                rows.append(self._whole(cells))
                size += sum(map(len, cells))
            if rows and (cells is None or size > _BLOCK_CHARACTERS or len(rows) * self.width > _BLOCK_CELLS):
                yield Lines.of(done + 1 + np.arange(len(rows)), pa.array(rows, pa.list_(pa.string())))
                self.staging.require(_ROW_BYTES * len(rows), f"Reading {self.path}", "save the sheet as CSV")
                done, rows, size = done + len(rows), [], 0
                self.staging.report(self.path, done, done + (cells is not None) * _BLOCK_CELLS)

    def close(self) -> None:
        self.book.close()


def open_file(path: str, hints: Hints, staging: Staging, known: Collection[str] = ()) -> TableFile:
    return Sheet(path, hints, staging, known)
