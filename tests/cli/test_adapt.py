"""`argda adapt`, `plan`, `tune` and `demo`: what they write and print, and what they refuse."""

import csv
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr

from argda_scale import ARGDA, __version__, load, preset
from argda_scale.cli import options
from argda_scale.cli.options import parse_settings
from argda_scale.io import writers as result_store
from argda_scale.pipeline import plan_job
from tests.small_task import fit

ADAPT = "adapt s.npz t.npz -o out --outputs labels"


def rows_of(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def test_the_result_is_the_estimators(argda, task, monkeypatch):
    monkeypatch.setattr(result_store, "_CHUNK_ROWS", 28)
    monkeypatch.setattr(result_store, "_BLOCK_ROWS", 7)
    monkeypatch.setattr(result_store, "TASK_ROWS", 14)
    monkeypatch.setattr(result_store, "_CHUNK_VALUES", 59 * 3)  # a last chunk of one row
    run = argda("adapt s.npz t.npz -o out --json").record
    model, result = fit(task.X, task.y, task.target), zarr.open_group("out/result.zarr", mode="r")
    assert sorted(os.listdir("out")) == ["labels.csv", "model.zarr", "report.html", "result.zarr", "run.json"]
    assert dict(result.attrs) == {"format": "argda-result", "format_version": 1, "classes": [0, 1, 2]}
    np.testing.assert_array_equal(result["labels"][:], model.target_labels_)
    np.testing.assert_array_equal(result["proba"][:], model.target_proba_)
    np.testing.assert_allclose(result["target_embedding"][:], model.transform(task.target), atol=1e-4)
    np.testing.assert_allclose(result["source_embedding"][:], model.transform(task.X, sample_domain=1), atol=1e-4)
    table = pd.read_csv("out/labels.csv")
    assert (table.row.tolist(), table.label.tolist()) == (list(range(60)), model.target_labels_.tolist())
    np.testing.assert_allclose(table.confidence, model.target_proba_.max(axis=1), atol=1e-4)
    np.testing.assert_array_equal(load("out/model.zarr").predict(task.target), model.predict(task.target))
    assert run == json.loads(Path("out/run.json").read_text())
    assert run["accuracy"] == (model.target_labels_ == task.truth).mean()
    assert (run["format_version"], len(run["history"])) == (1, len(model.history_))


def test_target_labels_only_change_the_accuracy(argda, task):
    first = argda(ADAPT + " --json").record
    labels = Path("out/labels.csv").read_bytes()
    np.savez("t.npz", X=task.target, y=np.where(np.arange(60) < 20, (task.truth + 1) % 3, np.nan))
    second = argda(ADAPT + " --json --overwrite").record
    assert (second["scored_rows"], first["accuracy"] > 0.9, second["accuracy"] < 0.1) == (20, True, True)
    assert Path("out/labels.csv").read_bytes() == labels
    np.savez("t.npz", X=task.target)
    assert "\naccuracy" not in argda(ADAPT + " --overwrite").out
    assert Path("out/labels.csv").read_bytes() == labels


def test_users_text_stays_text(argda, task):
    names = np.array(["=1+1", '<b>"x",</b>\n$x$', "-1"])
    ids = ["@sum(A1)", "-5", "a;b", *map(str, range(57))]
    np.savez("s.npz", X=task.X, y=names[task.y])
    np.savez("t.npz", X=task.target, y=names[task.truth], key=ids)
    assert argda(ADAPT + ",parquet --id key --json").record["accuracy"] > 0.9
    header, *rows = rows_of("out/labels.csv")
    assert header == ["key", "label", "confidence", "novelty", "baseline"]
    assert [row[0] for row in rows] == ["'@sum(A1)", *ids[1:]]
    assert {row[1] for row in rows} == {"'=1+1", *names[1:]}
    table = pd.read_parquet("out/labels.parquet")
    assert (list(table), table.key.tolist(), set(table.label)) == (header, ids, set(names))
    assert set(zarr.open_array("out/result.zarr/labels", mode="r")[:]) == set(names)


def test_true_labels_match_however_their_file_spells_them(argda, task):
    np.savez("s.npz", X=task.X, y=np.array(["1", "2", "many"])[task.y])
    Path("truth.txt").write_text("\n".join(np.array(["1.0", "2", "MANY"])[task.truth]))
    assert argda(ADAPT + " --target-labels truth.txt --json").record["accuracy"] > 0.9
    assert "count as errors: 0" in argda(ADAPT + " --overwrite").err


def test_outputs_leaves_things_out(argda):
    assert argda("adapt s.npz t.npz -o out --outputs proba,model").code == 0
    assert sorted(os.listdir("out")) == ["labels.csv", "model.zarr", "result.zarr", "run.json"]
    assert sorted(zarr.open_group("out/result.zarr", mode="r")) == [
        "baseline",
        "confidence",
        "labels",
        "novelty",
        "proba",
    ]


def test_a_run_repeats_from_its_record_in_another_folder(argda, task, monkeypatch):
    np.save("y.npy", task.y * 10)
    settings = "--labels y.npy --preset dga+a --alpha 0.5 --class-prior 0=2,10=1,20=1 --balance 0.3 --work-dir w"
    first = argda(f"{ADAPT} {settings} --json").record
    assert first["settings"]["n_components"] == preset("dga+a").n_components
    assert (first["settings"]["alpha"], first["settings"]["feel"]) == (0.5, False)
    monkeypatch.chdir("out")
    second = argda("adapt --from run.json -o again --json").record
    assert second["settings"] == first["settings"] | {"work_dir": None}
    assert Path("again/labels.csv").read_bytes() == Path("labels.csv").read_bytes()
    assert argda("plan --from . --alpha 0.6 --json").record["settings"]["alpha"] == 0.6
    Path("run.json").write_text(json.dumps(first | {"format_version": 2}))
    argda("adapt --from run.json -o newer").refused(2, "format version 2", "upgrade")


def test_every_setting_has_a_flag_and_none_has_a_default_of_its_own(argda):
    shown = ("callback", "verbose", "progress")
    defaults = {name: value for name, value in ARGDA().get_params().items() if name not in shown}
    assert options.SETTINGS.keys() - {"preset"} == defaults.keys()
    assert argda(ADAPT + " --json").record["settings"] == defaults


def test_words_and_lists_become_settings():
    given = {"normalize": "False", "standardize": "none", "kernel_params": "gamma=0.5", "class_prior": "1, 3"}
    assert parse_settings(given) == {
        "normalize": False,
        "standardize": None,
        "kernel_params": {"gamma": 0.5},
        "class_prior": [1, 3],
    }


def with_nan(task):
    target = task.target.copy()
    target[7, 2] = np.nan
    np.savez("t.npz", X=target)


@pytest.mark.parametrize(
    ("spoil", "more", "code", "words"),
    [
        (with_nan, "", 2, ["t.npz", "NaN", "row 7"]),
        (lambda task: np.savez("t.npz", X=task.target[:, :5]), "", 2, ["5 features", "has 6"]),
        (lambda task: np.savez("s.npz", X=task.X, y=task.y[:59]), "", 2, ["60 rows", "59 labels"]),
        (lambda task: np.savez("s.npz", X=task.X, y=task.y * 0), "", 2, ["s.npz", "one class"]),
        (lambda task: np.savez("s.npz", X=task.X, y=task.X[:, 0]), "", 2, ["s.npz", "continuous"]),
        (lambda task: os.remove("t.npz"), "", 2, ["t.npz does not exist"]),
        (lambda task: Path("t.npz").write_text("oops"), "", 2, ["t.npz cannot be read"]),
        (None, "--features Z", 2, ["'Z'", "X (60 x 6 numbers)"]),
        (None, "--n-neighbors 0", 2, ["--n-neighbors is 0"]),
        (None, "--n-neighbors many", 2, ["--n-neighbors", "argda adapt --help"]),
        (None, "--neighbours 3", 2, ["--neighbours"]),
        (None, "--preset best", 2, ["--preset", "arg-da"]),
        (None, "--class-prior 5=1", 2, ["--class-prior names 5"]),
        (None, "--class-prior a=1,2", 2, ["--class-prior"]),
        (None, "--outputs all-of-it", 2, ["--outputs", "embeddings"]),
        (None, "--memory lots", 2, ["'lots'", "600MB"]),
        (None, "--memory 50MB", 3, ["50MB", "at least"]),
        (None, "--work-dir s.npz/w", 2, ["s.npz/w", "folder"]),
        (None, "-o s.npz", 2, ["s.npz", "folder"]),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(argda, task, tree, spoil, more, code, words):
    if spoil:
        spoil(task)
    before = tree()
    argda(f"adapt s.npz t.npz -o new/out --work-dir new/work {more}").refused(code, *words)
    assert tree() == before


def test_a_store_that_lacks_a_chunk_or_has_one_huge_chunk_is_refused(argda, task):
    zarr.create_array("t.zarr", data=task.target, chunks=(20, 6))
    Path("t.zarr/c/1/0").unlink()
    argda("adapt s.npz t.zarr -o out").refused(2, "t.zarr", "rows 20 to 39")
    zarr.create_array("huge.zarr", shape=(10**8, 6), chunks=(10**8, 6), dtype="f8")
    argda("adapt s.npz huge.zarr -o new --memory 8GB").refused(3, "at least")


def test_a_fault_of_ours_is_one_line_unless_verbose(argda, monkeypatch):
    monkeypatch.setattr("argda_scale.cli.fit.read_domains", lambda *_: 1 / 0)
    argda(ADAPT).refused(1, "ZeroDivisionError", "--verbose")
    assert "Traceback" in argda(ADAPT + " --verbose").err


def test_what_goes_to_each_stream(argda, task):
    outcome = argda(ADAPT)
    assert "60 rows of 6 features, 3 classes" in outcome.out
    assert "round 1 of at most" in outcome.err
    assert not {"\r", "\x1b"} & set(outcome.err)
    quiet = argda(ADAPT + " --overwrite --quiet")
    assert (quiet.code, quiet.out, quiet.err) == (0, "", "")
    for name, rows in (("s", task.X), ("t", task.target)):
        np.savez(name, X=rows * [1e4, 1, 1, 1, 1, 1], y=task.y)
    doubted = argda(ADAPT + " --overwrite --quiet --json")
    assert any("standardize" in text for text in doubted.record["warnings"])
    assert [json.loads(line)["message"] for line in doubted.err.splitlines()] == doubted.record["warnings"]


def test_plan_writes_nothing_and_names_a_budget_that_works(argda, tree):
    before = tree()
    assert "predicted peak" in argda("plan s.npz t.npz -o out --work-dir w").out
    plan = argda("plan s.npz t.npz --outputs labels --json").record["plan"]
    argda("plan s.npz t.npz --memory 50MB").refused(3, "at least")
    assert tree() == before
    run = argda(f"{ADAPT} --memory {plan['smallest']} --json").record
    assert run["plan"]["peak"] <= plan["smallest"] == run["plan"]["budget"]


def test_files_on_tmpfs_count_as_memory(argda, monkeypatch):
    asked = []
    monkeypatch.setattr("argda_scale.cli.fit.plan_job", lambda job: asked.append(vars(job)) or plan_job(job))
    for in_ram in (False, True):
        monkeypatch.setattr("argda_scale.cli.fit.is_in_ram", lambda folder, in_ram=in_ram: in_ram)
        plan = argda("plan s.npz t.npz --json").record["plan"]
    assert asked[1]["output_bytes"] - asked[0]["output_bytes"] == plan["input_copies"] + asked[1]["output_disk"]


def test_the_demo_beats_no_adaptation_and_leaves_nothing(argda, tree, monkeypatch, tmp_path):
    monkeypatch.setattr("argda_scale.cli.adapt.DEMO_ROWS", {"source": 1_000, "target": 2_000})
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    before = tree()
    run = argda("demo --max-iter 2 --json").record
    assert run["accuracy"] > run["accuracy_before"] + 0.05
    assert tree() == before


def test_the_manual_names_only_flags_that_exist(argda):
    helps = " ".join(argda(f"{command} --help").out for command in ("", "adapt", "predict", "suggest", "score"))
    for page in ("files.md", "command-line.md"):
        text = (Path(__file__).parents[2] / "docs" / page).read_text(encoding="utf-8")
        assert set(re.findall(r"--[a-z][a-z-]+", text)) <= set(re.findall(r"--[a-z][a-z-]+", helps))


def test_version_and_help(argda):
    assert argda("--version").out == f"argda {__version__}\n"
    assert all(command in argda("").out for command in ("demo", "adapt", "tune", "plan", "predict", "suggest", "score"))
    assert "--target-samples-in-columns" in argda("adapt --help").out


def test_help_loads_no_numerical_library():
    script = "import sys; from argda_scale.cli import main; main(['adapt', '--help']); sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0
