"""Zarr arrays and groups, of format 2 or 3, in a folder or a zip file."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from argda_scale.basics.settings import MAX_CLASSES
from argda_scale.blocks.adapters import ZarrReader
from argda_scale.blocks.readers import Block, Reader
from argda_scale.blocks.stores import open_store
from argda_scale.blocks.unwritten import Ranges, zarr_gaps
from argda_scale.files.annotated import Annotated, is_annotated
from argda_scale.files.base import reading
from argda_scale.files.containers import Array, Container, kind_of, sliced_vector, warn_of_unwritten
from argda_scale.files.hints import Hints
from argda_scale.files.staging import Staging

_BY_CHANCE = 1e-3  # a stretch of the fill value that is at least this likely is no sign of a loss


class _StoreRows(ZarrReader):
    def read(self, start: int, stop: int) -> Block:
        with reading(self.name):  # a damaged chunk shows only now, during the fit
            return super().read(start, stop)


class ZarrArray(Array):
    def __init__(self, array: zarr.Array, where: str, staging: Staging) -> None:
        self.array, self.where, self.staging = array, where, staging
        self.shape, self.kind = array.shape, kind_of(np.dtype(array.dtype))

    def matrix(self, transposed: bool) -> Reader:
        return _StoreRows(self.array, transposed)

    def vector(self) -> Iterator[np.ndarray]:
        if gaps := zarr_gaps(self.array, int(np.argmax(self.shape))):
            warn_of_unwritten(self.array, self.where, self._unlikely(gaps), self.array.fill_value)
        return sliced_vector(self.array, self.where, self.staging)

    def _unlikely(self, gaps: Ranges) -> Ranges:
        """The gaps that the stored values do not explain. Zarr writes no chunk of labels that are all class 0."""
        fill, length = np.asarray(self.array.fill_value).item(), max(self.shape)
        counts: Counter[Any] = Counter()
        runs: Counter[Any] = Counter()
        beside: dict[int, Any] = {}  # the values next to the gaps, by row
        last, first = None, 0
        neighbours = np.array([row for start, stop in gaps for row in (start - 1, stop)])
        for block in sliced_vector(self.array, self.where, self.staging):
            counts.update(block.tolist())
            runs.update(block[np.append(block[0] != last, block[1:] != block[:-1])].tolist())
            if len(counts) > MAX_CLASSES:  # ids
                return gaps
            near = neighbours[(first <= neighbours) & (neighbours < first + len(block))]
            beside.update(zip(near.tolist(), block[near - first].tolist(), strict=True))
            last, first = block[-1], first + len(block)
        missing = sum(stop - start for start, stop in gaps)
        stored = length - missing
        if not stored or fill != fill:
            return gaps
        counts[fill] -= missing
        # The labels are in groups if they change far less often than they would if shuffled.
        shuffled = stored * (1 - sum((count / stored) ** 2 for count in counts.values()))
        changes = runs.total() - 1 - len(gaps)
        grouped = changes <= shuffled / 4 or (runs.total() == len(runs) and 2 * len(runs) <= length)
        sides = [(beside.get(start - 1), beside.get(stop)) for start, stop in gaps]
        cuts_a_group = any(before == after != fill for before, after in sides)
        if grouped and not cuts_a_group and any(count >= runs[fill] for value, count in runs.items() if value != fill):
            return []
        return [
            (start, stop)
            for (start, stop), side in zip(gaps, sides, strict=True)
            if not (grouped and fill in side) and (counts[fill] / stored) ** (stop - start) < _BY_CHANCE
        ]


def open_file(path: str, hints: Hints, staging: Staging) -> Container:
    def wrap(node: zarr.Array | zarr.Group) -> Array | None:
        where = str(Path(path, node.path.removeprefix(top).lstrip("/")))
        return ZarrArray(node, where, staging) if isinstance(node, zarr.Array) else None

    store, top = open_store(Path(path))
    with zarr.config.set({"array.rectilinear_chunks": True}):  # which Zarr 3.2 and later read if asked
        root = zarr.open(store, path=top, mode="r")
        if isinstance(root, zarr.Group) and is_annotated(root):
            return Annotated(path, root, wrap, hints, staging, store.close)
        members = [("X", root)] if isinstance(root, zarr.Array) else sorted(root.members(max_depth=None))
    return Container(path, {name: array for name, member in members if (array := wrap(member))}, store.close)
