"""Turn the last round into what the caller gets: outputs in input order, and the model for unseen rows."""

import os
import shutil
import tempfile
import weakref
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from argda_scale.blocks.layout import KEPT_SOURCE_ROWS, cut
from argda_scale.blocks.plan import Plan
from argda_scale.blocks.readers import Derived, MemoryReader, Reader, RowRange
from argda_scale.blocks.reorder import reorder
from argda_scale.blocks.tables import DiskTable, RamTable, Table
from argda_scale.blocks.workspace import Workspace
from argda_scale.embedding.embedder import embed_rows
from argda_scale.engine.loop import Outcome, Record
from argda_scale.graph.affinity import bandwidth
from argda_scale.model.fitted import Model
from argda_scale.model.storage import Saved
from argda_scale.neighbors.links import NEGLIGIBLE
from argda_scale.neighbors.scan import bucket, scan_all
from argda_scale.preparation.working import WorkingSpace

_BANDWIDTH_ROWS = 1_024


@dataclass(frozen=True)
class Fit:
    """Rows are in input order, and labels are class numbers. The sources last only as long as the scratch."""

    labels: np.ndarray
    source_labels: np.ndarray
    confidence: np.ndarray  # each target row's largest probability
    proba: Table
    source_embedding: Reader
    target_embedding: Reader
    source_working: Reader
    target_working: Reader
    attention: np.ndarray
    saved: Saved  # the model, with all else that outlives the fit
    stages: list[dict[str, Any]]
    plan: Plan
    resumed_from: str | None

    @property
    def history(self) -> list[Record]:
        return self.saved.history


def collect(work: Workspace, space: WorkingSpace, source_labels: np.ndarray, outcome: Outcome, described: Any) -> Fit:
    layout, last = work.layout, outcome.labelling
    working = RowRange(space.rows, 0, layout.n_source), RowRange(space.rows, layout.n_source, layout.n)
    embed = partial(embed_rows, outcome.mapping, space.unit)
    source, target = (Derived(rows, embed, outcome.mapping.shape[1]) for rows in working)
    with work.stage("collect"):
        proba: Table = RamTable(np.empty((0, layout.n_classes), np.float32))
        if last:
            proba = reorder(work, "probabilities", last.proba, last.order)
        confidence = np.empty(layout.n_target, np.float32)
        for first, block in proba.blocks(step=layout.tile):
            block.max(axis=1, out=confidence[first : first + len(block)])
        rows, kept_proba = _kept(work, source, source_labels, target, proba)
        scale = last.bandwidth if last and last.bandwidth else _bandwidth_of(work, rows)
    resumed = f"round {outcome.first_round}" if outcome.first_round else "preparation" if space.resumed else None
    return Fit(
        labels=last.labels if last else np.empty(0, np.int32),
        source_labels=source_labels,
        confidence=confidence,
        proba=proba,
        source_embedding=source,
        target_embedding=target,
        source_working=working[0],
        target_working=working[1],
        attention=last.attention if last else np.ones((2 * layout.n_classes,) * 2, np.float32),
        saved=Saved(
            Model(space.projection, outcome.mapping, rows, kept_proba, scale, work.method.n_neighbors),
            described[0],
            described[1],
            described[2],
            described[3],
            outcome.history,
            min(1.0, float(np.trace(space.variance))),
            described[4],
        ),
        stages=list(work.stages.values()),
        plan=work.plan,
        resumed_from=resumed,
    )


def _kept(
    work: Workspace, source: Reader, source_labels: np.ndarray, target: Reader, proba: Reader
) -> tuple[np.ndarray, np.ndarray]:
    """A sample of every source class with one-hot probabilities, and a larger one of the target."""
    layout = work.layout
    room = min(KEPT_SOURCE_ROWS, layout.kept_rows) if layout.n_target else layout.kept_rows
    members, offsets = bucket(source_labels[:, None], layout.n_classes)
    by_class = [
        rows[work.sample(f"kept class {label}", len(rows), max(1, room // layout.n_classes))]
        for label, rows in enumerate(np.split(members, offsets[1:-1]))
    ]
    from_source = np.sort(np.concatenate(by_class))
    from_target = work.sample("kept target", layout.n_target, layout.kept_rows)
    rows = [
        domain.take(wanted[start:stop])
        for domain, wanted in ((source, from_source), (target, from_target))
        for start, stop in cut(0, len(wanted), layout.tile)
    ]
    one_hot = np.eye(layout.n_classes, dtype=np.float32)[source_labels[from_source]]
    return np.concatenate(rows), np.concatenate([one_hot, proba.take(from_target)])


def _bandwidth_of(work: Workspace, rows: np.ndarray) -> float:
    """The graph's bandwidth as the kept rows give it, for a fit that built no graph."""
    own = work.sample("bandwidth", len(rows), _BANDWIDTH_ROWS).astype(np.int32)
    links = scan_all(rows[own], MemoryReader(rows), (0, len(rows)), work.layout.n_neighbors, own)
    return bandwidth(work, MemoryReader(links), NEGLIGIBLE * float(np.square(rows[own]).sum(axis=1).mean()))


def outliving_scratch(proba: Table, work_dir: str | None) -> Any:
    """The probabilities as an ndarray or, if they were spilled, as a Zarr array whose folder goes when it does."""
    if not isinstance(proba, DiskTable):
        return proba.read(0, len(proba))
    folder = Path(tempfile.mkdtemp(prefix="argda-proba-", dir=work_dir))
    array = zarr.open_array(proba.folder.rename(folder / "proba.zarr"), mode="r")
    weakref.finalize(array, _remove, folder, os.getpid())
    return array


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # a forked child that drops its copy of the model must leave the parent's files
        shutil.rmtree(folder, ignore_errors=True)
