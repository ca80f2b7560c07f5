"""The rows' lengths, which scaling to unit length hides from every later distance."""

import numpy as np

from argda_scale.basics import sparse
from argda_scale.blocks.readers import Block
from argda_scale.preparation.features import Features

USUAL = 3  # deviations from the median
_SHORTEST = 1e-300


def log_lengths(features: Features, block: Block, domain: np.ndarray | int) -> np.ndarray:
    """All 0 unless rows are scaled: the working space then shows their lengths itself."""
    if not features.unit:
        return np.zeros(block.shape[0], np.float32)
    rows = features.standardized(block, domain)
    squares = rows.power(2).sum(axis=1) if sparse.issparse(rows) else np.einsum("ij,ij->i", rows, rows)
    return (np.log(np.clip(squares, _SHORTEST, 1 / _SHORTEST)) / 2).astype(np.float32)


def odd_lengths(usual: np.ndarray, logs: np.ndarray) -> np.ndarray:
    """The deviations by which each length is beyond what is usual on either side."""
    return np.maximum((np.abs(logs[:, None] - usual[:, 0]) / usual[:, 1]).min(axis=1) - USUAL, 0)
