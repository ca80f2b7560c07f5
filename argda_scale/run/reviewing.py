"""From a finished OUT: rows for a person to label, and the accuracy that their labels show."""

import tempfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from argda_scale.basics.samples import sample_size
from argda_scale.basics.wording import counted, warn
from argda_scale.blocks.executors import task_settings
from argda_scale.blocks.machine import parse_size
from argda_scale.errors import InputError
from argda_scale.files.hints import Hints
from argda_scale.files.marked import CONFIDENCE, GUESS, LABEL, ROW, Marking, read_marked, spare_labels
from argda_scale.files.staging import Staging
from argda_scale.report.watch import Watch
from argda_scale.review.audit import audit_rows, match_audit
from argda_scale.review.marking import mark
from argda_scale.review.suggestion import gather_candidates, suggest_rows
from argda_scale.run.finished import Finished
from argda_scale.run.guards import one_file
from argda_scale.run.label_tables import WRITING_BYTES, TableWriter, key_heading

_FIXED_BYTES = 20_000_000  # for the chunks in flight, and an audit's pool
_ROW_BYTES = 16  # a target row's confidence, novelty and number
_CANDIDATE_BYTES, _COPIES = 2_500, 40  # a candidate's distances to a block of others; bytes for each of its values
_LINE_COPIES = 10  # of a line of the file, on its way there


def _staging(watch: Watch, result: Finished, folder: Path, memory: str | None) -> Staging:
    """The budget is the run's, unless another is given."""
    memory = result.run["settings"]["memory"] if memory is None else memory
    return Staging(folder, None if memory is None else parse_size(memory), watch.progress)


def _require(staging: Staging, result: Finished, more: int, remedy: str = "review it where more is free") -> None:
    size = _FIXED_BYTES + WRITING_BYTES + _ROW_BYTES * result.run["n_target"] + more
    staging.require(size, f"Reviewing {result.out}", remedy)


def _most_useful(result: Finished, staging: Staging, n: int) -> np.ndarray:
    embedding = result.matrix("target_embedding")
    proba = result.matrix("proba_values" if result.has("proba_values") else "proba")
    width = max(embedding.shape[1], proba.shape[1])
    candidates = min(len(proba), sample_size(width)) * (_CANDIDATE_BYTES + _COPIES * width)
    _require(staging, result, candidates + max(embedding.decode_bytes, proba.decode_bytes))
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
        if file.exists():
            spare_labels(file, predictions=True)
        staging = _staging(watch, result, scratch, memory)
        if audit:
            _require(staging, result, 0)
            rows = audit_rows(result.confidence, result.known, result.seed, n)
        else:
            rows = _most_useful(result, staging, n)
        line = max(len(str(name)) for name in result.run["classes"]) + (ids.longest if (ids := result.names.ids) else 0)
        _require(staging, result, len(rows) * _LINE_COPIES * line, "ask for fewer rows")
        _write_rows(path, result, rows)
    if len(rows) < n:
        warn(f"The target has only {counted(len(rows), 'row')} whose label the fit did not know; none is left out.")
    record = {"out": str(result.out), "audit": audit, "n_rows": len(rows), "written": str(file)}
    return record | watch.describe()


def run_score(
    watch: Watch, out: str, file: str, hints: Hints, memory: str | None, apply: bool = False
) -> dict[str, Any]:
    """The accuracy of the fit and of its baseline, each with its 95% interval."""
    result = Finished(out)
    run, unknown = result.run, result.run["settings"].get("unknown")
    classes, unknown = list(map(str, run["classes"])), None if unknown is None else str(unknown)
    with tempfile.TemporaryDirectory(prefix="argda-score-") as folder:
        _require(staging := _staging(watch, result, Path(folder), memory), result, 0)
        marking = Marking(result.names, sorted({*classes, unknown or classes[0]}), run["labels_from"])
        hints = replace(hints, encoding=hints.encoding or run["files"].get("encoding"))
        marked = read_marked([file], marking, hints, staging)
    rows = np.array(list(marked), np.int64)
    try:
        audit = match_audit(result.confidence, result.known, result.seed, rows)
    except InputError as error:
        raise InputError(f"{file}: {error} `argda suggest {result.out} --audit -o FILE` draws one.") from None
    record: dict[str, Any] = {"scored_rows": audit.size}
    for prefix, name in (("", "labels"), ("baseline_", "baseline")):
        if name == "labels" or result.has(name):
            right, notes = mark(list(marked.values()), result.labels_at(name, rows), classes, unknown)
            record |= dict(
                zip((f"{prefix}accuracy", f"{prefix}low", f"{prefix}high"), audit.accuracy(right), strict=True)
            )
    for note in audit.notes + notes:
        warn(note)
    return record | watch.describe()
