"""Reverse votes: each source row also votes for the target rows nearest to it.

Every class then gets a foothold in the target, even one that the shift has moved away from its source rows.
That assumes the expected class shares, so the votes' weight follows `balance`. They are cast between bounded
samples of the two domains, and so fade as the target grows and propagation reaches far enough without them.
"""

from functools import partial

import numpy as np

from argda_scale.blocks.layout import SAMPLE_VALUES, Span, cut
from argda_scale.blocks.readers import MemoryReader, Reader
from argda_scale.blocks.workspace import Workspace
from argda_scale.neighbors.links import link_rows
from argda_scale.neighbors.scan import scan_all
from argda_scale.propagation.balance import expected_shares
from argda_scale.propagation.sample import SAMPLE_ROWS, spaced_rows, with_every_class

_LARGEST_TARGET = 4 * SAMPLE_ROWS  # past this they reach too few rows to repay their search
_VOTERS, _VOTERS_A_TASK = 4_096, 512


class _Blend(Reader):
    """`votes`, in which each of the ascending `rows` gives up the share `weight` for its row of `added`."""

    def __init__(self, votes: Reader, rows: np.ndarray, added: np.ndarray, weight: float) -> None:
        self.votes, self.rows, self.added, self.weight = votes, rows, added, weight
        self.shape, self.dtype = votes.shape, votes.dtype

    def read(self, start: int, stop: int) -> np.ndarray:
        block, within = self.votes.read(start, stop).copy(), slice(*np.searchsorted(self.rows, (start, stop)))
        rows = self.rows[within] - start
        block[rows] = (1 - self.weight) * block[rows] + self.weight * self.added[within]
        return block


def reverse_votes(work: Workspace, rows: Reader, source_labels: np.ndarray, votes: Reader) -> Reader:
    """The target's `votes`, blended with reverse votes that average 1 a row and follow the expected shares."""
    layout, method = work.layout, work.method
    if layout.n_target > _LARGEST_TARGET:
        return votes
    voters = with_every_class(work, "reverse votes", source_labels, min(_VOTERS, SAMPLE_VALUES // rows.shape[1]))
    targets = spaced_rows(layout.n_target, max(rows.shape[1], layout.n_classes))
    k = min(method.n_votes, len(targets))
    search = partial(_nearest, rows.take(voters), MemoryReader(rows.take(layout.n_source + targets)), k)
    links = np.concatenate(work.map(search, cut(0, len(voters), _VOTERS_A_TASK)))
    labels, added = source_labels[voters], np.zeros((len(targets), layout.n_classes), np.float32)
    np.add.at(added, (link_rows(links), labels[:, None]), 1)
    added *= expected_shares(method, source_labels) * len(targets) / (k * np.bincount(labels))
    return _Blend(votes, targets, added, method.balance / 2)


def _nearest(voters: np.ndarray, targets: Reader, k: int, span: Span) -> np.ndarray:
    return scan_all(voters[slice(*span)], targets, (0, len(targets)), k)
