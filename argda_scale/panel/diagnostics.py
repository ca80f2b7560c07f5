"""What can be measured of a labelling without true labels, on the pilot sample. The combiner weighs these."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from argda_scale.class_scores import best_class, class_sums, scores_of, values_in
from argda_scale.execution.samples import spaced_rows
from argda_scale.execution.sums import block_means
from argda_scale.io.readers import Derived, Reader
from argda_scale.neighbors.finder import Finder
from argda_scale.neighbors.links import link_rows
from argda_scale.neighbors.scan import scan_all
from argda_scale.panel.classifiers import leading
from argda_scale.preprocessing.features import purity, unit_rows, whitening

Diagnostics = dict[str, float]

AXES = 256  # of the PCA space, that are looked at
_QUERIES, _NEAREST, _LINKS = 2_048, 5, 8
_RIDGE = 0.003  # of the total variance
_FLOOR = 0.04  # keeps a ratio or a logarithm steady near 0
_VACANT = 0.25  # of its prior in the source: a class with fewer labels seems absent from the target
_DISPUTES = 10  # known rows must settle so many to count for half
_FEW_KNOWN, _FADING_KNOWN, _MANY_KNOWN = 5, 30, 50


def purity_of(rows: Reader, labels: np.ndarray, unit: bool) -> float:
    """How often a source row's nearest rows have its label: 0 by chance, and 1 always."""
    rows = Derived(rows, lambda block: unit_rows(block.copy()), rows.shape[1]) if unit else rows
    own = spaced_rows(len(rows), 1, _QUERIES).astype(np.int32)
    near = link_rows(scan_all(rows.take(own), rows, min(_NEAREST, len(rows) - 1), own))
    return purity(near, own, labels, beyond_chance=True)


