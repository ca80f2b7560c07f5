"""The target rows of Y0: each row's first guess, from a classifier or from the source rows nearest to it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from argda_scale.blocks.layout import Span
from argda_scale.blocks.readers import Derived, Reader, RowRange
from argda_scale.blocks.tables import Columns
from argda_scale.blocks.workspace import Workspace
from argda_scale.neighbors.index import Index, Search
from argda_scale.neighbors.links import link_rows, link_values
from argda_scale.neighbors.search import find_neighbors
from argda_scale.propagation.classifier import class_probabilities, train
from argda_scale.propagation.reverse import reverse_votes
from argda_scale.propagation.sample import spaced_rows

_LIGHTEST = -8.0  # the log of the least weight: rows far from all the source still outweigh the residual of CG


@dataclass(frozen=True)
class Seeds:
    shares: Columns  # n_target × C, stored by batch of classes
    labels: np.ndarray  # their argmax
    recall: float | None  # None from a classifier


def first_guess(work: Workspace, index: Index, source_labels: np.ndarray, negligible: float, reverse: bool) -> Seeds:
    """Y0 for the target. `source_labels` and the result are in the index's order."""
    layout, method = work.layout, work.method
    if method.base_estimator is not None:
        classifier = train(work, index.rows, source_labels)
        target = RowRange(index.rows, layout.n_source, layout.n)
        return _store(work, Derived(target, partial(class_probabilities, classifier), layout.n_classes), None)
    k = min(method.n_votes, int(np.bincount(source_labels).min()))
    request = Search(np.arange(layout.n_source, layout.n, dtype=np.int32), layout.n_source, k)
    voters = find_neighbors(work, index, request, negligible, "links")
    weigh = _by_distance(voters.links.take(spaced_rows(layout.n_target, k)), negligible) if method.soft else _evenly
    votes = Derived(voters.links, partial(_count_votes, weigh, source_labels, layout.n_classes), layout.n_classes)
    if reverse:
        return _store(work, reverse_votes(work, index.rows, source_labels, votes), voters.recall)
    return _store(work, votes, voters.recall)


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
    votes, rows = np.zeros((len(links), classes), np.float32), np.arange(len(links))
    for voters, weights in zip(link_rows(links).T, weigh(links).T, strict=True):
        votes[rows, source_labels[voters]] += weights
    return votes


def _store(work: Workspace, guesses: Reader, recall: float | None) -> Seeds:
    layout = work.layout
    shares = Columns([work.table("seeds", (layout.n_target, high - low)) for low, high in layout.column_batches])
    labels = work.map(partial(_store_span, guesses, shares, layout.tile), work.spans(layout.n_target, 4, 1))
    return Seeds(shares, np.concatenate(labels), recall)


def _store_span(guesses: Reader, shares: Columns, tile: int, span: Span) -> np.ndarray:
    labels = []
    for first, block in guesses.blocks(*span, tile):
        shares.write(first, block)
        labels.append(block.argmax(axis=1).astype(np.int32))
    return np.concatenate(labels)
