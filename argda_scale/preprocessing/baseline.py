"""The user's own model, as its probabilities for the rows to label: one column a class, read a block at a time."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from argda_scale.errors import InputError
from argda_scale.io import sparse
from argda_scale.io.labels import positions_in
from argda_scale.io.readers import Reader, Vector
from argda_scale.messages import counted, doubt, listing
from argda_scale.preprocessing.validation import check_matrix
from argda_scale.preprocessing.vectors import ambiguous_order, is_default, is_reordered, row_index

_SUM_TOLERANCE = 0.1  # for rounded probabilities
_FEWEST_ROWS = 30  # on which agreement is judged
_CLEAR = 4  # standard errors
_LEAST_KAPPA, _HIGH_AGREEMENT = 0.1, 0.9


class Probabilities(Reader):
    """The blocks that `read` gives, checked, with their columns at these `places` among the classes."""

    by_position = False  # whether nothing but their order said which class each column is

    def __init__(self, read: Callable[[int, int], Any], places: np.ndarray, shape: tuple[int, int], name: str) -> None:
        self._read, self._places, self.shape, self.dtype, self.name = read, places, shape, np.dtype(np.float32), name

    @classmethod
    def of(cls, table: Reader, places: np.ndarray, n_classes: int, name: str, by_position: bool) -> "Probabilities":
        found = cls(table.read, places, (len(table), n_classes), name)
        found.chunk_rows, found.decode_bytes, found.portable = table.chunk_rows, table.decode_bytes, table.portable
        found.by_position = by_position
        return found

    def read(self, start: int, stop: int) -> np.ndarray:
        block = self._read(start, stop)
        spread = np.zeros((stop - start, self.shape[1]), np.float32)
        block = block.toarray() if sparse.issparse(block) else block
        spread[:, self._places] = np.clip(block, -1.0, 2.0)  # a cell of text is coded as a number past float32
        proper = (spread.min(axis=1) >= 0) & (spread.max(axis=1) <= 1 + _SUM_TOLERANCE)
        sums = np.where(proper[:, None], spread, 0).sum(axis=1)  # in the classes' order, whatever the columns' was
        if len(bad := np.flatnonzero(np.abs(sums - 1) > _SUM_TOLERANCE)):
            fault = (
                f"they add up to {sums[bad[0]]:.3g}" if proper[bad[0]] else "a value is empty, text or not in 0 to 1"
            )
            raise InputError(
                f"{self.name}: row {start + bad[0]} (the first is 0) holds no probabilities, as {fault}; "
                "give numbers from 0 to 1 that add up to 1 over the source's classes."
            )
        return spread / sums[:, None]


def class_columns(
    names: Sequence[Any], classes: np.ndarray, required: np.ndarray, owner: str
) -> tuple[list[int], np.ndarray]:
    """Which of a table's column `names` are classes, and the place of each among the `classes`."""
    places = positions_in(np.fromiter(names, object), classes)
    columns, places = np.flatnonzero(places >= 0).tolist(), places[places >= 0]
    if len(lacking := np.setdiff1d(positions_in(required, classes), places)):
        raise InputError(
            f"{owner} has no column for the classes {listing(map(str, classes[lacking].tolist()))}. It has "
            f"{listing(map(str, names))}; give it a column of probabilities named after each class."
        )
    if len(set(places.tolist())) < len(places):
        alike = listing(str(names[at]) for at in columns)
        raise InputError(f"{owner} has two columns for one class among {alike}; keep one.")
    return columns, places


def unnamed_columns(table: Reader, classes: np.ndarray, own: np.ndarray, name: str) -> Probabilities:
    """A matrix whose columns are the sorted `classes`, or just the source's `own`."""
    if table.shape[1] not in (len(own), len(classes)):
        raise InputError(
            f"{name} has {counted(table.shape[1], 'column')}; give one for each of the {len(own):,} classes, "
            "in the order of the sorted classes."
        )
    places = np.arange(len(classes)) if table.shape[1] == len(classes) else positions_in(own, classes)
    return Probabilities.of(table, places, len(classes), name, by_position=True)


