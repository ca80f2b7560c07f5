import tracemalloc

import numpy as np
import pytest
import zarr

from argda_scale import ARGDA, load
from argda_scale.errors import InputError
from tests.drifting import ring

pytestmark = pytest.mark.filterwarnings("ignore::argda_scale.errors.AdaptationWarning")


@pytest.fixture(scope="module")
def model():
    """Its target is not its source."""
    return ARGDA().fit(*ring(seed=1), ring(20, rows=1_000)[0])


def like_the_target(rows, seed=2, **options):
    rows_of, _ = ring(20, 4 * rows, seed, **options)
    return np.random.default_rng(seed).permutation(rows_of)[:rows]


@pytest.mark.parametrize(("rows", "batches"), [(20, 100), (200, 100), (50_000, 1)])
def test_batches_of_the_fitted_target_seldom_raise_the_alarm(model, rows, batches):
    assert np.mean([model.drift(like_the_target(rows, seed))["drifted"] for seed in range(2, 2 + batches)]) < 0.05


def test_a_trifle_raises_none_however_many_rows_show_it(model):
    assert not model.drift(like_the_target(50_000) + 0.05)["drifted"]


@pytest.mark.parametrize(
    ("batch", "cause"),
    [
        (ring(45, 200)[0], "features have moved"),
        (like_the_target(200) + 2 * np.eye(12)[7], "features have moved"),
        (like_the_target(200) * np.repeat([1, 2], [2, 10]), "far from every class"),
        (like_the_target(200, classes=[0, 0, 0, 1, 2, 3]), "class priors have changed, that of 0 from about 2"),
    ],
    ids=["turned", "shifted", "noisier", "priors"],
)
def test_the_alarm_names_its_cause_and_the_command(model, batch, cause):
    found = model.drift(batch)
    assert found["drifted"] is True
    assert found["score"] > 1
    assert cause in found["reason"]
    assert ("priors" in cause) != ("features" in found["reason"])
    assert "argda update" in found["reason"]


def test_the_score_grows_with_the_drift_and_an_update_resets_it(model, tmp_path):
    scores = [model.drift(ring(degrees, 1_000, seed=2)[0])["score"] for degrees in (20, 30, 40, 50)]
    assert scores == sorted(scores)
    model.update(ring(45, 1_000)[0]).save(tmp_path / "model.zip")
    later = load(tmp_path / "model.zip")
    assert not later.drift(ring(45, seed=2)[0])["drifted"]
    assert later.drift(like_the_target(400))["drifted"]


def test_a_few_outlying_rows_raise_none_and_one_row_is_not_judged(model):
    batch = like_the_target(200)
    batch[:3] = 1e12
    assert not model.drift(batch)["drifted"]
    assert model.drift(batch[:1]) == {
        "drifted": None,
        "score": 0,
        "reason": "Drift cannot be judged from 1 row.",
        "columns": [],
    }
    batch[150, 1] = np.nan
    with pytest.raises(InputError, match="NaN in row 150"):
        model.drift(batch)


def test_it_streams(model, tmp_path):
    batch = np.tile(like_the_target(1_000).astype(np.float32), (2_000, 1))
    stored = zarr.create_array(tmp_path / "batch.zarr", data=batch, chunks=(50_000, 12), compressors=None)
    tracemalloc.start()
    found, peak = model.drift(stored), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < batch.nbytes / 2
    assert found == model.drift(batch)
