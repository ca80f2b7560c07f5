"""Jobs whose target is larger than the core."""

from dataclasses import replace

import numpy as np
import pytest
import zarr
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from argda_scale import ARGDA, class_scores
from argda_scale.errors import InputError
from argda_scale.execution import shards
from argda_scale.execution.samples import rare_rows
from argda_scale.io.readers import MemoryReader
from argda_scale.pipeline import run_job
from argda_scale.preprocessing import vectors
from argda_scale.preprocessing.inputs import make_job
from tests.large_task import SETTINGS, TARGET, TRUTH, X, Y, assert_identical, fit, unbroken
from tests.small_task import assert_probabilities, small_task

pytestmark = pytest.mark.filterwarnings("ignore::argda_scale.errors.AdaptationWarning")
QUICK = SETTINGS | {"max_iter": 1}


@pytest.fixture(autouse=True)
def sharded(shard):
    """Five shards, of which the last is short. Gives the accuracy of one graph over all rows."""
    whole = np.mean(unbroken().target_labels_ == TRUTH)
    shard(1_024, 1_024)
    return whole


def accuracy(model, truth=TRUTH):
    return np.mean(model.target_labels_[:] == truth)


@pytest.mark.parametrize("order", [np.arange(len(TRUTH)), np.argsort(TRUTH)], ids=["shuffled", "sorted by class"])
def test_shards_are_about_as_accurate_as_one_graph(order, sharded):
    model = fit(X[np.argsort(Y)], np.sort(Y), TARGET[order])
    assert sum(model.history_[-1]["class_counts"]) == 1_024
    assert accuracy(model, TRUTH[order]) > sharded - 0.02
    assert_probabilities(model.target_proba_)
    np.testing.assert_allclose(model.class_shares_, model.target_proba_.mean(axis=0), atol=1e-5)
    assert model.assessment_["agreement"] == pytest.approx(np.mean(model.target_labels_ == model.baseline_labels_))


def test_threads_the_budget_and_the_chunks_change_no_bit(spill_everything, tmp_path):
    expected = fit(n_jobs=1, max_iter=1)
    spill_everything()
    for chunk in (300, 3_000):
        target = zarr.create_array(tmp_path / f"{chunk}.zarr", data=TARGET, chunks=(chunk, 8))
        assert_identical(fit(target=target, n_jobs=3, max_iter=1), expected)


def test_labels_and_domains_that_stay_on_disk_change_no_bit(monkeypatch):
    rows, labels = np.vstack([X, TARGET]), np.r_[Y, TRUTH]
    domains = np.r_[1 + np.arange(len(X)) % 2, -1 - np.arange(len(TARGET)) % 3]
    known = {row: TRUTH[row] for row in range(5, 4_000, 400)}
    expected = ARGDA(**QUICK).fit(rows, labels, sample_domain=domains, known=known)
    monkeypatch.setattr(vectors, "HELD_ROWS", 100)
    stored = (zarr.array(each) for each in (labels, domains))
    model = ARGDA(**QUICK).fit(rows, next(stored), sample_domain=next(stored), known=known)
    assert_identical(model, expected)
    assert np.mean(model.predict(TARGET, sample_domain=zarr.array(domains[len(X) :])) == TRUTH) > 0.9


class Counting(MemoryReader):
    def __init__(self, matrix):
        super().__init__(matrix)
        self.reads = []

    def read(self, start, stop):
        self.reads.append(stop - start)
        return super().read(start, stop)

    def take(self, rows, step=None):
        self.reads.append(len(self))
        return super().take(rows)


def test_the_source_is_read_once_and_the_target_twice_with_known_rows_and_a_report():
    source, target = Counting(X), Counting(TARGET)
    model = ARGDA(**QUICK).fit(source, Y, target, known={row: TRUTH[row] for row in range(0, 4_300, 100)})
    model.report(), model.suggest(5), model.audit(5)
    assert (sum(source.reads), sum(target.reads)) == (len(X), 2 * len(TARGET))


def test_a_killed_pass_redoes_only_the_shards_that_are_unfinished_or_damaged(tmp_path, monkeypatch):
    expected, labelled, label = fit(max_iter=1), [], shards.ShardPass._label

    def watched(task, shard, blocks):
        if shard[0] == 3_072 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            raise KeyboardInterrupt
        labelled.append(shard[0])
        return label(task, shard, blocks)

    monkeypatch.setattr(shards.ShardPass, "_label", watched)
    with pytest.raises(KeyboardInterrupt):
        fit(max_iter=1, work_dir=tmp_path, n_jobs=1)
    next(tmp_path.rglob("novelty/c.1")).write_bytes(b"cut short")
    labelled.clear()
    model = fit(max_iter=1, work_dir=tmp_path, n_jobs=2)
    assert sorted(labelled) == [1_024, 3_072, 4_096]
    assert_identical(model, expected)
    assert model.assessment_ == expected.assessment_


def test_a_bad_value_outside_the_core_is_named():
    target = TARGET.copy()
    target[[4_001, 4_200], 3] = np.nan
    with pytest.raises(InputError, match="NaN in row 4001, column 3"):
        fit(target=target)


def test_known_rows_keep_their_labels_and_can_bring_a_class():
    labels = np.where(Y == 4, 0, Y)
    known = {row: TRUTH[row] for row in range(7, 4_300, 40)}
    model = ARGDA(**QUICK).fit(X[Y < 4], labels[Y < 4], TARGET, known=known)
    np.testing.assert_array_equal(model.target_labels_[list(known)], list(known.values()))
    assert np.mean(model.target_labels_[TRUTH == 4] == 4) > 0.7
    with pytest.raises(InputError, match="count from 1"):
        ARGDA(**QUICK).fit(X, Y, TARGET, known={row + 1: label for row, label in known.items()})


