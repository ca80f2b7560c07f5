"""The target labels that the user knows."""

import sys
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from argda_scale.errors import InputError
from argda_scale.messages import counted
from argda_scale.preprocessing.vectors import is_missing, row_index
from argda_scale.settings import MAX_CLASSES


class Known(NamedTuple):
    rows: np.ndarray  # ascending target row numbers
    labels: list[Any]


def known_by_row(known: Any, index: Any, name: str = "known") -> Any:
    """`known` with row numbers for keys, where the target's rows have this pandas `index`.

    A dict's whole numbers are row numbers. A Series' may as well be names in the index, and must not be ambiguous.
    """
    if index is None or not hasattr(known, "items") or not len(known):
        return known
    keys, labels = zip(*known.items(), strict=True)
    once = np.flatnonzero(~index.duplicated(keep=False))
    places = index[once].get_indexer(list(keys))
    rows = np.append(once, -1)[places].tolist()
    numbered = [isinstance(key, Integral) and not isinstance(key, bool) for key in keys]
    if row_index(known) is None or not all(numbered) or not known.index.isin(index).all():
        rows = [key if is_number else row for key, row, is_number in zip(keys, rows, numbered, strict=True)]
    elif min(keys) >= 0 and max(keys) < len(index):
        if tuple(index[list(keys)]) != keys:
            raise InputError(
                f"{name} is a Series whose index could mean the target's index or its row numbers, and the two differ. "
                f"For the index, give dict(zip(X_target.index.get_indexer({name}.index), {name})); for row numbers, "
                f"{name}.to_dict()."
            )
        return known
    if strange := [key for key, row in zip(keys, rows, strict=True) if row == -1 and key != -1]:
        raise InputError(f"{name} names {strange[0]!r}, which is no single row of the target's index; use row numbers.")
    return sys.modules["pandas"].Series(labels, rows, object)


def check_known(known: Any, n_target: int, name: str = "known", index: Any = None) -> Known:
    """The known labels in a dict or a pandas Series, by target row number or by name in the target's `index`."""
    known = known_by_row(known, index, name)
    if not hasattr(known, "items"):
        raise InputError(f"{name} is a {type(known).__name__}; give a dict from target row numbers to labels.")
    labels: dict[int, Any] = {}
    for row, label in known.items():
        label = label.item() if isinstance(label, np.generic) and label.dtype.kind not in "mM" else label
        if not isinstance(row, Integral) or isinstance(row, bool) or not 0 <= int(row) < n_target:
            raise InputError(
                f"{name} names row {row!r}, and the target has {counted(n_target, 'row')}; "
                "give whole numbers that count the target's rows from 0."
            )
        if np.ndim(label) or is_missing(label):
            raise InputError(f"{name} has {label!r} for row {row}; give one label, or leave that row out.")
        if labels.setdefault(int(row), label) != label:
            raise InputError(f"{name} has two labels for row {row}, {labels[int(row)]!r} and {label!r}; keep one.")
    rows = sorted(labels)
    return Known(np.array(rows, np.int32), [labels[row] for row in rows])


def with_known_classes(classes: np.ndarray, labels: list[Any]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The sorted classes of both, the new number of each old class, and the class number of each of `labels`."""
    names = list(classes) if classes.dtype.kind in "mM" else classes.tolist()
    old = set(names)
    new = list(dict.fromkeys(label for label in labels if label not in old))
    for label in new:
        numeric = isinstance(names[0], Real) and not isinstance(names[0], bool)
        if not (
            isinstance(label, Real) and float(label).is_integer() if numeric else isinstance(label, type(names[0]))
        ):
            raise InputError(
                f"known has the label {label!r}, and the source's are such as {names[0]!r}; give labels of that type."
            )
    if len(names) + len(new) > MAX_CLASSES:
        raise InputError(f"known brings the classes to {len(names) + len(new):,}, and the limit is {MAX_CLASSES:,}.")
    merged = sorted(names + [type(names[0])(label) for label in new])
    number = {name: place for place, name in enumerate(merged)}
    if new:
        classes = np.array(merged, classes.dtype if classes.dtype.kind in "OT" else None)
    renumbered, known = (np.array([number[name] for name in each], np.int32) for each in (names, labels))
    return classes, renumbered, known
