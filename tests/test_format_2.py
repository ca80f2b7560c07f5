"""A run whose model has format version 2, which every later release must open. Never regenerate these files.

They come from `argda adapt source.csv target.csv --labels label --domain site --known known.csv --unknown other
--max-iter 2` on generated rows, and predicted.csv from `argda predict model.zarr target.csv`.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr

from argda_scale import load
from argda_scale.cli import main

FOLDER = Path(__file__).parent / "fixtures" / "format-2"


@pytest.fixture(autouse=True)
def in_the_folder(monkeypatch):
    monkeypatch.chdir(FOLDER)


def test_the_model_gives_the_stored_answers(tmp_path):
    assert main(["predict", "model.zarr", "target.csv", "-o", str(tmp_path / "new.csv")]) == 0
    stored = pd.read_csv("predicted.csv")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "new.csv")[stored.columns], stored, atol=2e-3)


@pytest.mark.filterwarnings("ignore:X has gaps")
def test_the_result_is_whole_and_belongs_to_the_model():
    result, model, table = zarr.open_group("result.zarr", mode="r"), load("model.zarr"), pd.read_csv("labels.csv")
    assert result["labels"][:].tolist() == table["label"].tolist()
    assert result["known"][:].tolist() == [0, 1]
    np.testing.assert_allclose(result["novelty"][:], table["novelty"], atol=1e-3)
    target = pd.read_csv("target.csv")
    embedded = model.transform(target.drop(columns="site"), sample_domain=target["site"])
    np.testing.assert_allclose(result["target_embedding"][:], embedded, atol=1e-5)


def test_the_run_can_be_reviewed_and_repeated(tmp_path):
    assert main(["suggest", ".", "-n", "5", "-o", str(tmp_path / "rows.csv")]) == 0
    assert len(pd.read_csv(tmp_path / "rows.csv")) == 5
    assert main(["adapt", "--from", "run.json", "-o", str(tmp_path / "again")]) == 0
    again, stored = (pd.read_csv(folder / "labels.csv")["label"] for folder in (tmp_path / "again", FOLDER))
    assert np.mean(again == stored) >= 0.8  # the method may improve; the record must still run
