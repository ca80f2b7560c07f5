"""Tell a target whose class shares differ from the source's, by the strain that balancing it takes.

Where a shift has only blurred the class borders, balancing reaches the expected shares by moving those borders.
Where classes are rare or absent, it falls short of the shares, and what it does move cuts through clusters.
"""

from dataclasses import dataclass

import numpy as np

from argda_scale.basics.domains import Domains
from argda_scale.basics.samples import spaced_rows
from argda_scale.blocks.readers import Reader
from argda_scale.blocks.runner import Runner
from argda_scale.labelling.balance import balance
from argda_scale.neighbors.links import link_rows

STRAIN_LIMIT = 0.27
_STRENGTH = 0.8  # the limit is for this balance, whatever the fit's own


@dataclass(frozen=True)
class Pairs:
    """The two ends of some links within the target, as places among the target's rows."""

    near: np.ndarray
    far: np.ndarray

    def cut(self, labels: np.ndarray) -> float:
        """The share of them whose ends differ in label."""
        return float(np.sum(labels[self.near] != labels[self.far]) / max(len(self.near), 1))


def target_pairs(links: Reader, domains: Domains) -> Pairs:
    """Those of a bounded sample of the target's rows, from the neighbour lists of both domains."""
    rows = spaced_rows(domains.n_target, 4 * links.shape[1])
    far = link_rows(links.take(domains.target_rows(rows)))
    near, slot = np.nonzero(domains.in_target(far))
    return Pairs(rows[near], domains.target_places(far[near, slot]))


def strain(runner: Runner, scores: Reader, expected: np.ndarray, pairs: Pairs) -> float:
    """The share of the rows that balancing leaves out of place, plus twice the rise in the share of links cut."""
    cut_before = pairs.cut(balance(runner, scores, expected, 0).labels)
    labels = balance(runner, scores, expected, _STRENGTH).labels
    reached = np.bincount(labels, minlength=len(expected)) / len(labels)
    return float(np.abs(reached - expected).sum() / 2 + 2 * (pairs.cut(labels) - cut_before))
