"""One pass of SP.2: search the embedding, vote, build the graph, propagate and balance."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from argda_scale.blocks.readers import Reader
from argda_scale.blocks.sums import group_means
from argda_scale.blocks.workspace import Workspace
from argda_scale.graph.affinity import bandwidth
from argda_scale.graph.attention import attention_table
from argda_scale.graph.weights import build_graph
from argda_scale.neighbors.index import Index, Search
from argda_scale.neighbors.search import find_neighbors
from argda_scale.propagation.balance import decide, expected_shares
from argda_scale.propagation.diffusion import diffuse
from argda_scale.propagation.seeds import first_guess
from argda_scale.propagation.strain import STRAIN_LIMIT, strain, target_pairs


@dataclass(frozen=True)
class Labelling:
    labels: np.ndarray  # of the target, in input order
    proba: Reader  # in the index's order
    order: np.ndarray  # the target row at each place of `proba`
    attention: np.ndarray
    bandwidth: float | None  # None without propagation
    record: dict[str, Any]  # for `history_`


def label_target(
    work: Workspace, index: Index, source_labels: np.ndarray, negligible: float, check_shares: bool
) -> Labelling:
    """Label the target from the indexed embedding. Each large array is dropped as soon as it is spent.

    With `check_shares`, nothing assumes the expected class shares until the strain has been measured.
    """
    layout, method, order = work.layout, work.method, index.order
    source_labels = source_labels[order[: layout.n_source]]
    with work.stage("votes"):
        seeds = first_guess(work, index, source_labels, negligible, reverse=method.balance > 0 and not check_shares)
        groups = np.concatenate([source_labels, seeds.labels + layout.n_classes])
        means, sizes = group_means(work, index.rows, groups)
    attention = np.ones((len(means), len(means)), np.float32)
    record: dict[str, Any] = {**_discrepancies(means, sizes), "vote_recall": seeds.recall}
    record |= dict.fromkeys(("recall", "n_probes", "cg_steps", "cg_residual", "strain"))
    scores, scale, pairs = seeds.shares, None, None
    del seeds
    if method.propagate:
        with work.stage("search"):
            request = Search(np.arange(layout.n, dtype=np.int32), layout.n, layout.n_neighbors)
            neighbors = find_neighbors(work, index, request, negligible, "links")
            record.update(recall=neighbors.recall, n_probes=neighbors.n_probes)
            if check_shares:
                pairs = target_pairs(neighbors.links, layout.n_source)
            del index, request
        with work.stage("graph"):
            if method.attention:
                attention = attention_table(means, sizes, negligible)
            scale = bandwidth(work, neighbors.links, negligible)
            graph = build_graph(work, neighbors.links, scale, groups, attention)
            del neighbors, groups
        with work.stage("propagate"):
            diffusion = diffuse(work, graph, source_labels, scores)
            record.update(cg_steps=diffusion.steps, cg_residual=diffusion.residual)
            scores = diffusion.scores
            del graph
    with work.stage("balance"):
        expected, balance = expected_shares(method, source_labels), method.balance
        if pairs:
            record.update(strain=strain(work, scores, expected, pairs))
            balance *= record["strain"] <= STRAIN_LIMIT
        decision = decide(work, scores, expected, balance)
        order = order[layout.n_source :] - layout.n_source
        labels = np.empty_like(decision.labels)
        labels[order] = decision.labels
    record.update(base=_name_of(method.base_estimator), balance=float(balance), balance_moved=decision.moved)
    return Labelling(labels, decision.proba, order, attention, scale, record)


def _name_of(base: Any) -> str:
    return "neighbors" if base is None else base if isinstance(base, str) else type(base).__name__


def _discrepancies(means: np.ndarray, sizes: np.ndarray) -> dict[str, float]:
    """The squared linear MMD between the domains in the embedding: overall, and its mean over the classes."""
    (source, target), (source_sizes, target_sizes) = np.split(means, 2), np.split(sizes, 2)
    gap = source_sizes @ source / source_sizes.sum() - target_sizes @ target / target_sizes.sum()
    by_class = np.square(source - target).sum(axis=1)[target_sizes > 0]
    return {"mmd": float(gap @ gap), "conditional_mmd": float(by_class.mean())}
