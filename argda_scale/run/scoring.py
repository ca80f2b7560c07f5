"""Accuracy against the labels that a target file happens to hold. Nothing here reaches a fit."""

from typing import Any

import numpy as np

from argda_scale.basics.wording import listing, warn
from argda_scale.files.base import VECTOR_STEP
from argda_scale.files.labels import Labels


class Scorer:
    """Counts hits over the rows that have a true label, but for the `known` ones, which would flatter the fit."""

    def __init__(self, truth: Labels, classes: np.ndarray, known: np.ndarray | None = None) -> None:
        self._classes, self._true_classes, self._codes = classes, truth.classes, truth.codes
        if known is not None and len(known):
            self._codes = truth.codes.copy()
            self._codes[known] = -1
        self._positions = truth.positions_in(classes)
        self._hits = self._rows = 0
        if foreign := truth.classes[self._positions < 0].tolist():
            warn(f"These true labels are not classes of the source, and count as errors: {listing(map(str, foreign))}.")

    def marks(self, first: int, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For the class numbers of the rows from `first` on: which are scored, and which are right."""
        codes = self._codes[first : first + len(labels)]
        return codes >= 0, np.append(self._positions, -1)[codes] == labels

    def add(self, first: int, labels: np.ndarray) -> None:
        for start in range(0, len(labels), VECTOR_STEP):
            scored, right = self.marks(first + start, labels[start : start + VECTOR_STEP])
            self._rows, self._hits = self._rows + int(scored.sum()), self._hits + int(right.sum())

    def describe(self) -> dict[str, Any]:
        return {"accuracy": self._hits / self._rows, "scored_rows": self._rows} if self._rows else {}

    def true_values(self) -> np.ndarray:
        """Each scored row's true label as the source spells it, or None."""
        pairs, names = zip(self._true_classes.tolist(), self._positions, strict=True), self._classes.tolist()
        return np.array([*(names[at] if at >= 0 else own for own, at in pairs), None], object)[self._codes]
