"""Check input rows, and map them to the PCA space. The map is part of the fitted model."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from argda_scale.errors import InputError
from argda_scale.io import sparse
from argda_scale.io.adapters import warn_of_absent
from argda_scale.io.formats.raw_table import LARGEST
from argda_scale.io.readers import Block, Reader, holds_counts
from argda_scale.messages import doubt
from argda_scale.preprocessing.encoding import is_clean

_PRECISE_VALUES = 2**22  # the largest basis that is worth a float64 copy
_SPARSE_SHARE = 0.15  # of a block's values. With more, the dense product is the faster
_FILL_GAPS = "drop that row, fill in the value, or give the rows as a data frame or table file, whose gaps are filled."
_CSR_PARTS = ("data", "indices", "indptr")


def as_float(block: Block, keep_sparse: bool) -> Block:
    """A float64 copy: canonical CSR if `keep_sparse`, else a C-ordered array."""
    if keep_sparse:
        copy = sparse.csr_array(block if sparse.issparse(block) else block.astype(np.float64)).astype(np.float64)
        copy.sum_duplicates()
        return copy
    return np.array(block.toarray() if sparse.issparse(block) else block, np.float64, order="C")


def whitening(covariance: np.ndarray, ridge: float) -> np.ndarray:
    """The map after which rows with this covariance, plus `ridge` in every direction, have the identity."""
    variances, axes = np.linalg.eigh(covariance.astype(np.float64))
    return axes / np.sqrt(np.maximum(variances, 0) + (ridge if ridge > 0 else 1))


def purity(near: np.ndarray, own: np.ndarray, labels: np.ndarray, beyond_chance: bool) -> float:
    """The share of the `near` rows, nearest first, that have the label of their `own` row.

    `beyond_chance` rescales it so that chance gives 0, and asks a row about no more neighbours than it has classmates.
    """
    same, classmates = labels[near] == labels[own, None], np.bincount(labels)[labels[own]] - 1
    if not beyond_chance:
        return float(same.mean())
    asked, chance = np.arange(near.shape[1]) < classmates[:, None], classmates.mean() / (len(labels) - 1)
    return float((same[asked].mean() - chance) / (1 - chance)) if asked.any() and chance < 1 else 1.0


def unit_rows(block: Block) -> Block:
    """Scale rows to unit length, in place. A zero row stays zero."""
    if sparse.issparse(block):
        lengths = np.sqrt(block.power(2).sum(axis=1))
        block.data /= np.repeat(np.where(lengths > 0, lengths, 1), np.diff(block.indptr))
    else:
        lengths = np.sqrt(np.einsum("ij,ij->i", block, block))
        block *= (1 / np.where(lengths > 0, lengths, 1))[:, None]
    return block


@dataclass(frozen=True)
class Kernel:
    """Nyström features: the kernel against the landmarks, times the inverse root of theirs."""

    name: str
    params: dict[str, float]
    landmarks: Block
    normalization: np.ndarray

    def __call__(self, block: Block) -> np.ndarray:
        from sklearn.metrics.pairwise import pairwise_kernels

        try:
            values = pairwise_kernels(block, self.landmarks, metric=self.name, filter_params=True, **self.params)
        except (ValueError, TypeError) as error:
            raise InputError(f"The {self.name} kernel cannot take these rows ({error}); choose another.") from None
        return values @ self.normalization.T


@dataclass(frozen=True)
class Clipping:
    """Values beyond ±`limit` go to the nearer of their column's `edges`."""

    limit: float
    edges: np.ndarray  # 2 × features, or 2 × 1 for rows that stay sparse

    def __call__(self, block: Block) -> Block:
        values = block.data if sparse.issparse(block) else block
        np.clip(values, *self.edges, out=values, where=np.abs(values) > self.limit)
        return block


@dataclass(frozen=True)
class Features:
    """Clip outliers, standardise, scale to unit length, and apply the kernel; each only if set."""

    keep_sparse: bool
    shift: np.ndarray | None = None  # a row for each domain number
    scale: np.ndarray | None = None
    unit: bool = False
    kernel: Kernel | None = None
    clipping: Clipping | None = None

    def __call__(self, block: Block, domain: np.ndarray | int) -> Block:
        block = self.standardized(block, domain)
        block = unit_rows(block) if self.unit else block
        return self.kernel(block) if self.kernel else block

    def sparing_zeros(self, block: Block) -> "Features":
        """These features, set to leave the block sparse if that is faster and changes only the rounding."""
        thin = sparse.issparse(block) and block.nnz < _SPARSE_SHARE * block.shape[0] * block.shape[1]
        spares = thin and self.shift is None and not (self.kernel or self.clipping)
        return replace(self, keep_sparse=True) if spares else self

    def standardized(self, block: Block, domain: np.ndarray | int) -> Block:
        block = as_float(block, self.keep_sparse)
        if self.clipping:
            block = self.clipping(block)
        if self.shift is not None:
            block -= self.shift[domain]
        if self.scale is not None and self.keep_sparse:
            domains = np.repeat(np.broadcast_to(domain, block.shape[0]), np.diff(block.indptr))
            block.data /= self.scale[domains, block.indices]
        elif self.scale is not None:
            block /= self.scale[domain]
        return block