def check_baseline(
    baseline: Any, classes: np.ndarray, own: np.ndarray, rows: Reader, given: Any, numbers: Vector | None = None
) -> Reader:
    """A reader of the baseline's probabilities for `rows`, from a fitted classifier or from a matrix of them.

    `own` are the source's classes, to which known rows may have added. `given` is the X that `rows` were read from,
    and `numbers` says which of its rows they are, if not all.
    """
    if isinstance(baseline, Probabilities):  # a file's, which was matched as it was read
        return baseline
    if hasattr(baseline, "predict") or hasattr(baseline, "predict_proba"):
        if not hasattr(baseline, "classes_"):
            raise InputError("baseline has no classes_; give a classifier that is fitted, or its probabilities.")
        places = _places(np.asarray(baseline.classes_).tolist(), classes, classes[:0], "baseline was fitted on")
        return Probabilities(_predictor(baseline, rows, given, numbers), places, (len(rows), len(classes)), "baseline")
    baseline = _in_order_of(baseline, given, numbers)
    if names := _column_names(baseline):
        places = _places(names, classes, own, "baseline has columns for")
        table = check_matrix(np.column_stack([np.asarray(baseline[name], np.float32) for name in names]), "baseline")
        found = Probabilities.of(table, places, len(classes), "baseline", by_position=False)
    elif len((matrix := baseline if hasattr(baseline, "shape") else np.asarray(baseline)).shape) == 2:
        found = unnamed_columns(check_matrix(matrix, "baseline"), classes, own, "baseline")
    else:
        raise InputError("baseline is no fitted classifier and no matrix; give one, or what its predict_proba gives.")
    if len(found) != len(rows):
        raise InputError(
            f"baseline has {counted(len(found), 'row')}; give one for each of the {counted(len(rows), 'row')} to label."
        )
    return found


def _places(names: list[Any], classes: np.ndarray, required: np.ndarray, what: str) -> np.ndarray:
    """The place of each name among the classes. Any other name is refused: ids belong in a frame's index."""
    if foreign := [str(names[at]) for at in np.flatnonzero(positions_in(np.fromiter(names, object), classes) < 0)]:
        spelt = listing(map(str, classes.tolist()))
        raise InputError(f"{what} {listing(foreign)}, and the classes are {spelt}; give it those.")
    return class_columns(names, classes, required, "baseline")[1]


def _column_names(baseline: Any) -> list[Any]:
    """A frame's column names. An array has none, and nor has a frame with pandas' default columns."""
    names = getattr(baseline, "column_names", getattr(baseline, "columns", None))
    return [] if names is None or isinstance(baseline, Reader) or is_default(names) else list(names)


def _in_order_of(baseline: Any, given: Any, numbers: Vector | None) -> Any:
    """A pandas frame's rows for the rows to label, by its index wherever that can name them."""
    if (own := row_index(baseline)) is None:
        return baseline
    if (wanted := row_index(given)) is None:
        if own.dtype.kind in "iu" and is_reordered(own, own.to_frame().reset_index(drop=True).index):
            raise InputError(
                "baseline has a shuffled index, and the rows to label have none, so its rows could be meant by index "
                "or by position. For the index, give baseline.sort_index(); for the position, baseline.to_numpy()."
            )
        return baseline
    if own.name != wanted.name and own.name in getattr(given, "columns", ()):  # its ids are a column of the rows
        wanted = given[[own.name]].set_index(own.name).index
    unnamed = is_default(wanted)
    wanted = wanted if numbers is None else wanted[numbers[:]]
    if own.equals(wanted) or not len(wanted):
        return baseline
    if is_reordered(own, wanted) and (is_default(own) or not own.is_unique):
        raise ambiguous_order("baseline", "X_target")
    single = baseline if own.is_unique else baseline[~own.duplicated(keep=False)]
    if (places := single.index.get_indexer(wanted)).min() >= 0:
        return single.iloc[places]
    if is_default(own) or (unnamed and not own.isin(wanted).all()):
        return baseline
    lacking = wanted[places < 0].tolist()[0]
    raise InputError(
        f"baseline has no single row for {lacking!r} of the target's index; "
        "give it that index, or give baseline.to_numpy() if its rows are in the target's order."
    )


