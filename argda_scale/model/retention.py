"""What a fit retains for later batches: its exemplars, its drift reference and, after an update, its predictor.

An update adds, and never forgets. Its own model, which labelled the batch, predicts from then on without that batch's
class priors. But the model before stays as it was if the batch has nothing to teach, or if its classes lie elsewhere.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from argda_scale.class_scores import DENSE_CLASSES, best_class, one_hot, proportions, score_form, slots_for, values_in
from argda_scale.domains import TARGET, Domains
from argda_scale.execution.layout import Layout
from argda_scale.execution.plan import Sizing
from argda_scale.execution.samples import Draws, first_of_each
from argda_scale.io.readers import STEP_VALUES, MemoryReader, Reader, RowRange, RowSubset, cut
from argda_scale.job import Job
from argda_scale.messages import doubt, warn
from argda_scale.method.graph import bandwidth
from argda_scale.model.drift import AXES, REFERENCE_ROWS, prior_scores, reference_of, with_columns
from argda_scale.model.exemplars import Exemplars, choose_exemplars, most_exemplars, quotas, row_bytes
from argda_scale.model.fitted import Model
from argda_scale.model.prediction import Rows, map_projected
from argda_scale.model.registration import leading_axes, misfit
from argda_scale.model.storage import Saved, most_kept
from argda_scale.neighbors.ivf import partition
from argda_scale.neighbors.links import NEGLIGIBLE
from argda_scale.neighbors.scan import bucket, scan_all
from argda_scale.preprocessing.pca_space import PcaSpace

_ENOUGH = 10  # rows that can stand for a class
_LACKING = 0.2  # of its earlier share, under which a batch lacks a class
_MARGIN = 0.02  # the agreement by which the model of a partial batch must beat the model before
_DOUBTFUL_MISFIT, _MOST_MISFIT = 0.5, 1.0  # as of classes that have turned by about 40° and 60°
_FILLED_ROWS = 256, 2_048  # the least and the most rows of a reference that older rows fill up
_BANDWIDTH_ROWS = 1_024
_KEPT_VALUES = 2**23  # and twice that with top-k scores, whose classes need more rows


class Preview(NamedTuple):
    """What the model before says of a sample of the batch, before the update's fit."""

    counts: np.ndarray  # 2 × classes: its labels of its own fitted target, and of the batch
    shifted: bool  # whether the batch's features have drifted
    drifted: bool  # whether its features or its class priors have
    scrambled: bool  # whether most of the drift goes away once its columns are put in another order
    small: bool  # whether it has under half of the fitted target's rows, and under about a thousand


@dataclass(frozen=True, kw_only=True)
class UpdateJob(Job):
    """A job whose source is some of a model's exemplars. Class numbers are this job's, except within `before`."""

    before: Saved
    exemplars: Exemplars  # all of them, moved onto the latest batch that they hold
    preview: Preview


def remembering_bytes(job: Job, sizing: Sizing) -> tuple[int, int]:
    """The memory of what `remember` returns, and its working memory: a block of the input, or later a copy."""
    layout = sizing.layout
    size = row_bytes(layout, np.float64)
    anchors, recent = most_exemplars(layout.n_classes, size)
    held = min(layout.n, anchors + recent) * size + 100 * layout.n_features
    if isinstance(job, UpdateJob):  # the older rows, the anchors' origins, and the kept rows without the batch's priors
        held += len(job.exemplars.labels) * size + kept_bytes(layout)
    return held, max(held, sizing.read_bytes + 32 * min(STEP_VALUES, layout.n * layout.input_values))


