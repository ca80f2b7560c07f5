"""Tables as files: `python -m bench.tables accuracy DATA`, or `large`, `embeddings` or `wide`.

accuracy: the command on raw CSV files, against the same rows prepared beforehand as arrays; means of three seeds.
large: CSV and Parquet files inside a budget, each in a new process that compiles its kernels anew.
embeddings: the same 2 GB of vectors in each format that streams them, against Zarr in labels and time.
wide: the time to read CSV files of one size.
"""

import argparse
import shutil
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import zarr

from argda_scale import ARGDA, adapt
from argda_scale.execution.machine import format_size, parse_size
from argda_scale.io.hints import Hints
from argda_scale.io.readers import cut
from argda_scale.io.staging import Staging
from argda_scale.preprocessing.domain_files import read_domains
from argda_scale.preprocessing.encoder import encode_domains
from argda_scale.synthetic import Generator
from bench.families import FAMILIES, Task, pair_tasks
from bench.folder import data_file, if_present, nothing_to_score
from bench.process import argda, labels_in

CLASSES, FEATURES = 5, 512  # of the mixed table, and of the numeric ones
LEVELS = (2, 3, 4, 6, 10, 1_000)  # in each column of text


def both_accuracies(files: list[Path], task: Task, seed: int) -> tuple[float, float]:
    """In percent: from the raw files, and from the prepared arrays."""
    with tempfile.TemporaryDirectory() as out:
        raw = adapt(*files, out=out, outputs="labels", random_state=seed)["accuracy"]
    return 100 * raw, 100 * np.mean(ARGDA(random_state=seed).fit(*task[:3]).target_labels_ == task.y_target)


def accuracy(options: argparse.Namespace) -> bool:
    warnings.simplefilter("ignore")
    print("| task | raw CSV | prepared arrays |\n|---|---|---|")
    gaps = []
    for family in ("heart", "adult", "nslkdd"):
        found = []
        for pair, task in pair_tasks(options.folder, family, FAMILIES[family], rows=None).items():
            with if_present():
                files = [data_file(options.folder, f"{family}_{name}.csv") for name in pair.split(">")]
                found.append(np.mean([both_accuracies(files, task, seed) for seed in range(3)], axis=0))
                print("| {} | {:.1f} | {:.1f} |".format(pair.replace(">", " → "), *found[-1]), flush=True)
        if found:
            raw, prepared = np.mean(found, axis=0)
            print(f"| **{family}** | **{raw:.1f}** | **{prepared:.1f}** |")
            gaps.append(prepared - raw)
    if not gaps:
        raise nothing_to_score(options.folder)
    return max(gaps) <= 1


def mixed_rows(is_target: bool, start: int, count: int) -> pa.Table:
    """An id, a date, a note, 18 quantities, 3 flags and 6 columns of levels, then the label. 3% of cells are gaps."""
    rng = np.random.default_rng([is_target, start])
    y = rng.integers(CLASSES, size=count)
    fixed = np.random.default_rng(0)
    centres, shift = 0.7 * fixed.standard_normal((CLASSES, 27)), 0.3 * fixed.standard_normal(27)
    latent = iter((centres[y] + is_target * shift + rng.standard_normal((count, 27))).T)
    cells = {f"measure_{at}": np.round(10.0 ** (at % 4) * (5 + next(latent)), 2) for at in range(14)}
    cells |= {f"amount_{at}": np.round(100 * np.exp(1.5 * next(latent))) for at in range(4)}
    cells |= {f"flag_{at}": next(latent) > 0 for at in range(3)}
    for levels in LEVELS:
        codes = (levels / (1 + np.exp(-next(latent)))).astype(int)
        cells[f"kind_{levels}"] = np.array([f"level {code}" for code in range(levels + 1)], object)[codes]
    rows = range(start, start + count)
    others = {
        "id": [f"case-{row}" for row in rows],
        "seen": np.datetime64("2020-01-01") + rng.integers(1_500, size=count),
        "note": [f"visit {row} went well" for row in rows],
    }
    gapped = {name: pa.array(values, mask=rng.random(count) < 0.03) for name, values in cells.items()}
    return pa.table({**others, **gapped, "label": y})


def numeric_rows(is_target: bool, start: int, count: int, vectors: bool = False) -> pa.Table:
    X, y = Generator(FEATURES).rows("target" if is_target else "source", start, start + count)
    if vectors:
        features = {"vector": pa.FixedSizeListArray.from_arrays(X.ravel(), FEATURES)}
    else:
        features = {f"f{at}": column for at, column in enumerate(np.ascontiguousarray(X.T))}
    return pa.table({"id": [f"row-{row}" for row in range(start, start + count)], **features, "label": y})


