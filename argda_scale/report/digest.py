"""All that the report shows of a fit. It is taken while the fit is open, and does not grow with the rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from argda_scale.class_scores import classes_in, values_in
from argda_scale.domains import TARGET
from argda_scale.execution.plan import Plan
from argda_scale.io.readers import Reader
from argda_scale.panel.outlier_score import LIMIT
from argda_scale.pipeline import Job
from argda_scale.preprocessing.encoding import describe_columns
from argda_scale.report import tallies
from argda_scale.report.progress import Watch
from argda_scale.report.shifts import DomainShift, reading_bytes, shifts_of
from argda_scale.results import Fit

SAMPLE_ROWS = 2_000  # of each domain
_BATCH_ROWS = 128
_COLUMNS = 64  # columns come in order of importance, so the leading ones decide the picture
ANSWER_BYTES = 10  # for each target row: two copies of `Fit.answers`, which are made only with `unknown`
_REVIEW_ROWS = 10  # for each reason

# From a first row and the labels from there on: which rows have a true label, and which are right.
Marks = Callable[[int, np.ndarray], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class Views:
    """Sampled rows in a shuffled order, so that no domain or class is drawn over the others."""

    before: np.ndarray
    after: np.ndarray
    is_target: np.ndarray
    rows: np.ndarray  # the number of each in its own domain
    labels: np.ndarray  # -1 for a target row


def _leading_columns(reader: Reader, rows: np.ndarray) -> np.ndarray:
    """A scratch table is read a row at a time, which costs a seek for each and not a pass over the disk."""
    batches = np.array_split(rows, -(-len(rows) // _BATCH_ROWS))
    return np.concatenate([np.array(reader.take(batch, step=1)[:, :_COLUMNS], np.float64) for batch in batches])


def _main_axes(points: np.ndarray) -> np.ndarray:
    """The first two principal components. A space of one dimension gets a second of zeros."""
    centred = np.pad(points - points.mean(axis=0), ((0, 0), (0, 1)))
    return centred @ np.linalg.eigh(centred.T @ centred).eigenvectors[:, :-3:-1]


def project(fit: Fit) -> Views:
    """The same sampled rows in the PCA space and in the embedding."""
    rng = np.random.default_rng(0)
    source_rows, target_rows = (
        np.sort(rng.choice(n_rows, min(n_rows, SAMPLE_ROWS), replace=False))
        for n_rows in (len(fit.source_labels), len(fit.labels))
    )
    order = rng.permutation(len(source_rows) + len(target_rows))

    def flatten(source: Reader, target: Reader) -> np.ndarray:
        points = np.vstack([_leading_columns(source, source_rows), _leading_columns(target, target_rows)])
        return _main_axes(points)[order].astype(np.float32)

    return Views(
        before=flatten(fit.source_pca, fit.target_pca),
        after=flatten(fit.source_embedding, fit.target_embedding),
        is_target=order >= len(source_rows),
        rows=np.concatenate([source_rows, target_rows])[order],
        labels=np.concatenate([fit.source_labels[source_rows], np.full(len(target_rows), -1)])[order],
    )


@dataclass(frozen=True)
class Review:
    """The target rows that most deserve a look, each for one reason or more. Labels are places among the answers."""

    reasons: dict[str, range]  # the places of each one's rows
    rows: np.ndarray
    labels: np.ndarray
    confidence: np.ndarray
    runners_up: np.ndarray
    baseline: np.ndarray
    novelty: np.ndarray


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


def with_memory_for_digest(job: Job) -> Job:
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
        review=_review_of(fit, answers),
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


def _review_of(fit: Fit, answers: np.ndarray) -> Review:
    def disputed(rows: slice) -> np.ndarray:
        return np.where(fit.labels[rows] != fit.baseline_labels[rows], -fit.confidence[rows], np.inf)

    def without_known(key: Callable[[slice], np.ndarray]) -> Callable[[slice], np.ndarray]:
        def values(rows: slice) -> np.ndarray:
            block, known = np.array(key(rows)), fit.domains.known
            block[known[(rows.start <= known) & (known < rows.stop)] - rows.start] = np.inf
            return block

        return values

    keys = {
        "The least confident": lambda rows: fit.confidence[rows],
        "The surest that the baseline disputes": disputed,
        "The least like any source class": lambda rows: np.where(fit.novelty[rows] > LIMIT, -fit.novelty[rows], np.inf),
    }
    found = {reason: tallies.least(without_known(key), len(fit.labels), _REVIEW_ROWS) for reason, key in keys.items()}
    rows, ends = np.concatenate(list(found.values())), np.cumsum([0, *map(len, found.values())]).tolist()
    reasons = {reason: range(ends[at], ends[at + 1]) for at, reason in enumerate(found) if len(found[reason])}
    labels = answers[rows]
    runners_up = [_runner_up(fit, row, label) for row, label in zip(rows.tolist(), labels.tolist(), strict=True)]
    others = np.array(runners_up, int), fit.baseline_labels[rows]
    return Review(reasons, rows, labels, fit.confidence[rows], *others, fit.novelty[rows])


def _runner_up(fit: Fit, row: int, label: int) -> int:
    """-1 if the row's top-k scores hold no other class."""
    proba = fit.proba.read(row, row + 1)
    classes, values = classes_in(proba)[0], values_in(proba)[0]
    others = np.flatnonzero((classes != label) & (classes >= 0))
    return int(classes[others[values[others].argmax()]]) if len(others) else -1


def figures_by_domain(fit: Fit, marks: Marks | None = None) -> list[dict[str, Any]]:
    """Each target domain's, as plain values for the record and the report. Empty unless there are several."""
    numbers, classes = fit.domains.domain_names.numbers(TARGET), fit.saved.answers
    if not numbers:
        return []
    first, answers = min(numbers.values()), fit.answers

    def pairs(rows: slice) -> tuple[np.ndarray, np.ndarray]:
        return np.asarray(fit.domains.domain_of(TARGET, rows)) - first, answers[rows]

    sizes, commonest, most = np.zeros((3, len(numbers)), np.int64)
    for counts in tallies.pair_counts(pairs, len(answers), (len(numbers), len(classes))):  # a domain is in one band
        sizes += counts.sum(axis=1)
        commonest += np.ravel(counts.argmax(axis=1))
        most += np.ravel(counts.max(axis=1).toarray())
    sums: dict[str, np.ndarray] = {}
    for rows in tallies.row_blocks(len(fit.labels)):
        places, labels = pairs(rows)
        values = {"confidence": fit.confidence[rows], "agreement": fit.labels[rows] == fit.baseline_labels[rows]}
        values["novel_share"] = fit.novelty[rows] > LIMIT
        if marks:
            values["scored"], values["right"] = marks(rows.start, labels)
        for name, each in values.items():
            sums[name] = sums.get(name, 0) + np.bincount(places, each, len(numbers))
    scored, right = (sums.pop(name, np.zeros(len(numbers))) for name in ("scored", "right"))
    return [
        {
            "domain": str(name),
            "rows": int(sizes[at]),
            "commonest": str(classes[commonest[at]]),
            "commonest_share": float(most[at] / sizes[at]),
            **{figure: float(total[at] / sizes[at]) for figure, total in sums.items()},
            **({"accuracy": float(right[at] / scored[at])} if scored[at] else {}),
        }
        for at, name in enumerate(numbers)
    ]