def remember(job: Job, space: PcaSpace, answers: np.ndarray, saved: Saved) -> Saved:
    """`saved` with what later batches need. `answers` past the classes mark rows of no known class.

    After an update, the result's `model` may differ from the one that labelled the batch.
    """
    draws, update = Draws(job.method.random_state), job if isinstance(job, UpdateJob) else None
    exemplars = choose_exemplars(job, space.projection.features, answers, update.exemplars if update else None)
    saved, points = replace(saved, exemplars=exemplars), leading_axes(exemplars.rows, space.projection)
    span, labels = (job.domains.target, answers) if len(answers) else (job.domains.source, job.domains.labels)
    rows, pca_rows = draws.sample("reference", len(labels), REFERENCE_ROWS), RowRange(space.rows, *span)
    leading = np.concatenate([pca_rows.take(rows[a:b])[:, :AXES].copy() for a, b in cut(0, len(rows), job.layout.tile)])
    labels, priors = labels[rows], saved.class_shares or []
    if update:
        saved, lacking = _updated(update, saved, points, labels)
        if saved.inherited:
            return saved
        if update.preview.small or lacking.any():
            # Older rows fill the sample up to the earlier class priors. A new class keeps all its rows.
            own, older = ~np.append(lacking, False)[labels], exemplars.older
            older |= exemplars.anchor & ~np.isin(exemplars.labels, np.r_[labels[own], exemplars.labels[older]])
            leading, labels = np.r_[leading[own], points[older]], np.r_[labels[own], exemplars.labels[older]]
            earlier, size = np.append(update.preview.counts[0], 0), np.clip(len(rows), *_FILLED_ROWS)
            kept = first_of_each(labels, np.where(earlier, earlier / earlier.sum(), 1) * size)
            leading, labels, priors = leading[kept], labels[kept], []
    anchors = points[exemplars.anchor], exemplars.labels[exemplars.anchor]
    reference = reference_of(leading, labels, draws.rng("reference halves"), anchors)
    shares = np.bincount(labels, minlength=job.domains.n_classes + 1) / len(labels)
    shares[: len(priors)] = priors
    reference = replace(reference, priors=shares[reference.answers])
    return replace(saved, reference=with_columns(reference, job, space.projection.features))


def _updated(job: UpdateJob, saved: Saved, points: np.ndarray, labels: np.ndarray) -> tuple[Saved, np.ndarray]:
    """`saved` with the predictor that follows an update, and whether the batch lacks each class.

    `labels` are the update's, of a sample of the batch. `points` are the exemplars on the leading axes.
    """
    before, preview, exemplars = job.before, job.preview, saved.exemplars
    assert exemplars is not None
    (earlier, predicted), n_classes, n_known = preview.counts, job.domains.n_classes, len(job.domains.known)
    counts = np.bincount(labels, minlength=n_classes)[:n_classes]
    # Balancing can spread one class over the others. The model before does not, and is right if nothing has moved.
    lacking = _lacks(counts, earlier) | (_lacks(predicted, earlier) & (not preview.shifted))
    is_partial = preview.small or bool(lacking.any())
    distance = misfit(points, exemplars) if preview.shifted and n_known < n_classes else 0
    spoiled = not n_known and (preview.scrambled or distance > _MOST_MISFIT)
    if distance > _DOUBTFUL_MISFIT and not preview.scrambled:
        outcome = ", so the model learns nothing from it" * spoiled
        doubt(
            f"The batch's classes lie far from where they were{outcome}; check that it has the same columns, in the "
            "same order and units. If it has, give known labels of each class."
        )
    model, sizes = saved.model, np.bincount(exemplars.labels[exemplars.anchor], minlength=n_classes)
    whole, each, _ = prior_scores(np.array([earlier, counts]) + 0.5)
    if is_partial or max(whole, each.max()) > 1:  # priors that two batches in a row have are no longer one batch's
        model = _without_priors(model, sizes / sizes.sum())
    saved = replace(saved, model=model, file_hints=before.file_hints)
    if n_classes > len(before.classes) or not (spoiled or is_partial):
        return saved, lacking
    if not spoiled and (preview.drifted or n_known) and _improves(model, before.model, exemplars, lacking, sizes):
        return saved, lacking
    if not spoiled:
        cause = "is small" if preview.small else "lacks a class"
        warn(f"The batch {cause}. It is labelled, but the new model predicts and tells drift as the model before did.")
    kept = replace(
        saved,
        model=replace(before.model, class_weights=model.class_weights),
        domain_names=before.domain_names,
        reference=before.reference,
        exemplars=exemplars if n_known else before.exemplars,
        inherited=before.inherited or {"calibration": before.calibration},
    )
    return kept, lacking


def _lacks(counts: np.ndarray, earlier: np.ndarray) -> np.ndarray:
    """Whether each class has far fewer rows than its `earlier` count would give, and clearly so."""
    expected = earlier * counts.sum() / max(earlier.sum(), 1)
    return (expected >= _ENOUGH / 2) & (counts < _LACKING * expected)


