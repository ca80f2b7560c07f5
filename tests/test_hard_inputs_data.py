"""Awkward but valid data, on every neighbour back end."""

from functools import partial

import numpy as np
import pytest

from argda_scale import ARGDA
from argda_scale.errors import AdaptationWarning
from argda_scale.method import labeller
from argda_scale.neighbors import ivf, search
from argda_scale.neighbors.links import link_rows
from tests import small_task as tasks
from tests.small_task import assert_probabilities, small_task

X, Y, TARGET, TRUTH = small_task()


@pytest.fixture(params=["exact", "cells", "nndescent"])
def backend(request):
    return request.param


@pytest.fixture
def task(backend, monkeypatch):
    """The small task. For `cells` it is large enough that the search is not exact, which is checked afterwards."""
    if backend != "cells":
        yield small_task()
        return
    shares, scan = [], ivf.scan_probed

    def watched(queries, rows, bounds, probes, *rest):
        shares.append(probes.shape[1] / (len(bounds) - 1))
        return scan(queries, rows, bounds, probes, *rest)

    monkeypatch.setattr(ivf, "scan_probed", watched)
    yield small_task(1_800, 1_800, noise=0.3)  # so that even among these, no class strays into another
    assert np.median(shares) < 0.5, "most searches should leave most cells unvisited"


@pytest.fixture
def fit(backend):
    return partial(tasks.fit, neighbors=backend)


@pytest.fixture
def fit_odd(backend):
    """Fits, perhaps with doubts, and checks that every output is finite and every row has its neighbours."""

    def checked(source, y, target, **settings):
        model = tasks.fit_despite_doubts(source, y, target, neighbors=backend, **settings)
        assert_probabilities(model.target_proba_)
        assert_probabilities(model.predict_proba(target[-100:]))
        assert np.isfinite(model.transform(target)).all()
        assert model._model.bandwidth > 0
        assert all(np.isfinite([record["mmd"], record["conditional_mmd"]]).all() for record in model.history_)
        return model

    return checked


@pytest.fixture
def graph_links(monkeypatch):
    """The neighbours of every row, in each graph that is built."""
    seen, build_graph = [], labeller.build_graph

    def watched(links, *rest):
        seen.append(link_rows(links).copy())
        return build_graph(links, *rest)

    monkeypatch.setattr(labeller, "build_graph", watched)
    return seen


def assert_full_lists(graph_links, k=8):
    """Each row has k different neighbours, and is not among them."""
    assert graph_links
    for rows in graph_links:
        assert rows.shape[1] == k
        assert (rows >= 0).all()
        assert (np.diff(np.sort(np.c_[rows, np.arange(len(rows))]), axis=1) > 0).all()


def accuracy(model, truth):
    return np.mean(model.target_labels_[: len(truth)] == truth)


def test_a_class_that_no_target_row_gets(fit_odd, task):
    model = fit_odd(task.X, task.y, task.target[task.truth < 2], balance=0)
    assert model.history_[-1]["class_counts"][2] == 0
    assert accuracy(model, task.truth[task.truth < 2]) > 0.9


def test_a_class_with_one_source_row(fit_odd, task):
    kept = (task.y < 2) | (np.arange(len(task.y)) == 2)
    assert accuracy(fit_odd(task.X[kept], task.y[kept], task.target, balance=0), task.truth) > 0.9


def test_one_target_row(fit_odd, task):
    assert fit_odd(task.X, task.y, task.target[:1]).target_proba_.shape == (1, 3)


def test_a_target_equal_to_the_source(fit_odd, task):
    assert accuracy(fit_odd(task.X, task.y, task.X), task.y) == 1


def test_a_target_that_lands_in_one_class_warns_with_the_counts(fit, task):
    with pytest.warns(AdaptationWarning, match=rf"one class \(counts: 'b' {len(task.y) // 3}, all others 0"):
        fit(task.X, np.array(list("abc"))[task.y], task.X[task.y == 1], class_prior={"b": 1})


@pytest.mark.filterwarnings("ignore:.*unlike every source class")  # the shift is large beside the noise
def test_interleaved_domains_come_out_in_input_order(fit, backend, task):
    count = 2 * len(task.y)
    in_target = np.random.default_rng(0).permutation(count) >= count // 2
    rows, labels = np.empty((count, 6)), np.full(count, -1)
    rows[~in_target], rows[in_target], labels[~in_target] = task.X, task.target, task.y
    domains = np.where(in_target, -3, 0)
    model = ARGDA(neighbors=backend).fit(rows, labels, sample_domain=domains)
    np.testing.assert_array_equal(model.target_proba_, fit(*task[:3]).target_proba_)
    assert accuracy(model, task.truth) > 0.95


MIX = np.random.default_rng(0).standard_normal((6, 3_000))
MAIN_AXES = np.linalg.svd(X - X.mean(axis=0)).Vh[:3].T


