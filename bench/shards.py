"""What large jobs cost, in several checkouts side by side: `python -m bench.shards DATA PART [CHECKOUT ...]`.

time     `argda adapt` with its default outputs: seconds, peak, scratch, and full passes over the input
cluster  8 times the rows on 8 times the workers, on a dask.distributed cluster of processes on loopback
orders   the accuracy on DSADS, with its rows as recorded, sorted by class and shuffled
plan     the plan for a billion rows of 256 columns, in this checkout

A machine has fewer cores than such a cluster has processes. So `cluster` samples each process's processor time every
second, and adds up the busiest one's: about the time that the job would take with a core for each.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path

import psutil

from argda_scale.execution.machine import format_size
from bench import tasks
from bench.process import Run, benchmark_environment, command, measure, python

JOBS = {  # the files of each, from a folder
    "noisy": lambda folder: tasks.noisy_as_zarr(folder, 1_000_000, 4_000_000),
    "10m-64": lambda folder: tasks.generated_as_zarr(folder, 10_000_000, 64, 10),
}
_COUNT_READS = """
import atexit, os, zarr.storage
get, sizes = zarr.storage.LocalStore.get, []
async def counted(store, key, *arguments, **options):
    found = await get(store, key, *arguments, **options)
    sizes.append(len(found) if found is not None and "X/c" in f"{store.root}/{key}" else 0)
    return found
zarr.storage.LocalStore.get = counted
atexit.register(lambda: open(os.environ["READ_BYTES"], "w").write(str(sum(sizes))))
"""
_CLUSTER = """
import sys
from bench.failures import loopback_cluster
if __name__ == "__main__":
    with loopback_cluster(int(sys.argv[1])) as cluster:
        print(cluster.scheduler_address, flush=True)
        sys.stdin.read()
