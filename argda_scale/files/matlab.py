"""MATLAB's .mat files. Matrices have the rows and columns that MATLAB shows, whatever the version."""

import os
import struct
import zlib
from collections.abc import Iterator
from io import BytesIO
from typing import Any

import numpy as np
from scipy import io

from argda_scale.blocks.readers import Reader
from argda_scale.files.containers import Array, Container
from argda_scale.files.hints import Hints
from argda_scale.files.staging import Staging

_KINDS = {
    "char": "text",
    "cell": "text",
    "struct": "struct",
    "object": "object",
    "opaque": "object",
    "function": "object",
}
_COMPRESSED = 15  # the tag of a zlib-compressed variable
_OPAQUE = 17  # the class of a string, a table, a date and the like
_HEAD_BYTES = 2**12  # of a variable: enough for its class, shape and name
Header = tuple[str, tuple[int, ...], str]  # name, shape and class


class Variable(Array):
    """A variable of a file before version 7.3, which can only be loaded whole."""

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
        return io.loadmat(self.path, variable_names=[self.name], spmatrix=False)[self.name]

    def matrix(self, transposed: bool) -> Reader:
        return self.staging.unload(self._load().T if transposed else self._load())

    def vector(self) -> Iterator[np.ndarray]:
        values = self._load()
        values = np.ravel(values if isinstance(values, np.ndarray) else values.toarray())
        if self.matlab_class == "cell":
            values = np.array([cell.item() if cell.size else None for cell in values], object)
        yield values


def _variables(path: str, staging: Staging) -> Iterator[Variable]:
    """One at a time, since `whosmat` gives no sizes, and gives up on a whole file for one opaque variable."""
    with open(path, "rb") as file:
        preamble = file.read(128)
        tag = struct.Struct("<II" if preamble.endswith(b"IM") else ">II")
        while head := file.read(tag.size):
            kind, size = tag.unpack(head)
            if (end := file.tell() + size) > os.path.getsize(path):
                raise EOFError("it is cut short")
            content = file.read(min(size, _HEAD_BYTES))
            content = zlib.decompressobj().decompress(content, _HEAD_BYTES) if kind == _COMPRESSED else head + content
            is_opaque = tag.unpack_from(content, 16)[0] & 0xFF == _OPAQUE
            header = _opaque_header(content[24:], tag) if is_opaque else io.whosmat(BytesIO(preamble + content))[0]
            yield Variable(path, staging, header, (tag.unpack_from(content)[1], kind == _COMPRESSED))
            file.seek(end)


def _opaque_header(element: bytes, tag: struct.Struct) -> Header:
    """It has no shape, so its name comes first. Up to 4 letters are packed into the tag."""
    kind, length = tag.unpack_from(element)
    name = element[4 : 4 + (kind >> 16)] if kind >> 16 else element[8 : 8 + length]
    return name.decode("latin-1"), (), "opaque"


def open_file(path: str, hints: Hints, staging: Staging) -> Container:
    major, _ = io.matlab.matfile_version(path)
    if major == 2:
        from argda_scale.files.matlab_hdf5 import open_v73

        return open_v73(path, staging)
    whole = os.path.getsize(path), False
    variables = (
        _variables(path, staging) if major else (Variable(path, staging, each, whole) for each in io.whosmat(path))
    )
    return Container(path, {each.name: each for each in variables if not each.name.startswith("__")})
