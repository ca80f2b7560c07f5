"""`argda suggest` and `argda score`: rows of a finished OUT for a person to label, and what their labels show."""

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
from argda_scale.cli.finished import RAW, Combined, Finished
from argda_scale.cli.folders import RunFolders, amending, one_file
from argda_scale.cli.label_files import CONFIDENCE, GUESS, LABEL, ROW, Marking, read_marked, spare_labels
from argda_scale.domains import Coded
from argda_scale.errors import BusyError, InputError
from argda_scale.evaluation.audit import Audit, examine
from argda_scale.evaluation.guarantees import (
    BLOCK_VALUES,
    calibration_record,
    ranked_rows,
    recalibrated_confidence,
    threshold,
)
from argda_scale.evaluation.sampling import gather_candidates, suggest_rows, values_at
from argda_scale.evaluation.verdict import in_shell
from argda_scale.execution.executors import task_settings
from argda_scale.execution.machine import parse_size, release_freed_memory
from argda_scale.execution.samples import sample_size
from argda_scale.io import urls
from argda_scale.io.hints import Hints
from argda_scale.io.readers import Derived, Reader, RowSubset, cut
from argda_scale.io.run_folder import MODEL, RESULT, RUN, as_json, claimed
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
_SUMMED_ROWS = 2**17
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
    size = _FIXED_BYTES + WRITING_BYTES + more
    staging.require(size, f"Reviewing {result.out}", remedy)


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
    """The row's number is there beside its id, which a spreadsheet may spoil."""
    names = result.names
    columns = {
        ROW: pa.array(names.numbers_at(rows)),
        GUESS: pa.array(result.labels_at("labels", rows), pa.string()),
        CONFIDENCE: pa.array(values_at(result.confidence, rows)),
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
    with one_file(file, result.files(), overwrite, repeatable=True) as (path, scratch):
        if existed := urls.exists(file):
            spare_labels(file, predictions=True)
        staging = _staging(watch, result, scratch, memory)
        if audit:
            _require(staging, result, 0)
            rows = result.pool().draw(n)
        else:
            rows = _most_useful(result, staging, n)
        line = max(len(str(name)) for name in result.run["classes"]) + (ids.longest if (ids := result.names.ids) else 0)
        _require(staging, result, len(rows) * _LINE_COPIES * line, "ask for fewer rows")
        _write_rows(path, result, rows)
    if len(rows) < n:
        warn(f"The target has only {counted(len(rows), 'row')} whose label the fit did not know; none is left out.")
    record = {"out": str(result.out), "audit": audit, "n_rows": len(rows), "written": str(file)}
    return record | ({"repeated": True} if existed and not overwrite else {}) | watch.describe()


def _examine(result: Finished, file: str, hints: Hints, staging: Staging) -> Audit:
    run, pool = result.run, result.pool()
    marking = Marking(result.names, sorted({*pool.classes, pool.unknown or pool.classes[0]}), run["labels_from"])
    hints = replace(hints, encoding=hints.encoding or run["files"].get("encoding"))
    marked = read_marked([file], marking, hints, staging)
    try:
        audit = examine(pool, np.array(list(marked), np.int64), list(marked.values()), list(marked) == sorted(marked))
    except InputError as error:
        raise InputError(f"{file}: {error} `argda suggest {result.out} --audit -o FILE` draws one.") from None
    for note in audit.notes:
        warn(note)
    return audit


def _thresholds(ranked: dict[str, Any]) -> dict[str, float | None]:
    """For each wanted accuracy, on the scale that the result's confidence is in. None where no rows reach it."""
    found = {str(wanted): threshold(ranked, wanted) for wanted in _WANTED}
    return {wanted: least if math.isfinite(least) else None for wanted, least in found.items()}


def _recalibrated(result: Finished, calibration: Calibration) -> tuple[Reader, Reader | None]:
    """The confidence and, if the result has them, the probabilities. Known rows keep theirs."""
    raw_proba = result.raw_proba if "proba" in result.run["outputs"] else None
    weighted, known = result.run["settings"].get("class_weight") is not None, result.known
    if weighted and raw_proba is None:
        raise InputError(f"{result.out} has class weights, so --apply needs its probabilities; add proba to --outputs.")
    step = max(1, BLOCK_VALUES // (1 if raw_proba is None else raw_proba.shape[1]))

    def among(first: int, count: int) -> np.ndarray:
        return known[(first <= known) & (known < first + count)] - first

    def confidence(first: int, raw: np.ndarray) -> np.ndarray:
        new = calibration.confidence(raw)
        if weighted and raw_proba is not None:
            for start, block in raw_proba.blocks(first, first + len(raw), step):
                rows = slice(start - first, start - first + len(block))
                new[rows] = recalibrated_confidence(calibration, block, raw[rows])
        own = among(first, len(raw))
        new[own] = raw[own]
        return new

    def proba(first: int, raw: np.ndarray) -> np.ndarray:
        spans = cut(0, len(raw), step)
        return np.concatenate([calibration.proba(raw[a:b], among(first + a, b - a)) for a, b in spans])

    return Combined(confidence, np.float32, result.raw_confidence), raw_proba and Combined(
        proba, raw_proba.dtype, raw_proba
    )


def _write_recalibrated(
    result: Finished, stored: dict[str, Any], audited: dict[str, Any], staging: Staging, watch: Watch, folder: Path
) -> None:
    """Write the files that --apply changes. `audited` joins the model's assessment."""
    confidence, proba = _recalibrated(result, Calibration(**stored["map"]))
    writer, written = ResultWriter(folder / RESULT, np.array(result.run["classes"])), result.run["written"]
    writer.vectors({"confidence": confidence, f"{RAW}confidence": result.raw_confidence})
    writer.row_names(result.names)  # the first release had its ids only in labels.csv
    if proba:
        writer.matrix("proba", proba, watch.progress)
        if not result.has(f"{RAW}confidence"):
            writer.matrix(f"{RAW}proba", result.raw_proba, watch.progress)
    columns = {"label": result.stored("labels"), "confidence": confidence}
    columns |= {name: result.stored(name) for name in ("novelty", "baseline") if result.has(name)}
    for table in {"labels.csv", "labels.parquet"}.intersection(written):
        with closing(LabelWriter(folder / table, result.names)) as lines:
            for start, stop in cut(0, len(confidence), columns["label"].chunk_rows):
                block = {name: column[start:stop] for name, column in columns.items()}
                for name in block.keys() & {"label", "baseline"}:
                    block[name] = Coded(*np.unique(block[name], return_inverse=True))
                lines.write(block)
    if MODEL in written:
        release_freed_memory()
        model = urls.join(result.out, MODEL)
        saved = read_model(model, lambda size: staging.require(size, f"Loading {model}", "free some"))
        write_model(folder / MODEL, replace(saved, calibration=stored, assessment=(saved.assessment or {}) | audited))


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
        audit, before = _examine(result, file, hints, staging), run["assessment"] or {}
        audited = audit.assessment(before, calibrated=apply or "calibration" in run)
        proba_at = result.raw_proba.take if "proba" in run["outputs"] else None
        if apply:
            ranked = calibration_record(audit, proba_at, before, run.get("class_shares"))
            run["calibration"] = ranked["map"]
            blocks = _recalibrated(result, Calibration(**ranked["map"]))[0].blocks(step=_SUMMED_ROWS)
            audited["mean_confidence"] = sum(block.sum(dtype=np.float64) for _, block in blocks) / run["n_target"]
            write_more = partial(_write_recalibrated, result, ranked, audited, staging, watch)
        else:
            ranked = ranked_rows(audit, Calibration(**run["calibration"]) if "calibration" in run else None, proba_at)
        record: dict[str, Any] = in_shell(audited, result.out, file) if "verdict" in audited else {}
        record |= {"assessment": before | audited, "thresholds": _thresholds(ranked)}
        try:
            written = _publish(result, run | record, write_more)
        except (BusyError, InputError, OSError) as error:
            if apply:
                raise
            warn(f"The score was not put in {result.out}: {error}")
            written = []
    if caveat := leak_caveat(run["columns"]):
        warn(f"The audited rows have the target's columns.{caveat}")
    for name in filter(audited["audit"].get, _FIGURES):
        record |= dict(zip(_FIGURES[name], audited["audit"][name], strict=True))
    return record | {"scored_rows": audit.size, "out": result.out, "written": written} | watch.describe()
