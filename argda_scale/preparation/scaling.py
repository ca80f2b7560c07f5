"""Decide how rows are scaled: the columns' means and deviations, and whether rows go to unit length."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import sparse

from argda_scale.basics.domains import SOURCE
from argda_scale.basics.samples import Draws
from argda_scale.basics.settings import PreparationSettings
from argda_scale.basics.spans import Span
from argda_scale.blocks.needs import Room
from argda_scale.blocks.readers import Block, stack
from argda_scale.blocks.runner import Runner
from argda_scale.preparation.borrowing import own_weights
from argda_scale.preparation.features import Features, Fence, unit_rows
from argda_scale.preparation.inputs import Inputs
from argda_scale.preparation.survey import SURVEY_ROWS, Survey, sample_bytes

_BORROWED_ROWS = 10  # a domain's variances count as if it had this many more rows, with the variances of its side


def scaling_bytes(room: Room) -> int:
    """Copies of the survey's sample and the products of its source rows, or else the sums of every domain."""
    layout = room.layout
    sums = 16 * layout.n_domains * layout.n_features * (layout.n_domains > 2)
    return max(
        4 * sample_bytes(layout) + 32 * min(layout.n_source, SURVEY_ROWS) ** 2, room.input_tasks(sums) + 4 * sums
    )


def fit_scaling(
    runner: Runner, draws: Draws, settings: PreparationSettings, inputs: Inputs, seen: Survey, fence: Fence | None
) -> Features:
    features = Features(inputs.layout.stays_sparse, fence=fence)
    if settings.standardize:
        features = _standardized(runner, inputs, seen, features, settings.standardize == "joint")
    unit = settings.normalize
    if unit == "auto":
        samples = [
            features(rows, inputs.domains.domain_of(side, seen.rows[side])) for side, rows in enumerate(seen.samples)
        ]
        unit = _unit_rows_keep_classes(samples, inputs.domains.labels[seen.rows[SOURCE]], draws.rng("rank"))
    return replace(features, unit=bool(unit))


def _standardized(runner: Runner, inputs: Inputs, seen: Survey, raw: Features, jointly: bool) -> Features:
    """Wide sparse input is scaled but not centred, which would make it dense."""
    layout, domains = inputs.layout, inputs.domains
    sides = domains.roster.sides
    # Sums are taken around a row of each side, so that a large offset cannot cancel the variance.
    pivots = np.zeros((len(sides), layout.n_features))
    if not layout.stays_sparse:
        pivots[:] = np.array([raw(seen.samples[side][:1], 0)[0] for side in (0, -1)])[sides]
    sums = runner.total(partial(_column_sums, inputs, raw, pivots), runner.parts(layout.n), 2 * pivots.nbytes)
    rows = domains.domain_sizes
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
    """The means and variances of one side's domains, drawn to those of the side as far as they are small."""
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
    before = _purity(_gram(source), labels)
    unit = unit_rows(both.copy())
    mean, source = unit.mean(axis=0), unit[: len(labels)]
    along = source @ mean
    centred = _gram(source) - along - along[:, None] + mean @ mean
    lengths = np.sqrt(np.maximum(np.diag(centred), 1e-30))
    return _purity(centred / lengths / lengths[:, None], labels) >= before - 0.05


def _gram(sample: Block) -> np.ndarray:
    gram = sample @ sample.T
    return gram.toarray() if sparse.issparse(gram) else gram


def _purity(gram: np.ndarray, labels: np.ndarray) -> float:
    """The share of each sampled row's 5 nearest that have its label."""
    distances, k = np.diag(gram) - 2 * gram, min(5, len(labels) - 1)
    np.fill_diagonal(distances, np.inf)
    return float(np.mean(labels[np.argpartition(distances, k - 1, axis=1)[:, :k]] == labels[:, None]))
