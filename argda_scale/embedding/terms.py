"""The terms of SP.1 that need only the groups' means: MMD, repulsion and compactness (Eq. 18).

Each is a product of the 2C × r means with themselves, so nothing here grows with the rows, or faster than the classes.
"""

import numpy as np


def _shares(sizes: np.ndarray) -> np.ndarray:
    """Each group's share of its domain."""
    domains = sizes.reshape(2, -1)
    return (domains / np.maximum(domains.sum(axis=1, keepdims=True), 1)).ravel()


def _weighted_outer(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Σ weight · o(row)."""
    scaled = rows * np.sqrt(weights)[:, None]
    return scaled.T @ scaled


def marginal(means: np.ndarray, sizes: np.ndarray, matched: np.ndarray | None) -> np.ndarray:
    """o(source mean - target mean). With `matched` shares, the source's mean is that of its classes in those."""
    signed = _shares(sizes) * np.repeat([1, -1], len(sizes) // 2)
    if matched is not None:
        signed[: len(matched)] = matched
    gap = signed @ means
    return np.outer(gap, gap)


def conditional(means: np.ndarray, sizes: np.ndarray, matched: np.ndarray | None) -> np.ndarray:
    """The mean over classes of o(source class mean - target class mean), weighted by any `matched` shares."""
    weights = (sizes.reshape(2, -1).min(axis=0) > 0) * (np.ones(len(sizes) // 2) if matched is None else matched)
    source, target = np.split(means, 2)
    return _weighted_outer(source - target, weights / (weights.sum() or 1))


def repulsion(means: np.ndarray, sizes: np.ndarray, within_source: bool) -> np.ndarray:
    """The mean of o(m_g - m_h) over pairs of different class: source-target, and perhaps source-source.

    Empty groups are left out. The sum over all pairs has a closed form, and those of one class are taken off it.
    """
    present = (sizes.reshape(2, -1) > 0).astype(np.float64)
    (sources, targets), (source, target) = present.sum(axis=1), np.split(means, 2)
    centre = present[0] @ source / sources
    source, target = source - centre, target - centre
    partners = targets + sources * within_source
    total = partners * _weighted_outer(source, present[0]) + sources * _weighted_outer(target, present[1])
    total -= _weighted_outer(source - target, present.prod(axis=0))
    pairs = sources * targets - present.prod(axis=0).sum() + within_source * sources * (sources - 1) / 2
    return total / max(pairs, 1)


def scatter(moments: np.ndarray, means: np.ndarray, sizes: np.ndarray, weights: tuple[float, float]) -> np.ndarray:
    """The weighted within-group scatter of the two domains."""
    by_group = np.repeat(weights, len(sizes) // 2) * _shares(sizes)
    return weights[0] * moments[0] + weights[1] * moments[1] - _weighted_outer(means, by_group)
