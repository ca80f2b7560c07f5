"""The novelty of any row, from a bounded sample of target rows whose novelty the fit has judged."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import numpy as np

from argda_scale.basics import sparse
from argda_scale.blocks.readers import Block
from argda_scale.neighbors.finder import Finder
from argda_scale.neighbors.links import FARTHEST, link_rows, link_values
from argda_scale.preparation.features import Features

LIMIT = 0.5  # a row with more novelty is of no known class
ANCHORS_A_ROW = 3
_SHORTEST = 1e-300
_PREFIX = "novelty_"


@dataclass(frozen=True)
class Detector:
    anchors: np.ndarray  # embedded target rows, float32
    levels: np.ndarray  # their novelty, as log odds
    centres: np.ndarray  # the source's class means in the working space, or a sample of them, float32
    usual: np.ndarray  # 2 × 2: the median and the spread of a row's two `distances`

    @cached_property
    def _finder(self) -> Finder:
        return Finder(self.anchors)

    def __call__(self, working: np.ndarray, embedded: np.ndarray) -> np.ndarray:
        """From 0 to 1, in float32. A row has its nearest anchors' level, and more if it is itself far from all."""
        links = self._finder(embedded, ANCHORS_A_ROW)
        from_centres, from_anchors = ((distances(working, self.centres, links) - self.usual[0]) / self.usual[1]).T
        stray = np.maximum(np.maximum(from_centres, from_anchors) - 2, 0)
        weights = 1 / (link_values(links).astype(np.float64) + 1e-30)  # so an anchor has its own level
        level = np.average(self.levels[link_rows(links)], axis=1, weights=weights)
        odds = level + 0.6 * np.clip(from_centres, -1, 2) + 4 * stray
        return np.exp(-np.logaddexp(0, -odds)).astype(np.float32)

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {_PREFIX + part.name: getattr(self, part.name) for part in fields(self)}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Self | None:
        """None for a model of format version 1."""
        return cls(*(arrays[_PREFIX + part.name] for part in fields(cls))) if _PREFIX + "anchors" in arrays else None


def with_lengths(novelty: np.ndarray, odd_lengths: np.ndarray) -> np.ndarray:
    """Raised for rows whose length, which scaling hid, is so many deviations beyond the usual. 2 reaches the limit."""
    squares = np.square(odd_lengths)
    return np.maximum(novelty, squares / (squares + 4)).astype(np.float32)


def distances(working: np.ndarray, centres: np.ndarray, links: np.ndarray) -> np.ndarray:
    """Each row's distance to the nearest class mean, and to the last of the anchors in its `links`."""
    to_centres = Finder(centres)(working.clip(-FARTHEST, FARTHEST), 1)
    return np.sqrt(np.column_stack([link_values(to_centres)[:, 0], link_values(links)[:, -1]]), dtype=np.float64)


def log_lengths(features: Features, block: Block, domain: np.ndarray | int) -> np.ndarray:
    """All 0 unless rows are scaled: the working space then shows their lengths itself."""
    if not features.unit:
        return np.zeros(block.shape[0], np.float32)
    rows = features.standardized(block, domain)
    squares = rows.power(2).sum(axis=1) if sparse.issparse(rows) else np.einsum("ij,ij->i", rows, rows)
    return (np.log(np.clip(squares, _SHORTEST, 1 / _SHORTEST)) / 2).astype(np.float32)
