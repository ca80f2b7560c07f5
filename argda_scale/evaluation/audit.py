"""What an audit's true labels show of a fit: its accuracy, its gain over the baseline, and each class's figures."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from argda_scale.class_scores import FEW_CLASSES
from argda_scale.errors import InputError
from argda_scale.evaluation.intervals import Estimate, risk_of_a_look, tango_low, weighted_share_low, wilson
from argda_scale.evaluation.sampling import STRATA, Pool, match_audit, plain_values
from argda_scale.evaluation.verdict import audited_verdict
from argda_scale.messages import warn

_BORROWED_ROWS = 6  # a stratum's variance counts as if it had this many more rows, at the overall accuracy
_EXPECTED_ERRORS, _TOO_FEW = 20, 0.1  # a fit that expects that many errors does not make only this share of them
_LOST_RECALL = 0.1  # a smaller fall in a class's recall does not count against a gain
_NAMED = 5


@dataclass(frozen=True)
class Audit:
    """The start of a pool's sequence, as far as a person has answered it."""

    pool: Pool
    truth: np.ndarray  # each row's true class, as the pool numbers them; -1 if it was skipped

    @property
    def size(self) -> int:
        return len(self.truth)

    @property
    def places(self) -> np.ndarray:
        """The places of the audit's rows in the pool."""
        return self.pool.order[: self.size]

    @property
    def is_plain(self) -> np.ndarray:
        """Which of the audit's rows make up a sample in which all rows weigh the same."""
        return self.places < self.pool.n_plain(self.size) - 1 + 1e-9

    @cached_property
    def _pool_weights(self) -> np.ndarray:
        return self.pool.weights(self.size)

    @property
    def weights(self) -> np.ndarray:
        return self._pool_weights[self.places]

    @property
    def heaviest(self) -> float:
        """The most weight that a row of the target could have had."""
        return float(self._pool_weights.max())

    def accuracy(self, labels: np.ndarray) -> Estimate:
        """The accuracy of the pool's `labels`, on the rows that the fit did not know.

        People skip the hard rows. So a skipped row counts as wrong, except in the interval's upper end.
        """
        right = labels[self.places] == self.truth
        return Estimate(*self._interval(right)[:2], self._interval(right | (self.truth < 0))[2])

    def _interval(self, right: np.ndarray) -> Estimate:
        """Wilson's interval, narrowed by the strata of a plain audit, or at a weighted one's effective size."""
        n, pool, weights = self.size, self.pool, self.weights
        if not self.is_plain.all():
            share = float(weights[right].sum() / weights.sum())
            return Estimate(share, *wilson(share, weights @ (weights - 1) / weights.sum() ** 2))
        sizes, hits = (np.bincount(pool.strata[self.places], each, STRATA) for each in (None, right))
        rates = (hits + _BORROWED_ROWS * (hits.sum() + 1) / (n + 2)) / (sizes + _BORROWED_ROWS)
        overall = sizes @ rates / n
        within = sizes @ (rates * (1 - rates)) / n / (overall * (1 - overall))
        within = min(1.0, within * n / (n - STRATA)) if n > STRATA else 1.0  # each stratum's mean costs a row
        share, pooled = float(right.mean()), 1 / len(pool.rows)
        return Estimate(share, *wilson(share, within * (1 / n - pooled) + pooled - 1 / pool.population))

    def gain(self, baseline: np.ndarray) -> Estimate:
        """The fit's accuracy less the baseline's. Its interval holds however often the audit is scored.

        A skipped row on which they differ counts as a loss in the lower end, and as a win in the upper.
        """
        pool, differing = self.pool, self.pool.labels != baseline
        won, lost = (differing[self.places] & (each[self.places] == self.truth) for each in (pool.labels, baseline))
        skipped = differing[self.places] & (self.truth < 0)
        # Only differing rows add variance, so count in units of their mean weight.
        unit = float(self._pool_weights[differing].mean()) if differing.any() else 1.0
        wins, losses, open_, n = (float(self.weights[rows].sum() / unit) for rows in (won, lost, skipped, slice(None)))
        risk = risk_of_a_look(self.size, (wins + losses) / 2)
        low = tango_low(wins, losses + open_, n, 1 - 1 / unit, risk)
        high = -tango_low(losses, wins + open_, n, 1 - 1 / unit, risk)
        # Whatever the labels of the other differing rows are, the gain lies within these. A pool can miss a few.
        missed = 3 * np.sqrt(differing.sum() + 3) * (len(pool.rows) < pool.population)
        unchecked = differing.sum() - differing[self.places].sum() + skipped.sum() + missed
        least, most = (float(won.sum() - lost.sum() + sign * unchecked) / len(pool.rows) for sign in (-1, 1))
        estimate = (wins - losses) / n if unchecked else least
        return Estimate(estimate, min(max(least, low), estimate), max(min(most, high), estimate))

    def _counts(self, classes: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """For each class, the target rows that these of the audit's `rows` stand for, and the variance of that."""
        weights, size = self.weights[rows], len(self.pool.classes) + 2
        return np.array([np.bincount(classes[rows], each, size) for each in (weights, weights * (weights - 1))])

    def _share(self, hits: np.ndarray, misses: np.ndarray, can_hit: Any, can_miss: Any) -> np.ndarray:
        """Estimates, lower ends and upper ends for each class, from `_counts`.

        Each end allows for one unseen row, of the most weight that a hit or a miss can have, and for skipped rows.
        """
        skipped = self._counts(np.zeros(self.size, int), self.truth < 0)[:, :1]

        def with_unseen(counts: np.ndarray, weight: Any) -> np.ndarray:
            unseen = np.reshape([np.maximum(weight - 1, 0), np.maximum(weight - 1, 0) ** 2], (2, -1))
            return counts + unseen + skipped * (np.asarray(weight) > 0)

        estimate = hits[0] / np.maximum(hits[0] + misses[0], 1e-9)
        low = weighted_share_low(hits, with_unseen(misses, can_miss))
        high = 1 - weighted_share_low(misses, with_unseen(hits, can_hit))
        return np.array([estimate, np.minimum(low, estimate), np.maximum(high, estimate)])

    def _heaviest_of(self, labels: np.ndarray) -> np.ndarray:
        most = np.zeros(len(self.pool.classes) + 2)
        np.maximum.at(most, labels, self._pool_weights)
        return most

    def _share_of_class(self, rows: np.ndarray, can_hit: Any) -> np.ndarray:
        """The share of each true class's rows that are among `rows`."""
        hits, misses = (self._counts(self.truth, (self.truth >= 0) & each) for each in (rows, ~rows))
        return self._share(hits, misses, can_hit, self.heaviest)

    @cached_property
    def by_class(self) -> dict[str, np.ndarray]:
        """Each figure, as estimates, lower ends and upper ends × classes. A figure without rows is (0, 0, 1)."""
        said, answered = self.pool.labels[self.places], self.truth >= 0
        hits, errors = (self._counts(said, answered & each) for each in (said == self.truth, said != self.truth))
        true, heaviest = self._counts(self.truth, answered), self._heaviest_of(self.pool.labels)
        others = np.maximum(true.sum(axis=1, keepdims=True) - true, 0)
        figures = {
            "precision": self._share(hits, errors, heaviest, heaviest),
            "recall": self._share_of_class(said == self.truth, heaviest),
            "share": self._share(true, others, self.heaviest, self.heaviest),
        }
        if (baseline := self.pool.baseline) is not None:
            right = baseline[self.places] == self.truth
            figures["baseline_recall"] = self._share_of_class(right, self._heaviest_of(baseline))
        return figures

    def _f1(self, labels: np.ndarray) -> np.ndarray:
        said, answered = labels[self.places], self.truth >= 0
        rows = self._counts(said, answered)[0] + self._counts(self.truth, answered)[0]
        return 2 * self._counts(said, said == self.truth)[0] / np.maximum(rows, 1e-9)

    def _unseen_losses(self, baseline: np.ndarray) -> np.ndarray:
        """For each rare class, the weight of one more row that only the baseline gets right: an audit may miss them.

        It is no more than the errors that the fit expects among such rows, less those where only the fit gives it.
        """
        pool, size = self.pool, len(self.pool.classes) + 1
        differing, doubt = pool.labels != baseline, (1 - pool.confidence) * pool.population / len(pool.rows)
        theirs, ours = (np.bincount(each[differing], doubt[differing], size) for each in (baseline, pool.labels))
        rows = np.bincount(baseline[differing], minlength=size)
        weight = np.bincount(baseline[differing], self._pool_weights[differing] - 1, size) / np.maximum(rows, 1)
        return np.append(np.clip(theirs - ours, 0, weight) * pool.rare, 0)

    def lost_class(self, baseline: np.ndarray) -> int | None:
        """The class whose recall fell most, if it fell by over 10 points.

        A baseline that gives one class to most rows has a high recall of it, which a better fit gives up. So the fall
        counts only if the mean recall of the classes fell too, or if it is beyond doubt and the class's F1 fell too.
        """
        ours, theirs = (each[self.places] == self.truth for each in (self.pool.labels, baseline))
        wins, losses = (self._share_of_class(rows, self.heaviest) for rows in (ours & ~theirs, theirs & ~ours))
        true = self._counts(self.truth, self.truth >= 0)[0]
        unseen = self._unseen_losses(baseline) * (true > 0)
        fall = ((losses[0] - wins[0]) * true + unseen) / np.maximum(true + unseen, 1e-9)
        if fall.sum() <= 0:
            fall = (losses[1] - wins[0]) * (self._f1(self.pool.labels) < self._f1(baseline))
        fall = fall[: len(self.pool.classes)]
        return int(fall.argmax()) if fall.max() > _LOST_RECALL else None

    def assessment(self, before: dict[str, Any], calibrated: bool) -> dict[str, Any]:
        """The keys that the audit adds to the fit's assessment, or changes in it. Classes are keyed by their text."""
        pool, said = self.pool, {}
        found: dict[str, Any] = {"accuracy": self.accuracy(pool.labels)}
        listed: Iterable[int] = range(len(pool.classes))
        if len(pool.classes) > FEW_CLASSES:  # only those that the audit met
            listed = np.intersect1d(np.r_[self.truth, pool.labels[self.places]], np.arange(len(pool.classes))).tolist()
        classes = {
            str(pool.classes[at]): {name: Estimate(*each[:, at].tolist()) for name, each in self.by_class.items()}
            for at in listed
        }
        if pool.baseline is not None:
            found |= {"baseline": self.accuracy(pool.baseline), "gain": self.gain(pool.baseline)}
            shares, lost = self.by_class["share"][0], self.lost_class(pool.baseline)
            chance = float(shares[pool.labels].mean())  # the accuracy of the same labels, shuffled
            name = None if lost is None else str(pool.classes[lost])
            said = audited_verdict(before, found | {"classes": classes}, self.size, chance, name, calibrated)
        return {**said, "audit": found | {"classes": classes}, "n_audited": self.size}


def examine(pool: Pool, rows: np.ndarray, given: Sequence[Any], in_row_order: bool = False) -> Audit:
    """The audit that a person's labels, `given` to these distinct `rows`, make. It warns of rows that do not count.

    A label that is no class is right where the fit said `unknown`.
    """
    pool, answers, notes = match_audit(pool, rows)
    numbers = {label: number for number, label in enumerate(pool.classes)}
    if strange := [label for label in given if label not in numbers and label != pool.unknown]:
        examples = ", ".join(map(repr, list(dict.fromkeys(strange))[:_NAMED]))
        if len(strange) == len(given):
            raise InputError(
                f"None of the labels ({examples}) is a class, and the classes are such as {pool.classes[0]!r}; "
                "give labels of that type and spelling."
            )
        notes += [f"Labels that are no class count as rows of a new class: {len(strange):,}, such as {examples}."]
    new_class = numbers.get(pool.unknown, len(numbers))
    audit = Audit(pool, np.array([*(numbers.get(label, new_class) for label in given), -1])[answers])
    expected, errors = np.sum(1 - pool.confidence[audit.places]), np.sum(pool.labels[audit.places] != audit.truth)
    # An audit can show a fit to be all right. But it does not list every row in the target's own order.
    if in_row_order and len(rows) >= pool.population and expected >= _EXPECTED_ERRORS and errors < _TOO_FEW * expected:
        raise InputError(
            f"These look like the fit's own answers: they list the whole target and differ from it on {errors:,} rows, "
            f"where it expects {expected:,.0f} errors; give the rows of an audit in its order, with their true labels."
        )
    for note in notes:
        warn(note)
    return audit


def restored_assessment(assessment: dict[str, Any] | None, classes: np.ndarray) -> dict[str, Any] | None:
    """An assessment as users get it. JSON makes lists of an audit's estimates, and text of its classes."""
    if not assessment or "audit" not in assessment:
        return assessment
    labels = {str(label): label for label in plain_values(classes)}
    audit: dict[str, Any] = {name: Estimate(*each) for name, each in assessment["audit"].items() if name != "classes"}
    if "classes" in assessment["audit"]:
        audit["classes"] = {
            labels[str(label)]: {name: Estimate(*each) for name, each in figures.items()}
            for label, figures in assessment["audit"]["classes"].items()
        }
    return assessment | {"audit": audit}


def agreements(given: Iterable[Any], said: Iterable[Any], classes: Iterable[Any], unknown: Any) -> np.ndarray:
    """Whether each label that was `said` is right. A given label that is no class is right where `unknown` was said."""
    names = set(classes)
    pairs = zip(given, said, strict=True)
    return np.array([ours == (label if label in names else unknown) for label, ours in pairs], bool)
