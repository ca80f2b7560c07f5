"""The map from a table's columns to plain numbers, which is part of the fitted model, and its description."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from argda_scale.io.formats.raw_table import LARGEST, Text, bad_cell, caseless, is_text, numbers_only
from argda_scale.io.readers import Block, Reader, View
from argda_scale.messages import counted, listing

_STEP_VALUES = 2**18
GAP, POOLED = -2, -1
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
    """Each column's quantile, ignoring NaN. `np.nanquantile` takes a Python call for each column that has one."""
    place = share * np.maximum((~np.isnan(sample)).sum(axis=0) - 1, 0)
    ordered, columns = np.sort(sample, axis=0), np.arange(sample.shape[1])
    return (ordered[np.floor(place).astype(int), columns] + ordered[np.ceil(place).astype(int), columns]) / 2


def without_fills(sample: np.ndarray, fills: Iterable[tuple[int, list[float]]]) -> np.ndarray:
    """A copy with NaN in every gap. `fills` are columns, and the values that stand for a gap in each."""
    numbers = numbers_only(sample)
    for place, values in fills:
        numbers[np.isin(numbers[:, place], values), place] = np.nan
    return numbers


def fit_scale(sample: np.ndarray, centre: np.ndarray) -> Scale:
    """Near the centre the scale is linear, and far from it logarithmic, so that no tail outweighs the bulk."""
    away = np.abs(sample - centre)
    unit = _UNIT * np.nan_to_num(quantile(np.where(away > 0, away, np.nan), 0.5), nan=1)
    tamed = np.clip(np.arcsinh((np.where(np.isnan(sample), centre, sample) - centre) / unit), -_LIMIT, _LIMIT)
    deviation = tamed.std(axis=0)
    return Scale(*(each.tolist() for each in (centre, unit, tamed.mean(axis=0), np.where(deviation > 0, deviation, 1))))


@dataclass(frozen=True)
class Levels:
    """One-hot encoding of a column, centred and weighted. A gap is 0 in every indicator: the source's mean."""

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


@dataclass(frozen=True)
class Encoding:
    """The columns of numbers come first, then the indicators. Columns are given by their place in `columns`."""

    columns: list[str]  # all that the fitted table had
    named: bool  # if not, `columns` are their numbers
    numbers: list[int]
    medians: list[float]  # the source's, which go in the gaps
    fills: list[tuple[int, list[float]]]  # values that stand for a gap, by place among `numbers`
    scale: Scale | None
    levels: list[Levels]
    left_out: list[tuple[int, str]]  # and why
    gaps: list[tuple[int, list[int]]] = field(default_factory=list)  # how many the source and the target had
    domain_gaps: list[tuple[int, str, int]] = field(default_factory=list)  # how many each named domain had
    worded: list[int] = field(default_factory=list)  # places among `numbers` where any word is a gap
    suspects: list[int] = field(default_factory=list)  # columns that are used, and may leak the label
    # Of the rows that carry this encoding: a column, its share of gaps, and its share outside the common levels.
    unusable: list[tuple[int, float, float]] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"scale": self.scale and vars(self.scale), "levels": list(map(vars, self.levels))}

    @classmethod
    def from_dict(cls, plain: dict[str, Any]) -> Self:
        scale, levels = plain["scale"] and Scale(**plain["scale"]), [Levels(**each) for each in plain["levels"]]
        parts: dict[str, Any] = plain | {"scale": scale, "levels": levels}
        return cls(**parts)

    @property
    def used(self) -> list[int]:
        return self.numbers + [levels.at for levels in self.levels]

    @property
    def only_fills(self) -> bool:
        """Whether rows without a gap stay as they are."""
        return not (self.scale or self.levels or self.left_out)

    @property
    def names(self) -> list[str]:
        """The names of the encoded columns."""
        indicators = (f"{self.columns[levels.at]}={name}" for levels in self.levels for name in levels.names)
        return [*(self.columns[at] for at in self.numbers), *indicators]

    def first_bad_cell(self, block: np.ndarray) -> tuple[int, int] | None:
        """In a block of the `used` columns: the row and place of a cell among numbers that is no number and no gap."""
        numbers = block[:, : len(self.numbers)]
        if not (bad := np.abs(numbers) >= np.float64(LARGEST)).any():
            return None
        bad &= ~is_text(numbers, Text.NOTHING)
        bad[:, self.worded] &= ~is_text(numbers[:, self.worded], Text.WORD)
        return divmod(int(bad.argmax()), bad.shape[1]) if bad.any() else None

    def __call__(self, block: np.ndarray) -> np.ndarray:
        numbers = without_fills(block[:, : len(self.numbers)], self.fills)
        numbers = np.where(np.isnan(numbers), self.medians, numbers)
        indicators = (levels(block[:, place]) for place, levels in enumerate(self.levels, len(self.numbers)))
        return np.hstack([self.scale(numbers) if self.scale else numbers, *indicators])


