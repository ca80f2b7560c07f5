"""Learn what each column is, and its encoding, from a sample of each domain. No budget changes the sample."""

import re
from collections.abc import Collection, Sequence

import numpy as np

from argda_scale.errors import InputError
from argda_scale.io.formats.raw_table import RawTable, Text, is_text, numbers_only
from argda_scale.io.readers import STEP_VALUES, Reader
from argda_scale.messages import listing
from argda_scale.preprocessing.encoding import Encoding, Levels
from argda_scale.preprocessing.leaks import CHANCE, find_leaks
from argda_scale.preprocessing.quantities import (
    find_fills,
    find_idle_zeros,
    fit_scale,
    in_mixed_units,
    quantile,
    without_fills,
)

SAMPLE_VALUES, _SAMPLE_ROWS, _FEWEST_ROWS = 2**18, 20_000, 32
_NEARLY_ALL, _RARE_CLASS = 0.9, 8
_RARE = 0.002  # of the source's rows, under which a level joins the unseen ones
_WEIGHT = 2**0.5  # which gives an even yes or no the variance of a column of numbers, and a rare level less
MOST_LEVELS = 50
_FEW_LEVELS = 20
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uid|uuid|key|mrn)|^id[\W_].*|^index|^unnamed: 0)$|[a-z](Id|ID)$")


def sample_size(rows: int, width: int) -> int:
    return min(rows, max(_FEWEST_ROWS, min(_SAMPLE_ROWS, SAMPLE_VALUES // width)))


def learning_bytes(*domains: Reader) -> int:
    """Copies of the samples, a block being read, and the encoding as Python holds it."""
    if not any(isinstance(rows, RawTable) for rows in domains):
        return 0
    values = sum(sample_size(*rows.shape) for rows in domains) * domains[0].shape[1]
    cells = [rows.cells if isinstance(rows, RawTable) else rows for rows in domains]
    return 56 * values + 16 * STEP_VALUES + max(each.decode_bytes for each in cells) + 300 * domains[0].shape[1]


def _sample_rows(table: RawTable) -> np.ndarray:
    return np.sort(np.random.default_rng(0).choice(len(table), sample_size(*table.shape), replace=False))


def _with_rare_classes(rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """A sample that misses a class cannot show what gives that class away."""
    rare = np.bincount(labels[rows], minlength=int(labels.max()) + 1) < _RARE_CLASS
    more = np.flatnonzero(rare[labels])
    return np.union1d(rows, more[:: 1 + 4 * len(more) // len(rows)])


def learn_encoding(source: RawTable, labels: np.ndarray, target: RawTable, may_scale: bool, chosen: bool) -> Encoding:
    """Without `may_scale`, every number stays as it is. Columns that the user has `chosen` stay if they can."""
    rows, every = _sample_rows(source), list(range(source.shape[1]))
    wider = _with_rare_classes(rows, labels)
    checked, second = source.only(every).take(wider), target.only(every).take(_sample_rows(target))
    first = checked[np.searchsorted(wider, rows)] if len(wider) > len(rows) else checked
    columns = source.columns or target.columns
    names = list(columns or source.names)
    numbers, text, left_out = assign_roles(first, rows, names, source.categorical, not chosen)
    used = numbers + text
    if len(second):  # a classifier would lean on what the target lacks
        lacking = np.isnan(second).mean(axis=0) >= _NEARLY_ALL
        left_out |= {at: "nearly empty in the target" for at in used if lacking[at]}
    if used and not chosen:
        places = range(len(numbers), len(used))
        leaks = find_leaks(checked[:, used], labels[wider], second[:, used], [names[at] for at in used], places)
        left_out = {used[place]: why for place, why in leaks.items()} | left_out
    numbers, text = ([at for at in each if at not in left_out] for each in (numbers, text))
    both = numbers_only(np.r_[first[:, numbers], second[:, numbers]])
    fills = find_fills(both, labels[rows]) if may_scale else {}
    plain = without_fills(both, fills.items())
    plain = np.where(np.isnan(plain), np.nan_to_num(quantile(plain[: len(first)], 0.5)), plain)
    scaled = may_scale and in_mixed_units(plain[: len(first)], bool(text))
    if scaled:
        ours, theirs = np.split(without_fills(both, fills.items()), [len(first)])
        for place, value in find_idle_zeros(ours, labels[rows], theirs):
            fills.setdefault(place, []).append(value)
    elif fills:  # on one scale, a value that is usual in any column is a number in all
        fills = find_fills(both, labels[rows], bound=3 * np.abs(plain).max())
    both = without_fills(both, fills.items())
    medians = np.nan_to_num(quantile(both[: len(first)], 0.5))
    spread = 1.0 if scaled or not numbers else float(np.sqrt(np.median(plain.var(axis=0)))) or 1.0
    levels = {at: _fit_levels(at, first[:, at], source, spread) for at in text}
    left_out |= {at: "no common level in the source" for at, found in levels.items() if not found}
    kept, reasons = [found for found in levels.values() if found], sorted(left_out.items())
    if not numbers and not kept:
        why = listing(f"{names[at]} ({reason})" for at, reason in reasons)
        raise InputError(f"{source.name} has no column to use as a feature: {why}; give it numbers or categories.")
    scale = fit_scale(both, medians) if scaled else None
    return Encoding(names, columns is not None, numbers, medians.tolist(), sorted(fills.items()), scale, kept, reasons)


def _fit_levels(at: int, column: np.ndarray, table: RawTable, spread: float) -> Levels | None:
    """From a sample of the source. `spread` is that of a column of numbers. None if no level tells rows apart."""
    filled = column[~np.isnan(column)]
    cells, first, counts = np.unique(filled, return_index=True, return_counts=True)
    order = np.lexsort((first, -counts))[:MOST_LEVELS]
    common = order[counts[order] >= max(2, _RARE * len(filled))]
    if not len(common):
        return None
    found = Levels(at, cells[common].tolist(), [], [], 1).find(filled)
    shares = np.bincount(found % (len(common) + 1)) / len(filled)
    if len(shares) < 2:
        return None
    names = [*map(table.spell, cells[common].tolist()), "(other)"][: len(shares)]
    return Levels(at, cells[common].tolist(), names, shares.tolist(), _WEIGHT * spread)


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
