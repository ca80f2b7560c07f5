"""Assemble and solve the eigenproblem of SP.1 (Eq. 20): B a = θ Q a for the largest θ."""

import warnings

import numpy as np
from scipy import linalg
from scipy.sparse.linalg import ArpackError, LinearOperator, aslinearoperator, eigsh
from sklearn.exceptions import ConvergenceWarning

from argda_scale.embedding import terms
from argda_scale.embedding.terms import Quadratic
from argda_scale.settings import Method

_EIGSH_RANK = 1_024  # `auto` uses eigsh past this rank, for a tenth of its eigenvectors or fewer


def cost_matrix(
    method: Method,
    moments: np.ndarray,
    means: np.ndarray,
    sizes: np.ndarray,
    labelled: bool,
    graph_term: np.ndarray | None,
) -> Quadratic:
    """Q. `moments` are the domains' mean outer products in the working space, where τ = 1.

    Until the target is `labelled`, all its rows are in one group, and only its mean is used.
    """
    weight = method.compactness
    dense, core = terms.scatter(moments, sizes, (weight / 2, weight / 2) if labelled else (weight, 0))
    dense[np.diag_indices_from(dense)] += method.regularization
    if sizes[len(sizes) // 2 :].any():
        core += terms.marginal(sizes)
    if not labelled:
        return Quadratic(dense, means, core)
    core += terms.conditional(sizes)
    cost = Quadratic(dense if graph_term is None else dense + graph_term, means, core)
    if method.repulsion:
        repulsion = Quadratic(np.zeros_like(dense), means, terms.repulsion(sizes))
        # At this weight Q stays positive definite for any `repulsion` under 1.
        if (gamma := _largest(repulsion, cost, 1, method)[0][0]) > 1e-12:
            core -= method.repulsion / gamma * repulsion.core
    return cost


def solve_pencil(method: Method, variance: np.ndarray, cost: Quadratic, count: int) -> np.ndarray:
    """A: the `count` leading eigenvectors of `variance` against `cost`, each scaled to aᵀ Q a = 1."""
    vectors = _largest(variance, cost, min(count, len(variance)), method)[1]
    return vectors * np.sign(vectors[np.abs(vectors).argmax(axis=0), np.arange(vectors.shape[1])])


def _largest(
    gain: Quadratic | np.ndarray, cost: Quadratic, count: int, method: Method
) -> tuple[np.ndarray, np.ndarray]:
    matrix = cost.matrix()
    rank = len(matrix)
    worthwhile = method.eigen_solver == "auto" and rank > _EIGSH_RANK and 10 * count <= rank
    if (method.eigen_solver == "eigsh" or worthwhile) and count < rank - 1:
        factor = linalg.cho_factor(matrix)
        inverse = LinearOperator(matrix.shape, lambda x: linalg.cho_solve(factor, x, check_finite=False), dtype=float)
        operator = gain.operator() if isinstance(gain, Quadratic) else aslinearoperator(gain)
        try:
            values, vectors = eigsh(operator, count, cost.operator(), Minv=inverse, which="LA", rng=0)
            return values[::-1], vectors[:, ::-1]
        except ArpackError as error:
            warnings.warn(f"eigsh stopped short ({error}); eigh was used.", ConvergenceWarning, stacklevel=2)
    dense = gain.matrix() if isinstance(gain, Quadratic) else gain
    if 8 * count < rank:
        values, vectors = linalg.eigh(dense, matrix, subset_by_index=(rank - count, rank - 1))
        if len(values) == count:  # LAPACK's bisection can return fewer when eigenvalues are tied
            return values[::-1], vectors[:, ::-1]
    values, vectors = linalg.eigh(dense, matrix)
    return values[::-1][:count], vectors[:, ::-1][:, :count]