class Case(NamedTuple):
    make_rows: Callable[[bool, int, int], pa.Table]
    suffix: str
    rows: tuple[int, int]  # of the source and the target
    block_rows: int  # written at once; a Parquet row group is then 256 MB
    memory: str


# The numeric targets are files of about 1 GB.
CASES = {
    "mixed": Case(mixed_rows, ".csv", (100_000, 4_900_000), 100_000, "1GB"),
    "csv": Case(numeric_rows, ".csv", (10_000, 180_000), 10_000, "800MB"),
    "parquet-columns": Case(numeric_rows, ".parquet", (10_000, 375_000), 125_000, "800MB"),
    "parquet-vectors": Case(partial(numeric_rows, vectors=True), ".parquet", (10_000, 500_000), 125_000, "800MB"),
}


def write_case(case: Case, folder: Path, thin: int) -> list[Path]:
    open_writer = pa.csv.CSVWriter if case.suffix == ".csv" else pa.parquet.ParquetWriter
    paths = [folder / f"{domain}{case.suffix}" for domain in ("source", "target")]
    for is_target, (path, rows) in enumerate(zip(paths, np.array(case.rows) // thin, strict=True)):
        with open_writer(path, case.make_rows(False, 0, 10).schema) as writer:
            for start in range(0, rows, case.block_rows):
                writer.write_table(case.make_rows(bool(is_target), start, min(case.block_rows, rows - start)))
    return paths


def large(options: argparse.Namespace) -> bool:
    print("| | target | rows | encoded columns | budget | peak | predicted | accuracy | time |\n" + "|---" * 9 + "|")
    within = True
    for name in options.case or CASES:
        memory = options.memory or CASES[name].memory
        with tempfile.TemporaryDirectory(dir=options.folder) as folder:
            files = write_case(CASES[name], Path(folder), options.thin)
            size = files[1].stat().st_size
            run = argda("adapt", *files, "-o", Path(folder, "out"), "--memory", memory, *options.flags, first_run=True)
        within &= run.kept_its_promise(parse_size(memory))
        sizes = f"{format_size(size)} | {run.record['n_target']:,} | {run.record['n_features']}"
        peaks = f"{memory} | {format_size(run.peak)} | {format_size(run.record['plan']['peak'])}"
        print(f"| {name} | {sizes} | {peaks} | {run.record['accuracy']:.1%} | {run.seconds:.0f} s |", flush=True)
    return within


Shards = Iterator[tuple[np.ndarray, np.ndarray]]  # rows and their labels
EMBEDDED_ROWS, SHARD_ROWS = {"source": 20_000, "target": 1_000_000}, 125_000  # a shard is 256 MB


def write_zarr(path: Path, shards: Shards) -> None:
    group = zarr.open_group(path, mode="w")
    rows = group.create_array("X", shape=(0, FEATURES), chunks=(2_048, FEATURES), dtype="f4")
    labels = group.create_array("y", shape=(0,), chunks=(2**16,), dtype="i8", fill_value=-1)
    for X, y in shards:
        rows.append(X)
        labels.append(y)


def write_npy(path: Path, shards: Shards) -> None:
    for at, (X, y) in enumerate(shards):
        np.save(path / f"embeddings_{at}.npy", X)
        np.save(path / f"labels_{at}.npy", y)


def write_safetensors(path: Path, shards: Shards) -> None:
    from safetensors.numpy import save_file

    for at, (X, y) in enumerate(shards):
        save_file({"embeddings": X, "labels": y}, path / f"part-{at}.safetensors")


def write_arrow(path: Path, shards: Shards, batch: int, open_writer: Callable = pa.ipc.new_stream) -> None:
    for at, (X, y) in enumerate(shards):
        vectors = pa.ListArray.from_arrays(np.arange(0, X.size + 1, FEATURES), X.ravel())
        table = pa.table({"embedding": vectors, "label": y})
        with open_writer(path / f"data-{at:05}.arrow", table.schema) as writer:
            writer.write_table(table, max_chunksize=batch)


LZ4_FILE = partial(pa.ipc.new_file, options=pa.ipc.IpcWriteOptions(compression="lz4"))
FORMATS = {
    "zarr": write_zarr,
    "npy-shards": write_npy,
    "arrow": partial(write_arrow, batch=1_000),  # as Hugging Face's save_to_disk writes it
    "feather": partial(write_arrow, batch=2**16, open_writer=LZ4_FILE),  # as pandas' to_feather does
    "safetensors": write_safetensors,
}


def write_embeddings(name: str, folder: Path, thin: int) -> list[Path]:
    for domain, rows in EMBEDDED_ROWS.items():
        (folder / domain).mkdir()
        spans = cut(0, rows // thin, SHARD_ROWS // thin)
        FORMATS[name](folder / domain, (Generator(FEATURES).rows(domain, *span) for span in spans))
    return [folder / domain for domain in EMBEDDED_ROWS]


def embeddings(options: argparse.Namespace) -> bool:
    print("| format | budget | peak | predicted | time | against Zarr | same labels |\n" + "|---" * 7 + "|")
    passed, runs, labels = True, {}, {}
    for name in dict.fromkeys(["zarr", *(options.format or FORMATS)]):
        with tempfile.TemporaryDirectory(dir=options.folder) as folder:
            files, out = write_embeddings(name, Path(folder), options.thin), Path(folder, "out")
            for _ in range(1 + (name == "zarr")):  # the very first run compiles the kernels, and does not count
                shutil.rmtree(out, ignore_errors=True)
                run = runs[name] = argda("adapt", *files, "-o", out, "--memory", options.memory, *options.flags)
            labels[name] = labels_in(out)
        ratio, same = run.seconds / runs["zarr"].seconds, np.array_equal(labels[name], labels["zarr"])
        passed &= run.kept_its_promise(parse_size(options.memory)) and ratio <= 1.3 and same
        peaks = f"{options.memory} | {format_size(run.peak)} | {format_size(run.record['plan']['peak'])}"
        print(f"| {name} | {peaks} | {run.seconds:.0f} s | {ratio:.2f} × | {'yes' if same else 'no'} |", flush=True)
    return passed


def reading_seconds(width: int, values: int) -> tuple[float, float]:
    """Wall and CPU time, from two files' names to features that are ready for the fit."""
    rng, rows = np.random.default_rng(0), values // width // 2
    with tempfile.TemporaryDirectory() as folder:
        paths = [str(Path(folder, name)) for name in ("source.csv", "target.csv")]
        header = ",".join([*(f"x{at}" for at in range(width)), "label"])
        for path in paths:
            table = np.c_[rng.standard_normal((rows, width)), np.arange(rows) % 2]
            np.savetxt(path, table, ["%.5f"] * width + ["%d"], ",", header=header, comments="")
        found = []
        for _ in range(3):
            wall, cpu = time.perf_counter(), time.process_time()
            with tempfile.TemporaryDirectory() as copies, read_domains(*paths, Hints(), Staging(Path(copies))) as both:
                encode_domains(both[0].features, both[0].labels.codes, both[1].features, "auto")
                found.append((time.perf_counter() - wall, time.process_time() - cpu))
    return min(found)


def wide(options: argparse.Namespace) -> bool:
    print("| columns | rows | time | CPU time | against the tallest |\n" + "|---" * 5 + "|")
    times = []
    for width in options.widths:
        wall, cpu = reading_seconds(width, options.values)
        times.append(wall)
        print(f"| {width:,} | {options.values // width:,} | {wall:.2f} s | {cpu:.2f} s | {wall / times[0]:.1f} × |")
    return max(times) <= 2 * times[0]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    parsers = {run: commands.add_parser(run.__name__) for run in (accuracy, large, embeddings, wide)}
    for run, command in parsers.items():
        command.set_defaults(run=run)
    parsers[accuracy].add_argument("folder", type=Path, help="with the heart, adult and nslkdd files")
    parsers[large].add_argument("--case", choices=CASES, action="append", help="only this one")
    parsers[embeddings].add_argument("--format", choices=FORMATS, action="append", help="beside Zarr, only this one")
    parsers[embeddings].add_argument("--memory", default="800MB")
    parsers[large].add_argument("--memory", help="in place of each case's budget")
    for command in (parsers[large], parsers[embeddings]):
        command.add_argument("--thin", type=int, default=1, help="so many times fewer rows")
        command.add_argument("--folder", help="where the files go, if the temporary folder is small or in RAM")
        command.add_argument("flags", nargs="*", help="for argda adapt, after --")
    parsers[wide].add_argument("--values", type=int, default=20_000_000, help="in both files together")
    parsers[wide].add_argument("--widths", type=int, nargs="+", default=[100, 2_000, 20_000, 50_000])
    options = parser.parse_args()
    return 0 if options.run(options) else 1


if __name__ == "__main__":
    sys.exit(main())
