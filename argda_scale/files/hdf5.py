"""HDF5 files."""

import os
from collections.abc import Callable, Iterator

import h5py
import numpy as np

from argda_scale.blocks.adapters import Hdf5Reader
from argda_scale.blocks.readers import Block, Reader
from argda_scale.blocks.unwritten import hdf5_gaps
from argda_scale.files.annotated import Annotated, is_annotated
from argda_scale.files.base import reading
from argda_scale.files.containers import Array, Container, kind_of, sliced_vector, warn_of_unwritten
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
        where = f"{self.dataset.file.filename}:{self.dataset.name}"
        gaps = hdf5_gaps(self.dataset, int(np.argmax(self.dataset.shape)))
        warn_of_unwritten(self.dataset, where, gaps, self.dataset.fillvalue)
        blocks = sliced_vector(self.dataset, where, self.staging)
        if not (codes := h5py.check_enum_dtype(self.dataset.dtype)):
            return blocks
        # Two files may number the same names differently. A number without a name is a gap.
        names = {code: name for name, code in codes.items()}
        return (np.fromiter(map(names.get, block.tolist()), object, len(block)) for block in blocks)


def arrays_in(file: h5py.File, wrap: Callable[[h5py.HLObject], Array | None]) -> dict[str, Array]:
    """The arrays that `wrap` makes of a file's groups and datasets."""
    names: list[str] = []
    file.visit_links(names.append)
    arrays = {name: wrap(file[name]) for name in names if not name.startswith("#") and file.get(name)}
    return {name: array for name, array in arrays.items() if array}


def open_file(path: str, hints: Hints, staging: Staging) -> Container:
    def wrap(node: h5py.HLObject) -> Array | None:
        return Hdf5Array(node, staging) if isinstance(node, h5py.Dataset) else None

    file = h5py.File(os.path.abspath(path), "r")
    if is_annotated(file):
        return Annotated(path, file, wrap, hints, staging, file.close)
    return Container(path, arrays_in(file, wrap), file.close)
