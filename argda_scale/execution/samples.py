"""Seeded draws, and the bounded samples of rows on which a fit sets its few parameters.

The method changes where the target outgrows a sample. Stages read the limits on rows through this module when they
run, so that a test can lower them and hold both sides of each against the oracle.
"""

from dataclasses import dataclass

import numpy as np

from argda_scale.io.readers import Vector, cut

CORE_ROWS = 2**17  # of each domain, on which the core is fitted
SHARD_ROWS = 2**16  # of a larger target, that share a graph
SAMPLE_ROWS = 8_192  # rows that are soft, get reverse votes, or train a classifier
LARGE_SAMPLE_ROWS = 32_768  # rows that balancing is fitted on; a larger target gets no reverse votes
WARM_START_ROWS = 16_384  # of each domain, on which a much larger job runs its rounds first
LARGE_GRAPH_ROWS = 65_536  # of both domains; the search of a larger graph may settle for less recall
SAMPLE_VALUES = 2**21  # bound on each sample of rows or class scores that is held in RAM
KNOWN_ROWS = 1_024  # of the known rows, that train the plain members and take part in a warm start
CHECKED_ROWS = 400  # of the known rows, that are checked against a plain classifier
_RARE_ROWS = 64  # that a stratified sample holds of a rare class
_STRATUM_ROWS = 512  # that the core holds of a rare class or a small domain
_BLOCK_ROWS = 2**16


def sample_size(width: int, most: int | None = None) -> int:
    """The rows of a sample that keeps `width` values of each."""
    return min(most or SAMPLE_ROWS, SAMPLE_VALUES // width)


def spaced_rows(rows: int, width: int, most: int | None = None) -> np.ndarray:
    """Evenly spaced row numbers, which in an IVF index's order cover a domain evenly."""
    count = min(rows, sample_size(width, most))
    return np.arange(count) * rows // count


def added_rows(size: int, n_classes: int) -> int:
    """The most rows that `Draws.stratified` adds to a sample of `size`."""
    return n_classes * min(max(1, size // (4 * n_classes)), _RARE_ROWS) if size else 0


def stratum_rows(size: int, strata: int) -> int:
    """The fewest rows of each stratum in a core of `size`. Together they add at most a quarter."""
    return max(2, min(_STRATUM_ROWS, size // (4 * strata)))


def count_codes(codes: Vector, count: int) -> np.ndarray:
    """How many rows have each code."""
    blocks = (codes[start:stop] for start, stop in cut(0, len(codes), 16 * _BLOCK_ROWS))
    return sum((np.bincount(block, minlength=count) for block in blocks), np.zeros(count, int))


@dataclass(frozen=True)
class Draws:
    """Randomness that depends only on the seed, the round and the purpose."""

    seed: int
    round: int | None = None

    def rng(self, purpose: str) -> np.random.Generator:
        return np.random.default_rng([self.seed, 0 if self.round is None else self.round + 1, *purpose.encode()])

    def sample(self, purpose: str, population: int, size: int) -> np.ndarray:
        """Ascending row numbers: all of them, or a sample of `size`."""
        if population <= size:
            return np.arange(population)
        return np.sort(self.rng(purpose).choice(population, size, replace=False, shuffle=False))

    def systematic(self, purpose: str, population: int, size: int) -> np.ndarray:
        """One row from each of `size` equal spans, so that sorted input is sampled as evenly as shuffled input."""
        edges = np.arange(size + 1) * population // max(size, 1)
        return self.rng(purpose).integers(edges[:-1], edges[1:])

    def stratified(self, purpose: str, labels: np.ndarray, size: int) -> np.ndarray:
        """The same of labelled rows, with more of its rare classes: at most a quarter more, or one of each."""
        rows, classes = self.sample(purpose, len(labels), size), int(labels.max()) + 1
        if len(rows) == len(labels):
            return rows
        wanted = added_rows(size, classes) // classes - np.bincount(labels[rows], minlength=classes)
        return np.union1d(rows, first_rows(labels, wanted, but=rows))


def rare_rows(codes: Vector, sizes: np.ndarray, sampled: np.ndarray, least: int) -> np.ndarray:
    """Evenly spaced rows that fill up each stratum of which fewer than `least` rows were `sampled`."""
    lacking = np.where(sampled < np.minimum(sizes, least), np.where(sizes <= least, sizes, least - sampled), 0)
    found, seen = [np.empty(0, int)], np.zeros(len(sizes), int)
    for start, stop in cut(0, len(codes) * bool(lacking.any()), 4 * _BLOCK_ROWS):
        places = np.flatnonzero(lacking[block := codes[start:stop]])
        places = places[np.argsort(block[places], kind="stable")]
        strata = block[places]
        ranks = seen[strata] + np.arange(len(strata)) - np.searchsorted(strata, strata)
        found.append(start + places[ranks * lacking[strata] % sizes[strata] < lacking[strata]])
        seen += np.bincount(strata, minlength=len(sizes))
    return np.concatenate(found)


def first_of_each(labels: np.ndarray, quotas: np.ndarray) -> np.ndarray:
    """Whether each row is among the first of its class, up to the class's quota."""
    order, kept = np.argsort(labels, kind="stable"), np.empty(len(labels), bool)
    ordered = labels[order]
    kept[order] = np.arange(len(labels)) - np.searchsorted(ordered, ordered) < quotas[ordered]
    return kept


def first_rows(labels: np.ndarray, quotas: np.ndarray, but: np.ndarray | tuple[()] = ()) -> np.ndarray:
    """The ascending numbers of those rows, in memory that does not grow with `labels`. The rows `but` do not count."""
    found = []
    for start, stop in cut(0, len(labels), _BLOCK_ROWS):
        places = np.setdiff1d(start + np.flatnonzero(quotas[labels[start:stop]] > 0), but, assume_unique=True)
        found.append(places[first_of_each(labels[places], quotas)])
        quotas = quotas - np.bincount(labels[found[-1]], minlength=len(quotas))
    return np.concatenate(found)
