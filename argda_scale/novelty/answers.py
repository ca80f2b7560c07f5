"""The label `unknown` beside the classes, and the warning that stands in for it."""

from typing import Any

import numpy as np

from argda_scale.basics.wording import doubt, warn
from argda_scale.errors import InputError
from argda_scale.novelty.detector import LIMIT

_LARGE_SHARE, _FEW_ROWS = 0.1, 10


def check_unknown(unknown: Any, source_classes: np.ndarray) -> None:
    """It must differ from every class as text too, or a file of labels could not tell them apart."""
    names = source_classes.tolist()
    if unknown is not None and (unknown in names or str(unknown) in map(str, names)):
        raise InputError(f"unknown is {unknown!r}, which is also a class of the source; give a label that none has.")


def answer_labels(classes: np.ndarray, unknown: Any) -> np.ndarray:
    """The classes, and then `unknown` unless it is None or known rows have made it a class."""
    if unknown is None or unknown in classes.tolist():
        return classes
    extra = np.array([unknown])
    if classes.dtype.kind in ("UT" if extra.dtype.kind == "U" else "iuf"):
        joined = np.concatenate([classes, extra])
        if joined.tolist() == [*classes.tolist(), unknown]:  # huge integers could have been rounded
            return joined
    return np.array([*classes.tolist(), unknown], object)


def answer_codes(labels: np.ndarray, novelty: np.ndarray, classes: np.ndarray, unknown: Any) -> np.ndarray:
    """Places in `answer_labels`: the class numbers `labels`, but that of `unknown` for a novel row."""
    if unknown is None:
        return labels
    return np.where(novelty > LIMIT, answer_labels(classes, unknown).tolist().index(unknown), labels)


def warn_of_novelty(novelty: np.ndarray, unknown: Any) -> None:
    count = int(np.sum(novelty > LIMIT))
    found = f"{count / len(novelty):.0%} of the target rows are unlike every source class"
    if 2 * count > len(novelty):
        doubt(f"{found}; check that the target has the source's classes, and that both were prepared in the same way.")
    elif unknown is None and count >= max(_FEW_ROWS, _LARGE_SHARE * len(novelty)):
        warn(
            f"{found}, yet each was given one. "
            "Look at the rows of highest novelty. If they are of new classes, set unknown to a label for them."
        )
