import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from argda_scale import ARGDA, load
from argda_scale.errors import BudgetError, InputError
from argda_scale.io.readers import Reader
from argda_scale.model import exemplars
from tests.blobs import CENTRES, COLUMNS, even
from tests.drifting import CLASSES, ring
from tests.small_task import topical_task
from tests.test_format_3 import FOLDER

pytestmark = pytest.mark.filterwarnings("ignore::argda_scale.errors.AdaptationWarning")
X, Y = ring(seed=1)


def first(convert=np.asarray, labels=Y, **settings):
    return ARGDA(**settings).fit(convert(X), labels, convert(ring()[0]))


@pytest.fixture(scope="module")
def model():
    return first()


def accuracy(model, truth):
    return np.mean(model.target_labels_ == truth)


def size(model, path):
    model.save(path)
    return path.stat().st_size


def widened(rows):
    """Sparse, with too many columns to be made dense."""
    return sparse.hstack([sparse.csr_array(rows), sparse.csr_array((len(rows), 3_000))], format="csr")


@pytest.mark.parametrize(
    ("convert", "settings"),
    [
        (np.asarray, {}),
        (np.asarray, {"standardize": "domain"}),
        (np.asarray, {"kernel": "rbf", "n_landmarks": 64}),
        (widened, {}),
    ],
    ids=["dense", "scaled apart", "kernel", "wide sparse"],
)
def test_updates_follow_a_drift_that_defeats_the_first_model(convert, settings, tmp_path):
    latest = start = first(convert, **settings)
    for degrees in range(15, 76, 15):
        batch, truth = ring(degrees)
        latest.save(tmp_path / "model.zip")
        latest = load(tmp_path / "model.zip").update(convert(batch))
    assert start.score(convert(batch), truth) < 0.3
    assert accuracy(latest, truth) > 0.9


def test_updates_follow_classes_that_each_go_their_own_way():
    rng, labels = np.random.default_rng(0), even(600)
    steps = (np.roll(CENTRES, 1, axis=0)[[0, 2, 1, 3, 5, 4]] - CENTRES) / 6 + 0.15 * rng.standard_normal(CENTRES.shape)
    batches = [(CENTRES + max(week, 0) * steps)[labels] + rng.standard_normal((600, COLUMNS)) for week in range(-1, 7)]
    latest = start = ARGDA().fit(batches[0], labels, batches[1])
    for batch in batches[2:]:
        latest = latest.update(batch)
    assert start.score(batch, labels) < 0.5
    assert accuracy(latest, labels) > 0.9


def test_without_drift_errors_do_not_pile_up_and_the_model_does_not_grow(tmp_path):
    source, sizes = ring(seed=1, radius=2), []
    latest = ARGDA().fit(*source, ring(radius=2)[0])
    for seed in range(2, 12):
        latest = latest.update(ring(seed=seed, radius=2)[0])
        sizes.append(size(latest, tmp_path / "model.zip"))
    batch, truth = ring(rows=2_000, seed=12, radius=2)
    assert accuracy(latest.update(batch), truth) > accuracy(ARGDA().fit(*source, batch), truth) - 0.01
    assert max(sizes[5:]) < 1.05 * max(sizes[:2])


def test_where_classes_overlap_updates_grow_no_surer_than_a_refit():
    source, labels, target, _ = topical_task(1_500)
    batches = np.split(target + 0.5, 5)
    latest = ARGDA().fit(source, labels, batches[0])
    for batch in batches[1:]:
        latest = latest.update(batch)
    refit = ARGDA().fit(source, labels, batch)
    assert latest.target_proba_.max(axis=1).mean() < refit.target_proba_.max(axis=1).mean() + 0.03


def test_a_slow_drift_is_not_lost_among_the_noise():
    latest = ARGDA().fit(*ring(seed=1, radius=3), ring(radius=3)[0])
    for degrees in range(6, 61, 6):
        batch, truth = ring(degrees, radius=3)
        latest = latest.update(batch)
    assert accuracy(latest, truth) > 0.85


