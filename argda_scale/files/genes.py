"""Genes, matched by name. Two studies seldom list the same ones, so the fit takes those that both have."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from argda_scale.basics import sparse
from argda_scale.basics.wording import listing, warn
from argda_scale.blocks.readers import STEP_VALUES, Block, Reader, stack
from argda_scale.errors import InputError
from argda_scale.tabular.encoder import plain_numbers

Overlap = dict[str, int]  # how many genes are "shared", in the "source" (or model) and in the "target"
_LEAST_SHARED = 0.1  # of the shorter list. Below it, the names are of two kinds that meet by chance
_LEAST_FOUND = 0.5  # of a model's genes, since the others are read as 0
_PROBED_VALUES = 2**16


class GeneRows(Reader):
    """Columns of another reader, under the names `genes`. Those at `positions`, where -1 gives zeros, or all."""

    def __init__(self, base: Reader, genes: Sequence[str], positions: np.ndarray | None = None) -> None:
        self.base, self.genes, self.positions = base, tuple(genes), positions
        self.shape, self.dtype, self.name, self.columns = (len(base), len(genes)), base.dtype, base.name, self.genes
        self.chunk_rows, self.decode_bytes, self.portable = base.chunk_rows, base.decode_bytes, base.portable
        self.nnz = None if base.nnz is None else min(base.nnz, len(base) * len(genes))
        if positions is not None:  # whole rows are read first, a block at a time
            values = 2 * STEP_VALUES + min(len(base), base.chunk_rows) * base.row_values
            self.decode_bytes += values * (base.dtype.itemsize + 8 * (base.nnz is not None))

    @property
    def row_values(self) -> int:
        return self.shape[1] if self.nnz is None else min(self.base.row_values, self.shape[1] + 1)

    def gaps(self) -> list[tuple[int, int]]:
        return self.base.gaps()

    def read(self, start: int, stop: int) -> Block:
        self.base.name = self.name
        if self.positions is None:
            return self.base.read(start, stop)
        parts = [self._pick(block, self.positions) for _, block in self.base.blocks(start, stop)]
        return stack(parts or [self._pick(self.base.read(start, start), self.positions)])

    def _pick(self, block: Block, positions: np.ndarray) -> Block:
        if not sparse.issparse(block):
            picked = block.take(positions, axis=1)
            picked[:, positions < 0] = 0
            return picked
        found = np.flatnonzero(positions >= 0).astype(block.indices.dtype)
        picked = block[:, positions[found]]
        return sparse.csr_array((picked.data, found[picked.indices], picked.indptr), (block.shape[0], len(positions)))


def _once(names: Sequence[str]) -> dict[str, int]:
    counts = Counter(names)
    return {name: position for position, name in enumerate(names) if counts[name] == 1}


def _positions(wanted: Sequence[str], own: Sequence[str]) -> np.ndarray:
    """Where each wanted gene is among `own`, or -1. A name that repeats does not say which gene it is."""
    if tuple(wanted) == tuple(own):
        return np.arange(len(own))
    positions = np.full(len(wanted), -1)
    for spell in (str, lambda name: name.strip().casefold()):  # as Ins1 and INS1, where that is the only match
        there = _once([spell(name) for name in own])
        for name, position in _once([spell(name) for name in wanted]).items():
            positions[position] = there.get(name, positions[position])
    return positions


def _chosen(rows: Reader, genes: Sequence[str], positions: np.ndarray) -> Reader:
    base = rows.base if isinstance(rows, GeneRows) else rows
    base.name = rows.name
    return GeneRows(base, genes, None if np.array_equal(positions, np.arange(rows.shape[1])) else positions)


def _repeats(*lists: Sequence[str]) -> str:
    repeated = sorted({name for names in lists for name, count in Counter(names).items() if count > 1})
    return f" A name that a file has twice matches nothing: {listing(repeated, 6)}." if repeated else ""


def _too_few(owner: str, wanted: Sequence[str], rows: Reader, own: Sequence[str], shared: int) -> InputError:
    return InputError(
        f"{rows.name} has only {shared:,} of the {len(wanted):,} genes of {owner}, which is too few. It names its "
        f"{len(own):,} as {', '.join(own[:3])}, and {owner} as {', '.join(wanted[:3])}; give both the same genes, "
        f"under var_names of one kind, such as symbols or Ensembl ids.{_repeats(wanted, own)}"
    )


def _warn_of_position(unnamed: str, named: str) -> None:
    warn(f"The genes of {named} are matched by position, since {unnamed} does not name its features.")


def _holds_counts(rows: Reader) -> bool | None:
    """Whether the first cells are raw counts, or None if they are too small to tell."""
    block = rows.read(0, min(len(rows), max(1, _PROBED_VALUES // rows.row_values)))
    values = block.data if sparse.issparse(block) else block
    if (values != np.round(values)).any():
        return False
    return True if values.max(initial=0) > 1 else None


def _warn_of_scales(source: Reader, target: Reader) -> None:
    if {first := _holds_counts(source), _holds_counts(target)} == {True, False}:
        counts, other = (source, target) if first else (target, source)
        warn(
            f"{counts.name} holds whole numbers, as raw counts are, and {other.name} does not. Normalise both in the "
            "same way, or name layers that are alike with --features and --target-features."
        )


def share_genes(
    source: Reader, target: Reader, headings: Sequence[str] | None = None
) -> tuple[Reader, Reader, Overlap | None]:
    """If either domain is of genes: both, cut to the genes that they share, in the source's order.

    `headings` name the columns of a target that is a table.
    """
    if not isinstance(source, GeneRows) and not isinstance(target, GeneRows):
        return source, target, None
    source, target = plain_numbers(source), plain_numbers(target)  # a gene is not scaled or filled as a column is
    wanted, own = source.columns, target.columns or headings
    if wanted is None or own is None:
        if source.shape[1] == target.shape[1]:
            _warn_of_position(*((target.name, source.name) if wanted else (source.name, target.name)))
        return source, target, None
    positions = _positions(wanted, own)
    kept = np.flatnonzero(positions >= 0)
    if len(kept) < _LEAST_SHARED * min(len(wanted), len(own)):
        raise _too_few(source.name, wanted, target, own, len(kept))
    if len(kept) < max(len(wanted), len(own)):
        warn(
            f"The fit uses the {len(kept):,} genes that both files name, of {len(wanted):,} in {source.name} and "
            f"{len(own):,} in {target.name}.{_repeats(wanted, own)}"
        )
    genes = [wanted[position] for position in kept]
    overlap = {"shared": len(kept), "source": len(wanted), "target": len(own)}
    source, target = _chosen(source, genes, kept), _chosen(target, genes, positions[kept])
    _warn_of_scales(source, target)
    return source, target, overlap


def model_genes(rows: Reader, wanted: Sequence[str] | None, width: int) -> tuple[Reader, Overlap | None]:
    """If new rows are of genes: those that a model was fitted on, in its order, with 0 for any that they lack."""
    if not isinstance(rows, GeneRows):
        return rows, None
    if not wanted:
        if rows.shape[1] == width:
            _warn_of_position("the model", rows.name)
        return rows, None
    positions = _positions(wanted, rows.genes)
    lacking = [wanted[position] for position in np.flatnonzero(positions < 0).tolist()]
    shared = len(wanted) - len(lacking)
    if shared < _LEAST_FOUND * len(wanted):
        raise _too_few("the model", wanted, rows, rows.genes, shared)
    if lacking:
        warn(
            f"{rows.name} has {shared:,} of the model's {len(wanted):,} genes. The others are read as 0, which can "
            f"cost accuracy: {listing(lacking, 6)}. A new fit with this file as the target uses only the shared "
            f"genes.{_repeats(wanted, rows.genes)}"
        )
    return _chosen(rows, wanted, positions), {"shared": shared, "source": len(wanted), "target": len(rows.genes)}
