"""Adapt a 1 GB CSV file and 1 GB Parquet files inside a budget: `python -m bench.large_files`.

Each runs the command line in a new process that compiles its kernels anew, and reads that process's VmHWM.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from argda_scale.blocks.machine import format_size, parse_size
from argda_scale.synthetic import Generator

CASES = {"csv": ".csv", "parquet-columns": ".parquet", "parquet-vectors": ".parquet"}
FEATURES, SOURCE_ROWS = 512, 10_000
BLOCK_ROWS = {".csv": 10_000, ".parquet": 125_000}  # a Parquet row group is then 256 MB
CHILD = """
import sys
from argda_scale.cli import main
main()
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0], file=sys.stderr)
"""


def block(case: str, domain: str, start: int, stop: int) -> pa.Table:
    X, y = Generator(FEATURES).rows(domain, start, stop)
    if case == "parquet-vectors":
        features = {"vector": pa.FixedSizeListArray.from_arrays(X.ravel(), FEATURES)}
    else:
        features = {f"f{at}": column for at, column in enumerate(np.ascontiguousarray(X.T))}
    return pa.table({"id": [f"row-{row}" for row in range(start, stop)], **features, "label": y})


def write(case: str, domain: str, path: Path, step: int, size: int) -> None:
    """Append blocks of `step` rows until the file has `size` bytes."""
    open_writer = pa.csv.CSVWriter if case == "csv" else pa.parquet.ParquetWriter
    with open_writer(path, block(case, domain, 0, 1).schema) as writer:
        rows = 0
        while not rows or path.stat().st_size < size:
            writer.write_table(block(case, domain, rows, rows + step))
            rows += step


def measure(case: str, folder: Path, size: int, flags: list[str]) -> tuple[dict, int, int]:
    """The run's record, its peak resident size, and the size of the target file."""
    source, target = (folder / f"{domain}{CASES[case]}" for domain in ("source", "target"))
    write(case, "source", source, SOURCE_ROWS, 0)
    write(case, "target", target, BLOCK_ROWS[CASES[case]], size)
    command = [sys.executable, "-c", CHILD, "adapt", source, target, "-o", folder / "out", "--json", "--quiet", *flags]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(folder / "cache")}
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    if done.returncode:
        sys.exit(f"{case}: {done.stderr}")
    return json.loads(done.stdout), 1024 * int(done.stderr.split()[-1]), target.stat().st_size


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to argda adapt.")
    parser.add_argument("--case", choices=CASES, action="append", help="only this one")
    parser.add_argument("--size", default="1GB", help="of each target file")
    parser.add_argument("--memory", default="800MB")
    parser.add_argument("--max-iter", default="2")
    parser.add_argument("--folder", help="where the files go, if the temporary folder is small or in RAM")
    options, flags = parser.parse_known_args()
    flags += ["--memory", options.memory, "--max-iter", options.max_iter]
    print("| target file | size | rows | measured peak | predicted | time | accuracy |\n" + "|---" * 7 + "|")
    within = True
    for case in options.case or CASES:
        with tempfile.TemporaryDirectory(dir=options.folder) as folder:
            run, peak, size = measure(case, Path(folder), parse_size(options.size), flags)
        within &= peak <= run["plan"]["peak"] <= parse_size(options.memory)
        sizes = f"{format_size(size)} | {run['n_target']:,} | {format_size(peak)} | {format_size(run['plan']['peak'])}"
        print(f"| {case} | {sizes} | {run['seconds']:.0f} s | {run['accuracy']:.1%} |", flush=True)
    return 0 if within else 1


if __name__ == "__main__":
    sys.exit(main())
