"""Reverse votes: each source row also votes for the target rows nearest to it.

Every class then gets a foothold in the target, even one that the shift has moved away from its source rows.
That assumes the expected class shares, so the votes' weight follows `balance`. They are cast between bounded
samples of the two domains, and so fade as the target grows and propagation reaches far enough without them.
"""

from functools import partial

import numpy as np
from scipy import sparse

from argda_scale.basics import samples
from argda_scale.basics.samples import sample_size, spaced_rows
from argda_scale.basics.slates import added, class_sums, from_matrix, score_values, values_in, with_values
from argda_scale.basics.spans import Span, cut
from argda_scale.blocks.readers import MemoryReader, Reader
from argda_scale.guessing.question import Question
from argda_scale.neighbors.links import link_rows
from argda_scale.neighbors.scan import scan_all

_VOTERS, _VOTERS_A_TASK = 4_096, 512


class _Blend(Reader):
    """`votes`, in which each of the ascending `rows` gives up the share `weight` for its row of `added`."""

    def __init__(self, votes: Reader, rows: np.ndarray, added: np.ndarray, weight: float) -> None:
        self.votes, self.rows, self.added, self.weight = votes, rows, added, weight
        self.shape, self.dtype = votes.shape, votes.dtype

    def read(self, start: int, stop: int) -> np.ndarray:
        block, within = self.votes.read(start, stop).copy(), slice(*np.searchsorted(self.rows, (start, stop)))
        rows = self.rows[within] - start
        parts = (block[rows], 1 - self.weight), (self.added[within], self.weight)
        block[rows] = added(*(with_values(part, weight * values_in(part)) for part, weight in parts))
        return block


def reverse_votes(question: Question, votes: Reader) -> Reader:
    """The target's `votes`, blended with reverse votes that average 1 a row and follow the expected shares."""
    rows, domains = question.index.rows, question.domains
    if not question.balance or domains.n_target > samples.LARGE_SAMPLE_ROWS:  # too few rows would get one
        return votes
    voters = domains.source_sample(question.draws, "reverse votes", sample_size(rows.shape[1], _VOTERS))
    targets = spaced_rows(domains.n_target, max(rows.shape[1], score_values(domains.n_classes)))
    k = min(question.settings.n_votes, len(targets))
    search = partial(_nearest, rows.take(voters), MemoryReader(rows.take(domains.target_rows(targets))), k)
    links = np.concatenate(question.index.searcher.runner.map(search, cut(0, len(voters), _VOTERS_A_TASK)))
    labels, shares = domains.labels[voters], question.shares
    if shares is None:
        shares = class_sums(votes.take(targets), domains.n_classes)
        shares /= shares.sum()
    ends = link_rows(links).ravel(), np.repeat(labels, k)
    cast = sparse.csr_array((np.ones(links.size), ends), (len(targets), domains.n_classes))
    cast.data *= (shares * len(targets) / (k * np.bincount(labels)))[cast.indices]
    return _Blend(votes, targets, from_matrix(cast.astype(np.float32)), question.balance / 2)


def _nearest(voters: np.ndarray, targets: Reader, k: int, span: Span) -> np.ndarray:
    return scan_all(voters[slice(*span)], targets, (0, len(targets)), k)
