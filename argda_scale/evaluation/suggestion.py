"""The target rows whose labels would teach the most: greedy k-medoids of a sample, weighted by uncertainty.

Each pick most lowers Σ uncertainty × squared distance to the nearest labelled row. So a pick is uncertain, has many
doubtful rows around it, and is far from the earlier picks and from the known rows.
"""

import heapq
from dataclasses import dataclass
from typing import Any

import numpy as np

from argda_scale.evaluation.sampling import check_count, open_rows
from argda_scale.execution.layout import Layout
from argda_scale.execution.samples import Draws, sample_size
from argda_scale.io.readers import Reader, Vector, cut

_BLOCK_ROWS = 64
_LEAST_UNCERTAINTY = 0.01  # so that the picks still spread out where every row is sure


@dataclass(frozen=True)
class Candidates:
    """A bounded sample of the target rows whose labels the fit did not know."""

    rows: np.ndarray
    embedded: np.ndarray
    uncertainty: np.ndarray  # the root of 1 less the lead of the best class, or of the novelty if that is more
    known: np.ndarray  # embedded known rows
    unlabelled: int  # the rows that it stands for


def gathering_bytes(layout: Layout) -> int:
    """The candidates, with the rows and probabilities that they are made from."""
    width = max(layout.components, layout.n_classes)
    return 4 * min(layout.n_target, sample_size(width)) * (layout.rank + 3 * width)


def gather_candidates(
    embedding: Reader, proba: Reader, novelty: Vector | None, known: np.ndarray, seed: int
) -> Candidates:
    """Reads only the sampled rows of the target's embedding, probabilities and novelty."""
    most = sample_size(max(embedding.shape[1], proba.shape[1]))
    rows = open_rows(len(embedding), known, seed, "suggest", most)
    second, best = np.partition(proba.take(rows), -2, axis=1)[:, -2:].T
    # The root gives nearly sure rows a say: after a shift, a whole cluster can be sure and wrong.
    uncertainty = np.sqrt(np.maximum(1 - (best - second), 0 if novelty is None else novelty[rows]))
    known_rows = embedding.take(known[Draws(seed).sample("suggest", len(known), most)])
    return Candidates(rows, embedding.take(rows), uncertainty, known_rows, len(embedding) - len(known))


def suggest_rows(candidates: Candidates, n: Any) -> np.ndarray:
    """`n` target rows, the most useful first. A longer list extends a shorter one."""
    n = check_count(n, len(candidates.rows), candidates.unlabelled)
    centre = candidates.embedded.mean(axis=0, dtype=np.float64)
    points, uncertainty = candidates.embedded - centre, candidates.uncertainty + _LEAST_UNCERTAINTY
    lengths = np.square(points).sum(axis=1)

    def distances(rows: np.ndarray) -> np.ndarray:
        return np.maximum(np.square(rows).sum(axis=1)[:, None] + lengths - 2 * rows @ points.T, 0)

    def gains(start: int, stop: int) -> np.ndarray:
        return np.maximum(reach - distances(points[start:stop]), 0) @ uncertainty

    reach = np.full(len(points), lengths.mean())  # of each row, to the nearest labelled one
    for start, stop in cut(0, len(candidates.known), _BLOCK_ROWS):
        np.minimum(reach, distances(candidates.known[start:stop] - centre).min(axis=0), out=reach)
    first = np.concatenate([gains(*span) for span in cut(0, len(points), _BLOCK_ROWS)])
    # Gains only fall, so one that was computed for an earlier pick is a bound.
    queue = sorted((-gain, place, 0) for place, gain in enumerate(first.tolist()))
    picks: list[int] = []
    while len(picks) < n:
        _, place, computed_at = heapq.heappop(queue)
        if computed_at == len(picks):
            picks.append(place)
            np.minimum(reach, distances(points[place : place + 1])[0], out=reach)
        else:
            heapq.heappush(queue, (-float(gains(place, place + 1)[0]), place, len(picks)))
    return candidates.rows[picks]
