"""A sheet follows the rules of a CSV file."""

import datetime

import openpyxl
import pytest

from argda_scale.errors import AdaptationWarning, InputError
from tests.files.reading import read

TABLE = [["id", "mass", "speed", "label"], [7, 1.5, 20, "cat"], [12345678901, -2, "0.25", "dog"], [42, 3, 1e3, "cat"]]
VALUES = [[1.5, 20], [-2, 0.25], [3, 1000]]


@pytest.fixture
def book(tmp_path):
    def book(name="a.xlsx", change=lambda _: None, **sheets):
        made = openpyxl.Workbook()
        for title, rows in sheets.items():
            sheet = made.create_sheet(title)
            for row in rows:
                sheet.append(row)
        change(made)
        made.save(tmp_path / name)
        return tmp_path / name

    return book


def test_cells_are_read_as_the_sheet_shows_them(book):
    def change(made):
        made["data"]["A4"].number_format = "00000"
        made["data"]["F30"].number_format = "0.0"  # formats reach past the table

    source, target = read(book(data=TABLE), book("b.xlsx", change, data=TABLE))
    assert (source.X.tolist(), source.y, source.columns) == (VALUES, ["cat", "dog", "cat"], ("mass", "speed"))
    assert (target.X.tolist(), target.ids) == (VALUES, ["7", "12345678901", "00042"])


def test_a_title_a_margin_and_dates(book):
    days = ["seen", *(datetime.date(2024, 1, day) for day in (1, 2, 3))]
    rows = [["Animals"], [], *([None, *row, day] for row, day in zip(TABLE, days, strict=True))]
    with pytest.warns(AdaptationWarning, match=r"starts on row 3|seen \(dates\)") as caught:
        assert read(book(data=rows), book("b.xlsx", data=rows))[0].X.tolist() == VALUES
    assert len(caught) == 3


def test_choosing_among_sheets(book):
    both = book(Old=TABLE, New=TABLE[:2])
    with pytest.raises(InputError, match=r"several sheets.*Old, New.*--sheet"):
        read(both, both)
    with pytest.raises(InputError, match="no sheet 'newer'"):
        read(both, both, sheet="Old,newer")
    assert [domain.X.tolist() for domain in read(both, both, sheet="old, new")] == [VALUES, VALUES[:1]]
    assert read(book(**{"a,b": TABLE, "c": TABLE[:2]}), book("b.xlsx", **{"a,b": TABLE}), sheet="a,b")[0].y
    with pytest.warns(AdaptationWarning, match="only the sheet 'data' holds a table"):
        source, _ = read(book(notes=[["About"], ["this file"]], data=TABLE), book("b.xlsx", data=TABLE))
    assert source.X.tolist() == VALUES


def test_an_error_cell_is_named_by_its_row(book):
    with pytest.raises(InputError, match="row 5, column 'speed': the cell is '#DIV/0!'"):
        read(book(data=[*TABLE, [9, 1, "#DIV/0!", "dog"]]), book("b.xlsx", data=TABLE))
