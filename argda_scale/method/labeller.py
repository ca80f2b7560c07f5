"""One pass of SP.2: search the embedding, vote, build the graph, propagate and balance."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from argda_scale.class_scores import Readout, best_class, domain_scaled, one_hot, score_form, slots_for
from argda_scale.domains import TARGET, Domains
from argda_scale.execution import samples
from argda_scale.execution.executors import Runner
from argda_scale.execution.plan import Sizing
from argda_scale.execution.sums import group_means
from argda_scale.io.readers import MemoryReader, Span, cut
from argda_scale.method.balance import (
    CUT_COST_LIMIT,
    balance,
    balance_domains,
    balancing_bytes,
    cut_cost,
    target_pairs,
)
from argda_scale.method.decisions import Decisions, estimating
from argda_scale.method.first_guess import Classifier, Guess, Question, first_guess, guessing_bytes
from argda_scale.method.graph import Attention, bandwidth, build_graph, graph_bytes
from argda_scale.method.propagation import propagate, residual_goal, solving_bytes
from argda_scale.neighbors.index import Index, Search, invert
from argda_scale.neighbors.search import search_bytes
from argda_scale.settings import Method

# The known rows together weigh this share of the target. Suggested rows lie near borders, so more would flood across.
_KNOWN_SHARE = 0.2
_RELIANCE = 0.75  # of the reverse votes on estimated priors, which come from the labels that they then steer


@dataclass(frozen=True)
class Labelling:
    """Rows are the target's, in input order."""

    labels: np.ndarray
    scores: np.ndarray  # F
    domain_factors: np.ndarray | None
    readout: Readout
    decisions: Decisions
    attention: Attention
    bandwidth: float | None  # None without propagation
    classifier: Classifier | None  # that made the first guess, unless votes did
    alpha: float  # of this round; the `decisions` hold the next round's
    record: dict[str, Any]  # for `history_`

    def proba(self, domains: Domains, rows: np.ndarray) -> np.ndarray:
        """These ascending rows' scores after the domains' factors and the readout, with the known labels in place."""
        proba = self.readout(domain_scaled(self.scores[rows], self.domain_factors, domains.domain_of(TARGET, rows)))
        _, places, which = np.intersect1d(rows, domains.known, assume_unique=True, return_indices=True)
        proba[places] = one_hot(domains.known_labels[which], proba)
        return proba


def labelling_bytes(sizing: Sizing, method: Method) -> int:
    layout = sizing.layout
    n, k, scores = layout.n, layout.n_neighbors, 4 * layout.score_values
    searching = search_bytes(method, n, layout.components, max(k, method.n_votes), sizing.threads)
    building, graph = graph_bytes(n, k, bool(slots_for(layout.n_classes)))
    steps = (
        searching + guessing_bytes(sizing),
        8 * n * k + building,
        graph + solving_bytes(n, layout.n_classes, sizing.threads),
        scores * layout.n_target + balancing_bytes(sizing),
    )
    return n * (scores + 24) + max(steps)


