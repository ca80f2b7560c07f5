"""A fit on files: open them, make and run the job as the estimator does, and write the result."""

import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from argda_scale.class_scores import DENSE_CLASSES
from argda_scale.cli.baseline import read_baseline
from argda_scale.cli.folders import RunFolders, local_out
from argda_scale.cli.label_files import read_marked
from argda_scale.cli.options import SETTINGS, Arguments, budget_of, check_settings
from argda_scale.cli.predict import read_for_model
from argda_scale.domains import Coded
from argda_scale.errors import BudgetError, InputError
from argda_scale.evaluation.metrics import Scorer
from argda_scale.evaluation.verdict import in_shell
from argda_scale.execution.machine import existing_parent, format_size, is_in_ram, release_freed_memory
from argda_scale.execution.plan import Plan
from argda_scale.execution.samples import count_codes
from argda_scale.io.hints import Hints
from argda_scale.io.labels import class_key, positions_in
from argda_scale.io.row_names import RowNames
from argda_scale.io.run_folder import MODEL, REPORT, RESULT, Record, as_json, plain
from argda_scale.io.staging import Staging
from argda_scale.io.writers import WRITING_BYTES, ResultWriter, write_labels
from argda_scale.job import Job
from argda_scale.messages import listing, warn
from argda_scale.model.storage import read_model, write_model
from argda_scale.pipeline import plan_job, run_job
from argda_scale.preprocessing.domain_files import Loaded, read_domains
from argda_scale.preprocessing.encoding import describe_columns
from argda_scale.preprocessing.genes import gene_hints
from argda_scale.preprocessing.inputs import make_job
from argda_scale.report.digest import describe_fit, digest_of, with_memory_for_digest
from argda_scale.report.document import CLASS_BYTES, REPORT_BYTES, Report
from argda_scale.report.progress import Watch
from argda_scale.results import Fit
from argda_scale.settings import Parameters
from argda_scale.update import Update, inherited_settings


@contextmanager
def fit_files(watch: Watch, arguments: Arguments, folders: RunFolders, run: Record) -> Iterator[Record]:
    """Fill `folders.new` with all but run.json, and yield the record. `run` is its part that needs no file read."""
    staging = Staging(folders.inputs, budget_of(arguments["settings"]), watch.progress)
    choice = folders.fit / f"choice-{run['signature']}.json" if arguments["command"] == "tune" else None
    with _open_job(watch, arguments, staging, folders.fit, choice) as (job, target, about, remembered):
        job, disks = _with_output_costs(job, run["outputs"], target.names, staging, folders.local)
        with run_job(job, watch.progress) as fit:
            run = _write_outputs(watch, folders.new, job, fit, target, run | about)
            if "model" in run["outputs"]:
                write_model(folders.new / MODEL, replace(fit.saved, **remembered))
            yield run | {"plan": _describe_plan(fit.plan, staging, *disks)}


def run_plan(watch: Watch, arguments: Arguments, out: str) -> Record:
    """The plan of a fit. A file that must be read in sequence is copied to learn its shape, and the copy removed."""
    work_dir = arguments["settings"].get("work_dir")
    work, local = Path(work_dir or local_out(out, None)), local_out(out, work_dir)
    with tempfile.TemporaryDirectory(prefix="argda-plan-", dir=work_dir and existing_parent(work)) as copies:
        staging = Staging(Path(copies), budget_of(arguments["settings"]), watch.progress)
        staging.in_ram = is_in_ram(work)  # where the run would put them
        with _open_job(watch, arguments, staging, work) as (job, target, about, _):
            job, disks = _with_output_costs(job, arguments["outputs"], target.names, staging, local)
            return about | {"plan": _describe_plan(plan_job(job), staging, *disks) | {"files_in_ram": staging.in_ram}}


