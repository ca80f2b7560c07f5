"""Pass unseen rows through a fitted model: a few in the calling thread, and more by blocks on threads."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import NamedTuple

import numpy as np

from argda_scale.class_scores import best_class, from_dense, handed_form, slots_in, values_in
from argda_scale.errors import InputError
from argda_scale.execution.layout import BLOCK_VALUES
from argda_scale.execution.machine import thread_count
from argda_scale.io.readers import Reader, Span, cut
from argda_scale.model.fitted import Model, Projected
from argda_scale.model.storage import Saved
from argda_scale.neighbors.finder import FEW_QUERIES
from argda_scale.panel.calibration import recalibrated
from argda_scale.panel.outlier_score import answer_codes
from argda_scale.preprocessing.values import check_values

Finish = Callable[[Projected], np.ndarray]
_BLOCK_ROWS = 2_048


class Rows(NamedTuple):
    """Unseen rows, and how they are to be worked through."""

    reader: Reader
    domains: np.ndarray  # their domain numbers
    n_jobs: int | None
    few: int = FEW_QUERIES  # up to so many rows take neither threads nor the compiled search
    baseline: Reader | None = None  # the probabilities of the user's own model


def load_libraries(model: Model, many: bool) -> None:
    """Import now what the rows will need, so that it can be counted against a budget."""
    features = model.projection.features
    late = {"argda_scale.model.batches": many, "scipy.sparse": features.keep_sparse, "sklearn.metrics": features.kernel}
    for name, needed in late.items():
        if needed:
            import_module(name)


def map_projected(model: Model, rows: Rows, finish: Finish) -> np.ndarray:
    """`finish` of each block of projected rows, joined."""
    reader, _, n_jobs, few, _ = rows
    features = model.projection.features
    widest = max(
        reader.row_values if features.keep_sparse else reader.shape[1],
        len(features.kernel.normalization) if features.kernel else 0,
        handed_form(len(model.readout.factors))[0],
        4 * model.n_neighbors * slots_in(model.kept_scores),
        model.kept_scores.shape[1] if rows.baseline is None else rows.baseline.shape[1],
    )
    step = max(1, min(_BLOCK_ROWS, BLOCK_VALUES // widest))
    if len(reader) <= few:
        return _finish_span(model, rows, min(step, FEW_QUERIES), finish, (0, len(reader)))
    from argda_scale.model.batches import on_threads

    task = partial(_finish_span, model, rows, step, finish)
    return on_threads(task, cut(0, len(reader), max(step, reader.chunk_rows)), thread_count(n_jobs))


class Prediction(NamedTuple):
    answers: np.ndarray  # places in `Saved.answers`
    confidence: np.ndarray
    novelty: np.ndarray  # NaN from a model of format version 1


def predict_rows(saved: Saved, rows: Rows) -> Prediction:
    if saved.unknown is not None and not saved.model.tells_novelty:
        raise InputError("unknown is set, and this model is from a release that had no novelty; fit it again.")
    labels, confidence, novelty = map_projected(saved.model, rows, partial(_predict, saved)).T
    return Prediction(answer_codes(labels.astype(np.int32), novelty, saved.classes, saved.unknown), confidence, novelty)


def predict_answers(saved: Saved, rows: Rows) -> np.ndarray:
    """The `answers` of `predict_rows`. Without `unknown` they do not depend on novelty, which is then not sought."""
    if saved.unknown is not None:
        return predict_rows(saved, rows).answers
    return map_projected(
        saved.model, rows, lambda block: best_class(saved.model.proba(block, np.zeros(len(block.domain))))
    )


def _predict(saved: Saved, rows: Projected) -> np.ndarray:
    novelty = saved.model.novelty(rows)
    proba = recalibrated(saved.model.proba(rows, novelty), saved.calibration)
    return np.column_stack([best_class(proba), values_in(proba).max(axis=1), novelty])


def _finish_span(model: Model, rows: Rows, step: int, finish: Finish, span: Span) -> np.ndarray:
    results = []
    for first, block in rows.reader.blocks(*span, step):
        check_values(rows.reader, first, block)
        projected = model.project(block, rows.domains[first : (last := first + block.shape[0])])
        if rows.baseline is not None:
            projected = projected._replace(user=from_dense(rows.baseline.read(first, last)))
        results.append(finish(projected))
    return np.concatenate(results)
