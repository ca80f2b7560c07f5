"""Exact counts over all rows, taken in blocks so that their memory does not grow with the rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

CONFIDENCE_BINS = 20
SHOWN_CLASSES = 20  # the most that a class-by-class table can show and stay readable
_SHOWN_PAIRS = 6
_BLOCK_ROWS = 2**16


@dataclass(frozen=True)
class Tally:
    """Rows per class, and how confident the target's labels are."""

    source_rows: np.ndarray
    target_rows: np.ndarray
    confidence_sums: np.ndarray  # per class
    confidence_rows: np.ndarray  # per bin of [0, 1]

    @property
    def mean_confidence(self) -> float:
        return float(self.confidence_sums.sum() / self.target_rows.sum())


@dataclass(frozen=True)
class Score:
    """Agreement with the target's true labels. Rows with no true label are left out."""

    true_rows: np.ndarray  # per class
    hits: np.ndarray  # per class
    foreign_rows: int  # rows whose true label is not a class of the source
    shown: np.ndarray  # the classes with the most errors
    confusion: np.ndarray  # true class x predicted class, among those shown

    @property
    def rows(self) -> int:
        return int(self.true_rows.sum()) + self.foreign_rows


def row_blocks(n_rows: int) -> Iterator[slice]:
    return (slice(start, start + _BLOCK_ROWS) for start in range(0, n_rows, _BLOCK_ROWS))


def sum_by(keys: np.ndarray, n_keys: int, weights: np.ndarray | None = None) -> np.ndarray:
    sums = np.zeros(n_keys, np.int64 if weights is None else np.float64)
    for rows in row_blocks(len(keys)):
        sums += np.bincount(keys[rows], None if weights is None else weights[rows], n_keys)
    return sums


def largest(values: np.ndarray) -> np.ndarray:
    """The classes that a table shows: those with the largest values, in class order."""
    return np.sort(np.argsort(-values, kind="stable")[:SHOWN_CLASSES])


def count(source_labels: np.ndarray, labels: np.ndarray, confidence: np.ndarray, n_classes: int) -> Tally:
    """Tally class indices and confidences."""
    bins = np.zeros(CONFIDENCE_BINS, np.int64)
    for rows in row_blocks(len(labels)):
        index = np.minimum((confidence[rows] * CONFIDENCE_BINS).astype(np.intp), CONFIDENCE_BINS - 1)
        bins += np.bincount(index, minlength=CONFIDENCE_BINS)
    return Tally(
        sum_by(source_labels, n_classes),
        sum_by(labels, n_classes),
        sum_by(labels, n_classes, confidence),
        bins,
    )


def least(values: Callable[[slice], np.ndarray], n_rows: int, count: int) -> np.ndarray:
    """The rows with the least finite values, in that order. The earlier row wins a tie."""
    best, lows = np.empty(0, np.intp), np.empty(0)
    for rows in row_blocks(n_rows):
        block = values(rows)
        rivals = np.flatnonzero(block < (lows[-1] if len(best) == count else np.inf))
        best, lows = np.concatenate([best, rows.start + rivals]), np.concatenate([lows, block[rivals]])
        order = np.argsort(lows, kind="stable")[:count]
        best, lows = best[order], lows[order]
    return best


def disagreements(baseline: np.ndarray, labels: np.ndarray, n_classes: int) -> list[tuple[int, int, int]]:
    """The commonest (baseline's class, ours, rows) where the two differ. Holds C x C counts while it runs."""
    counts = np.zeros(n_classes * n_classes, np.uint32)
    for rows in row_blocks(len(labels)):
        pairs = baseline[rows] * n_classes + labels[rows]
        np.add.at(counts, pairs[baseline[rows] != labels[rows]], np.uint32(1))
    commonest = least(lambda at: np.where(counts[at], -counts[at].astype(float), np.inf), len(counts), _SHOWN_PAIRS)
    return [(pair // n_classes, pair % n_classes, int(counts[pair])) for pair in commonest.tolist()]


def score(labels: np.ndarray, true_labels: np.ndarray, classes: np.ndarray) -> Score:
    """Compare class indices with true labels in the user's values. Holds C x C counts while it runs."""
    n_classes, known = len(classes), pd.Index(classes.tolist())
    counts = np.zeros((n_classes + 1) * n_classes, np.uint32)
    for rows in row_blocks(len(labels)):
        codes, values = pd.factorize(np.ravel(true_labels[rows]))
        given = codes >= 0
        # An unknown value has index -1, which lands in the spare last row.
        truth = known.get_indexer(values.tolist())[codes[given]]
        np.add.at(counts, truth * n_classes + labels[rows][given], np.uint32(1))
    table = counts.reshape(-1, n_classes)
    true_rows, hits = table[:-1].sum(axis=1, dtype=np.int64), table.diagonal().astype(np.int64)
    shown = largest(true_rows - hits)
    return Score(true_rows, hits, int(table[-1].sum()), shown, table[np.ix_(shown, shown)])
