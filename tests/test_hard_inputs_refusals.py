"""Input and settings that cannot be used get an error that names the place and the remedy."""

import numpy as np
import pandas as pd
import pytest
import zarr
from scipy import sparse

from argda_scale import ARGDA, preset, settings
from argda_scale.errors import BudgetError, InputError
from argda_scale.io.readers import Reader
from tests.small_task import fit, small_task

X, Y, TARGET, _ = small_task()
NAMES = list("abcdef")


class Unreadable(Reader):
    """Rows of any number, to show that a refusal comes before any work."""

    def __init__(self, rows, width):
        self.shape, self.dtype = (rows, width), np.dtype(np.float32)

    def read(self, start, stop):
        raise AssertionError("the rows were read")


@pytest.fixture(scope="module")
def model():
    return fit(pd.DataFrame(X, columns=NAMES), Y, pd.DataFrame(TARGET, columns=NAMES))


def changed(array, place, value, dtype=None):
    array = np.array(array, dtype)
    array[place] = value
    return array


@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (np.inf, "infinity"), (-1e200, "too large,")])
@pytest.mark.parametrize("container", [np.asarray, sparse.csc_array, zarr.array])
def test_a_bad_value_is_named_by_row_and_column(container, value, word, model):
    bad, place = container(changed(X, (17, 4), value)), f"{word} in row 17, column 4 .*; drop that row"
    with pytest.raises(InputError, match=f"^X holds .*{place}"):
        fit(bad, Y, TARGET)
    with pytest.raises(InputError, match=f"^X_target holds .*{place}"):
        fit(X, Y, bad)
    with pytest.raises(InputError, match=place):
        model.predict(bad)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (np.ma.array(X, mask=changed(np.zeros(X.shape), (3, 1), 1)), "NaN in row 3, column 1"),
        (changed(X, (3, 1), None, object), "NaN in row 3, column 1"),
        (pd.DataFrame(X, columns=NAMES).assign(c=[[1]] * len(X)), "vectors of length 1, which cannot be combined"),
        (X.astype(str), "not numbers"),
        (X + 1j, "Complex"),
        ([[1, 2], [3]], "not a table of numbers"),
        (X[:, 0], r"shape \(60,\)"),
        (X.reshape(60, 2, 3), r"shape \(60, 2, 3\)"),
        (X[:0], "0 sample"),
        (X[:, :5], "X has 5 features and X_target has 6"),
        ("source.npz", "not an array"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unusable_features(source, words):
    with pytest.raises(InputError, match=words):
        fit(source, Y, TARGET)


def test_rows_that_are_all_the_same():
    with pytest.raises(InputError, match="Every row is the same"):
        fit(np.full((60, 6), 0.1), Y, np.full((60, 6), 0.1))


TEXT = np.array(["a", "b", "c"])[Y]


@pytest.mark.parametrize(
    "labels",
    [
        changed(Y, 41, np.nan, float),
        changed(Y, 41, None, object),
        changed(TEXT, 41, None, object),
        changed(TEXT, 41, pd.NA, object),
        changed(TEXT, 41, np.nan, object).tolist(),
        changed(TEXT, 41, ""),
        changed(TEXT, 41, " ", "T"),
        changed(Y.astype("M8[D]"), 41, "NaT"),
        pd.Series(changed(Y, 41, None, object), dtype="Int64"),
        pd.Series(changed(TEXT, 41, None, object), dtype="string"),
        pd.Categorical(changed(TEXT, 41, None, object)),
        np.ma.array(Y, mask=np.arange(60) == 41),
    ],
)
def test_a_missing_label_is_named_by_row(labels):
    with pytest.raises(InputError, match=r"label of row 41 of X .* is missing"):
        fit(X, labels, TARGET)


def test_a_missing_label_among_both_domains_is_named_by_its_input_row():
    with pytest.raises(InputError, match="label of row 101 "):
        ARGDA().fit(np.r_[TARGET, X], changed(np.r_[Y, Y], 101, np.nan, float), sample_domain=np.repeat([-1, 1], 60))


@pytest.mark.parametrize(
    ("labels", "words"),
    [
        (Y[:-1], "y has 59 values, and X has 60 rows"),
        (np.full(60, "cat"), "only one class, 'cat'"),
        (Y + 0.5, "continuous"),
        (changed(Y, 0, np.inf, float), "infinite"),
        (np.eye(3)[Y], r"shape \(60, 3\)"),
        ([*TEXT[1:], 1], "mix text and numbers"),
        (pd.Series([[label] for label in Y]), "hold lists"),
        (None, "give the source's labels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unusable_labels(labels, words):
    with pytest.raises(InputError, match=words):
        fit(X, labels, TARGET)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"sample_domain": -np.ones(60)}, "no source row"),
        ({"sample_domain": np.ones(59)}, "59 values"),
        ({"sample_domain": Y > 0}, "negative for target rows"),
        ({"sample_domain": changed(Y - 1, 5, np.nan, float)}, "NaN in row 5"),
        ({"sample_domain": Y - 1, "X_target": TARGET}, "use one of them"),
    ],
)
def test_unusable_domains(given, words):
    with pytest.raises(InputError, match=words):
        ARGDA().fit(X, Y, **given)


