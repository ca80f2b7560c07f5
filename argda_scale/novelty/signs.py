"""Signs that a target row is of no source class, on samples of both domains that fit in RAM.

Distance from the source is a poor sign alone, as a shift moves every row. So each sign is set against the target rows
that the source does reach, and is averaged over the target's graph, since a class is many rows.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse, special

from argda_scale.blocks.readers import MemoryReader
from argda_scale.blocks.sums import block_means
from argda_scale.neighbors.links import link_rows, link_values
from argda_scale.neighbors.scan import scan_all
from argda_scale.preparation.features import unit_rows

AXES = 256  # the leading axes of the working space that are looked at
MOST_VOTES = 64
_LINKS, _REACH, _STEPS = 8, 0.85, 25  # of the averaging over the graph
_PENALTY, _DESCENT_STEPS = 0.1, 40  # of the linear model
_GAP_ROWS = 256
_TINY = 1e-12


@dataclass(frozen=True)
class Sample:
    """Rows of one domain. The source's hold every class."""

    working: np.ndarray
    embedded: np.ndarray
    labels: np.ndarray


@dataclass(frozen=True)
class Signs:
    doubt: np.ndarray  # 0 to 1: how little a linear model of the source believes the row's label
    remoteness: np.ndarray  # its distance to the nearest source row, less that of the rows that the source reaches
    neglect: np.ndarray  # how seldom a source row has it among its nearest, against the chance spread of that
    gap: float  # the log of how much farther source rows are from the target than from each other


def read_signs(source: Sample, target: Sample, unit: bool) -> Signs:
    near, far = _centred(_tamed(source.working[:, :AXES]), _tamed(target.working[:, :AXES]), unit=False)
    belief = _linear_belief(*_centred(near, far, unit), source.labels)
    doubt = 1 - belief[np.arange(len(far)), target.labels]
    near, far = _centred(*_whitened(near, far, source.labels), unit)
    typical = np.square(far).sum(axis=1) + np.square(near).sum(axis=1).mean() - 2 * far @ near.mean(axis=0)
    distance = link_values(nearest(far, near, 1))[:, 0] / np.maximum(typical, _TINY)
    votes = _reverse_votes(source, target)
    doubt, remoteness, reached = _averaged(target.embedded, np.column_stack([doubt, distance, votes])).T
    neglect = -np.log(reached + 0.1)
    # No class is missing among the rows that get many votes, so their spread is chance and clumping alone.
    chance = max(float(np.median(neglect) - np.quantile(neglect, 0.05)), 0.3)
    return Signs(doubt, remoteness - np.average(distance, weights=votes), neglect / chance, _gap(near, far))


def nearest(queries: np.ndarray, rows: np.ndarray, k: int, own: np.ndarray | None = None) -> np.ndarray:
    """Each query's links to its `k` nearest `rows`, or to all."""
    queries, rows = np.ascontiguousarray(queries, np.float32), np.ascontiguousarray(rows, np.float32)
    return scan_all(queries, MemoryReader(rows), (0, len(rows)), min(k, len(rows) - (own is not None)), own)


def _tamed(rows: np.ndarray) -> np.ndarray:
    """With wild rows drawn in, so that they cannot move the mean."""
    lengths = np.sqrt(np.square(rows, dtype=np.float64).sum(axis=1, keepdims=True)) + _TINY
    return rows * np.minimum(1, 10 * np.quantile(lengths, 0.9, method="lower") / lengths).astype(np.float32)


def _centred(source: np.ndarray, target: np.ndarray, unit: bool) -> tuple[np.ndarray, np.ndarray]:
    """Each domain about its own mean, and at unit length: each row if `unit`, and else the source on average."""
    source, target = source - source.mean(axis=0), target - target.mean(axis=0)
    if unit:
        return unit_rows(source), unit_rows(target)
    length = max(float(np.sqrt(np.square(source).sum(axis=1).mean())), _TINY)
    return source / length, target / length


def _whitened(source: np.ndarray, target: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """With the directions in which a source class varies most made to count for less."""
    within = source - block_means(source, labels, labels.max() + 1)[labels]
    scatter = (within.T @ within).astype(np.float64) / len(source)
    scatter[np.diag_indices_from(scatter)] += 2 * np.trace(scatter) / len(scatter) + 1e-6
    whitening = linalg.inv(linalg.cholesky(scatter)).astype(np.float32)
    return source @ whitening, target @ whitening


def _linear_belief(source: np.ndarray, target: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Class probabilities by logistic regression. A fixed few accelerated steps bound its time and its memory."""
    prior, own = np.log(np.bincount(labels) / len(labels)).astype(np.float32), (np.arange(len(labels)), labels)
    rate = 1 / (float(linalg.eigvalsh(source.T @ source)[-1]) / 2 + _PENALTY)
    weights = ahead = np.zeros((source.shape[1], len(prior)), np.float32)
    for step in range(_DESCENT_STEPS):
        errors = special.softmax(source @ ahead + prior, axis=1)
        errors[own] -= 1
        weights, before = ahead - rate * (source.T @ errors + _PENALTY * ahead), weights
        ahead = weights + step / (step + 3) * (weights - before)
    return special.softmax(target @ weights + prior, axis=1)


def _reverse_votes(source: Sample, target: Sample) -> np.ndarray:
    """How often each target row is among a source row's nearest in the embedding. 1 is its fair share."""
    rows, voters, classes = len(target.labels), len(source.labels), source.labels.max() + 1
    chosen = link_rows(nearest(source.embedded, target.embedded, int(np.clip(3 * rows // voters, 5, MOST_VOTES))))
    # A class that is merely commoner in the target must not look neglected.
    growth = np.bincount(target.labels, minlength=classes) / rows / (np.bincount(source.labels) / voters)
    weights = np.repeat(np.maximum(growth, 1)[source.labels], chosen.shape[1])
    return np.bincount(chosen.ravel(), weights, rows) * rows / chosen.size


def _averaged(embedded: np.ndarray, values: np.ndarray) -> np.ndarray:
    """`values`, as a short random walk among the nearest rows finds them."""
    rows = len(embedded)
    if rows == 1:
        return values
    ends = link_rows(nearest(embedded, embedded, _LINKS, np.arange(rows, dtype=np.int32)))
    graph = sparse.csr_array((np.ones(ends.size), ends.ravel(), np.arange(rows + 1) * ends.shape[1]), (rows, rows))
    graph = graph + graph.T
    averaged, degrees = values, graph.sum(axis=1)[:, None]
    for _ in range(_STEPS):
        averaged = (1 - _REACH) * values + _REACH * (graph @ averaged) / degrees
    return averaged


def _gap(source: np.ndarray, target: np.ndarray) -> float:
    own = np.unique(np.arange(_GAP_ROWS, dtype=np.int32) * len(source) // _GAP_ROWS)
    links = nearest(source[own], target, 1), nearest(source[own], source, 1, own)
    across, within = (max(float(np.median(link_values(each))), 1e-3) for each in links)
    return float(np.clip(np.log(across / within), 0, 2))
