"""The nearest among a model's rows: by NumPy for a few queries, and by the compiled search for more.

Both measure the same candidates with the same rounding, so a query's links do not depend on its batch.
"""

from functools import cached_property
from itertools import count
from typing import Any

import numpy as np

from argda_scale.io.readers import cut
from argda_scale.neighbors.links import link_rows, unfilled

FEW_QUERIES = 8  # with more, laying the rows out for the kernel repays itself
_TRANSPOSE_AFTER = 64  # queries. By then a copy by coordinate, which is read faster, has repaid itself
PROBES = 12  # inverted lists that a query visits, if the rows are in lists
_LANES = 512  # rows are dealt into this many lanes, and each lane's least bound caps the search
_MEASURED_VALUES = 2**17  # at a time: if the rows tie, all of them survive
_ROUNDING, _UNDERFLOW = 1.2e-7, 1e-35


class Finder:
    """The exact search of rows that are searched again and again."""

    def __init__(self, rows: np.ndarray) -> None:
        self.rows = np.ascontiguousarray(rows, np.float32)
        self._slack = _ROUNDING * (rows.shape[1] + 8)  # covers the rounding of a dot product
        self._columns, self._asked = self.rows.T, count()

    def __reduce__(self) -> tuple[Any, ...]:
        return Finder, (self.rows,)

    def __call__(self, queries: np.ndarray, k: int, own: np.ndarray | None = None) -> np.ndarray:
        """Each query's links to its `k` nearest rows, or to all, leaving out row `own[query]`."""
        queries, k = np.ascontiguousarray(queries, np.float32), min(k, len(self.rows) - (own is not None))
        if len(queries) > FEW_QUERIES or own is not None:
            from argda_scale.neighbors.scan import scan_all  # late: numba takes a second to load

            return scan_all(queries, self.rows, k, own)
        links = unfilled(len(queries), k)
        for query, best in zip(queries, links, strict=True):
            best[:] = _measured(self.rows, self.survivors(query, k), query, k)
        return links

    @cached_property
    def _lengths(self) -> np.ndarray:
        """Squared, and shrunk by the slack."""
        return np.einsum("ij,ij->i", self.rows, self.rows) * np.float32(1 - self._slack)

    def survivors(self, query: np.ndarray, k: int) -> np.ndarray:
        """The rows that may be among the `k` nearest."""
        if next(self._asked) == _TRANSPOSE_AFTER:
            self._columns = np.ascontiguousarray(self._columns)
        floors = (-2 * query) @ self._columns
        floors += self._lengths
        whole = len(floors) - len(floors) % _LANES
        least = floors[:whole].reshape(-1, _LANES).min(axis=0) if whole and k <= _LANES else floors
        cap = float(np.partition(least, k - 1)[k - 1])
        # k rows are within the cap. It and the query's length bound their lengths, and so their rounding.
        return np.flatnonzero(floors <= cap + 16 * self._slack * (abs(cap) + float(query @ query)) + _UNDERFLOW)


class ListFinder:
    """The search of the inverted lists whose means are nearest. `ivf.partition` gives the rows' `lists`."""

    def __init__(self, rows: np.ndarray, lists: np.ndarray) -> None:
        if lists.shape != (len(rows),):
            raise ValueError("its inverted lists do not match its rows")
        self._order = np.argsort(lists, kind="stable").astype(np.int32)
        self._rows = np.ascontiguousarray(rows[self._order], np.float32)
        self._bounds = np.append(np.unique(lists[self._order], return_index=True)[1], len(rows))
        sums = np.add.reduceat(self._rows, self._bounds[:-1], dtype=np.float64)
        self._means = Finder(sums / np.diff(self._bounds)[:, None])

    def __call__(self, queries: np.ndarray, k: int) -> np.ndarray:
        queries, k = np.ascontiguousarray(queries, np.float32), min(k, len(self._rows))
        probes = link_rows(self._means(queries, max(PROBES, k)))  # no list is empty, so these hold k rows
        if len(queries) > FEW_QUERIES:
            from argda_scale.neighbors.scan import scan_probed  # late: numba takes a second to load

            links = scan_probed(queries, self._rows, self._bounds, probes, k)
        else:
            links = unfilled(len(queries), k)
            for query, lists, best in zip(queries, probes, links, strict=True):
                near = np.concatenate([np.arange(self._bounds[at], self._bounds[at + 1]) for at in lists])
                best[:] = _measured(self._rows, near[Finder(self._rows[near]).survivors(query, k)], query, k)
        link_rows(links)[...] = self._order[link_rows(links)]
        return links


def finder(rows: np.ndarray, lists: np.ndarray | None) -> Finder | ListFinder:
    return Finder(rows) if lists is None else ListFinder(rows, lists)


def _measured(rows: np.ndarray, near: np.ndarray, query: np.ndarray, k: int) -> np.ndarray:
    """The links to the `k` nearest of the rows `near`."""
    parts = cut(0, len(near), max(1, _MEASURED_VALUES // len(query)))
    squares = np.concatenate([_squares(rows[near[start:stop]] - query) for start, stop in parts])
    return np.sort(squares.view(np.int32).astype(np.int64) << 32 | near)[:k]


def _squares(gaps: np.ndarray) -> np.ndarray:
    """Each row's squared length, rounded as the kernel does: eight fused sums, added by halves, and then the rest."""
    whole = gaps.shape[1] - gaps.shape[1] % 8
    exact, sums = np.square(gaps.T[:whole], dtype=np.float64, order="C"), np.zeros((8, len(gaps)), np.float32)
    for eight in exact.reshape(-1, 8, len(gaps)):
        sums = (eight + sums).astype(np.float32)
    for half in (4, 2, 1):
        sums = sums[:half] + sums[half:]
    total = sums[0]
    for column in gaps.T[whole:]:
        total += column * column
    return total
