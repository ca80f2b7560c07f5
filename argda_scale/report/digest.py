"""All that the report shows of a fit. It is counted a block at a time, and does not grow with the rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from argda_scale.class_scores import classes_in, values_in
from argda_scale.domains import SOURCE, TARGET
from argda_scale.evaluation.metrics import BLOCK_ROWS, Scorer
from argda_scale.evaluation.sampling import values_at
from argda_scale.execution.machine import release_freed_memory
from argda_scale.execution.plan import Plan
from argda_scale.io.readers import Block, Reader, Vector, cut
from argda_scale.io.row_names import RowNames
from argda_scale.job import Job
from argda_scale.panel.outlier_score import LIMIT
from argda_scale.preprocessing.encoding import describe_columns, in_user_units
from argda_scale.report.document import CLASS_BYTES, REPORT_BYTES, Report
from argda_scale.report.progress import Watch
from argda_scale.results import Fit

_FEATURES = 10
_MOVED = 0.5
_DOMAINS = 8  # of each side; each costs a sample of the input
_STRETCHES, _FEWEST_STRETCHES, _STRETCH_ROWS = 32, 8, 128
_BATCH_VALUES, _DECODED_VALUES = 2**18, 2**25
_WIDEST = 2**16  # further columns are not compared
_OFTEN = 0.1  # a column that has one value in all but fewer rows has a spread that is mostly chance
_FEW_ROWS = 10  # and if fewer than so many rows of each sample have another, it is not listed
SAMPLE_ROWS = 2_000  # of each domain
_BATCH_ROWS = 128
_COLUMNS = 64  # columns come in order of importance, so the leading ones decide the picture
_REVIEW_ROWS = 10  # for each reason
CONFIDENCE_BINS = 20
SHOWN_CLASSES = 20  # the most that a class-by-class table can show and stay readable
_SHOWN_PAIRS, _HELD_PAIRS = 6, 2**19

Pairs = Callable[[slice], tuple[np.ndarray, np.ndarray]]  # for a slice of rows, two keys of each row that counts
# From a first row and the labels from there on: which rows have a true label, and which are right.
Marks = Callable[[int, np.ndarray], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class FeatureShift:
    name: str
    distance: float
    source: tuple[float, float]  # mean and standard deviation
    here: tuple[float, float]


@dataclass(frozen=True)
class DomainShift:
    domain: str
    rows: int  # that were sampled
    compared: int
    moved: int
    features: list[FeatureShift]  # those that moved most, in that order


@dataclass(frozen=True)
class Moments:
    """Of each column, over the sampled rows."""

    rows: int
    mean: np.ndarray
    deviation: np.ndarray
    usual: np.ndarray  # the commonest value, if one prevails
    unusual: np.ndarray  # the share that has another


def reading_bytes(reader: Reader) -> int:
    """The memory that `moments` needs."""
    rows = min(len(reader), 2 * (reader.chunk_rows + _stretch_rows(reader)))
    row_bytes = reader.row_values * (reader.dtype.itemsize + 8 * (reader.nnz is not None))
    batch = (64 if reader.encoding else 24) * _BATCH_VALUES
    return reader.decode_bytes + rows * row_bytes + batch + 96 * min(reader.shape[1], _WIDEST)


def _stretch_rows(reader: Reader) -> int:
    return max(1, min(_STRETCH_ROWS, _BATCH_VALUES // reader.row_values))


def _sample(reader: Reader, among: np.ndarray | int) -> Iterator[Block]:
    """Evenly spaced stretches of these rows, or of this many first ones: scattered rows would cost a pass."""
    length, chunk = _stretch_rows(reader), reader.chunk_rows
    size = among if isinstance(among, int) else len(among)
    if size <= _STRETCHES * length:
        rows = np.arange(size)
    else:
        count = max(_FEWEST_STRETCHES, min(_STRETCHES, _DECODED_VALUES // (chunk * reader.row_values)))
        starts = (2 * np.arange(count) + 1) * (size - length) // (2 * count)
        rows = np.unique(starts[:, None] + np.arange(length))
    rows = rows if isinstance(among, int) else among[rows]
    step = length + -length % chunk  # each stored chunk is decoded once
    for together in np.split(rows, np.flatnonzero(np.diff(rows // step)) + 1):
        block = reader.take(together)
        for start in range(0, len(together), length):
            yield block[start : start + length]


def moments(reader: Reader, among: np.ndarray | int | None = None, encoding: dict[str, Any] | None = None) -> Moments:
    """In a table's own units, if its `encoding` is given."""
    rows = 0
    usual, sums, squares, unusual = np.zeros((4, min(reader.shape[1], _WIDEST)))
    for stored in _sample(reader, len(reader) if among is None else among):
        block: Block = in_user_units(encoding, stored)[:, :_WIDEST].astype(np.float64)
        if not sparse.issparse(block):  # about the first block's median, so that an offset does not swamp the spread
            usual = usual if rows else np.quantile(block, 0.5, axis=0, method="lower")
            block -= usual
        rows += block.shape[0]
        unusual += np.ravel((block != 0).sum(axis=0))
        sums += np.ravel(block.sum(axis=0))
        squares += np.ravel((block.multiply(block) if sparse.issparse(block) else block * block).sum(axis=0))
    deviation = np.sqrt(np.maximum(squares / rows - (sums / rows) ** 2, 0))
    return Moments(rows, sums / rows + usual, deviation, usual, unusual / rows)


