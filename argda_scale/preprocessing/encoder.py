"""Learn a table's encoding from a sample of each domain, and apply it. Matrices that are no tables pass unchanged."""

import copy
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np

from argda_scale.domains import Coded
from argda_scale.errors import InputError
from argda_scale.io.formats.raw_table import RawTable, bad_cell, is_text, numbers_only, plain_numbers
from argda_scale.io.readers import STEP_VALUES, Reader, Span, Vector, cut
from argda_scale.messages import counted, doubt, listing, warn
from argda_scale.preprocessing.column_roles import (
    MOST_LEVELS,
    assign_roles,
    find_constants,
    find_domain_markers,
    find_fills,
    find_idle_zeros,
    find_leaks,
    has_many_words,
    in_mixed_units,
)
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
    """A sample, and the same with more rows of the classes that it nearly misses, whose leaks would not show."""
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
    _warn_of(counts, table, encoding)
    if encoding.only_fills and not counts.gaps.any():  # the cells keep their type
        rows = copy.copy(table.cells) if counts.is_exact else Encoded(table.cells, encoding)
    else:
        rows = Encoded(table.only(at), encoding)
    shares = np.array([counts.gaps, np.r_[np.zeros(len(encoding.numbers)), counts.pooled]]) / max(1, len(table))
    unusable = sorted(each for each in zip(encoding.used, *shares.tolist(), strict=True) if any(each[1:]))
    rows.name, rows.encoding = table.name, replace(encoding, unusable=unusable).to_dict()
    rows.columns = tuple(encoding.names) if encoding.named else None
    return rows


def _warn_of(counts: _Counts, table: RawTable, encoding: Encoding) -> None:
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
