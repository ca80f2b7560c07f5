"""The graph (FEEL) term of SP.1: Σ w_ij o(x_i - x_j) / (2 Σ w_ij) over links in the working space.

The links are those of a bounded sample of rows, and never change. Attention changes only on the links between
the domains, so the others are summed once, and the differences of these are kept in a table.
"""

from functools import partial

import numpy as np

from argda_scale.blocks.layout import Span, cut
from argda_scale.blocks.readers import Reader
from argda_scale.blocks.tables import Table
from argda_scale.blocks.workspace import Workspace
from argda_scale.graph.affinity import affinities, bandwidth
from argda_scale.neighbors.index import Search
from argda_scale.neighbors.links import link_rows
from argda_scale.neighbors.search import build_index, find_neighbors


def _find_links(work: Workspace, rows: Reader, negligible: float) -> dict[str, np.ndarray]:
    """The sample's rows, and each link's place in the sample, far end and weight. Sorted by far end."""
    layout = work.layout
    sample = work.sample("graph term", layout.n, layout.graph_term_rows)
    index = build_index(work, rows, "sorted working space")
    own = np.flatnonzero(np.isin(index.order, sample, kind="table")).astype(np.int32)
    found = find_neighbors(work, index, Search(own, layout.n, layout.n_neighbors), negligible, "term links")
    links = found.links.read(0, len(own))
    weights = affinities(links, bandwidth(work, found.links, negligible))
    near, slot = np.nonzero(weights)
    far = index.order[link_rows(links)[near, slot]]
    by_far = np.argsort(far, kind="stable")
    return {
        "sample": sample,
        "near": np.searchsorted(sample, index.order[own]).astype(np.int32)[near[by_far]],
        "far": far[by_far],
        "weights": weights[near, slot][by_far],
    }


class GraphTerm:
    def __init__(
        self, work: Workspace, rows: Reader, negligible: float, groups: np.ndarray, attention: np.ndarray
    ) -> None:
        """`groups` and `attention` may be any round's: only their source-source part is used here."""
        self.work = work
        links = work.scratch.load("graph term")
        if links is None:
            work.scratch.save("graph term", links := _find_links(work, rows, negligible))
        sample, near, far, weights = (links[key] for key in ("sample", "near", "far", "weights"))
        sample_rows, n_source = rows.take(sample), work.layout.n_source
        across = (sample[near] < n_source) != (far < n_source)

        within = _Differences(sample_rows, rows, near[~across], far[~across])
        factors = attention[groups[sample[within.near]], groups[within.far]]
        self.within_sum, self.within_weight = self._sum(within, weights[~across] * factors)

        differences = _Differences(sample_rows, rows, near[across], far[across])
        self.across = work.table("differences", differences.shape, tile=self._step(differences))
        work.map(partial(_keep, differences, self.across), cut(0, len(differences), self._step(differences)))
        self.ends, self.weights = (sample[near[across]], far[across]), weights[across]

    def matrix(self, groups: np.ndarray, attention: np.ndarray) -> np.ndarray:
        """The r × r term for these groups."""
        total, weight = self._sum(self.across, self.weights * attention[groups[self.ends[0]], groups[self.ends[1]]])
        return (self.within_sum + total) / (2 * (self.within_weight + weight) or 1)

    @staticmethod
    def _step(differences: Reader) -> int:
        return max(256, 2**19 // differences.shape[1])

    def _sum(self, differences: Reader, weights: np.ndarray) -> tuple[np.ndarray, float]:
        rank, step = differences.shape[1], self._step(differences)
        spans = cut(0, len(weights), step * max(1, len(weights) // step // 16)) or [(0, 0)]
        total = self.work.total(partial(_weighted_gram, differences, weights, step), spans, 8 * rank * rank)
        return total, float(weights.sum(dtype=np.float64))


class _Differences(Reader):
    """x_i - x_j for each link. The far ends ascend, so reading the links in order reads `rows` in order."""

    def __init__(self, sample_rows: np.ndarray, rows: Reader, near: np.ndarray, far: np.ndarray) -> None:
        self.sample_rows, self.rows, self.near, self.far = sample_rows, rows, near, far
        self.shape, self.dtype = (len(near), rows.shape[1]), rows.dtype

    def read(self, start: int, stop: int) -> np.ndarray:
        differences = self.sample_rows[self.near[start:stop]]
        differences -= self.rows.take(self.far[start:stop])
        return differences


def _keep(differences: Reader, table: Table, span: Span) -> None:
    table.write(span[0], differences.read(*span))


def _weighted_gram(differences: Reader, weights: np.ndarray, step: int, span: Span) -> np.ndarray:
    total = np.zeros((differences.shape[1],) * 2)
    for first, block in differences.blocks(*span, step):
        scaled = block * np.sqrt(weights[first : first + len(block), None])
        total += scaled.T @ scaled
    return total
