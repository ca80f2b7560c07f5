"""One pass over all of a table: refuse the cells that cannot be used, and count those that will be filled."""

import re
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from argda_scale.basics.coded import Coded
from argda_scale.errors import InputError
from argda_scale.tabular.encoding import Encoding
from argda_scale.tabular.levels import GAP, POOLED
from argda_scale.tabular.raw import RawTable
from argda_scale.tabular.tokens import LARGEST, Text, is_text


@dataclass
class Census:
    gaps: np.ndarray  # for each used column
    pooled: np.ndarray  # for each column of levels
    empty_rows: int = 0
    first_empty_row: int = 0
    site_gaps: Counter[tuple[int, str]] = field(default_factory=Counter)  # by column of the table, and site


def take_census(table: RawTable, at: list[int], encoding: Encoding, sites: Coded | None = None) -> Census:
    """`at` are the table's places of the encoding's used columns, and `sites` the rows' domains."""
    census, width = Census(np.zeros(len(at), int), np.zeros(len(encoding.levels), int)), len(encoding.numbers)
    for first, block in table.only(at).blocks(step=max(1, 2**18 // len(at))):
        numbers = block[:, :width]
        if not (encoding.levels or encoding.fills) and numbers.min() > -LARGEST and numbers.max() < LARGEST:
            continue
        if (bad := (np.abs(numbers) >= LARGEST) & ~is_text(numbers, Text.NOTHING)).any():
            row, place = np.argwhere(bad)[0].tolist()
            raise _bad_cell(*table.locate(first + row, at[place]), encoding.columns[encoding.numbers[place]])
        gaps = np.empty(block.shape, bool)
        gaps[:, :width] = np.isnan(encoding.quantities(block))
        for place, levels in enumerate(encoding.levels):
            found = levels.find(block[:, width + place])
            gaps[:, width + place] = found == GAP
            census.pooled[place] += np.count_nonzero(found == POOLED)
        census.gaps += gaps.sum(axis=0)
        if sites:
            rows, places = np.nonzero(gaps)
            pairs, counts = np.unique(places * len(sites.names) + sites.codes[first + rows], return_counts=True)
            for pair, count in zip(pairs.tolist(), counts.tolist(), strict=True):
                place, site = divmod(pair, len(sites.names))
                census.site_gaps[at[place], sites.texts[site]] += count
        if len(empty := np.flatnonzero(gaps.all(axis=1))):
            census.first_empty_row = census.first_empty_row if census.empty_rows else first + int(empty[0])
            census.empty_rows += len(empty)
    return census


def require_numbers(table: RawTable) -> None:
    """For a table that no encoding will fill."""
    for first, block in table.blocks():
        if (bad := ~(np.abs(block) < np.float64(LARGEST))).any():
            row, column = np.argwhere(bad)[0].tolist()
            raise _bad_cell(*table.locate(first + row, column), table.names[column])


def _bad_cell(place: str, text: str, column: str) -> InputError:
    remedy = "correct it"
    if re.fullmatch(r"[-+\d\s.,'’]*\d[,.'’\s]\d+\s*", text):
        remedy = "remove thousands separators or name the decimal mark with --decimal"
    content = f"the cell is {text[:40]!r}" if text else "the cell is empty"
    return InputError(
        f"{place}, column {column!r}: {content}, where a finite number is needed; {remedy}, delete the row, "
        "or leave the column out (--ignore)."
    )
