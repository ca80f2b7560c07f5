"""The figures of a fit, for run.json and the report. They are counted by blocks, and do not grow with the rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from argda_scale.class_scores import classes_in, values_in
from argda_scale.domains import SOURCE, TARGET
from argda_scale.evaluation.metrics import BLOCK_ROWS, Scorer
from argda_scale.evaluation.sampling import values_at
from argda_scale.execution.plan import Plan
from argda_scale.execution.samples import Draws
from argda_scale.io.readers import Block, Reader, Vector, cut
from argda_scale.io.row_names import RowNames
from argda_scale.io.run_folder import Record
from argda_scale.job import Job
from argda_scale.panel.outlier_score import LIMIT
from argda_scale.preprocessing.encoding import describe_columns, in_user_units
from argda_scale.preprocessing.survey import core_read_bytes
from argda_scale.report.progress import Watch
from argda_scale.results import Fit

_FEATURES = 10  # that a domain's shift lists
_MOVED = 0.5  # the distance over which a feature counts as moved
_DOMAINS = 8  # of each side; each costs a sample of the input
_SHIFT_ROWS, _BATCH_VALUES = 4_096, 2**18
_WIDEST = 2**16  # further columns are not compared
_OFTEN = 0.1  # a column that has one value in all but fewer rows has a spread that is mostly chance
_FEW_ROWS = 10  # and if fewer than so many rows of each sample have another, it is not listed
SAMPLE_ROWS = 2_000  # of each domain, in the pictures
_BATCH_ROWS = 128
_COLUMNS = 64  # columns come in order of importance, so the leading ones decide the picture
_REVIEW_ROWS = 10  # for each reason
_CONFIDENCE_BINS = 20
_SHOWN_CLASSES, _LISTED_CLASSES = 20, 500  # in a class-by-class table, and in the list of classes
_SHOWN_PAIRS, _HELD_PAIRS = 6, 2**19

Pairs = Callable[[slice], tuple[np.ndarray, np.ndarray]]  # for a slice of rows, two keys of each row that counts


class FeatureShift(NamedTuple):
    name: str
    distance: float
    source: tuple[float, float]  # mean and standard deviation
    here: tuple[float, float]


class DomainShift(NamedTuple):
    domain: str
    rows: int  # that were sampled
    compared: int
    moved: int
    features: list[FeatureShift]  # those that moved most, in that order


class Moments(NamedTuple):
    """The statistics of each column, over a sample of rows."""

    rows: int
    mean: np.ndarray
    deviation: np.ndarray
    usual: np.ndarray  # the commonest value, if one prevails
    unusual: np.ndarray  # the share that has another


def moments(reader: Reader, among: np.ndarray | int, encoding: Record | None = None) -> Moments:
    """Measure a sample of these ascending rows, or of so many first rows. An `encoding` restores a table's units."""
    rows, sample = 0, Draws(0).sample("shifts", among if isinstance(among, int) else len(among), _SHIFT_ROWS)
    sample = sample if isinstance(among, int) else among[sample]
    usual, sums, squares, unusual = np.zeros((4, min(reader.shape[1], _WIDEST)))
    for start, stop in cut(0, len(sample), max(1, _BATCH_VALUES // reader.row_values)):
        block: Block = in_user_units(encoding, reader.take(sample[start:stop]))[:, :_WIDEST].astype(np.float64)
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


def _shifts(job: Job) -> list[DomainShift]:
    """Each shift from the whole source: the target's, then those of the largest domains of a side with several."""
    domains, encoding, names = job.domains, job.source.encoding, job.source.columns or job.target.columns
    own, every = domains.n_source - len(domains.copies), len(job.target)
    source, sizes = moments(job.source, own, encoding), domains.domain_sizes
    shifts = [shift_of("The target", source, moments(job.target, every, encoding), names)]
    for side, word, reader, rows in ((TARGET, "Target", job.target, every), (SOURCE, "Source", job.source, own)):
        largest = sorted(domains.domain_names.numbers(side).items(), key=lambda domain: -sizes[domain[1]])[:_DOMAINS]
        for name, number in largest:
            among = np.flatnonzero(domains.domain_of(side, slice(rows)) == number)
            shifts.append(shift_of(f"{word} domain {name}", source, moments(reader, among, encoding), names))
    return shifts


class Tally(NamedTuple):
    """The rows of each class, and how confident the target's labels are."""

    source_rows: np.ndarray
    target_rows: np.ndarray
    baseline_rows: np.ndarray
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


def largest(values: np.ndarray, count: int = _SHOWN_CLASSES) -> np.ndarray:
    """The classes that a table shows: those with the largest values, in class order."""
    return np.sort(np.argsort(-values, kind="stable")[:count])


def _tally(fit: Fit) -> Tally:
    n_classes = len(fit.saved.answers)
    sums, bins = np.zeros(n_classes), np.zeros(_CONFIDENCE_BINS, np.int64)
    for rows in row_blocks(len(fit.answers)):
        sums += np.bincount(fit.answers[rows], block := fit.confidence[rows], n_classes)
        bins += np.bincount((block * len(bins)).astype(np.intp).clip(0, len(bins) - 1), minlength=len(bins))
    labels = fit.source_labels, fit.answers, fit.baseline_labels
    source, target, baseline = (_class_sizes(each, n_classes) for each in labels)
    return Tally(source, target, baseline, sums, bins)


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


class Views(NamedTuple):
    """Sampled rows in a shuffled order, so that no domain or class is drawn over the others."""

    before: np.ndarray
    after: np.ndarray
    is_target: np.ndarray
    labels: np.ndarray  # true labels, or -1 where none is given


def _leading_columns(reader: Reader, rows: np.ndarray) -> np.ndarray:
    """A scratch table is read a row at a time, which costs a seek for each and not a pass over the disk."""
    batches = np.array_split(rows, -(-len(rows) // _BATCH_ROWS))
    return np.concatenate([np.array(reader.take(batch, step=1)[:, :_COLUMNS], np.float64) for batch in batches])


def _main_axes(points: np.ndarray) -> np.ndarray:
    """The first two principal components. A space of one dimension gets a second of zeros."""
    centred = np.pad(points - points.mean(axis=0), ((0, 0), (0, 1)))
    return centred @ np.linalg.eigh(centred.T @ centred).eigenvectors[:, :-3:-1]


def project(fit: Fit, scorer: Scorer | None = None) -> Views:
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

    truth = scorer.truth(core.target_rows[target_rows]) if scorer else np.full(len(target_rows), -1)
    truth[truth == len(fit.saved.answers)] = -1  # a label that is no class has no colour
    return Views(
        before=flatten(core.source_pca, core.target_pca),
        after=flatten(core.source_embedding, core.target_embedding),
        is_target=order >= len(source_rows),
        labels=np.concatenate([core.job.domains.labels[source_rows], truth])[order],
    )


def _rows_to_review(fit: Fit, names: RowNames) -> dict[str, list[Record]]:
    """For each reason, the target rows that most deserve a look. Labels are places in `saved.answers`."""
    keys: dict[str, Callable[[slice], np.ndarray]] = {
        "The least confident": lambda rows: fit.confidence[rows],
        "The surest that the baseline disputes": lambda rows: np.where(
            fit.labels[rows] != fit.baseline_labels[rows], -fit.confidence[rows], np.inf
        ),
        "The least like any source class": lambda rows: np.where(fit.novelty[rows] > LIMIT, -fit.novelty[rows], np.inf),
    }
    found = {reason: _least(key, len(fit.labels), fit.domains.known) for reason, key in keys.items()}
    rows = np.concatenate(list(found.values()))
    vectors = {"label": fit.answers, "baseline": fit.baseline_labels, "confidence": fit.confidence}
    columns: Record = {name: values_at(vector, rows) for name, vector in (vectors | {"novelty": fit.novelty}).items()}
    columns["runner_up"] = [_runner_up(fit, row, label) for row, label in zip(rows, columns["label"], strict=True)]
    columns |= {"row": names.numbers_at(rows)} | ({"id": names.ids.at(rows)} if names.ids else {})
    lines = {row: {name: column[at] for name, column in columns.items()} for at, row in enumerate(rows)}
    return {reason: [lines[row] for row in own] for reason, own in found.items() if len(own)}


def _least(key: Callable[[slice], np.ndarray], n_rows: int, known: np.ndarray) -> np.ndarray:
    """The rows with the least finite keys, in that order, but for the `known`. The earlier row wins a tie."""
    best, lows = np.empty(0, np.intp), np.empty(0)
    for rows in row_blocks(n_rows):
        block = key(rows)
        rivals = np.flatnonzero(block < (lows[-1] if len(best) == _REVIEW_ROWS else np.inf))
        rivals = rivals[~np.isin(rows.start + rivals, known)]
        best, lows = np.concatenate([best, rows.start + rivals]), np.concatenate([lows, block[rivals]])
        order = np.argsort(lows, kind="stable")[:_REVIEW_ROWS]
        best, lows = best[order], lows[order]
    return best


def _runner_up(fit: Fit, row: int, label: int) -> int:
    """The likeliest class besides `label`, or -1 if the row's top-k scores hold no other."""
    proba = fit.proba.read(int(row), int(row) + 1)
    classes, values = classes_in(proba)[0], values_in(proba)[0]
    others = np.flatnonzero((classes != label) & (classes >= 0))
    return int(classes[others[values[others].argmax()]]) if len(others) else -1


def _confusion(labels: Vector, scorer: Scorer) -> dict[str, np.ndarray]:
    """The confusion matrix of the classes with the most errors, with each class's true rows and hits."""
    hits, baseline_hits = (scorer.counts[prefix][1] for prefix in ("", "baseline_"))
    shown = largest((scorer.true_rows - hits)[:-1])
    places, table = np.full(len(hits), -1), np.zeros((len(shown) + 1, len(shown) + 1), np.int64)
    places[shown] = np.arange(len(shown))
    for rows in row_blocks(len(labels)):
        np.add.at(table, (places[scorer.truth(rows)], places[labels[rows]]), 1)
    by_class = {"true_rows": scorer.true_rows, "hits": hits, "baseline_hits": baseline_hits}
    return by_class | {"shown": shown, "confusion": table[:-1, :-1]}


def _attention(table: Any, n_classes: int) -> dict[str, np.ndarray]:
    """The two parts of the table that attention sets, for the classes pulled together hardest."""
    classes = np.arange(n_classes)
    shown = largest(table[classes, n_classes + classes])
    return {"shown": shown, "within": table[np.ix_(shown, shown)], "across": table[np.ix_(shown, n_classes + shown)]}


def _by_domain(fit: Fit, scorer: Scorer | None) -> list[Record]:
    """The figures of each target domain. Empty unless there are several."""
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
    confidence, agreeing, novel, scored, right = sums = np.zeros((5, len(numbers)))
    for rows in row_blocks(len(answers)):
        places, labels = pairs(rows)
        truth = scorer.truth(rows) if scorer else np.full(len(labels), -1)
        values = fit.confidence[rows], fit.labels[rows] == fit.baseline_labels[rows], fit.novelty[rows] > LIMIT
        sums += [np.bincount(places, each, len(numbers)) for each in (*values, truth >= 0, truth == labels)]
    totals = {"commonest_share": most, "confidence": confidence, "agreement": agreeing, "novel_share": novel}
    return [
        {"domain": str(name), "rows": int(sizes[at]), "commonest": str(classes[commonest[at]])}
        | {figure: float(total[at] / sizes[at]) for figure, total in totals.items()}
        | ({"accuracy": float(right[at] / scored[at])} if scored[at] else {})
        for at, name in enumerate(numbers)
    ]


def describe_fit(fit: Fit, scorer: Scorer | None = None) -> Record:
    """What run.json says of a fit. `scorer` has counted its labels against the true ones."""
    disagreeing = novel = 0
    for rows in row_blocks(len(fit.answers)):
        disagreeing += int(np.count_nonzero(fit.answers[rows] != fit.baseline_labels[rows]))
        novel += int(np.count_nonzero(fit.novelty[rows] > LIMIT))
    return {
        **(scorer.describe() if scorer else {}),
        "by_domain": _by_domain(fit, scorer),
        "n_known": len(fit.domains.known),
        "n_disagreeing": disagreeing,
        "n_novel": novel,
        **{name: getattr(fit.saved, name) for name in ("assessment", "class_shares", "decisions", "variance_kept")},
        **{name: getattr(fit, name) for name in ("history", "stages", "resumed_from")},
    }


@dataclass(frozen=True)
class Digest:
    """All that the report shows: the run's record, and the tables and samples that the record lacks."""

    run: Record
    classes: np.ndarray  # and last the label `unknown`, if it is no class
    n_classes: int
    listed: np.ndarray  # the classes with the most target rows
    tally: Tally
    disagreements: list[tuple[int, int, int]]
    shifts: list[DomainShift]
    review: dict[str, list[Record]]
    views: Views
    attention: dict[str, np.ndarray]
    score: dict[str, np.ndarray] | None  # if the target has true labels
    plan: Plan
    earlier_peak: int


def with_memory_for_digest(job: Job) -> Job:
    """The job, with the memory that `digest_of` needs in its plan. Most of it is for `moments`."""
    if not len(job.target):
        return job
    batch = (72 if job.source.encoding else 32) * _BATCH_VALUES + 96 * min(job.source.shape[1], _WIDEST)
    return replace(job, output_bytes=max(job.output_bytes, core_read_bytes(job) + batch))


def digest_of(
    job: Job,
    fit: Fit,
    watch: Watch,
    run: Record | None = None,
    names: RowNames | None = None,
    scorer: Scorer | None = None,
) -> Digest | None:
    """None for a fit with no target. A fit on files gives its record `run`, its rows' `names` and its `scorer`."""
    if not len(fit.labels):
        return None
    if run is None:
        columns = fit.saved.encoding and describe_columns(fit.saved.encoding)
        run = {"source": "source", "target": "target", "settings": job.settings, "columns": columns} | describe_fit(fit)
    n_classes, tally = len(job.classes), _tally(fit)
    return Digest(
        run=run | {"warnings": list(watch.warnings)},
        classes=fit.saved.answers,
        n_classes=n_classes,
        listed=largest(tally.target_rows, _LISTED_CLASSES),
        tally=tally,
        disagreements=disagreements(fit.baseline_labels, fit.labels, n_classes),
        shifts=_shifts(fit.core.job),
        review=_rows_to_review(fit, names or RowNames(len(fit.labels))),
        views=project(fit, scorer),
        attention=_attention(fit.attention, n_classes),
        score=_confusion(fit.answers, scorer) if scorer and "accuracy" in run else None,
        plan=fit.plan,
        earlier_peak=watch.earlier_peak,
    )
