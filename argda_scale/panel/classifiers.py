"""The plain classifiers once they are trained: nothing but arrays, which NumPy alone can apply to a few rows."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from argda_scale.class_scores import mixture, normalised, slots_for, tallied
from argda_scale.io import sparse
from argda_scale.io.readers import Block, cut
from argda_scale.method.logistic import Linear, softmax
from argda_scale.neighbors.finder import FEW_QUERIES, Finder, ListFinder, finder
from argda_scale.neighbors.links import FARTHEST, link_rows, link_values

LEADING_AXES = 64  # searches that every target row makes use only these, at a fraction of the cost
PART_VALUES = 2**18  # of the rows that the members see at a time
VOTES = np.array([1.04, 1.03, 1.02, 1.01, 1], np.float32)  # a tie goes to the nearer rows


class Sample(NamedTuple):
    """What a member is trained on."""

    rows: np.ndarray
    labels: np.ndarray
    weights: np.ndarray  # they undo the stratification, and favour known rows
    n_classes: int
    seed: int
    n_known: int = 0  # the last so many rows are target rows whose labels are known


def leading(rows: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(rows[:, :LEADING_AXES])


@dataclass(frozen=True)
class Neighbors:
    rows: np.ndarray  # on the leading axes
    labels: np.ndarray
    n_classes: int
    lists: np.ndarray | None = None  # each row's inverted list, if there are many

    @cached_property
    def _finder(self) -> Finder | ListFinder:
        return finder(self.rows, self.lists)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        weights = VOTES[: len(self.rows)]
        voters = link_rows(self._finder(leading(rows), len(weights)))
        votes = np.broadcast_to(weights / weights.sum(), voters.shape)
        return tallied(self.labels[voters], votes, self.n_classes, slots_for(self.n_classes))


@dataclass(frozen=True)
class Discriminant:
    """Linear discriminant analysis as a search for the nearest class means, which gives top-k scores."""

    whitening: np.ndarray  # rank × (rank + 1). Its last column is 0
    centres: np.ndarray  # the classes' whitened means. The last coordinate moves a rare class away

    @cached_property
    def _finder(self) -> Finder:
        return Finder(self.centres)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        whitened, slots = rows.astype(np.float64) @ np.ascontiguousarray(self.whitening), slots_for(len(self.centres))
        links = self._finder(whitened.clip(-FARTHEST, FARTHEST), slots)
        odds = np.exp((link_values(links)[:, :1] - link_values(links)) / 2)
        return normalised(tallied(link_rows(links), odds, len(self.centres), slots))


@dataclass(frozen=True)
class Trees:
    """Each row sums the class scores of the leaves that it reaches."""

    roots: np.ndarray  # each tree's first node
    nodes: np.ndarray  # int32: the column, and the child up to the threshold and past it. Or -1 and a row of `leaves`
    thresholds: np.ndarray
    leaves: np.ndarray
    boosted: bool  # whether the sums are logits

    def __post_init__(self) -> None:
        """The kernel checks no index, and a stored model may be damaged."""
        inner, own = self.nodes[:, 0] >= 0, np.arange(len(self.nodes))[:, None]
        children, leaves = self.nodes[inner, 1:], self.nodes[~inner, 1]
        ranges = (self.roots, 0, len(own)), (children, own[inner] + 1, len(own)), (leaves, 0, len(self.leaves))
        if len(self.thresholds) != len(own) or any(((at < low) | (at >= high)).any() for at, low, high in ranges):
            raise ValueError("a tree points outside itself")

    @cached_property
    def _width(self) -> int:
        return int(self.nodes[:, 0].max()) + 1

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        sums = self.sums(rows)
        return softmax(sums) if self.boosted else normalised(sums.astype(np.float32))

    def sums(self, rows: np.ndarray) -> np.ndarray:
        if self._width > rows.shape[1]:
            raise ValueError("a tree reads a column that the model lacks")
        if len(rows) > FEW_QUERIES:
            from argda_scale.panel.trees import add_leaves  # late: numba takes a second to load

            sums, room = np.zeros((len(rows), self.leaves.shape[1])), np.empty((2, len(rows)), np.int32)
            add_leaves(np.ascontiguousarray(rows), self.roots, self.nodes, self.thresholds, self.leaves, *room, sums)
            return sums
        at, row = np.repeat(self.roots, len(rows)), np.tile(np.arange(len(rows)), len(self.roots))
        while len(inner := np.flatnonzero(self.nodes[at, 0] >= 0)):
            node = at[inner]
            at[inner] = self.nodes[node, 1 + (rows[row[inner], self.nodes[node, 0]] > self.thresholds[node])]
        return self.leaves[self.nodes[at, 1]].reshape(len(self.roots), len(rows), -1).sum(axis=0, dtype=np.float64)


Classifier = Linear | Neighbors | Discriminant | Trees
_KINDS: dict[str, Any] = {kind.__name__: kind for kind in (Linear, Neighbors, Discriminant, Trees)}


@dataclass(frozen=True)
class Columns:
    """Some of the input's own columns, standardised. PCA and unit length hide what trees and tables rely on."""

    chosen: np.ndarray
    mean: np.ndarray
    scale: np.ndarray

    def __call__(self, block: Block) -> np.ndarray:
        block = block[:, self.chosen].toarray() if sparse.issparse(block) else block.take(self.chosen, axis=1)
        block -= self.mean
        block /= self.scale
        return block.clip(-FARTHEST, FARTHEST, out=np.empty(block.shape, np.float32), casting="same_kind")


