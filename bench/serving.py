"""What `predict` costs and gives: `python -m bench.serving DATA [speed] [headline] [dsads] [FAMILY ...]`.

`speed` is one row through the headline model, cold and warm. The others set `predict` on the fitted target beside
`target_labels_`.
"""

import argparse
import os
import tempfile
import time
import warnings
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from argda_scale import ARGDA, load
from bench.families import FAMILIES, chosen, pair_tasks
from bench.folder import if_present, nothing_to_score
from bench.process import argda
from bench.tasks import real

_COLD_RUNS, _WARM_ROWS = 7, 1_000


def cold(model: Path, row: np.ndarray) -> None:
    """New processes, which find their bytecode as those of an installed copy do. The first one writes it."""
    folder, frame = model.parent, pd.DataFrame(row).add_prefix("pixel")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    frame.to_csv(folder / "row.csv", index=False)
    frame.to_parquet(folder / "row.parquet")
    np.save(folder / "row.npy", row)
    for name in ("row.csv", "row.npy", "row.parquet"):
        line = "predict", model, folder / name, "-o", folder / "labels.csv", "--overwrite"
        _, *runs = (argda(*line) for _ in range(1 + _COLD_RUNS))
        seconds, peak = np.median([run.seconds for run in runs]), max(run.peak for run in runs)
        print(f"argda predict {name}: {seconds:.2f} s, {peak / 1e6:.0f} MB")


def warm(model: ARGDA, rows: np.ndarray) -> None:
    times = []
    for row in rows[:_WARM_ROWS]:
        started = time.perf_counter()
        model.predict(row[None])
        times.append(1e3 * (time.perf_counter() - started))
    print(f"predict, one row: median {np.median(times):.2f} ms, 99th percentile {np.quantile(times, 0.99):.2f} ms")
    model.predict(rows[:_WARM_ROWS])
    started = time.perf_counter()
    model.predict(rows)
    print(f"predict, {len(rows):,} rows: {len(rows) / (time.perf_counter() - started):,.0f} rows a second")


def speed(data: Path) -> None:
    source, (target, _) = real(data, "headline")
    with tempfile.TemporaryDirectory() as folder:
        ARGDA().fit(*source, target).save(path := Path(folder) / "model.zarr")
        cold(path, target[:1])
        warm(load(path), target)


def compare(name: str, tasks: Iterable, **settings: object) -> None:
    scores = []
    for X, y, target, truth in tasks:
        model = ARGDA(**settings).fit(X, y, target)
        scores.append([100 * np.mean(said == truth) for said in (model.target_labels_, model.predict(target))])
    fitted, predicted = np.transpose(scores)
    print(
        f"{name}: target_labels_ {fitted.mean():.2f}%, predict {predicted.mean():.2f}%, "
        f"worst task {(predicted - fitted).min():+.2f} points",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--thin", type=int, help="take every THIN-th row of the whole DSADS, in place of its family")
    parser.add_argument("--max-iter", type=int, default=ARGDA().max_iter)
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    scored = False
    for part in chosen(["speed", "headline", *FAMILIES], given.parts):
        with if_present():
            if part == "speed":
                speed(given.data)
            elif part == "headline" or (part == "dsads" and given.thin):
                step = given.thin if part == "dsads" else 1
                task = [each[::step] for side in real(given.data, part) for each in side]
                compare(part, [task], max_iter=given.max_iter)
            elif tasks := pair_tasks(given.data, part, FAMILIES[part]):
                compare(part, tasks.values(), max_iter=given.max_iter)
            else:
                continue
            scored = True
    if not scored:
        raise nothing_to_score(given.data)


if __name__ == "__main__":
    main()
