"""Algorithm 1: alternate the embedding (SP.1) and the labels (SP.2) until the labels settle."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from argda_scale.domains import Domains
from argda_scale.execution.estimates import Allocation, MemoryEstimate, Sizing
from argda_scale.execution.layout import Layout
from argda_scale.execution.runner import Runner
from argda_scale.execution.samples import Draws
from argda_scale.execution.store import Store
from argda_scale.method.embedding.embedder import SORTED, Embedder, embedding_memory, softening
from argda_scale.method.labelling.decisions import Decisions
from argda_scale.method.labelling.labeller import Labeller, Labelling, labelling_memory, propagator_for
from argda_scale.method.paper import nearest_labels, second_stage, with_paper_memory
from argda_scale.neighbors.index import MANY_CLASS_PROBES, MAX_PROBES, Index, Searcher
from argda_scale.neighbors.reuse import Reuse, shortlist_length
from argda_scale.panel.outlier_fit import fitting_bytes, novel_rows
from argda_scale.preprocessing.pca_space import PcaSpace
from argda_scale.settings import Method

Record = dict[str, Any]
_MOST_REJECTED = 0.9  # past this share, too few rows would be left to align
# The defaults of `tol`. The searches' own misses change more labels in a large job, and far more in noisy data
# or among many classes.
_TOL, _WARM_START_TOL, _NOISY_TOL = 0.002, 0.02, 0.1
_POOR_RECALL, _MOSTLY_MISSED, _LEVEL = 0.9, 0.5, 0.75
_MANY_CHANGES = 0.05  # of the labels, in the last round


@dataclass(frozen=True)
class Outcome:
    mapping: np.ndarray  # A
    labelling: Labelling | None  # None with no target rows
    history: list[Record]
    first_round: int  # above 0 if the run was resumed


@dataclass(frozen=True)
class WarmStart:
    """What the rounds of a sample leave to those of all rows."""

    mapping: np.ndarray  # round 0's
    graph: np.ndarray | None  # the graph term, which stays as it is
    decisions: Decisions


def _shortlist(layout: Layout, method: Method) -> int:
    return shortlist_length(layout, method.search, (method.max_iter + 1) * method.labelling.propagate)


def rounds_memory(sizing: Sizing, method: Method, warm: bool = False) -> list[MemoryEstimate]:
    shortlist = 0 if warm else _shortlist(sizing.layout, method)
    embedding = embedding_memory(sizing, method, not warm)
    if method.embedding.paper:
        embedding = with_paper_memory(embedding, sizing, method)
    *earlier, last = embedding + labelling_memory(sizing, method, shortlist)
    if method.unknown is not None:
        rejected = Allocation("rejected rows", 3 * sizing.layout.n_target, "solve", last.stage)
        last = replace(
            last, working=max(last.working, fitting_bytes(sizing)), allocations=(*last.allocations, rejected)
        )
    return [*earlier, replace(last, disk=last.disk + 16 * sizing.layout.n)]  # the labels and order of two checkpoints


class Rounds:
    """A round depends on earlier ones only through its checkpoint.

    That holds the labels, their softening, the decisions and `Reuse`.
    """

    def __init__(
        self, runner: Runner, store: Store, layout: Layout, method: Method, domains: Domains, space: PcaSpace
    ) -> None:
        self.runner, self.store, self.method, self.domains, self.space = runner, store, method, domains, space
        draws, self.many_classes = Draws(method.random_state), layout.many_classes
        self.embedder = Embedder(runner, store, draws, method.embedding, domains, space, layout.components)
        self.labeller = Labeller(runner, store, method.labelling, domains, layout.n_neighbors, propagator_for(layout))
        self.reuse = Reuse(store, layout.n, _shortlist(layout, method))

    def run(
        self, begin: Callable[[], Decisions] | WarmStart, on_round: Callable[[Record, np.ndarray], None]
    ) -> Outcome:
        """`begin` gives the first decisions, unless there is a checkpoint."""
        runner, method, embedder = self.runner, self.method, self.embedder
        start = begin if isinstance(begin, WarmStart) else None
        if start:
            embedder.graph_matrix, self.reuse = start.graph, Reuse(self.store, self.domains.n, 0, settled=True)
        elif method.embedding.feel and (method.max_iter or method.embedding.paper):
            embedder.link(self._searcher(None), self.labeller.n_neighbors)
        (labels, soft, decisions, history), rejected = self._start(begin), self._rejected_rows()
        first_round = len(history)
        while True:
            runner.start_round(number := len(history))
            matched = decisions.matched_priors
            mapping = start.mapping if start and not number else embedder.solve(labels, soft, rejected, matched)
            if labels is not None and method.embedding.paper and method.embedding.feel:
                with runner.stage("second stage"):
                    term = second_stage(embedder, self._searcher(number), self.labeller.n_neighbors, mapping, labels)
                    mapping = embedder.solve_with(labels, soft, rejected, matched, *term)
                    del term  # the plan holds it for this stage alone
            make_index = partial(self._index, mapping, number)
            labeller = replace(self.labeller, rejected=rejected)
            result = labeller.label(make_index, embedder.negligible_in(mapping), decisions, first=not (number or start))
            changed = float(np.mean(labels != result.labels)) if number else None
            labels, decisions = result.labels, result.decisions
            counts = np.bincount(labels, minlength=self.domains.n_classes).tolist()
            record = {"round": number, "changed": changed, "class_counts": counts, **result.record}
            history.append(record | {"seconds": runner.seconds})
            last = finished(history, method, self.many_classes, start is not None)
            if not last:  # the last round is redone after a kill, since the outputs need its scores
                soft = self._checkpoint(result, rejected, history)
            on_round(history[-1], labels)
            if last:
                runner.start_round(None)
                return Outcome(mapping, result, history, first_round)
            del result

    def _start(
        self, begin: Callable[[], Decisions] | WarmStart
    ) -> tuple[np.ndarray | None, np.ndarray | None, Decisions, list[Record]]:
        """The state after the last checkpoint, or before round 0."""
        saved = self.store.scratch.load("round")
        if saved is not None and self.reuse.restore(saved):
            decisions, history = json.loads(str(saved["records"]))
            return saved["labels"], saved.get("soft"), Decisions(**decisions), history
        decisions = begin.decisions if isinstance(begin, WarmStart) else begin()
        if not self.method.embedding.paper:
            return None, None, decisions, []
        with self.runner.stage("start"):
            labels = nearest_labels(self._searcher(None), self.domains, self.space.rows, self.embedder.negligible)
        return labels, None, decisions, []

    def _rejected_rows(self) -> np.ndarray | None:
        """With `unknown`, the target rows that the rounds leave out, if there are any."""
        if self.method.unknown is None:
            return None
        with self.runner.stage("balance"):
            novel = novel_rows(self.runner, Draws(self.method.random_state), self.domains, self.space.rows)
        return novel if 0 < novel.mean() < _MOST_REJECTED else None

    def _checkpoint(self, result: Labelling, rejected: np.ndarray | None, history: list[Record]) -> np.ndarray | None:
        """Save what the next round needs, and return its softening."""
        state: dict[str, Any] = {"labels": result.labels, **self.reuse.checkpoint()}
        if self.method.embedding.soft:
            with self.runner.stage("balance"):
                state["soft"] = softening(self.runner, self.domains, self.space.rows, result, rejected)
        self.store.scratch.save("round", state | {"records": json.dumps([asdict(result.decisions), history])})
        self.reuse.discard_old()
        return state.get("soft")

    def _searcher(self, round: int | None) -> Searcher:
        draws = Draws(self.method.random_state, round)
        most = MANY_CLASS_PROBES if self.many_classes else (MAX_PROBES, MAX_PROBES)
        return Searcher(self.runner, self.store, draws, self.domains.sides, self.method.search, most)

    def _index(self, mapping: np.ndarray, round: int) -> Index:
        with self.runner.stage("index"):
            return self.reuse.index(self._searcher(round), self.embedder.embed(mapping), SORTED)


def likely_rounds(layout: Layout, method: Method, warm: bool) -> int:
    """For the plan's time."""
    few = method.tol is None and (warm or layout.many_classes)
    return min(method.max_iter + 1, 2 + layout.many_classes) if few else method.max_iter + 1


