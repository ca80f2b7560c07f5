"""Run the command line or a contender in a new process, and read that process's peak resident size (VmHWM)."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

_PEAK = """
import sys
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0], file=sys.stderr)
"""


@dataclass(frozen=True)
class Run:
    record: dict | None  # what it printed, such as run.json; None if it was stopped
    peak: int
    seconds: float

    def kept_its_promise(self, budget: int) -> bool:
        return self.peak <= self.record["plan"]["peak"] <= budget


def benchmark_environment(threads: int | None = None) -> dict[str, str]:
    """This environment without the settings that hold OpenBLAS to an older kernel, and with `threads` for all."""
    kept = {name: value for name, value in os.environ.items() if name not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")}
    libraries = ("OMP", "OPENBLAS", "MKL", "NUMBA") if threads else ()
    return kept | {f"{library}_NUM_THREADS": str(threads) for library in libraries}


def python(code: str, *arguments: object) -> list[str]:
    """The words that run `code`, and then report the peak."""
    return [sys.executable, "-c", code + _PEAK, *map(str, arguments)]


def command(*arguments: object, prelude: str = "") -> list[str]:
    return python(f"{prelude}\nfrom argda_scale.cli import main\nmain()", *arguments, "--json", "--quiet")


def measure(
    words: list[str],
    threads: int | None = None,
    limit: float | None = None,
    first_run: bool = False,
    cwd: Path | None = None,
    settings: dict[str, str] | None = None,
) -> Run:
    """Run a program that prints JSON, and its peak in kB last on stderr. It is stopped after `limit` seconds.

    A `first_run` compiles every kernel anew. `settings` are further environment variables.
    """
    with tempfile.TemporaryDirectory() as cache:
        env = benchmark_environment(threads) | (settings or {}) | ({"NUMBA_CACHE_DIR": cache} if first_run else {})
        pipes, started = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}, time.perf_counter()
        with subprocess.Popen(words, cwd=cwd, env=env, **pipes) as process:
            try:
                printed, errors = process.communicate(timeout=limit)
            except subprocess.TimeoutExpired:
                peak = Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]
                process.kill()
                return Run(None, 1024 * int(peak), limit)
        seconds = time.perf_counter() - started
    if process.returncode:
        raise RuntimeError(f"The process ended with {process.returncode}: {errors}")
    return Run(json.loads(printed), 1024 * int(errors.split()[-1]), seconds)


def argda(*arguments: object, first_run: bool = False, prelude: str = "") -> Run:
    """Run the command line to its end. `prelude` is Python that runs beforehand."""
    return measure(command(*arguments, prelude=prelude), first_run=first_run)


def labels_in(out: Path):
    import zarr

    return zarr.open_array(out / "result.zarr" / "labels", mode="r")[:]
