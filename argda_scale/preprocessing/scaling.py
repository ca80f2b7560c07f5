"""Fit the feature map: clipping, scaling, and the Nyström features of kernel ARG-DA (Eq. 23). Warn of mixed units."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import sparse

from argda_scale.domains import SOURCE, TARGET
from argda_scale.errors import InputError
from argda_scale.execution.executors import Runner
from argda_scale.execution.layout import Layout
from argda_scale.execution.plan import Sizing
from argda_scale.execution.samples import Draws
from argda_scale.io.readers import Block, Reader, Span, stack
from argda_scale.messages import warn
from argda_scale.preprocessing.features import Clipping, Features, Kernel, as_float, purity, unit_rows
from argda_scale.preprocessing.survey import SURVEY_ROWS, Inputs, Survey, sample_bytes
from argda_scale.settings import Method

_BORROWED_ROWS = 10  # a domain's variances count as if it had this many more rows, with the variances of its side
_ORDINARY = 0.9  # the share of a domain's rows that are taken to be sound
_OUTLYING = 100  # times the largest value of such a row
_FEWEST_CLIPPED = 10  # of a domain that sets a scale of its own
_MIXED_UNITS = 30  # ratio of the largest column's deviation to the median column's
_SWOLLEN = 3  # ratio of a target column's deviation to the largest in the source
_FEWEST_COMPARED = 20
KERNEL_LIBRARIES = "sklearn.kernel_approximation", "sklearn.gaussian_process"  # `pairwise_kernels` loads the second
_GAMMA_ROWS = 500
_DISTANCES = {"rbf": ("euclidean", 2), "laplacian": ("manhattan", 1)}


def scaling_bytes(sizing: Sizing) -> int:
    """Copies of the survey's sample and the products of its source rows, or else the sums of every domain."""
    layout = sizing.layout
    sums = 16 * layout.n_domains * layout.n_features * (layout.n_domains > 2)
    samples = 4 * sample_bytes(layout) + 24 * min(layout.n_source, SURVEY_ROWS) ** 2
    return max(samples, sizing.input_tasks(sums) + 4 * sums)


def fit_features(runner: Runner, settings: Method, inputs: Inputs, seen: Survey, clipping: Clipping | None) -> Features:
    draws = Draws(settings.random_state)
    features = Features(inputs.layout.stays_sparse, clipping=clipping)
    if settings.standardize:
        features = _standardized(runner, inputs, seen, features, settings.standardize == "joint")
    unit = settings.normalize
    if unit == "auto":
        samples = [
            features(rows, inputs.domains.domain_of(side, seen.rows[side])) for side, rows in enumerate(seen.samples)
        ]
        unit = _unit_rows_keep_classes(samples, inputs.domains.labels[seen.rows[SOURCE]], draws.rng("rank"))
    features = replace(features, unit=bool(unit))
    return _with_kernel(draws, settings, inputs, features) if settings.kernel else features


def _standardized(runner: Runner, inputs: Inputs, seen: Survey, raw: Features, jointly: bool) -> Features:
    """The features as z-scores. Wide sparse input is not centred, since that would make it dense."""
    layout, domains = inputs.layout, inputs.domains
    sides = domains.domain_names.sides
    # Sums are taken around a row of each side, so that a large offset cannot cancel the variance.
    pivots = np.zeros((len(sides), layout.n_features))
    if not layout.stays_sparse:
        pivots[:] = np.array([raw(seen.samples[side][:1], 0)[0] for side in (0, -1)])[sides]
    sums = runner.total(partial(_column_sums, inputs, raw, pivots), runner.parts(layout.n), 2 * pivots.nbytes)
    rows = domains.domain_sizes.copy()
    for side in np.unique(sides[2:]):
        sums[:, side], rows[side] = sums[:, sides == side].sum(axis=1), rows[sides == side].sum()
    offset, square = sums / np.maximum(rows, 1)[:, None]
    means, variances = pivots + offset, np.maximum(square - offset**2, 0)
    if jointly or rows[1] < 2:
        mean = np.average(means[:2], axis=0, weights=rows[:2])
        variances[:] = np.average(variances[:2] + (means[:2] - mean) ** 2, axis=0, weights=rows[:2])
        means[:] = mean
    else:
        for side in np.unique(sides[2:]):
            own = 2 + np.flatnonzero(sides[2:] == side)
            means[own], variances[own] = _borrowing(means[side], means[own], variances[own], rows[own])
    scale = np.sqrt(variances)
    scale[scale <= (1e-7 if layout.stays_sparse else 1e-14) * np.abs(means)] = 1  # constant, but for rounding
    return replace(raw, shift=None if layout.stays_sparse else means, scale=scale)


