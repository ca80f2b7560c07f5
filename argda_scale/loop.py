"""Algorithm 1: alternate the embedding (SP.1) and the labels (SP.2) until the labels settle."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from argda_scale.blocks.workspace import Workspace
from argda_scale.embedding.embedder import Embedder
from argda_scale.neighbors.index import Index
from argda_scale.neighbors.search import build_index
from argda_scale.preparation.working import WorkingSpace
from argda_scale.propagation.labelling import Labelling, label_target

Record = dict[str, Any]


@dataclass(frozen=True)
class Outcome:
    mapping: np.ndarray  # A
    labelling: Labelling | None  # None with no target rows
    history: list[Record]
    first_round: int  # above 0 if the run was resumed


def alternate(
    work: Workspace,
    space: WorkingSpace,
    source_labels: np.ndarray,
    on_round: Callable[[Record, np.ndarray], None],
) -> Outcome:
    """A round depends on the last one only through its labels, so they are all that a checkpoint holds."""
    method, embedder = work.method, Embedder(work, space, source_labels)
    if not work.layout.n_target:
        return Outcome(embedder.solve(None), None, [], 0)
    saved = work.scratch.load("round")
    labels, history = (saved.pop("labels"), json.loads(str(saved["history"]))) if saved else (None, [])
    first_round = len(history)
    while True:
        work.start_round(len(history))
        mapping = embedder.solve(labels)
        result = label_target(work, _index(work, embedder, mapping), source_labels, embedder.negligible_in(mapping))
        changed = None if labels is None else float(np.mean(labels != result.labels))
        labels = result.labels
        counts = np.bincount(labels, minlength=work.layout.n_classes).tolist()
        history.append(
            {
                "round": work.round,
                "changed": changed,
                "class_counts": counts,
                **result.record,
                "seconds": work.seconds,
            }
        )
        finished = len(history) > method.max_iter or (changed is not None and changed < method.tol)
        if not finished:  # the last round is redone after a kill, since the outputs need its scores
            work.scratch.save("round", {"labels": labels, "history": json.dumps(history)})
        on_round(history[-1], labels)
        if finished:
            work.start_round(None)
            return Outcome(mapping, result, history, first_round)
        del result


def _index(work: Workspace, embedder: Embedder, mapping: np.ndarray) -> Index:
    with work.stage("index"):
        return build_index(work, embedder.embed(mapping), "sorted embedding")
