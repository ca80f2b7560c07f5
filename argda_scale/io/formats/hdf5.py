"""HDF5 files."""

import os
from collections.abc import Callable, Iterator

import h5py
import numpy as np

from argda_scale.io.formats.anndata_store import is_annotated, open_annotated
from argda_scale.io.formats.cell_ranger import count_groups, open_counts
from argda_scale.io.formats.containers import Array, Container, Stored
from argda_scale.io.hints import Hints
from argda_scale.io.readers import Reader
from argda_scale.io.staging import Staging


class Hdf5Array(Stored):
    """A dataset. MATLAB stores each matrix as its transpose, which `column_major` undoes."""

    def __init__(self, dataset: h5py.Dataset, path: str, staging: Staging, column_major: bool = False) -> None:
        super().__init__(dataset, f"{dataset.name[1:]} in {path}", staging)
        self.column_major, self.shape = column_major, self.shape[:: -1 if column_major else 1]
        if dataset.dtype.hasobject and not h5py.check_string_dtype(dataset.dtype):
            self.kind = "objects"

    def matrix(self, transposed: bool) -> Reader:
        return super().matrix(transposed != self.column_major)

    def vector(self) -> Iterator[np.ndarray]:
        if not (codes := h5py.check_enum_dtype(self.array.dtype)):
            return super().vector()
        # Two files may number the same names differently. A number without a name is a gap.
        names = {code: name for name, code in codes.items()}
        return (np.fromiter(map(names.get, block.tolist()), object, len(block)) for block in super().vector())


def arrays_in(file: h5py.File, wrap: Callable[[h5py.HLObject], Array | None]) -> dict[str, Array]:
    """The arrays that `wrap` makes of a file's groups and datasets."""
    names: list[str] = []
    file.visit_links(names.append)
    arrays = {}
    for name in (name for name in names if not name.startswith("#") and file.get(name)):
        try:
            arrays[name] = wrap(file[name])
        except TypeError:
            arrays[name] = Array((), "of a type that h5py cannot open")
    return {name: array for name, array in arrays.items() if array}


def open_file(path: str, hints: Hints, staging: Staging) -> Container:
    file = h5py.File(os.path.abspath(staging.local(path)), "r")
    if is_annotated(file.get):
        return open_annotated(path, file.get, lambda group: list(file.get(group, ())), hints, staging, file.close)
    if groups := count_groups(file):
        return open_counts(path, groups, hints, staging, file.close)
    arrays = arrays_in(file, lambda node: Hdf5Array(node, path, staging) if isinstance(node, h5py.Dataset) else None)
    return Container(path, arrays, file.close)
