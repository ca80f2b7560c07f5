"""Class balance: draw the target's class priors towards the expected ones, and tell when they do not suit it.

Where a shift has only blurred the class borders, balancing reaches the expected priors by moving those borders.
Where classes are rare or absent, it falls short of the priors, and what it does move cuts through clusters.
"""

from dataclasses import dataclass

import numpy as np

from argda_scale.class_scores import (
    Readout,
    as_matrix,
    best_class,
    class_sums,
    domain_scaled,
    proportions,
    scaled,
    slots_for,
)
from argda_scale.domains import TARGET, Domains
from argda_scale.execution import samples
from argda_scale.execution.plan import Sizing
from argda_scale.execution.samples import SAMPLE_VALUES, spaced_rows
from argda_scale.io.readers import cut
from argda_scale.neighbors.links import link_rows

_STEPS = 10
_ROWS_A_CLASS = 32
_TINY = 1e-100
_POWERS = (1, 0.75, 0.5, 0.25, 0)
_LEAST_DUE, _FEWEST_DUE = 0.7, 10  # a class keeps this share of the labels that it had and is expected to have
CUT_COST_LIMIT, _DOMAIN_CUT_COST_LIMIT = 0.27, 0.1
_STRENGTH = 0.8  # the limit is for this balance, whatever the fit's own
_DOMAIN_ROWS_A_CLASS = 5  # with fewer, a domain's priors differ from the pool's by chance alone


@dataclass(frozen=True)
class Balanced:
    readout: Readout
    labels: np.ndarray
    moved: float  # the share of labels that balancing changed


def sample_places(rows: int, n_classes: int) -> np.ndarray:
    """The rows that the factors are fitted on."""
    if slots_for(n_classes):
        count = _top_k_sampled(rows, n_classes)
        return np.arange(count) * rows // count
    return spaced_rows(rows, n_classes, samples.LARGE_SAMPLE_ROWS)


def _top_k_sampled(rows: int, n_classes: int) -> int:
    return min(rows, max(samples.LARGE_SAMPLE_ROWS, _ROWS_A_CLASS * n_classes))


def balancing_bytes(sizing: Sizing) -> int:
    rows, classes = sizing.layout.n_target, sizing.layout.n_classes
    slots = slots_for(classes)
    sample = 36 * slots * _top_k_sampled(rows, classes) if slots else 20 * min(SAMPLE_VALUES, rows * classes)
    return sample + 2 * SAMPLE_VALUES


def balance(scores: np.ndarray, expected: np.ndarray, strength: float, rejected: np.ndarray | None = None) -> Balanced:
    """Fit one factor a class on a sample of the rows that are not `rejected`, and apply it to all."""
    places = sample_places(len(scores), len(expected))
    sample = proportions(scores[places if rejected is None else places[~rejected[places]]])
    factors, before = class_factors(sample, expected, strength), best_class(sample)
    due = np.minimum(np.bincount(before, minlength=len(expected)), len(sample) * expected)
    # Flat scores reach uneven priors on average only when the common classes take every label. A root is used then.
    for power in _POWERS:
        readout = Readout((factors**power * (expected > 0)).astype(np.float32))
        after = best_class(scaled(sample, readout.factors))
        if not np.any((np.bincount(after, minlength=len(expected)) < _LEAST_DUE * due) & (due >= _FEWEST_DUE)):
            break
    return Balanced(readout, best_classes(scores, readout), float(np.mean(before != after)))


def class_factors(sample: np.ndarray, expected: np.ndarray, strength: float) -> np.ndarray:
    """u, after repeating u = (u · expected / column means of G) ^ strength, with G = sample · u by unit rows."""
    factors = np.ones(len(expected))
    if strength:
        matrix = as_matrix(sample, len(expected)).astype(np.float64)
        for _ in range(_STEPS):
            # The column means of G are u times this, so u cancels, and an absent class gives no 0 / 0.
            means = (1 / np.maximum(matrix @ factors, _TINY)) @ matrix / len(sample)
            factors = (expected / np.where(means > 0, means, 1 / len(sample))) ** strength
    return factors / factors.max()


def best_classes(scores: np.ndarray, readout: Readout) -> np.ndarray:
    spans = cut(0, len(scores), SAMPLE_VALUES // 8 // scores.shape[1])
    return np.concatenate([best_class(readout(scores[start:stop])) for start, stop in spans])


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
    large, pool = (
        np.flatnonzero(np.bincount(ids) >= _DOMAIN_ROWS_A_CLASS * classes),
        class_sums(proba, classes) / len(rows),
    )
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
