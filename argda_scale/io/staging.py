"""Raw copies of files that can be read only in sequence or by column, made once so that any row range can be read."""

import bz2
import gzip
import lzma
import os
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from argda_scale.execution.machine import is_in_ram, require_memory
from argda_scale.io import sparse, urls
from argda_scale.io.adapters import StoredCsr, sparse_offsets
from argda_scale.io.readers import STEP_VALUES, Block, MappedReader, MemoryReader, Reader, cut

Progress = Callable[[str, int | None, int, int], None]
Entries = tuple[np.ndarray, np.ndarray, np.ndarray]  # rows, columns and values
_STRIPS = 2**20  # entries are counted by row, or with more rows than this by strips of rows
UNPACKERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


@dataclass(frozen=True)
class RawVector:
    """A one-dimensional array in a file, from a byte offset."""

    path: str
    dtype: np.dtype
    offset: int = 0

    def read(self, start: int, stop: int) -> np.ndarray:
        with urls.expected(self.path):
            return np.fromfile(self.path, self.dtype, stop - start, offset=self.offset + start * self.dtype.itemsize)


class Staging:
    """A folder for the copies, and the budget that reading must keep to."""

    def __init__(self, folder: Path, budget: int | None = None, progress: Progress | None = None) -> None:
        self.folder, self.budget, self._progress = folder.resolve(), budget, progress
        self.in_ram = is_in_ram(folder)
        self.peak = 0  # the most that any whole-file load was predicted to need
        self.in_use: set[str] = set()  # the files that this run made, or took over from a stopped one
        self._fetched: dict[tuple[str, str], str] = {}

    @property
    def size(self) -> int:
        """Bytes that the copies take."""
        return sum(entry.stat().st_size for entry in os.scandir(self.folder))

    def report(self, path: str, done: int, total: int) -> None:
        if self._progress:
            self._progress(f"reading {Path(path).name}", None, done, total)

    def require(self, size: int, what: str, remedy: str) -> None:
        """Refuse, before it is loaded, something that takes `size` bytes if the budget has no room."""
        self.peak = max(self.peak, require_memory(size, self.budget, what, remedy))

    def create(self) -> BinaryIO:
        """A new file, open for writing."""
        return open(self._new_path(), "wb")

    def _new_path(self) -> str:
        self.in_use.add(path := str(self.folder / f"{uuid.uuid4().hex}.raw"))
        return path

    def local(self, path: str) -> str:
        """A path that any library can open: the file's own, or that of a copy of a URL's, which is fetched once."""
        if not urls.is_url(path):
            return path
        if (key := urls.identity(path)) not in self._fetched:
            self.report(path, 0, 1)
            self._require_ram(urls.size(path))
            urls.copy_file(path, copy := self._new_path())
            self._fetched[key] = copy
        return self._fetched[key]

    def seekable(self, path: str) -> str:
        """A path or URL that can be read in ranges: the file's own, or that of a copy if its server sends none."""
        if not urls.is_url(path):
            return path
        if (key := urls.identity(path)) not in self._fetched:
            if urls.fetch_unless_ranged(path, copy := self._new_path()):
                self._fetched[key] = copy
                self._require_ram()
            else:
                urls.remove(copy)
        return self._fetched.get(key, path)

    @contextmanager
    def unpacked(self, path: str) -> Iterator[tuple[Any, Callable[[], None]]]:
        """A text file's bytes, and a function that reports how far they have been read."""
        unpack = UNPACKERS.get(Path(path).suffix.lower(), lambda file: file)
        with open(local := self.local(path), "rb") as raw, unpack(raw) as stream:
            yield stream, lambda: self.report(path, raw.tell(), os.path.getsize(local))

    def _require_ram(self, more: int = 0) -> None:
        if self.in_ram:
            self.require(self.size + more, f"Copying the input to {self.folder}, which is in RAM,", "use --work-dir")

    def write(self, file: BinaryIO, content: Any) -> None:
        file.write(np.ascontiguousarray(content).data if isinstance(content, np.ndarray) else content)
        self._require_ram()

    def write_texts(self, file: BinaryIO, columns: dict[str, pa.Array]) -> None:
        """Add rows to a file that `read_texts` reads."""
        batch = pa.RecordBatch.from_pydict(columns)
        if not file.tell():
            self.write(file, batch.schema.serialize())
        self.write(file, batch.serialize())

    def dense(self, blocks: Iterable[np.ndarray], transposed: bool = False) -> Reader:
        """Copy row blocks of one width and type. With `transposed`, their columns are the samples."""
        rows, block = 0, np.empty((0, 0))
        with self.create() as file:
            for block in blocks:
                self.write(file, block)
                rows += len(block)
        return mapped(file.name, block.dtype, (rows, block.shape[1]), transposed=transposed)

    def csr(self, blocks: Iterable[Block]) -> StoredCsr:
        """Copy CSR row blocks of one type. The result is as wide as the widest."""
        rows = width = stored = 0
        dtype = np.dtype(np.float64)
        with self.create() as data, self.create() as indices, self.create() as indptr:
            self.write(indptr, np.zeros(1, np.int64))
            for block in blocks:
                self.write(data, block.data)
                self.write(indices, block.indices.astype(np.int32, copy=False))
                self.write(indptr, block.indptr[1:].astype(np.int64) + stored)
                rows, width, stored = rows + block.shape[0], max(width, block.shape[1]), stored + block.nnz
                dtype = block.dtype
        positions = RawVector(indices.name, np.dtype(np.int32)), RawVector(indptr.name, np.dtype(np.int64))
        return StoredCsr(RawVector(data.name, dtype), *positions, (rows, width))

    def unload(self, matrix: Block) -> Reader:
        """Copy a matrix that had to be loaded whole, so that the fit need not hold it."""
        is_sparse = sparse.issparse(matrix)
        blocks = MemoryReader(sparse.csr_array(matrix) if is_sparse else matrix).blocks()
        return (self.csr if is_sparse else self.dense)(block for _, block in blocks)


def read_texts(path: str, column: str) -> Iterator[pa.Array]:
    with pa.OSFile(path) as file:
        yield from (batch.column(column) for batch in (pa.ipc.open_stream(file) if file.size() else ()))


def mapped(path: str, dtype: np.dtype, shape: tuple[int, ...], offset: int = 0, transposed: bool = False) -> Reader:
    """The row-major matrix that a file holds from `offset`, or its transpose."""
    if 0 in shape:  # which cannot be mapped
        return MemoryReader(np.empty(shape[::-1] if transposed else shape, dtype))
    matrix: Any = np.memmap(path, dtype, "r", offset, shape)
    return MappedReader(matrix.T if transposed else matrix)


def csc_by_rows(columns: StoredCsr, name: str, staging: Staging) -> Reader:
    """Copy a CSC matrix to CSR on disk. `columns` reads the matrix as its own transpose."""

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
    """Sort entries in any order into CSR on disk, in bands of rows that each hold few enough entries for RAM."""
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