"""
_ORDER = """
import json, sys, warnings
from pathlib import Path
import numpy as np
from argda_scale import ARGDA
from bench.tasks import real
warnings.simplefilter("ignore")
orders = {"recorded": lambda y: np.arange(len(y)), "sorted": lambda y: np.argsort(y, kind="stable")}
orders["shuffled"] = lambda y: np.random.default_rng(0).permutation(len(y))
arrays = [(X, y, orders[sys.argv[2]](y)) for X, y in real(Path(sys.argv[1]), "dsads")]
(X, y), (target, truth) = ((X[rows], y[rows]) for X, y, rows in arrays)
print(json.dumps({"accuracy": np.mean(ARGDA().fit(X, y, target).target_labels_ == truth)}))
"""
_PLAN = """
import dataclasses, json, sys
import dask.array as da, zarr
from argda_scale import ARGDA, pipeline
from argda_scale.preprocessing.inputs import make_job
X = zarr.create_array({}, shape=(5 * 10**8, 256), chunks=(2**13, 256), dtype="f4")  # a plan reads no row
y = da.arange(5 * 10**8, chunks=2**20) % int(sys.argv[1])
pipeline.shutil.disk_usage = lambda _: type("Disk", (), {"free": 10**15})  # for the results, which no small disk holds
job = make_job(ARGDA(memory=sys.argv[2]).get_params(), X, y, X)
print(json.dumps(dataclasses.asdict(pipeline.plan_job(job))))
"""


def run_in(checkout: Path, words: list[str], **settings: str) -> Run:
    return measure(words, cwd=checkout, settings={"PYTHONPATH": str(checkout), **settings})


@contextmanager
def sampled(read: Callable[[], object], seconds: float) -> Iterator[list]:
    """Gives a list, to which a thread adds what `read` returns until the block ends."""
    found, done = [read()], threading.Event()

    def sample() -> None:
        while not done.wait(seconds):
            found.append(read())
        found.append(read())

    (thread := threading.Thread(target=sample)).start()
    try:
        yield found
    finally:
        done.set()
        thread.join()


def disk_bytes(folder: Path) -> int:
    """A file with several names counts once."""
    sizes = {}
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                status = os.stat(Path(parent, name))
                sizes[status.st_ino] = status.st_size
    return sum(sizes.values())


def time_jobs(options: argparse.Namespace, folder: Path) -> None:
    print("| job | checkout | time | peak | accuracy | scratch, bytes a row | passes |\n" + "|---" * 7 + "|")
    for name in options.jobs:
        with tempfile.TemporaryDirectory(dir=folder) as inputs:
            files = JOBS[name](Path(inputs))
            for checkout in options.checkouts:
                run_in(checkout, command("demo"))  # compiles the kernels
                with tempfile.TemporaryDirectory(dir=folder) as out:
                    words = command("adapt", *files, "-o", out, "--memory", options.memory, prelude=_COUNT_READS)
                    with sampled(lambda out=out: disk_bytes(Path(out)), 1) as sizes:
                        run = run_in(checkout, words, READ_BYTES=str(folder / "read"))
                scratch = (max(sizes) - sizes[-1]) / (run.record["n_source"] + run.record["n_target"])
                passes = int((folder / "read").read_text()) / sum(disk_bytes(file / "X") for file in files)
                figures = f"{run.seconds:.0f} s | {format_size(run.peak)} | {run.record['accuracy']:.1%}"
                print(f"| {name} | {checkout.name} | {figures} | {scratch:.0f} | {passes:.1f} |", flush=True)
                print({stage["stage"]: round(stage["seconds"], 1) for stage in run.record["stages"]}, file=sys.stderr)


def processor_seconds() -> dict[int, float]:
    """Of every process that this one has started."""
    seconds = {}
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            seconds[process.pid] = sum(process.cpu_times()[:2])
    return seconds


def busiest_seconds(checkout: Path, workers: int, rows: int, folder: Path) -> float:
    """Of a job with half of the `rows` in each domain, on new workers."""
    (script := folder / "cluster.py").write_text(_CLUSTER)
    started = {"cwd": checkout, "env": benchmark_environment(1) | {"PYTHONPATH": str(checkout)}, "text": True}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, script, str(workers)], **pipes, **started) as cluster:
        flags = "--scheduler", cluster.stdout.readline().strip(), "--n-jobs", 1, "--memory", "4GB"
        with tempfile.TemporaryDirectory(dir=folder) as name:
            files, work = tasks.noisy_as_zarr(Path(name), rows // 2, rows // 2), Path(name, "work")
            with sampled(processor_seconds, 1) as found:
                run_in(checkout, command("adapt", *files, "-o", Path(name, "out"), "--work-dir", work, *flags))
    return sum(max(seconds - before.get(pid, 0) for pid, seconds in after.items()) for before, after in pairwise(found))


def scale_cluster(options: argparse.Namespace, folder: Path) -> None:
    for checkout in options.checkouts:
        run_in(checkout, command("demo"))
        few, many = (busiest_seconds(checkout, 2 * times, options.rows * times, folder) for times in (1, 8))
        print(f"{checkout.name}: {few:.1f} s on 2 workers, {many:.1f} s on 16: {many / few:.2f} ×", flush=True)


def compare_orders(options: argparse.Namespace, folder: Path) -> None:
    for checkout in options.checkouts:
        for order in ("recorded", "sorted", "shuffled"):
            accuracy = run_in(checkout, python(_ORDER, options.data.resolve(), order)).record["accuracy"]
            print(f"{checkout.name}, {order}: {accuracy:.2%}", flush=True)


def plan_a_billion(options: argparse.Namespace, folder: Path) -> None:
    for classes, budget in ((10, "1GB"), (200, "2GB")):
        run = measure(python(_PLAN, classes, budget))
        figures = {name: format_size(run.record[name]) for name in ("smallest", "peak", "scratch")}
        print(f"{classes} classes in {budget}: {json.dumps(figures)}; planning took {format_size(run.peak)}")


def main() -> None:
    parts = {"time": time_jobs, "cluster": scale_cluster, "orders": compare_orders, "plan": plan_a_billion}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of real benchmarks")
    parser.add_argument("part", choices=parts)
    parser.add_argument("checkouts", nargs="*", type=Path, default=[Path(__file__).parents[1]], help="default: this")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS), help="of `time`")
    parser.add_argument("--memory", default="2GB", help="the budget of `time`")
    parser.add_argument("--rows", type=int, default=1_000_000, help="of the smaller job of `cluster`")
    parser.add_argument("--folder", help="for up to 15 GB of files, if the temporary folder is small or in RAM")
    options = parser.parse_args()
    options.checkouts = [checkout.resolve() for checkout in options.checkouts]
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        parts[options.part](options, Path(folder))


if __name__ == "__main__":
    main()
