"""Rows of no known class: their novelty, the label `unknown`, and the warning without it."""

import warnings
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from argda_scale import ARGDA, load
from argda_scale.errors import AdaptationWarning, InputError
from argda_scale.panel import outlier_fit as fitting
from argda_scale.panel.outlier_score import answer_labels
from bench.families import families
from tests.blobs import CENTRES, COLUMNS, blobs, even

pytestmark = pytest.mark.filterwarnings("ignore:.*(class priors|Class balancing)")
NAMES = np.array(["ant", "bee", "cat", "dog", "eel", "fox"])
RNG = np.random.default_rng(0)
CODES, TRUTH = even(360) % 5, even(480)
X, Y, TARGET, NEW = blobs(CODES, RNG), NAMES[CODES], blobs(TRUTH, RNG, 0.27), TRUTH == 5
FAR, ELSEWHERE = 20 * np.linalg.qr(np.c_[CENTRES.T, RNG.standard_normal((COLUMNS, 2))])[0][:, -2:].T


@pytest.fixture(scope="module")
def rejecting():
    return ARGDA(unknown="something else").fit(X, Y, TARGET)


def test_a_new_class_is_novel_and_warned_of_but_gets_a_class():
    with pytest.warns(AdaptationWarning, match="unlike every source class"):
        model = ARGDA().fit(X, Y, TARGET)
    assert roc_auc_score(NEW, model.target_novelty_) > 0.97
    assert 0 <= model.target_novelty_.min() < model.target_novelty_.max() <= 1
    assert set(model.target_labels_) == set(model.predict(TARGET)) == set(Y)


def test_unknown_labels_a_new_class(rejecting):
    labels = rejecting.target_labels_
    np.testing.assert_array_equal(labels == "something else", rejecting.target_novelty_ > 0.5)
    assert np.mean(labels[NEW] == "something else") > 0.85
    assert np.mean(labels[~NEW] == NAMES[TRUTH[~NEW]]) > 0.95
    assert rejecting.classes_.tolist() == NAMES[:5].tolist()
    assert rejecting.score(TARGET, NAMES[TRUTH]) > 0.93


def test_a_saved_model_calls_the_same_rows_unknown_in_any_batch(rejecting, tmp_path):
    rejecting.save(tmp_path / "model")
    model = load(tmp_path / "model")
    said = model.predict(TARGET)
    np.testing.assert_array_equal(said == "something else", rejecting.target_labels_ == "something else")
    assert [model.predict(row[None])[0] for row in TARGET[:12]] == said[:12].tolist()


@pytest.mark.parametrize("normalize", [True, False])
def test_a_far_cluster_is_unknown(normalize):
    target = np.r_[TARGET[~NEW], np.random.default_rng(1).standard_normal((100, COLUMNS)) + FAR]
    taken = ARGDA(unknown="other", normalize=normalize).fit(X, Y, target).target_labels_ == "other"
    assert taken[-100:].mean() > 0.95 > 0.03 > taken[:-100].mean()


def test_far_rows_are_unknown_though_scaled_to_unit_length():
    far = 5 * np.random.default_rng(1).standard_normal((40, COLUMNS))
    model = ARGDA(unknown="other", normalize=True).fit(X, Y, np.r_[TARGET[~NEW], far], known={439: "ant"})
    assert model.target_labels_[-40:].tolist() == ["other"] * 39 + ["ant"]
    assert model.predict([-far[0], np.zeros(COLUMNS)]).tolist() == ["other"] * 2


def test_rows_rejected_do_not_shape_the_embedding():
    def distances(shift, **settings):
        far = np.random.default_rng(1).standard_normal((150, COLUMNS)) + shift
        target = np.r_[TARGET[~NEW], far]
        model = ARGDA(normalize=False, feel=False, class_prior=None, **settings)  # both fits use the same priors
        embedded = model.fit(X, Y, target).transform(TARGET[:60])
        return np.linalg.norm(embedded - embedded[:, None], axis=2)

    def change(**settings):
        return np.abs(distances(FAR, **settings) - distances(ELSEWHERE, **settings)).mean()

    with pytest.warns(AdaptationWarning, match="unlike every"):
        assert change(unknown="other") < change() / 3  # they still count in the total variance


