"""CSV files as people save them give the values of a clean one, or a message that names the cause."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from argda_scale.errors import AdaptationWarning, InputError
from argda_scale.io.formats import text_table
from tests.io.reading import read

CLEAN = "mass,top speed,label\n1.5,20,cat\n-2,0.25,big dog\n3,1000,cat\n4.5,7,big dog\n"
VALUES = [[1.5, 20], [-2, 0.25], [3, 1000], [4.5, 7]]
LABELS = ["cat", "big dog"] * 2


@pytest.fixture(params=[1, 1000], ids="{} characters a block".format)
def parse(request, tmp_path, monkeypatch):
    monkeypatch.setattr(text_table, "BLOCK_CHARACTERS", request.param)

    def parse(text, target=None, **flags):
        (tmp_path / "s.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        (tmp_path / "t.csv").write_bytes((tmp_path / "s.csv").read_bytes() if target is None else target.encode())
        return read(tmp_path / "s.csv", tmp_path / "t.csv", **flags)

    return parse


SAME = {
    "byte-order mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal comma": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal comma": CLEAN.replace("1.5", '"1,5"').replace("0.25", '"0,25"').replace("4.5", '"4,5"'),
    "spaces": CLEAN.replace(",", " , "),
    "quotes": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "blank lines": "\n" + CLEAN.replace("cat\n", "cat\n\n  \n\t\n") + "\n\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": CLEAN.replace("t\n", "t,\n").replace("g\n", "g,\n"),
    "leading separators": "".join(f",{line}\n" for line in CLEAN.splitlines()),
    "exponents": CLEAN.replace("1000", "1E+03").replace("20", "+20.0"),
    "typeset minus": CLEAN.replace("-", "−"),
    "numpy's header": "# " + CLEAN,
}


@pytest.mark.parametrize("name", SAME)
def test_ordinary_tables(parse, name):
    source, target = parse(SAME[name], CLEAN)
    assert (source.X.tolist(), source.y, source.columns) == (VALUES, LABELS, ("mass", "top speed"))
    assert target.X.tolist() == VALUES


@pytest.mark.parametrize(
    "title",
    ["Animals\n\n", "Animals, 2024\n", "Animals,,\n,,\n", "sep=,\n", "Date:,2024-01-02\nRows:,4\n\n", "body,,\n"],
)
def test_a_title_is_skipped_and_mentioned(parse, title):
    with pytest.warns(AdaptationWarning, match=f"starts on line {title.count(chr(10)) + 1}"):
        source, _ = parse(title + CLEAN)
    assert (source.X.tolist(), source.columns) == (VALUES, ("mass", "top speed"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("mass,top speed,label\n", "no rows"),
        (CLEAN.replace("1000", '"1,000"'), "line 4, column 'top speed': the cell is '1,000'.*--decimal"),
        (CLEAN.replace("1000", "1,000"), "line 4 has more cells"),
        (CLEAN.replace("1000", "1,000,000"), "line 4 has more cells"),
        (CLEAN.replace("20", "2,0,0"), "line 2 has more cells"),
        (CLEAN.replace("cat\n", "cat\n\n").replace("1000", "#DIV/0!"), "line 5, .*#DIV/0!"),
        (CLEAN.replace("3,1000,cat", "3"), "line 4 has 1 of the table's 3 cells"),
        ("label,a,b,c\nx,1,2,3\ny,4,6\nx,7,8,9\ny,1,2,3\n", "line 3 has 3 of the table's 4 cells"),
        (CLEAN.replace("label\n", "label\nkg,km/h,kind\n"), "line 2, column 'mass': the cell is 'kg'"),
        (CLEAN.replace("1000,cat", '1000,"cat'), "line 4 opens a quote"),
        (CLEAN + "7,1027.25,Total\n", "line 6 is a row of totals"),
        (CLEAN.replace("top speed", "mass"), "several columns named mass"),
        ("price,label\n$1,a\n$2,b\n", r"'\$1'"),
        ("a;label\n1,234;x\n2,500;y\n", "--decimal"),
        (CLEAN.replace("cat", "chât").encode("cp1252"), "--encoding"),
        (CLEAN.encode("utf-16"), "--encoding"),
        (CLEAN.encode("utf-16-le"), "--encoding"),
    ],
)
def test_what_cannot_be_read_is_named(parse, text, message):
    with pytest.raises(InputError, match=message):
        parse(text)


def test_flags_settle_what_is_ambiguous(parse):
    assert parse("a;label\n1,234;x\n2,500;y\n", decimal=",")[0].X.tolist() == [[1.234], [2.5]]
    assert parse(CLEAN.encode("utf-16"), encoding="utf-16")[0].X.tolist() == VALUES
    assert parse("400,410,9\n1,2,3\n", header=True, labels="9")[0].X.tolist() == [[1, 2]]
    assert parse("0,1,2\n1,2,3\n", header=False, labels="3")[0].y == [2, 3]


@pytest.mark.parametrize(
    "target", ["1.5,20\n-2,0.25\n3,1000\n4.5,7\n", "5,1.5,20,,\n6,-2,0.25,,\n5,3,1000,,\n6,4.5,7,,\n", None]
)
def test_without_a_header_columns_have_numbers(parse, target):
    source, target = parse("5,1.5,20\n6,-2,0.25\n5,3,1000\n6,4.5,7\n", target, labels="1")
    assert source.X.tolist() == target.X.tolist() == VALUES
    assert source.y == [5, 6, 5, 6]


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        (CLEAN.split("\n", 1)[1], "3"),
        ("  1.5   20  1\n -2  0.25  2\n  3   1000  1\n  4.5   7  2\n", "3"),
        ("# a b c\n1.5 20 1\n-2 0.25 2\n3 1000 1\n4.5 7 2\n", "c"),
        (CLEAN.replace("mass,top speed", "400,410"), None),
        (CLEAN.replace("mass,top speed,label", "400,410,animal"), "animal"),
        (CLEAN.replace("mass,top speed,label", "0,1,2"), "2"),
    ],
)
def test_the_first_row_is_told_from_a_header(parse, text, labels):
    source, target = parse(text, labels=labels)
    assert source.X.tolist() == target.X.tolist() == VALUES


def test_numbers_as_column_names_are_known_from_the_source(parse):
    _, target = parse(CLEAN.replace("mass,top speed", "400,410"), "410,400\n20,1.5\n")
    assert target.X.tolist() == VALUES[:1]


def test_a_faulty_first_row_is_not_taken_for_a_header(parse):
    with pytest.raises(InputError, match="line 1, column '2'"):
        parse("1.5,oops,3.5,4,0\n" + "1.5,2,3,4,1\n" * 3, labels="5")


@pytest.mark.parametrize("date", ["2024-01-05", "05.01.2024", "1/5/24"])
def test_dates_are_not_features(parse, date):
    with pytest.warns(AdaptationWarning, match="day .dates"):
        assert parse(f"day,a,label\n{date},1,x\n{date},2,y\n")[0].X.tolist() == [[1], [2]]


def test_a_title_above_bare_numbers_is_no_header(parse):
    with pytest.warns(AdaptationWarning, match="starts on line 2"):
        assert parse("Animals,,\n" + CLEAN.split("\n", 1)[1], labels="3")[0].X.tolist() == VALUES


@pytest.mark.parametrize("flag", ["decimal", "encoding"])
def test_a_mistyped_flag_is_named(parse, flag):
    with pytest.raises(InputError, match=f"--{flag}.*oops"):
        parse(CLEAN, **{flag: "oops"})


def test_a_first_column_named_as_parquet_begins(parse):
    assert parse(CLEAN.replace("mass", "PAR1"))[0].X.tolist() == VALUES


def test_true_and_false_are_numbers(parse):
    assert parse("on,label\nTrue,a\n\nfalse,b\n")[0].X.tolist() == [[1], [0]]


@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(
    rows=st.lists(st.lists(st.floats(-1e30, 1e30), min_size=3, max_size=3), min_size=1, max_size=8),
    note=st.text('ab ,;|\t"\n', max_size=12),
    separator=st.sampled_from(",;\t|"),
)
def test_whatever_pandas_writes_comes_back(tmp_path_factory, rows, note, separator):
    folder = tmp_path_factory.mktemp("csv")
    for name in ("s.csv", "t.csv"):
        pd.DataFrame(rows).assign(note=note, label="x").to_csv(folder / name, sep=separator)
    source, _ = read(folder / "s.csv", folder / "t.csv", ignore=["note"])
    np.testing.assert_allclose(source.X, rows, rtol=1e-12, atol=1e-300)


@pytest.mark.parametrize("header", ['"mass" "top speed" "label"', "mass\ttop speed\tlabel"])
def test_row_names_as_r_writes_them_are_the_ids(parse, header):
    cells = [[f'"r{at}"', *map(str, row), f'"{LABELS[at]}"'] for at, row in enumerate(VALUES)]
    source, target = parse("\n".join([header, *map(("\t" if "\t" in header else " ").join, cells)]))
    assert (source.X.tolist(), source.y, target.ids) == (VALUES, LABELS, ["r0", "r1", "r2", "r3"])


@pytest.mark.parametrize("separator", ",\t")
@pytest.mark.parametrize("first", [3, 300])
def test_a_lone_quote_swallows_no_rows(parse, separator, first):
    def table(opening):
        notes = {first: opening, first + 40: 'ends 5"'}
        rows = (f"{row / 2},{notes.get(row, 'plain')},{row % 2}" for row in range(2, 400))
        return "\n".join(["size,note,label", *rows]).replace(",", separator)

    assert len(parse(table('a 5" nail'), ignore=["note"])[0].X) == 398
    with pytest.raises(
        InputError, match=f"line {first} opens a quote that takes in the rows down to line {first + 40}"
    ):
        parse(table('"so he said'), ignore=["note"])


def test_lines_are_counted_through_quoted_breaks(parse):
    text = "size,note,label\n" + '1.5,"two\nlines",a\n' * 10 + "oops,x,b\n"
    with pytest.raises(InputError, match="line 22, column 'size'"):
        parse(text, ignore=["note"])


@pytest.mark.parametrize(("text", "line"), [(CLEAN.replace("cat\n", "cat\n,,\n", 1), 3), (CLEAN + ",,\n", 6)])
def test_a_row_of_empty_cells_is_skipped_with_a_word(parse, text, line):
    with pytest.warns(AdaptationWarning, match=rf"t\.csv: line {line} has only empty cells"):
        assert parse(CLEAN, text)[1].X.tolist() == VALUES


def test_a_row_with_an_id_and_no_values_keeps_its_place(parse):
    with pytest.warns(AdaptationWarning, match="has gaps|line 3 has no value in any feature") as caught:
        _, target = parse(CLEAN, "id,mass,top speed\na,1,2\nb,,\nc,3,4\n")
    assert (target.ids, target.X.tolist(), len(caught)) == (list("abc"), [[1, 2], [2.25, 13.5], [3, 4]], 2)


@pytest.mark.parametrize("header", ["colour,shape,label\n", ""])
def test_a_table_of_nothing_but_text(parse, header):
    rows = "red, round, a\nblue, flat, b\nred, flat, a\nblue, round, b\n"
    source, target = parse(header + rows, labels="label" if header else "3")
    assert (np.sign(source.X).tolist(), source.y) == (
        [[1, -1, 1, -1], [-1, 1, -1, 1], [1, -1, -1, 1], [-1, 1, 1, -1]],
        list("abab"),
    )
    np.testing.assert_array_equal(target.X, source.X)


def test_a_named_separator(parse):
    assert parse(CLEAN.replace(",", "~"), separator="~")[0].X.tolist() == VALUES
    assert parse(CLEAN.replace(",", "\t"), separator="tab")[0].X.tolist() == VALUES
    with pytest.raises(InputError, match="--separator is '~~'"):
        parse(CLEAN, separator="~~")


@pytest.mark.parametrize("rows", [0, 300])
def test_an_endless_line_is_refused_at_the_limit(parse, monkeypatch, rows):
    monkeypatch.setattr(text_table, "MOST_CHARACTERS", 5_000)
    with pytest.raises(InputError, match=f"line {rows + 2} is longer than the limit of 5,000"):
        parse("a,label\n" + "1,x\n" * rows + "1," * 5_000)


@pytest.mark.parametrize("title", ["Survey\n\n", "Rows:,4\nDate:,today\n", "sep=,\n", "who,,what\n"])
def test_a_title_above_a_table_of_text(parse, title):
    rows = 'id,colour,note,label\np,red,"one,\ntwo, three, four, five, six",a\nq,blue,x,b\nr,red,y,c\ns,blue,z,d\n'
    with pytest.warns(AdaptationWarning, match="what is above it was skipped"):
        source, target = parse(title + rows, ignore=["note"])
    assert (source.y, source.columns, target.ids) == (list("abcd"), ("colour=red", "colour=blue"), list("pqrs"))
