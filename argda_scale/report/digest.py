"""All that the report shows of a fit. It is taken while the fit is open, and does not grow with the rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from argda_scale.blocks.plan import Plan
from argda_scale.engine.fitting import Job
from argda_scale.engine.results import Fit
from argda_scale.novelty.detector import LIMIT
from argda_scale.report import tallies
from argda_scale.report.by_domain import figures_by_domain
from argda_scale.report.review_rows import Review, review_of
from argda_scale.report.shifts import DomainShift, reading_bytes, shifts_of
from argda_scale.report.views import Views, project
from argda_scale.report.watch import Watch
from argda_scale.tabular.overview import describe_columns

ANSWER_BYTES = 10  # for each target row: two copies of `Fit.answers`, which are made only with `unknown`


@dataclass(frozen=True)
class Digest:
    classes: np.ndarray  # and last the label `unknown`, if it is no class
    n_classes: int
    n_novel: int
    settings: dict[str, str]
    warnings: tuple[str, ...]
    tally: tallies.Tally
    assessment: dict[str, Any]
    baseline_rows: np.ndarray  # of each class
    disagreements: list[tuple[int, int, int]]
    n_known: int
    columns: dict[str, Any] | None  # what became of a table's
    decisions: dict[str, Any]
    domains: list[dict[str, Any]]
    shifts: list[DomainShift]
    review: Review
    views: Views
    history: list[dict[str, Any]]
    attention: dict[str, np.ndarray]
    stages: list[dict[str, Any]]
    plan: Plan
    earlier_peak: int
    resumed_from: str | None


@dataclass(frozen=True)
class TrueLabels:
    """What the target's true labels add to the report."""

    score: tallies.Score
    sampled: np.ndarray  # `Views.labels`, with the target's filled in


def with_room_for_digest(job: Job) -> Job:
    """The job, with the memory that `digest_of` needs in its plan."""
    by_domain = 9 * job.domains.several  # for a domain's row numbers
    reads = (reading_bytes(rows) + by_domain * len(rows) for rows in (job.source, job.target))
    answers = ANSWER_BYTES * len(job.target) * (job.method.unknown is not None)
    return replace(job, output_bytes=max(job.output_bytes, max(reads) + answers)) if len(job.target) else job


def digest_of(job: Job, fit: Fit, watch: Watch) -> Digest | None:
    """None for a fit with no target."""
    if not len(fit.labels):
        return None
    n_classes, encoding, answers = len(job.classes), fit.saved.encoding, fit.answers
    return Digest(
        classes=fit.saved.answers,
        n_classes=n_classes,
        n_novel=int(np.count_nonzero(fit.novelty > LIMIT)),
        settings={name: str(value) for name, value in job.settings.items()},
        warnings=tuple(watch.warnings),
        tally=tallies.count(fit.source_labels, answers, fit.confidence, len(fit.saved.answers)),
        assessment=fit.saved.assessment or {},
        baseline_rows=tallies.sum_by(fit.baseline_labels, len(fit.saved.answers)),
        disagreements=tallies.disagreements(fit.baseline_labels, fit.labels, len(job.classes)),
        n_known=len(fit.domains.known),
        columns=describe_columns(encoding) if encoding else None,
        decisions=fit.saved.decisions or {},
        domains=figures_by_domain(fit),
        shifts=shifts_of(job),
        review=review_of(fit, answers),
        views=project(fit),
        history=fit.history,
        attention=_attention(fit.attention, n_classes),
        stages=fit.stages,
        plan=fit.plan,
        earlier_peak=watch.earlier_peak,
        resumed_from=fit.resumed_from,
    )


def compare(digest: Digest, labels: np.ndarray, true_labels: np.ndarray) -> TrueLabels | None:
    """`labels` are the fit's answers, and `true_labels` the user's values. None if no row has one."""
    score, views = tallies.score(labels, true_labels, digest.classes), digest.views
    numbers = {label: number for number, label in enumerate(digest.classes.tolist())}
    sampled = views.labels.copy()
    sampled[views.is_target] = [numbers.get(label, -1) for label in true_labels[views.rows[views.is_target]].tolist()]
    return TrueLabels(score, sampled) if score.rows else None


def _attention(table: Any, n_classes: int) -> dict[str, np.ndarray]:
    """The two parts of the table that attention sets, for the classes pulled together hardest."""
    classes = np.arange(n_classes)
    shown = tallies.largest(table[classes, n_classes + classes])
    return {"shown": shown, "within": table[np.ix_(shown, shown)], "across": table[np.ix_(shown, n_classes + shown)]}
