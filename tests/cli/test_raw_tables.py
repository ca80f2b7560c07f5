"""Tables on the command line: one table of both domains, a column of domains, and the account of the columns."""

import html
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from argda_scale import ARGDA, adapt, load

SITES = np.array(["north", "south"])[np.arange(60) // 36]


@pytest.fixture
def frames(task):
    source, target = (pd.DataFrame(rows, columns=list("abcdef")) for rows in (task.X, task.target))
    target.loc[SITES == "south", "b"] += 3
    return source.assign(label=task.y, site="home"), target.assign(label=task.truth, site=SITES)


def test_each_value_of_the_column_is_a_domain(argda, task, frames):
    for frame, name in zip(frames, ("s.csv", "t.csv"), strict=True):
        frame.to_csv(name, index=False)
    run = argda("adapt s.csv t.csv -o out --domain site --standardize domain --json").record
    both, ids = pd.concat(frames), np.r_[np.ones(60, int), np.where(SITES == "north", -2, -1)]
    model = ARGDA(standardize="domain").fit(both[list("abcdef")], both.label, sample_domain=ids)
    table = pd.read_csv("out/labels.csv")
    np.testing.assert_allclose(table.confidence, model.target_proba_.max(axis=1), atol=1e-3)
    assert run["domains"] == {"source": {"home": 60}, "target": {"north": 36, "south": 24}}
    for figures in run["by_domain"]:
        here = figures["domain"] == SITES
        assert (figures["rows"], figures["accuracy"]) == (here.sum(), (table.label == task.truth)[here].mean())
        assert figures["confidence"] == pytest.approx(table.confidence[here].mean(), abs=1e-4)
    south = Path("out/report.html").read_text("utf-8").split("Target domain south")[1].split("<tbody>")[1]
    assert f"{frames[1].b[36:].mean():.4g} ±" in south.split("</tr>")[0]

    assert argda("predict out/model.zarr t.csv -o new.csv --json").record["warnings"] == []
    proba = load("out/model.zarr").predict_proba(frames[1][list("abcdef")], sample_domain=SITES)
    np.testing.assert_allclose(pd.read_csv("new.csv").confidence, proba.max(axis=1), atol=1e-4)
    frames[1].assign(site="east").to_csv("east.csv", index=False)
    assert "saw no domain 'east'" in argda("predict out/model.zarr east.csv -o new.csv --overwrite").err
    assert "name none" in argda("predict out/model.zarr t.npz -o new.csv --overwrite").err
    argda("predict out/model.zarr t.csv -o other.csv --domain town").refused(2, "'town'", "--domain")
    frames[1].assign(site=np.where(np.arange(60) == 7, None, SITES)).to_csv("t.csv", index=False)
    argda("adapt s.csv t.csv -o gaps --domain site").refused(2, "row 7", "no domain")


def test_a_new_domain_is_named_also_where_the_target_was_one(argda, frames):
    frames[0].to_csv("s.csv", index=False)
    frames[1][:36].to_csv("t.csv", index=False)
    frames[1].to_csv("new.csv", index=False)
    assert "north (36 rows)" in argda("adapt s.csv t.csv -o out --domain site --outputs model").out
    assert "saw no domain south, so" in argda("predict out/model.zarr new.csv -o a.csv").err


@pytest.mark.filterwarnings("ignore:.*unlike every source class")  # a third of the target has moved far
def test_one_table_keeps_the_rows_numbers(argda, task, frames):
    source, target = (frame.drop(columns="site") for frame in frames)
    both = pd.concat([source, target.assign(label=None)]).sort_index(kind="stable")
    both.to_csv("both.csv", index=False)
    Path("known.csv").write_text("row,label\n3,2\n")
    assert argda("adapt both.csv -o out --known known.csv").code == 0
    model = ARGDA().fit(source[list("abcdef")], task.y, target[list("abcdef")], known={1: 2})
    table = pd.read_csv("out/labels.csv")
    assert (table.row.tolist(), table.label.tolist()) == (list(range(1, 120, 2)), model.target_labels_.tolist())
    review = Path("out/report.html").read_text("utf-8").split('id="review"')[1]
    assert f"<td>{table.row[model.target_proba_.max(axis=1).argmin()]}</td>" in review
    assert adapt(out="again", from_="out", outputs="labels")["target"] is None
    assert Path("again/labels.csv").read_bytes() == Path("out/labels.csv").read_bytes()
    source.to_csv("s.csv", index=False)
    argda("adapt s.csv -o new").refused(2, "Every row", "second file")
    argda("adapt both.csv -o new --target-labels a").refused(2, "--target-labels", "name both files")


def test_the_summary_accounts_for_every_column_and_predict_takes_the_raw_table(argda, task, frames):
    for frame, name in zip(frames, ("s.csv", "t.csv"), strict=True):
        frame["colour"] = np.array(["rouge", "vert", "doré"])[np.arange(60) // 20]
        frame["a"] *= 1000
        frame.loc[:4, "c"] = np.nan
        frame.to_csv(name, index=False, sep="^", encoding="cp1252")
    flags = "--separator ^ --encoding cp1252 --ignore site"
    out = argda(f"adapt s.csv t.csv -o out {flags}").out
    page = html.unescape(Path("out/report.html").read_text("utf-8"))
    for words in ["a, b, c, d, e, f, colour", "colour (3 levels)", "c (5 + 5, now", "site (named in"]:
        assert (words in out, words in page) == (True, True)
    assert f"{frames[0].a.mean():.4g} ±" in page
    assert argda(f"predict out/model.zarr t.csv -o new.csv {flags} --json").record["accuracy"] > 0.9
