"""The target rows that most deserve a look."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from argda_scale.basics.slates import classes_in, values_in
from argda_scale.engine.results import Fit
from argda_scale.novelty.detector import LIMIT
from argda_scale.report.tallies import least

_ROWS = 10  # for each reason


@dataclass(frozen=True)
class Review:
    """Labels are places among the answers. A row may be there for several reasons."""

    reasons: dict[str, range]  # the places of each one's rows
    rows: np.ndarray
    labels: np.ndarray
    confidence: np.ndarray
    runners_up: np.ndarray
    baseline: np.ndarray
    novelty: np.ndarray


def review_of(fit: Fit, answers: np.ndarray) -> Review:
    def disputed(rows: slice) -> np.ndarray:
        return np.where(fit.labels[rows] != fit.baseline_labels[rows], -fit.confidence[rows], np.inf)

    def without_known(key: Callable[[slice], np.ndarray]) -> Callable[[slice], np.ndarray]:
        def values(rows: slice) -> np.ndarray:
            block, known = np.array(key(rows)), fit.domains.known
            block[known[(rows.start <= known) & (known < rows.stop)] - rows.start] = np.inf
            return block

        return values

    keys = {
        "The least confident": lambda rows: fit.confidence[rows],
        "The surest that the baseline disputes": disputed,
        "The least like any source class": lambda rows: np.where(fit.novelty[rows] > LIMIT, -fit.novelty[rows], np.inf),
    }
    found = {reason: least(without_known(key), len(fit.labels), _ROWS) for reason, key in keys.items()}
    rows, ends = np.concatenate(list(found.values())), np.cumsum([0, *map(len, found.values())]).tolist()
    reasons = {reason: range(ends[at], ends[at + 1]) for at, reason in enumerate(found) if len(found[reason])}
    labels = answers[rows]
    runners_up = [_runner_up(fit, row, label) for row, label in zip(rows.tolist(), labels.tolist(), strict=True)]
    others = np.array(runners_up, int), fit.baseline_labels[rows]
    return Review(reasons, rows, labels, fit.confidence[rows], *others, fit.novelty[rows])


def _runner_up(fit: Fit, row: int, label: int) -> int:
    """-1 if the row's slate holds no other class."""
    proba = fit.proba.read(row, row + 1)
    classes, values = classes_in(proba)[0], values_in(proba)[0]
    others = np.flatnonzero((classes != label) & (classes >= 0))
    return int(classes[others[values[others].argmax()]]) if len(others) else -1
