"""Signs that a target row is of no source class, on samples of both domains that fit in RAM.

Distance from the source is a poor sign alone, as a shift moves every row. So each sign is set against the target rows
that the source does reach, and is averaged over the target's graph, since a class is many rows.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse, special

from argda_scale.basics.slates import FEW_CLASSES
from argda_scale.basics.spans import cut
from argda_scale.blocks.readers import MemoryReader
from argda_scale.blocks.sums import block_means
from argda_scale.neighbors.links import link_rows, link_values
from argda_scale.neighbors.scan import scan_all
from argda_scale.preparation.features import unit_rows

AXES = 256  # the leading axes of the working space that are looked at
MOST_VOTES = 64
BLOCK_ROWS = 64  # target rows that are compared with the whole source sample at a time
_LINKS, _REACH, _STEPS = 8, 0.85, 25  # of the averaging over the graph
_PENALTY, _DESCENT_STEPS = 0.1, 40  # of the linear model
_GAP_ROWS = 256
_WIDTH = 0.03  # of the votes of source rows, as a share of the mean squared distance
_LEAST_SQUARE, _TINY = 1e-6, 1e-12


@dataclass(frozen=True)
class Sample:
    """Rows of one domain. The source's hold every class."""

    working: np.ndarray
    embedded: np.ndarray
    labels: np.ndarray


@dataclass(frozen=True)
class Signs:
    doubt: np.ndarray  # 0 to 1: how little a model of the source believes the row's label
    rivalry: np.ndarray  # its doubt, less that of the least doubted rows with the same label
    remoteness: np.ndarray  # its distance to the nearest source row, less that of the rows that the source reaches
    ambiguity: np.ndarray  # -0.5 to 0.5: how much nearer it is to another class's source rows than to its own's
    neglect: np.ndarray  # how seldom a source row has it among its nearest, against the chance spread of that
    reached: np.ndarray  # how often that is, where 1 is a fair share
    gap: float  # the log of how much farther source rows are from the target than from each other


def read_signs(source: Sample, target: Sample, unit: bool) -> Signs:
    centred = _centred(_tamed(source.working[:, :AXES]), _tamed(target.working[:, :AXES]), unit=False)
    near, far = _centred(*_whitened(*centred, source.labels), unit)
    blocks = [_compared(far[a:b], target.labels[a:b], near, source.labels) for a, b in cut(0, len(far), BLOCK_ROWS)]
    distance, ambiguity, belief = np.concatenate(blocks, axis=1)
    if source.labels.max() < FEW_CLASSES:  # with more, a linear model would hold rows × classes
        belief = _linear_belief(*_centred(*centred, unit), source.labels)[np.arange(len(far)), target.labels]
    votes = _reverse_votes(source, target)
    doubt, remoteness, reached = _averaged(target.embedded, np.column_stack([1 - belief, distance, votes])).T
    neglect = -np.log(reached + 0.1)
    # No class is missing among the rows that get many votes, so their spread is chance and clumping alone.
    chance = max(float(np.median(neglect) - np.quantile(neglect, 0.05)), 0.3)
    remoteness -= np.average(distance, weights=votes)
    return Signs(
        doubt, _rivalry(doubt, target.labels), remoteness, ambiguity, neglect / chance, reached, _gap(near, far)
    )


def _compared(rows: np.ndarray, labels: np.ndarray, source: np.ndarray, source_labels: np.ndarray) -> np.ndarray:
    """3 × rows: the least squared distance to the source over the mean one, ambiguity, and the label's vote share."""
    squares = np.einsum("ij,ij->i", source, source) - 2 * rows @ source.T + np.square(rows).sum(axis=1)[:, None]
    np.maximum(squares, _LEAST_SQUARE, out=squares)
    same, least, mean = labels[:, None] == source_labels, squares.min(axis=1), squares.mean(axis=1)
    own, other = (squares.min(axis=1, where=among, initial=squares.max()) for among in (same, ~same))
    weights = np.exp(np.maximum((least[:, None] - squares) / (_WIDTH * mean[:, None]), -40))
    return np.array([least / mean, own / (own + other) - 0.5, weights.sum(axis=1, where=same) / weights.sum(axis=1)])


def _rivalry(doubt: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """A new class shares its label with the class that owns it, whose rows are less in doubt."""
    rivalry = doubt.copy()
    for label in np.unique(labels):
        rivalry[labels == label] -= np.quantile(doubt[labels == label], 0.1)
    return rivalry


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
