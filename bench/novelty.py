"""Novelty and `unknown` on targets with classes that their source lacks, and on the same tasks with none.

python -m bench.novelty DATA [FAMILY ...]
"""

import argparse
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

from argda_scale import ARGDA
from bench.families import FAMILIES, Task, families, pair_tasks, plain

UNKNOWN = -1
DEFAULT = ["hint3", "pancreas", "digits", "pacs", "banking77"]
COLUMNS = [
    "new rows",
    "AUROC",
    "AUROC of the nearest source row",
    "new rows caught",
    "other rows taken",
    "taken when no class is new",
    "harmonic mean",
    "plain, at its best threshold",
]


def open_tasks(folder: Path, names: list[str]) -> Iterator[tuple[str, list[tuple[Task, Task]]]]:
    """Pairs of a task with new classes and one without. Real new classes if there are any, or else a third removed."""
    for (family, opened), (_, closed) in zip(families(folder, names, True), families(folder, names), strict=True):
        real = [pair for pair in zip(opened, closed, strict=True) if len(pair[0].y_target) > len(pair[1].y_target)]
        if family == "hint3":
            present = list(pair_tasks(folder, family, FAMILIES[family]))
            yield from ((f"hint3 {bot.split('_')[0]}", [pair]) for bot, pair in zip(present, real, strict=True))
        else:
            yield family, real or [(_without_a_third(task, seed), task) for seed, task in enumerate(closed)]


def _without_a_third(task: Task, seed: int) -> Task:
    classes = np.random.default_rng(seed).permutation(np.unique(task.y_source))
    kept = np.flatnonzero(np.isin(task.y_source, classes[round(len(classes) / 3) :]))
    return task._replace(X_source=task.X_source[kept], y_source=task.y_source[kept])


def harmonic_mean(labels: np.ndarray, truth: np.ndarray, new: np.ndarray) -> float:
    """Of the accuracy on rows of known classes and the share of the others that are called unknown."""
    known, found = np.mean(labels[~new] == truth[~new]), np.mean(labels[new] == UNKNOWN)
    return float(2 * known * found / (known + found or 1))


def measure(task: Task, closed: Task) -> list[float]:
    X, y, target, truth = task
    new, classifier = ~np.isin(truth, y), plain(X, y)
    model = ARGDA(unknown=UNKNOWN).fit(X, y, target)
    taken = model.target_labels_ == UNKNOWN
    distances = [
        NearestNeighbors(n_neighbors=1).fit(scale(X)).kneighbors(scale(target))[0] for scale in (np.asarray, normalize)
    ]
    labels, confidence = classifier.predict(target), classifier.predict_proba(target).max(axis=1)
    return [
        new.mean(),
        roc_auc_score(new, model.target_novelty_),
        max(roc_auc_score(new, distance) for distance in distances),
        taken[new].mean(),
        taken[~new].mean(),
        np.mean(ARGDA(unknown=UNKNOWN).fit(*closed[:3]).target_labels_ == UNKNOWN),
        harmonic_mean(model.target_labels_, truth, new),
        max(harmonic_mean(np.where(confidence < limit, UNKNOWN, labels), truth, new) for limit in set(confidence)),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("families", nargs="*", default=DEFAULT)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    print("| family |", " | ".join(COLUMNS), "|\n" + "|---" * (len(COLUMNS) + 1) + "|")
    rows = []
    for family, pairs in open_tasks(arguments.data, arguments.families):
        rows.append(np.mean([measure(*pair) for pair in pairs], axis=0))
        print(f"| {family} |", *(f"{value:.3f} |" for value in rows[-1]), flush=True)
    print("| mean |", *(f"{value:.3f} |" for value in np.mean(rows, axis=0)))


if __name__ == "__main__":
    main()
