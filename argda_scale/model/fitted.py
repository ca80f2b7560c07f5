"""What a fit leaves behind to embed and label unseen rows. Its size is bounded however many rows were fitted."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from argda_scale.class_scores import (
    Readout,
    best_class,
    classes_in,
    domain_scaled,
    handed_over,
    scores_of,
    slots_in,
    tallied,
    values_in,
)
from argda_scale.io.readers import Block
from argda_scale.model.old_formats import OldSafeguard
from argda_scale.neighbors.finder import Finder, ListFinder, finder
from argda_scale.neighbors.links import FARTHEST, affinities, link_rows, link_values
from argda_scale.panel.outlier_score import OutlierScore, log_lengths
from argda_scale.panel.pooling import Panel
from argda_scale.preprocessing.features import Projection, embed_rows

SAME_SHARE = 1e-4  # of the bandwidth: far above the rounding of an embedding, and far below a usual link
_MOST_WEIGHT = 1e6


class Projected(NamedTuple):
    """Input rows as a model sees them."""

    pca_rows: np.ndarray  # in float64, so that a row's batch does not show in float32
    domain: np.ndarray
    standardized: Block  # the input, before its rows were scaled
    user: np.ndarray | None = None  # the probabilities of the user's own model


@dataclass(frozen=True)
class Model:
    projection: Projection
    mapping: np.ndarray  # A: rank × components
    kept_rows: np.ndarray  # embedded samples of the target and of every source class, float32
    kept_scores: np.ndarray  # their class scores, which sum to 1 in each row: float32, or top-k scores
    readout: Readout
    bandwidth: float
    n_neighbors: int
    offsets: np.ndarray | None = None  # domain numbers × rank, if the target has several domains
    domain_factors: np.ndarray | None = None  # domain numbers × classes, likewise
    same_within: float = 0.0  # the squared distance under which a row passes for a kept one; 0 in older models
    panel: Panel | None = None
    detector: OutlierScore | None = None
    old: OldSafeguard | None = None  # in place of those two, in formats 2 and 3. Format 1 had none of them
    class_weights: np.ndarray | None = None  # float32, from `class_weight`
    kept_lists: np.ndarray | None = None  # each kept row's inverted list, if there are many

    @cached_property
    def _finder(self) -> Finder | ListFinder:
        return finder(self.kept_rows, self.kept_lists)

    def project(self, block: Block, domain: np.ndarray) -> Projected:
        pca_rows = self.projection(block, domain, precise=True)
        pca_rows = pca_rows if self.offsets is None else pca_rows - self.offsets[domain]
        return Projected(pca_rows, domain, self.projection.features.standardized(block, domain))

    def embed(self, pca_rows: np.ndarray) -> np.ndarray:
        mapping = np.ascontiguousarray(self.mapping)  # as a loaded model has it: BLAS sums by memory order
        return _single(embed_rows(mapping, self.projection.features.unit, pca_rows))

    @property
    def tells_novelty(self) -> bool:
        return bool(self.detector or self.old)

    def novelty(self, rows: Projected) -> np.ndarray:
        """Each row's novelty, which is NaN from a model of format 1."""
        lengths = log_lengths(self.projection.features, rows.standardized)
        score = self.old.novelty if self.old else self.detector
        return score(rows.pca_rows, lengths) if score else np.full(len(lengths), np.nan, np.float32)

    def proba(self, rows: Projected, novelty: np.ndarray | None = None) -> np.ndarray:
        """The weighted mean of the scores of each row's nearest kept rows, through the readout and the panel."""
        pca_rows, domain, standardized, user = rows
        adapted = self.adapted(self._mean_scores(self._finder(self.embed(pca_rows), self.n_neighbors)), domain)
        plain = _single(pca_rows if self.offsets is None else pca_rows + self.offsets[domain])
        if self.old:
            lengths = log_lengths(self.projection.features, standardized)
            proba = self.old.proba(adapted, plain, _single(pca_rows), lengths)
            return handed_over(proba, len(self.readout.factors), self.old.arrays.get("guard_allowed"))
        if not self.panel:
            return self.pooled(adapted, adapted, None, np.empty(0))
        others = adapted if self.panel.weight == 1 else self.panel.plain(plain, standardized)
        return self.pooled(adapted, others, user, self.novelty(rows) if novelty is None else novelty)

    def adapted(self, scores: np.ndarray, domain: np.ndarray | int) -> np.ndarray:
        """ARG-DA's own probabilities, from class scores."""
        return self.readout(domain_scaled(scores, self.domain_factors, domain))

    def pooled(
        self, adapted: np.ndarray, plain: np.ndarray, user: np.ndarray | None, novelty: np.ndarray
    ) -> np.ndarray:
        """The probabilities that users get, from those of ARG-DA, of the plain members and of the user's own model."""
        if not self.panel:
            return handed_over(adapted, len(self.readout.factors), None)
        return handed_over(self.panel(adapted, plain, user, novelty), len(self.readout.factors), self.panel.priors)

    def decide(self, proba: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's label under the class weights, and its confidence: the probability of that label."""
        labels = best_class(proba, self.class_weights)
        return labels, scores_of(proba, labels)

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
        """The graph's affinities. A kept row's scores are already propagated, so at its own place it decides alone."""
        weights = affinities(links, self.bandwidth).astype(np.float64)
        if self.same_within:
            weights *= 1 + 1 / (link_values(links) / np.float64(self.same_within) + 1 / _MOST_WEIGHT)
        return weights


def _single(rows: np.ndarray) -> np.ndarray:
    return rows.clip(-FARTHEST, FARTHEST).astype(np.float32)
