"""Matrices of cells by named genes: AnnData in HDF5, in Zarr or as an object, and Cell Ranger's counts."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from posixpath import basename
from typing import Any

import numpy as np

from argda_scale.errors import InputError
from argda_scale.io import sparse, urls
from argda_scale.io.adapters import CSR_PARTS, StoredCsr, as_reader
from argda_scale.io.formats.base import LABEL_NAMES, VECTOR_STEP
from argda_scale.io.formats.containers import Array, Container, FileRows, Stored, kind_of
from argda_scale.io.hints import Hints
from argda_scale.io.readers import STEP_VALUES, Block, Reader, cut, holds_counts
from argda_scale.io.staging import Entries, Staging, by_rows, csc_by_rows
from argda_scale.messages import counted, fold, listing, warn

Blocks = Callable[[], Iterator[np.ndarray]]  # reads a column
Get = Callable[[str], Any]  # a store's array or group at a path, or None
Namings = Callable[[str], list[list[Any]]]  # reads the index and the columns of text of "var" or "raw/var"
_GENE_BYTES = 400  # to match one name
_IDS = "obs_names"
# Below its comments, matrix.mtx has a line of sizes, and then a gene, a cell and a value in each.
_MTX_ENTRIES = {"sep": r"\s+", "comment": "%", "header": 0, "names": [0, 1, 2], "dtype": {0: int, 1: int, 2: float}}


class Cells(Container):
    """Matrices with a row for each cell, by their paths in AnnData, and the columns of `obs` by their own names."""

    noun, orientation = "matrix or obs column", "says itself which are the cells"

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
        """A matrix is also found by its key alone, such as X_pca, and the cells' names by "id"."""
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
        if named is None and (wanted := self.hints.features or self.hints.usual_features):  # the source's or a model's
            warn(f"{self.path} has no {wanted!r}, so its X is used. {flag} confirms it, or names another.")
        return super().pick_features(domain, named or "X", taken, flag)

    def vector(self, name: str) -> Iterator[np.ndarray]:
        return self._cell_names() if name == _IDS else super().vector(name)

    def _cell_names(self) -> Iterator[np.ndarray]:
        """The cells' names, with a warning of repeats. Past a million cells, those are estimated from a sample."""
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
        return self.joined([_pick(block, self.positions) for _, block in blocks])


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
    """Whether the names only number the genes, as anndata does from 0 and R from 1 when they have none."""
    return any(all(str(name) == str(at) for at, name in enumerate(names, first)) for first in (0, 1))


def _text(value: Any) -> Any:
    return value.decode() if isinstance(value, bytes) else value


def _decoded(block: np.ndarray) -> np.ndarray:
    """Python's own values, with HDF5's bytes as text."""
    return np.fromiter(map(_text, block.tolist()), object, len(block))


def _blocks(column: Any) -> Iterator[np.ndarray]:
    """A pandas array as Python's own values, with None for a gap."""
    for start, stop in cut(0, len(column), VECTOR_STEP):
        yield np.where(column[start:stop].isna(), np.array(None), np.asarray(column[start:stop].astype(object)))


def _rows(matrix: Any, path: str, staging: Staging) -> Reader:
    """A reader for any matrix type of anndata's, on disk or in memory."""
    if getattr(matrix, "format", None) != "csc":
        return as_reader(matrix)
    parts = (matrix.group[part] if hasattr(matrix, "group") else getattr(matrix, part) for part in CSR_PARTS)
    data, indices, indptr = map(as_reader, parts)
    return csc_by_rows(StoredCsr(data, indices, indptr, matrix.shape[::-1]), path, staging)


