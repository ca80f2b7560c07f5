"""Choose target rows for a person to label: a random sample for an audit, or the rows that would teach the most.

The seed and the fit's answers fix one sequence of rows, and an audit is its start. So a sample needs no record to be
recognised, a larger audit extends a smaller one, and whoever stops early still has a fair sample.

The plain sequence samples equal strata of confidence equally. If a class is rare, the rows that may belong to it are
moved forward, and each weighs less in proportion. Any start of the audit still holds a start of the plain sequence.

Each suggested row most lowers Σ uncertainty × squared distance to the nearest labelled row. So it is uncertain,
has many doubtful rows around it, and is far from the earlier picks and from the known rows.
"""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from argda_scale.errors import InputError
from argda_scale.execution.layout import Layout
from argda_scale.execution.samples import Draws, sample_size
from argda_scale.io.readers import Reader, Vector, cut

POOL_ROWS = 65_536  # a larger target is audited through a random sample of this size
STRATA = 5
_RARE = 0.5  # a class is rare if it has under this much of an even share of the labels
_EXTRA_ROWS = 100  # the most that an audit adds for each rare class
_READ_ROWS = 4_096  # of labels, which may be long texts
_BLOCK_ROWS = 64
_LEAST_UNCERTAINTY = 0.01  # so that the picks still spread out where every row is sure


def values_at(vector: Vector, rows: np.ndarray) -> np.ndarray:
    """A vector's values at rows in any order."""
    ascending, places = np.unique(rows, return_inverse=True)
    return np.asarray(vector[ascending] if len(rows) else vector[:0])[places]


def plain_values(labels: np.ndarray) -> list[Any]:
    """Labels as `check_known` gives them: Python's values, except for dates."""
    return list(labels) if labels.dtype.kind in "mM" else labels.tolist()


def open_rows(n_target: int, known: np.ndarray, seed: int, purpose: str, most: int) -> np.ndarray:
    """Ascending rows whose labels the fit did not know: all of them, or a random sample of `most`."""
    places = Draws(seed).sample(purpose, n_target - len(known), most)
    return places + np.searchsorted(known - np.arange(len(known)), places, side="right")


def check_count(n: Any, sampled: int, unlabelled: int) -> int:
    """`n`, or fewer if the target has no more unlabelled rows."""
    if not isinstance(n, Integral) or isinstance(n, bool) or int(n) < 1:
        raise InputError(f"The number of rows is {n!r}; give a whole number, 1 or more.")
    if not unlabelled:
        raise InputError("The target has no row whose label the fit did not know, so there is none to check.")
    if sampled < min(int(n), unlabelled):
        raise InputError(f"The number of rows is {n:,}, and the limit is {sampled:,} at a time; ask for fewer.")
    return min(int(n), sampled)


