"""Assemble and solve the eigenproblem of SP.1 (Eq. 20): B a = θ Q a for the largest θ."""

import numpy as np
from scipy import linalg
from scipy.linalg import blas
from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh

from argda_scale.messages import shortfall
from argda_scale.method.embedding import terms
from argda_scale.preprocessing.axes import lanczos_start, leading_eigenpairs
from argda_scale.settings import EmbeddingSettings

_EIGSH_RANK, _EIGSH_SHARE = 256, 20  # `auto` uses eigsh past this rank, for a twentieth of its eigenvectors or fewer


def cost_matrix(
    settings: EmbeddingSettings,
    moments: np.ndarray,
    means: np.ndarray,
    sizes: np.ndarray,
    labelled: bool,
    extra: np.ndarray | None,
    matched: np.ndarray | None,
) -> np.ndarray:
    """Q. `moments` are the domains' mean outer products in the PCA space, where τ = 1.
    `extra` holds the terms that need more than the groups' means, and `matched` the priors of the MMD terms.

    Until the target is `labelled`, all its rows are in one group, and only its mean is used.
    """
    weight = settings.compactness
    cost = terms.scatter(moments, means, sizes, (weight / 2, weight / 2) if labelled else (weight, 0))
    cost[np.diag_indices_from(cost)] += settings.regularization
    if extra is not None:
        cost += extra
    if sizes[len(sizes) // 2 :].any():
        cost += terms.marginal(means, sizes, matched)
    if not labelled:
        return cost
    cost += terms.conditional(means, sizes, matched)
    if settings.repulsion:
        # CDDA and DGA-DA, which have neither attention nor the graph term, repel across the domains only.
        within_source = not settings.paper or settings.attention or bool(settings.feel)
        # At this weight Q stays positive definite for any `repulsion` under 1.
        if (gamma := linalg.eigvalsh(terms.repulsion(_whitened(means, cost), sizes, within_source))[-1]) > 1e-12:
            cost -= settings.repulsion / gamma * terms.repulsion(means, sizes, within_source)
    return cost


def _whitened(means: np.ndarray, cost: np.ndarray) -> np.ndarray:
    """The means where `cost` is the identity, on no more axes than they span."""
    whitened = linalg.solve_triangular(linalg.cholesky(cost, lower=True), means.T, lower=True)
    return (np.asarray(np.linalg.qr(whitened, mode="r")) if len(means) < len(cost) else whitened).T


def solve_eigenproblem(settings: EmbeddingSettings, variance: np.ndarray, cost: np.ndarray, count: int) -> np.ndarray:
    """A: the `count` leading eigenvectors of `variance` against `cost`, each scaled to aᵀ Q a = 1."""
    rank, vectors = len(variance), None
    count = min(count, rank)
    worthwhile = settings.eigen_solver == "auto" and rank > _EIGSH_RANK and _EIGSH_SHARE * count <= rank
    if (settings.eigen_solver == "eigsh" or worthwhile) and count < rank - 1:
        try:
            vectors = _by_lanczos(variance, cost, count)
        except ArpackError as error:
            shortfall(f"eigsh stopped short ({error}); eigh was used.")
    vectors = (leading_eigenpairs(count, variance, cost)[1] if vectors is None else vectors)[:, ::-1]
    return vectors * np.sign(vectors[np.abs(vectors).argmax(axis=0), np.arange(count)])


def _by_lanczos(variance: np.ndarray, cost: np.ndarray, count: int) -> np.ndarray:
    """eigsh on L⁻¹ B L⁻ᵀ, for Q = L Lᵀ. A step then reads three triangles, under half of ARPACK's general mode."""
    factor = linalg.cholesky(cost, lower=True)

    def product(x: np.ndarray) -> np.ndarray:
        spread = blas.dsymv(1, variance.T, blas.dtrsv(factor, x, lower=True, trans=True))
        return blas.dtrsv(factor, spread, lower=True)

    vectors = eigsh(
        LinearOperator(cost.shape, product, dtype=np.float64),
        count,
        which="LA",
        **lanczos_start(np.random.default_rng(0), len(cost)),
    )[1]
    return linalg.solve_triangular(factor, vectors, lower=True, trans="T")
