"""Any cell of a table as one float64: its number, NaN for a gap, or a token that stands for its text.

A token lies far above every usable number. Its exponent gives the kind of text, and its mantissa a checksum of the
text. So a table is a plain matrix before anything is known of its columns, and two tables agree without a dictionary.
"""

import math
import zlib
from enum import IntEnum

import numpy as np

LARGEST = 1e150  # squares of larger numbers overflow
MISSING = frozenset({"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None", "?"})
_DAY = r"\d{1,2}(st|nd|rd|th)?"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DATE_LIKE = (
    rf"(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d|\d{{4}})|{_DAY}[- ]{_MONTH}[-, ]+\d{{2,4}}"
    rf"|{_MONTH} {_DAY},? \d{{4}})([T, ]+\d\d?:\d\d.*)?|\d\d?:\d\d:\d\d(\.\d+)?"
)
# Wider than what can be read: 1,234 and $5 make a column numeric, and are then refused by line.
NUMBER_LIKE = (
    r"[-+−(]?[$€£]?\s?([.,]?\d[\d.,'’\s" + "\u00a0\u202f" + r"]*(e[-+]?\d+)?\s?[-%$€£)]?|inf(inity)?|true|false)"
)
NOTHING_LIKE = r"none|nil|null|missing|unknown|n\.?/?[ad]\.?|[-–—.]+"
_EXPONENT, _CASE_BITS = 1000, 20
_SHORT = 2  # letters in a code, such as a genotype, whose case may matter


class Text(IntEnum):
    WORD = 0
    DATE = 1
    ODD_NUMBER = 2  # such as $5 or 1,234
    NOTHING = 3  # such as None or a dash: a gap among numbers, and a level among words


def token(text: str, kind: Text, end: str = "") -> float:
    """The high bits are equal for "Never married" and "never_married.". The low ones tell Aa from aa, and long
    texts by their `end`.
    """
    loose = "".join(text.casefold().replace("_", "").split()).rstrip(".") or text
    exact = text if len(loose) <= _SHORT else loose + end.casefold()
    mantissa = zlib.crc32(loose.encode()) << _CASE_BITS | zlib.crc32(exact.encode()) % 2**_CASE_BITS
    return math.ldexp(1 + mantissa / 2**52, _EXPONENT + kind)


def is_text(cells: np.ndarray, kind: Text | None = None) -> np.ndarray:
    low, high = (0, len(Text)) if kind is None else (kind, kind + 1)
    return (cells >= np.float64(2.0 ** (_EXPONENT + low))) & (cells < np.float64(2.0 ** (_EXPONENT + high)))


def caseless(cells: np.ndarray) -> np.ndarray:
    """Tokens that are equal where their texts differ only in letter case."""
    return np.where(is_text(cells), (cells.view(np.int64) & -(2**_CASE_BITS)).view(np.float64), cells)


def numbers_only(cells: np.ndarray) -> np.ndarray:
    """A copy with NaN wherever there is no usable number."""
    return np.where(np.abs(cells) < LARGEST, cells, np.nan)
