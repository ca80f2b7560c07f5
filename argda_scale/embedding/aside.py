"""The target's means and moments without the rows that are set aside as being of no known class."""

from functools import partial

import numpy as np

from argda_scale.basics.domains import Domains
from argda_scale.basics.spans import Span
from argda_scale.blocks.readers import Reader, RowRange
from argda_scale.blocks.runner import Runner
from argda_scale.blocks.sums import group_means
from argda_scale.preparation.working import WorkingSpace


def sums_without(
    runner: Runner, domains: Domains, space: WorkingSpace, groups: np.ndarray, aside: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The groups' means and sizes, and the sides' moments. `aside` marks target rows, and never all."""
    if aside is None:
        return *group_means(runner, space.rows, groups, domains.n_groups), space.moments
    groups = groups.copy()
    groups[slice(*domains.target)][aside] = domains.n_groups
    means, sizes = group_means(runner, space.rows, groups, domains.n_groups + 1)
    task = partial(_products, RowRange(space.rows, *domains.target), aside, runner.tile)
    lost = runner.total(task, runner.parts(domains.n_target), space.variance.nbytes)
    target = (domains.n_target * space.moments[1] - lost) / (domains.n_target - sizes[-1])
    return means[:-1], sizes[:-1], np.array([space.moments[0], target])


def _products(rows: Reader, aside: np.ndarray, tile: int, span: Span) -> np.ndarray:
    total = np.zeros((rows.shape[1],) * 2)
    for first, block in rows.blocks(*span, tile):
        chosen = block[aside[first : first + len(block)]].astype(np.float64)
        total += chosen.T @ chosen
    return total
