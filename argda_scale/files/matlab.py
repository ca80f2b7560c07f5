"""MATLAB's .mat files. Matrices have the rows and columns that MATLAB shows, whatever the version."""

import os
import struct
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import io

from argda_scale.blocks.readers import Reader
from argda_scale.files.containers import Array, Container
from argda_scale.files.hints import Hints
from argda_scale.files.staging import Staging

_KINDS = {"char": "text", "cell": "text", "struct": "struct", "object": "object", "opaque": "object"}
_COMPRESSED = 15  # the tag of a zlib-compressed variable


class Variable(Array):
    """A variable of a file before version 7.3, which can only be loaded whole."""

    def __init__(
        self, path: str, staging: Staging, header: tuple[str, tuple[int, ...], str], stored: tuple[int, bool]
    ) -> None:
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


def _variable_sizes(path: str) -> Iterator[tuple[int, bool]]:
    """Each variable's bytes, which `whosmat` does not give, and whether it is stored compressed."""
    with open(path, "rb") as file:
        tag = struct.Struct("<II" if file.read(128).endswith(b"IM") else ">II")
        while head := file.read(tag.size):
            kind, size = tag.unpack(head)
            end = file.tell() + size
            if kind == _COMPRESSED:
                _, size = tag.unpack(zlib.decompressobj().decompress(file.read(1024), tag.size))
            yield size, kind == _COMPRESSED
            file.seek(end)


def open_file(path: str, hints: Hints, staging: Staging) -> Container:
    major, _ = io.matlab.matfile_version(path)
    if major == 2:
        from argda_scale.files.matlab_hdf5 import open_v73

        return open_v73(path, staging)
    headers = io.whosmat(path)
    sizes = _variable_sizes(path) if major == 1 else [(os.path.getsize(path), False)] * len(headers)
    variables = [Variable(path, staging, *pair) for pair in zip(headers, sizes, strict=True)]
    return Container(path, {each.name: each for each in variables if not each.name.startswith("__")})
