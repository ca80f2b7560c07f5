"""The graph (FEEL) term of SP.1: Σ w_ij o(x_i - x_j) / (2 Σ w_ij) over links in the PCA space.

The links are those of a bounded sample of rows, and never change. Attention changes only on the links between
the domains, so the others are summed once, and the differences of these are kept.
"""

from functools import partial

import numpy as np

from argda_scale.domains import Domains
from argda_scale.execution.executors import Runner
from argda_scale.execution.plan import FOLD_BYTES, MB, Sizing
from argda_scale.io.readers import MemoryReader, Reader, Span, cut
from argda_scale.method.attention import Attention
from argda_scale.method.graph import bandwidth
from argda_scale.neighbors.index import Index, Search
from argda_scale.neighbors.links import affinities, link_rows
from argda_scale.neighbors.search import search_bytes
from argda_scale.settings import SearchSettings

_SAMPLE_ROWS, _SAMPLE_LINKS = 8_192, 2**20
_KEPT_VALUES = 2**22  # of differences across the domains. Few links cross as a rule; more are computed in each round


def _sample_rows(n: int, k: int) -> int:
    return min(n, _SAMPLE_ROWS, _SAMPLE_LINKS // k)


def graph_term_bytes(sizing: Sizing, settings: SearchSettings) -> tuple[int, int]:
    """What making the term takes, and what it holds."""
    layout = sizing.layout
    rank, k = layout.rank, layout.n_neighbors
    rows = _sample_rows(layout.n, k)
    summing = 4 * rows * rank + sizing.threads * (8 * MB + 24 * rank**2) + FOLD_BYTES
    finding = search_bytes(settings, layout.n, rank, 1, sizing.threads) + sizing.tiles(rank, 1)
    return max(finding, summing) + 48 * rows * k, 16 * rows * k + 4 * min(_KEPT_VALUES, rows * k * rank)


def find_links(index: Index, k: int, negligible: float) -> dict[str, np.ndarray]:
    """The sample's rows, and each link's place in the sample, far end and weight. Sorted by far end."""
    sample = index.draws.sample("graph term", len(index.rows), _sample_rows(len(index.rows), k))
    own = np.flatnonzero(np.isin(index.order, sample, kind="table")).astype(np.int32)
    links = index.find(Search(own, len(index.rows), k, negligible)).links
    weights = affinities(links, bandwidth(links, negligible))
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
        self,
        runner: Runner,
        domains: Domains,
        rows: Reader,
        links: dict[str, np.ndarray],
        attention: Attention,
    ) -> None:
        """`attention` may be any round's: only its source-source part is used here."""
        self.runner, groups = runner, domains.groups(None)
        sample, near, far, weights = (links[key] for key in ("sample", "near", "far", "weights"))
        sample_rows = rows.take(sample)
        across = domains.in_target(sample[near]) != domains.in_target(far)

        within = _Differences(sample_rows, rows, near[~across], far[~across])
        factors = attention[groups[sample[within.near]], groups[within.far]]
        self.within_sum, self.within_weight = self._sum(within, weights[~across] * factors)

        self.across: Reader = _Differences(sample_rows, rows, near[across], far[across])
        if len(self.across) * rows.shape[1] <= _KEPT_VALUES:
            self.across = MemoryReader(self.across[:])
        self.ends, self.weights = (sample[near[across]], far[across]), weights[across]

    def matrix(self, groups: np.ndarray, attention: Attention) -> np.ndarray:
        """The r × r term for these groups."""
        total, weight = self._sum(self.across, self.weights * attention[groups[self.ends[0]], groups[self.ends[1]]])
        return (self.within_sum + total) / (2 * (self.within_weight + weight) or 1)

    @staticmethod
    def _step(differences: Reader) -> int:
        return max(256, 2**19 // differences.shape[1])

    def _sum(self, differences: Reader, weights: np.ndarray) -> tuple[np.ndarray, float]:
        rank, step = differences.shape[1], self._step(differences)
        spans = cut(0, len(weights), step * max(1, len(weights) // step // 16)) or [(0, 0)]
        total = self.runner.total(partial(_weighted_gram, differences, weights, step), spans, 8 * rank * rank)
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


def _weighted_gram(differences: Reader, weights: np.ndarray, step: int, span: Span) -> np.ndarray:
    total = np.zeros((differences.shape[1],) * 2)
    for first, block in differences.blocks(*span, step):
        scaled = block * np.sqrt(weights[first : first + len(block), None])
        total += scaled.T @ scaled
    return total
