"""When the rounds end."""

from typing import Any

from argda_scale.basics.settings import Method
from argda_scale.blocks.layout import Layout

# The defaults of `tol`. The searches' own misses change more labels in a large job, and far more among many classes.
_TOL, _TOL_AFTER_HEAD_START, _CROWDED_TOL = 0.002, 0.02, 0.1
_POOR_RECALL, _LEVEL = 0.9, 0.75
_MANY_CHANGES = 0.05  # of the labels, in the last round


def likely_rounds(layout: Layout, method: Method, head_start: bool) -> int:
    """For the plan's time."""
    few = method.tol is None and (head_start or layout.crowded)
    return min(method.max_iter + 1, 2 + layout.crowded) if few else method.max_iter + 1


def finished(history: list[dict[str, Any]], method: Method, crowded: bool, head_start: bool) -> bool:
    """Whether the last round of `history` is the last of the fit."""
    if len(history) > method.max_iter:
        return True
    if (changed := history[-1]["changed"]) is None:
        return False
    if method.tol is not None:
        return bool(changed < method.tol)
    if not (crowded or head_start):
        return bool(changed < _TOL)
    return changed < (_CROWDED_TOL if crowded else _TOL_AFTER_HEAD_START) or _only_misses_change(*history[-2:])


def unsettled(history: list[dict[str, Any]], method: Method) -> bool:
    """Whether `max_iter` ended the rounds while many labels still changed, and not just by the search's misses."""
    if len(history) <= method.max_iter or (changed := history[-1]["changed"]) is None:
        return False
    return changed >= max(_MANY_CHANGES, method.tol or 0) and not _only_misses_change(*history[-2:])


def _only_misses_change(before: dict[str, Any], last: dict[str, Any]) -> bool:
    """A poor search misses other neighbours in each round, so the changes level off and the labels never settle."""
    poor = any(last[key] is not None and last[key] < _POOR_RECALL for key in ("recall", "vote_recall"))
    return poor and before["changed"] is not None and last["changed"] > _LEVEL * before["changed"]
