"""Cell Ranger's matrix of counts: an HDF5 file, or a folder of matrix.mtx with its barcodes and features."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from argda_scale.errors import InputError
from argda_scale.io import urls
from argda_scale.io.adapters import CSR_PARTS, StoredCsr, as_reader
from argda_scale.io.formats.anndata_store import GENE_BYTES, CellRows, Cells, decoded
from argda_scale.io.formats.base import VECTOR_STEP
from argda_scale.io.formats.containers import Array, Stored
from argda_scale.io.hints import Hints
from argda_scale.io.readers import STEP_VALUES, Reader
from argda_scale.io.staging import Entries, Staging, by_rows

# Below its comments, matrix.mtx has a line of sizes, and then a gene, a cell and a value in each.
_ENTRIES = {"sep": r"\s+", "comment": "%", "header": 0, "names": [0, 1, 2], "dtype": {0: int, 1: int, 2: float}}


def _genes(rows: Reader, name: str, ids: Any, symbols: Any, kinds: Any = ()) -> Reader:
    """Antibodies and guides are left out where there are genes, as some bear a gene's name."""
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
        staging.require(3 * GENE_BYTES * shape[1], f"Matching the genes of {path}", "select fewer")
        data, indices, indptr = (as_reader(group[part]) for part in CSR_PARTS)
        names = ("features/id", "features/name", "features/feature_type", "genes", "gene_names")
        columns = (decoded(group[name][:]) for name in names if name in group)
        return _genes(StoredCsr(data, indices, indptr, shape), path, *columns)

    if len(groups) > 1:
        raise InputError(f"{path} has a matrix for each of {len(groups)} genomes; save one of them as .h5ad.")
    group, shape = groups[0], tuple(groups[0]["shape"][:].tolist()[::-1])
    barcodes = Stored(group["barcodes"], f"the barcodes of {path}", staging)
    return Cells(path, {"X": Array(shape, "numbers", rows)}, shape[0], barcodes.vector, {}, hints, staging, close)


def _only(folder: str, *endings: str) -> str:
    """The packed file, where an unpacked copy lies beside it. GEO puts a sample's name before each file's."""
    names = {name.removesuffix(".gz"): name for name in urls.names_in(folder) if not name.startswith(".")}
    if len(found := [name for plain, name in names.items() if plain.endswith(endings)]) != 1:
        raise InputError(f"{folder} has {len(found)} files named {endings[0]}; give it the three files of one sample.")
    return urls.join(folder, found[0])


def open_file(path: str, hints: Hints, staging: Staging) -> Cells:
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
        size = 160 * min(STEP_VALUES, count) + 24 * min(cells, STEP_VALUES) + 3 * GENE_BYTES * genes
        staging.require(size, f"Reordering {matrix} by cells", "use Cell Ranger's .h5 file")
        with read(matrix, **_ENTRIES, chunksize=STEP_VALUES) as parts:
            counts = by_rows(entries(parts), (cells, genes), np.dtype(np.float32), staging)
        names = read(features).to_numpy(object).T
        return _genes(counts, path, *(names[:3] if len(names) > 1 else names[[0, 0]]))

    def ids() -> Iterator[np.ndarray]:
        with read(barcodes, chunksize=VECTOR_STEP // 4) as parts:
            yield from (part[0].to_numpy(object) for part in parts)

    matrix, barcodes = _only(path, "matrix.mtx"), _only(path, "barcodes.tsv")
    features = _only(path, "features.tsv", "genes.tsv")
    genes, cells, count = read(matrix, **_ENTRIES | {"header": None}, nrows=1).to_numpy(int)[0].tolist()
    return Cells(path, {"X": Array((cells, genes), "numbers", rows)}, cells, ids, {}, hints, staging)
