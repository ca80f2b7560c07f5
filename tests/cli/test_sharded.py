"""The commands on a job of several shards, beside the estimator."""

import numpy as np
import pandas as pd
import pytest

from argda_scale import ARGDA


@pytest.fixture
def blobs(task, shard):
    """Call it for overlapping classes, which also become s.npz and t.npz."""
    shard(300, 256)

    def blobs(n_classes, far_rows=0):
        rng, y = np.random.default_rng(0), np.arange(900) % n_classes
        X, target = (rng.normal(0, 1.5, (n_classes, 8))[y] + rng.normal(size=(2, 900, 8))).astype(np.float32)
        target[:far_rows] += 15
        np.savez("s.npz", X=X, y=y)
        np.savez("t.npz", X=target)
        return X, y, target

    return blobs


@pytest.mark.filterwarnings("ignore::argda_scale.errors.AdaptationWarning")
@pytest.mark.parametrize("top_k", [False, True])
def test_the_command_suggests_the_rows_that_the_estimator_does(argda, blobs, monkeypatch, top_k):
    if top_k:
        monkeypatch.setattr("argda_scale.class_scores.FEW_CLASSES", 10)
        monkeypatch.setattr("argda_scale.class_scores.DENSE_CLASSES", 10)
    X, y, target = blobs(12)
    known = {row: y[row] for row in (5, 700)}
    pd.Series(known, name="label").rename_axis("row").to_csv("known.csv")
    assert argda("adapt s.npz t.npz -o out --max-iter 1 --known known.csv --outputs proba,embeddings").code == 0
    assert argda("suggest out -n 10 -o rows.csv").code == 0
    expected = ARGDA(max_iter=1).fit(X, y, target, known=known).suggest(10)
    assert pd.read_csv("rows.csv")["row"].tolist() == expected.tolist()


def test_the_record_counts_the_rows_that_differ_in_the_table(argda, blobs):
    blobs(4, far_rows=40)
    run = argda("adapt s.npz t.npz -o out --max-iter 1 --unknown other --outputs labels --json").record
    table = pd.read_csv("out/labels.csv", dtype=str)
    assert (table["label"] == "other").any()
    assert run["n_disagreeing"] == (table["label"] != table["baseline"]).sum()


@pytest.mark.filterwarnings("ignore::argda_scale.errors.AdaptationWarning")
def test_an_update_is_compared_with_the_labels_that_the_weighted_model_gives(blobs):
    X, y, target = blobs(12)
    model = ARGDA(max_iter=1, class_weight={0: 50}).fit(X, y, target)
    said = model.predict(target)
    assert (said != model.predict_proba(target).argmax(axis=1)).any()
    np.testing.assert_array_equal(model.update(target).baseline_labels_, said)
