"""Learn a table's encoding from a sample of each domain. No budget changes the sample."""

import numpy as np

from argda_scale.basics.wording import listing
from argda_scale.blocks.readers import STEP_VALUES, Reader
from argda_scale.errors import InputError
from argda_scale.files.raw_table import RawTable, numbers_only
from argda_scale.tabular.encoding import Encoding, Levels
from argda_scale.tabular.leaks import find_leaks
from argda_scale.tabular.quantities import find_fills, find_idle_zeros, fit_scale, in_mixed_units, quantile
from argda_scale.tabular.roles import MOST_LEVELS, assign_roles

SAMPLE_VALUES, _SAMPLE_ROWS, _FEWEST_ROWS = 2**18, 20_000, 32
_NEARLY_ALL, _RARE_CLASS = 0.9, 8
_RARE = 0.002  # of the source's rows, under which a level joins the unseen ones
_WEIGHT = 2**0.5  # which gives an even yes or no the variance of a column of numbers, and a rare level less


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
    plain = _without(both, fills)
    plain = np.where(np.isnan(plain), np.nan_to_num(quantile(plain[: len(first)], 0.5)), plain)
    scaled = may_scale and in_mixed_units(plain[: len(first)], bool(text))
    if scaled:
        ours, theirs = np.split(_without(both, fills), [len(first)])
        for place, value in find_idle_zeros(ours, labels[rows], theirs):
            fills.setdefault(place, []).append(value)
    elif fills:  # on one scale, a value that is usual in any column is a number in all
        fills = find_fills(both, labels[rows], bound=3 * np.abs(plain).max())
    both = _without(both, fills)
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


def _without(sample: np.ndarray, fills: dict[int, list[float]]) -> np.ndarray:
    sample = sample.copy()
    for place, values in fills.items():
        sample[np.isin(sample[:, place], values), place] = np.nan
    return sample
