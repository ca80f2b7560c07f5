"""The attention table (Eq. 6 to 10): a factor for the edges between each pair of groups.

Group c is source class c, and C + c that class in the target. Same-class groups attract the more, the farther apart
they are. Groups of different classes are parted the more, the nearer they are.
"""

import numpy as np
from scipy.spatial.distance import cdist

from argda_scale.class_scores import slots_for
from argda_scale.io.readers import cut

_FLOOR = 1e-3
_ACROSS = 0.3  # a link across the shift says less than one within a domain, and its votes are already in Y0
_OUTERMOST = 256  # groups of each domain, among which the farthest pair is sought
_VALUES = 2**16  # of means, compared at a time
# By kind of pair: one class across the domains, two classes in the source, and two across.
_BASES, _WEIGHTS = np.array([1, 0, 0]), np.array([_ACROSS, 1, _ACROSS])


class Attention:
    """The symmetric 2C × 2C table, indexed by two arrays of groups. Only with few classes is it stored."""

    def __init__(self, means: np.ndarray, sizes: np.ndarray, negligible: float, attend: bool = True) -> None:
        """Unless `attend`, every factor is 1."""
        self._means, self._present, self._classes = means, (sizes > 0) & attend, len(means) // 2
        self._largest = self._largest_gaps()
        self._largest[self._largest <= negligible] = 0
        groups = np.arange(len(means))
        self._table = None if slots_for(self._classes) else self._factors(groups[:, None], groups)

    def __getitem__(self, groups: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        return self._factors(*groups) if self._table is None else self._table[groups]

    def _largest_gaps(self) -> np.ndarray:
        """The largest squared distance in each kind of pair."""
        (source, target), present = np.split(self._means, 2), self._present.reshape(2, -1)
        near, far = _outermost(source, present[0]), _outermost(target, present[1])
        same = np.square(source - target).sum(axis=1)[present.all(axis=0)]
        within = cdist(source[near], source[near], "sqeuclidean")
        across = cdist(source[near], target[far], "sqeuclidean")[near[:, None] != far]
        return np.array([gaps.max(initial=0) for gaps in (same, within, across)], np.float64)

    def _factors(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        low, high = np.minimum(left, right), np.maximum(left, right)
        kinds = np.where(high < self._classes, 1, np.where(high - low == self._classes, 0, 2))
        attended = (low < self._classes) & (low != high) & self._present[low] & self._present[high]
        attended &= self._largest[kinds] > 0
        low, high, kinds, factors = low[attended], high[attended], kinds[attended], np.ones(low.shape, np.float32)
        gaps = np.empty(len(low))
        for start, stop in cut(0, len(low), max(1, _VALUES // self._means.shape[1])):
            differences = self._means[low[start:stop]] - self._means[high[start:stop]]
            gaps[start:stop] = np.einsum("ij,ij->i", differences, differences)
        relative = np.minimum(gaps / self._largest[kinds], 1)
        factors[attended] = np.maximum(_WEIGHTS[kinds] * (_BASES[kinds] + relative), _FLOOR)
        return factors


def _outermost(means: np.ndarray, present: np.ndarray) -> np.ndarray:
    classes = np.flatnonzero(present)
    if len(classes) <= _OUTERMOST:
        return classes
    return classes[np.argsort(np.square(means[classes] - means[classes].mean(axis=0)).sum(axis=1))[-_OUTERMOST:]]
