"""The report's numbers, its warnings, and what it costs."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.metrics import confusion_matrix

from argda_scale.class_scores import top_k_of
from argda_scale.domains import Coded
from argda_scale.errors import AdaptationWarning
from argda_scale.io.readers import MemoryReader
from argda_scale.report import figures
from argda_scale.report.digest import SAMPLE_ROWS, disagreements, project
from argda_scale.report.document import CLASS_BYTES, REPORT_BYTES, notes_on
from tests.report.sample_fit import InBlocks, digest, report, sample_fit


def test_counts_are_exact_across_blocks():
    rng = np.random.default_rng(0)
    labels, confidence = rng.integers(4, size=150_001), np.r_[rng.random(150_000), 1]
    tally = digest(sample_fit(5, len(labels), source_labels=labels[:10], labels=labels, confidence=confidence)).tally
    assert tally.source_rows.tolist() == [np.sum(labels[:10] == c) for c in range(5)]
    assert tally.target_rows.tolist() == [np.sum(labels == c) for c in range(5)]
    assert tally.confidence_sums == pytest.approx([confidence[labels == c].sum() for c in range(5)])
    assert tally.confidence_rows.tolist() == np.histogram(confidence, 20, (0, 1))[0].tolist()


def score_of(labels, truth, classes):
    fit = sample_fit(len(classes), len(labels), labels=labels)
    taken = digest(fit, classes, truth=truth)
    return SimpleNamespace(**taken.score, figures=taken.run)


@pytest.mark.parametrize(
    ("classes", "dtype"),
    [([3, 7, 42], int), ([3, 7, 42], float), ([False, True], bool), (["a", "é"], object), (["a", "b"], "T")],
)
def test_the_confusion_matrix_is_scikit_learns(classes, dtype):
    labels, truth = np.random.default_rng(0).integers(len(classes), size=(2, 70_000))
    score = score_of(labels, np.array(classes, dtype)[truth], np.array(classes))
    assert score.confusion.tolist() == confusion_matrix(truth, labels).tolist()
    assert (score.hits.sum(), score.figures["scored_rows"]) == (np.sum(labels == truth), 70_000)


def test_a_missing_true_label_is_left_out_and_a_foreign_one_is_wrong():
    truth = Coded(np.array(["a", "b", "z"]), np.array([0, -1, 2, 1]))
    with pytest.warns(AdaptationWarning, match="count as errors: z"):
        score = score_of(np.array([0, 1, 1, 1]), truth, np.array(["a", "b"]))
    assert (score.hits.sum(), score.true_rows[-1], score.figures["scored_rows"]) == (2, 1, 3)


def test_among_many_classes_those_with_most_errors_are_shown():
    truth = np.arange(300) % 100
    score = score_of(np.where(truth >= 80, 99, truth), truth, np.arange(100))
    assert set(range(80, 99)) < set(score.shown)
    assert len(score.shown) < 50


def test_the_report_reads_stored_vectors_a_block_at_a_time(tmp_path):
    rng, n = np.random.default_rng(0), 200_000
    values = {name: rng.integers(3, size=n) for name in ("labels", "baseline_labels", "source_labels")}
    values |= {name: rng.random(n, np.float32) for name in ("confidence", "novelty")}
    stored, truth = {name: InBlocks(each) for name, each in values.items()}, rng.integers(3, size=n)
    wanted = report(tmp_path, sample_fit(n_rows=n, **values), true_labels=truth).read_bytes()
    page = report(tmp_path, sample_fit(n_rows=n, **stored), true_labels=Coded(np.arange(3), InBlocks(truth)))
    assert page.read_bytes() == wanted


def test_pairs_are_counted_exactly_in_bands(monkeypatch):
    monkeypatch.setattr("argda_scale.report.digest._HELD_PAIRS", 100)
    theirs, ours = np.random.default_rng(0).integers(30, size=(2, 70_000))
    counts = confusion_matrix(theirs, ours) * (1 - np.eye(30, dtype=int))
    top = np.argsort(-counts.ravel(), kind="stable")[:6]
    assert disagreements(theirs, ours, 30) == [(at // 30, at % 30, counts.flat[at]) for at in top]
    assert disagreements(ours, ours, 30) == []


def test_the_next_likeliest_class_of_top_k_scores(tmp_path):
    classes, values = np.tile([0, 2, 1, -1], (90, 1)), np.tile([0.6, 0.1, 0.3, 0], (90, 1))
    classes[3, 1:] = -1
    fit = sample_fit(proba=MemoryReader(top_k_of(values, classes)))
    assert [line["runner_up"] for line in digest(fit).review["The least confident"][:4]] == [1, 0, 0, -1]
    assert "<td>–</td>" in report(tmp_path, fit).read_text(encoding="utf-8")


def test_the_sample_spreads_over_all_rows_reads_no_others_and_keeps_their_labels():
    fit = sample_fit(n_rows=3_000_000)
    sample = project(fit)
    assert fit.target_pca.rows_read == sample.is_target.sum() == SAMPLE_ROWS
    assert ((sample.labels < 0) == sample.is_target).all()
    rows = project(fit, SimpleNamespace(truth=np.array)).labels[sample.is_target]  # each row's label is its number
    assert set(rows // 300_000) == set(range(10))
    classes = sample.labels.copy()
    classes[sample.is_target] = rows % 3
    centres = np.array([sample.after[sample.labels == c].mean(axis=0) for c in range(3)])
    assert (np.linalg.norm(sample.after[:, None] - centres, axis=2).argmin(axis=1) == classes).all()


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({}, []),
        ({"confidence": np.full(90, 0.4)}, ["Confidence is low: 0.40"]),
        ({"labels": np.arange(90) % 2}, ["these classes: c."]),
        ({"labels": np.repeat([0, 1, 2], [80, 5, 5])}, ["56% of its rows"]),
        ({"labels": np.array([0]), "confidence": np.ones(1)}, []),
        ({"stages": [{"peak_bytes": 7 * 10**8}]}, ["700MB, over the budget of 600MB"]),
    ],
)
def test_each_note_is_raised_alone(changes, words):
    found = list(notes_on(digest(sample_fit(**changes)), "abc"))
    assert len(found) == len(words)
    assert all(word in note for word, note in zip(words, found, strict=True))


def test_a_peak_from_before_the_fit_is_not_the_fits():
    fit = sample_fit(stages=[{"peak_bytes": 7 * 10**8}])
    assert list(notes_on(digest(fit, earlier_peak=7 * 10**8), "abc")) == []


def test_the_rows_to_review_are_the_least_confident_of_all_blocks():
    confidence = np.random.default_rng(0).integers(20_000, size=150_000) / 20_000
    (lines,) = digest(sample_fit(n_rows=150_000, confidence=confidence)).review.values()
    assert [line["row"] for line in lines] == np.argsort(confidence, kind="stable")[:10].tolist()
    assert all(line["row"] % 3 == line["label"] != line["runner_up"] for line in lines)


def test_disagreements_with_the_baseline_are_counted_and_listed_but_for_known_rows():
    baseline, confidence = np.arange(150_000, dtype=np.int32) % 3, np.linspace(0.1, 0.9, 150_000)
    baseline[[0, 3, 70_001, 149_997]] = [1, 1, 0, 1]
    fit = sample_fit(n_rows=150_000, baseline_labels=baseline, confidence=confidence)
    fit.domains = replace(fit.domains, known=np.array([1, 70_001]))
    taken = digest(fit)
    assert taken.disagreements == [(1, 0, 3), (0, 2, 1)]
    doubted, disputed = ([line["row"] for line in lines] for lines in taken.review.values())
    assert (doubted[:3], disputed) == ([0, 2, 3], [149_997, 3, 0])


def test_no_picture_colours_a_target_row_by_our_own_label(tmp_path, monkeypatch):
    drawn = []
    monkeypatch.setattr(figures, "scatter", lambda points, palette, keys: drawn.append(keys))
    fit = sample_fit()
    views, truth = digest(fit, truth=fit.labels).views, (fit.labels + 1) % 3
    report(tmp_path, fit)
    assert (drawn[-1] == np.where(views.is_target, -1, views.labels)).all()
    report(tmp_path, fit, true_labels=truth)
    assert (drawn[-1] == (views.labels + views.is_target) % 3).all()


def test_one_row_one_dimension_and_one_round_make_a_report(tmp_path):
    history = [{"round": 0, "changed": None, "mmd": 0.0, "conditional_mmd": None}]
    fit = sample_fit(n_classes=2, n_rows=1, width=1, history=history)
    page = report(tmp_path, fit, true_labels=np.array([-1])).read_text(encoding="utf-8")
    assert page.count("<img") == 7
    assert "Accuracy" not in page


MEASURE = """
import sys
from pathlib import Path
import numpy as np
from argda_scale.domains import Coded
from argda_scale.execution.machine import peak_bytes, resident_bytes
from tests.report.sample_fit import report, sample_fit
fit = sample_fit(n_classes=50_000, n_rows=3_000_000, width=256)
truth = np.random.default_rng(0).integers(50_000, size=len(fit.labels), dtype=np.int32)
fit.baseline_labels, truth = truth, Coded(np.arange(50_000), truth)
before = resident_bytes()
report(Path(sys.argv[1]), fit, true_labels=truth)
print(peak_bytes() - before)
"""


def test_the_most_classes_and_millions_of_rows_fit_the_declared_memory(tmp_path):
    root = Path(__file__).parents[2]
    grown = subprocess.check_output([sys.executable, "-c", MEASURE, tmp_path], cwd=root)
    assert REPORT_BYTES / 4 < int(grown) < REPORT_BYTES + 50_000 * CLASS_BYTES
    assert (tmp_path / "report.html").stat().st_size < 3_000_000


def test_files_of_one_name_are_told_apart_by_their_folders(tmp_path):
    run = {"source": "/data/may/x.csv", "target": "/data/june/x.csv", "settings": {}}
    page = report(tmp_path, sample_fit(), run=run).read_text(encoding="utf-8")
    assert f"<title>ARG-DA: {Path('may/x.csv')} → {Path('june/x.csv')}</title>" in page
