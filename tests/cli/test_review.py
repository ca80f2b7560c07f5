"""`argda suggest` and `argda score`."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import zarr

from argda_scale import ARGDA
from argda_scale.class_scores import SLOTS, cut_to_top_k
from argda_scale.io import writers as result_store
from argda_scale.io.readers import MemoryReader
from argda_scale.io.writers import ResultWriter
from tests.small_task import small_task
from tests.test_format_1 import FOLDER

TASK = small_task(n_target=300, noise=1.6)
NAMES = np.array(["ant", "=bee", "fée"])
IDS = np.array([f"{row:05}" for row in range(300)])[::-1]
ADAPT = "adapt s.csv t.csv -o out --id key --outputs proba,embeddings"


@pytest.fixture
def finished(argda, monkeypatch):
    monkeypatch.setattr(result_store, "_CHUNK_ROWS", 70)
    pd.DataFrame(TASK.X).add_prefix("x").assign(label=NAMES[TASK.y]).to_csv("s.csv", index=False)
    pd.DataFrame(TASK.target).add_prefix("x").assign(key=IDS).to_csv("t.csv", index=False)
    assert argda(ADAPT).code == 0


def fitted(known=None):
    return ARGDA().fit(TASK.X, NAMES[TASK.y], TASK.target, known=known)


def fill_in(path):
    """As a spreadsheet would: the ids lose their zeros, and the rows are sorted."""
    table = pd.read_csv(path)
    table.assign(label=NAMES[TASK.truth[table.row]]).sort_values("key").to_csv(path, sep=";", index=False)
    return dict(zip(table.row, NAMES[TASK.truth[table.row]], strict=True))


def test_the_whole_loop_gives_the_estimators_answers(argda, finished):
    assert "--known rows.csv" in argda("suggest out -n 12 -o rows.csv").out
    table, model = pd.read_csv("rows.csv", dtype={"key": str}), fitted()
    assert list(table) == ["key", "row", "guess", "confidence", "label"]
    assert table.row.tolist() == model.suggest(12).tolist()
    assert (table.key.tolist(), table.label.isna().all()) == (IDS[table.row].tolist(), True)
    assert table.guess.str.removeprefix("'").tolist() == model.target_labels_[table.row].tolist()
    model = fitted(known := fill_in("rows.csv"))
    assert argda("adapt --from out --known rows.csv -o next").code == 0
    for name in ("s.csv", "t.csv", "next/labels.csv"):
        Path(name).unlink()
    assert argda("suggest next --audit -o audit.csv").code == 0
    checked = fill_in("audit.csv")
    assert (list(checked), set(checked) & set(known)) == (model.audit(100).tolist(), set())
    record = argda("score next audit.csv --json").record
    assert [record[key] for key in ("accuracy", "low", "high")] == pytest.approx(model.estimate_accuracy(checked))
    assert record["low"] < np.mean(model.target_labels_ == NAMES[TASK.truth]) < record["high"] < 1
    plain = np.mean([model.baseline_labels_[row] == label for row, label in checked.items()])
    assert record["baseline_low"] < record["baseline_accuracy"] == plain < record["baseline_high"]
    assert f"{record['accuracy']:.1%} (95%" in argda("score next audit.csv").out
    argda("score next rows.csv").refused(2, "knew all")
    argda("score out rows.csv").refused(2, "not from the start of an audit", "--audit")


def test_refusals_change_nothing(argda, finished, tree):
    assert argda(ADAPT.replace("out ", "bare ") + " --outputs labels").code == 0
    assert argda("suggest bare --audit -n 20 -o rows.csv").code == 0
    shutil.copytree("out", "cut")
    Path("cut/result.zarr/labels/c/1").unlink()
    before = tree()
    argda("suggest out -o rows.csv").refused(4, "--overwrite")
    argda("suggest out -o out/labels.csv --overwrite").refused(2, "is an input")
    argda("suggest out -o t.csv --overwrite").refused(2, "is an input")
    argda("suggest out -o a.xlsx").refused(2, ".csv")
    argda("suggest out -o a.csv -n 0").refused(2, "-n")
    argda("suggest out -o a.csv --memory 50MB").refused(3, "--memory")
    argda("suggest bare -o a.csv").refused(2, "without embeddings", "--outputs")
    argda("suggest cut -o a.csv").refused(2, "part of labels")
    argda("suggest . -o a.csv").refused(2, "no finished result")
    argda("score out rows.csv").refused(2, "No row has a label")
    assert tree() == before


def test_one_table_in_another_encoding(argda):
    source = pd.DataFrame(TASK.X).add_prefix("x").assign(label=NAMES[TASK.y])
    pd.concat([source, pd.DataFrame(TASK.target[:40]).add_prefix("x")]).to_csv("a.csv", index=False, encoding="cp1252")
    assert argda("adapt a.csv -o out --encoding cp1252 --outputs labels").code == 0
    assert "only 40 rows" in argda("suggest out --audit -o rows.csv").err
    table = pd.read_csv("rows.csv", encoding="cp1252")
    assert sorted(table.row) == list(range(60, 100))
    table.assign(label=table.guess).to_csv("rows.csv", index=False, encoding="cp1252")
    assert argda("score out rows.csv --json").record["accuracy"] == 1


def test_rows_of_a_folder_without_ids_are_listed_with_their_parts(argda, task):
    pd.DataFrame(task.X).add_prefix("x").assign(label=task.y).to_csv("s.csv", index=False)
    target = pd.DataFrame(task.target).add_prefix("x").assign(label=task.truth)
    Path("t").mkdir()
    for part in range(12):
        target[5 * part :][:5].to_parquet(f"t/part-{part}.parquet", index=False)
    wanted = argda("adapt s.csv t -o out --outputs labels --json").record["accuracy"]
    for n in (5, 60):
        assert argda(f"suggest out --audit -n {n} -o rows.csv --overwrite").code == 0
    table = pd.read_csv("rows.csv")
    truth = [pd.read_parquet(Path("t", row.part)).label[row.part_row] for row in table.itertuples()]
    table.drop(columns="label").assign(mine=truth).to_csv("rows.csv", index=False)
    assert argda("score out rows.csv --json").record["accuracy"] == wanted


@pytest.mark.parametrize("key", ["row", "name"])
def test_a_result_of_format_1_is_reviewed(argda, key):
    shutil.copytree(FOLDER, "old")
    labels = pd.read_csv("old/labels.csv")
    if key == "name":
        labels = labels.rename(columns={"row": key}).assign(name=IDS[:30])
        labels.to_csv("old/labels.csv", index=False)
    assert argda("suggest old -n 5 -o rows.csv").code == argda("suggest old -n 20 --audit -o audit.csv").code == 0
    table = pd.read_csv("audit.csv", dtype={"name": str})
    assert table[key].tolist() == labels[key][table.row].tolist()
    table.assign(label=labels.label[table.row].to_numpy()).to_csv("audit.csv", index=False)
    record = argda("score old audit.csv --json").record
    assert (record["accuracy"], "baseline_accuracy" in record) == (1, False)
    if key == "name":
        labels.sort_values("confidence").to_csv("old/labels.csv", index=False)
        argda("score old audit.csv").refused(2, "labels.csv was changed")


@pytest.mark.parametrize("name", ["guess", "row"])
def test_ids_may_have_the_heading_of_one_of_our_columns(argda, task, name):
    np.savez("t.npz", X=task.target, **{name: np.arange(60)[::-1]})
    assert argda(f"adapt s.npz t.npz -o out --id {name} --outputs labels").code == 0
    assert argda("suggest out --audit -n 30 -o rows.csv").code == 0
    table = pd.read_csv("rows.csv")
    table.assign(label=table.guess).to_csv("rows.csv", index=False)
    assert argda("score out rows.csv --json").record["accuracy"] == 1


def test_probabilities_that_come_as_top_k_scores_are_stored_sparse_and_suggest_the_same_rows(argda, monkeypatch):
    matrix = ResultWriter.matrix

    def as_top_k(self, name, rows, progress):
        if name == "proba":
            rows = MemoryReader(cut_to_top_k(np.asarray, 3, SLOTS, rows.read(0, len(rows))))
        matrix(self, name, rows, progress)

    for out in ("dense", "sparse"):
        assert argda(f"adapt s.npz t.npz -o {out} --outputs proba,embeddings").code == 0
        assert argda(f"suggest {out} -n 5 -o {out}.csv").code == 0
        monkeypatch.setattr(ResultWriter, "matrix", as_top_k)
    assert Path("sparse.csv").read_text() == Path("dense.csv").read_text()
    group = zarr.open_group("sparse/result.zarr", mode="r")
    at, p = group["proba_classes"][:], group["proba_values"][:]
    found = scipy.sparse.csr_array((p[at >= 0], ((at >= 0).nonzero()[0], at[at >= 0])), (len(at), 3))
    assert "proba" not in group
    np.testing.assert_array_equal(found.toarray(), zarr.open_array("dense/result.zarr/proba", mode="r"))
