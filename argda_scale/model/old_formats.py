"""Models of formats 1 to 3: what they stored in place of the panel and the outlier score, and their checks."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from argda_scale.class_scores import added, scaled, values_in, with_values
from argda_scale.neighbors.finder import Finder
from argda_scale.neighbors.links import FARTHEST, link_rows, link_values
from argda_scale.panel.classifiers import Classifier, Discriminant, Linear, Neighbors
from argda_scale.panel.outlier_score import with_even_odds
from argda_scale.panel.pooling import tempered
from argda_scale.preprocessing.features import embed_rows

_FLOOR = 1e-3


@dataclass(frozen=True)
class OldSafeguard:
    """The safeguard and the novelty score of formats 2 and 3. Both take PCA rows, and the logs of their lengths."""

    arrays: dict[str, np.ndarray]  # by their stored names
    mapping: np.ndarray
    unit: bool

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray], unit: bool) -> "OldSafeguard | None":
        own = {name: values for name, values in arrays.items() if name.startswith(("novelty_", "guard", "baseline_"))}
        return cls(own, arrays["mapping"], unit) if own else None

    @cached_property
    def _finders(self) -> dict[str, Finder]:
        names = "novelty_anchors", "novelty_centres", "guard_landmarks"
        return {name: Finder(self.arrays[name]) for name in names if name in self.arrays}

    @cached_property
    def _baseline(self) -> Classifier:
        arrays = self.arrays
        if "baseline_weights" in arrays:
            return Linear(arrays["baseline_weights"])
        if "baseline_centres" in arrays:
            return Discriminant(arrays["baseline_whitening"], arrays["baseline_centres"])
        return Neighbors(arrays["baseline_rows"], arrays["baseline_classes"], len(arrays["guard_allowed"]))

    def novelty(self, rows: np.ndarray, lengths: np.ndarray) -> np.ndarray:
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

    def proba(self, adapted: np.ndarray, plain: np.ndarray, rows: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """A weighted geometric mean with one classifier of the `plain` rows, which keep their domains' offsets."""
        if "guard" not in self.arrays:
            return adapted
        sharpening, weight, power, limit, deviation = self.arrays["guard"].tolist()
        allowed = self.arrays["guard_allowed"]
        proba = tempered(adapted, sharpening)
        if weight < 1:
            sides = (proba, weight), (self._baseline(plain), 1 - weight)
            logs = added(*(with_values(side, say * np.log1p(values_in(side) / _FLOOR)) for side, say in sides))
            proba = scaled(with_values(logs, np.exp(values_in(logs))), allowed)
            lost = ~values_in(proba).any(axis=1)
            proba[lost] = adapted[lost]
        landmarks = self._finders["guard_landmarks"]
        squares = link_values(landmarks(rows[:, :64], min(3, len(landmarks.rows) - 1))).mean(axis=1, dtype=np.float64)
        squares += np.square(rows[:, 64:], dtype=np.float64).sum(axis=1)
        beyond = np.maximum((np.log(squares + 1e-3) - limit) / deviation, self._odd_lengths(lengths))
        kept = np.maximum(self.arrays.get("guard_trust", 1) * np.exp(-np.square(beyond) / 8), _FLOOR)
        return with_even_odds(tempered(scaled(proba, allowed), power), kept, allowed)

    def _odd_lengths(self, lengths: np.ndarray) -> np.ndarray:
        medians, deviations = self.arrays["guard_lengths"].T
        return np.maximum((np.abs(lengths[:, None] - medians) / deviations).min(axis=1) - 3, 0)


def check_without_checksums(attributes: dict[str, Any], arrays: dict[str, Any]) -> None:
    """Raise ValueError if the attributes disagree with each other or with the arrays' shapes. For formats 1 to 3."""
    classes, names = attributes["classes"], attributes["feature_names"]
    n_classes = arrays["factors" if "factors" in arrays else "kept_proba"].shape[-1]
    if len(classes) != n_classes:
        raise ValueError(f"it names {len(classes):,} classes, and its arrays have {n_classes:,}")
    if not all(before < after for before, after in pairwise(classes)):
        raise ValueError("its classes are not in the order in which every fit saves them")
    n_features = arrays["landmarks" if "landmarks" in arrays else "mean"].shape[-1]
    if attributes["n_features"] != n_features or (names is not None and len(names) != n_features):
        raise ValueError(f"its arrays have {n_features:,} features, and its attributes another number")
    if attributes["n_neighbors"] < 1 or not attributes["bandwidth"] >= 0:
        raise ValueError("its n_neighbors or bandwidth is one that no fit gives")
