"""The panel's part of a fit: its members before the rounds, and after them its weights and one pass over the target."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from argda_scale.class_scores import (
    best_class,
    from_dense,
    handed_form,
    handed_over,
    one_hot,
    score_form,
    slots_for,
    values_in,
)
from argda_scale.domains import TARGET, Domains
from argda_scale.evaluation.verdict import assess
from argda_scale.execution.estimates import Allocation, MemoryEstimate, Sizing
from argda_scale.execution.runner import Runner
from argda_scale.execution.samples import Draws
from argda_scale.execution.store import Store, reorder
from argda_scale.execution.tables import RamTable, Table
from argda_scale.io.readers import STEP_VALUES, Block, Reader, RowRange, Span, cut
from argda_scale.job import Job
from argda_scale.method.labelling.decisions import sharpening
from argda_scale.method.labelling.labeller import Labelling
from argda_scale.panel import members
from argda_scale.panel.classifiers import PART_VALUES, Ensemble
from argda_scale.panel.combiner import Votes, combine
from argda_scale.panel.known_rows import check_known_rows
from argda_scale.panel.outlier_fit import detector_bytes, fit_detector, fitting_bytes, usual_lengths
from argda_scale.panel.outlier_score import OutlierScore, answer_codes, faded, log_lengths, warn_of_novelty
from argda_scale.panel.pilot import PilotSample, draw_pilot
from argda_scale.panel.pooling import Panel
from argda_scale.preprocessing.duplicates import Thinned
from argda_scale.preprocessing.inputs import Inputs, Survey
from argda_scale.preprocessing.pca_space import PcaSpace

PROBABILITIES, _ADAPTED, _BASELINE, _STAGE = "probabilities", "adapted probabilities", "baseline", "panel"
_CLASSIFIED_ROWS = 512  # of a sample, in one task


@dataclass(frozen=True)
class Unadapted:
    """The data as it is before any alignment, which the plain members and the outlier score read."""

    space: PcaSpace  # with no domain's offset taken off
    inputs: Inputs
    usual_lengths: np.ndarray

    @classmethod
    def of(cls, space: PcaSpace, inputs: Inputs, seen: Survey) -> "Unadapted":
        return cls(space, inputs, usual_lengths(space.projection.features, inputs, seen))

    def classified(self, runner: Runner, plain: Ensemble, places: np.ndarray) -> np.ndarray:
        """The probabilities of these ascending target rows."""

        def classify(rows: np.ndarray) -> np.ndarray:
            standardized = self.inputs.take(self.space.projection.features.standardized, rows)
            return plain(self.space.rows.take(rows), standardized)

        rows, step = self.inputs.domains.target_rows(places), min(self.inputs.layout.step, _CLASSIFIED_ROWS)
        return np.concatenate(runner.together(*(partial(classify, rows[a:b]) for a, b in cut(0, len(rows), step))))


class PreparedMembers(NamedTuple):
    """The members other than ARG-DA, and what they say of the pilot sample."""

    trained: members.Trained
    user: Table | None  # the probabilities of the user's own model, for the whole target
    sample: PilotSample
    places: np.ndarray  # of the sample's target rows in the whole target
    alone: np.ndarray
    informed: np.ndarray


@dataclass(frozen=True)
class Answers:
    """For the target, in input order."""

    proba: Table
    labels: np.ndarray
    baseline_labels: np.ndarray
    confidence: np.ndarray
    novelty: np.ndarray
    detector: OutlierScore
    panel: Panel | None = None
    assessment: dict[str, Any] | None = None


def prepared_members_memory(sizing: Sizing) -> MemoryEstimate:
    estimate, layout = members.members_memory(sizing), sizing.layout
    if not layout.has_baseline:
        return estimate
    user = Allocation(_BASELINE, 4 * layout.n_target * layout.score_values, estimate.stage, _STAGE, priority=15)
    copying = sizing.read_bytes + 24 * STEP_VALUES + sizing.tiles(layout.score_values, 2)
    return replace(estimate, working=max(estimate.working, copying), allocations=(*estimate.allocations, user))


def prepare_members(runner: Runner, store: Store, job: Job, unadapted: Unadapted, thinned: Thinned) -> PreparedMembers:
    domains, draws = job.domains, Draws(job.method.random_state)
    with runner.stage(members.STAGE):
        user = _stored(store, job.baseline.proba, domains.n_classes, runner.tile) if job.baseline else None
        trained = members.train_members(runner, draws, unadapted.inputs, unadapted.space)
        classify = partial(unadapted.classified, runner, trained.alone)
        check_known_rows(domains.known, domains.known_labels, domains.n_target, classify)
        sample = draw_pilot(thinned.job, thinned.space)
        alone = informed = classify(places := thinned.places(sample.targets))
        if len(domains.known):
            informed = unadapted.classified(runner, trained.informed, places)
    return PreparedMembers(trained, user, sample, places, alone, informed)


def _stored(store: Store, proba: Reader, n_classes: int, tile: int) -> Table:
    """Read once, in this thread: it may be the user's classifier that answers."""
    width, dtype = score_form(n_classes)
    table, step = store.table(_BASELINE, (len(proba), width), dtype), max(1, STEP_VALUES // n_classes)
    for start, stop in cut(0, len(proba), tile):
        table.write(start, np.concatenate([from_dense(block) for _, block in proba.blocks(start, stop, step)]))
    return table


def answering_memory(sizing: Sizing) -> MemoryEstimate:
    layout = sizing.layout
    values, copies = layout.score_values, 20 if slots_for(layout.n_classes) else 14
    ordering = 0 if _ADAPTED in sizing.place.resident else sizing.tasks(4 * values, 1, layout.n_target)
    passing = sizing.tiles(values, copies) + sizing.tiles(layout.proba_values, 2)
    passing += sizing.input_tasks(0) + sizing.place.threads * (24 * PART_VALUES + 8 * layout.step * layout.rank)
    allocations = (
        Allocation(_ADAPTED, 4 * layout.n_target * values, _STAGE, _STAGE, priority=25),
        Allocation(PROBABILITIES, 4 * layout.n_target * layout.proba_values, _STAGE, None, priority=30),
        Allocation(_STAGE, 4 * layout.n_target + detector_bytes(layout), _STAGE, None),
    )
    # The last round's labels and order, and the answers as they are joined, but for the one that is allocated above.
    answers = 25 * layout.n_target
    working = max(fitting_bytes(sizing) + sizing.sampled(layout.rank, 12), ordering, passing) + answers
    seconds = (4e-5 if slots_for(layout.n_classes) else 1.4e-5) * layout.n_target
    return MemoryEstimate(_STAGE, working, allocations, row_bytes=11, seconds=seconds)


def votes_of(job: Job, prepared: PreparedMembers, last: Labelling, adapted: Reader) -> Votes:
    """What every member says of the pilot sample. `adapted` are the last round's probabilities, in input order."""
    domains, decisions = job.domains, last.decisions
    ratios = np.array(decisions.class_shares) / domains.source_priors
    voting = prepared.user is not None and job.baseline is not None and job.baseline.votes
    return Votes(
        adapted=adapted.take(prepared.places),
        sharpening=sharpening(job.method.labelling, decisions),
        decisions=decisions,
        alone=prepared.alone,
        informed=prepared.informed,
        user=prepared.user.take(prepared.places) if voting and prepared.user else None,
        ratios=(ratios if decisions.shares_from == "given" else np.ones_like(ratios)).astype(np.float32),
        n_known=len(domains.known),
    )


def no_answers(runner: Runner, job: Job, unadapted: Unadapted, space: PcaSpace) -> Answers:
    """With no target rows, there is only the outlier score to fit."""
    width, dtype = handed_form(job.domains.n_classes)
    with runner.stage(_STAGE):
        detector = fit_detector(Draws(job.method.random_state), job.domains, space.rows, unadapted.usual_lengths)
    labels, none = np.empty(0, np.int32), np.empty(0, np.float32)
    return Answers(RamTable(np.empty((0, width), dtype)), labels, labels, none, none, detector)


def answer(
    runner: Runner,
    store: Store,
    job: Job,
    unadapted: Unadapted,
    space: PcaSpace,
    prepared: PreparedMembers,
    last: Labelling,
) -> Answers:
    domains, (width, dtype), draws = job.domains, handed_form(job.domains.n_classes), Draws(job.method.random_state)
    with runner.stage(_STAGE):
        adapted, pilot = reorder(runner, store, _ADAPTED, last.proba, last.order), prepared.sample.pilot
        votes = votes_of(job, prepared, last, adapted)
        detector, (panel, diagnostics) = runner.together(
            lambda: fit_detector(draws, domains, space.rows, unadapted.usual_lengths),
            lambda: combine(pilot, votes, prepared.trained.informed) if job.method.safeguard else (None, {}),
        )
        proba = store.table(PROBABILITIES, (domains.n_target, width), dtype)
        task = _LastPass(
            unadapted, space.offsets, adapted, prepared.trained.alone, prepared.user, panel, detector, proba
        )
        parts = runner.map(partial(task, runner.tile), runner.spans(len(proba), 16))
        labels, baseline, confidence, novelty = (np.concatenate([each.pop(0) for each in parts]) for _ in range(4))
    warn_of_novelty(novelty, job.method.unknown)
    assessment = assess(
        panel,
        job.baseline.name if job.baseline else None,
        prepared.trained.source_accuracy,
        last.decisions.shares_from,
        n_differing=int(np.sum(answer_codes(labels, novelty, job.classes, job.method.unknown) != baseline)),
        changed=float(np.mean(labels != last.labels)),
        labels=labels,
        classes=job.classes,
        diagnostics=diagnostics,
        n_known=len(domains.known),
    )
    return Answers(proba, labels, baseline, confidence, novelty, detector, panel, assessment)


@dataclass(frozen=True)
class _LastPass:
    """Writes the final probabilities of a span, and gives its labels, the baseline's, its confidence and novelty."""

    unadapted: Unadapted
    offsets: np.ndarray | None
    adapted: Reader
    plain: Ensemble
    user: Reader | None
    panel: Panel | None
    detector: OutlierScore
    proba: Table

    def __call__(self, tile: int, span: Span) -> list[np.ndarray]:
        inputs, found, parts = self.unadapted.inputs, [], []
        for first, block in inputs.readers[TARGET].blocks(*span, inputs.layout.step):
            parts.append(self._read(first, block))
            if (stop := first + block.shape[0]) % tile == 0 or stop == span[1]:
                found.append(self._answer((stop - 1) // tile * tile, *map(np.concatenate, zip(*parts, strict=True))))
                parts.clear()
        return [np.concatenate(each) for each in zip(*found, strict=True)]

    def _read(self, first: int, block: Block) -> tuple[np.ndarray, ...]:
        """All that needs the input: the probabilities of the plain members, alone and informed, and the novelty."""
        space, domains, stop = self.unadapted.space, self.unadapted.inputs.domains, first + block.shape[0]
        features, domain = space.projection.features, domains.domain_of(TARGET, slice(first, stop))
        pca_rows = RowRange(space.rows, *domains.target).read(first, stop)
        standardized = features.sparing_zeros(block).standardized(block, domain)
        alone = informed = self.plain(pca_rows, standardized)
        if self.panel and self.panel.weight < 1 and self.panel.plain is not self.plain:
            informed = self.panel.plain(pca_rows, standardized)
        moved = pca_rows if self.offsets is None else pca_rows - self.offsets[domain]
        return alone, informed, self.detector(moved, log_lengths(features, standardized))

    def _answer(
        self, start: int, alone: np.ndarray, informed: np.ndarray, novelty: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        domains: Domains = self.unadapted.inputs.domains
        panel, stop = self.panel, start + len(alone)
        within = slice(*np.searchsorted(domains.known, (start, stop)))
        known, proba = domains.known[within] - start, self.adapted.read(start, stop)
        user = self.user.read(start, stop) if self.user is not None else None
        novelty[known] = 0
        if panel:
            proba = faded(panel(proba, informed, user), novelty, panel.allowed)
            proba[known] = one_hot(domains.known_labels[within], proba)
        proba = handed_over(proba, domains.n_classes, panel.allowed if panel else None)
        self.proba.write(start, proba)
        return best_class(proba), best_class(alone if user is None else user), values_in(proba).max(axis=1), novelty
