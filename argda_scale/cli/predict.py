"""New rows from a file through a saved model, a block at a time."""

import math
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from argda_scale.cli.accuracy import Scorer
from argda_scale.cli.guards import one_file
from argda_scale.cli.request import budget_of, check_settings, files_among
from argda_scale.domains import TARGET, Coded
from argda_scale.errors import BudgetError, InputError
from argda_scale.execution.estimates import COMPILE_BYTES, MB, THREAD_BYTES
from argda_scale.execution.layout import BLOCK_VALUES
from argda_scale.execution.machine import format_size, memory_budget, resident_bytes, thread_count
from argda_scale.io.hints import Hints
from argda_scale.io.label_tables import WRITING_BYTES, LabelWriter
from argda_scale.io.readers import MemoryReader, Reader
from argda_scale.io.row_names import RowNames
from argda_scale.io.staging import Staging
from argda_scale.messages import listing, warn
from argda_scale.model.drift import Monitor
from argda_scale.model.prediction import Rows, load_libraries, predict_rows
from argda_scale.model.storage import Saved, read_model
from argda_scale.panel.outlier_score import LIMIT
from argda_scale.preprocessing.loading import Loaded, read_new
from argda_scale.preprocessing.sample_domain import domain_numbers, numbers_by_name
from argda_scale.preprocessing.values import check_values, warn_of_counts, warn_of_gaps
from argda_scale.report.progress import Watch

_DRIFT_BYTES = 30 * MB  # the sample of the rows, and its test
_STEP_ROWS, _STEP_VALUES = 2**14, 2**21
_FEW_ROWS = 1_000  # NumPy labels so many in less time than dask and numba take to load


def run_predict(
    watch: Watch, model: str, new: str, out: str, files: dict[str, Any], resources: dict[str, Any], overwrite: bool
) -> dict[str, Any]:
    """Write the labels to `out`, and return the record. `files` are the flags for files."""
    table, hints = files.get("baseline"), Hints(**{name: flag for name, flag in files.items() if name != "baseline"})
    inputs = filter(None, (model, new, table, *files_among(hints).values()))
    with one_file(out, inputs, overwrite) as (path, scratch):
        check_settings(resources)
        staging = Staging(scratch, budget_of(resources), watch.progress)
        remedy = "fit with a smaller --max-rank"
        saved = read_model(model, lambda size: staging.require(size, f"Loading {model}", remedy), exemplars=False)
        column = hints.domain or (saved.domain_column or {}).get("name")
        found = replace(hints, domain=column)
        with read_new(new, found, staging, saved.n_features, saved.feature_names, saved.encoding) as rows:
            if hints.domain and rows.domains is None:
                raise InputError(f"{new} has no column or array {column!r}; correct --domain, or leave it out.")
            baseline = None
            if table:
                from argda_scale.cli.baseline import read_baseline  # late: it loads scikit-learn

                baseline = read_baseline(table, saved.classes, saved.classes, RowNames.of(rows), hints, staging)
            record = _label(watch, saved, rows, baseline, staging, resources.get("n_jobs"), path)
    return record | watch.describe() | {"written": str(out)}


def _threads_within(budget: int, saved: Saved, rows: Reader, step: int, other_bytes: int) -> int:
    """The most threads that the budget has room for."""
    row_bytes = rows.row_values * (rows.dtype.itemsize + 8 * (rows.nnz is not None))
    block = rows.decode_bytes + row_bytes * min(len(rows), 2 * step + rows.chunk_rows) + 16 * step * len(saved.classes)
    fixed = resident_bytes() + WRITING_BYTES + block + other_bytes
    # A thread holds a few float64 copies of its rows, and one of the basis.
    basis = saved.model.projection.basis
    thread = THREAD_BYTES + 24 * min(BLOCK_VALUES, step * max(rows.shape[1], len(basis))) + 8 * min(basis.size, 2**22)
    if fixed + thread > budget:
        smallest = format_size(math.ceil((fixed + thread) / (10 * MB) + 1) * 10 * MB)
        raise BudgetError(
            f"The memory budget is {format_size(budget)}, and labelling {rows.name} needs at least {smallest}; "
            f"raise the budget to {smallest}."
        )
    return (budget - fixed) // thread


def _domains_of(saved: Saved, new: Loaded) -> np.ndarray:
    """Each row's domain number. A warning says what becomes of a domain that the fit did not see."""
    if new.domains is None:
        return domain_numbers(saved.domain_names, None, new.features)
    names = new.domains.names.astype(str)
    numbers = numbers_by_name(saved.domain_names, names)
    if not saved.domain_names.target:  # a lone domain has no name
        fitted = np.isin(names, (saved.domain_column or {}).get("target", []))
        if len(unseen := names[~fitted & (numbers == TARGET)]):
            warn(
                f"The fit saw no domain {listing(unseen)}, so those rows are taken as rows of its one target domain. "
                "To align a new domain, fit again with its rows."
            )
        numbers[fitted] = TARGET
    return numbers[new.domains.codes]


def _label(
    watch: Watch, saved: Saved, new: Loaded, baseline: Reader | None, staging: Staging, n_jobs: int | None, path: Path
) -> dict[str, Any]:
    rows, budget = new.features, memory_budget(staging.budget)
    domains = _domains_of(saved, new)
    step = max(1, min(len(rows), _STEP_ROWS, _STEP_VALUES // max(rows.row_values, len(saved.classes))))
    many = len(rows) > _FEW_ROWS
    load_libraries(saved.model, many)
    warn_of_gaps(rows)
    warn_of_counts(rows, saved.counts)
    scorer = Scorer(new.labels, saved) if new.labels else None
    monitor = Monitor(saved.model, saved.reference, len(rows)) if saved.reference else None
    novel = 0
    with closing(LabelWriter(path, RowNames.of(new))) as writer:
        searching = COMPILE_BYTES + _DRIFT_BYTES if many else saved.model.kept_rows.nbytes
        most = _threads_within(budget, saved, rows, step, searching + staging.size * staging.in_ram)
        threads, few = (min(thread_count(n_jobs), most), 0) if many else (1, _FEW_ROWS)
        for first, block in rows.blocks(step=step):
            watch.progress("labelling", None, first, len(rows))
            check_values(rows, first, block)  # here the row's number in the file is known
            here = domains[first : first + block.shape[0]]
            theirs = None if baseline is None else MemoryReader(baseline.read(first, first + block.shape[0]))
            labels, confidence, novelty = predict_rows(saved, Rows(MemoryReader(block), here, threads, few, theirs))
            writer.write({"label": Coded(saved.answers, labels), "confidence": confidence, "novelty": novelty})
            novel += int(np.count_nonzero(novelty > LIMIT))
            if scorer:
                scorer.add(first, labels)
            if monitor:
                monitor.add(first, block, here)
    drift = monitor.result(saved.answers) if monitor else None
    if drift and drift["drifted"]:
        warn(drift["reason"])
    record = {"n_rows": len(rows), "n_novel": novel if saved.model.tells_novelty else None, "unknown": saved.unknown}
    return record | {"drift": drift, "budget": budget} | (scorer.describe() if scorer else {})