@dataclass(frozen=True)
class Pilot:
    """A sample of both domains in the PCA space. Labellings are of its target rows."""

    source: np.ndarray
    labels: np.ndarray  # the source rows', with every class
    target: np.ndarray
    unit: bool
    source_priors: np.ndarray
    known: np.ndarray  # the places in `target` of rows whose labels are known
    known_labels: np.ndarray

    @cached_property
    def _links(self) -> np.ndarray:
        """Each target row's nearest others, in a space that no labelling has shaped."""
        rows = unit_rows(leading(self.target).copy()) if self.unit else leading(self.target)
        if len(rows) == 1:
            return np.zeros((1, 1), int)
        return link_rows(Finder(rows)(rows, _LINKS, np.arange(len(rows), dtype=np.int32)))

    @cached_property
    def _whitened(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The source, its class means and the target, whitened by the source's covariance within classes."""
        means = block_means(self.source, self.labels, len(self.source_priors))
        within = self.source - means[self.labels]
        whiten = whitening(within.T @ within / len(within), _RIDGE).astype(np.float32)
        return self.source @ whiten, means @ whiten, self.target @ whiten

    def measure(self) -> None:
        """Find now what depends on no labelling, beside other work."""
        _ = self._links, self.mixture, self.label_shift

    def priors(self, labels: np.ndarray) -> np.ndarray:
        return np.bincount(labels, minlength=len(self.source_priors)) / len(labels)

    def cut(self, labels: np.ndarray) -> float:
        """The graph cut: the share of the target's links whose ends differ in label."""
        return float(np.mean(labels[self._links] != labels[:, None]))

    def cut_rise(self, before: np.ndarray, after: np.ndarray) -> float:
        """For each label that changes. Moving whole clusters cuts no link, and splitting them cuts many."""
        return (self.cut(after) - self.cut(before)) / (float(np.mean(before != after)) + _FLOOR)

    def centroid_cosine(self, labels: np.ndarray) -> float:
        """Between the two domains' centred class means. A shift of the whole target does not count."""
        _, means, target = self._whitened
        priors = self.priors(labels)
        ours, theirs, priors = means[priors > 0], block_means(target, labels, len(means)), priors[priors > 0]
        return _cosine(*((rows - priors @ rows) * np.sqrt(priors)[:, None] for rows in (ours, theirs)))

    @cached_property
    def mixture(self) -> float:
        """The shape of the target's scatter, whatever its size: 0 as within a class, and 1 as across the source."""
        source, means, target = self._whitened
        axes = ((means - self.source_priors @ means) * np.sqrt(self.source_priors)[:, None]).astype(np.float32)
        axes = np.asarray(np.linalg.qr(axes, mode="r"))  # the same products, from no more rows than columns
        # The share of the variance that lies along the differences between the classes.
        within, across, found = (
            (np.square(rows @ axes.T).sum(dtype=float) + 1e-9) / (np.square(rows).sum(dtype=float) + 1e-9)
            for rows in (source - means[self.labels], source - source.mean(axis=0), target - target.mean(axis=0))
        )
        return float(np.clip((found - within) / max(across - within, within / 2), 0, 1))  # few columns: both are alike

    @cached_property
    def label_shift(self) -> float:
        """The total variation between the domains' priors, as the nearest centroid gives them once both are centred."""
        source, means, target = self._whitened
        centroids = Finder(unit_rows(means - source.mean(axis=0)))
        before, after = (link_rows(centroids(unit_rows(rows - rows.mean(axis=0)), 1)) for rows in (source, target))
        return float(np.abs(self.priors(before[:, 0]) - self.priors(after[:, 0])).sum() / 2)

    def collapse(self, labels: np.ndarray) -> float:
        """From 0 to 1: the labels are nearly all of one class, yet the target's mean has not moved towards it."""
        (_, means, target), before, after = self._whitened, self.source_priors, self.priors(labels)
        if len(labels) < _NEAREST * len(means) or len(means) == 1:  # the mean of so few rows is mostly noise
            return 0.0
        if len(self.known) and (self.known_labels == after.argmax()).all():  # they vouch for that class
            return 0.0
        variety = (1 - after @ after) / (1 - before @ before)
        explained = _cosine(target.mean(axis=0) - before @ means, (after - before) @ means)
        # A class that dominates the source gets every row wherever the signal is weak, and rightly.
        signs = (variety, (0.02, 0.1)), (explained, (0.2, 0.4)), (before[after.argmax()], (0.6, 0.8))
        return float(np.prod([np.interp(value, ends, (1, 0)) for value, ends in signs]))

    @property
    def known_rows(self) -> float:
        """From 0 with none, towards 1 with many."""
        return len(self.known) / (len(self.known) + _MANY_KNOWN)

    @property
    def known_fade(self) -> float:
        """From 1 towards 0 as known rows grow many. The members then learn from them what the source had missed."""
        return 1 / (1 + (len(self.known) / _FADING_KNOWN) ** 2)

    @property
    def known_skew(self) -> float:
        """From 0 where the known rows' labels are as varied as they could be, to 1 where they are all alike."""
        n, classes = len(self.known), len(self.source_priors)
        entropy = special.entr(self.priors(self.known_labels)).sum() if n else 0
        return float(n / (n + _FEW_KNOWN) * (1 - entropy / np.log(max(2, min(n, classes)))))

    def lead(self, labels: np.ndarray, others: np.ndarray) -> float:
        """From -1 to 1: how far `labels` beat `others` on the known rows, which neither has seen."""
        ours, theirs = labels[self.known] == self.known_labels, others[self.known] == self.known_labels
        return float((ours.sum() - theirs.sum()) / (np.sum(ours != theirs) + _DISPUTES))

    def belief(self, labels: np.ndarray, proba: np.ndarray) -> tuple[float, float]:
        """The mean log of the labels' probabilities in `proba`: over their classes' means, and over the rows' best."""
        classes = len(self.source_priors)
        own, usual = scores_of(proba, labels), class_sums(proba, classes)[labels] / len(labels)
        own, usual, best = (np.log(each + _FLOOR / classes).mean() for each in (own, usual, values_in(proba).max(1)))
        return float(own - usual), float(own - best)


def _entropy(priors: np.ndarray) -> float:
    """0 for one class, and 1 for all alike."""
    return float(special.entr(priors).sum() / np.log(max(2, len(priors))))


def _cosine(left: np.ndarray, right: np.ndarray) -> float:
    return float(np.vdot(left, right) / (np.linalg.norm(left) * np.linalg.norm(right) or 1))


def of_priors(
    pilot: Pilot, plain: np.ndarray, source_purity: float, estimated: np.ndarray, source: np.ndarray
) -> Diagnostics:
    """For the choice between ARG-DA's labels under `estimated` priors and the `source`'s."""
    information, likelihood = pilot.belief(source, plain)
    vacant = pilot.priors(estimated) < _VACANT * pilot.source_priors
    return of_task(pilot, plain, source_purity) | {
        "agreement": float(np.mean(estimated == best_class(plain))),
        "information": information,
        "likelihood": likelihood,
        "plain confidence": float(values_in(plain).max(axis=1).mean()),
        "cut rise": pilot.cut_rise(estimated, source),
        "move": float(np.abs(pilot.priors(estimated) - pilot.source_priors).sum() / 2),
        "entropy": _entropy(pilot.priors(estimated)),
        "vacancy": float(pilot.source_priors[vacant].sum()),
        "collapse": (collapse := pilot.collapse(estimated)),
        "collapsed mixture": collapse * pilot.mixture,
        "known lead": pilot.lead(source, estimated),
    }


def of_change(pilot: Pilot, before: np.ndarray, after: np.ndarray) -> Diagnostics:
    """For the weight of the labels `after` against those `before`."""
    agreement, chance = float(np.mean(before == after)), float(pilot.priors(before) @ pilot.priors(after))
    return {
        "agreement": agreement,
        "kappa": (agreement - chance + _FLOOR) / (1 - chance + _FLOOR),  # Cohen's
        "cut rise": pilot.cut_rise(before, after),
        "entropy rise": _entropy(pilot.priors(after)) - _entropy(pilot.priors(before)),
        "cosine rise": pilot.centroid_cosine(after) - pilot.centroid_cosine(before),
    }


def of_task(pilot: Pilot, plain: np.ndarray, source_purity: float) -> Diagnostics:
    """What holds whatever ARG-DA has found."""
    chance = float(pilot.source_priors @ pilot.source_priors)
    # On the scale of logarithms: among 1,000 classes, one neighbour in six of a row's own says a lot.
    odds = 1 + max(source_purity, 0) * (1 - chance) / chance
    return {
        "purity": float(np.log(odds) / -np.log(chance)) if chance < 1 else 1.0,
        "log classes": float(np.log(len(pilot.source_priors))),
        "source entropy": _entropy(pilot.source_priors),
        "plain information": pilot.belief(best_class(plain), plain)[0],
        "label shift": pilot.label_shift,
        "known rows": pilot.known_rows,
        "known skew": pilot.known_skew,
    }