def test_a_class_outlives_batches_that_lack_it(model):
    for seed in range(2, 6):
        model = model.update(ring(seed=seed, classes=[0, 1, 2])[0])
    batch, truth = ring(seed=6)
    assert np.mean(model.update(batch).target_labels_[truth == 3] == 3) > 0.9


def test_a_batch_may_leave_the_first_pca_space():
    """The class signal turns from the columns that varied in the first fit into some that were constant."""

    def turned(degrees, seed):
        rows, labels = ring(seed=seed)
        angle = np.radians(degrees)
        return np.hstack([np.cos(angle) * rows, np.sin(angle) * rows]), labels

    latest = ARGDA().fit(*turned(0, 0), turned(0, 1)[0])
    for degrees in (30, 60, 90):
        batch, truth = turned(degrees, degrees)
        latest = latest.update(batch)
    assert accuracy(latest, truth) > 0.95


def test_the_verdict_is_against_the_model_before(model):
    assert model.update(ring(seed=2)[0]).assessment_["verdict"] == "agrees"
    batch = ring(30)[0]
    later = model.update(batch)
    assert (later.assessment_["verdict"], later.assessment_["baseline"]) == ("unchecked", "the model before")
    assert ".update(" in later.assessment_["next"]
    np.testing.assert_array_equal(later.baseline_labels_, model.predict(batch))


def test_the_model_before_is_untouched_and_a_loaded_one_updates_alike(model, tmp_path):
    batch = ring(20)[0]
    before = model.predict_proba(batch), model.target_labels_.copy(), model._saved.exemplars.rows.copy()
    model.save(tmp_path / "model.zarr")
    later = model.update(batch)
    assert later is not model
    for old, new in zip(
        before, (model.predict_proba(batch), model.target_labels_, model._saved.exemplars.rows), strict=True
    ):
        np.testing.assert_array_equal(old, new)
    again = load(tmp_path / "model.zarr").set_params(n_jobs=1).update(batch)
    np.testing.assert_array_equal(again.target_proba_, later.target_proba_)


@pytest.mark.parametrize("settings", [{}, {"unknown": "new"}, {"class_prior": [1, 1, 1, 1]}], ids=str)
def test_known_rows_bring_a_class_that_later_updates_keep(settings, tmp_path):
    names = np.array(["a", "b", "x", "y"])

    def with_new(seed):
        batch, truth = ring(seed=seed)
        batch[:80], truth = ring(seed=seed, radius=0, rows=80)[0] + 8 * np.eye(12)[5], names[truth].astype("U3")
        truth[:80] = "new"
        return batch, truth

    latest = first(labels=names[Y], **settings).update(with_new(2)[0], known=dict.fromkeys(range(10), "new"))
    assert latest.classes_.tolist() == ["a", "b", "new", "x", "y"]
    latest.save(tmp_path / "model.zip")
    batch, truth = with_new(3)
    latest = load(tmp_path / "model.zip").update(batch)
    if "class_prior" not in settings:  # which gives the new class none
        assert accuracy(latest, truth) > 0.93


def test_a_raw_table_is_encoded_as_at_the_first_fit():
    def raw(rows):
        frame = pd.DataFrame(rows * 10.0 ** (np.arange(12) % 4)).add_prefix("x")
        frame.loc[::17, "x4"] = -999  # a fill value
        return frame.assign(word=np.where(rows[:, 3] > 0, "up", "down"), x5=frame.x5.mask(frame.index % 9 == 0))

    start, (batch, truth) = first(raw), ring(15)
    later = start.update(raw(batch)).update(raw(batch))
    assert later.feature_names_in_.tolist() == start.feature_names_in_.tolist()
    assert later.score(raw(batch), truth) > 0.9
    with pytest.raises(InputError, match="word"):
        start.update(raw(batch).drop(columns="word"))


