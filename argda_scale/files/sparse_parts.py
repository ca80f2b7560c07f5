"""Sparse matrices that a store keeps as three vectors, read by rows whichever way they are compressed."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from argda_scale.blocks.layout import cut
from argda_scale.blocks.readers import STEP_VALUES, Block, Reader
from argda_scale.files.base import reading
from argda_scale.files.staging import RawCsr, Staging

_WINDOW = 256  # rows over which the density is measured
_UNEVEN = 1.5  # how far above the mean density the memory plan's margins reach


def _offsets(indptr: Any, rows: int) -> Iterator[tuple[int, np.ndarray]]:
    """Yield (first row, the offsets of a stretch of rows and of its end)."""
    for start, stop in cut(0, rows, STEP_VALUES):
        offsets = indptr.read(start, stop + 1).astype(np.int64)
        if len(offsets) <= stop - start or (np.diff(offsets) < 0).any():
            raise ValueError("the offsets of its sparse matrix are damaged")
        yield start, offsets


class StoredCsr(RawCsr):
    """CSR, read in place from three vectors, each a `Reader` or a `RawVector`."""

    def __init__(self, data: Any, indices: Any, indptr: Any, shape: tuple[int, ...]) -> None:
        # Deeply sequenced cells tend to lie together, and a block of them is far larger than the mean.
        windows = (np.diff(offsets[::_WINDOW]).max(initial=0) for _, offsets in _offsets(indptr, shape[0]))
        self.densest = int(max(windows, default=0)) // _WINDOW + 1
        super().__init__(data, indices, indptr, shape)
        self.parts = [part for part in (data, indices, indptr) if isinstance(part, Reader)]
        self.portable = all(part.portable for part in self.parts)
        self.decode_bytes = sum(part.decode_bytes for part in self.parts)

    @property
    def row_values(self) -> int:
        return self.densest if self.densest > _UNEVEN * super().row_values else super().row_values

    def read(self, start: int, stop: int) -> Block:
        for part in self.parts:
            part.name = self.name
        with reading(self.name):
            return super().read(start, stop)

    def gaps(self) -> list[tuple[int, int]]:
        # A chunk of one value may well be the index 0.
        lost = [(start, stop - 1) for part in self.parts[:2] for start, stop in part.gaps() if stop - start > 1]
        if not lost:
            return []
        rows = sum(np.searchsorted(offsets[1:], lost, "right") for _, offsets in _offsets(self.indptr, len(self)))
        return sorted({(first, last + 1) for first, last in np.asarray(rows).tolist()})


def csc_by_rows(data: Reader, indices: Reader, indptr: Reader, shape: tuple[int, ...], staging: Staging) -> Reader:
    """Copy a CSC matrix as CSR, in memory that does not grow with its values.

    One pass counts each row's values, which cuts the rows into bands. The next deals the values into a stretch of a
    file for each band. Each band is then small enough to sort.
    """
    step = STEP_VALUES + -STEP_VALUES % indices.chunk_rows
    size = data.decode_bytes + indices.decode_bytes + 96 * min(step, len(data)) + 24 * sum(shape)
    staging.require(size, f"Reordering the CSC matrix of {data.name} by rows", "save it as CSR")
    column_ends = np.concatenate([np.empty(0, np.int64), *(each[1:] for _, each in _offsets(indptr, shape[1]))])
    spans = cut(0, int(column_ends.max(initial=0)), step)
    counts = np.zeros(shape[0], np.int64)
    for span in spans:
        np.add.at(counts, indices.read(*span), 1)
    offsets = np.append(0, np.cumsum(counts))
    bands = offsets[:-1] // STEP_VALUES
    edges = np.append(np.flatnonzero(np.diff(bands, prepend=-1)), shape[0])
    bands = bands.astype(np.min_scalar_type(bands.max(initial=0)))  # small integers sort in linear time
    entry = np.dtype([("row", "i4"), ("column", "i4"), ("value", data.dtype.newbyteorder("="))])
    cursors = dict(zip(bands[edges[:-1]].tolist(), offsets[edges[:-1]].tolist(), strict=True))
    with staging.create() as file:
        for start, stop in spans:
            staging.report(data.name, start, 2 * len(data))
            entries = np.empty(stop - start, entry)
            entries["row"], entries["value"] = indices.read(start, stop), data.read(start, stop)
            entries["column"] = np.repeat(np.arange(shape[1]), np.diff(column_ends.clip(start, stop), prepend=start))
            order = np.argsort(of_entry := bands[entries["row"]], kind="stable")
            entries, of_entry = entries[order], of_entry[order]
            firsts = np.append(0, np.flatnonzero(np.diff(of_entry)) + 1)
            for band, piece in zip(of_entry[firsts].tolist(), np.split(entries, firsts[1:]), strict=True):
                file.seek(cursors[band] * entry.itemsize)
                staging.write(file, piece.view(np.uint8))
                cursors[band] += len(piece)

    def sorted_bands() -> Iterator[Block]:
        for first, last in zip(edges[:-1].tolist(), edges[1:].tolist(), strict=True):
            start, stop = offsets[[first, last]].tolist()
            staging.report(data.name, len(data) + start, 2 * len(data))
            band = np.fromfile(file.name, entry, stop - start, offset=start * entry.itemsize)
            yield sparse.csr_array((band["value"], (band["row"] - first, band["column"])), (last - first, shape[1]))

    copy = staging.csr(sorted_bands())
    os.remove(file.name)
    return StoredCsr(copy.data, copy.indices, copy.indptr, shape)
