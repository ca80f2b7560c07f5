"""The defaults against a plain classifier, on every family of real shifts and four mixes of target classes.

python -m bench.scoreboard DATA [FAMILY ...] [--known 20]
"""

import argparse
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from argda_scale import ARGDA, class_scores
from bench.families import Task, families, plain
from bench.further import further

MIXES = ["natural", "skewed", "absent", "dominated"]
SMALLEST_TARGET, _BINS = 50, 5


class Case(NamedTuple):
    family: str
    mix: str
    task: Task
    plain_right: np.ndarray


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
    return {mix: np.sort(rows) for mix, rows in chosen.items() if len(rows) >= SMALLEST_TARGET}


def cases(folder: Path, names: Iterable[str] = (), others: bool = False) -> Iterator[Case]:
    for family, tasks in (further if others else families)(folder, names):
        for seed, (X, y, target, truth) in enumerate(tasks):
            right = plain(X, y).predict(target) == truth
            for mix, rows in mixed_rows(truth, seed).items():
                yield Case(family, mix, Task(X, y, target[rows], truth[rows]), right[rows])


def calibration_error(confidence: np.ndarray, right: np.ndarray) -> float:
    """How far confidence is from accuracy, on average over equally full bins of rising confidence."""
    gaps = (confidence - right)[np.argsort(confidence, kind="stable")]
    return float(np.mean([abs(part.mean()) for part in np.array_split(gaps, _BINS)]))


def suggested_labels(task: Task, n: int) -> dict:
    """The true labels of the rows that a first fit suggests."""
    rows = ARGDA().fit(*task[:3]).suggest(min(n, len(task.y_target) // 3))
    return {int(row): task.y_target[row] for row in rows}


def scored(case: Case, model: ARGDA, n_known: int = 0) -> dict:
    """On the rows whose labels the fit was not given."""
    known = suggested_labels(case.task, n_known) if n_known else {}
    model.fit(*case.task[:3], known=known)
    rows = np.setdiff1d(np.arange(len(case.plain_right)), list(known))
    confidence, right = model.target_proba_.max(axis=1)[rows], (model.target_labels_ == case.task.y_target)[rows]
    return {
        "family": case.family,
        "mix": case.mix,
        "plain": 100 * case.plain_right[rows].mean(),
        "gain": 100 * (right.mean() - case.plain_right[rows].mean()),
        "error": calibration_error(confidence, right),
        "too sure": confidence.mean() - right.mean(),
    }


def summary(runs: pd.DataFrame) -> str:
    """Means weigh every family alike. Losses are counted run by run, as a user meets them."""
    cells, gains = runs.groupby(["mix", "family"])[["gain", "error"]].mean(), runs["gain"]
    natural = cells.index.get_level_values("mix") == "natural"
    return (
        f"gain {cells['gain'][natural].mean():+.2f} on the natural mix and {cells['gain'][~natural].mean():+.2f} on "
        f"the uneven ones. Of {len(runs)} runs, {np.mean(gains < -5):.1%} are over 5 down, the worst "
        f"{gains.min():.1f}, and {np.mean(runs['too sure'] > 0.2):.1%} are over 20 too sure. "
        f"Calibration error {cells['error'].mean():.3f}."
    )


def table(runs: pd.DataFrame) -> str:
    """A cell has the rival's accuracy and our gain, as means over one family's tasks."""
    lines = [["", *MIXES, "calibration error"], ["---"] * (len(MIXES) + 2)]
    for family, own in runs.groupby(["family", "mix"], sort=False).mean().groupby("family", sort=False):
        texts = {mix: f"{cell.plain:.1f} {cell.gain:+.1f}" for (_, mix), cell in own.iterrows()}
        lines.append([family, *(texts.get(mix, "") for mix in MIXES), f"{own['error'].mean():.2f}"])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("families", nargs="*")
    parser.add_argument("--further", action="store_true", help="the further families")
    parser.add_argument("--known", type=int, default=0, help="label so many suggested rows, and fit again")
    parser.add_argument("--alone", action="store_true", help="ARG-DA alone: safeguard=False and class_prior=None")
    parser.add_argument(
        "--top-k-over", type=int, default=class_scores.FEW_CLASSES, help="classes, past which scores are top-k"
    )
    options = parser.parse_args()
    class_scores.FEW_CLASSES = options.top_k_over
    warnings.simplefilter("ignore")
    model = ARGDA(safeguard=False, class_prior=None) if options.alone else ARGDA()
    found = cases(options.data, options.families, options.further)
    runs = pd.DataFrame(scored(case, model, options.known) for case in found)
    print(table(runs), summary(runs), sep="\n\n")


if __name__ == "__main__":
    main()
