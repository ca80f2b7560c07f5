"""Whether a labelling's classes lie to each other in the target as they do in the source."""

import numpy as np
from scipy import linalg

from argda_scale.blocks.sums import block_means

_RIDGE = 0.003  # of the total variance


def means_and_root(source: np.ndarray, source_labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The class means, and the lower Cholesky factor of the scatter about them."""
    means = block_means(source, source_labels, int(source_labels.max()) + 1)
    within = source - means[source_labels]
    scatter = (within.T @ within).astype(np.float64) / len(source)
    return means, linalg.cholesky(scatter + _RIDGE * np.eye(len(scatter)), lower=True)


def likeness(
    source: np.ndarray, source_labels: np.ndarray, target: np.ndarray, plain: np.ndarray, adapted: np.ndarray
) -> tuple[float, float]:
    """How much lower the cosine between the two domains' class means is for the `adapted` labels than the `plain`;
    and how much of the source's class differences survives among the former, in size or in shape.

    The means are centred, so a shift of the whole target does not count. Clusters under the wrong names do.
    `source` has rows of every class.
    """
    if len(np.unique(plain)) == 1 or len(np.unique(adapted)) == 1:  # one class has no arrangement
        return 0.0, 1.0
    means, root = means_and_root(source, source_labels)
    cosine, slope = _cosine_and_slope(root, means, target, adapted)
    return _cosine_and_slope(root, means, target, plain)[0] - cosine, max(slope, cosine * abs(cosine))


def _cosine_and_slope(
    root: np.ndarray, source_means: np.ndarray, target: np.ndarray, labels: np.ndarray
) -> tuple[float, float]:
    """Classes count by their shares of the target, in the space where the source's classes are round."""
    present, sizes = np.unique(labels, return_counts=True)
    shares = sizes / len(labels)
    ours, theirs = (
        linalg.solve_triangular(root, (means - shares @ means).T, lower=True) * np.sqrt(shares)
        for means in (source_means[present], block_means(target, labels, len(source_means)))
    )
    product, length = float(np.sum(ours * theirs)), float(np.linalg.norm(ours))
    return product / (length * float(np.linalg.norm(theirs)) or 1), product / (length**2 or 1)
