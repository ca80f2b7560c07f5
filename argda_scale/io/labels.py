"""Read labels of any type as class numbers, block by block. A long vector of them is kept on disk."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np

from argda_scale.domains import Coded
from argda_scale.errors import InputError
from argda_scale.io.formats.raw_table import MISSING
from argda_scale.io.readers import Reader, View
from argda_scale.messages import doubt, fold
from argda_scale.settings import MAX_CLASSES

if TYPE_CHECKING:  # which loads Arrow
    from argda_scale.io.staging import Staging

_HELD_ROWS = 2**20
_NUMBER = re.compile(r"[-+]?(0|[1-9][0-9]{0,17})(\.[0-9]*)?([eE][-+]?[0-9]{1,2})?")  # not 007, a code
_MOST_SPELLINGS = 2 * MAX_CLASSES  # such as "5" and "5.0"
_MOST_TEXT = 16_000_000  # characters in the distinct labels, each of which is held at the length of the longest
SHEET_ERRORS = frozenset({"#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#SPILL!", "#VALUE!"})  # #N/A is a gap
_FEW_CLASSES = 20
MOST_CHARACTERS = 1_000  # in one label


def class_key(value: Any) -> Any:
    """A key that is equal for two spellings of one class, such as the number 5 and the text "5.0"."""
    if not isinstance(value, str):
        return value
    if _NUMBER.fullmatch(value):
        return int(value) if value.lstrip("+-").isdigit() else float(value)
    return {"true": True, "false": False}.get(value.lower(), value)


def positions_in(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """For each of some distinct labels, its index in a list of classes, or -1."""
    exact = {value: index for index, value in enumerate(classes.tolist())}

    def loosely(value: Any) -> Any:
        return fold(key) if isinstance(key := class_key(value), str) else key

    alike = {loosely(value): index for value, index in exact.items()}
    if len(alike) < len(exact):  # the classes themselves differ only so
        alike = {}
    return np.array([exact.get(own, alike.get(loosely(own), -1)) for own in labels.tolist()], np.int32)


def code_labels(
    blocks: Iterable[np.ndarray],
    where: str,
    flag: str,
    typed: bool = False,
    classes: Collection[str] | None = None,
    staging: "Staging | None" = None,
) -> Coded:
    """Turn blocks of labels into class numbers, and classes that are spelled as in the file.

    Text from a `typed` format, such as Parquet, is kept as it is. In other text, NA and its like are missing labels
    unless they are among `classes`. If `classes` is None, they are classes only in a column of words that also has
    empty cells. With `staging`, the codes of a long column go to disk.
    """
    spellings, held, rows, stored = _Spellings(where, flag), [np.empty(0, np.int32)], 0, None
    for block in (coded := map(spellings.places_of, blocks)):
        held.append(block)
        if staging and (rows := rows + len(block)) > _HELD_ROWS:
            stored = staging.dense(each[:, None] for each in chain(held, coded))
    try:
        values = list(map(_tidy, spellings.places))
    except UnicodeDecodeError as error:
        raise InputError(f"{where} holds the bytes {error.object[:40]!r}; save it as UTF-8 text.") from None
    if any(isinstance(value, str) for value in values):
        values = [None if value is None else str(value) for value in values]
        if not typed:
            values = _interpreted(values, spellings.counts, classes)
    names = sorted({value for value in values if value is not None})
    position = {value: index for index, value in enumerate(names)}
    renumber = np.array([*(position.get(value, -1) for value in values), -1], "i2" if len(names) < 2**15 else "i4")
    return Coded(np.array(names), _StoredCodes(stored, renumber) if stored else renumber[np.concatenate(held)])


class _StoredCodes(View):
    """Class numbers, from a stored column of each row's place among the spellings."""

    def __init__(self, places: Reader, renumber: np.ndarray) -> None:
        super().__init__(places, (len(places),), renumber.dtype)
        self.renumber = renumber

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.renumber[self.base.read(start, stop)[:, 0]]


