"""One pass of SP.2: search the embedding, vote, build the graph, propagate and balance."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from argda_scale.class_scores import one_hot
from argda_scale.domains import Domains
from argda_scale.execution import samples
from argda_scale.execution.estimates import Allocation, MemoryEstimate, Sizing
from argda_scale.execution.layout import Layout
from argda_scale.execution.runner import Runner
from argda_scale.execution.store import Store
from argda_scale.execution.sums import group_means
from argda_scale.io.readers import Derived, Reader
from argda_scale.method.graph.attention import Attention
from argda_scale.method.graph.weights import Weighing, bandwidth, build_graph, graph_memory
from argda_scale.method.labelling.balance import Balanced, balance, balancing_bytes, follow
from argda_scale.method.labelling.decisions import Decisions, estimating, sharpening
from argda_scale.method.labelling.first_guess import first_guess, guessing_bytes
from argda_scale.method.labelling.guessers import Question
from argda_scale.method.labelling.label_shift import CUT_COST_LIMIT, balance_domains, cut_cost, target_pairs
from argda_scale.method.labelling.readout import Readout
from argda_scale.method.propagation.diffusion import Diffusion
from argda_scale.method.propagation.relaxation import Relaxation
from argda_scale.method.propagation.scores import Propagator
from argda_scale.method.propagation.truncated import Truncated
from argda_scale.neighbors.index import Index, Search
from argda_scale.neighbors.reuse import shortlists_allocation
from argda_scale.neighbors.search import backend, find_neighbors
from argda_scale.settings import LabelSettings, Method

PROPAGATORS: tuple[type[Propagator], ...] = (Truncated, Relaxation, Diffusion)
# The known rows together weigh this share of the target. Suggested rows lie near borders, so more would flood across.
_KNOWN_SHARE = 0.2


def propagator_for(layout: Layout) -> type[Propagator]:
    """The first that suits these sizes."""
    return next(kind for kind in PROPAGATORS if kind.suits(layout))


@dataclass(frozen=True)
class Labelling:
    labels: np.ndarray  # of the target, in input order
    order: np.ndarray  # the target row at each place of `scores`
    scores: Reader
    proba: Reader  # the same after the domains' factors and the readout, with the known labels in place
    domain_factors: np.ndarray | None
    readout: Readout
    decisions: Decisions
    attention: Attention
    bandwidth: float | None  # None without propagation
    record: dict[str, Any]  # for `history_`


def labelling_memory(sizing: Sizing, method: Method, shortlist: int) -> list[MemoryEstimate]:
    layout, settings, index = sizing.layout, method.labelling, backend(method.search, sizing.layout.n)
    k, dims = max(layout.n_neighbors, settings.n_votes), layout.components
    searching = index.searching_bytes(sizing, method.search, dims, layout.n, max(k, shortlist))
    shortlists = shortlists_allocation(layout.n, shortlist)
    search = MemoryEstimate(
        "search",
        max(searching, guessing_bytes(sizing)) + sizing.group_tables,
        (Allocation("links", 8 * layout.n * k, "search", "graph", priority=80), shortlists),
        disk=shortlists.size,  # a checkpoint's stay until their successors are whole
        seconds=sizing.every_round(4.6e-11 * index.compared_rows(layout.n, dims) * dims),
    )
    propagator = propagator_for(layout)
    spreading = propagator.memory(sizing, settings.propagate)
    after = max(balancing_bytes(sizing), sizing.sampled(layout.rank, 24))  # the latter for the soft memberships
    return [
        search,
        graph_memory(sizing, settings, propagator.whole_graph),
        replace(spreading, working=max(spreading.working, after) + sizing.group_tables),
    ]


@dataclass(frozen=True)
class Labeller:
    runner: Runner
    store: Store
    settings: LabelSettings
    domains: Domains
    n_neighbors: int
    propagator: type[Propagator]
    rejected: np.ndarray | None = None  # marks the target rows of no known class, which have no part in the priors

    def label(self, make_index: Callable[[], Index], negligible: float, decisions: Decisions, first: bool) -> Labelling:
        """In the `first` round, also check that the source's class priors suit the target."""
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
        shifted = check and not decisions.balance
        if decisions.shares_from == "estimated" or (shifted and settings.class_prior == "auto"):
            counted = result.labels if self.rejected is None else result.labels[~self.rejected]
            found = np.bincount(counted, minlength=self.domains.n_classes) / len(counted)
            decisions = estimating(settings, self.domains, decisions, found)
        return replace(result, decisions=decisions)

    def _balanced(self, scores: Reader, decisions: Decisions, first: bool, rejected: np.ndarray | None) -> Balanced:
        if decisions.shares_from != "estimated":
            return balance(self.runner, scores, np.array(decisions.class_shares), decisions.balance, rejected)
        # Before the classes are aligned, the scores' skew is mostly the shift's.
        strength = 0 if first else decisions.balance / sharpening(self.settings, decisions)
        return follow(self.runner, scores, self.domains.source_priors, strength, rejected)

    def _pass(
        self, make_index: Callable[[], Index], negligible: float, decisions: Decisions, first: bool, check: bool
    ) -> Labelling:
        """Each large array is dropped as soon as it is spent. With `check`, the priors are not assumed but tested."""
        runner, settings, index = self.runner, self.settings, make_index()
        order, domains, expected = index.order, self.domains.arranged(index.order), np.array(decisions.class_shares)
        with runner.stage("votes"):
            relying = 0.0 if check else decisions.balance
            priors = None if first and decisions.shares_from == "estimated" else expected
            question = Question(index, domains, settings, index.searcher.draws, negligible, priors, relying)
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
                pairs = target_pairs(neighbors.links, domains) if check or domains.domain_names.target else None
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
                found = cut_cost(runner, scores, expected, pairs)
                decisions = replace(decisions, strain=found, balance=decisions.balance * (found <= CUT_COST_LIMIT))
            order = domains.target_order(order)
            rejected = None if self.rejected is None else self.rejected[order]
            balanced = self._balanced(scores, decisions, first, rejected)
            domain_factors, by_domain, best = None, scores, balanced.labels
            if pairs and domains.domain_names.target:
                by_domain, best = balance_domains(runner, scores, balanced, domains, pairs, settings.balance)
                domain_factors = by_domain.domain_factors
            best[domains.known], labels = domains.known_labels, np.empty_like(best)
            labels[order] = best
            proba = pinned(Derived(by_domain, balanced.readout, scores.shape[1], scores.dtype), domains)
        drawn = 0.0 if decisions.shares_from == "estimated" else decisions.balance
        record.update(base=decisions.first_guess, balance=drawn, balance_moved=balanced.moved)
        return Labelling(
            labels, order, scores, proba, domain_factors, balanced.readout, decisions, attention, scale, record
        )


