"""What a fit gives its caller: a result for every target row, the core's own rows, and the model."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from numpy.lib.mixins import NDArrayOperatorsMixin

from argda_scale.class_scores import as_matrix, is_top_k
from argda_scale.domains import Domains
from argda_scale.execution.plan import RESULTS, Plan
from argda_scale.execution.scratch import DiskTable, RamTable, Table
from argda_scale.io.readers import Reader, Vector
from argda_scale.job import Job
from argda_scale.method.graph import Attention
from argda_scale.method.rounds import Record
from argda_scale.model.storage import Saved


@dataclass(frozen=True)
class CoreRows:
    """The core's sample of both domains, which is at hand in every space. The copies of known rows are left out."""

    job: Job
    source_rows: np.ndarray  # their ascending numbers in the whole source
    target_rows: np.ndarray
    source_pca: Reader
    target_pca: Reader
    source_embedding: Reader
    target_embedding: Reader


@dataclass(frozen=True)
class Fit:
    """Rows are in input order, and labels are class numbers. What is on disk lasts only as long as the scratch."""

    labels: Vector
    answers: Vector  # `labels` as places in `saved.answers`, where a row of no known class has that of `unknown`
    baseline_labels: Vector
    source_labels: Vector
    domains: Domains
    confidence: Vector  # the probability of each target row's label
    novelty: Vector  # of each target row, from 0 to 1
    proba: Table
    source_embedding: Table | None  # if the job `embeds`
    target_embedding: Table | None
    core: CoreRows
    attention: Attention | None
    saved: Saved  # the model, with all else that outlives the fit
    stages: list[dict[str, Any]]
    plan: Plan
    resumed_from: str | None
    map: Callable[[Callable[[Any], Any], Sequence[Any]], list[Any]]  # runs a function of each item on the workers

    @property
    def history(self) -> list[Record]:
        return self.saved.history

    def kept(self, values: Vector, work_dir: str | None, names: np.ndarray | None = None) -> Any:
        """One of the results, or `names` of it, in a form that outlives the scratch.

        That is an array if the budget has room. Otherwise it is a Zarr array, and this fit can no longer read the
        result. Top-k scores become a CSR array.
        """
        if is_top_k(values):
            return as_matrix(values[:], len(self.saved.classes))
        if not isinstance(values, DiskTable) or RESULTS in self.plan.resident:
            return values[:] if names is None else names[values[:]]
        return outliving_scratch(values, work_dir, names)


class StoredResult(NDArrayOperatorsMixin, zarr.Array):
    """A Zarr array that compares and indexes as the ndarray that it stands for. An operator loads it."""

    by_text: dict[str, Any] | None = None  # labels of mixed types, which are stored as text

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, selection: Any) -> Any:
        values = np.asarray(super().__getitem__(selection))
        return np.frompyfunc(self.by_text.get, 1, 1)(values.astype(object)) if self.by_text else values[()]


def outliving_scratch(table: DiskTable, work_dir: str | None, names: np.ndarray | None = None) -> zarr.Array:
    """The table, moved to a folder that goes when the array does. Or a copy there, with `names` for its codes."""
    folder = Path(tempfile.mkdtemp(prefix="argda-result-", dir=work_dir))
    if names is None:
        table.folder.rename(folder / "rows.zarr")
    else:
        _write_names(folder / "rows.zarr", names, table)
    array = StoredResult(zarr.open_array(folder / "rows.zarr", mode="r").async_array)  # type: ignore[abstract]
    if names is not None and names.dtype == object:
        array.by_text = {str(name): name for name in names}
    weakref.finalize(array, _remove, folder, os.getpid())
    return array


def as_vector(table: Table) -> Vector:
    return table.matrix if isinstance(table, RamTable) else table


def _write_names(path: Path, names: np.ndarray, codes: DiskTable) -> None:
    """Names of mixed types, as when `unknown` is a word among numbers, become text."""
    is_text = names.dtype.kind not in "biuf"
    names = names.astype(str).astype(np.dtypes.StringDType()) if is_text else names
    array = zarr.create_array(path, shape=codes.shape, chunks=(codes.tile,), dtype=str if is_text else names.dtype)
    for first, block in codes.blocks(step=codes.tile):
        array[first : first + len(block)] = names[block]


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # a forked child that drops its copy of the model must leave the parent's files
        shutil.rmtree(folder, ignore_errors=True)
