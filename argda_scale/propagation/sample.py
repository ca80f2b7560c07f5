"""The bounded samples of rows on which SP.2 fits its few parameters."""

import numpy as np

from argda_scale.blocks.layout import SAMPLE_VALUES
from argda_scale.blocks.workspace import Workspace

SAMPLE_ROWS = 8_192


def spaced_rows(rows: int, width: int, most: int = SAMPLE_ROWS) -> np.ndarray:
    """Evenly spaced row numbers, which in cell order cover a domain evenly. `width` is the values kept a row."""
    count = min(rows, most, SAMPLE_VALUES // width)
    return np.arange(count) * rows // count


def with_every_class(work: Workspace, purpose: str, labels: np.ndarray, size: int) -> np.ndarray:
    """Ascending row numbers: a seeded sample of `size`, and the first row of each class that it misses."""
    rows = work.sample(purpose, len(labels), size)
    missed = np.setdiff1d(np.arange(work.layout.n_classes), labels[rows])
    return np.union1d(rows, np.array([np.argmax(labels == label) for label in missed], int))
