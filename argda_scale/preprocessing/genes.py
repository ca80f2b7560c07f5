"""Match the columns of two single-cell studies: genes by name, or an embedding whose axes both share."""

import re
import shutil
import tempfile
import weakref
from collections import Counter
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from argda_scale.errors import InputError
from argda_scale.io.formats.anndata_store import CellRows, is_range, open_object
from argda_scale.io.formats.raw_table import plain_numbers
from argda_scale.io.hints import Hints
from argda_scale.io.readers import Reader
from argda_scale.io.staging import Staging
from argda_scale.messages import doubt, listing, warn
from argda_scale.preprocessing.features import as_float, warn_of_counts

Names = tuple[str, ...]
Overlap = dict[str, int]  # how many genes are "shared", in the "source" (or model) and in the "target"
_LEAST_SHARED = 0.1  # of the shorter list. Below it, the names are of two kinds that meet by chance
_LEAST_FOUND = 0.5  # of a model's genes, since the others are read as 0
_VERSIONED = re.compile(r"(?<=\d{11})\.\d+$")  # as in ENSG00000254647.6
_LEADING = 4  # columns of a PCA, which even a randomised solver finds well
_ORTHOGONAL = 0.05  # in standard errors of a correlation: what rounding gives, and a sample of rows does not
_LEAST_LOADINGS = 0.1  # of two files' loadings, if they are of one PCA. Each may since have dropped genes


def _may_be_places(names: Names) -> bool:
    """Whether the names are bare numbers, or gene_0, gene_1 and so on, which need not mean the same in two files."""
    return all(map(str.isdigit, names)) or is_range([re.sub(r"^\D*0*(?=\d)", "", name) for name in names])


def _once(names: Sequence[str]) -> dict[str, int]:
    counts = Counter(names)
    return {name: position for position, name in enumerate(names) if counts[name] == 1}


def _positions(wanted: Names, own: Names) -> np.ndarray:
    """Where each wanted gene is among `own`, or -1. A name that repeats does not say which gene it is."""
    if wanted == own:
        return np.arange(len(own))
    positions = np.full(len(wanted), -1)
    # Ins1 finds INS1, where that is the only match.
    for spell in (str, lambda name: _VERSIONED.sub("", name.strip().casefold())):
        there = _once(list(map(spell, own)))
        for name, position in _once(list(map(spell, wanted))).items():
            positions[position] = there.get(name, positions[position])
    return positions


def _best_match(ours: Sequence[Names], theirs: Sequence[Names]) -> tuple[Names, Names, np.ndarray]:
    """The pair of namings that matches the most genes, with real names before what may be places."""

    def merit(match: tuple[Names, Names, np.ndarray]) -> tuple[bool, int]:
        wanted, own, positions = match
        shared = int(np.count_nonzero(positions >= 0))
        enough = shared >= _LEAST_SHARED * min(len(wanted), len(own))
        return enough and not _may_be_places(wanted) and not _may_be_places(own), shared * enough

    return max(((wanted, own, _positions(wanted, own)) for wanted, own in product(ours, theirs)), key=merit)


def _namings(rows: Reader, headings: Sequence[str] | None = None) -> list[Names]:
    names = rows.columns or headings
    return rows.namings if isinstance(rows, CellRows) else [tuple(names)] if names else []


def _chosen(rows: Reader, names: Sequence[str], positions: np.ndarray, of_genes: bool) -> Reader:
    base = rows.base if isinstance(rows, CellRows) and rows.positions is None else rows
    chosen = CellRows(base, rows.name, [names], positions, of_genes)
    vars(chosen)["uncut"] = rows  # with all its genes, of which a baseline may need more
    return chosen


def _repeats(*lists: Sequence[str]) -> str:
    repeated = sorted({name for names in lists for name, count in Counter(names).items() if count > 1})
    return f" A name that a file has twice matches nothing: {listing(repeated, 6)}." if repeated else ""


def _too_few(owner: str, wanted: Names, name: str, own: Names, shared: int, noun: str) -> InputError:
    remedy = ", named by symbols or Ensembl ids in var_names or in a column of var" * (noun == "genes")
    return InputError(
        f"{name} has only {shared:,} of the {len(wanted):,} {noun} of {owner}, which is too few. It names its "
        f"{len(own):,} as {', '.join(own[:3])}, and {owner} as {', '.join(wanted[:3])}; give both the same "
        f"{noun}{remedy}.{_repeats(wanted, own)}"
    )


def _warn_of_position(unnamed: str, named: str) -> None:
    doubt(f"The columns of {named} are matched by position, since {unnamed} names none; check their order.")


