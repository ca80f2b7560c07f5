"""ARG-DA written out densely and literally, as the reference for the engine.

Everything is float64; M, W and the attention map are n x n; every solve is direct. It shares no code with
the package. Rows are samples, source rows first. Labels are 0 to C - 1, and a row's group is its class in
the source and C + its pseudo-label in the target.
"""

from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
from scipy.linalg import block_diag, eigh
from scipy.spatial.distance import cdist
from sklearn.linear_model import LogisticRegression


@dataclass(frozen=True)
class Settings:
    n_components: int | None = None
    max_rank: int = 256
    n_neighbors: int = 8
    n_votes: int = 5
    regularization: float = 0.003
    compactness: float = 0.5
    repulsion: float = 0.25
    alpha: float | None = None
    balance: float = 0.8
    class_prior: tuple | str | None = None  # "auto" chooses between "estimated" and "source"
    baseline_labels: tuple = ()  # of the target, from which that estimate starts
    attention: bool = True
    feel: bool = True
    propagate: bool = True
    soft: bool = True
    base_estimator: object = "auto"
    standardize: str | None = None
    normalize: bool | str = "auto"
    kernel: str | None = None
    kernel_params: dict | None = None
    max_iter: int = 10
    tol: float = 0.002
    sample: int = 8_192  # the target rows that are soft and get reverse votes
    large_sample: int = 32_768  # those that balancing is fitted on
    warm_rows: tuple = ()  # the source rows and the target rows on which the rounds run first


_PAPER = {"compactness": 0, "balance": 0, "n_votes": 1, "n_neighbors": 6, "alpha": 0.96, "regularization": 0.0015}
_PAPER |= {"soft": False, "base_estimator": "paper"}
PRESETS = {
    name: _PAPER | {"repulsion": repulsion, "propagate": propagate, "attention": attention, "feel": feel}
    for name, repulsion, propagate, attention, feel in [
        ("jda", 0, False, False, False),
        ("cdda", 0.25, False, False, False),
        ("dga-da", 0.25, True, False, False),
        ("dga+f", 0.25, True, False, True),
        ("dga+a", 0.25, True, True, False),
        ("arg-da", 0.25, True, True, True),
    ]
}


@dataclass(frozen=True)
class Round:
    B: np.ndarray
    Q: np.ndarray
    A: np.ndarray
    Z: np.ndarray
    Y0: np.ndarray
    proba: np.ndarray  # of the target rows

    @property
    def labels(self):
        return self.proba.argmax(axis=1)


# Preparation


def unit_rows(X):
    lengths = np.linalg.norm(X, axis=1, keepdims=True)
    return X / np.where(lengths > 0, lengths, 1)


