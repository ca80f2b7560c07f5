"""Tell a target whose class shares differ from the source's, by the strain that balancing it takes.

Where a shift has only blurred the class borders, balancing reaches the expected shares by moving those borders.
Where classes are rare or absent, it falls short of the shares, and what it does move cuts through clusters.
"""

from dataclasses import dataclass

import numpy as np

from argda_scale.blocks.readers import Reader
from argda_scale.blocks.workspace import Workspace
from argda_scale.neighbors.links import link_rows
from argda_scale.propagation.balance import decide
from argda_scale.propagation.sample import spaced_rows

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


def target_pairs(links: Reader, n_source: int) -> Pairs:
    """Those of a bounded sample of the target's rows, from the neighbour lists of both domains."""
    rows = spaced_rows(len(links) - n_source, 4 * links.shape[1])
    far = link_rows(links.take(n_source + rows))
    near, slot = np.nonzero(far >= n_source)
    return Pairs(rows[near], far[near, slot] - n_source)


def strain(work: Workspace, scores: Reader, expected: np.ndarray, pairs: Pairs) -> float:
    """The share of the rows that balancing leaves out of place, plus twice the rise in the share of links cut."""
    cut_before = pairs.cut(decide(work, scores, expected, 0).labels)
    labels = decide(work, scores, expected, _STRENGTH).labels
    reached = np.bincount(labels, minlength=len(expected)) / len(labels)
    return float(np.abs(reached - expected).sum() / 2 + 2 * (pairs.cut(labels) - cut_before))