class _Spellings:
    """The distinct values of a column so far. `counts` holds the number of nulls, and then each value's rows."""

    def __init__(self, where: str, flag: str) -> None:
        self.where, self.flag, self.longest = where, flag, 1
        self.places: dict[Any, int] = {}
        self.counts = np.zeros(1, int)

    def places_of(self, block: np.ndarray) -> np.ndarray:
        """Each row's place among the values, or -1 for a null."""
        (values, codes), places = _factorized(block), self.places
        longest = self.longest = max([self.longest, *(len(each) for each in values if isinstance(each, str | bytes))])
        if longest > MOST_CHARACTERS:
            raise InputError(
                f"{self.where} has a value of {longest:,} characters, and the limit is {MOST_CHARACTERS:,}; "
                f"shorten it, or name another with {self.flag}."
            )
        known = [-1 if value is None or value != value else places.setdefault(value, len(places)) for value in values]
        if len(places) > (most := min(_MOST_SPELLINGS, _MOST_TEXT // longest)):
            limit = f"{MAX_CLASSES:,} classes" if most == _MOST_SPELLINGS else f"{most:,} of that length"
            raise InputError(
                f"{self.where} has over {most:,} different values of up to {longest:,} characters, and the limit is "
                f"{limit}; name the right ones with {self.flag}, or shorten them."
            )
        found = np.array(known, np.int32)[codes]
        before, self.counts = self.counts, np.bincount(found + 1, minlength=len(places) + 1)
        self.counts[: len(before)] += before
        return found


def _factorized(block: np.ndarray) -> tuple[list[Any], np.ndarray]:
    """The different values, and each row's place among them."""
    if block.dtype.kind not in "OSTU":
        distinct, codes = np.unique(block, return_inverse=True)
        return distinct.tolist(), codes
    values = block.tolist()
    places = {value: place for place, value in enumerate(dict.fromkeys(values))}
    return list(places), np.fromiter(map(places.__getitem__, values), np.intp, len(values))


def _tidy(value: Any) -> Any:
    """A label as a number or trimmed text, or None if it is blank."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return int(value)  # MATLAB, svmlight and columns with gaps store whole numbers as floats
    if isinstance(value, int | float):
        return value
    return unicodedata.normalize("NFC", value.decode() if isinstance(value, bytes) else str(value)).strip() or None


def _interpreted(spellings: list[Any], counts: np.ndarray, classes: Collection[str] | None) -> list[Any]:
    """Gaps become None, and numbers become numbers where that loses nothing. `counts` begin with that of the nulls."""
    keys = {text: class_key(text) for text in spellings if text is not None and text not in MISSING}
    has_words = any(isinstance(key, str) for key in keys.values())
    if classes is None:
        classes = MISSING if has_words and (counts[0] or None in spellings) else ()
    numbers = {text: class_key(text.replace(",", ".")) for text in keys}
    rows = {numbers[text]: count for text, count in zip(spellings, counts[1:].tolist(), strict=True) if text in keys}
    if len(rows) == len(keys) and _are_measurements(rows):  # as numbers, which the fit refuses
        return [numbers.get(text) for text in spellings]
    if has_words or any(text in classes for text in MISSING.intersection(spellings)):
        # Among words, None is one: None, Mild, Severe.
        return [text if text in keys or text in classes or text == "None" else None for text in spellings]
    whole = all(float(key).is_integer() for key in keys.values())
    if whole and len(set(keys.values())) < len(keys):  # 5 beside 5.0
        keys = {text: int(key) if isinstance(key, float) else key for text, key in keys.items()}
    elif not whole or len(set(map(type, keys.values()))) > 1 or any(str(keys[text]) != text for text in keys):
        keys = {text: text for text in keys}
    return [keys.get(text) for text in spellings]


def _are_measurements(rows: dict[Any, int]) -> bool:
    """Whether many fractions, given with their counts of rows, are measurements rather than dotted codes.

    Measurements seldom repeat, or run evenly through the whole numbers and thin out at their ends. Codes jump at a
    whole number, as from 1.4 to 2.1, or each have rows to spare.
    """
    if len(rows) <= _FEW_CLASSES or any(isinstance(key, str) for key in rows):
        return False
    values, counts = np.array(sorted(rows.items()), float).T
    gaps, crossing = np.diff(values), np.diff(np.floor(values)) > 0
    step = np.median(gaps)
    even = gaps <= 1.25 * step if step < 1 else np.isclose(gaps, step, rtol=0.25)
    runs_through = not crossing.any() or np.average(even, weights=crossing * (counts[1:] + counts[:-1])) > 0.5
    thins_out = np.mean(counts < 3) >= 0.05
    return bool((values % 1).any() and ((runs_through and thins_out) or len(rows) > counts.sum() / 4))


def check_not_measurement(sample: np.ndarray, codes: np.ndarray, classes: np.ndarray, name: str) -> None:
    """Doubt many numeric labels if the features vary smoothly along them, and refuse such labels with fractions.

    `sample` holds dense source rows, and `codes` their places in `classes`. Classes of neighbouring values then
    overlap, while distant ones differ. Differences of class means are measured as F statistics, which are 1 by chance.
    """
    present, codes, sizes = np.unique(codes, return_inverse=True, return_counts=True)
    values = [class_key(str(label).replace(",", ".")) for label in classes[present].tolist()]
    varying = sample[:, sample.min(axis=0) < sample.max(axis=0)].astype(np.float64)
    if len(values) <= _FEW_CLASSES or not varying.size or any(isinstance(value, str) for value in values):
        return
    sums, order = np.zeros((len(values), varying.shape[1])), np.argsort(values)
    np.add.at(sums, codes, varying / varying.std(axis=0))
    means, errors = (sums / sizes[:, None])[order], 1 / sizes[order]
    near, far = (
        np.square(means[lag:] - means[:-lag]).mean(axis=1) / (errors[lag:] + errors[:-lag])
        for lag in (1, len(values) // 2)
    )
    noise = np.sqrt(near.var() / len(near) + far.var() / len(far))
    if far.mean() - near.mean() > 5 * noise and near.mean() - 1 < min(0.5, (far.mean() - 1) / 4):
        message = (
            f"The labels of {name} look like a continuous measurement: they are {len(classes):,} numbers, and rows of "
            "neighbouring ones cannot be told apart. Each counts as a class of its own; cut them into a few ranges."
        )
        if any(value % 1 for value in values):
            raise InputError(message)
        doubt(message)
