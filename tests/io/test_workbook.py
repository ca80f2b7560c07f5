"""A sheet follows the rules of a CSV file."""

import datetime
import re
import shutil
import zipfile

import openpyxl
import pandas as pd
import pytest

from argda_scale.errors import AdaptationWarning, BudgetError, InputError
from argda_scale.execution.machine import resident_bytes
from tests.io.reading import read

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


def rewritten(path, part, pattern, replacement):
    """The workbook, with a part as another program would have saved it."""
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in parts.items():
            archive.writestr(name, re.sub(pattern, replacement, text) if part in name else text)
    return path


def test_every_row_of_a_merged_cell_has_its_value(tmp_path):
    labels, sites = ["cat"] * 4 + ["dog"] * 2, list("uuvvuu")
    frame = pd.DataFrame({"label": labels, "site": sites, "id": list("abcdef"), "mass": [1.5, 2, 7, 4, 3, 6]})
    for name in ("a.xlsx", "b.xlsx"):
        frame.set_index(["label", "site", "id"]).to_excel(tmp_path / name)
    source, _ = read(tmp_path / "a.xlsx", tmp_path / "b.xlsx", domain="site")
    assert (source.y, source.domains, source.X.ravel().tolist()) == (labels, sites, frame.mass.tolist())


@pytest.mark.parametrize("engine", ["openpyxl", "xlsxwriter"])
def test_a_formula_that_was_never_calculated_is_refused_unless_it_is_not_read(book, tmp_path, engine):
    pytest.importorskip(engine)
    frame = pd.DataFrame(TABLE[1:], columns=TABLE[0]).assign(twice=["=2*B2", "=2*B3", "=2*B4"])
    frame.to_excel(path := tmp_path / "f.xlsx", index=False, engine=engine)
    with pytest.raises(InputError, match="cell E2 holds a formula that was never calculated"):
        read(path, shutil.copy(path, tmp_path / "g.xlsx"))
    assert read(path, book(data=TABLE), ignore=["twice"])[0].X.tolist() == VALUES


def test_formulas_give_their_saved_values_though_they_are_zero(book, tmp_path):
    pytest.importorskip("xlsxwriter")
    frame = pd.DataFrame(TABLE[1:], columns=TABLE[0])
    frame.assign(speed="=0*B2").to_excel(path := tmp_path / "f.xlsx", index=False, engine="xlsxwriter")
    rewritten(path, "workbook.xml", ' fullCalcOnLoad="1"', "")
    assert read(path, book(data=TABLE))[0].X[:, 1].tolist() == [0, 0, 0]


def test_escaped_characters_are_read_as_in_a_csv_file(book):
    rows = [[*TABLE[0][:3], "label_x000D_"], [*TABLE[1][:3], "cat_x000D_"], *TABLE[2:]]
    assert read(book(data=rows), book("b.xlsx", data=TABLE))[0].y == ["cat", "dog", "cat"]


def test_rows_with_formats_and_links_are_refused_before_they_pass_the_budget(book):
    def linked(made):
        made["data"]["A2"].hyperlink = "https://example.org/"

    def reading(path):
        return read(path, book("t.xlsx", data=TABLE), budget=resident_bytes() + 30 * 10**6)

    formats = 'customFormat="false" ht="12.8" hidden="false" customHeight="false" outlineLevel="0" collapsed="false"'
    rows = f"<row {formats}><c><v>1</v></c></row>" * 40_000
    with pytest.raises(BudgetError, match=r"Reading the rows of .* save the sheet as CSV"):
        reading(rewritten(book(data=TABLE), "sheet2.xml", "</sheetData>", rows + "</sheetData>"))
    with pytest.raises(BudgetError, match=r"texts and links of .* save the sheet as CSV"):
        reading(rewritten(book(change=linked, data=TABLE), "sheet2.xml.rels", "<Relationship .*?>", r"\g<0>" * 20_000))
