"""Each row's domain, whether its label is known, and the groups and samples that follow from these."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from argda_scale.execution.samples import CHECKED_ROWS, KNOWN_ROWS, Draws, count_codes, rare_rows, stratum_rows
from argda_scale.io.readers import RowRange, Span, Vector

SOURCE, TARGET = 0, 1  # the two sides, which are also the numbers of their pools


@dataclass(frozen=True)
class Coded:
    """Each row's index into `names`, or -1 where the row has none."""

    names: np.ndarray
    codes: Vector

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def is_text(self) -> bool:
        return self.names.dtype.kind not in "biuf"

    @cached_property
    def texts(self) -> list[str]:
        return [str(name) for name in self.names.tolist()]

    @cached_property
    def longest(self) -> int:
        """In bytes."""
        return max(len(text.encode()) for text in self.texts)


@dataclass(frozen=True)
class DomainNames:
    """The domains' ids or names. A side with one domain lists none, and its rows have the number of its pool."""

    source: list[Any] = field(default_factory=list)
    target: list[Any] = field(default_factory=list)

    @property
    def sides(self) -> np.ndarray:
        """The side of each domain number: the two pools, the source's domains, then the target's."""
        return np.repeat([SOURCE, TARGET, SOURCE, TARGET], [1, 1, len(self.source), len(self.target)])

    def numbers(self, side: int) -> dict[Any, int]:
        names, first = ((self.source, 2), (self.target, 2 + len(self.source)))[side]
        return {name: number for number, name in enumerate(names, first)}


def _no_rows() -> np.ndarray:
    return np.empty(0, np.int32)


