"""The terms of SP.1 that need only the groups' means: MMD, repulsion and compactness (Eq. 18).

Each is Mᵀ K M for the 2C × r group means M and a 2C × 2C core K, so nothing here grows with the rows.
"""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Quadratic:
    """The symmetric r × r matrix `dense` + `means`ᵀ `core` `means`."""

    dense: np.ndarray
    means: np.ndarray
    core: np.ndarray

    def matrix(self) -> np.ndarray:
        return self.dense + self.means.T @ self.core @ self.means


def _shares(sizes: np.ndarray) -> np.ndarray:
    """Each group's share of its domain."""
    domains = sizes.reshape(2, -1)
    return (domains / np.maximum(domains.sum(axis=1, keepdims=True), 1)).ravel()


def _mean_over_pairs(pairs: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The core of the mean of o(m_g - m_h) over `pairs`, a C × 2C mask, leaving out empty groups."""
    classes = len(pairs)
    linked = np.zeros((2 * classes, 2 * classes), bool)
    linked[:classes] = pairs & np.outer(sizes[:classes] > 0, sizes > 0)
    linked |= linked.T
    core = linked * (-2 / max(linked.sum(), 1))
    np.fill_diagonal(core, -core.sum(axis=1))
    return core


def marginal(sizes: np.ndarray, matched: np.ndarray | None) -> np.ndarray:
    """o(source mean - target mean). With `matched` shares, the source's mean is that of its classes in those."""
    signed = _shares(sizes) * np.repeat([1, -1], len(sizes) // 2)
    if matched is not None:
        signed[: len(matched)] = matched
    return np.outer(signed, signed)


def conditional(sizes: np.ndarray, matched: np.ndarray | None) -> np.ndarray:
    """The mean over classes of o(source class mean - target class mean), weighted by any `matched` shares."""
    classes = len(sizes) // 2
    if matched is None:
        return _mean_over_pairs(np.eye(classes, 2 * classes, classes, dtype=bool), sizes)
    weights = matched * (sizes[classes:] > 0)
    return np.kron([[1, -1], [-1, 1]], np.diag(weights / (weights.sum() or 1)))


def repulsion(sizes: np.ndarray, within_source: bool) -> np.ndarray:
    """The mean of o(m_g - m_h) over pairs of different class: source-target, and perhaps source-source."""
    differing = ~np.eye(len(sizes) // 2, dtype=bool)
    return _mean_over_pairs(np.hstack([differing & within_source, differing]), sizes)


def scatter(moments: np.ndarray, sizes: np.ndarray, weights: tuple[float, float]) -> tuple[np.ndarray, np.ndarray]:
    """The weighted within-group scatter of the two domains, as its dense part and its core."""
    by_group = np.repeat(weights, len(sizes) // 2) * _shares(sizes)
    return weights[0] * moments[0] + weights[1] * moments[1], -np.diag(by_group)
