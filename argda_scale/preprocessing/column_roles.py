"""Judge a table's columns from a sample: their roles, possible leaks of the label, fill values and units."""

import re
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from argda_scale.io.formats.raw_table import Text, is_text, numbers_only
from argda_scale.preprocessing.encoding import quantile

MOST_LEVELS = 50
_FEW_LEVELS = 20
_CHANCE = 8  # a pattern counts if chance gives it with a probability under exp(-8), over all the columns
_FEWEST_ROWS = 10  # distinct rows that a domain needs before a constant column means anything
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uid|uuid|key|mrn)|^id[\W_].*|^index|^unnamed: 0)$|[a-z](Id|ID)$")
_TIME_NAME = re.compile(r"(^|[\W_])(date(time)?|(time)?stamp|epoch|year|day)([\W_]|$)|^(time|ts)$|_at$", re.I)
# Seconds to nanoseconds since 1970, from 2000 to 2040; and dates written as 20240131 or 20240131235959.
_STAMPS = [(9.4e8 * 1000**k, 2.2e9 * 1000**k) for k in range(4)] + [(1.9e7, 2.1e7), (1.9e13, 2.1e13)]
# A leak leaves at most this share of the labels' Gini impurity: over all rows, or outside its placeholder value.
_IMPURITY, _IMPURITY_WHERE_FILLED = 0.1, 0.04
# What programs and code books write for "no value". 99 and 99.9 are too often real.
_NINES = [sign * (10.0**digits - less) for sign in (-1, 1) for digits in range(3, 13) for less in (1, 0.1, 0.01)]
_LIMITS = [*(2.0**bits - 1 for bits in (15, 16, 31, 32, 63)), *(-(2.0**bits) for bits in (15, 31, 63))]
_FILLS = [-9.0, -99.0, -99.9, -99.99, *_NINES, *_LIMITS]
_HUGE, _APART = 1e20, 3  # a fill value lies this many times the others' range outside it
_MANY, _WIDE = 32, 100  # columns, from which a table is likely one kind of measurement: beside text, and at all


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


def has_many_words(column: np.ndarray) -> bool:
    """Whether a column of numbers holds words, such as UNK, that recur too often to be typing slips."""
    words, numbers = column[is_text(column, Text.WORD)], np.isfinite(numbers_only(column)).sum()
    return bool(numbers and len(words) >= max(3, (len(words) + numbers) / 50) and not _seldom_repeats(words))


def _seldom_repeats(values: np.ndarray) -> bool:
    """Whether most rows hold a value that is seen once. Their share estimates how often a new row's value is unseen."""
    return bool(2 * (np.unique(values, return_counts=True)[1] == 1).sum() > len(values))


def _role_of_text(column: np.ndarray, categorical: bool) -> str:
    filled = column[~np.isnan(column)]
    stated, distinct = filled[~is_text(filled, Text.NOTHING)], len(np.unique(filled))
    words, dates, text = stated[is_text(stated, Text.WORD)], is_text(stated, Text.DATE).sum(), is_text(stated)
    if 2 * dates > len(stated):
        return "dates"
    if not categorical and len(stated) and 2 * (len(words) + dates) <= len(stated):
        is_code = len(np.unique(words)) > max(_FEW_LEVELS, len(words) / 2, len(stated) / 10)  # A5, 17599
        is_level = text.sum() >= max(3, len(stated) / 50) and distinct <= min(_FEW_LEVELS, len(stated) / 4)  # 4, 5+
        # Beside many words, whole numbers that repeat are codes. Others are measurements, and the words their gaps.
        numbers = stated[~text]
        is_coded = has_many_words(stated) and not _seldom_repeats(numbers) and np.mean(numbers % 1 == 0) > 0.5
        if not (is_code or is_level or is_coded):
            return "numbers"
    if distinct == 1:
        return "one value in the source"
    return "ids or free text" if _seldom_repeats(filled) else "levels"


def _is_id(column: np.ndarray, rows: np.ndarray, name: str, width: int) -> bool:
    """Whether whole numbers are ids: they go in even steps, never repeat though chance would, or are so named."""
    filled = column[np.isfinite(column)]
    distinct = len(np.unique(filled))
    if _ID_NAME.search(name):
        return distinct > min(MOST_LEVELS, len(filled) / 2)
    if distinct < len(column) or distinct < 10:
        return False
    repeats_expected = distinct**2 / (2 * (np.ptp(filled) + 1))
    steps = np.diff(column) / np.diff(rows)
    return bool(np.ptp(steps) == 0 or repeats_expected > _CHANCE + np.log(width))


def _distinct_rows(sample: np.ndarray) -> np.ndarray:
    """One of each set of equal rows. Duplicates agree on everything, and so are no evidence."""
    return np.array(sorted({row.tobytes(): at for at, row in enumerate(sample)}.values()), int)


