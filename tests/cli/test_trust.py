"""What a run says of its baseline, its safeguard and rows of no known class."""

import html
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from argda_scale import ARGDA
from tests.small_task import small_task


def test_the_baseline_stands_beside_our_answer_and_no_accuracy_is_claimed_without_labels(argda):
    X, y, target, truth = small_task(n_target=200, noise=1.6)
    np.savez("s.npz", X=X, y=y)
    np.savez("t.npz", X=target + 1)
    model, out = ARGDA().fit(X, y, target + 1), argda("adapt s.npz t.npz -o out").out
    table, page = pd.read_csv("out/labels.csv"), html.unescape(Path("out/report.html").read_text("utf-8"))
    assert table.baseline.tolist() == model.baseline_labels_.tolist()
    assert (differing := (table.baseline != table.label).sum()) > 0
    assert f"differ on {differing} rows" in out
    assert (model.assessment_["reason"] in out, model.assessment_["reason"] in page) == (True, True)
    assert ("\naccuracy" in out, "<dt>Accuracy" in page, "<dt>The baseline's" in page) == (False, False, False)
    np.savez("t.npz", X=target + 1, y=truth)
    run = argda("adapt s.npz t.npz -o scored --outputs labels --json").record
    assert (run["assessment"], run["class_shares"]) == (model.assessment_, model.class_shares_.tolist())
    assert run["baseline_accuracy"] == np.mean(model.baseline_labels_ == truth)
    run = argda("adapt s.npz t.npz -o off --outputs labels --no-safeguard --class-prior none --json").record
    assert (run["assessment"]["action"], run["settings"]["class_prior"]) == ("off", None)


@pytest.mark.parametrize(("flag", "unknown"), [("other", "other"), ("-1", -1)])
def test_rows_of_no_known_class_from_the_fit_to_the_score(argda, flag, unknown):
    X, y, target, truth = small_task(400, 200, n_features=20, n_classes=4)
    X, y = X[y < 3], y[y < 3]
    np.savez("s.npz", X=X, y=y)
    np.savez("t.npz", X=target, y=truth, site=np.arange(200) // 100)
    run = argda(f"adapt s.npz t.npz -o out --unknown {flag} --json").record
    model, table = ARGDA(unknown=unknown).fit(X, y, target), pd.read_csv("out/labels.csv", dtype={"label": str})
    assert table.label.tolist() == list(map(str, model.target_labels_))
    np.testing.assert_allclose(table.novelty, model.target_novelty_, atol=1e-4)
    right = table.label == np.where(truth == 3, flag, truth.astype(str))
    assert (run["settings"]["unknown"], run["n_novel"]) == (unknown, (table.label == flag).sum())
    assert run["accuracy"] == right.mean() > 0.9 > 0.75 >= run["baseline_accuracy"]
    assert f'id="accuracy">{right.mean():.1%}' in Path("out/report.html").read_text("utf-8")
    assert f"labelled {unknown!r}" in argda("predict out/model.zarr t.npz -o new.csv").out
    assert pd.read_csv("new.csv", dtype={"label": str}).label.tolist() == list(map(str, model.predict(target)))
    assert argda("suggest out --audit -n 40 -o rows.csv").code == 0
    rows = pd.read_csv("rows.csv")
    rows.assign(label=np.where(truth == 3, flag, truth.astype(str))[rows.row]).to_csv("rows.csv", index=False)
    assert argda("score out rows.csv --json").record["accuracy"] == right[rows.row].mean()
    again = argda("adapt --from out -o next --known rows.csv --domain site --json").record
    assert (again["accuracy"] > 0.9, "becomes a class" in str(again["warnings"])) == (True, False)
    argda("adapt s.npz t.npz -o clash --unknown 1").refused(2, "also a class")
