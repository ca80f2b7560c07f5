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

from argda_scale.class_scores import as_matrix, is_top_k, one_hot, score_form, slots_for
from argda_scale.domains import Domains
from argda_scale.execution.estimates import MemoryEstimate, Sizing
from argda_scale.execution.layout import Layout
from argda_scale.execution.plan import Plan
from argda_scale.execution.runner import Runner
from argda_scale.execution.samples import Draws
from argda_scale.execution.store import Store
from argda_scale.execution.tables import DiskTable, Table
from argda_scale.io.readers import Derived, MemoryReader, Reader, RowRange, cut
from argda_scale.job import Job
from argda_scale.method.graph.attention import Attention
from argda_scale.method.graph.weights import bandwidth
from argda_scale.method.labelling.labeller import Labelling
from argda_scale.method.labelling.readout import Readout, proportions
from argda_scale.method.rounds import Outcome, Record
from argda_scale.model.exemplar_choice import remember, remembering_bytes
from argda_scale.model.fitted import SAME_SHARE, Model
from argda_scale.model.storage import Saved, most_kept
from argda_scale.neighbors.links import NEGLIGIBLE
from argda_scale.neighbors.scan import bucket, scan_all
from argda_scale.panel.last_pass import Answers
from argda_scale.panel.outlier_score import LIMIT, answer_codes
from argda_scale.preprocessing.features import embed_rows
from argda_scale.preprocessing.pca_space import PcaSpace

_BANDWIDTH_ROWS = 1_024
_KEPT_VALUES = 2**23  # and twice that with top-k scores, whose classes need more rows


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
    source_pca: Reader
    target_pca: Reader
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


def output_memory(sizing: Sizing, callers_bytes: int) -> MemoryEstimate:
    layout = sizing.layout
    streaming = sizing.tiles(max(layout.proba_values, layout.rank), 3)
    remembered, gathering = remembering_bytes(sizing)
    working = kept_bytes(layout) + remembered + max(gathering + streaming // 3, streaming, callers_bytes)
    working += 12 * layout.n_target + sizing.group_tables
    return MemoryEstimate("output", working, row_bytes=12)


def collect(runner: Runner, store: Store, job: Job, space: PcaSpace, outcome: Outcome, answered: Answers) -> Fit:
    domains, last, draws = job.domains, outcome.labelling, Draws(job.method.random_state)
    own = domains.n_source - len(domains.copies)
    pca_rows = RowRange(space.rows, 0, own), RowRange(space.rows, *domains.target)
    embed = partial(embed_rows, outcome.mapping, space.unit)
    source, target = (Derived(rows, embed, outcome.mapping.shape[1]) for rows in pca_rows)
    with runner.stage("collect"):
        proba, labels, novelty = answered.proba, answered.labels, answered.novelty
        (rows, scores), remembered = runner.together(
            partial(keep_rows, draws, job.layout, domains, Derived(space.rows, embed, source.shape[1]), last),
            partial(remember, job, space, answer_codes(labels, novelty, job.classes, job.method.unknown)),
        )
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
            last.domain_factors if last else None,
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
        domain_names=domains.domain_names,
        encoding=job.source.encoding,
        decisions=asdict(last.decisions) if last else None,
        class_shares=_shares(job, labels, novelty) if last else None,
        assessment=answered.assessment,
        counts=job.source.counts,
        **remembered,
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
        source_pca=pca_rows[0],
        target_pca=pca_rows[1],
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

    Top-k scores become a CSR array.
    """
    if is_top_k(proba):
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


def _most_rows(layout: Layout) -> tuple[int, int]:
    """Of the source, and of the target."""
    values = _KEPT_VALUES * (2 if slots_for(layout.n_classes) else 1) // max(layout.score_values, layout.components)
    source, target = most_kept(layout.n_classes)
    return max(min(source, values), layout.n_classes), min(target, values)


def kept_bytes(layout: Layout) -> int:
    return min(layout.n, sum(_most_rows(layout))) * 8 * (layout.score_values + layout.components)


def keep_rows(
    draws: Draws, layout: Layout, domains: Domains, embedded: Reader, last: Labelling | None
) -> tuple[np.ndarray, np.ndarray]:
    """Embedded rows and their class scores: a one-hot sample of every source class, and a larger one of the target."""
    most_sources, most = _most_rows(layout)
    most_sources = most_sources if last else most
    members, offsets = bucket(domains.labels[:, None], domains.n_classes)
    by_class = [
        rows[draws.sample(f"kept class {label}", len(rows), max(1, most_sources // domains.n_classes))]
        for label, rows in enumerate(np.split(members, offsets[1:-1]))
    ]
    from_source = np.sort(np.concatenate(by_class))
    from_target = draws.sample("kept target", domains.n_target, most)
    rows = [
        embedded.take(wanted[start:stop])
        for wanted in (from_source, domains.target_rows(from_target))
        for start, stop in cut(0, len(wanted), layout.tile)
    ]
    width, dtype = score_form(domains.n_classes)
    scores = [one_hot(domains.labels[from_source], np.empty((0, width), dtype))]
    if last:
        kept = np.zeros(domains.n_target, bool)  # `np.isin` would copy all the row numbers, and widen them
        kept[from_target] = True
        places = np.flatnonzero(kept[last.order])
        scores.append(proportions(last.scores.take(places))[np.argsort(last.order[places])])
    return np.concatenate(rows), np.concatenate(scores)
