"""The eigenproblem of SP.1 (Eq. 20), B a = θ Q a, and the terms that Q sums (Eq. 18).

The paper's terms are products of the 2C × r group means with themselves. Those for several domains and for known rows
are taken on a bounded sample.
"""

from functools import partial

import numpy as np
from scipy import linalg
from scipy.linalg import blas
from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh

from argda_scale.domains import Domains
from argda_scale.execution import samples
from argda_scale.execution.executors import Runner
from argda_scale.execution.plan import Sizing
from argda_scale.execution.samples import Draws, sample_size
from argda_scale.execution.sums import block_means, group_means
from argda_scale.io.readers import Reader, RowRange, Span
from argda_scale.messages import shortfall
from argda_scale.preprocessing.axes import lanczos_start, leading_eigenpairs
from argda_scale.preprocessing.pca_space import PcaSpace, outer_sum
from argda_scale.settings import Method

# The source's domains count for less: its scatter already holds their gaps, and its labels show which of them matter.
_BETWEEN_WEIGHTS = 0.15, 0.5
_BORROWED_ROWS = 3  # a group's gap counts as if it had this many more rows, at the side's mean
_KNOWN_WEIGHT = 0.1
_ROWS_A_CLASS = 3  # fewer known rows get less than the whole weight, so that one wrong label cannot merge two classes
_EIGSH_RANK, _EIGSH_SHARE = 256, 20  # `auto` uses eigsh past this rank, for a twentieth of its eigenvectors or fewer


def _proportions(sizes: np.ndarray) -> np.ndarray:
    """Each group's share of its domain."""
    domains = sizes.reshape(2, -1)
    return (domains / np.maximum(domains.sum(axis=1, keepdims=True), 1)).ravel()


