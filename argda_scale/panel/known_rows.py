"""Whether known labels are on the rows that they were made for, judged by a classifier that has not seen them."""

from collections.abc import Callable

import numpy as np
from scipy.special import bdtr, bdtrc

from argda_scale.class_scores import best_class, values_in
from argda_scale.errors import InputError
from argda_scale.execution.samples import CHECKED_ROWS
from argda_scale.messages import counted, doubt

_CAUSES = {-1: "as if they count from 1", -2: "as if they are a spreadsheet's line numbers", 1: "as if one was lost"}
_DOUBT_LEVEL, _REFUSAL_LEVEL = 0.01, 0.002


def check_known_rows(
    rows: np.ndarray, labels: np.ndarray, n_target: int, classify: Callable[[np.ndarray], np.ndarray]
) -> None:
    """Refuse `labels` that fit other rows than their own `rows`, and doubt those that fit none.

    `labels` are class numbers. `classify` gives the probabilities of ascending target rows, from the source alone.
    """
    if not len(rows):
        return
    step = -(-len(rows) // CHECKED_ROWS)
    rows, labels = rows[::step], labels[::step]
    moved = {offset: np.clip(rows + offset, 0, n_target - 1) for offset in (0, *_CAUSES, 2)}
    asked = np.unique(list(moved.values()))
    proba = classify(asked)
    said = {offset: best_class(proba)[np.searchsorted(asked, at)] for offset, at in moved.items()}
    hits = {offset: each == labels for offset, each in said.items()}

    def by_chance(offset: int) -> float:
        """The probability of so many hits, were the labels shuffled."""
        return _at_least(hits[offset].sum(), len(rows), _chance(labels, said[offset]))

    if by_chance(0) < _DOUBT_LEVEL:
        return
    best = max(_CAUSES, key=lambda offset: hits[offset].sum())
    # In a target that is sorted by class, the neighbours on both sides fit better than a hard row does itself.
    wins, losses = np.sum(hits[best] > hits[-best]), np.sum(hits[best] < hits[-best])
    agreeing = f"{hits[0].sum()} of {counted(len(rows), 'known label')} agree with a plain classifier"
    if max(by_chance(best), _at_least(wins, wins + losses, 0.5)) < _REFUSAL_LEVEL:
        raise InputError(
            f"Only {agreeing}, but {hits[best].sum()} do with {best:+} on each row number, {_CAUSES[best]}; "
            "count the target's rows from 0."
        )
    # Suggested rows are hard ones, on which an unsure classifier may well do no better than chance.
    confidence = values_in(proba).max(axis=1)[np.searchsorted(asked, rows)].mean()
    if bdtr(hits[0].sum(), len(rows), min(1, (confidence + _chance(labels, said[0])) / 2)) < _DOUBT_LEVEL:
        doubt(
            f"Only {agreeing}, no more than by chance; check that their rows are those of this target, and that "
            "it has not been sorted since."
        )


def _chance(labels: np.ndarray, said: np.ndarray) -> float:
    return float(np.mean(labels[:, None] == said))


def _at_least(hits: int, trials: int, rate: float) -> float:
    return float(bdtrc(hits - 1, trials, rate)) if hits else 1.0
