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
from argda_scale.novelty.detector import Detector, faded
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
    detector: Detector
    lengths: np.ndarray

    def fill(self, runner: Runner, proba: Table) -> list[np.ndarray]:
        """Store the probabilities, and return the labels, the baseline's, the confidence and the novelty."""
        parts = runner.map(partial(self._fill_span, proba, runner.tile), runner.spans(len(proba), 16))
        return [np.concatenate([tile[kind] for part in parts for tile in part]) for kind in range(4)]

    def _fill_span(self, table: Table, tile: int, span: Span) -> list[tuple[np.ndarray, ...]]:
        found: list[tuple[np.ndarray, ...]] = []
        guard, known = self.guard, self.domains.known
        for start, stop in cut(*span, tile):
            said = self.baseline(plain := self.plain.read(start, stop))
            novelty = self.detector(self.moved.read(start, stop), self.lengths[start:stop])
            within = slice(*np.searchsorted(known, (start, stop)))
            novelty[known[within] - start] = 0
            proba = self.adapted.read(start, stop)
            if guard:
                fallback = partial(guard.fallback, plain) if len(known) else said.copy
                proba = faded(guard.blended(proba, fallback), novelty, guard.allowed)
                proba[known[within] - start] = one_hot(self.domains.known_labels[within], proba)
            proba = handed_over(proba, self.domains.n_classes, guard.allowed if guard else None)
            table.write(start, proba)
            found.append((best_class(proba), best_class(said), values_in(proba).max(axis=1), novelty))
        return found
