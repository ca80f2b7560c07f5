"""The baseline: the best on the source, by cross-validation, of a few classifiers that do not adapt."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import linalg

from argda_scale.basics.domains import Domains
from argda_scale.basics.samples import Draws, sample_size, spaced_rows
from argda_scale.blocks.readers import Reader
from argda_scale.neighbors.scan import bucket
from argda_scale.preparation.features import Projection
from argda_scale.safeguard.classifiers import Classifier
from argda_scale.safeguard.teaching import pupil, repeats
from argda_scale.safeguard.training import logistic, neighbors

Trainer = Callable[[np.ndarray, np.ndarray, int], Classifier]  # of rows, their labels and the number of classes
_FOLDS, _VALIDATED_ROWS, _VALIDATED_A_CLASS = 3, 2_048, 6
_STANDARDISED_COLUMNS = 2_048
_RARE_ROWS = 5
KNOWN_ROWS = 1_024
NEIGHBORS = "5 nearest neighbours"


@dataclass(frozen=True)
class Baseline:
    name: str
    accuracy: float  # on the source, cross-validated
    classifier: Classifier
    informed: Classifier  # trained on the known rows too: a retreat must not forget them
    known_a_class: float = 0.0  # the known rows over the classes
    taught: Classifier | None = None  # a linear model that leans on them, which takes `informed`'s place in the blend


def own_sample(draws: Draws, purpose: str, domains: Domains, size: int) -> np.ndarray:
    """Ascending rows of the source itself, without the copies of known rows. A rare class gets a few more."""
    labels = domains.labels[: domains.n_source - len(domains.copies)]
    members, offsets = bucket(labels[:, None], domains.n_classes)
    rows, least = draws.sample(purpose, len(labels), size), np.clip(size // domains.n_classes, 1, _RARE_ROWS)
    rare = np.flatnonzero(np.bincount(labels[rows], minlength=domains.n_classes) < least)
    return np.unique(np.concatenate([rows, *(members[offsets[c] : offsets[c + 1]][:least] for c in rare)]))


def training_sample(draws: Draws, domains: Domains, rank: int) -> np.ndarray:
    return own_sample(draws, "baseline", domains, sample_size(rank))


def known_sample(draws: Draws, domains: Domains) -> np.ndarray:
    """Of the copies of known rows, with each of their classes."""
    kinds = np.unique(domains.labels[domains.copies], return_inverse=True)[1]
    return domains.copies[draws.with_every_class("informed", kinds, KNOWN_ROWS)] if len(kinds) else domains.copies


def fit_baseline(draws: Draws, domains: Domains, projection: Projection, working: Reader) -> Baseline:
    sample, classes = training_sample(draws, domains, working.shape[1]), domains.n_classes
    rows, labels = working.take(sample), domains.labels[sample]
    candidates = _candidates(projection, rows)
    accuracies = _accuracies(draws, candidates, rows, labels, classes)
    name = max(accuracies, key=accuracies.__getitem__)  # the earlier candidate wins a tie

    def train(candidate: str, known: np.ndarray) -> Classifier:
        more = np.vstack([rows, working.take(known)]), np.r_[labels, domains.labels[known]]
        return candidates[candidate](*more, classes)

    classifier = candidates[name](rows, labels, classes)
    if not len(copies := known_sample(draws, domains)):
        return Baseline(name, accuracies[name], classifier, classifier)
    chosen, repeated = pupil(accuracies, labels), np.repeat(copies, repeats(len(copies), len(rows), KNOWN_ROWS))
    taught = None if chosen == NEIGHBORS else train(chosen, repeated)
    return Baseline(name, accuracies[name], classifier, train(name, copies), len(copies) / classes, taught)


def _accuracies(
    draws: Draws, candidates: dict[str, Trainer], rows: np.ndarray, labels: np.ndarray, n_classes: int
) -> dict[str, float]:
    some = draws.sample("validation", len(rows), max(_VALIDATED_ROWS, _VALIDATED_A_CLASS * n_classes))
    some = draws.rng("folds").permutation(some)
    some = some[np.argsort(labels[some], kind="stable")]  # folds take turns, so each has its part of every class
    return {name: _cross_validated(train, rows[some], labels[some], n_classes) for name, train in candidates.items()}


def _candidates(projection: Projection, rows: np.ndarray) -> dict[str, Trainer]:
    # C = 10 on rows of unit length, which the working space has divided by their spread.
    scale = np.sqrt(10) * (projection.spread if projection.features.unit else 1)
    found: dict[str, Trainer] = {"logistic regression": partial(logistic, scale * np.eye(rows.shape[1]))}
    if len(projection.basis) <= _STANDARDISED_COLUMNS:
        scaling = np.sqrt(0.1) * _standardising(projection.basis, rows)
        found["logistic regression on standardised columns"] = partial(logistic, scaling)
    return found | {NEIGHBORS: neighbors}


def _standardising(basis: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The map of the working space after which a penalty on weights is that on standardised input columns."""
    centred = rows - rows.mean(axis=0)
    variances = np.einsum("ij,ij->i", basis @ (centred.T @ centred / len(rows)), basis).astype(np.float64)
    # A column that is constant in the source says nothing, however it varies in the target.
    variances[variances <= 1e-7 * variances.max()] = variances.max() or 1
    values, vectors = linalg.eigh((basis.T * variances) @ basis)
    return vectors / np.sqrt(np.maximum(values, 1e-9 * values[-1]) if values[-1] > 0 else 1)


def _cross_validated(train: Trainer, rows: np.ndarray, labels: np.ndarray, n_classes: int) -> float:
    folds, right = np.arange(len(rows)) % _FOLDS, []
    for fold in np.unique(folds):
        held = np.flatnonzero(folds == fold)
        held = held[spaced_rows(len(held), n_classes)]
        answers = train(rows[folds != fold], labels[folds != fold], n_classes)(rows[held]).argmax(axis=1)
        right.append(answers == labels[held])
    return float(np.concatenate(right).mean())
