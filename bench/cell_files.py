"""AnnData files for the benchmarks: generated cells, written a block at a time by anndata."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
from anndata.io import sparse_dataset, write_elem
from scipy import sparse

GENES, TYPES, STATES = 2_000, 16, 12
BATCH_EFFECT = 2.0  # the deviation of the log of each gene's capture rate in the query
_BLOCK_CELLS, _TABLE = 10_000, 2**16
_MOLECULES = {"reference": 400, "query": 280}  # the median in a cell, among these genes

Block = tuple[sparse.csr_matrix, np.ndarray]  # cells, and their types' numbers


def write_cells(path: Path, blocks: Iterable[Block], genes: Sequence[str], types: Sequence[str]) -> None:
    """The file takes its name once it is whole."""
    codes = []
    with h5py.File(partial := path.with_suffix(".partial"), "w") as file:
        file.attrs.update({"encoding-type": "anndata", "encoding-version": "0.1.0"})
        for values, labels in blocks:
            if codes:
                sparse_dataset(file["X"]).append(values)
            else:
                write_elem(file, "X", values)
            codes.append(labels)
        # Text is kept as objects, since anndata 0.12 cannot write pandas 3's strings.
        labels = pd.Categorical.from_codes(np.concatenate(codes), pd.Index(types, object))
        names = pd.Index([f"{path.stem}-{row}" for row in range(len(labels))], object)
        write_elem(file, "obs", pd.DataFrame({"cell_type": labels}, names))
        write_elem(file, "var", pd.DataFrame(index=pd.Index(genes, object)))
    partial.replace(path)


def _study(name: str, effect: float) -> tuple[np.ndarray, np.ndarray]:
    """The types' shares, and for each programme (the types, then the states) a table to draw its genes from."""
    rng = np.random.default_rng(0)
    programmes = TYPES + STATES

    def markers(count: int, share: float) -> np.ndarray:
        return rng.normal(0, 1.5, (count, GENES)) * (rng.random((count, GENES)) < share)

    # Types come in families of four, which differ in few genes.
    types = np.repeat(markers(TYPES // 4, 0.1), 4, axis=0) + markers(TYPES, 0.03)
    levels = rng.normal(0, 1, GENES) + np.vstack([types, markers(STATES, 0.1)])
    shares = 0.8 ** rng.permutation(TYPES)
    if name == "query":  # another protocol captures each gene at another rate, which depends a little on the type
        levels += rng.normal(0, effect, GENES) + rng.normal(0, 0.2, (programmes, GENES))
        shares *= rng.lognormal(0, 0.5, TYPES)
    ends = np.cumsum(np.exp(levels), axis=1)
    tables = [np.searchsorted(row / row[-1], (np.arange(_TABLE) + 0.5) / _TABLE) for row in ends]
    return shares / shares.sum(), np.array(tables, np.int16)


def generated(name: str, cells: int, effect: float = BATCH_EFFECT) -> Iterator[Block]:
    """Each molecule comes from the cell's type or from one of its states. Values are log(1 + counts per 10,000)."""
    (shares, tables), rng = _study(name, effect), np.random.default_rng([1, name == "query"])
    for start in range(0, cells, _BLOCK_CELLS):
        rows = min(_BLOCK_CELLS, cells - start)
        types, own = rng.choice(TYPES, rows, p=shares), rng.beta(7, 3, (rows, 1))
        weights = np.hstack([own * np.eye(TYPES)[types], (1 - own) * rng.dirichlet(np.full(STATES, 0.3), rows)])
        depth = np.ceil(rng.lognormal(np.log(_MOLECULES[name]), 0.4, rows)).astype(int)
        programme = np.repeat(np.tile(np.arange(len(tables)), rows), rng.multinomial(depth, weights).ravel())
        genes = tables[programme, rng.integers(_TABLE, size=len(programme))]
        ones = np.ones(len(genes), np.float32)
        values = sparse.csr_matrix((ones, genes, np.append(0, np.cumsum(depth))), (rows, GENES)).tocsc()
        values.sum_duplicates()  # by columns the cells are in order already, so nothing is sorted
        values.data = np.log1p(values.data * (1e4 / depth).astype(np.float32)[values.indices])
        yield values.tocsr(), types
