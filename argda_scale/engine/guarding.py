"""Train the baseline before the rounds. After them, set the safeguard and pass every target row through it."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from argda_scale.basics.samples import Draws, sample_size
from argda_scale.basics.spans import Span
from argda_scale.blocks.needs import Held, Need, Room
from argda_scale.blocks.readers import Derived, Reader, RowRange
from argda_scale.blocks.reorder import reorder
from argda_scale.blocks.runner import Runner
from argda_scale.blocks.store import Store
from argda_scale.blocks.tables import RamTable, Table
from argda_scale.engine.job import Job
from argda_scale.engine.trial import tested_rows
from argda_scale.labelling.decisions import Decisions, sharpening
from argda_scale.labelling.labeller import Labelling
from argda_scale.labelling.pinning import pinned
from argda_scale.preparation.inputs import Inputs
from argda_scale.preparation.working import WorkingSpace
from argda_scale.safeguard.assessment import assess
from argda_scale.safeguard.baseline import KNOWN_ROWS, Baseline, fit_baseline
from argda_scale.safeguard.classifiers import LEADING_AXES
from argda_scale.safeguard.confidence import calibrating_power
from argda_scale.safeguard.guard import Guard
from argda_scale.safeguard.likeness import likeness_lost
from argda_scale.safeguard.measuring import target_lengths
from argda_scale.safeguard.remoteness import LANDMARKS, fit_remoteness
from argda_scale.safeguard.retreat import Evidence
from argda_scale.safeguard.teaching import evened

PROBABILITIES, _ADAPTED = "probabilities", "adapted probabilities"


@dataclass(frozen=True)
class Unaligned:
    """What the safeguard reads of the data as it was before any alignment."""

    rows: Reader  # the working space, with no domain's offset taken off
    inputs: Inputs
    usual_lengths: np.ndarray


@dataclass(frozen=True)
class Guarded:
    """The target's final answers, in input order."""

    proba: Table
    labels: np.ndarray
    baseline_labels: np.ndarray
    guard: Guard | None = None
    assessment: dict[str, Any] | None = None
    lengths: np.ndarray | None = None  # their logs, which are measured for the safeguard


def baseline_need(room: Room) -> Need:
    layout = room.layout
    classes, rank = layout.n_classes, layout.rank
    rows = min(layout.n_source, sample_size(rank) + 5 * classes + KNOWN_ROWS)
    solving = 64 * rank * (rank + classes) + 16 * rank * min(layout.width, 2_048)
    kept = Held("baseline", 8 * rows * LEADING_AXES + 16 * rank * classes, "baseline", None)
    return Need("baseline", 20 * rows * rank + room.sampled(1, 28) + solving, (kept,), seconds=1)


def train_baseline(runner: Runner, job: Job, prepared: WorkingSpace) -> Baseline | None:
    """None with no target rows. It is cheap, so a resumed fit trains it again."""
    if not job.domains.n_target:
        return None
    with runner.stage("baseline"):
        return fit_baseline(Draws(job.method.random_state), job.domains, prepared.projection, prepared.rows)


def guarding_need(room: Room) -> Need:
    layout = room.layout
    classes, rank, size = layout.n_classes, layout.rank, 4 * layout.n_target * layout.n_classes
    landmarks = min(layout.n_source, 2 * LANDMARKS + classes)
    ordering = 0 if _ADAPTED in room.place.resident else room.tasks(4 * classes, 1, layout.n_target)
    passing = room.tiles(rank, 5) + room.tiles(classes, 12)
    holds = (
        Held(_ADAPTED, size, "safeguard", "safeguard", priority=25),
        Held(PROBABILITIES, size, "safeguard", None, priority=30),
        Held(
            "safeguard",
            4 * layout.n_target + 4 * landmarks * LEADING_AXES,
            "safeguard",
            None,
        ),
    )
    return Need(
        "safeguard",
        max(
            32 * landmarks * rank,
            room.sampled(rank, 28) + 48 * rank * (rank + classes),
            ordering,
            passing,
            room.input_tasks(0),
        ),
        holds,
        seconds=2e-5 * layout.n_target,
    )


