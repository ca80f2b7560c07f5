"""What AnnData and Cell Ranger both hold: matrices of cells by named genes, and columns that describe the cells."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from posixpath import basename
from typing import Any

import numpy as np

from argda_scale.errors import InputError
from argda_scale.io import sparse
from argda_scale.io.formats.base import LABEL_NAMES
from argda_scale.io.formats.containers import Array, Container, FileRows
from argda_scale.io.hints import Hints
from argda_scale.io.readers import STEP_VALUES, Block, Reader, stack
from argda_scale.io.staging import Staging
from argda_scale.messages import counted, fold, listing, warn
from argda_scale.preprocessing.values import holds_counts

Blocks = Callable[[], Iterator[np.ndarray]]  # reads a column
GENE_BYTES = 400  # to match one name
_IDS = "obs_names"


class Cells(Container):
    """Matrices with a row for each cell, by their paths in AnnData, and the columns of `obs` by their own names."""

    noun = "matrix or obs column"

    def __init__(
        self,
        path: str,
        matrices: dict[str, Array],
        length: int,
        ids: Blocks,
        obs: Mapping[str, Blocks],
        hints: Hints,
        staging: Staging,
        close: Callable[[], None] | None = None,
        index_name: str = _IDS,
    ) -> None:
        self.matrices, self.length, self.obs, self.hints, self.staging = matrices, length, obs, hints, staging
        # A column gives way to a matrix of its name, such as X, and is then obs/X.
        columns = {f"obs/{name}" if name in matrices else name: each for name, each in obs.items()}
        vectors = {name: Array((length,), "text", blocks=each) for name, each in (columns | {_IDS: ids}).items()}
        super().__init__(path, matrices | vectors, close)
        short = ["raw" if place == "raw/X" else basename(place) for place in matrices]
        self.aliases = {name: place for name, place in zip(short, matrices, strict=True) if short.count(name) == 1}
        self.aliases |= {f"obs/{name}": name for name in obs if name in columns} | {index_name: _IDS}

    def describe(self) -> str:
        matrices = listing(f"{name} ({' x '.join(map(str, each.shape))})" for name, each in self.matrices.items())
        return f"{matrices}, and in obs {listing(self.obs, 40)}"

    def find(self, name: str | None) -> str | None:
        """Also a key without its group, as X_pca."""
        if name == "id" and self.hints.id is None:
            return _IDS
        if name is None or (found := super().find(name)):
            return name and found
        alike = {own for alias, own in self.aliases.items() if fold(alias) == fold(name).lstrip("/")}
        return self.aliases.get(name) or (alike.pop() if len(alike) == 1 else None)

    def usual_labels(self, domain: str, features: str | None) -> list[str]:
        for names in (LABEL_NAMES, ("celltype", "celltypes"), ("y",)):
            if found := [name for name in self.obs if fold(name) in names]:
                return found
        return []

    def pick_features(
        self, domain: str, named: str | None, taken: Collection[str], flag: str, text: bool = False
    ) -> list[str]:
        if named is None and "X" not in self.matrices:
            raise self.unclear("has no X", flag)
        if named is None and self.hints.features:  # which then names the source's
            warn(f"{self.path} has no {self.hints.features!r}, so its X is used. {flag} confirms it, or names another.")
        return super().pick_features(domain, named or "X", taken, flag)

    def read(self, features: list[str], transposed: bool = False, along: Collection[str] = ()) -> Reader:
        if transposed:
            raise InputError(
                f"{self.path} says itself which are the cells; leave out --samples-in-columns. If the other "
                "file needs it, say which with --target-samples-in-columns or --target-samples-in-rows."
            )
        return super().read(features)

    def vector(self, name: str) -> Iterator[np.ndarray]:
        return self._cell_names() if name == _IDS else super().vector(name)

    def _cell_names(self) -> Iterator[np.ndarray]:
        """Past a million cells, repeats are estimated from a sample of the names' hashes."""
        hashes, thinning = [np.empty(0, np.int64)], 1 + self.length // 2**20
        self.staging.require(32 * self.length // thinning, f"Checking the obs_names of {self.path}", "use --id")
        for block in super().vector(_IDS):
            hashed = np.fromiter(map(hash, block), int)
            hashes.append(hashed[hashed % thinning == 0])
            yield block
        if repeats := thinning * np.count_nonzero(np.diff(np.sort(np.concatenate(hashes))) == 0):
            warn(
                f"{self.path}: {'about ' * (thinning > 1)}{counted(int(repeats), 'cell repeats', 'cells repeat')} the "
                "name of another, so the result cannot be joined to obs by name. "
                "Its rows are in the cells' order; or call "
                "obs_names_make_unique(), and save the file again."
            )


class CellRows(FileRows):
    """Columns of another reader: those at `positions`, where -1 gives zeros, or all.

    `namings` are the lists that may name them: var_names, and then the columns of var.
    """

    first_axis: np.ndarray | None = None  # its loadings, if the rows are scanpy's principal components

    def __init__(
        self,
        base: Reader,
        name: str,
        namings: Sequence[Sequence[Any]],
        positions: np.ndarray | None = None,
        of_genes: bool = True,
    ) -> None:
        super().__init__(base, name)
        self.of_genes, self.noun = of_genes, "genes" if of_genes else "columns"
        usable = (names for at, names in enumerate(namings) if not at or _tells_apart(names))
        self.namings = [tuple(map(str, names)) for names in usable if not is_range(names)]
        self.columns = self.namings[0] if self.namings else None
        self.positions = None if positions is None or np.array_equal(positions, range(base.shape[1])) else positions
        if self.positions is not None:  # whole rows are read first, a block at a time
            self.shape = (len(base), len(self.positions))
            self.nnz = None if base.nnz is None else min(base.nnz, len(base) * len(self.positions))
            values = 2 * STEP_VALUES + min(len(base), base.chunk_rows) * base.row_values
            self.decode_bytes += values * (base.dtype.itemsize + 8 * (base.nnz is not None))
        if of_genes:
            self.counts = holds_counts(self)

    def read(self, start: int, stop: int) -> Block:
        if self.positions is None:
            return super().read(start, stop)
        blocks = FileRows(self.base, self.name).blocks(start, stop)
        parts = [_pick(block, self.positions) for _, block in blocks]
        return stack(parts or [_pick(super().read(start, start), self.positions)])


def _pick(block: Block, positions: np.ndarray) -> Block:
    if not sparse.issparse(block):
        picked = block.take(positions, axis=1)
        picked[:, positions < 0] = 0
        return picked
    found = np.flatnonzero(positions >= 0).astype(block.indices.dtype)
    picked = block[:, positions[found]]
    return sparse.csr_array((picked.data, found[picked.indices], picked.indptr), (block.shape[0], len(positions)))


def _tells_apart(names: Sequence[Any]) -> bool:
    return 2 * len({name for name in names if isinstance(name, str)}) > len(names)


def is_range(names: Sequence[Any]) -> bool:
    """anndata numbers the genes that were given no names from 0, and R from 1."""
    return any(all(str(name) == str(at) for at, name in enumerate(names, first)) for first in (0, 1))
