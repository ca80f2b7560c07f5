"""What `argda score` leaves in OUT."""

import html
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import DEFAULT, Mock, patch

import numpy as np
import pandas as pd
import pytest
import zarr

from argda_scale import ARGDA, load
from argda_scale.cli.review import run_score
from argda_scale.report.progress import watching
from tests.small_task import small_task
from tests.test_format_1 import FOLDER

TASK = small_task(150, 400, noise=2.0)
NAMES = np.array(["an ant with a long name", "=bee, and one that is longer", "fée"])


def fill_in(name, rows=100):
    table = pd.read_csv("audit.csv")[:rows]
    table.assign(label=NAMES[TASK.truth[table.row]]).to_csv(name, index=False)
    return dict(zip(table.row, NAMES[TASK.truth[table.row]], strict=True))


@pytest.fixture
def labels(argda):
    np.savez("s.npz", X=TASK.X, y=NAMES[TASK.y])
    np.savez("t.npz", X=TASK.target, key=np.arange(400)[::-1])
    Path("known.csv").write_text(f'row,label\n5,"{NAMES[TASK.truth[5]]}"\n', encoding="utf-8")
    first = argda("adapt s.npz t.npz -o out --id key --known known.csv --outputs proba,model,report,parquet").out
    run = json.loads(Path("out/run.json").read_text())
    assert first.split()[:2] == ["verdict", f"{run['verdict']}:"]
    assert run["next"] in first.splitlines()[1]
    assert argda(shlex.join(shlex.split(run["next"])[1:])).code == 0
    return fill_in("filled.csv")


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def shown_mean_confidence():
    """The report's, which must be that of the stored probabilities."""
    mean = f"{zarr.open_array('out/result.zarr/proba', mode='r')[:].max(axis=1).mean():.2f}"
    assert f"<dt>Mean confidence</dt><dd>{mean}" in Path("out/report.html").read_text("utf-8")
    return mean


def test_the_score_reaches_the_record_and_the_report_and_apply_gives_the_estimators_answers(argda, labels):
    model = ARGDA().fit(TASK.X, NAMES[TASK.y], TASK.target, known={5: NAMES[TASK.truth[5]]}).calibrate(labels)
    before, table = contents("out"), pd.read_csv("out/labels.csv")
    record = argda("score out filled.csv --json").record
    run, page = json.loads(Path("out/run.json").read_text()), html.unescape(Path("out/report.html").read_text("utf-8"))
    assert (run["verdict"], run["reason"]) == (record["verdict"], model.assessment_["reason"])
    assert (record["gain"], record["gain_low"], record["gain_high"]) == model.assessment_["audit"]["gain"]
    assert (page.count('id="verdict"'), run["reason"] in page, run["next"] in page) == (1, True, True)
    assert {str(name) for name, now in contents("out").items() if now != before[name]} == {"run.json", "report.html"}

    fill_in("few.csv", 30)
    few = pd.read_csv("few.csv")
    few.loc[:14, "label"] = NAMES[0]  # mostly wrong, so that this calibration is far from the next
    few.to_csv("few.csv", index=False)
    assert argda("score out few.csv --apply").code == 0
    after_few = shown_mean_confidence()
    assert argda("score out filled.csv --apply").out.startswith("verdict")
    np.testing.assert_array_equal(zarr.open_array("out/result.zarr/proba", mode="r"), model.target_proba_)
    for now in (pd.read_csv("out/labels.csv"), pd.read_parquet("out/labels.parquet")):
        np.testing.assert_allclose(now.confidence, model.target_proba_.max(axis=1), atol=1e-4)
    assert after_few != shown_mean_confidence()
    others = pd.read_csv("out/labels.csv").drop(columns="confidence")
    pd.testing.assert_frame_equal(others, table.drop(columns="confidence"))
    assert load("out/model.zarr").threshold(0.6) == model.threshold(0.6)
    assert argda("predict out/model.zarr t.npz -o new.csv --id key").code == 0
    wanted = model.predict_proba(TASK.target).max(axis=1)
    np.testing.assert_allclose(pd.read_csv("new.csv").confidence, wanted, atol=1e-4)
    assert argda("suggest out --audit -o again.csv").code == 0
    assert pd.read_csv("again.csv").row.tolist() == list(labels)
    assert argda("adapt --from out -o out --overwrite --outputs labels").code == 0


def test_a_killed_apply_is_repeated_and_a_corrected_table_is_spared(argda, labels):
    shutil.copytree("out", "first")
    assert argda("score out filled.csv --apply").code == 0
    wanted = contents("out")
    for step in range(1, 5):
        shutil.rmtree("out")
        shutil.copytree("first", "out")
        renames = Mock(side_effect=[*[DEFAULT] * step, KeyboardInterrupt], wraps=os.rename)
        with patch.object(os, "rename", renames), pytest.raises(KeyboardInterrupt), watching(False) as watch:
            run_score(watch, "out", "filled.csv", apply=True)
        assert argda("score out filled.csv --apply").code == 0
        assert contents("out") == wanted
    Path("out/labels.csv").write_text(mine := "key,label\n1,ant\n")
    argda("score out filled.csv --apply").refused(4, "labels.csv")
    assert (argda("score out filled.csv").code, Path("out/labels.csv").read_text()) == (0, mine)


@pytest.mark.parametrize("release", [FOLDER, FOLDER.with_name("format-2")], ids=lambda folder: folder.name)
def test_an_earlier_releases_result_is_recalibrated(argda, release):
    shutil.copytree(release, "old")
    before = pd.read_csv("old/labels.csv")
    assert argda("suggest old -n 20 --audit -o audit.csv").code == 0
    table = pd.read_csv("audit.csv")
    table.assign(label=np.r_[table.guess[:10], table.guess[10:][::-1]]).to_csv("audit.csv", index=False)
    assert argda("score old audit.csv --apply").code == argda("score old audit.csv --apply").code == 0
    after = pd.read_csv("old/labels.csv")
    pd.testing.assert_frame_equal(after.drop(columns="confidence"), before.drop(columns="confidence"))
    assert after.confidence.mean() < before.confidence.mean()
    assert load("old/model.zarr").threshold() == np.inf


def test_apply_on_many_classes_stays_inside_the_budget_that_it_asks_for(argda):
    task = small_task(1600, 6000, n_features=8, n_classes=400)
    np.savez("s.npz", X=task.X, y=task.y)
    np.savez("t.npz", X=task.target)
    assert argda("adapt s.npz t.npz -o out --max-iter 1 --no-safeguard").code == 0
    assert argda("suggest out --audit -o audit.csv").code == 0
    table = pd.read_csv("audit.csv")
    table.assign(label=task.truth[table.row]).to_csv("audit.csv", index=False)

    def score(budget):
        words = ["-m", "argda_scale", "score", "out", "audit.csv", "--apply", "--json", "--memory", budget]
        return subprocess.run([sys.executable, *words], capture_output=True, text=True, check=False)

    refusal = score("50MB")
    asked = int(re.search(r"--memory (\d+)MB", refusal.stdout + refusal.stderr)[1])
    assert json.loads(score(f"{asked}MB").stdout)["peak_bytes"] <= asked * 10**6
