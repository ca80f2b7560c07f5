"""Algorithm 1: alternate the embedding (SP.1) and the labels (SP.2) until the labels settle."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from argda_scale.blocks.workspace import Workspace
from argda_scale.embedding.embedder import Embedder
from argda_scale.embedding.memberships import softening
from argda_scale.neighbors.index import Index
from argda_scale.neighbors.reuse import Reuse
from argda_scale.neighbors.search import build_index
from argda_scale.preparation.working import WorkingSpace
from argda_scale.propagation.classifier import settle_base
from argda_scale.propagation.labelling import Labelling, label_target
from argda_scale.propagation.sample import SAMPLE_ROWS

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
    """A round depends on earlier ones only through the labels, their softening and `Reuse`: the checkpoint."""
    method, embedder = work.method, Embedder(work, space, source_labels)
    if not work.layout.n_target:
        return Outcome(embedder.solve(None), None, [], 0)
    with work.stage("votes"):
        work.method = settle_base(work, space.rows, source_labels, space.unit)
    reuse, saved = Reuse(work), work.scratch.load("round")
    if saved is None or not reuse.restore(saved):
        saved = {"history": np.array("[]")}
    labels, soft, history = saved.pop("labels", None), saved.get("soft"), json.loads(str(saved["history"]))
    first_round = len(history)
    while True:
        work.start_round(len(history))
        if history:  # round 0 may have switched balancing off
            work.method = replace(work.method, balance=history[0]["balance"])
        mapping = embedder.solve(labels, soft)
        result = _label(work, embedder, mapping, reuse)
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
            with work.stage("balance"):
                soft = softening(work, space.rows, result)
            state = {"labels": labels, "soft": soft, "history": json.dumps(history), **reuse.checkpoint()}
            work.scratch.save("round", state)
            reuse.discard_old()
        on_round(history[-1], labels)
        if finished:
            work.start_round(None)
            return Outcome(mapping, result, history, first_round)
        del result


def _label(work: Workspace, embedder: Embedder, mapping: np.ndarray, reuse: Reuse) -> Labelling:
    """SP.2. Round 0 also checks that the source's class shares suit the target."""

    def label(check: bool) -> Labelling:
        negligible = embedder.negligible_in(mapping)
        return label_target(work, _index(work, embedder, mapping, reuse), embedder.source_labels, negligible, check)

    method = work.method
    check = work.round == 0 and method.propagate and method.balance > 0 and method.class_prior is None
    result = label(check)
    # The check leaves out the reverse votes. They matter to a small target, which is cheap to label again.
    if check and result.record["balance"] and method.base_estimator is None and work.layout.n_target <= SAMPLE_ROWS:
        strain = result.record["strain"]
        del result
        result = label(False)
        result.record["strain"] = strain
    return result


def _index(work: Workspace, embedder: Embedder, mapping: np.ndarray, reuse: Reuse) -> Index:
    with work.stage("index"):
        build = reuse.index if work.round and work.layout.shortlist else partial(build_index, work)
        return build(embedder.embed(mapping), "sorted embedding")
