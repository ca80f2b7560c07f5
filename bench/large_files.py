"""Adapt a 1 GB CSV file and 1 GB Parquet files inside a budget: `python -m bench.large_files`.

Each runs the command line in a new process that compiles its kernels anew, and reads that process's VmHWM.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from argda_scale.blocks.machine import format_size, parse_size
from argda_scale.synthetic import Generator
from bench.process import Run, argda

CASES = {"csv": ".csv", "parquet-columns": ".parquet", "parquet-vectors": ".parquet"}
FEATURES, SOURCE_ROWS = 512, 10_000
BLOCK_ROWS = {".csv": 10_000, ".parquet": 125_000}  # a Parquet row group is then 256 MB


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


def measure(case: str, folder: Path, size: int, flags: list[str]) -> tuple[Run, int]:
    """The run, and the size of its target file."""
    source, target = (folder / f"{domain}{CASES[case]}" for domain in ("source", "target"))
    write(case, "source", source, SOURCE_ROWS, 0)
    write(case, "target", target, BLOCK_ROWS[CASES[case]], size)
    return argda("adapt", source, target, "-o", folder / "out", *flags, first_run=True), target.stat().st_size


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to argda adapt.")
    parser.add_argument("--case", choices=CASES, action="append", help="only this one")
    parser.add_argument("--size", default="1GB", help="of each target file")
    parser.add_argument("--memory", default="800MB")
    parser.add_argument("--max-iter", default="2")
    parser.add_argument("--folder", help="where the files go, if the temporary folder is small or in RAM")
    options, flags = parser.parse_known_args()
    flags += ["--memory", options.memory, "--max-iter", options.max_iter]
    print("| target file | size | rows | measured peak | predicted | time |\n" + "|---" * 6 + "|")
    within = True
    for case in options.case or CASES:
        with tempfile.TemporaryDirectory(dir=options.folder) as folder:
            run, size = measure(case, Path(folder), parse_size(options.size), flags)
        within &= run.kept_its_promise(parse_size(options.memory))
        peaks = f"{format_size(run.peak)} | {format_size(run.record['plan']['peak'])}"
        print(
            f"| {case} | {format_size(size)} | {run.record['n_target']:,} | {peaks} | {run.seconds:.0f} s |", flush=True
        )
    return 0 if within else 1


if __name__ == "__main__":
    sys.exit(main())