@dataclass(frozen=True)
class Pool:
    """The rows that an audit draws from, in the order of the plain sequence.

    Labels are class numbers. The number after the last class stands for `unknown`, unless that is a class.
    """

    rows: np.ndarray
    strata: np.ndarray
    confidence: np.ndarray  # from before any recalibration
    labels: np.ndarray
    baseline: np.ndarray | None  # the first release's results have none
    classes: Sequence[Any]
    unknown: Any
    known: np.ndarray  # ascending
    population: int  # the target's rows whose labels the fit did not know
    oversampled: bool = True  # audits up to release 0.4.0 were plain

    @cached_property
    def rare(self) -> np.ndarray:
        """For each class number, whether the fit gives it to few rows."""
        n_classes = len(self.classes)
        counts = np.bincount(self.labels, minlength=n_classes + 1)[:n_classes]
        return np.append(counts < _RARE * len(self.rows) / n_classes, False)

    @cached_property
    def boost(self) -> np.ndarray:
        """How much likelier each row is to be drawn than in the plain sequence, less 1.

        The extra rows are at most half of the audit. They come 3:2:1 from the rows that the fit gives a rare class,
        those that only the baseline does, and all rows in proportion to their uncertainty.
        """
        n, rare = len(self.rows), self.rare
        if not self.oversampled or not rare.any():
            return np.zeros(n)
        doubt = 1.0001 - self.confidence.astype(np.float64).round(4)
        boost = doubt / doubt.sum() * rare.sum()
        theirs = self.labels if self.baseline is None else self.baseline
        for part, said, mass in ((3, self.labels, np.ones(n)), (2, theirs, doubt * (theirs != self.labels))):
            totals = np.bincount(said, mass)[said]
            boost += part * np.divide(mass, totals, out=np.zeros(n), where=rare[said] & (mass > 0))
        return boost / boost.mean() * min(1, rare.sum() / _RARE / len(self.classes))

    @property
    def _boosted_turns(self) -> float:
        return _EXTRA_ROWS * _RARE * len(self.classes)

    @cached_property
    def turns(self) -> np.ndarray:
        """For each row, how many plain rows have been drawn when its turn comes."""
        places = np.arange(1, len(self.rows) + 1)
        return np.maximum(places / (1 + self.boost), places - self.boost * self._boosted_turns)

    @cached_property
    def order(self) -> np.ndarray:
        """The places of the pool's rows, in the order of an audit."""
        return np.argsort(self.turns, kind="stable")

    def draw(self, n: Any) -> np.ndarray:
        """`n` target rows to label, in the order in which to label them."""
        return self.rows[self.order[: check_count(n, len(self.rows), self.population)]]

    def n_plain(self, size: int) -> float:
        """How far an audit of `size` rows reaches in the plain sequence."""
        return size if size == len(self.rows) else float(self.turns[self.order[size - 1]])

    def weights(self, size: int) -> np.ndarray:
        """The target rows that each of the pool's rows stands for, if it is in an audit of `size` rows."""
        turn = self.n_plain(size)
        return self.population / np.minimum(turn + self.boost * min(turn, self._boosted_turns), len(self.rows))


def draw_pool(
    labels: Vector,
    baseline: Vector | None,
    confidence: Vector,
    classes: Sequence[Any],
    unknown: Any,
    known: np.ndarray,
    seed: int,
) -> Pool:
    """Draw the pool from a fit's results, of which only the pool's rows are read. Labels are the user's values."""
    rows = open_rows(len(confidence), known, seed, "audit", POOL_ROWS)
    numbers = {str(label): number for number, label in enumerate(classes)}

    def numbered(vector: Vector) -> np.ndarray:
        blocks = (plain_values(vector[rows[start:stop]]) for start, stop in cut(0, len(rows), _READ_ROWS))
        return np.fromiter((numbers.get(str(label), len(classes)) for block in blocks for label in block), np.int32)

    rng, sure = Draws(seed).rng("audit order"), values_at(confidence, rows)
    places = rng.permutation(len(rows))
    # Rounded as labels.csv has them. Ties fall at random, and so does the order within a stratum.
    rising = places[np.argsort(sure[places].astype(np.float64).round(4), kind="stable")]
    parts = [rng.permutation(part) for part in np.array_split(rising, STRATA)]
    turns = np.concatenate([(np.arange(len(part)) + rng.random(len(part))) / max(len(part), 1) for part in parts])
    order = np.argsort(turns, kind="stable")
    places, strata = np.concatenate(parts)[order], np.repeat(np.arange(STRATA), [len(part) for part in parts])[order]
    said = numbered(labels)[places], None if baseline is None else numbered(baseline)[places]
    return Pool(rows[places], strata, sure[places], *said, classes, unknown, known, len(confidence) - len(known))


