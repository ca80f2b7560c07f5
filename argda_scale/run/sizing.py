"""What a run would take, without fitting."""

import tempfile
from pathlib import Path
from typing import Any

from argda_scale.blocks.machine import existing_parent, is_in_ram
from argda_scale.engine.fitting import plan_job
from argda_scale.files.staging import Staging
from argda_scale.report.watch import Watch
from argda_scale.run.assignment import open_assignment
from argda_scale.run.folders import local_out
from argda_scale.run.request import Request
from argda_scale.run.settings import budget_of


def run_plan(watch: Watch, request: Request, out: str) -> dict[str, Any]:
    """A file that must be read in sequence is read to learn its shape, and its copy is removed again."""
    work_dir = request.settings.get("work_dir")
    work, local = Path(work_dir or local_out(out, None)), local_out(out, work_dir)
    with tempfile.TemporaryDirectory(prefix="argda-plan-", dir=work_dir and existing_parent(work)) as copies:
        staging = Staging(Path(copies), budget_of(request.settings), watch.progress)
        staging.in_ram = is_in_ram(work)  # where the run would put them
        with open_assignment(watch, request, local, staging, work) as assignment:
            plan = assignment.describe_plan(plan_job(assignment.job())) | {"files_in_ram": staging.in_ram}
            return assignment.describe() | {"settings": assignment.describe_settings(), "plan": plan}
