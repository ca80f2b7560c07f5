"""`ARGDA.save` and `load`."""

import datetime
import errno
import json
import shutil
import subprocess
import sys
from dataclasses import asdict, fields, is_dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression

from argda_scale import ARGDA, load
from argda_scale.errors import InputError
from argda_scale.execution import samples
from argda_scale.model import drift, exemplars, retention, storage
from argda_scale.panel import outlier_fit as fitting
from argda_scale.preprocessing.features import Projection
from tests.small_task import fit, fit_despite_doubts, small_task

X, Y, TARGET, _ = small_task()


@pytest.fixture(scope="module")
def model():
    return fit(X, Y, TARGET)


@pytest.fixture(scope="module")
def original(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "model.zarr"
    model.save(path)
    return path


@pytest.fixture
def saved(original, tmp_path):
    """A saved model that the test may damage."""
    return shutil.copytree(original, tmp_path / "model.zarr")


def reloaded(model, folder):
    model.save(folder / "model.zarr")
    return load(folder / "model.zarr")


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def wide(rows):
    return sparse.hstack([sparse.csr_array(rows), sparse.csr_array((len(rows), 3_000))], format="csr")


@pytest.mark.parametrize("container", [np.asarray, wide])
@pytest.mark.parametrize(
    "settings", [{}, {"standardize": "domain", "normalize": False}, {"kernel": "rbf", "n_landmarks": 40}]
)
def test_a_loaded_model_gives_the_same_answers(settings, container, tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "_CHUNK_VALUES", 2_000)
    model = fit(container(X), Y, container(TARGET), **settings)
    loaded, rows = reloaded(model, tmp_path), container(TARGET + 0.1)
    for method in ("transform", "predict_proba", "predict"):
        for domain in (1, -1):
            expected, found = (getattr(each, method)(rows, sample_domain=domain) for each in (model, loaded))
            np.testing.assert_array_equal(found, expected, strict=True)
    assert loaded.get_params() == model.get_params()


def test_all_but_the_per_row_results_are_kept(model, original):
    loaded = load(original)
    of_the_target = {"_digest", "_reviewable", "_target_index", "target_labels_", "target_novelty_", "target_proba_"}
    assert set(vars(model)) - set(vars(loaded)) == of_the_target | {"baseline_labels_"}
    for name in ("history_", "n_iter_", "n_features_in_", "variance_kept_"):
        assert getattr(loaded, name) == getattr(model, name)
    for field in fields(model._model):
        if field.name != "projection":
            parts = (getattr(each._model, field.name) for each in (loaded, model))
            np.testing.assert_equal(*(asdict(part) if is_dataclass(part) else part for part in parts))


def test_a_new_process_needs_no_scratch(tmp_path):
    model = fit(X, Y, TARGET, work_dir=tmp_path / "work")
    model.save(tmp_path / "first.zarr")
    (tmp_path / "first.zarr").rename(tmp_path / "moved.zarr")
    shutil.rmtree(tmp_path / "work", ignore_errors=True)
    np.save(tmp_path / "rows.npy", TARGET)
    script = "np.save('proba.npy', load('moved.zarr').predict_proba(np.load('rows.npy')))"
    imports = "import numpy as np; from argda_scale import load; "
    subprocess.run([sys.executable, "-W", "error", "-c", imports + script], cwd=tmp_path, check=True)
    np.testing.assert_array_equal(np.load(tmp_path / "proba.npy"), model.predict_proba(TARGET))


@pytest.mark.parametrize(
    "classes",
    [
        np.array([-1, 7, 42], np.int8),
        np.array([0, 2**53 + 1, 2**64 - 1], np.uint64),
        np.array([1, 2, 3], np.float32),
        np.array([False, True, True]),
        np.array(["<b>", "猫", "1"]),
        np.array(["a", "b\n", "\udcff"], object),
        np.array(["a", "b", "é"], "T"),
        np.array([b"a", b"b", b"\xff"]),
        np.array([b"a", b"b", b"\xff"], object),
        np.array(["2020-01-01", "2021-01-01", "2022-01-01"], "M8[D]"),
    ],
    ids=lambda classes: str(classes.dtype),
)
def test_labels_keep_their_values_and_type(classes, tmp_path):
    model = fit(X, classes[Y], TARGET, max_iter=0)
    np.testing.assert_array_equal(reloaded(model, tmp_path).predict(X), model.predict(X), strict=True)


def test_labels_that_would_need_a_pickle_are_refused(tmp_path):
    model = fit(X, [datetime.date(2020, 1, day + 1) for day in Y], TARGET, max_iter=0)
    with pytest.raises(InputError, match="type date cannot be saved"):
        model.save(tmp_path / "model.zarr")
    assert contents(tmp_path) == {}


def test_column_names_are_kept_and_checked(tmp_path):
    names = ["a", "b c", "é", "猫", "<b>", "1"]
    source, target = pd.DataFrame(X, columns=names), pd.DataFrame(TARGET, columns=names)
    loaded = reloaded(fit(source, Y, target), tmp_path)
    np.testing.assert_array_equal(loaded.feature_names_in_, np.array(names, object), strict=True)
    with pytest.raises(InputError, match=r"\['b c', 'a'\] out of order"):
        loaded.predict(target[["b c", "a", *names[2:]]])


def test_the_methods_settings_are_kept_and_the_machines_are_not(tmp_path):
    prior, resources = {9: 2, 7: 1, 8: 1}, {"n_jobs": 1, "work_dir": tmp_path, "callback": lambda *_: None}
    model = fit(X, Y + 7, TARGET, n_neighbors=np.int64(5), class_prior=prior, **resources)
    expected = ARGDA(n_neighbors=5, class_prior=[1, 1, 2])
    assert reloaded(model, tmp_path).get_params() == expected.get_params()


def test_a_base_classifier_is_recorded_by_name(tmp_path):
    model = fit(X, Y, TARGET, base_estimator=LogisticRegression(tol=0.01))
    loaded = reloaded(model, tmp_path)
    assert loaded.base_estimator == "LogisticRegression(tol=0.01)"
    np.testing.assert_array_equal(loaded.predict_proba(TARGET), model.predict_proba(TARGET))


def test_the_size_does_not_grow_with_the_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "_TARGET_ROWS", 90)
    monkeypatch.setattr(storage, "_SOURCE_ROWS", 90)
    monkeypatch.setattr(fitting, "SAMPLE_ROWS", 90)
    monkeypatch.setattr(samples, "SAMPLE_ROWS", 90)
    monkeypatch.setattr(exemplars, "most_exemplars", lambda *_: (90, 90))
    monkeypatch.setattr(retention, "REFERENCE_ROWS", 90)
    monkeypatch.setattr("argda_scale.panel.members._HELD_OUT", 45)
    monkeypatch.setattr(drift, "_COLUMN_ROWS", 90)
    sizes = []
    for rows in (1_000, 5_000):
        fit_despite_doubts(*small_task(rows, rows)[:3], max_iter=0).save(tmp_path / str(rows))
        sizes.append({name: array.nbytes for name, array in zarr.open_group(tmp_path / str(rows)).arrays()})
    # The shape of a tree and the rounding of each class's quota of exemplars follow the data. All else is fixed.
    assert {name for name in sizes[1] if sizes[1][name] != sizes[0][name]} <= {
        name for name in sizes[0] if name.startswith(("member", "exemplar_"))
    }
    assert sum(sizes[1].values()) < 1.05 * sum(sizes[0].values())


