"""Four classes on a ring in 12 columns, and the batches that follow as the ring turns."""

import numpy as np

CLASSES, COLUMNS = 4, 12


def ring(degrees=0, rows=400, seed=0, classes=range(CLASSES), radius=4.0):
    """Rows and their labels. After 90 degrees, every class lies where the next one began."""
    rng, labels = np.random.default_rng([seed, round(degrees)]), np.resize(list(classes), rows)
    angles = 2 * np.pi * labels / CLASSES + np.radians(degrees)
    X = rng.standard_normal((rows, COLUMNS))
    X[:, :2] += radius * np.column_stack([np.cos(angles), np.sin(angles)])
    return X, labels
