"""Train the baseline before the rounds. After them, set the safeguard and pass every target row through it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from argda_scale.basics.samples import Draws, sample_size
from argda_scale.basics.slates import FEW_CLASSES, best_class, handed_form, slots_for
from argda_scale.blocks.needs import Held, Need, Room
from argda_scale.blocks.readers import Reader, RowRange
from argda_scale.blocks.reorder import reorder
from argda_scale.blocks.runner import Runner
from argda_scale.blocks.store import Store
from argda_scale.blocks.tables import RamTable, Table
from argda_scale.engine.answering import Answering
from argda_scale.engine.job import Job
from argda_scale.engine.trial import tested_rows
from argda_scale.labelling.decisions import Decisions, sharpening
from argda_scale.labelling.labeller import Labelling
from argda_scale.novelty.answers import warn_of_novelty
from argda_scale.novelty.detector import Detector
from argda_scale.novelty.fitting import detector_bytes, fit_detector, fitting_bytes, target_lengths
from argda_scale.preparation.inputs import Inputs
from argda_scale.preparation.working import WorkingSpace
from argda_scale.safeguard.assessment import assess
from argda_scale.safeguard.baseline import KNOWN_ROWS, Baseline, fit_baseline
from argda_scale.safeguard.classifiers import LEADING_AXES
from argda_scale.safeguard.collapse import Collapse, collapse
from argda_scale.safeguard.confidence import calibrating_power
from argda_scale.safeguard.guard import Guard
from argda_scale.safeguard.likeness import likeness
from argda_scale.safeguard.many_classes import fit_many_classes
from argda_scale.safeguard.retreat import Evidence
from argda_scale.safeguard.teaching import evened

PROBABILITIES, _ADAPTED = "probabilities", "adapted probabilities"
_ROWS_A_CLASS = 5  # in a thinner sample, the class means are mostly noise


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
    confidence: np.ndarray
    novelty: np.ndarray
    detector: Detector
    guard: Guard | None = None
    assessment: dict[str, Any] | None = None


def baseline_need(room: Room) -> Need:
    layout = room.layout
    classes, rank = layout.n_classes, layout.rank
    rows = min(layout.n_source, sample_size(rank) + 5 * classes + KNOWN_ROWS)
    solving = 64 * rank * (rank + layout.score_values) + room.group_tables + 16 * rank * min(layout.width, 2_048)
    kept = Held("baseline", 8 * rows * LEADING_AXES + 24 * rank * classes, "baseline", None)
    return Need("baseline", 20 * rows * rank + room.sampled(1, 28) + solving, (kept,), seconds=1)


def train_baseline(runner: Runner, job: Job, prepared: WorkingSpace) -> Baseline | None:
    """None with no target rows. It is cheap, so a resumed fit trains it again."""
    if not job.domains.n_target:
        return None
    with runner.stage("baseline"):
        draws = Draws(job.method.random_state)
        if slots_for(job.domains.n_classes):
            return fit_many_classes(runner, draws, job.domains, prepared)
        return fit_baseline(draws, job.domains, prepared.projection, prepared.rows)


def guarding_need(room: Room) -> Need:
    layout = room.layout
    classes, rank, values = layout.n_classes, layout.rank, layout.score_values
    ordering = 0 if _ADAPTED in room.place.resident else room.tasks(4 * values, 1, layout.n_target)
    passing = (
        room.tiles(rank, 5) + room.tiles(values, 20 if slots_for(classes) else 12) + room.tiles(layout.proba_values, 2)
    )
    holds = (
        Held(_ADAPTED, 4 * layout.n_target * values, "safeguard", "safeguard", priority=25),
        Held(PROBABILITIES, 4 * layout.n_target * layout.proba_values, "safeguard", None, priority=30),
        Held("safeguard", 8 * layout.n_target + detector_bytes(layout), "safeguard", None),
    )
    return Need(
        "safeguard",
        max(
            fitting_bytes(room),
            room.sampled(rank, 28) + 48 * rank * (rank + classes),
            ordering,
            passing,
            room.input_tasks(0),
        )
        + 34 * layout.n_target,  # the last round's labels and order, and four answers a row, in parts and joined
        holds,
        row_bytes=11,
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
    domains, (width, dtype) = job.domains, handed_form(job.domains.n_classes)
    with runner.stage("safeguard"):
        detector = fit_detector(Draws(job.method.random_state), domains, space.rows, unaligned.usual_lengths)
        if last is None or baseline is None:
            labels, none = np.empty(0, np.int32), np.empty(0, np.float32)
            return Guarded(RamTable(np.empty((0, width), dtype)), labels, labels, none, none, detector)
        plain, moved = (RowRange(rows, *domains.target) for rows in (unaligned.rows, space.rows))
        evidence, trust = _evidence(job, space, baseline, plain, last)
        guard = _guard(job, baseline, evidence, trust, detector, last.decisions) if job.method.safeguard else None
        lengths = target_lengths(runner, space.projection.features, unaligned.inputs)
        adapted = reorder(runner, store, _ADAPTED, last.proba, last.order)
        proba = store.table(PROBABILITIES, (domains.n_target, width), dtype)
        answering = Answering(domains, adapted, plain, moved, baseline.classifier, guard, detector, lengths)
        labels, baseline_labels, confidence, novelty = answering.fill(runner, proba)
    warn_of_novelty(novelty, job.method.unknown)
    weight, changed = guard.weight if guard else None, float(np.mean(labels != last.labels))
    assessment = assess(
        baseline, evidence, last.decisions, weight, labels != baseline_labels, changed, len(domains.known)
    )
    return Guarded(proba, labels, baseline_labels, confidence, novelty, detector, guard, assessment)


def _evidence(
    job: Job, space: WorkingSpace, baseline: Baseline, plain: Reader, last: Labelling
) -> tuple[Evidence, float]:
    """And the share of the probabilities that a collapse leaves standing."""
    domains, decisions, draws = job.domains, last.decisions, Draws(job.method.random_state)
    size = sample_size(max(space.rows.shape[1], job.layout.score_values))
    places = draws.sample("likeness", domains.n_target, size)
    said, labels = best_class(baseline.classifier(plain.take(places))), last.labels[places]
    arrangement, lone, wins, losses = (0.0, 1.0), Collapse(), 0, 0
    if decisions.shares_from == "estimated" and size >= _ROWS_A_CLASS * domains.n_classes:
        rows = domains.source_sample(draws, "likeness", size)
        source, target = space.rows.take(rows), space.rows.take(domains.target_rows(places))
        arrangement = likeness(source, domains.labels[rows], target, said, labels)
        if not len(domains.known) or (domains.known_labels != np.bincount(labels).argmax()).any():  # else they vouch
            lone = collapse(source, domains.labels[rows], target, labels)
    if decisions.unaided:
        tested = tested_rows(draws, domains)
        answers = np.array(decisions.unaided), best_class(baseline.classifier(plain.take(domains.known[tested])))
        ours, theirs = (each == domains.known_labels[tested] for each in answers)
        wins, losses = int(np.sum(ours > theirs)), int(np.sum(ours < theirs))
    chance = float(np.square(domains.source_shares).sum())
    agreement = float(np.mean(labels == said))
    return Evidence(decisions.purity, chance, agreement, *arrangement, wins, losses, lone.doubt), lone.trust


def _guard(
    job: Job,
    baseline: Baseline,
    evidence: Evidence,
    trust: float,
    detector: Detector,
    decisions: Decisions,
) -> Guard:
    domains = job.domains
    allowed = (np.array(decisions.class_shares) > 0) | (decisions.shares_from != "given")
    power = calibrating_power(
        min(domains.n_classes, FEW_CLASSES), decisions.shares_from == "estimated", evidence.adapted_agreement
    )
    weight = evened(evidence.weight(), evidence.lead, baseline.known_a_class)
    blending, fallback = (
        (sharpening(job.method.labelling, decisions), weight, power),
        baseline.taught or baseline.informed,
    )
    return Guard(fallback, *blending, allowed, detector, trust)
