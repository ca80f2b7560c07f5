"""New rows from a file through a saved model, a block at a time."""

import hashlib
import json
import math
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from argda_scale.class_scores import classes_in, handed_form, is_top_k, values_in
from argda_scale.cli.folders import one_file, signature
from argda_scale.cli.label_files import spare_labels
from argda_scale.cli.options import BUDGET, Flags, budget_of, check_settings, file_flags, files_among, parse_outputs
from argda_scale.domains import TARGET, Coded
from argda_scale.errors import BudgetError, BusyError, InputError
from argda_scale.evaluation.metrics import Scorer
from argda_scale.execution.layout import BLOCK_VALUES
from argda_scale.execution.machine import format_size, memory_budget, resident_bytes, thread_count
from argda_scale.execution.plan import COMPILE_BYTES, MB, THREAD_BYTES
from argda_scale.io import urls
from argda_scale.io.hints import Hints
from argda_scale.io.readers import MemoryReader, Reader
from argda_scale.io.run_folder import RUN, Record, as_json, finished_run
from argda_scale.io.staging import Staging
from argda_scale.io.writers import WRITING_BYTES, LabelWriter
from argda_scale.messages import listing, warn
from argda_scale.model.drift import Monitor
from argda_scale.model.fitted import Projected
from argda_scale.model.prediction import Rows, load_libraries, map_blocks, predict_block, warn_of_lacking_baseline
from argda_scale.model.storage import Saved, read_model
from argda_scale.panel.outlier_score import LIMIT
from argda_scale.preprocessing.domain_files import Loaded, read_new
from argda_scale.preprocessing.encoding import describe_columns
from argda_scale.preprocessing.features import check_values, warn_of_counts, warn_of_gaps
from argda_scale.preprocessing.genes import require_names
from argda_scale.preprocessing.vectors import domain_numbers, numbers_by_name
from argda_scale.report.progress import Watch

_DRIFT_BYTES, _COLUMN_BYTES = 30 * MB, 200  # the alarm's sample of the rows and its test; that of each column
_OUTPUT_BYTES = 48  # for each value of --outputs: its copies as an array, a column and text
_FOOTER_BYTES = 1_500  # that a Parquet writer holds to the end, for each column of each block
_STEP_ROWS, _STEP_VALUES = 2**14, 2**21
_FEW_ROWS = 1_000  # NumPy labels so many in less time than dask and numba take to load
_OUTPUTS, _COVERAGE = ("labels", "proba", "embeddings", "sets"), 0.9


def run_predict(watch: Watch, flags: Flags) -> Record:
    """Write the labels of the file `new` to the file `out`, and return the record."""
    model, new, out, files = flags["model"], flags["new"], flags["out"], file_flags(flags)
    outputs, inputs = (
        parse_outputs(flags.get("outputs", "labels"), _OUTPUTS),
        [model, new, *files_among(files).values()],
    )
    signed = signature({"inputs": list(map(urls.absolute, inputs)), "files": files, "outputs": outputs}, inputs)
    overwrite = flags.get("overwrite", False)
    receipt = None if overwrite else _read_receipt(out)
    if receipt and (receipt["signature"], receipt["checksums"][:1]) == (signed, [_checksum(out)]):
        return dict(receipt["record"], repeated=True)
    with one_file(out, inputs, overwrite, _spare_corrections) as (path, scratch):
        before = [_checksum(out)] if urls.exists(out) else []
        check_settings({name: value for name, value in flags.items() if name in BUDGET})
        staging, remedy = Staging(scratch, budget_of(flags), watch.progress), "fit with a smaller --max-rank"
        saved = read_model(model, lambda size: staging.require(size, f"Loading {model}", remedy), exemplars=False)
        predictor, baseline = _Predictor(saved, outputs, has_baseline="baseline" in files), None
        with read_for_model(new, saved, files, staging) as (rows, hints):
            if "baseline" in files:
                from argda_scale.cli.baseline import read_baseline  # late: it loads scikit-learn

                baseline = read_baseline(files["baseline"], saved.classes, saved.classes, rows.names, hints, staging)
            record = _label(watch, predictor, rows, baseline, staging, flags.get("n_jobs"), path)
        record |= watch.describe() | {"written": out}
        # The old file's checksum stays in the list, in case the new file never takes its place.
        receipt = {"signature": signed, "checksums": [_checksum(path), *before], "record": record}
        (scratch / "receipt").write_text(as_json(receipt), encoding="utf-8")
        urls.copy_file(scratch / "receipt", _receipt_path(out))
    return record