@dataclass(frozen=True)
class Domains:
    """Source rows come first, then target rows. Group c is source class c, and C + c that class in the target.

    A target row whose label is known is there twice: in its place, and as a labelled copy at the end of the source.
    The copy votes and trains as any source row does, so it can bring a class of its own.

    A large job's `labels` and `ids` may be on disk. Those of its core, which the method sees, are arrays.
    """

    labels: Any  # the class number of each source row, int32
    n_target: int
    n_classes: int
    domain_names: DomainNames = field(default_factory=DomainNames)
    ids: Any = None  # each row's domain number, int16; None if that is its side
    copies: np.ndarray = field(default_factory=_no_rows)  # the source rows that are copies, ascending
    known: np.ndarray = field(default_factory=_no_rows)  # the known rows among the target's, ascending
    known_labels: np.ndarray = field(default_factory=_no_rows)
    priors: np.ndarray | None = None  # of the whole source, if these rows are a sample that favours its rare classes

    @property
    def n_source(self) -> int:
        return len(self.labels)

    @property
    def n(self) -> int:
        return self.n_source + self.n_target

    @property
    def n_groups(self) -> int:
        return 2 * self.n_classes

    @property
    def source(self) -> Span:
        return 0, self.n_source

    @property
    def target(self) -> Span:
        return self.n_source, self.n

    @property
    def sides(self) -> list[Span]:
        """The source's rows, and the target's if it has any."""
        return [self.source, self.target][: 1 + bool(self.n_target)]

    @cached_property
    def class_sizes(self) -> np.ndarray:
        """Source rows in each class."""
        return count_codes(self.labels, self.n_classes)

    @property
    def source_priors(self) -> np.ndarray:
        """The class priors of the source itself. A class that only known rows have counts as an average one."""
        if self.priors is not None:
            return self.priors
        sizes = self.class_sizes - np.bincount(self.known_labels, minlength=self.n_classes)
        sizes = np.where(sizes > 0, sizes, sizes[sizes > 0].mean())
        return sizes / sizes.sum()

    @property
    def several(self) -> bool:
        """Whether a side has more than one domain."""
        return len(self.domain_names.sides) > 2

    @cached_property
    def domain_sizes(self) -> np.ndarray:
        """Rows with each domain number."""
        if self.ids is None:
            return np.array([self.n_source, self.n_target])
        return count_codes(self.ids, len(self.domain_names.sides))

    def domain_of(self, side: int, places: np.ndarray | slice) -> np.ndarray | int:
        """The domain number of these rows of one side, or one number for all."""
        return side if self.ids is None else self.side_ids(side)[places]

    def side_ids(self, side: int) -> Vector:
        span = (self.source, self.target)[side]
        return self.ids[slice(*span)] if isinstance(self.ids, np.ndarray) else RowRange(self.ids, *span)

    def core_rows(self, draws: Draws, sizes: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
        """Ascending rows of the source itself and of the target: all, or samples of these sizes.

        A sample has more of the rare classes and the small domains, and all known rows.
        """
        found, sides = [], self.domain_names.sides
        for side, (n, size) in enumerate(zip((self.n_source - len(self.copies), self.n_target), sizes, strict=True)):
            rows, strata = np.arange(n) if n <= size else draws.systematic(f"core {side}", n, size), []
            if n > size and side == SOURCE:
                strata.append((self.labels, self.class_sizes))
            if n > size and self.domain_names.numbers(side):
                strata.append((self.side_ids(side), self.domain_sizes * (sides == side)))
            least = stratum_rows(size, len(sides) + self.n_classes * (side == SOURCE))
            for codes, counts in strata:
                sampled = np.bincount(codes[rows], minlength=len(counts))
                rows = np.union1d(rows, rare_rows(codes, counts, sampled, least))
            found.append(rows[rows < n])
        # The rows beside some known ones show whether those were miscounted.
        beside = np.clip(self.known[:: -(-len(self.known) // CHECKED_ROWS) or 1, None] + np.arange(-2, 3), 0, n - 1)
        return found[SOURCE], np.union1d(found[TARGET], np.r_[self.known, beside.ravel()])

    def subset(self, sources: np.ndarray, targets: np.ndarray) -> "Domains":
        """These rows of each side, in this order. The copies of the known rows among `targets` must be in `sources`."""
        known = np.flatnonzero(np.isin(targets, self.known))
        return replace(
            self,
            labels=self.labels[sources],
            n_target=len(targets),
            ids=None if self.ids is None else self.ids[np.concatenate([sources, self.target_rows(targets)])],
            copies=np.flatnonzero(np.isin(sources, self.copies)),
            known=known,
            known_labels=self.known_labels[np.searchsorted(self.known, targets[known])],
            priors=self.source_priors,
        )

    def source_sample(self, draws: Draws, purpose: str, size: int) -> np.ndarray:
        """Ascending source rows: a stratified sample, with the copies of known rows, up to as many again."""
        copies = self.copies[draws.sample(purpose, len(self.copies), size)]
        return np.union1d(draws.stratified(purpose, self.labels, size), copies)

    def own_sample(self, draws: Draws, size: int) -> np.ndarray:
        """A stratified sample of the source's own rows, without the copies of known rows."""
        return draws.stratified("source", self.labels[: self.n_source - len(self.copies)], size)

    def known_sample(self, draws: Draws) -> np.ndarray:
        """A stratified sample of the copies of known rows."""
        labels = self.labels[self.copies]
        return self.copies[draws.stratified("known", labels, KNOWN_ROWS)] if len(labels) else self.copies

    def in_target(self, rows: np.ndarray) -> np.ndarray:
        return rows >= self.n_source

    def target_rows(self, places: np.ndarray) -> np.ndarray:
        """The numbers, among all rows, of these rows of the target."""
        return self.n_source + places

    def target_places(self, rows: np.ndarray) -> np.ndarray:
        """The reverse of `target_rows`."""
        return rows - self.n_source

    def groups(self, target_labels: np.ndarray | None) -> np.ndarray:
        """Each row's group. Until the target has labels, it is all in group C."""
        groups = np.concatenate([self.labels, np.full(self.n_target, self.n_classes, np.int32)])
        if target_labels is not None:
            groups[self.n_source :] += target_labels
        return groups

    def arranged(self, order: np.ndarray) -> "Domains":
        """The rows in this `order`, a permutation that keeps each row on its side."""
        return self.subset(order[: self.n_source], self.target_order(order))

    def target_order(self, order: np.ndarray) -> np.ndarray:
        """The permutation of the target's rows within an `order` of all rows."""
        return self.target_places(order[self.n_source :])
