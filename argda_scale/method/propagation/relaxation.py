"""Label propagation on a large graph: (D - αW_AM) F = Y0 by successive over-relaxation.

It takes a few more steps than conjugate gradients. But a step is one pass over the edges and none over vectors, and
a task holds two vectors where CG holds six, so past the processor's cache it is the faster by far.
"""

import math

import numpy as np

from argda_scale.domains import Domains
from argda_scale.execution import samples
from argda_scale.execution.layout import Layout
from argda_scale.execution.tables import Table
from argda_scale.io.readers import Span, cut
from argda_scale.method.graph.weights import Graph
from argda_scale.method.propagation import scores, sweep_kernels
from argda_scale.method.propagation.batches import CHUNK_TILES, ByBatches, Seeds


def _solve_batch(
    graph: Graph, degree: np.ndarray, alpha: float, domains: Domains, seeds: Seeds, batch: tuple[Span, Table]
) -> tuple[int, float]:
    """The residual is scaled by √(1 - α), which makes it an estimate of the relative error in F."""
    (classes, table), root = batch, math.sqrt(1 - alpha)
    columns, goal = table.shape[1], scores.residual_goal(len(table), alpha > scores.SLOW_ALPHA)
    one_hots = np.equal.outer(np.arange(domains.n_classes), np.arange(*classes)).astype(np.float32)
    pairs, norms = np.zeros((domains.n, 2 * columns), np.float32), domains.class_sizes[slice(*classes)].astype(float)
    steps, residual = 0, math.inf
    while residual > goal and steps < scores.MAX_STEPS:
        total = np.zeros(columns)
        for counts, edges, first in graph.tiles():
            start, stop = domains.target_places(np.array([first, first + len(counts)])).clip(0)
            guessed, squares = seeds.batch(start, stop, classes), np.empty(columns, np.float32)
            right = one_hots, domains.labels[first : first + len(counts)], guessed
            sweep_kernels.relax(
                counts, edges, first, degree, alpha, 2 / (1 + root), *right, pairs, squares, (0,) * columns
            )
            total += squares
            if not steps:
                norms += np.einsum("ij,ij->j", guessed, guessed)
        steps, residual = steps + 1, root * math.sqrt((total / norms).max())
    target = pairs[slice(*domains.target), :columns]
    for start, stop in cut(0, len(target), CHUNK_TILES * graph.tile):
        table.write(start, target[start:stop])
    return steps, residual


class Relaxation(ByBatches):
    solver = _solve_batch
    most_columns, most_values, vectors, seconds = 16, 100_000_000, 2, 8e-8

    @staticmethod
    def suits(layout: Layout) -> bool:
        return layout.n > samples.RELAXED_ROWS
