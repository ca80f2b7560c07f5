"""The ways to make a first guess, Y0: votes of the nearest source rows, or a classifier trained on the embedding."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from argda_scale.class_scores import (
    added,
    class_sums,
    cut_to_top_k,
    from_matrix,
    score_form,
    score_values,
    slots_for,
    tallied,
    values_in,
    with_values,
)
from argda_scale.domains import Domains
from argda_scale.errors import InputError
from argda_scale.execution import samples
from argda_scale.execution.samples import Draws, sample_size, spaced_rows
from argda_scale.io.readers import Derived, MemoryReader, Reader, RowRange, Span, cut
from argda_scale.method.labelling.logistic import fit_logistic
from argda_scale.neighbors.index import Index, Search
from argda_scale.neighbors.links import link_rows, link_values
from argda_scale.neighbors.scan import scan_all
from argda_scale.neighbors.search import find_neighbors
from argda_scale.settings import LabelSettings

_LIGHTEST = -8.0  # the log of the least weight: rows far from all the source still outweigh the residual of CG
_UNIT_C, _TOL = 3, 1e-4  # of logistic regression: scikit-learn's C on rows of unit length, and its last gradient
_VOTERS, _VOTERS_A_TASK = 4_096, 512


@dataclass(frozen=True)
class Question:
    """Rows are in the index's order."""

    index: Index
    domains: Domains
    settings: LabelSettings
    draws: Draws
    negligible: float
    priors: np.ndarray | None  # the target's expected class priors; None if only the votes can tell
    balance: float  # how far the guess may rely on them


@dataclass(frozen=True)
class Guess:
    scores: Reader  # target rows × classes, computed when read
    recall: float | None = None  # of its search, if it made one


def by_votes(question: Question) -> Guess:
    domains, settings = question.domains, question.settings
    k = min(settings.n_votes, int(domains.class_sizes.min()))
    request = Search(np.arange(*domains.target, dtype=np.int32), domains.n_source, k, domains.labels)
    voters = find_neighbors(question.index, request, question.negligible, "links")
    weigh: Callable[[np.ndarray], np.ndarray] = _evenly
    if settings.soft:
        weigh = _by_distance(voters.links.take(spaced_rows(domains.n_target, k)), question.negligible)
    votes = Derived(
        voters.links, partial(_count_votes, weigh, domains.labels, domains.n_classes), *score_form(domains.n_classes)
    )
    return Guess(reverse_votes(question, votes), voters.recall)


def _evenly(links: np.ndarray) -> np.ndarray:
    filled = link_rows(links) >= 0
    return filled / np.maximum(filled.sum(axis=1, keepdims=True), 1).astype(np.float32)


def _by_distance(sample: np.ndarray, negligible: float) -> Callable[[np.ndarray], np.ndarray]:
    """Weights exp(-2 d² / mean d²) whose row sums average 1, so that a row far from the source says less."""
    lengths = link_values(sample)[(link_rows(sample) >= 0) & (link_values(sample) > negligible)]
    scale = float(lengths.mean(dtype=np.float64)) / 2 if len(lengths) else 1.0
    return partial(_gaussian, scale, len(sample) / float(_gaussian(scale, 1, sample).sum(dtype=np.float64) or 1))


def _gaussian(scale: float, height: float, links: np.ndarray) -> np.ndarray:
    exponents = np.maximum(link_values(links).astype(np.float64) / -scale, _LIGHTEST)
    return (height * np.exp(exponents) * (link_rows(links) >= 0)).astype(np.float32)


def _count_votes(weigh: Any, source_labels: np.ndarray, classes: int, links: np.ndarray) -> np.ndarray:
    return tallied(source_labels[link_rows(links)], weigh(links), classes, slots_for(classes))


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
    """The target's `votes`, blended with reverse votes that average 1 a row and follow the expected priors.

    Each source row also votes for the target rows nearest to it. Every class then gets a foothold in the target, even
    one that the shift has moved away from its source rows. That assumes the priors, so the weight follows `balance`.
    The votes are cast between bounded samples, and so fade as the target grows and propagation does without them.
    """
    rows, domains = question.index.rows, question.domains
    if not question.balance or domains.n_target > samples.LARGE_SAMPLE_ROWS:  # too few rows would get one
        return votes
    voters = domains.source_sample(question.draws, "reverse votes", sample_size(rows.shape[1], _VOTERS))
    targets = spaced_rows(domains.n_target, max(rows.shape[1], score_values(domains.n_classes)))
    k = min(question.settings.n_votes, len(targets))
    search = partial(_nearest, rows.take(voters), MemoryReader(rows.take(domains.target_rows(targets))), k)
    links = np.concatenate(question.index.searcher.runner.map(search, cut(0, len(voters), _VOTERS_A_TASK)))
    labels, priors = domains.labels[voters], question.priors
    if priors is None:
        priors = class_sums(votes.take(targets), domains.n_classes)
        priors /= priors.sum()
    ends = link_rows(links).ravel(), np.repeat(labels, k)
    cast = sparse.csr_array((np.ones(links.size), ends), (len(targets), domains.n_classes))
    cast.data *= (priors * len(targets) / (k * np.bincount(labels)))[cast.indices]
    return _Blend(votes, targets, from_matrix(cast.astype(np.float32)), question.balance / 2)


def _nearest(voters: np.ndarray, targets: Reader, k: int, span: Span) -> np.ndarray:
    return scan_all(voters[slice(*span)], targets, (0, len(targets)), k)


def by_classifier(question: Question) -> Guess:
    """From a copy of `base_estimator`."""
    from sklearn.base import clone  # late: the command line does without scikit-learn

    classifier = clone(question.settings.base_estimator)
    unseeded = [name for name, value in classifier.get_params().items() if "random_state" in name and value is None]
    classifier.set_params(**dict.fromkeys(unseeded, int(question.draws.rng("classifier").integers(2**31))))
    rows, labels = _training_rows(question)
    try:
        classifier.fit(rows.astype(np.float64), labels)
    except ValueError as error:
        raise InputError(f"base_estimator cannot be fitted on the embedding ({error}); choose another.") from error
    return _scored_by(question, partial(_probabilities, classifier))


def by_logistic_regression(question: Question) -> Guess:
    rows, labels = _training_rows(question)
    scale = np.sqrt(_UNIT_C / (np.square(rows).sum(axis=1).mean() or 1))
    weights, n_classes = np.ones(len(rows), np.float32), question.domains.n_classes
    return _scored_by(question, fit_logistic(rows, labels, weights, n_classes, scale, _TOL))


def _training_rows(question: Question) -> tuple[np.ndarray, np.ndarray]:
    rows, domains = question.index.rows, question.domains
    sample = domains.source_sample(question.draws, "classifier", sample_size(max(rows.shape[1], domains.n_classes)))
    return rows.take(sample), domains.labels[sample]


def _scored_by(question: Question, score: Callable[[np.ndarray], np.ndarray]) -> Guess:
    domains = question.domains
    if slots := slots_for(domains.n_classes):
        score = partial(cut_to_top_k, score, domains.n_classes, slots)
    return Guess(Derived(RowRange(question.index.rows, *domains.target), score, *score_form(domains.n_classes)))


def _probabilities(classifier: Any, rows: np.ndarray) -> np.ndarray:
    """Its probabilities or, if it has none, its answers as one-hot rows."""
    if hasattr(classifier, "predict_proba"):
        return classifier.predict_proba(rows).astype(np.float32)
    return (classifier.predict(rows)[:, None] == classifier.classes_).astype(np.float32)
