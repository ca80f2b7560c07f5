"""Copy input that only this process can read into scratch, where a cluster's workers can."""

import numpy as np
from scipy import sparse

from argda_scale.blocks.readers import Block, Reader
from argda_scale.blocks.tables import Table
from argda_scale.blocks.workspace import Workspace


class _SparseCopy(Reader):
    """A CSR matrix as its row offsets, and the columns and values of each block of `chunk_rows` rows."""

    portable = True

    def __init__(self, work: Workspace, reader: Reader) -> None:
        self.shape, self.dtype, self.nnz = reader.shape, reader.dtype, reader.nnz
        self.chunk_rows, self.shelf = work.layout.step, work.shelf("input")
        self.pieces: list[list[Table]] = [
            [self.shelf.put(array) for array in (block.data, block.indices, block.indptr)]
            for _, block in reader.blocks(step=self.chunk_rows)
        ]

    def read(self, start: int, stop: int) -> Block:
        blocks = [sparse.csr_array((0, self.shape[1]), dtype=self.dtype)]
        first = start // self.chunk_rows
        for piece in self.pieces[first : -(-stop // self.chunk_rows)]:
            values, columns, offsets = (table.read(0, len(table)) for table in piece)
            blocks.append(sparse.csr_array((values, columns, offsets), (len(offsets) - 1, self.shape[1])))
        skipped = first * self.chunk_rows
        return sparse.vstack(blocks, format="csr")[start - skipped : stop - skipped]


def reachable(work: Workspace, reader: Reader) -> Reader:
    """The reader itself if every task can read it, or else a copy in scratch."""
    if reader.portable or not work.plan.cluster:
        return reader
    copy: Reader
    if reader.nnz is not None:
        copy = _SparseCopy(work, reader)
    else:
        copy = table = work.table("input", reader.shape, np.dtype(reader.dtype.name), work.layout.step)
        for first, block in reader.blocks(step=work.layout.step):
            table.write(first, block)
    copy.name = reader.name
    return copy