def _predictor(model: Any, rows: Reader, given: Any, numbers: Vector | None) -> Callable[[int, int], Any]:
    """The model's probabilities for a span of rows. It gets a table as the user gave it, with its text and gaps."""
    from pandas import DataFrame
    from sklearn.utils import _safe_indexing  # late: the command line does without scikit-learn

    is_frame = hasattr(given, "columns") and not hasattr(given, "compute") and not isinstance(given, Reader)
    is_table = is_frame or isinstance(given, list)

    def predict(start: int, stop: int) -> Any:
        wanted = np.arange(start, stop) if numbers is None else numbers[start:stop]
        block = _safe_indexing(given, wanted) if is_table else rows.read(start, stop)
        if rows.columns and not is_table and hasattr(model, "feature_names_in_"):  # it was fitted on a frame
            block = DataFrame(block.toarray() if sparse.issparse(block) else block, None, rows.columns)
        try:
            if hasattr(model, "predict_proba"):
                return model.predict_proba(block)
            return np.asarray(model.predict(block))[:, None] == np.asarray(model.classes_)
        except (TypeError, ValueError) as error:
            raise InputError(f"baseline cannot label these rows ({error}); give its probabilities instead.") from error

    return predict


def check_agreement(baseline: Reader, theirs: np.ndarray, ours: np.ndarray, classes: np.ndarray) -> None:
    """Compare the baseline's labels of a target sample with the plain classifiers', to find rows or columns astray.

    A baseline that is read wrongly looks like a bad model, which would flatter every comparison with it.
    """
    if not isinstance(baseline, Probabilities) or (n := len(ours)) < _FEWEST_ROWS:
        return
    pairs, counts = np.unique(np.c_[theirs, ours], axis=0, return_counts=True)
    (said, found), sizes = pairs.T, [np.bincount(labels, minlength=len(classes)) for labels in (theirs, ours)]
    agreement, chance = np.mean(theirs == ours), sizes[0] @ sizes[1] / n**2
    # Pairs of different classes, each of which goes with the other more than with any third.
    order = np.argsort(sizes[0][said] * sizes[1][found] / n - counts, kind="stable")
    of_said, of_found = (order[np.unique(side[order], return_index=True)[1]] for side in (said, found))
    best = np.intersect1d(of_said, of_found)
    moved = best[said[best] != found[best]]
    moved = moved[np.isin(said[moved], found[moved]) | np.isin(found[moved], said[moved])]
    concerned = np.isin(theirs, said[moved]) | np.isin(ours, found[moved])
    after, before = counts[moved].sum(), np.sum(concerned & (theirs == ours))
    if after > concerned.sum() / 2 and after - before > _CLEAR * np.sqrt(after + before):
        spelt = classes.tolist()
        swaps = listing((f"{spelt[one]!r} as {spelt[other]!r}" for one, other in pairs[moved].tolist()), 6)
        finding = (
            f"The baseline agrees with plain classifiers on {agreement:.0%} of the target's rows, and on "
            f"{agreement + (after - before) / n:.0%} with its columns permuted ({swaps})"
        )
        if baseline.by_position:
            raise InputError(
                f"{finding}. Its columns must be the sorted classes, {listing(map(str, spelt))}; put them in that "
                "order, or give a table with a column named after each class."
            )
        doubt(f"{finding}; check that its classes are named rightly.")
    elif agreement < _HIGH_AGREEMENT and agreement - chance < (1 - chance) * max(_LEAST_KAPPA, 2 / np.sqrt(n)):
        doubt(
            f"The baseline agrees with plain classifiers on {agreement:.0%} of the target's rows, where chance "
            f"gives {chance:.0%}; check that its rows are in the target's order, and its columns in the classes'."
        )
