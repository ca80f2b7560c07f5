"""Pass new rows through a fitted model: a few in the calling thread, and more by blocks on threads."""

from collections.abc import Callable, Collection, Iterator
from contextlib import closing
from functools import partial
from importlib import import_module
from typing import NamedTuple, TypeVar

import numpy as np

from argda_scale.class_scores import from_dense, handed_form, scores_of, slots_in
from argda_scale.errors import InputError
from argda_scale.execution.layout import BLOCK_VALUES
from argda_scale.execution.machine import thread_count
from argda_scale.io.readers import Block, MemoryReader, Reader, Span, Vector, cut
from argda_scale.messages import warn
from argda_scale.model.fitted import Model, Projected
from argda_scale.model.storage import Saved
from argda_scale.neighbors.finder import FEW_QUERIES
from argda_scale.panel.outlier_score import answer_codes
from argda_scale.panel.pooling import recalibrated
from argda_scale.preprocessing.features import check_values

Result = TypeVar("Result")
_BLOCK_ROWS = 2_048
_TASKS_A_THREAD = 16  # in one wave, whose results are held until its last task ends


class Rows(NamedTuple):
    """New rows, and the threads that may label them."""

    reader: Reader
    domains: Vector  # their domain numbers
    n_jobs: int | None
    few: int = FEW_QUERIES  # up to so many rows take neither threads nor the compiled search
    baseline: Reader | None = None  # the probabilities of the user's own model


def load_libraries(model: Model, many: bool) -> None:
    """Import now what prediction will import late, so that a memory budget can count it."""
    features = model.projection.features
    late = {
        "argda_scale.execution.executors": many,
        "argda_scale.neighbors.scan": many,
        "scipy.sparse": features.keep_sparse,
        "sklearn.metrics": features.kernel,
    }
    for name, needed in late.items():
        if needed:
            import_module(name)


def _block_rows(model: Model, rows: Rows) -> int:
    features = model.projection.features
    widest = max(
        rows.reader.row_values if features.keep_sparse else rows.reader.shape[1],
        len(features.kernel.normalization) if features.kernel else 0,
        handed_form(len(model.readout.factors))[0],
        4 * model.n_neighbors * slots_in(model.kept_scores),
        model.kept_scores.shape[1] if rows.baseline is None else rows.baseline.shape[1],
    )
    return max(1, min(_BLOCK_ROWS, BLOCK_VALUES // widest))


def map_blocks(model: Model, rows: Rows, function: Callable[[Projected], Result]) -> Iterator[Result]:
    """`function` of each block of projected rows, in order. Only one wave of results is held at a time."""
    reader, step = rows.reader, _block_rows(model, rows)
    if len(reader) <= rows.few:
        yield from _map_span(model, rows, min(step, FEW_QUERIES), function, (0, len(reader)))
        return
    load_libraries(model, many=True)
    from argda_scale.execution.executors import Threads  # late: a few rows need no dask

    task, span = partial(_map_span, model, rows, step, function), max(step, reader.chunk_rows)
    with closing(Threads(thread_count(rows.n_jobs))) as executor:
        wave = span * executor.slots * max(1, _TASKS_A_THREAD * step // span)
        for start in range(0, len(reader), wave):
            for results in executor.run(task, cut(start, min(start + wave, len(reader)), span), lambda: None):
                yield from results


def _map_span(model: Model, rows: Rows, step: int, function: Callable[[Projected], Result], span: Span) -> list[Result]:
    results = []
    for first, block in rows.reader.blocks(*span, step):
        check_values(rows.reader, first, block)
        projected = model.project(block, rows.domains[first : (last := first + block.shape[0])])
        if rows.baseline is not None:
            projected = projected._replace(user=from_dense(rows.baseline.read(first, last)))
        results.append(function(projected))
    return results


def map_projected(model: Model, rows: Rows, function: Callable[[Projected], np.ndarray]) -> np.ndarray:
    """The results of `map_blocks` as one array, which is all that grows with the rows."""
    joined, first = np.empty(0), 0
    for block in map_blocks(model, rows, function):
        if not first:
            joined = np.empty((len(rows.reader), *block.shape[1:]), block.dtype)
        joined[first : first + len(block)] = block
        first += len(block)
    return joined


def classify(model: Model, block: Block, domain: np.ndarray | int) -> np.ndarray:
    """The model's class numbers for rows in RAM, found in the calling thread."""
    rows = Rows(MemoryReader(block), np.broadcast_to(domain, block.shape[0]), 1)
    span, step = (0, block.shape[0]), _block_rows(model, rows)
    return np.concatenate(_map_span(model, rows, step, lambda part: model.decide(model.proba(part))[0], span))


def predict_block(saved: Saved, rows: Projected, extras: Collection[str] = ()) -> dict[str, np.ndarray]:
    """The rows' `label` (a place in `saved.answers`), `confidence` and `novelty`, and the `extras` that are named.

    The extras are `proba`, and `uncalibrated`: the probabilities before an audit's calibration.
    """
    model = saved.model
    if saved.unknown is not None:
        require_novelty(model)
    novelty = model.novelty(rows)
    uncalibrated = model.proba(rows, novelty)
    labels = model.decide(uncalibrated)[0]  # an audit changes no label
    proba = recalibrated(uncalibrated, saved.calibration_for(rows.user is not None))
    answers = answer_codes(labels, novelty, saved.classes, saved.unknown)
    matrices = {"proba": proba, "uncalibrated": uncalibrated}
    found = {"label": answers, "confidence": scores_of(proba, labels), "novelty": novelty}
    return found | {name: matrices[name] for name in extras}


def predict_labels(saved: Saved, rows: Rows) -> np.ndarray:
    """Each row's label, in the user's values."""
    model, answers = saved.model, saved.answers

    def label(block: Projected) -> np.ndarray:
        if saved.unknown is not None or model.class_weights is not None:
            return answers[predict_block(saved, block)["label"]]
        # Novelty keeps the order of a row's classes, so its search is spared.
        return answers[model.decide(model.proba(block, np.zeros(len(block.domain))))[0]]

    return map_projected(model, rows, label)


def require_novelty(model: Model) -> None:
    if not model.tells_novelty:
        raise InputError("This model is from a release that had no novelty, which unknown needs too; fit it again.")


def warn_of_lacking_baseline(saved: Saved, baseline: Reader | None) -> None:
    if baseline is None and saved.needs_baseline:
        audit = ", and the audit's calibration does not apply" * (saved.calibration_for(True) is not None)
        warn(
            f"This model was fitted with a baseline, and none is given. Its labels may be far less accurate{audit}; "
            "give your model or its probabilities again, as baseline= or --baseline."
        )