def test_a_newer_version_is_refused_by_name(saved):
    zarr.open_group(saved).attrs.update(format_version=storage.VERSION + 1, argda_version="9.1")
    with pytest.raises(InputError, match=rf"version {storage.VERSION + 1}, from argda-scale 9\.1.*upgrade"):
        load(saved)


@pytest.mark.parametrize("damage", ["delete", "cut"])
def test_damage_to_any_file_is_an_error(saved, damage):
    files = [path for path in saved.rglob("*") if path.is_file()]
    assert len(files) > 10
    for path in files:
        whole = path.read_bytes()
        path.unlink() if damage == "delete" else path.write_bytes(whole[: len(whole) // 2])
        with pytest.raises(InputError, match="damaged"):
            load(saved)
        path.write_bytes(whole)


def test_a_flipped_bit_is_an_error(saved):
    chunk = saved / "kept_scores" / "c.0.0"
    chunk.write_bytes(bytes([chunk.read_bytes()[0] ^ 1]) + chunk.read_bytes()[1:])
    with pytest.raises(InputError, match="a chunk of kept_scores is missing or changed"):
        load(saved)


def test_a_lost_attribute_is_an_error(saved):
    metadata = json.loads((saved / "zarr.json").read_text())
    del metadata["attributes"]["bandwidth"]
    (saved / "zarr.json").write_text(json.dumps(metadata))
    with pytest.raises(InputError, match="lacks 'bandwidth'"):
        load(saved)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("mistyped.zarr", "does not exist"),
        (".", r"give .*model\.zarr"),
        ("model.zarr/basis", "not a saved model"),
        ("model.zarr/zarr.json", "not a saved model"),
    ],
)
def test_a_wrong_path_is_named_and_nothing_is_created(saved, tmp_path, name, words):
    before = contents(tmp_path)
    with pytest.raises(InputError, match=words):
        load(tmp_path / name)
    assert contents(tmp_path) == before


