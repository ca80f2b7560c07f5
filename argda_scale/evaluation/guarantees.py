"""What an audit guarantees: prediction sets that cover, and a confidence above which rows are accurate.

Both read the record that `Findings.calibration` makes and a saved model keeps. They rank rows by the probabilities from
before the recalibration, which the audit's labels had no part in.
"""

import math
from numbers import Real
from typing import Any

import numpy as np
from scipy.stats import binom

from argda_scale.class_scores import classes_in, values_in, with_values
from argda_scale.errors import InputError
from argda_scale.panel.calibration import Calibration

_RISK = 0.05  # of a threshold that does not hold
_FIRST_TEST = 0.25  # the least share of the audit in it, or one early error would end the tests of a large audit


def check_share(value: Any, name: str) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise InputError(f"{name} is {value!r}; give a share between 0 and 1, such as 0.9.")
    return float(value)


def conformity(proba: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """The probability of each row's true class. It counts as 1 if that is the label, which every set holds."""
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


def sets_of(proba: np.ndarray, cutoff: float, known: Any = slice(0)) -> np.ndarray:
    """In the form of `proba`, with 1 for a class in the row's set. The `known` rows have only their label."""
    values = values_in(proba)
    members = values >= np.float32(cutoff)
    members[known] = False
    members[np.arange(len(values)), values.argmax(axis=1)] = True
    return with_values(proba, members)


def least_confidence(confidence: np.ndarray, right: np.ndarray, accuracy: float) -> float:
    """The least confidence from which rows are so accurate, with 95% certainty. 0 if all are, and inf if none is.

    Exact binomial tests of ever larger sets of the surest rows, in a fixed sequence that ends at the first failure, so
    that together they take the risk of one. Strata only narrow the spread of the errors, which keeps the tests valid.
    """
    order = np.argsort(-confidence, kind="stable")
    falling, errors = confidence[order], np.cumsum(~right[order])
    sizes = np.arange(1, len(order) + 1)
    allowed = binom.ppf(_RISK, sizes, 1 - accuracy) - 1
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
    confidence = Calibration(**stored["map"]).confidence(np.array(stored["confidence"]))
    return least_confidence(confidence, np.array(stored["right"], bool), check_share(accuracy, "accuracy"))
