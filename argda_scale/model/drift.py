"""The drift alarm: has a batch moved from the fitted target, by enough to matter?

Each row goes to the nearest class mean of the fitted target, on the leading PCA axes whitened within classes. The batch
is then compared with held-out rows of that target: in its class means, its share of remote rows and its class priors.
Each change is divided by a limit that allows both for chance at these sample sizes and for the least change that
matters. So a small batch raises no alarm by chance, and a large one none for a trifle.
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from argda_scale.execution.samples import Draws
from argda_scale.io import sparse
from argda_scale.io.readers import STEP_VALUES, Block, Reader, cut
from argda_scale.job import Job
from argda_scale.messages import counted, listing
from argda_scale.preprocessing.features import Features, Projection, whitening

if TYPE_CHECKING:
    from argda_scale.model.storage import Saved

AXES, MOST_CENTRES, REFERENCE_ROWS = 64, 128, 8_192
_BATCH_ROWS, _COLUMN_ROWS, FEWEST_ROWS, _MOST_COLUMNS = 16_384, 2_048, 20, 10
_ROWS_AN_AXIS, _ROWS_A_CENTRE = 5, 10
_RIDGE = 0.1  # of the mean variance within classes, so that whitening does not blow up idle directions
_USUAL = 0.95  # the share of rows that are not remote
_CHANCE = 3.5  # standard deviations
_SHIFT_MATTERS, _SHARE_MATTERS = 1.0, 0.1  # in deviations within a class; as a share of the rows
_RARE_MATTERS = 0.005  # the least change of one class's prior, which must also double or halve
_LEAST_CONTRAST = 0.2  # a lower one would magnify noise
_COLUMN_MATTERS, _GAPS_MATTER, _GAPS_ALARM = 0.25, 0.05, 0.25  # in deviations; as shares of a column's cells


class Change(NamedTuple):
    score: float  # the change over its limit
    words: str


class _Summary(NamedTuple):
    counts: np.ndarray  # the rows nearest to each centre
    means: np.ndarray  # of their residuals, clipped to the radius so that no outlier decides
    spread: np.ndarray  # the residuals' variance, the sum of their covariances' squares, and the share that is remote


@dataclass(frozen=True)
class Reference:
    """The statistics of the fitted target that a batch is compared with. Format 4 lacks the optional ones."""

    whitening: np.ndarray
    centres: np.ndarray
    answers: np.ndarray  # the place of each centre's label in `Saved.answers`
    radius: np.ndarray  # one value: how far from its centre a row is remote
    counts: np.ndarray
    means: np.ndarray
    spread: np.ndarray
    label_counts: np.ndarray | None = None  # the sample's rows of each label
    priors: np.ndarray | None = None  # of each centre's class
    contrast: np.ndarray | None = None  # each centre's true positive rate less its false positive rate
    columns: np.ndarray | None = None  # the `_column_moments` of a sample, under the centre that they are about
    unusable: np.ndarray | None = None  # a table's `_unusable_shares`

    def class_counts(self, n_classes: int) -> np.ndarray:
        counts = np.bincount(self.answers, self.counts) if self.label_counts is None else self.label_counts
        return np.pad(counts, (0, n_classes))[:n_classes]


def reference_of(
    leading: np.ndarray,
    answers: np.ndarray,
    rng: np.random.Generator,
    anchors: tuple[np.ndarray, np.ndarray] | None = None,
) -> Reference:
    """The reference of a sample of the target, on its leading axes. Half of it sets the centres, and half is held out.

    `anchors` are rows with true labels. They give a centre to a class that the sample nearly lacks.
    """
    order, half = rng.permutation(len(answers)), (len(answers) + 1) // 2
    rows, labels = leading[order, : max(1, half // _ROWS_AN_AXIS)].astype(float), answers[order[:half]]
    first, (true_rows, truth) = rows[:half], anchors or (leading[:0], answers[:0])
    whitening, true_rows = whitening_of(first, labels), true_rows[:, : rows.shape[1]]
    counts = np.bincount(labels, minlength=truth.max(initial=0) + 1)
    thin = counts[truth] < _ROWS_A_CENTRE // 2
    labels = np.r_[labels, truth[thin]]
    sizes = np.bincount(labels, minlength=len(counts))
    kept = np.argsort(-(counts + (sizes > 0)), kind="stable")[: min(MOST_CENTRES, max(1, half // _ROWS_A_CENTRE))]
    kept = np.sort(kept[sizes[kept] > 0])
    centres = group_means(np.r_[first, true_rows[thin]], labels, sizes)[kept] @ whitening
    second = rows[-half:] @ whitening
    radius = np.quantile(np.linalg.norm(second - centres[_nearest(second, centres)], axis=1), [_USUAL])
    radius += 1e-3  # over the rounding of rows that repeat
    contrast = _contrast(kept[_nearest(true_rows @ whitening, centres)], truth, kept) if anchors else None
    held_out = _summary(second, centres, radius)
    return Reference(whitening, centres, kept, radius, *held_out, np.bincount(answers), contrast=contrast)


def _contrast(said: np.ndarray, truth: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """How far the share of rows `said` to be of each of the `labels` moves when that class's prior does."""
    n_classes = labels.max() + 1
    own, chosen, hits = (np.bincount(each, minlength=n_classes)[labels] for each in (truth, said, said[said == truth]))
    rates = hits / np.maximum(own, 1) - (chosen - hits) / np.maximum(len(truth) - own, 1)
    return np.where(own, np.maximum(rates, _LEAST_CONTRAST), 1)


