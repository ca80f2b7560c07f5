"""The attention table (Eq. 6 to 10): a factor for the edges between each pair of groups."""

import numpy as np
from scipy.spatial.distance import cdist

_FLOOR = 1e-3
_ACROSS = 0.3  # a link across the shift says less than one within a domain, and its votes are already in Y0


def attention_table(means: np.ndarray, sizes: np.ndarray, negligible: float, attend: bool = True) -> np.ndarray:
    """The symmetric 2C × 2C factors, from the groups' means. Group c is source class c, C + c its target.

    Same-class groups attract the more, the farther apart they are. Groups of different classes are parted the
    more, the nearer they are. Unless `attend`, every factor is 1.
    """
    classes, table = len(means) // 2, np.ones((len(means), len(means)), np.float32)
    if not attend:
        return table
    gaps = cdist(means[:classes], means, "sqeuclidean")
    same, present = np.eye(classes, dtype=bool), np.outer(sizes[:classes] > 0, sizes > 0)
    source, target = slice(0, classes), slice(classes, None)
    for other, pairs, base, weight in ((target, same, 1, _ACROSS), (source, ~same, 0, 1), (target, ~same, 0, _ACROSS)):
        pairs = pairs & present[:, other]
        line = gaps[:, other][pairs]
        if line.size and line.max() > negligible:
            table[source, other][pairs] = np.maximum(weight * (base + line / line.max()), _FLOOR)
    table[target, source] = table[source, target].T
    return table