@pytest.mark.parametrize("sites", [[-1, -2], ["north", "south"]])
def test_a_batch_may_hold_several_domains(model, sites):
    batch, truth = ring(10, rows=800)
    batch[400:, 4:] += 3
    domains = np.repeat(sites, 400)
    later = model.update(batch, sample_domain=domains)
    assert later._saved.domain_names.target == sorted(sites)
    assert later.score(batch, truth, sample_domain=domains) > 0.95
    assert accuracy(later.update(batch[:400]), truth[:400]) > 0.95


def test_many_classes():
    rng, labels = np.random.default_rng(0), np.arange(900) % 150
    centres, step = 2 * rng.standard_normal((150, 24)), 0.5 * rng.standard_normal(24)
    batches = [centres[labels] + week * step + rng.standard_normal((900, 24)) for week in range(4)]
    assert accuracy(ARGDA().fit(batches[0], labels, batches[1]).update(batches[2]).update(batches[3]), labels) > 0.95


@pytest.mark.parametrize("convert", [np.asarray, widened])
def test_the_memory_is_bounded_in_bytes_and_holds_a_rare_class(convert, monkeypatch):
    monkeypatch.setattr(exemplars, "_ANCHOR_BYTES", 8_000)
    monkeypatch.setattr(exemplars, "_RECENT_BYTES", 4_000)
    labels = np.where(np.arange(len(Y)) == 399, 9, Y)
    kept = first(convert, labels).update(convert(ring(10)[0]), known={0: 0, 1: 1})._saved.exemplars
    values = [kept.rows.data, kept.rows.indices] if sparse.issparse(kept.rows) else [kept.rows]
    assert 8_000 < sum(each.nbytes for each in values) <= 12_000
    assert set(kept.labels[kept.anchor]) == set(range(CLASSES + 1))
    assert np.count_nonzero(kept.anchor & kept.latest) == 2


@pytest.mark.parametrize("rows", [1, 7])
def test_a_tiny_batch_costs_the_model_nothing(model, rows):
    batch, truth = ring(seed=3)
    assert accuracy(model.update(batch[:rows]).update(batch), truth) > 0.95


def test_a_fit_without_a_target_can_be_updated():
    batch, truth = ring(15)
    assert accuracy(ARGDA().fit(X, Y).update(batch), truth) > 0.95


def test_an_interrupted_update_resumes(model, tmp_path):
    batch, rounds = ring(25)[0], []

    def interrupt(record, labels):
        if record["round"] == 1:
            raise KeyboardInterrupt

    model.save(tmp_path / "model.zip")
    loaded = load(tmp_path / "model.zip").set_params(tol=0, max_iter=2)
    expected = loaded.update(batch)
    with pytest.raises(KeyboardInterrupt):
        loaded.set_params(work_dir=tmp_path, callback=interrupt).update(batch)
    resumed = loaded.set_params(callback=lambda record, labels: rounds.append(record["round"])).update(batch)
    assert 0 not in rounds
    np.testing.assert_array_equal(resumed.target_proba_, expected.target_proba_)


def test_refusals(model, tmp_path):
    with pytest.raises(InputError, match="11 features"):
        model.update(X[:, 1:])
    with pytest.raises(InputError, match="NaN in row 2"):
        model.update(np.where(np.arange(len(X))[:, None] == 2, np.nan, X))
    with pytest.raises(InputError, match="marks source rows"):
        model.update(X, sample_domain=Y)
    model.save(tmp_path / "model.zip")
    with pytest.raises(BudgetError):
        load(tmp_path / "model.zip").set_params(memory="20MB").update(X)
    old = load(FOLDER / "model.zip")
    for method in (old.update, old.drift):
        with pytest.raises(InputError, match=r"before 0\.4\.0.*fit it again"):
            method(np.zeros((50, old.n_features_in_)))


def test_a_baseline_takes_the_place_of_the_model_before(model):
    batch, truth = ring(40)
    mine = LogisticRegression().fit(*ring(40, seed=1))
    for baseline in (mine, mine.predict_proba(batch)):
        later = model.update(batch, baseline=baseline)
        np.testing.assert_array_equal(later.baseline_labels_, mine.predict(batch))
        assert later.assessment_["baseline"] == "your model"
        assert accuracy(later, truth) > 0.9


