"""What each column of a table is, judged on a sample of the source: numbers, levels, or of no use."""

import re
from collections.abc import Collection, Sequence

import numpy as np

from argda_scale.files.raw_table import Text, is_text

MOST_LEVELS = 50
_FEW_LEVELS = 20
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uid|uuid|key|mrn)|^id[\W_].*|^index|^unnamed: 0)$|[a-z](Id|ID)$")
CHANCE = 8  # a coincidence is believed down to a probability of exp(-8), over all the columns


def assign_roles(
    sample: np.ndarray, rows: np.ndarray, names: Sequence[str], categorical: Collection[int], find_ids: bool
) -> tuple[list[int], list[int], dict[int, str]]:
    """The columns of numbers, those of levels, and why the others are left out. `rows` number the sample's rows."""
    roles = {}
    gaps = np.isnan(sample)
    has_text, empty = np.asarray(is_text(sample).any(axis=0)), gaps.all(axis=0)
    whole = (gaps | (sample == np.floor(sample))).all(axis=0)
    for at, name in enumerate(names):
        role = "numbers"
        if empty[at]:
            role = "empty in the source"
        elif has_text[at] or at in categorical:
            role = _role_of_text(sample[:, at], at in categorical)
        elif find_ids and whole[at] and _is_id(sample[:, at], rows, name, len(names)):
            role = "ids"
        roles[at] = role
    numbers, levels = ([at for at in roles if roles[at] == role] for role in ("numbers", "levels"))
    return numbers, levels, {at: role for at, role in roles.items() if role not in ("numbers", "levels")}


def _role_of_text(column: np.ndarray, categorical: bool) -> str:
    filled = column[~np.isnan(column)]
    counts = np.unique(filled, return_counts=True)[1]
    words, dates, nothing = (int(is_text(filled, kind).sum()) for kind in (Text.WORD, Text.DATE, Text.NOTHING))
    text, stated = int(is_text(filled).sum()) - nothing, len(filled) - nothing
    if 2 * dates > stated:
        return "dates"
    if not categorical and 2 * (words + dates) <= stated and stated:
        # Among numbers, text is a slip unless it is a level like any other (2, 3, 4, 5more) or a code (A5, 17599).
        common = text >= max(3, stated / 50)
        if common and len(counts) <= min(_FEW_LEVELS, stated / 4):
            return "levels"
        codes = len(np.unique(filled[is_text(filled, Text.WORD)])) > max(_FEW_LEVELS, words / 2, stated / 10)
        if not codes:
            return "numbers"
    if len(counts) == 1:
        return "one value in the source"
    # The share of rows whose value is seen once estimates how often a new row's value was never seen.
    return "ids or free text" if 2 * (counts == 1).sum() > len(filled) else "levels"


def _is_id(column: np.ndarray, rows: np.ndarray, name: str, width: int) -> bool:
    """For whole numbers: they go in even steps, never repeat where chance would have them, or are called ids."""
    filled = column[np.isfinite(column)]
    distinct = len(np.unique(filled))
    if _ID_NAME.search(name):
        return distinct > min(MOST_LEVELS, len(filled) / 2)
    if distinct < len(column) or distinct < 10:
        return False
    repeats_expected = distinct**2 / (2 * (np.ptp(filled) + 1))
    steps = np.diff(column) / np.diff(rows)
    return bool(np.ptp(steps) == 0 or repeats_expected > CHANCE + np.log(width))