def _borrowing(
    pool: np.ndarray, means: np.ndarray, variances: np.ndarray, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The means and variances of one side's domains, shrunk towards the side's pool: the more, the fewer rows."""
    within = rows @ variances / max(rows.sum() - len(rows), 1)
    varying = within > 0
    weights = own_weights((means - pool)[:, varying] / np.sqrt(within[varying]), rows, varying.sum())
    variances = (rows[:, None] * variances + _BORROWED_ROWS * within) / (rows[:, None] - 1 + _BORROWED_ROWS)
    return pool + np.where(varying, weights[:, None], 1) * (means - pool), variances


def _column_sums(inputs: Inputs, raw: Features, pivots: np.ndarray, span: Span) -> np.ndarray:
    """Each domain's sum of rows, and of their squares."""
    sums, keep_sparse = np.zeros((2, *pivots.shape)), inputs.layout.stays_sparse
    for _, (block, domain) in inputs.mapped(lambda block, domain: (raw(block, domain), domain), span):
        for number in np.unique(domain):
            rows = block if np.ndim(domain) == 0 else block[domain == number]
            if not keep_sparse:
                rows -= pivots[number]
            sums[0, number] += rows.sum(axis=0)
            sums[1, number] += (rows * rows).sum(axis=0)
    return sums


def _unit_rows_keep_classes(samples: list[Block], labels: np.ndarray, rng: np.random.Generator) -> bool:
    """False if the data has rank 3 or less, or unit rows cost its nearest neighbours 5 points of purity."""
    both = stack(samples)
    sketch = both @ rng.standard_normal((both.shape[1], 8))
    spectrum = np.linalg.svd(sketch - sketch.mean(axis=0), compute_uv=False)
    if np.count_nonzero(spectrum > 1e-6 * spectrum[0]) <= 3:
        return False
    source = samples[SOURCE]
    own = np.arange(len(labels))
    before = purity(_nearest(_gram(source)), own, labels, beyond_chance=False)
    unit = unit_rows(both.copy())
    mean, source = unit.mean(axis=0), unit[: len(labels)]
    along = source @ mean
    gram = _gram(source)
    gram -= along - mean @ mean
    gram -= along[:, None]
    lengths = np.sqrt(np.maximum(np.diag(gram), 1e-30))
    gram /= lengths
    gram /= lengths[:, None]
    return purity(_nearest(gram), own, labels, beyond_chance=False) >= before - 0.05


def _gram(sample: Block) -> np.ndarray:
    gram = sample @ sample.T
    return gram.toarray() if sparse.issparse(gram) else gram


def _nearest(gram: np.ndarray) -> np.ndarray:
    """Each row's 5 nearest others, from the rows' inner products, which it overwrites."""
    gram -= np.diag(gram) / 2
    found = [np.arange(len(gram))]
    for _ in range(min(5, len(gram) - 1)):
        gram[found[0], found[-1]] = -np.inf
        found.append(gram.argmax(axis=1))
    return np.column_stack(found[1:])


def own_weights(gaps: np.ndarray, sizes: np.ndarray, noise: float) -> np.ndarray:
    """The weight of each domain's gap to the pool, for rows whose variance within a domain is `noise` in all.

    A gap is the domain's true offset plus a sampling error of `noise` / size. The offsets' variance is estimated
    over all the domains, and the weight is its share of the two.
    """
    errors = noise / np.maximum(sizes, 1)
    between = max(float(np.average(np.square(gaps).sum(axis=1) - errors, weights=sizes)), 0)
    return between / np.maximum(between + errors, np.finfo(float).tiny)


def fit_clipping(inputs: Inputs, seen: Survey) -> Clipping | None:
    """If the input has outliers, such as a fill value, warn, and give the clipping for them."""
    keep_sparse, cell = inputs.layout.stays_sparse, seen.largest
    heights = np.concatenate([_heights(as_float(sample, keep_sparse)) for sample in seen.samples])
    ids = np.concatenate(
        [np.broadcast_to(inputs.domains.domain_of(side, rows), len(rows)) for side, rows in enumerate(seen.rows)]
    )
    by_domain = [heights[(ids == number) & (heights > 0)] for number in np.unique(ids)]
    ordinary = max(
        (np.quantile(own, _ORDINARY, method="lower") for own in by_domain if len(own) >= _FEWEST_CLIPPED),
        default=np.inf,
    )
    if abs(cell.value) <= (limit := float(_OUTLYING * ordinary)):
        return None
    reader = inputs.readers[cell.side]
    warn(
        f"{reader.name} holds {cell.value:.10g} in row {cell.row}, column {reader.column_name(cell.column)} (counting "
        f"from 0), where most rows stay within ±{ordinary:.3g}. Values beyond ±{limit:.3g} were moved to the edge of "
        "their column's range. If they stand for missing values, fill them in; if they are real, take logarithms."
    )
    if keep_sparse:
        return Clipping(limit, np.array([[-ordinary], [ordinary]]))
    sound = np.concatenate([as_float(sample, False) for sample in seen.samples])[heights <= limit]
    return Clipping(limit, np.array([sound.min(axis=0), sound.max(axis=0)]))


def _heights(block: Block) -> np.ndarray:
    heights = abs(block).max(axis=1)
    return heights.toarray().ravel() if sparse.issparse(heights) else heights


def warn_of_units(settings: Method, inputs: Inputs, seen: Survey, clipping: Clipping | None) -> None:
    if settings.standardize or inputs.layout.stays_sparse:
        return
    clipped = Features(False, clipping=clipping)
    variances = [clipped(sample, side).var(axis=0) for side, sample in enumerate(seen.samples)]
    message = _mixed(variances[SOURCE], inputs.readers[SOURCE])
    if not message and min(map(len, seen.rows)) >= _FEWEST_COMPARED:
        message = _swollen(variances[SOURCE], variances[TARGET], inputs.readers[TARGET])
    if message:
        warn(message)


def _mixed(variances: np.ndarray, source: Reader) -> str | None:
    varying = np.sort(variances[variances > 0])
    if len(varying) < 2 or varying[-1] <= max(varying.sum() / 2, _MIXED_UNITS**2 * varying[len(varying) // 2 - 1]):
        return None
    return (
        f"Column {source.column_name(variances.argmax())} holds {varying[-1] / varying.sum():.0%} of the variance, so "
        "it decides nearly every distance. If the columns are in different units, "
        "set standardize to 'joint' or 'domain'."
    )


def _swollen(before: np.ndarray, after: np.ndarray, target: Reader) -> str | None:
    """A warning of target columns that vary far more than any in the source, as after a scaler fitted on it."""
    if not (both := (before > 0) & (after > 0)).any():
        return None
    overall = max(1, float(np.median(after[both] / before[both])))
    columns = np.argsort(-after, kind="stable")[: np.count_nonzero(after > _SWOLLEN**2 * overall * before.max())]
    if (share := after[columns].sum() / after.sum()) < 1 / 4:
        return None
    names = ", ".join(map(target.column_name, columns[:8])) + ", ..." * (len(columns) > 8)
    return (
        f"In {target.name}, column{'s' * (len(columns) > 1)} {names} hold{'s' * (len(columns) == 1)} {share:.0%} of "
        "the variance, far more than any column of the source. If a scaler was fitted on the source alone, fit it on "
        "both domains or leave it out. Or set standardize to 'joint'."
    )


def kernel_bytes(layout: Layout) -> tuple[int, int]:
    """The memory that fitting the kernel takes, and the memory of the fitted kernel."""
    width = layout.width * bool(layout.settings.kernel)
    return 56 * width**2, 8 * width * (width + layout.input_values)


def _with_kernel(draws: Draws, settings: Method, inputs: Inputs, features: Features) -> Features:
    """Draw the landmarks from both domains. Unless given, gamma is 1 over their mean distance in the kernel."""
    from sklearn.kernel_approximation import Nystroem
    from sklearn.metrics import pairwise_distances

    name, params = str(settings.kernel), dict(settings.kernel_params or {})
    rows = draws.sample("landmarks", inputs.layout.n, inputs.layout.width)
    landmarks = inputs.take(features, rows)
    if name in _DISTANCES and "gamma" not in params:
        metric, power = _DISTANCES[name]
        some = landmarks[draws.sample("gamma", len(rows), _GAMMA_ROWS)]
        params["gamma"] = 1 / (float((pairwise_distances(some, metric=metric) ** power).mean()) or 1)
    try:
        fitted = Nystroem(name, n_components=len(rows), random_state=0, **params).fit(landmarks)
    except (ValueError, TypeError) as error:
        raise InputError(f"The {name} kernel cannot take these rows ({error}); choose another.") from None
    return replace(features, kernel=Kernel(name, params, fitted.components_, fitted.normalization_))
