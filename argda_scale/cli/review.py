"""From a finished OUT: rows for a person to label, and what their labels show of the result."""

import math
import tempfile
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from argda_scale.class_scores import values_in
from argda_scale.cli.finished import Finished
from argda_scale.cli.folders import RunFolders, amending
from argda_scale.cli.guards import one_file
from argda_scale.cli.label_files import CONFIDENCE, GUESS, LABEL, ROW, Marking, read_marked, spare_labels
from argda_scale.cli.recalibration import uncalibrated_confidence, uncalibrated_proba, write_recalibrated
from argda_scale.errors import BusyError, InputError
from argda_scale.evaluation.audit import audit_rows
from argda_scale.evaluation.findings import Audited, Findings, examine, excluded_classes
from argda_scale.evaluation.guarantees import least_confidence
from argda_scale.evaluation.suggestion import gather_candidates, suggest_rows
from argda_scale.evaluation.verdict import in_shell
from argda_scale.execution.executors import task_settings
from argda_scale.execution.machine import parse_size
from argda_scale.execution.samples import sample_size
from argda_scale.io import urls
from argda_scale.io.hints import Hints
from argda_scale.io.label_tables import WRITING_BYTES, TableWriter, key_heading
from argda_scale.io.locks import claimed
from argda_scale.io.readers import Derived, cut
from argda_scale.io.record import RUN, as_json
from argda_scale.io.staging import Staging
from argda_scale.messages import counted, warn
from argda_scale.panel.calibration import Calibration
from argda_scale.report.page import with_verdict
from argda_scale.report.progress import Watch

_FIXED_BYTES = 20_000_000  # for the chunks in flight, and an audit's pool
_ROW_BYTES = 20  # a target row's number, and its novelty or its confidence before and after a recalibration
_CANDIDATE_BYTES, _COPIES = 2_500, 40  # a candidate's distances to a block of others; bytes for each of its values
_RECALIBRATING_BYTES = 20_000_000  # a chunk of probabilities, and its copies
_WANTED = (0.8, 0.9, 0.95)  # the accuracies whose thresholds a score gives
_LINE_COPIES = 10  # of a line of the file, on its way there
_REPORT = "report.html"
_FIGURES = {
    "accuracy": ("accuracy", "low", "high"),
    "baseline": ("baseline_accuracy", "baseline_low", "baseline_high"),
    "gain": ("gain", "gain_low", "gain_high"),
}


def _staging(watch: Watch, result: Finished, folder: Path, memory: str | None) -> Staging:
    """The budget is the run's, unless another is given."""
    memory = result.run["settings"]["memory"] if memory is None else memory
    return Staging(folder, None if memory is None else parse_size(memory), watch.progress)


def _require(staging: Staging, result: Finished, more: int, remedy: str = "review it where more is free") -> None:
    size = _FIXED_BYTES + WRITING_BYTES + _ROW_BYTES * result.run["n_target"] + more
    staging.require(size, f"Reviewing {result.out}", remedy)


def _most_useful(result: Finished, staging: Staging, n: int) -> np.ndarray:
    embedding = result.matrix("target_embedding")
    proba = Derived(scores := uncalibrated_proba(result), values_in, scores.shape[1])
    width = max(embedding.shape[1], proba.shape[1])
    candidates = min(len(proba), sample_size(width)) * (_CANDIDATE_BYTES + _COPIES * width)
    _require(staging, result, candidates + max(embedding.decode_bytes, scores.decode_bytes))
    novelty = result.vector("novelty") if result.has("novelty") else None
    with task_settings():
        return suggest_rows(gather_candidates(embedding, proba, novelty, result.known, result.seed), n)


def _write_rows(path: Path, result: Finished, rows: np.ndarray) -> None:
    """The row's number is there beside its id, which a spreadsheet may spoil."""
    names = result.names
    columns = {
        ROW: pa.array(names.numbers_at(rows)),
        GUESS: pa.array(result.labels_at("labels", rows), pa.string()),
        CONFIDENCE: pa.array(result.confidence[rows]),
        LABEL: pa.nulls(len(rows), pa.string()),
    }
    if names.ids:
        heading = key_heading(names, columns.keys() - {ROW})
        columns = {heading: pa.array(names.ids.at(rows), pa.string())} | {
            name: column for name, column in columns.items() if name != heading
        }
    with closing(TableWriter(path)) as writer:
        writer.write(columns)
    if not writer.is_parquet:
        # In the encoding that --known will read it in. Without the mark, Excel takes UTF-8 for the local code page.
        text = path.read_bytes().decode()
        encoding = result.run["files"].get("encoding") or ("utf-8" if text.isascii() else "utf-8-sig")
        path.write_bytes(text.encode(encoding, "replace"))


def run_suggest(
    watch: Watch, out: str, n: int | None, file: str, audit: bool, memory: str | None, overwrite: bool
) -> dict[str, Any]:
    """Write `file`, and return the record."""
    result, n = Finished(out), (100 if audit else 50) if n is None else n
    if Path(file).suffix.lower() not in (".csv", ".txt", ".parquet", ".pq", ".parq"):
        raise InputError(f"-o is {file}; give a name that ends in .csv, which any spreadsheet opens, or .parquet.")
    with one_file(file, result.files(), overwrite) as (path, scratch):
        if urls.exists(file):
            spare_labels(file, predictions=True)
        staging = _staging(watch, result, scratch, memory)
        if audit:
            _require(staging, result, 0)
            rows = audit_rows(uncalibrated_confidence(result), result.known, result.seed, n)
        else:
            rows = _most_useful(result, staging, n)
        line = max(len(str(name)) for name in result.run["classes"]) + (ids.longest if (ids := result.names.ids) else 0)
        _require(staging, result, len(rows) * _LINE_COPIES * line, "ask for fewer rows")
        _write_rows(path, result, rows)
    if len(rows) < n:
        warn(f"The target has only {counted(len(rows), 'row')} whose label the fit did not know; none is left out.")
    record = {"out": str(result.out), "audit": audit, "n_rows": len(rows), "written": str(file)}
    return record | watch.describe()


