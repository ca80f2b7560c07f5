"""A large job, whose rounds run on a sample first."""

import numpy as np
import pytest

from argda_scale import ARGDA, preset
from argda_scale.panel import pilot
from argda_scale.synthetic import Generator

pytestmark = pytest.mark.filterwarnings("ignore::argda_scale.errors.AdaptationWarning")
GENERATOR = Generator(16, 4)
(X, Y), (TARGET, TRUTH) = (GENERATOR.rows(side, 0, 1_000) for side in ("source", "target"))


@pytest.fixture(autouse=True)
def small_sample(warm_start_on):
    warm_start_on(300)


def fit(model=None, known=None, **settings):
    return (model or ARGDA(neighbors="cells", **settings)).fit(X, Y, TARGET, known=known)


def warm_rounds(model):
    return model._saved.decisions["rehearsed"]


def test_all_rows_start_where_the_sample_ended(warm_start_on):
    right = []
    model = fit(callback=lambda _, labels: right.append(np.mean(labels == TRUTH)))
    assert warm_rounds(model) > 1 and len(right) == len(model.history_)
    warm_start_on(10_000)
    unaided = []
    assert not warm_rounds(fit(callback=lambda _, labels: unaided.append(np.mean(labels == TRUTH))))
    assert right[0] > unaided[0] and right[-1] > unaided[-1] - 0.03


def test_explicit_settings_keep_their_meaning():
    assert not warm_rounds(fit(max_iter=0)) and not warm_rounds(fit(preset("arg-da", max_iter=1)))
    without = fit(max_iter=2, tol=0)
    assert len(without.history_) == warm_rounds(without) == 3
    np.testing.assert_array_equal(fit(max_iter=2, tol=0, feel=False).target_proba_, without.target_proba_)
    assert np.abs(fit(max_iter=2, tol=0, feel=True).target_proba_ - without.target_proba_).max() > 1e-3


@pytest.mark.parametrize("stopped_in", [0, 1])
def test_a_stopped_fit_resumes_to_the_same_labels_without_a_second_warm_start(stopped_in, tmp_path, monkeypatch):
    settings = {"max_iter": 2, "tol": 0, "feel": True}
    whole = fit(**settings)

    def stop(record, _):
        if record["round"] == stopped_in:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit(work_dir=tmp_path, callback=stop, **settings)
    monkeypatch.delattr(pilot, "_in_ram")
    np.testing.assert_array_equal(fit(work_dir=tmp_path, **settings).target_proba_, whole.target_proba_)


def test_the_labels_are_the_same_spilled_and_on_one_thread(spill_everything):
    whole = fit(n_jobs=2)
    spill_everything()
    np.testing.assert_array_equal(fit(n_jobs=1).target_proba_, whole.target_proba_)


def test_the_sample_has_the_known_rows_and_the_domains():
    source = Y < 3
    known = {int(row): int(TRUTH[row]) for label in range(4) for row in np.flatnonzero(label == TRUTH)[:10]}
    domains = np.r_[1 + np.arange(source.sum()) % 2, -1 - np.arange(len(TARGET)) % 3]
    rows, labels = np.vstack([X[source], TARGET]), np.r_[Y[source], np.full(len(TARGET), -1)]
    model = ARGDA(unknown=9).fit(rows, labels, sample_domain=domains, known=known)
    assert warm_rounds(model)
    assert model.target_labels_[list(known)].tolist() == list(known.values())
    assert np.mean(model.target_labels_[TRUTH == 3] == 3) > 0.5
