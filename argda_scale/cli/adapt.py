"""Adapt, tune or update: read the files, fit, and publish the result. Or only plan that."""

import hashlib
import json
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from argda_scale import __version__
from argda_scale.cli.folders import RunFolders, local_out, run_folders
from argda_scale.cli.request import Request, budget_of
from argda_scale.execution.machine import existing_parent, is_in_ram
from argda_scale.io import urls
from argda_scale.io.record import FORMAT, MODEL, RESULT, RUN, VERSION, as_json
from argda_scale.report.progress import Watch

if TYPE_CHECKING:
    from argda_scale.cli.assignment import Assignment
    from argda_scale.io.staging import Staging

Record = dict[str, Any]
Fitter = Callable[["Staging", RunFolders, Record], AbstractContextManager[Record]]

_FILES = {"labels": [RESULT, "labels.csv"], "parquet": ["labels.parquet"], "model": [MODEL], "report": ["report.html"]}


def _opening(request: Request) -> Record:
    """The part of the record that is known before any file is read."""
    # The same for the same command on files that have not changed.
    stamps = [list(urls.files_under(path).values()) for path in request.inputs()]
    signature = hashlib.sha256(as_json(asdict(request) | {"stamps": stamps}).encode()).hexdigest()[:16]
    return {
        "format": FORMAT,
        "format_version": VERSION,
        "argda_version": __version__,
        "command": request.command,
        "signature": signature,
        "source": urls.absolute(request.source),
        "target": request.target and urls.absolute(request.target),
        "files": request.absolute_hints(),
        "outputs": request.outputs,
        "written": [*(name for output in request.outputs for name in _FILES.get(output, [])), RUN],
    }


def run_adapt(watch: Watch, request: Request, out: urls.Place, overwrite: bool) -> Record:
    """Return the record of the finished run."""
    return run_in_folder(watch, request, out, overwrite, partial(_fit_and_write, watch, request))


def run_in_folder(watch: Watch, request: Request, out: urls.Place, overwrite: bool, fit_and_write: Fitter) -> Record:
    """Lock OUT, fit, and publish. `fit_and_write` fills `folders.new`, and holds its checkpoints while it yields."""
    opening: Record = _opening(request) | {"out": urls.locate(out)}
    with run_folders(out, request.settings.get("work_dir"), request.inputs()) as folders:
        if folders.finish_publishing():  # an earlier run was killed after its result was complete
            folders.clear(keep_fit=False)
            folders.forget_publishing()
            if (run := folders.finished()) and run["signature"] == opening["signature"]:
                return run
        folders.check_free(opening["written"], overwrite)
        folders.check_writable()
        watch.progress("starting", None, 0, 1)
        # Imported only now, so that a busy or finished folder is refused at once.
        from argda_scale.io.staging import Staging

        folders.clear(keep_fit=True)
        folders.inputs.mkdir(exist_ok=True)
        folders.new.mkdir()
        staging = Staging(folders.inputs, budget_of(request.settings), watch.progress)
        with fit_and_write(staging, folders, opening) as record:
            return folders.publish(record | watch.describe(), overwrite)


@contextmanager
def _fit_and_write(
    watch: Watch, request: Request, staging: "Staging", folders: RunFolders, opening: Record
) -> Iterator[Record]:
    from argda_scale.cli.assignment import open_assignment
    from argda_scale.cli.outputs import write_outputs
    from argda_scale.cli.update import open_update
    from argda_scale.pipeline import run_job

    opener = open_update if request.command == "update" else open_assignment
    with opener(watch, request, folders.local, staging, folders.fit) as assignment:
        run = opening | assignment.describe()
        if request.command == "tune":
            run["tuning"] = _tune(watch, assignment, folders.fit / f"choice-{run['signature']}.json")
        with run_job(job := assignment.job(), watch.progress) as fit:
            yield write_outputs(watch, assignment, job, fit, folders.new, run)


def _tune(watch: Watch, assignment: "Assignment", saved: Path) -> dict[str, Any]:
    """Choose the settings and set them. The choice is kept, so that a resumed run need not make it again."""
    from argda_scale.pipeline import plan_job
    from argda_scale.tuning import choose

    if not saved.exists():
        plan_job(assignment.job())  # refuse a job that is too large before any work
        choice = asdict(choose(assignment.parameters, *assignment.data(), assignment.request.settings, watch.progress))
        saved.parent.mkdir(exist_ok=True)
        saved.with_suffix(".new").write_text(as_json(choice), encoding="utf-8")
        saved.with_suffix(".new").replace(saved)
    choice = json.loads(saved.read_text(encoding="utf-8"))
    vars(assignment.parameters).update(choice["settings"])
    return choice


def run_plan(watch: Watch, request: Request, out: str) -> dict[str, Any]:
    """A file that must be read in sequence is read to learn its shape, and its copy is removed again."""
    from argda_scale.cli.assignment import open_assignment
    from argda_scale.io.staging import Staging
    from argda_scale.pipeline import plan_job

    work_dir = request.settings.get("work_dir")
    work, local = Path(work_dir or local_out(out, None)), local_out(out, work_dir)
    with tempfile.TemporaryDirectory(prefix="argda-plan-", dir=work_dir and existing_parent(work)) as copies:
        staging = Staging(Path(copies), budget_of(request.settings), watch.progress)
        staging.in_ram = is_in_ram(work)  # where the run would put them
        with open_assignment(watch, request, local, staging, work) as assignment:
            plan = assignment.describe_plan(plan_job(assignment.job())) | {"files_in_ram": staging.in_ram}
            return assignment.describe() | {"settings": assignment.describe_settings(), "plan": plan}
