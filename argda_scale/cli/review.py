"""`argda suggest` and `argda score`: rows of a finished OUT for a person to label, and what their labels show."""

import math
import tempfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from argda_scale.class_scores import values_in
from argda_scale.cli.finished import RAW, Finished
from argda_scale.cli.folders import amending, one_file, settle
from argda_scale.cli.label_files import CONFIDENCE, GUESS, LABEL, ROW, read_marked, spare_labels
from argda_scale.domains import Coded
from argda_scale.errors import BusyError, InputError
from argda_scale.evaluation.audit import Audit, examine
from argda_scale.evaluation.guarantees import Calibrated, calibrate, ranked_rows, threshold
from argda_scale.evaluation.sampling import gather_candidates, suggest_rows, values_at
from argda_scale.evaluation.verdict import in_shell
from argda_scale.execution.executors import task_settings
from argda_scale.execution.machine import parse_size, release_freed_memory
from argda_scale.execution.samples import sample_size
from argda_scale.io import urls
from argda_scale.io.formats.base import PARQUET_SUFFIXES
from argda_scale.io.hints import Hints
from argda_scale.io.readers import Derived, RowSubset, cut
from argda_scale.io.run_folder import MODEL, REPORT, RESULT, RUN, Record, as_json
from argda_scale.io.staging import Staging
from argda_scale.io.writers import WRITING_BYTES, LabelWriter, ResultWriter, TableWriter, key_heading
from argda_scale.messages import counted, warn
from argda_scale.model.storage import read_model, write_model
from argda_scale.panel.pooling import Calibration
from argda_scale.preprocessing.encoding import leak_caveat
from argda_scale.report.document import with_verdict
from argda_scale.report.progress import Watch

_FIXED_BYTES = 20_000_000  # for the chunks in flight, and an audit's pool
_CANDIDATE_BYTES, _COPIES = 2_500, 40  # a candidate's distances to a block of others; bytes for each of its values
_RECALIBRATING_BYTES = 30_000_000  # chunks of probabilities on their way in and out, and their copies
_WANTED = (0.8, 0.9, 0.95)  # the accuracies whose thresholds a score gives
_LINE_COPIES = 10  # of a line of the file, on its way there
_FIGURES = {
    "accuracy": ("accuracy", "low", "high"),
    "baseline": ("baseline_accuracy", "baseline_low", "baseline_high"),
    "gain": ("gain", "gain_low", "gain_high"),
}


def _staging(watch: Watch, result: Finished, folder: Path, memory: str | None) -> Staging:
    """A folder for copies, with the run's memory budget unless another is given."""
    memory = result.run["settings"]["memory"] if memory is None else memory
    return Staging(folder, None if memory is None else parse_size(memory), watch.progress)


def _require(staging: Staging, result: Finished, more: int, remedy: str = "review it where more is free") -> None:
    staging.require(_FIXED_BYTES + WRITING_BYTES + more, f"Reviewing {result.out}", remedy)


def _most_useful(result: Finished, staging: Staging, n: int) -> np.ndarray:
    embedding = result.stored("target_embedding")
    proba = Derived(scores := result.raw_proba, values_in, scores.shape[1])
    width = max(embedding.shape[1], proba.shape[1])
    candidates = min(len(proba), sample_size(width)) * (_CANDIDATE_BYTES + _COPIES * width)
    _require(staging, result, candidates + max(embedding.decode_bytes, scores.decode_bytes))
    novelty = result.stored("novelty") if result.has("novelty") else None
    with task_settings():
        if not result.has("core"):
            return suggest_rows(gather_candidates(embedding, proba, novelty, result.known, result.seed), n)
        core = result.stored("core")[:]  # the rows that `ARGDA.suggest` chooses from
        sampled = RowSubset(proba, core), result.stored("novelty")[core], np.searchsorted(core, result.known)
        found = gather_candidates(RowSubset(embedding, core), *sampled, result.seed)
        return core[suggest_rows(replace(found, unlabelled=len(proba) - len(result.known)), n)]