@contextmanager
def _open_job(
    watch: Watch, arguments: Arguments, staging: Staging, work: Path, choice: Path | None = None
) -> Iterator[tuple[Job, Loaded, Record, Record]]:
    """Yield the job, the target, what run.json says of them, and what a saved model remembers of the files.

    The job keeps its checkpoints under `work`. With `choice`, its settings are tuned, and kept in that file.
    """
    files, given, update = arguments["files"], arguments["settings"], None
    if unknown := given.keys() - vars(Parameters()).keys():  # only a run.json can name one
        raise InputError(f"This argda has no setting {listing(sorted(unknown))}; upgrade argda-scale.")
    check_settings(given)
    params, about = Record(vars(Parameters(**given)), work_dir=str(work)), Record()
    with ExitStack() as stack:
        if arguments["command"] == "update":
            path, remedy = arguments["source"], "fit with a smaller --max-rank"
            saved = read_model(path, lambda size: staging.require(3 * size, f"Updating {path}", remedy))
            inherited = inherited_settings(saved, path)
            target, hints = stack.enter_context(read_for_model(arguments["target"] or "", saved, files, staging))
            update = Update(saved, target.features, target.domains)
            params |= {name: value for name, value in inherited.items() if name in params and name not in given}
            source = Loaded(update.source, update.labels, None, target.labels_from)
            about["n_anchors"] = update.n_anchors
            domain = target.domains and hints.domain
        else:
            hints = Hints(**{name: value for name, value in files.items() if name != "baseline"})
            domains = read_domains(arguments["source"], arguments["target"], hints, staging)
            (source, target), domain = stack.enter_context(domains), hints.domain
        labels, known = _read_known(arguments, hints, source, target, staging, params["unknown"])
        classes, baseline = np.array(sorted({*labels.names.tolist(), *known.values()})), None
        if "baseline" in files:
            baseline = read_baseline(files["baseline"], classes, labels.names, target.names, hints, staging)
        params |= _naming_classes(params, classes)
        watch.expect_rounds(params["max_iter"])
        pa.default_memory_pool().release_unused()
        X, X_target, named = source.features, target.features, (source.domains, target.domains)
        if choice:
            encoded = make_job(params, X, labels, X_target, named_domains=named)
            X, X_target = encoded.source, encoded.target
            about["tuning"] = _tune(watch, encoded, labels, params, given, choice)
            params |= about["tuning"]["settings"]
        if update:
            job = update.job(params, labels, known or None, baseline)
        else:
            job = make_job(params, X, labels, X_target, known=known or None, named_domains=named, baseline=baseline)
        columns = job.source.encoding and describe_columns(job.source.encoding)
        settings = {name: value for name, value in params.items() if name in SETTINGS}
        about |= {
            "n_source": len(X),
            "n_target": len(X_target),
            "n_features": job.source.shape[1],
            "classes": classes.tolist(),
            "labels_from": source.labels_from,
            "columns": columns and columns | {"left_out": source.unused | columns["left_out"]},
            "genes": target.genes,
            "parts": target.names.parts,
            "n_known": len(known),
            "domains": domain and {"source": _sizes(source.domains), "target": _sizes(target.domains)},
            "settings": plain(settings | {"work_dir": given.get("work_dir")}),
        }
        read_as = {"id": hints.id, "ignore": hints.ignore, "features": hints.target_features or hints.features}
        read_as = {name: value for name, value in read_as.items() if value}
        remembered: Record = {"domain_column": domain and {"name": domain, "target": list(_sizes(target.domains))}}
        before = update.before.file_hints if update else gene_hints(source.features, target.features)
        yield job, target, about, remembered | {"file_hints": before | read_as}


def _read_known(
    arguments: Arguments, hints: Hints, source: Loaded, target: Loaded, staging: Staging, unknown: Any
) -> tuple[Coded, dict[int, Any]]:
    """The source's labels, as text if a new class is a word among numbers, and the known labels by target row."""
    labels, paths = source.labels, hints.known or []
    assert labels is not None
    # These flags describe the data, unless only the known file is of a kind that could need them.
    data = {Path(path).suffix for path in (arguments["source"], arguments["target"]) if path}
    sheet = hints.sheet if data.isdisjoint(Path(path).suffix for path in paths) else None
    classes, hints = labels.names.tolist(), replace(hints, separator=None, decimal=None, sheet=sheet)
    known = read_marked(paths, target.names, classes, source.labels_from, hints, staging)
    if not (new := sorted(set(known.values()).difference(classes))):
        return labels, known
    if strange := [label for label in new if label != str(unknown)]:
        warn(
            f"--known has labels that the source lacks, and each becomes a class: {listing(strange)}. "
            f"If one is a typing error, correct it; the source's are {listing(map(str, classes))}."
        )
    numbers = {label: class_key(label) for label in new}
    if labels.names.dtype.kind in "iu" and all(type(number) is int for number in numbers.values()):
        return labels, {row: numbers.get(label, label) for row, label in known.items()}
    return Coded(np.array(labels.texts), labels.codes), {row: str(label) for row, label in known.items()}


def _naming_classes(params: Record, classes: np.ndarray) -> Record:
    """The settings that name classes, in the classes' own type. A flag gives text, and classes may be numbers."""
    changes = Record()
    for name in ("class_prior", "class_weight"):
        if isinstance(by_name := params[name], dict):
            places = positions_in(np.array(list(by_name), object), classes)
            if unknown := [str(label) for label, place in zip(by_name, places, strict=True) if place < 0]:
                raise InputError(
                    f"--{name.replace('_', '-')} names {listing(unknown)}, but the source's classes are "
                    f"{listing(map(str, classes))}; use those."
                )
            changes[name] = dict(zip(classes[places].tolist(), by_name.values(), strict=True))
    if classes.dtype.kind in "iuf" and type(number := class_key(params["unknown"])) is int:
        changes["unknown"] = number
    return changes


def _tune(watch: Watch, job: Job, labels: Coded, params: Record, given: Record, saved: Path) -> Record:
    """Choose the settings. The choice is saved, so that a resumed run need not make it again."""
    from argda_scale.tuning import choose  # late: it loads scikit-learn

    if not saved.exists():
        plan_job(job)  # refuse a job that is too large before any work
        choice = choose(Parameters(**params), job.source, labels, job.target, given, watch.progress)
        saved.parent.mkdir(exist_ok=True)
        saved.with_suffix(".new").write_text(as_json(asdict(choice)), encoding="utf-8")
        saved.with_suffix(".new").replace(saved)
    return dict(json.loads(saved.read_text(encoding="utf-8")))