def match_audit(pool: Pool, rows: np.ndarray) -> tuple[Pool, np.ndarray, list[str]]:
    """Find the audit among the distinct `rows` that a person has labelled, or refuse them if most are not from one.

    Returns the pool that it was drawn from, the place in `rows` of each of its rows (-1 if skipped), and notes.
    """
    n_known = int(np.isin(rows, pool.known).sum())
    if n_known == len(rows):
        cause = "The fit knew all these rows' labels" if n_known else "No row has a label"
        raise InputError(f"{cause}, so they cannot measure it; draw an audit of this fit, and label its rows.")
    _, drawn, given = np.intersect1d(pool.rows, rows, assume_unique=True, return_indices=True)
    answers = np.full(len(pool.rows), -1)
    answers[drawn] = given

    def lead(pool: Pool) -> np.ndarray:
        """The audit ends where answered rows lead skipped ones by the most. A row chosen otherwise lies far beyond."""
        return np.cumsum(np.r_[0, np.where(answers[pool.order] >= 0, 2, -1)])

    pool = max(pool, replace(pool, oversampled=False), key=lambda each: lead(each).max())
    answers = answers[pool.order[: lead(pool).argmax()]]
    used = int(np.sum(answers >= 0))
    foreign, skipped = len(rows) - n_known - used, len(answers) - used
    if used <= foreign:
        raise InputError(
            f"{foreign:,} of these {len(rows):,} rows are not from the start of an audit of this fit, and rows chosen "
            "otherwise give a biased figure; draw an audit, and label its rows from the top."
        )
    notes = {
        "Rows whose labels the fit knew are left out: {:,}.": n_known,
        "Rows that are not from the start of this fit's audit are left out: {:,}.": foreign,
        "Skipped rows of the audit count as wrong, except in the interval's upper end: {:,}. Label them too.": skipped,
    }
    return pool, answers, [note.format(count) for note, count in notes.items() if count]


@dataclass(frozen=True)
class Candidates:
    """A bounded sample of the target rows whose labels the fit did not know."""

    rows: np.ndarray
    embedded: np.ndarray
    uncertainty: np.ndarray  # the root of 1 less the lead of the best class, or of the novelty if that is more
    known: np.ndarray  # embedded known rows
    unlabelled: int  # the rows that it stands for


def gathering_bytes(layout: Layout) -> int:
    """The candidates, with the rows and probabilities that they are made from."""
    width = max(layout.components, layout.n_classes)
    return 4 * min(layout.n_target, sample_size(width)) * (layout.rank + 3 * width)


def gather_candidates(
    embedding: Reader, proba: Reader, novelty: Vector | None, known: np.ndarray, seed: int
) -> Candidates:
    """Reads only the sampled rows of the target's embedding, probabilities and novelty."""
    most = sample_size(max(embedding.shape[1], proba.shape[1]))
    rows = open_rows(len(embedding), known, seed, "suggest", most)
    second, best = np.partition(proba.take(rows), -2, axis=1)[:, -2:].T
    # The root gives nearly sure rows a say: after a shift, a whole cluster can be sure and wrong.
    uncertainty = np.sqrt(np.maximum(1 - (best - second), 0 if novelty is None else novelty[rows]))
    known_rows = embedding.take(known[Draws(seed).sample("suggest", len(known), most)])
    return Candidates(rows, embedding.take(rows), uncertainty, known_rows, len(embedding) - len(known))


def suggest_rows(candidates: Candidates, n: Any) -> np.ndarray:
    """`n` target rows, the most useful first. A longer list extends a shorter one."""
    n = check_count(n, len(candidates.rows), candidates.unlabelled)
    centre = candidates.embedded.mean(axis=0, dtype=np.float64)
    points, uncertainty = candidates.embedded - centre, candidates.uncertainty + _LEAST_UNCERTAINTY
    lengths = np.square(points).sum(axis=1)

    def distances(rows: np.ndarray) -> np.ndarray:
        return np.maximum(np.square(rows).sum(axis=1)[:, None] + lengths - 2 * rows @ points.T, 0)

    def gains(start: int, stop: int) -> np.ndarray:
        return np.maximum(reach - distances(points[start:stop]), 0) @ uncertainty

    reach = np.full(len(points), lengths.mean())  # of each row, to the nearest labelled one
    for start, stop in cut(0, len(candidates.known), _BLOCK_ROWS):
        np.minimum(reach, distances(candidates.known[start:stop] - centre).min(axis=0), out=reach)
    first = np.concatenate([gains(*span) for span in cut(0, len(points), _BLOCK_ROWS)])
    # Gains only fall, so one that was computed for an earlier pick is a bound.
    queue = sorted((-gain, place, 0) for place, gain in enumerate(first.tolist()))
    picks: list[int] = []
    while len(picks) < n:
        _, place, computed_at = heapq.heappop(queue)
        if computed_at == len(picks):
            picks.append(place)
            np.minimum(reach, distances(points[place : place + 1])[0], out=reach)
        else:
            heapq.heappush(queue, (-float(gains(place, place + 1)[0]), place, len(picks)))
    return candidates.rows[picks]
