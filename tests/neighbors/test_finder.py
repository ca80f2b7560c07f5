"""NumPy's search of a few queries gives the links of the compiled search, bit for bit."""

import pickle

import numpy as np
import pytest

from argda_scale.neighbors import finder
from argda_scale.neighbors.finder import FEW_QUERIES, Finder, ListFinder
from argda_scale.neighbors.ivf import partition
from argda_scale.neighbors.links import FARTHEST, link_rows, link_values

KINDS = {
    "normal": lambda rows: rows,
    "far from the origin": lambda rows: 1_000 + rows / 100,
    "tied": np.sign,
    "all the same": np.ones_like,
    "tiny": lambda rows: rows * 1e-15,
    "of every length": lambda rows: (rows * np.exp(20 * rows[:, :1])).clip(-FARTHEST, FARTHEST),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("n", "width", "k"), [(2, 1, 3), (511, 7, 1), (512, 8, 8), (1_700, 43, 8), (1_100, 256, 600)])
def test_links_do_not_depend_on_the_batch(kind, n, width, k, monkeypatch):
    monkeypatch.setattr(finder, "_MEASURED_VALUES", 2**12)
    monkeypatch.setattr(finder, "_TRANSPOSE_AFTER", FEW_QUERIES)
    rows = KINDS[kind](np.random.default_rng(0).standard_normal((n + 2 * FEW_QUERIES, width)))
    find, queries = Finder(rows[:n]), rows[-3 * FEW_QUERIES :]
    together = find(queries, k)
    assert len(queries) > FEW_QUERIES
    assert together.shape == (len(queries), min(k, n))
    np.testing.assert_array_equal(np.concatenate([find(query[None], k) for query in queries]), together)
    np.testing.assert_array_equal(find(queries[:FEW_QUERIES], k), together[:FEW_QUERIES])


def test_a_search_adds_nothing_to_a_pickle():
    find = Finder(np.eye(3))
    before = pickle.dumps(find)
    find(np.ones((1, 3)), 1)
    assert pickle.dumps(find) == before


@pytest.mark.parametrize("k", [1, 8, 40])
@pytest.mark.parametrize("levels", [3, 10**6], ids=["ties", "no ties"])
def test_inverted_lists_give_a_query_the_same_links_in_any_batch(k, levels):
    points = np.random.default_rng(0).integers(levels, size=(8_100, 5)).astype(np.float32)
    rows, queries = points[:8_000], points[8_000:]
    lists = ListFinder(rows, partition(rows))
    together = lists(queries, k)
    np.testing.assert_array_equal(np.concatenate([lists(query[None], k) for query in queries]), together)
    np.testing.assert_allclose(
        link_values(together), np.square(rows[link_rows(together)] - queries[:, None]).sum(2), 1e-5
    )
    assert np.mean(link_values(together) == link_values(Finder(rows)(queries, k))) > 0.95
