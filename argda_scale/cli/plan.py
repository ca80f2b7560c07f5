"""`argda plan`: what a run would take."""

import math
import tempfile
from pathlib import Path

from argda_scale.blocks.machine import existing_parent, format_size, is_in_ram
from argda_scale.cli.job import budget_of, open_job
from argda_scale.cli.record import plain
from argda_scale.cli.request import Request
from argda_scale.cli.summary import describe_data
from argda_scale.cli.terminal import Terminal, format_duration
from argda_scale.engine.fitting import plan_job
from argda_scale.files.staging import Staging


def print_plan(terminal: Terminal, request: Request, out: Path) -> None:
    """A file that must be read in sequence is read to learn its shape, and its copy is removed again."""
    work_dir = request.settings.get("work_dir")
    work = Path(work_dir or out)
    with tempfile.TemporaryDirectory(prefix="argda-plan-", dir=work_dir and existing_parent(work)) as copies:
        staging = Staging(Path(copies), budget_of(request.settings), terminal.progress)
        staging.in_ram = is_in_ram(work)  # where the run would put them
        with open_job(terminal, request, out, staging, work) as job:
            plan = job.describe_plan(plan_job(job.for_engine()))
            settings = plain(job.model.get_params() | {"work_dir": work_dir})
            record = job.describe() | {"settings": settings, "plan": plan}
    disk = f"{format_size(plan['scratch'])} of scratch, {format_size(plan['input_copies'])} of input copies, "
    disk += f"{format_size(plan['output_disk'])} of output" + (" (in RAM, and counted)" if staging.in_ram else "")
    lines = [
        ("budget", format_size(plan["budget"])),
        ("predicted peak", format_size(plan["peak"])),
        ("smallest budget", format_size(math.ceil(plan["smallest"] / 1e7) * 1e7)),
        ("in memory", ", ".join(plan["resident"]) or "none of the large arrays"),
        ("on disk", ", ".join(plan["spilled"]) or "none of the large arrays"),
        ("disk", disk),
        (
            "blocks",
            f"tiles of {plan['tile_rows']:,} rows, {plan['span']:,} held by a task, {plan['threads']} thread(s)",
        ),
        ("time", f"roughly {format_duration(plan['seconds'])}"),
    ]
    terminal.conclude(record, describe_data(record) + lines)
