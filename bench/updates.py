"""Follow batches that drift, and raise the alarm: `python -m bench.updates DATA [PART ...]`.

The digits are MNIST at 16 × 16: a source of 4,000 rows, and 2,000 new ones a week. The first fit is on week 1.
"""

import argparse
import tempfile
import warnings
from pathlib import Path

import numpy as np
from scipy import ndimage

from argda_scale import ARGDA
from argda_scale.execution.machine import format_size, parse_size
from argda_scale.synthetic import Generator
from bench import tasks
from bench.process import argda

Batch = tuple[np.ndarray, np.ndarray]
SOURCE_ROWS, WEEK_ROWS, DEGREES = 4_000, 2_000, 12
GAS = (1, 2, 3, 4, 5, 6, 8, 9)


def read(data: Path, name: str) -> Batch:
    with np.load(data / f"{name}.npz") as arrays:
        return arrays["X"].astype(np.float32), arrays["y"]


def turned(rows: np.ndarray, degrees: float) -> np.ndarray:
    return ndimage.rotate(rows.reshape(-1, 16, 16), degrees, axes=(1, 2), reshape=False, order=1).reshape(-1, 256)


def digits(data: Path, degrees: float, weeks: int, seed: int = 0) -> list[Batch]:
    """The source, and then each week's batch, turned `degrees` more than the last."""
    X, y = read(data, "mnist_70000")
    order = np.random.default_rng(seed).permutation(len(X))
    parts = np.split(order, SOURCE_ROWS + WEEK_ROWS * np.arange(weeks + 1))[:-1]
    return [(turned(X[rows], degrees * week), y[rows]) for week, rows in enumerate(parts)]


def follow(title: str, batches: list[Batch], shown: int = 7, **settings) -> None:
    """Print the accuracy on the last batches: of the first model, of a fit from the source, and of the updates."""
    source, *later = batches
    first = latest = ARGDA(**settings).fit(*source, later[0][0])
    rows = [[np.mean(first.target_labels_ == later[0][1])] * 3]
    for number, (X, y) in enumerate(later[1:], 1):
        latest = latest.update(X)
        if number < len(later) - shown:
            continue
        refit = ARGDA(**settings).fit(*source, X)
        rows.append([first.score(X, y), np.mean(refit.target_labels_ == y), np.mean(latest.target_labels_ == y)])
    print(f"\n{title}")
    for name, values in zip(("first model", "refit", "updates"), 100 * np.transpose(rows[-shown:]), strict=True):
        print(f"  {name:12} mean {values.mean():.1f}, by batch", *(f"{value:.1f}" for value in values), flush=True)


def turning(data: Path) -> None:
    follow(f"Digits that turn {DEGREES} degrees a week", digits(data, DEGREES, 6))


def unturned(data: Path) -> None:
    follow("Digits that do not turn, in updates 18 to 20", digits(data, 0, 21), shown=3)


def gas(data: Path) -> None:
    batches = [read(data, f"gas_{number}") for number in GAS]
    rows = np.concatenate([X for X, _ in batches])
    follow("Gas sensors, scaled together", [((X - rows.mean(axis=0)) / rows.std(axis=0), y) for X, y in batches])
    follow("Gas sensors, with standardize='joint'", batches, standardize="joint")


def growth(data: Path) -> None:
    """Each update is a process of its own."""
    print("\nThe cost of each update, on digits that turn 3 degrees a week")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for week, (X, y) in enumerate(digits(data, 3, 21)):
            np.savez(folder / f"{week}.npz", X=X, y=y)
        argda("adapt", folder / "0.npz", folder / "1.npz", "-o", folder / "1")
        for week in range(2, 22):
            run = argda("update", folder / f"{week - 1}/model.zarr", folder / f"{week}.npz", "-o", folder / str(week))
            size = sum(path.stat().st_size for path in (folder / f"{week}/model.zarr").rglob("*") if path.is_file())
            costs = f"model {format_size(size)}, peak {format_size(run.peak)}, {run.seconds:.1f} s"
            print(f"  update {week - 1:2}: {costs}, accuracy {run.record['accuracy']:.1%}", flush=True)


def million(data: Path, budget: str = "1GB") -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for part in ("first", "batch"):
            (folder / part).mkdir()
        argda("adapt", *tasks.generated_as_zarr(folder / "first", 40_000, 64, 10), "-o", folder / "fitted")
        _, batch = tasks.generated_as_zarr(folder / "batch", 2_000_000, 64, 10)
        run = argda("update", folder / "fitted/model.zarr", batch, "-o", folder / "out", "--memory", budget)
    print(
        f"\nA batch of {run.record['n_target']:,} generated rows in {budget}: peak {format_size(run.peak)}, "
        f"predicted {format_size(run.record['plan']['peak'])}, kept {run.kept_its_promise(parse_size(budget))}, "
        f"{run.seconds:.0f} s, accuracy {run.record['accuracy']:.1%}"
    )


def _alarms(model: ARGDA, batches: list[np.ndarray]) -> list[bool]:
    return [model.drift(batch)["drifted"] for batch in batches]


def false_alarms(data: Path) -> None:
    print("\nAlarms on generated batches of the fitted target, over 5 fits")
    found: dict[int, list[bool]] = {200: [], 200_000: []}
    for seed in range(5):
        generator = Generator(seed=seed)
        model = ARGDA().fit(*generator.rows("source", 0, 2_000), generator.rows("target", 0, 2_000)[0])
        rows = generator.rows("target", 2_000, 802_000)[0]
        for size, count in ((200, 200), (200_000, 4)):
            found[size] += _alarms(model, np.split(rows[: size * count], count))
    for size, alarms in found.items():
        print(f"  {size:,} rows: {sum(alarms)} of {len(alarms):,}")


def alarms(data: Path) -> None:
    print("\nAlarms on digits that have turned since the fit")
    source, target, *rest = digits(data, 0, 11)
    model, (X, y) = ARGDA().fit(*source, target[0]), map(np.concatenate, zip(*rest, strict=True))
    usual = model.score(X, y)
    for degrees in (0, 3, 6, 9, 12, 18, 24, 48, 72):
        rows = turned(X, degrees)
        small = _alarms(model, np.split(rows, len(rows) // 200))
        print(
            f"  {degrees:2} degrees cost {100 * (usual - model.score(rows, y)):4.1f} points: {sum(small)} of "
            f"{len(small)} batches of 200 rows; a score of {model.drift(rows)['score']:.1f} on all {len(rows):,}",
            flush=True,
        )


PARTS = {part.__name__: part for part in (turning, unturned, gas, growth, million, false_alarms, alarms)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", help=f"among {', '.join(PARTS)}; all by default")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part {', '.join(sorted(unknown))}")
    warnings.simplefilter("ignore")
    for name in arguments.parts or PARTS:
        try:
            PARTS[name](arguments.data)
        except FileNotFoundError as error:
            print(f"\n{name} is left out, for lack of {error.filename}")


if __name__ == "__main__":
    main()
