"""Learn a table's encoding from a sample: column roles, leaks, fill values, levels and scale."""

import copy
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np

from argda_scale.domains import Coded
from argda_scale.errors import InputError
from argda_scale.io.formats.raw_table import RawTable, Text, bad_cell, is_text, numbers_only, plain_numbers
from argda_scale.io.readers import STEP_VALUES, Reader, Span, Vector, cut
from argda_scale.messages import counted, doubt, listing, warn
from argda_scale.preprocessing.encoding import (
    GAP,
    POOLED,
    Encoded,
    Encoding,
    Levels,
    fit_scale,
    is_clean,
    quantile,
    without_fills,
)

_SAMPLE_VALUES, _SAMPLE_ROWS, _FEWEST_ROWS = 2**18, 20_000, 32  # no budget changes the sample
_LARGE_ROWS, _MOST_WINDOWS = 2**18, 64
_SORTED = 0.01  # of the rows, under which those that change the class are few
_LONG_VECTOR = re.compile(r"\[\s*(-?\d*\.\d+(e-?\d+)?[,\s]+){4}")
_RARE_CLASS = 8  # rows in the sample, under which a class gets more
_RARE_LEVEL = 0.002  # of the source's rows, under which a level joins the unseen ones
_WEIGHT = 2**0.5  # which gives an even yes or no the variance of a column of numbers, and a rare level less
_MOST_DOMAINS = 50  # whose gaps are counted apart
MOST_LEVELS = 50
_FEW_LEVELS = 20
_CHANCE = 8  # a pattern counts if chance gives it with a probability under exp(-8), over all the columns
_FEWEST_JUDGED = 10  # distinct rows that a domain needs before a constant column means anything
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


def encode_domains(
    source: Reader,
    labels: Vector,
    target: Reader,
    standardize: Any,
    domains: Sequence[Coded | None] = (None, None),
) -> tuple[Reader, Reader]:
    """Both domains as features, from files or frames that have the same columns. `labels` are class numbers.

    Any `standardize` but "auto" is the user's own choice of scale. Columns that the user has chosen stay if they can.
    """
    if not isinstance(source, RawTable) and not isinstance(target, RawTable):
        return source, target
    tables = _as_table(source), _as_table(target)
    encoding = _learn_encoding(tables[0], labels, tables[1], standardize == "auto", any(each.chosen for each in tables))
    used = encoding.used
    if not 2 < sum(len(each.names) if each else 1 for each in domains) <= _MOST_DOMAINS:
        domains = None, None
    first, second = (_count_gaps(table, used, encoding, each) for table, each in zip(tables, domains, strict=True))
    by_domain = sorted((*key, count) for key, count in (first.domain_gaps + second.domain_gaps).items())
    counts = zip(used, first.gaps.tolist(), second.gaps.tolist(), strict=True)
    encoding = replace(encoding, gaps=sorted((at, gaps) for at, *gaps in counts if any(gaps)), domain_gaps=by_domain)
    if encoding.left_out:
        why = listing(f"{encoding.columns[at]} ({reason})" for at, reason in encoding.left_out)
        warn(f"Not used as features: {why}. Drop them or --ignore them to confirm it; --features keeps a real one.")
    if encoding.suspects:
        doubt(
            "Each of these columns alone all but gives the label or a class: "
            f"{listing(repr(encoding.columns[at]) for at in encoding.suspects)}. One that was derived from the label "
            "is a leak, and makes any accuracy look too high: drop it, or --ignore it. --features confirms a real one."
        )
    return _encoded(tables[0], used, encoding, first), _encoded(tables[1], used, encoding, second)


def encode_new(rows: Reader, stored: dict[str, Any] | None) -> Reader:
    """New rows for a model. They have the columns that it was fitted on, or just those that it uses, in that order."""
    encoding = Encoding.from_dict(stored) if stored else None
    if not isinstance(rows, RawTable) and (encoding is None or encoding.only_fills):
        return rows
    table = _as_table(rows)
    if encoding is None:
        return plain_numbers(table)
    at = encoding.used
    if table.shape[1] < len(encoding.columns):
        at = np.searchsorted(sorted(at), at).tolist()
    return _encoded(table, at, encoding, _count_gaps(table, at, encoding))


