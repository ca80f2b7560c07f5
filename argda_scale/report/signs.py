"""Signs, read from a finished fit without target labels, that its result should not be trusted."""

from collections.abc import Iterator, Sequence

import numpy as np

from argda_scale.blocks.machine import format_size
from argda_scale.report.digest import Digest

_UNSETTLED = 0.05  # share of labels that still changed in the last round
_NEAR_GUESS = 0.2  # how far mean confidence is along the way from a blind guess to certainty
_SHIFTED = 0.25  # share of target rows that would have to move for its class shares to be the source's
_NAMED_CLASSES = 5


def doubts(digest: Digest, names: Sequence[str]) -> Iterator[str]:
    """One sentence or two for each sign found: what it is, and what to try."""
    tally, changed = digest.tally, digest.history[-1]["changed"]
    if changed is not None and changed > _UNSETTLED:
        yield (
            f"The labels had not settled: {changed:.0%} of them changed in the last round. "
            "Raise --max-iter, or let argda tune choose the settings."
        )

    guess = 1 / digest.n_classes
    if tally.mean_confidence < guess + _NEAR_GUESS * (1 - guess):
        yield (
            f"Confidence is low: {tally.mean_confidence:.2f} on average; a blind guess has {guess:.2g}. "
            "The classes may overlap in these features. Check a sample of the labels, or try argda tune."
        )

    source_shares = tally.source_rows[: digest.n_classes] / tally.source_rows.sum()
    target_rows = tally.target_rows[: digest.n_classes]
    n_target = max(1, target_rows.sum())
    # In a small target, a rare class may be absent and the shares may differ by chance alone.
    empty = np.flatnonzero((target_rows == 0) & (source_shares * n_target >= 5))
    if len(empty):
        listed = ", ".join(names[index] for index in empty[:_NAMED_CLASSES])
        more = f" and {len(empty) - _NAMED_CLASSES:,} more" if len(empty) > _NAMED_CLASSES else ""
        yield (
            f"No target row was given these classes: {listed}{more}. "
            "If the target does hold them, their rows carry other labels."
        )
    shift = np.abs(target_rows / n_target - source_shares).sum() / 2
    if digest.assessment["shares"] == "source" and shift > _SHIFTED + np.sqrt(source_shares / n_target).sum() / 2:
        yield (
            f"The target's class shares are far from the source's: {shift:.0%} of its rows would have to "
            "change class to match. If you do not expect that, give the shares with --class-prior."
        )

    peak = max(stage["peak_bytes"] for stage in digest.stages)
    if peak > max(digest.plan.budget, digest.earlier_peak):
        yield (
            f"Memory peaked at {format_size(peak)}, over the budget of {format_size(digest.plan.budget)}. "
            "The labels are not affected. Under a hard limit, leave that much room above --memory."
        )
