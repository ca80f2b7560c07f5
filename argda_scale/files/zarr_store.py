"""Zarr arrays and groups, of format 2 or 3, in a folder or a zip file."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import zarr
from zarr.storage import LocalStore, ZipStore

from argda_scale.blocks.adapters import ZarrReader
from argda_scale.blocks.readers import Block, Reader
from argda_scale.files.base import reading, warn
from argda_scale.files.containers import Array, Container, kind_of, sliced_vector
from argda_scale.files.hints import Hints
from argda_scale.files.staging import Staging


class _StoreRows(ZarrReader):
    def read(self, start: int, stop: int) -> Block:
        with reading(self.name):  # a damaged chunk shows only now, during the fit
            return super().read(start, stop)


class ZarrArray(Array):
    def __init__(self, array: zarr.Array, where: str, staging: Staging) -> None:
        self.array, self.where, self.staging = array, where, staging
        self.shape, self.kind = array.shape, kind_of(np.dtype(array.dtype))

    def matrix(self, transposed: bool) -> Reader:
        return _StoreRows(self.array, transposed)

    def vector(self) -> Iterator[np.ndarray]:
        if (lacking := self.array.nchunks - self.array.nchunks_initialized) > 0:
            warn(
                f"{self.where} lacks {lacking} of its {self.array.nchunks} chunk files, whose rows read as "
                f"{self.array.fill_value}. If that is not their value, copy the store again."
            )
        return sliced_vector(self.array, self.where, self.staging)


def open_file(path: str, hints: Hints, staging: Staging) -> Container:
    place = Path(path).resolve()
    store = LocalStore(place, read_only=True) if place.is_dir() else ZipStore(place, mode="r")
    root = zarr.open(store, mode="r")
    members = [("X", root)] if isinstance(root, zarr.Array) else sorted(root.members(max_depth=None))
    arrays: dict[str, Array] = {
        name: ZarrArray(member, str(Path(path, member.path)), staging)
        for name, member in members
        if isinstance(member, zarr.Array)
    }
    return Container(path, arrays, store.close)
