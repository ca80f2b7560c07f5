"""One suite for every back end, against brute force in float64."""

from contextlib import closing

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.exceptions import ConvergenceWarning

from argda_scale import ARGDA
from argda_scale.execution import samples
from argda_scale.execution.executors import Runner, Threads
from argda_scale.execution.samples import Draws
from argda_scale.io.readers import MemoryReader
from argda_scale.neighbors import ivf
from argda_scale.neighbors.centres import Lookup
from argda_scale.neighbors.index import Search
from argda_scale.neighbors.ivf import MAX_LIST
from argda_scale.neighbors.links import link_rows, link_values
from argda_scale.neighbors.scan import scan_all
from argda_scale.neighbors.search import Searcher
from argda_scale.settings import Method
from argda_scale.synthetic import Generator

OURS = ["exact", "cells"]
BACKENDS = [*OURS, "nndescent"]


def search(rows, n_source, own, among, k, neighbors, n_probes=None, n_jobs=2):
    """The arranged rows, their links, and the search's own account."""
    with closing(Threads(n_jobs)) as threads:
        sides, settings = [(0, n_source), (n_source, len(rows))], Method(neighbors=neighbors, n_probes=n_probes)
        index = Searcher(Runner(threads, 512), sides, settings).index(Draws(0), MemoryReader(rows))
        found = index.find(Search(np.asarray(own, np.int32), among, k, 1e-12))
    np.testing.assert_array_equal(index.rows, rows[index.order])
    assert (index.order[:n_source] < n_source).all()
    return index.rows, found.links, found, index


@pytest.fixture(scope="module")
def rows():
    generator = Generator(24)
    return np.vstack([generator.rows("source", 0, 1500)[0], generator.rows("target", 0, 2600)[0]])


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("own", "among"),
    [(range(4100), 4100), (range(1500, 4100), 1500), (range(3, 4100, 7), 4100)],
    ids=["graph", "votes", "sample"],
)
def test_links_are_sorted_true_distances_and_the_recall_is_honest(rows, backend, own, among):
    arranged, links, found, _ = search(rows, 1500, own, among, 6, neighbors=backend)
    distances = cdist(arranged[own], arranged[:among], "sqeuclidean")
    distances[np.array(own)[:, None] == np.arange(among)] = np.inf
    chosen = np.take_along_axis(distances, link_rows(links), axis=1)
    np.testing.assert_allclose(link_values(links), chosen, rtol=1e-4)
    assert (np.diff(links, axis=1) > 0).all()
    recall = np.mean(chosen <= np.sort(distances, axis=1)[:, 5:6] * (1 + 1e-6))
    assert recall == 1 if backend == "exact" else recall > 0.93
    assert found.recall >= 0.95
    assert found.recall == pytest.approx(recall, abs=0.03)


def test_a_low_fixed_effort_shows_in_the_recall(rows):
    few, many = (search(rows, 1500, range(4100), 4100, 8, neighbors="cells", n_probes=n)[2] for n in (1, 32))
    assert (few.n_probes, many.recall) == (1, 1)
    assert few.recall < 0.9


def test_a_large_graph_far_short_of_the_goal_stops_chasing_it(rows, monkeypatch):
    def graph(rows):
        return search(rows, 1500, range(len(rows)), len(rows), 8, neighbors="cells")[2]

    noise = np.random.default_rng(0).standard_normal((20_000, 40), np.float32)
    assert graph(noise).recall >= 0.95
    monkeypatch.setattr(samples, "LARGE_GRAPH_ROWS", 0)
    assert graph(rows).recall >= 0.95
    found = graph(noise)
    assert 8 <= found.n_probes < 24 and 0.4 < found.recall < 0.85


def test_reaching_the_cap_on_effort_warns(monkeypatch):
    monkeypatch.setattr(ivf, "_EFFORTS", (1,))
    X = np.random.default_rng(0).standard_normal((3000, 20))
    with pytest.warns(ConvergenceWarning, match="found only .* of the true neighbours; neighbors='exact'"):
        ARGDA(neighbors="cells", max_iter=0, balance=0, base_estimator=None, safeguard=False).fit(
            X[:1500], X[:1500, 0] > 0, X[1500:]
        )


@pytest.mark.parametrize("backend", OURS)
def test_threads_change_no_bit(rows, backend):
    expected = search(rows, 1500, range(4100), 4100, 8, neighbors=backend, n_jobs=1)[1]
    np.testing.assert_array_equal(search(rows, 1500, range(4100), 4100, 8, neighbors=backend, n_jobs=3)[1], expected)


def test_copies_are_split_into_bounded_cells():
    _, links, found, index = search(np.ones((6000, 5), np.float32), 3000, range(6000), 6000, 8, neighbors="cells")
    assert np.diff(index.bounds).max() <= MAX_LIST
    assert (link_rows(links) >= 0).all()
    assert found.recall == 1


def test_queries_whose_cells_hold_too_few_rows_probe_more(rows):
    links = search(rows, 1500, range(4100), 4100, 250, neighbors="cells", n_probes=1)[1]
    assert (link_rows(links) >= 0).all()


def test_a_lookup_of_three_levels_finds_the_nearest_centre():
    rng = np.random.default_rng(0)
    centres, queries = rng.random((15_000, 3), np.float32), rng.random((300, 3), np.float32)
    lookup = Lookup(centres, rng)
    assert lookup.families.families is not None
    assert np.mean(lookup.order[lookup.nearest(queries, 4)[:, 0]] == cdist(queries, centres).argmin(axis=1)) > 0.95


@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(st.integers(1, 320), st.integers(1, 9), st.integers(1, 40), st.sampled_from([2, 4, 500]), st.integers(-60, 50))
def test_a_flat_lookup_is_exact_at_any_scale_and_among_ties(count, dims, k, levels, exponent):
    points = np.random.default_rng(count).integers(levels, size=(count + 20, dims)).astype(np.float32) * 2.0**exponent
    centres, queries = points[:count], points[-30:]
    found, distances = Lookup(centres, None).nearest(queries, k), cdist(queries, centres, "sqeuclidean")
    assert (found[:, count:] == -1).all()
    assert all(len(set(row)) == min(k, count) and min(row) >= 0 for row in found[:, :count])
    chosen = np.take_along_axis(distances, found[:, :count], axis=1)
    np.testing.assert_array_equal(chosen[:, 0], distances.min(axis=1))
    np.testing.assert_array_equal(np.sort(chosen, axis=1), np.sort(distances, axis=1)[:, :k])


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.integers(2, 700), st.integers(1, 20), st.integers(1, 20), st.sampled_from([0, 50, 3000]), st.integers(0, 99))
def test_the_scan_is_exact_far_from_the_origin_and_breaks_ties_by_row(count, dims, k, offset, seed):
    points = np.random.default_rng(seed).integers(0, 4, (count, dims)).astype(np.float32) + offset
    k, own = min(k, count - 1), np.arange(count, dtype=np.int32)
    distances = cdist(points, points, "sqeuclidean")
    np.fill_diagonal(distances, np.inf)
    links = scan_all(points, points, k, own)
    np.testing.assert_array_equal(link_rows(links), np.argsort(distances, axis=1, kind="stable")[:, :k])
