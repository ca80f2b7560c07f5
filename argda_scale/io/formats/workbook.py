"""Excel workbooks, streamed row by row. A sheet then follows the rules of a CSV file."""

import datetime
import itertools
import re
import warnings
import zipfile
from array import array
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from typing import IO, Any
from xml.etree.ElementTree import iterparse

import numpy as np
import openpyxl
import pyarrow as pa
from openpyxl.utils import coordinate_to_tuple, escape, get_column_letter, range_boundaries

from argda_scale.errors import InputError
from argda_scale.io.formats.base import as_text
from argda_scale.io.formats.table_file import Batch
from argda_scale.io.formats.text_table import HEAD_ROWS, Grid, Lines, Row, read_head
from argda_scale.io.hints import Hints
from argda_scale.io.staging import Staging
from argda_scale.messages import fold, listing, warn

_BLOCK_CELLS, _BLOCK_CHARACTERS = 2**16, 2**20
# Bytes of memory for each byte of the parts that openpyxl loads whole: shared texts, styles and the targets of links.
_HELD = {"strings.xml": 8, "styles.xml": 8, ".rels": 14}
_ROW_BYTES, _ATTRIBUTE_BYTES = 100, 150  # that openpyxl keeps of each row, and of each attribute of a formatted row


class _Layout:
    """What openpyxl does not tell when it streams a sheet: merged cells, formulas without a value, and its own cost."""

    def __init__(self, xml: IO[bytes], awaits_calculation: bool) -> None:
        self.rows = self.held = 0  # down to the last row with a value
        self.uncalculated: dict[int, list[int]] = defaultdict(list)  # the first such rows of each column
        zeros: dict[int, list[int]] = defaultdict(list)
        merges, calculated, number, held = array("i"), set(), 0, 0
        for element in _grandchildren(xml):
            if element.tag.endswith("}mergeCell"):
                column, first, _, last = range_boundaries(element.get("ref"))
                merges.extend((first, last, column - 1) * (last > first))
            elif element.tag.endswith("}row"):
                number, has_format = int(float(element.get("r", number + 1))), element.attrib.keys() - {"r", "spans"}
                held += _ROW_BYTES + _ATTRIBUTE_BYTES * len(element.attrib) * bool(has_format)
                if any(map(len, element)):
                    self.rows, self.held = number, held
                for at, cell in enumerate(element):
                    if len(cell) and cell[0].tag.endswith("}f"):
                        column = coordinate_to_tuple(cell.get("r"))[1] - 1 if cell.get("r") else at
                        value = cell[-1].text if cell[-1].tag.endswith("}v") else None
                        if value != "0" and (value or cell.get("t") == "str"):
                            calculated.add(column)
                        elif len(rows := (zeros if value else self.uncalculated)[column]) < HEAD_ROWS:
                            rows.append(number)
        if awaits_calculation:  # XlsxWriter saves 0 for every formula, unless it is given a value
            self.uncalculated |= {column: rows for column, rows in zeros.items() if column not in calculated}
        spans = np.reshape(merges, (-1, 3))
        self.merges = spans[np.argsort(spans[:, 0])]  # first row, last row and column

    def unmerged(self, rows: Iterator[list[str]]) -> Iterator[list[str]]:
        """The rows down to the last with a value, each with the values of the merged cells that it is part of."""
        done, values = 0, {}
        for number, cells in enumerate(itertools.islice(rows, self.rows), 1):
            while done < len(self.merges) and self.merges[done, 0] == number:
                _, last, column = self.merges[done].tolist()
                values[column], done = (last, "".join(cells[column : column + 1])), done + 1
            for column, (last, text) in values.items():
                if text and number <= last:
                    cells += [""] * (column + 1 - len(cells))
                    cells[column] = text
            yield cells


