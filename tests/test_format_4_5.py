"""Models of formats 4 and 5, which every later release must open. Never regenerate these files.

Each was fitted on a generated table of 60 rows. That of format 4 was audited, and that of format 5 has class weights.
predicted.csv is from `argda predict model.zip batch.csv`.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from argda_scale import load

each_format = pytest.mark.parametrize("version", [4, 5])


def stored_files(version):
    folder = Path(__file__).parent / "fixtures" / f"format-{version}"
    return load(folder / "model.zip"), pd.read_csv(folder / "batch.csv"), pd.read_csv(folder / "predicted.csv")


@each_format
def test_the_model_gives_the_stored_answers(version):
    model, batch, stored = stored_files(version)
    assert model.predict(batch).tolist() == stored["label"].tolist()
    of_label = model.predict_proba(batch)[np.arange(len(batch)), np.searchsorted(model.classes_, stored["label"])]
    np.testing.assert_allclose(of_label, stored["confidence"], atol=2e-3)


def test_format_4_keeps_its_audit():
    model, batch, stored = stored_files(4)
    np.testing.assert_allclose(model.predict_proba(batch).max(axis=1), stored["confidence"], atol=2e-3)
    assert model.threshold(0.9) == pytest.approx(0.966, abs=1e-3)


def test_format_5_gives_the_stored_novelty():
    model, batch, stored = stored_files(5)
    np.testing.assert_allclose(model.novelty(batch), stored["novelty"], atol=2e-3)


@each_format
@pytest.mark.filterwarnings("ignore::argda_scale.errors.AdaptationWarning")
def test_the_model_can_be_updated(version):
    model, batch, stored = stored_files(version)
    assert np.mean(model.update(batch).target_labels_ == stored["label"]) > 0.9
