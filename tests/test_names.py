"""What has a name is matched by it: permuting named rows or columns changes no label, or is refused."""

import json
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from argda_scale import ARGDA, adapt
from argda_scale.errors import DoubtWarning, InputError
from tests.small_task import small_task

X, Y, TARGET, TRUTH = small_task()
CLASSES = np.array(["ant", "bee", "cat"])
PROBA = 0.7 * np.eye(3)[TRUTH] + 0.3 * np.random.default_rng(0).dirichlet([1, 1, 1], 60)
SHUFFLED = np.random.default_rng(1).permutation(60)
INDEXES = {
    "default": pd.RangeIndex(60),
    "shuffled": pd.Index(SHUFFLED),
    "offset": pd.Index(SHUFFLED + 1000),
    "overlapping": pd.Index(SHUFFLED + 20),
    "text": pd.Index([f"r{row}" for row in SHUFFLED]),
    "two levels": pd.MultiIndex.from_arrays([SHUFFLED // 10, SHUFFLED % 10]),
    "repeated": pd.Index(SHUFFLED // 2 + 1000),
}
pytestmark = pytest.mark.filterwarnings("ignore::argda_scale.errors.AdaptationWarning")


def named_inputs(index):
    source, target = (pd.DataFrame(rows, index).add_prefix("f") for rows in (X, TARGET))
    return {
        "X": source,
        "y": pd.Series(CLASSES[Y], index),
        "X_target": target,
        "sample_domain": pd.Series(np.arange(60) % 2, index),
        "known": pd.Series(CLASSES[(TRUTH + 1) % 3], index).iloc[[3, 40, 41]],
        "baseline": pd.DataFrame(PROBA, index, CLASSES),
    }


def outcome(inputs):
    """Each row's label, the baseline's and the confidence; or None for a refusal."""
    with suppress(InputError):
        model = ARGDA(max_iter=0, n_jobs=1).fit(**inputs)
        return model.target_labels_.tolist(), model.baseline_labels_.tolist(), model.target_proba_.tolist()
    return None


@pytest.mark.parametrize("name", ["y", "sample_domain", "known", "baseline"])
@pytest.mark.parametrize("kind", INDEXES)
def test_permuted_rows_change_no_label_or_are_refused(kind, name):
    every = named_inputs(INDEXES[kind])
    inputs = {key: every[key] for key in ("X", "y", "X_target", name)}
    plain = dict(zip([3, 40, 41], every[name], strict=True)) if name == "known" else every[name].to_numpy()
    expected = outcome(inputs | {name: plain})
    for seed in range(2):
        found = outcome(inputs | {name: every[name].sample(frac=1, random_state=seed)})
        assert found == expected is not None or (found is None and kind not in ("text", "two levels", "offset"))


@pytest.mark.parametrize("name", ["X_target", "baseline"])
def test_permuted_columns_change_no_label_or_are_refused(name):
    inputs = named_inputs(INDEXES["text"])
    expected = outcome(inputs)
    for seed in range(3):
        found = outcome(inputs | {name: inputs[name].sample(frac=1, axis=1, random_state=seed)})
        assert found == expected is not None or (found is None and name == "X_target")


@pytest.mark.parametrize("kind", ["default", "shuffled", "text"])
def test_permuted_audit_labels_give_the_same_audit_or_are_refused(kind):
    inputs = named_inputs(INDEXES[kind])
    model = ARGDA(max_iter=0).fit(inputs["X"], inputs["y"], inputs["X_target"])
    rows, truth = model.audit(40), pd.Series(CLASSES[TRUTH], INDEXES[kind])
    expected = model.calibrate(dict(zip(rows, truth.iloc[rows], strict=True))).assessment_["audit"]["accuracy"]
    labels = truth.iloc[rows].sample(frac=1, random_state=0)
    if kind == "shuffled":
        with pytest.raises(InputError, match="index or its row numbers"):
            model.calibrate(labels)
    else:
        assert model.calibrate(labels).assessment_["audit"]["accuracy"] == expected


@pytest.mark.parametrize("kind", ["default", "shuffled", "overlapping"])
def test_a_baseline_frame_is_aligned_by_the_index(kind):
    inputs = named_inputs(INDEXES[kind])
    mine = inputs["baseline"].sample(frac=1, random_state=0)
    model = ARGDA(max_iter=0).fit(inputs["X"], inputs["y"], inputs["X_target"], baseline=mine)
    assert model.baseline_labels_.tolist() == CLASSES[TRUTH].tolist()
    stacked = pd.concat([inputs["X"].set_axis(range(-60, 0)), inputs["X_target"]])
    model.fit(stacked, np.r_[CLASSES[Y], CLASSES[Y]], sample_domain=np.repeat([1, -1], 60), baseline=mine)
    assert model.baseline_labels_.tolist() == CLASSES[TRUTH].tolist()


@pytest.mark.parametrize(
    ("target", "baseline", "message"),
    [
        ("shuffled", "default", "by index or by position"),
        (None, "shuffled", "by index or by position"),
        ("offset", "overlapping", "no single row for 10"),
    ],
)
def test_a_baseline_whose_index_is_unclear_is_refused(target, baseline, message):
    rows = pd.DataFrame(TARGET, INDEXES[target]) if target else TARGET
    with pytest.raises(InputError, match=message):
        ARGDA().fit(X, CLASSES[Y], rows, baseline=pd.DataFrame(PROBA, INDEXES[baseline], CLASSES))


def test_ambiguous_known_labels_are_refused_and_both_remedies_work():
    X_target = pd.DataFrame(TARGET, INDEXES["shuffled"])
    known = pd.Series(["fox"] * 5, X_target.index[:5])
    with pytest.raises(InputError, match="index or its row numbers") as refusal:
        ARGDA().fit(X, CLASSES[Y], X_target, known=known)
    by_index, by_number = str(refusal.value).partition("give ")[2].rstrip(".").split("; for row numbers, ")
    for remedy, rows in ((by_index, range(5)), (by_number, SHUFFLED[:5])):
        model = ARGDA(max_iter=0).fit(X, CLASSES[Y], X_target, known=eval(remedy))
        assert set(model.target_labels_[rows]) == {"fox"}


def twelve_classes():
    rng = np.random.default_rng(0)
    centres, y = 3 * rng.normal(size=(12, 10)), np.arange(600) % 12
    source, target = (centres[y] + rng.normal(size=(600, 10)) for _ in range(2))
    return source, y, target, LogisticRegression().fit(source, y).predict_proba(target)


@pytest.mark.parametrize("order", [sorted(range(12), key=str), [1, 0, *range(2, 12)], range(11, -1, -1)])
def test_a_baseline_with_permuted_columns_is_refused(order):
    source, y, target, proba = twelve_classes()
    with pytest.raises(InputError, match="with its columns permuted"):
        ARGDA(max_iter=0).fit(source, y, target, baseline=proba[:, list(order)])
    named = pd.DataFrame(proba[:, list(order)], columns=list(map(str, range(12))))
    assert "permuted" in ARGDA(max_iter=0).fit(source, y, target, baseline=named).assessment_["reason"]


def test_a_baseline_that_agrees_by_chance_is_doubted_and_a_weak_one_is_not():
    source, y, target, proba = twelve_classes()
    astray = np.random.default_rng(0).permutation(proba)
    with pytest.warns(DoubtWarning, match="where chance gives"):
        assert ARGDA(max_iter=0).fit(source, y, target, baseline=astray).assessment_["verdict"] == "doubtful"
    weak = np.where(np.arange(600)[:, None] < 200, proba, astray)
    assert ARGDA(max_iter=0).fit(source, y, target, baseline=weak).assessment_["doubts"] == []


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("kind", ["default", "shuffled", "offset", "text"])
def test_a_baseline_file_is_aligned_by_pandas_index(tmp_path, monkeypatch, kind, suffix):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("argda_scale.cli.baseline._JOINED_ROWS", 25)
    inputs, save = named_inputs(INDEXES[kind]), getattr(pd.DataFrame, f"to_{suffix}")
    inputs["X"].assign(label=inputs["y"]).to_csv("s.csv", index=False)
    save(inputs["X_target"], f"t.{suffix}", index=kind != "default")
    save(inputs["baseline"].sample(frac=1, random_state=0), f"mine.{suffix}")
    adapt("s.csv", f"t.{suffix}", "out", baseline=f"mine.{suffix}", outputs="labels", max_iter=0)
    assert pd.read_csv("out/labels.csv").baseline.tolist() == CLASSES[TRUTH].tolist()
    if kind == "shuffled":
        inputs["baseline"].sort_index().to_csv("sorted.csv")
        with pytest.raises(InputError, match="by name or by position"):
            adapt("s.csv", f"t.{suffix}", "other", baseline="sorted.csv")


@pytest.mark.parametrize(
    ("suffix", "ids"),
    [
        ("parquet", SHUFFLED + 2**60),
        ("parquet", SHUFFLED.astype("u2")),
        ("parquet", SHUFFLED.astype(str)),
        ("parquet", SHUFFLED / 7),
        ("parquet", pd.to_datetime(SHUFFLED * 10**9 + 1, utc=True).tz_convert("Asia/Tokyo")),
        ("csv", SHUFFLED + 2**60),
        ("csv", np.char.zfill(SHUFFLED.astype(str), 3)),
    ],
)
def test_ids_keep_their_type_in_parquet(tmp_path, monkeypatch, suffix, ids):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(X).add_prefix("f").assign(label=Y).to_csv("s.csv", index=False)
    target = pd.DataFrame(TARGET).add_prefix("f").assign(pid=ids)
    getattr(target, f"to_{suffix}")(f"t.{suffix}", index=False)
    adapt("s.csv", f"t.{suffix}", "out", id="pid", outputs="parquet", max_iter=0)
    pd.testing.assert_series_equal(pd.read_parquet("out/labels.parquet").pid, target.pid)


def test_rows_of_a_folder_without_ids_are_named_by_part_and_place(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(X).add_prefix("f").assign(label=Y).to_csv("s.csv", index=False)
    Path("t").mkdir()
    for part in range(12):
        pd.DataFrame(TARGET).add_prefix("f").assign(label=TRUTH)[5 * part :][:5].to_parquet(f"t/part-{part}.parquet")
    run = adapt("s.csv", "t", "out", outputs="parquet", max_iter=0)
    for table in (pd.read_csv("out/labels.csv"), pd.read_parquet("out/labels.parquet")):
        truth = [pd.read_parquet(Path("t", row.part)).label.iloc[row.part_row] for row in table.itertuples()]
        assert np.mean(table.label == truth) == run["accuracy"] > 0.9
    assert sum(json.loads(Path("out/run.json").read_text())["parts"].values()) == 60
    pd.DataFrame(PROBA).to_csv("mine.csv")
    with pytest.raises(InputError, match="parts in different orders"):
        adapt("s.csv", "t", "other", baseline="mine.csv")
    pd.DataFrame(PROBA).rename_axis("row").to_csv("mine.csv")
    assert adapt("s.csv", "t", "other", baseline="mine.csv", outputs="labels", max_iter=0)["baseline_accuracy"] == 1


def test_a_baseline_frame_with_a_column_of_ids_is_not_taken_by_position():
    inputs = named_inputs(INDEXES["text"])
    with pytest.raises(InputError, match="columns for index"):
        ARGDA().fit(inputs["X"], inputs["y"], inputs["X_target"], baseline=inputs["baseline"][::-1].reset_index())


@pytest.mark.parametrize("heading", ["id", None])
def test_a_file_of_labels_that_names_its_rows_in_another_order_is_refused(tmp_path, monkeypatch, heading):
    monkeypatch.chdir(tmp_path)
    inputs = named_inputs(INDEXES["text"].rename(heading))
    inputs["X"].to_csv("s.csv")
    inputs["X_target"].to_csv("t.csv")
    inputs["y"].rename("label").to_csv("y.csv")
    inputs["y"].rename("label")[::-1].to_csv("reversed.csv")
    run = adapt("s.csv", "t.csv", "out", labels="y.csv", target_labels="y.csv", outputs="labels", max_iter=0)
    assert run["accuracy"] > 0.9
    for flags in ({"labels": "reversed.csv"}, {"labels": "y.csv", "target_labels": "reversed.csv"}):
        with pytest.raises(InputError, match="in another order"):
            adapt("s.csv", "t.csv", "other", **flags)
