"""A model's life: odd batches teach it nothing false, and its alarm goes on working."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from argda_scale import ARGDA, load
from argda_scale.errors import InputError
from tests.blobs import CLASSES, COLUMNS, blobs, even
from tests.drifting import ring

pytestmark = pytest.mark.filterwarnings("ignore::argda_scale.errors.AdaptationWarning")
OFFSET = 0.3 * np.random.default_rng(1).standard_normal(COLUMNS)
SPOILS = {
    "rolled": lambda rows: np.roll(rows, 1, axis=1),
    "negated": lambda rows: -rows,
    "noise": lambda rows: np.random.default_rng(0).standard_normal(rows.shape),
    "other unit": lambda rows: rows * np.where(np.arange(rows.shape[1]) == 3, 1_000, 1),
    "shuffled": lambda rows: np.random.default_rng(0).permuted(rows, axis=0),
}


def batch(labels, seed):
    return blobs(labels, np.random.default_rng(seed)) + OFFSET


def first_model(**settings):
    return ARGDA(**settings).fit(blobs(even(600), np.random.default_rng(0)), even(600), batch(even(600), 1))


CLEAN, TRUTH = batch(even(1_200), 2), even(1_200)


class Life(RuleBasedStateMachine):
    """`sound` is False from a spoiled batch until the next clean and full one."""

    @initialize(standardize=st.sampled_from([None, "joint", "domain"]))
    def fit(self, standardize):
        self.model, self.truth, self.sound, self.seed = first_model(standardize=standardize), even(600), True, 2
        self.first_accuracy = self.model.score(CLEAN, TRUTH)

    def _update(self, labels, spoil=np.asarray, n_known=0):
        self.seed += 1
        known = dict(enumerate(labels[:n_known])) or None
        self.model, self.truth = self.model.update(spoil(batch(labels, self.seed)), known=known), labels

    @rule(n_known=st.sampled_from([0, 10]))
    def clean_batch(self, n_known):
        self._update(even(600), n_known=n_known)
        self.sound = True
        assert np.mean(self.model.target_labels_ == self.truth) > self.first_accuracy - 0.03

    @rule(rows=st.sampled_from([1, 12, 30]), classes=st.sampled_from([1, CLASSES]), n_known=st.sampled_from([0, 1]))
    def tiny_batch(self, rows, classes, n_known):
        self._update(np.arange(rows) % classes, n_known=n_known)

    @rule(label=st.integers(0, CLASSES - 1), share=st.sampled_from([0.9, 1]))
    def batch_of_one_class(self, label, share):
        self._update(np.where(np.arange(600) < 600 * share, label, even(600)))

    @rule(kind=st.sampled_from(sorted(SPOILS)))
    def spoiled_batch(self, kind):
        self._update(even(600), SPOILS[kind])
        self.sound = False

    @precondition(lambda self: self.truth is not None and len(self.truth) == 600)
    @rule()
    def calibrate(self):
        labels = self.model.predict(CLEAN)
        self.model.calibrate({row: self.truth[row] for row in self.model.audit(60)})
        np.testing.assert_array_equal(self.model.predict(CLEAN), labels)

    @rule(name=st.sampled_from(["model.zip", "model.zarr"]))
    def save_and_load(self, name):
        proba, drift = self.model.predict_proba(CLEAN), self.model.drift(CLEAN)
        with tempfile.TemporaryDirectory() as folder:
            self.model.save(Path(folder, name))
            self.model, self.truth = load(Path(folder, name)), None
        np.testing.assert_array_equal(self.model.predict_proba(CLEAN), proba)
        assert self.model.drift(CLEAN) == drift

    @invariant()
    def it_predicts_as_well_as_at_first_or_raises_the_alarm(self):
        as_good = self.model.score(CLEAN, TRUTH) > self.first_accuracy - 0.03
        assert as_good if self.sound else (as_good or self.model.drift(CLEAN)["drifted"])

    @invariant()
    def the_alarm_works(self):
        if self.sound:
            assert [self.model.drift(rows)["drifted"] for rows in (CLEAN, CLEAN + 1)] == [False, True]


TestLife = Life.TestCase
TestLife.settings = settings(
    max_examples=8,
    stateful_step_count=8,
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)


@pytest.fixture(scope="module")
def model():
    return first_model()


@pytest.mark.parametrize("shift", [0, 0.4], ids=["in place", "moved"])
@pytest.mark.parametrize("share", [1, 0.9])
def test_a_batchs_class_priors_stay_with_the_batch(model, share, shift):
    later = model.update(batch(np.where(np.arange(500) < 500 * share, 0, even(500)), 3) + shift)
    assert later.score(CLEAN + shift, TRUTH) > model.score(CLEAN + shift, TRUTH) - 0.02
    np.testing.assert_allclose(later.predict_proba(CLEAN + shift).mean(axis=0), 1 / CLASSES, atol=0.05)


@pytest.mark.parametrize("rows", [100, 400])
@pytest.mark.parametrize("saved", [False, True])
def test_given_class_priors_bind_the_first_target_alone(rows, saved, tmp_path):
    model = ARGDA(class_prior=[0.7, 0.3, 0, 0]).fit(*ring(seed=1), ring(classes=[0] * 7 + [1] * 3)[0])
    if saved:
        model.save(tmp_path / "model.zip")
        model = load(tmp_path / "model.zip")
    even_rows, truth = ring(rows=rows, seed=2)
    later = model.update(even_rows)
    assert later.class_prior == "auto"
    assert min(np.mean(later.target_labels_ == truth), later.score(*ring(seed=3))) > 0.95
    bound = model.set_params(class_prior=[0, 0, 1, 1]).update(even_rows)
    assert set(bound.target_labels_) == {2, 3}
    assert set(bound.update(even_rows).target_labels_) == {0, 1, 2, 3}


@pytest.mark.parametrize("kind", sorted(SPOILS))
def test_clean_batches_recover_from_a_run_of_spoiled_ones(model, kind):
    for seed in range(3, 6):
        model = model.update(SPOILS[kind](batch(even(600), seed)))
        if kind in ("rolled", "negated", "other unit"):  # the others have no classes that could lie elsewhere
            assert model.assessment_["verdict"] == "doubtful"
    model = model.update(batch(even(600), 6))
    assert min(np.mean(model.target_labels_ == even(600)), model.score(CLEAN, TRUTH)) > 0.97


def test_known_labels_confirm_a_batch_that_has_moved_far(model):
    rows = SPOILS["negated"](batch(even(600), 3))
    later = model.update(rows, known=dict(enumerate(even(120))))
    assert not any("lie far from where" in text for text in later.assessment_["doubts"])
    assert later.score(-CLEAN, TRUTH) > 0.4 > model.update(rows).score(-CLEAN, TRUTH)


def test_the_first_anchors_return_when_the_data_does(model):
    def turned(rows, degrees):
        cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
        return rows @ np.kron([[cos, sin], [-sin, cos]], np.eye(COLUMNS // 2))

    latest, kept = model, model._saved.exemplars
    for degrees in range(20, 121, 20):
        latest = latest.update(turned(batch(even(600), degrees), degrees))
    assert latest.score(turned(CLEAN, 120), TRUTH) > 0.95
    assert latest.score(CLEAN, TRUTH) < 0.3
    np.testing.assert_array_equal(latest._saved.exemplars.origins, kept.rows[kept.anchor])
    assert latest.update(batch(even(600), 3)).score(CLEAN, TRUTH) > 0.97


def test_the_model_before_keeps_its_own_audit(model):
    tiny = batch(even(40), 3)
    later = model.update(tiny)
    later.calibrate({row: even(40)[row] for row in later.audit(30)})
    np.testing.assert_array_equal(later.predict_proba(CLEAN), model.predict_proba(CLEAN))
    with pytest.raises(InputError, match="not been calibrated for new rows"):
        later.predict_set(CLEAN)
    audited = first_model()
    audited.calibrate({row: even(600)[row] for row in audited.audit(100)})
    np.testing.assert_array_equal(audited.update(tiny).predict_set(CLEAN), audited.predict_set(CLEAN))


@pytest.fixture(scope="module")
def cytometry(data_dir):
    """A model from one laboratory to another, and three more batches of the second with their labels."""
    source, target = (np.load(data_dir / f"hipc_{name}.npz") for name in ("yale", "stanford"))
    order = np.random.default_rng(0).permutation(3_000)
    first, *weeks = ((target["X"][rows], target["y"][rows]) for rows in np.split(order, 4))
    return ARGDA().fit(source["X"], source["y"], first[0]), weeks


@pytest.mark.parametrize("label", [0, 1, 6])
def test_a_quiet_week_costs_neither_accuracy_nor_the_alarm(cytometry, label):
    model, ((rows, truth), later_week, _) = cytometry
    later = model.update(rows[truth == np.unique(truth)[label]][:30])
    assert later.score(*later_week) > model.score(*later_week) - 0.03
    assert later.drift(later_week[0])["drifted"] is False
    assert later.drift(later_week[0] + later_week[0].std(axis=0))["drifted"] is True


@pytest.mark.parametrize("order", [[6, 0, 1, 2, 3, 4, 5], [3, 4, 5, 6, 0, 1, 2], [1, 0, 2, 3, 4, 5, 6]], ids=str)
def test_a_batch_with_its_columns_out_of_order_is_doubtful_and_the_next_recovers(cytometry, order):
    model, (before, spoiled, (rows, truth)) = cytometry
    model = model.update(before[0])
    bad = model.update(spoiled[0][:, order])
    assert bad.assessment_["verdict"] == "doubtful"
    assert np.mean(bad.update(rows).target_labels_ == truth) > model.score(rows, truth) - 0.03


@pytest.mark.parametrize("target_rows", [0, 300])
def test_a_batch_of_no_known_class_or_of_one_repeated_row_is_survived(target_rows):
    model = ARGDA(unknown=-1).fit(blobs(even(300), np.random.default_rng(0)), even(300), CLEAN[:target_rows])
    for rows in (batch(even(300), 3) + 50 * np.eye(COLUMNS)[0], np.tile(CLEAN[0], (300, 1))):
        later = model.update(rows).update(batch(even(300), 4))
        assert later.score(CLEAN, TRUTH) > model.score(CLEAN, TRUTH) - 0.03
