"""Copy input that only this process can read into scratch, where a cluster's workers can."""

import numpy as np
from scipy import sparse

from argda_scale.blocks.sources import Block, Source
from argda_scale.blocks.tables import Table
from argda_scale.blocks.workspace import Workspace


class _SparseCopy(Source):
    """A CSR matrix as its row offsets, and the columns and values of each block of `chunk_rows` rows."""

    portable = True

    def __init__(self, work: Workspace, source: Source) -> None:
        self.shape, self.dtype, self.nnz = source.shape, source.dtype, source.nnz
        self.chunk_rows, self.shelf = work.layout.step, work.shelf("input")
        self.pieces: list[list[Table]] = [
            [self.shelf.put(array) for array in (block.data, block.indices, block.indptr)]
            for _, block in source.blocks(step=self.chunk_rows)
        ]

    def read(self, start: int, stop: int) -> Block:
        blocks = [sparse.csr_array((0, self.shape[1]), dtype=self.dtype)]
        first = start // self.chunk_rows
        for piece in self.pieces[first : -(-stop // self.chunk_rows)]:
            values, columns, offsets = (table.read(0, len(table)) for table in piece)
            blocks.append(sparse.csr_array((values, columns, offsets), (len(offsets) - 1, self.shape[1])))
        skipped = first * self.chunk_rows
        return sparse.vstack(blocks, format="csr")[start - skipped : stop - skipped]


def reachable(work: Workspace, source: Source) -> Source:
    """The source itself if every task can read it, or else a copy in scratch."""
    if source.portable or not work.plan.cluster:
        return source
    copy: Source
    if source.nnz is not None:
        copy = _SparseCopy(work, source)
    else:
        copy = table = work.table("input", source.shape, np.dtype(source.dtype.name), work.layout.step)
        for first, block in source.blocks(step=work.layout.step):
            table.write(first, block)
    copy.name = source.name
    return copy