@pytest.mark.parametrize(
    ("columns", "words"), [("abcdfe", r"\['f', 'e'\] out of order"), ("abcdez", r"lacks \['f'\] and has \['z'\]")]
)
def test_other_column_names_are_named(columns, words, model):
    other = pd.DataFrame(TARGET, columns=list(columns))
    assert model.feature_names_in_.tolist() == NAMES
    with pytest.raises(InputError, match=words):
        fit(pd.DataFrame(X, columns=NAMES), Y, other)
    for method in (model.predict, model.predict_proba, model.transform):
        with pytest.raises(InputError, match=words):
            method(other)


def test_a_refit_forgets_the_column_names():
    model = fit(pd.DataFrame(X, columns=NAMES), Y, TARGET)
    assert not hasattr(model.fit(X, Y, TARGET), "feature_names_in_")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("n_neighbors", settings.MAX_NEIGHBORS + 1),
        ("n_neighbors", 2.5),
        ("n_votes", 0),
        ("max_rank", settings.MAX_RANK + 1),
        ("n_components", settings.MAX_RANK + 1),
        ("n_landmarks", settings.MAX_LANDMARKS + 1),
        ("regularization", 1e-10),
        ("compactness", np.nan),
        ("repulsion", 1),
        ("alpha", 1),
        ("balance", "high"),
        ("class_prior", [1, 1]),
        ("class_prior", [1, -1, 1]),
        ("class_prior", {"cat": 1}),
        ("attention", "no"),
        ("standardize", True),
        ("kernel", "gauss"),
        ("kernel_params", {"sigma": 1}),
        ("kernel_params", {"gamma": np.nan}),
        ("kernel_params", {"gamma": -1}),
        ("neighbors", "faiss"),
        ("memory", "lots"),
        ("n_jobs", 0),
        ("scheduler", "tcp://127.0.0.1:1"),
        ("random_state", -1),
    ],
)
def test_a_bad_setting_is_named_before_any_work(name, value):
    with pytest.raises(InputError, match=f"^{name} .*; (give|use) "):
        fit(Unreadable(60, 6), Y, Unreadable(60, 6), **{name: value})


def test_an_unknown_preset_lists_the_known_ones():
    with pytest.raises(InputError, match="jda, cdda"):
        preset("tca")


@pytest.mark.parametrize(
    ("source", "labels", "target", "limit"),
    [
        ((150_003, 6), np.arange(150_003) // 3, (60, 6), settings.MAX_CLASSES),
        ((10**6, 6), np.arange(10**6), (60, 6), settings.MAX_CLASSES),
        ((60, settings.MAX_FEATURES + 1), Y, (60, 6), settings.MAX_FEATURES),
        ((60, 6), Y, (settings.MAX_ROWS - 59, 6), settings.MAX_ROWS),
        ((2**31, 6), np.broadcast_to(0, 2**31), (60, 6), settings.MAX_ROWS),
    ],
)
def test_a_limit_is_refused_before_any_work(source, labels, target, limit):
    with pytest.raises(InputError, match=f"the limit is {limit:,};"):
        fit(Unreadable(*source), labels, Unreadable(*target))


def test_ids_are_not_taken_for_many_classes():
    with pytest.raises(InputError, match=r"2,001 classes in 4,001 rows.*not ids"):
        fit(Unreadable(4_001, 6), np.arange(4_001) // 2, Unreadable(60, 6))


def test_a_store_that_is_one_huge_chunk_is_refused_before_any_work(tmp_path):
    target = zarr.create_array({}, shape=(10**7, 1_000), chunks=(10**7, 1_000), dtype="f4")
    with pytest.raises(BudgetError, match="needs at least"):
        fit(Unreadable(60, 1_000), Y, target, memory="8GB", work_dir=tmp_path / "work")
    assert not (tmp_path / "work").exists()
