"""Has a batch moved from the fitted target, and by enough to matter?

Rows go to the nearest class mean of the fitted target, on the leading PCA axes whitened within classes. Three things
are compared with held-out rows of that target, sorted in the same way: the means of the classes, the share of remote
rows, and the class priors. Each is held against the hypotenuse of the least change that matters and the most that
chance gives at these sample sizes. So a small batch raises no alarm by chance, and a large one none for a trifle.
"""

from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np

from argda_scale.execution.samples import Draws
from argda_scale.io.readers import STEP_VALUES, Block, cut
from argda_scale.messages import counted
from argda_scale.model.fitted import Model
from argda_scale.preprocessing.features import Projection

PREFIX = "drift_"  # of the reference's arrays in a saved model
AXES, MOST_CENTRES, REFERENCE_ROWS = 64, 128, 8_192
_BATCH_ROWS, _FEWEST_ROWS = 16_384, 20
_ROWS_AN_AXIS, _ROWS_A_CENTRE = 5, 10
_RIDGE = 0.1  # of the mean variance within classes, so that whitening does not blow up idle directions
_USUAL = 0.95  # the share of rows that are not remote
_CHANCE = 3.5  # standard deviations
_SHIFT_MATTERS, _SHARE_MATTERS = 1.0, 0.1  # in deviations within a class; as a share of the rows


class _Summary(NamedTuple):
    counts: np.ndarray  # the rows nearest to each centre
    means: np.ndarray  # of their residuals, clipped to the radius so that no outlier decides
    spread: np.ndarray  # the residuals' variance, the sum of their covariances' squares, and the share that is remote


@dataclass(frozen=True)
class Reference:
    """The fitted target, as `drift` sees it. It holds no single row."""

    whitening: np.ndarray
    centres: np.ndarray
    answers: np.ndarray  # the place of each centre's label in `Saved.answers`
    radius: np.ndarray  # one value: how far from its centre a row is remote
    counts: np.ndarray
    means: np.ndarray
    spread: np.ndarray

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {PREFIX + part.name: getattr(self, part.name) for part in fields(self)}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> "Reference | None":
        return cls(*(arrays[PREFIX + part.name] for part in fields(cls))) if PREFIX + "centres" in arrays else None