@contextmanager
def read_for_model(path: str, saved: Saved, files: Flags, staging: Staging) -> Iterator[tuple[Loaded, Hints]]:
    """Read new rows as the model's fit read its target, unless a flag says otherwise. Yield them, and how."""
    hints = Hints(**{name: value for name, value in files.items() if name != "baseline"})
    domain, fitted = hints.domain or (saved.domain_column or {}).get("name"), saved.file_hints
    usual = {f"usual_{flag}": fitted.get(flag) for flag in ("id", "ignore", "features")}
    hints = replace(hints, domain=domain, **usual)
    with read_new(path, hints, staging, saved.n_features, saved.feature_names, saved.encoding) as rows:
        if files.get("domain") and rows.domains is None:
            raise InputError(f"{path} has no column or array {domain!r}; correct --domain, or leave it out.")
        require_names(rows.features, saved.file_hints)
        warn_of_counts(rows.features, saved.counts)
        yield rows, hints


def _checksum(place: urls.Place) -> str:
    with urls.open_binary(place) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]


def _receipt_path(out: str) -> str:
    """The hidden file beside `out` that records the command which wrote it: its signature, checksum and record."""
    return urls.join(urls.parent(out), f".{Path(out).name}.receipt")


def _read_receipt(out: str) -> Record | None:
    if urls.exists(out) and not urls.is_dir(out) and urls.exists(path := _receipt_path(out)):
        with suppress(ValueError, TypeError, KeyError):  # a damaged receipt vouches for nothing
            receipt = json.loads(urls.read_bytes(path))
            return {name: receipt[name] for name in ("signature", "checksums", "record")}
    return None


def _spare_corrections(out: str) -> None:
    """Refuse to replace labels that are not just as argda wrote them. `one_file` checks those of a result."""
    if receipt := _read_receipt(out):
        if _checksum(out) not in receipt["checksums"]:
            raise BusyError(f"{out} was changed after argda wrote it, and the changes would be lost; move it first.")
    elif not ((run := finished_run(urls.join(urls.parent(out), RUN))) and Path(out).name in run["written"]):
        spare_labels(out)


class _Predictor:
    """Computes the columns of the output for a block of rows."""

    def __init__(self, saved: Saved, outputs: list[str], has_baseline: bool) -> None:
        self.saved, self._outputs = saved, outputs
        # With two classes, the summary's AUC needs the probabilities too.
        self._extras = ["proba"] * ("proba" in outputs or len(saved.classes) == 2)
        self._extras += ["uncalibrated"] * ("sets" in outputs)
        self.width = len(self._extras) * handed_form(len(saved.classes))[0]  # values a row, besides the usual
        self.width += saved.model.mapping.shape[1] * ("embeddings" in outputs)
        if "sets" in outputs:
            from argda_scale.evaluation.guarantees import set_cutoff, sets_of  # late: it loads SciPy

            if not (cutoff := set_cutoff(saved.set_calibration(has_baseline), _COVERAGE)):
                raise InputError(f"The model's audit rules out no class at {_COVERAGE:.0%} coverage; audit more rows.")
            self._sets = partial(sets_of, cutoff=cutoff)

    def __call__(self, rows: Projected) -> dict[str, np.ndarray]:
        found = predict_block(self.saved, rows, self._extras)
        if "sets" in self._outputs:
            found["set"] = self._sets(found.pop("uncalibrated"))
        if "embeddings" in self._outputs:
            found["embedding"] = self.saved.model.embed(rows.pca_rows)
        return found

    def columns(self, found: dict[str, np.ndarray]) -> dict[str, Coded | np.ndarray]:
        """A matrix becomes a column for each class or component. Top-k scores have a column for each rank."""
        classes = self.saved.classes
        columns: dict[str, Coded | np.ndarray] = {"label": Coded(self.saved.answers, found["label"])}
        columns |= {name: found[name] for name in ("confidence", "novelty")}
        for name in ["proba"] * ("proba" in self._outputs) + ["set"] * ("sets" in self._outputs):
            headings = classes.tolist()
            if is_top_k(scores := found[name]):
                headings, places = list(range(1, scores.shape[1] + 1)), classes_in(scores)
                # An empty slot repeats the row's first class, with a probability of 0.
                for rank, codes in zip(headings, np.where(places < 0, places[:, :1], places).T, strict=True):
                    columns[f"class_{rank}"] = Coded(classes, codes)
            for heading, values in zip(headings, values_in(scores).T, strict=True):
                member = name == "set" and Coded(np.array([False, True]), values.astype(np.int8))
                columns[f"{name}_{heading}"] = member or values
        if "embedding" in found:
            columns |= {f"embedding_{at}": values for at, values in enumerate(found["embedding"].T)}
        return columns


