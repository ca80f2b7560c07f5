"""A real cluster of worker processes on loopback."""

import os
import pickle
import time
from dataclasses import replace
from functools import cache

import h5py
import numpy as np
import pytest
import zarr
from distributed import Client
from scipy import sparse
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from argda_scale import ARGDA
from argda_scale.errors import InputError
from argda_scale.execution.scratch import Scratch
from argda_scale.pipeline import plan_job, run_job
from argda_scale.preprocessing.inputs import make_job
from bench.failures import loopback_cluster, worker_processes
from tests.large_task import SETTINGS, TARGET, X, Y, assert_identical, fit

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")


@pytest.fixture(scope="module")
def cluster():
    with loopback_cluster(2) as cluster:
        yield cluster


@pytest.fixture(autouse=True)
def sharded(shard):
    shard(1_024, 512)


@cache
def local():
    return fit()


@pytest.fixture
def remote(cluster, tmp_path):
    return {"scheduler": cluster.scheduler_address, "work_dir": tmp_path / "work"}


def tasks_done(cluster):
    with Client(cluster, set_as_default=False) as client:
        return np.array(list(client.run(lambda dask_worker: dask_worker.state.executed_count).values()))


def test_all_workers_share_the_passes_and_give_the_labels_of_one_process(cluster, remote):
    before = tasks_done(cluster)
    assert_identical(fit(**remote), local())
    assert min(tasks_done(cluster) - before) >= 2


@pytest.mark.parametrize("kind", ["client", "cluster"])
def test_a_client_or_a_cluster_serves_as_the_scheduler_and_stays_open(cluster, kind, tmp_path):
    with Client(cluster, set_as_default=False) as client:
        before, scheduler = tasks_done(cluster), client if kind == "client" else cluster
        model = clone(ARGDA(**SETTINGS, scheduler=scheduler, work_dir=tmp_path)).fit(X, Y, TARGET)
        assert sum(tasks_done(cluster) - before) > 0
        assert client.submit(abs, -1).result() == 1
    assert_identical(pickle.loads(pickle.dumps(model)), local())


def test_workers_read_stores_themselves_and_what_they_are_sent_does_not_grow(remote, tmp_path, monkeypatch):
    sent, submit, portable = [], Client.map, Scratch.portable

    def measured(client, function, items, path, **options):
        sent.append(os.path.getsize(path) + max((len(pickle.dumps(item)) for item in items), default=0))
        return submit(client, function, items, path=path, **options)

    def not_copied(scratch, rows):
        assert portable(scratch, rows) is rows
        return rows

    monkeypatch.setattr(Client, "map", measured)
    monkeypatch.setattr(Scratch, "portable", not_copied)
    with h5py.File(tmp_path / "source.h5", "w") as file:
        file["X"] = X
    most = []
    for copies in (1, 8):
        target = zarr.create_array(tmp_path / f"{copies}.zarr", data=np.tile(TARGET, (copies, 1)), chunks=(1000, 8))
        with h5py.File(tmp_path / "source.h5", "r") as file:
            model = fit(file["X"], Y, target, **remote)
        most.append(max(sent))
        if copies == 1:
            assert_identical(model, local())
    assert most[1] - most[0] < 7 * len(TARGET)  # under a byte for each added row


def test_the_plan_counts_the_workers(remote):
    job = make_job(ARGDA(**SETTINGS, **remote, n_jobs=1).get_params(), X, Y, TARGET)
    alone, shared = plan_job(replace(job, resources=replace(job.resources, scheduler=None))), plan_job(job)
    assert shared.worker_threads == 2 and shared.seconds < alone.seconds


def test_a_cluster_that_adapts_from_no_workers_is_used(tmp_path):
    with loopback_cluster(0) as empty:
        empty.adapt(minimum=0, maximum=1, interval="100ms", wait_count=600)
        assert_identical(fit(scheduler=empty, work_dir=tmp_path), local())


def test_sparse_input_reaches_the_workers(remote):
    model = fit(sparse.csr_array(X), Y, sparse.csr_array(TARGET), max_iter=0, **remote)
    assert_identical(model, fit(max_iter=0))


def test_a_worker_killed_during_the_fit_changes_nothing(cluster, remote):
    victim = worker_processes(cluster)[0]

    def progress(stage, number, done, total):
        if stage == "shards" and done == 1:
            victim.kill()

    with run_job(make_job(ARGDA(**SETTINGS, **remote).get_params(), X, Y, TARGET), progress) as found:
        labels = found.labels[:]
    assert not victim.is_running()
    np.testing.assert_array_equal(labels, local().target_labels_)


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


@pytest.mark.parametrize("stage", ["balance", "shards"], ids=["before a pass", "with results unfetched"])
def test_a_fit_whose_last_worker_left_stops_and_resumes(stage, tmp_path, monkeypatch):
    def leave(now, number, done, total):
        if now == stage and (done or stage == "balance") and lone.workers:
            time.sleep(done)  # so that the other shards end
            monkeypatch.setattr("argda_scale.execution.cluster._PATIENCE", 2)
            lone.scale(0)
            while lone.workers:
                time.sleep(0.05)

    with loopback_cluster(1) as lone, pytest.raises(ConnectionError, match="has had no workers"):
        job = make_job(ARGDA(**SETTINGS, scheduler=lone, work_dir=tmp_path).get_params(), X, Y, TARGET)
        with run_job(job, leave):
            pass
    rounds = []
    assert_identical(fit(work_dir=tmp_path, callback=lambda record, _: rounds.append(record["round"])), local())
    assert 0 not in rounds
