"""The rows' lengths, which scaling to unit length hides from every later distance."""

import numpy as np

from argda_scale.novelty.detector import log_lengths as log_lengths

USUAL = 3  # deviations from the median


def odd_lengths(usual: np.ndarray, logs: np.ndarray) -> np.ndarray:
    """The deviations by which each length is beyond what is usual on either side."""
    return np.maximum((np.abs(logs[:, None] - usual[:, 0]) / usual[:, 1]).min(axis=1) - USUAL, 0)
