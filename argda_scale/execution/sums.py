"""Sums of rows by group."""

from functools import partial

import numpy as np

from argda_scale.execution.executors import Runner
from argda_scale.execution.kernels import kernel
from argda_scale.execution.layout import parts
from argda_scale.io.readers import Reader, Span


@kernel
def _add_rows(rows: np.ndarray, groups: np.ndarray, sums: np.ndarray) -> None:
    width = rows.shape[1]
    for row in range(len(rows)):
        total, values = sums[groups[row]], rows[row]
        for column in range(width):
            total[column] += values[column]
        total[width] += 1


def block_means(rows: np.ndarray, groups: np.ndarray, n_groups: int) -> np.ndarray:
    """The float32 mean of each group that has rows."""
    sums = np.zeros((n_groups, rows.shape[1] + 1))
    _add_rows(rows, groups, sums)
    sums = sums[sums[:, -1] > 0]
    return (sums[:, :-1] / sums[:, -1:]).astype(np.float32)


def group_means(runner: Runner, rows: Reader, groups: np.ndarray, n_groups: int) -> tuple[np.ndarray, np.ndarray]:
    """The mean and size of each group, in one pass. An empty group's mean is zero."""
    task = partial(_part_sums, rows, groups, n_groups, runner.tile)
    step = runner.tile * -(-4 * n_groups // runner.tile)  # so that a part has more rows than sums
    sums = runner.total(task, parts(len(rows), step), 8 * n_groups * (rows.shape[1] + 1))
    return sums[:, :-1] / np.maximum(sums[:, -1:], 1), sums[:, -1]


def _part_sums(rows: Reader, groups: np.ndarray, n_groups: int, tile: int, span: Span) -> np.ndarray:
    sums = np.zeros((n_groups, rows.shape[1] + 1))
    for first, block in rows.blocks(*span, tile):
        _add_rows(block, groups[first : first + len(block)], sums)
    return sums