def test_saving_replaces_an_earlier_model_or_an_empty_folder(saved, tmp_path):
    (tmp_path / "empty").mkdir()
    model = fit(X, Y + 5, TARGET, max_iter=0)
    for path in (saved, tmp_path / "empty", tmp_path / "new" / "deep"):
        model.save(path)
        assert load(path).classes_.tolist() == [5, 6, 7]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["empty", "model.zarr", "new"]


@pytest.mark.parametrize(
    ("theirs", "path"),
    [
        ("notes.txt", "notes.txt"),
        ("notes.txt", "."),
        ("model.zarr/notes.txt", "model.zarr"),
        ("model.zarr/basis/notes.txt", "model.zarr"),
    ],
)
def test_saving_never_deletes_a_users_file(model, saved, tmp_path, theirs, path):
    (tmp_path / theirs).write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(InputError, match="is not part of a saved model"):
        model.save(tmp_path / path)
    assert contents(tmp_path) == before


def test_saving_never_replaces_a_users_zarr_group(model, tmp_path):
    zarr.create_group(tmp_path / "data.zarr", attributes={"owner": "me"})
    with pytest.raises(InputError, match="is not part of a saved model"):
        model.save(tmp_path / "data.zarr")


@pytest.mark.parametrize("step", ["writing", "swapping"])
@pytest.mark.parametrize("name", ["model.zarr", "model.zip"])
def test_a_failed_save_leaves_the_old_model_whole(model, name, tmp_path, monkeypatch, step):
    def full_disk(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    model.save(saved := tmp_path / name)
    before = contents(tmp_path)
    if step == "writing":
        monkeypatch.setattr(zarr.Array, "__setitem__", full_disk)
    else:
        monkeypatch.setattr(Path, "replace", full_disk)
    with pytest.raises(OSError, match="No space"):
        model.save(saved)
    assert contents(tmp_path) == before


def test_an_unfitted_model_cannot_be_saved(tmp_path):
    with pytest.raises(NotFittedError):
        ARGDA().save(tmp_path / "model.zarr")


def test_sparse_landmarks_outside_their_columns_are_refused():
    arrays = fit(wide(X), Y, wide(TARGET), kernel="rbf", n_landmarks=40, max_iter=0)._model.projection.to_arrays()
    with pytest.raises(ValueError, match="ind"):
        Projection.from_arrays(arrays | {"landmark_indices": arrays["landmark_indices"] + 10**6})