def test_a_baseline_is_pooled_and_compared_on_every_row():
    mine = LogisticRegression(max_iter=300).fit(X, Y)
    model = ARGDA(**QUICK).fit(X, Y, TARGET, baseline=mine)
    np.testing.assert_array_equal(model.baseline_labels_, mine.predict(TARGET))
    assert accuracy(model) > 0.9


def test_rows_of_no_known_class_are_found_in_every_shard():
    target, far = TARGET.copy(), np.arange(3, len(TARGET), 50)
    target[far] = 30 * np.random.default_rng(0).standard_normal((len(far), 32))
    model = fit(target=target, unknown=-1, max_iter=1)
    assert np.mean(model.target_labels_[far] == -1) > 0.95
    assert accuracy(model) > 0.85


@pytest.mark.parametrize(
    "settings", [{"kernel": "rbf", "n_landmarks": 128}, {"neighbors": "exact"}, {"base_estimator": "linear"}], ids=str
)
def test_other_methods_label_shards(settings):
    model = fit(**settings, max_iter=1)
    assert np.mean(model.target_labels_ == model.predict(TARGET)) > 0.93
    assert accuracy(model) > 0.85


def test_wide_sparse_rows_label_shards():
    source, target = (sparse.hstack([rows, sparse.csr_array((len(rows), 3_000))], "csr") for rows in (X, TARGET))
    assert accuracy(fit(source, Y, target, max_iter=1, max_rank=32)) > 0.9


def test_top_k_scores_label_shards(monkeypatch):
    monkeypatch.setattr(class_scores, "FEW_CLASSES", 0)
    model = fit(max_iter=1)
    assert_probabilities(model.target_proba_)
    assert accuracy(model) > 0.88


@pytest.mark.parametrize("rows", [4_097, 4_099])
def test_a_last_shard_of_fewer_rows_than_neighbours(rows):
    assert (fit(target=TARGET[:rows], max_iter=1).target_labels_[4_096:] == TRUTH[4_096:rows]).all()


def test_a_shard_of_copies_of_one_row_gets_one_label(shard):
    shard(1_024, 4_096)
    target = np.vstack([np.repeat(TARGET[:1], 4_096, axis=0), TARGET])
    labels = fit(target=target, max_iter=1).target_labels_
    assert (labels[:4_097] == TRUTH[0]).all()
    assert np.mean(labels[4_096:] == TRUTH) > 0.9


def test_an_update_labels_shards():
    later = fit(target=TARGET[:900], max_iter=1).update(TARGET)
    assert accuracy(later) > 0.9


def test_the_embedding_of_every_row_is_that_of_transform():
    job = make_job(ARGDA(**QUICK).get_params(), X, Y, TARGET)
    with run_job(replace(job, embeds=True)) as found:
        model = found.saved.model
        for rows, embedded in ((X, found.source_embedding), (TARGET, found.target_embedding)):
            np.testing.assert_allclose(embedded[:], model.embed(model.projection(rows, 0)), atol=1e-4)


def test_a_class_too_rare_for_a_plain_sample_is_in_the_core_at_its_true_prior_and_is_found():
    source, labels, target, truth = small_task(60_000, 60_000, n_classes=4, noise=0.5)
    rare = [np.flatnonzero((each < 3) | (np.arange(60_000) % 2_000 == 3)) for each in (labels, truth)]
    job = make_job(ARGDA(**QUICK).get_params(), source[rare[0]], labels[rare[0]], target[rare[1]])
    with run_job(job) as found:
        assert found.core.job.domains.class_sizes[3] == 30
        assert found.core.job.domains.source_priors[3] == 30 / len(rare[0])
        assert np.mean(found.labels[truth[rare[1]] == 3] == 3) > 0.9
        assert np.mean(found.labels == truth[rare[1]]) > 0.97


def test_rare_rows_are_spread_over_their_stratum():
    codes = np.arange(600_000) % 1_000 == 0
    rows = rare_rows(codes.astype(int), np.bincount(codes), np.array([990, 10]), 70)
    np.testing.assert_array_equal(np.sort(rows), np.arange(0, 600_000, 10_000))


def test_class_weights_move_the_labels_and_leave_the_probabilities():
    source, labels, target, truth = small_task(6_000, 6_000, n_features=4, n_classes=2, noise=3)
    kept = (labels == 0) | (np.arange(6_000) % 40 == 1)
    plain, balanced, by_label = (
        ARGDA(**QUICK, class_weight=weight).fit(source[kept], labels[kept], target[kept])
        for weight in (None, "balanced", {1: 20})
    )
    np.testing.assert_array_equal(balanced.target_proba_, plain.target_proba_)
    np.testing.assert_array_equal(by_label.target_labels_, (plain.target_proba_ * [1, 20]).argmax(axis=1))
    np.testing.assert_array_equal(balanced.target_labels_, by_label.target_labels_)
    rare = truth[kept] == 1
    assert balanced.target_labels_[rare].mean() > plain.target_labels_[rare].mean() + 0.2
    assert balanced.predict(target[kept])[rare].mean() > plain.predict(target[kept])[rare].mean() + 0.2


def test_a_job_that_keeps_no_probabilities_keeps_each_rows_two_best_classes():
    expected = fit(max_iter=1).target_proba_
    with run_job(replace(make_job(ARGDA(**QUICK).get_params(), X, Y, TARGET), keeps_proba=False)) as found:
        np.testing.assert_array_equal(class_scores.values_in(found.proba[:]), np.sort(expected)[:, :-3:-1])
        np.testing.assert_array_equal(class_scores.classes_in(found.proba[:])[:, 0], found.labels)
