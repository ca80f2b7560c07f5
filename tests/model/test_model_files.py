"""A model in one zip file, and a model that claims more than it may."""

import json
import shutil
import zipfile

import numpy as np
import pandas as pd
import pytest

from argda_scale import load
from argda_scale.cli import main
from argda_scale.errors import BudgetError, InputError
from argda_scale.model import storage
from tests.small_task import fit, small_task

X, Y, TARGET, _ = small_task()


@pytest.fixture(scope="module")
def model():
    return fit(X, Y, TARGET, max_iter=1)


@pytest.mark.parametrize("name", ["model.zip", "MODEL.ZIP"])
def test_a_zip_is_one_file_that_load_and_predict_open(model, tmp_path, name):
    model.save(tmp_path / "folder")
    (tmp_path / "folder").rename(path := tmp_path / name)  # as earlier releases saved it
    for _ in range(2):
        model.save(path)
    assert [each.is_file() for each in tmp_path.iterdir()] == [True]
    np.testing.assert_array_equal(load(path).predict_proba(TARGET), model.predict_proba(TARGET))
    np.save(tmp_path / "new.npy", TARGET)
    assert main(["predict", str(path), str(tmp_path / "new.npy"), "-o", str(tmp_path / "new.csv")]) == 0
    np.testing.assert_array_equal(pd.read_csv(tmp_path / "new.csv")["label"], model.predict(TARGET))


def test_a_folder_that_the_user_zipped(model, tmp_path):
    model.save(tmp_path / "model.zarr")
    zipped = shutil.make_archive(tmp_path / "sent", "zip", tmp_path, "model.zarr")
    np.testing.assert_array_equal(load(zipped).predict_proba(TARGET), model.predict_proba(TARGET))


@pytest.mark.parametrize("with_model", [False, True])
def test_a_zip_with_a_users_file_is_not_replaced(model, tmp_path, with_model):
    path = tmp_path / "model.zip"
    if with_model:
        model.save(path)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("notes.txt", "mine")
    before = path.read_bytes()
    with pytest.raises(InputError, match="is not part of a saved model"):
        model.save(path)
    assert path.read_bytes() == before


def test_a_damaged_zip(model, tmp_path):
    model.save(path := tmp_path / "model.zip")
    whole = path.read_bytes()
    at = whole.index(model._model.kept_rows.tobytes())
    for damaged in (b"", whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
        path.write_bytes(damaged)
        with pytest.raises(InputError, match="damaged"):
            load(path)


def claim(path, change):
    metadata = json.loads((path / "zarr.json").read_text())
    change(metadata)
    (path / "zarr.json").write_text(json.dumps(metadata))


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("kept_rows", lambda it: it.update(shape=[10**7, it["shape"][1]]), "10,000,000 rows, and the limit is 55,000"),
        ("kept_scores", lambda it: it.update(shape=[9, 10**7]), "10,000,000 columns, and the limit is 50,000"),
        ("basis", lambda it: it.update(shape=[10**6, 6]), "basis claims 1,000,000 rows, and the limit is 6"),
        (".", lambda it: it["attributes"].update(n_neighbors=10**4), "10,000 neighbours, and the limit is 256"),
    ],
)
def test_a_claim_past_a_limit_is_refused_unread(model, tmp_path, monkeypatch, name, change, message):
    model.save(tmp_path / "model")
    claim(tmp_path / "model" / name, change)
    monkeypatch.delattr(storage, "_read_array")
    with pytest.raises(InputError, match=message):
        load(tmp_path / "model")


def test_a_claim_past_the_memory_is_refused(model, tmp_path, capsys):
    model.save(path := tmp_path / "model")
    claim(path / "mean", lambda it: it["chunk_grid"]["configuration"].update(chunk_shape=[10**13]))
    with pytest.raises(BudgetError, match="Loading the model needs"):
        load(path)
    np.save(tmp_path / "new.npy", TARGET)
    assert main(["predict", str(path), str(tmp_path / "new.npy"), "-o", str(tmp_path / "a.csv"), "--memory", "9GB"])
    assert "needs --memory" in " ".join(capsys.readouterr().err.split())
