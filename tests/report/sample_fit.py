"""A finished fit of any size, made without running the engine."""

from types import SimpleNamespace

import numpy as np
import pyarrow as pa

from argda_scale.domains import Coded, Domains
from argda_scale.evaluation.metrics import Scorer
from argda_scale.evaluation.verdict import verdict
from argda_scale.io.readers import Reader
from argda_scale.io.row_names import Ids, RowNames
from argda_scale.report.digest import describe_fit, digest_of, row_blocks
from argda_scale.report.document import Report

RUN = {"source": "source.npz", "target": "target.npz", "settings": {"n_neighbors": 8}}


class Clusters(Reader):
    """Rows scattered around their class's centre, generated when read. It counts the rows read."""

    def __init__(self, labels, width):
        self.labels, self.shape, self.dtype = labels, (len(labels), width), np.dtype(np.float32)
        self.rows_read = 0

    def read(self, start, stop):
        self.rows_read += stop - start
        block = np.random.default_rng(start).random((stop - start, self.shape[1]), np.float32)
        block[np.arange(stop - start), self.labels[start:stop] % self.shape[1]] += 2
        return block

    def take(self, rows, step=None):
        return super().take(rows, step=1)


class InBlocks(Reader):
    """A stored vector, which refuses to be read whole or out of order."""

    def __init__(self, values):
        self.values, self.shape, self.dtype = values, values.shape, values.dtype

    def read(self, start, stop):
        assert stop - start <= 2**16
        return self.values[start:stop]

    def take(self, rows, step=None):
        assert len(rows) <= 2**16 and (np.diff(rows) > 0).all()
        return self.values[rows]


def sample_fit(n_classes=3, n_rows=90, width=8, **changes):
    """A fit in which nothing is doubtful: classes take turns, and the labels have settled."""
    labels = np.arange(n_rows, dtype=np.int32)
    labels %= n_classes
    fields = {
        "labels": labels,
        "source_labels": labels,
        "baseline_labels": changes.get("labels", labels),
        "domains": Domains(labels, n_rows, n_classes),
        "confidence": np.broadcast_to(np.float32(0.9), n_rows),
        "novelty": np.broadcast_to(np.float32(0), n_rows),
        "history": [
            {"round": 0, "changed": None, "mmd": 0.02, "conditional_mmd": None},
            {"round": 1, "changed": 0.001, "mmd": 0.01, "conditional_mmd": 0.03},
        ],
        "attention": np.broadcast_to(np.float32(1), (2 * n_classes, 2 * n_classes)),
        "stages": [{"stage": "search", "seconds": 2.5, "peak_bytes": 400 * 10**6}],
        "plan": SimpleNamespace(budget=600 * 10**6, peak=500 * 10**6, scratch=0, threads=2, spilled=()),
        "resumed_from": None,
        "proba": Clusters(labels, n_classes),
    }
    for space in ("source_pca", "target_pca", "source_embedding", "target_embedding"):
        fields[space] = Clusters(labels, width)
    core = {space: rows for space, rows in fields.items() if isinstance(rows, Clusters)}
    job = SimpleNamespace(source=fields["source_pca"], target=fields["target_pca"], domains=fields["domains"])
    every = np.arange(n_rows, dtype=np.int32)
    fields["answers"], fields["saved"] = fields["labels"], SimpleNamespace(answers=range(n_classes))
    fields["core"] = SimpleNamespace(**core, job=job, source_rows=every, target_rows=every)
    return SimpleNamespace(**fields | changes)


def digest(fit, classes=None, warnings=(), doubts=(), columns=None, earlier_peak=0, run=RUN, truth=None, ids=None):
    """Its PCA space stands in for the input."""
    fit.source_pca.columns = columns
    classes = np.arange(len(fit.attention) // 2) if classes is None else classes
    unset = dict.fromkeys(("unknown", "encoding", "class_shares", "variance_kept"))
    fit.saved = SimpleNamespace(classes=classes, answers=classes, decisions={"first_guess": "votes"}, **unset)
    fit.answers = fit.labels
    differing = sum(int(np.sum(fit.labels[rows] != fit.baseline_labels[rows])) for rows in row_blocks(len(fit.labels)))
    said = verdict(differing, len(fit.labels), doubts)
    fit.saved.assessment = said | {"doubts": doubts, "weights": {"ARG-DA": 0.75, "trees": 0.25}, "shares": "source"}
    fit.saved.assessment |= {"baseline": "trees", "baseline_source_accuracy": None, "agreement": 1.0}
    rows = {"source": fit.source_pca, "target": fit.target_pca}
    job = SimpleNamespace(**rows, domains=fit.domains, classes=classes, settings={})
    scorer = None
    if truth is not None:
        scorer = Scorer(truth if isinstance(truth, Coded) else Coded(*np.unique(truth, return_inverse=True)), fit.saved)
        scorer.add(0, fit.labels, fit.baseline_labels, fit.proba)
    names = RowNames(len(fit.labels), ids and Ids("id", 64, [0, len(ids)], lambda _: iter([pa.array(ids)])))
    watch = SimpleNamespace(warnings=warnings, earlier_peak=earlier_peak)
    return digest_of(job, fit, watch, run | {"columns": None} | describe_fit(fit, scorer), names, scorer)


def report(folder, fit, true_labels=None, **given):
    """Write the report of `fit` and return its path."""
    Report(digest(fit, truth=true_labels, **given)).save(folder / "report.html")
    return folder / "report.html"
