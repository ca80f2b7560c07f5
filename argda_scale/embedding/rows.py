"""From the working space to the embedding."""

import numpy as np

from argda_scale.preparation.features import unit_rows


def embed_rows(mapping: np.ndarray, unit: bool, rows: np.ndarray) -> np.ndarray:
    """Z = X A, in the precision of `rows`."""
    embedded = rows @ mapping.astype(rows.dtype)
    return unit_rows(embedded) if unit else embedded
