"""How far a domain's own mean is trusted. A small domain borrows the rest from the pool of its side."""

import numpy as np


def own_weights(gaps: np.ndarray, sizes: np.ndarray, noise: float) -> np.ndarray:
    """The weight of each domain's gap to the pool, for rows whose variance within a domain is `noise` in all.

    A gap is the domain's true offset plus a sampling error of `noise` / size. The offsets' variance is estimated
    over all the domains, and the weight is its share of the two.
    """
    errors = noise / np.maximum(sizes, 1)
    between = max(float(np.average(np.square(gaps).sum(axis=1) - errors, weights=sizes)), 0)
    return between / np.maximum(between + errors, np.finfo(float).tiny)
