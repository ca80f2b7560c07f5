"""Fit the projection, and project the core's rows into the PCA space."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from argda_scale.domains import SOURCE, TARGET
from argda_scale.execution.executors import Runner
from argda_scale.execution.kernels import item, kernel, load, multiply_add, repeat, store
from argda_scale.execution.plan import PCA_SPACE, Cost, Sizing
from argda_scale.execution.samples import Draws
from argda_scale.execution.scratch import Scratch, Table
from argda_scale.io.readers import Block, Derived, Reader, Span
from argda_scale.neighbors.scan import aligned
from argda_scale.preprocessing.axes import axes_bytes, axes_seconds, fit_projection, is_sampled
from argda_scale.preprocessing.features import Projection, embed_rows
from argda_scale.preprocessing.scaling import fit_clipping, fit_features, kernel_bytes, scaling_bytes, warn_of_units
from argda_scale.preprocessing.survey import Inputs, Survey, sample_bytes
from argda_scale.settings import Method

_FAR_MEAN = 100  # spreads from the origin, past which float32 cannot centre a row after its projection
_BAND = (0,) * 64  # axes on which sparse rows are projected at a time: their sums stay in registers


@dataclass(frozen=True)
class PcaSpace:
    projection: Projection
    project: Callable[[Block, Any], np.ndarray]  # the projection, in the fastest form for this input
    rows: Reader  # n × rank, float32
    moments: np.ndarray  # 2 × rank × rank: the mean of o(x) over each side
    variance: np.ndarray  # B: the same over all rows
    resumed: bool
    offsets: np.ndarray | None = None  # domain numbers × rank, if `rows` have had them taken off

    @property
    def unit(self) -> bool:
        """Whether rows, and so embedded rows, are scaled to unit length."""
        return self.projection.features.unit

    def embedded(self, mapping: np.ndarray) -> Reader:
        """Z = X A, computed when read."""
        return Derived(self.rows, partial(embed_rows, mapping, self.unit), mapping.shape[1])

    def moments_without(self, lost: np.ndarray, n_target: int, n_left: int) -> np.ndarray:
        """`moments` once the target is down to `n_left` rows. `lost` is Σ o(x) over those that it loses."""
        return np.array([self.moments[SOURCE], (n_target * self.moments[TARGET] - lost) / n_left])


def pca_cost(sizing: Sizing) -> Cost:
    layout = sizing.layout
    fitting_kernel, kernel = kernel_bytes(layout)
    kept = layout.width * (4 * layout.rank + 8) + (32 + 16 * layout.n_domains) * layout.n_features + kernel
    kept += 24 * layout.rank**2 + 8 * layout.width * layout.rank * (layout.sparse and is_sampled(layout))
    finding = sample_bytes(layout) + max(scaling_bytes(sizing), fitting_kernel, axes_bytes(sizing))
    projecting = sizing.input_tasks(16 * layout.rank**2) + sizing.tiles(layout.rank, 1)
    projecting += sizing.threads * 16 * layout.step * layout.rank
    seconds = 2e-11 * layout.feature_values * layout.n * layout.rank + axes_seconds(sizing)
    seconds += 2e-8 * layout.n * (layout.width if layout.settings.kernel else layout.row_values)
    return Cost(max(finding, projecting), kept, {PCA_SPACE: 4 * layout.n * layout.rank}, seconds)


def prepare(runner: Runner, scratch: Scratch, method: Method, inputs: Inputs, seen: Survey, in_ram: bool) -> PcaSpace:
    """Fit the projection, or load its checkpoint, and project the core's rows."""
    layout, clipping = inputs.layout, fit_clipping(inputs, seen)
    warn_of_units(method, inputs, seen, clipping)
    if saved := scratch.load("projection"):
        projection = Projection.from_arrays(saved)
    else:
        with runner.stage("axes"):
            features = fit_features(runner, method, inputs, seen, clipping)
            projection = fit_projection(runner, Draws(method.random_state), inputs, features, seen)
        scratch.save("projection", projection.to_arrays())
    with runner.stage("project"):
        # A smaller job gives sparse rows the very bits of dense ones.
        project = SparingZeros(projection) if layout.sparse and is_sampled(layout) else projection
        rows = scratch.table(PCA_SPACE, (layout.n, rank := projection.basis.shape[1]), np.float32, layout.tile, in_ram)
        sums = runner.total(partial(_project_part, inputs, project, rows), runner.parts(layout.n), 16 * rank**2)
    moments = sums / np.maximum([len(reader) for reader in inputs.readers], 1)[:, None, None]
    return PcaSpace(projection, project, rows, moments, sums.sum(axis=0) / layout.n, resumed=bool(saved))


def outer_sum(rows: np.ndarray) -> np.ndarray:
    """Σ o(x) over a block, in float64: a scatter is what remains when the class means are taken off it."""
    precise = rows.astype(np.float64)
    return precise.T @ precise


@kernel
def _sparse_product(
    values: np.ndarray, columns: np.ndarray, ends: np.ndarray, bands: np.ndarray, out: np.ndarray
) -> None:
    """CSR rows times a matrix in `bands` of its columns, each of which stays in the cache for all the rows."""
    for band in range(len(bands)):
        for row in range(len(out)):
            total = repeat(0, _BAND)
            for place in range(item(ends, row), item(ends, row + 1)):
                axes = load(bands, (band * bands.shape[1] + item(columns, place)) * len(_BAND), _BAND)
                total = multiply_add(repeat(item(values, place), _BAND), axes, total)
            store(out, (row * len(bands) + band) * len(_BAND), total)


class SparingZeros:
    """A projection up to rounding, which does not make sparse rows dense where that is slower."""

    def __init__(self, projection: Projection) -> None:
        self.projection, (width, rank) = projection, projection.basis.shape
        padded = np.pad(projection.basis, ((0, 0), (0, -rank % len(_BAND)))).reshape(width, -1, len(_BAND))
        self.bands = aligned(padded.size).reshape(-1, width, len(_BAND))
        self.bands[:] = padded.swapaxes(0, 1)

    def __call__(self, block: Block, domain: Any) -> np.ndarray:
        projection, features = self.projection, self.projection.features.sparing_zeros(block)
        far = np.linalg.norm(projection.mean) > _FAR_MEAN * projection.spread
        if far or features.kernel or not features.keep_sparse:
            return projection(block, domain)
        rows, out = features(block, domain), np.empty((block.shape[0], len(self.bands) * len(_BAND)), np.float32)
        _sparse_product((rows.data / projection.spread).astype(np.float32), rows.indices, rows.indptr, self.bands, out)
        return out[:, : len(projection.origin)] - projection.origin


def _project_part(inputs: Inputs, project: Callable[[Block, Any], np.ndarray], rows: Table, span: Span) -> np.ndarray:
    rank, tile = rows.shape[1], inputs.layout.tile
    moments, start = np.zeros((2, rank, rank)), span[0]
    pending, held = np.empty((tile + inputs.layout.step, rank), np.float32), 0
    for side, projected in inputs.mapped(project, span):
        moments[side] += outer_sum(projected)
        pending[held : held + len(projected)] = projected
        held += len(projected)
        if held >= tile:  # the target's blocks need not line up with the tiles
            rows.write(start, pending[:tile])
            start, held = start + tile, held - tile
            pending[:held] = pending[tile : tile + held]
    rows.write(start, pending[:held])
    return moments
