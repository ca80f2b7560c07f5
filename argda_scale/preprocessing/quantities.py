"""Columns of numbers: their fill values, whether they share a scale, and the scale that they are given if not."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from argda_scale.io.formats.raw_table import numbers_only

# What programs and code books write for "no value". 99 and 99.9 are too often real.
_NINES = [sign * (10.0**digits - less) for sign in (-1, 1) for digits in range(3, 13) for less in (1, 0.1, 0.01)]
_LIMITS = [*(2.0**bits - 1 for bits in (15, 16, 31, 32, 63)), *(-(2.0**bits) for bits in (15, 31, 63))]
_FILLS = [-9.0, -99.0, -99.9, -99.99, *_NINES, *_LIMITS]
_HUGE, _APART = 1e20, 3  # a fill value lies this many times the others' range outside it
_MANY, _WIDE = 32, 100  # columns, from which a table is likely one kind of measurement: beside text, and at all
_UNIT, _LIMIT = 3, 5  # where the scale turns logarithmic, in median deviations; and its end, in standard ones


@dataclass(frozen=True)
class Scale:
    """z = (asinh((x - centre) / unit) - mean) / deviation, cut off at ±5. Each field has a value for each column."""

    centre: list[float]
    unit: list[float]
    mean: list[float]
    deviation: list[float]

    def __call__(self, block: np.ndarray) -> np.ndarray:
        block = (np.arcsinh((block - self.centre) / self.unit) - self.mean) / self.deviation
        return np.clip(block, -_LIMIT, _LIMIT, out=block)

    def undo(self, block: np.ndarray) -> np.ndarray:
        return np.sinh(block * self.deviation + self.mean) * self.unit + self.centre


def quantile(sample: np.ndarray, share: float) -> np.ndarray:
    """Of each column, without its NaNs. NumPy's own takes a Python call for each column that has one."""
    place = share * np.maximum((~np.isnan(sample)).sum(axis=0) - 1, 0)
    ordered, columns = np.sort(sample, axis=0), np.arange(sample.shape[1])
    return (ordered[np.floor(place).astype(int), columns] + ordered[np.ceil(place).astype(int), columns]) / 2


def without_fills(sample: np.ndarray, fills: Iterable[tuple[int, list[float]]]) -> np.ndarray:
    """A copy with NaN in every gap. `fills` are columns, and the values that stand for a gap in each."""
    numbers = numbers_only(sample)
    for place, values in fills:
        numbers[np.isin(numbers[:, place], values), place] = np.nan
    return numbers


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


def fit_scale(sample: np.ndarray, centre: np.ndarray) -> Scale:
    """Near the centre the scale is linear, and far from it logarithmic, so that no tail outweighs the bulk."""
    away = np.abs(sample - centre)
    unit = _UNIT * np.nan_to_num(quantile(np.where(away > 0, away, np.nan), 0.5), nan=1)
    tamed = np.clip(np.arcsinh((np.where(np.isnan(sample), centre, sample) - centre) / unit), -_LIMIT, _LIMIT)
    deviation = tamed.std(axis=0)
    return Scale(*(each.tolist() for each in (centre, unit, tamed.mean(axis=0), np.where(deviation > 0, deviation, 1))))
