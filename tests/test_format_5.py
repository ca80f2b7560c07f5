"""A model of format 5 with class weights, which every later release must open. Never regenerate these files.

It was fitted on a generated table of 60 rows. predicted.csv is from `argda predict model.zip batch.csv`.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from argda_scale import load

FOLDER = Path(__file__).parent / "fixtures" / "format-5"
BATCH, STORED = (pd.read_csv(FOLDER / name) for name in ("batch.csv", "predicted.csv"))


def test_the_model_gives_the_stored_answers():
    model = load(FOLDER / "model.zip")
    assert model.predict(BATCH).tolist() == STORED["label"].tolist()
    of_label = model.predict_proba(BATCH)[np.arange(len(BATCH)), np.searchsorted(model.classes_, STORED["label"])]
    np.testing.assert_allclose(of_label, STORED["confidence"], atol=2e-3)
    np.testing.assert_allclose(model.novelty(BATCH), STORED["novelty"], atol=2e-3)


@pytest.mark.filterwarnings("ignore::argda_scale.errors.AdaptationWarning")
def test_it_can_be_updated():
    assert np.mean(load(FOLDER / "model.zip").update(BATCH).target_labels_ == STORED["label"]) > 0.9
