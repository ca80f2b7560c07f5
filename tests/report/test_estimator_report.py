"""`model.report`, the model in a notebook, and `progress=True`."""

import html
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.exceptions import NotFittedError

from argda_scale import ARGDA, load
from argda_scale.errors import AdaptationWarning, InputError
from tests.report.sample_fit import digest, sample_fit
from tests.small_task import fit, small_task

X, Y, TARGET, _ = small_task()


@pytest.fixture(scope="module")
def model():
    names = ["a", "b", "c", "<d>", "e", "f"]
    return fit(pd.DataFrame(X, columns=names), Y, pd.DataFrame(TARGET, columns=names))


def test_the_file_the_notebook_and_a_pickle_show_one_page(model, tmp_path):
    shown = model.report(tmp_path / "new" / "report.html")
    page = (tmp_path / "new" / "report.html").read_text(encoding="utf-8")
    assert page.count("<img") == 7
    assert "&lt;d&gt;" in page
    assert html.escape(page) in shown._repr_html_()
    twin = pickle.loads(pickle.dumps(model))
    assert model._repr_html_() == twin._repr_mimebundle_()["text/html"] == shown._repr_html_()
    with sklearn.config_context(display="text"):
        assert list(model._repr_mimebundle_()) == ["text/plain"]


def test_a_model_with_nothing_to_report_says_why_and_shows_the_usual_diagram(model, tmp_path):
    model.save(tmp_path / "model")
    with pytest.warns(AdaptationWarning):
        refitted = pickle.loads(pickle.dumps(model)).fit(X, Y)
    for other, error, words in [
        (ARGDA(), NotFittedError, "not fitted"),
        (load(tmp_path / "model"), InputError, "loaded model"),
        (refitted, InputError, "no target rows"),
    ]:
        with pytest.raises(error, match=words):
            other.report(tmp_path / "report.html")
        assert "<iframe" not in other._repr_mimebundle_()["text/html"]
    assert not (tmp_path / "report.html").exists()


def test_a_warning_that_the_user_silenced_is_still_in_the_report():
    units = [1e4, 1, 1, 1, 1, 1]
    with warnings.catch_warnings(action="ignore"):
        model = ARGDA().fit(X * units, Y, TARGET * units)
    assert "standardize" in model._repr_html_().partition("Beside the baseline")[0]


def test_the_digest_does_not_grow_with_the_rows():
    sizes = [len(pickle.dumps(digest(sample_fit(n_rows=rows)))) for rows in (5_000, 500_000)]
    assert sizes[1] < sizes[0] + 100 < 200_000


def test_progress_shows_only_when_asked_and_changes_nothing(capsys):
    quiet = fit(X, Y, TARGET)
    assert capsys.readouterr() == ("", "")
    np.testing.assert_array_equal(fit(X, Y, TARGET, progress=True).target_proba_, quiet.target_proba_)
    out, err = capsys.readouterr()
    assert (out, "round 1 of at most 10" in err) == ("", True)
