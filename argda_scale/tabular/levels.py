"""Columns of levels, as an indicator for each common level and one for the rare ones."""

from dataclasses import dataclass

import numpy as np

from argda_scale.tabular.raw import RawTable
from argda_scale.tabular.roles import MOST_LEVELS
from argda_scale.tabular.tokens import caseless

GAP, POOLED = -2, -1
_RARE = 0.002  # of the source's rows
_WEIGHT = 2**0.5  # which gives an even yes or no the variance of a column of numbers, and a rare level less
_OTHER = "(other)"


@dataclass(frozen=True)
class Levels:
    """A row's indicators are (1 or 0 - share) × weight. So a gap, which is 0 in each, is the source's average row."""

    at: int  # the column
    cells: list[float]  # the number or token of each common level
    names: list[str]  # of the indicators; one more than `cells` if the source has rare levels
    shares: list[float]
    weight: float

    def find(self, column: np.ndarray) -> np.ndarray:
        """Each cell's level, `POOLED` or `GAP`. Letter case counts only between levels that differ in it."""
        found, cells = np.where(np.isnan(column), GAP, POOLED), np.array(self.cells)
        for key in (np.asarray, caseless):
            rows = np.flatnonzero(found == POOLED)
            known, wanted = key(cells), key(column[rows])
            order = np.argsort(known, kind="stable")
            nearest = order[np.minimum(np.searchsorted(known[order], wanted), len(known) - 1)]
            found[rows] = np.where(known[nearest] == wanted, nearest, POOLED)
        return found

    def __call__(self, column: np.ndarray) -> np.ndarray:
        common = len(self.cells)
        table = np.zeros((common + 2, len(self.names)), np.float32)
        rows = (np.eye(len(self.names)) - self.shares) * self.weight
        table[:common] = rows[:common]
        if len(rows) > common:  # if not, the source has nothing to say of an unseen level, and it is a gap
            table[POOLED] = rows[common]
        return table[self.find(column)]


def fit_levels(at: int, column: np.ndarray, table: RawTable, spread: float) -> Levels | None:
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
    names = [*map(table.spell, cells[common].tolist()), _OTHER][: len(shares)]
    return Levels(at, cells[common].tolist(), names, shares.tolist(), _WEIGHT * spread)
