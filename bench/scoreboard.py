"""The defaults against a plain classifier, on families of real shifts with even and uneven classes.

python -m bench.scoreboard DATA [FAMILY ...] [--large | --uneven | --further] [--known 20]

With `--known`, the suggested rows are labelled and both sides learn from them. The other rows are scored.
"""

import argparse
import warnings
from collections.abc import Iterable, Iterator
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier

from argda_scale import ARGDA, class_scores
from argda_scale.io.readers import stack
from bench.families import Task, families, plain
from bench.further import further

FEWEST_ROWS, _BINS = 50, 5
_PLAIN_ROWS = 20_000  # of a whole domain, that the rival's four classifiers learn from
_PARTIAL = ("digits", "coil", "surf", "dsads")
_KINDS = {"natural": "natural", "rare in both": "uneven source", "rare in source": "uneven source"}


class Case(NamedTuple):
    family: str
    mix: str
    task: Task
    large: bool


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
    return {mix: np.sort(rows) for mix, rows in chosen.items() if len(rows) >= FEWEST_ROWS}


def _rare_rows(labels: np.ndarray, classes: np.ndarray, seed: int) -> np.ndarray:
    """The rows that remain when `classes` are thinned in turn from 1:1 to 30:1, though to no fewer than 5 rows."""
    rng, kept = np.random.default_rng(seed), []
    for label, share in zip(classes, np.geomspace(1, 1 / 30, len(classes)), strict=True):
        rows = rng.permutation(np.flatnonzero(labels == label))
        kept.append(rows[: max(5, round(share * len(rows)))])
    return np.sort(np.concatenate(kept))


def mixed_tasks(task: Task, seed: int) -> dict[str, Task]:
    """The task under each mix of its target, and with rare classes in its source. Common classes stay common."""
    X, y, target, truth = task
    classes, sizes = np.unique(y, return_counts=True)
    classes = classes[np.argsort(-sizes * np.random.default_rng(seed).uniform(0.5, 1, len(sizes)))]
    rare = _rare_rows(y, classes, seed)
    rows = {mix: (np.arange(len(y)), each) for mix, each in mixed_rows(truth, seed).items()}
    rows |= {"rare in both": (rare, _rare_rows(truth, classes, seed)), "rare in source": (rare, np.arange(len(truth)))}
    return {
        mix: Task(X[own], y[own], target[other], truth[other])
        for mix, (own, other) in rows.items()
        if min(len(own), len(other)) >= FEWEST_ROWS
    }


def cases(folder: Path, kind: str = "small", names: Iterable[str] = ()) -> Iterator[Case]:
    """Of the "small" families, the "further" ones, or whole domains: "large" in their natural mix, or "uneven".

    "partial" has further draws of the half of the classes that a target keeps, since the draw decides how hard it is.
    """
    if kind == "partial":
        for family, tasks in families(folder, names or _PARTIAL):
            for task, seed in product(tasks[:2], range(10, 16)):
                yield Case(family, "absent", mixed_tasks(task, seed)["absent"], False)
        return
    large = kind in ("large", "uneven")
    for family, tasks in further(folder, names) if kind == "further" else families(folder, names, large=large):
        for seed, task in enumerate(tasks):
            for mix, each in ({"natural": task} if kind == "large" else mixed_tasks(task, seed)).items():
                if kind != "uneven" or mix not in _KINDS:
                    yield Case(family, mix, each, large)


def rival(case: Case, known: np.ndarray) -> np.ndarray:
    """Its probabilities for the target. The `known` rows are repeated up to a fifth of the source, at most 100 times.

    On whole domains, it is the mean of `plain` on a sample and of gradient boosting on all rows.
    """
    X, y, target, truth = case.task
    if len(known):
        again = np.tile(known, int(np.clip(len(y) / 5 / len(known), 1, 100)))
        order = np.random.default_rng(0).permutation(len(y) + len(again))
        X, y = stack([X, target[again]])[order], np.r_[y, truth[again]][order]
    if not case.large:
        return plain(X, y).predict_proba(target)
    rows = np.union1d(np.arange(len(y))[:_PLAIN_ROWS], np.unique(y, return_index=True)[1])
    both = plain(X[rows], y[rows]), HistGradientBoostingClassifier(l2_regularization=1, random_state=0).fit(X, y)
    return np.mean([each.predict_proba(target) for each in both], axis=0)


