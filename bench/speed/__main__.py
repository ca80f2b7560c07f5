"""The speed benchmarks: `python -m bench.speed DATA [SUITE ...] [--quick]`. Needs the `peers` extra.

Each trial runs in its own process, with the same threads, and is ended if it passes the cap on time or memory.
Results go to a JSON file, in which a suite that is run again replaces its earlier trials.
Scaling in rows and threads is measured by `bench.speed.scaling`.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil

from argda_scale.execution.machine import parse_size
from bench.families import chosen
from bench.folder import data_file, if_present, nothing_to_score
from bench.process import benchmark_environment
from bench.speed import summary
from bench.speed.suites import suites
from bench.tasks import REAL


def has_data(folder: str, trial: dict) -> bool:
    with if_present():
        for stem in REAL.get(trial["data"].get("name"), ()):
            data_file(folder, f"{stem}.npz")
        return True
    return False


def run_trial(trial: dict, seconds: float, memory: int) -> dict:
    command, started = [sys.executable, "-m", "bench.speed.trial", json.dumps(trial)], time.monotonic()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with psutil.Popen(command, env=benchmark_environment(trial["threads"]), **pipes) as process:
        while True:
            with suppress(subprocess.TimeoutExpired):
                output, errors = process.communicate(timeout=0.1)
                break
            over_time = time.monotonic() - started > seconds
            if over_time or process.memory_info().rss > memory:
                for each in (*process.children(recursive=True), process):
                    each.kill()
                return {"capped": f"over {seconds:.0f} s" if over_time else f"over {memory / 1e9:.0f} GB"}
    if process.returncode:
        failure = f"exit code {process.returncode}\n{errors[-2000:]}"
        return {"capped": "out of memory"} if "MemoryError" in errors else {"failed": failure}
    return json.loads(output.splitlines()[-1])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="the folder of real benchmarks")
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"of {', '.join(suites(True))}; all if none")
    parser.add_argument("--quick", action="store_true", help="small data, once each")
    parser.add_argument("--out", type=Path, default=Path("out/speed"), help="for results.json")
    parser.add_argument("--seconds", type=float, default=1_200, help="cap on a trial, with its warm-up and repeats")
    parser.add_argument("--exact-seconds", type=float, default=90, help="cap on exact search in the graph suite")
    parser.add_argument("--memory", default="14GB", help="cap on a trial")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    path, planned = options.out / "results.json", suites(options.quick)
    results = json.loads(path.read_text()) if path.exists() else {}
    with tempfile.TemporaryDirectory() as scratch:
        paths = {"folder": options.data, "scratch": scratch}
        for suite in chosen(planned, options.suites):
            done = []
            for trial in filter(partial(has_data, options.data), planned[suite]):
                cap = options.exact_seconds if trial["contender"] == "scikit-learn exact" else options.seconds
                done.append(trial | run_trial(trial | paths, cap, parse_size(options.memory)))
                print(summary.line(done[-1]), flush=True)
                results[suite] = done
                path.write_text(json.dumps(results, indent=1))
    if not results:
        raise nothing_to_score(options.data)
    print("\n".join(summary.ratios(results)))
    return int(any("failed" in trial for trials in results.values() for trial in trials))


if __name__ == "__main__":
    sys.exit(main())