def shift_of(domain: str, source: Moments, here: Moments, names: tuple[str, ...] | None) -> DomainShift:
    """The distance is √(Δmean² + Δdeviation²) over the pooled deviation: Wasserstein's, between two normals."""
    unusual = np.maximum(source.unusual, here.unusual)
    widened = (here.deviation - source.deviation) * (unusual >= _OFTEN)
    gap = np.hypot(here.mean - source.mean, widened)
    pooled = np.hypot(source.deviation, here.deviation) / np.sqrt(2)
    distance = np.divide(gap, pooled, out=np.where(gap > 0, np.inf, 0), where=pooled > 0)
    rare = (unusual > 0) & (source.usual == here.usual)
    for side in (source, here):
        rare &= side.unusual < min(_FEW_ROWS / side.rows, 1 / 3)
    listed = np.flatnonzero(~rare)
    features = [
        FeatureShift(
            str(names[column]) if names else f"column {column}",
            float(distance[column]),
            *((float(side.mean[column]), float(side.deviation[column])) for side in (source, here)),
        )
        for column in listed[np.argsort(-distance[listed], kind="stable")[:_FEATURES]]
    ]
    return DomainShift(domain, here.rows, len(distance), int((distance[listed] > _MOVED).sum()), features)


def shifts_of(job: Job) -> list[DomainShift]:
    """From the whole source: of the target, then of the largest domains of each side that has several."""
    domains, encoding, names = job.domains, job.source.encoding, job.source.columns or job.target.columns
    own = domains.n_source - len(domains.copies)
    source, sizes = moments(job.source, own, encoding), domains.domain_sizes
    shifts = [shift_of("The target", source, moments(job.target, None, encoding), names)]
    for side, word, reader, rows in ((TARGET, "Target", job.target, None), (SOURCE, "Source", job.source, own)):
        largest = sorted(domains.domain_names.numbers(side).items(), key=lambda domain: -sizes[domain[1]])[:_DOMAINS]
        for name, number in largest:
            among = np.flatnonzero(domains.domain_of(side, slice(rows)) == number)
            shifts.append(shift_of(f"{word} domain {name}", source, moments(reader, among, encoding), names))
    return shifts


