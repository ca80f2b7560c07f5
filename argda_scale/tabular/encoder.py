"""The way in: two domains, or new rows for a model, as plain numbers. Matrices that are no tables pass unchanged."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from argda_scale.basics.coded import Coded
from argda_scale.basics.wording import counted, listing, warn
from argda_scale.blocks.readers import Reader
from argda_scale.tabular.census import Census, require_numbers, take_census
from argda_scale.tabular.encoding import Encoded, Encoding
from argda_scale.tabular.learning import learn_encoding
from argda_scale.tabular.raw import RawTable

_MOST_SITES = 50  # whose gaps are counted apart


def encode_domains(
    source: Reader,
    labels: np.ndarray,
    target: Reader,
    standardize: Any,
    chosen: bool = False,
    sites: Sequence[Coded | None] = (None, None),
) -> tuple[Reader, Reader]:
    """The one way from columns to features, for files and frames. `labels` are the source's class numbers.

    The two have the same columns. Any `standardize` but "auto" is the user's own choice of scale.
    """
    if not isinstance(source, RawTable) and not isinstance(target, RawTable):
        return source, target
    tables = _as_table(source), _as_table(target)
    encoding = learn_encoding(tables[0], labels, tables[1], standardize == "auto", chosen)
    used = encoding.used
    if not 2 < sum(len(each.names) if each else 1 for each in sites) <= _MOST_SITES:
        sites = None, None
    first, second = (take_census(table, used, encoding, each) for table, each in zip(tables, sites, strict=True))
    by_site = sorted((*key, count) for key, count in (first.site_gaps + second.site_gaps).items())
    counts = zip(used, first.gaps.tolist(), second.gaps.tolist(), strict=True)
    encoding = replace(encoding, gaps=sorted((at, gaps) for at, *gaps in counts if any(gaps)), domain_gaps=by_site)
    if encoding.left_out:
        why = listing(f"{encoding.columns[at]} ({reason})" for at, reason in encoding.left_out)
        warn(f"Not used as features: {why}. To confirm it, drop them, or name them with --id or --ignore.")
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
    return _encoded(table, at, encoding, take_census(table, at, encoding))


def plain_numbers(rows: Reader) -> Reader:
    """For a use that encodes nothing: a table with a gap or text is refused."""
    if not isinstance(rows, RawTable):
        return rows
    require_numbers(rows)
    plain = copy.copy(rows.cells)
    plain.name, plain.columns = rows.name, rows.columns
    return plain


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


def _encoded(table: RawTable, at: list[int], encoding: Encoding, census: Census) -> Reader:
    _warn_of(census, table, encoding)
    rows = (
        copy.copy(table.cells) if encoding.only_fills and not census.gaps.any() else Encoded(table.only(at), encoding)
    )
    rows.name, rows.encoding = table.name, encoding.to_dict()
    rows.columns = tuple(encoding.names) if encoding.named else None
    return rows


def _warn_of(census: Census, table: RawTable, encoding: Encoding) -> None:
    names, fills = [encoding.columns[at] for at in encoding.used], dict(encoding.fills)
    if census.gaps.any():
        also = {place: f", counting {' and '.join(f'{value:.15g}' for value in fills[place])}" for place in fills}
        found = (f"{names[place]} ({count:,}{also.get(place, '')})" for place, count in enumerate(census.gaps) if count)
        warn(
            f"{table.name} has gaps in its {counted(len(table), 'row')}, filled from the source's values: "
            f"{listing(found)}."
        )
    if census.empty_rows:
        more = f", like {counted(census.empty_rows - 1, 'more row')}" * (census.empty_rows > 1)
        where = table.locate(census.first_empty_row, 0)[0]
        warn(f"{where} has no value in any feature{more}. Such a row keeps its place, and its label is a guess.")
    for place, levels in enumerate(encoding.levels):
        column, expected = len(encoding.numbers) + place, sum(levels.shares[len(levels.cells) :])
        share = census.pooled[place] / max(1, len(table) - census.gaps[column])
        if share > expected + 0.25:
            warn(
                f"{table.name}: {share:.0%} of column {names[column]!r} is none of the source's levels "
                f"({listing(levels.names, 6)}), and tells nothing. If they mean the same, spell them alike."
            )