@pytest.mark.parametrize(
    ("widen", "rank"),
    [
        pytest.param(lambda rows: rows @ MAIN_AXES @ MIX[:3, :20], 3, id="rank 3 in 20 columns"),
        pytest.param(lambda rows: rows @ MIX[:, :500], 6, id="more columns than rows"),
        pytest.param(lambda rows: rows @ MIX, 6, id="too many columns for a covariance"),
        pytest.param(lambda rows: np.c_[rows, np.full((len(rows), 2), [0, 0.1])], 6, id="constant columns"),
        pytest.param(lambda rows: np.tile(rows, 3), 6, id="repeated columns"),
    ],
)
def test_components_are_clamped_to_the_rank(fit_odd, task, widen, rank):
    model = fit_odd(widen(task.X), task.y, widen(task.target), standardize="joint")
    assert model.transform(widen(TARGET)).shape == (60, rank)
    assert accuracy(model, task.truth) > 0.9


@pytest.mark.parametrize("extra", [np.zeros((10, 6)), np.tile(TARGET[0], (100, 1))], ids=["zeros", "one row repeated"])
def test_identical_rows(fit_odd, task, graph_links, extra):
    fit_odd(np.r_[task.X, extra[:3]], np.r_[task.y, 0, 0, 0], np.r_[task.target, extra])
    assert_full_lists(graph_links)


@pytest.mark.parametrize("normalize", [True, False])
@pytest.mark.parametrize("factor", [1e6, 1e-6, 1e30, 1e-30])
def test_the_unit_of_the_features_does_not_matter(factor, normalize):
    plain, scaled = (tasks.fit(X * unit, Y, TARGET * unit, normalize=normalize) for unit in (1, factor))
    np.testing.assert_allclose(scaled.target_proba_, plain.target_proba_, atol=1e-3)
    np.testing.assert_array_equal(scaled.predict(TARGET * factor), plain.predict(TARGET))


def test_a_column_in_other_units_warns_and_standardize_mends_it():
    units = np.array([1, 1, 1e4, 1, 1, 1])
    with pytest.warns(AdaptationWarning) as raised:
        tasks.fit(X * units, Y, TARGET * units)
    assert raised[0].message.args[0].startswith("Column 2 ")
    assert "standardize" in raised[0].message.args[0]
    plain, mended = (tasks.fit(X * unit, Y, TARGET * unit, standardize="joint") for unit in (1, units))
    np.testing.assert_array_equal(mended.target_labels_, plain.target_labels_)


@pytest.mark.parametrize("normalize", [True, False])
@pytest.mark.parametrize("far", [TARGET[:20] - 1e3, np.full((1, 6), 1e6)], ids=["cluster", "outlier"])
def test_far_rows(fit_odd, task, far, normalize):
    model = fit_odd(task.X, task.y, np.r_[task.target, far], normalize=normalize)
    assert all(record["cg_residual"] <= 1e-3 for record in model.history_)


@pytest.mark.parametrize("normalize", [True, False])
def test_an_unseen_row_far_from_everything(normalize):
    model = tasks.fit(X, Y, TARGET, normalize=normalize)
    assert_probabilities(model.predict_proba(np.array([[0], [1e6], [1e25], [-1e100]]) * np.ones(6)))


def test_neighbours_are_clamped_to_the_rows(fit_odd, graph_links):
    fit_odd(X[:2], Y[:2], TARGET[:2], n_neighbors=15, n_votes=15, n_components=15)
    assert_full_lists(graph_links, k=3)


@pytest.mark.parametrize("crowd", ["within 1e-7 of a point", "five distinct values"])
def test_the_search_ends_among_crowded_rows(fit_odd, task, graph_links, crowd):
    rng = np.random.default_rng(0)
    near = TARGET[0] + 1e-7 * rng.uniform(-1, 1, (5_000, 6))
    fit_odd(task.X, task.y, near if "1e-7" in crowd else TARGET[rng.integers(5, size=3_000)], max_iter=1)
    assert_full_lists(graph_links)


def test_slots_that_a_back_end_leaves_unfilled_are_dropped_and_count_against_recall(monkeypatch, graph_links):
    class Careless:
        """Stands in for pynndescent, and pads half of each list as it does: row -1, infinitely far."""

        def __init__(self, rows, n_neighbors, **_):
            distances = np.linalg.norm(rows[:, None] - rows, axis=2)
            found, distances = np.argsort(distances)[:, :n_neighbors], np.sort(distances)[:, :n_neighbors]
            found[:, 5:], distances[:, 5:] = -1, np.inf
            self.neighbor_graph = found, distances

    monkeypatch.setattr(search, "_descent_class", lambda: Careless)
    with pytest.warns(tasks.ConvergenceWarning, match="only 50% of the true neighbours"):
        model = tasks.fit(X, Y, TARGET, neighbors="nndescent", **tasks.UNGUARDED)
    assert all((rows[:, :4] >= 0).all() and (rows[:, 4:] == -1).all() for rows in graph_links)
    assert_probabilities(model.target_proba_)
    assert accuracy(model, TRUTH) > 0.9