def _threads_within(budget: int, saved: Saved, rows: Reader, step: int, other_bytes: int) -> int:
    """The most threads that the budget has room for."""
    block = rows.decode_bytes + rows.row_bytes * min(len(rows), 2 * step + rows.chunk_rows)
    block += 16 * step * len(saved.classes)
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


def _domain_numbers(saved: Saved, new: Loaded) -> Callable[[slice], np.ndarray]:
    """A function from a slice of rows to their domain numbers. A domain that the fit did not see gets a warning."""
    if new.domains is None:
        return domain_numbers(saved.domain_names, None, new.features).__getitem__
    names, codes = new.domains.names.astype(str), new.domains.codes
    numbers = numbers_by_name(saved.domain_names, names)
    if not saved.domain_names.target:  # a lone domain has no name
        fitted = np.isin(names, (saved.domain_column or {}).get("target", []))
        if len(unseen := names[~fitted & (numbers == TARGET)]):
            warn(
                f"The fit saw no domain {listing(unseen)}, so those rows are taken as rows of its one target domain. "
                "To align a new domain, fit again with its rows."
            )
        numbers[fitted] = TARGET
    return lambda rows: numbers[codes[rows]]


def _label(
    watch: Watch,
    predictor: _Predictor,
    new: Loaded,
    baseline: Reader | None,
    staging: Staging,
    n_jobs: int | None,
    path: Path,
) -> Record:
    """Label the rows a block at a time, into the file `path`. Return the figures for the record."""
    saved, rows, budget = predictor.saved, new.features, memory_budget(staging.budget)
    domains_at = _domain_numbers(saved, new)
    step = max(1, min(len(rows), _STEP_ROWS, _STEP_VALUES // max(rows.row_values, len(saved.classes), predictor.width)))
    many = len(rows) > _FEW_ROWS
    load_libraries(saved.model, many)
    warn_of_gaps(rows)
    warn_of_lacking_baseline(saved, baseline)
    scorer = Scorer(new.labels, saved) if new.labels else None
    monitor = Monitor(saved, rows) if saved.reference else None
    novel = 0
    with closing(LabelWriter(path, new.names)) as writer:
        others = COMPILE_BYTES + _DRIFT_BYTES if many else saved.model.kept_rows.nbytes
        others += staging.size * staging.in_ram + _OUTPUT_BYTES * step * predictor.width
        others += _COLUMN_BYTES * rows.shape[1]
        others += _FOOTER_BYTES * (4 + predictor.width) * (len(rows) // step) * path.suffix.lower().startswith(".p")
        most = _threads_within(budget, saved, rows, step, others)
        threads, few = (min(thread_count(n_jobs), most), 0) if many else (1, _FEW_ROWS)
        for first, block in rows.blocks(step=step):
            watch.progress("labelling", None, first, len(rows))
            check_values(rows, first, block)  # here the row's number in the file is known
            domains = domains_at(here := slice(first, first + block.shape[0]))
            theirs = None if baseline is None else MemoryReader(baseline[here])
            parts = list(map_blocks(saved.model, Rows(MemoryReader(block), domains, threads, few, theirs), predictor))
            found = {name: np.concatenate([part.pop(name) for part in parts]) for name in list(parts[0])}
            writer.write(predictor.columns(found))
            novel += int(np.count_nonzero(found["novelty"] > LIMIT))
            if scorer:
                scorer.add(first, found["label"], proba=found.get("proba"))
            if monitor:
                monitor.add(first, block, domains)
    drift = monitor.result() if monitor else None
    if drift and drift["drifted"]:
        warn(drift["reason"])
    record = {"n_rows": len(rows), "n_novel": novel if saved.model.tells_novelty else None, "unknown": saved.unknown}
    record["columns"] = describe_columns(saved.encoding) if saved.encoding else None
    return record | {"drift": drift, "budget": budget} | (scorer.describe() if scorer else {})
