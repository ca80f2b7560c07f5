"""HDF5 files."""

import os
from collections.abc import Callable, Iterator

import h5py
import numpy as np

from argda_scale.blocks.adapters import Hdf5Reader
from argda_scale.blocks.readers import Block, Reader
from argda_scale.files.base import reading
from argda_scale.files.containers import Array, Container, kind_of, sliced_vector
from argda_scale.files.hints import Hints
from argda_scale.files.staging import Staging


class _DatasetRows(Hdf5Reader):
    def read(self, start: int, stop: int) -> Block:
        with reading(self.name):  # a damaged chunk shows only now, during the fit
            return super().read(start, stop)


class Hdf5Array(Array):
    """A dataset. MATLAB stores each matrix as its transpose, which `column_major` undoes."""

    def __init__(self, dataset: h5py.Dataset, staging: Staging, column_major: bool = False) -> None:
        self.dataset, self.staging, self.column_major = dataset, staging, column_major
        self.shape = (dataset.shape or ())[:: -1 if column_major else 1]
        is_text = h5py.check_string_dtype(dataset.dtype)
        self.kind = "objects" if dataset.dtype.hasobject and not is_text else kind_of(dataset.dtype)

    def matrix(self, transposed: bool) -> Reader:
        return _DatasetRows(self.dataset, transposed != self.column_major)

    def vector(self) -> Iterator[np.ndarray]:
        return sliced_vector(self.dataset, f"{self.dataset.file.filename}:{self.dataset.name}", self.staging)


def open_hdf5(path: str, wrap: Callable[[h5py.HLObject], Array | None]) -> Container:
    """The arrays that `wrap` makes of a file's groups and datasets."""
    file = h5py.File(os.path.abspath(path), "r")
    names: list[str] = []
    file.visit_links(names.append)
    arrays = {name: wrap(file[name]) for name in names if not name.startswith("#") and file.get(name)}
    return Container(path, {name: array for name, array in arrays.items() if array}, file.close)


def open_file(path: str, hints: Hints, staging: Staging) -> Container:
    return open_hdf5(path, lambda node: Hdf5Array(node, staging) if isinstance(node, h5py.Dataset) else None)
