"""The attention table (Eq. 6 to 10), and the symmetric graph W_AM that it weighs (Eq. 11).

Group c is source class c, and C + c that class in the target. Same-class groups attract the more, the farther apart
they are. Groups of different classes are parted the more, the nearer they are.

An edge is packed like a link, with its weight in place of the squared distance. The lower triangle, which is enough
for CG, has at most k edges of 8 bytes a row on average.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial.distance import cdist

from argda_scale.class_scores import slots_for
from argda_scale.execution.kernels import item, kernel, lesser, pack, row_at, value_at
from argda_scale.io.readers import cut
from argda_scale.neighbors.links import AFFINITY_CAP, link_rows, link_values
from argda_scale.neighbors.scan import bucket

_FLOOR = 1e-3
_ACROSS = 0.3  # a link across the shift says less than one within a domain, and its votes are already in Y0
_OUTERMOST = 256  # groups of each domain, among which the farthest pair is sought
_VALUES = 2**16  # of means, compared at a time
# By kind of pair: one class across the domains, two classes in the source, and two across.
_BASES, _WEIGHTS = np.array([1, 0, 0]), np.array([_ACROSS, 1, _ACROSS])
_ATTENDED_EDGES = 2**17  # at a time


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


def bandwidth(links: np.ndarray, negligible: float) -> float:
    """The mean squared length of the links that are longer than `negligible`, or 1 if none is."""
    total, count = _length_sum(links, negligible)
    return total / count if count else 1.0


@dataclass(frozen=True)
class Graph:
    counts: np.ndarray  # of each row's edges: all of them if the graph is `whole`, or else those to earlier rows
    edges: np.ndarray
    whole: bool = True

    @cached_property
    def degree(self) -> np.ndarray:
        """The row sums of W."""
        degree = np.zeros(len(self.counts))
        _add_degrees(self.counts, self.edges, not self.whole, degree)
        return degree.astype(np.float32)


def graph_bytes(n: int, k: int, whole: bool) -> tuple[int, int]:
    """What building a graph takes besides its links, and what the graph holds."""
    held = n * (8 * k * (1 + whole) + 8)
    return held + n * (16 * k + 8) + 100 * min(n * k, _ATTENDED_EDGES), held


def build_graph(links: np.ndarray, scale: float, groups: np.ndarray, attention: Attention, whole: bool) -> Graph:
    """Symmetrise by the maximum. Both directions of a link have one length, so that is the union of the links."""
    rows, turned = np.empty(links.size + 1, np.int32), np.empty(links.size + 1, np.int64)
    count = _reverse_links(links, whole, rows, turned)
    counts, edges = np.empty(len(links), np.int32), np.empty(links.size + count + 1, np.int64)
    edges = edges[: _row_edges(links, turned, *bucket(rows[:count, None], len(links)), scale, whole, counts, edges)]
    del rows, turned
    attend(edges, np.repeat(groups, counts), groups, attention)
    return Graph(counts, edges, whole)


def attend(edges: np.ndarray, near: np.ndarray, groups: np.ndarray, attention: Attention) -> None:
    """Weigh the edges by attention, in place. `near` is each edge's own group, and `groups` are the far rows'."""
    for start, stop in cut(0, len(edges), _ATTENDED_EDGES):
        link_values(edges[start:stop])[...] *= attention[near[start:stop], groups[link_rows(edges[start:stop])]]


@kernel
def _length_sum(links: np.ndarray, negligible: float) -> tuple[float, float]:
    total = count = 0.0
    for at in range(links.size):
        if row_at(links, at) >= 0 and value_at(links, at) > negligible:
            total += value_at(links, at)
            count += 1
    return total, count


@kernel
def _reverse_links(links: np.ndarray, whole: bool, rows: np.ndarray, turned: np.ndarray) -> int:
    """Collect the links whose far row does not link back, and return their number.

    Each is turned round into `turned`, with the row that now owns it in `rows`. Unless the graph is `whole`, only
    links to later rows count.
    """
    count, k = 0, links.shape[1]
    for row in range(len(links)):
        for at in range(row * k, (row + 1) * k):
            other = row_at(links, at)
            if other >= (0 if whole else row + 1):
                mutual = False
                for back in range(other * k, (other + 1) * k):
                    mutual |= row_at(links, back) == row
                rows[count], turned[count] = other, pack(value_at(links, at), row)
                count += not mutual
    return count


@kernel
def _row_edges(
    links: np.ndarray,
    turned: np.ndarray,
    order: np.ndarray,
    offsets: np.ndarray,
    bandwidth: float,
    whole: bool,
    counts: np.ndarray,
    edges: np.ndarray,
) -> int:
    """Write each row's edges, all or those to earlier rows: its own links, then `turned[order[offsets...]]`."""
    count, k = 0, links.shape[1]
    for row in range(len(links)):
        before = count
        for at in range(row * k, (row + 1) * k):
            edges[count] = item(links, at)
            count += (row_at(links, at) >= 0) & (whole | (row_at(links, at) < row))
        for place in range(item(offsets, row), item(offsets, row + 1)):
            edges[count] = item(turned, item(order, place))
            count += 1
        counts[row] = count - before
    for place in range(count):
        exponent = np.float32(-lesser(value_at(edges, place) / bandwidth, AFFINITY_CAP))
        edges[place] = pack(math.exp(exponent), row_at(edges, place))
    return count


@kernel
def _add_degrees(counts: np.ndarray, edges: np.ndarray, mirrored: bool, degree: np.ndarray) -> None:
    place = 0
    for row in range(len(counts)):
        for _ in range(item(counts, row)):
            degree[row] += value_at(edges, place)
            degree[row_at(edges, place)] += mirrored * value_at(edges, place)
            place += 1
