"""What a spreadsheet makes of a cell that is opened and saved again: 007 becomes 7, and 1-2 a date."""

import re
import unicodedata
from decimal import Decimal

_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([,' \u202f]\d{3})+")
_PLAIN = re.compile(r"([-+]?)0*(\d+)(?:[.,](\d*?)0*)?")
_SCIENTIFIC = re.compile(r"[-+]?\d+([.,]\d*)?e[-+]?\d{1,3}")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_DATE = re.compile(rf"(\d{{1,4}}|{_MONTH})([-/.: t]{{1,2}}(\d{{1,4}}|{_MONTH})){{1,5}}( [ap]m)?|{_MONTH}\d\d?")
_KEPT_DIGITS = 15


def loosely(cell: str) -> str:
    """The same for spellings that lose nothing but layout: spaces, case, a leading apostrophe, idle zeros."""
    text = unicodedata.normalize("NFKC", cell).strip().removeprefix("'").casefold()
    if _GROUPED.fullmatch(text):
        text = re.sub("[,' ]", "", text)
    if number := _PLAIN.fullmatch(text):
        sign, whole, fraction = number.groups()
        return sign.strip("+") + whole + (f".{fraction}" if fraction else "")
    return text


def is_lossy(cell: str) -> bool:
    """Whether this looks like a rounded number or a date, from which the original cannot be told."""
    text = loosely(cell)
    rounded = text.isdigit() and len(text) > _KEPT_DIGITS and not text[_KEPT_DIGITS:].strip("0")
    return rounded or bool(_SCIENTIFIC.fullmatch(text) or _DATE.fullmatch(text))


def could_become(original: str, cell: str) -> bool:
    """Whether a spreadsheet may have saved `original` as `cell`."""
    before, after = loosely(original), loosely(cell)
    if before == after:
        return True
    if all(_PLAIN.fullmatch(text) or _SCIENTIFIC.fullmatch(text) for text in (before, after)):
        old, new = (Decimal(text.replace(",", ".")) for text in (before, after))
        shown = Decimal(1).scaleb(int(new.as_tuple().exponent)) if "e" in after else 0
        kept = Decimal(1).scaleb(new.adjusted() + 1 - _KEPT_DIGITS)
        return old == new or abs(old - new) < max(shown, kept)
    if not (_DATE.fullmatch(before) and _DATE.fullmatch(after)):
        return False
    # Two dates of one layout are two ids. In another layout, the order of day and month cannot be told.
    layouts, parts = ({re.sub(pattern, "", text) for text in (before, after)} for pattern in (r"\w", r"\b0+"))
    return len(parts) == 1 or len(layouts) > 1 or bool(re.search(_MONTH, before)) != bool(re.search(_MONTH, after))