def spaced(rows, most):
    """A mask of at most `most` evenly spaced rows."""
    count = min(rows, most)
    return np.isin(np.arange(rows), [place * rows // count for place in range(count)])


def z_scores(X):
    return (X - X.mean(axis=0)) / np.where(X.std(axis=0) > 0, X.std(axis=0), 1)


def nearest(queries, rows, k, skip_self=False):
    """The k nearest rows of each query and their squared distances. Ties go to the earlier row."""
    distances = cdist(queries, rows, "sqeuclidean")
    if skip_self:
        np.fill_diagonal(distances, np.inf)
    found = np.argsort(distances, axis=1, kind="stable")[:, : min(k, len(rows) - skip_self)]
    return found, np.take_along_axis(distances, found, axis=1)


def to_pca_space(X, max_rank):
    """The centred rows in the main axes of B, and the whole trace of B."""
    H = np.eye(len(X)) - 1 / len(X)
    B = X.T @ H @ X / len(X)
    values, vectors = eigh(B)
    kept = np.flatnonzero(values >= 1e-8 * values[-1])[::-1][:max_rank]
    return H @ X @ vectors[:, kept], np.trace(B)


def scaling_keeps_classes(X, y):
    """The rule of `normalize="auto"`."""

    def purity(rows):
        source = rows[: len(y)]
        return np.mean(y[nearest(source, source, 5, skip_self=True)[0]] == y[:, None])

    scaled = unit_rows(X)
    rank = to_pca_space(X, X.shape[1])[0].shape[1]
    return rank > 3 and purity(unit_rows(scaled - scaled.mean(axis=0))) >= purity(X) - 0.05


def kernel_features(X, kernel, gamma=None, degree=3, coef0=1):
    """Rows whose inner products are the whole n x n kernel matrix."""
    gamma = 1 / X.shape[1] if gamma is None else gamma
    K = {
        "rbf": lambda: np.exp(-gamma * cdist(X, X, "sqeuclidean")),
        "laplacian": lambda: np.exp(-gamma * cdist(X, X, "cityblock")),
        "poly": lambda: (gamma * X @ X.T + coef0) ** degree,
    }[kernel]()
    values, vectors = eigh(K)
    return vectors * np.sqrt(values.clip(0))


def prepare(source, y, target, settings):
    """The rows in the PCA space, τ, and whether rows are scaled to unit length."""
    domains = [np.asarray(rows, np.float64) for rows in (source, target)]
    X = np.vstack([z_scores(rows) for rows in domains] if settings.standardize == "domain" else domains)
    if settings.standardize == "joint":
        X = z_scores(X)
    normalize = scaling_keeps_classes(X, y) if settings.normalize == "auto" else settings.normalize
    if normalize:
        X = unit_rows(X)
    if settings.kernel:
        X = kernel_features(X, settings.kernel, **settings.kernel_params or {})
    return *to_pca_space(X, settings.max_rank), normalize


# The attention-regularised graph


def negligible(X):
    return 1e-12 * np.mean(np.sum(X**2, axis=1))


def affinities(X, n_neighbors):
    """W before it is made symmetric: row i holds the links that leave row i."""
    found, squared = nearest(X, X, n_neighbors, skip_self=True)
    real = squared[squared > negligible(X)]
    bandwidth = real.mean() if len(real) else 1
    W = np.zeros((len(X), len(X)))
    np.put_along_axis(W, found, np.exp(-np.minimum(squared / bandwidth, 30)), axis=1)
    return W


def group_pairs(groups, C):
    """The pairs of non-empty groups: one class across domains, two classes in the source, two across."""
    pairs = list(combinations(np.unique(groups), 2))
    return (
        [(g, h) for g, h in pairs if h == g + C],
        [(g, h) for g, h in pairs if h < C],
        [(g, h) for g, h in pairs if g < C <= h and h != g + C],
    )


def mmd_matrix(first, second):
    """The n x n matrix M for which Xᵀ M X is the outer square of the gap between two sets' means."""
    e = first / first.sum() - second / second.sum()
    return np.outer(e, e)


def one_hot(groups, count):
    return np.eye(count)[groups]


def attention_table(X, groups, C, members):
    """`members` is n x 2C: how far each row belongs to each group."""
    table = np.ones((2 * C, 2 * C))
    for pairs, base, weight in zip(group_pairs(groups, C), (1, 0, 0), (0.3, 1, 0.3), strict=True):
        gaps = [np.trace(X.T @ mmd_matrix(members[:, g], members[:, h]) @ X) for g, h in pairs]
        if pairs and max(gaps) > negligible(X):
            for (g, h), gap in zip(pairs, gaps, strict=True):
                table[g, h] = table[h, g] = max(weight * (base + gap / max(gaps)), 1e-3)
    return table


def attended_links(X, groups, C, members, settings):
    """The directed W, times the n x n attention map."""
    table = attention_table(X, groups, C, members) if settings.attention else np.ones((2 * C, 2 * C))
    return affinities(X, settings.n_neighbors) * table[np.ix_(groups, groups)]


def graph(X, groups, C, settings):
    """W_AM. The attention map is symmetric, so it does not matter that it is applied before the maximum."""
    links = attended_links(X, groups, C, one_hot(groups, 2 * C), settings)
    return np.maximum(links, links.T)


# SP.1, the embedding


def mean_mmd(members, pairs):
    total = sum((mmd_matrix(members[:, g], members[:, h]) for g, h in pairs), np.zeros((len(members),) * 2))
    return total / max(len(pairs), 1)


def scatter(X, members):
    return sum(np.cov(X.T, aweights=weights, bias=True) * weights.mean() for weights in members.T if weights.any())


def memberships(proba, settings):
    hard = one_hot(proba.argmax(axis=1), proba.shape[1])
    soft = spaced(len(proba), settings.sample) & settings.soft
    return np.where(soft[:, None], shares(proba**2 * hard.any(axis=0)), hard)


def matched_priors(y, proba, settings):
    """The shares that the MMD terms give the source's classes, if not their own."""
    if settings.class_prior != "estimated":
        return np.array(settings.class_prior) if isinstance(settings.class_prior, tuple) else None
    labels = np.array(settings.baseline_labels) if proba is None else proba.argmax(axis=1)
    return one_hot(labels, y.max() + 1).mean(axis=0)


def eigenproblem(X, tau, y, proba, settings, Z=None):
    """B and Q, from the last round's probabilities, if there are any. The graph is built on Z if that is given."""
    n_source, C = len(y), y.max() + 1
    in_source = np.arange(len(X)) < n_source
    B = X.T @ X / len(X)
    matched = matched_priors(y, proba, settings)
    weighed = in_source if matched is None else np.r_[(matched / np.bincount(y))[y], np.zeros(len(X) - n_source)]
    P = X.T @ mmd_matrix(weighed, ~in_source) @ X + settings.regularization * tau * np.eye(X.shape[1])
    if proba is None:
        return B, P + settings.compactness * scatter(X[:n_source], one_hot(y, C))

    groups = np.r_[y, C + proba.argmax(axis=1)]
    members = block_diag(one_hot(y, C), memberships(proba, settings))
    same_class, within_source, across = group_pairs(groups, C)
    weights = None if matched is None else [matched[g] for g, _ in same_class]
    P += X.T @ np.average([mmd_matrix(members[:, g], members[:, h]) for g, h in same_class], 0, weights) @ X
    P += settings.compactness * sum(scatter(X[rows], members[rows]) for rows in (in_source, ~in_source)) / 2
    if settings.feel:
        rows, weights = (X, members) if Z is None else (Z, one_hot(groups, 2 * C))
        links = attended_links(rows, groups, C, weights, settings)
        W = links + links.T
        D = np.diag(W.sum(axis=1))
        P += X.T @ (D - W) @ X / np.trace(D)
    if settings.base_estimator == "paper" and not (settings.attention or settings.feel):
        within_source = []
    R = X.T @ mean_mmd(members, within_source + across) @ X
    gamma = eigh(R, P, eigvals_only=True)[-1]
    return B, P - settings.repulsion * R / gamma if gamma > 1e-12 else P


def subspace(B, Q, n_components):
    """The columns with the largest θ in B a = θ Q a, each scaled to aᵀ Q a = 1."""
    return eigh(B, Q)[1][:, ::-1][:, :n_components]


# SP.2, the labels


def leave_one_out(X, y, normalize):
    """Whether ridge regression, and whether five neighbours, label each source row right without it."""
    design = np.column_stack([X, np.ones(len(X))])
    penalty = np.diag([0.003 * len(X) * X.var(axis=0).sum()] * X.shape[1] + [0])
    linear = []
    for row in range(len(X)):
        rest, targets = np.delete(design, row, axis=0), np.delete(one_hot(y, y.max() + 1), row, axis=0)
        linear.append(np.argmax(design[row] @ np.linalg.solve(rest.T @ rest + penalty, rest.T @ targets)))
    rows = unit_rows(X) if normalize else X
    neighbors = [max(voters, key=voters.count) for voters in y[nearest(rows, rows, 5, skip_self=True)[0]].tolist()]
    return linear == y, neighbors == y


def favours_linear(X, y, normalize):
    """The rule of `base_estimator="auto"`."""
    linear, neighbors = leave_one_out(X, y, normalize)
    clear = linear.mean() - neighbors.mean() >= max(0.03, 2 * np.sqrt(np.sum(linear != neighbors)) / len(y))
    return clear and 1 - linear.mean() > 0.15 * (1 - np.bincount(y).max() / len(y))


def expected_shares(y, settings):
    return np.bincount(y) / len(y) if settings.class_prior in (None, "source") else np.array(settings.class_prior)


def first_guess(Z, y, settings, reverse, last=None):
    """Y0. `last` are the last round's probabilities."""
    source, target, Y = Z[: len(y)], Z[len(y) :], one_hot(y, y.max() + 1)
    if (classifier := settings.base_estimator) not in (None, "paper"):
        if classifier == "linear":
            classifier, C = LogisticRegression(tol=1e-8), 3 / np.mean(np.sum(source**2, axis=1))
            classifier.set_params(**({"alpha": 1 / C} if hasattr(classifier, "alpha") else {"C": C}))
        return np.vstack([Y, classifier.fit(source, y).predict_proba(target)])
    found, squared = nearest(target, source, min(settings.n_votes, np.bincount(y).min()))
    some = spaced(len(target), settings.sample)
    weights = np.exp(-np.minimum(2 * squared / squared[some].mean(), 8)) if settings.soft else np.ones(found.shape)
    votes = np.zeros((len(target), len(source)))
    np.put_along_axis(votes, found, weights / weights[some].sum(axis=1).mean(), axis=1)
    if reverse and len(target) <= settings.large_sample:
        back = np.zeros_like(votes[some])
        np.put_along_axis(back.T, nearest(source, target[some], settings.n_votes)[0], 1, axis=1)
        if settings.class_prior == "estimated":
            expected = votes[some].sum(axis=0) @ Y if last is None else matched_priors(y, last, settings)
        else:
            expected = expected_shares(y, settings)
        back *= (expected / np.bincount(y))[y]
        reliance = settings.balance * (0.75 if settings.class_prior == "estimated" else 1)
        votes[some] += reliance / 2 * (back / back.sum(axis=1).mean() - votes[some])
    return np.vstack([Y, votes @ Y])


def propagate(W, Y0, alpha):
    """F."""
    return np.linalg.solve(np.diag(W.sum(axis=1)) - alpha * W, Y0)


def shares(F):
    return F / F.sum(axis=1, keepdims=True)


def balanced(F, prior, strength, settings):
    u = np.ones(len(prior))
    for _ in range(10):
        means = shares(F * u)[spaced(len(F), settings.large_sample)].mean(axis=0)
        u = np.divide(u * prior, means, out=np.zeros_like(u), where=prior > 0) ** strength
    some = F[spaced(len(F), settings.large_sample)]
    due = np.minimum(np.bincount(some.argmax(axis=1), minlength=len(u)), len(some) * prior)
    for power in (1, 0.75, 0.5, 0.25, 0):  # the first that starves no class
        factors = u**power * (prior > 0)
        if np.all((np.bincount((some * factors).argmax(axis=1), minlength=len(u)) >= 0.7 * due) | (due < 10)):
            break
    return shares(F * factors)


def choose_alpha(y, n_target, settings):
    """α."""
    rows = min(n_target, 2_000) if settings.class_prior == "estimated" else n_target
    usual = 0.8 if settings.base_estimator == "linear" else np.clip(1 - 20 * (y.max() + 1) / rows, 0.8, 0.995)
    return settings.alpha or usual


def target_scores(Z, Y0, y, settings):
    """The target rows of F, as shares."""
    n_source, C, F = len(y), y.max() + 1, Y0
    if settings.propagate:
        groups = np.r_[y, C + Y0[n_source:].argmax(axis=1)]
        F = propagate(graph(Z, groups, C, settings), Y0, choose_alpha(y, len(Z) - n_source, settings))
    return np.maximum(shares(F[n_source:].clip(0)), 1e-12)


def cut_cost(Z, y, settings):
    """How badly the source's class priors suit the target."""
    F, prior = target_scores(Z, first_guess(Z, y, settings, reverse=False), y, settings), np.bincount(y) / len(y)
    before, after = F.argmax(axis=1), balanced(F, prior, 0.8, settings).argmax(axis=1)
    links = affinities(Z, settings.n_neighbors)[len(y) :, len(y) :] > 0
    links &= spaced(len(F), settings.sample)[:, None]
    cut_before, cut_after = (np.mean((labels[:, None] != labels)[links]) for labels in (before, after))
    return np.abs(one_hot(after, len(prior)).mean(axis=0) - prior).sum() / 2 + 2 * (cut_after - cut_before)


def adapt(source, y, target, **given):
    """Every round of a fit."""
    settings = Settings(**given)
    X, tau, normalize = prepare(source, y, target, settings)
    if settings.base_estimator == "auto":
        settings = replace(settings, base_estimator="linear" if favours_linear(X[: len(y)], y, normalize) else None)
    start = None
    if settings.warm_rows:
        sources, targets = settings.warm_rows
        sampled, settings = run_rounds(X[np.r_[sources, len(y) + targets]], tau, normalize, y[sources], settings)
        start = sampled[-1].A
    return run_rounds(X, tau, normalize, y, settings, start)[0]


def run_rounds(X, tau, normalize, y, settings, start=None):
    """The rounds, and the settings that they end with. `start` is round 0's A, if a sample has found it."""

    def embed(proba, graph_on=None):
        B, Q = eigenproblem(X, tau, y, proba, settings, graph_on)
        A = subspace(B, Q, settings.n_components or max(40, 2 * (y.max() + 1)))
        A = start if proba is None and start is not None else A
        return B, Q, A, unit_rows(X @ A) if normalize else X @ A

    rounds, proba, paper = [], None, settings.base_estimator == "paper"
    if paper:
        proba = one_hot(y[nearest(X[len(y) :], X[: len(y)], 1)[0][:, 0]], y.max() + 1)
    while len(rounds) <= settings.max_iter:
        B, Q, A, Z = embed(proba)
        if paper and settings.feel:
            B, Q, A, Z = embed(proba, Z)
        checked = not rounds and start is None and settings.propagate and settings.class_prior is None
        if checked and cut_cost(Z, y, settings) > 0.27:
            settings = replace(settings, balance=0)
        Y0 = first_guess(Z, y, settings, reverse=not checked or len(X) - len(y) <= settings.sample, last=proba)
        F = target_scores(Z, Y0, y, settings)
        if settings.class_prior == "estimated":
            proba = shares(F)
        else:
            proba = balanced(F, expected_shares(y, settings), settings.balance, settings)
        rounds.append(Round(B, Q, A, Z, Y0, proba))
        if len(rounds) > 1 and np.mean(rounds[-1].labels != rounds[-2].labels) < settings.tol:
            break
    return rounds, settings


def adapt_by_shards(source, y, target, core, shard_rows, **given):
    """The target's probabilities, from a fit on the `core`'s rows of both domains. Rows must be at unit length."""
    sampled, y, C = (source[core[0]], target[core[1]]), y[core[0]], y.max() + 1
    settings, last = Settings(**given), adapt(sampled[0], y, sampled[1], **given)[-1]
    X = prepare(sampled[0], y, sampled[1], settings)[0]
    affine = [np.c_[unit_rows(rows), np.ones(len(rows))] for rows in (np.vstack(sampled), target)]
    embedded = unit_rows(affine[1] @ np.linalg.lstsq(affine[0], X)[0] @ last.A)
    F, k = target_scores(last.Z, last.Y0, y, settings), settings.n_neighbors
    landmarks, factors = np.vstack([one_hot(y, C), F]), (last.proba / F)[F.min(axis=1).argmax()]
    bandwidth, alpha = nearest(last.Z, last.Z, k, skip_self=True)[1].mean(), choose_alpha(y, len(F), settings)
    guessed = np.r_[y, C + last.Y0[len(y) :].argmax(axis=1)]
    table = attention_table(last.Z, guessed, C, one_hot(guessed, 2 * C))

    def links(rows, others):
        found, squared = nearest(rows, others, k, skip_self=rows is others)
        weights = np.zeros((len(rows), len(others)))
        np.put_along_axis(weights, found, np.exp(-np.minimum(squared / bandwidth, 30)), axis=1)
        return weights

    def solved(Z):
        V, W = links(Z, last.Z), links(Z, Z)
        guess = shares(V @ landmarks)
        if settings.base_estimator:
            guess = first_guess(np.vstack([last.Z[: len(y)], Z]), y, settings, reverse=False)[len(y) :]
        if not settings.propagate:
            return guess
        groups = C + guess.argmax(axis=1)
        V, W = V * table[np.ix_(groups, np.r_[y, C + last.labels])], np.maximum(W, W.T) * table[np.ix_(groups, groups)]
        D = np.diag(V.sum(axis=1) + W.sum(axis=1))
        return np.linalg.solve(D - alpha * W, (1 - alpha) * D @ guess + alpha * V @ landmarks)

    shards = np.split(embedded, range(shard_rows, len(target), shard_rows))
    return shares(np.vstack([solved(Z) for Z in shards]) * factors)