@dataclass(frozen=True)
class Labeller:
    runner: Runner
    settings: Method
    domains: Domains
    n_neighbors: int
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

    def _pass(
        self, make_index: Callable[[], Index], negligible: float, decisions: Decisions, first: bool, check: bool
    ) -> Labelling:
        """Each large array is dropped as soon as it is spent. With `check`, the priors are not assumed but tested."""
        runner, settings, index = self.runner, self.settings, make_index()
        order, domains, expected = index.order, self.domains.arranged(index.order), np.array(decisions.class_shares)
        estimated = decisions.shares_from == "estimated"
        with runner.stage("votes"):
            relying = 0.0 if check else decisions.balance * (_RELIANCE if estimated else 1)
            priors = None if first and estimated else expected
            guess = first_guess(decisions.first_guess, Question(index, domains, settings, negligible, priors, relying))
            scores, groups = self._seeds(guess, domains)
            means, sizes = group_means(runner, MemoryReader(index.rows), groups, domains.n_groups)
        attention = Attention(means, sizes, negligible, settings.attention and settings.propagate)
        record: dict[str, Any] = {**_discrepancies(means, sizes), "vote_recall": guess.recall}
        record |= dict.fromkeys(("recall", "n_probes", "cg_steps", "cg_residual"))
        scale, pairs, classifier = None, None, guess.classifier
        del guess
        if settings.propagate:
            with runner.stage("search"):
                search = Search(np.arange(domains.n, dtype=np.int32), domains.n, self.n_neighbors, negligible)
                links, record["recall"], record["n_probes"] = index.find(search)
                pairs = target_pairs(links, domains) if check or domains.domain_names.target else None
                del index
            with runner.stage("graph"):
                scale = bandwidth(links, negligible)
                graph = build_graph(links, scale, groups, attention, bool(slots_for(domains.n_classes)))
                del links
            with runner.stage("propagate"):
                goal = residual_goal(domains.n_target, domains.n_classes, decisions.alpha)
                spread = propagate(runner, graph, scores, domains.n_classes, decisions.alpha, goal)
                scores, record["cg_steps"], record["cg_residual"] = spread
                del graph, spread
        with runner.stage("balance"):
            scores, order = scores[slice(*domains.target)], domains.target_order(order)
            if pairs and check:
                found = cut_cost(scores, expected, pairs)
                decisions = replace(decisions, strain=found, balance=decisions.balance * (found <= CUT_COST_LIMIT))
            # Labels are never drawn to estimated priors, which would confirm themselves and starve the rare classes.
            priors, drawn = (domains.source_priors, 0.0) if estimated else (expected, decisions.balance)
            balanced = balance(scores, priors, drawn, None if self.rejected is None else self.rejected[order])
            domain_factors, best = None, balanced.labels
            if pairs and domains.domain_names.target:
                domain_factors, best = balance_domains(scores, balanced, domains, pairs, settings.balance)
            best[domains.known], places = domains.known_labels, invert(order)
        record.update(base=decisions.first_guess, balance=drawn, balance_moved=balanced.moved)
        fitted = domain_factors, balanced.readout, decisions, attention, scale, classifier, decisions.alpha
        return Labelling(best[places], scores[places], *fitted, record)

    def _seeds(self, guess: Guess, domains: Domains) -> tuple[np.ndarray, np.ndarray]:
        """Y0 of all rows, and the groups that it gives them. Source rows and known rows are one-hot."""
        width, dtype = score_form(domains.n_classes)
        seeds, labels = np.empty((domains.n, width), dtype), np.empty(domains.n_target, np.int32)
        for start, stop in cut(*domains.source, self.runner.tile):
            seeds[start:stop] = one_hot(domains.labels[start:stop], seeds)
        target = seeds[slice(*domains.target)]

        def fill(span: Span) -> None:
            target[slice(*span)] = block = guess.scores(slice(*span))
            labels[slice(*span)] = best_class(block)

        self.runner.map(fill, cut(0, len(target), self.runner.tile))
        if len(known := domains.known):
            weight = max(1.0, _KNOWN_SHARE * domains.n_target / len(known))  # in guessed rows
            target[known], labels[known] = one_hot(domains.known_labels, seeds, weight), domains.known_labels
        return seeds, domains.groups(labels)


def _discrepancies(means: np.ndarray, sizes: np.ndarray) -> dict[str, float]:
    """The squared linear MMD between the domains in the embedding: overall, and its mean over the classes."""
    (source, target), (source_sizes, target_sizes) = np.split(means, 2), np.split(sizes, 2)
    gap = source_sizes @ source / source_sizes.sum() - target_sizes @ target / target_sizes.sum()
    by_class = np.square(source - target).sum(axis=1)[target_sizes > 0]
    return {"mmd": float(gap @ gap), "conditional_mmd": float(by_class.mean())}