def _examine(result: Finished, file: str, hints: Hints, staging: Staging) -> Findings:
    run, unknown = result.run, result.run["settings"].get("unknown")
    classes, unknown = list(map(str, run["classes"])), None if unknown is None else str(unknown)
    marking = Marking(result.names, sorted({*classes, unknown or classes[0]}), run["labels_from"])
    hints = replace(hints, encoding=hints.encoding or run["files"].get("encoding"))
    marked = read_marked([file], marking, hints, staging)
    fit = Audited(
        uncalibrated_confidence(result),
        result.known,
        result.seed,
        classes,
        unknown,
        partial(result.labels_at, "labels"),
        partial(result.labels_at, "baseline") if result.has("baseline") else None,
    )
    try:
        findings = examine(fit, np.array(list(marked), np.int64), list(marked.values()))
    except InputError as error:
        raise InputError(f"{file}: {error} `argda suggest {result.out} --audit -o FILE` draws one.") from None
    for note in findings.notes:
        warn(note)
    return findings


def _count_differing(result: Finished) -> int:
    """The rows that the fit did not know, and whose label is not the baseline's."""
    if not result.has("baseline"):
        return 0
    labels, baseline, known, count = result.matrix("labels"), result.matrix("baseline"), result.known, 0
    for start, stop in cut(0, len(labels), labels.chunk_rows):
        ours = labels.read(start, stop)
        differing = ours != baseline.read(start, stop).astype(ours.dtype)  # `unknown` may have made them text
        differing[known[(start <= known) & (known < stop)] - start] = False
        count += int(differing.sum())
    return count


def _thresholds(findings: Findings, calibration: dict[str, Any] | None) -> dict[str, float | None]:
    """For each wanted accuracy, on the scale that the result's confidence is in. None where no rows reach it."""
    confidence = findings.fit.confidence[findings.audit.rows]
    confidence = Calibration(**calibration).confidence(confidence) if calibration else confidence
    found = {str(wanted): least_confidence(confidence, findings.surely_right, wanted) for wanted in _WANTED}
    return {wanted: least if math.isfinite(least) else None for wanted, least in found.items()}


def _finish_publishing(out: str) -> None:
    """A command that was killed may have left the result half in place."""
    if urls.exists((folders := RunFolders(out, None)).hidden):
        with suppress(BusyError), claimed(folders.lock, folders.out):
            folders.finish_publishing()
            folders.forget_publishing()


def _publish(result: Finished, run: dict[str, Any], write_more: Callable[[Path], None] | None) -> list[str]:
    """Put the record and the report's verdict in OUT, with anything more. Return the names that changed."""
    with amending(result.out, result.run) as folder:
        if write_more:
            write_more(folder)
        if "verdict" in run and _REPORT in run["written"] and urls.exists(path := urls.join(result.out, _REPORT)):
            page = with_verdict(urls.read_bytes(path).decode(errors="replace"), run)
            (folder / _REPORT).write_bytes(page.encode(errors="backslashreplace"))
        (folder / RUN).write_text(as_json(run), encoding="utf-8")
        return [name for name in run["written"] if (folder / name).exists()]


def run_score(
    watch: Watch, out: str, file: str, hints: Hints, memory: str | None, apply: bool = False
) -> dict[str, Any]:
    """Measure the fit and its baseline on an audit, and put that in OUT. With `apply`, recalibrate OUT too."""
    _finish_publishing(out)
    result = Finished(out)
    run, write_more = dict(result.run), None
    with tempfile.TemporaryDirectory(prefix="argda-score-") as folder:
        _require(staging := _staging(watch, result, Path(folder), memory), result, _RECALIBRATING_BYTES * apply)
        findings = _examine(result, file, hints, staging)
        audited = findings.assessment(_count_differing(result), calibrated=apply or "calibration" in run)
        if apply:
            proba_at = uncalibrated_proba(result).take if "proba" in run["outputs"] else None
            stored = findings.calibration(proba_at, excluded_classes(run["assessment"], run.get("class_shares")))
            run["calibration"], raw = stored["map"], findings.fit.confidence
            write_more = partial(write_recalibrated, result, raw, stored, audited, staging, watch.progress)
        record: dict[str, Any] = in_shell(audited, result.out, file) if "verdict" in audited else {}
        record |= {"assessment": (run["assessment"] or {}) | audited}
        record |= {"thresholds": _thresholds(findings, run.get("calibration"))}
        try:
            written = _publish(result, run | record, write_more)
        except (BusyError, InputError, OSError) as error:
            if apply:
                raise
            warn(f"The score was not put in {result.out}: {error}")
            written = []
    for name, figures in audited["audit"].items():
        record |= dict(zip(_FIGURES[name], figures, strict=True))
    return record | {"scored_rows": findings.audit.size, "out": result.out, "written": written} | watch.describe()