def _grandchildren(xml: IO[bytes]) -> Iterator[Any]:
    """The elements two levels below the root, such as rows and merged ranges. Each is freed after use."""
    above: list[Any] = []
    for event, element in iterparse(xml, ("start", "end")):
        if event == "start":
            above.append(element)
        elif above.pop() is element and len(above) == 2:
            yield element
            above[-1].clear()


class Sheet(Grid):
    line, ends_with_rows = "row", False

    def __init__(self, path: str, hints: Hints, staging: Staging) -> None:
        self.path, self.staging, self.decimal = path, staging, hints.decimal or "."
        with ExitStack() as stack, warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # of the styles and extensions that it drops
            file = stack.enter_context(open(staging.local(path), "rb"))
            archive = stack.enter_context(zipfile.ZipFile(file))
            sizes = {part.filename: part.file_size for part in archive.infolist()}
            held = sum(
                sizes[name] * cost for name in sizes for end, cost in _HELD.items() if name.lower().endswith(end)
            )
            staging.require(held, f"Loading the texts and links of {path}", "save the sheet as CSV")
            self.book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
            self.sheet = self._choose(hints)
            # openpyxl reports this flag as set where the file lacks it.
            settings = b"".join(archive.read(name) for name in sizes if name.lower().endswith("workbook.xml"))
            with self.sheet._get_source() as xml:
                self.layout = _Layout(xml, bool(re.search(rb'fullCalcOnLoad="(1|true)"', settings)))
            staging.require(self.layout.held, f"Reading the rows of {path}", "save the sheet as CSV")
            filled = (Row(at, at + 1, cells) for at, cells in enumerate(self._cells()) if any(cells))
            if not (rows := list(itertools.islice(filled, 4))):
                raise InputError(f"{path}: the sheet {self.sheet.title!r} is empty; name another with --sheet.")
            rows += itertools.islice(filled, min(HEAD_ROWS, _BLOCK_CELLS // max(len(row.cells) for row in rows)))
            self.width = max(len(row.cells) for row in rows)
            rows = [Row(row.start, row.stop, [cell.strip() for cell in self._padded(row.cells)]) for row in rows]
            super().__init__(path, staging, read_head(path, rows, hints, None))
            self._files = stack.pop_all()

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
        """The sheets that hold a table, rather than nothing or lines of notes."""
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

    def _cells(self) -> Iterator[list[str]]:
        return self.layout.unmerged(self._texts(self.sheet))

    def _shown(self, cell: Any) -> str:
        if isinstance(value := cell.value, str):
            return str(escape.unescape(value))  # a carriage return is stored as _x000D_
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

    def _padded(self, cells: list[str]) -> list[str]:
        return cells + [""] * (self.width - len(cells))

    def version(self) -> object:
        return super().version(), self.sheet.title

    def batches(self, features: list[int], along: Collection[str], notes: list[str]) -> Iterator[Batch]:
        for column in sorted(self.layout.uncalculated.keys() & {*features, *map(self.names.index, along)}):
            if rows := [row for row in self.layout.uncalculated[column] if row > self.head.title_lines]:
                raise InputError(
                    f"{self.path}, cell {get_column_letter(column + 1)}{rows[0]} holds a formula that was never "
                    "calculated; recalculate the workbook in a spreadsheet program and save it, or write values."
                )
        yield from super().batches(features, along, notes)

    def lines(self) -> Iterator[Lines]:
        done, rows, size = self.head.first_line, [], 0
        for cells in itertools.islice(self._cells(), done, None):
            rows.append(self._padded(cells))
            size += sum(map(len, cells))
            if (
                size > _BLOCK_CHARACTERS
                or len(rows) * self.width > _BLOCK_CELLS
                or done + len(rows) == self.layout.rows
            ):
                yield Lines.of(done + 1 + np.arange(len(rows)), pa.array(rows, pa.list_(pa.string())))
                done, rows, size = done + len(rows), [], 0
                self.staging.report(self.path, done, self.layout.rows)

    def close(self) -> None:
        self._files.close()
