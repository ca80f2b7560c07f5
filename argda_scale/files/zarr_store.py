"""Zarr arrays and groups, of format 2 or 3, in a folder or a zip file."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import zarr

from argda_scale.blocks.adapters import ZarrReader
from argda_scale.blocks.readers import Block, Reader
from argda_scale.blocks.stores import open_store
from argda_scale.blocks.unwritten import chunk_edges, zarr_gaps
from argda_scale.files.annotated import Annotated, is_annotated
from argda_scale.files.base import reading
from argda_scale.files.blank_chunks import unexplained
from argda_scale.files.containers import Array, Container, kind_of, sliced_vector, warn_of_unwritten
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
        if gaps := zarr_gaps(self.array, axis := int(np.argmax(self.shape))):
            blocks, fill = sliced_vector(self.array, self.where, self.staging), np.asarray(self.array.fill_value).item()
            lost = unexplained(blocks, gaps, chunk_edges(self.array)[axis], fill)
            warn_of_unwritten(self.array, self.where, lost, fill)
        return sliced_vector(self.array, self.where, self.staging)


def open_file(path: str, hints: Hints, staging: Staging) -> Container:
    def wrap(node: zarr.Array | zarr.Group) -> Array | None:
        where = str(Path(path, node.path.removeprefix(top).lstrip("/")))
        return ZarrArray(node, where, staging) if isinstance(node, zarr.Array) else None

    store, top = open_store(Path(path))
    with zarr.config.set({"array.rectilinear_chunks": True}):  # which Zarr 3.2 and later read if asked
        root = zarr.open(store, path=top, mode="r")
        if isinstance(root, zarr.Group) and is_annotated(root):
            return Annotated(path, root, wrap, hints, staging, store.close)
        members = [("X", root)] if isinstance(root, zarr.Array) else sorted(root.members(max_depth=None))
    return Container(path, {name: array for name, member in members if (array := wrap(member))}, store.close)
