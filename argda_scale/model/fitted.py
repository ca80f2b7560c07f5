"""What a fit leaves behind to embed and label unseen rows. Its size is bounded however many rows were fitted."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from argda_scale.basics.slates import classes_in, handed_over, scaled, slots_in, tallied, values_in
from argda_scale.blocks.readers import Block
from argda_scale.embedding.rows import embed_rows
from argda_scale.labelling.readout import Readout
from argda_scale.neighbors.finder import Finder
from argda_scale.neighbors.links import FARTHEST, affinities, link_rows, link_values
from argda_scale.novelty.detector import log_lengths
from argda_scale.preparation.features import Projection
from argda_scale.safeguard.guard import Guard

SAME_SHARE = 1e-4  # of the bandwidth: far above the rounding of an embedding, and far below a usual link
_MOST_WEIGHT = 1e6


class Projected(NamedTuple):
    """Input rows as a model sees them."""

    working: np.ndarray  # in float64, so that a row's batch does not show in float32
    domain: np.ndarray
    lengths: np.ndarray  # their logs, before the rows were scaled


@dataclass(frozen=True)
class Model:
    projection: Projection
    mapping: np.ndarray  # A: rank × components
    kept_rows: np.ndarray  # embedded samples of the target and of every source class, float32
    kept_scores: np.ndarray  # their class scores, which sum to 1 in each row: float32, or slates
    readout: Readout
    bandwidth: float
    n_neighbors: int
    offsets: np.ndarray | None = None  # domain numbers × rank, if the target has several domains
    tilts: np.ndarray | None = None  # domain numbers × classes, if the target has
    guard: Guard | None = None
    same_within: float = 0.0  # the squared distance under which a row passes for a kept one; 0 in older models

    @cached_property
    def _finder(self) -> Finder:
        return Finder(self.kept_rows)

    def project(self, block: Block, domain: np.ndarray) -> Projected:
        working = self.projection(block, domain, precise=True)
        working = working if self.offsets is None else working - self.offsets[domain]
        return Projected(working, domain, log_lengths(self.projection.features, block, domain))

    def embed(self, working: np.ndarray) -> np.ndarray:
        mapping = np.ascontiguousarray(self.mapping)  # as a loaded model has it: BLAS sums by memory order
        embedded = embed_rows(mapping, self.projection.features.unit, working)
        return _single(embedded)

    def proba(self, projected: Projected) -> np.ndarray:
        """The weighted mean of the scores of each row's nearest kept rows, through the readout and the guard."""
        working, domain, lengths = projected
        links = self._finder(self.embed(working), self.n_neighbors)
        scores = self._mean_scores(links)
        proba = self.readout(scores if self.tilts is None else scaled(scores, self.tilts, domain))
        if (guard := self.guard) is not None:
            plain = working if self.offsets is None else working + self.offsets[domain]
            proba = guard(proba, lambda: guard.fallback(_single(plain)), _single(working), lengths)
        return handed_over(proba, len(self.readout.factors), guard.allowed if guard else None)

    def _mean_scores(self, links: np.ndarray) -> np.ndarray:
        weights = self._weights(links)
        if slots := slots_in(self.kept_scores):
            near = self.kept_scores[link_rows(links)].reshape(len(links), -1)
            values = values_in(near) * np.repeat(weights / weights[:, :1], slots, axis=1)
            return tallied(classes_in(near), values, len(self.readout.factors), slots)
        scores = np.zeros((len(links), self.kept_scores.shape[1]))
        for rows, weight in zip(link_rows(links).T, weights.T, strict=True):
            scores += weight[:, None] * self.kept_scores[rows]
        return scores

    def _weights(self, links: np.ndarray) -> np.ndarray:
        """The graph's. But a kept row's scores are already spread, so at its own place it outweighs all others."""
        weights = affinities(links, self.bandwidth).astype(np.float64)
        if self.same_within:
            weights *= 1 + 1 / (link_values(links) / np.float64(self.same_within) + 1 / _MOST_WEIGHT)
        return weights


def _single(rows: np.ndarray) -> np.ndarray:
    return rows.clip(-FARTHEST, FARTHEST).astype(np.float32)
