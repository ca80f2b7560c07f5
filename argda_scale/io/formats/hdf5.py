"""HDF5 files, and MATLAB's .mat files, which are HDF5 from version 7.3 on."""

import os
import struct
import zlib
from collections.abc import Callable, Iterator
from io import BytesIO
from typing import Any

import h5py
import numpy as np
import scipy  # which loads scipy.io on first use

from argda_scale.io.adapters import StoredCsr, as_reader
from argda_scale.io.formats.anndata_store import count_groups, is_annotated, open_annotated, open_counts
from argda_scale.io.formats.containers import Array, Container, FileRows, Stored
from argda_scale.io.hints import Hints
from argda_scale.io.readers import Reader
from argda_scale.io.staging import Staging, csc_by_rows

_KINDS = {"char": "text", "cell": "text", "struct": "struct", "object": "object", "function": "object"}
_OBJECT = "string, categorical or table, which only MATLAB reads"
_COMPRESSED = 15  # the tag of a zlib-compressed variable
_HEAD_BYTES = 2**12  # of a variable: enough for its class, shape and name
Header = tuple[str, tuple[int, ...], str]  # name, shape and class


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


def _arrays_in(file: h5py.File, wrap: Callable[[h5py.HLObject], Array | None]) -> dict[str, Array]:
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


def open_hdf5(path: str, hints: Hints, staging: Staging) -> Container:
    file = h5py.File(os.path.abspath(staging.local(path)), "r")
    if is_annotated(file.get):
        return open_annotated(path, file.get, lambda group: list(file.get(group, ())), hints, staging, file.close)
    if groups := count_groups(file):
        return open_counts(path, groups, hints, staging, file.close)
    arrays = _arrays_in(file, lambda node: Hdf5Array(node, path, staging) if isinstance(node, h5py.Dataset) else None)
    return Container(path, arrays, file.close)


class Variable(Array):
    """A variable of a MATLAB file before version 7.3, which can only be loaded whole."""

    def __init__(self, path: str, staging: Staging, header: Header, stored: tuple[int, bool]) -> None:
        self.path, self.staging = path, staging
        self.size, self.compressed = stored
        self.name, self.shape, self.matlab_class = header
        self.kind = _KINDS.get(self.matlab_class, "numbers")

    def _load(self) -> Any:
        # Sparse matrices are converted by rows, and each cell becomes an array of its own.
        copies = {"sparse": 3, "cell": 4, "char": 8, "logical": 3}.get(self.matlab_class, 1)
        # SciPy inflates 128 kB at a time, which can grow a thousandfold.
        size = copies * self.size + (min(2 * self.size, 2**28) if self.compressed else 2**24)
        what = f"Loading {self.name} from {self.path} whole"
        self.staging.require(size, what, "save the file with -v7.3, which streams")
        return scipy.io.loadmat(self.staging.local(self.path), variable_names=[self.name], spmatrix=False)[self.name]

    def matrix(self, transposed: bool) -> Reader:
        return self.staging.unload(self._load().T if transposed else self._load())

    def vector(self) -> Iterator[np.ndarray]:
        values = self._load()
        values = np.ravel(values if isinstance(values, np.ndarray) else values.toarray())
        if self.matlab_class == "cell":
            values = np.array([cell.item() if cell.size else None for cell in values], object)
        yield values


def _variables(path: str, staging: Staging) -> Iterator[tuple[str, Array]]:
    """`whosmat` on each variable in turn. Only a variable's tag has the size that the budget needs before a load."""
    with open(local := staging.local(path), "rb") as file:
        preamble = file.read(128)
        tag = struct.Struct("<II" if preamble.endswith(b"IM") else ">II")
        while head := file.read(tag.size):
            kind, size = tag.unpack(head)
            if (end := file.tell() + size) > os.path.getsize(local):
                raise EOFError("it is cut short")
            content = file.read(min(size, _HEAD_BYTES))
            content = zlib.decompressobj().decompress(content, _HEAD_BYTES) if kind == _COMPRESSED else head + content
            try:
                header = scipy.io.whosmat(BytesIO(preamble + content))[0]
                yield header[0], Variable(path, staging, header, (tag.unpack_from(content)[1], kind == _COMPRESSED))
            except TypeError:  # SciPy finds neither the name nor the shape of such an object
                yield "an object", Array((), _OBJECT)
            file.seek(end)


def _decode(units: np.ndarray) -> str:
    return units.astype("<u2").tobytes().decode("utf-16-le")


class _Text(Hdf5Array):
    """A MATLAB 7.3 character matrix, with a text in each row, or a cell array of texts or numbers."""

    def __init__(self, dataset: h5py.Dataset, path: str, staging: Staging) -> None:
        super().__init__(dataset, path, staging, column_major=True)
        self.kind, self.shape = "text", self.shape if dataset.dtype.hasobject else self.shape[:1]

    def _cell(self, reference: h5py.Reference) -> object:
        cell = self.array.file[reference]
        if cell.attrs.get("MATLAB_empty"):
            return None
        return _decode(cell[()]) if cell.attrs.get("MATLAB_class") == b"char" else cell[()].item()

    def vector(self) -> Iterator[np.ndarray]:
        if self.array.dtype.hasobject:
            return (np.array(list(map(self._cell, references)), object) for references in super().vector())
        return (np.array(list(map(_decode, rows)), object) for _, rows in self.matrix(transposed=False).blocks())


def _sparse(group: h5py.Group, path: str, staging: Staging) -> Array:
    def rows(transposed: bool) -> Reader:
        # MATLAB leaves the first two out of a matrix of zeros.
        data, indices, indptr = (as_reader(group.get(name, np.empty(0))) for name in ("data", "ir", "jc"))
        columns = StoredCsr(data, indices, indptr, shape[::-1])
        return FileRows(columns) if transposed else csc_by_rows(columns, path, staging)

    shape = (int(group.attrs["MATLAB_sparse"]), len(group["jc"]) - 1)
    return Array(shape, "numbers", rows)


def _member(node: h5py.HLObject, path: str, staging: Staging) -> Array | None:
    """A variable of a MATLAB 7.3 file, which is HDF5 with conventions for text and sparse matrices."""
    if "MATLAB_sparse" in node.attrs:
        return _sparse(node, path, staging)
    if isinstance(node, h5py.Group) or "MATLAB_sparse" in node.parent.attrs or "MATLAB_empty" in node.attrs:
        return None
    if "MATLAB_object_decode" in node.attrs:  # its numbers are handles
        return Array((), _OBJECT)
    is_text = node.attrs.get("MATLAB_class") in (b"char", b"cell")
    return _Text(node, path, staging) if is_text else Hdf5Array(node, path, staging, column_major=True)


def open_matlab(path: str, hints: Hints, staging: Staging) -> Container:
    """Matrices have the rows and columns that MATLAB shows, whatever the file's version."""
    major, _ = scipy.io.matlab.matfile_version(local := staging.local(path))
    if major == 2:
        file = h5py.File(os.path.abspath(local), "r")
        return Container(path, _arrays_in(file, lambda node: _member(node, path, staging)), file.close)
    if major == 0:
        whole = os.path.getsize(local), False
        return Container(
            path, {header[0]: Variable(path, staging, header, whole) for header in scipy.io.whosmat(local)}
        )
    return Container(path, {name: array for name, array in _variables(path, staging) if not name.startswith("__")})
