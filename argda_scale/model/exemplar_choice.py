"""What a fit keeps for the batches to come: its exemplars for `update`, and its reference for `drift`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from argda_scale.domains import SOURCE, TARGET
from argda_scale.execution.layout import Layout
from argda_scale.execution.plan import Sizing
from argda_scale.execution.samples import Draws, first_of_each, first_rows
from argda_scale.io.readers import STEP_VALUES, Block, MemoryReader, Reader, RowRange, cut, stack
from argda_scale.job import Job
from argda_scale.model.drift import AXES, REFERENCE_ROWS, Reference, reference_of
from argda_scale.model.exemplars import Exemplars, most_exemplars
from argda_scale.preprocessing.features import Features
from argda_scale.preprocessing.pca_space import PcaSpace

_FLOOR = 32  # rows that a rare class gets before the rest are shared out


@dataclass(frozen=True, kw_only=True)
class UpdateJob(Job):
    """Its source is some of a model's exemplars. The others are carried over too."""

    exemplars: Exemplars  # with this job's class numbers


def _row_bytes(layout: Layout, dtype: Any) -> int:
    size = np.dtype(dtype).itemsize
    return layout.row_values * (size + 4) if layout.stays_sparse else layout.n_features * size


def remembering_bytes(sizing: Sizing) -> tuple[int, int]:
    """The exemplars, in float64 at most; and what gathering them takes besides: a block of the input, then a copy."""
    layout = sizing.layout
    row_bytes = _row_bytes(layout, np.float64)
    held = min(layout.n, sum(most_exemplars(layout.n_classes, row_bytes))) * row_bytes
    return held, max(held, sizing.read_bytes + 24 * min(STEP_VALUES, layout.n * layout.input_values))


def remember(job: Job, space: PcaSpace, answers: np.ndarray) -> dict[str, Any]:
    """The fields `exemplars` and `reference` of `Saved`. `answers` past the classes mark rows of no known class."""
    draws = Draws(job.method.random_state)
    return {
        "exemplars": _exemplars(job, draws, space.projection.features, answers),
        "reference": _reference(job, draws, space, answers),
    }


def _reference(job: Job, draws: Draws, space: PcaSpace, answers: np.ndarray) -> Reference:
    span, labels = (job.domains.target, answers) if len(answers) else (job.domains.source, job.domains.labels)
    rows, pca_rows = draws.sample("reference", len(labels), REFERENCE_ROWS), RowRange(space.rows, *span)
    leading = [pca_rows.take(rows[start:stop])[:, :AXES].copy() for start, stop in cut(0, len(rows), job.layout.tile)]
    return reference_of(np.concatenate(leading), labels[rows], draws.rng("reference halves"))


def _exemplars(job: Job, draws: Draws, features: Features, answers: np.ndarray) -> Exemplars:
    domains, layout = job.domains, job.layout
    dtype = np.result_type(job.source.dtype, job.target.dtype, np.float32)
    most_anchors, most_recent = most_exemplars(domains.n_classes, _row_bytes(layout, dtype))
    # Candidates, newest first.
    fresh = _shuffled(draws, "recent", answers, most_recent)
    fresh = fresh[(answers[fresh] < domains.n_classes) & ~np.isin(fresh, domains.known)]
    order = draws.rng("known anchors").permutation(len(domains.known))
    known, known_labels = domains.known[order], domains.known_labels[order]
    take = partial(_take, layout, features, dtype)
    from_target = partial(take, job.target, partial(domains.domain_of, TARGET))
    if isinstance(job, UpdateJob):
        labels, cosines = job.exemplars.labels, job.exemplars.cosines
        true, older = np.flatnonzero(job.exemplars.anchor), np.flatnonzero(~job.exemplars.anchor)
        from_source, sizes = (
            partial(take, MemoryReader(job.exemplars.rows), lambda _: SOURCE),
            np.bincount(labels[true]),
        )
    else:
        labels, cosines = domains.labels[: domains.n_source - len(known)], np.full(2, np.nan)
        true, older = _shuffled(draws, "anchors", labels, most_anchors), np.empty(0, int)
        from_source, sizes = partial(take, job.source, partial(domains.domain_of, SOURCE)), domains.class_sizes

    # Both kinds follow the priors of the true labels, so that an estimate of the target's never confirms itself.
    priors = np.pad(sizes, (0, domains.n_classes - len(sizes))) / sizes.sum()
    if len(known) + len(true) > most_anchors:
        kept = first_of_each(np.concatenate([known_labels, labels[true]]), _quotas(priors, most_anchors))
        known_labels, known, true = (
            known_labels[kept[: len(known)]],
            known[kept[: len(known)]],
            true[kept[len(known) :]],
        )
    # Older rows lag behind the drift, so they only fill up a small batch, or a class that it lacks.
    quotas = _quotas(priors, min(most_recent, max(len(fresh), min(len(older), 2 * _FLOOR * domains.n_classes))))
    kept = first_of_each(np.concatenate([answers[fresh], labels[older]]), quotas)
    fresh, older = fresh[kept[: len(fresh)]], older[kept[len(fresh) :]]
    counts = [len(rows) for rows in (known, true, fresh, older)]
    return Exemplars(
        stack([from_target(known), from_source(true), from_target(fresh), from_source(older)]),
        np.concatenate([known_labels, labels[true], answers[fresh], labels[older]]).astype(np.int32),
        anchor=np.repeat([True, True, False, False], counts),
        latest=np.repeat([True, False, True, False], counts),
        cosines=cosines,
    )


def _shuffled(draws: Draws, purpose: str, labels: np.ndarray, size: int) -> np.ndarray:
    """In random order: a sample of these rows from which `size` can be chosen, with the rare classes filled up."""
    rows = draws.sample(purpose, len(labels), 2 * size)
    if len(rows) < len(labels):
        rare = np.bincount(labels[rows], minlength=labels.max() + 1) < _FLOOR
        rows = np.union1d(rows, first_rows(labels, _FLOOR * rare))
    return draws.rng(f"order of {purpose}").permutation(rows)


def _quotas(priors: np.ndarray, total: int) -> np.ndarray:
    """At most `total` rows in proportion to the priors, but with a floor for rare classes."""
    floor = min(_FLOOR, -(-(total // len(priors)) // 2))
    above = np.maximum(priors * total - floor, 0)
    return floor + (above * (total - floor * len(priors)) / max(above.sum(), 1)).astype(int)


def _take(
    layout: Layout,
    features: Features,
    dtype: np.dtype,
    reader: Reader,
    domain_of: Callable[[np.ndarray], Any],
    rows: np.ndarray,
) -> Block:
    """These rows, in this order. If domains are scaled apart, all come in the units of the target."""
    width, ascending = layout.n_features, np.sort(rows)
    parts = [sparse.csr_array((0, width), dtype=dtype) if features.keep_sparse else np.empty((0, width), dtype)]
    for start, stop in cut(0, len(rows), layout.step):
        places = ascending[start:stop]
        block = features.standardized(reader.take(places), domain_of(places))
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
