"""A first guess from the source rows nearest to each target row."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from argda_scale.basics.samples import spaced_rows
from argda_scale.basics.slates import score_form, slots_for, tallied
from argda_scale.blocks.readers import Derived
from argda_scale.guessing.question import Guess, Question
from argda_scale.guessing.reverse import reverse_votes
from argda_scale.neighbors.index import Search
from argda_scale.neighbors.links import link_rows, link_values
from argda_scale.neighbors.search import find_neighbors

_LIGHTEST = -8.0  # the log of the least weight: rows far from all the source still outweigh the residual of CG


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
