"""Six classes in 30 columns, with unit noise and centres 6 apart, and targets that have moved."""

import numpy as np

CLASSES, COLUMNS = 6, 30
CENTRES = 6 / np.sqrt(2) * np.linalg.qr(np.random.default_rng(0).standard_normal((COLUMNS, CLASSES)))[0].T


def blobs(labels, rng, shift=0.0):
    """Rows of these classes, all moved by `shift` times one standard normal vector."""
    return CENTRES[labels] + rng.standard_normal((len(labels), COLUMNS)) + shift * rng.standard_normal(COLUMNS)


def even(rows):
    return np.arange(rows) % CLASSES
