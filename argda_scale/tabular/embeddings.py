"""Whether two domains' embeddings lie on the same axes. Each PCA has its own signs and rotation."""

from collections.abc import Sequence

import numpy as np

from argda_scale.basics.wording import doubt
from argda_scale.blocks.readers import Reader
from argda_scale.errors import InputError
from argda_scale.preparation.features import as_float

_COLUMNS = 4  # the leading ones, which even a randomised solver finds well
_ORTHOGONAL = 0.05  # in standard errors of a correlation: what rounding gives, and a sample of rows does not
_LEAST_SHARED = 0.1  # of two files' loadings, if they are of one PCA. Each may since have dropped genes


def _products(rows: Reader) -> np.ndarray:
    """The inner products of the leading columns. With very few, a column of ones joins them."""
    blocks = (as_float(block[:, :_COLUMNS], False) for _, block in rows.blocks())
    padded = (np.column_stack([block, np.ones(len(block))])[:, :_COLUMNS] for block in blocks)
    return np.sum([block.T @ block for block in padded], axis=0)


def _are_own_axes(products: np.ndarray, rows: int) -> bool:
    """Principal components are exactly orthogonal over the rows that they were found from, and over no others."""
    lengths = np.sqrt(np.diag(products))
    orthogonal = abs(products) < np.outer(lengths, lengths) * _ORTHOGONAL / np.sqrt(rows)
    return len(products) > 2 and bool(orthogonal[np.triu_indices(len(products), 1)].all())


def check_shared_axes(source: Reader, target: Reader, first_axes: Sequence[np.ndarray | None]) -> None:
    """Refuse two separate PCAs. `first_axes` are the loadings that each file keeps, which outlast a filter of rows."""
    ours, theirs = _products(source), _products(target)
    if ours.shape != theirs.shape or np.allclose(ours, theirs):  # the same rows
        return
    apart = _are_own_axes(ours, len(source)) and _are_own_axes(theirs, len(target))
    if len(loadings := [np.setdiff1d(axis, 0) for axis in first_axes if axis is not None]) == 2:
        differ = len(np.intersect1d(loadings[0], loadings[1])) < _LEAST_SHARED * min(map(len, loadings))
        apart |= differ and not _are_own_axes(ours + theirs, len(source) + len(target))  # or a joint one came later
    if apart:
        raise InputError(
            f"{source.name} and {target.name} each have a PCA of their own, so the axes are not shared. Leave out "
            "--features to use the genes; or put both on the axes of one PCA, and save that under a new key of obsm."
        )


def warn_of_own_axes(rows: Reader) -> None:
    """For new rows. A model does not record the PCA that its rows came from."""
    if _are_own_axes(_products(rows), len(rows)):
        doubt(
            f"{rows.name} has a PCA of its own, whose axes are not shared unless the model was fitted on that very "
            "one; project these cells on the axes of the fit."
        )
