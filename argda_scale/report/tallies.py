"""Exact counts over all rows, taken in blocks so that their memory does not grow with the rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

CONFIDENCE_BINS = 20
SHOWN_CLASSES = 20  # the most that a class-by-class table can show and stay readable
_SHOWN_PAIRS = 6
_BLOCK_ROWS, _HELD_PAIRS = 2**16, 2**19

Pairs = Callable[[slice], tuple[np.ndarray, np.ndarray]]  # of some rows, two keys for each that counts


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


def largest(values: np.ndarray, count: int = SHOWN_CLASSES) -> np.ndarray:
    """The classes that a table shows: those with the largest values, in class order."""
    return np.sort(np.argsort(-values, kind="stable")[:count])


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


def pair_counts(pairs: Pairs, n_rows: int, shape: tuple[int, int]) -> Iterator[sparse.csr_array]:
    """The table of how often each pair occurs, in bands of its rows. Each band is a pass, and has a bounded size."""
    totals = sum(np.bincount(pairs(rows)[0], minlength=shape[0]) for rows in row_blocks(n_rows))
    bands = np.cumsum(np.minimum(totals, shape[1])) // _HELD_PAIRS
    for band in np.unique(bands).tolist():
        table = sparse.csr_array(shape, dtype=np.int32)
        for first, second in map(pairs, row_blocks(n_rows)):
            here = bands[first] == band
            table = table + sparse.csr_array((np.ones(here.sum(), np.int32), (first[here], second[here])), shape)
        yield table


def disagreements(baseline: np.ndarray, labels: np.ndarray, n_classes: int) -> list[tuple[int, int, int]]:
    """The commonest (baseline's class, ours, rows) where the two differ."""

    def differing(rows: slice) -> tuple[np.ndarray, np.ndarray]:
        differ = baseline[rows] != labels[rows]
        return baseline[rows][differ], labels[rows][differ]

    found: list[tuple[int, int, int]] = []
    for table in map(sparse.coo_array, pair_counts(differing, len(labels), (n_classes, n_classes))):
        top = largest(table.data, _SHOWN_PAIRS)
        found += zip(table.row[top].tolist(), table.col[top].tolist(), table.data[top].tolist(), strict=True)
    return sorted(found, key=lambda pair: -pair[2])[:_SHOWN_PAIRS]


def score(labels: np.ndarray, true_labels: np.ndarray, classes: np.ndarray) -> Score:
    """Compare class indices with true labels in the user's values."""
    n_classes, known = len(classes), pd.Index(classes.tolist())

    def scored(rows: slice) -> tuple[np.ndarray, np.ndarray]:
        """The true class and ours. A label that is no class has the spare last number."""
        codes, values = pd.factorize(np.ravel(true_labels[rows]))
        return known.get_indexer(values.tolist())[codes[codes >= 0]] % (n_classes + 1), labels[rows][codes >= 0]

    true_rows, hits = np.zeros(n_classes + 1, np.int64), np.zeros(n_classes, np.int64)
    for truth, ours in map(scored, row_blocks(len(labels))):
        true_rows += sum_by(truth, n_classes + 1)
        hits += sum_by(truth[truth == ours], n_classes)
    shown = largest(true_rows[:-1] - hits)
    places, confusion = np.full(n_classes + 1, -1), np.zeros((len(shown) + 1, len(shown) + 1), np.int64)
    places[shown] = np.arange(len(shown))
    for truth, ours in map(scored, row_blocks(len(labels))):
        np.add.at(confusion, (places[truth], places[ours]), 1)
    return Score(true_rows[:-1], hits, int(true_rows[-1]), shown, confusion[:-1, :-1])
