"""The first guess, Y0: votes of the nearest source rows or a classifier's scores, and the choice between them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import linalg, sparse

from argda_scale.class_scores import (
    class_sums,
    cut_to_top_k,
    from_matrix,
    mixture,
    score_values,
    slots_for,
    tallied,
)
from argda_scale.domains import Domains
from argda_scale.errors import InputError
from argda_scale.execution import samples
from argda_scale.execution.plan import MB, Sizing
from argda_scale.execution.samples import Draws, sample_size, spaced_rows
from argda_scale.io.readers import Reader, cut
from argda_scale.method.logistic import fit_logistic
from argda_scale.neighbors.index import Index, Search
from argda_scale.neighbors.links import link_rows, link_values
from argda_scale.neighbors.scan import scan_all
from argda_scale.preprocessing.features import unit_rows
from argda_scale.settings import Method

_LIGHTEST = -8.0  # the log of the least weight: rows far from all the source still outweigh the residual of CG
_UNIT_C, _TOL = 3, 1e-4  # of logistic regression: scikit-learn's C on rows of unit length, and its last gradient
_VOTERS, _VOTERS_A_TASK = 4_096, 512
_COMPARED_ROWS, _NEIGHBORS, _RIDGE = 2_000, 5, 0.003
_CLEAR_LEAD, _NOISY = 0.03, 0.15

Classifier = Callable[[np.ndarray], np.ndarray]  # from embedded rows to class scores


@dataclass(frozen=True)
class Question:
    """What a first guess is made from. Rows are in the index's order."""

    index: Index
    domains: Domains
    settings: Method
    negligible: float
    priors: np.ndarray | None  # the target's expected class priors; None if only the votes can tell
    balance: float  # how far the guess may rely on them


@dataclass(frozen=True)
class Guess:
    scores: Callable[[slice], np.ndarray]  # of a span of the target's rows
    recall: float | None = None  # of its search, if it made one
    classifier: Classifier | None = None


def first_guess(name: str, question: Question) -> Guess:
    """`name` is "neighbors", "linear", or that of the user's classifier."""
    if name == "neighbors":
        return _by_votes(question)
    index, domains = question.index, question.domains
    size = sample_size(max(index.rows.shape[1], domains.n_classes))
    rows = domains.source_sample(index.draws, "classifier", size)
    classifier = (_logistic if name == "linear" else _users)(question, index.rows[rows], domains.labels[rows])
    if slots := slots_for(domains.n_classes):
        classifier = partial(cut_to_top_k, classifier, domains.n_classes, slots)
    return Guess(lambda span: classifier(index.rows[slice(*domains.target)][span]), classifier=classifier)


def _by_votes(question: Question) -> Guess:
    """The votes of each target row's nearest source rows, blended with the reverse votes."""
    domains, classes = question.domains, question.domains.n_classes
    k, queries = min(question.settings.n_votes, int(domains.class_sizes.min())), np.arange(*domains.target, dtype="i4")
    links, recall, _ = question.index.find(Search(queries, domains.n_source, k, question.negligible, domains.labels))
    weigh: Callable[[np.ndarray], np.ndarray] = _evenly
    if question.settings.soft:
        weigh = _by_distance(links[spaced_rows(domains.n_target, k)], question.negligible)

    def votes(rows: slice | np.ndarray) -> np.ndarray:
        return tallied(domains.labels[link_rows(links[rows])], weigh(links[rows]), classes, slots_for(classes))

    if not question.balance or domains.n_target > samples.LARGE_SAMPLE_ROWS:  # too few would get a reverse vote
        return Guess(votes, recall)
    targets = spaced_rows(domains.n_target, max(question.index.rows.shape[1], score_values(classes)))
    priors = question.priors
    if priors is None:
        priors = (sums := class_sums(votes(targets), classes)) / sums.sum()
    reverse = _reverse_votes(question, targets, priors)

    def blended(span: slice) -> np.ndarray:
        block, within = votes(span), slice(*np.searchsorted(targets, (span.start, span.stop)))
        rows, weight = targets[within] - span.start, question.balance / 2
        block[rows] = mixture((1 - weight, block[rows]), (weight, reverse[within]))
        return block

    return Guess(blended, recall)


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


def _reverse_votes(question: Question, targets: np.ndarray, priors: np.ndarray) -> np.ndarray:
    """Votes for a sample of the target's rows that average 1 a row and follow the `priors`.

    Each source row votes for the target rows nearest to it. Every class then gets a foothold in the target, even
    one that the shift has moved away from its source rows. That assumes the priors, so the weight follows `balance`.
    The votes are cast between bounded samples, and so fade as the target grows and propagation does without them.
    """
    index, domains, k = question.index, question.domains, min(question.settings.n_votes, len(targets))
    voters = domains.source_sample(index.draws, "reverse votes", sample_size(index.rows.shape[1], _VOTERS))
    search = partial(scan_all, rows=index.rows[domains.target_rows(targets)], k=k)
    tasks = [index.rows[voters[start:stop]] for start, stop in cut(0, len(voters), _VOTERS_A_TASK)]
    links, labels = np.concatenate(index.runner.map(search, tasks)), domains.labels[voters]
    ends = link_rows(links).ravel(), np.repeat(labels, k)
    cast = sparse.csr_array((np.ones(links.size), ends), (len(targets), domains.n_classes))
    cast.data *= (priors * len(targets) / (k * np.bincount(labels)))[cast.indices]
    return from_matrix(cast.astype(np.float32))


