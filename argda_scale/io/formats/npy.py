"""NumPy's .npy and .npz files, and SciPy's sparse .npz."""

import math
import os
import struct
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy_format

from argda_scale.io import sparse
from argda_scale.io.adapters import CSR_PARTS, StoredCsr
from argda_scale.io.formats.base import VECTOR_STEP
from argda_scale.io.formats.containers import Array, Container, kind_of
from argda_scale.io.hints import Hints
from argda_scale.io.readers import Reader
from argda_scale.io.staging import RawVector, Staging, mapped

_COPY_BYTES = 2**22


class NpyArray(Array):
    """An .npy file, or a member of an .npz. It is read in place unless it is compressed."""

    def __init__(self, path: str, staging: Staging, stream: IO[bytes], member: zipfile.ZipInfo | None) -> None:
        self.path, self.staging, self.member = path, staging, member
        old = npy_format.read_magic(stream) == (1, 0)
        read_header = npy_format.read_array_header_1_0 if old else npy_format.read_array_header_2_0
        self.shape, self.column_major, self.dtype = read_header(stream)
        self.header_bytes = stream.tell()
        # Objects are stored as a pickle, and opening one runs whatever code it holds.
        self.kind = "pickled objects, which .astype(str) avoids" if self.dtype.hasobject else kind_of(self.dtype)
        self.nbytes = math.prod(self.shape) * self.dtype.itemsize

    def raw(self) -> RawVector:
        """Where the values lie uncompressed."""
        path, offset = self.staging.local(self.path), self.header_bytes
        if self.member and self.member.compress_type == zipfile.ZIP_STORED:
            with open(path, "rb") as file:
                file.seek(self.member.header_offset)
                offset += self.member.header_offset + 30 + sum(struct.unpack("<26xHH", file.read(30)))
        elif self.member:
            with zipfile.ZipFile(path) as archive, archive.open(self.member) as stream, self.staging.create() as copy:
                while piece := stream.read(_COPY_BYTES):
                    self.staging.write(copy, piece)
                    self.staging.report(self.path, copy.tell(), self.member.file_size)
            path = copy.name
        if os.path.getsize(path) < offset + self.nbytes:
            raise EOFError("it is cut short")
        return RawVector(os.path.abspath(path), self.dtype, offset)

    def matrix(self, transposed: bool) -> Reader:
        raw, stored = self.raw(), self.shape[::-1] if self.column_major else self.shape
        return mapped(raw.path, self.dtype, stored, raw.offset, transposed != self.column_major)

    def vector(self) -> Iterator[np.ndarray]:
        raw, size = self.raw(), math.prod(self.shape)
        step = max(1, min(VECTOR_STEP, _COPY_BYTES // self.dtype.itemsize))
        for start in range(0, size, step):
            yield raw.read(start, min(start + step, size))


def _sparse(path: str, staging: Staging, parts: dict[str, NpyArray]) -> Array:
    """What `scipy.sparse.save_npz` wrote. It streams if it is compressed along the samples."""

    def rows(transposed: bool) -> Reader:
        if layout == ("csc" if transposed else "csr"):
            data, indices, indptr = (parts[name].raw() for name in CSR_PARTS)
            return StoredCsr(data, indices, indptr, shape[::-1] if transposed else shape)
        size = 3 * sum(part.nbytes for part in parts.values()) + 8 * sum(shape)
        staging.require(size, f"Loading {path} ({layout.upper()}) whole", "save it as CSR")
        matrix = sparse.load_npz(staging.local(path))
        return staging.unload(matrix.T if transposed else matrix)

    with np.load(staging.local(path)) as archive:
        shape, layout = tuple(archive["shape"].tolist()), archive["format"].astype(str).item()
    return Array(shape, kind_of(parts["data"].dtype), rows)


def open_file(path: str, hints: Hints, staging: Staging) -> Container:
    with open(local := staging.local(path), "rb") as stream:
        if stream.read(len(npy_format.MAGIC_PREFIX)) == npy_format.MAGIC_PREFIX:
            stream.seek(0)
            return Container(path, {"X": NpyArray(path, staging, stream, None)})
    arrays = {}
    with zipfile.ZipFile(local) as archive:
        for member in archive.infolist():
            if Path(member.filename).suffix == ".npy":
                with archive.open(member) as stream:
                    arrays[member.filename.removesuffix(".npy")] = NpyArray(path, staging, stream, member)
    if {"format", "shape", "data"} <= arrays.keys():
        return Container(path, {"X": _sparse(path, staging, arrays)})
    return Container(path, dict(arrays))
