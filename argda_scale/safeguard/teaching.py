"""What known rows change in the blend: its classifier leans on them, and the two sides count more nearly alike.

The graph carries a known label to the rows around it. A linear model carries it to every row that the shift has
moved the same way. So they err on different rows, and their blend beats both.
"""

import numpy as np

_SHARE, _MOST_REPEATS = 0.2, 10  # of the source's rows; a few rows with the whole share would set the classes' odds
_BEHIND = 0.25  # of the best candidate's lead over chance
_ROWS_A_CLASS = 3  # with fewer known rows, the linear model has learned less and gains less weight


def repeats(known: int, source: int, most: int) -> int:
    """How many source rows each known row counts for. Together they count for `most` at most, or else once each."""
    return int(np.clip(min(_SHARE * source, most) // known, 1, _MOST_REPEATS))


def pupil(accuracies: dict[str, float], labels: np.ndarray) -> str:
    """The candidate to teach: the first, and so the plainest, that is not far behind the best on the source."""
    best, chance = max(accuracies.values()), np.bincount(labels).max() / len(labels)
    return next(name for name, accuracy in accuracies.items() if best - accuracy <= _BEHIND * max(best - chance, 0))


def evened(weight: float, lead: float, known_a_class: float) -> float:
    """The adapted labels' weight in the blend: halfway to a half, once enough rows are known.

    Their `lead` over the baseline on the known rows wins some of it back.
    """
    change = (0.5 - weight) / 2 + max(lead, 0) / 3
    return min(weight + min(known_a_class / _ROWS_A_CLASS, 1) * change, 1)
