"""Each target domain's own class shares, as factors on its rows' scores before the readout.

A domain's own shift favours some classes, so it is balanced towards the shares of the whole target. That is undone
where it strains the domain, whose shares then really differ. A small domain borrows the readout of the pool.
"""

import numpy as np

from argda_scale.basics.domains import TARGET, Domains
from argda_scale.basics.slates import class_sums, scaled
from argda_scale.blocks.readers import Reader
from argda_scale.blocks.runner import Runner
from argda_scale.labelling.balance import Balanced, best_classes, class_factors, sample_places
from argda_scale.labelling.readout import shares
from argda_scale.labelling.strain import Pairs

_ROWS_A_CLASS = 5  # with fewer, a domain's shares differ from the pool's by chance alone
_STRAIN_LIMIT = 0.1


class Tilted(Reader):
    def __init__(self, scores: Reader, domains: Domains, tilts: np.ndarray) -> None:
        self.scores, self.tilts, self.shape, self.dtype = scores, tilts, scores.shape, scores.dtype
        self.ids = np.asarray(domains.domain_of(TARGET, slice(None)))

    def read(self, start: int, stop: int) -> np.ndarray:
        return scaled(shares(self.scores.read(start, stop)), self.tilts, self.ids[start:stop])

    def take(self, rows: np.ndarray, step: int | None = None) -> np.ndarray:
        return scaled(shares(self.scores.take(rows, step)), self.tilts, self.ids[rows])


def tilt(
    runner: Runner, scores: Reader, pooled: Balanced, domains: Domains, pairs: Pairs, strength: float
) -> tuple[Tilted, np.ndarray]:
    """The tilted scores, and each row's best class under them."""
    rows, classes = sample_places(len(scores), domains.n_classes), domains.n_classes
    tilted = Tilted(scores, domains, np.ones((len(domains.roster.sides), classes), np.float32))
    proba, ids = pooled.readout(scores.take(rows)), tilted.ids[rows]
    large, pool = np.flatnonzero(np.bincount(ids) >= _ROWS_A_CLASS * classes), class_sums(proba, classes) / len(rows)
    for number in large:
        tilted.tilts[number] = class_factors(proba[ids == number], pool, strength)
    labels, near = best_classes(runner, tilted, pooled.readout), tilted.ids[pairs.near]
    reached = np.bincount(labels[rows], minlength=classes) / len(rows)
    for number in large:
        links, own = Pairs(pairs.near[near == number], pairs.far[near == number]), labels[rows[ids == number]]
        gap = np.bincount(own, minlength=classes) / len(own) - reached
        if np.abs(gap).sum() / 2 + 2 * (links.cut(labels) - links.cut(pooled.labels)) > _STRAIN_LIMIT:
            tilted.tilts[number] = 1
    return tilted, np.where((tilted.tilts == 1).all(axis=1)[tilted.ids], pooled.labels, labels)
