"""The user's own model, as its probabilities for the rows to label: one column a class, read a block at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np

from argda_scale.errors import InputError
from argda_scale.io import sparse
from argda_scale.io.readers import Reader
from argda_scale.messages import counted, listing
from argda_scale.preprocessing.validation import check_matrix

_SUM_TOLERANCE = 0.1  # for rounded probabilities


class Probabilities(Reader):
    """The blocks that `read` gives, checked, with their columns at these `places` among the classes."""

    def __init__(self, read: Callable[[int, int], Any], places: np.ndarray, shape: tuple[int, int], name: str) -> None:
        self._read, self._places, self.shape, self.dtype, self.name = read, places, shape, np.dtype(np.float32), name

    def read(self, start: int, stop: int) -> np.ndarray:
        block = self._read(start, stop)
        block = np.asarray(block.toarray() if sparse.issparse(block) else block)
        proper = ((block >= 0) & (block <= 1 + _SUM_TOLERANCE)).all(axis=1)
        sums = np.where(np.reshape(proper, (-1, 1)), block, 0).sum(axis=1)
        if len(bad := np.flatnonzero(np.abs(sums - 1) > _SUM_TOLERANCE)):
            raise InputError(
                f"{self.name}: row {start + bad[0]} (the first is 0) holds no probabilities; "
                "give numbers from 0 to 1 that add up to 1 over the source's classes."
            )
        spread = np.zeros((len(block), self.shape[1]), np.float32)
        spread[:, self._places] = block / sums[:, None]
        return spread


def check_baseline(
    baseline: Any, classes: np.ndarray, own: np.ndarray, rows: Reader, given: Any, numbers: np.ndarray | None = None
) -> Reader:
    """From a fitted classifier, or from its probabilities for `rows`.

    `own` are the source's classes, to which known rows may have added. `given` is the X that `rows` were read from,
    and `numbers` says which of its rows they are, if not all.
    """
    shape = len(rows), len(classes)
    if hasattr(baseline, "predict") or hasattr(baseline, "predict_proba"):
        if not hasattr(baseline, "classes_"):
            raise InputError("baseline has no classes_; give a classifier that is fitted, or its probabilities.")
        places = _places(np.asarray(baseline.classes_).tolist(), classes, "baseline was fitted on")
        return Probabilities(_asking(baseline, rows, given, numbers), places, shape, "baseline")
    if names := _column_names(baseline):
        places = _places(names, classes, "baseline has columns for")
        if lacking := set(own.tolist()).difference(classes[places].tolist()):
            raise InputError(f"baseline has no column for the classes {listing(sorted(map(str, lacking)))}; add them.")
        baseline = np.column_stack([np.asarray(baseline[name], np.float32) for name in names])
    table = baseline if isinstance(baseline, Reader) else check_matrix(_as_matrix(baseline), "baseline")
    if len(table) != len(rows) or table.shape[1] not in (len(own), len(classes)):
        raise InputError(
            f"baseline has shape {table.shape}; give a row for each of the {counted(len(rows), 'row')} to label, and a "
            f"column of probabilities for each of the {len(own):,} classes, in the order of classes_."
        )
    if not names:
        places = np.arange(len(classes)) if table.shape[1] == len(classes) else np.searchsorted(classes, own)
    found = Probabilities(table.read, places, shape, "baseline")
    found.chunk_rows, found.decode_bytes = table.chunk_rows, table.decode_bytes
    return found


def _as_matrix(baseline: Any) -> Any:
    matrix = baseline if hasattr(baseline, "shape") else np.asarray(baseline)
    if len(matrix.shape) != 2:
        raise InputError("baseline is no fitted classifier and no matrix; give one, or what its predict_proba gives.")
    return matrix


def _column_names(baseline: Any) -> list[Any]:
    """None for an array, nor for a frame that was made of one without names."""
    names = getattr(baseline, "column_names", getattr(baseline, "columns", None))
    return [] if names is None or isinstance(baseline, Reader) or type(names).__name__ == "RangeIndex" else list(names)


def _places(names: list[Any], classes: np.ndarray, what: str) -> np.ndarray:
    """A class may be spelt as text, as in a frame's header."""
    values = classes.tolist()
    place = {str(value): at for at, value in enumerate(values)} | {value: at for at, value in enumerate(values)}
    found = [place.get(name, place.get(str(name))) for name in names]
    if foreign := [str(name) for name, at in zip(names, found, strict=True) if at is None]:
        raise InputError(f"{what} {listing(foreign)}, and the classes are {listing(map(str, values))}; give it those.")
    if len(set(found)) < len(found):
        raise InputError(f"{what} one class twice; keep one.")
    return np.array(found)


def _asking(model: Any, rows: Reader, given: Any, numbers: np.ndarray | None) -> Callable[[int, int], Any]:
    """A table reaches the model as the user gave it, with its text and its gaps."""
    from sklearn.utils import _safe_indexing  # late: the command line does without scikit-learn

    is_table = (hasattr(given, "columns") and not hasattr(given, "compute")) or isinstance(given, list)

    def ask(start: int, stop: int) -> Any:
        wanted = np.arange(start, stop) if numbers is None else numbers[start:stop]
        block = _safe_indexing(given, wanted) if is_table else rows.read(start, stop)
        try:
            if hasattr(model, "predict_proba"):
                return model.predict_proba(block)
            return np.asarray(model.predict(block))[:, None] == np.asarray(model.classes_)
        except (TypeError, ValueError) as error:
            raise InputError(f"baseline cannot label these rows ({error}); give its probabilities instead.") from error

    return ask