def _matrix(value: Any, place: str, path: str, genes: Namings, loadings: Any, staging: Staging) -> Array:
    """The matrix at a place in AnnData. Its rows carry the names of its genes, or the first of scanpy's `loadings`."""

    def rows(_: bool) -> Reader:
        base = _rows(value, path, staging)
        if not place.startswith("obsm/"):
            names = genes("raw/var" if place == "raw/X" else "var")
            if len(names[0]) != base.shape[1]:
                raise ValueError(f"{place} has {base.shape[1]:,} columns, and var names {len(names[0]):,} genes")
            return CellRows(base, path, names)
        embedding = CellRows(base, path, [], of_genes=False)
        if place == "obsm/X_pca" and hasattr(loadings, "dtype"):
            embedding.first_axis = np.asarray(loadings[:, 0], np.float32)
        return embedding

    return Array(tuple(value.shape), kind_of(value.dtype), rows)


def _frame(columns: dict[str, Any], length: int, path: str, staging: Staging) -> Array:
    """A data frame in obsm, which is features if all its columns are plain numbers."""

    def rows(_: bool) -> Reader:
        for name, column in columns.items():
            if not isinstance(column, np.ndarray):
                Stored(column, f"{name!r} in {path}", staging).checked()
        spans = cut(0, length, max(1, STEP_VALUES // len(columns)))
        copy = staging.dense(np.column_stack([each[start:stop] for each in columns.values()]) for start, stop in spans)
        return CellRows(copy, path, [list(columns)], of_genes=False)

    plain = columns and all(kind_of(getattr(each, "dtype", np.dtype(object))) == "numbers" for each in columns.values())
    return Array((length, len(columns)), "numbers" if plain else "mixed columns", rows)


def _require_genes(names: int, path: str, staging: Staging) -> None:
    staging.require(_GENE_BYTES * names, f"Matching the genes of {path}", "keep fewer")


def _encoding(node: Any) -> str:
    return _text(getattr(node, "attrs", {}).get("encoding-type", ""))


def is_annotated(get: Get) -> bool:
    """Whether a store is AnnData. Before version 0.8, anndata did not mark its files."""
    if marked := _encoding(get("/")):
        return marked == "anndata"
    return all(
        "_index" in getattr(frame, "attrs", ()) or getattr(getattr(frame, "dtype", None), "names", None)
        for frame in map(get, ("obs", "var"))
    )


class _Store:
    """An AnnData file's elements. None is read until it is asked for."""

    def __init__(self, path: str, get: Get, staging: Staging) -> None:
        self.path, self.get, self.staging = path, get, staging

    def names(self, frame: str) -> list[str]:
        """The names of a data frame's index and then of its columns."""
        attributes = self.get(frame).attrs
        return list(map(_text, (attributes["_index"], *attributes.get("column-order", ()))))

    def stored(self, place: str, blank: bool = False) -> Stored:
        if not hasattr(node := self.get(place), "dtype"):
            raise ValueError(f"{place} is no array that can be opened")
        return Stored(node, f"{place} in {self.path}", self.staging, blank)

    def length(self, column: str) -> int:
        nodes = map(self.get, (column, f"{column}/values", f"{column}/codes"))
        return next((node.shape[0] for node in nodes if hasattr(node, "dtype")), 0)

    def column(self, frame: str, name: str) -> Iterator[np.ndarray]:
        """A column of obs or var, in blocks. anndata would read it whole, and millions of cells break the budget."""
        from anndata.io import read_elem
        from pandas.api.extensions import take

        node = self.get(place := f"{frame}/{name}")
        if _encoding(node).startswith("nullable"):
            first, mask = 0, self.stored(f"{place}/mask", blank=True).checked()
            for block in self.column(place, "values"):
                yield np.where(mask[first : (first := first + len(block))], np.array(None), block)
        elif _encoding(node) == "categorical":
            size = _GENE_BYTES * self.length(f"{place}/categories")
            self.staging.require(size, f"Loading the categories of {place} in {self.path}", "store the column as text")
            categories = np.asarray(read_elem(node["categories"]), object)
            codes = self.stored(f"{place}/codes", blank=len(categories) == 1).vector()
            yield from (take(categories, block, allow_fill=True) for block in codes)
        elif "categories" in getattr(node, "attrs", ()):  # anndata 0.7's, which it reads only with the whole frame
            categories = _decoded(self.get(frame)[node.attrs["categories"]][:])
            yield from (take(categories, block, allow_fill=True) for block in self.stored(place).vector())
        else:
            array = self.stored(place)
            yield from map(_decoded, array.vector()) if array.kind == "text" else array.vector()

    def may_name(self, place: str, genes: int) -> bool:
        """Whether a column of var may be text that tells genes apart. The other columns are never read."""
        if _encoding(node := self.get(place)) == "categorical":
            return 2 * self.length(f"{place}/categories") > genes
        if hasattr(node, "dtype"):
            return kind_of(node.dtype) == "text" or "categories" in node.attrs
        return _encoding(node) == "nullable-string-array"

    def genes(self, frame: str) -> list[list[str]]:
        index, *others = self.names(frame)
        length = self.length(f"{frame}/{index}")
        texts = [name for name in others if self.may_name(f"{frame}/{name}", length)]
        _require_genes(length * (1 + len(texts)), self.path, self.staging)
        return [[each for block in self.column(frame, name) for each in block.tolist()] for name in (index, *texts)]

    def matrix(self, place: str) -> Array | None:
        from anndata.io import sparse_dataset

        if isinstance(node := self.get(place), Array):  # one that cannot be opened
            return node
        if _encoding(node) == "dataframe":
            index, *names = self.names(place)
            columns = {name: self.get(f"{place}/{name}") for name in names}
            return _frame(columns, self.length(f"{place}/{index}"), self.path, self.staging)
        if _encoding(node) in ("csr_matrix", "csc_matrix"):
            node = sparse_dataset(node)
        if not getattr(node, "shape", None):
            return None
        return _matrix(node, place, self.path, self.genes, self.get("varm/PCs"), self.staging)


def open_annotated(
    path: str, get: Get, keys: Callable[[str], list[str]], hints: Hints, staging: Staging, close: Callable[[], None]
) -> Cells:
    if hasattr(get("obs"), "shape"):
        close()
        raise InputError(f"{path} is from anndata 0.6 or earlier; read it with anndata, and write it again.")
    store = _Store(path, get, staging)
    places = ["X", "raw/X", *(f"{group}/{key}" for group in ("layers", "obsm") for key in keys(group))]
    matrices = {place: matrix for place in places if (matrix := store.matrix(place))}
    index, *names = store.names("obs")
    ids, obs = partial(store.column, "obs", index), {name: partial(store.column, "obs", name) for name in names}
    return Cells(path, matrices, store.length(f"obs/{index}"), ids, obs, hints, staging, close, index)


def open_object(adata: Any, name: str, hints: Hints, staging: Staging) -> Cells:
    """An AnnData object, in memory or backed, which messages call `name`."""

    def genes(frame: str) -> list[list[str]]:
        var = adata.raw.var if frame == "raw/var" else adata.var
        return [var.index.tolist(), *(column.tolist() for _, column in var.items())]

    def matrix(place: str, value: Any) -> Array:
        if hasattr(value, "columns"):
            return _frame({str(key): np.asarray(each) for key, each in value.items()}, len(value), name, staging)
        return _matrix(value, place, name, genes, adata.varm.get("PCs"), staging)

    has_x = not adata.isbacked or "X" in adata.file
    values = {"X": adata.X if has_x else None, "raw/X": None if adata.raw is None else adata.raw.X}
    for group in ("layers", "obsm"):
        values |= {f"{group}/{key}": each for key, each in getattr(adata, group).items() if key}
    matrices = {place: matrix(place, each) for place, each in values.items() if hasattr(each, "shape")}
    obs = {str(key): partial(_blocks, each.array) for key, each in adata.obs.items()}
    return Cells(name, matrices, adata.n_obs, partial(_blocks, adata.obs_names.array), obs, hints, staging)


def _expressed_genes(rows: Reader, name: str, ids: Any, symbols: Any, kinds: Any = ()) -> Reader:
    """Cell Ranger's counts without antibodies and guides, some of which bear a gene's name, if it has any genes."""
    if len(ids) != rows.shape[1]:
        raise ValueError(f"its matrix has {rows.shape[1]:,} features, and it names {len(ids):,}")
    genes = np.flatnonzero([kind == "Gene Expression" for kind in kinds])
    kept = genes if len(genes) else np.arange(len(ids))
    return CellRows(rows, name, [symbols[kept].tolist(), ids[kept].tolist()], kept)


def count_groups(file: Any) -> list[Any]:
    """An HDF5 file's groups of counts: `matrix`, or before Cell Ranger 3 one for each genome."""
    groups = (file.get(name) for name in file)
    return [each for each in groups if hasattr(each, "keys") and {"barcodes", "shape", *CSR_PARTS} <= set(each)]


def open_counts(path: str, groups: list[Any], hints: Hints, staging: Staging, close: Callable[[], None]) -> Cells:
    def rows(_: bool) -> Reader:
        _require_genes(3 * shape[1], path, staging)
        data, indices, indptr = (as_reader(group[part]) for part in CSR_PARTS)
        names = ("features/id", "features/name", "features/feature_type", "genes", "gene_names")
        columns = (_decoded(group[name][:]) for name in names if name in group)
        return _expressed_genes(StoredCsr(data, indices, indptr, shape), path, *columns)

    if len(groups) > 1:
        raise InputError(f"{path} has a matrix for each of {len(groups)} genomes; save one of them as .h5ad.")
    group, shape = groups[0], tuple(groups[0]["shape"][:].tolist()[::-1])
    barcodes = Stored(group["barcodes"], f"the barcodes of {path}", staging)
    return Cells(path, {"X": Array(shape, "numbers", rows)}, shape[0], barcodes.vector, {}, hints, staging, close)


def _sample_file(folder: str, *endings: str) -> str:
    """The one file with such an ending, gzipped if both forms exist. GEO puts a sample's name before the ending."""
    names = {name.removesuffix(".gz"): name for name in urls.names_in(folder) if not name.startswith(".")}
    if len(found := [name for plain, name in names.items() if plain.endswith(endings)]) != 1:
        raise InputError(f"{folder} has {len(found)} files named {endings[0]}; give it the three files of one sample.")
    return urls.join(folder, found[0])


def open_count_folder(path: str, hints: Hints, staging: Staging) -> Cells:
    def read(file: str, **options: Any) -> Any:
        from pandas import read_csv

        options = {"sep": "\t", "header": None, "dtype": str, "na_filter": False} | options
        return read_csv(staging.local(file), compression="gzip" if file.endswith(".gz") else None, **options)

    def entries(parts: Any) -> Iterator[Entries]:
        done = 0
        for part in parts:
            staging.report(path, done := done + len(part), count)
            yield part[1].to_numpy() - 1, part[0].to_numpy() - 1, part[2].to_numpy()
        if done != count:
            raise ValueError(f"its matrix states {count:,} values, and holds {done:,}")

    def rows(_: bool) -> Reader:
        size = 160 * min(STEP_VALUES, count) + 24 * min(cells, STEP_VALUES) + 3 * _GENE_BYTES * genes
        staging.require(size, f"Reordering {matrix} by cells", "use Cell Ranger's .h5 file")
        with read(matrix, **_MTX_ENTRIES, chunksize=STEP_VALUES) as parts:
            counts = by_rows(entries(parts), (cells, genes), np.dtype(np.float32), staging)
        names = read(features).to_numpy(object).T
        return _expressed_genes(counts, path, *(names[:3] if len(names) > 1 else names[[0, 0]]))

    def ids() -> Iterator[np.ndarray]:
        with read(barcodes, chunksize=VECTOR_STEP // 4) as parts:
            yield from (part[0].to_numpy(object) for part in parts)

    matrix, barcodes = _sample_file(path, "matrix.mtx"), _sample_file(path, "barcodes.tsv")
    features = _sample_file(path, "features.tsv", "genes.tsv")
    genes, cells, count = read(matrix, **_MTX_ENTRIES | {"header": None}, nrows=1).to_numpy(int)[0].tolist()
    return Cells(path, {"X": Array((cells, genes), "numbers", rows)}, cells, ids, {}, hints, staging)
