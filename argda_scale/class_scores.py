"""Class scores in either of two forms: a column for each class, or each row's top k classes with their scores.

A top-k slot is one int64, a float32 score above an int32 class, so such rows are stored and moved like any rows.
A class has at most one slot in a row, and an empty slot has class -1 and score 0. Every function takes both forms.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from argda_scale.io import sparse
from argda_scale.io.readers import cut

FEW_CLASSES = 128  # with more, a fit works on top-k scores
DENSE_CLASSES = 2_000  # with more, it also hands its probabilities over sparse
SLOTS = 8  # of those: a cache line
MORE_SLOTS = 16  # in between, since balancing can raise only the classes in a row's top k
EMPTY = 0xFFFFFFFF
_DENSE_VALUES = 2**19
_FLOOR = 1e-12


def slots_for(n_classes: int) -> int:
    """0 for a column a class. A test can lower the limit."""
    return 0 if n_classes <= FEW_CLASSES else MORE_SLOTS if n_classes <= DENSE_CLASSES else SLOTS


def score_form(n_classes: int) -> tuple[int, Any]:
    """The width and the type of a fit's scores."""
    return (slots, np.int64) if (slots := slots_for(n_classes)) else (n_classes, np.float32)


def handed_form(n_classes: int) -> tuple[int, type]:
    """The same of its probabilities, as `handed_over`."""
    return (n_classes, np.float32) if n_classes <= DENSE_CLASSES else score_form(n_classes)


def score_values(n_classes: int) -> int:
    """The size of a row of scores, in 4-byte values."""
    return 2 * slots_for(n_classes) or n_classes


def is_top_k(scores: Any) -> bool:
    """Of a block or a reader."""
    return bool(scores.dtype == np.int64)


def slots_in(scores: np.ndarray) -> int:
    """0 for a column a class."""
    return scores.shape[1] * is_top_k(scores)


def top_k_of(values: np.ndarray, classes: np.ndarray) -> np.ndarray:
    top_k = np.empty(values.shape, np.int64)
    values_in(top_k)[...], classes_in(top_k)[...] = values, classes
    return top_k


def values_in(scores: np.ndarray) -> np.ndarray:
    """A view."""
    return scores.view(np.float32)[:, 1::2] if is_top_k(scores) else scores


def classes_in(scores: np.ndarray) -> np.ndarray:
    """The class of each value, as a view."""
    if is_top_k(scores):
        return scores.view(np.int32)[:, 0::2]
    return np.broadcast_to(np.arange(scores.shape[1], dtype=np.int32), scores.shape)


