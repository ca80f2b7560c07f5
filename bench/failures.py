"""Kill runs and workers, and compare the labels with an unbroken run's: `python -m bench.failures DATA`."""

import argparse
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
from distributed import Client, LocalCluster

from bench import tasks
from bench.process import argda, benchmark_environment, command, labels_in

BUDGET = ("--memory", "600MB")


@contextmanager
def loopback_cluster(workers: int) -> Iterator[LocalCluster]:
    """Worker processes of one thread each, reachable from this machine only."""
    with LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        memory_limit=0,
        silence_logs=50,
    ) as cluster:
        yield cluster


def worker_processes(cluster: LocalCluster) -> list[psutil.Process]:
    return [psutil.Process(nanny.pid) for nanny in cluster.workers.values()]


def killed_runs(files: list[Path], folder: Path, expected: np.ndarray, seconds: float, kills: int) -> bool:
    same = []
    for number, moment in enumerate(np.random.default_rng(0).uniform(0, 0.95 * seconds, kills)):
        arguments = ("adapt", *files, "-o", folder / f"killed-{number}", *BUDGET)
        with subprocess.Popen(command(*arguments), stdout=subprocess.DEVNULL, env=benchmark_environment()) as process:
            time.sleep(moment)
            process.kill()
        resumed = argda(*arguments, "--overwrite")
        same.append(np.array_equal(labels_in(arguments[4]), expected) and process.returncode < 0)
        print(f"SIGKILL at {moment:.1f} s, resumed from {resumed.record['resumed_from']}: same labels {same[-1]}")
    return all(same)


def cluster_runs(files: list[Path], folder: Path, expected: np.ndarray) -> bool:
    same = []
    with loopback_cluster(2) as cluster, Client(cluster, set_as_default=False) as client:
        arguments = ("adapt", *files, *BUDGET, "--scheduler", cluster.scheduler_address, "-o")
        run = argda(*arguments, folder / "cluster")
        same.append(np.array_equal(labels_in(folder / "cluster"), expected))
        status = client.run(lambda: Path("/proc/self/status").read_text()).values()
        peaks = [int(text.split("VmHWM:")[1].split()[0]) * 1024 // 10**6 for text in status]
        print(
            f"2 workers: same labels {same[-1]}, {run.seconds:.0f} s, client {run.peak // 10**6} MB, workers {peaks} MB"
        )
        victim = worker_processes(cluster)[0]
        threading.Timer(run.seconds / 2, victim.kill).start()
        argda(*arguments, folder / "cluster-killed")
        same.append(np.array_equal(labels_in(folder / "cluster-killed"), expected) and not victim.is_running())
        print(f"2 workers, one killed after {run.seconds / 2:.0f} s: same labels {same[-1]}")
    return all(same)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of real benchmarks")
    parser.add_argument("--kills", type=int, default=10)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        files = tasks.real_as_zarr(folder, options.data, "headline")
        runs = [argda("adapt", *files, "-o", folder / "unbroken", *BUDGET, "--overwrite") for _ in range(2)]
        expected, seconds = labels_in(folder / "unbroken"), min(run.record["seconds"] for run in runs)
        results = [killed_runs(files, folder, expected, seconds, options.kills), cluster_runs(files, folder, expected)]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
