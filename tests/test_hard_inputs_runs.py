"""Sizes at the edges, repeated runs, threads, forks and other schedulers."""

import copy
import gc
import multiprocessing
import os
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pytest
import zarr
from scipy import sparse

from argda_scale import ARGDA, load
from argda_scale.errors import InputError
from argda_scale.execution import layout
from argda_scale.method import embedder
from argda_scale.model import prediction, storage
from argda_scale.neighbors import search
from tests.small_task import assert_probabilities, fit, fit_despite_doubts, small_task

X, Y, TARGET, TRUTH = small_task()


@pytest.fixture(scope="module")
def model():
    return fit(X, Y, TARGET, standardize="domain")


@pytest.mark.parametrize("backend", ["exact", "cells", "nndescent"])
def test_the_same_seed_gives_the_same_output(backend):
    task = small_task(60, 1_500, noise=1.0)[:3]
    threads = (1, 1) if backend == "nndescent" else (1, 2)  # pynndescent's graph depends on its threads
    first, second = (fit(*task, neighbors=backend, n_jobs=count, max_iter=2, random_state=3) for count in threads)
    np.testing.assert_array_equal(first.target_proba_, second.target_proba_)


@pytest.mark.parametrize("settings", [{}, {"normalize": False}, {"kernel": "rbf"}])
def test_a_row_gets_the_same_answer_together_singly_and_shuffled(settings):
    model, order = fit(X, Y, TARGET, **settings), np.random.default_rng(0).permutation(60)
    atol = 1e-7 * ("kernel" in settings)  # a kernel's float64 rounding can reach float32's last bit
    for method in (model.predict_proba, model.transform):
        together = method(TARGET + 0.3)
        np.testing.assert_allclose(np.concatenate([method([row]) for row in TARGET + 0.3]), together, 0, atol)
        np.testing.assert_allclose(method(TARGET[order] + 0.3), together[order], 0, atol)


@pytest.mark.parametrize("domain", [2, -2])
def test_one_domain_number_stands_for_a_vector_of_it(model, domain):
    for method in (model.predict, model.predict_proba, model.transform):
        expected = method(TARGET, sample_domain=np.full(60, domain))
        np.testing.assert_array_equal(method(TARGET, sample_domain=domain), expected)


def assert_fits_predicts_and_reloads(n_source, n_target, folder, **settings):
    source, y, target, truth = small_task(n_source, n_target)
    model = fit(source, y, target, max_iter=1, **settings)
    assert np.mean(model.target_labels_ == truth) > 0.95
    model.save(folder / "model.zarr")
    assert np.mean(load(folder / "model.zarr").predict(target) == truth) > 0.95
    return model


@pytest.mark.parametrize("offset", [-1, 0, 1])
@pytest.mark.parametrize("backend", ["exact", "cells"])
@pytest.mark.parametrize("edge", ["source", "target", "both"])
@pytest.mark.parametrize("spilled", [False, True], ids=["in RAM", "spilled"])
def test_row_counts_around_a_tile(spilled, edge, backend, offset, tmp_path, spill_everything):
    if spilled:
        spill_everything()
    rows = layout.MIN_TILE + offset
    sizes = {"source": (rows, 60), "target": (60, rows), "both": (rows - 60, 60)}[edge]
    assert_fits_predicts_and_reloads(*sizes, tmp_path, neighbors=backend)


@pytest.mark.parametrize("offset", [-1, 0, 1])
def test_row_counts_around_the_switch_of_auto(offset, tmp_path):
    model = assert_fits_predicts_and_reloads(600, search.EXACT_ROWS - 600 + offset, tmp_path)
    assert (model.history_[0]["n_probes"] is not None) == (offset > 0)


@pytest.mark.parametrize("offset", [-1, 0, 1])
def test_row_counts_around_a_block_of_predict_and_the_bounded_samples(offset, tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "_TARGET_ROWS", prediction._BLOCK_ROWS)
    monkeypatch.setattr(embedder, "_SAMPLE_ROWS", prediction._BLOCK_ROWS + 60)
    assert_fits_predicts_and_reloads(60, prediction._BLOCK_ROWS + offset, tmp_path)


@pytest.mark.parametrize("offset", [0, 1])
def test_widths_around_the_switch_to_wide_input(offset, monkeypatch):
    monkeypatch.setattr(layout, "WIDE_FEATURES", 6 - offset)
    for container in (np.asarray, sparse.csr_array):
        assert np.mean(fit(container(X), Y, container(TARGET)).target_labels_ == TRUTH) > 0.95