def _sizes(domains: Coded | None) -> dict[str, int]:
    """The rows of each domain. Empty for a file that lacks the column."""
    if domains is None:
        return {}
    return dict(zip(domains.texts, count_codes(domains.codes, len(domains.names)).tolist(), strict=True))


def _with_output_costs(
    job: Job, outputs: list[str], names: RowNames, staging: Staging, out: Path
) -> tuple[Job, tuple[int, int]]:
    """Add the outputs' memory and disk to the job. Also return their size, and how much is linked from scratch."""
    # The writers would load these late, and the plan must count them. Arrow loads pandas at its first conversion.
    for library in ["pandas", *["pyarrow.parquet"] * ("parquet" in outputs)]:
        import_module(library)
    layout = job.layout
    label_bytes = max(len(str(name).encode()) for name in (*job.classes, job.method.unknown))
    name_bytes = names.ids.longest if names.ids else max(map(len, names.parts), default=0)
    texts = names.count * (2 * label_bytes + name_bytes + 24) * (2 + ("parquet" in outputs))  # in result.zarr too
    arrays = 4 * names.count * (2 + layout.proba_values * ("proba" in outputs))
    arrays += 4 * layout.n * layout.components * ("embeddings" in outputs)
    job = replace(job, output_bytes=WRITING_BYTES, keeps_results=False)
    job = replace(job, embeds="embeddings" in outputs, keeps_proba="proba" in outputs)
    if "report" in outputs:
        rendering = max(WRITING_BYTES, REPORT_BYTES + CLASS_BYTES * len(job.classes))
        job = with_memory_for_digest(replace(job, output_bytes=rendering))
    folder, work = existing_parent(out), existing_parent(Path(job.resources.work_dir or out))
    same_disk = folder.stat().st_dev == work.stat().st_dev
    linked = arrays * (same_disk and len(job.classes) <= DENSE_CLASSES)
    # The plan knows only the work folder's disk, so another is checked here.
    if not same_disk and texts + arrays > (free := shutil.disk_usage(folder).free):
        raise BudgetError(
            f"The result needs {format_size(texts + arrays)} of disk in {out}, and {format_size(free)} is free; "
            "free some, or write less with --outputs."
        )
    written = texts + arrays - linked
    memory = job.output_bytes + staging.size * staging.in_ram + written * is_in_ram(out)  # files on tmpfs are memory
    return replace(job, output_bytes=memory, output_disk=written * same_disk), (texts + arrays, linked)


def _describe_plan(plan: Plan, staging: Staging, output_disk: int, linked: int) -> Record:
    """The fit's plan, with what reading the files took. The tables that become outputs do not count as scratch."""
    peaks = {"peak": max(plan.peak, staging.peak), "smallest": max(plan.smallest, staging.peak)}
    disk = {"scratch": max(0, plan.scratch - linked), "input_copies": staging.size, "output_disk": output_disk}
    return asdict(plan) | peaks | disk


def _write_outputs(watch: Watch, folder: Path, job: Job, fit: Fit, target: Loaded, run: Record) -> Record:
    """Write the labels, the arrays and the report, and return the record with the fit's figures."""
    saved, names, outputs, answers = fit.saved, target.names, run["outputs"], fit.answers
    label, baseline = Coded(saved.answers, answers), Coded(saved.classes, fit.baseline_labels)
    columns = {"confidence": fit.confidence, "novelty": fit.novelty, "baseline": baseline}
    watch.progress(f"writing {RESULT}", None, 0, 1)
    writer = ResultWriter(folder / RESULT, saved.classes, fit.map)
    writer.vectors({"labels": label} | columns | ({"known": fit.domains.known} if run["n_known"] else {}))
    if "embeddings" in outputs and len(fit.core.target_rows) < len(answers):
        writer.vectors({"core": fit.core.target_rows})
    writer.row_names(names)
    for name in ["proba"] * ("proba" in outputs) + ["source_embedding", "target_embedding"] * ("embeddings" in outputs):
        writer.matrix(name, getattr(fit, name), watch.progress)
    for name in {"labels.csv", "labels.parquet"}.intersection(run["written"]):
        watch.progress(f"writing {name}", None, 0, 1)
        write_labels(folder / name, names, {"label": label} | columns, fit.map)
    if scorer := (Scorer(target.labels, saved, fit.domains.known) if target.labels else None):
        scorer.add(0, answers, fit.baseline_labels, fit.proba)
    run = run | {"seed": job.method.random_state} | in_shell(saved.assessment or {}, run["out"])
    run |= describe_fit(fit, scorer)
    if "report" in outputs:
        watch.progress(f"writing {REPORT}", None, 0, 1)
        release_freed_memory()
        digest = digest_of(job, fit, watch, run, names, scorer)
        assert digest is not None
        Report(digest).save(folder / REPORT)
    return run