def finished(history: list[dict[str, Any]], method: Method, many_classes: bool, warm: bool) -> bool:
    """Whether the last round of `history` is the last of the fit."""
    if len(history) > method.max_iter:
        return True
    if (changed := history[-1]["changed"]) is None:
        return False
    if method.tol is not None:
        return bool(changed < method.tol)
    if not (many_classes or warm):
        return bool(changed < _TOL)
    noisy = many_classes or (history[-1]["recall"] or 1) < _MOSTLY_MISSED
    return changed < (_NOISY_TOL if noisy else _WARM_START_TOL) or _only_misses_change(*history[-2:])


def unsettled(history: list[dict[str, Any]], method: Method) -> bool:
    """Whether `max_iter` ended the rounds while many labels still changed, and not just by the search's misses."""
    if len(history) <= method.max_iter or (changed := history[-1]["changed"]) is None:
        return False
    return changed >= max(_MANY_CHANGES, method.tol or 0) and not _only_misses_change(*history[-2:])


def _only_misses_change(before: dict[str, Any], last: dict[str, Any]) -> bool:
    """A poor search misses other neighbours in each round, so the changes level off and the labels never settle."""
    poor = any(last[key] is not None and last[key] < _POOR_RECALL for key in ("recall", "vote_recall"))
    return poor and before["changed"] is not None and last["changed"] > _LEVEL * before["changed"]
