"""Scaling in rows and threads, by `argda scale`, and its forecast beside the whole job's time.

python -m bench.speed.scaling DATA [TASK ...] [--out FOLDER]

The tasks are those of `bench.memory`. Each leaves the command's table and page, and the first plot as scaling.svg.
The exit code is 1 if a forecast is over 30% off.
"""

import argparse
import base64
import json
import re
import sys
import tempfile
from pathlib import Path

from bench import tasks
from bench.families import chosen
from bench.folder import if_present, nothing_to_score
from bench.memory import TASKS
from bench.process import argda

TOLERANCE = 0.3


def measure(name: str, data: Path, folder: Path, out: Path) -> dict:
    task = TASKS[name]
    files = tasks.generated_as_zarr(folder, *task.shape) if task.shape else tasks.real_as_zarr(folder, data, name)
    flags = ("--memory", task.budget, *task.flags)
    study = argda("scale", *files, "-o", out, "--overwrite", *flags).record
    plot = re.search(r"base64,([^\"]+)", (out / "scaling.html").read_text(encoding="utf-8"))[1]
    (out / "scaling.svg").write_bytes(base64.b64decode(plot))
    # The second run has its kernels compiled, as the study's runs had.
    for _ in range(2):
        whole = argda("adapt", *files, "-o", folder / "whole", "--overwrite", *flags)
    largest = [run for run in study["runs"] if run["share"] == study["runs"][-1]["share"]]
    return {
        "task": name,
        "seconds": whole.seconds,
        "error": study["forecast_seconds"] / whole.seconds - 1,
        **{key: study[key] for key in ("forecast_seconds", "forecast", "exponent", "threads", "peak_bytes")},
        "speed_up": largest[0]["seconds"] / largest[-1]["seconds"],
        "stages": {stage["stage"]: stage["seconds"] for stage in whole.record["stages"]},
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of real benchmarks")
    parser.add_argument("tasks", nargs="*", metavar="TASK", help=f"of {', '.join(TASKS)}; dsads and 10m-64 if none")
    parser.add_argument("--out", type=Path, default=Path("out/scaling"))
    parser.add_argument("--folder", help="for the input files, if the temporary folder is small or in RAM")
    options, errors = parser.parse_args(), []
    for name in chosen(TASKS, options.tasks or ["dsads", "10m-64"]):
        with if_present(), tempfile.TemporaryDirectory(dir=options.folder) as folder:
            result = measure(name, options.data, Path(folder), options.out / name)
            print(json.dumps(result), flush=True)
            errors.append(abs(result["error"]))
    if not errors:
        raise nothing_to_score(options.data)
    return int(max(errors) > TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
