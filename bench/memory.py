"""Hold large jobs to their budgets: `python -m bench.memory DATA [TASK ...]`.

Each task runs the command line on Zarr input in a new process that compiles its kernels anew.
"""

import argparse
import json
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from argda_scale.execution.machine import parse_size
from bench import tasks
from bench.families import chosen
from bench.folder import if_present, nothing_to_score
from bench.process import argda, labels_in

NO_BUDGET = "20GB"


@dataclass(frozen=True)
class Task:
    budget: str
    shape: tuple[int, int, int] | None = None  # rows, features and classes, if generated
    compare: bool = False  # with a run that has no budget
    flags: tuple[str, ...] = ()


TASKS = {
    "headline": Task("600MB", compare=True),
    "dsads": Task("1GB", compare=True),
    "2m-512": Task("1GB", (2_000_000, 512, 10), compare=True),
    "200-classes": Task("1GB", (500_000, 768, 200)),
    "10m-64": Task("800MB", (10_000_000, 64, 10)),
    "kernel": Task("700MB", (100_000, 64, 10), flags=("--kernel", "rbf")),
    "wide": Task("800MB", (10_000, 8_192, 10)),
    "1000-classes": Task("1GB", (20_000, 64, 1_000)),
    "20-classes": Task("2GB", (1_000_000, 64, 20)),
    "20000-classes": Task("2GB", (1_000_000, 64, 20_000)),
    "30m-16": Task("600MB", (30_000_000, 16, 10)),
    "100m-8": Task("1GB", (100_000_000, 8, 3)),
}


def measure(name: str, data: Path, folder: Path) -> dict:
    task = TASKS[name]
    files = tasks.generated_as_zarr(folder, *task.shape) if task.shape else tasks.real_as_zarr(folder, data, name)
    flags = task.flags
    run = argda("adapt", *files, "-o", folder / "tight", "--memory", task.budget, *flags, first_run=True)
    plan = run.record["plan"]
    result = {
        "task": name,
        "budget": task.budget,
        "kept": run.kept_its_promise(parse_size(task.budget)),
        "peak": run.peak,
        "predicted": plan["peak"],
        "seconds": run.seconds,
        "accuracy": run.record["accuracy"],
        "unadapted": tasks.unadapted_accuracy(*files),
        **{key: run.record[key] for key in ("plan", "stages", "history")},
    }
    if task.compare:
        free = argda("adapt", *files, "-o", folder / "free", "--memory", NO_BUDGET, *flags, first_run=True)
        same = bool((labels_in(folder / "free") == labels_in(folder / "tight")).all())
        result["no_budget"] = {"peak": free.peak, "predicted": free.record["plan"]["peak"], "seconds": free.seconds}
        result |= {"same_labels": same, "kept": result["kept"] and same}
    return result


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of real benchmarks")
    parser.add_argument("tasks", nargs="*", metavar="TASK", help=f"of {', '.join(TASKS)}; all if none is named")
    parser.add_argument("--folder", help="for up to 30 GB of files, if the temporary folder is small or in RAM")
    options, kept = parser.parse_args(), []
    for name in chosen(TASKS, options.tasks):
        with if_present(), tempfile.TemporaryDirectory(dir=options.folder) as folder:
            result = measure(name, options.data, Path(folder))
            print(json.dumps(result), flush=True)
            kept.append(result["kept"])
    if not kept:
        raise nothing_to_score(options.data)
    return 0 if all(kept) else 1


if __name__ == "__main__":
    sys.exit(main())