@dataclass(frozen=True)
class Tally:
    """Rows per class, and how confident the target's labels are."""

    source_rows: np.ndarray
    target_rows: np.ndarray
    confidence_sums: np.ndarray  # per class
    confidence_rows: np.ndarray  # per bin of [0, 1]

    @property
    def mean_confidence(self) -> float:
        return float(self.confidence_sums.sum() / self.target_rows.sum())


def row_blocks(n_rows: int) -> Iterator[slice]:
    return (slice(*span) for span in cut(0, n_rows, BLOCK_ROWS))


def _class_sizes(labels: Vector, n_classes: int) -> np.ndarray:
    blocks = (np.bincount(labels[rows], minlength=n_classes) for rows in row_blocks(len(labels)))
    return sum(blocks, np.zeros(n_classes, np.int64))


def largest(values: np.ndarray, count: int = SHOWN_CLASSES) -> np.ndarray:
    """The classes that a table shows: those with the largest values, in class order."""
    return np.sort(np.argsort(-values, kind="stable")[:count])


def tally_of(source_labels: Vector, labels: Vector, confidence: Vector, n_classes: int) -> Tally:
    sums, bins = np.zeros(n_classes), np.zeros(CONFIDENCE_BINS, np.int64)
    for rows in row_blocks(len(labels)):
        sums += np.bincount(labels[rows], block := confidence[rows], n_classes)
        bins += np.bincount((block * CONFIDENCE_BINS).astype(np.intp).clip(0, CONFIDENCE_BINS - 1), None, len(bins))
    return Tally(_class_sizes(source_labels, n_classes), _class_sizes(labels, n_classes), sums, bins)


def least(values: Callable[[slice], np.ndarray], n_rows: int, count: int) -> np.ndarray:
    """The rows with the least finite values, in that order. The earlier row wins a tie."""
    best, lows = np.empty(0, np.intp), np.empty(0)
    for rows in row_blocks(n_rows):
        block = values(rows)
        rivals = np.flatnonzero(block < (lows[-1] if len(best) == count else np.inf))
        best, lows = np.concatenate([best, rows.start + rivals]), np.concatenate([lows, block[rivals]])
        order = np.argsort(lows, kind="stable")[:count]
        best, lows = best[order], lows[order]
    return best


def pair_counts(pairs: Pairs, n_rows: int, shape: tuple[int, int]) -> Iterator[sparse.csr_array]:
    """The table of how often each pair occurs, in bands of its rows. Each band is a pass, and has a bounded size."""
    totals = sum(np.bincount(pairs(rows)[0], minlength=shape[0]) for rows in row_blocks(n_rows))
    bands = np.cumsum(np.minimum(totals, shape[1])) // _HELD_PAIRS
    for band in np.unique(bands).tolist():
        table = sparse.csr_array(shape, dtype=np.int32)
        for first, second in map(pairs, row_blocks(n_rows)):
            here = bands[first] == band
            table = table + sparse.csr_array((np.ones(here.sum(), np.int32), (first[here], second[here])), shape)
        yield table