def _weighted_outer(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Σ weight · o(row)."""
    scaled = rows * np.sqrt(weights)[:, None]
    return scaled.T @ scaled


def marginal(means: np.ndarray, sizes: np.ndarray, matched: np.ndarray | None) -> np.ndarray:
    """o(source mean - target mean). With `matched` priors, the source's mean is that of its classes in those."""
    signed = _proportions(sizes) * np.repeat([1, -1], len(sizes) // 2)
    if matched is not None:
        signed[: len(matched)] = matched
    gap = signed @ means
    return np.outer(gap, gap)


def conditional(means: np.ndarray, sizes: np.ndarray, matched: np.ndarray | None) -> np.ndarray:
    """The mean over classes of o(source class mean - target class mean), weighted by any `matched` priors."""
    weights = (sizes.reshape(2, -1).min(axis=0) > 0) * (np.ones(len(sizes) // 2) if matched is None else matched)
    source, target = np.split(means, 2)
    return _weighted_outer(source - target, weights / (weights.sum() or 1))


def repulsion(means: np.ndarray, sizes: np.ndarray, within_source: bool) -> np.ndarray:
    """The mean of o(m_g - m_h) over pairs of different class: source-target, and perhaps source-source.

    Empty groups are left out. The sum over all pairs has a closed form, and those of one class are taken off it.
    """
    present = (sizes.reshape(2, -1) > 0).astype(np.float64)
    (sources, targets), (source, target) = present.sum(axis=1), np.split(means, 2)
    centre = present[0] @ source / sources
    source, target = source - centre, target - centre
    partners = targets + sources * within_source
    total = partners * _weighted_outer(source, present[0]) + sources * _weighted_outer(target, present[1])
    total -= _weighted_outer(source - target, present.prod(axis=0))
    pairs = sources * targets - present.prod(axis=0).sum() + within_source * sources * (sources - 1) / 2
    return total / max(pairs, 1)


def scatter(moments: np.ndarray, means: np.ndarray, sizes: np.ndarray, weights: tuple[float, float]) -> np.ndarray:
    """The weighted within-group scatter of the two domains."""
    by_group = np.repeat(weights, len(sizes) // 2) * _proportions(sizes)
    return weights[0] * moments[0] + weights[1] * moments[1] - _weighted_outer(means, by_group)


def between_bytes(sizing: Sizing) -> int:
    layout = sizing.layout
    rows = min(layout.n, sample_size(layout.rank, samples.LARGE_SAMPLE_ROWS))
    return 28 * rows * (layout.rank + 2) * (layout.n_domains > 2)


def between_domains(draws: Draws, domains: Domains, rows: Reader, groups: np.ndarray, labelled: bool) -> np.ndarray:
    """MMD among the domains of one side: Σ w o(a domain's mean of a class - the side's mean of that class).

    The target has none until it is `labelled`.
    """
    total, size = np.zeros((rows.shape[1],) * 2), sample_size(rows.shape[1], samples.LARGE_SAMPLE_ROWS)
    for side, (start, stop) in enumerate(domains.sides[: 1 + labelled]):
        if not domains.domain_names.numbers(side):
            continue
        places = draws.sample("between domains", stop - start, size)
        sample, labels = rows.take(start + places), groups[start + places]
        classes = np.unique(labels, return_inverse=True)[1]
        subgroups = classes * len(domains.domain_names.sides) + domains.domain_of(side, places)
        _, firsts, subgroups, sizes = np.unique(subgroups, return_index=True, return_inverse=True, return_counts=True)
        gaps = (
            block_means(sample, subgroups, len(sizes))
            - block_means(sample, classes, classes.max() + 1)[classes[firsts]]
        )
        gaps = gaps * np.sqrt(sizes / len(places) * sizes / (sizes + _BORROWED_ROWS))[:, None]
        total += _BETWEEN_WEIGHTS[side] * gaps.T @ gaps
    return total


def known_term(draws: Draws, domains: Domains, rows: Reader, means: np.ndarray) -> np.ndarray:
    """The mean of o(a known row - the source's mean of its class). `means` are the groups'.

    Pseudo-labels show only the gaps that the embedding has already closed. A known row shows one that it has missed.
    """
    copies = domains.copies[draws.sample("known term", len(domains.copies), sample_size(rows.shape[1]))]
    gaps = rows.take(copies) - means[domains.labels[copies]]
    return _KNOWN_WEIGHT / max(len(copies), _ROWS_A_CLASS * domains.n_classes) * (gaps.T @ gaps)


def sums_without(
    runner: Runner, domains: Domains, space: PcaSpace, groups: np.ndarray, rejected: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The groups' means and sizes, and the sides' moments. `rejected` marks target rows, and never all."""
    if rejected is None:
        return *group_means(runner, space.rows, groups, domains.n_groups), space.moments
    groups = groups.copy()
    groups[slice(*domains.target)][rejected] = domains.n_groups
    means, sizes = group_means(runner, space.rows, groups, domains.n_groups + 1)
    task = partial(_products, RowRange(space.rows, *domains.target), rejected, runner.tile)
    lost = runner.total(task, runner.parts(domains.n_target), space.variance.nbytes)
    return means[:-1], sizes[:-1], space.moments_without(lost, domains.n_target, domains.n_target - sizes[-1])


def _products(rows: Reader, rejected: np.ndarray, tile: int, span: Span) -> np.ndarray:
    total = np.zeros((rows.shape[1],) * 2)
    for first, block in rows.blocks(*span, tile):
        total += outer_sum(block[rejected[first : first + len(block)]])
    return total


def cost_matrix(
    settings: Method,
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
    cost = scatter(moments, means, sizes, (weight / 2, weight / 2) if labelled else (weight, 0))
    cost[np.diag_indices_from(cost)] += settings.regularization
    if extra is not None:
        cost += extra
    if sizes[len(sizes) // 2 :].any():
        cost += marginal(means, sizes, matched)
    if not labelled:
        return cost
    cost += conditional(means, sizes, matched)
    if settings.repulsion:
        # CDDA and DGA-DA, which have neither attention nor the graph term, repel across the domains only.
        within_source = not settings.paper or settings.attention or bool(settings.feel)
        # At this weight Q stays positive definite for any `repulsion` under 1.
        if (gamma := linalg.eigvalsh(repulsion(_whitened(means, cost), sizes, within_source))[-1]) > 1e-12:
            cost -= settings.repulsion / gamma * repulsion(means, sizes, within_source)
    return cost


def _whitened(means: np.ndarray, cost: np.ndarray) -> np.ndarray:
    """The means where `cost` is the identity, on no more axes than they span."""
    whitened = linalg.solve_triangular(linalg.cholesky(cost, lower=True), means.T, lower=True)
    return (np.asarray(np.linalg.qr(whitened, mode="r")) if len(means) < len(cost) else whitened).T


def solve_eigenproblem(settings: Method, variance: np.ndarray, cost: np.ndarray, count: int) -> np.ndarray:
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
