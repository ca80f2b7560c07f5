"""The principal axes of the features, which span the PCA space.

Narrow features get them from their covariance, summed in one pass: over all rows, or over a sample where that sum
would take longer than the rest of the fit. Wide ones never form that matrix: their axes come from eigsh on a bounded
sample of rows, which is exact while the sample is all of them.
"""

import inspect
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import LinearOperator, eigsh

from argda_scale.domains import SOURCE
from argda_scale.errors import InputError
from argda_scale.execution.executors import Runner
from argda_scale.execution.layout import Layout
from argda_scale.execution.plan import MB, Sizing
from argda_scale.execution.samples import Draws
from argda_scale.io.readers import Block, Span, cut, stack
from argda_scale.preprocessing.features import Features, Projection
from argda_scale.preprocessing.survey import Inputs, Survey

_SMALLEST_EIGENVALUE = 1e-8  # of the largest
_SKETCH_ROWS, _SKETCH_VALUES = 16_384, 2**23
COVARIANCE_ROWS = 2**14  # 8 for each column of the widest covariance
SAMPLED_WIDTH = 256  # below it, a row's outer product costs little more than reading it
_TASKS = 16


def is_sampled(layout: Layout) -> bool:
    """Whether the covariance comes from a sample."""
    return not layout.wide and layout.width >= SAMPLED_WIDTH and layout.n > 4 * COVARIANCE_ROWS