def with_columns(reference: Reference, job: Job, features: Features) -> Reference:
    """The reference with the statistics of each column, from a sample of the target."""
    side = int(len(job.target) > 0)
    reader = (job.source, job.target)[side]
    rows = Draws(job.method.random_state).sample("columns", len(reader), _COLUMN_ROWS)
    centre, moments = np.zeros(reader.shape[1]), np.zeros((4, 1))
    for start, stop in cut(0, len(rows), job.layout.step):
        block = features.standardized(reader.take(rows[start:stop]), job.domains.domain_of(side, rows[start:stop]))
        centre = centre if start or features.keep_sparse else np.median(block, axis=0)
        moments = moments + _column_moments(block, centre)
    unusable = _unusable_shares(reader.encoding) if reader.encoding else None
    return replace(reference, columns=np.vstack([centre, moments]), unusable=unusable)


def _column_moments(rows: Block, centre: np.ndarray) -> np.ndarray:
    """4 × columns: the count of standardised rows, and the sums of d, |d| and d² for d = x - `centre`."""
    deviations = rows if sparse.issparse(rows) else (rows - centre).clip(-1e15, 1e15)  # sparse rows have a centre of 0
    sums = [each.sum(axis=0) for each in (deviations, abs(deviations), deviations * deviations)]
    return np.array([np.full(rows.shape[1], rows.shape[0]), *sums])


def _unusable_shares(encoding: dict[str, Any]) -> np.ndarray:
    """2 × a table's columns: the share of gaps, and that of cells outside the common levels."""
    shares = np.zeros((2, len(encoding["columns"])))
    for at, *both in encoding.get("unusable", ()):
        shares[:, at] = both
    return shares


