"""Files of plain matrices: .npy, .npz, safetensors and svmlight, and folders of .npy or safetensors shards."""

import io
import math
import os
import re
import struct
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy_format

from argda_scale.errors import InputError
from argda_scale.io import sparse, urls
from argda_scale.io.adapters import CSR_PARTS, StoredCsr
from argda_scale.io.formats.base import VECTOR_STEP, data_files, line_blocks, reading, widened
from argda_scale.io.formats.containers import Array, Container, kind_of
from argda_scale.io.hints import Hints
from argda_scale.io.readers import Block, Reader, Stacked, cut
from argda_scale.io.staging import RawVector, Staging, mapped
from argda_scale.messages import listing

_COPY_BYTES = 2**22
_SPARSE = ("format", "shape", "_is_array", "row", "col", "coords", "offsets", *CSR_PARTS)  # SciPy's own members
_SHARD_NUMBER = re.compile(r"\d+(?:-of-(\d+))?")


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
        """The values as raw bytes on disk: in the file itself, or in an unpacked copy."""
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
        for span in cut(0, size, max(1, min(VECTOR_STEP, _COPY_BYTES // self.dtype.itemsize))):
            yield raw.read(*span)


def _sparse(path: str, staging: Staging, parts: dict[str, NpyArray]) -> Array:
    """A matrix from `scipy.sparse.save_npz`. It is loaded whole, unless it is CSR with a row for each sample."""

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


def _open_safetensors(path: str) -> Any:
    try:
        import ml_dtypes  # noqa: F401  (it gives NumPy bfloat16)
        from safetensors import safe_open
    except ImportError:
        raise InputError("Reading safetensors needs an extra: pip install 'argda-scale[safetensors]'.") from None
    return safe_open(path, framework="numpy")


class _Safetensor(Reader):
    """A tensor of a safetensors file, which is mapped afresh for each read so that its pages do not stay resident."""

    portable = True

    def __init__(self, path: str, key: str, shape: tuple[int, ...], transposed: bool) -> None:
        self.path, self.key, self.transposed = os.path.abspath(path), key, transposed
        self.shape, self.dtype = shape[:: -1 if transposed else 1], self.read(0, 1).dtype
        self.decode_bytes = min(os.path.getsize(path), 4 * _COPY_BYTES * (shape[0] if transposed else 1))

    def read(self, start: int, stop: int) -> Block:
        if start == stop:
            return np.empty((0, *self.shape[1:]), self.dtype)
        with urls.expected(self.path), _open_safetensors(self.path) as file:
            tensor = file.get_slice(self.key)
            return tensor[:, start:stop].T if self.transposed else tensor[start:stop]


def _safetensors(path: str) -> dict[str, Array]:
    def array(key: str, shape: tuple[int, ...], dtype: str) -> Array:
        kind = f"{dtype} values" if re.match(r"F\d(_|$)|C", dtype) else "numbers"  # 8-bit floats, complex
        return Array(shape, kind, lambda transposed: _Safetensor(path, key, shape, transposed))

    with _open_safetensors(path) as file:
        tensors = {key: file.get_slice(key) for key in file.keys()}  # noqa: SIM118
        return {key: array(key, tuple(each.get_shape()), each.get_dtype()) for key, each in tensors.items()}


def _arrays(path: str, staging: Staging) -> dict[str, Array]:
    if Path(path).suffix.lower() == ".safetensors":
        return _safetensors(staging.local(path))
    with open(local := staging.local(path), "rb") as stream:
        if stream.read(len(npy_format.MAGIC_PREFIX)) == npy_format.MAGIC_PREFIX:
            stream.seek(0)
            return {"X": NpyArray(path, staging, stream, None)}
    arrays = {}
    with zipfile.ZipFile(local) as archive:
        for member in archive.infolist():
            if Path(member.filename).suffix == ".npy":
                with archive.open(member) as stream:
                    arrays[member.filename.removesuffix(".npy")] = NpyArray(path, staging, stream, member)
    if {"format", "shape", "data"} <= arrays.keys():
        return {"X": _sparse(path, staging, arrays)} | {name: arrays[name] for name in arrays if name not in _SPARSE}
    return dict(arrays)


def _sharded_arrays(path: str, staging: Staging) -> dict[str, Array]:
    """A folder's arrays. Files whose names differ only in a number hold consecutive rows of the same arrays."""
    series: dict[tuple[str, str], dict[str, Array]] = defaultdict(dict)
    for name in data_files(path, (".npy", ".safetensors")):
        with reading(file := urls.join(path, name)):
            for key, array in _arrays(file, staging).items():
                series[_SHARD_NUMBER.sub("#", name), key][name] = array
    # An array is named by its tensor, or by its files without their numbers.
    stems = {name: re.sub(r"[-_. ]*#", "", name[:-4]) for name, _ in series if name.lower().endswith(".npy")}
    short = [stems.get(name, "").strip("-_. ") or key for name, key in series]
    names = [own if short.count(own) == 1 else "/".join(both) for own, both in zip(short, series, strict=True)]
    return {name: _joined(path, shards) for name, shards in zip(names, series.values(), strict=True)}


def _joined(folder: str, shards: dict[str, Array]) -> Array:
    """One array of a series of shards, which must be complete and alike."""
    lengths = {name: math.prod(shard.shape[:1]) for name, shard in shards.items()}
    marks = [found[-1] for name in shards if (found := list(_SHARD_NUMBER.finditer(name)))]
    # The numbers count either the shards or their rows.
    skips = set(np.diff([int(mark[0].partition("-")[0]) for mark in marks]).tolist()).difference(lengths.values())
    if marks and (int(marks[0][1] or len(marks)) != len(marks) or max(skips, default=1) > 1):
        raise InputError(f"{folder} lacks a shard among {listing(shards)}; add it, or number the others without a gap.")
    filled = {name: shard for name, shard in shards.items() if 0 not in shard.shape} or shards
    first_name, first = next(iter(filled.items()))
    for name, shard in filled.items():
        if shard.shape[1:] != first.shape[1:] or shard.kind != first.kind:
            raise InputError(
                f"{folder}: {name} holds {shard.shape} {shard.kind}, and {first_name} {first.shape} {first.kind}; "
                "give every shard the same columns."
            )

    def opened(name: str) -> Reader:
        with reading(urls.join(folder, name)):
            return widened(filled[name].matrix(False))

    def rows(_: bool) -> Reader:
        stacked = Stacked(*map(opened, filled))
        stacked.decode_bytes *= 2  # a block that spans shards is also held in pieces
        return stacked

    shape = (sum(lengths[name] for name in filled), *first.shape[1:])
    array = Array(shape, first.kind, rows, lambda: chain.from_iterable(shard.vector() for shard in filled.values()))
    array.parts = list(lengths.items())
    return array


def open_tensors(path: str, hints: Hints, staging: Staging) -> Container:
    if not urls.is_dir(path):
        return Container(path, _arrays(path, staging))
    folder = Container(path, _sharded_arrays(path, staging))
    folder.orientation = "is a folder of shards, which hold rows"
    return folder


def _parse_svmlight(lines: list[bytes], first: int, path: str) -> tuple[Block, np.ndarray]:
    from sklearn.datasets import load_svmlight_file  # late: the other formats do without scikit-learn

    try:
        return load_svmlight_file(io.BytesIO(b"".join(lines)), zero_based=True)
    except (ValueError, OverflowError) as error:
        if len(lines) == 1:
            raise InputError(
                f"{path}, line {first}: {error}; write each line as 'label index:value ...', with rising indices."
            ) from error
        half = len(lines) // 2  # the parser does not say which line it refused
        _parse_svmlight(lines[:half], first, path)
        _parse_svmlight(lines[half:], first + half, path)
        raise


def open_svmlight(path: str, hints: Hints, staging: Staging) -> Container:
    """Index j is column j in every svmlight file, so that two files always line up."""

    def blocks() -> Iterator[Block]:
        for first, lines in line_blocks(path, staging):
            block, labels = _parse_svmlight(lines, first, path)
            staging.write(copy, labels)
            yield block

    with staging.create() as copy:
        X = staging.csr(blocks())
    y = mapped(copy.name, np.dtype(np.float64), (len(X), 1))
    arrays = {"X": Array(X.shape, "numbers", lambda _: X), "y": Array(y.shape, "numbers", lambda _: y)}
    file = Container(path, arrays)
    file.records_width, file.orientation = False, "has a sample on each line"
    return file