def disagreements(baseline: Vector, labels: Vector, n_classes: int) -> list[tuple[int, int, int]]:
    """The commonest (the baseline's class, the fit's class, rows) where the two differ."""

    def differing(rows: slice) -> tuple[np.ndarray, np.ndarray]:
        theirs, ours = baseline[rows], labels[rows]
        return theirs[theirs != ours], ours[theirs != ours]

    found: list[tuple[int, int, int]] = []
    for table in map(sparse.coo_array, pair_counts(differing, len(labels), (n_classes, n_classes))):
        top = largest(table.data, _SHOWN_PAIRS)
        found += zip(table.row[top].tolist(), table.col[top].tolist(), table.data[top].tolist(), strict=True)
    return sorted(found, key=lambda pair: -pair[2])[:_SHOWN_PAIRS]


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
    rng, core = np.random.default_rng(0), fit.core
    source_rows, target_rows = (
        np.sort(rng.choice(n_rows, min(n_rows, SAMPLE_ROWS), replace=False))
        for n_rows in (len(core.source_rows), len(core.target_rows))
    )
    order = rng.permutation(len(source_rows) + len(target_rows))

    def flatten(source: Reader, target: Reader) -> np.ndarray:
        points = np.vstack([_leading_columns(source, source_rows), _leading_columns(target, target_rows)])
        return _main_axes(points)[order].astype(np.float32)

    return Views(
        before=flatten(core.source_pca, core.target_pca),
        after=flatten(core.source_embedding, core.target_embedding),
        is_target=order >= len(source_rows),
        rows=np.concatenate([core.source_rows[source_rows], core.target_rows[target_rows]])[order],
        labels=np.concatenate([core.job.domains.labels[source_rows], np.full(len(target_rows), -1)])[order],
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
    tally: Tally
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
class Score:
    """What the target's true labels add to the report. Rows with no true label are left out."""

    figures: dict[str, Any]  # from `Scorer.describe`
    true_rows: np.ndarray  # of each class, and last of the labels that are no class
    hits: np.ndarray  # of each class
    baseline_hits: np.ndarray
    shown: np.ndarray  # the classes with the most errors
    confusion: np.ndarray  # true class × predicted class, among those shown
    sampled: np.ndarray  # `Views.labels`, with the target's filled in


def with_memory_for_digest(job: Job) -> Job:
    """The job, with the memory that `digest_of` needs in its plan."""
    reads = (reading_bytes(rows) for rows in (job.source, job.target))
    return replace(job, output_bytes=max(job.output_bytes, *reads)) if len(job.target) else job


def digest_of(job: Job, fit: Fit, watch: Watch, domains: list[dict[str, Any]] | None = None) -> Digest | None:
    """None for a fit with no target. `domains` is the result of `figures_by_domain`, if the caller has it."""
    if not len(fit.labels):
        return None
    n_classes, encoding, answers = len(job.classes), fit.saved.encoding, fit.answers
    return Digest(
        classes=fit.saved.answers,
        n_classes=n_classes,
        n_novel=sum(int(np.count_nonzero(fit.novelty[rows] > LIMIT)) for rows in row_blocks(len(answers))),
        settings={name: str(value) for name, value in job.settings.items()},
        warnings=tuple(watch.warnings),
        tally=tally_of(fit.source_labels, answers, fit.confidence, len(fit.saved.answers)),
        assessment=fit.saved.assessment or {},
        baseline_rows=_class_sizes(fit.baseline_labels, len(fit.saved.answers)),
        disagreements=disagreements(fit.baseline_labels, fit.labels, len(job.classes)),
        n_known=len(fit.domains.known),
        columns=describe_columns(encoding) if encoding else None,
        decisions=fit.saved.decisions or {},
        domains=domains or figures_by_domain(fit),
        shifts=shifts_of(fit.core.job),
        review=_review_of(fit, answers),
        views=project(fit),
        history=fit.history,
        attention=_attention(fit.attention, n_classes),
        stages=fit.stages,
        plan=fit.plan,
        earlier_peak=watch.earlier_peak,
        resumed_from=fit.resumed_from,
    )


def compare(digest: Digest, labels: Vector, scorer: Scorer) -> Score | None:
    """`labels` are the fit's answers, which `scorer` has counted with the baseline's. None if it scored no row."""
    if not (figures := scorer.describe()):
        return None
    hits, views = scorer.counts[""][1], digest.views
    shown = largest((scorer.true_rows - hits)[:-1])
    places, confusion = np.full(len(hits), -1), np.zeros((len(shown) + 1, len(shown) + 1), np.int64)
    places[shown] = np.arange(len(shown))
    for rows in row_blocks(len(labels)):
        np.add.at(confusion, (places[scorer.truth(rows)], places[labels[rows]]), 1)
    sampled, (drawn, back) = views.labels.copy(), np.unique(views.rows[views.is_target], return_inverse=True)
    sampled[views.is_target] = scorer.truth(drawn)[back]
    sampled[sampled == len(digest.classes)] = -1
    return Score(figures, scorer.true_rows, hits, scorer.counts["baseline_"][1], shown, confusion[:-1, :-1], sampled)


def with_memory_for_report(job: Job) -> Job:
    """The job, with the memory that `write_report` needs in its plan."""
    job = with_memory_for_digest(job)
    return replace(job, output_bytes=max(job.output_bytes, REPORT_BYTES + CLASS_BYTES * len(job.classes)))


def write_report(
    path: Path, job: Job, fit: Fit, watch: Watch, run: dict[str, Any], names: RowNames, scorer: Scorer | None
) -> None:
    """The report of a run on files. `run` is its record so far, and `scorer` has counted the fit's answers."""
    watch.progress(f"writing {path.name}", None, 0, 1)
    release_freed_memory()
    digest = digest_of(job, fit, watch, run["by_domain"])
    assert digest is not None
    score, rows = compare(digest, fit.answers, scorer) if scorer else None, digest.review.rows
    digest = replace(digest, review=replace(digest.review, rows=names.numbers_at(rows)), columns=run["columns"])
    Report(digest, run, score, names.ids.at(rows) if names.ids else None).save(path)


def _attention(table: Any, n_classes: int) -> dict[str, np.ndarray]:
    """The two parts of the table that attention sets, for the classes pulled together hardest."""
    classes = np.arange(n_classes)
    shown = largest(table[classes, n_classes + classes])
    return {"shown": shown, "within": table[np.ix_(shown, shown)], "across": table[np.ix_(shown, n_classes + shown)]}


def _review_of(fit: Fit, answers: Vector) -> Review:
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
    found = {reason: least(without_known(key), len(fit.labels), _REVIEW_ROWS) for reason, key in keys.items()}
    rows, ends = np.concatenate(list(found.values())), np.cumsum([0, *map(len, found.values())]).tolist()
    reasons = {reason: range(ends[at], ends[at + 1]) for at, reason in enumerate(found) if len(found[reason])}
    labels, confidence, baseline, novelty = (
        values_at(vector, rows) for vector in (answers, fit.confidence, fit.baseline_labels, fit.novelty)
    )
    runners_up = [_runner_up(fit, row, label) for row, label in zip(rows.tolist(), labels.tolist(), strict=True)]
    return Review(reasons, rows, labels, confidence, np.array(runners_up, int), baseline, novelty)


def _runner_up(fit: Fit, row: int, label: int) -> int:
    """-1 if the row's top-k scores hold no other class."""
    proba = fit.proba.read(row, row + 1)
    classes, values = classes_in(proba)[0], values_in(proba)[0]
    others = np.flatnonzero((classes != label) & (classes >= 0))
    return int(classes[others[values[others].argmax()]]) if len(others) else -1


def figures_by_domain(fit: Fit, marks: Marks | None = None) -> list[dict[str, Any]]:
    """The figures of each target domain, for the record and the report. Empty unless there are several domains."""
    numbers, classes = fit.domains.domain_names.numbers(TARGET), fit.saved.answers
    if not numbers:
        return []
    first, answers = min(numbers.values()), fit.answers

    def pairs(rows: slice) -> tuple[np.ndarray, np.ndarray]:
        return np.asarray(fit.domains.domain_of(TARGET, rows)) - first, answers[rows]

    sizes, commonest, most = np.zeros((3, len(numbers)), np.int64)
    for counts in pair_counts(pairs, len(answers), (len(numbers), len(classes))):  # a domain is in one band
        sizes += counts.sum(axis=1)
        commonest += np.ravel(counts.argmax(axis=1))
        most += np.ravel(counts.max(axis=1).toarray())
    sums: dict[str, np.ndarray] = {}
    for rows in row_blocks(len(fit.labels)):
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
