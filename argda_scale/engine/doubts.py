"""Warnings about a fit's input and result, in plain words."""

import warnings

import numpy as np

from argda_scale.basics.settings import Method
from argda_scale.basics.shortfall import ShortfallWarning
from argda_scale.basics.wording import doubt
from argda_scale.engine.loop import Record
from argda_scale.engine.stopping import unsettled
from argda_scale.errors import AdaptationWarning
from argda_scale.neighbors.index import RECALL_GOAL
from argda_scale.propagation import scores

_MANY_MOVED = 0.25
_ROWS_A_CLASS = 10  # with fewer, uneven shares are no news


def warn_of_result(history: list[Record], method: Method) -> None:
    """Judged from the history, so that a resumed run warns as an unbroken one does."""
    last = history[-1]
    recalls = [record[key] for record in history for key in ("recall", "vote_recall")]
    recall = min((recall for recall in recalls if recall is not None), default=1)
    if recall < RECALL_GOAL and method.search.n_probes is None:
        # The default search has weighed recall against time already, so there is nothing to advise.
        chosen = method.search.neighbors != "auto"
        advice = "; neighbors='exact' finds them all" if chosen else ", as finding more takes far longer in this data"
        warnings.warn(
            f"The neighbour search found only {recall:.0%} of the true neighbours{advice}.",
            ShortfallWarning,
            stacklevel=2,
        )
    if unsettled(history, method):
        doubt(
            f"The rounds ended at max_iter={method.max_iter} with {last['changed']:.0%} of the labels still changing; "
            "check a sample of them before you rely on them."
        )
    residual = max(record["cg_residual"] or 0 for record in history)
    if residual > scores.residual_goal(sum(last["class_counts"])):
        warnings.warn(
            f"Label propagation stopped short, at a residual of {residual:.1e}; lower alpha.",
            ShortfallWarning,
            stacklevel=2,
        )
    counts = np.array(last["class_counts"])
    prior, balance = method.labelling.class_prior, method.labelling.balance
    if isinstance(prior, tuple) and not balance:
        warnings.warn(
            "class_prior is given but balance is 0, so the labels are not drawn to those shares. They only weigh the "
            "classes in the alignment, and rule out a class whose share is 0; raise balance to use them in full.",
            AdaptationWarning,
            stacklevel=2,
        )
    if prior is None and balance and not last["balance"] and counts.sum() >= _ROWS_A_CLASS * len(counts):
        warnings.warn(
            "The target's class shares seem far from the source's, so class balancing was switched off. "
            "If you know them, even roughly, give class_prior; or let 'auto' estimate them.",
            AdaptationWarning,
            stacklevel=2,
        )
    if last["balance_moved"] > _MANY_MOVED and prior is None:
        warnings.warn(
            f"Class balancing moved {last['balance_moved']:.0%} of the target labels. If the target's class "
            "shares differ from the source's, give class_prior, or set balance to 0.",
            AdaptationWarning,
            stacklevel=2,
        )
