"""What an audit guarantees: calibrated probabilities, prediction sets, and thresholds of confidence.

Sets and thresholds read the record that `calibration_record` makes and a saved model keeps. Sets use the probabilities
from before the recalibration, which the audit's labels had no part in.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import asdict
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import binom

from argda_scale.class_scores import best_class, classes_in, handed_form, values_in, with_values
from argda_scale.errors import InputError
from argda_scale.evaluation.audit import Audit
from argda_scale.evaluation.intervals import RISK, risk_of_a_look
from argda_scale.io.readers import Reader, cut
from argda_scale.panel.pooling import Calibration

BLOCK_VALUES = 2**18  # of probabilities that are recalibrated together
_FIRST_TEST = 0.25  # the least share of the audit in it, or one early error would end the tests of a large audit

ProbaAt = Callable[[np.ndarray], np.ndarray]  # the uncalibrated probabilities of ascending target rows


class Blockwise(Reader):
    """A function of a slice of rows and of their values in `base`, computed when read. It has the shape of `base`."""

    def __init__(self, base: Reader, function: Callable[[slice, np.ndarray], np.ndarray], dtype: Any = None) -> None:
        self._base, self._function, self.dtype = base, function, np.dtype(dtype or base.dtype)
        self.shape, self.chunk_rows, self.decode_bytes = base.shape, base.chunk_rows, base.decode_bytes

    def read(self, start: int, stop: int) -> np.ndarray:
        return self._function(slice(start, stop), self._base.read(start, stop))


def block_rows(values: Reader) -> int:
    return max(1, BLOCK_VALUES // values.row_values)


def known_within(known: np.ndarray, start: int, stop: int) -> np.ndarray:
    """The places of the `known` rows within a span."""
    return known[(start <= known) & (known < stop)] - start


class Calibrated(NamedTuple):
    """A fit after an audit."""

    record: dict[str, Any]  # for the saved model
    assessment: dict[str, Any]  # the keys that the audit adds or changes
    confidence: Reader
    proba: Reader | None


def calibrate(
    audit: Audit,
    confidence: Reader,
    proba: Reader | None,
    assessment: dict[str, Any],
    class_priors: list[float] | None,
    weighted: bool,
) -> Calibrated:
    """Recalibrate the fit's own `confidence` and `proba` of the target. Known rows keep theirs.

    With class weights (`weighted`), a label need not be its row's likeliest class, so its confidence needs `proba`.
    """
    record = calibration_record(audit, proba.take if proba else None, assessment, class_priors)
    mapping, known, step = Calibration(**record["map"]), audit.pool.known, block_rows(proba or confidence)

    def new_confidence(rows: slice, raw: np.ndarray) -> np.ndarray:
        new = mapping.confidence(raw)
        for first, block in proba.blocks(rows.start, rows.stop, step) if weighted and proba else ():
            here = slice(first - rows.start, first - rows.start + len(block))
            new[here] = _recalibrated_confidence(mapping, block, raw[here])
        own = known_within(known, rows.start, rows.stop)
        new[own] = raw[own]
        return new

    def new_proba(rows: slice, raw: np.ndarray) -> np.ndarray:
        own, spans = known - rows.start, cut(0, len(raw), step)
        return np.concatenate([mapping.proba(raw[start:stop], known_within(own, start, stop)) for start, stop in spans])

    recalibrated = Blockwise(confidence, new_confidence, np.float32)
    total = sum(block.sum(dtype=np.float64) for _, block in recalibrated.blocks(step=BLOCK_VALUES // 2))
    changes = audit.assessment(assessment, calibrated=True) | {"mean_confidence": float(total / len(confidence))}
    return Calibrated(record, changes, recalibrated, proba and Blockwise(proba, new_proba))


def _audited_proba(audit: Audit, proba_at: ProbaAt | None) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Blocks of places in the audit, with their probabilities."""
    rows, step = audit.pool.rows[audit.places], max(1, BLOCK_VALUES // handed_form(len(audit.pool.classes))[0])
    order = np.argsort(rows)
    for start, stop in cut(0, len(rows), step):
        if proba_at:
            yield order[start:stop], proba_at(rows[order[start:stop]])


def _recalibrated_confidence(calibration: Calibration, proba: np.ndarray, confidence: np.ndarray) -> np.ndarray:
    """The new probability of each row's label. `confidence` is the old one: with class weights, not the largest."""
    slots = np.abs(values_in(proba) - confidence[:, None]).argmin(axis=1)
    return values_in(calibration.proba(proba))[np.arange(len(proba)), slots]


def ranked_rows(audit: Audit, calibration: Calibration | None, proba_at: ProbaAt | None) -> dict[str, Any]:
    """What thresholds rest on: the confidence that the audit's plain rows now have, and which of them are right."""
    raw = confidence = audit.pool.confidence[audit.places]
    if calibration:
        confidence = calibration.confidence(raw)
        for places, proba in _audited_proba(audit, proba_at):
            confidence[places] = _recalibrated_confidence(calibration, proba, raw[places])
    right = audit.pool.labels[audit.places] == audit.truth
    return {
        "recalibrated": confidence[audit.is_plain].tolist(),
        "right": right[audit.is_plain].tolist(),
        "size": audit.size,
    }


def calibration_record(
    audit: Audit, proba_at: ProbaAt | None, assessment: dict[str, Any] | None, class_priors: list[float] | None
) -> dict[str, Any]:
    """What a model keeps of an audit, as plain values. Classes that the user's own priors rule out stay so."""
    truth, n_classes, scores = audit.truth, len(audit.pool.classes), np.zeros(audit.size)
    top, right = audit.pool.confidence[audit.places], audit.pool.labels[audit.places] == truth
    for places, proba in _audited_proba(audit, proba_at):
        scores[places] = conformity(proba, truth[places]) * (truth[places] >= 0)  # a skipped row counts as missed
        largest = values_in(proba).max(axis=1)
        right[places] = np.where(top[places] < largest - 1e-6, best_class(proba) == truth[places], right[places])
        top[places] = largest
    given = (assessment or {}).get("shares") == "given"
    excluded = [number for number, prior in enumerate(class_priors or ()) if given and not prior]
    fitted = Calibration(n_classes, excluded).fitted(top, right)
    kept = truth < n_classes  # no set can hold a label that is no class
    by_class = [each[kept].tolist() for each in (truth, scores, audit.weights / audit.heaviest)]
    return ranked_rows(audit, fitted, proba_at) | {
        "map": asdict(fitted),
        "conformity": proba_at and scores[kept & audit.is_plain].tolist(),
        "by_class": proba_at and by_class,
    }


def check_share(value: Any, name: str) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise InputError(f"{name} is {value!r}; give a share between 0 and 1, such as 0.9.")
    return float(value)


def conformity(proba: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """The probability of each row's true class. It counts as 1 if that is the likeliest, which every set holds."""
    values = values_in(proba).copy()
    values[np.arange(len(values)), values.argmax(axis=1)] = 1
    return (values * (classes_in(proba) == classes[:, None])).sum(axis=1)


def set_cutoff(stored: dict[str, Any], coverage: Any) -> float:
    """The least probability of a class in a set, by split conformal prediction. 0 means every class.

    A new row is exchangeable only with the audited rows of its stratum. Counting it among them moves the share that
    is covered by at most 1/n, so the cutoff lies one rank beyond the plain quantile.
    """
    coverage = check_share(coverage, "coverage")
    if (scores := stored["conformity"]) is None:
        raise InputError(
            "This model was calibrated from a result without probabilities, so it has no prediction sets; "
            "run it again with proba among --outputs."
        )
    rank = math.ceil(round(len(scores) * coverage, 9)) + 1
    return sorted(scores)[-rank] if rank <= len(scores) else 0.0


def class_cutoffs(stored: dict[str, Any], coverage: Any) -> np.ndarray:
    """`set_cutoff` for each class, from its own audited rows, by weighted conformal prediction.

    The new row counts as a missed one of the most weight, and so does each skipped row, whose class is not known.
    """
    set_cutoff(stored, coverage)
    if "by_class" not in stored:
        raise InputError("This model was calibrated by a release without sets for each class; calibrate it again.")
    truth, scores, weights = map(np.array, stored["by_class"])
    cutoffs, missed = np.zeros(stored["map"]["n_classes"]), 1 + weights[truth < 0].sum()
    for label in np.unique(truth[truth >= 0]).tolist():
        own = np.flatnonzero(truth == label)
        own = own[np.argsort(scores[own])]
        below = missed + np.cumsum(weights[own]) - weights[own]
        allowed = below <= (1 - coverage) * (missed + weights[own].sum()) + 1e-9
        cutoffs[label] = scores[own][allowed].max(initial=0)
    return cutoffs


def sets_of(proba: np.ndarray, cutoff: float | np.ndarray, known: Any = slice(0)) -> np.ndarray:
    """In the form of `proba`, with 1 for a class in the row's set. `cutoff` may be one for each class.

    Every set holds its row's likeliest class, and those of the `known` rows hold nothing else.
    """
    values = values_in(proba)
    cutoffs = np.asarray(cutoff, np.float32)
    members = values >= (cutoffs[classes_in(proba)] if cutoffs.ndim else cutoffs)
    members[known] = False
    members[np.arange(len(values)), values.argmax(axis=1)] = True
    return with_values(proba, members)


def least_confidence(confidence: np.ndarray, right: np.ndarray, accuracy: float, audited: int | None) -> float:
    """The least confidence from which rows are so accurate, with 95% certainty. 0 if all are, and inf if none is.

    Exact binomial tests of ever larger sets of the surest rows, in a fixed sequence that ends at the first failure, so
    that together they take the risk of one. Strata only narrow the spread of the errors, which keeps the tests valid.
    Given the size of the audit, `audited`, the risk also covers scoring it again as it grows.
    """
    order = np.argsort(-confidence, kind="stable")
    falling, errors = confidence[order], np.cumsum(~right[order])
    sizes = np.arange(1, len(order) + 1)
    allowed = binom.ppf(risk_of_a_look(audited, sizes * (1 - accuracy)) if audited else RISK, sizes, 1 - accuracy) - 1
    # A set is tested only where it may first have one more error: any larger one would be a harder test.
    tested = ((np.diff(allowed, prepend=-1) > 0) & (sizes >= _FIRST_TEST * len(sizes))) | (sizes == len(sizes))
    found = math.inf
    for last in np.searchsorted(-falling, -falling[tested], side="right") - 1:  # rows that tie stay together
        if errors[last] > allowed[last]:
            break
        # Just below it, so that > and >= choose the same rows.
        found = 0.0 if last == len(sizes) - 1 else float(np.nextafter(falling[last], np.float32(0)))
    return found


def threshold(stored: dict[str, Any], accuracy: Any) -> float:
    """`least_confidence`, on the recalibrated scale."""
    right, accuracy = np.array(stored["right"], bool), check_share(accuracy, "accuracy")
    if "recalibrated" in stored:
        return least_confidence(np.array(stored["recalibrated"], np.float32), right, accuracy, stored["size"])
    confidence = Calibration(**stored["map"]).confidence(np.array(stored["confidence"]))  # up to release 0.4.0
    return least_confidence(confidence, right, accuracy, None)
