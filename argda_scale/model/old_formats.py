"""The outlier scores that models of formats 2 and 3 stored. They are applied as they were, and no longer fitted."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from argda_scale.embedding.rows import embed_rows
from argda_scale.neighbors.finder import Finder
from argda_scale.neighbors.links import FARTHEST, link_rows, link_values
from argda_scale.novelty.detector import LEAST_KEPT, Detector, OutlierScore, with_even_odds
from argda_scale.preparation.features import Projection
from argda_scale.safeguard.guard import Guard


def guard_and_detector(arrays: dict[str, np.ndarray]) -> tuple[Guard | None, Detector | None]:
    """Of a saved model of any format. Format 1 has neither."""
    detector: Detector | None = OutlierScore.from_arrays(arrays)
    if "novelty_anchors" in arrays:
        own = {name: values for name, values in arrays.items() if name.startswith(("novelty_", "guard"))}
        detector = OldDetector(own, arrays["mapping"], Projection.from_arrays(arrays).features.unit)
    return Guard.from_arrays(arrays, detector) if detector and "guard" in arrays else None, detector


@dataclass(frozen=True)
class OldDetector:
    """Novelty came from anchors in the embedding, and confidence from landmarks in the PCA space."""

    arrays: dict[str, np.ndarray]
    mapping: np.ndarray
    unit: bool

    @cached_property
    def _finders(self) -> dict[str, Finder]:
        names = "novelty_anchors", "novelty_centres", "guard_landmarks"
        return {name: Finder(self.arrays[name]) for name in names if name in self.arrays}

    def __call__(self, rows: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        embedded = embed_rows(self.mapping, self.unit, rows).clip(-FARTHEST, FARTHEST)
        links = self._finders["novelty_anchors"](embedded, 3)
        to_centres = self._finders["novelty_centres"](rows.clip(-FARTHEST, FARTHEST), 1)
        distances = np.sqrt([link_values(to_centres)[:, 0], link_values(links)[:, -1]], dtype=np.float64)
        median, spread = self.arrays["novelty_usual"]
        scores = (distances.T - median) / spread
        weights = 1 / (link_values(links).astype(np.float64) + 1e-30)
        odds = np.average(self.arrays["novelty_levels"][link_rows(links)], axis=1, weights=weights)
        odds += 0.6 * np.clip(scores[:, 0], -1, 2) + 4 * np.maximum(scores.max(axis=1) - 2, 0)
        squares = np.square(self._odd_lengths(lengths)) if "guard" in self.arrays else 0
        return np.maximum(np.exp(-np.logaddexp(0, -odds)), squares / (squares + 4)).astype(np.float32)

    def fade(self, proba: np.ndarray, rows: np.ndarray, lengths: np.ndarray, allowed: np.ndarray) -> np.ndarray:
        landmarks, (fence, deviation) = self._finders["guard_landmarks"], self.arrays["guard"][3:]
        squares = link_values(landmarks(rows[:, :64], min(3, len(landmarks.rows) - 1))).mean(axis=1, dtype=np.float64)
        squares += np.square(rows[:, 64:], dtype=np.float64).sum(axis=1)
        beyond = np.maximum((np.log(squares + 1e-3) - fence) / deviation, self._odd_lengths(lengths))
        least = LEAST_KEPT / max(
            self.arrays.get("guard_trust", np.ones(1))[0], LEAST_KEPT
        )  # with the guard's own share
        return with_even_odds(proba, np.maximum(np.exp(-np.square(beyond) / 8), least), allowed)

    def _odd_lengths(self, lengths: np.ndarray) -> np.ndarray:
        medians, deviations = self.arrays["guard_lengths"].T
        return np.maximum((np.abs(lengths[:, None] - medians) / deviations).min(axis=1) - 3, 0)

    def to_arrays(self) -> dict[str, np.ndarray]:
        return self.arrays
