"""Algorithm 1: alternate the embedding (SP.1) and the labels (SP.2) until the labels settle."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from argda_scale.basics.domains import Domains
from argda_scale.basics.samples import Draws
from argda_scale.basics.settings import Method
from argda_scale.blocks.layout import Layout
from argda_scale.blocks.needs import Held, Need, Room
from argda_scale.blocks.runner import Runner
from argda_scale.blocks.store import Store
from argda_scale.embedding.embedder import SORTED, Embedder, embedding_needs
from argda_scale.embedding.memberships import softening
from argda_scale.engine.stopping import finished
from argda_scale.guessing.start import nearest_labels, start_need
from argda_scale.labelling.decisions import Decisions
from argda_scale.labelling.labeller import Labeller, Labelling, labelling_needs
from argda_scale.neighbors.index import CROWDED_PROBES, MAX_PROBES, Index, Searcher
from argda_scale.neighbors.reuse import Reuse, shortlist_length
from argda_scale.novelty.fitting import fitting_bytes, novel_rows
from argda_scale.preparation.working import WorkingSpace
from argda_scale.propagation.propagators import propagator_for

Record = dict[str, Any]
_MOST_ASIDE = 0.9  # past this share, too few rows would be left to align


@dataclass(frozen=True)
class Outcome:
    mapping: np.ndarray  # A
    labelling: Labelling | None  # None with no target rows
    history: list[Record]
    first_round: int  # above 0 if the run was resumed


@dataclass(frozen=True)
class HeadStart:
    """What the rounds of a sample leave to those of all rows."""

    mapping: np.ndarray  # round 0's
    graph: np.ndarray | None  # the graph term, which stays as it is
    decisions: Decisions


def _shortlist(layout: Layout, method: Method) -> int:
    return shortlist_length(layout, method.search, (method.max_iter + 1) * method.labelling.propagate)


def round_needs(room: Room, method: Method, head_start: bool = False) -> list[Need]:
    shortlist = 0 if head_start else _shortlist(room.layout, method)
    *earlier, last = embedding_needs(room, method, not head_start) + labelling_needs(room, method, shortlist)
    earlier[1:1] = [start_need(room, method.search)] * method.embedding.paper
    if method.unknown is not None:
        aside = Held("rows set aside", 3 * room.layout.n_target, "solve", last.stage)
        last = replace(last, working=max(last.working, fitting_bytes(room)), holds=(*last.holds, aside))
    return [*earlier, replace(last, disk=last.disk + 16 * room.layout.n)]  # the labels and order of two checkpoints


class Rounds:
    """A round depends on earlier ones only through its checkpoint.

    That holds the labels, their softening, the decisions and `Reuse`.
    """

    def __init__(
        self, runner: Runner, store: Store, layout: Layout, method: Method, domains: Domains, space: WorkingSpace
    ) -> None:
        self.runner, self.store, self.method, self.domains, self.space = runner, store, method, domains, space
        draws, self.crowded = Draws(method.random_state), layout.crowded
        self.embedder = Embedder(runner, store, draws, method.embedding, domains, space, layout.components)
        self.labeller = Labeller(runner, store, method.labelling, domains, layout.n_neighbors, propagator_for(layout))
        self.reuse = Reuse(store, layout.n, _shortlist(layout, method))

    def run(
        self, begin: Callable[[], Decisions] | HeadStart, on_round: Callable[[Record, np.ndarray], None]
    ) -> Outcome:
        """`begin` gives the first decisions, unless there is a checkpoint."""
        runner, method, embedder = self.runner, self.method, self.embedder
        if not self.domains.n_target:
            return Outcome(embedder.solve(None), None, [], 0)
        start = begin if isinstance(begin, HeadStart) else None
        if start:
            embedder.graph_matrix, self.reuse = start.graph, Reuse(self.store, self.domains.n, 0, settled=True)
        elif method.embedding.feel and (method.max_iter or method.embedding.paper):
            embedder.link(self._searcher(None), self.labeller.n_neighbors)
        (labels, soft, decisions, history), aside = self._start(begin), self._set_aside()
        first_round = len(history)
        while True:
            runner.start_round(number := len(history))
            matched = decisions.matched_shares
            mapping = start.mapping if start and not number else embedder.solve(labels, soft, aside, matched)
            if labels is not None and method.embedding.paper and method.embedding.feel:
                mapping = embedder.solve_again(
                    self._searcher(number), self.labeller.n_neighbors, mapping, labels, soft, aside, matched
                )
            make_index = partial(self._index, mapping, number)
            labeller = replace(self.labeller, aside=aside)
            result = labeller.label(make_index, embedder.negligible_in(mapping), decisions, first=not (number or start))
            changed = float(np.mean(labels != result.labels)) if number else None
            labels, decisions = result.labels, result.decisions
            counts = np.bincount(labels, minlength=self.domains.n_classes).tolist()
            record = {"round": number, "changed": changed, "class_counts": counts, **result.record}
            history.append(record | {"seconds": runner.seconds})
            last = finished(history, method, self.crowded, start is not None)
            if not last:  # the last round is redone after a kill, since the outputs need its scores
                soft = self._checkpoint(result, aside, history)
            on_round(history[-1], labels)
            if last:
                runner.start_round(None)
                return Outcome(mapping, result, history, first_round)
            del result

    def _start(
        self, begin: Callable[[], Decisions] | HeadStart
    ) -> tuple[np.ndarray | None, np.ndarray | None, Decisions, list[Record]]:
        """The state after the last checkpoint, or before round 0."""
        saved = self.store.scratch.load("round")
        if saved is not None and self.reuse.restore(saved):
            decisions, history = json.loads(str(saved["records"]))
            return saved["labels"], saved.get("soft"), Decisions(**decisions), history
        decisions = begin.decisions if isinstance(begin, HeadStart) else begin()
        if not self.method.embedding.paper:
            return None, None, decisions, []
        with self.runner.stage("start"):
            labels = nearest_labels(self._searcher(None), self.domains, self.space.rows, self.embedder.negligible)
        return labels, None, decisions, []

    def _set_aside(self) -> np.ndarray | None:
        """With `unknown`, the target rows that the rounds leave out, if there are any."""
        if self.method.unknown is None:
            return None
        with self.runner.stage("balance"):
            novel = novel_rows(self.runner, Draws(self.method.random_state), self.domains, self.space.rows)
        return novel if 0 < novel.mean() < _MOST_ASIDE else None

    def _checkpoint(self, result: Labelling, aside: np.ndarray | None, history: list[Record]) -> np.ndarray | None:
        """Save what the next round needs, and return its softening."""
        state: dict[str, Any] = {"labels": result.labels, **self.reuse.checkpoint()}
        if self.method.embedding.soft:
            with self.runner.stage("balance"):
                state["soft"] = softening(self.runner, self.domains, self.space.rows, result, aside)
        self.store.scratch.save("round", state | {"records": json.dumps([asdict(result.decisions), history])})
        self.reuse.discard_old()
        return state.get("soft")

    def _searcher(self, round: int | None) -> Searcher:
        draws = Draws(self.method.random_state, round)
        most = CROWDED_PROBES if self.crowded else (MAX_PROBES, MAX_PROBES)
        return Searcher(self.runner, self.store, draws, self.domains.sides, self.method.search, most)

    def _index(self, mapping: np.ndarray, round: int) -> Index:
        with self.runner.stage("index"):
            return self.reuse.index(self._searcher(round), self.embedder.embed(mapping), SORTED)
