"""A model of format 3 with top-k scores, which every later release must open. Never regenerate these files.

It was fitted with `max_iter=1` on 130 generated classes. expected.npz has some rows and its probabilities of them.
"""

from pathlib import Path

import numpy as np

from argda_scale import load

FOLDER = Path(__file__).parent / "fixtures" / "format-3"


def test_the_model_gives_the_stored_answers():
    model = load(FOLDER / "model.zip")
    with np.load(FOLDER / "expected.npz") as expected:
        np.testing.assert_allclose(model.predict_proba(expected["rows"]), expected["proba"], atol=1e-4)
    assert model.assessment_["baseline"] == "linear discriminant analysis" and model.assessment_["weight"] < 1
