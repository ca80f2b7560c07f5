"""The target rows of Y0: each row's first guess, from the source rows nearest to it."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from argda_scale.blocks.layout import Span
from argda_scale.blocks.sources import Source
from argda_scale.blocks.tables import Columns
from argda_scale.blocks.workspace import Workspace
from argda_scale.neighbors.index import Index, Request
from argda_scale.neighbors.links import link_rows
from argda_scale.neighbors.search import find_neighbors


@dataclass(frozen=True)
class Seeds:
    shares: Columns  # n_target × C, stored by batch of classes
    labels: np.ndarray  # their argmax
    recall: float


def vote(work: Workspace, index: Index, source_labels: np.ndarray, negligible: float) -> Seeds:
    """The class shares among each target row's nearest source rows. All in the index's order."""
    layout = work.layout
    k = min(work.method.n_votes, int(np.bincount(source_labels).min()))
    request = Request(np.arange(layout.n_source, layout.n, dtype=np.int32), layout.n_source, k)
    voters = find_neighbors(work, index, request, negligible, "links")
    shares = Columns([work.table("seeds", (layout.n_target, high - low)) for low, high in layout.column_batches])
    task = partial(_count_votes, voters.links, source_labels, shares, layout.tile)
    return Seeds(shares, np.concatenate(work.map(task, work.spans(layout.n_target, 4, 1))), voters.recall)


def _count_votes(links: Source, source_labels: np.ndarray, shares: Columns, tile: int, span: Span) -> np.ndarray:
    labels = []
    for first, block in links.blocks(*span, tile):
        votes, rows = np.zeros((len(block), shares.shape[1]), np.float32), np.arange(len(block))
        voters = link_rows(block)
        weights = (voters >= 0) / np.maximum((voters >= 0).sum(axis=1, keepdims=True), 1).astype(np.float32)
        for slot in range(block.shape[1]):
            votes[rows, source_labels[voters[:, slot]]] += weights[:, slot]
        shares.write(first, votes)
        labels.append(votes.argmax(axis=1).astype(np.int32))
    return np.concatenate(labels)
