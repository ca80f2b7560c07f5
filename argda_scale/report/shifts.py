"""The features that moved most between the source and the target, from a bounded sample of the input."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from argda_scale.domains import SOURCE, TARGET
from argda_scale.io.readers import Block, Reader
from argda_scale.job import Job
from argda_scale.preprocessing.encoding import in_user_units

_FEATURES = 10
_MOVED = 0.5
_DOMAINS = 8  # of each side; each costs a sample of the input
_STRETCHES, _FEWEST_STRETCHES, _STRETCH_ROWS = 32, 8, 128
_BATCH_VALUES, _DECODED_VALUES = 2**18, 2**25
_WIDEST = 2**16  # further columns are not compared
_OFTEN = 0.1  # a column that has one value in all but fewer rows has a spread that is mostly chance
_FEW_ROWS = 10  # and if fewer than so many rows of each sample have another, it is not listed


@dataclass(frozen=True)
class FeatureShift:
    name: str
    distance: float
    source: tuple[float, float]  # mean and standard deviation
    here: tuple[float, float]


@dataclass(frozen=True)
class DomainShift:
    domain: str
    rows: int  # that were sampled
    compared: int
    moved: int
    features: list[FeatureShift]  # those that moved most, in that order


@dataclass(frozen=True)
class Moments:
    """Of each column, over the sampled rows."""

    rows: int
    mean: np.ndarray
    deviation: np.ndarray
    usual: np.ndarray  # the commonest value, if one prevails
    unusual: np.ndarray  # the share that has another


def reading_bytes(reader: Reader) -> int:
    """The memory that `moments` needs."""
    rows = min(len(reader), 2 * (reader.chunk_rows + _stretch_rows(reader)))
    row_bytes = reader.row_values * (reader.dtype.itemsize + 8 * (reader.nnz is not None))
    batch = (64 if reader.encoding else 24) * _BATCH_VALUES
    return reader.decode_bytes + rows * row_bytes + batch + 96 * min(reader.shape[1], _WIDEST)


def _stretch_rows(reader: Reader) -> int:
    return max(1, min(_STRETCH_ROWS, _BATCH_VALUES // reader.row_values))


def _sample(reader: Reader, among: np.ndarray | int) -> Iterator[Block]:
    """Evenly spaced stretches of these rows, or of this many first ones: scattered rows would cost a pass."""
    length, chunk = _stretch_rows(reader), reader.chunk_rows
    size = among if isinstance(among, int) else len(among)
    if size <= _STRETCHES * length:
        rows = np.arange(size)
    else:
        count = max(_FEWEST_STRETCHES, min(_STRETCHES, _DECODED_VALUES // (chunk * reader.row_values)))
        starts = (2 * np.arange(count) + 1) * (size - length) // (2 * count)
        rows = np.unique(starts[:, None] + np.arange(length))
    rows = rows if isinstance(among, int) else among[rows]
    step = length + -length % chunk  # each stored chunk is decoded once
    for together in np.split(rows, np.flatnonzero(np.diff(rows // step)) + 1):
        block = reader.take(together)
        for start in range(0, len(together), length):
            yield block[start : start + length]


def moments(reader: Reader, among: np.ndarray | int | None = None, encoding: dict[str, Any] | None = None) -> Moments:
    """In a table's own units, if its `encoding` is given."""
    rows = 0
    usual, sums, squares, unusual = np.zeros((4, min(reader.shape[1], _WIDEST)))
    for stored in _sample(reader, len(reader) if among is None else among):
        block: Block = in_user_units(encoding, stored)[:, :_WIDEST].astype(np.float64)
        if not sparse.issparse(block):  # about the first block's median, so that an offset does not swamp the spread
            usual = usual if rows else np.quantile(block, 0.5, axis=0, method="lower")
            block -= usual
        rows += block.shape[0]
        unusual += np.ravel((block != 0).sum(axis=0))
        sums += np.ravel(block.sum(axis=0))
        squares += np.ravel((block.multiply(block) if sparse.issparse(block) else block * block).sum(axis=0))
    deviation = np.sqrt(np.maximum(squares / rows - (sums / rows) ** 2, 0))
    return Moments(rows, sums / rows + usual, deviation, usual, unusual / rows)


def shift_of(domain: str, source: Moments, here: Moments, names: tuple[str, ...] | None) -> DomainShift:
    """The distance is √(Δmean² + Δdeviation²) over the pooled deviation: Wasserstein's, between two normals."""
    unusual = np.maximum(source.unusual, here.unusual)
    widened = (here.deviation - source.deviation) * (unusual >= _OFTEN)
    gap = np.hypot(here.mean - source.mean, widened)
    pooled = np.hypot(source.deviation, here.deviation) / np.sqrt(2)
    distance = np.divide(gap, pooled, out=np.where(gap > 0, np.inf, 0), where=pooled > 0)
    rare = (unusual > 0) & (source.usual == here.usual)
    for side in (source, here):
        rare &= side.unusual < min(_FEW_ROWS / side.rows, 1 / 3)
    listed = np.flatnonzero(~rare)
    features = [
        FeatureShift(
            str(names[column]) if names else f"column {column}",
            float(distance[column]),
            *((float(side.mean[column]), float(side.deviation[column])) for side in (source, here)),
        )
        for column in listed[np.argsort(-distance[listed], kind="stable")[:_FEATURES]]
    ]
    return DomainShift(domain, here.rows, len(distance), int((distance[listed] > _MOVED).sum()), features)


def shifts_of(job: Job) -> list[DomainShift]:
    """From the whole source: of the target, then of the largest domains of each side that has several."""
    domains, encoding, names = job.domains, job.source.encoding, job.source.columns or job.target.columns
    own = domains.n_source - len(domains.copies)
    source, sizes = moments(job.source, own, encoding), domains.domain_sizes
    shifts = [shift_of("The target", source, moments(job.target, None, encoding), names)]
    for side, word, reader, rows in ((TARGET, "Target", job.target, None), (SOURCE, "Source", job.source, own)):
        largest = sorted(domains.domain_names.numbers(side).items(), key=lambda domain: -sizes[domain[1]])[:_DOMAINS]
        for name, number in largest:
            among = np.flatnonzero(domains.domain_of(side, slice(rows)) == number)
            shifts.append(shift_of(f"{word} domain {name}", source, moments(reader, among, encoding), names))
    return shifts