def share_genes(
    source: Reader, target: Reader, headings: Sequence[str] | None = None
) -> tuple[Reader, Reader, Overlap | None]:
    """Cut both domains to the columns that they share, in the source's order, if either holds named genes.

    `headings` name the columns of a target that is a table.
    """
    cells = [rows for rows in (source, target) if isinstance(rows, CellRows)]
    if len(cells) == 2 and not any(rows.of_genes for rows in cells):
        check_shared_axes(source, target, [rows.first_axis for rows in cells])
    named, overlap = next((rows for rows in cells if rows.namings), None), None
    if named:
        source, target = plain_numbers(source), plain_numbers(target)  # a gene is not scaled or filled as a column is
    ours, theirs = _namings(source), _namings(target, headings)
    if named and ours and theirs:
        wanted, own, positions = _best_match(ours, theirs)
        kept = np.flatnonzero(positions >= 0)
        if len(kept) < _LEAST_SHARED * min(len(wanted), len(own)):
            raise _too_few(source.name, wanted, target.name, own, len(kept), named.noun)
        if len(kept) < max(len(wanted), len(own)):
            warn(
                f"The fit uses the {len(kept):,} {named.noun} that both files name, of {len(wanted):,} in "
                f"{source.name} and {len(own):,} in {target.name}.{_repeats(wanted, own)}"
            )
        names = [wanted[position] for position in kept]
        source = _chosen(source, names, kept, named.of_genes)
        target = _chosen(target, names, positions[kept], named.of_genes)
        overlap = {"shared": len(kept), "source": len(wanted), "target": len(own)} if named.of_genes else None
    elif named and source.shape[1] == target.shape[1]:
        _warn_of_position(*((target.name, source.name) if ours else (source.name, target.name)))
    warn_of_counts(target, source.counts, source.name)
    return source, target, overlap


def gene_hints(source: Reader, target: Reader) -> dict[str, bool]:
    """For a model's `file_hints`, if its columns were matched by name: whether the two domains' orders differed."""
    if not (isinstance(source, CellRows) and isinstance(target, CellRows) and source.columns and target.columns):
        return {}
    ours, theirs = (np.arange(rows.shape[1]) if rows.positions is None else rows.positions for rows in (source, target))
    return {"genes_moved": not np.array_equal(ours, theirs)}


def require_names(rows: Reader, file_hints: dict[str, Any]) -> None:
    """Refuse new rows without names for a model whose two domains had their genes in different orders."""
    if file_hints.get("genes_moved") and not rows.columns:
        raise InputError(
            f"{rows.name} does not name its genes, and the reference and the query had theirs in different orders, so "
            "either could be meant; give the AnnData itself, or a table with a column named after each gene."
        )


def new_cells(X: Any, wanted: Sequence[str] | None, width: int, file_hints: dict[str, Any]) -> Reader:
    """The model's genes of an AnnData object, from the layer that the fit read; or those of a checked matrix."""
    if not isinstance(X, Reader):
        staging, layer = Staging(Path(tempfile.mkdtemp(prefix="argda-"))), file_hints.get("features")
        weakref.finalize(staging, shutil.rmtree, staging.folder, ignore_errors=True)
        file = open_object(X, "X", Hints(features=layer), staging)
        X = file.read(file.pick_features("target", file.find(layer), (), "annotate's features="))
        X.staging = staging  # the copy of a backed CSC matrix lasts as long as this reader
    elif X.columns:
        X = CellRows(plain_numbers(X), X.name, [X.columns])
    require_names(X, file_hints)
    return model_genes(X, wanted, width)[0]


def model_genes(
    rows: Reader, wanted: Sequence[str] | None, width: int, owner: str = "the model"
) -> tuple[Reader, Overlap | None]:
    """Put new cells on the `wanted` genes, with 0 for any that they lack. Other rows pass unchanged."""
    if not isinstance(rows, CellRows):
        return rows, None
    if not rows.of_genes:
        warn_of_own_axes(rows)
    if not wanted or not rows.namings:
        if rows.shape[1] == width and (wanted or rows.namings):
            _warn_of_position(*((rows.name, "the model") if wanted else ("the model", rows.name)))
        return rows, None
    wanted, own, positions = _best_match([tuple(wanted)], rows.namings)
    lacking = [wanted[position] for position in np.flatnonzero(positions < 0).tolist()]
    shared = len(wanted) - len(lacking)
    if shared < (_LEAST_FOUND if rows.of_genes else 1) * len(wanted):
        raise _too_few(owner, wanted, rows.name, own, shared, rows.noun)
    if lacking:
        doubt(
            f"{rows.name} has {shared:,} of {owner}'s {len(wanted):,} genes. The others are read as 0, which can "
            f"cost accuracy: {listing(lacking, 6)}. Fit {owner} again on the shared genes.{_repeats(wanted, own)}"
        )
    overlap = {"shared": shared, "source": len(wanted), "target": len(own)} if rows.of_genes else None
    return _chosen(rows, wanted, positions, rows.of_genes), overlap


def _products(rows: Reader) -> np.ndarray:
    """The inner products of the leading columns. With very few, a column of ones joins them."""
    blocks = (as_float(block[:, :_LEADING], False) for _, block in rows.blocks())
    padded = (np.column_stack([block, np.ones(len(block))])[:, :_LEADING] for block in blocks)
    return np.sum([block.T @ block for block in padded], axis=0)


def _are_own_axes(products: np.ndarray, rows: int) -> bool:
    """Whether the columns are orthogonal, as principal components are over only the rows that they came from."""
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
        differ = len(np.intersect1d(loadings[0], loadings[1])) < _LEAST_LOADINGS * min(map(len, loadings))
        apart |= differ and not _are_own_axes(ours + theirs, len(source) + len(target))  # or a joint one came later
    if apart:
        raise InputError(
            f"{source.name} and {target.name} each have a PCA of their own, so the axes are not shared. Leave out "
            "--features to use the genes; or put both on the axes of one PCA, and save that under a new key of obsm."
        )


def warn_of_own_axes(rows: Reader) -> None:
    """Doubt new rows that have a PCA of their own. A model does not record the PCA that its rows came from."""
    if _are_own_axes(_products(rows), len(rows)):
        doubt(
            f"{rows.name} has a PCA of its own, whose axes are not shared unless the model was fitted on that very "
            "one; project these cells on the axes of the fit."
        )
