"""Algorithm 1: alternate the embedding (SP.1) and the labels (SP.2) until the labels settle.

`base_estimator="paper"` adds two steps: a start from each target row's nearest source row, and a second stage of SP.1.
"""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np

from argda_scale.class_scores import slots_for
from argda_scale.domains import Domains
from argda_scale.execution.executors import Runner
from argda_scale.execution.layout import Layout
from argda_scale.execution.plan import Cost, Sizing
from argda_scale.execution.samples import Draws
from argda_scale.execution.scratch import Scratch
from argda_scale.execution.sums import group_means
from argda_scale.messages import shortfall, warn
from argda_scale.method.decisions import Decisions
from argda_scale.method.embedder import Embedder, GraphTerm, embedding_bytes, find_links, graph_term_bytes, softening
from argda_scale.method.graph import Attention
from argda_scale.method.labeller import Labeller, Labelling, labelling_bytes
from argda_scale.method.propagation import residual_goal
from argda_scale.neighbors.index import Index, Search, invert
from argda_scale.neighbors.ivf import Arrangement
from argda_scale.neighbors.links import link_rows
from argda_scale.neighbors.search import Searcher, search_bytes, search_seconds
from argda_scale.preprocessing.pca_space import PcaSpace
from argda_scale.settings import Method

Record = dict[str, Any]
# The defaults of `tol`. The searches' own misses change more labels in a large job, and far more in noisy data
# or among many classes.
_TOL, _WARM_START_TOL, _NOISY_TOL = 0.002, 0.02, 0.1
_POOR_RECALL, _MOSTLY_MISSED, _LEVEL = 0.9, 0.5, 0.75
_MANY_MOVED = 0.25  # of the labels, by balancing
_ROWS_A_CLASS = 10  # with fewer, uneven priors are no news
_MANY_CHANGES = 0.05  # of the labels, in the last round


@dataclass(frozen=True)
class Outcome:
    mapping: np.ndarray  # A
    labelling: Labelling | None  # None with no target rows
    history: list[Record]
    first_round: int = 0  # above 0 if the run was resumed
    arrangement: Arrangement | None = None  # the last round's inverted lists


@dataclass(frozen=True)
class WarmStart:
    """What the rounds of a sample leave to those of all rows."""

    mapping: np.ndarray  # round 0's
    graph: np.ndarray | None  # the graph term, which stays as it is
    decisions: Decisions


def rounds_cost(sizing: Sizing, method: Method, warm: bool = False) -> Cost:
    layout, paper = sizing.layout, method.paper
    steps, held = [embedding_bytes(sizing), labelling_bytes(sizing, method)], sizing.group_tables + 16 * layout.n
    if method.feel and not warm:
        making, term = graph_term_bytes(sizing, method)
        steps, held = [*steps, making], held + term * (1 + paper)
    if paper:
        steps.append(search_bytes(method, layout.n, layout.rank, 1, sizing.threads))
    few = method.tol is None and (warm or layout.many_classes)
    rounds = min(method.max_iter + 1, 2 + layout.many_classes) if few else method.max_iter + 1
    spreading = 6e-8 * layout.n_neighbors + (3e-7 if slots_for(layout.n_classes) else 1e-7) * layout.score_values
    seconds = search_seconds(method, layout.n, layout.components) + 1e-9 * layout.rank**3 + spreading * layout.n
    return Cost(held + max(steps), 4 * layout.n_target * (layout.score_values + 3), seconds=rounds * seconds)