def guard_target(
    runner: Runner,
    store: Store,
    job: Job,
    baseline: Baseline | None,
    unaligned: Unaligned,
    space: WorkingSpace,
    last: Labelling | None,
) -> Guarded:
    domains = job.domains
    if last is None or baseline is None:
        return Guarded(RamTable(np.empty((0, domains.n_classes), np.float32)), *np.empty((2, 0), np.int32))
    with runner.stage("safeguard"):
        plain, moved = (RowRange(rows, *domains.target) for rows in (unaligned.rows, space.rows))
        baseline_labels = _best(runner, Derived(plain, baseline.classifier, domains.n_classes))
        evidence = _evidence(job, space, baseline_labels, last)
        guard, lengths, labels = None, None, last.labels
        proba = reorder(runner, store, _ADAPTED if job.method.safeguard else PROBABILITIES, last.proba, last.order)
        if job.method.safeguard:
            guard = _guard(job, baseline, evidence, unaligned, space, last.decisions)
            lengths = target_lengths(runner, space.projection.features, unaligned.inputs)
            final = pinned(_Final(guard, proba, plain, moved, lengths), domains)
            proba = store.table(PROBABILITIES, proba.shape)
            labels = _best(runner, final, proba)
    agreement, changed = float(np.mean(labels == baseline_labels)), float(np.mean(labels != last.labels))
    assessment = assess(baseline, evidence, last.decisions, guard.weight if guard else None, agreement, changed)
    return Guarded(proba, labels, baseline_labels, guard, assessment, lengths)


def _evidence(job: Job, space: WorkingSpace, baseline_labels: np.ndarray, last: Labelling) -> Evidence:
    domains, decisions, draws = job.domains, last.decisions, Draws(job.method.random_state)
    lost, wins, losses = 0.0, 0, 0
    if decisions.shares_from == "estimated":
        size = sample_size(space.rows.shape[1])
        rows, places = domains.source_sample(draws, "likeness", size), draws.sample("likeness", domains.n_target, size)
        source, target = space.rows.take(rows), space.rows.take(domains.target_rows(places))
        lost = likeness_lost(source, domains.labels[rows], target, baseline_labels[places], last.labels[places])
    if decisions.unaided:
        tested = tested_rows(draws, domains)
        answers = np.array(decisions.unaided), baseline_labels[domains.known[tested]]
        ours, theirs = (each == domains.known_labels[tested] for each in answers)
        wins, losses = int(np.sum(ours > theirs)), int(np.sum(ours < theirs))
    return Evidence(decisions.purity, float(np.mean(last.labels == baseline_labels)), lost, wins, losses)


def _guard(
    job: Job, baseline: Baseline, evidence: Evidence, unaligned: Unaligned, space: WorkingSpace, decisions: Decisions
) -> Guard:
    domains, draws = job.domains, Draws(job.method.random_state)
    source = space.rows.take(domains.source_sample(draws, "landmarks", LANDMARKS))
    target = space.rows.take(domains.target_rows(draws.sample("usual distance", domains.n_target, LANDMARKS)))
    allowed = (np.array(decisions.class_shares) > 0) | (decisions.shares_from != "given")
    power = calibrating_power(domains.n_classes, decisions.shares_from == "estimated", evidence.adapted_agreement)
    blending = sharpening(job.method.labelling, decisions), evened(evidence.weight(), baseline.known_a_class), power
    return Guard(baseline.informed, *blending, allowed, fit_remoteness(source, target), unaligned.usual_lengths)


class _Final(Reader):
    def __init__(self, guard: Guard, adapted: Reader, plain: Reader, moved: Reader, lengths: np.ndarray) -> None:
        self.guard, self.readers, self.lengths = guard, (adapted, plain, moved), lengths
        self.shape, self.dtype = adapted.shape, adapted.dtype

    def read(self, start: int, stop: int) -> np.ndarray:
        adapted, plain, moved = (reader.read(start, stop) for reader in self.readers)
        return self.guard(adapted, plain, moved, self.lengths[start:stop])


def _best(runner: Runner, proba: Reader, copy: Table | None = None) -> np.ndarray:
    return np.concatenate(runner.map(partial(_best_of_span, proba, copy, runner.tile), runner.spans(len(proba), 4)))


def _best_of_span(proba: Reader, copy: Table | None, tile: int, span: Span) -> np.ndarray:
    labels = []
    for first, block in proba.blocks(*span, tile):
        if copy is not None:
            copy.write(first, block)
        labels.append(block.argmax(axis=1).astype(np.int32))
    return np.concatenate(labels)
