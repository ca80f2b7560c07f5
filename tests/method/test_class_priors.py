"""Targets that lack some of the source's classes, and who decides on their shares."""

import numpy as np
import pytest

from argda_scale.errors import AdaptationWarning
from argda_scale.panel import pilot
from tests import oracle
from tests.blobs import blobs, even
from tests.small_task import UNGUARDED, fit, fit_despite_doubts, small_task

X, Y, EVEN, TRUTH = small_task(240, 240, n_features=10, n_classes=6, noise=1.5)
PARTIAL, PARTIAL_TRUTH = EVEN[TRUTH < 3], TRUTH[TRUTH < 3]


def test_an_even_target_stays_balanced():
    history = fit(X, Y, EVEN, **UNGUARDED).history_
    assert history[0]["strain"] is not None  # the priors were checked
    assert {record["balance"] for record in history} == {0.8}


def test_absent_classes_switch_balance_off_with_a_warning():
    with pytest.warns(AdaptationWarning, match="balancing was switched off.*class_prior"):
        model = fit(X, Y, PARTIAL, **UNGUARDED)
    np.testing.assert_array_equal(model.target_proba_, fit(X, Y, PARTIAL, balance=0, **UNGUARDED).target_proba_)
    np.testing.assert_array_equal(model.target_labels_, oracle.adapt(X, Y, PARTIAL)[-1].labels)
    forced = fit_despite_doubts(X, Y, PARTIAL, class_prior=[1] * 6, safeguard=False)
    assert np.mean(model.target_labels_ == PARTIAL_TRUTH) > np.mean(forced.target_labels_ == PARTIAL_TRUTH) + 0.05


@pytest.mark.parametrize("rows", [3_000, 600, 20], ids=["whole", "sampled", "too thin to try"])
def test_auto_keeps_the_sources_priors_only_where_they_suit(rows, monkeypatch):
    monkeypatch.setattr(pilot, "pilot_size", lambda _: rows)
    rng = np.random.default_rng(0)
    source, targets = blobs(even(900), rng), [blobs(even(900) % classes, rng, 0.27) for classes in (6, 3)]
    assert [fit(source, even(900), target).assessment_["shares"] for target in targets] == ["source", "estimated"]


def test_a_given_prior_is_never_overruled():
    model = fit(X, Y, PARTIAL, class_prior={0: 1, 1: 1, 2: 1})
    assert {(record["balance"], record["strain"]) for record in model.history_} == {(0.8, None)}
    assert not model.target_proba_[:, 3:].any()
    assert not model.predict_proba(X)[:, 3:].any()


@pytest.mark.parametrize("target", [EVEN, PARTIAL], ids=["even", "partial"])
def test_a_resumed_fit_keeps_what_round_0_decided(target, tmp_path):
    def stop(record, _):
        if record["round"] == 1:
            raise KeyboardInterrupt

    settings, rounds = {"max_iter": 3, "tol": 0}, []
    with pytest.raises(KeyboardInterrupt):
        fit_despite_doubts(X, Y, target, work_dir=tmp_path, callback=stop, **settings)
    resumed = fit_despite_doubts(
        X, Y, target, work_dir=tmp_path, callback=lambda record, _: rounds.append(record["round"]), **settings
    )
    assert rounds == [2, 3]
    np.testing.assert_array_equal(resumed.target_proba_, fit_despite_doubts(X, Y, target, **settings).target_proba_)
