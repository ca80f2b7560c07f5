"""A model's bounded memory of each class: the input rows that an update takes as its source, and their choice."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from argda_scale.domains import SOURCE, TARGET
from argda_scale.execution.layout import Layout
from argda_scale.execution.samples import Draws, first_of_each, first_rows
from argda_scale.io import sparse
from argda_scale.io.readers import Block, MemoryReader, Reader, cut, stack
from argda_scale.job import Job
from argda_scale.preprocessing.features import Features

FLOOR = 32  # rows that a rare class gets before the rest are shared out
_MOST_ANCHORS, _MOST_RECENT, _ROWS_A_CLASS = 8_192, 2_048, 16
_ANCHOR_BYTES, _RECENT_BYTES = 2**25, 2**24


@dataclass(frozen=True)
class Exemplars:
    """Anchors have true labels. The others are recent target rows, with the model's. Each kind is newest first."""

    rows: Block  # encoded but not scaled, so that a later batch need not lie in this fit's PCA space
    labels: np.ndarray  # class numbers
    anchor: np.ndarray
    latest: np.ndarray  # whether the row is of the fitted target
    cosines: np.ndarray  # 2: how alike the anchors' class means and the first target's were; NaN until that is needed
    origins: np.ndarray | None = None  # the anchors as they were first given, once an update has moved them

    @property
    def older(self) -> np.ndarray:
        """Whether each row is a recent one from before the fitted target."""
        return ~self.anchor & ~self.latest

    def with_origins(self) -> "Exemplars":
        """The exemplars with `origins`, before their anchors move. Sparse anchors are never moved."""
        has_copy = self.origins is not None or sparse.issparse(self.rows)
        return self if has_copy else replace(self, origins=self.rows[self.anchor])

    def subset(self, kept: np.ndarray) -> "Exemplars":
        """The rows that a mask marks, among which are all the anchors."""
        parts = {name: getattr(self, name)[np.flatnonzero(kept)] for name in ("rows", "labels", "anchor", "latest")}
        return replace(self, **parts)


