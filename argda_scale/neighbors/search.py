"""Choose the back end of a neighbour search, build its index, and say what it costs."""

from dataclasses import dataclass

from argda_scale.execution.executors import Runner
from argda_scale.execution.plan import MB
from argda_scale.execution.samples import Draws
from argda_scale.io.readers import Reader, Span
from argda_scale.neighbors.descent import DescentIndex
from argda_scale.neighbors.index import Index
from argda_scale.neighbors.ivf import (
    EXACT_ROWS,
    MAX_PROBES,
    TASK_PROBES,
    TASK_QUERIES,
    Arrangement,
    IvfIndex,
    arrange,
    list_sizes,
)
from argda_scale.settings import SearchSettings

# Among the source and among all rows. Thousands of classes leave no few dimensions for lists to follow, and the
# goal can then cost nearly an exact search.
_MANY_CLASS_PROBES = 40, 16
DESCENT_BYTES = 800 * MB  # importing and compiling pynndescent, and its update buffer


def backend(settings: SearchSettings, n: int) -> str:
    return settings.neighbors if settings.neighbors != "auto" else "exact" if n <= EXACT_ROWS else "cells"


@dataclass
class Searcher:
    """Builds the indices of one fit."""

    runner: Runner
    sides: list[Span]  # an arrangement keeps each row within its side
    settings: SearchSettings
    many_classes: bool = False
    arrangement: Arrangement | None = None  # the inverted lists that later indices keep

    def index(self, draws: Draws, rows: Reader, keep: bool = False) -> Index:
        """With `keep`, the rows stay in the lists of the first index that was built so."""
        if (kind := backend(self.settings, len(rows))) != "cells":
            return (Index if kind == "exact" else DescentIndex)(self.runner, draws, rows)
        arrangement = (keep and self.arrangement) or arrange(self.runner, draws, rows, self.sides)
        self.arrangement, fixed = arrangement if keep else self.arrangement, self.settings.n_probes
        most = _MANY_CLASS_PROBES if self.many_classes else (MAX_PROBES, MAX_PROBES)
        return IvfIndex(self.runner, draws, rows, arrangement, (fixed, fixed) if fixed else most, bool(fixed))


def search_bytes(settings: SearchSettings, n: int, dims: int, k: int, threads: int) -> int:
    """An index with its rows, and the more of arranging it and of a search with its links."""
    held, kind = n * (4 * dims + 12), backend(settings, n)
    if kind != "cells":
        return held + 16 * n * k + (kind == "nndescent") * n * (8 * dims + 90 * max(30, k + 1))
    list_rows, seen = list_sizes(n, dims)
    task = min(12 * TASK_PROBES, 12 * n * MAX_PROBES) + 8 * min(n * k, TASK_QUERIES * k, TASK_PROBES)
    return max(n // list_rows * (seen * (8 * dims + 60) + 36 * dims), held + 8 * n * k + threads * task)


def search_seconds(settings: SearchSettings, n: int, dims: int) -> float:
    """For all `n` rows as queries."""
    compared = 0.7 * n if backend(settings, n) == "exact" else 20 * list_sizes(n, dims)[0]
    return 4.6e-11 * n * compared * dims
