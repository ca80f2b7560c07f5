"""Accuracy against the labels that a target file happens to hold. Nothing here reaches a fit."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from argda_scale.files.base import VECTOR_STEP, listing, warn
from argda_scale.files.labels import Labels


@dataclass
class Scorer:
    """Counts hits over the rows that have a true label."""

    truth: Labels
    classes: np.ndarray
    hits: int = 0
    rows: int = 0

    def __post_init__(self) -> None:
        self._positions = self.truth.positions_in(self.classes)
        if foreign := self.truth.classes[self._positions < 0].tolist():
            warn(f"These true labels are not classes of the source, and count as errors: {listing(map(str, foreign))}.")

    def add(self, first: int, labels: np.ndarray) -> None:
        """Score class indices for the rows from `first` on."""
        for start in range(0, len(labels), VECTOR_STEP):
            block = labels[start : start + VECTOR_STEP]
            codes = self.truth.codes[first + start : first + start + len(block)]
            self.rows += int((codes >= 0).sum())
            self.hits += int((self._positions[codes[codes >= 0]] == block[codes >= 0]).sum())

    def describe(self) -> dict[str, Any]:
        return {"accuracy": self.hits / self.rows, "scored_rows": self.rows} if self.rows else {}

    def true_values(self) -> np.ndarray:
        """Each row's true label as the source spells it, or None."""
        pairs = zip(self.truth.classes.tolist(), self._positions, strict=True)
        known = self.classes.tolist()
        return np.array([*(known[at] if at >= 0 else own for own, at in pairs), None], object)[self.truth.codes]