def most_exemplars(n_classes: int, row_bytes: int = 1) -> tuple[int, int]:
    """The most anchors, and the most rows of the latest batch. The older batches may have as many again."""
    anchors = min(max(_MOST_ANCHORS, _ROWS_A_CLASS * n_classes), _ANCHOR_BYTES // row_bytes)
    return max(anchors, n_classes), min(max(_MOST_RECENT, _ROWS_A_CLASS * n_classes), _RECENT_BYTES // row_bytes)


def row_bytes(layout: Layout, dtype: Any) -> int:
    size = np.dtype(dtype).itemsize
    return layout.row_values * (size + 4) if layout.stays_sparse else layout.n_features * size


def choose_exemplars(job: Job, features: Features, answers: np.ndarray, earlier: Exemplars | None) -> Exemplars:
    """The exemplars of a fit that gave its target these `answers`. An update adds to the `earlier` ones."""
    domains, layout, draws = job.domains, job.layout, Draws(job.method.random_state)
    dtype = np.result_type(job.source.dtype, job.target.dtype, np.float32)
    most_anchors, most_recent = most_exemplars(domains.n_classes, row_bytes(layout, dtype))
    fresh = _shuffled(draws, "recent", answers, most_recent)
    fresh = fresh[(answers[fresh] < domains.n_classes) & ~np.isin(fresh, domains.known)]
    order = draws.rng("known anchors").permutation(len(domains.known))
    known, known_labels = domains.known[order], domains.known_labels[order]
    take = partial(_take, job, features, dtype)
    from_target = partial(take, job.target, TARGET)
    if earlier:
        labels, true, older = earlier.labels, np.flatnonzero(earlier.anchor), np.flatnonzero(~earlier.anchor)
        from_source, sizes = partial(take, MemoryReader(earlier.rows), None), np.bincount(labels[true])
        if job.method.standardize == "domain":  # which takes the anchors to the batch's units
            earlier = earlier.with_origins()
    else:
        labels, older = domains.labels[: domains.n_source - len(known)], np.empty(0, int)
        true = _shuffled(draws, "anchors", labels, most_anchors)
        from_source, sizes = partial(take, job.source, SOURCE), domains.source_priors

    # Both kinds follow the priors of the true labels, so that an estimate of the target's never confirms itself.
    priors, kept = np.pad(sizes, (0, domains.n_classes - len(sizes))) / sizes.sum(), np.ones(len(true), bool)
    if len(known) + len(true) > most_anchors:
        limits = quotas(priors, most_anchors)
        # Known rows displace at most half of a class's anchors, so that one mislabelled batch cannot replace it.
        room = limits - np.minimum(np.bincount(labels[true], minlength=len(limits)), limits // 2)
        known, known_labels = (each[first_of_each(known_labels, room)] for each in (known, known_labels))
        kept = first_of_each(labels[true], limits - np.bincount(known_labels, minlength=len(limits)))
    true, known_rows = true[kept], from_target(known)
    fresh = fresh[first_of_each(answers[fresh], quotas(priors, min(most_recent, max(len(fresh), len(older)))))]
    older = older[first_of_each(labels[older], quotas(priors, most_recent))]
    counts = [len(rows) for rows in (known, true, fresh, older)]
    return Exemplars(
        stack([known_rows, from_source(true), from_target(fresh), from_source(older)]),
        np.concatenate([known_labels, labels[true], answers[fresh], labels[older]]).astype(np.int32),
        anchor=np.repeat([True, True, False, False], counts),
        latest=np.repeat([True, False, True, False], counts),
        cosines=earlier.cosines if earlier else np.full(2, np.nan),
        origins=None if not earlier or earlier.origins is None else np.r_[known_rows, earlier.origins[kept]],
    )


def _shuffled(draws: Draws, purpose: str, labels: np.ndarray, size: int) -> np.ndarray:
    """A sample of row numbers in random order, large enough to choose `size` from, with the rare classes filled up."""
    rows = draws.sample(purpose, len(labels), 2 * size)
    if len(rows) < len(labels):
        rare = np.bincount(labels[rows], minlength=labels.max() + 1) < FLOOR
        rows = np.union1d(rows, first_rows(labels, FLOOR * rare))
    return draws.rng(f"order of {purpose}").permutation(rows)


def quotas(priors: np.ndarray, total: int) -> np.ndarray:
    """At most `total` rows in proportion to the priors, but with a floor for rare classes."""
    floor = min(FLOOR, -(-(total // len(priors)) // 2))
    above = np.maximum(priors * total - floor, 0)
    return floor + (above * (total - floor * len(priors)) / max(above.sum(), 1)).astype(int)


def _take(job: Job, features: Features, dtype: np.dtype, reader: Reader, side: int | None, rows: np.ndarray) -> Block:
    """These input rows, in this order. If each domain has its own scaling, all are put in the target's units.

    `reader` is one `side` of the job or, with None, earlier exemplars, which count as the source's pool.
    """
    width, ascending, features = reader.shape[1], np.sort(rows), replace(features, clipping=None)
    parts = [sparse.csr_array((0, width), dtype=dtype) if features.keep_sparse else np.empty((0, width), dtype)]
    for start, stop in cut(0, len(rows), job.layout.step):
        places = ascending[start:stop]
        domain = SOURCE if side is None else job.domains.domain_of(side, places)
        block = features.standardized(reader.take(places), domain)
        if features.scale is not None and features.keep_sparse:
            block.data *= features.scale[TARGET, block.indices]
        elif features.scale is not None:
            block *= features.scale[TARGET]
        if features.shift is not None:
            block += features.shift[TARGET]
        parts.append(block.astype(dtype))
    joined = stack(parts)
    parts.clear()
    return joined[np.searchsorted(ascending, rows)]