def with_values(scores: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Other values for the same classes. Empty slots stay empty."""
    return top_k_of(values * (classes_in(scores) >= 0), classes_in(scores)) if is_top_k(scores) else values


def scaled(scores: np.ndarray, factors: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
    """Times a factor for each class. With `rows`, `factors` is a table, and row i takes its row `rows[i]`."""
    if not is_top_k(scores):
        return scores * (factors if rows is None else factors[rows])
    classes = classes_in(scores)
    return top_k_of(values_in(scores) * factors[classes if rows is None else (rows[:, None], classes)], classes)


def normalised(scores: np.ndarray) -> np.ndarray:
    """With rows scaled to sum to 1, in place. A row of zeros stays so."""
    values = values_in(scores)
    values /= np.maximum(np.einsum("ij->i", values), np.finfo(np.float32).tiny)[:, None]
    return scores


def best_class(scores: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Each row's class of the highest score, or of the highest score times that class's weight."""
    places = values_in(scores if weights is None else scaled(scores, weights)).argmax(axis=1)
    if not is_top_k(scores):
        return places.astype(np.int32)
    return np.maximum(classes_in(scores)[np.arange(len(scores)), places], 0)


def scores_of(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each row's score for its own one of `labels`."""
    return values_in(scores).sum(axis=1, where=classes_in(scores) == labels[:, None])


def class_sums(scores: np.ndarray, n_classes: int) -> np.ndarray:
    """Over the rows, in float64."""
    if not is_top_k(scores):
        return scores.sum(axis=0, dtype=np.float64)
    return np.bincount(classes_in(scores).ravel() + 1, values_in(scores).ravel(), n_classes + 1)[1:]


def tallied(classes: np.ndarray, values: np.ndarray, n_classes: int, slots: int) -> np.ndarray:
    """Each row's sum of `values` for each of `classes`: the best `slots` of them, or with no slots all."""
    rows = np.arange(len(classes))[:, None]
    if not slots:
        scores = np.zeros((len(classes), n_classes), np.float32)
        for column, weights in zip(classes.T, values.T, strict=True):
            scores[rows[:, 0], column] += weights
        return scores
    order = np.argsort(classes, axis=1, kind="stable")
    classes, values = classes[rows, order], values[rows, order].astype(np.float32)
    for at in range(1, classes.shape[1]):  # each sum moves to the last place of its class
        again = classes[:, at] == classes[:, at - 1]
        values[:, at] += again * values[:, at - 1]
        values[:, at - 1] *= ~again
    return _best_slots(classes, values, slots)


def one_hot(labels: np.ndarray, like: np.ndarray, heights: np.ndarray | float = 1) -> np.ndarray:
    """In the form of `like`."""
    values = np.broadcast_to(np.float32(heights), labels.shape)
    return tallied(labels[:, None], values[:, None], like.shape[1], slots_in(like))


def _best_slots(classes: np.ndarray, values: np.ndarray, slots: int) -> np.ndarray:
    top_k = top_k_of(np.maximum(values, 0), np.where(values > 0, classes, -1))
    if top_k.shape[1] < slots:
        top_k = np.pad(top_k, ((0, 0), (slots - top_k.shape[1], 0)), constant_values=EMPTY)
    return np.ascontiguousarray(np.sort(top_k, axis=1)[:, : -slots - 1 : -1])


def added(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    if not is_top_k(left):
        return left + right
    both = np.hstack([left, right])
    return tallied(classes_in(both), values_in(both), 0, left.shape[1])


def mixture(*parts: tuple[float, np.ndarray]) -> np.ndarray:
    """The weighted sum of class scores, dense or top-k."""
    total, *others = (with_values(scores, np.float32(weight) * values_in(scores)) for weight, scores in parts)
    for scores in others:
        total = added(total, scores)
    return total


def cut_to_top_k(score: Callable[[np.ndarray], np.ndarray], n_classes: int, slots: int, rows: np.ndarray) -> np.ndarray:
    """The top k of a function that scores every class, which sees a few `rows` at a time."""
    top_k = np.empty((len(rows), slots), np.int64)
    for start, stop in cut(0, len(rows), max(1, _DENSE_VALUES // n_classes)):
        top_k[start:stop] = from_dense(score(rows[start:stop]), slots)
    return top_k


def from_dense(scores: np.ndarray, slots: int = 0) -> np.ndarray:
    """From a column a class, to so many `slots`, or to the form that a fit of so many classes has."""
    if not (slots := slots or slots_for(scores.shape[1])):
        return scores
    top = np.argpartition(scores, -min(slots, scores.shape[1]), axis=1)[:, -slots:]
    return _best_slots(top, np.take_along_axis(scores, top, axis=1), slots)


def top_k(scores: np.ndarray, slots: int) -> np.ndarray:
    """Each row's best classes, from scores of either form."""
    if not is_top_k(scores):
        return from_dense(scores, slots)
    return scores if scores.shape[1] == slots else _best_slots(classes_in(scores), values_in(scores), slots)


def as_matrix(scores: np.ndarray, n_classes: int) -> Any:
    """Rows × classes: top-k scores become a CSR array."""
    if not is_top_k(scores):
        return scores
    filled = classes_in(scores) >= 0
    starts = np.r_[0, np.cumsum(filled.sum(axis=1))].astype(np.int32 if scores.size < 2**31 else np.int64)
    return sparse.csr_array((values_in(scores)[filled], classes_in(scores)[filled], starts), (len(scores), n_classes))


def from_matrix(matrix: Any) -> np.ndarray:
    """The reverse, from a CSR array to the form that a fit of so many classes has."""
    if not (width := slots_for(matrix.shape[1])):
        return matrix.toarray()
    rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
    order, places = np.lexsort((-matrix.data, rows)), np.arange(len(rows)) - matrix.indptr[rows]
    top_k, kept = np.full((matrix.shape[0], width), EMPTY), places < width
    slots = top_k_of(matrix.data[order, None], matrix.indices[order, None])[:, 0]
    top_k[rows[kept], places[kept]] = slots[kept]
    return top_k


def handed_over(proba: np.ndarray, n_classes: int, allowed: np.ndarray | None) -> np.ndarray:
    """Probabilities in the form that users get. What top-k scores lack of 1 is spread over the `allowed` classes."""
    if not is_top_k(proba) or n_classes > DENSE_CLASSES:
        return proba
    dense = tallied(classes_in(proba), values_in(proba), n_classes, 0)
    lacking = 1 - values_in(proba).sum(axis=1, keepdims=True)
    even = np.float32(1 / n_classes) if allowed is None else (allowed / allowed.sum()).astype(np.float32)
    dense += np.where(lacking > 1e-6, lacking, 0) * even
    return dense


def proportions(scores: np.ndarray) -> np.ndarray:
    """Rows clipped at 0, scaled to sum to 1, and floored so that any class can still be raised."""
    clipped = normalised(np.maximum(values_in(scores), 0))
    return with_values(scores, np.maximum(clipped, _FLOOR, out=clipped))


def domain_scaled(scores: np.ndarray, factors: np.ndarray | None, domain: np.ndarray | int) -> np.ndarray:
    """Scores times the factors of their row's domain, which give each domain class priors of its own."""
    return scores if factors is None else scaled(proportions(scores), factors, np.broadcast_to(domain, len(scores)))


@dataclass(frozen=True)
class Readout:
    factors: np.ndarray  # one for each class, float32

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        weighted = scaled(proportions(scores), self.factors)
        if is_top_k(weighted):  # a row's top k may hold only classes that are ruled out
            lost = ~values_in(weighted).any(axis=1)
            weighted[lost] = one_hot(np.array([self.factors.argmax()]), weighted)
        return normalised(weighted)
