"""Labels, gathered block by block into two bytes a row, or four with very many classes."""

import re
import unicodedata
from typing import Any

import numpy as np

from argda_scale.basics.coded import Coded
from argda_scale.basics.settings import MAX_CLASSES
from argda_scale.basics.wording import fold
from argda_scale.errors import InputError
from argda_scale.tabular.tokens import MISSING

_NUMBER = re.compile(r"[-+]?(0|[1-9][0-9]{0,17})(\.[0-9]*)?([eE][-+]?[0-9]{1,2})?")  # not 007, a code
_MOST_SPELLINGS = 2 * MAX_CLASSES  # such as "5" and "5.0"
_MOST_TEXT = 16_000_000  # characters in the distinct labels, each of which is held at the length of the longest
SHEET_ERRORS = frozenset({"#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#SPILL!", "#VALUE!"})  # #N/A is a gap
_FEW_CLASSES = 20
MOST_CHARACTERS = 1_000  # in one label


def class_key(value: Any) -> Any:
    """What makes two labels the same class, though one file has 5 and another the text "5.0"."""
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


class LabelSink:
    """Takes blocks of labels of any type. Text that is `typed` as such keeps its values, whatever they look like."""

    def __init__(self, typed: bool = False) -> None:
        self._typed, self._longest = typed, 0
        self._spellings: dict[Any, int] = {}
        self._blocks: list[np.ndarray] = []

    @property
    def _most_spellings(self) -> int:
        return min(_MOST_SPELLINGS, _MOST_TEXT // max(1, self._longest))

    @property
    def _code_type(self) -> type:
        return np.int16 if len(self._spellings) < 2**15 else np.int32

    def __call__(self, block: np.ndarray) -> None:
        if len(self._spellings) > self._most_spellings or self._longest > MOST_CHARACTERS:
            return
        values, codes = _factorized(block)
        self._longest = max([self._longest, *(len(value) for value in values if isinstance(value, str | bytes))])
        known = [
            -1 if value is None or value != value else self._spellings.setdefault(value, len(self._spellings))
            for value in values
        ]
        self._blocks.append(np.array(known).astype(self._code_type)[codes])

    def finish(self, where: str, flag: str) -> Coded:
        """The labels, as values that are written as they were spelled."""
        if self._longest > MOST_CHARACTERS:
            raise InputError(
                f"{where} has a value of {self._longest:,} characters, and the limit is {MOST_CHARACTERS:,}; "
                f"shorten it, or name another with {flag}."
            )
        if len(self._spellings) > _MOST_SPELLINGS:
            raise InputError(
                f"{where} has over {_MOST_SPELLINGS:,} different values, and the limit is {MAX_CLASSES:,} "
                f"classes; name the right ones with {flag}."
            )
        if len(self._spellings) > self._most_spellings:
            raise InputError(
                f"{where} has different values of up to {self._longest:,} characters, and the limit is "
                f"{self._most_spellings:,} of that length; shorten them, or name the right ones with {flag}."
            )
        try:
            values = [_tidy(value) for value in self._spellings]
        except UnicodeDecodeError as error:
            raise InputError(f"{where} holds the bytes {error.object[:40]!r}; save it as UTF-8 text.") from None
        if any(isinstance(value, str) for value in values):
            values = [None if value is None else str(value) for value in values]
            values = values if self._typed else _interpreted(values, sum(map(len, self._blocks)))
        classes = sorted({value for value in values if value is not None})
        position = {value: index for index, value in enumerate(classes)}
        renumber: np.ndarray = np.array([*(position.get(value, -1) for value in values), -1], self._code_type)
        codes = np.concatenate([np.empty(0, np.int16), *(renumber[block] for block in self._blocks)])
        return Coded(np.array(classes), codes)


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


def _interpreted(spellings: list[Any], rows: int) -> list[Any]:
    """Text of no stated type: gaps become None, and numbers become numbers where that loses nothing."""
    keys = {text: class_key(text) for text in spellings if text is not None and text not in MISSING}
    if any(isinstance(key, str) for key in keys.values()):  # among words, None is one: None, Mild, Severe
        return [text if text in keys or text == "None" else None for text in spellings]
    whole = all(float(key).is_integer() for key in keys.values())
    if whole and len(set(keys.values())) < len(keys):  # 5 beside 5.0
        keys = {text: int(key) if isinstance(key, float) else key for text, key in keys.items()}
    elif whole or len(keys) <= max(_FEW_CLASSES, rows // 4):  # or else they are measurements, which the fit refuses
        plain = whole and len(set(map(type, keys.values()))) == 1 and all(str(keys[text]) == text for text in keys)
        keys = keys if plain else {text: text for text in keys}
    return [keys.get(text) for text in spellings]