@dataclass(frozen=True)
class Member:
    name: str
    classifier: Classifier
    on_columns: bool  # or else in the PCA space
    weight: float


@dataclass(frozen=True)
class Ensemble:
    """The classifiers that do not adapt, as one: the weighted mean of their probabilities."""

    members: tuple[Member, ...]
    columns: Columns

    def __call__(self, pca_rows: np.ndarray, standardized: Block) -> np.ndarray:
        """From rows of the PCA space, and the same rows of the input as `Features.standardized` gives them."""
        spans = cut(0, len(pca_rows), PART_VALUES // max(pca_rows.shape[1], len(self.columns.chosen)))
        return np.concatenate([self._mean(pca_rows[a:b], standardized[a:b]) for a, b in spans])

    def _mean(self, pca_rows: np.ndarray, standardized: Block) -> np.ndarray:
        voting = [member for member in self.members if member.weight]
        rows = pca_rows, self.columns(standardized) if any(member.on_columns for member in voting) else pca_rows
        return mixture(*((member.weight, member.classifier(rows[member.on_columns])) for member in voting))

    def stored(self) -> tuple[dict[str, np.ndarray], list[dict[str, Any]]]:
        """The arrays, by the names that a saved model has, and the rest of each member for JSON."""
        arrays, described = {f"columns_{name}": values for name, values in vars(self.columns).items()}, []
        for number, member in enumerate(self.members):
            parts = {part.name: getattr(member.classifier, part.name) for part in fields(member.classifier)}
            own = [name for name, value in parts.items() if isinstance(value, np.ndarray)]
            arrays |= {f"member{number}_{name}": parts.pop(name) for name in own}
            described.append(vars(member) | {"classifier": type(member.classifier).__name__, "parts": parts})
        return arrays, described

    @classmethod
    def from_stored(cls, arrays: dict[str, np.ndarray], described: list[dict[str, Any]]) -> "Ensemble":
        def named(prefix: str) -> dict[str, np.ndarray]:
            return {name.removeprefix(prefix): values for name, values in arrays.items() if name.startswith(prefix)}

        members = []
        for number, each in enumerate(described):
            classifier = _KINDS[each["classifier"]](**named(f"member{number}_"), **each["parts"])
            members.append(Member(each["name"], classifier, each["on_columns"], each["weight"]))
        return cls(tuple(members), Columns(**named("columns_")))
