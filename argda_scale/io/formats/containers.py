"""Files of named arrays, and how the features and labels are found among them."""

import io
import lzma
import math
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from posixpath import basename, dirname
from typing import Any

import numpy as np
import pyarrow as pa
import zarr
from zarr.abc.store import RangeByteRequest
from zarr.core.sync import sync

from argda_scale.errors import InputError
from argda_scale.io.adapters import ABSENT, ChunkedReader, check_chunks, largest_chunk, load_filters, stored_files
from argda_scale.io.formats.base import LABEL_NAMES, VECTOR_STEP, File, is_bfloat16, reading, widened
from argda_scale.io.readers import Block, Reader, Span, View
from argda_scale.io.staging import Staging
from argda_scale.messages import fold, listing

# As in Xs and Yt, X_src and Y_tar: how this field's files name the arrays of two domains.
_SUFFIXES = {"source": ("s", "src", "source"), "target": ("t", "tar", "tgt", "target")}
_TEXT_STEP = 2**10  # the most texts in a block, as their length is not known beforehand
_TEXT_BYTES = 64  # that a text takes besides its characters
_BLOCK_BYTES = 2**22
_STREAMS = {"zstd": "zstd", "gzip": "gzip", "zlib": "gzip", "bz2": "bz2"}  # Zarr's compressors, by Arrow's names


class Array:
    """One array of a container, not yet read. `kind` is "numbers", "text", or what else it holds.

    A format either overrides `matrix` and `vector`, or gives those two functions as `rows` and `blocks`.
    """

    parts: Sequence[tuple[str, int]] = ()  # if it is stored in shards: each one's name and rows

    def __init__(self, shape: tuple[int, ...], kind: str, rows: Any = None, blocks: Any = None) -> None:
        self.shape, self.kind, self._rows, self._blocks = shape, kind, rows, blocks

    def matrix(self, transposed: bool) -> Reader:
        """Its rows as samples, or with `transposed` its columns."""
        return self._rows(transposed)

    def vector(self) -> Iterator[np.ndarray]:
        """The values of a one-dimensional array, a column or a row, in blocks."""
        if self._blocks:
            return self._blocks()
        return (
            np.ravel(each if isinstance(each, np.ndarray) else each.toarray())
            for _, each in self.matrix(False).blocks()
        )

    @property
    def is_vector(self) -> bool:
        return len(self.shape) in (1, 2) and math.prod(self.shape) == max(self.shape)


def kind_of(dtype: np.dtype) -> str:
    if dtype.kind in "biuf" or is_bfloat16(dtype):
        return "numbers"
    return "text" if dtype.kind in "OSTU" else f"{dtype} values"


class FileRows(View):
    """Rows that stay in their file. A damaged chunk shows only during the fit, and its error must name the file."""

    def __init__(self, base: Reader, name: str = "X") -> None:
        super().__init__(base, base.shape, base.dtype)
        self.name, self.nnz = name, base.nnz

    @property
    def row_values(self) -> int:
        return min(self.base.row_values, self.shape[1] + (self.nnz is not None))

    def read(self, start: int, stop: int) -> Block:
        with reading(self.name):
            return self.base.read(start, stop)

    def gaps(self) -> list[Span]:
        self.base.name = self.name
        with reading(self.name):
            return self.base.gaps()


