"""The method without the engine, twice: in the paper's dense form, and from stock parts.

Both use the engine's default settings and its attention table, and share everything but the graph and its solver.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import cg
from sklearn.decomposition import PCA
from sklearn.metrics import euclidean_distances
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize
from threadpoolctl import threadpool_info, threadpool_limits

from argda_scale import ARGDA
from argda_scale.method.graph import Attention

DEFAULTS = ARGDA()


class Dense:
    """n × n weights in float64, and a Cholesky solve."""

    dtype = np.float64

    def affinity(self, rows):
        weights = euclidean_distances(rows, squared=True)
        np.fill_diagonal(weights, np.inf)
        # The bandwidth is the sparse form's, which makes the two comparable in accuracy.
        weights /= -np.partition(weights[::20], DEFAULTS.n_neighbors, axis=1)[:, : DEFAULTS.n_neighbors].mean() / 4
        return np.exp(np.maximum(weights, -60, out=weights), out=weights)

    def attend(self, weights, table, groups):
        present, places = np.unique(groups, return_inverse=True)
        attended = table[present[:, None], present].astype(np.float64)[:, places][places]
        attended *= weights
        return attended

    def solve(self, weights, alpha, seeds):
        degree = weights.sum(axis=1)
        weights *= -alpha
        np.fill_diagonal(weights, degree)
        factor = linalg.cho_factor(weights.T, overwrite_a=True, check_finite=False)
        return linalg.cho_solve(factor, seeds, check_finite=False)


class Stock:
    """pynndescent, scipy.sparse in float32, and a preconditioned CG for each class, on all threads."""

    dtype = np.float32

    def affinity(self, rows):
        from pynndescent import NNDescent

        k = DEFAULTS.n_neighbors
        index = NNDescent(rows, n_neighbors=k + 2, n_trees=4, random_state=0)  # its fastest in the graph suite
        found, distances = (part[:, 1 : k + 1] for part in index.neighbor_graph)
        values = np.exp(-np.minimum(distances**2 / np.mean(distances**2), 30))
        weights = sparse.csr_array((values.ravel(), found.ravel(), np.arange(len(rows) + 1) * k), (len(rows),) * 2)
        return weights.maximum(weights.T).tocoo()

    def attend(self, weights, table, groups):
        values = weights.data * table[groups[weights.row], groups[weights.col]]
        return sparse.csr_array((values, (weights.row, weights.col)), weights.shape)

    def solve(self, weights, alpha, seeds):
        degree = weights.sum(axis=1)
        system, jacobi = (sparse.diags_array(degree) - np.float32(alpha) * weights), sparse.diags_array(1 / degree)
        with ThreadPoolExecutor(threadpool_info()[0]["num_threads"]) as pool, threadpool_limits(1):
            return np.column_stack(list(pool.map(lambda column: cg(system, column, rtol=1e-3, M=jacobi)[0], seeds.T)))


def _means(rows, groups, count):
    members = sparse.csr_array((np.ones(len(rows), rows.dtype), (groups, np.arange(len(rows)))), (count, len(rows)))
    sizes = members.sum(axis=1)
    return members @ rows / np.maximum(sizes, 1)[:, None], sizes


def _mean_outer(gaps):
    return gaps.T @ gaps / len(gaps)


def _mapping(form, rows, n_source, groups, classes, affinity):
    """SP.1. Round 0 has no `affinity`, and no target groups."""
    means, sizes = _means(rows, groups, 2 * classes)
    variance, within = _mean_outer(rows), rows - means[groups]
    cost = _mean_outer((rows[:n_source].mean(axis=0) - rows[n_source:].mean(axis=0))[None]).astype(np.float64)
    cost += DEFAULTS.regularization * np.trace(variance) * np.eye(len(cost))
    if affinity is None:
        cost += DEFAULTS.compactness * _mean_outer(within[:n_source])
    else:
        cost += DEFAULTS.compactness * (_mean_outer(within[:n_source]) + _mean_outer(within[n_source:])) / 2
        cost += _mean_outer((means[:classes] - means[classes:])[sizes[classes:] > 0])
        weights = form.attend(affinity, Attention(means, sizes, 1e-12), groups)
        degree = weights.sum(axis=1)
        cost += rows.T @ (degree[:, None] * rows - weights @ rows) / degree.sum()
        pairs = [(g, h) for g in range(classes) for h in range(g + 1, 2 * classes) if h != g + classes and sizes[h]]
        repulsion = _mean_outer(np.array([means[g] - means[h] for g, h in pairs]))
        cost -= DEFAULTS.repulsion * repulsion / linalg.eigvalsh(repulsion, cost)[-1]
    return linalg.eigh(variance, cost)[1][:, -max(40, 2 * classes) :].astype(form.dtype)


def _labels(form, embedded, y, classes):
    """SP.2."""
    n_source, n_target = len(y), len(embedded) - len(y)
    distances, voters = (
        NearestNeighbors(n_neighbors=DEFAULTS.n_votes).fit(embedded[:n_source]).kneighbors(embedded[n_source:])
    )
    votes = np.exp(-2 * distances**2 / np.mean(distances**2))
    one_hot = np.eye(classes, dtype=form.dtype)[y]
    guess = np.einsum("ij,ijc->ic", votes / votes.sum(axis=1).mean(), one_hot[voters]).astype(form.dtype)
    groups = np.concatenate([y, classes + guess.argmax(axis=1)])
    table = Attention(*_means(embedded, groups, 2 * classes), 1e-12)
    alpha = np.clip(1 - 20 * classes / n_target, 0.8, 0.995)
    scores = form.solve(form.attend(form.affinity(embedded), table, groups), alpha, np.vstack([one_hot, guess]))
    shares, factors = np.maximum(normalize(np.maximum(scores[n_source:], 0), "l1"), 1e-12), np.ones(classes)
    for _ in range(10):
        factors = (factors * one_hot.mean(axis=0) / normalize(shares * factors, "l1").mean(axis=0)) ** DEFAULTS.balance
    return (shares * factors).argmax(axis=1)


def adapt(form, X, y, target, max_iter=DEFAULTS.max_iter):
    """Yield the target's labels after each round."""
    rows = normalize(np.vstack([X, target]).astype(form.dtype))
    rows = PCA(min(DEFAULTS.max_rank, *rows.shape), svd_solver="covariance_eigh").fit_transform(rows)
    classes, labels, affinity = int(y.max()) + 1, np.zeros(len(target), int), None
    for number in range(max_iter + 1):
        if number == 1:
            affinity = form.affinity(rows)
        mapping = _mapping(form, rows, len(y), np.concatenate([y, classes + labels]), classes, affinity)
        labels, before = _labels(form, normalize(rows @ mapping), y, classes), labels
        yield labels
        if number and np.mean(labels != before) < 0.002:
            return