@pytest.mark.parametrize(
    "rows",
    [
        np.flatnonzero(~NEW),
        np.r_[np.flatnonzero(TRUTH == 0), np.flatnonzero(~NEW)[:25]],
        np.r_[np.flatnonzero(~NEW), np.zeros(300, int)],
        np.flatnonzero(~NEW)[:7],
        np.arange(1),
    ],
    ids=["even", "one class dominates", "copies of a row", "few", "one"],
)
@pytest.mark.filterwarnings("ignore:Every target row")
def test_with_no_new_class_few_rows_are_unknown(rows):
    assert np.mean(ARGDA(unknown="other").fit(X, Y, TARGET[rows]).target_labels_ == "other") < 0.03


def test_rows_outside_the_sample_are_judged_too(monkeypatch):
    monkeypatch.setattr(fitting, "SAMPLE_ROWS", 200)
    model = ARGDA(unknown="other", normalize=False).fit(X, Y, np.r_[TARGET, [FAR]])
    assert roc_auc_score(NEW, model.target_novelty_[:-1]) > 0.95
    assert [model.target_labels_[-1], *model.predict([-FAR, 1e20 * FAR])] == ["other"] * 3


def test_a_known_row_keeps_its_label_and_may_be_called_unknown():
    assert ARGDA(unknown="other").fit(X, Y, TARGET, known={5: "ant"}).target_labels_[5] == "ant"
    model = ARGDA(unknown="other").fit(X, Y, TARGET, known={5: "other", 11: "other"})
    assert np.mean((model.target_labels_ == "other") == NEW) > 0.93


def test_an_interrupted_fit_resumes_with_the_same_rows_aside(tmp_path):
    def stop(record, _):
        if record["round"] == 1:
            raise KeyboardInterrupt

    settings = {"unknown": "other", "tol": 0, "max_iter": 2}
    with pytest.raises(KeyboardInterrupt):
        ARGDA(work_dir=tmp_path, callback=stop, **settings).fit(X, Y, TARGET)
    resumed = ARGDA(work_dir=tmp_path, n_jobs=1, **settings).fit(X, Y, TARGET)
    np.testing.assert_array_equal(resumed.target_novelty_, ARGDA(**settings).fit(X, Y, TARGET).target_novelty_)


def test_integer_classes_stay_integers_beside_a_text_label():
    model = ARGDA(unknown="other", max_iter=1).fit(X, CODES, TARGET)
    assert set(model.target_labels_) == set(model.predict(TARGET)) == {0, 1, 2, 3, 4, "other"}
    rows = model.audit(100)
    with pytest.warns(AdaptationWarning, match="no class"):
        assert model.estimate_accuracy(dict(zip(rows, TRUTH[rows], strict=True))).estimate > 0.85


@pytest.mark.parametrize(
    ("classes", "unknown", "kind"),
    [
        (np.array([0, 1], np.uint8), -1, "i"),
        (np.array([0, 2**63 + 1], np.uint64), -1, "O"),
        (np.array([False, True]), -1, "O"),
        (np.array(["a", "b"]), "longer", "U"),
        (np.array(["a", "b"]), -1, "O"),
        (np.array([b"a", b"b"]), "other", "O"),
    ],
)
def test_no_label_is_changed_to_make_room_for_unknown(classes, unknown, kind):
    labels = answer_labels(classes, unknown)
    assert (labels.tolist(), labels.dtype.kind) == ([*classes.tolist(), unknown], kind)


@pytest.mark.parametrize(("y", "unknown"), [(Y, "cat"), (CODES, 2), (CODES, "2"), (Y, ""), (Y, np.nan), (Y, True)])
def test_an_unusable_label_is_refused_before_any_row_is_read(y, unknown):
    with pytest.raises(InputError, match="unknown is"):
        ARGDA(unknown=unknown).fit(X * np.nan, y, TARGET)


def test_a_model_of_format_1_says_that_it_has_no_novelty():
    model = load(Path(__file__).parents[1] / "fixtures/format-1/model.zarr").set_params(unknown="other")
    with warnings.catch_warnings(action="ignore"), pytest.raises(InputError, match="had no novelty"):
        model.predict(np.ones((1, model.n_features_in_)))


@pytest.mark.filterwarnings("error:.*unlike every source class")
@pytest.mark.filterwarnings("ignore::argda_scale.errors.DoubtWarning")
def test_digits_that_a_noisy_background_scatters_are_not_a_new_class(data_dir):
    X, y, target, _ = dict(families(data_dir, ["lenet"]))["lenet"][0]
    assert np.mean(ARGDA(max_iter=0).fit(X, y, target).target_novelty_ > 0.5) < 0.05