class Rounds:
    """A round depends on earlier ones only through its checkpoint.

    That holds the labels, their softening, the decisions and the search's inverted lists.
    """

    def __init__(
        self, runner: Runner, scratch: Scratch, layout: Layout, method: Method, domains: Domains, space: PcaSpace
    ) -> None:
        self.runner, self.scratch, self.method, self.domains, self.space = runner, scratch, method, domains, space
        self.embedder = Embedder(runner, self._draws(), method, domains, space, layout.components)
        self.searcher = Searcher(runner, domains.sides, method, layout.many_classes)
        self.n_neighbors = layout.n_neighbors

    def run(
        self,
        begin: Callable[[], Decisions] | WarmStart,
        on_round: Callable[[Record, np.ndarray], None] = lambda *_: None,
        rejected: np.ndarray | None = None,
    ) -> Outcome:
        """`begin` gives the first decisions, unless there is a checkpoint. `rejected` target rows are not aligned."""
        runner, method, embedder, k = self.runner, self.method, self.embedder, self.n_neighbors
        start = begin if isinstance(begin, WarmStart) else None
        if start:
            embedder.graph_matrix = start.graph
        elif method.feel and (method.max_iter or method.paper):
            embedder.link(self.searcher, k)
        labels, soft, decisions, history = self._start(begin)
        first_round, labeller = len(history), Labeller(runner, method, self.domains, k, rejected)
        while True:
            runner.start_round(number := len(history))
            matched = decisions.matched_priors
            mapping = start.mapping if start and not number else embedder.solve(labels, soft, rejected, matched)
            if labels is not None and method.paper and method.feel:
                with runner.stage("second stage"):
                    term = second_stage(embedder, self.searcher, self._draws(number), k, mapping, labels)
                    mapping = embedder.solve_with(labels, soft, rejected, matched, *term)
                    del term  # the plan holds it for this stage alone
            # Once there are labels the embedding moves little, so the search keeps its inverted lists.
            make_index = partial(self._index, mapping, number, keep := bool(number or start))
            result = labeller.label(make_index, embedder.negligible_in(mapping), decisions, first=not keep)
            changed = float(np.mean(labels != result.labels)) if number else None
            labels, decisions = result.labels, result.decisions
            counts = np.bincount(labels, minlength=self.domains.n_classes).tolist()
            record = {"round": number, "changed": changed, "class_counts": counts, **result.record}
            history.append(record | {"seconds": runner.seconds})
            last = finished(history, method, self.searcher.many_classes, start is not None)
            if not last:  # the last round is redone after a kill, since the outputs need its scores
                soft = self._checkpoint(result, rejected, history)
            on_round(history[-1], labels)
            if last:
                runner.start_round(None)
                return Outcome(mapping, result, history, first_round, self.searcher.arrangement)
            del result

    def _start(
        self, begin: Callable[[], Decisions] | WarmStart
    ) -> tuple[np.ndarray | None, np.ndarray | None, Decisions, list[Record]]:
        """The state after the last checkpoint, or before round 0."""
        if (saved := self.scratch.load("round")) is not None:
            decisions, history = json.loads(str(saved["records"]))
            self.searcher.arrangement = Arrangement(saved["order"], saved["bounds"]) if "order" in saved else None
            return saved["labels"], saved.get("soft"), Decisions(**decisions), history
        decisions = begin.decisions if isinstance(begin, WarmStart) else begin()
        if not self.method.paper:
            return None, None, decisions, []
        with self.runner.stage("start"):
            index = self.searcher.index(self._draws(), self.space.rows)
            return nearest_labels(index, self.domains, self.embedder.negligible), None, decisions, []

    def _checkpoint(self, result: Labelling, rejected: np.ndarray | None, history: list[Record]) -> np.ndarray | None:
        """Save what the next round needs, and return its softening."""
        lists = self.searcher.arrangement
        state: dict[str, Any] = {"labels": result.labels, **(lists._asdict() if lists else {})}
        if self.method.soft:
            with self.runner.stage("balance"):
                state["soft"] = softening(self.runner, self.domains, self.space.rows, result, rejected)
        self.scratch.save("round", state | {"records": json.dumps([asdict(result.decisions), history])})
        return state.get("soft")

    def _draws(self, round: int | None = None) -> Draws:
        return Draws(self.method.random_state, round)

    def _index(self, mapping: np.ndarray, round: int, keep: bool) -> Index:
        with self.runner.stage("index"):
            return self.searcher.index(self._draws(round), self.space.embedded(mapping), keep)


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


