"""Turn the last round into what the caller gets: outputs in input order, and the model for unseen rows."""

import os
import shutil
import tempfile
import weakref
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from argda_scale.basics.domains import Domains
from argda_scale.basics.samples import Draws
from argda_scale.basics.slates import are_slates, as_matrix
from argda_scale.blocks.needs import Need, Room
from argda_scale.blocks.plan import Plan
from argda_scale.blocks.readers import Derived, MemoryReader, Reader, RowRange
from argda_scale.blocks.runner import Runner
from argda_scale.blocks.store import Store
from argda_scale.blocks.tables import DiskTable, Table
from argda_scale.embedding.rows import embed_rows
from argda_scale.engine.answering import Answers
from argda_scale.engine.job import Job
from argda_scale.engine.loop import Outcome, Record
from argda_scale.engine.remembering import remember, remembering_bytes
from argda_scale.graph.affinity import bandwidth
from argda_scale.graph.attention import Attention
from argda_scale.labelling.readout import Readout
from argda_scale.model.fitted import SAME_SHARE, Model
from argda_scale.model.keeping import keep_rows, kept_bytes
from argda_scale.model.storage import Saved
from argda_scale.neighbors.links import NEGLIGIBLE
from argda_scale.neighbors.scan import scan_all
from argda_scale.novelty.answers import answer_codes
from argda_scale.novelty.detector import LIMIT
from argda_scale.preparation.working import WorkingSpace

_BANDWIDTH_ROWS = 1_024


@dataclass(frozen=True)
class Fit:
    """Rows are in input order, and labels are class numbers. The readers last only as long as the scratch."""

    labels: np.ndarray
    baseline_labels: np.ndarray
    source_labels: np.ndarray
    domains: Domains
    confidence: np.ndarray  # each target row's largest probability
    novelty: np.ndarray  # of each target row, from 0 to 1
    proba: Table
    source_embedding: Reader
    target_embedding: Reader
    source_working: Reader
    target_working: Reader
    attention: Attention | None
    saved: Saved  # the model, with all else that outlives the fit
    stages: list[dict[str, Any]]
    plan: Plan
    resumed_from: str | None

    @property
    def history(self) -> list[Record]:
        return self.saved.history

    @property
    def answers(self) -> np.ndarray:
        """`labels` as places in `saved.answers`, where a row of no known class has that of `unknown`."""
        return answer_codes(self.labels, self.novelty, self.saved.classes, self.saved.unknown)


def output_need(room: Room, callers_bytes: int) -> Need:
    layout = room.layout
    streaming = room.tiles(max(layout.proba_values, layout.rank), 3)
    working = kept_bytes(layout) + remembering_bytes(room) + max(streaming, callers_bytes)
    working += 12 * layout.n_target + room.group_tables
    return Need("output", working, row_bytes=12)


def collect(runner: Runner, store: Store, job: Job, space: WorkingSpace, outcome: Outcome, answered: Answers) -> Fit:
    domains, last, draws = job.domains, outcome.labelling, Draws(job.method.random_state)
    own = domains.n_source - len(domains.copies)
    working = RowRange(space.rows, 0, own), RowRange(space.rows, *domains.target)
    embed = partial(embed_rows, outcome.mapping, space.unit)
    source, target = (Derived(rows, embed, outcome.mapping.shape[1]) for rows in working)
    with runner.stage("collect"):
        proba, labels, novelty = answered.proba, answered.labels, answered.novelty
        rows, scores = keep_rows(draws, job.layout, domains, Derived(space.rows, embed, source.shape[1]), last)
        scale = (
            last.bandwidth if last and last.bandwidth else _bandwidth_of(runner, draws, rows, job.layout.n_neighbors)
        )
    readout = last.readout if last else Readout(np.ones(domains.n_classes, np.float32))
    saved = Saved(
        model=Model(
            space.projection,
            outcome.mapping,
            rows,
            scores,
            readout,
            scale,
            job.method.sizes.n_neighbors,
            space.offsets,
            last.tilts if last else None,
            same_within=SAME_SHARE * scale,
            panel=answered.panel,
            detector=answered.detector,
        ),
        classes=job.classes,
        n_features=job.source.shape[1],
        feature_names=job.source.columns or job.target.columns,
        settings=job.settings,
        history=outcome.history,
        variance_kept=min(1.0, float(np.trace(space.variance))),
        roster=domains.roster,
        encoding=job.source.encoding,
        decisions=asdict(last.decisions) if last else None,
        class_shares=_shares(job, labels, novelty) if last else None,
        assessment=answered.assessment,
        counts=job.source.counts,
        **remember(job, space, answer_codes(labels, novelty, job.classes, job.method.unknown)),
    )
    resumed = f"round {outcome.first_round}" if outcome.first_round else "preparation" if space.resumed else None
    return Fit(
        labels=labels,
        baseline_labels=answered.baseline_labels,
        source_labels=domains.labels[:own],
        domains=domains,
        confidence=answered.confidence,
        novelty=novelty,
        proba=proba,
        source_embedding=source,
        target_embedding=target,
        source_working=working[0],
        target_working=working[1],
        attention=last.attention if last else None,
        saved=saved,
        stages=list(runner.stages.values()),
        plan=store.plan,
        resumed_from=resumed,
    )


def _shares(job: Job, labels: np.ndarray, novelty: np.ndarray) -> list[float]:
    """Of the rows that are given a class."""
    if job.method.unknown is not None and novelty.min() <= LIMIT:
        labels = labels[novelty <= LIMIT]
    return (np.bincount(labels, minlength=job.domains.n_classes) / len(labels)).tolist()


def _bandwidth_of(runner: Runner, draws: Draws, rows: np.ndarray, k: int) -> float:
    """The graph's bandwidth as the kept rows give it, for a fit that built no graph."""
    own = draws.sample("bandwidth", len(rows), _BANDWIDTH_ROWS).astype(np.int32)
    links = scan_all(rows[own], MemoryReader(rows), (0, len(rows)), k, own)
    return bandwidth(runner, MemoryReader(links), NEGLIGIBLE * float(np.square(rows[own]).sum(axis=1).mean()))


def outliving_scratch(proba: Table, n_classes: int, work_dir: str | None) -> Any:
    """The probabilities as an ndarray or, if they were spilled, as a Zarr array whose folder goes when it does.

    Slates become a CSR array.
    """
    if are_slates(proba):
        return as_matrix(proba.read(0, len(proba)), n_classes)
    if not isinstance(proba, DiskTable):
        return proba.read(0, len(proba))
    folder = Path(tempfile.mkdtemp(prefix="argda-proba-", dir=work_dir))
    array = zarr.open_array(proba.folder.rename(folder / "proba.zarr"), mode="r")
    weakref.finalize(array, _remove, folder, os.getpid())
    return array


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # a forked child that drops its copy of the model must leave the parent's files
        shutil.rmtree(folder, ignore_errors=True)
