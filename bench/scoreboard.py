"""The defaults against a plain classifier, on every family of real shifts and four mixes of target classes.

python -m bench.scoreboard DATA [FAMILY ...]
"""

import argparse
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from argda_scale import ARGDA
from argda_scale.basics import slates
from bench.families import Task, families, plain
from bench.further import further

MIXES = ["natural", "skewed", "absent", "dominated"]
_SMALLEST_TARGET, _BINS = 50, 5


class Case(NamedTuple):
    family: str
    mix: str
    task: Task
    plain_accuracy: float


def mixed_rows(labels: np.ndarray, seed: int) -> dict[str, np.ndarray]:
    """The rows of each mix that these labels allow: all, thinned from 1:1 to 10:1, half the classes, one at 80%."""
    rng = np.random.default_rng(seed)
    members = [rng.permutation(np.flatnonzero(labels == label)) for label in rng.permutation(np.unique(labels))]
    sizes = np.array([len(rows) for rows in members])
    counts = {"natural": sizes}
    if len(sizes) >= 2:
        counts["skewed"] = np.round(sizes * np.geomspace(1, 0.1, len(sizes))).astype(int)
    if len(sizes) >= 4:
        counts["absent"] = sizes * (np.arange(len(sizes)) < len(sizes) // 2)
    chosen = {
        mix: np.concatenate([rows[:n] for rows, n in zip(members, ns, strict=True)]) for mix, ns in counts.items()
    }
    if len(sizes) >= 2:
        main = members[np.argmax(sizes >= np.median(sizes))]
        others = rng.permutation(np.flatnonzero(labels != labels[main[0]]))
        chosen["dominated"] = np.r_[main, others[: len(main) // 4]]
    return {mix: np.sort(rows) for mix, rows in chosen.items() if len(rows) >= _SMALLEST_TARGET}


def cases(folder: Path, names: Iterable[str] = (), others: bool = False) -> Iterator[Case]:
    for family, tasks in (further if others else families)(folder, names):
        for seed, (X, y, target, truth) in enumerate(tasks):
            right = plain(X, y).predict(target) == truth
            for mix, rows in mixed_rows(truth, seed).items():
                yield Case(family, mix, Task(X, y, target[rows], truth[rows]), right[rows].mean())


def calibration_error(confidence: np.ndarray, right: np.ndarray) -> float:
    """How far confidence is from accuracy, on average over equally full bins of rising confidence."""
    gaps = (confidence - right)[np.argsort(confidence, kind="stable")]
    return float(np.mean([abs(part.mean()) for part in np.array_split(gaps, _BINS)]))


def scored(case: Case, confidence: np.ndarray, right: np.ndarray) -> dict:
    gain, error = 100 * (right.mean() - case.plain_accuracy), calibration_error(confidence, right)
    return {"family": case.family, "mix": case.mix, "plain": 100 * case.plain_accuracy, "gain": gain, "error": error}


def cells_of(scores: list[dict]) -> pd.DataFrame:
    """A cell is the mean over one family's tasks under one mix."""
    return pd.DataFrame(scores).groupby(["family", "mix"], sort=False).mean()


def summary(cells: pd.DataFrame) -> str:
    gains, by_mix = cells["gain"], cells["gain"].groupby("mix").mean().reindex(MIXES)
    means = ", ".join(f"{mix} {gain:+.1f}" for mix, gain in by_mix.dropna().items())
    return (
        f"Mean gain: {means}; the uneven mixes {by_mix[MIXES[1:]].mean():+.1f}. Worst of {len(gains)} cells "
        f"{gains.min():+.1f}, with {(gains < -2).sum()} over 2 down. Calibration error {cells['error'].mean():.3f}."
    )


def table(cells: pd.DataFrame) -> str:
    lines = [["", *MIXES, "calibration error"], ["---"] * (len(MIXES) + 2)]
    for family, own in cells.groupby("family", sort=False):
        texts = {mix: f"{cell.plain:.1f} {cell.gain:+.1f}" for (_, mix), cell in own.iterrows()}
        lines.append([family, *(texts.get(mix, "") for mix in MIXES), f"{own['error'].mean():.2f}"])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("families", nargs="*")
    parser.add_argument("--further", action="store_true", help="the further families")
    parser.add_argument("--unguarded", action="store_true", help="with safeguard=False and class_prior=None")
    parser.add_argument("--slates-over", type=int, default=slates.FEW_CLASSES, help="classes, past which slates serve")
    options, scores = parser.parse_args(), []
    slates.FEW_CLASSES = options.slates_over
    warnings.simplefilter("ignore")
    for case in cases(options.data, options.families, options.further):
        model = ARGDA(safeguard=False, class_prior=None) if options.unguarded else ARGDA()
        model.fit(case.task.X_source, case.task.y_source, case.task.X_target)
        scores.append(scored(case, np.max(model.target_proba_, axis=1), model.target_labels_ == case.task.y_target))
    cells = cells_of(scores)
    print(table(cells), summary(cells), sep="\n\n")


if __name__ == "__main__":
    main()
