"""MATLAB's version 7.3 files: HDF5, with conventions for text and sparse matrices."""

import os
from collections.abc import Iterator

import h5py
import numpy as np
from scipy import sparse

from argda_scale.blocks.readers import STEP_VALUES, Reader
from argda_scale.files.containers import Array, Container
from argda_scale.files.hdf5 import Hdf5Array, arrays_in
from argda_scale.files.staging import Staging


def _decode(units: np.ndarray) -> str:
    return units.astype("<u2").tobytes().decode("utf-16-le")


class Text(Hdf5Array):
    """A character matrix, a text in each row, or a cell array of texts or numbers."""

    def __init__(self, dataset: h5py.Dataset, staging: Staging) -> None:
        super().__init__(dataset, staging, column_major=True)
        self.kind = "text"
        if not dataset.dtype.hasobject:
            self.shape = self.shape[:1]

    def _cell(self, reference: h5py.Reference) -> object:
        cell = self.dataset.file[reference]
        if cell.attrs.get("MATLAB_empty"):
            return None
        return _decode(cell[()]) if cell.attrs.get("MATLAB_class") == b"char" else cell[()].item()

    def vector(self) -> Iterator[np.ndarray]:
        if self.dataset.dtype.hasobject:
            for references in super().vector():
                yield np.array([self._cell(reference) for reference in references], object)
        else:
            for _, rows in self.matrix(transposed=False).blocks():
                yield np.array([_decode(row) for row in rows], object)


class Sparse(Array):
    """A group that holds a matrix compressed by columns, so that it streams if those are the samples."""

    kind = "numbers"

    def __init__(self, group: h5py.Group, staging: Staging) -> None:
        self.group, self.staging = group, staging
        self.shape = (int(group.attrs["MATLAB_sparse"]), len(group["jc"]) - 1)
        self.nnz = int(group["jc"][-1])

    def _columns(self, start: int, stop: int) -> sparse.csr_array:
        indptr = self.group["jc"][start : stop + 1].astype(np.int64)
        stored = slice(indptr[0], indptr[-1])
        # MATLAB leaves these two out of a matrix of zeros.
        data, indices = (self.group.get(name, np.empty(0))[stored] for name in ("data", "ir"))
        return sparse.csr_array((data, indices.astype(np.int64), indptr - indptr[0]), (stop - start, self.shape[0]))

    def _load(self) -> sparse.csc_array:
        what = f"Loading the sparse {self.group.name[1:]} from {self.group.file.filename} whole"
        remedy = "store its transpose and use --samples-in-columns"
        self.staging.require(40 * self.nnz + 16 * sum(self.shape), what, remedy)
        columns = self._columns(0, self.shape[1])
        columns.check_format()
        return columns.T

    def matrix(self, transposed: bool) -> Reader:
        if not transposed:
            return self.staging.unload(self._load())
        samples = self.shape[1]
        step = max(1, STEP_VALUES * samples // (self.nnz + samples + 1))
        return self.staging.csr(self._columns(at, min(at + step, samples)) for at in range(0, samples, step))

    def vector(self) -> Iterator[np.ndarray]:
        yield self._load().toarray().ravel()


def open_v73(path: str, staging: Staging) -> Container:
    def wrap(node: h5py.HLObject) -> Array | None:
        if "MATLAB_sparse" in node.attrs:
            return Sparse(node, staging)
        if isinstance(node, h5py.Group) or "MATLAB_sparse" in node.parent.attrs or "MATLAB_empty" in node.attrs:
            return None
        if node.attrs.get("MATLAB_class") in (b"char", b"cell"):
            return Text(node, staging)
        array = Hdf5Array(node, staging, column_major=True)
        if "MATLAB_object_decode" in node.attrs:  # a string or categorical array: its numbers are handles
            array.kind = "object"
        return array

    file = h5py.File(os.path.abspath(path), "r")
    return Container(path, arrays_in(file, wrap), file.close)
