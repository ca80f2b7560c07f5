"""Accuracy, macro-F1, recall and AUC against the labels that a target file holds. Nothing here reaches a fit."""

from typing import Any

import numpy as np

from argda_scale.domains import Coded
from argda_scale.io.labels import positions_in
from argda_scale.io.readers import Vector, cut
from argda_scale.messages import listing, warn
from argda_scale.model.storage import Saved

BLOCK_ROWS = 2**16
_ODDS_BINS, _MOST_ODDS = 2**16, 32  # AUC ranks rows by their log-odds, in steps of 0.001


class Scorer:
    """Counts by class, over the rows that have a true label. The `known` rows would flatter the fit, and are left out.

    A class is a place in `saved.answers`. One more place stands for every true label that is not among those.
    """

    def __init__(self, truth: Coded, saved: Saved, known: np.ndarray | None = None) -> None:
        self._codes, self._known, self._names = truth.codes, known, list(map(str, saved.answers.tolist()))
        places, size = positions_in(truth.names, saved.answers), len(self._names) + 1
        # A placeholder is no label: -1, as in a Hugging Face test split, or any lone value that is no class.
        blank = np.array([name == "-1" for name in truth.texts], bool) | (len(places) == 1 and saved.unknown is None)
        if (foreign := (places < 0) & ~blank).any():
            fate = "and count as errors" if saved.unknown is None else f"so {saved.unknown!r} is right for them"
            names = listing(map(str, truth.names[foreign].tolist()))
            warn(f"These true labels are not classes of the source, {fate}: {names}.")
            places[foreign] = size - 1 if saved.unknown is None else saved.answers.tolist().index(saved.unknown)
        self._places = np.append(places, -1)
        self.true_rows = np.zeros(size, np.int64)
        # For the fit and for "baseline_": the rows that got each class, and the rows that got it rightly.
        self.counts: dict[str, np.ndarray] = {}
        self._by_odds = np.zeros((2, _ODDS_BINS), np.int64) if len(saved.classes) == 2 else None

    def truth(self, rows: slice | np.ndarray) -> np.ndarray:
        """The true class of a slice of rows, or of ascending rows. -1 for a row that is not scored."""
        truth = self._places[self._codes[rows]]
        if self._known is not None and len(self._known):
            numbers = np.arange(len(truth)) + rows.start if isinstance(rows, slice) else rows
            truth[np.isin(numbers, self._known)] = -1
        return truth

    def add(self, first: int, labels: Vector, baseline: Vector | None = None, proba: Vector | None = None) -> None:
        """Count the labels of the rows from `first` on. Their probabilities give the AUC, if there are two classes."""
        size = len(self.true_rows)
        for start, stop in cut(0, len(labels), BLOCK_ROWS):
            truth = self.truth(slice(first + start, first + stop))
            truth = truth[scored := truth >= 0]
            self.true_rows += np.bincount(truth, minlength=size)
            for prefix, vector in (("", labels), ("baseline_", baseline)):
                if vector is not None:
                    said = vector[start:stop][scored]
                    counts = np.array([np.bincount(each, minlength=size) for each in (said, said[said == truth])])
                    self.counts[prefix] = self.counts.get(prefix, 0) + counts
            if proba is not None and self._by_odds is not None:
                odds = np.diff(np.log(proba[start:stop][scored].clip(np.exp(-_MOST_ODDS), 1), dtype=np.float64))[:, 0]
                bins = ((odds / _MOST_ODDS + 1) / 2 * (_ODDS_BINS - 1)).round().astype(np.intp)
                self._by_odds += [np.bincount(bins[truth == label], minlength=_ODDS_BINS) for label in (0, 1)]

    def describe(self) -> dict[str, Any]:
        """The figures, for a run's record. Macro-F1 is the mean over the classes that have true rows."""
        if not (rows := int(self.true_rows.sum())):
            return {}
        record: dict[str, Any] = {"scored_rows": rows}
        present = np.flatnonzero(self.true_rows)
        for prefix, (said, hits) in self.counts.items():
            record[f"{prefix}accuracy"] = float(hits.sum() / rows)
            record[f"{prefix}macro_f1"] = float(np.mean(2 * hits[present] / (said + self.true_rows)[present]))
            record[f"{prefix}recall"] = {
                name: int(hits[at]) / int(self.true_rows[at])
                for at, name in enumerate(self._names)
                if self.true_rows[at]
            }
        if self._by_odds is not None and self._by_odds.any(axis=1).all():
            negative, positive = self._by_odds / self._by_odds.sum(axis=1, keepdims=True)
            record["auc"] = float(positive @ (np.cumsum(negative) - negative / 2))
        return record