class Stored(Array):
    """A Zarr array or an HDF5 dataset, which messages call `where`. If it may be `blank`, it may lack any chunk."""

    def __init__(self, array: Any, where: str, staging: Staging, blank: bool = False) -> None:
        self.array, self.where, self.staging, self.blank = array, where, staging, blank
        self.shape, self.kind = array.shape or (), kind_of(np.dtype(array.dtype))

    def matrix(self, transposed: bool) -> Reader:
        return FileRows(ChunkedReader(self.array, transposed))

    def checked(self) -> Any:
        """The array of a vector, once it is known to be readable and whole."""
        if not isinstance(self.array, zarr.Array):
            load_filters(self.array)
        if not self.blank:
            check_chunks(self.array, self.where)
        return self.array

    def vector(self) -> Iterator[np.ndarray]:
        """The values in blocks, for which each chunk is decoded once."""
        array, axis = self.array, int(np.argmax(self.shape))
        chunk, length, is_text = largest_chunk(array)[axis], array.shape[axis], array.dtype.kind in "OT"

        def require(rows: int, row_bytes: int) -> None:
            size = (4 if is_text else 3) * row_bytes * min(rows, length)  # copies in decoding
            self.staging.require(size, f"Reading a chunk of {self.where}", "store it in smaller chunks")

        def read(start: int, rows: int, row_bytes: int) -> np.ndarray:
            require(min(rows, length - start), row_bytes)
            return np.ravel(array[(slice(None),) * axis + (slice(start, start + rows),)])

        require(chunk, array.dtype.itemsize)
        self.checked()
        if is_text and isinstance(array, zarr.Array):
            unpacked = sync(_largest_unpacked(array, self.where, lambda size: require(1, size)))
            yield from _texts(read, length, chunk, unpacked // max(1, min(chunk, length)))
        elif is_text:  # HDF5 keeps its texts apart from their chunk, which is cheap to decode again
            yield from _texts(read, length, 1 + chunk // 64, 0)
        else:
            step = max(1, min(VECTOR_STEP, _BLOCK_BYTES // array.dtype.itemsize))
            step += -step % chunk
            yield from (read(start, step, array.dtype.itemsize) for start in range(0, length, step))


def _texts(read: Callable[[int, int, int], np.ndarray], length: int, chunk: int, stated: int) -> Iterator[np.ndarray]:
    """Texts in blocks of bounded size. Each read is sized by the texts of the last, or by the `stated` row size."""
    start, step, row_bytes = 0, 1, _TEXT_BYTES + stated
    while start < length:
        block = read(start, step + -step % chunk, row_bytes)
        sizes = np.fromiter(map(sys.getsizeof, block), int, len(block))
        most = max(1, _BLOCK_BYTES // int(sizes.max()))
        yield from (block[first : first + most].copy() for first in range(0, len(block), most))
        row_bytes = max(int(sizes.mean()), _TEXT_BYTES + stated)
        start, step = start + len(block), max(1, min(_TEXT_STEP, most, _BLOCK_BYTES // row_bytes))
        del block  # before the next is decoded


async def _largest_unpacked(array: zarr.Array, where: str, require: Callable[[int], None]) -> int:
    """The bytes of the largest chunk of text. Zarr decodes a chunk whole, and reports only its packed size."""
    codecs, largest = [type(codec).__name__.removesuffix("Codec").lower() for codec in array.compressors], 0
    checksum = 4 * (codecs[-1:] == ["crc32c"])
    codec = "+".join(codecs[: -1 if checksum else None])
    if codec not in ("", "blosc", "lz4", "lzma", *_STREAMS):
        raise InputError(f"{where} is text under the compressor {codec}, which hides its size; store it with zstd.")
    async for _, place, index in stored_files(array):
        chunks = [[0, await place.store.getsize(place.path)]] if index is None else index.reshape(-1, 2).tolist()
        for start, size in (chunk for chunk in chunks if chunk[0] != ABSENT):
            require(size)
            if codec:
                packed = await place.get(byte_range=RangeByteRequest(start, start + size - checksum))
                size = _unpacked_size(packed.to_bytes(), codec)
            largest = max(largest, size)
    return largest


def _unpacked_size(packed: bytes, codec: str) -> int:
    if codec in ("blosc", "lz4"):  # neither can be unpacked in pieces, and both state the size
        return int.from_bytes(packed[4:8] if codec == "blosc" else packed[:4], "little")
    with (
        lzma.open(io.BytesIO(packed))
        if codec == "lzma"
        else pa.input_stream(io.BytesIO(packed), _STREAMS[codec]) as stream
    ):
        return sum(map(len, iter(lambda: stream.read(_BLOCK_BYTES), b"")))


class Container(File):
    """Any format's arrays, by name. An array in a group is named by its path."""

    noun = "array"
    orientation: str | None = None  # if the file says itself which are the samples: how, for a message

    def __init__(self, path: str, arrays: dict[str, Array], close: Callable[[], None] | None = None) -> None:
        self.path, self.arrays, self.names, self._close = path, arrays, list(arrays), close

    def describe(self) -> str:
        return listing(
            f"{name} ({' x '.join(map(str, array.shape)) or 1} {array.kind})" for name, array in self.arrays.items()
        )

    def _called(self, names: Collection[str], among: Collection[str]) -> list[str]:
        return [name for name in among if fold(basename(name)) in names]

    def usual_labels(self, domain: str, features: str | None) -> list[str]:
        beside = self.find(features)
        among = [name for name in self.names if beside is None or dirname(name) == dirname(beside)]
        for names in (["y" + suffix for suffix in _SUFFIXES[domain]], ["y"], LABEL_NAMES):
            if found := self._called(names, among):
                return found
        return []

    def pick_features(
        self, domain: str, named: str | None, taken: Collection[str], flag: str, text: bool = False
    ) -> list[str]:
        if named is not None:
            found = [self.require(named, flag)]
        else:
            free = [name for name in self.names if name not in taken]
            found = (
                self._called(["x" + suffix for suffix in _SUFFIXES[domain]], free)
                or self._called(["x"], free)
                or [name for name in free if len(self.arrays[name].shape) > 1 and not self.arrays[name].is_vector]
                or free
            )
        if len(found) != 1:
            raise self.unclear(f"has no single array that is clearly the {domain}'s features", flag)
        array = self.arrays[found[0]]
        if len(array.shape) != 2 or array.kind != "numbers":
            raise InputError(
                f"{self.path}: the features must be a matrix of numbers, a row for each sample, and "
                f"{found[0]!r} is not. The file holds {self.describe()}; reshape it, or use {flag}."
            )
        return found

    def read(self, features: list[str], transposed: bool = False, along: Collection[str] = ()) -> Reader:
        if transposed and self.orientation:
            raise InputError(
                f"{self.path} {self.orientation}; leave out --samples-in-columns. If the other file needs it, "
                "say which with --target-samples-in-columns or --target-samples-in-rows."
            )
        self.parts = self.arrays[features[0]].parts
        return widened(self.arrays[features[0]].matrix(transposed))

    def vector(self, name: str) -> Iterator[np.ndarray]:
        array = self.arrays[name]
        if not array.is_vector or array.kind not in ("numbers", "text"):
            raise InputError(
                f"{self.path}: labels and ids must be one number or text for each row, and {name!r} is not. "
                f"The file holds {self.describe()}; name another array, or save this one as a plain vector."
            )
        for block in array.vector():
            yield from (block[start : start + VECTOR_STEP] for start in range(0, len(block), VECTOR_STEP))

    def close(self) -> None:
        if self._close:
            self._close()
