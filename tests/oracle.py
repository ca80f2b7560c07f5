"""ARG-DA written out densely and literally, as the reference for the engine.

Everything is float64; M, W and the attention map are n x n; every solve is direct. It shares no code with
the package. Rows are samples, source rows first. Labels are 0 to C - 1, and a row's group is its class in
the source and C + its pseudo-label in the target.
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.linalg import eigh
from scipy.spatial.distance import cdist


@dataclass(frozen=True)
class Settings:
    n_components: int | None = None
    max_rank: int = 256
    n_neighbors: int = 8
    n_votes: int = 5
    regularization: float = 0.003
    compactness: float = 0.3
    repulsion: float = 0.25
    alpha: float | None = None
    balance: float = 0.8
    class_prior: tuple | None = None
    attention: bool = True
    feel: bool = True
    propagate: bool = True
    standardize: str | None = None
    normalize: bool | str = "auto"
    kernel: str | None = None
    kernel_params: dict | None = None
    max_iter: int = 10
    tol: float = 0.002


_PAPER = {"compactness": 0, "balance": 0, "n_votes": 1, "n_components": 200, "alpha": 0.9}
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
    proba: np.ndarray  # of the target rows

    @property
    def labels(self):
        return self.proba.argmax(axis=1)


# Preparation


def unit_rows(X):
    lengths = np.linalg.norm(X, axis=1, keepdims=True)
    return X / np.where(lengths > 0, lengths, 1)


def z_scores(X):
    return (X - X.mean(axis=0)) / np.where(X.std(axis=0) > 0, X.std(axis=0), 1)


def nearest(queries, rows, k, skip_self=False):
    """The k nearest rows of each query and their squared distances. Ties go to the earlier row."""
    distances = cdist(queries, rows, "sqeuclidean")
    if skip_self:
        np.fill_diagonal(distances, np.inf)
    found = np.argsort(distances, axis=1, kind="stable")[:, : min(k, len(rows) - skip_self)]
    return found, np.take_along_axis(distances, found, axis=1)


def working_space(X, max_rank):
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
    rank = working_space(X, X.shape[1])[0].shape[1]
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
    """The rows in the working space, τ, and whether rows are scaled to unit length."""
    domains = [np.asarray(rows, np.float64) for rows in (source, target)]
    X = np.vstack([z_scores(rows) for rows in domains] if settings.standardize == "domain" else domains)
    if settings.standardize == "joint":
        X = z_scores(X)
    normalize = scaling_keeps_classes(X, y) if settings.normalize == "auto" else settings.normalize
    if normalize:
        X = unit_rows(X)
    if settings.kernel:
        X = kernel_features(X, settings.kernel, **settings.kernel_params or {})
    return *working_space(X, settings.max_rank), normalize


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


def attention_table(X, groups, C):
    table = np.ones((2 * C, 2 * C))
    for pairs, base in zip(group_pairs(groups, C), (1, 0, 0), strict=True):
        gaps = [np.trace(X.T @ mmd_matrix(groups == g, groups == h) @ X) for g, h in pairs]
        if pairs and max(gaps) > negligible(X):
            for (g, h), gap in zip(pairs, gaps, strict=True):
                table[g, h] = table[h, g] = max(base + gap / max(gaps), 1e-3)
    return table


def attended_links(X, groups, C, settings):
    """The directed W, times the n x n attention map."""
    table = attention_table(X, groups, C) if settings.attention else np.ones((2 * C, 2 * C))
    return affinities(X, settings.n_neighbors) * table[np.ix_(groups, groups)]


def graph(X, groups, C, settings):
    """W_AM. The attention map is symmetric, so it does not matter that it is applied before the maximum."""
    links = attended_links(X, groups, C, settings)
    return np.maximum(links, links.T)


# SP.1, the embedding


def mean_mmd(groups, pairs):
    total = sum((mmd_matrix(groups == g, groups == h) for g, h in pairs), np.zeros((len(groups),) * 2))
    return total / max(len(pairs), 1)


def scatter(X, groups):
    deviations = X - np.array([X[groups == g].mean(axis=0) for g in groups])
    return deviations.T @ deviations / len(X)


def pencil(X, tau, y, pseudo_labels, settings):
    """B and Q. In round 0, `pseudo_labels` is None."""
    n_source, C = len(y), y.max() + 1
    in_source = np.arange(len(X)) < n_source
    B = X.T @ X / len(X)
    P = X.T @ mmd_matrix(in_source, ~in_source) @ X + settings.regularization * tau * np.eye(X.shape[1])
    if pseudo_labels is None:
        return B, P + settings.compactness * scatter(X[:n_source], y)

    groups = np.r_[y, C + pseudo_labels]
    same_class, within_source, across = group_pairs(groups, C)
    P += X.T @ mean_mmd(groups, same_class) @ X
    P += settings.compactness * (scatter(X[:n_source], y) + scatter(X[n_source:], pseudo_labels)) / 2
    if settings.feel:
        links = attended_links(X, groups, C, settings)
        W = links + links.T
        D = np.diag(W.sum(axis=1))
        P += X.T @ (D - W) @ X / np.trace(D)
    R = X.T @ mean_mmd(groups, within_source + across) @ X
    gamma = eigh(R, P, eigvals_only=True)[-1]
    return B, P - settings.repulsion * R / gamma if gamma > 1e-12 else P


def subspace(B, Q, n_components):
    """The columns with the largest θ in B a = θ Q a, each scaled to aᵀ Q a = 1."""
    return eigh(B, Q)[1][:, ::-1][:, :n_components]


# SP.2, the labels


def votes(Z, y, n_votes):
    """Y0."""
    one_hot = np.eye(y.max() + 1)[y]
    found, _ = nearest(Z[len(y) :], Z[: len(y)], min(n_votes, np.bincount(y).min()))
    return np.vstack([one_hot, one_hot[found].mean(axis=1)])


def propagate(W, Y0, alpha):
    """F."""
    return np.linalg.solve(np.diag(W.sum(axis=1)) - alpha * W, Y0)


def shares(F):
    return F / F.sum(axis=1, keepdims=True)


def balanced(F, prior, strength):
    u = np.ones(len(prior))
    for _ in range(10):
        means = shares(F * u).mean(axis=0)
        u = np.divide(u * prior, means, out=np.zeros_like(u), where=prior > 0) ** strength
    return shares(F * u)


def target_probabilities(Z, y, settings):
    n_source, C = len(y), y.max() + 1
    F = Y0 = votes(Z, y, settings.n_votes)
    if settings.propagate:
        groups = np.r_[y, C + Y0[n_source:].argmax(axis=1)]
        alpha = settings.alpha
        if alpha is None:
            alpha = np.clip(1 - 20 * C / (len(Z) - n_source), 0.8, 0.995)
        F = propagate(graph(Z, groups, C, settings), Y0, alpha)
    F = np.maximum(shares(F[n_source:].clip(0)), 1e-12)
    prior = np.bincount(y) / n_source if settings.class_prior is None else np.array(settings.class_prior)
    return balanced(F, prior, settings.balance)


def adapt(source, y, target, **given):
    """Every round of a fit."""
    settings = Settings(**given)
    X, tau, normalize = prepare(source, y, target, settings)
    rounds = []
    while len(rounds) <= settings.max_iter:
        previous = rounds[-1].labels if rounds else None
        B, Q = pencil(X, tau, y, previous, settings)
        A = subspace(B, Q, settings.n_components or max(40, 2 * (y.max() + 1)))
        Z = unit_rows(X @ A) if normalize else X @ A
        rounds.append(Round(B, Q, A, Z, target_probabilities(Z, y, settings)))
        if previous is not None and np.mean(rounds[-1].labels != previous) < settings.tol:
            break
    return rounds
