"""What a fit keeps for the batches to come: its exemplars for `update`, and its reference for `drift`."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from argda_scale.basics.domains import SOURCE, TARGET
from argda_scale.basics.samples import Draws
from argda_scale.basics.spans import cut
from argda_scale.blocks.layout import Layout
from argda_scale.blocks.needs import Room
from argda_scale.blocks.readers import STEP_VALUES, Block, Reader, RowRange, stack
from argda_scale.engine.job import Job
from argda_scale.model.drift import AXES, REFERENCE_ROWS, Reference, reference_of
from argda_scale.model.exemplars import Exemplars, most_exemplars
from argda_scale.preparation.features import Features
from argda_scale.preparation.working import WorkingSpace

_FLOOR = 32  # rows that a rare class gets before the rest are shared out


@dataclass(frozen=True, kw_only=True)
class UpdateJob(Job):
    """Its source is a model's exemplars, in their order: the anchors, and then the rows that a model labelled."""

    n_anchors: int


def _row_bytes(layout: Layout, dtype: Any) -> int:
    size = np.dtype(dtype).itemsize
    return layout.row_values * (size + 4) if layout.stays_sparse else layout.n_features * size


def remembering_bytes(room: Room) -> int:
    """The exemplars as they are gathered and then joined, and a block of the input. It is at most float64."""
    layout = room.layout
    row_bytes = _row_bytes(layout, np.float64)
    held = min(layout.n, sum(most_exemplars(layout.n_classes, row_bytes))) * row_bytes
    return 2 * held + room.read_bytes + 24 * min(STEP_VALUES, layout.n * layout.input_values)


def remember(job: Job, space: WorkingSpace, answers: np.ndarray) -> dict[str, Any]:
    """The fields `exemplars` and `reference` of `Saved`. `answers` past the classes mark rows of no known class."""
    draws = Draws(job.method.random_state)
    return {
        "exemplars": _exemplars(job, draws, space.projection.features, answers),
        "reference": _reference(job, draws, space, answers),
    }


def _reference(job: Job, draws: Draws, space: WorkingSpace, answers: np.ndarray) -> Reference:
    span, labels = (job.domains.target, answers) if len(answers) else (job.domains.source, job.domains.labels)
    rows, working = draws.sample("reference", len(labels), REFERENCE_ROWS), RowRange(space.rows, *span)
    leading = [working.take(rows[start:stop])[:, :AXES].copy() for start, stop in cut(0, len(rows), job.layout.tile)]
    return reference_of(np.concatenate(leading), labels[rows], draws.rng("reference halves"))


def _exemplars(job: Job, draws: Draws, features: Features, answers: np.ndarray) -> Exemplars:
    domains, layout = job.domains, job.layout
    dtype = np.result_type(job.source.dtype, job.target.dtype, np.float32)
    most_anchors, most_recent = most_exemplars(domains.n_classes, _row_bytes(layout, dtype))
    own = domains.n_source - len(domains.copies)

    # Candidates, newest first.
    if isinstance(job, UpdateJob):
        true, older = np.arange(job.n_anchors), np.arange(job.n_anchors, own)
    else:
        true, older = _shuffled(draws, "anchors", domains.labels[:own], most_anchors), np.empty(0, int)
    true = np.concatenate([draws.rng("known anchors").permutation(domains.copies), true])
    fresh = _shuffled(draws, "recent", answers, most_recent)
    fresh = fresh[(answers[fresh] < domains.n_classes) & ~np.isin(fresh, domains.known)]

    # Both kinds follow the source's class priors, so that an estimate of the target's never confirms itself.
    priors = domains.source_shares
    if len(true) > most_anchors:
        true = true[_first_of_each(domains.labels[true], _quotas(priors, most_anchors))]
    labels = np.concatenate([answers[fresh], domains.labels[older]])
    kept = _first_of_each(labels, _quotas(priors, min(most_recent, max(len(fresh), len(older)))))
    fresh, older = fresh[kept[: len(fresh)]], older[kept[len(fresh) :]]

    take = partial(_take, job, features, dtype)
    return Exemplars(
        stack([take(SOURCE, true), take(TARGET, fresh), take(SOURCE, older)]),
        np.concatenate([domains.labels[true], labels[kept]]).astype(np.int32),
        anchor=np.repeat([True, False], [len(true), len(fresh) + len(older)]),
        latest=np.concatenate([true >= own, np.repeat([True, False], [len(fresh), len(older)])]),
    )


def _shuffled(draws: Draws, purpose: str, labels: np.ndarray, size: int) -> np.ndarray:
    """In random order: a sample of these rows from which `size` can be chosen, with the rare classes filled up."""
    rows = draws.sample(purpose, len(labels), 2 * size)
    if len(rows) < len(labels):
        rare, found = np.bincount(labels[rows], minlength=labels.max() + 1) < _FLOOR, []
        for start, stop in cut(0, len(labels), STEP_VALUES):
            places = np.concatenate([*found, start + np.flatnonzero(rare[labels[start:stop]])])
            found = [places[_first_of_each(labels[places], _FLOOR * rare)]]
        rows = np.union1d(rows, found[0])
    return draws.rng(f"order of {purpose}").permutation(rows)


def _quotas(priors: np.ndarray, total: int) -> np.ndarray:
    """At most `total` rows in proportion to the priors, but with a floor for rare classes."""
    floor = min(_FLOOR, -(-(total // len(priors)) // 2))
    above = np.maximum(priors * total - floor, 0)
    return floor + (above * (total - floor * len(priors)) / max(above.sum(), 1)).astype(int)


def _first_of_each(labels: np.ndarray, quotas: np.ndarray) -> np.ndarray:
    """Whether each row is among the first of its class, up to the class's quota."""
    order, kept = np.argsort(labels, kind="stable"), np.empty(len(labels), bool)
    ordered = labels[order]
    kept[order] = np.arange(len(labels)) - np.searchsorted(ordered, ordered) < quotas[ordered]
    return kept


def _take(job: Job, features: Features, dtype: np.dtype, side: int, rows: np.ndarray) -> Block:
    """These rows of one side, in this order. If domains are scaled apart, all come in the units of the target."""
    reader: Reader = (job.source, job.target)[side]
    width, ascending = job.layout.n_features, np.sort(rows)
    parts = [sparse.csr_array((0, width), dtype=dtype) if features.keep_sparse else np.empty((0, width), dtype)]
    for start, stop in cut(0, len(rows), job.layout.step):
        places = ascending[start:stop]
        block = features.standardized(reader.take(places), job.domains.domain_of(side, places))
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
