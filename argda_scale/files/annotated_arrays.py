"""AnnData's encodings of sparse matrices, categories, gaps and data frames, over the arrays of HDF5 or Zarr."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from argda_scale.basics.wording import warn
from argda_scale.blocks.layout import cut
from argda_scale.blocks.readers import STEP_VALUES, Reader
from argda_scale.files.containers import Array, sliced_vector
from argda_scale.files.sparse_parts import StoredCsr, csc_by_rows
from argda_scale.files.staging import Staging

Wrap = Callable[[Any], Array | None]


def _text(value: Any) -> Any:
    return value.decode() if isinstance(value, bytes) else value


def encoding_of(node: Any) -> str | None:
    return _text(node.attrs.get("encoding-type"))


class _Column(Array):
    """A vector, decoded by a function that gives its blocks."""

    def __init__(self, length: int, kind: str, blocks: Callable[[], Iterator[np.ndarray]]) -> None:
        self.shape, self.kind, self._blocks = (length,), kind, blocks

    def matrix(self, transposed: bool) -> Reader:
        raise ValueError("a column is not a matrix")

    def vector(self) -> Iterator[np.ndarray]:
        return self._blocks()


class _Matrix(Array):
    """A matrix, opened by a function that takes the name to call it by."""

    def __init__(self, shape: tuple[int, ...], kind: str, rows: Callable[[str], Reader]) -> None:
        self.shape, self.kind, self.rows = shape, kind, rows

    def matrix(self, transposed: bool) -> Reader:
        return self.rows("X")

    def vector(self) -> Iterator[np.ndarray]:
        for _, block in self.rows("X").blocks():
            yield np.ravel(block if isinstance(block, np.ndarray) else block.toarray())


class Elements:
    """Makes an `Array` of each kind of element. Nothing is read until it is asked for."""

    def __init__(self, wrap: Wrap, staging: Staging) -> None:
        self.wrap, self.staging = wrap, staging

    def array(self, node: Any, frame: Any = None) -> Array | None:
        """None for what is absent, or is neither a matrix nor a column."""
        if node is None or (encoding := encoding_of(node)) == "null":
            return None
        if encoding in ("csr_matrix", "csc_matrix"):
            return self._sparse(node, by_rows=encoding == "csr_matrix")
        if encoding == "dataframe":
            return self._frame(node)
        if encoding == "categorical":
            return self._categorical(node["codes"], node["categories"])
        if encoding and encoding.startswith("nullable-"):
            return self._nullable(node["values"], node["mask"])
        if frame is not None and (place := node.attrs.get("categories")) is not None:  # as anndata 0.7 wrote them
            return self._categorical(node, frame[place])
        plain = self.wrap(node)
        if plain and plain.kind == "text" and len(plain.shape) == 1:
            return _Column(plain.shape[0], "text", lambda: map(_objects, plain.vector()))
        return plain

    def rows(self, array: Array, name: str) -> Reader:
        return array.rows(name) if isinstance(array, _Matrix) else array.matrix(transposed=False)

    def columns(self, frame: Any) -> dict[str, Array]:
        names = map(_text, frame.attrs.get("column-order", ()))
        return {name: array for name in names if (array := self.array(frame.get(name), frame))}

    def index_name(self, frame: Any) -> str:
        return _text(frame.attrs["_index"])

    def index(self, frame: Any) -> Array:
        return self._part(frame[self.index_name(frame)], frame)

    def _part(self, node: Any, frame: Any = None) -> Array:
        if (array := self.array(node, frame)) is None:
            raise ValueError(f"{node.name} has the encoding {encoding_of(node)}, where an array is needed")
        return array

    def _categorical(self, codes: Any, categories: Any) -> Array:
        def blocks() -> Iterator[np.ndarray]:
            self.staging.require(200 * names.shape[0], f"Loading {categories.name}", "store the column as text")
            # With one category, whose code is 0, Zarr stores no chunk of codes at all.
            stored = self._part(codes).vector() if names.shape[0] > 1 else self._as_stored(codes)
            values = np.concatenate([*map(_objects, names.vector()), [None]])  # the code -1 is a gap
            return (values[block] for block in stored)

        names = self._part(categories)
        return _Column(codes.shape[0], names.kind, blocks)

    def _nullable(self, values: Any, mask: Any) -> Array:
        def blocks() -> Iterator[np.ndarray]:
            first = 0
            for block in plain.vector():
                # Zarr stores no chunk of a mask that hides nothing.
                yield np.where(mask[first : first + len(block)], np.array(None), block)
                first += len(block)

        plain = self._part(values)
        return _Column(plain.shape[0], plain.kind, blocks)

    def _as_stored(self, node: Any) -> Iterator[np.ndarray]:
        return sliced_vector(node, node.name, self.staging)

    def _sparse(self, group: Any, by_rows: bool) -> Array:
        def rows(name: str) -> Reader:
            data, indices, indptr = (self._part(group[part]).matrix(False) for part in ("data", "indices", "indptr"))
            data.name = indices.name = indptr.name = name
            stored = StoredCsr(data, indices, indptr, shape if by_rows else shape[::-1])
            if (stored.nnz or 0) > min(len(data), len(indices)) or (len(data) and not stored.nnz):
                raise ValueError(f"the offsets of {group.name} do not match its values")
            if by_rows:
                return stored
            if gaps := stored.gaps():
                warn(
                    f"{name} has no stored chunk for some values of {group.name}, from column {gaps[0][0]}, which "
                    "therefore read as 0. The store is incomplete: copy it again."
                )
            return csc_by_rows(data, indices, indptr, shape, self.staging)

        shape = tuple(int(size) for size in group.attrs["shape"])
        return _Matrix(shape, self._part(group["data"]).kind, rows)

    def _frame(self, frame: Any) -> Array:
        """A data frame in obsm, which is features if all its columns are plain numbers."""

        def rows(name: str) -> Reader:
            readers = [column.matrix(False) for column in columns]
            spans = cut(0, shape[0], max(1, STEP_VALUES // shape[1]))
            return self.staging.dense(np.column_stack([each.read(*span) for each in readers]) for span in spans)

        columns = list(self.columns(frame).values())
        shape = (self.index(frame).shape[0], len(columns))
        plain = columns and all(each.kind == "numbers" and not isinstance(each, _Column) for each in columns)
        return _Matrix(shape, "numbers" if plain else "mixed columns", rows)


def _objects(block: np.ndarray) -> np.ndarray:
    """Python's own values, with HDF5's bytes as text."""
    return np.fromiter(map(_text, block.tolist()), object, len(block))