def input_columns(
    width: int, names: Sequence[str] | None, stored: dict[str, Any] | None
) -> tuple[int, tuple[str, ...] | None]:
    """The width and column names of what the user gave, for a model whose encoded input has these."""
    if stored is not None:
        width, names = len(stored["columns"]), stored["columns"] if stored["named"] else None
    return width, tuple(names) if names else None


def used_columns(names: Sequence[str], stored: dict[str, Any] | None) -> tuple[str, ...]:
    """Those of a model's input columns that it did not leave out."""
    left_out = {at for at, _ in stored["left_out"]} if stored else set()
    return tuple(name for at, name in enumerate(names) if at not in left_out)


def _as_table(rows: Reader) -> RawTable:
    return rows if isinstance(rows, RawTable) else RawTable(rows)


def _sample_size(rows: int, width: int) -> int:
    return min(rows, max(_FEWEST_ROWS, min(_SAMPLE_ROWS, _SAMPLE_VALUES // width)))


def learning_bytes(*domains: Reader) -> int:
    """The memory that learning an encoding takes: copies of the samples, one block, and the encoding itself."""
    if not any(isinstance(rows, RawTable) for rows in domains):
        return 0
    values = sum(_sample_size(*rows.shape) for rows in domains) * domains[0].shape[1]
    cells = [rows.cells if isinstance(rows, RawTable) else rows for rows in domains]
    return 56 * values + 16 * STEP_VALUES + max(each.decode_bytes for each in cells) + 300 * domains[0].shape[1]


def _windows(table: RawTable) -> list[Span]:
    """Row ranges spread evenly over a large table, which stand for it. A smaller table is one range."""
    if len(table) <= _LARGE_ROWS or len(table) * table.shape[1] <= 64 * _LARGE_ROWS:
        return [(0, len(table))]
    count, length = int(np.clip(2 * len(table) // _LARGE_ROWS, 16, _MOST_WINDOWS)), _LARGE_ROWS // 64
    return [(start, start + length) for start in np.linspace(0, len(table) - length, count).astype(int).tolist()]


def _sample_rows(table: RawTable, windows: list[Span]) -> np.ndarray:
    starts, length = np.array(windows)[:, 0], windows[0][1]
    places = np.sort(np.random.default_rng(0).choice(len(starts) * length, _sample_size(*table.shape), replace=False))
    return starts[places // max(1, length)] + places % max(1, length)


def _source_rows(table: RawTable, labels: Vector) -> tuple[np.ndarray, np.ndarray]:
    """A sample of rows, and that sample with more rows of its rare classes, whose leaks would not show."""
    windows = _windows(table)
    # Where the rows are sorted by class, a few ranges would miss the levels that go with the other classes.
    if len(windows) > 1 and np.mean([np.mean(np.diff(labels[slice(*span)]) != 0) for span in windows]) < _SORTED:
        windows = [(0, len(table))]
    rows = _sample_rows(table, windows)
    common, more, stride = np.flatnonzero(np.bincount(labels[rows]) >= _RARE_CLASS), rows[:0], 1
    for start, stop in cut(0, len(labels), STEP_VALUES):
        more = np.r_[more, start + np.flatnonzero(~np.isin(labels[start:stop], common))[::stride]]
        thinning = 1 + (4 * len(more) // len(rows) if len(windows) == 1 else len(more) // len(windows))
        more, stride = more[::thinning], stride * thinning
    return rows, np.union1d(rows, more)


def _constant_throughout(table: RawTable, at: list[int]) -> list[int]:
    """Those of these columns that hold one value, gaps aside, in all of the table's rows."""
    low = high = np.full(len(at), np.nan)
    for _, block in table.only(at).blocks() if at else ():
        low, high = np.fmin(low, np.fmin.reduce(block)), np.fmax(high, np.fmax.reduce(block))
        if (low < high).all():
            break
    return np.array(at, int)[low == high].tolist()


def _learn_encoding(source: RawTable, labels: Vector, target: RawTable, may_scale: bool, chosen: bool) -> Encoding:
    """Choose the columns, their fill values, levels and scale. Without `may_scale`, every number stays as it is."""
    (rows, wider), every = _source_rows(source, labels), list(range(source.shape[1]))
    checked, second = source.only(every).take(wider), target.only(every).take(_sample_rows(target, _windows(target)))
    first = checked[np.searchsorted(wider, rows)] if len(wider) > len(rows) else checked
    columns = source.columns or target.columns
    names = list(columns or source.names)
    numbers, text, left_out = assign_roles(first, rows, names, source.categorical, not chosen)
    for at in (at for at, why in left_out.items() if why == "ids or free text"):
        if _LONG_VECTOR.match(source.spell(float(np.fmax.reduce(first[:, at])))):
            raise InputError(
                f"{source.name}: column {names[at]!r} holds vectors as text, which would be left out as free text; "
                "store them as lists of one length, or --ignore it."
            )
    used, leaks = numbers + text, []
    if used and not chosen:
        found = find_leaks(checked[:, used], labels[wider])
        constants = [used[place] for place in find_constants(checked[:, used], second[:, used], found)]
        left_out |= dict.fromkeys(_constant_throughout(target, constants), "one value in the target")
        samples = (numbers_only(each[:, numbers]) for each in (checked, second))
        markers = find_domain_markers(next(samples), next(samples), [names[at] for at in numbers])
        left_out |= {numbers[place]: why for place, why in markers.items()}
        leaks = [used[place] for place in found]
    if len(second):  # a classifier would lean on what the target lacks
        ours, theirs = (1 - np.isnan(each).mean(axis=0) for each in (first, second))
        left_out |= {at: "nearly empty in the target" for at in used if theirs[at] <= ours[at] / 10}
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
    with_text = np.flatnonzero(is_text(np.r_[first, second][:, numbers]).any(axis=0)).tolist()
    worded = [place for place in with_text if any(has_many_words(each[:, numbers[place]]) for each in (first, second))]
    encoding = Encoding(names, bool(columns), numbers, medians.tolist(), sorted(fills.items()), scale, kept, reasons)
    return replace(encoding, worded=worded, suspects=sorted(set(leaks) - set(left_out)))


def _fit_levels(at: int, column: np.ndarray, table: RawTable, spread: float) -> Levels | None:
    """A source column's common levels, or None if none tells rows apart. `spread` is that of a column of numbers."""
    filled = column[~np.isnan(column)]
    cells, first, counts = np.unique(filled, return_index=True, return_counts=True)
    order = np.lexsort((first, -counts))[:MOST_LEVELS]
    common = order[counts[order] >= max(2, _RARE_LEVEL * len(filled))]
    if not len(common):
        return None
    found = Levels(at, cells[common].tolist(), [], [], 1).find(filled)
    shares = np.bincount(found % (len(common) + 1)) / len(filled)
    if len(shares) < 2:
        return None
    names = [*map(table.spell, cells[common].tolist()), "(other)"][: len(shares)]
    return Levels(at, cells[common].tolist(), names, shares.tolist(), _WEIGHT * spread)


@dataclass
class _Counts:
    gaps: np.ndarray  # for each used column
    pooled: np.ndarray  # for each column of levels
    is_exact: bool  # or else estimated from `_windows`
    empty_rows: int = 0
    first_empty_row: int = 0
    domain_gaps: Counter[tuple[int, str]] = field(default_factory=Counter)  # by column of the table, and domain


def _count_gaps(table: RawTable, at: list[int], encoding: Encoding, domains: Coded | None = None) -> _Counts:
    """Refuse bad cells and count the gaps, in the used columns `at`. A large file that is read in place is sampled."""
    spans, cells = _windows(table) if table.nulls is not None else [(0, len(table))], table.only(at)
    counts = _Counts(np.zeros(len(at), int), np.zeros(len(encoding.levels), int), len(spans) == 1)
    width, weight = len(encoding.numbers), len(table) / max(1, len(spans) * spans[0][1])
    for first, block in chain.from_iterable(cells.blocks(*span, max(1, 2**18 // len(at))) for span in spans):
        if not (encoding.levels or encoding.fills) and is_clean(block):
            continue
        if bad := encoding.first_bad_cell(block):
            raise bad_cell(*table.locate(first + bad[0], at[bad[1]]), encoding.columns[encoding.numbers[bad[1]]])
        gaps = np.empty(block.shape, bool)
        gaps[:, :width] = np.isnan(without_fills(block[:, :width], encoding.fills))
        for place, levels in enumerate(encoding.levels):
            found = levels.find(block[:, width + place])
            gaps[:, width + place] = found == GAP
            counts.pooled[place] += np.count_nonzero(found == POOLED)
        counts.gaps += gaps.sum(axis=0)
        if domains:
            rows, places = np.nonzero(gaps)
            codes = domains.codes[first : first + len(block)][rows]
            pairs, sizes = np.unique(places * len(domains.names) + codes, return_counts=True)
            for pair, size in zip(pairs.tolist(), sizes.tolist(), strict=True):
                place, code = divmod(pair, len(domains.names))
                counts.domain_gaps[at[place], domains.texts[code]] += round(weight * size)
        if len(empty := np.flatnonzero(gaps.all(axis=1))):
            counts.first_empty_row = counts.first_empty_row if counts.empty_rows else first + int(empty[0])
            counts.empty_rows += len(empty)
    if table.nulls is not None and not counts.is_exact:
        counts.gaps = np.maximum((weight * counts.gaps).astype(int), table.nulls[at])
        counts.pooled, counts.empty_rows = (weight * counts.pooled).astype(int), int(weight * counts.empty_rows)
    return counts


def _encoded(table: RawTable, at: list[int], encoding: Encoding, counts: _Counts) -> Reader:
    _warn_of_cells(counts, table, encoding)
    if encoding.only_fills and not counts.gaps.any():  # the cells keep their type
        rows = copy.copy(table.cells) if counts.is_exact else Encoded(table.cells, encoding)
    else:
        rows = Encoded(table.only(at), encoding)
    shares = np.array([counts.gaps, np.r_[np.zeros(len(encoding.numbers)), counts.pooled]]) / max(1, len(table))
    unusable = sorted(each for each in zip(encoding.used, *shares.tolist(), strict=True) if any(each[1:]))
    rows.name, rows.encoding = table.name, replace(encoding, unusable=unusable).to_dict()
    rows.columns = tuple(encoding.names) if encoding.named else None
    return rows


def _warn_of_cells(counts: _Counts, table: RawTable, encoding: Encoding) -> None:
    names, fills = [encoding.columns[at] for at in encoding.used], dict(encoding.fills)
    if counts.gaps.any():
        also = {place: f", counting {' and '.join(f'{value:.15g}' for value in fills[place])}" for place in fills}
        also |= {place: also.get(place, "") + ", counting words" for place in encoding.worded}
        found = (f"{names[place]} ({count:,}{also.get(place, '')})" for place, count in enumerate(counts.gaps) if count)
        warn(
            f"{table.name} has gaps in its {counted(len(table), 'row')}, filled from the source's values: "
            f"{listing(found)}.{' The counts are estimates.' * (not counts.is_exact)}"
        )
    if counts.empty_rows:
        more = f", like {counted(counts.empty_rows - 1, 'more row')}" * (counts.empty_rows > 1)
        where = table.locate(counts.first_empty_row, 0)[0]
        warn(f"{where} has no value in any feature{more}. Such a row keeps its place, and its label is a guess.")
    for place, levels in enumerate(encoding.levels):
        column, expected = len(encoding.numbers) + place, sum(levels.shares[len(levels.cells) :])
        share = counts.pooled[place] / max(1, len(table) - counts.gaps[column])
        if share > expected + 0.25:
            warn(
                f"{table.name}: {share:.0%} of column {names[column]!r} is none of the source's levels "
                f"({listing(levels.names, 6)}), and tells nothing. If they mean the same, spell them alike."
            )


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
    in_order = (len(source) >= 2 * _FEWEST_JUDGED) & ((steps >= 0).all(axis=0) | (steps <= 0).all(axis=0))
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
    if (rows := len(_distinct_rows(target))) < _FEWEST_JUDGED:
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
            # Only those classes count of which the column removes a third of the impurity.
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
