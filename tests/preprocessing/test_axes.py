"""Many wide rows get their axes from a sample, and sparse ones are projected as they are."""

import numpy as np
import pytest
from scipy import sparse

from argda_scale import ARGDA
from argda_scale.preprocessing import axes
from argda_scale.preprocessing.features import Features, Projection
from argda_scale.preprocessing.pca_space import SparingZeros

_rng = np.random.default_rng(0)
Y = np.arange(2_400) % 3
_RATES = np.where(_rng.random((3, 60)) < 0.08, 0.9, 0.02)
ROWS = ((_rng.random((2_400, 60)) < _RATES[Y]) * _rng.uniform(1, 2, (2_400, 60))).astype(np.float32)


def fit(rows, **settings):
    return ARGDA(max_rank=8, max_iter=1, safeguard=False, **settings).fit(rows[:600], Y[:600], rows[600:])


@pytest.fixture
def sampled(monkeypatch):
    monkeypatch.setattr(axes, "COVARIANCE_ROWS", 400)
    monkeypatch.setattr(axes, "SAMPLED_WIDTH", 60)


def test_a_sample_finds_the_axes_of_all_rows(request):
    whole = fit(ROWS)
    request.getfixturevalue("sampled")
    part = fit(ROWS)
    ours, theirs = (model._model.projection.basis[:, :2] for model in (part, whole))
    assert not np.array_equal(ours, theirs)
    assert np.linalg.svd(ours.T @ theirs, compute_uv=False).min() > 0.99
    assert np.mean(part.target_labels_ == whole.target_labels_) > 0.99


def test_sparse_rows_give_the_same_result_for_any_threads_and_budget(sampled, spill_everything):
    dense, one = fit(ROWS), fit(sparse.csr_array(ROWS), n_jobs=1)
    spill_everything()
    np.testing.assert_array_equal(fit(sparse.csr_array(ROWS), n_jobs=2).target_proba_[:], one.target_proba_)
    assert np.mean(one.target_labels_ == dense.target_labels_) > 0.99


@pytest.mark.parametrize("scaling", [{}, {"unit": True}, {"shift": np.ones((2, 60)), "scale": np.full((2, 60), 2.0)}])
@pytest.mark.parametrize("offset", [0, 1e6])
def test_the_sparse_projection_is_the_dense_one(scaling, offset):
    rows, prepare = ROWS[:200] + offset * np.eye(60)[0], Features(False, **scaling)
    mean, basis = prepare(rows, 0).mean(axis=0), np.eye(60, 5, dtype=np.float32)
    spread = float(np.sqrt(prepare(rows, 0).var(axis=0).sum()))
    projection = Projection(prepare, mean, spread, basis, (mean / spread).astype(np.float32) @ basis)
    np.testing.assert_allclose(SparingZeros(projection)(sparse.csr_array(rows), 0), projection(rows, 0), atol=1e-5)


def test_and_it_makes_no_dense_copy(monkeypatch):
    projection = Projection(Features(False), np.zeros(60), 1.0, np.eye(60, 5, dtype=np.float32), np.zeros(5))
    monkeypatch.setattr(sparse.csr_array, "toarray", None)
    np.testing.assert_array_equal(SparingZeros(projection)(sparse.csr_array(ROWS), 0), ROWS[:, :5])