def is_clean(block: np.ndarray) -> bool:
    """Whether a block holds only usable numbers: no gap, text or infinity."""
    return float(block.min()) > -LARGEST and float(block.max()) < LARGEST


class Encoded(View):
    """The `used` columns of a table, checked and encoded as they are read."""

    def __init__(self, cells: Reader, encoding: Encoding) -> None:
        # Numbers in the user's own units may have an offset that float32 would round their differences into.
        dtype = np.float32 if encoding.scale or cells.dtype == np.float32 else np.float64
        super().__init__(cells, (len(cells), len(encoding.names)), dtype)
        self.function, self.step = encoding, max(1, _STEP_VALUES // self.shape[1])
        self.decode_bytes += 48 * _STEP_VALUES + 8 * cells.chunk_rows * cells.shape[1]

    def read(self, start: int, stop: int) -> Block:
        block = np.empty((stop - start, self.shape[1]), self.dtype)
        for first, cells in self.base.blocks(start, stop, max(self.step, _STEP_VALUES // self.base.shape[1])):
            if self.function.only_fills and not self.function.fills and is_clean(cells):
                block[first - start :][: len(cells)] = cells
                continue
            if bad := self.function.first_bad_cell(cells):
                text, column = "text" if is_text(cells[bad]) else f"{cells[bad]:g}", self.function.numbers[bad[1]]
                raise bad_cell(f"{self.name}, row {first + bad[0]}", text, self.function.columns[column])
            for at in range(0, len(cells), self.step):
                part = self.function(cells[at : at + self.step])
                block[first - start + at :][: len(part)] = part
        return block


def in_user_units(encoding: dict[str, Any] | None, block: np.ndarray) -> np.ndarray:
    """Encoded rows with their numbers in the table's own units, and their indicators from 0 to 1."""
    if encoding is None:
        return block
    known = Encoding.from_dict(encoding)
    numbers, indicators = np.split(np.asarray(block, np.float64), [len(known.numbers)], axis=1)
    shares = [share for levels in known.levels for share in levels.shares]
    weights = [levels.weight for levels in known.levels for _ in levels.shares]
    return np.hstack([known.scale.undo(numbers) if known.scale else numbers, indicators / weights + shares])


def describe_columns(stored: dict[str, Any]) -> dict[str, Any]:
    """The `columns` of run.json: which are `used`, `encoded`, `filled`, `left_out` or `suspects`, and `scaled`."""
    encoding = Encoding.from_dict(stored)
    names, medians = encoding.columns, dict(zip(encoding.numbers, encoding.medians, strict=True))
    filled: dict[str, dict[str, Any]] = {
        names[at]: {"source": source, "target": target, "with": medians.get(at, "the shares of the levels")}
        for at, (source, target) in encoding.gaps
    }
    for place, values in encoding.fills:
        if found := filled.get(names[encoding.numbers[place]]):  # an update's encoding has no counts of gaps
            found["fill_values"] = values
    for at, domain, count in encoding.domain_gaps:
        filled[names[at]].setdefault("by_domain", {})[domain] = count
    encoded = {
        names[each.at]: counted(len(each.cells), "level") + " and the rare ones" * (len(each.names) > len(each.cells))
        for each in encoding.levels
    }
    return {
        "used": [names[at] for at in sorted(encoding.used)],
        "encoded": encoded,
        "filled": filled,
        "left_out": {names[at]: why for at, why in encoding.left_out},
        "suspects": [names[at] for at in encoding.suspects],
        "scaled": encoding.scale is not None,
    }


def _gaps(name: str, filled: dict[str, Any]) -> str:
    fill = "" if isinstance(filled["with"], str) else f", now {filled['with']:.4g}"
    codes = "".join(f", counting {value:g}" for value in filled.get("fill_values", ()))
    sites = "".join(f"; {count:,} in {site}" for site, count in filled.get("by_domain", {}).items())
    return f"{name} ({filled['source']:,} + {filled['target']:,}{codes}{fill}{sites})"


def column_lines(columns: dict[str, Any]) -> list[tuple[str, str]]:
    """The result of `describe_columns` as pairs of a title and a line, for the summary and the report."""
    parts = {
        "columns used": columns["used"],
        "encoded": [f"{name} ({how})" for name, how in columns["encoded"].items()],
        "filled": [_gaps(name, filled) for name, filled in columns["filled"].items()],
        "left out": [f"{name} ({why})" for name, why in columns["left_out"].items()],
    }
    leads = {"filled": "gaps in the source + the target: "} if columns["filled"] else {}
    lines = [(title, leads.get(title, "") + listing(names, 40)) for title, names in parts.items()]
    return lines + [("scaled", "the columns of numbers, as their units differ")] * columns["scaled"]


def leak_caveat(columns: dict[str, Any] | None) -> str:
    """What must follow any accuracy, if a column may leak the label. `columns` is from `describe_columns`."""
    if not (suspects := (columns or {}).get("suspects")):
        return ""
    return f" Not earned if the label leaks through {listing(map(repr, suspects))}."
