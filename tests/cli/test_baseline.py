"""--baseline: the user's own model's probabilities, from a table."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from argda_scale import adapt, load

CLASSES = np.array(["ant", "bee", "cat"])
ADAPT = "adapt s.csv t.csv --id key --outputs model --max-iter 0 --overwrite -o out"


@pytest.fixture
def mine(task):
    """Probabilities that no classifier would give, so that their labels show where each row went."""
    pd.DataFrame(task.X).add_prefix("f").assign(label=CLASSES[task.y]).to_csv("s.csv", index=False)
    keys = [f"{7 * row % 60:03d}" for row in range(60)]
    pd.DataFrame(task.target).add_prefix("f").assign(key=keys).to_csv("t.csv", index=False)
    return pd.DataFrame(np.random.default_rng(0).dirichlet([1, 1, 1], 60), columns=CLASSES).assign(key=keys)


def best(table):
    return table[CLASSES].idxmax(axis=1).tolist()


def baseline_labels(out="out"):
    return pd.read_csv(f"{out}/labels.csv").baseline.tolist()


def test_columns_and_rows_in_any_order_give_one_result(argda, mine):
    shuffled = mine.sample(frac=1, random_state=0)
    mine.to_csv("plain.csv", index=False)
    shuffled[["cat", "key", "ant", "bee"]].rename(columns=str.title).assign(guess="x").to_csv("turned.csv", sep=";")
    pd.concat([shuffled, shuffled.assign(key="other")]).set_index("key").to_parquet("more.parquet")
    shuffled.drop(columns="key").rename_axis("row").to_csv("numbered.csv")
    shuffled.set_index("key").rename_axis(None).to_parquet("index.parquet")
    shuffled.set_index("key").rename_axis(None).to_csv("index.csv")
    np.save("bare.npy", mine[CLASSES])
    for name in ("plain.csv", "turned.csv", "more.parquet", "numbered.csv", "index.parquet", "index.csv", "bare.npy"):
        done = argda(f"{ADAPT} --baseline {name}")
        assert done.code == 0, done.err
        assert baseline_labels() == best(mine)
        assert ("taken to be in the target's order" in done.err) == (name == "bare.npy")


def test_classes_that_are_numbers_and_a_target_without_ids(argda, mine):
    mine[CLASSES[::-1]].set_axis([2, 1, 0], axis=1).to_csv("mine.csv", index=False)
    assert argda("adapt s.npz t.npz -o out --outputs labels --max-iter 0 --baseline mine.csv").code == 0
    assert CLASSES[baseline_labels()].tolist() == best(mine)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda it: it.drop(columns="bee"), "no column for the classes bee"),
        (lambda it: it[1:], "no row for key '000'"),
        (lambda it: pd.concat([it, it[1:2]]), "several rows for key '007'"),
        (lambda it: it.drop(columns="key")[1:], "has 59 rows, and there are 60"),
        (lambda it: it.assign(ant=100 * it.ant), "holds no probabilities"),
        (lambda it: it.assign(ant=it.ant.mask(it.index == 5)), "row 5 (the first is 0) holds no"),
    ],
)
def test_a_table_that_does_not_fit_is_refused(argda, mine, change, words):
    change(mine).to_csv("mine.csv", index=False)
    argda(f"{ADAPT} --baseline mine.csv").refused(2, "mine.csv", words)
    assert not Path("out").exists()


def test_it_is_an_input_like_any_other(argda, mine):
    mine.to_csv("mine.csv", index=False)
    first = argda(f"{ADAPT} --baseline mine.csv --json").record
    with pytest.warns(UserWarning, match="where chance gives"):
        assert adapt(from_="out", out="again")["files"]["baseline"] == str(Path("mine.csv").resolve())
    assert baseline_labels("again") == best(mine)
    assert "baseline" not in argda("adapt s.csv t.csv --from out -o other --json").record["files"]
    assert argda("plan s.csv t.csv --id key --baseline mine.csv").code == 0
    argda(f"{ADAPT} --baseline out/labels.csv").refused(2, "is an input")
    argda(f"{ADAPT} --baseline absent.csv").refused(2, "absent.csv does not exist")
    mine[::-1].to_csv("mine.csv", index=False)
    assert argda(f"{ADAPT} --baseline mine.csv").code == 0
    assert json.loads(Path("out/run.json").read_text())["signature"] != first["signature"]


def test_predict_takes_it_as_python_does(argda, task, mine):
    mine[CLASSES] = 0.7 * np.eye(3)[task.truth] + 0.3 * mine[CLASSES]
    mine.sample(frac=1, random_state=0).to_csv("mine.csv", index=False)
    assert argda(f"{ADAPT} --baseline mine.csv").code == 0
    argda("predict out/model.zarr t.csv --id key --baseline mine.csv -o mine.csv --overwrite").refused(2, "is an input")
    assert argda("predict out/model.zarr t.csv --id key --baseline mine.csv -o new.parquet").code == 0
    model, rows = load("out/model.zarr"), pd.read_csv("t.csv").drop(columns="key")
    expected = model.predict_proba(rows, baseline=mine[CLASSES]).max(axis=1)
    with pytest.warns(UserWarning, match="fitted with a baseline"):
        assert not np.allclose(expected, model.predict_proba(rows).max(axis=1))
    np.testing.assert_allclose(pd.read_parquet("new.parquet").confidence, expected, atol=1e-5)
