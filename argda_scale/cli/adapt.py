"""`argda adapt` and `argda tune`: read two files, fit, and publish the result."""

import hashlib
import json
import os
import time
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from argda_scale import __version__
from argda_scale.blocks.machine import peak_bytes, release_freed_memory
from argda_scale.cli.folders import RUN, RunFolders, run_folders
from argda_scale.cli.record import FORMAT, VERSION, as_json, plain
from argda_scale.cli.request import Request
from argda_scale.cli.terminal import Terminal

if TYPE_CHECKING:
    from argda_scale.cli.job import Job
    from argda_scale.engine.results import Fit

_FILES = {"labels": ["result.zarr", "labels.csv"], "model": ["model.zarr"], "report": ["report.html"]}


def _written(request: Request) -> list[str]:
    return [*(name for output in request.outputs for name in _FILES.get(output, [])), RUN]


def _absolute_hints(request: Request) -> dict[str, Any]:
    """The file flags that were given, with files of labels named so that any folder can repeat the run."""
    hints = {name: value for name, value in asdict(request.hints).items() if value is not None}
    for name in {"labels", "target_labels"} & hints.keys():
        if Path(hints[name]).suffix and os.path.exists(hints[name]):
            hints[name] = os.path.abspath(hints[name])
    return hints


def _signature(request: Request) -> str:
    """The same for the same command on files that have not changed."""
    hints = _absolute_hints(request)
    digest = hashlib.sha256(as_json(asdict(request)).encode())
    for name in (request.source, request.target, hints.get("labels", ""), hints.get("target_labels", "")):
        if name and os.path.exists(name):
            files = sorted(Path(name).rglob("*")) if os.path.isdir(name) else [Path(name)]
            stats = (file.stat() for file in files if file.is_file())
            digest.update(repr([(stat.st_size, stat.st_mtime_ns) for stat in stats]).encode())
    return digest.hexdigest()[:16]


def adapt(terminal: Terminal, request: Request, out: Path, overwrite: bool) -> dict[str, Any]:
    """Return the record of the finished run."""
    started = time.monotonic()
    signature = _signature(request)
    with run_folders(out, request.settings.get("work_dir")) as folders:
        if folders.finish_publishing():  # an earlier run was killed after its result was complete
            folders.clear(keep_fit=False)
            if (run := folders.finished()) and run["signature"] == signature:
                return run
        folders.check_free(_written(request), overwrite)
        terminal.next_step = "repeat the command, which resumes"
        terminal.progress("starting", None, 0, 1)
        _fit_and_publish(terminal, request, folders, signature, started)
        run = folders.finished()
    assert run is not None
    return run


def _fit_and_publish(terminal: Terminal, request: Request, folders: RunFolders, signature: str, started: float) -> None:
    # Imported only now, so that a busy or finished folder is refused at once.
    from argda_scale.cli.job import budget_of, open_job
    from argda_scale.engine.fitting import run_job
    from argda_scale.files.staging import Staging

    folders.clear(keep_fit=True)
    folders.inputs.mkdir()
    staging = Staging(folders.inputs, budget_of(request.settings), terminal.progress)
    with open_job(terminal, request, folders.out, staging, folders.fit) as job:
        run = {
            "format": FORMAT,
            "format_version": VERSION,
            "argda_version": __version__,
            "command": request.command,
            "signature": signature,
            "source": os.path.abspath(request.source),
            "target": os.path.abspath(request.target),
            "files": _absolute_hints(request),
            "outputs": request.outputs,
            "written": _written(request),
            **job.describe(),
        }
        if request.command == "tune":
            run["tuning"] = _tune(terminal, job, folders.fit / f"choice-{signature}.json")

        with run_job(job.for_engine(), terminal.progress) as fit:
            folders.new.mkdir()
            record = _write_outputs(terminal, job, fit, folders.new, run)
            record |= {"warnings": terminal.warnings, "seconds": time.monotonic() - started, "peak_bytes": peak_bytes()}
            (folders.new / RUN).write_text(as_json(record), encoding="utf-8")
            folders.check_free(_written(request), overwrite=True)  # the user may have saved a file meanwhile
            folders.publish()


def _tune(terminal: Terminal, job: "Job", saved: Path) -> dict[str, Any]:
    """Choose the settings and set them. The choice is kept, so that a resumed run need not make it again."""
    from argda_scale.engine.fitting import plan_job
    from argda_scale.tuning import choose

    if not saved.exists():
        plan_job(job.for_engine())  # refuse a job that is too large before any work
        choice = asdict(choose(job.model, *job.data(), progress=terminal.progress))
        saved.parent.mkdir(exist_ok=True)
        saved.with_suffix(".new").write_text(as_json(choice), encoding="utf-8")
        saved.with_suffix(".new").replace(saved)
    choice = json.loads(saved.read_text(encoding="utf-8"))
    terminal.forecast.last_round = job.model.set_params(**choice["settings"]).max_iter
    return choice


def _write_outputs(terminal: Terminal, job: "Job", fit: "Fit", folder: Path, run: dict[str, Any]) -> dict[str, Any]:
    """Write all but run.json, and return its content so far."""
    from argda_scale.cli.outputs import LabelWriter, write_result
    from argda_scale.cli.scoring import Scorer
    from argda_scale.model.storage import write_model

    model, outputs = job.model, job.request.outputs
    settings = {name: value for name, value in model.get_params().items() if name not in ("callback", "verbose")}
    run = run | {"settings": plain(settings | {"work_dir": job.request.settings.get("work_dir")})}
    write_result(folder / "result.zarr", fit, job.labels.classes, outputs, terminal.progress)
    terminal.progress("writing labels.csv", None, 0, 1)
    with open(folder / "labels.csv", "wb") as file:
        LabelWriter(file, job.labels.classes, job.target.ids).write(fit.labels, fit.confidence)
    scorer = Scorer(job.target.labels, job.labels.classes) if job.target.labels else None
    if scorer:
        scorer.add(0, fit.labels)
        run |= scorer.describe()
    if "model" in outputs:
        write_model(folder / "model.zarr", fit.saved)
    if "report" in outputs:
        from argda_scale.report import write_report

        terminal.progress("writing report.html", None, 0, 1)
        release_freed_memory()
        truth = scorer.true_values() if scorer else None
        write_report(
            folder / "report.html",
            fit,
            classes=job.labels.classes,
            run=run,
            warnings=terminal.warnings,
            true_labels=truth,
        )
    return run | {
        "variance_kept": fit.saved.variance_kept,
        "history": fit.history,
        "stages": fit.stages,
        "resumed_from": fit.resumed_from,
        "plan": job.describe_plan(fit.plan),
    }