def _discrepancies(means: np.ndarray, sizes: np.ndarray) -> dict[str, float]:
    """The squared linear MMD between the domains in the embedding: overall, and its mean over the classes."""
    (source, target), (source_sizes, target_sizes) = np.split(means, 2), np.split(sizes, 2)
    gap = source_sizes @ source / source_sizes.sum() - target_sizes @ target / target_sizes.sum()
    by_class = np.square(source - target).sum(axis=1)[target_sizes > 0]
    return {"mmd": float(gap @ gap), "conditional_mmd": float(by_class.mean())}


class _Pinned(Reader):
    def __init__(self, scores: Reader, rows: np.ndarray, labels: np.ndarray, heights: np.ndarray) -> None:
        self.scores, self.rows, self.labels, self.heights = scores, rows, labels, heights
        self.shape, self.dtype = scores.shape, scores.dtype

    def _pin(self, block: np.ndarray, places: np.ndarray, which: np.ndarray | slice) -> np.ndarray:
        block = block.copy()
        block[places] = one_hot(self.labels[which], block, self.heights[which])
        return block

    def read(self, start: int, stop: int) -> np.ndarray:
        within = slice(*np.searchsorted(self.rows, (start, stop)))
        return self._pin(self.scores.read(start, stop), self.rows[within] - start, within)

    def take(self, rows: np.ndarray, step: int | None = None) -> np.ndarray:
        _, places, which = np.intersect1d(rows, self.rows, assume_unique=True, return_indices=True)
        return self._pin(self.scores.take(rows, step), places, which)


def known_weight(domains: Domains) -> float:
    """How many guessed rows a known one counts for."""
    return max(1.0, _KNOWN_SHARE * domains.n_target / len(domains.known))


def pinned(scores: Reader, domains: Domains, weighted: bool = False) -> Reader:
    """The target's scores, with each known row one-hot: at its weight if `weighted`, and else at 1."""
    if not len(domains.known):
        return scores
    heights = np.full(len(domains.known), known_weight(domains) if weighted else 1)
    return _Pinned(scores, domains.known, domains.known_labels, heights)
