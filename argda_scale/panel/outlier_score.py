"""The outlier score of any row, and what it does to its probabilities and its label. A few rows need no numba."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

import numpy as np

from argda_scale.class_scores import classes_in, is_top_k, values_in, with_values
from argda_scale.io import sparse
from argda_scale.io.readers import Block
from argda_scale.messages import doubt, warn
from argda_scale.neighbors.finder import Finder
from argda_scale.neighbors.links import FARTHEST, link_rows, link_values
from argda_scale.preprocessing.features import Features

LIMIT = 0.5  # a row with more novelty is of no known class
AXES = 64  # the leading principal axes, on which rows are compared
SLOPE = 8  # log odds for each unit by which a log distance, a log length or a ratio is past its threshold
LEAST_KEPT = 1e-3  # of a row's probabilities: above 0, so that the farthest row keeps its order of classes
_LEAST_SQUARE = 1e-3  # of the total variance: a copy of a row is no nearer than any close row
_SHORTEST = 1e-300
_PREFIX = "outlier_"
_LARGE_SHARE, _FEW_ROWS = 0.1, 10


@dataclass(frozen=True)
class OutlierScore:
    """A row's odds of being novel: its nearest anchor's, plus those from its distance to it and from its length."""

    anchors: np.ndarray  # the `leading` coordinates of sampled rows of both domains
    levels: np.ndarray  # their log odds, which are -inf for the source's
    limits: np.ndarray  # the greatest usual log distance, and the least and the greatest usual log length

    @cached_property
    def _finder(self) -> Finder:
        return Finder(self.anchors)

    def __call__(self, rows: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        links, (farthest, shortest, longest) = self._finder(leading(rows), 1), self.limits
        excess = np.max([log_distances(links) - farthest, shortest - lengths, lengths - longest], axis=0)
        odds = np.logaddexp(self.levels[link_rows(links)[:, 0]], SLOPE * excess)
        return np.exp(-np.logaddexp(0, -odds)).astype(np.float32)

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {_PREFIX + part.name: getattr(self, part.name) for part in fields(self)}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Self | None:
        """None for a model of a format before 4."""
        return cls(*(arrays[_PREFIX + part.name] for part in fields(cls))) if _PREFIX + "anchors" in arrays else None


def with_even_odds(proba: np.ndarray, kept: np.ndarray | float, allowed: np.ndarray) -> np.ndarray:
    """Each row keeps this share of its probabilities, and the rest goes evenly to the `allowed` classes.

    Top-k scores then sum to under 1, and the rest is that of the classes which they lack.
    """
    kept, even = np.asarray(kept, np.float32).reshape(-1, 1), (allowed / allowed.sum()).astype(np.float32)
    even = even[classes_in(proba)] if is_top_k(proba) else even
    return with_values(proba, kept * values_in(proba) + (1 - kept) * even)


def leading(rows: np.ndarray) -> np.ndarray:
    """The leading coordinates in float32, and last the length of the others, which is where noise shows."""
    rows = rows.clip(-FARTHEST, FARTHEST).astype(np.float32, copy=False)
    if rows.shape[1] <= AXES:
        return rows
    rest = np.sqrt(np.einsum("ij,ij->i", rows[:, AXES:], rows[:, AXES:]))
    return np.column_stack([rows[:, :AXES], rest])


def log_distances(links: np.ndarray) -> np.ndarray:
    """Of each row's first link."""
    return np.log(link_values(links)[:, 0].astype(np.float64) + _LEAST_SQUARE) / 2


def log_lengths(features: Features, rows: Block) -> np.ndarray:
    """Of standardised rows, before scaling to unit length hides them. All 0 without it: distances then show them."""
    if not features.unit:
        return np.zeros(rows.shape[0], np.float32)
    squares = rows.power(2).sum(axis=1) if sparse.issparse(rows) else np.einsum("ij,ij->i", rows, rows)
    return (np.log(np.clip(squares, _SHORTEST, 1 / _SHORTEST)) / 2).astype(np.float32)


def answer_labels(classes: np.ndarray, unknown: Any) -> np.ndarray:
    """The classes, and then `unknown` unless it is None or known rows have made it a class."""
    if unknown is None or unknown in classes.tolist():
        return classes
    extra = np.array([unknown])
    if classes.dtype.kind in ("UT" if extra.dtype.kind == "U" else "iuf"):
        joined = np.concatenate([classes, extra])
        if joined.tolist() == [*classes.tolist(), unknown]:  # huge integers could have been rounded
            return joined
    return np.array([*classes.tolist(), unknown], object)


def answer_codes(labels: np.ndarray, novelty: np.ndarray, classes: np.ndarray, unknown: Any) -> np.ndarray:
    """Places in `answer_labels`: the class numbers `labels`, but that of `unknown` for a novel row."""
    if unknown is None:
        return labels
    return np.where(novelty > LIMIT, answer_labels(classes, unknown).tolist().index(unknown), labels)


def warn_of_novelty(count: int, n_rows: int, unknown: Any) -> None:
    """`count` of the target's rows are novel."""
    found = f"{count / n_rows:.0%} of the target rows are unlike every source class"
    if 2 * count > n_rows:
        doubt(f"{found}; check that the target has the source's classes, and that both were prepared in the same way.")
    elif unknown is None and count >= max(_FEW_ROWS, _LARGE_SHARE * n_rows):
        warn(
            f"{found}, yet each was given one. "
            "Look at the rows of highest novelty. If they are of new classes, set unknown to a label for them."
        )
