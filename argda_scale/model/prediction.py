"""Pass unseen rows through a fitted model, a block at a time on each thread."""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import NamedTuple

import numpy as np

from argda_scale.basics.spans import Span, cut
from argda_scale.blocks.executors import Threads, task_settings
from argda_scale.blocks.layout import BLOCK_VALUES
from argda_scale.blocks.readers import Reader
from argda_scale.errors import InputError
from argda_scale.model.fitted import Model, Projected
from argda_scale.model.storage import Saved
from argda_scale.novelty.answers import answer_codes
from argda_scale.novelty.detector import with_lengths
from argda_scale.preparation.survey import check_values
from argda_scale.safeguard.lengths import odd_lengths

Finish = Callable[[Projected], np.ndarray]
_BLOCK_ROWS = 2_048


def map_projected(model: Model, reader: Reader, domains: np.ndarray, finish: Finish, threads: int) -> np.ndarray:
    """`finish` of each block of projected rows, joined. `domains` are the rows' domain numbers."""
    features = model.projection.features
    widest = max(
        reader.row_values if features.keep_sparse else reader.shape[1],
        len(features.kernel.normalization) if features.kernel else 0,
        model.kept_scores.shape[1],
    )
    step = max(1, min(_BLOCK_ROWS, BLOCK_VALUES // widest))
    task = partial(_finish_span, model, reader, domains, step, finish)
    with closing(Threads(threads)) as executor, task_settings():
        return np.concatenate(executor.run(task, cut(0, len(reader), max(step, reader.chunk_rows)), lambda: None))


class Prediction(NamedTuple):
    answers: np.ndarray  # places in `Saved.answers`
    confidence: np.ndarray
    novelty: np.ndarray  # NaN from a model of format version 1


def predict_rows(saved: Saved, reader: Reader, domains: np.ndarray, threads: int) -> Prediction:
    if saved.unknown is not None and saved.detector is None:
        raise InputError("unknown is set, and this model is from a release that had no novelty; fit it again.")
    labels, confidence, novelty = map_projected(saved.model, reader, domains, partial(_predict, saved), threads).T
    return Prediction(answer_codes(labels.astype(np.int32), novelty, saved.classes, saved.unknown), confidence, novelty)


def _predict(saved: Saved, rows: Projected) -> np.ndarray:
    proba, detector = saved.model.proba(rows), saved.detector
    novelty = detector(rows.working, saved.model.embed(rows.working)) if detector else np.full(len(proba), np.nan)
    if guard := saved.model.guard:
        novelty = with_lengths(novelty, odd_lengths(guard.usual_lengths, rows.lengths))
    return np.column_stack([proba.argmax(axis=1), proba.max(axis=1), novelty])


def _finish_span(
    model: Model, reader: Reader, domains: np.ndarray, step: int, finish: Finish, span: Span
) -> np.ndarray:
    results = []
    for first, block in reader.blocks(*span, step):
        check_values(reader, first, block)
        domain = domains[first : first + block.shape[0]]
        results.append(finish(model.project(block, domain)))
    return np.concatenate(results)