def _logistic(question: Question, rows: np.ndarray, labels: np.ndarray) -> Classifier:
    scale = np.sqrt(_UNIT_C / (np.square(rows).sum(axis=1).mean() or 1))
    return fit_logistic(rows, labels, np.ones(len(rows), np.float32), question.domains.n_classes, scale, _TOL)


def _users(question: Question, rows: np.ndarray, labels: np.ndarray) -> Classifier:
    """A copy of `base_estimator`."""
    from sklearn.base import clone  # late: the command line does without scikit-learn

    classifier, seed = clone(question.settings.base_estimator), question.index.draws.rng("classifier").integers(2**31)
    unseeded = [name for name, value in classifier.get_params().items() if "random_state" in name and value is None]
    classifier.set_params(**dict.fromkeys(unseeded, int(seed)))
    try:
        classifier.fit(rows.astype(np.float64), labels)
    except ValueError as error:
        raise InputError(f"base_estimator cannot be fitted on the embedding ({error}); choose another.") from error
    return partial(_probabilities, classifier)


def _probabilities(classifier: Any, rows: np.ndarray) -> np.ndarray:
    """Its probabilities or, if it has none, its answers as one-hot rows."""
    if hasattr(classifier, "predict_proba"):
        return classifier.predict_proba(rows).astype(np.float32)
    return (classifier.predict(rows)[:, None] == classifier.classes_).astype(np.float32)


def guessing_bytes(sizing: Sizing) -> int:
    """Tiles of scores, a sample of the embedding, and scikit-learn's linear models."""
    return (
        sizing.tiles(sizing.layout.score_values, 8 if slots_for(sizing.layout.n_classes) else 4)
        + sizing.sampled(sizing.layout.components, 44)
        + 10 * MB
    )


def choose_guess(base_estimator: Any, draws: Draws, domains: Domains, rows: Reader, unit: bool) -> str:
    """The name of the first guess. "auto" is decided on the source's `rows` in the PCA space."""
    if base_estimator == "auto" and not slots_for(domains.n_classes):  # a sample has too few rows of so many classes
        return "linear" if compare_on_source(draws, domains, rows, unit).favours_linear else "neighbors"
    if base_estimator in (None, "paper", "auto"):
        return "neighbors"
    return base_estimator if isinstance(base_estimator, str) else type(base_estimator).__name__


@dataclass(frozen=True)
class Comparison:
    """Leave-one-out accuracies on the source."""

    linear: float
    neighbors: float
    standard_error: float  # of their difference
    chance: float  # of always answering the commonest class

    @property
    def favours_linear(self) -> bool:
        """Whether neighbours are clearly worse, and on classes that overlap.

        Classes that a linear rule nearly separates become tight clusters in the embedding, and there
        neighbours do better however they did before it.
        """
        lead = self.linear - self.neighbors
        return lead >= max(_CLEAR_LEAD, 2 * self.standard_error) and 1 - self.linear > _NOISY * (1 - self.chance)


def ridge_smoother(rows: np.ndarray) -> np.ndarray:
    """The matrix that takes targets to the ridge weights of centred `rows`: features × rows."""
    gram = (rows.T @ rows).astype(np.float64)
    gram[np.diag_indices_from(gram)] += _RIDGE * np.trace(gram) or 1
    return linalg.inv(gram).astype(rows.dtype) @ rows.T


def nearest_rows(queries: np.ndarray, rows: np.ndarray, k: int = _NEIGHBORS) -> np.ndarray:
    """The numbers of each query's few nearest rows. A row is not its own neighbour."""
    own = np.arange(len(rows), dtype=np.int32) if queries is rows else None
    k = max(1, min(k, len(rows) - 1))
    return link_rows(scan_all(queries, rows, k, own))


def majority(neighbor_labels: np.ndarray) -> np.ndarray:
    """The commonest label in each row. A tie goes to the nearest neighbour."""
    support = (neighbor_labels[:, :, None] == neighbor_labels[:, None, :]).sum(axis=2)
    return neighbor_labels[np.arange(len(support)), support.argmax(axis=1)]


def try_both(rows: np.ndarray, labels: np.ndarray, unit: bool) -> Comparison:
    """Ridge regression against a vote of the nearest rows, both in closed form."""
    centred, one_hot = rows - rows.mean(axis=0), np.eye(labels.max() + 1, dtype=np.float32)[labels]
    smoother = ridge_smoother(centred)
    leverage = np.einsum("ij,ji->i", centred, smoother) + 1 / len(rows)
    residual = one_hot - one_hot.mean(axis=0) - centred @ (smoother @ one_hot)
    linear = (one_hot - residual / np.maximum(1 - leverage, 1e-6)[:, None]).argmax(axis=1) == labels
    searched = unit_rows(rows.copy()) if unit else rows
    neighbors = majority(labels[nearest_rows(searched, searched)]) == labels
    standard_error = np.sqrt(np.sum(linear != neighbors)) / len(rows)
    return Comparison(*map(float, (linear.mean(), neighbors.mean(), standard_error, one_hot.mean(axis=0).max())))


def compare_on_source(draws: Draws, domains: Domains, rows: Reader, unit: bool) -> Comparison:
    sample = draws.sample("trial", domains.n_source, sample_size(max(rows.shape[1], domains.n_classes), _COMPARED_ROWS))
    return try_both(rows.take(sample), domains.labels[sample], unit)
