"""Neighbour lists. A link is one int64: a float32 squared distance above an int32 row number.

Links therefore sort by distance, with ties broken by row, whatever order they were found in.
"""

import numpy as np

UNFILLED = 0x7F7FFFFF_FFFFFFFF  # the largest float32, and row -1
FARTHEST = 1e15  # coordinates are capped here, so that squared distances stay finite in float32
NEGLIGIBLE = 1e-12  # a squared distance under this share of the mean squared row length counts as none
AFFINITY_CAP = 30.0  # on d² / bandwidth, so that an outlier keeps a degree above zero


def unfilled(rows: int, k: int) -> np.ndarray:
    return np.full((rows, k), UNFILLED, np.int64)


def link_rows(links: np.ndarray) -> np.ndarray:
    """The row numbers, as a view. Unfilled slots hold -1."""
    return links.view(np.int32)[..., 0::2]


def link_values(links: np.ndarray) -> np.ndarray:
    """The squared distances, as a view."""
    return links.view(np.float32)[..., 1::2]


def affinities(links: np.ndarray, bandwidth: float) -> np.ndarray:
    """exp(-d² / bandwidth) for each link, and 0 for an unfilled slot."""
    weights = np.empty(links.shape, np.float32)
    with np.errstate(over="ignore"):
        np.divide(link_values(links), -bandwidth, out=weights, dtype=np.float64)
    np.exp(np.maximum(weights, -AFFINITY_CAP, out=weights), out=weights, dtype=np.float64)
    weights[link_rows(links) < 0] = 0
    return weights