def _write_rows(path: Path, result: Finished, rows: np.ndarray) -> None:
    """Write the rows to label. Each has its number beside its id, which a spreadsheet may spoil."""
    names = result.names
    columns = {
        ROW: pa.array(numbers := names.numbers_at(rows)),
        **names.places_in_parts(numbers),
        GUESS: pa.array(result.labels_at("labels", rows), pa.string()),
        CONFIDENCE: pa.array(values_at(result.confidence, rows)),
        LABEL: pa.nulls(len(rows), pa.string()),
    }
    if names.ids:
        heading = key_heading(names, columns.keys() - {ROW})
        columns.pop(heading, None)
        columns = {heading: pa.array(names.ids.at(rows), pa.string())} | columns
    with closing(TableWriter(path)) as writer:
        writer.write(columns)
    if not writer.is_parquet:
        # In the encoding that --known will read it in. Without the mark, Excel takes UTF-8 for the local code page.
        text = path.read_bytes().decode()
        encoding = result.run["files"].get("encoding") or ("utf-8" if text.isascii() else "utf-8-sig")
        path.write_bytes(text.encode(encoding, "replace"))


def run_suggest(
    watch: Watch,
    result: str,
    out: str,
    n: int | None = None,
    audit: bool = False,
    memory: str | None = None,
    overwrite: bool = False,
) -> Record:
    """Write rows of the folder `result` to the file `out`, and return the record."""
    if (n := (100 if audit else 50) if n is None else n) < 1:
        raise InputError(f"-n is {n}; give a whole number, 1 or more.")
    finished, repeated = Finished(result), urls.exists(out) and not overwrite
    if Path(out).suffix.lower() not in (".csv", ".txt", *PARQUET_SUFFIXES):
        raise InputError(f"-o is {out}; give a name that ends in .csv, which any spreadsheet opens, or .parquet.")
    with one_file(out, finished.files(), overwrite, spare_labels, repeatable=True) as (path, scratch):
        staging = _staging(watch, finished, scratch, memory)
        if audit:
            _require(staging, finished, 0)
        rows, ids = finished.pool().draw(n) if audit else _most_useful(finished, staging, n), finished.names.ids
        line = max(len(str(name)) for name in finished.run["classes"]) + (ids.longest if ids else 0)
        _require(staging, finished, len(rows) * _LINE_COPIES * line, "ask for fewer rows")
        _write_rows(path, finished, rows)
    if len(rows) < n:
        warn(f"The target has only {counted(len(rows), 'row')} whose label the fit did not know; none is left out.")
    record = {"out": finished.out, "audit": audit, "n_rows": len(rows), "written": out}
    return record | ({"repeated": True} if repeated else {}) | watch.describe()


def _examine(result: Finished, file: str, hints: Hints, staging: Staging) -> Audit:
    run, pool = result.run, result.pool()
    classes = sorted({*pool.classes, pool.unknown or pool.classes[0]})
    hints = replace(hints, encoding=hints.encoding or run["files"].get("encoding"))
    marked = read_marked([file], result.names, classes, run["labels_from"], hints, staging)
    try:
        return examine(pool, np.array(list(marked), np.int64), list(marked.values()), list(marked) == sorted(marked))
    except InputError as error:
        raise InputError(f"{file}: {error} `argda suggest {result.out} --audit -o FILE` draws one.") from None


def _calibrate(result: Finished, audit: Audit) -> Calibrated:
    run = result.run
    proba = result.raw_proba if "proba" in run["outputs"] else None
    if (weighted := run["settings"].get("class_weight") is not None) and proba is None:
        raise InputError(f"{result.out} has class weights, so --apply needs its probabilities; add proba to --outputs.")
    return calibrate(audit, result.raw_confidence, proba, run["assessment"] or {}, run.get("class_shares"), weighted)


