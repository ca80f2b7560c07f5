"""Prepare both domains and project them into the working space, reusing what a killed run finished."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from argda_scale.blocks.layout import Span
from argda_scale.blocks.tables import DiskTable, Table
from argda_scale.blocks.workspace import Workspace
from argda_scale.preparation.axes import fit_projection
from argda_scale.preparation.features import Projection
from argda_scale.preparation.inputs import Inputs
from argda_scale.preparation.nystroem import add_kernel
from argda_scale.preparation.scaling import fit_scaling
from argda_scale.preparation.survey import Survey

_NAME = "working space"


@dataclass(frozen=True)
class WorkingSpace:
    projection: Projection
    rows: Table  # n × rank, float32
    moments: np.ndarray  # 2 × rank × rank: the mean of o(x) over each domain
    variance: np.ndarray  # B: the same over all rows
    resumed: bool

    @property
    def unit(self) -> bool:
        """Whether rows, and so embedded rows, are scaled to unit length."""
        return self.projection.features.unit


def prepare(work: Workspace, domains: Inputs, seen: Survey, source_labels: np.ndarray) -> WorkingSpace:
    if saved := work.scratch.load("projection"):
        projection = Projection.from_arrays(saved)
    else:
        with work.stage("axes"):
            features = fit_scaling(work, domains, seen, source_labels)
            if work.method.kernel:
                features = add_kernel(work, domains, features)
            projection = fit_projection(work, domains, features, seen)
        work.scratch.save("projection", projection.to_arrays())
    with work.stage("project"):
        rows, moments = _project(work, domains, projection)
    variance = np.average(moments, axis=0, weights=[work.layout.n_source, work.layout.n_target])
    return WorkingSpace(projection, rows, moments, variance, resumed=bool(saved))


def _project(work: Workspace, domains: Inputs, projection: Projection) -> tuple[Table, np.ndarray]:
    layout, scratch = work.layout, work.scratch
    shape = (layout.n, projection.basis.shape[1])
    rows: Table
    if _NAME in work.plan.resident:
        rows = work.table(_NAME, shape)
    else:  # kept among the checkpoints, since it is the one large array that outlives a round
        rows = DiskTable(scratch.state_path(_NAME), shape, np.float32, layout.tile)
        if (saved := scratch.load("moments")) and rows.intact():
            return rows, saved["moments"]
        rows.create()
    task = partial(_project_part, domains, projection, rows, layout.tile)
    moments = work.total(task, layout.parts(layout.n), 16 * shape[1] ** 2)
    moments /= np.maximum([layout.n_source, layout.n_target], 1)[:, None, None]
    if _NAME in work.plan.spilled:
        scratch.save("moments", {"moments": moments})
    return rows, moments


def _project_part(domains: Inputs, projection: Projection, rows: Table, tile: int, span: Span) -> np.ndarray:
    rank = rows.shape[1]
    moments, start = np.zeros((2, rank, rank)), span[0]
    pending, held = np.empty((tile + domains.step, rank), np.float32), 0
    for domain, _, block in domains.blocks(span):
        projected = projection(block, domain)
        precise = projected.astype(np.float64)
        moments[domain] += precise.T @ precise
        pending[held : held + len(projected)] = projected
        held += len(projected)
        if held >= tile:  # the target's blocks need not line up with the tiles
            rows.write(start, pending[:tile])
            start, held = start + tile, held - tile
            pending[:held] = pending[tile : tile + held]
    rows.write(start, pending[:held])
    return moments
