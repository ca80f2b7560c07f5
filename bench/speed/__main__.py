"""The speed benchmarks: `python -m bench.speed DATA [SUITE ...] [--quick]`. Needs the `peers` extra.

Each trial runs in its own process, with the same threads, and is ended if it passes the cap on time or memory.
Results go to a JSON file, in which a suite that is run again replaces its earlier trials.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from argda_scale.blocks.machine import parse_size
from bench.process import benchmark_environment
from bench.speed import summary, sweeps
from bench.speed.suites import suites

_THREAD_SETTINGS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS")


def checked_out(commit: str, scratch: str) -> Path:
    """An earlier commit's files, whose own bench/ then runs its trials."""
    if not (folder := Path(scratch, commit)).exists():
        subprocess.run(["git", "archive", "-o", f"{folder}.zip", commit], check=True)
        shutil.unpack_archive(f"{folder}.zip", folder)
    return folder


def run_trial(trial: dict, seconds: float, memory: int) -> dict:
    home = checked_out(trial["commit"], trial["scratch"]) if "commit" in trial else None
    environment = benchmark_environment() | dict.fromkeys(_THREAD_SETTINGS, str(trial["threads"]))
    command, started = [sys.executable, "-m", "bench.speed.trial", json.dumps(trial)], time.monotonic()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with psutil.Popen(command, cwd=home, env=environment, **pipes) as process:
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
    parser.add_argument("--out", type=Path, default=Path("out/speed"), help="for results.json and the plots")
    parser.add_argument("--seconds", type=float, default=1_200, help="cap on a trial, with its warm-up and repeats")
    parser.add_argument("--exact-seconds", type=float, default=90, help="cap on exact search in the graph suite")
    parser.add_argument("--memory", default="14GB", help="cap on a trial")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    path, planned = options.out / "results.json", suites(options.quick)
    results = json.loads(path.read_text()) if path.exists() else {}
    with tempfile.TemporaryDirectory() as scratch:
        for suite in options.suites or planned:
            results[suite] = []
            for trial in planned[suite]:
                cap = options.exact_seconds if trial["contender"] == "scikit-learn exact" else options.seconds
                paths = {"folder": str(Path(options.data).resolve()), "scratch": scratch}
                results[suite].append(trial | run_trial(trial | paths, cap, parse_size(options.memory)))
                print(summary.line(results[suite][-1]), flush=True)
                path.write_text(json.dumps(results, indent=1))
    print("\n".join(summary.ratios(results)))
    sweeps.plot(results, options.out / "scaling.png")
    return int(any("failed" in trial for trials in results.values() for trial in trials))


if __name__ == "__main__":
    sys.exit(main())
