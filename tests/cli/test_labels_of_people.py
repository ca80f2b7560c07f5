"""A person's labels are never replaced, never confused with the fit's, and never put on other rows unnoticed."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.small_task import small_task

TASK = small_task(n_target=400, noise=2.0)


@pytest.fixture
def finished(argda):
    np.savez("s.npz", X=TASK.X, y=TASK.y)
    np.savez("t.npz", X=TASK.target, key=10**11 + np.arange(400))
    assert argda("adapt s.npz t.npz -o out --id key --outputs labels,parquet,model").code == 0


def test_the_fits_own_answers_are_neither_scored_nor_known(argda, finished):
    table = pd.read_csv("out/labels.csv")
    table.loc[:99, "label"] = TASK.truth[:100]
    table.to_csv("checked.csv", index=False, sep=";")
    table.sort_values("confidence").rename(columns=str.title).to_excel("checked.xlsx", index=False)
    assert argda("predict out/model.zarr t.npz -o predicted.csv --id key").code == 0
    for name in ("out/labels.csv", "out/labels.parquet", "checked.csv", "checked.xlsx", "predicted.csv"):
        argda(f"score out {name}").refused(2, name, "own answers")
    argda("adapt --from out -o next --known checked.csv").refused(2, "own answers")
    table[:100].to_csv("checked.csv", index=False)
    assert argda("plan --from out --known checked.csv --json").record["n_known"] == 100


def test_a_file_with_labels_in_it_is_never_replaced(argda, finished, tree):
    assert argda("suggest out --audit -n 5 -o empty.csv").code == 0
    assert argda("suggest out --audit -n 9 -o empty.csv --overwrite").code == 0
    table, one = pd.read_csv("empty.csv"), ["é"] + [None] * 8
    table.assign(label=one).to_csv("plain.csv", index=False)
    table.assign(label=one).to_csv("local.csv", index=False, sep=";", encoding="cp1252")
    table.assign(label=one).to_csv("wide.txt", index=False, sep="\t", encoding="utf-16")
    table.assign(label="NA").to_csv("na.csv", index=False)
    table.assign(mine=one).to_csv("beside.csv", index=False)
    table.assign(Label=1)[["key", "Label"]].to_parquet("bare.parquet")
    before = tree()
    for name in ("plain.csv", "local.csv", "wide.txt", "na.csv", "beside.csv", "bare.parquet"):
        argda(f"suggest out --audit -o {name} --overwrite").refused(4, name, "never replaced")
    assert tree() == before


def test_rounded_ids_are_no_check_of_the_rows(argda, finished):
    Path("a.csv").write_text("key,row,label\n1.00000E+11,3,0\n1.00000E+11,7,1\n")
    assert "rounded" in argda("plan --from out --known a.csv").err
    Path("a.csv").write_text("key,row,label\n1.00000E+11,3,0\n100000000009,7,1\n")
    argda("plan --from out --known a.csv").refused(2, "not this target's", "100000000009")
