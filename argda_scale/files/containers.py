"""Files of named arrays, and how the features and labels are found among them."""

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from posixpath import basename, dirname
from typing import Any

import numpy as np
import zarr

from argda_scale.basics.wording import fold, listing, warn
from argda_scale.blocks.readers import Reader
from argda_scale.blocks.unwritten import Ranges, largest_chunk
from argda_scale.errors import InputError
from argda_scale.files.base import LABEL_NAMES, VECTOR_STEP, File, Sink
from argda_scale.files.staging import Staging
from argda_scale.files.text_chunks import largest_unpacked

# As in Xs and Yt, X_src and Y_tar: how this field's files name the arrays of two domains.
_SUFFIXES = {"source": ("s", "src", "source"), "target": ("t", "tar", "tgt", "target")}
_TEXT_STEP = 2**10  # the most texts in a block, as their length is not known beforehand
_TEXT_BYTES = 64  # that a text takes besides its characters
_BLOCK_BYTES = 2**22


class Array(ABC):
    """One array of a container, not yet read."""

    shape: tuple[int, ...]
    kind: str  # "numbers", "text", or what else it holds

    @abstractmethod
    def matrix(self, transposed: bool) -> Reader:
        """Its rows as samples, or with `transposed` its columns."""

    @abstractmethod
    def vector(self) -> Iterator[np.ndarray]:
        """The values of a one-dimensional array, a column or a row, in blocks."""

    @property
    def is_vector(self) -> bool:
        return len(self.shape) in (1, 2) and math.prod(self.shape) == max(self.shape)


def kind_of(dtype: np.dtype) -> str:
    return "numbers" if dtype.kind in "biuf" else "text" if dtype.kind in "OSTU" else f"{dtype} values"


def sliced_vector(array: Any, where: str, staging: Staging) -> Iterator[np.ndarray]:
    """`Array.vector` for whatever has `shape`, `dtype`, `chunks` and slicing. Each chunk is decoded once."""
    axis = int(np.argmax(array.shape))
    chunk, length = largest_chunk(array)[axis], array.shape[axis]

    def read(start: int, rows: int, row_bytes: int) -> np.ndarray:
        size = (4 if array.dtype.kind in "OT" else 3) * row_bytes * min(rows, length - start)  # copies in decoding
        staging.require(size, f"Reading a chunk of {where}", "store it in smaller chunks")
        return np.ravel(array[(slice(None),) * axis + (slice(start, start + rows),)])

    if array.dtype.kind in "OT" and isinstance(array, zarr.Array):
        yield from _texts(read, length, chunk, largest_unpacked(array) // max(1, min(chunk, length)))
    elif array.dtype.kind in "OT":  # HDF5 keeps its texts apart from their chunk, which is cheap to decode again
        yield from _texts(read, length, 1 + chunk // 64, 0)
    else:
        step = max(1, min(VECTOR_STEP, _BLOCK_BYTES // array.dtype.itemsize))
        step += -step % chunk
        yield from (read(start, step, array.dtype.itemsize) for start in range(0, length, step))


def _texts(read: Callable[[int, int, int], np.ndarray], length: int, chunk: int, stated: int) -> Iterator[np.ndarray]:
    """Each read is sized by the texts of the one before, or by the bytes a row `stated`, and is handed on in pieces."""
    start, step, row_bytes = 0, 1, _TEXT_BYTES + stated
    while start < length:
        block = read(start, step + -step % chunk, row_bytes)
        sizes = np.fromiter(map(sys.getsizeof, block), int, len(block))
        most = max(1, _BLOCK_BYTES // int(sizes.max()))
        yield from (block[first : first + most].copy() for first in range(0, len(block), most))
        row_bytes = max(int(sizes.mean()), _TEXT_BYTES + stated)
        start, step = start + len(block), max(1, min(_TEXT_STEP, most, _BLOCK_BYTES // row_bytes))
        del block  # before the next is decoded


def warn_of_unwritten(array: Any, where: str, gaps: Ranges, fill: Any) -> None:
    """For a vector. The fit does the same for the features."""
    if gaps:
        chunk = max(largest_chunk(array))
        lacking, chunks = sum(-((start - stop) // chunk) for start, stop in gaps), -(-max(array.shape) // chunk)
        warn(
            f"{where} has no stored chunk for rows {listing((f'{start} to {stop - 1}' for start, stop in gaps), 6)}, "
            f"which therefore read as {np.asarray(fill).item()!r}. Unless that is their value, it lacks "
            f"{lacking:,} of its {chunks:,} {'chunks' if chunk > 1 else 'values'}: copy the store again."
        )


class Container(File):
    """Any format's arrays, by name. An array in a group is named by its path."""

    noun = "array"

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

    def pick_features(self, domain: str, named: str | None, taken: Collection[str], flag: str) -> list[str]:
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

    def read(self, features: list[str], sinks: Mapping[str, list[Sink]], transposed: bool) -> Reader:
        for name in sinks:
            for sink in sinks[name]:
                self.pour(name, sink)
        return self.arrays[features[0]].matrix(transposed)

    def pour(self, name: str, sink: Sink) -> None:
        array = self.arrays[name]
        if not array.is_vector or array.kind not in ("numbers", "text"):
            raise InputError(
                f"{self.path}: labels and ids must be one number or text for each row, and {name!r} is not. "
                f"The file holds {self.describe()}; name another array, or save this one as a plain vector."
            )
        for block in array.vector():
            for start in range(0, len(block), VECTOR_STEP):
                sink(block[start : start + VECTOR_STEP])

    def close(self) -> None:
        if self._close:
            self._close()
