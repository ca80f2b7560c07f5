"""Adapt, or tune and adapt: read the files, fit, and publish the result."""

import hashlib
import json
import os
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from argda_scale import __version__
from argda_scale.report.watch import Watch
from argda_scale.run.folders import RunFolders, run_folders
from argda_scale.run.record import FORMAT, RUN, VERSION, as_json
from argda_scale.run.request import Request

if TYPE_CHECKING:
    from argda_scale.run.assignment import Assignment

_FILES = {
    "labels": ["result.zarr", "labels.csv"],
    "parquet": ["labels.parquet"],
    "model": ["model.zarr"],
    "report": ["report.html"],
}


def _written(request: Request) -> list[str]:
    return [*(name for output in request.outputs for name in _FILES.get(output, [])), RUN]


def _signature(request: Request) -> str:
    """The same for the same command on files that have not changed."""
    digest = hashlib.sha256(as_json(asdict(request)).encode())
    for path in request.inputs():
        files = sorted(path.rglob("*")) if path.is_dir() else [path]
        stats = (file.stat() for file in files if file.is_file())
        digest.update(repr([(stat.st_size, stat.st_mtime_ns) for stat in stats]).encode())
    return digest.hexdigest()[:16]


def run_adapt(watch: Watch, request: Request, out: Path, overwrite: bool) -> dict[str, Any]:
    """Return the record of the finished run."""
    signature = _signature(request)
    with run_folders(out, request.settings.get("work_dir"), request.inputs()) as folders:
        if folders.finish_publishing():  # an earlier run was killed after its result was complete
            folders.clear(keep_fit=False)
            if (run := folders.finished()) and run["signature"] == signature:
                return run
        folders.check_free(_written(request), overwrite)
        watch.progress("starting", None, 0, 1)
        _fit_and_publish(watch, request, folders, signature)
        run = folders.finished()
    assert run is not None
    return run


def _fit_and_publish(watch: Watch, request: Request, folders: RunFolders, signature: str) -> None:
    # Imported only now, so that a busy or finished folder is refused at once.
    from argda_scale.engine.fitting import run_job
    from argda_scale.files.staging import Staging
    from argda_scale.run.assignment import open_assignment
    from argda_scale.run.outputs import write_outputs
    from argda_scale.run.settings import budget_of

    folders.clear(keep_fit=True)
    folders.inputs.mkdir(exist_ok=True)
    staging = Staging(folders.inputs, budget_of(request.settings), watch.progress)
    with open_assignment(watch, request, folders.out, staging, folders.fit) as assignment:
        run = {
            "format": FORMAT,
            "format_version": VERSION,
            "argda_version": __version__,
            "command": request.command,
            "signature": signature,
            "source": os.path.abspath(request.source),
            "target": request.target and os.path.abspath(request.target),
            "files": request.absolute_hints(),
            "outputs": request.outputs,
            "written": _written(request),
            **assignment.describe(),
        }
        if request.command == "tune":
            run["tuning"] = _tune(watch, assignment, folders.fit / f"choice-{signature}.json")

        with run_job(job := assignment.job(), watch.progress) as fit:
            folders.new.mkdir()
            record = write_outputs(watch, assignment, job, fit, folders.new, run)
            record |= watch.describe()
            (folders.new / RUN).write_text(as_json(record), encoding="utf-8")
            folders.check_free(_written(request), overwrite=True)  # the user may have saved a file meanwhile
            folders.publish()


def _tune(watch: Watch, assignment: "Assignment", saved: Path) -> dict[str, Any]:
    """Choose the settings and set them. The choice is kept, so that a resumed run need not make it again."""
    from argda_scale.engine.fitting import plan_job
    from argda_scale.tuning import choose

    if not saved.exists():
        plan_job(assignment.job())  # refuse a job that is too large before any work
        choice = asdict(choose(assignment.model, *assignment.data(), progress=watch.progress))
        saved.parent.mkdir(exist_ok=True)
        saved.with_suffix(".new").write_text(as_json(choice), encoding="utf-8")
        saved.with_suffix(".new").replace(saved)
    choice = json.loads(saved.read_text(encoding="utf-8"))
    watch.expect_rounds(assignment.model.set_params(**choice["settings"]).max_iter)
    return choice