def whitening_of(rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The map that makes the scatter within classes round, or the whole scatter if the classes have too few rows."""
    counts = np.bincount(labels)
    by_class = len(rows) > 2 * np.count_nonzero(counts)
    within = rows - (group_means(rows, labels, counts)[labels] if by_class else rows.mean(axis=0))
    covariance = within.T @ within / len(rows)
    return whitening(covariance, _RIDGE * covariance.diagonal().mean())


def has_shifted(before: np.ndarray, labels: np.ndarray, after: np.ndarray, rng: np.random.Generator) -> bool:
    """Whether the features of the rows `after` differ from the labelled rows' by more than chance."""
    reference = reference_of(before, labels, rng)
    batch = _summary(after[:, : len(reference.whitening)] @ reference.whitening, reference.centres, reference.radius)
    return bool(_shift(reference, batch, matters=_SHIFT_MATTERS / 2).score > 0.7)


def _nearest(rows: np.ndarray, centres: np.ndarray) -> np.ndarray:
    lengths = np.square(centres).sum(axis=1)
    return np.concatenate([(lengths - 2 * rows[a:b] @ centres.T).argmin(axis=1) for a, b in cut(0, len(rows), 1_024)])


def group_means(rows: np.ndarray, groups: np.ndarray, counts: np.ndarray) -> np.ndarray:
    sums = np.column_stack([np.bincount(groups, column, len(counts)) for column in rows.T])
    return sums / np.maximum(counts, 1)[:, None]


def _summary(rows: np.ndarray, centres: np.ndarray, radius: np.ndarray) -> _Summary:
    groups = _nearest(rows, centres)
    residuals, counts = rows - centres[groups], np.bincount(groups, minlength=len(centres))
    lengths = np.linalg.norm(residuals, axis=1)
    residuals *= (radius / np.maximum(lengths, radius))[:, None]
    residuals -= (means := group_means(residuals, groups, counts))[groups]
    covariance = residuals.T @ residuals / max(len(rows) - np.count_nonzero(counts), 1)
    spread = np.array([covariance.trace(), np.square(covariance).sum(), np.mean(lengths > radius)])
    return _Summary(counts, means, spread)


def projection_step(projection: Projection) -> int:
    """The rows to project at a time."""
    width, rank = projection.basis.shape
    values = rank if projection.features.keep_sparse and not projection.features.kernel else width
    return max(1, STEP_VALUES // values)


class Monitor:
    """Takes the blocks of a batch in order, and keeps a bounded sample of them on the reference's axes."""

    def __init__(self, saved: "Saved", batch: Reader) -> None:
        assert saved.reference is not None
        self._saved, self._reference, self._batch = saved, saved.reference, batch
        self._enough = min(len(batch), saved.reference.counts.sum()) >= FEWEST_ROWS
        self._wanted = Draws(0).sample("drift", len(batch) if self._enough else 0, _BATCH_ROWS)
        self._rows = np.empty((len(self._wanted), len(saved.reference.whitening)))
        self._moments = np.zeros((4, 1))

    def add(self, first: int, block: Block, domains: np.ndarray) -> None:
        """The rows from `first` on, with their domain numbers."""
        model, whitening, columns = self._saved.model, self._reference.whitening, self._reference.columns
        low, high = np.searchsorted(self._wanted, [first, first + block.shape[0]]).tolist()
        for start, stop in cut(low, high, projection_step(model.projection)):
            rows = self._wanted[start:stop] - first
            projected = model.project(block[rows], domains[rows])
            self._rows[start:stop] = projected.pca_rows[:, : len(whitening)].clip(-1e30, 1e30) @ whitening
            if columns is not None:
                self._moments = self._moments + _column_moments(projected.standardized, columns[0])

    def changes(self) -> tuple[Change, Change] | None:
        """The changes in the features and in the class priors. None if the batch or the fitted target is too small."""
        if not self._enough:
            return None
        reference = self._reference
        batch = _summary(self._rows, reference.centres, reference.radius)
        features = max(_shift(reference, batch), _remoteness(reference, batch))
        return features, _priors(reference, batch, self._saved.answers)

    def result(self) -> dict[str, Any]:
        """What `ARGDA.drift` returns."""
        if (changes := self.changes()) is None:
            short = counted(len(self._batch), "row") if len(self._batch) < FEWEST_ROWS else "so small a fitted target"
            return {"drifted": None, "score": 0.0, "reason": f"Drift cannot be judged from {short}.", "columns": []}
        broken = self._broken_columns()
        scored = [*changes, *sorted(broken.values(), reverse=True)[:3]]
        columns = [*sorted(broken, key=broken.__getitem__, reverse=True), *self._moved_columns()]
        columns = list(dict.fromkeys(columns))[: max(_MOST_COLUMNS, len(broken))]
        reason = "The batch is like the fitted target, in its features and its class priors."
        if found := [change.words for change in scored if change.score > 1]:
            reason = f"The batch has drifted from the fitted target: {', and '.join(found)}. "
            reason += f"The columns that moved most are {listing(map(repr, columns[:3]))}. " * bool(columns)
            reason += "Adapt the model to it with `argda update`, or `model.update` in Python."
        return {"drifted": bool(found), "score": float(max(scored).score), "reason": reason, "columns": columns}

    def _name(self, at: int) -> str | int:
        """The name of a column of the user's input, or else its number."""
        encoding = self._saved.encoding
        names = (encoding["named"] and encoding["columns"]) if encoding else self._saved.feature_names
        return names[at] if names else at

    def _broken_columns(self) -> dict[str | int, Change]:
        """A table's columns that have far more gaps or new levels than the fitted target had."""
        if (before := self._reference.unusable) is None or self._batch.encoding is None:
            return {}
        after, sizes = _unusable_shares(self._batch.encoding), (self._reference.counts.sum(), len(self._batch))
        found: dict[str | int, Change] = {}
        clear = (after - before > _GAPS_MATTER) & (_deviations(before, after, *sizes) > _CHANCE)
        for kind, at in np.argwhere(clear).tolist():
            fault, old, new = ("is empty", "has new levels")[kind], before[kind, at], after[kind, at]
            words = f"the column {self._name(at)!r} {fault} in {new:.0%} of its rows, against {old:.0%}"
            change = Change((new - old) / _GAPS_ALARM, words)
            found[self._name(at)] = max(change, found.get(self._name(at), change))
        return found

    def _moved_columns(self) -> list[str | int]:
        """The columns whose mean or mean absolute deviation has changed, the largest standardised change first."""
        if self._reference.columns is None:
            return []
        both = np.array([self._reference.columns[1:], self._moments])
        sizes, means = both[:, 0, 0], both[:, 1:] / both[:, :1]
        variances = np.maximum(means[:, 2:] - np.square(means[:, :2]), 1e-9 * means[:, 2:]) + np.finfo(float).tiny
        errors = np.sqrt(variances.max(axis=0) * (1 / sizes).sum())
        changes, chance = np.abs(means[1, :2] - means[0, :2]), 2 + np.sqrt(2 * np.log(2 * both.shape[2]))
        effects = (changes / np.sqrt(variances.mean(axis=0)) * (changes > chance * errors)).max(axis=0)
        moved = np.argsort(-effects, kind="stable")[: np.count_nonzero(effects > _COLUMN_MATTERS)]
        if encoding := self._saved.encoding:  # an indicator stands for its column of levels
            owners = encoding["numbers"] + [levels["at"] for levels in encoding["levels"] for _ in levels["names"]]
            moved = np.array(owners, int)[moved]
        return [self._name(at) for at in list(dict.fromkeys(moved.tolist()))[:_MOST_COLUMNS]]


def _shift(reference: Reference, batch: _Summary, matters: float = _SHIFT_MATTERS) -> Change:
    """The squared distance between the two means of a class, less its sampling error, averaged over the classes."""
    weights = reference.counts * batch.counts / np.maximum(reference.counts + batch.counts, 1)  # 1 / (1/m + 1/n)
    total, groups = weights.sum() or 1, np.count_nonzero(weights)
    variance, squares, _ = np.maximum(reference.spread, batch.spread)
    squared = max((weights @ np.square(batch.means - reference.means).sum(axis=1) - groups * variance) / total, 0)
    # Twice the deviation of a sum of χ², since each class has a covariance of its own, and the tail is long.
    chance = _CHANCE * 2 * np.sqrt(2 * groups * squares) / total
    words = f"its features have moved by {np.sqrt(squared):.1f} standard deviations"
    return Change(np.sqrt(squared / np.hypot(matters**2, chance)), words)


def _remoteness(reference: Reference, batch: _Summary) -> Change:
    before, after, sizes = reference.spread[2], batch.spread[2], np.array([reference.counts.sum(), batch.counts.sum()])
    pooled = np.average([before, after], weights=sizes)
    chance = _CHANCE * np.sqrt(pooled * (1 - pooled) * (1 / sizes).sum())
    words = f"the features of {after:.0%} of its rows are far from every class, against {before:.0%} before"
    return Change(max(after - before, 0) / np.hypot(_SHARE_MATTERS, chance), words)


def _deviations(before: np.ndarray, after: np.ndarray, m: int, n: int) -> np.ndarray:
    """The standard errors between shares of `m` and of `n` rows. Anscombe's arcsine keeps small counts near normal."""
    first = np.arcsin(np.sqrt((m * before + 3 / 8) / (m + 3 / 4)))
    second = np.arcsin(np.sqrt((n * after + 3 / 8) / (n + 3 / 4)))
    return 2 * np.abs(second - first) / np.sqrt(1 / m + 1 / n)


def prior_scores(
    counts: np.ndarray, priors: np.ndarray | None = None, contrast: np.ndarray | None = None
) -> tuple[float, np.ndarray, np.ndarray]:
    """From 2 × classes `counts`: the score of the whole change, each class's score, and its priors before and after.

    The whole is the total variation distance. A rare class adds little to that, so each class is also tested for having
    doubled or halved. Its change is corrected for the classifier's errors by the `contrast` (adjusted count).
    """
    sizes, pooled = counts.sum(axis=1), counts.sum(axis=0) / counts.sum()
    before, after = counts / sizes[:, None]
    errors = np.sqrt(pooled * (1 - pooled) * (1 / sizes).sum())
    chance = (np.sqrt(2 / np.pi) * errors.sum() + _CHANCE * np.sqrt((1 - 2 / np.pi) * errors @ errors)) / 2
    old = before if priors is None else priors
    new = (old + (after - before) / (1 if contrast is None else contrast)).clip(0, 1)
    large = np.abs(new - old) / np.maximum(np.minimum(old, new), _RARE_MATTERS)
    each = np.minimum(large, _deviations(before, after, *sizes) / (_CHANCE + 0.5))  # more, as many classes are tested
    return np.abs(after - before).sum() / 2 / np.hypot(_SHARE_MATTERS, chance), each, np.array([old, new])


def _priors(reference: Reference, batch: _Summary, answers: np.ndarray) -> Change:
    counts = np.array([reference.counts, batch.counts])
    whole, each, (old, new) = prior_scores(counts, reference.priors, reference.contrast)
    # Name the class that has changed by the largest factor, among those that raise the alarm. A rise counts double.
    factors = np.abs(np.log((new + 0.01) / (old + 0.01))) * (1 + (new > old))
    most = np.argmax(np.where(each >= min(1, each.max()), factors, -1))
    words = f"its class priors have changed, that of {answers.tolist()[reference.answers[most]]!r} "
    return Change(max(whole, each.max()), words + f"from about {_percent(old[most])} to {_percent(new[most])}")


def _percent(share: float) -> str:
    return f"{share:.1%}" if 0 < share < 0.02 else f"{share:.0%}"