def test_a_batch_of_several_shards(model, shard):
    shard(300, 256)
    batch, truth = ring(20, rows=1_500)
    later = model.update(batch, sample_domain=np.resize([-1, -1, -2], 1_500), known={1_400: truth[1_400]})
    assert min(accuracy(later, truth), later.score(*ring(20, rows=6_000), sample_domain=-1)) > 0.95


def test_class_weights_outlast_a_save_and_a_new_class(tmp_path):
    source, (batch, _) = ring(seed=1, radius=1.5), ring(seed=2, radius=1.5)
    ARGDA(class_weight={3: 20}).fit(*source, ring(radius=1.5)[0]).save(tmp_path / "model.zip")
    batch[:5] += 9
    for model in (loaded := load(tmp_path / "model.zip"), loaded.update(batch, known=dict.fromkeys(range(5), -1))):
        proba, weights = model.predict_proba(batch), np.where(model.classes_ == 3, 20, 1)
        np.testing.assert_array_equal(model.predict(batch), model.classes_[(proba * weights).argmax(axis=1)])
        assert np.mean(model.predict(batch) == 3) > 0.4


@pytest.mark.parametrize(("core_rows", "passes"), [(1_500, 2), (300, 3)])
def test_the_model_before_takes_no_pass_of_its_own(model, shard, core_rows, passes):
    """The passes are the preview's sample, the survey and, if the batch outgrows the core, the shard pass."""
    batch, spans = ring(20, rows=1_500)[0], []

    class Counted(Reader):
        shape, dtype = batch.shape, batch.dtype

        def read(self, start, stop):
            spans.append(stop - start)
            return batch[start:stop]

    shard(core_rows, 256)
    np.testing.assert_array_equal(model.update(Counted()).baseline_labels_, model.predict(batch))
    assert sum(spans) == passes * len(batch)


@pytest.mark.parametrize(
    "ids", [-2, np.full(400, -2), np.resize([-2.0, -1, -7], 400)], ids=["one id", "lone", "several"]
)
def test_the_model_before_knows_the_batchs_domains(ids):
    target = ring(rows=800)[0]
    target[400:, :2] += 4
    both, labels, fitted = np.r_[X, target], np.r_[Y, Y, Y], np.repeat([1, -1, -2], 400)
    model, batch = ARGDA(standardize="domain", max_iter=1).fit(both, labels, sample_domain=fitted), target[400:]
    expected = model.predict(batch, sample_domain=ids)
    assert np.mean(expected != model.predict(batch)) > 0.05
    np.testing.assert_array_equal(model.update(batch, sample_domain=ids).baseline_labels_, expected)


def test_a_batchs_priors_in_a_series_are_read_by_label():
    batch, priors = ring(seed=2, radius=1.5, classes=[2, 3])[0], pd.Series({3: 0.5, 2: 0.5, 1: 0, 0: 0})
    later = first(max_iter=1).set_params(class_prior=priors).update(batch)
    assert later.class_prior is priors and set(later.target_labels_) == {2, 3}


@pytest.mark.parametrize("convert", [sparse.csr_array, np.float16])
def test_a_batch_that_is_scaled_apart_may_be_of_any_type(convert):
    batch, truth = ring(15)
    model = first(lambda rows: 100 * rows, standardize="domain", max_iter=1)
    with np.errstate(over="raise"):
        assert accuracy(model.update(convert(100 * batch + 300)), truth) > 0.95


def test_a_model_that_a_generator_seeded_can_be_loaded_and_updated(tmp_path):
    first(random_state=np.random.RandomState(0), max_iter=1).save(tmp_path / "model.zip")
    loaded, (batch, truth) = load(tmp_path / "model.zip"), ring(seed=2)
    assert loaded.random_state is None
    assert accuracy(loaded.set_params(random_state=0).update(batch), truth) > 0.95
