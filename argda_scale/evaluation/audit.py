"""A sample of target rows stratified by confidence, and the accuracy that their true labels show.

The seed and the confidences fix one sequence of rows, and an audit is its start. So a sample needs no record to be
recognised, a larger audit extends a smaller one, and whoever stops early still has a fair sample.

The strata are equal and equally sampled. Sampling the doubtful ones more would narrow the interval only while
confidence can be trusted, which is what an audit is there to find out.
"""

from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import brentq

from argda_scale.errors import InputError
from argda_scale.execution.samples import Draws

POOL_ROWS = 65_536  # a larger target is stratified on a random sample of this size
_STRATA = 5
_BORROWED_ROWS = 6  # a stratum's variance counts as if it had this many more rows, at the overall accuracy
_Z = 1.959964  # for 95%


class Estimate(NamedTuple):
    """An accuracy or a gain in it, as a share of the rows, and its 95% interval."""

    estimate: float
    low: float
    high: float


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


def _sequence(confidence: np.ndarray, known: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The pool's rows in the order of an audit, one from each stratum in turn, and the stratum of each."""
    rng = Draws(seed).rng("audit order")
    rows = rng.permutation(open_rows(len(confidence), known, seed, "audit", POOL_ROWS))
    # Rounded as labels.csv has them. Ties fall at random, and so does the order within a stratum.
    rising = rows[np.argsort(confidence[rows].astype(np.float64).round(4), kind="stable")]
    parts = [rng.permutation(part) for part in np.array_split(rising, _STRATA)]
    turns = np.concatenate([(np.arange(len(part)) + rng.random(len(part))) / max(len(part), 1) for part in parts])
    order = np.argsort(turns, kind="stable")
    return np.concatenate(parts)[order], np.repeat(np.arange(_STRATA), [len(part) for part in parts])[order]


def audit_rows(confidence: np.ndarray, known: np.ndarray, seed: int, n: Any) -> np.ndarray:
    """`n` target rows to check, in the order in which to check them. None is among the ascending `known`."""
    rows = _sequence(confidence, known, seed)[0]
    return rows[: check_count(n, len(rows), len(confidence) - len(known))].copy()


@dataclass(frozen=True)
class Audit:
    """The start of the sequence, as far as a person has answered it."""

    rows: np.ndarray
    answers: np.ndarray  # for each of its rows, the place of its answer; -1 if it was skipped
    strata: np.ndarray
    pool: int
    population: int
    notes: list[str]  # what was left out or skipped, for the user

    @property
    def size(self) -> int:
        return len(self.answers)

    def marks(self, right: np.ndarray) -> np.ndarray:
        """Which of its rows are surely right. `right` has a truth value for each row given to `match_audit`."""
        return np.asarray(right, bool)[self.answers] & (self.answers >= 0)

    def accuracy(self, right: np.ndarray) -> Estimate:
        """Of the rows that the fit did not know.

        People skip the hard rows. So a skipped row counts as wrong, except in the interval's upper end.
        """
        surely, skipped = self.marks(right), self.answers < 0
        return Estimate(float(surely.mean()), self._interval(surely)[0], self._interval(surely | skipped)[1])

    def gain(self, right: np.ndarray, baseline_right: np.ndarray, differing: np.ndarray, n_differing: int) -> Estimate:
        """The accuracy less the baseline's. The two differ on these rows of the audit, and on so many in all.

        A skipped row on which they differ counts as a loss in the lower end, and as a win in the upper.
        The interval takes no credit for the strata, which can only narrow the spread.
        """
        ours, theirs = self.marks(right), self.marks(baseline_right)
        wins, losses = int(np.sum(ours & ~theirs)), int(np.sum(theirs & ~ours))
        open_ = int(np.sum(differing & (self.answers < 0)))
        unseen, unchecked = 1 - self.size / self.population, n_differing - int(differing.sum()) + open_
        estimate = (wins - losses) / self.size
        # Whatever the other differing rows are, the gain lies within these.
        least, most = ((wins - losses + sign * unchecked) / self.population for sign in (-1, 1))
        low = max(least, _tango_low(wins, losses + open_, self.size, unseen))
        high = min(most, -_tango_low(losses, wins + open_, self.size, unseen))
        return Estimate(estimate, min(low, estimate), max(high, estimate))

    def _interval(self, right: np.ndarray) -> tuple[float, float]:
        """Wilson's, with the variance of a random pool that is then sampled by strata."""
        n, share = self.size, float(right.mean())
        sizes, hits = (np.bincount(self.strata, weights, _STRATA) for weights in (None, right))
        rates = (hits + _BORROWED_ROWS * (hits.sum() + 1) / (n + 2)) / (sizes + _BORROWED_ROWS)
        overall = sizes @ rates / n
        within = sizes @ (rates * (1 - rates)) / n / (overall * (1 - overall))
        within = min(1.0, within * n / (n - _STRATA)) if n > _STRATA else 1.0  # each stratum's mean costs a row
        return wilson(share, within * (1 / n - 1 / self.pool) + 1 / self.pool - 1 / self.population)


def wilson(share: float, inverse_size: float) -> tuple[float, float]:
    """The 95% score interval of a share whose variance is p (1 - p) × `inverse_size`."""
    pull = _Z**2 * max(inverse_size, 0.0)
    centre, half = share + pull / 2, np.sqrt(pull * share * (1 - share) + pull**2 / 4)
    return float(np.clip((centre - half) / (1 + pull), 0, share)), float(
        np.clip((centre + half) / (1 + pull), share, 1)
    )


def _tango_low(wins: int, losses: int, n: int, unseen: float) -> float:
    """The lower end of Tango's 95% score interval for a paired difference, with a correction for continuity.

    `unseen` is the share of the population that is not among the `n` rows.
    """

    def excess(gain: float) -> float:
        linear = (2 * n - wins + losses) * gain - wins - losses
        lost = (np.sqrt(max(0, linear**2 + 8 * n * losses * gain * (1 - gain))) - linear) / (4 * n)
        variance = n * max(0, 2 * lost + gain * (1 - gain))
        return wins - losses - n * gain - np.sqrt(unseen) * (0.5 + _Z * np.sqrt(variance))

    estimate = (wins - losses) / n
    if excess(-1) <= 0:
        return -1.0
    return float(brentq(excess, -1, estimate)) if unseen else estimate


def match_audit(confidence: np.ndarray, known: np.ndarray, seed: int, rows: np.ndarray) -> Audit:
    """Find the audit among the distinct `rows` that a person has labelled. Refuses if most are not from one."""
    sequence, strata = _sequence(confidence, known, seed)
    n_known = int(np.isin(rows, known).sum())
    if n_known == len(rows):
        cause = "The fit knew all these rows' labels" if n_known else "No row has a label"
        raise InputError(f"{cause}, so they cannot measure it; draw an audit of this fit, and label its rows.")
    _, drawn, given = np.intersect1d(sequence, rows, assume_unique=True, return_indices=True)
    answers = np.full(len(sequence), -1)
    answers[drawn] = given
    # The audit ends where answered rows lead skipped ones by the most. A row chosen otherwise lies far beyond.
    lead = np.cumsum(np.r_[0, np.where(answers >= 0, 2, -1)])
    size = int(lead.argmax())
    used = int(np.sum(answers[:size] >= 0))
    foreign = len(rows) - n_known - used
    if used <= foreign:
        raise InputError(
            f"{foreign:,} of these {len(rows):,} rows are not from the start of an audit of this fit, and rows chosen "
            "otherwise give a biased figure; draw an audit, and label its rows from the top."
        )
    skipped = size - used
    notes = {
        "Rows whose labels the fit knew are left out: {:,}.": n_known,
        "Rows that are not from the start of this fit's audit are left out: {:,}.": foreign,
        "Skipped rows of the audit count as wrong, except in the interval's upper end: {:,}. Label them too.": skipped,
    }
    told = [note.format(count) for note, count in notes.items() if count]
    return Audit(sequence[:size], answers[:size], strata[:size], len(sequence), len(confidence) - len(known), told)
