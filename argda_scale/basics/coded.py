"""A label or a domain for each row, with each name stored once."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Coded:
    """Each row's index into `names`, or -1 where the row has none."""

    names: np.ndarray
    codes: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        names = np.unique(values)
        return cls(names, np.searchsorted(names, values).astype(np.int32))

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

    def values(self) -> np.ndarray:
        """The user's values, in at most 8 bytes a row. Every row must have one."""
        names = self.names
        if names.dtype.kind == "U":
            names = names.astype(object)  # a pointer a row, however long the names
        elif names.dtype.kind == "i" and np.abs(names).max() < 2**31:
            names = names.astype(np.int32)
        return names[self.codes]

    def at(self, rows: np.ndarray) -> Self:
        """Some rows, and only the names that those have."""
        codes = self.codes[rows]
        present = np.zeros(len(self.names) + 1, bool)
        present[codes] = True
        renumber = np.append(np.cumsum(present[:-1]) - 1, -1).astype(codes.dtype)
        return type(self)(self.names[present[:-1]], renumber[codes])