def find_domain_markers(source: np.ndarray, target: np.ndarray, names: Sequence[str]) -> dict[int, str]:
    """Columns of numbers that only tell the domains apart, and why. The samples' rows are in the tables' order."""
    if not (len(target) and len(names)):
        return {}
    (low, high), most = (np.fmin.reduce(source), np.fmax.reduce(source)), np.fmax.reduce(target)
    outside = ((target < low) | (target > high)).sum(axis=0) / np.maximum(1, (~np.isnan(target)).sum(axis=0))
    steps, apart = np.diff(source, axis=0), outside >= 0.5
    in_order = (len(source) >= 2 * _FEWEST_ROWS) & ((steps >= 0).all(axis=0) | (steps <= 0).all(axis=0))
    named = np.array([bool(_TIME_NAME.search(name)) for name in names], bool)
    stamps = np.any([(low >= first) & (high <= last) for first, last in _STAMPS], axis=0) & (high - low > 60)
    years = (low >= 1900) & (np.maximum(high, most) <= 2100) & ~(source > np.floor(source)).any(axis=0)
    beyond_chance = outside * len(_distinct_rows(source)) > _CHANCE + np.log(len(names))
    tests = {
        "one value in the source": (low == high) & (outside >= 0.1) & beyond_chance,
        "dates": (apart & (stamps | years | named | (in_order & (low < high)))) | (stamps & (named | in_order)),
    }
    return {at: why for why, hit in tests.items() for at in np.flatnonzero(hit).tolist()}


def find_constants(source: np.ndarray, target: np.ndarray, leaks: Collection[int]) -> list[int]:
    """Columns that hold one value in the target's sample, and others in the source's.

    Unless it is among the `leaks`, a column does not count if chance explains that, as for an image's corner.
    """
    if (rows := len(_distinct_rows(target))) < _FEWEST_ROWS:
        return []
    value = np.fmin.reduce(target)
    share = (source == value).sum(axis=0) / np.maximum(1, (~np.isnan(source)).sum(axis=0))
    unlikely = share**rows < np.exp(-_CHANCE) / target.shape[1]
    return [at for at in np.flatnonzero(value == np.fmax.reduce(target)).tolist() if unlikely[at] or at in leaks]


def find_leaks(sample: np.ndarray, labels: np.ndarray) -> list[int]:
    """Columns that alone all but give the label, or one class. A strong real trait looks the same as a leak.

    With the rows sorted by a column, neighbours have the same label as often as that column predicts it.
    """
    shuffled, bound = np.random.default_rng(0).permutation(len(sample)), _CHANCE + np.log(sample.shape[1])
    cells, labels = np.where(np.isnan(sample), -np.inf, sample)[shuffled], labels[shuffled]
    order = np.argsort(cells, axis=0, kind="stable")
    ordered, slips = np.take_along_axis(cells, order, axis=0), labels[order[1:]] != labels[order[:-1]]
    # A first sieve, over all columns at once: the labels change seldom, or less often than chance would have them.
    expected = (1 - np.bincount(labels)[labels] / len(labels)).sum()
    sieved = slips.sum(axis=0) < max(expected / 2, expected + 3 * np.sqrt(expected) - bound)
    distinct, classes = _distinct_rows(np.c_[cells, labels]), len(np.unique(labels))
    found = []
    for at in np.flatnonzero(sieved).tolist():
        # A plain code of the label may well leave a table of categories with few distinct rows.
        rows = distinct if len(np.unique(ordered[:, at])) > classes + 1 else slice(None)
        found += [at] * _gives_label(cells[rows, at], labels[rows], bound)
    return found


def _gives_label(column: np.ndarray, labels: np.ndarray, bound: float) -> bool:
    """Whether the column's values each keep to a class, but for one placeholder such as a gap, 0 or -999."""
    order = np.argsort(column, kind="stable")
    _, values, sizes = np.unique(column[order], return_inverse=True, return_counts=True)
    labels, priors = labels[order], np.bincount(labels) / len(labels)
    tied, slips, single = values[1:] == values[:-1], labels[1:] != labels[:-1], sizes[values] == 1
    placeholder = np.bincount(values[1:], tied & slips).argmax()
    for aside, most in ((values < 0, _IMPURITY), (values == placeholder, _IMPURITY_WHERE_FILLED)):
        pairs = (tied | single[1:] | single[:-1]) & ~aside[1:] & ~aside[:-1]
        if slips[pairs].sum() <= most * (1 - priors[labels[1:][pairs]]).sum():
            # Only those classes count of whose impurity the column removes a third.
            left = np.bincount(labels[aside], minlength=len(priors))
            given = left * (1 - left / max(1, aside.sum())) <= 2 / 3 * len(labels) * priors * (1 - priors)
            agreeing = labels[1:][pairs & ~slips]
            if -np.log(priors[agreeing[given[agreeing]]]).sum() > bound:
                return True
    return False


