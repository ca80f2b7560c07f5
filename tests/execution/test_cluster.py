"""A real cluster of worker processes on loopback."""

import pickle

import h5py
import numpy as np
import pytest
import zarr
from argda_scale.execution.store import Store
from distributed import Client
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from argda_scale import ARGDA
from argda_scale.errors import InputError
from argda_scale.execution import executors
from argda_scale.jobs import make_job
from argda_scale.pipeline import run_job
from bench.failures import loopback_cluster, worker_processes
from tests.large_task import SETTINGS, TARGET, X, Y, assert_identical, fit, unbroken

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")


@pytest.fixture(scope="module")
def cluster():
    with loopback_cluster(2) as cluster:
        yield cluster


@pytest.fixture
def remote(cluster, tmp_path):
    return {"scheduler": cluster.scheduler_address, "work_dir": tmp_path / "work"}


def test_workers_give_the_labels_of_one_process_and_tasks_carry_no_data(cluster, remote, monkeypatch):
    sizes, submit = [], Client.map

    def measured(client, function, items, **options):
        sizes.extend(len(pickle.dumps((function, item, options))) for item in items)
        return submit(client, function, items, **options)

    monkeypatch.setattr(Client, "map", measured)
    assert_identical(fit(**remote), unbroken())
    assert max(sizes) < 2_000
    with Client(cluster, set_as_default=False) as client:
        assert min(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) > 20


def test_workers_open_stores_by_path(remote, tmp_path, monkeypatch):
    table = Store.table

    def no_copy_of_input(store, name, *arguments, **options):
        assert name != "input"
        return table(store, name, *arguments, **options)

    monkeypatch.setattr(Store, "table", no_copy_of_input)
    with h5py.File(tmp_path / "source.h5", "w") as file:
        file["X"] = X
    target = zarr.create_array(tmp_path / "target.zarr", data=TARGET, chunks=(1000, 8))
    with h5py.File(tmp_path / "source.h5", "r") as file:
        assert_identical(fit(file["X"], Y, target, max_iter=0, **remote), fit(max_iter=0))


def test_sparse_input_reaches_the_workers(remote):
    model = fit(sparse.csr_array(X), Y, sparse.csr_array(TARGET), max_iter=0, **remote)
    assert_identical(model, fit(max_iter=0))


def test_a_worker_killed_during_the_fit_changes_nothing(cluster, remote):
    victim, fits = worker_processes(cluster)[0], []

    def progress(stage, number, done, total):
        if (stage, number) == ("search", 1) and total > 4 and done == 1:
            victim.kill()

    with run_job(make_job(ARGDA(**SETTINGS, **remote).get_params(), X, Y, TARGET), progress) as found:
        fits.append(found)
    assert not victim.is_running()
    np.testing.assert_array_equal(fits[0].labels, unbroken().target_labels_)


def test_an_unrelated_client_gets_no_tasks(cluster):
    with Client(cluster):
        before = cluster.scheduler.n_tasks
        fit(max_iter=0)
        assert cluster.scheduler.n_tasks == before


def test_a_cluster_needs_a_shared_folder(cluster):
    with pytest.raises(InputError, match="work_dir"):
        fit(scheduler=cluster.scheduler_address)


def test_a_classifier_that_holds_a_lambda_reaches_the_workers(remote):
    mine = make_pipeline(FunctionTransformer(lambda rows: 2 * rows), LogisticRegression())
    assert_identical(fit(base_estimator=mine, max_iter=0, **remote), fit(base_estimator=mine, max_iter=0))


def test_a_fit_whose_last_worker_left_stops_and_resumes(tmp_path, monkeypatch):
    def leave(record, labels):
        monkeypatch.setattr(executors, "_CONNECT_SECONDS", 2)
        lone.scale(0)

    with loopback_cluster(1) as lone, pytest.raises(ConnectionError, match="has had no workers"):
        fit(scheduler=lone.scheduler_address, work_dir=tmp_path, callback=leave)
    rounds = []
    assert_identical(fit(work_dir=tmp_path, callback=lambda record, _: rounds.append(record["round"])), unbroken())
    assert 0 not in rounds
