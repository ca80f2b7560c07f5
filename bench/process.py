"""Run the command line in a new process, and read that process's peak resident size (VmHWM)."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

_CHILD = """
import sys
{prelude}
from argda_scale.cli import main
main()
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0], file=sys.stderr)
"""


@dataclass(frozen=True)
class Run:
    record: dict  # run.json
    peak: int
    seconds: float

    def kept_its_promise(self, budget: int) -> bool:
        return self.peak <= self.record["plan"]["peak"] <= budget


def benchmark_environment() -> dict[str, str]:
    """This environment without the settings that hold OpenBLAS to an older kernel."""
    return {name: value for name, value in os.environ.items() if name not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")}


def command(*arguments: object, prelude: str = "") -> list[str]:
    return [sys.executable, "-c", _CHILD.format(prelude=prelude), *map(str, arguments), "--json", "--quiet"]


def argda(*arguments: object, first_run: bool = False, prelude: str = "") -> Run:
    """Run to the end. A `first_run` compiles every kernel anew, and `prelude` is Python that runs beforehand."""
    with tempfile.TemporaryDirectory() as cache:
        environment = benchmark_environment() | ({"NUMBA_CACHE_DIR": cache} if first_run else {})
        started = time.perf_counter()
        done = subprocess.run(command(*arguments, prelude=prelude), capture_output=True, text=True, env=environment)
    if done.returncode:
        raise RuntimeError(f"argda ended with {done.returncode}: {done.stderr}")
    return Run(json.loads(done.stdout), 1024 * int(done.stderr.split()[-1]), time.perf_counter() - started)


def labels_in(out: Path):
    import zarr

    return zarr.open_array(out / "result.zarr" / "labels", mode="r")[:]
