"""The graph (FEEL) term of SP.1: Σ w_ij o(x_i - x_j) / (2 Σ w_ij) over links in the PCA space.

The links are those of a bounded sample of rows, and never change. Attention changes only on the links between
the domains, so the others are summed once, and the differences of these are kept in a table.
"""

from functools import partial

import numpy as np

from argda_scale.domains import Domains
from argda_scale.execution.estimates import FOLD_BYTES, MB, SMALL_TABLE_BYTES, Allocation, MemoryEstimate, Sizing
from argda_scale.execution.runner import Runner
from argda_scale.execution.store import Store
from argda_scale.execution.tables import Table
from argda_scale.io.readers import Reader, Span, cut
from argda_scale.method.graph.attention import Attention
from argda_scale.method.graph.weights import bandwidth
from argda_scale.neighbors.index import Search, Searcher
from argda_scale.neighbors.links import affinities, link_rows
from argda_scale.neighbors.search import backend, build_index, find_neighbors
from argda_scale.settings import SearchSettings

_SORTED = "sorted working space"
_SAMPLE_ROWS, _SAMPLE_LINKS = 8_192, 2**20


def _sample_rows(n: int, k: int) -> int:
    return min(n, _SAMPLE_ROWS, _SAMPLE_LINKS // k)


def graph_term_memory(sizing: Sizing, settings: SearchSettings, wanted: bool, stage: str, last: str) -> MemoryEstimate:
    """Of a term that is made in `stage`, and kept until the stage `last`."""
    if not wanted:
        return MemoryEstimate(stage, 0)
    layout, index = sizing.layout, backend(settings, sizing.layout.n)
    rank, k = layout.rank, layout.n_neighbors
    rows = _sample_rows(layout.n, k)
    summing = 8 * rows * rank + sizing.place.threads * (8 * MB + 24 * rank**2) + FOLD_BYTES
    finding = max(index.arranging_bytes(sizing, _SORTED, rank), index.searching_bytes(sizing, settings, rank, rows, k))
    crossing = 4 * rows * k * rank  # few links cross the domains as a rule, but all of them may
    allocations = (
        Allocation(_SORTED, 4 * layout.n * rank * index.reorders, stage, stage, priority=10),
        Allocation("graph term", 16 * rows * k + min(SMALL_TABLE_BYTES, crossing), stage, last),
    )
    working = max(finding, summing) + 48 * rows * k + sizing.group_tables
    return MemoryEstimate(stage, working, allocations, row_bytes=36, disk=crossing, seconds=0.5)


def find_links(searcher: Searcher, rows: Reader, k: int, negligible: float) -> dict[str, np.ndarray]:
    """The sample's rows, and each link's place in the sample, far end and weight. Sorted by far end."""
    sample = searcher.draws.sample("graph term", len(rows), _sample_rows(len(rows), k))
    index = build_index(searcher, rows, _SORTED)
    own = np.flatnonzero(np.isin(index.order, sample, kind="table")).astype(np.int32)
    found = find_neighbors(index, Search(own, len(rows), k), negligible, "term links")
    links = found.links.read(0, len(own))
    weights = affinities(links, bandwidth(searcher.runner, found.links, negligible))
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
        store: Store,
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

        differences = _Differences(sample_rows, rows, near[across], far[across])
        self.across = store.table("differences", differences.shape, tile=self._step(differences))
        runner.map(partial(_keep, differences, self.across), cut(0, len(differences), self._step(differences)))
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


def _keep(differences: Reader, table: Table, span: Span) -> None:
    table.write(span[0], differences.read(*span))


def _weighted_gram(differences: Reader, weights: np.ndarray, step: int, span: Span) -> np.ndarray:
    total = np.zeros((differences.shape[1],) * 2)
    for first, block in differences.blocks(*span, step):
        scaled = block * np.sqrt(weights[first : first + len(block), None])
        total += scaled.T @ scaled
    return total
