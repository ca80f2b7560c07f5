"""The engine, with exact search, against the dense oracle."""

from collections import defaultdict

import numpy as np
import pytest
from scipy.linalg import subspace_angles
from sklearn.naive_bayes import GaussianNB

from argda_scale import ARGDA, class_scores, preset
from argda_scale.execution import layout, samples
from argda_scale.execution.executors import task_settings
from argda_scale.method import eigenproblem, embedder, labeller, landmarks
from argda_scale.neighbors.links import link_rows, link_values
from argda_scale.panel import combiner, pilot
from argda_scale.pipeline import run_job
from argda_scale.preprocessing.inputs import make_job
from argda_scale.presets import PRESETS
from tests import oracle
from tests.panel import oracle as panel_oracle
from tests.small_task import UNGUARDED, small_task

pytestmark = pytest.mark.filterwarnings("ignore::argda_scale.errors.AdaptationWarning")

# The classes overlap and differ in size, so that every term and every step moves the probabilities.
X, Y, TARGET, _ = small_task(71, 58, n_features=12, n_classes=4, noise=2.5)
KEPT = (Y > 0) | (np.arange(len(Y)) < 40)
X, Y = X[KEPT], Y[KEPT]
BASE = {"n_components": 6, "normalize": True, "max_iter": 2, "tol": 0}
CLOSE = 2e-4  # between probabilities; float32 and the residual below set it


@pytest.fixture(autouse=True)
def solve_tightly(monkeypatch):
    """The oracle solves directly. At the engine's usual residual, a near tie could change a pseudo-label."""
    monkeypatch.setattr(labeller, "residual_goal", lambda *_: 1e-5)
    monkeypatch.setattr(landmarks, "LARGE_RESIDUAL", 1e-5)
    with task_settings():  # the oracle's many small products crawl when BLAS threads share a busy machine
        yield


def engine(**settings):
    return ARGDA(neighbors="exact", **UNGUARDED | settings).fit(X, Y, X_target=TARGET)


def assert_agrees(model, rounds):
    assert [record["class_counts"] for record in model.history_] == [
        np.bincount(each.labels, minlength=len(model.classes_)).tolist() for each in rounds
    ]
    np.testing.assert_allclose(model.target_proba_, rounds[-1].proba, atol=CLOSE)


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max())


def dense(graph):
    lower = np.zeros((len(graph.counts),) * 2)
    np.add.at(lower, (np.repeat(np.arange(len(lower)), graph.counts), link_rows(graph.edges)), link_values(graph.edges))
    return lower + lower.T


@pytest.fixture
def seen(monkeypatch):
    """What the engine's stages take and give in each round, as dense arrays."""
    records = defaultdict(list)

    def watch(module, name, view):
        stage = getattr(module, name)

        def watched(*arguments):
            result = stage(*arguments)
            records[name].append(view(result, *arguments))
            return result

        monkeypatch.setattr(module, name, watched)

    watch(embedder, "solve_eigenproblem", lambda A, method, B, Q, *_: (B, Q, A))
    watch(labeller, "build_graph", lambda graph, *_: dense(graph))
    watch(labeller, "propagate", lambda result, *_: result.scores[-len(TARGET) :].copy())
    return records


@pytest.mark.parametrize("spilled", [False, True], ids=["in RAM", "spilled"])
@pytest.mark.parametrize("tile", [4, 32, 128, 512])
def test_every_stage_agrees_for_any_block_size(tile, spilled, seen, monkeypatch, spill_everything):
    monkeypatch.setattr(layout.Layout, "tile", tile)
    if spilled:
        spill_everything()
    settings = BASE | {"alpha": 0.9, "max_rank": 10}
    model, rounds = engine(**settings), oracle.adapt(X, Y, TARGET, **settings)
    assert_agrees(model, rounds)

    # The engine's PCA space has τ = 1, and its axes may have either sign.
    settings = oracle.Settings(**settings, base_estimator=None)
    working, tau, _ = oracle.prepare(X, Y, TARGET, settings)
    signs = np.sign(np.diag(model._model.projection(X, 0).T @ working[: len(X)]))
    assert model.history_[0]["strain"] == pytest.approx(oracle.cut_cost(rounds[0].Z, Y, settings))
    # The first graph and solve are those of the check on class priors.
    stages = zip(rounds, seen["solve_eigenproblem"], seen["build_graph"][1:], seen["propagate"][1:], strict=True)
    for expected, (B, Q, A), W, F in stages:
        assert_close(tau * B * np.outer(signs, signs), expected.B)
        assert_close(tau * Q * np.outer(signs, signs), expected.Q)
        assert subspace_angles(signs[:, None] * A, expected.A).max() < 1e-4
        assert_close(A.T @ Q @ A, np.eye(6))
        Y0 = expected.Y0
        expected_W = oracle.graph(expected.Z, np.r_[Y, 4 + Y0[len(Y) :].argmax(axis=1)], 4, settings)
        np.testing.assert_array_equal(W > 0, expected_W > 0)
        assert_close(W, expected_W)
        assert_close(F, oracle.propagate(expected_W, Y0, 0.9)[len(Y) :])
    embedded = np.vstack([model.transform(X), model.transform(TARGET)])
    assert_close(embedded @ embedded.T, rounds[-1].Z @ rounds[-1].Z.T)


