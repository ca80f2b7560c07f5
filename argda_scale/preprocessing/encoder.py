"""The way in: two domains, or new rows for a model, as plain numbers. Matrices that are no tables pass unchanged."""

import copy
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from argda_scale.domains import Coded
from argda_scale.io.formats.raw_table import LARGEST, RawTable, Text, bad_cell, is_text, plain_numbers
from argda_scale.io.readers import Reader
from argda_scale.messages import counted, listing, warn
from argda_scale.preprocessing.encoding import GAP, POOLED, Encoded, Encoding
from argda_scale.preprocessing.learning import learn_encoding
from argda_scale.preprocessing.quantities import without_fills

_MOST_DOMAINS = 50  # whose gaps are counted apart


def encode_domains(
    source: Reader,
    labels: np.ndarray,
    target: Reader,
    standardize: Any,
    chosen: bool = False,
    domains: Sequence[Coded | None] = (None, None),
) -> tuple[Reader, Reader]:
    """The one way from columns to features, for files and frames. `labels` are the source's class numbers.

    The two have the same columns. Any `standardize` but "auto" is the user's own choice of scale.
    """
    if not isinstance(source, RawTable) and not isinstance(target, RawTable):
        return source, target
    tables = _as_table(source), _as_table(target)
    encoding = learn_encoding(tables[0], labels, tables[1], standardize == "auto", chosen)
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


@dataclass
class _Counts:
    gaps: np.ndarray  # for each used column
    pooled: np.ndarray  # for each column of levels
    empty_rows: int = 0
    first_empty_row: int = 0
    domain_gaps: Counter[tuple[int, str]] = field(default_factory=Counter)  # by column of the table, and domain


def _count_gaps(table: RawTable, at: list[int], encoding: Encoding, domains: Coded | None = None) -> _Counts:
    """One pass that refuses bad cells and counts the gaps. `at` are the used columns."""
    counts, width = _Counts(np.zeros(len(at), int), np.zeros(len(encoding.levels), int)), len(encoding.numbers)
    for first, block in table.only(at).blocks(step=max(1, 2**18 // len(at))):
        numbers = block[:, :width]
        if not (encoding.levels or encoding.fills) and numbers.min() > -LARGEST and numbers.max() < LARGEST:
            continue
        if (bad := (np.abs(numbers) >= LARGEST) & ~is_text(numbers, Text.NOTHING)).any():
            row, place = np.argwhere(bad)[0].tolist()
            raise bad_cell(*table.locate(first + row, at[place]), encoding.columns[encoding.numbers[place]])
        gaps = np.empty(block.shape, bool)
        gaps[:, :width] = np.isnan(without_fills(numbers, encoding.fills))
        for place, levels in enumerate(encoding.levels):
            found = levels.find(block[:, width + place])
            gaps[:, width + place] = found == GAP
            counts.pooled[place] += np.count_nonzero(found == POOLED)
        counts.gaps += gaps.sum(axis=0)
        if domains:
            rows, places = np.nonzero(gaps)
            pairs, sizes = np.unique(places * len(domains.names) + domains.codes[first + rows], return_counts=True)
            for pair, size in zip(pairs.tolist(), sizes.tolist(), strict=True):
                counts.domain_gaps[at[pair // len(domains.names)], domains.texts[pair % len(domains.names)]] += size
        if len(empty := np.flatnonzero(gaps.all(axis=1))):
            counts.first_empty_row = counts.first_empty_row if counts.empty_rows else first + int(empty[0])
            counts.empty_rows += len(empty)
    return counts


def _encoded(table: RawTable, at: list[int], encoding: Encoding, counts: _Counts) -> Reader:
    _warn_of(counts, table, encoding)
    rows = (
        copy.copy(table.cells) if encoding.only_fills and not counts.gaps.any() else Encoded(table.only(at), encoding)
    )
    rows.name, rows.encoding = table.name, encoding.to_dict()
    rows.columns = tuple(encoding.names) if encoding.named else None
    return rows


def _warn_of(counts: _Counts, table: RawTable, encoding: Encoding) -> None:
    names, fills = [encoding.columns[at] for at in encoding.used], dict(encoding.fills)
    if counts.gaps.any():
        also = {place: f", counting {' and '.join(f'{value:.15g}' for value in fills[place])}" for place in fills}
        found = (f"{names[place]} ({count:,}{also.get(place, '')})" for place, count in enumerate(counts.gaps) if count)
        warn(
            f"{table.name} has gaps in its {counted(len(table), 'row')}, filled from the source's values: "
            f"{listing(found)}."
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
