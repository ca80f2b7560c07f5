"""Whether a labelling's classes lie to each other in the target as they do in the source."""

import numpy as np
from scipy import linalg

from argda_scale.blocks.sums import block_means

_RIDGE = 0.003  # of the total variance


def likeness_lost(
    source: np.ndarray, source_labels: np.ndarray, target: np.ndarray, plain: np.ndarray, adapted: np.ndarray
) -> float:
    """How much lower the cosine between the two domains' class means is for the `adapted` labels than the `plain`.

    The means are centred, so a shift of the whole target does not count. Clusters under the wrong names do.
    `source` has rows of every class.
    """
    means = block_means(source, source_labels, int(source_labels.max()) + 1)
    within = source - means[source_labels]
    scatter = (within.T @ within).astype(np.float64) / len(source)
    root = linalg.cholesky(scatter + _RIDGE * np.eye(len(scatter)), lower=True)
    if len(np.unique(plain)) == 1 or len(np.unique(adapted)) == 1:  # one class has no arrangement
        return 0.0
    return _cosine(root, means, target, plain) - _cosine(root, means, target, adapted)


def _cosine(root: np.ndarray, source_means: np.ndarray, target: np.ndarray, labels: np.ndarray) -> float:
    """Classes count by their shares of the target, in the space where the source's classes are round."""
    present, sizes = np.unique(labels, return_counts=True)
    shares = sizes / len(labels)
    ours, theirs = (
        linalg.solve_triangular(root, (means - shares @ means).T, lower=True) * np.sqrt(shares)
        for means in (source_means[present], block_means(target, labels, len(source_means)))
    )
    return float(np.sum(ours * theirs) / (np.linalg.norm(ours) * np.linalg.norm(theirs) or 1))
