"""Seeded draws, and the bounded samples of rows on which a fit sets its few parameters.

The method changes where the target outgrows a sample. Stages read the limits on rows through this module when they
run, so that a test can lower them and hold both sides of each against the oracle.
"""

from dataclasses import dataclass

import numpy as np

from argda_scale.basics.spans import cut

SAMPLE_ROWS = 8_192  # rows that are soft, get reverse votes, or train a classifier
LARGE_SAMPLE_ROWS = 32_768  # rows that balancing is fitted on; a larger target gets no reverse votes
REHEARSAL_ROWS = 16_384  # of each domain, on which a much larger job runs its rounds first
RELAXED_ROWS = 65_536  # of both domains; a larger graph is solved by over-relaxation, and may settle for less recall
SAMPLE_VALUES = 2**21  # bound on each sample of rows or class scores that is held in RAM
_BLOCK_ROWS = 2**18


def sample_size(width: int, most: int | None = None) -> int:
    """The rows of a sample that keeps `width` values of each."""
    return min(most or SAMPLE_ROWS, SAMPLE_VALUES // width)


def spaced_rows(rows: int, width: int, most: int | None = None) -> np.ndarray:
    """Evenly spaced row numbers, which in cell order cover a domain evenly."""
    count = min(rows, sample_size(width, most))
    return np.arange(count) * rows // count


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

    def with_every_class(self, purpose: str, labels: np.ndarray, size: int) -> np.ndarray:
        """The same of labelled rows, with the first row of each class that it misses."""
        rows = self.sample(purpose, len(labels), size)
        missed = np.setdiff1d(np.arange(labels.max() + 1), labels[rows])
        if not len(missed):
            return rows
        firsts = np.full(labels.max() + 1, len(labels))
        for start, stop in cut(0, len(labels), _BLOCK_ROWS):
            np.minimum.at(firsts, labels[start:stop], np.arange(start, stop))
        return np.union1d(rows, firsts[missed] % len(labels))
