"""Known target labels, set in place of what the first guess or the graph says of their rows."""

import numpy as np

from argda_scale.basics.domains import Domains
from argda_scale.basics.slates import one_hot
from argda_scale.blocks.readers import Reader

# The known rows together weigh this share of the target. Suggested rows lie near borders, so more would flood across.
_KNOWN_SHARE = 0.2


class _Pinned(Reader):
    def __init__(self, scores: Reader, rows: np.ndarray, labels: np.ndarray, heights: np.ndarray) -> None:
        self.scores, self.rows, self.labels, self.heights = scores, rows, labels, heights
        self.shape, self.dtype = scores.shape, scores.dtype

    def _pin(self, block: np.ndarray, places: np.ndarray, which: np.ndarray | slice) -> np.ndarray:
        block = block.copy()
        block[places] = one_hot(self.labels[which], block, self.heights[which])
        return block

    def read(self, start: int, stop: int) -> np.ndarray:
        within = slice(*np.searchsorted(self.rows, (start, stop)))
        return self._pin(self.scores.read(start, stop), self.rows[within] - start, within)

    def take(self, rows: np.ndarray, step: int | None = None) -> np.ndarray:
        _, places, which = np.intersect1d(rows, self.rows, assume_unique=True, return_indices=True)
        return self._pin(self.scores.take(rows, step), places, which)


def known_weight(domains: Domains) -> float:
    """How many guessed rows a known one counts for."""
    return max(1.0, _KNOWN_SHARE * domains.n_target / len(domains.known))


def pinned(scores: Reader, domains: Domains, weighted: bool = False) -> Reader:
    """The target's scores, with each known row one-hot: at its weight if `weighted`, and else at 1."""
    if not len(domains.known):
        return scores
    heights = np.full(len(domains.known), known_weight(domains) if weighted else 1)
    return _Pinned(scores, domains.known, domains.known_labels, heights)
