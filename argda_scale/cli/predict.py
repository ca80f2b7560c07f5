"""`argda predict`: new rows through a saved model, a block at a time."""

import math
import os
import time
from pathlib import Path
from typing import Any

from argda_scale.blocks.claims import claimed
from argda_scale.blocks.layout import BLOCK_VALUES
from argda_scale.blocks.machine import format_size, peak_bytes, resident_bytes
from argda_scale.blocks.needs import COMPILE_BYTES, MB, THREAD_BYTES
from argda_scale.blocks.readers import MemoryReader, Reader
from argda_scale.checks.parameters import resources_of
from argda_scale.cli.folders import remove
from argda_scale.cli.job import budget_of, make_model
from argda_scale.cli.outputs import WRITING_BYTES, LabelWriter
from argda_scale.cli.scoring import Scorer
from argda_scale.cli.summary import describe_accuracy
from argda_scale.cli.terminal import Terminal, format_duration
from argda_scale.engine.doubts import warn_of_gaps
from argda_scale.engine.fitting import memory_budget
from argda_scale.errors import BudgetError, BusyError, InputError
from argda_scale.estimator import ARGDA, load
from argda_scale.files.hints import Hints
from argda_scale.files.loading import Loaded, read_new
from argda_scale.files.staging import Staging
from argda_scale.preparation.survey import check_values

_STEP_ROWS, _STEP_VALUES = 2**14, 2**21


def run_predict(
    terminal: Terminal, saved: str, new: str, out: Path, hints: Hints, resources: dict[str, Any], overwrite: bool
) -> None:
    """The labels are written beside `out`, and take its name once they are complete."""
    started = time.monotonic()
    _check_out(out, [new, hints.labels], overwrite)
    with claimed(out.parent / f".{out.name}.argda") as hidden:
        remove(work := hidden / "work")
        work.mkdir()
        try:
            staging = Staging(work, budget_of(resources), terminal.progress)
            size = sum(file.stat().st_size for file in Path(saved).glob("*/c.*"))
            staging.require(size, f"Loading {saved}", "fit with a smaller --max-rank")
            model = make_model(resources, load(saved))
            with read_new(new, hints, staging, model.n_features_in_, model._columns) as rows:
                record = _label(terminal, model, rows, staging, work / "labels.csv")
            (work / "labels.csv").replace(out)
        finally:
            remove(work)
    record |= {"warnings": terminal.warnings, "seconds": time.monotonic() - started, "peak_bytes": peak_bytes()}
    lines = [
        ("labelled", f"{record['n_rows']:,} rows"),
        *describe_accuracy(record),
        ("time", format_duration(record["seconds"])),
        ("peak memory", f"{format_size(record['peak_bytes'])} (budget {format_size(record['budget'])})"),
        ("written", str(out)),
    ]
    terminal.conclude(record | {"written": str(out)}, lines)


def _check_out(out: Path, inputs: list[str | None], overwrite: bool) -> None:
    if out.is_dir():
        raise InputError(f"{out} is a folder; give -o the name of a CSV file.")
    if out.exists() and not out.is_file():
        raise InputError(f"{out} is a pipe or a device; give -o the name of a CSV file.")
    if out.exists() and any(path and os.path.exists(path) and out.samefile(path) for path in inputs):
        raise InputError(f"{out} is an input of this command; give -o another name.")
    if os.path.lexists(out) and not overwrite:
        raise BusyError(f"{out} exists; add --overwrite, or choose another name.")


def _threads_within(budget: int, model: ARGDA, rows: Reader, step: int, other_bytes: int) -> int:
    """The most threads that the budget has room for."""
    row_bytes = rows.row_values * (rows.dtype.itemsize + 8 * (rows.nnz is not None))
    block = rows.decode_bytes + row_bytes * min(len(rows), 2 * step + rows.chunk_rows) + 16 * step * len(model.classes_)
    fixed = resident_bytes() + COMPILE_BYTES + WRITING_BYTES + block + other_bytes
    # A thread holds a few float64 copies of its rows, and one of the basis.
    basis = model._model.projection.basis
    thread = THREAD_BYTES + 24 * min(BLOCK_VALUES, step * max(rows.shape[1], len(basis))) + 8 * min(basis.size, 2**22)
    if fixed + thread > budget:
        smallest = format_size(math.ceil((fixed + thread) / (10 * MB) + 1) * 10 * MB)
        raise BudgetError(
            f"The memory budget is {format_size(budget)}, and labelling {rows.name} needs at least {smallest}; "
            f"raise the budget to {smallest}."
        )
    return min(resources_of(model.get_params(deep=False)).n_jobs, (budget - fixed) // thread)


def _label(terminal: Terminal, model: ARGDA, new: Loaded, staging: Staging, path: Path) -> dict[str, Any]:
    rows, budget = new.features, memory_budget(staging.budget)
    step = max(1, min(_STEP_ROWS, _STEP_VALUES // max(rows.row_values, len(model.classes_))))
    model.set_params(n_jobs=_threads_within(budget, model, rows, step, staging.size * staging.in_ram))
    warn_of_gaps(rows)
    scorer = Scorer(new.labels, model.classes_) if new.labels else None
    with open(path, "wb") as file:
        writer = LabelWriter(file, model.classes_, new.ids)
        for first, block in rows.blocks(step=step):
            terminal.progress("labelling", None, first, len(rows))
            check_values(rows, first, block)  # here the row's number in the file is known
            (part := MemoryReader(block)).columns = rows.columns
            proba = model.predict_proba(part)
            writer.write(labels := proba.argmax(axis=1), proba.max(axis=1))
            if scorer:
                scorer.add(first, labels)
    return {"n_rows": len(rows), "budget": budget, **(scorer.describe() if scorer else {})}
