"""Soft target groups: a doubtful row counts towards each of its likely classes in the group means of SP.1.

With few rows, the embedding would otherwise learn the wrong pseudo-labels by heart. Only a bounded sample of the
rows is soft, which on a large target, where that cannot happen, is a small share.
"""

from functools import partial

import numpy as np

from argda_scale.basics.domains import Domains
from argda_scale.basics.samples import spaced_rows
from argda_scale.basics.slates import as_matrix, normalised, one_hot, scaled, score_values, values_in, with_values
from argda_scale.basics.spans import Span, cut
from argda_scale.blocks.readers import Block, Reader
from argda_scale.blocks.runner import Runner
from argda_scale.labelling.labeller import Labelling

_ROWS_A_TASK = 1_024


def softening(
    runner: Runner, domains: Domains, rows: Reader, labelling: Labelling, aside: np.ndarray | None
) -> np.ndarray:
    """What soft membership adds to each target class's sum of `rows`, and then to its size: C × (rank + 1).

    A row's memberships are its squared probabilities, among the classes that some row has, scaled to sum to 1.
    """
    places = spaced_rows(domains.n_target, max(rows.shape[1], score_values(domains.n_classes)))
    labels = labelling.labels if aside is None else labelling.labels[~aside]
    places = places if aside is None else places[~aside[labelling.order[places]]]
    by_row = np.argsort(labelling.order[places])
    members, present = labelling.order[places][by_row], np.bincount(labels, minlength=domains.n_classes) > 0
    proba, own = scaled(labelling.proba.take(places)[by_row], present), labelling.labels[members]
    proba = with_values(proba, normalised(np.square(values_in(proba), dtype=np.float64)))
    weights = as_matrix(proba, domains.n_classes) - as_matrix(one_hot(own, proba), domains.n_classes)
    task = partial(_weighted_sums, rows, domains.target_rows(members), weights)
    step = max(_ROWS_A_TASK, domains.n_classes)
    sums = runner.total(task, cut(0, len(members), step), 8 * domains.n_classes * rows.shape[1])
    return np.column_stack([sums, weights.sum(axis=0)])


def _weighted_sums(rows: Reader, members: np.ndarray, weights: Block, span: Span) -> np.ndarray:
    return weights[slice(*span)].T @ rows.take(members[slice(*span)]).astype(np.float64)


def soften(means: np.ndarray, sizes: np.ndarray, change: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The 2C groups' means and sizes after that change."""
    sums = np.column_stack([means * sizes[:, None], sizes])
    sums[len(change) :] += change
    return sums[:, :-1] / np.where(sizes > 0, sums[:, -1], 1)[:, None], sums[:, -1]
