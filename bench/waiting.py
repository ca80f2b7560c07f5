"""Time what users wait for, in several checkouts side by side: `python -m bench.waiting DATA [CHECKOUT ...]`.

A checkout is a folder with an `argda_scale` in it, such as `git worktree add` makes. Every timing is a new process.
The checkouts take turns, so that a change of load falls on all alike. A cell has the median and the range, and for a
later checkout its ratio to the first.
"""

import argparse
import sys
import tempfile
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np

from bench.folder import if_present, nothing_to_score, read_arrays
from bench.process import command, measure, python
from bench.tasks import REAL

ROWS = {
    "two": "the headline fit, 2 threads",
    "one": "the headline fit, 1 thread",
    "graph": "one exact scikit-learn graph of its rows",
    "adapt": "`argda adapt` on it, warm, with its default outputs",
    "small": "a fit of 3,800 rows, USPS → MNIST",
    "demo": "`argda demo`, with no kernel compiled",
    "help": "`argda --help`",
}
_RATIOS = {"the headline fit ÷ the graph": ("two", "graph"), "what a second thread gives": ("one", "two")}
_PAIRS = dict.fromkeys(["two", "one", "graph", "adapt"], REAL["headline"]) | {"small": ("usps_1800", "mnist_2000")}
_READ = """
import json, sys, time, warnings
import numpy as np
warnings.simplefilter("ignore")
source, target = (dict(np.load(path)) for path in sys.argv[1:3])
"""
_FIT = """
from argda_scale import ARGDA
for _ in range(2):  # the first loads the kernels
    started = time.perf_counter()
    model = ARGDA(n_jobs=int(sys.argv[3])).fit(source["X"], source["y"], target["X"])
    seconds = time.perf_counter() - started
print(json.dumps({"seconds": seconds, "accuracy": np.mean(model.target_labels_ == target["y"])}))
"""
_GRAPH = """
from sklearn.neighbors import kneighbors_graph
from sklearn.preprocessing import normalize
rows, started = normalize(np.vstack([source["X"], target["X"]]).astype(np.float32)), time.perf_counter()
kneighbors_graph(rows, 8, n_jobs=int(sys.argv[3]))
print(json.dumps({"seconds": time.perf_counter() - started, "accuracy": None}))
"""
_HELP = """
import contextlib, io, runpy, sys
sys.argv[1:] = ["--help"]
with contextlib.redirect_stdout(io.StringIO()), contextlib.suppress(SystemExit):
    runpy.run_module("argda_scale", run_name="__main__")
print("{}")
"""


def time_row(row: str, files: list[Path], checkout: Path, bytecode: Path) -> tuple[float, float | None]:
    """The seconds, and the accuracy if the row has one. Processes find their bytecode, as an installed copy's do."""
    threads = 1 if row == "one" else 2
    settings = {"PYTHONPATH": str(checkout), "PYTHONPYCACHEPREFIX": str(bytecode), "PYTHONDONTWRITEBYTECODE": ""}
    run = partial(measure, threads=threads, first_run=row == "demo", cwd=checkout, settings=settings)
    if row in ("two", "one", "small", "graph"):
        code = _READ + (_GRAPH if row == "graph" else _FIT)
        record = run(python(code, *files, threads)).record
        return record["seconds"], record["accuracy"]
    with tempfile.TemporaryDirectory() as out:
        words = {"adapt": command("adapt", *files, "-o", out, "--n-jobs", threads), "demo": command("demo")}
        done = run(words.get(row) or python(_HELP))
    return done.seconds, done.record.get("accuracy")


def input_files(data: Path, stems: tuple[str, ...], scratch: Path, rows: int | None) -> list[Path]:
    """Uncompressed copies, with an even sample of at most `rows` each."""
    for stem in stems:
        X, y = read_arrays(data, stem)
        step = -(-len(y) // rows) if rows else 1
        np.savez(scratch / stem, X=X[::step], y=y[::step])
    return [scratch / f"{stem}.npz" for stem in stems]


def table(checkouts: list[Path], found: dict[str, dict[Path, list]]) -> str:
    """The graph is no checkout's, so it stands under the first."""
    lines, medians = [["", *(each.name for each in checkouts)], ["---"] * (len(checkouts) + 1)], {}
    for row, runs in found.items():
        medians[row] = np.array([np.median([seconds for seconds, _ in each]) for each in runs.values()])
        cells = []
        for at, each in enumerate(runs.values()):
            seconds, accuracies = zip(*each, strict=True)
            cell = f"{medians[row][at]:.2f} s ({min(seconds):.2f} to {max(seconds):.2f})"
            cell += f", {accuracies[0]:.1%} right" if accuracies[0] is not None else ""
            cells.append(cell + (f", {medians[row][at] / medians[row][0]:.2f} ×" if at else ""))
        lines.append([ROWS[row], *cells, *[""] * (len(checkouts) - len(cells))])
    for title, (above, below) in _RATIOS.items():
        if above in medians and below in medians:
            lines.append([title, *(f"{ratio:.3g}" for ratio in medians[above] / medians[below])])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument(
        "checkouts", nargs="*", type=Path, default=[Path(__file__).parents[1]], help="default: this one"
    )
    parser.add_argument("--only", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--rows", type=int, help="at most so many of each domain, to try the command")
    options = parser.parse_args()
    checkouts = list(dict.fromkeys(each.resolve() for each in options.checkouts))
    if others := [str(each) for each in checkouts if not (each / "argda_scale").is_dir()]:
        parser.error(f"there is no argda_scale in {', '.join(others)}")
    found: dict[str, dict[Path, list]] = defaultdict(lambda: defaultdict(list))
    with tempfile.TemporaryDirectory() as name:
        scratch, files = Path(name), {}
        for row in options.only:
            with if_present():
                files[row] = input_files(options.data, _PAIRS.get(row, ()), scratch, options.rows)
        # Fits and the graph are timed from within. A command first runs untimed, to write its bytecode and kernels.
        turns = [(row, False) for row in files if row in ("adapt", "demo", "help")]
        for row, timed in turns + [(row, True) for row in files] * options.repeats:
            for checkout in checkouts[: 1 if row == "graph" else None]:
                result = time_row(row, files[row], checkout, scratch / "bytecode")
                if timed:
                    found[row][checkout].append(result)
                    print(f"{row}, {checkout.name}: {result[0]:.2f} s", file=sys.stderr, flush=True)
    if not found:
        raise nothing_to_score(options.data)
    print(table(checkouts, found))


if __name__ == "__main__":
    main()