def sketch_rows(layout: Layout) -> int:
    """Rows from which the PCA space of wide input is found."""
    return min(layout.n, _SKETCH_ROWS, max(_SKETCH_VALUES // layout.feature_values, layout.rank + 1))


def axes_bytes(sizing: Sizing) -> int:
    layout = sizing.layout
    if not layout.wide:
        gathered = sizing.threads * 8 * layout.step * layout.feature_values * is_sampled(layout)
        return max(sizing.input_tasks(8 * layout.width**2) + gathered, 40 * layout.width**2)
    sketch = sketch_rows(layout) * (16 * layout.feature_values + 40 * layout.rank) + 32 * MB + sizing.read_bytes
    return max(sizing.input_tasks(32 * layout.width), sketch)


def axes_seconds(sizing: Sizing) -> float:
    layout = sizing.layout
    if layout.wide:  # all threads wait for eigsh
        return 1.3e-9 * sketch_rows(layout) * layout.feature_values * layout.rank * sizing.threads
    return 2e-11 * layout.width**2 * (COVARIANCE_ROWS if is_sampled(layout) else layout.n)


def fit_projection(runner: Runner, draws: Draws, inputs: Inputs, features: Features, seen: Survey) -> Projection:
    layout = inputs.layout
    # Sums are taken around a row, so that a large offset cannot cancel the variance.
    pivot = features(seen.samples[SOURCE][:1], SOURCE)
    pivot = np.zeros(layout.width) if sparse.issparse(pivot) else pivot[0]

    def summed(moments: Callable[..., np.ndarray], items: Sequence[Any], count: int) -> np.ndarray | None:
        """The mean moments, or None if the rows are all the same."""
        result_bytes = 8 * layout.width * (2 if layout.wide else layout.width + 1)
        sums = runner.total(partial(moments, inputs, features, pivot), items, result_bytes) / count
        mean, squares = pivot + sums[0], _squares(sums)
        return sums if squares - sums[0] @ sums[0] > 1e-12 * squares + 1e-24 * (mean @ mean) else None

    sums = None
    if is_sampled(layout):
        rows = draws.sample("covariance", layout.n, COVARIANCE_ROWS)
        sums = summed(_sampled_moments, np.array_split(rows, _TASKS), len(rows))
    if sums is None and (sums := summed(_all_moments, runner.parts(layout.n), layout.n)) is None:
        raise InputError("Every row is the same, so there is nothing to learn from; check the features.")
    offset, second = sums[0], sums[1:]
    mean, spread = pivot + offset, float(np.sqrt(_squares(sums) - float(offset @ offset)))
    if layout.wide:
        basis = _sketched_axes(draws, inputs, features, mean, spread)
    else:
        second -= np.outer(offset, offset)
        values, vectors = leading_eigenpairs(layout.rank, second)
        basis = np.ascontiguousarray(vectors[:, _leading(values, layout.rank)], np.float32)
    return Projection(features, mean, spread, basis, (mean / spread).astype(np.float32) @ basis)


def _squares(sums: np.ndarray) -> float:
    """The total of the squares in `_moments`, which holds them in one row or on a diagonal."""
    return float(sums[1:].sum() if len(sums) == 2 else np.trace(sums[1:]))


def leading_eigenpairs(count: int, *matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The `count` largest eigenpairs, ascending, of a symmetric matrix or of a generalised problem's two."""
    if 7 * count < (size := len(matrices[0])):
        values, vectors = linalg.eigh(*matrices, subset_by_index=(size - count, size - 1))
        if len(values) == count:  # LAPACK's bisection can return fewer when eigenvalues are tied
            return values, vectors
    values, vectors = linalg.eigh(*matrices, driver="evd" if len(matrices) == 1 else "gvd")
    return values[-count:], vectors[:, -count:]


def _leading(values: np.ndarray, rank: int) -> np.ndarray:
    order = np.argsort(-values, kind="stable")[:rank]
    return order[values[order] > _SMALLEST_EIGENVALUE * values.max()]


def _all_moments(inputs: Inputs, features: Features, pivot: np.ndarray, span: Span) -> np.ndarray:
    return _moments((block for _, block in inputs.mapped(features, span)), pivot, inputs.layout.wide)


def _sampled_moments(inputs: Inputs, features: Features, pivot: np.ndarray, rows: np.ndarray) -> np.ndarray:
    step = inputs.layout.step
    return _moments((inputs.take(features, rows[slice(*span)], step) for span in cut(0, len(rows), step)), pivot, False)


def _moments(blocks: Iterable[Block], pivot: np.ndarray, wide: bool) -> np.ndarray:
    """The sum of the rows, above the sum of their squares if `wide`, or else of their outer products."""
    sums = np.zeros((2 if wide else len(pivot) + 1, len(pivot)))
    for block in blocks:
        if not sparse.issparse(block):
            block -= pivot
        sums[0] += block.sum(axis=0)
        sums[1:] += (block * block).sum(axis=0) if wide else block.T @ block
    return sums


def lanczos_start(rng: np.random.Generator, size: int) -> dict[str, Any]:
    """The keyword that makes `eigsh` repeatable. From SciPy 1.17, `rng` seeds its restarts as well as its start."""
    return {"rng": rng} if "rng" in inspect.signature(eigsh).parameters else {"v0": rng.uniform(-1, 1, size)}


def _sketched_axes(draws: Draws, inputs: Inputs, features: Features, mean: np.ndarray, spread: float) -> np.ndarray:
    """With S the centred sample, the axes are Sᵀ u / σ for the leading eigenpairs (σ², u) of S Sᵀ."""
    layout = inputs.layout
    rows = draws.sample("sketch", layout.n, sketch_rows(layout))
    sample = stack([inputs.take(features, rows[slice(*span)]) / spread for span in cut(0, len(rows), layout.step)])
    centre = mean / spread
    if not sparse.issparse(sample):
        sample -= centre
        centre = np.zeros_like(centre)

    def to_features(u: np.ndarray) -> np.ndarray:
        return sample.T @ u - np.multiply.outer(centre, u.sum(axis=0))

    def product(u: np.ndarray) -> np.ndarray:
        axis = to_features(u)
        return sample @ axis - centre @ axis

    count, batch = len(rows), max(1, 2**20 // layout.width)
    if count <= 2 * layout.rank + 1:  # Lanczos would need as many vectors as there are rows
        columns = [product(np.eye(count, high - low, -low)) for low, high in cut(0, count, batch)]
        values, vectors = linalg.eigh(np.hstack(columns))
    else:
        operator = LinearOperator((count, count), product, dtype=np.float64)
        values, vectors = eigsh(operator, layout.rank, which="LA", tol=1e-6, **lanczos_start(draws.rng("axes"), count))
    kept = _leading(values, layout.rank)
    basis = np.empty((layout.width, len(kept)), np.float32)
    for low, high in cut(0, len(kept), batch):
        basis[:, low:high] = to_features(vectors[:, kept[low:high]] / np.sqrt(values[kept[low:high]]))
    return basis
