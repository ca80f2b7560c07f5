"""The input of both sides, read as one sequence of rows: source first."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from argda_scale.basics.domains import Domains
from argda_scale.basics.spans import Span
from argda_scale.blocks.layout import Layout
from argda_scale.blocks.readers import Block, Reader

SOURCE = 0  # and the target is 1


@dataclass(frozen=True)
class Inputs:
    readers: tuple[Reader, Reader]
    domains: Domains
    layout: Layout

    def blocks(self, span: Span) -> Iterator[tuple[int, int, Block]]:
        """Yield (side, first row within the side, block) for the rows of `span`."""
        for side, (low, high) in enumerate(self.domains.sides):
            start, stop = max(span[0], low) - low, min(span[1], high) - low
            for first, block in self.readers[side].blocks(start, stop, self.layout.step):
                yield side, first, block

    def take(self, rows: np.ndarray) -> Iterator[tuple[int, Block]]:
        """Yield (side, block) for these ascending rows."""
        for side, (low, high) in enumerate(self.domains.sides):
            if len(wanted := rows[(rows >= low) & (rows < high)] - low):
                yield side, self.readers[side].take(wanted)
