"""What a finished fit leaves in OUT, written a block at a time."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from argda_scale.cli.accuracy import Scorer
from argda_scale.cli.assignment import Assignment
from argda_scale.domains import Coded
from argda_scale.evaluation.verdict import in_shell
from argda_scale.execution.machine import release_freed_memory
from argda_scale.io.label_tables import LabelWriter, RowValues
from argda_scale.io.result_store import ResultWriter
from argda_scale.io.row_names import RowNames
from argda_scale.model.storage import write_model
from argda_scale.panel.outlier_score import LIMIT
from argda_scale.pipeline import Job
from argda_scale.report.digest import compare, digest_of, figures_by_domain
from argda_scale.report.document import Report
from argda_scale.report.progress import Watch
from argda_scale.results import Fit


def _columns(fit: Fit) -> RowValues:
    """Those of labels.csv, after the ids. A new one goes at the end."""
    return {
        "label": Coded(fit.saved.answers, fit.answers),
        "confidence": fit.confidence,
        "novelty": fit.novelty,
        "baseline": Coded(fit.saved.classes, fit.baseline_labels),
    }


def _write_result(watch: Watch, path: Path, fit: Fit, names: RowNames, outputs: tuple[str, ...]) -> None:
    writer = ResultWriter(path, fit.saved.classes)
    writer.vectors({"labels" if name == "label" else name: column for name, column in _columns(fit).items()})
    writer.row_names(names)
    if len(fit.domains.known):
        writer.vectors({"known": fit.domains.known})
    if "proba" in outputs:
        writer.matrix("proba", fit.proba, watch.progress)
    if "embeddings" in outputs:
        writer.matrix("source_embedding", fit.source_embedding, watch.progress)
        writer.matrix("target_embedding", fit.target_embedding, watch.progress)


def _write_report(
    watch: Watch, path: Path, job: Job, fit: Fit, run: dict[str, Any], names: RowNames, scorer: Scorer | None
) -> None:
    watch.progress("writing report.html", None, 0, 1)
    release_freed_memory()
    digest = digest_of(job, fit, watch)
    assert digest is not None
    truth = compare(digest, fit.answers, scorer.true_values()) if scorer else None
    rows = digest.review.rows
    review = replace(digest.review, rows=names.numbers_at(rows))
    digest = replace(digest, review=review, columns=run["columns"], domains=run["by_domain"])
    Report(digest, run, truth, names.ids.at(rows) if names.ids else None).save(path)


def write_outputs(
    watch: Watch, assignment: Assignment, job: Job, fit: Fit, folder: Path, run: dict[str, Any]
) -> dict[str, Any]:
    """Write all but run.json, and return its content so far."""
    outputs, target, hints = assignment.request.outputs, assignment.target, assignment.request.hints
    names = RowNames.of(target)
    _write_result(watch, folder / "result.zarr", fit, names, outputs)
    for name in ("labels.csv", "labels.parquet"):
        if name in run["written"]:
            watch.progress(f"writing {name}", None, 0, 1)
            with closing(LabelWriter(folder / name, names)) as writer:
                writer.write(_columns(fit))
    run = run | {"settings": assignment.describe_settings(), "seed": job.method.random_state}
    run |= in_shell(fit.saved.assessment or {}, run["out"])
    scorer = Scorer(target.labels, fit.saved, fit.domains.known) if target.labels else None
    if scorer:
        scorer.add(0, fit.answers, fit.baseline_labels)
        run |= scorer.describe()
    run["by_domain"] = figures_by_domain(fit, scorer.marks if scorer else None)
    if "model" in outputs:
        domain_column = hints.domain and {"name": hints.domain, "target": list(run["domains"]["target"])}
        write_model(folder / "model.zarr", replace(fit.saved, domain_column=domain_column or None))
    if "report" in outputs:
        _write_report(watch, folder / "report.html", job, fit, run, names, scorer)
    return run | {
        "assessment": fit.saved.assessment,
        "n_disagreeing": int(np.count_nonzero(fit.labels != fit.baseline_labels)),
        "n_novel": int(np.count_nonzero(fit.novelty > LIMIT)),
        "class_shares": fit.saved.class_shares,
        "decisions": fit.saved.decisions,
        "variance_kept": fit.saved.variance_kept,
        "history": fit.history,
        "stages": fit.stages,
        "resumed_from": fit.resumed_from,
        "plan": assignment.describe_plan(fit.plan),
    }
