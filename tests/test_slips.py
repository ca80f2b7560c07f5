"""Slips in the data or in the call, which must do no harm or be named."""

import numpy as np
import pytest
import sklearn
from scipy import sparse
from scipy.ndimage import shift
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, StandardScaler

from argda_scale import ARGDA, load
from argda_scale.errors import AdaptationWarning
from tests.blobs import blobs, even

RNG = np.random.default_rng(0)
X, Y, TARGET, TRUTH = blobs(even(300), RNG), even(300), blobs(even(240), RNG, 0.27), even(240)


def with_cell(rows, value):
    rows = rows.copy()
    rows[5, 3] = value
    return rows


@pytest.mark.parametrize("settings", [{}, {"normalize": False}, {"standardize": "joint"}], ids=str)
@pytest.mark.parametrize("value", [2**31 - 1, -9999])
def test_a_outlying_cell_is_named_and_the_other_rows_keep_their_labels(value, settings, tmp_path):
    clean, target = ARGDA(**settings).fit(X, Y, TARGET), with_cell(TARGET, value)
    with pytest.warns(AdaptationWarning, match=f"X_target holds {value} in row 5, column 3"):
        model = ARGDA(**settings).fit(X, Y, target)
    assert np.sum(model.target_labels_ != clean.target_labels_) <= 2
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(load(tmp_path / "model").transform(target), model.transform(target))


def test_a_outlying_cell_in_a_wide_sparse_source_is_named():
    source, target = (
        sparse.hstack([rows, sparse.csr_array((len(rows), 3000))]) for rows in (with_cell(X, 1e20), TARGET)
    )
    with pytest.warns(AdaptationWarning, match="X holds 1e.20 in row 5, column 3"):
        model = ARGDA(normalize=False, max_iter=1).fit(source, Y, target)
    assert np.mean(model.target_labels_ == TRUTH) > 0.95


def test_a_target_on_another_scale_has_no_outlying_cell():
    assert np.mean(ARGDA(max_iter=1).fit(X, Y, 1e4 * TARGET).target_labels_ == TRUTH) > 0.95


@pytest.mark.parametrize("scaler", [MinMaxScaler(), StandardScaler()], ids=str)
def test_columns_that_a_scaler_of_the_source_blows_up_are_named(scaler):
    digits = load_digits()
    source = scaler.fit_transform(digits.data[:900])
    target = scaler.transform(shift(digits.images, (0, 0, 1), order=0).reshape(-1, 64)[900:1600])
    with pytest.warns(AdaptationWarning) as caught:
        ARGDA(max_iter=0).fit(source, digits.target[:900], target)
    assert any("39" in str(each.message) and "a scaler was fitted" in str(each.message) for each in caught)


def test_a_target_that_skips_the_steps_of_a_pipeline_is_named():
    with pytest.warns(AdaptationWarning) as caught:
        make_pipeline(PCA(), ARGDA(max_iter=0)).fit(X, Y, argda__X_target=TARGET)
    assert "such as PCA" in str(caught[0].message)
    assert "transform_input" in str(caught[0].message)


def test_the_working_forms_of_a_pipeline_get_no_warning():
    make_pipeline("passthrough", ARGDA(max_iter=0)).fit(X, Y, argda__X_target=TARGET)
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(PCA(), ARGDA().set_fit_request(X_target=True), transform_input=["X_target"])
        assert np.mean(pipeline.fit(X, Y, X_target=TARGET)[-1].target_labels_ == TRUTH) > 0.95


def test_a_label_of_minus_one_without_domains_is_named():
    with pytest.warns(AdaptationWarning, match="no target rows.*label -1 became a class"):
        ARGDA().fit(np.vstack([X, TARGET]), np.r_[Y, np.full(240, -1)])


def test_a_classifier_that_holds_a_lambda_can_have_a_work_dir(tmp_path):
    base = make_pipeline(FunctionTransformer(lambda rows: 2 * rows), GaussianNB())
    model = ARGDA(base_estimator=base, work_dir=tmp_path, max_iter=1).fit(X, Y, TARGET)
    assert np.mean(model.target_labels_ == TRUTH) > 0.95
