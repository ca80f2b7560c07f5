"""Columns that would mislead a fit: those that code the label, and those that tell only the domains apart."""

import re
from collections.abc import Collection, Sequence

import numpy as np

from argda_scale.io.formats.raw_table import numbers_only

CHANCE = 8  # a coincidence is believed down to a probability of exp(-8), over all the columns
_SLIPS = 0.04  # of the disagreements that chance would give: a code may be wrong in about 1% of rows
_CODES_A_CLASS = 3  # a measurement passes through more values than this within a class
_FEWEST_ROWS = 10  # that differ, before a column's single value means anything
_TIME_NAME = re.compile(r"(^|[\W_])(date(time)?|(time)?stamp|epoch|year|day)([\W_]|$)|^(time|ts)$|_at$", re.I)
# Seconds to nanoseconds since 1970, from 2000 to 2040; and dates written as 20240131 or 20240131235959.
_STAMPS = [(9.4e8 * 1000**k, 2.2e9 * 1000**k) for k in range(4)] + [(1.9e7, 2.1e7), (1.9e13, 2.1e13)]


def find_leaks(
    source: np.ndarray, labels: np.ndarray, target: np.ndarray, names: Sequence[str], levels: Collection[int]
) -> dict[int, str]:
    """The columns to leave out, and why. The samples' rows are in the tables' order."""
    bound = CHANCE + np.log(source.shape[1])
    found = _codes(source, labels, target, levels, bound)
    if len(target):
        numbers = [at for at in range(len(names)) if at not in levels and at not in found]
        source, target = numbers_only(source[:, numbers]), numbers_only(target[:, numbers])
        shifted = _shifts(source, target, [names[at] for at in numbers], bound)
        found |= {numbers[place]: why for place, why in shifted.items()}
    return found


def _determines(keys: np.ndarray, values: np.ndarray, bound: float) -> np.ndarray:
    """For each column, whether rows of one key have one value, far beyond chance. The rows are in random order."""
    keys, values = np.broadcast_arrays(keys.reshape(len(keys), -1), values.reshape(len(keys), -1))
    order = np.argsort(keys, axis=0, kind="stable")
    keys, ordered = (np.take_along_axis(each, order, axis=0) for each in (keys, values))
    tied = keys[1:] == keys[:-1]
    pairs, differing = tied.sum(axis=0), (values[1:] != values[:-1]).sum(axis=0) / len(keys)
    slips = (tied & (ordered[1:] != ordered[:-1])).sum(axis=0)
    # How surprising one agreeing pair is. The second form holds where one value is rare, and its rows agree too.
    surprise = np.maximum(-np.log1p(-differing), differing / 2 * (1 - np.log(differing / 2 + 1e-300)))
    return (pairs * surprise > bound) & (slips <= _SLIPS * pairs * differing)


def _distinct_rows(sample: np.ndarray) -> np.ndarray:
    """The first of each set of equal rows. Duplicates agree on everything, and so are no evidence."""
    return np.array(sorted({row.tobytes(): at for at, row in enumerate(sample)}.values()), int)


def _codes(
    source: np.ndarray, labels: np.ndarray, target: np.ndarray, levels: Collection[int], bound: float
) -> dict[int, str]:
    """Columns that code the classes or their subclasses, alone or together as one-hot columns do."""
    shuffled = np.random.default_rng(0).permutation(len(source))
    source, labels, found = source[shuffled], labels[shuffled], []
    suspects = np.flatnonzero(_determines(source, labels, bound)).tolist()
    distinct = _distinct_rows(source) if suspects else shuffled
    for at in suspects:
        column, filled = source[:, at], ~np.isnan(source[:, at])
        if len(np.unique(column[filled])) <= len(np.unique(labels[filled])):
            found.append(at)
        elif len(rows := distinct[filled[distinct]]) and _determines(column[rows], labels[rows], bound)[0]:
            found += [at] * _codes_subclasses(column[rows], labels[rows], target[:, at], at in levels)
    # One that is constant within each class, as milk is among animals, is a real trait unless more speaks against it.
    traits = [at for at in np.flatnonzero(_determines(labels, source, bound)).tolist() if at not in found]
    if traits and _determines(np.unique(source[:, traits], axis=0, return_inverse=True)[1], labels, bound)[0]:
        found += traits
    elif len(target) >= _FEWEST_ROWS:
        found += [at for at in traits if (target[:, at] == target[0, at]).all()]
    return dict.fromkeys(found, "gives the label away")


def _codes_subclasses(column: np.ndarray, labels: np.ndarray, target: np.ndarray, has_levels: bool) -> bool:
    """For a column whose values each keep to one class: whether it is a code, rather than a sharp measurement."""
    values, first, counts = np.unique(column, return_index=True, return_counts=True)
    stretches = 1 + np.count_nonzero(np.diff(labels[first]))
    is_code = (counts == 1).sum() <= len(column) / 10 and (has_levels or len(values) <= _CODES_A_CLASS * stretches)
    # Values that the target does not share, such as each patient's weight, tell nothing of its labels.
    return bool(is_code and (2 * np.isin(target, values).sum() >= len(target) or len(np.unique(target)) == 1))


def _shifts(source: np.ndarray, target: np.ndarray, names: list[str], bound: float) -> dict[int, str]:
    """Columns of numbers that are clocks, or that one domain holds constant at a value which the other lacks."""
    (low, high), (least, most) = ((np.fmin.reduce(each), np.fmax.reduce(each)) for each in (source, target))
    outside = ((target < low) | (target > high)).sum(axis=0) / np.maximum(1, (~np.isnan(target)).sum(axis=0))
    steps, apart = np.diff(source, axis=0), outside >= 0.5
    in_order = (len(source) >= 2 * _FEWEST_ROWS) & ((steps >= 0).all(axis=0) | (steps <= 0).all(axis=0))
    named = np.array([bool(_TIME_NAME.search(name)) for name in names], bool)
    stamps = np.any([(low >= first) & (high <= last) for first, last in _STAMPS], axis=0) & (high - low > 60)
    years = (low >= 1900) & (np.maximum(high, most) <= 2100) & ~(source > np.floor(source)).any(axis=0)
    in_source, in_target = (len(_distinct_rows(each)) for each in (source, target))
    tests = {
        "dates": (apart & (stamps | years | named | (in_order & (low < high)))) | (stamps & (named | in_order)),
        "one value in the source": (low == high) & (outside >= 0.1) & (outside * in_source > bound),
        "one value in the target": (least == most)
        & (in_target >= _FEWEST_ROWS)
        & ((source == least).mean(axis=0) < 0.02),
    }
    return {at: why for why, hit in reversed(tests.items()) for at in np.flatnonzero(hit).tolist()}
