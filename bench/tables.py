"""Real tables: `python -m bench.tables accuracy FOLDER`, `python -m bench.tables large`, `python -m bench.tables wide`.

accuracy: the command on raw CSV files, against the same fit on arrays that were prepared beforehand.
large: millions of rows of 30 mixed columns, inside a budget. wide: the time to read CSV files of one size.
"""

import argparse
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from argda_scale import ARGDA, adapt
from argda_scale.blocks.machine import format_size, parse_size
from argda_scale.files.hints import Hints
from argda_scale.files.staging import Staging
from argda_scale.tabular.loading import read_domains
from bench.families import FAMILIES, families
from bench.process import argda

CLASSES, BLOCK_ROWS = 5, 100_000
LEVELS = (2, 3, 4, 6, 10, 1_000)  # in each column of text


def raw_accuracy(source: Path, target: Path) -> float:
    with tempfile.TemporaryDirectory() as out:
        return 100 * adapt(source, target, out=out, outputs="labels")["accuracy"]


def accuracy(options: argparse.Namespace) -> bool:
    warnings.simplefilter("ignore")
    print("| task | raw CSV | prepared arrays |\n|---|---|---|")
    close = True
    for family, tasks in families(options.folder, ("heart", "adult")):
        found = []
        for pair, task in zip(FAMILIES[family].split(), tasks, strict=True):
            source, target = pair.split(">")
            right = ARGDA().fit(task.X_source, task.y_source, task.X_target).target_labels_ == task.y_target
            files = (options.folder / f"{family}_{name}.csv" for name in (source, target))
            found.append((raw_accuracy(*files), 100 * right.mean()))
            print("| {} → {} | {:.1f} | {:.1f} |".format(source, target, *found[-1]), flush=True)
        raw, prepared = np.mean(found, axis=0)
        print(f"| **{family}** | **{raw:.1f}** | **{prepared:.1f}** |")
        close &= raw >= prepared - 1
    return close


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


def large(options: argparse.Namespace) -> bool:
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        source, target = Path(folder, "source.csv"), Path(folder, "target.csv")
        for path, rows in ((source, options.source_rows), (target, options.rows - options.source_rows)):
            with pa.csv.CSVWriter(path, mixed_rows(False, 0, 10).schema) as writer:
                for start in range(0, rows, BLOCK_ROWS):
                    writer.write_table(mixed_rows(path == target, start, min(BLOCK_ROWS, rows - start)))
        size = source.stat().st_size + target.stat().st_size
        flags = ["--memory", options.memory, *options.flags]
        run = argda("adapt", source, target, "-o", Path(folder, "out"), *flags, first_run=True)
    print("| rows | CSV | encoded columns | measured peak | predicted | accuracy | time |\n" + "|---" * 7 + "|")
    peaks = f"{format_size(run.peak)} | {format_size(run.record['plan']['peak'])}"
    sizes = f"{options.rows:,} | {format_size(size)} | {run.record['n_features']}"
    print(f"| {sizes} | {peaks} | {run.record['accuracy']:.1%} | {run.seconds:.0f} s |")
    return run.kept_its_promise(parse_size(options.memory))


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
            with tempfile.TemporaryDirectory() as copies, read_domains(*paths, Hints(), Staging(Path(copies))):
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
    parsers = {run: commands.add_parser(run.__name__) for run in (accuracy, large, wide)}
    for run, command in parsers.items():
        command.set_defaults(run=run)
    parsers[accuracy].add_argument("folder", type=Path, help="with the heart and adult files")
    parsers[large].add_argument("--rows", type=int, default=5_000_000, help="of both domains together")
    parsers[large].add_argument("--source-rows", type=int, default=100_000)
    parsers[large].add_argument("--memory", default="1GB")
    parsers[large].add_argument("--folder", help="where the files go, if the temporary folder is small or in RAM")
    parsers[large].add_argument("flags", nargs="*", help="for argda adapt, after --")
    parsers[wide].add_argument("--values", type=int, default=20_000_000, help="in both files together")
    parsers[wide].add_argument("--widths", type=int, nargs="+", default=[100, 2_000, 20_000, 50_000])
    options = parser.parse_args()
    return 0 if options.run(options) else 1


if __name__ == "__main__":
    sys.exit(main())