def test_more_rows_than_a_32_bit_pair_key_allows():
    source, y, target, truth = small_task(600, 47_000)
    correct = fit(source, y, target, max_iter=1).target_labels_ == truth
    assert min(correct.mean(), correct[-1_000:].mean()) > 0.95


def test_a_thousand_classes():
    source, y, target, truth = small_task(2_000, 1_000, n_features=24, n_classes=1_000, noise=0.3)
    model = fit_despite_doubts(source, y, target, max_iter=1)
    assert_probabilities(model.target_proba_)
    assert np.mean(model.target_labels_ == truth) > 0.9


def test_a_hundred_thousand_sparse_features():
    spread = sparse.random_array((6, 100_000), density=0.002, format="csr", rng=0)
    source, target = sparse.csr_array(X) @ spread, sparse.csr_array(TARGET) @ spread
    model = fit(source, Y, target)
    assert min(np.mean(model.target_labels_ == TRUTH), model.score(target, TRUTH)) > 0.95


def test_two_fits_in_two_threads(spill_everything):
    tasks = [small_task(300, 300, seed=seed)[:3] for seed in (0, 1)]
    alone = [fit(*task, max_iter=1).target_proba_ for task in tasks]
    spill_everything()
    with ThreadPoolExecutor(2) as pool:
        together = list(pool.map(lambda task: fit(*task, max_iter=1).target_proba_[:], tasks))
    np.testing.assert_array_equal(together, alone)


def test_spilled_probabilities_last_as_long_as_the_model_and_copies_stand_alone(tmp_path, spill_everything):
    spill_everything()
    model = fit(X, Y, TARGET, work_dir=tmp_path)
    assert isinstance(model.target_proba_, zarr.Array)
    expected, pickled, twin = model.target_proba_[:], pickle.dumps(model), copy.deepcopy(model)
    assert_probabilities(expected)
    del model
    gc.collect()
    assert list(tmp_path.iterdir()) == []
    np.testing.assert_array_equal(pickle.loads(pickled).target_proba_, expected)
    np.testing.assert_array_equal(twin.target_proba_, expected)


def refit(model, expected):
    try:
        np.testing.assert_array_equal(model.fit(X, Y, TARGET).target_labels_, expected)
    except InputError as error:  # pynndescent's threads may not survive a fork
        assert model.neighbors == "nndescent"
        assert "spawn" in str(error)
    gc.collect()


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="this system cannot fork")
@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
@pytest.mark.parametrize("backend", ["exact", "cells", "nndescent"])
def test_a_fit_in_a_forked_child_finishes_and_spares_its_parents_files(backend, tmp_path, spill_everything):
    spill_everything()
    model = fit(X, Y, TARGET, neighbors=backend, work_dir=tmp_path)
    child = multiprocessing.get_context("fork").Process(target=refit, args=(model, model.target_labels_))
    child.start()
    child.join(120)
    child.kill()
    assert child.exitcode == 0
    assert_probabilities(model.target_proba_[:])


def test_the_users_own_dask_scheduler_gets_no_tasks(model):
    """An open Client takes tasks by making itself the configured scheduler."""
    source, y, target = (da.from_array(array, chunks=25) for array in (X, Y, TARGET))
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("a task went to the user's scheduler")):
        predicted = ARGDA(standardize="domain").fit(source, y, target).predict(target)
    np.testing.assert_array_equal(predicted, model.predict(TARGET))


def test_an_install_and_a_home_that_cannot_be_written(tmp_path):
    """Files stand where the cache folders would go, since permissions do not bind the superuser."""
    package = tmp_path / "argda_scale"
    shutil.copytree(Path(prediction.__file__).parents[1], package, ignore=shutil.ignore_patterns("__pycache__"))
    for blocker in [tmp_path / "home", *(path.with_name("__pycache__") for path in package.rglob("__init__.py"))]:
        blocker.touch()
    shutil.copy(Path(__file__).with_name("small_task.py"), tmp_path)
    environment = {name: value for name, value in os.environ.items() if "CACHE" not in name}
    script = (
        "import argda_scale, small_task; *given, truth = small_task.small_task(); print(argda_scale.__file__); "
        "assert (small_task.fit(*given).target_labels_ == truth).mean() > 0.95"
    )
    environment["HOME"] = str(tmp_path / "home")
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment, text=True)
    assert Path(printed.strip()).parent.samefile(package)
    assert not list(tmp_path.rglob("*.nbi"))
