"""Scores for a labelling of the target that need no target labels."""

from dataclasses import dataclass

import numpy as np

from argda_scale.guessing.comparison import majority, nearest_rows, ridge_smoother
from argda_scale.preparation.features import unit_rows

_LEAST_SPREAD = 0.05


@dataclass(frozen=True)
class Scores:
    """Reverse validation trains on the labelled target and tests on the source, here with two classifiers."""

    reverse_neighbors: float
    reverse_linear: float
    coherence: float  # how often neighbouring target rows share a label: 0 by chance, 1 always

    def overall(self, noisy: bool) -> float:
        """Reverse validation alone flatters a labelling that copies the source's borders, wherever they fall.

        Coherence alone flatters one that follows the target's clusters, whatever they mean. On `noisy`
        features the source has shown that neighbours say little, so they count for little.
        """
        if noisy:
            return self.reverse_linear + self.coherence / 4
        return (self.reverse_neighbors + self.reverse_linear) / 2 + self.coherence


def judge(
    source: np.ndarray, source_labels: np.ndarray, target: np.ndarray, labellings: list[np.ndarray]
) -> np.ndarray:
    """The fields of `Scores` for each labelling, as seen in one working space, which no labelling has shaped."""
    unit_source, unit_target = unit_rows(source.copy()), unit_rows(target.copy())
    back, within = nearest_rows(unit_source, unit_target), nearest_rows(unit_target, unit_target)
    smoother, centred = ridge_smoother(target - target.mean(axis=0)), source - source.mean(axis=0)
    scores = []
    for labels in labellings:
        one_hot = np.eye(source_labels.max() + 1, dtype=np.float32)[labels]
        shares = one_hot.mean(axis=0)
        guesses = majority(labels[back]), (centred @ (smoother @ one_hot) + shares).argmax(axis=1)
        chance = float(shares @ shares)
        coherence = (np.mean(labels[within] == labels[:, None]) - chance) / max(1 - chance, _LEAST_SPREAD)
        scores.append([*(np.mean(guess == source_labels) for guess in guesses), coherence])
    return np.array(scores)
