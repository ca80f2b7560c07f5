"""One pass of SP.2: search the embedding, vote, build the graph, propagate and balance."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from argda_scale.basics import samples
from argda_scale.basics.domains import Domains
from argda_scale.basics.settings import LabelSettings, Method
from argda_scale.blocks.needs import Held, Need, Room
from argda_scale.blocks.readers import Derived, Reader
from argda_scale.blocks.runner import Runner
from argda_scale.blocks.store import Store
from argda_scale.blocks.sums import group_means
from argda_scale.graph.affinity import bandwidth
from argda_scale.graph.attention import Attention
from argda_scale.graph.weights import Weighing, build_graph, graph_need
from argda_scale.guessing.guesses import first_guess, guessing_bytes
from argda_scale.guessing.question import Question
from argda_scale.labelling.balance import Balanced, balance, balancing_bytes, follow
from argda_scale.labelling.decisions import Decisions, estimating, sharpening
from argda_scale.labelling.pinning import pinned
from argda_scale.labelling.readout import Readout
from argda_scale.labelling.strain import STRAIN_LIMIT, strain, target_pairs
from argda_scale.labelling.tilts import tilt
from argda_scale.neighbors.index import Index, Search
from argda_scale.neighbors.reuse import shortlists_held
from argda_scale.neighbors.search import backend, find_neighbors
from argda_scale.propagation.propagators import propagator_for
from argda_scale.propagation.scores import Propagator


@dataclass(frozen=True)
class Labelling:
    labels: np.ndarray  # of the target, in input order
    order: np.ndarray  # the target row at each place of `scores`
    scores: Reader
    proba: Reader  # the same after the tilts and the readout, with the known labels in place
    tilts: np.ndarray | None
    readout: Readout
    decisions: Decisions
    attention: Attention
    bandwidth: float | None  # None without propagation
    record: dict[str, Any]  # for `history_`


def labelling_needs(room: Room, method: Method, shortlist: int) -> list[Need]:
    layout, settings, index = room.layout, method.labelling, backend(method.search, room.layout.n)
    k, dims = max(layout.n_neighbors, settings.n_votes), layout.components
    searching = index.searching_bytes(room, method.search, dims, layout.n, max(k, shortlist))
    shortlists = shortlists_held(layout.n, shortlist)
    search = Need(
        "search",
        max(searching, guessing_bytes(room)) + room.group_tables,
        (Held("links", 8 * layout.n * k, "search", "graph", priority=80), shortlists),
        disk=shortlists.size,  # a checkpoint's stay until their successors are whole
        seconds=room.every_round(5e-11 * index.compared_rows(layout.n, dims) * dims * (3 if layout.crowded else 1)),
    )
    propagator = propagator_for(layout)
    spreading = propagator.need(room, settings.propagate)
    after = max(balancing_bytes(room), room.sampled(layout.rank, 24))  # the latter for the soft memberships
    return [
        search,
        graph_need(room, settings, propagator.whole_graph),
        replace(spreading, working=max(spreading.working, after) + room.group_tables),
    ]


@dataclass(frozen=True)
class Labeller:
    runner: Runner
    store: Store
    settings: LabelSettings
    domains: Domains
    n_neighbors: int
    propagator: type[Propagator]
    aside: np.ndarray | None = None  # marks the target rows of no known class, which have no part in the shares

    def label(self, make_index: Callable[[], Index], negligible: float, decisions: Decisions, first: bool) -> Labelling:
        """In the `first` round, also check that the source's class shares suit the target."""
        settings = self.settings
        check = first and settings.propagate and settings.balance > 0 and decisions.shares_from == "assumed"
        result = self._pass(make_index, negligible, decisions, first, check)
        decisions = result.decisions
        # The check leaves out the reverse votes. They matter to a small target, which is cheap to label again.
        small = self.domains.n_target <= samples.SAMPLE_ROWS
        if check and small and decisions.balance and decisions.first_guess == "neighbors":
            del result
            result = self._pass(make_index, negligible, decisions, first, False)
        result.record["strain"] = decisions.strain if check else None
        strained = check and not decisions.balance
        if decisions.shares_from == "estimated" or (strained and settings.class_prior == "auto"):
            counted = result.labels if self.aside is None else result.labels[~self.aside]
            found = np.bincount(counted, minlength=self.domains.n_classes) / len(counted)
            decisions = estimating(settings, self.domains, decisions, found)
        return replace(result, decisions=decisions)

    def _balanced(self, scores: Reader, decisions: Decisions, first: bool, aside: np.ndarray | None) -> Balanced:
        if decisions.shares_from != "estimated":
            return balance(self.runner, scores, np.array(decisions.class_shares), decisions.balance, aside)
        # Before the classes are aligned, the scores' skew is mostly the shift's.
        strength = 0 if first else decisions.balance / sharpening(self.settings, decisions)
        return follow(self.runner, scores, self.domains.source_shares, strength, aside)

    def _pass(
        self, make_index: Callable[[], Index], negligible: float, decisions: Decisions, first: bool, check: bool
    ) -> Labelling:
        """Each large array is dropped as soon as it is spent. With `check`, the shares are not assumed but tested."""
        runner, settings, index = self.runner, self.settings, make_index()
        order, domains, expected = index.order, self.domains.arranged(index.order), np.array(decisions.class_shares)
        with runner.stage("votes"):
            relying = 0.0 if check else decisions.balance
            shares = None if first and decisions.shares_from == "estimated" else expected
            question = Question(index, domains, settings, index.searcher.draws, negligible, shares, relying)
            guess, propagator = (
                first_guess(decisions.first_guess, question),
                self.propagator(runner, self.store, domains),
            )
            groups = domains.groups(propagator.seeds.fill(runner, pinned(guess.scores, domains, weighted=True)))
            means, sizes = group_means(runner, index.rows, groups, domains.n_groups)
        attention = Attention(means, sizes, negligible, settings.attention and settings.propagate)
        record: dict[str, Any] = {**_discrepancies(means, sizes), "vote_recall": guess.recall}
        record |= dict.fromkeys(("recall", "n_probes", "cg_steps", "cg_residual"))
        scores: Reader = propagator.seeds
        scale, pairs = None, None
        del guess, question
        if settings.propagate:
            with runner.stage("search"):
                request = Search(np.arange(domains.n, dtype=np.int32), domains.n, self.n_neighbors)
                neighbors = find_neighbors(index, request, negligible, "links")
                record.update(recall=neighbors.recall, n_probes=neighbors.n_probes)
                pairs = target_pairs(neighbors.links, domains) if check or domains.roster.target else None
                del index, request
            with runner.stage("graph"):
                scale = bandwidth(runner, neighbors.links, negligible)
                graph = build_graph(
                    runner, self.store, neighbors.links, Weighing(scale, groups, attention), propagator.whole_graph
                )
                del neighbors, groups
            with runner.stage("propagate"):
                spread = propagator.spread(graph, decisions.alpha)
                record.update(cg_steps=spread.steps, cg_residual=spread.residual)
                scores = spread.scores
                del graph, propagator
        with runner.stage("balance"):
            if pairs and check:
                found = strain(runner, scores, expected, pairs)
                decisions = replace(decisions, strain=found, balance=decisions.balance * (found <= STRAIN_LIMIT))
            order = domains.target_order(order)
            aside = None if self.aside is None else self.aside[order]
            balanced = self._balanced(scores, decisions, first, aside)
            tilts, tilted, best = None, scores, balanced.labels
            if pairs and domains.roster.target:
                tilted, best = tilt(runner, scores, balanced, domains, pairs, settings.balance)
                tilts = tilted.tilts
            best[domains.known], labels = domains.known_labels, np.empty_like(best)
            labels[order] = best
            proba = pinned(Derived(tilted, balanced.readout, scores.shape[1], scores.dtype), domains)
        drawn = 0.0 if decisions.shares_from == "estimated" else decisions.balance
        record.update(base=decisions.first_guess, balance=drawn, balance_moved=balanced.moved)
        return Labelling(labels, order, scores, proba, tilts, balanced.readout, decisions, attention, scale, record)


def _discrepancies(means: np.ndarray, sizes: np.ndarray) -> dict[str, float]:
    """The squared linear MMD between the domains in the embedding: overall, and its mean over the classes."""
    (source, target), (source_sizes, target_sizes) = np.split(means, 2), np.split(sizes, 2)
    gap = source_sizes @ source / source_sizes.sum() - target_sizes @ target / target_sizes.sum()
    by_class = np.square(source - target).sum(axis=1)[target_sizes > 0]
    return {"mmd": float(gap @ gap), "conditional_mmd": float(by_class.mean())}