def find_fills(sample: np.ndarray, labels: np.ndarray, bound: float = 0) -> dict[int, list[float]]:
    """The customary fill values that stand far from the rest of their column, and are larger than `bound`.

    `labels` are those of the first rows. A value that goes with a class, as a timeout of 9999 may, is real.
    """
    suspect = np.isin(sample, _FILLS) | (np.abs(sample) >= _HUGE)
    found = {}
    for at in np.flatnonzero(suspect.any(axis=0)).tolist():
        values, others = np.unique(sample[suspect[:, at], at]), sample[~suspect[:, at], at]
        others = others[~np.isnan(others)]
        if len(values) > len(_FILLS) or not len(others) or not (span := np.ptp(others)):
            continue
        outside = np.maximum(others.min() - values, values - others.max())
        far = values[(outside > _APART * span) & (np.abs(values) > bound)].tolist()
        if fills := [value for value in far if not _marks_a_class(sample[: len(labels), at] == value, labels)]:
            found[at] = fills
    return found


def _marks_a_class(rows: np.ndarray, labels: np.ndarray) -> bool:
    """Whether some class has over 5 of these rows, and 4 standard errors more than its share of them."""
    shares = np.bincount(labels) / len(labels)
    found, expected = np.bincount(labels[rows], minlength=len(shares)), rows.sum() * shares
    return bool(((found > 5) & (found - expected > 4 * np.sqrt(expected * (1 - shares) * (1 - rows.mean())))).any())


def find_idle_zeros(source: np.ndarray, labels: np.ndarray, target: np.ndarray) -> Iterator[tuple[int, float]]:
    """0 or -1 in many target rows, far below all other values of a column on which no class depends.

    Such a pile may be real or stand for gaps, as a cholesterol of 0 does. Either way it says nothing of the label, and
    would only form a cluster. In a column that tells any class apart, as a speed may, it stays a number.
    """
    low, middle, high = (quantile(source, share) for share in (0, 0.5, 0.84))
    nearest = np.fmin(low, np.fmin.reduce(np.where(target > 0, target, np.nan), axis=0, initial=np.inf))
    for value in (0.0, -1.0):
        piled = (target == value).sum(axis=0) >= max(3, len(target) / 100)
        for at in np.flatnonzero(piled & (high > middle) & (nearest - value > high - middle) & (low > 1)).tolist():
            filled = ~np.isnan(source[:, at])
            away = source[filled, at] - middle[at]
            if _alike_in_each_class(away, labels[filled]) and _alike_in_each_class(np.abs(away), labels[filled]):
                yield at, value


def _alike_in_each_class(values: np.ndarray, labels: np.ndarray) -> bool:
    """Whether each class's mean lies within half a deviation of the whole's."""
    return bool((np.abs(np.bincount(labels, values - values.mean())) <= np.bincount(labels) * values.std() / 2).all())


def in_mixed_units(sample: np.ndarray, beside_text: bool) -> bool:
    """Whether the columns' spreads differ as those of different units do. `sample` has no gaps.

    A few numbers `beside_text` are the fields of a record, and not one measurement.
    """
    ordered = np.sort(sample, axis=0)
    cut = (len(sample) + 180) // 200  # so that a stray cell decides nothing
    spread = np.clip(sample, ordered[cut], ordered[-1 - cut]).std(axis=0)
    varying = ordered[cut] < ordered[-1 - cut]
    if _are_components(sample, spread):
        return False
    if (few := beside_text and len(spread) < _MANY) or varying.sum() < 2:
        return few
    # A column that is nearly always the same, as an image's corner is, varies little in any unit.
    busy = spread[varying & ((sample == ordered[len(sample) // 2]).mean(axis=0) < 0.5)]
    spreads = np.sort(spread[varying])
    upper = spreads[(len(spreads) - 1) // 2 :]
    if len(spreads) < _WIDE:  # among few columns, one heavy tail can decide the distances
        return bool(sample.std(axis=0).max() > 10 * busy.min(initial=upper[0]))
    if (upper[1:] > 10 * upper[:-1]).any():
        return True
    counts = ordered[0].min() >= 0 and ((sample == 0).mean() > 0.5 or (sample == sample.round()).all())
    return bool(not counts and len(busy) and np.quantile(busy, 0.9) > 30 * np.quantile(busy, 0.1))


def _are_components(sample: np.ndarray, spread: np.ndarray) -> bool:
    """Principal components share a unit, though their spreads fall from the first to the last. They are centred."""
    if len(spread) < 5 or np.mean(np.abs(sample.mean(axis=0)) <= spread) < 0.8:
        return False
    falling = np.corrcoef(np.argsort(np.argsort(-spread, kind="stable")), np.arange(len(spread)))[0, 1] > 0.9
    return bool(falling and spread.max() < 100 * np.median(spread))
