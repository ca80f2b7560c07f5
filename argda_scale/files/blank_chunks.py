"""Tell a Zarr vector's lost chunks from those that were left out because they hold only the fill value."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from argda_scale.basics.settings import MAX_CLASSES
from argda_scale.blocks.unwritten import Ranges

_BY_CHANCE = 1e-3  # a stretch of the fill value that is at least this likely is no sign of a loss
_ON_AN_EDGE = 0.1  # nor is a change of label at a chunk's edge that is more likely than this


@dataclass
class _Pattern:
    """How the values lie, as they read."""

    counts: Counter[Any] = field(default_factory=Counter)
    runs: Counter[Any] = field(default_factory=Counter)
    beside: dict[int, Any] = field(default_factory=dict)  # the values next to the gaps, by row
    changes_on_edges: int = 0
    blank_rows: int = 0  # in chunks of nothing but the fill value


def _pattern(blocks: Iterable[np.ndarray], gaps: Ranges, edges: np.ndarray, fill: Any) -> _Pattern | None:
    """None for ids."""
    seen, last, first = _Pattern(), None, 0
    neighbours = np.array([row for start, stop in gaps for row in (start - 1, stop)])
    blank = np.ones(len(edges) - 1, bool)
    for block in blocks:
        starts = np.append(block[0] != last, block[1:] != block[:-1])
        seen.counts.update(block.tolist())
        seen.runs.update(block[starts].tolist())
        if len(seen.counts) > MAX_CLASSES:
            return None
        near, inner = (rows[(first <= rows) & (rows < first + len(block))] for rows in (neighbours, edges[1:]))
        seen.beside.update(zip(near.tolist(), block[near - first].tolist(), strict=True))
        seen.changes_on_edges += int(starts[inner - first].sum())
        blank[np.searchsorted(edges, first + np.flatnonzero(block != fill), "right") - 1] = False
        last, first = block[-1], first + len(block)
    seen.blank_rows = int(np.diff(edges)[blank].sum())
    return seen


def unexplained(blocks: Iterable[np.ndarray], gaps: Ranges, edges: np.ndarray, fill: Any) -> Ranges:
    """The gaps that the stored values do not explain. `edges` are the chunks' first rows, and then the length."""
    length, missing = int(edges[-1]), sum(stop - start for start, stop in gaps)
    stored = length - missing
    if not stored or fill != fill or (seen := _pattern(blocks, gaps, edges, fill)) is None:
        return gaps
    if seen.blank_rows > missing:  # this store's writer leaves out no chunk
        return gaps
    runs, counts = seen.runs, seen.counts - Counter({fill: missing})
    # The labels are in groups if they change far less often than they would if shuffled.
    shuffled = stored * (1 - sum((count / stored) ** 2 for count in counts.values()))
    grouped = runs.total() - 1 - len(gaps) <= shuffled / 4 or (runs.total() == len(runs) and 2 * len(runs) <= length)
    sides = {(start, stop): (seen.beside.get(start - 1), seen.beside.get(stop)) for start, stop in gaps}
    if grouped and (abrupt := _abrupt(seen, sides, edges, fill)):
        return abrupt
    cuts_a_group = any(before == after != fill for before, after in sides.values())
    if grouped and not cuts_a_group and any(count >= runs[fill] for value, count in runs.items() if value != fill):
        return []
    return [
        (start, stop)
        for (start, stop), side in sides.items()
        if not (grouped and fill in side) and (counts[fill] / stored) ** (stop - start) < _BY_CHANCE
    ]


def _abrupt(seen: _Pattern, sides: dict[tuple[int, int], tuple[Any, Any]], edges: np.ndarray, fill: Any) -> Ranges:
    """Among groups of labels, the gaps at whose very edge another class begins or ends.

    A real group seldom ends just where a chunk does, unless the others do too or all classes are of one size.
    """
    ends = {gap: sum(value not in (None, fill) for value in side) for gap, side in sides.items()}
    at_gaps = sum(ends.values())
    chunks, sizes = np.diff(edges), seen.counts.values()
    # Of the other groups' ends, with the vector's own.
    others, on_edges = seen.runs.total() - at_gaps, seen.changes_on_edges - at_gaps + (chunks[-1] == chunks[0])
    by_design = 2 * on_edges > others or max(sizes) - min(sizes) <= 1
    chance = 2 * seen.runs[fill] / chunks.max()
    return [] if by_design or chance > _ON_AN_EDGE else [gap for gap, count in ends.items() if count]
