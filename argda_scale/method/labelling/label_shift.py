"""Tell label shift, in the target or in one of its domains, by the graph cut that balancing it costs.

Where a shift has only blurred the class borders, balancing reaches the expected priors by moving those borders.
Where classes are rare or absent, it falls short of the priors, and what it does move cuts through clusters.
"""

from dataclasses import dataclass

import numpy as np

from argda_scale.class_scores import class_sums
from argda_scale.domains import TARGET, Domains
from argda_scale.execution.samples import spaced_rows
from argda_scale.method.labelling.balance import Balanced, balance, best_classes, class_factors, sample_places
from argda_scale.method.labelling.readout import domain_scaled
from argda_scale.neighbors.links import link_rows

CUT_COST_LIMIT = 0.27
_STRENGTH = 0.8  # the limit is for this balance, whatever the fit's own
_ROWS_A_CLASS = 5  # with fewer, a domain's priors differ from the pool's by chance alone
_DOMAIN_CUT_COST_LIMIT = 0.1


@dataclass(frozen=True)
class Pairs:
    """The two ends of some links within the target, as places among the target's rows."""

    near: np.ndarray
    far: np.ndarray

    def cut(self, labels: np.ndarray) -> float:
        """The share of them whose ends differ in label."""
        return float(np.sum(labels[self.near] != labels[self.far]) / max(len(self.near), 1))


def target_pairs(links: np.ndarray, domains: Domains) -> Pairs:
    """Those of a bounded sample of the target's rows, from the neighbour lists of both domains."""
    rows = spaced_rows(domains.n_target, 4 * links.shape[1])
    far = link_rows(links[domains.target_rows(rows)])
    near, slot = np.nonzero(domains.in_target(far))
    return Pairs(rows[near], domains.target_places(far[near, slot]))


def cut_cost(scores: np.ndarray, expected: np.ndarray, pairs: Pairs) -> float:
    """The share of the rows that balancing leaves out of place, plus twice the rise in the share of links cut."""
    cut_before = pairs.cut(balance(scores, expected, 0).labels)
    labels = balance(scores, expected, _STRENGTH).labels
    reached = np.bincount(labels, minlength=len(expected)) / len(labels)
    return float(np.abs(reached - expected).sum() / 2 + 2 * (pairs.cut(labels) - cut_before))


def balance_domains(
    scores: np.ndarray, pooled: Balanced, domains: Domains, pairs: Pairs, strength: float
) -> tuple[np.ndarray, np.ndarray]:
    """Each domain's factors on the scores, and each row's best class under them.

    A domain's own shift favours some classes, so it is balanced towards the priors of the whole target. That is undone
    where it cuts the domain, whose priors then really differ. A small domain borrows the readout of the pool.
    """
    rows, classes = sample_places(len(scores), domains.n_classes), domains.n_classes
    factors = np.ones((len(domains.domain_names.sides), classes), np.float32)
    domain = np.asarray(domains.domain_of(TARGET, slice(None)))
    proba, ids = pooled.readout(scores[rows]), domain[rows]
    large, pool = np.flatnonzero(np.bincount(ids) >= _ROWS_A_CLASS * classes), class_sums(proba, classes) / len(rows)
    for number in large:
        factors[number] = class_factors(proba[ids == number], pool, strength)
    labels, near = best_classes(domain_scaled(scores, factors, domain), pooled.readout), domain[pairs.near]
    reached = np.bincount(labels[rows], minlength=classes) / len(rows)
    for number in large:
        links, own = Pairs(pairs.near[near == number], pairs.far[near == number]), labels[rows[ids == number]]
        gap = np.bincount(own, minlength=classes) / len(own) - reached
        if np.abs(gap).sum() / 2 + 2 * (links.cut(labels) - links.cut(pooled.labels)) > _DOMAIN_CUT_COST_LIMIT:
            factors[number] = 1
    return factors, np.where((factors == 1).all(axis=1)[domain], pooled.labels, labels)
