import tracemalloc

import numpy as np
import pandas as pd
import pytest
import zarr
from scipy import sparse

from argda_scale import ARGDA, load
from argda_scale.errors import InputError
from tests.blobs import blobs, even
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


def test_after_a_tiny_fitted_target_it_is_not_judged_until_an_update():
    model = ARGDA().fit(*ring(seed=1), ring(rows=12)[0])
    assert model.drift(ring(45)[0])["drifted"] is None
    later = model.update(ring(seed=2)[0])
    assert [later.drift(ring(degrees)[0])["drifted"] for degrees in (0, 30)] == [False, True]


def with_rare(share, rows, seed, separation):
    """Blobs whose class 5 has this share, and lies `separation` times as far from class 0 as usual."""
    rng = np.random.default_rng(seed)
    labels = np.where(rng.random(rows) < share, 5, even(rows) % 5)
    rare, near = blobs(labels, np.random.default_rng(seed)), blobs(labels % 5, np.random.default_rng(seed))
    return separation * rare + (1 - separation) * near, labels


@pytest.mark.parametrize(
    ("before", "after", "separation"), [(0.01, 0.05, 1), (0.05, 0.01, 1), (0, 0.02, 1), (0.02, 0.15, 0.4)]
)
def test_the_alarm_names_a_rare_class_whose_prior_has_changed(before, after, separation):
    model = ARGDA().fit(*with_rare(0.03, 2_000, 0, separation), with_rare(before, 4_000, 1, separation)[0])
    found = model.drift(with_rare(after, 60_000, 2, separation)[0])
    assert (found["drifted"], "that of 5 from about" in found["reason"]) == (True, True), found
    assert not any(model.drift(with_rare(before, rows, 3, separation)[0])["drifted"] for rows in (30, 300, 60_000))


def test_rare_rain_that_becomes_common_raises_the_alarm(data_dir):
    def thinned(name, rows):
        with np.load(data_dir / "large" / f"{name}.npz") as arrays:
            order = np.random.default_rng(0).permutation(len(arrays["y"]))[rows]
            frame, rain = pd.DataFrame(arrays["X"][order]).add_prefix("x"), arrays["y"][order] == 1
        kept = ~rain | (np.cumsum(rain) < 0.02 * np.sum(~rain))
        return frame[kept], np.where(rain, "rain", "dry")[kept], frame

    model = ARGDA().fit(*thinned("rain_south", slice(8_000))[:2], thinned("rain_east", slice(8_000))[0])
    rare, _, whole = thinned("rain_east", slice(8_000, None))
    assert model.drift(rare)["drifted"] is False
    assert "that of 'rain' from about" in model.drift(whole)["reason"]


@pytest.mark.parametrize("container", [np.asarray, lambda rows: sparse.csr_array(np.pad(rows, ((0, 0), (0, 3_000))))])
def test_the_columns_that_moved_are_numbered_in_order(container):
    model, batch = ARGDA().fit(container(ring(seed=1)[0]), ring()[1], container(ring()[0])), ring(seed=2)[0]
    assert model.drift(container(batch))["columns"] == []
    batch[:, 7] += 3
    batch[:, 4] *= 2
    found = model.drift(container(batch))
    assert (found["columns"], "moved most are 7, 4." in found["reason"]) == ([7, 4], True)


def test_a_column_that_has_gone_empty_or_has_new_levels_is_named(tmp_path):
    def table(seed):
        frame = pd.DataFrame(ring(seed=seed)[0]).add_prefix("x")
        return frame.assign(x5=frame.x5.mask(frame.x6 > 0.5), soil=np.where(frame.x3 > 0, "wet", "dry"))

    ARGDA().fit(table(1), ring()[1], table(0)).save(tmp_path / "model.zip")
    model, batch = load(tmp_path / "model.zip"), table(2)
    assert (model.drift(batch)["drifted"], model.drift(batch)["columns"]) == (False, [])
    for changes, drifted, words in [
        ({"x9": np.nan}, True, "'x9' is empty in 100%"),
        ({"soil": batch.soil.mask(batch.index % 2 == 0, "clay")}, True, "'soil' has new levels in 50%"),
        ({"soil": batch.soil.mask(batch.index % 10 == 0, "clay")}, False, ""),
        ({"x2": batch.x2 + 3}, True, "features have moved"),
    ]:
        found = model.drift(batch.assign(**changes))
        assert (found["drifted"], found["columns"]) == (drifted, list(changes))
        assert words in found["reason"]