def test_the_defaults_agree_at_the_usual_residual(monkeypatch):
    monkeypatch.undo()
    np.testing.assert_allclose(engine().target_proba_, oracle.adapt(X, Y, TARGET)[-1].proba, atol=5e-3)


@pytest.mark.parametrize("bias", [-100, 0, 100], ids=["estimated priors", "as fitted", "the source's priors"])
def test_the_default_path_agrees_from_the_members_to_the_calibration(bias, monkeypatch):
    for models in (combiner.coefficients(), panel_oracle.MODELS):
        monkeypatch.setitem(models["priors"], "intercept", models["priors"]["intercept"] + bias)
    model = ARGDA(**BASE, alpha=0.9).fit(X, Y, TARGET)
    seed = int(samples.Draws(0).rng("trees").integers(2**30))
    proba, estimated, plain = panel_oracle.adapt(X, Y, TARGET, seed, **BASE, alpha=0.9)
    assert model.assessment_["shares"] == ("estimated" if estimated else "source")
    assert 0 < model.assessment_["weights"]["ARG-DA"] < 1
    np.testing.assert_array_equal(model.baseline_labels_, plain.argmax(axis=1))
    ordinary = model.target_novelty_ <= 0.5  # the others' confidence is faded
    assert ordinary.mean() > 0.9
    np.testing.assert_allclose(model.target_proba_[ordinary], proba[ordinary], atol=3e-3)


@pytest.mark.parametrize("name", PRESETS)
def test_every_preset_agrees(name):
    model = preset(name, neighbors="exact").fit(X, Y, X_target=TARGET)
    assert_agrees(model, oracle.adapt(X, Y, TARGET, **oracle.PRESETS[name]))


SWITCHES = [
    {"n_components": 3},
    {"max_rank": 8},
    {"n_neighbors": 4},
    {"n_votes": 1},
    {"regularization": 0.1},
    {"compactness": 0},
    {"repulsion": 0},
    {"alpha": 0.95},
    {"balance": 0},
    {"class_prior": (0.5, 0.3, 0.2, 0)},
    {"attention": False},
    {"feel": False},
    {"propagate": False},
    {"soft": False},
    {"base_estimator": "linear"},
    {"base_estimator": "paper"},
    {"base_estimator": GaussianNB()},
    {"standardize": "joint"},
    {"standardize": "domain"},
    {"normalize": False},
    {"kernel": "rbf", "kernel_params": {"gamma": 0.7}},
    {"kernel": "laplacian", "kernel_params": {"gamma": 0.3}},
    {"kernel": "poly", "kernel_params": {"gamma": 1, "degree": 2, "coef0": 1}},
    {"max_iter": 0},
]


@pytest.mark.parametrize("switch", SWITCHES, ids=str)
def test_each_switch_alone_changes_the_probabilities_and_agrees(switch, spill_everything):
    """In the kernel forms, every row is a landmark."""
    in_ram = engine(**BASE | switch)
    assert_agrees(in_ram, oracle.adapt(X, Y, TARGET, **BASE | switch))
    assert np.abs(in_ram.target_proba_ - engine(**BASE).target_proba_).max() > 50 * CLOSE
    spill_everything()
    np.testing.assert_array_equal(engine(**BASE | switch).target_proba_, in_ram.target_proba_)


@pytest.mark.parametrize(("sample", "large_sample"), [(len(TARGET), len(TARGET)), (40, len(TARGET)), (30, 45)])
def test_both_sides_of_the_switches_on_the_size_of_the_target_agree(sample, large_sample, monkeypatch):
    whole = engine(**BASE).target_proba_
    monkeypatch.setattr(samples, "SAMPLE_ROWS", sample)
    monkeypatch.setattr(samples, "LARGE_SAMPLE_ROWS", large_sample)
    model = engine(**BASE)
    assert_agrees(model, oracle.adapt(X, Y, TARGET, **BASE, sample=sample, large_sample=large_sample))
    assert (np.abs(model.target_proba_ - whole).max() > 50 * CLOSE) == (sample < len(TARGET))


