"""The last pass over the target: the baseline's label of every row, and its final probabilities."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from argda_scale.basics.domains import Domains
from argda_scale.basics.slates import best_class, handed_over, one_hot, values_in
from argda_scale.basics.spans import Span, cut
from argda_scale.blocks.readers import Reader
from argda_scale.blocks.runner import Runner
from argda_scale.blocks.tables import Table
from argda_scale.safeguard.classifiers import Classifier
from argda_scale.safeguard.guard import Guard


@dataclass(frozen=True)
class Answering:
    """The readers are of the target's rows, in input order."""

    domains: Domains
    adapted: Reader  # the readout's probabilities
    plain: Reader  # the working space, with no domain's offset taken off
    moved: Reader  # and with
    baseline: Classifier
    guard: Guard | None
    lengths: np.ndarray | None

    def fill(self, runner: Runner, proba: Table) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Store the probabilities, and return the labels, the baseline's and the confidence."""
        parts = runner.map(partial(self._fill_span, proba, runner.tile), runner.spans(len(proba), 12))
        labels, baseline_labels, confidence = (
            np.concatenate([tile[kind] for part in parts for tile in part]) for kind in range(3)
        )
        return labels, baseline_labels, confidence

    def _fill_span(self, table: Table, tile: int, span: Span) -> list[tuple[np.ndarray, ...]]:
        found: list[tuple[np.ndarray, ...]] = []
        allowed = self.guard.allowed if self.guard else None
        for start, stop in cut(*span, tile):
            said = self.baseline(plain := self.plain.read(start, stop))
            proba = handed_over(self._guarded(start, stop, plain, said), self.domains.n_classes, allowed)
            table.write(start, proba)
            found.append((best_class(proba), best_class(said), values_in(proba).max(axis=1)))
        return found

    def _guarded(self, start: int, stop: int, plain: np.ndarray, said: np.ndarray) -> np.ndarray:
        proba, guard, known = self.adapted.read(start, stop), self.guard, self.domains.known
        if guard is None or self.lengths is None:
            return proba
        fallback = partial(guard.fallback, plain) if len(known) else lambda: said
        proba = guard(proba, fallback, self.moved.read(start, stop), self.lengths[start:stop])
        within = slice(*np.searchsorted(known, (start, stop)))
        proba[known[within] - start] = one_hot(self.domains.known_labels[within], proba)
        return proba
