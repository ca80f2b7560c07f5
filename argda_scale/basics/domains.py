"""Which rows are labelled and which are to label, and the groups that follow. Stages ask this, and count nothing."""

from dataclasses import dataclass, replace

import numpy as np

from argda_scale.basics.spans import Span


@dataclass(frozen=True)
class Domains:
    """Source rows come first, then target rows. Group c is source class c, and C + c that class in the target."""

    labels: np.ndarray  # the class number of each source row, int32
    n_target: int
    n_classes: int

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

    @property
    def class_sizes(self) -> np.ndarray:
        """Source rows in each class."""
        return np.bincount(self.labels, minlength=self.n_classes)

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
        """The same for the rows `order`, a permutation that keeps each row on its side."""
        return replace(self, labels=self.labels[order[: self.n_source]])

    def target_order(self, order: np.ndarray) -> np.ndarray:
        """What such a permutation does to the target alone."""
        return self.target_places(order[self.n_source :])
