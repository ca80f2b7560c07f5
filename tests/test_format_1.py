"""What release 0.1.0 wrote, which every later release must open. Never regenerate these files.

They come from `argda adapt source.csv target.csv --labels label` on generated rows; the second model adds
`--standardize domain --kernel rbf`. expected.json holds each model's answers for the first six target rows.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr

from argda_scale import load
from argda_scale.cli import main

FOLDER = Path(__file__).parent / "fixtures" / "format-1"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
CLASSES = ["ant", "bee", "猫"]


@pytest.fixture(scope="module")
def target():
    return pd.read_csv(FOLDER / "target.csv")


@pytest.mark.parametrize("name", EXPECTED)
def test_a_model_gives_the_stored_answers(name, target):
    model = load(FOLDER / name)
    assert (model.classes_.tolist(), model.feature_names_in_.tolist()) == (CLASSES, list("abcdef"))
    assert (model.max_iter, model.history_[0]["round"]) == (2, 0)
    assert model.predict(target[:6]).tolist() == EXPECTED[name]["predict"]
    for method in ("predict_proba", "transform"):
        np.testing.assert_allclose(getattr(model, method)(target[:6]), EXPECTED[name][method], atol=1e-5)


def test_the_result_is_whole_and_belongs_to_the_model(target):
    result, model = zarr.open_group(FOLDER / "result.zarr", mode="r"), load(FOLDER / "model.zarr")
    table, source = pd.read_csv(FOLDER / "labels.csv"), pd.read_csv(FOLDER / "source.csv").drop(columns="label")
    assert dict(result.attrs) == {"format": "argda-result", "format_version": 1, "classes": CLASSES}
    proba = result["proba"][:]
    assert result["labels"][:].tolist() == table["label"].tolist() == [CLASSES[best] for best in proba.argmax(axis=1)]
    np.testing.assert_allclose(proba.max(axis=1), table["confidence"], atol=1e-4)
    np.testing.assert_allclose(result["target_embedding"][:], model.transform(target), atol=1e-5)
    np.testing.assert_allclose(result["source_embedding"][:], model.transform(source, sample_domain=1), atol=1e-5)


def test_the_command_predicts_with_the_model_and_repeats_the_run(tmp_path, monkeypatch):
    monkeypatch.chdir(FOLDER)
    assert main(["predict", "model.zarr", "target.csv", "-o", str(tmp_path / "new.csv")]) == 0
    assert pd.read_csv(tmp_path / "new.csv")["label"][:6].tolist() == EXPECTED["model.zarr"]["predict"]
    assert pd.read_csv(tmp_path / "new.csv")["novelty"].isna().all()
    assert main(["adapt", "--from", "run.json", "-o", str(tmp_path / "again")]) == 0
    again, stored = (pd.read_csv(folder / "labels.csv")["label"] for folder in (tmp_path / "again", FOLDER))
    assert np.mean(again == stored) >= 0.9  # the method may improve; the record must still run
