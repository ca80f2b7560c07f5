"""Sparse matrices that are not stored by rows, copied as CSR in memory that does not grow with their values."""

import os
from collections.abc import Iterable, Iterator

import numpy as np

from argda_scale.io import sparse
from argda_scale.io.adapters import StoredCsr, sparse_offsets
from argda_scale.io.readers import STEP_VALUES, Block, Reader, cut
from argda_scale.io.staging import Staging

Entries = tuple[np.ndarray, np.ndarray, np.ndarray]  # rows, columns and values
_STRIPS = 2**20  # entries are counted by row, or with more rows than this by strips of rows


def csc_by_rows(columns: StoredCsr, name: str, staging: Staging) -> Reader:
    """`columns` is the CSC matrix, read as its own transpose."""

    def entries() -> Iterator[Entries]:
        ends = np.concatenate([[0], *(each[1:] for each in sparse_offsets(columns.indptr, len(columns)))])
        for start, stop in cut(0, int(ends[-1]), step):
            staging.report(name, start, int(ends[-1]))
            numbers = np.repeat(np.arange(len(columns)), np.diff(ends.clip(start, stop)))
            yield columns.indices.read(start, stop), numbers, columns.data.read(start, stop)

    columns.name, step = name, STEP_VALUES + -STEP_VALUES % columns.indices.chunk_rows
    size = (
        columns.decode_bytes + 96 * min(step, columns.nnz or 0) + 24 * (len(columns) + min(columns.shape[1], _STRIPS))
    )
    staging.require(size, f"Reordering the CSC matrix of {name} by rows", "save it as CSR")
    columns.gaps()
    return by_rows(entries(), columns.shape[::-1], columns.dtype, staging)


def by_rows(batches: Iterable[Entries], shape: tuple[int, ...], dtype: np.dtype, staging: Staging) -> Reader:
    """Entries in any order. Their count in each row cuts the rows into bands, which are small enough to sort."""
    entry = np.dtype([("row", "i4"), ("column", "i4"), ("value", dtype.newbyteorder("="))])
    height = 1 + shape[0] // _STRIPS
    counts = np.zeros(-(-shape[0] // height), np.int64)
    with staging.create() as unsorted:
        for batch in batches:
            np.add.at(counts, batch[0] // height, 1)
            staging.write(unsorted, np.rec.fromarrays(list(batch), entry).view(np.uint8, np.ndarray))
    offsets = np.append(0, np.cumsum(counts))
    bands = offsets[:-1] // STEP_VALUES
    edges = np.append(np.flatnonzero(np.diff(bands, prepend=-1)), len(counts))
    bands = bands.astype(np.min_scalar_type(bands.max(initial=0)))  # small integers sort in linear time
    cursors = dict(zip(bands[edges[:-1]].tolist(), offsets[edges[:-1]].tolist(), strict=True))
    with staging.create() as dealt:
        for start, stop in cut(0, int(offsets[-1]), STEP_VALUES):
            entries = np.fromfile(unsorted.name, entry, stop - start, offset=start * entry.itemsize)
            order = np.argsort(of_entry := bands[entries["row"] // height], kind="stable")
            present, firsts = np.unique(of_entry[order], return_index=True)
            for band, piece in zip(present.tolist(), np.split(entries[order], firsts[1:]), strict=True):
                dealt.seek(cursors[band] * entry.itemsize)
                staging.write(dealt, piece.view(np.uint8))
                cursors[band] += len(piece)
    os.remove(unsorted.name)

    def sorted_bands() -> Iterator[Block]:
        for first, last in zip(edges[:-1].tolist(), edges[1:].tolist(), strict=True):
            start, stop = offsets[[first, last]].tolist()
            first, last = first * height, min(last * height, shape[0])
            band = np.fromfile(dealt.name, entry, stop - start, offset=start * entry.itemsize)
            yield sparse.csr_array((band["value"], (band["row"] - first, band["column"])), (last - first, shape[1]))

    copy = staging.csr(sorted_bands())
    os.remove(dealt.name)
    return copy
