"""Move each of the target's domains onto the target's pool, in the PCA space.

An offset costs the embedding no direction, as an MMD term does, so any number of domains can have one. But a gap
between two means may be a difference in class priors, which must stay. Priors can move a mean only within the span
of the class means: the gap outside it is offset, and shows how much of the gap inside it is offset too.

The source's domains keep their gaps, which show the embedding the directions that a new domain may move in.
"""

from dataclasses import replace

import numpy as np
from scipy import linalg

from argda_scale.domains import SOURCE, TARGET, Domains
from argda_scale.execution.executors import Runner
from argda_scale.execution.plan import FOLD_BYTES, Cost, Sizing
from argda_scale.execution.samples import Draws
from argda_scale.execution.sums import group_means
from argda_scale.io.readers import Reader, RowRange
from argda_scale.preprocessing.features import whitening
from argda_scale.preprocessing.pca_space import PcaSpace
from argda_scale.preprocessing.scaling import own_weights

_COMPARED_ROWS = 1_024
_RIDGE = 0.1  # of the mean variance within classes, so that whitening does not blow up idle directions


class _Shifted(Reader):
    def __init__(self, rows: Reader, ids: np.ndarray, offsets: np.ndarray) -> None:
        self.rows, self.ids, self.offsets, self.shape, self.dtype = rows, ids, offsets, rows.shape, rows.dtype

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.rows.read(start, stop) - self.offsets[self.ids[start:stop]]

    def take(self, rows: np.ndarray, step: int | None = None) -> np.ndarray:
        return self.rows.take(rows, step) - self.offsets[self.ids[rows]]


def offsets_cost(sizing: Sizing) -> Cost:
    layout = sizing.layout
    if layout.n_domains == 2:
        return Cost(0)
    sums = 8 * (layout.n_domains + layout.n_classes) * layout.rank
    working = (8 + 2 * sizing.threads) * sums + FOLD_BYTES + 48 * layout.rank**2
    working += 12 * min(layout.n_target, _COMPARED_ROWS) * (min(layout.n_target, _COMPARED_ROWS) + layout.rank)
    return Cost(working, 6 * layout.n + sizing.tiles(layout.rank, 2) + sums)


def with_offsets(runner: Runner, domains: Domains, space: PcaSpace) -> PcaSpace:
    """The PCA space with each domain's offset taken off its rows. A single target has none."""
    if domains.ids is None or not domains.domain_names.target:
        return space
    members = list(domains.domain_names.numbers(TARGET).values())
    with runner.stage("offsets"):
        source = RowRange(space.rows, *domains.source)
        classes, class_sizes = group_means(runner, source, domains.labels, domains.n_classes)
        within = space.moments[SOURCE] - (classes.T * class_sizes) @ classes / domains.n_source
        means, sizes = group_means(runner, space.rows, domains.ids.astype(np.int32), len(domains.domain_names.sides))
        gaps = means[members] - np.average(means[members], axis=0, weights=sizes[members])
        offsets = np.zeros_like(means)
        offsets[members] = _beyond_priors(gaps, sizes[members], classes, within)
        offsets *= _brings_closer(space.rows, domains, offsets)[:, None]
        return _shifted(space, domains, offsets.astype(np.float32), means)


def _beyond_priors(gaps: np.ndarray, sizes: np.ndarray, classes: np.ndarray, within: np.ndarray) -> np.ndarray:
    """The part of each gap that class priors do not explain, found after whitening by the scatter within classes."""
    whiten = whitening(within, _RIDGE * within.diagonal().mean())
    white, span = gaps @ whiten, linalg.orth(((classes - classes.mean(axis=0)) @ whiten).T)
    if (others := len(within) - span.shape[1]) == 0:
        return np.zeros_like(gaps)
    inside = white @ span @ span.T
    outside = white - inside
    # An offset is taken to be as large in each direction inside the span as it is in each outside.
    expected = np.square(outside).sum(axis=1) * span.shape[1] / others
    share = np.minimum(expected / np.maximum(np.square(inside).sum(axis=1), np.finfo(float).tiny), 1)
    white = outside + inside * share[:, None]
    white *= own_weights(outside, sizes, others)[:, None]
    return white @ linalg.inv(whiten)


def _brings_closer(rows: Reader, domains: Domains, offsets: np.ndarray) -> np.ndarray:
    """Whether the offsets bring each domain's rows nearer to those of the other target domains, in a sample.

    They do not where its gap comes from its class priors after all, because the shift has moved the classes' span.
    """
    sample = domains.target_rows(Draws(0).sample("offsets", domains.n_target, _COMPARED_ROWS))
    ids, points = np.asarray(domains.ids)[sample], rows.take(sample)

    def gaps(points: np.ndarray) -> np.ndarray:
        squares = np.square(points).sum(axis=1)
        squares = squares[:, None] + squares - 2 * points @ points.T
        return np.sqrt(squares.clip(0).min(axis=1, where=ids[:, None] != ids, initial=squares.max()))

    return np.bincount(ids, gaps(points - offsets[ids].astype(points.dtype)) - gaps(points), len(offsets)) <= 0


def _shifted(space: PcaSpace, domains: Domains, offsets: np.ndarray, means: np.ndarray) -> PcaSpace:
    assert domains.ids is not None
    moments, rows = space.moments.copy(), [domains.n_source, domains.n_target]
    for side in (SOURCE, TARGET):
        counts = np.bincount(domains.domain_of(side, slice(None)), minlength=len(offsets))
        moved = means - offsets
        moments[side] += ((moved.T * counts) @ moved - (means.T * counts) @ means) / rows[side]
    variance = np.average(moments, axis=0, weights=rows)
    shifted = _Shifted(space.rows, domains.ids, offsets)
    return replace(space, rows=shifted, moments=moments, variance=variance, offsets=offsets)
