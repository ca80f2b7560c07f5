"""Copy input that only this process can read into scratch, where a cluster's workers can."""

import numpy as np
from scipy import sparse

from argda_scale.blocks.readers import Block, Reader
from argda_scale.blocks.store import Store
from argda_scale.blocks.tables import Table


class _SparseCopy(Reader):
    """A CSR matrix as its row offsets, and the columns and values of each block of `chunk_rows` rows."""

    portable = True

    def __init__(self, store: Store, reader: Reader, step: int) -> None:
        self.shape, self.dtype, self.nnz = reader.shape, reader.dtype, reader.nnz
        self.chunk_rows, self.shelf = step, store.shelf("input")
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


def reachable(store: Store, reader: Reader, step: int) -> Reader:
    """The reader itself if every task can read it, or else a copy in scratch."""
    if reader.portable or not store.plan.cluster:
        return reader
    copy: Reader
    if reader.nnz is not None:
        copy = _SparseCopy(store, reader, step)
    else:
        copy = table = store.table("input", reader.shape, np.dtype(reader.dtype.name), step)
        for first, block in reader.blocks(step=step):
            table.write(first, block)
    copy.name = reader.name
    return copy