def unsettled(history: list[dict[str, Any]], method: Method) -> float:
    """The share of labels still changing if `max_iter` ended the rounds, unless it is small or the search's doing."""
    if len(history) <= method.max_iter or (changed := history[-1]["changed"]) is None:
        return 0
    return changed * (changed >= max(_MANY_CHANGES, method.tol or 0) and not _only_misses_change(*history[-2:]))


def warn_of_rounds(history: list[Record], method: Method, alpha: float) -> None:
    """Judged from the history, so that a resumed run warns as an unbroken one does. `alpha` is the last round's."""
    last, counts = history[-1], np.array(history[-1]["class_counts"])
    # The default search has weighed recall against time already, and a user who sets its effort knows the price.
    chosen = method.neighbors != "auto" and method.n_probes is None
    if chosen and (recall := min(last["recall"] or 1, last["vote_recall"] or 1)) < _POOR_RECALL:
        shortfall(
            f"The neighbour search found only {recall:.0%} of the true neighbours; neighbors='exact' finds them all."
        )
    if (last["cg_residual"] or 0) > residual_goal(counts.sum(), len(counts), alpha):
        shortfall(f"Label propagation stopped short, at a residual of {last['cg_residual']:.1e}; lower alpha.")
    prior, balance = method.class_prior, method.balance
    if isinstance(prior, tuple) and not balance:
        warn(
            "class_prior is given but balance is 0, so the labels are not drawn to those priors. They only weigh the "
            "classes in the alignment, and rule out a class whose share is 0; raise balance to use them in full."
        )
    if prior is None and balance and not last["balance"] and counts.sum() >= _ROWS_A_CLASS * len(counts):
        warn(
            "The target's class priors seem far from the source's, so class balancing was switched off. "
            "If you know them, even roughly, give class_prior; or let 'auto' estimate them."
        )
    if last["balance_moved"] > _MANY_MOVED and prior is None:
        warn(
            f"Class balancing moved {last['balance_moved']:.0%} of the target labels. If the target's class "
            "priors differ from the source's, give class_prior, or set balance to 0."
        )


def _only_misses_change(before: dict[str, Any], last: dict[str, Any]) -> bool:
    """A poor search misses other neighbours in each round, so the changes level off and the labels never settle."""
    poor = any(last[key] is not None and last[key] < _POOR_RECALL for key in ("recall", "vote_recall"))
    return poor and before["changed"] is not None and last["changed"] > _LEVEL * before["changed"]


def nearest_labels(index: Index, domains: Domains, negligible: float) -> np.ndarray:
    """The start: the label of each target row's nearest source row, before any embedding. In input order."""
    links = index.find(Search(np.arange(*domains.target, dtype=np.int32), domains.n_source, 1, negligible)).links
    labels = domains.labels[index.order[link_rows(links)[:, 0]]][invert(domains.target_order(index.order))]
    labels[domains.known] = domains.known_labels
    return labels


def second_stage(
    embedder: Embedder, searcher: Searcher, draws: Draws, k: int, mapping: np.ndarray, labels: np.ndarray
) -> tuple[GraphTerm, Attention]:
    """The graph term and the attention as the embedding `mapping` gives them, with which A is solved once more."""
    runner, domains, embedded = embedder.runner, embedder.domains, embedder.space.embedded(mapping)
    negligible = embedder.negligible_in(mapping)
    means, sizes = group_means(runner, embedded, domains.groups(labels), domains.n_groups)
    attention = Attention(means, sizes, negligible, embedder.settings.attention)
    links = find_links(searcher.index(draws, embedded), k, negligible)
    return GraphTerm(runner, domains, embedder.space.rows, links, attention), attention
