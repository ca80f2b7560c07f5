"""Accuracy against the labels that a target file happens to hold. Nothing here reaches a fit."""

from collections import Counter
from typing import Any

import numpy as np

from argda_scale.domains import Coded
from argda_scale.io.formats.base import VECTOR_STEP
from argda_scale.io.labels import positions_in
from argda_scale.messages import listing, warn
from argda_scale.model.storage import Saved


class Scorer:
    """Counts hits over the rows that have a true label, but for the `known` ones, which would flatter the fit."""

    def __init__(self, truth: Coded, saved: Saved, known: np.ndarray | None = None) -> None:
        self._classes, self._true_classes, self._codes = saved.answers, truth.names, truth.codes
        if known is not None and len(known):
            self._codes = truth.codes.copy()
            self._codes[known] = -1
        self._positions = positions_in(truth.names, saved.answers)
        self._rows, self._hits = 0, Counter[str]()
        foreign = listing(map(str, truth.names[self._positions < 0].tolist()))
        if (self._positions >= 0).all():
            return
        if saved.unknown is None:
            warn(f"These true labels are not classes of the source, and count as errors: {foreign}.")
        else:
            warn(f"These true labels are not classes of the source, so {saved.unknown!r} is right for them: {foreign}.")
            self._positions[self._positions < 0] = saved.answers.tolist().index(saved.unknown)

    def marks(self, first: int, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For the answers of the rows from `first` on: which are scored, and which are right."""
        codes = self._codes[first : first + len(labels)]
        return codes >= 0, np.append(self._positions, -1)[codes] == labels

    def add(self, first: int, labels: np.ndarray, baseline: np.ndarray | None = None) -> None:
        for start in range(0, len(labels), VECTOR_STEP):
            rows = slice(start, start + VECTOR_STEP)
            scored, right = self.marks(first + start, labels[rows])
            self._rows += int(scored.sum())
            self._hits["accuracy"] += int(right.sum())
            if baseline is not None:
                self._hits["baseline_accuracy"] += int(self.marks(first + start, baseline[rows])[1].sum())

    def describe(self) -> dict[str, Any]:
        if not self._rows:
            return {}
        return {name: hits / self._rows for name, hits in self._hits.items()} | {"scored_rows": self._rows}

    def true_values(self) -> np.ndarray:
        """Each scored row's true label as the source spells it, or None."""
        pairs, names = zip(self._true_classes.tolist(), self._positions, strict=True), self._classes.tolist()
        return np.array([*(names[at] if at >= 0 else own for own, at in pairs), None], object)[self._codes]