def suggested_rows(model: ARGDA, task: Task, n: int) -> np.ndarray:
    """Ascending target rows, which a first fit suggests."""
    return np.sort(model.fit(*task[:3]).suggest(min(n, len(task.y_target) // 3))) if n else np.empty(0, int)


def calibration_error(confidence: np.ndarray, right: np.ndarray) -> float:
    """How far confidence is from accuracy, on average over equally full bins of rising confidence."""
    gaps = (confidence - right)[np.argsort(confidence, kind="stable")]
    return float(np.mean([abs(part.mean()) for part in np.array_split(gaps, _BINS)]))


class Scores(NamedTuple):
    accuracy: float  # in percent
    macro_f1: float  # in percent, over the classes that the target has
    brier: float
    recalls: np.ndarray  # of the classes with 20 rows or more

    @classmethod
    def of(cls, proba: np.ndarray, truth: np.ndarray) -> "Scores":
        """`truth` holds column numbers of `proba`."""
        labels = proba.argmax(axis=1)
        true, said, hits = (
            np.bincount(each, minlength=proba.shape[1]) for each in (truth, labels, truth[labels == truth])
        )
        brier = np.mean(np.einsum("ij,ij->i", proba, proba) - 2 * proba[np.arange(len(truth)), truth] + 1)
        macro_f1 = np.mean(2 * hits[true > 0] / (true + said)[true > 0])
        return cls(100 * hits.sum() / len(truth), 100 * macro_f1, float(brier), hits[true >= 20] / true[true >= 20])

    def over(self, other: "Scores") -> dict[str, float]:
        """The gains. A class is lost if the other finds half of it, and these labels find under half as much."""
        lost = np.any((other.recalls >= 0.5) & (self.recalls < other.recalls / 2))
        gains = np.subtract(self[:3], other[:3])
        return dict(zip(("accuracy", "macro-F1", "Brier", "lost"), (*gains, float(lost)), strict=True))


def compared(ours: np.ndarray, theirs: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    error = calibration_error(ours.max(axis=1), ours.argmax(axis=1) == truth)
    return Scores.of(ours, truth).over(Scores.of(theirs, truth)) | {"calibration error": error}


def scored(case: Case, model: ARGDA, n_known: int = 0) -> dict:
    """On the rows whose labels the fit was not given."""
    known, truth = suggested_rows(model, case.task, n_known), case.task.y_target
    model.fit(*case.task[:3], known=dict(zip(known.tolist(), truth[known], strict=True)))
    answers = np.asarray(model.target_proba_), rival(case, known), np.searchsorted(model.classes_, truth)
    return {"family": case.family, "mix": case.mix} | compared(*(np.delete(each, known, axis=0) for each in answers))


def summary(runs: pd.DataFrame, by: str = "kind") -> str:
    """A Markdown table by "kind" of mix or by "family". Means weigh every family alike, and losses count runs."""

    def cells(part: pd.DataFrame) -> dict[str, str]:
        means = part.groupby(["mix", "family"]).mean(numeric_only=True).mean()
        return {
            "runs": str(len(part)),
            **{name: f"{means[name]:+.1f}" for name in ("accuracy", "macro-F1")},
            "Brier": f"{means['Brier']:+.3f}",
            "calibration error": f"{means['calibration error']:.2f}",
            **{f"{name} over 5 down": f"{np.mean(part[name] < -5):.1%}" for name in ("accuracy", "macro-F1")},
            "lose a class": f"{part['lost'].mean():.1%}",
            "worst": f"{part['accuracy'].min():+.0f}",
        }

    runs = runs.assign(kind=runs["mix"].map(lambda mix: _KINDS.get(mix, "uneven target")))
    rows = {name: cells(part) for name, part in [*runs.groupby(by), ("all", runs)]}
    lines = [
        ["", *rows["all"]],
        ["---"] * (len(rows["all"]) + 1),
        *([name, *row.values()] for name, row in rows.items()),
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("families", nargs="*")
    kinds = {"large": "whole domains", "uneven": "whole domains with uneven targets", "further": "the further families"}
    for kind, meaning in kinds.items():
        parser.add_argument(f"--{kind}", dest="kind", action="store_const", const=kind, default="small", help=meaning)
    parser.add_argument("--known", type=int, default=0, help="label so many suggested rows, and fit again")
    parser.add_argument("--alone", action="store_true", help="ARG-DA alone: safeguard=False and class_prior=None")
    parser.add_argument(
        "--top-k-over", type=int, default=class_scores.FEW_CLASSES, help="classes, past which scores are top-k"
    )
    options = parser.parse_args()
    class_scores.FEW_CLASSES = options.top_k_over
    warnings.simplefilter("ignore")
    model = ARGDA(safeguard=False, class_prior=None) if options.alone else ARGDA()
    found = cases(options.data, options.kind, options.families)
    runs = pd.DataFrame(scored(case, model, options.known) for case in found)
    print(summary(runs, "family"), summary(runs), sep="\n\n")


if __name__ == "__main__":
    main()