def _improves(model: Model, before: Model, exemplars: Exemplars, lacking: np.ndarray, sizes: np.ndarray) -> bool:
    """Whether `model` labels each class's newest exemplars better than `before`. Classes weigh as their `sizes`."""
    labels = exemplars.labels
    chosen = exemplars.latest & (exemplars.anchor | ~lacking[labels])
    for more in (exemplars.older, exemplars.anchor):
        chosen |= more & (np.bincount(labels[chosen], minlength=len(sizes)) < _ENOUGH)[labels]
    labels, numbers = labels[chosen], np.broadcast_to(TARGET, len(labels))
    rows = Rows(RowSubset(MemoryReader(exemplars.rows), np.flatnonzero(chosen)), numbers, 1)

    def agreement(each: Model) -> float:
        said = map_projected(each, rows, lambda block: best_class(each.proba(block)))
        return float(np.average(said == labels, weights=sizes[labels] / np.bincount(labels)[labels]))

    return agreement(model) > agreement(before) + _MARGIN


def _without_priors(model: Model, priors: np.ndarray) -> Model:
    """The model with the source's `priors` in place of its batch's.

    The batch's kept rows keep the probabilities that they were given. A class with far more than its share of the kept
    rows would win the nearest neighbours' votes, so it is thinned.
    """
    labels, ones = best_class(model.kept_scores), np.ones(len(priors), np.float32)
    total = np.median(np.bincount(labels, minlength=len(priors)) / np.maximum(priors, 1e-9))
    kept = first_of_each(labels, 1 + quotas(priors, int(2 * min(total, len(labels)))))
    scores = model.kept_scores[kept]
    for start, stop in cut(0, len(scores), STEP_VALUES // scores.shape[1]):
        block = scores[start:stop]
        soft = values_in(block).max(axis=1) < 1  # a source row keeps its label, even if the batch rules that out
        block[soft] = model.readout(block[soft])
    readout, factors = replace(model.readout, factors=ones), model.domain_factors
    return replace(
        model,
        kept_rows=model.kept_rows[kept],
        kept_scores=scores,
        kept_lists=None if model.kept_lists is None else model.kept_lists[kept],
        readout=readout,
        panel=model.panel and model.panel.under_source_priors(),
        domain_factors=None if factors is None else np.ones_like(factors),
    )


def _most_rows(layout: Layout) -> tuple[int, int]:
    """The most source rows and target rows that a model of this layout keeps."""
    values = _KEPT_VALUES * (2 if slots_for(layout.n_classes) else 1) // max(layout.score_values, layout.components)
    source, target = most_kept(layout.n_classes)
    return max(min(source, values), layout.n_classes), min(target, values)


def kept_bytes(layout: Layout) -> int:
    return min(layout.n, sum(_most_rows(layout))) * 4 * (layout.score_values + layout.components)


def keep_rows(
    draws: Draws, layout: Layout, domains: Domains, embedded: Reader, scores: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """A one-hot sample of each source class and a larger one of the target: rows, scores and inverted lists."""
    most_sources, most = _most_rows(layout)
    most_sources = most if scores is None else most_sources
    members, offsets = bucket(domains.labels[:, None], domains.n_classes)
    by_class = [
        rows[draws.sample(f"kept class {label}", len(rows), max(1, most_sources // domains.n_classes))]
        for label, rows in enumerate(np.split(members, offsets[1:-1]))
    ]
    from_source = np.sort(np.concatenate(by_class))
    from_target = draws.sample("kept target", domains.n_target, most)
    rows = [
        embedded.take(wanted[start:stop])
        for wanted in (from_source, domains.target_rows(from_target))
        for start, stop in cut(0, len(wanted), layout.tile)
    ]
    width, dtype = score_form(domains.n_classes)
    kept = [one_hot(domains.labels[from_source], np.empty((0, width), dtype))]
    kept += [] if scores is None else [proportions(scores[from_target])]
    joined = np.concatenate(rows)
    # Thousands of classes leave no few dimensions for lists to follow.
    return joined, np.concatenate(kept), None if domains.n_classes > DENSE_CLASSES else partition(joined)


def kept_bandwidth(draws: Draws, rows: np.ndarray, k: int) -> float:
    """The graph's bandwidth as the kept rows give it, for a fit that built no graph."""
    own = draws.sample("bandwidth", len(rows), _BANDWIDTH_ROWS).astype(np.int32)
    return bandwidth(scan_all(rows[own], rows, k, own), NEGLIGIBLE * float(np.square(rows[own]).sum(axis=1).mean()))