@dataclass(frozen=True)
class Projection:
    """Features, centred and projected on their principal axes, in units where the total variance τ is 1."""

    features: Features
    mean: np.ndarray
    spread: float  # √τ
    basis: np.ndarray  # features × rank, float32
    origin: np.ndarray  # the projected mean, which centres sparse rows without making them dense

    def __call__(self, block: Block, domain: np.ndarray | int, precise: bool = False) -> np.ndarray:
        """Rows of the PCA space. With `precise` they are float64, so that a row's batch cannot show in them."""
        block = self.features(block, domain)
        dtype = np.float64 if precise else np.float32
        if sparse.issparse(block):
            return ((block / self.spread).astype(np.float32) @ self.basis - self.origin).astype(dtype)
        block -= self.mean
        block *= 1 / self.spread
        if precise and self.basis.size <= _PRECISE_VALUES:
            return block @ self.basis
        return (block.astype(np.float32) @ self.basis).astype(dtype, copy=False)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Plain numeric arrays that `from_arrays` reads back. Saved models store these names."""
        features, kernel = self.features, self.features.kernel
        options: dict[str, Any] = {"keep_sparse": features.keep_sparse, "unit": features.unit, "spread": self.spread}
        arrays = {"mean": self.mean, "basis": self.basis, "origin": self.origin}
        arrays |= {name: value for name in ("shift", "scale") if (value := getattr(features, name)) is not None}
        if features.clipping:
            options["limit"], arrays["edges"] = features.clipping.limit, features.clipping.edges
        if kernel:
            options |= {"kernel": kernel.name, "kernel_params": kernel.params}
            arrays |= {"normalization": kernel.normalization} | matrix_arrays(kernel.landmarks, "landmarks", "landmark")
            if features.keep_sparse:
                options["landmark_shape"] = list(map(int, kernel.landmarks.shape))
        return arrays | {"options": np.frombuffer(json.dumps(options).encode(), np.uint8)}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> "Projection":
        options, kernel = json.loads(arrays["options"].tobytes()), None
        if "kernel" in options:
            landmarks = stored_matrix(arrays, "landmarks", "landmark", options.get("landmark_shape", ()))
            kernel = Kernel(options["kernel"], options["kernel_params"], landmarks, arrays["normalization"])
        clipping = Clipping(options["limit"], arrays["edges"]) if "limit" in options else None
        scaling = arrays.get("shift"), arrays.get("scale"), options["unit"]
        features = Features(options["keep_sparse"], *scaling, kernel, clipping)
        return cls(features, arrays["mean"], options["spread"], arrays["basis"], arrays["origin"])


def matrix_arrays(matrix: Block, name: str, prefix: str) -> dict[str, np.ndarray]:
    """A dense matrix under `name`, or the three arrays of a CSR matrix under `prefix`."""
    if sparse.issparse(matrix):
        return {f"{prefix}_{part}": getattr(matrix, part) for part in _CSR_PARTS}
    return {name: matrix}


def stored_matrix(arrays: dict[str, np.ndarray], name: str, prefix: str, shape: Sequence[int]) -> Block:
    """The reverse of `matrix_arrays`. Only a CSR matrix needs its `shape`."""
    if name in arrays:
        return arrays[name]
    matrix = sparse.csr_array(tuple(arrays[f"{prefix}_{part}"] for part in _CSR_PARTS), tuple(shape))
    matrix.check_format()  # SciPy's kernels trust the indices
    return matrix


def embed_rows(mapping: np.ndarray, unit: bool, rows: np.ndarray) -> np.ndarray:
    """Z = X A, in the precision of `rows`."""
    embedded = rows @ mapping.astype(rows.dtype)
    return unit_rows(embedded) if unit else embedded


def _is_usable(block: Block) -> bool:
    values = block.data if sparse.issparse(block) else block
    return values.dtype.kind != "f" or not values.size or is_clean(values)


def check_values(reader: Reader, first: int, block: Block) -> None:
    """Refuse NaN and infinity, naming the first place that holds one."""
    if _is_usable(block):
        return
    entries = sparse.coo_array(as_float(block, sparse.issparse(block)))
    place = np.flatnonzero(~(np.abs(entries.data) < LARGEST))[0]
    row, column, value = first + entries.row[place], entries.col[place], entries.data[place]
    found = "NaN" if np.isnan(value) else "infinity" if np.isinf(value) else f"{value:g}, which is too large,"
    raise InputError(
        f"{reader.name} holds {found} in row {row}, column {reader.column_name(column)} (counting from 0); "
        + (_FILL_GAPS if found == "NaN" else "drop that row or fill in the value.")
    )


def checked_rows(reader: Reader, rows: np.ndarray) -> Block:
    """These ascending rows. If one holds a bad value, the error names the first such row of the whole input."""
    if not _is_usable(sample := reader.take(rows)):
        for first, block in reader.blocks():
            check_values(reader, first, block)
    return sample


def warn_of_gaps(reader: Reader) -> None:
    warn_of_absent(reader.name, reader.gaps())


def warn_of_counts(rows: Reader, expected: bool | None, other: str = "the data of the model's fit") -> None:
    """Warn if just one of `rows` and `other` is raw counts of genes. `expected` is `holds_counts` of the other."""
    if expected is not None and holds_counts(rows) == (not expected):
        counts, normalised = (other, rows.name) if expected else (rows.name, other)
        doubt(
            f"{counts} holds whole numbers, as raw counts are, and {normalised} does not. Normalise both in the "
            "same way, or name layers that are alike with --features and --target-features."
        )
