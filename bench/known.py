"""What a few known target labels gain, on the rows that were not labelled.

python -m bench.known DATA [FAMILY ...] [--tasks N] [--further]
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
from sklearn.base import clone

from argda_scale import ARGDA
from argda_scale.io.readers import stack
from bench.families import Task, families, plain
from bench.further import further

LABELS_A_CLASS, COMPARED = (1, 3, 10), 3


def taught(task: Task, rows: np.ndarray) -> np.ndarray:
    """Whether each target row is right, after a fit that knows these rows."""
    known = dict(zip(rows, task.y_target[rows], strict=True))
    return ARGDA().fit(*task[:3], known=known).target_labels_ == task.y_target


def measure(task: Task, seed: int) -> list[float]:
    """For each count: ours, ours with no labels, and plain with the same. Then suggested and random rows."""
    X, y, target, truth = task
    model, classifier = ARGDA().fit(X, y, target), plain(X, y)
    unaided, figures, compared = model.target_labels_ == truth, [], []
    for count in LABELS_A_CLASS:
        rows = model.suggest(count * len(model.classes_))
        ours = taught(task, rows)
        theirs = clone(classifier).fit(stack([X, target[rows]]), np.r_[y, truth[rows]]).predict(target) == truth
        figures += [np.delete(right, rows).mean() for right in (ours, unaided, theirs)]
        if count == COMPARED:
            drawn = np.random.default_rng(seed).choice(len(truth), len(rows), replace=False)
            # On rows that neither labelled, or taking the hard rows away would flatter the suggestions.
            compared = [np.delete(right, np.r_[rows, drawn]).mean() for right in (ours, taught(task, drawn))]
    return figures + compared


def line(name: str, figures: np.ndarray, gain: float) -> str:
    cells = [" / ".join(f"{value:.1f}" for value in part) for part in np.split(figures, [3, 6, 9])]
    return f"| {name} | {' | '.join(cells[:3])} | {gain:+.1f} | {cells[3]} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("families", nargs="*")
    parser.add_argument("--tasks", type=int, help="only the first so many of each family")
    parser.add_argument("--further", action="store_true", help="the further families")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    print("| family | 1 a class | 3 a class | 10 a class | gain at 3 | suggested / random |\n" + "|---" * 6 + "|")
    rows, gains = [], []
    for family, tasks in (further if arguments.further else families)(arguments.data, arguments.families):
        rows.append(100 * np.mean([measure(task, seed) for seed, task in enumerate(tasks[: arguments.tasks])], axis=0))
        ours, *rivals = rows[-1][3 * LABELS_A_CLASS.index(COMPARED) :][:3]
        gains.append(ours - max(rivals))
        print(line(family, rows[-1], gains[-1]), flush=True)
    print(line("mean", np.mean(rows, axis=0), float(np.mean(gains))))


if __name__ == "__main__":
    main()
