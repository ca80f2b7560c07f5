"""`--known`, and the files of labelled rows that it reads."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import zarr

from argda_scale import ARGDA
from argda_scale.cli.label_files import read_marked
from argda_scale.errors import InputError
from argda_scale.io.hints import Hints
from argda_scale.io.row_names import Ids, RowNames
from argda_scale.io.staging import Staging

IDS = ["007", "123456789012", "1234567890123456789", "1-2", "SEPT2", "=A1", "true", "1e5", "twin", "twin", "7.50", "é"]
CLASSES = ["01", "NA", "cat", "=dog"]
ADAPT = "adapt s.npz t.npz -o out --outputs labels"


@pytest.fixture
def read(tmp_path):
    def read(content, name="rows.csv", ids=IDS, classes=CLASSES, numbers=None):
        path = tmp_path / name
        content(path) if callable(content) else path.write_text(content, encoding="utf-8")
        column = ids and Ids("key", 20, [0, len(ids)], lambda _: iter([pa.array(ids[:5]), pa.array(ids[5:])]))
        names = RowNames(len(IDS), column, numbers)
        return read_marked([str(path)], names, classes, "kind", Hints(), Staging(tmp_path))

    return read


def test_ids_that_a_spreadsheet_changed_are_restored_by_their_rows(read):
    saved = ["7", "1.23457E+11", "1234567890123450000", "02-Jan", "2-Sep", "=A1", "TRUE", "1,00E+05", "twin", "twin"]
    lines = [f"{cell};{row};cat" for row, cell in enumerate([*saved, "7,5", "é"])]
    assert read("\n".join(["key;row;label", *lines[::-1]])) == dict.fromkeys(range(12), "cat")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("key,label\n7,1\n'=A1,'=dog\nTRUE, Cat \n7.5,NA\n", {0: "01", 5: "=dog", 6: "cat", 10: "NA"}),
        ("ID,Kind\né,cat\n", {11: "cat"}),
        ("key,guess,label\né,cat,\nnobody,cat,?\n007,cat,=dog\n,,\n", {0: "=dog"}),
        ("row,label\n3.0,cat\n3,cat\n0,Fox\n1,fox", {3: "cat", 0: "Fox", 1: "Fox"}),
        ("key,row,label\né,0,cat\n,1,cat", {11: "cat", 1: "cat"}),
        ("key,my answer\né,cat\n007,cat\n", {11: "cat", 0: "cat"}),
    ],
)
def test_files_as_people_write_them(read, content, expected):
    assert read(content) == expected


def test_a_title_a_workbook_and_parquet(read):
    with pytest.warns(UserWarning, match="starts on line 3"):
        assert read("Checked by us,in May\n\nkey,label\né,cat\n007,\n") == {11: "cat"}
    frame = pd.DataFrame({"key": [7, 123456789012], "label": [2.0, np.nan]})
    assert read(lambda path: frame.to_excel(path, index=False), "rows.xlsx", classes=[1, 2]) == {0: 2}
    assert read(frame.to_parquet, "rows.parquet", classes=[1, 2]) == {0: 2}


@pytest.mark.parametrize(
    ("content", "given", "words"),
    [
        ("key,label\nnobody,cat\nnone,cat", {}, "'nobody', which the target lacks, like 1 more"),
        ("key,row,label\n8,0,cat", {}, "'8', which the target lacks"),
        ("key,row,label\n1-3,3,cat", {}, "'1-3', which the target lacks"),
        ("key,label\n1.23457E+11,cat", {}, "a spreadsheet may have changed it"),
        ("key,label\ntwin,cat", {}, "more than one row"),
        ("key,label\n007,cat\n7,=dog", {}, "'=dog', and it also has 'cat'"),
        ("key,label\n007,cat\n,cat", {}, "label 'cat' with no id or row"),
        ("key,label\n007,#REF!", {}, "#REF!, a formula's error"),
        ("row,label\n12,cat", {}, "0 to 11"),
        ("row,label\n-1,cat", {}, "row '-1'"),
        ("row,label\n1.5,cat", {}, "row '1.5'"),
        ("row,label\n3,cat", {"numbers": 2 * np.arange(12)}, "the unlabelled ones"),
        ("id,label\n3,cat", {"ids": None}, "without ids"),
        ("007,cat\né,cat", {}, "header line"),
        ("key,label\n007,1", {"classes": ["01", "001"]}, "could be 01, 001"),
    ],
)
def test_what_cannot_be_matched_is_named(read, content, given, words):
    with pytest.raises(InputError, match=words):
        read(content, **given)


def test_known_labels_reach_the_fit_and_do_not_flatter_it(argda, task, monkeypatch):
    known = {4: 2, 9: 0, 30: 0}  # the first is wrong
    Path("a.csv").write_text("row,label\n4,2\n5,\n")
    Path("b.csv").write_text("row,label\n30,0\n9,0\n")
    run = argda(f"{ADAPT} --known a.csv --known b.csv --json").record
    model, labels = ARGDA().fit(task.X, task.y, task.target, known=known), pd.read_csv("out/labels.csv").label
    assert (labels.tolist(), labels[4]) == (model.target_labels_.tolist(), 2)
    assert (run["n_known"], run["scored_rows"]) == (3, 57)
    assert run["accuracy"] == np.delete(labels == task.truth, list(known)).mean()
    assert zarr.open_array("out/result.zarr/known", mode="r")[:].tolist() == list(known)
    monkeypatch.chdir("out")
    Path("c.csv").write_text("row,label\n1,1\n")
    assert "4 of them with a known label" in argda("adapt --from run.json -o again --known c.csv").out
    assert argda("plan ../s.npz ../s.npz --from run.json --json").record["n_known"] == 0


@pytest.mark.parametrize(("label", "classes"), [("7", [0, 1, 2, 7]), ("fox", ["0", "1", "2", "fox"])])
def test_a_known_label_may_be_a_new_class(argda, label, classes):
    Path("a.csv").write_text(f"row,label\n4,{label}\n0,0\n")
    run = argda(f"{ADAPT},report,model --known a.csv --json").record
    assert run["classes"] == classes
    assert f"each becomes a class: {label}" in run["warnings"][0]
    assert pd.read_csv("out/labels.csv", dtype=str).label[[0, 4]].tolist() == ["0", label]


def test_a_bad_file_is_refused_before_any_work_and_a_corrected_result_is_spared(argda, tree):
    Path("a.csv").write_text("row,label\n60,1\n")
    before = tree()
    argda(f"{ADAPT} --known a.csv").refused(2, "a.csv", "row '60'")
    argda(f"{ADAPT} --known b.csv").refused(2, "b.csv does not exist")
    assert tree() == before
    assert argda(ADAPT).code == 0
    argda(f"{ADAPT} --known out/labels.csv --overwrite").refused(2, "is an input")