def test_the_rounds_after_a_warm_start_agree(monkeypatch, warm_start_on):
    warm_start_on(24)
    taken, sample = [], pilot._warm_sample
    monkeypatch.setattr(pilot, "_warm_sample", lambda *given: taken.append(sample(*given)) or taken[-1])
    settings = BASE | {"balance": 0, "base_estimator": None}
    model, rows = engine(**settings), taken[0][0]
    sampled = rows[rows < len(Y)], rows[rows >= len(Y)] - len(Y)
    assert_agrees(model, oracle.adapt(X, Y, TARGET, **settings, feel=False, warm_rows=sampled))
    cold = oracle.adapt(X, Y, TARGET, **settings, feel=False)[-1].proba
    assert np.abs(model.target_proba_ - cold).max() > 50 * CLOSE


@pytest.mark.parametrize(
    "switch", [{}, {"propagate": False}, {"base_estimator": "linear"}, {"class_prior": (0.4, 0.3, 0.2, 0.1)}], ids=str
)
def test_top_k_scores_with_a_slot_for_every_class_agree(switch, monkeypatch, spill_everything):
    monkeypatch.setattr(class_scores, "FEW_CLASSES", 0)
    settings = BASE | {"base_estimator": None} | switch
    in_ram = engine(**settings)
    assert_agrees(in_ram, oracle.adapt(X, Y, TARGET, **settings))
    spill_everything()
    np.testing.assert_array_equal(engine(**settings).target_proba_, in_ram.target_proba_)


@pytest.mark.parametrize("top_k", [False, True], ids=["dense", "top-k"])
@pytest.mark.parametrize("switch", [{}, {"alpha": 0.95}, {"base_estimator": "linear"}, {"propagate": False}], ids=str)
def test_a_job_of_several_tiny_shards_agrees(switch, top_k, shard, monkeypatch):
    shard(32, 16)
    monkeypatch.setattr(class_scores, "FEW_CLASSES", 0 if top_k else class_scores.FEW_CLASSES)
    settings = BASE | {"base_estimator": None, "class_prior": (0.1, 0.3, 0.3, 0.3)} | switch
    with run_job(make_job(ARGDA(neighbors="exact", **UNGUARDED | settings).get_params(), X, Y, TARGET)) as fit:
        core, proba = (fit.core.source_rows, fit.core.target_rows), fit.kept(fit.proba, None)
    assert len(core[0]) < len(X) and len(core[1]) == 32
    expected = oracle.adapt_by_shards(X, Y, TARGET, core, 16, **settings)
    np.testing.assert_allclose(proba, expected, atol=CLOSE)
    one_shard = oracle.adapt_by_shards(X, Y, TARGET, core, len(TARGET), **settings)
    assert (np.abs(proba - one_shard).max() > 50 * CLOSE) == ("propagate" not in switch)


@pytest.mark.parametrize("n_features", [2, 6])
def test_auto_normalization_agrees_on_classes_along_one_line(n_features):
    rng, y = np.random.default_rng(0), np.arange(90) % 3
    source, target = 5 + 3 * y[:, None] + rng.standard_normal((2, 90, n_features))
    assert not oracle.scaling_keeps_classes(np.vstack([source, target]), y)
    assert_agrees(
        ARGDA(neighbors="exact", **UNGUARDED).fit(source, y, X_target=target), oracle.adapt(source, y, target)
    )


def test_eigsh_equals_eigh(seen, monkeypatch):
    calls, eigsh = [], eigenproblem.eigsh
    monkeypatch.setattr(eigenproblem, "eigsh", lambda *given, **options: calls.append(1) or eigsh(*given, **options))
    direct = engine(eigen_solver="eigh", **BASE)
    assert not calls
    iterative = engine(eigen_solver="eigsh", **BASE)
    assert calls
    mappings = [A for _, _, A in seen["solve_eigenproblem"]]
    np.testing.assert_allclose(mappings[3:], mappings[:3], atol=1e-6)
    np.testing.assert_allclose(iterative.target_proba_, direct.target_proba_, atol=CLOSE)


def test_the_kernel_form_solves_nested_spheres_and_the_linear_form_does_not():
    """Only a row's length tells its class, and in 20 dimensions its nearest rows are all on the inner sphere."""
    rng, y = np.random.default_rng(0), np.arange(300) % 3
    source, target = (oracle.unit_rows(rng.standard_normal((300, 20))) * (1 + y[:, None]) for _ in range(2))

    def accuracy(**settings):
        return np.mean(
            ARGDA(normalize=False, safeguard=False, **settings).fit(source, y, X_target=target + 0.1).target_labels_
            == y
        )

    assert max(accuracy(n_components=count) for count in (2, 5, 20)) < 0.8
    assert accuracy(n_components=2, kernel="rbf") > 0.95
