"""`ARGDA` as scikit-learn and skada use it."""

import copy
import os
import pickle
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from argda_scale import ARGDA
from argda_scale.errors import AdaptationWarning
from tests.small_task import fit, small_task

with patch.dict(os.environ, SCIPY_ARRAY_API="1"):  # beside array-api-compat, scikit-learn 1.6 asks for it on import
    from sklearn.utils import estimator_checks

X, Y, TARGET, TRUTH = small_task()
BOTH, DOMAINS = np.vstack([X, TARGET]), np.repeat([1, -2], [len(X), len(TARGET)])
MASKED = np.r_[Y, np.full(len(TARGET), -1)]
no_target_rows = pytest.mark.filterwarnings("ignore::argda_scale.errors.AdaptationWarning")


@no_target_rows
@estimator_checks.parametrize_with_checks([ARGDA()])
def test_check_estimator(estimator, check):
    check(estimator)


@no_target_rows
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_get_feature_names_out_error,
        estimator_checks.check_set_output_transform,
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_global_output_transform_pandas,
    ],
)
def test_the_checks_that_check_estimator_leaves_to_scikit_learns_own_suite(check):
    check("ARGDA", ARGDA())


def test_without_target_rows_it_warns_and_classifies():
    with pytest.warns(AdaptationWarning, match="no target rows"):
        model = ARGDA().fit(X, Y)
    assert model.score(X, Y) > 0.95
    assert (model.target_labels_.shape, model.target_proba_.shape) == ((0,), (0, 3))


def test_a_clone_is_unfitted_and_fits_the_same():
    model = fit(X, Y, TARGET, n_neighbors=5, class_prior={0: 1, 1: 1, 2: 1})
    twin = clone(model)
    assert not hasattr(twin, "classes_")
    np.testing.assert_array_equal(twin.fit(X, Y, X_target=TARGET).target_proba_, model.target_proba_)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_is_whole(duplicate):
    model = fit(X, Y, TARGET, kernel="rbf")
    twin = duplicate(model)
    np.testing.assert_array_equal(twin.target_proba_, model.target_proba_)
    np.testing.assert_array_equal(twin.predict_proba(TARGET), model.predict_proba(TARGET))


def test_a_clone_shares_a_client_and_a_pickle_keeps_its_address():
    class Client:
        scheduler = SimpleNamespace(address="tcp://127.0.0.1:1")

        def __reduce__(self):
            raise TypeError("cannot be copied")

    model = ARGDA(scheduler=Client(), n_votes=3)
    assert clone(model).get_params() == model.get_params()
    assert pickle.loads(pickle.dumps(model)).scheduler == Client.scheduler.address


def test_set_output_gives_named_columns_and_keeps_the_index():
    frame = pd.DataFrame(BOTH, columns=list("abcdef"), index=np.arange(len(BOTH)) + 100)
    model = ARGDA(n_components=2).set_output(transform="pandas")
    embedded = model.fit_transform(frame, MASKED, sample_domain=DOMAINS)
    assert list(embedded.columns) == list(model.get_feature_names_out()) == ["argda0", "argda1"]
    assert embedded.index.equals(frame.index)
    assert isinstance(model.predict_proba(frame), np.ndarray)


def test_fit_transform_embeds_each_row_as_its_own_domain():
    model = ARGDA(standardize="domain")
    embedded = model.fit_transform(BOTH, MASKED, sample_domain=DOMAINS)
    np.testing.assert_array_equal(embedded[len(X) :], model.transform(TARGET))
    np.testing.assert_array_equal(embedded[: len(X)], clone(model).fit_transform(X, Y, TARGET))
    assert not np.allclose(embedded[: len(X)], model.transform(X), atol=1e-3)


def test_a_scikit_learn_pipeline_passes_the_domains_on():
    pipeline = make_pipeline(StandardScaler(), ARGDA()).fit(BOTH, MASKED, argda__sample_domain=DOMAINS)
    assert np.mean(pipeline[-1].target_labels_ == TRUTH) > 0.95


@pytest.fixture
def skada():
    """Importing skada turns on metadata routing for the whole process, so it is confined here."""
    import sklearn

    with sklearn.config_context(enable_metadata_routing=True):
        yield pytest.importorskip("skada")


@pytest.mark.parametrize("last", [[], [LogisticRegression()]], ids=["as the classifier", "as a middle step"])
def test_a_skada_pipeline(skada, last):
    pipeline = skada.make_da_pipeline(StandardScaler(), ARGDA(), *last)
    pipeline.fit(BOTH, MASKED, sample_domain=DOMAINS)
    assert len(pipeline[1].get_estimator().target_labels_) == len(TARGET)
    assert np.mean(pipeline.predict(TARGET, sample_domain=DOMAINS[len(X) :]) == TRUTH) > 0.95
    assert pipeline.score(TARGET, TRUTH, sample_domain=DOMAINS[len(X) :]) > 0.95


@pytest.mark.parametrize("name", ["PredictionEntropyScorer", "CircularValidation"])
def test_a_grid_search_with_a_skada_scorer(skada, name):
    search = GridSearchCV(
        skada.make_da_pipeline(StandardScaler(), ARGDA(max_iter=1)),
        {"argda__n_neighbors": [4, 8]},
        cv=skada.model_selection.SourceTargetShuffleSplit(n_splits=2, test_size=0.4, random_state=0),
        scoring=getattr(skada.metrics, name)(),
        error_score="raise",
    ).fit(BOTH, MASKED, sample_domain=DOMAINS)
    assert np.isfinite(search.cv_results_["mean_test_score"]).all()
    assert np.mean(search.predict(TARGET) == TRUTH) > 0.95
