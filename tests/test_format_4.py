"""An audited model of format 4, which every later release must open. Never regenerate these files.

It was fitted on a generated table of 60 rows. predicted.csv is from `argda predict model.zip batch.csv`.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from argda_scale import load

FOLDER = Path(__file__).parent / "fixtures" / "format-4"
BATCH, STORED = (pd.read_csv(FOLDER / name) for name in ("batch.csv", "predicted.csv"))


def test_the_model_gives_the_stored_answers_and_keeps_its_audit():
    model = load(FOLDER / "model.zip")
    assert model.predict(BATCH).tolist() == STORED["label"].tolist()
    np.testing.assert_allclose(model.predict_proba(BATCH).max(axis=1), STORED["confidence"], atol=2e-3)
    assert model.threshold(0.9) == pytest.approx(0.966, abs=1e-3)


@pytest.mark.filterwarnings("ignore::argda_scale.errors.AdaptationWarning")
def test_it_can_be_updated():
    assert np.mean(load(FOLDER / "model.zip").update(BATCH).target_labels_ == STORED["label"]) > 0.9