def reference_of(leading: np.ndarray, answers: np.ndarray, rng: np.random.Generator) -> Reference:
    """From a sample of the target on its leading axes. Half of it sets the centres, and half is summed up."""
    order, half = rng.permutation(len(answers)), (len(answers) + 1) // 2
    rows = leading[order, : max(1, half // _ROWS_AN_AXIS)].astype(float)
    first, (labels, groups, counts) = rows[:half], np.unique(answers[order[:half]], False, True, True)
    centres, whitening = group_means(first, groups, counts), whitening_of(first, groups)
    largest = np.sort(np.argsort(-counts, kind="stable")[: min(MOST_CENTRES, max(1, half // _ROWS_A_CENTRE))])
    centres, second = centres[largest] @ whitening, rows[-half:] @ whitening
    radius = np.quantile(np.linalg.norm(second - centres[_nearest(second, centres)], axis=1), [_USUAL])
    radius += 1e-3  # over the rounding of rows that repeat
    return Reference(whitening, centres, labels[largest], radius, *_summary(second, centres, radius))


def whitening_of(rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The map that makes the scatter within classes round, or the whole scatter if the classes have too few rows."""
    counts = np.bincount(labels)
    within = rows - (
        group_means(rows, labels, counts)[labels] if len(rows) > 2 * np.count_nonzero(counts) else rows.mean(axis=0)
    )
    variances, axes = np.linalg.eigh(within.T @ within / len(rows))
    return axes / np.sqrt(np.maximum(variances, 0) + (_RIDGE * variances.mean() or 1))


def has_shifted(before: np.ndarray, labels: np.ndarray, after: np.ndarray, rng: np.random.Generator) -> bool:
    """Whether the features of the rows `after` differ from the labelled rows' by more than chance."""
    reference = reference_of(before, labels, rng)
    batch = _summary(after[:, : len(reference.whitening)] @ reference.whitening, reference.centres, reference.radius)
    return bool(_shift(reference, batch, matters=_SHIFT_MATTERS / 2)[0] > 0.7)


def _nearest(rows: np.ndarray, centres: np.ndarray) -> np.ndarray:
    return (np.square(centres).sum(axis=1) - 2 * rows @ centres.T).argmin(axis=1)


def group_means(rows: np.ndarray, groups: np.ndarray, counts: np.ndarray) -> np.ndarray:
    sums = np.column_stack([np.bincount(groups, column, len(counts)) for column in rows.T])
    return sums / np.maximum(counts, 1)[:, None]


def _summary(rows: np.ndarray, centres: np.ndarray, radius: np.ndarray) -> _Summary:
    groups = np.concatenate([_nearest(rows[slice(*span)], centres) for span in cut(0, len(rows), 1_024)])
    residuals, counts = rows - centres[groups], np.bincount(groups, minlength=len(centres))
    lengths = np.linalg.norm(residuals, axis=1)
    residuals *= (radius / np.maximum(lengths, radius))[:, None]
    residuals -= (means := group_means(residuals, groups, counts))[groups]
    covariance = residuals.T @ residuals / max(len(rows) - np.count_nonzero(counts), 1)
    return _Summary(
        counts, means, np.array([covariance.trace(), np.square(covariance).sum(), np.mean(lengths > radius)])
    )


def projection_step(projection: Projection) -> int:
    """The rows to project at a time."""
    width, rank = projection.basis.shape
    return max(
        1, STEP_VALUES // (rank if projection.features.keep_sparse and not projection.features.kernel else width)
    )


class Monitor:
    """Takes the blocks of a batch of `n_rows`, and keeps a bounded sample of them on the reference's axes."""

    def __init__(self, model: Model, reference: Reference, n_rows: int) -> None:
        self._model, self._reference, self._n_rows = model, reference, n_rows
        self._enough = min(n_rows, reference.counts.sum()) >= _FEWEST_ROWS
        self._wanted = Draws(0).sample("drift", n_rows if self._enough else 0, _BATCH_ROWS)
        self._rows = np.empty((len(self._wanted), len(reference.whitening)))

    def add(self, first: int, block: Block, domains: np.ndarray) -> None:
        """The rows from `first` on, with their domain numbers."""
        whitening, step = self._reference.whitening, projection_step(self._model.projection)
        low, high = np.searchsorted(self._wanted, [first, first + block.shape[0]]).tolist()
        for start, stop in cut(low, high, step):
            rows = self._wanted[start:stop] - first
            pca_rows = self._model.project(block[rows], domains[rows]).pca_rows
            self._rows[start:stop] = pca_rows[:, : len(whitening)].clip(-1e30, 1e30) @ whitening

    def result(self, answers: np.ndarray) -> dict[str, Any]:
        """`answers` are the model's labels. The score is the largest change over its limit, so 1 is the threshold."""
        if not self._enough:
            short = counted(self._n_rows, "row") if self._n_rows < _FEWEST_ROWS else "so small a fitted target"
            return {"drifted": False, "score": 0.0, "reason": f"Drift cannot be judged from {short}."}
        reference = self._reference
        batch = _summary(self._rows, reference.centres, reference.radius)
        features = max(_shift(reference, batch), _remoteness(reference, batch))
        priors = _priors(reference, batch, answers)
        found = [words for score, words in (features, priors) if score > 1]
        reason = "The batch is like the fitted target, in its features and its class priors."
        if found:
            reason = f"The batch has drifted from the fitted target: {', and '.join(found)}. "
            reason += "Adapt the model to it with `argda update`, or `model.update` in Python."
        return {"drifted": bool(found), "score": float(max(features[0], priors[0])), "reason": reason}


def _shift(reference: Reference, batch: _Summary, matters: float = _SHIFT_MATTERS) -> tuple[float, str]:
    """The squared distance between the two means of a class, less its sampling error, averaged over the classes."""
    weights = reference.counts * batch.counts / np.maximum(reference.counts + batch.counts, 1)  # 1 / (1/m + 1/n)
    total, groups = weights.sum() or 1, np.count_nonzero(weights)
    variance, squares, _ = np.maximum(reference.spread, batch.spread)
    squared = max((weights @ np.square(batch.means - reference.means).sum(axis=1) - groups * variance) / total, 0)
    # Twice the deviation of a sum of χ², since each class has a covariance of its own, and the tail is long.
    chance = _CHANCE * 2 * np.sqrt(2 * groups * squares) / total
    words = f"its features have moved by {np.sqrt(squared):.1f} standard deviations"
    return np.sqrt(squared / np.hypot(matters**2, chance)), words


def _remoteness(reference: Reference, batch: _Summary) -> tuple[float, str]:
    before, after, sizes = reference.spread[2], batch.spread[2], np.array([reference.counts.sum(), batch.counts.sum()])
    pooled = np.average([before, after], weights=sizes)
    chance = _CHANCE * np.sqrt(pooled * (1 - pooled) * (1 / sizes).sum())
    words = f"the features of {after:.0%} of its rows are far from every class, against {before:.0%} before"
    return max(after - before, 0) / np.hypot(_SHARE_MATTERS, chance), words


def _priors(reference: Reference, batch: _Summary, answers: np.ndarray) -> tuple[float, str]:
    """The total variation distance. By chance, each class's change is about normal."""
    counts = np.array([reference.counts, batch.counts])
    sizes, pooled = counts.sum(axis=1), counts.sum(axis=0) / counts.sum()
    before, after = counts / sizes[:, None]
    errors = np.sqrt(pooled * (1 - pooled) * (1 / sizes).sum())
    chance = (np.sqrt(2 / np.pi) * errors.sum() + _CHANCE * np.sqrt((1 - 2 / np.pi) * errors @ errors)) / 2
    most = np.abs(after - before).argmax()
    words = f"its class priors have changed, that of {answers.tolist()[reference.answers[most]]!r} "
    words += f"from about {before[most]:.0%} to {after[most]:.0%}"
    return np.abs(after - before).sum() / 2 / np.hypot(_SHARE_MATTERS, chance), words