def _write_recalibrated(result: Finished, found: Calibrated, staging: Staging, watch: Watch, folder: Path) -> None:
    """Write the outputs that --apply changes."""
    writer, written = ResultWriter(folder / RESULT, np.array(result.run["classes"])), result.run["written"]
    writer.vectors({"confidence": found.confidence, f"{RAW}confidence": result.raw_confidence})
    writer.row_names(result.names)  # the first release had its ids only in labels.csv
    if found.proba:
        writer.matrix("proba", found.proba, watch.progress)
        if not result.has(f"{RAW}confidence"):
            writer.matrix(f"{RAW}proba", result.raw_proba, watch.progress)
    columns = {"label": result.stored("labels"), "confidence": found.confidence}
    columns |= {name: result.stored(name) for name in ("novelty", "baseline") if result.has(name)}
    for table in {"labels.csv", "labels.parquet"}.intersection(written):
        with closing(LabelWriter(folder / table, result.names)) as lines:
            for start, stop in cut(0, result.names.count, columns["label"].chunk_rows):
                block = {name: column[start:stop] for name, column in columns.items()}
                for name in block.keys() & {"label", "baseline"}:
                    block[name] = Coded(*np.unique(block[name], return_inverse=True))
                lines.write(block)
    if MODEL in written:
        release_freed_memory()
        model = urls.join(result.out, MODEL)
        saved = read_model(model, lambda size: staging.require(size, f"Loading {model}", "free some"))
        assessment = (saved.assessment or {}) | found.assessment
        write_model(folder / MODEL, replace(saved, calibration=found.record, assessment=assessment))


def _publish(result: Finished, run: Record, found: Calibrated | None, staging: Staging, watch: Watch) -> list[str]:
    """Put the record, the report's verdict and any recalibration in OUT. Return the names that changed."""
    with amending(result.out, result.run) as folder:
        if found:
            _write_recalibrated(result, found, staging, watch, folder)
        if "verdict" in run and REPORT in run["written"] and urls.exists(path := urls.join(result.out, REPORT)):
            page = with_verdict(urls.read_bytes(path).decode(errors="replace"), run)
            (folder / REPORT).write_bytes(page.encode(errors="backslashreplace"))
        (folder / RUN).write_text(as_json(run), encoding="utf-8")
        return [name for name in run["written"] if (folder / name).exists()]


def run_score(
    watch: Watch, result: str, file: str, memory: str | None = None, apply: bool = False, **hints: Any
) -> Record:
    """Measure the fit and its baseline on the audit in `file`, and put that in the folder `result`.

    With `apply`, recalibrate the result too. `hints` say how to read the file.
    """
    settle(result)
    finished = Finished(result)
    run, before = dict(finished.run), finished.run["assessment"] or {}
    with tempfile.TemporaryDirectory(prefix="argda-score-") as folder:
        _require(staging := _staging(watch, finished, Path(folder), memory), finished, _RECALIBRATING_BYTES * apply)
        audit = _examine(finished, file, Hints(**hints), staging)
        if found := _calibrate(finished, audit) if apply else None:
            ranked, audited, run["calibration"] = found.record, found.assessment, found.record["map"]
        else:
            earlier = Calibration(**run["calibration"]) if "calibration" in run else None
            ranked = ranked_rows(audit, earlier, finished.raw_proba.take if "proba" in run["outputs"] else None)
            audited = audit.assessment(before, calibrated=earlier is not None)
        record: Record = in_shell(audited, finished.out, file) if "verdict" in audited else {}
        record["assessment"] = before | audited
        least = {str(accuracy): threshold(ranked, accuracy) for accuracy in _WANTED}
        record["thresholds"] = {accuracy: each if math.isfinite(each) else None for accuracy, each in least.items()}
        try:
            written = _publish(finished, run | record, found, staging, watch)
        except (BusyError, InputError, OSError) as error:
            if apply:
                raise
            warn(f"The score was not put in {finished.out}: {error}")
            written = []
    if caveat := leak_caveat(run["columns"]):
        warn(f"The audited rows have the target's columns.{caveat}")
    for name in filter(audited["audit"].get, _FIGURES):
        record |= dict(zip(_FIGURES[name], audited["audit"][name], strict=True))
    return record | {"scored_rows": audit.size, "out": finished.out, "written": written} | watch.describe()
