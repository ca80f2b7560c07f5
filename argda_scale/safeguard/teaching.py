"""What known rows change in the blend: its classifier leans on them, and the two sides count more nearly alike.

The graph carries a known label to the rows around it. A linear model carries it to every row that the shift has
moved the same way. So they err on different rows, and their blend beats both.
"""

import numpy as np

_SHARE, _MOST_REPEATS = 0.2, 10  # of the source's rows; a few rows with the whole share would set the classes' odds
_LINEAR_LEAD = 0.75  # of the best candidate's lead over chance; with less, the classes' borders are not flat


def repeats(known: int, source: int, most: int) -> int:
    """How many source rows each known row counts for. Together they count for `most` at most, or else once each."""
    return int(np.clip(min(_SHARE * source, most) // known, 1, _MOST_REPEATS))


def pupil(accuracies: dict[str, float], local: str, labels: np.ndarray) -> str:
    """The candidate to teach: the best linear one, unless the `local` one is far better on the source's `labels`."""
    chance = np.bincount(labels).max() / len(labels)
    linear = max((name for name in accuracies if name != local), key=accuracies.__getitem__)
    behind = accuracies[local] - accuracies[linear]
    return local if behind > (1 - _LINEAR_LEAD) * max(accuracies[local] - chance, 0) else linear


def evened(weight: float, known_a_class: float) -> float:
    """The adapted labels' weight in the blend: halfway to a half, once there is a known row for each class."""
    return weight + min(known_a_class, 1) * (0.5 - weight) / 2
