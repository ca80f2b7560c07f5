"""The rows that are suggested for labelling."""

import numpy as np
import pytest

from argda_scale import ARGDA
from argda_scale.errors import AdaptationWarning, InputError
from argda_scale.evaluation.sampling import gather_candidates, suggest_rows
from argda_scale.execution import samples
from argda_scale.io.readers import MemoryReader, Reader
from tests.blobs import blobs, even

GROUPS = np.r_[even(600), 6]  # six tight clusters, and one row far from all
ROWS = (3 * np.eye(7)[GROUPS] + np.random.default_rng(0).normal(0, 0.05, (601, 7))).astype(np.float32)


def suggested(n, doubtful, known=()):
    best = np.where(np.isin(GROUPS, doubtful), 0.5, 0.99)
    proba, known = MemoryReader(np.c_[best, 1 - best]), np.array(known, np.int32)
    return suggest_rows(gather_candidates(MemoryReader(ROWS), proba, None, known, 0), n)


def test_rows_are_doubtful_typical_and_unlike_each_other():
    assert sorted(GROUPS[suggested(3, doubtful=[1, 3, 4, 6])]) == [1, 3, 4]


def test_rows_like_a_known_one_can_wait():
    assert sorted(GROUPS[suggested(2, doubtful=[1, 3, 4], known=[3])]) == [1, 4]


def test_a_longer_list_extends_a_shorter_one_up_to_all_unlabelled_rows():
    rows = suggested(1000, doubtful=[1], known=[0, 5])
    assert sorted(rows) == np.delete(np.arange(601), [0, 5]).tolist()
    np.testing.assert_array_equal(rows[:20], suggested(20, doubtful=[1], known=[0, 5]))


def test_a_large_target_is_sampled(monkeypatch):
    monkeypatch.setattr(samples, "SAMPLE_ROWS", 100)
    assert sorted(GROUPS[suggested(3, doubtful=[1, 3, 4])]) == [1, 3, 4]
    with pytest.raises(InputError, match="the limit is 100"):
        suggested(101, doubtful=[1])


def test_suggestions_find_a_class_that_the_source_lacks():
    rng, truth = np.random.default_rng(0), even(360)
    X, y, target = blobs(even(300) % 5, rng), even(300) % 5, blobs(truth, rng, 0.27)
    with pytest.warns(AdaptationWarning, match="unlike every source class"):
        rows = ARGDA().fit(X, y, target).suggest(12)
    taught = ARGDA().fit(X, y, target, known=dict(zip(rows, truth[rows], strict=True)))
    assert np.mean(taught.target_labels_ == truth) > 0.9
    assert not np.isin(taught.suggest(50), rows).any()


class Endless(Reader):
    """A billion rows, of which only a sample may be read."""

    shape, dtype = (10**9, 2), np.dtype(np.float32)

    def read(self, start, stop):
        raise AssertionError("a span of the target was read")

    def take(self, rows, step=None):
        assert len(rows) <= samples.SAMPLE_ROWS
        return np.c_[rows / 10**9, 1 - rows / 10**9].astype(np.float32)


def test_only_a_bounded_sample_of_the_target_is_read(monkeypatch):
    monkeypatch.setattr(samples, "SAMPLE_ROWS", 500)
    rows = suggest_rows(gather_candidates(Endless(), Endless(), None, np.array([7]), 0), 5)
    assert len(set(rows)) == 5 and rows[0] == pytest.approx(10**9 / 2, rel=0.3)
