"""The input of both sides, read as one sequence of rows: source first."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from argda_scale.basics.domains import Domains
from argda_scale.basics.spans import Span
from argda_scale.blocks.layout import Layout
from argda_scale.blocks.readers import Block, Reader, stack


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

    def mapped(self, function: Callable[[Block, Any], Block], span: Span) -> Iterator[tuple[int, Block]]:
        """Yield (side, `function` of a block and its rows' domains) for the rows of `span`."""
        for side, first, block in self.blocks(span):
            yield side, function(block, self.domains.domain_of(side, slice(first, first + block.shape[0])))

    def take(self, function: Callable[[Block, Any], Block], rows: np.ndarray, step: int | None = None) -> Block:
        """The same for these ascending rows, as one block. At most `step` rows are read at a time."""
        wanted = [rows[(rows >= low) & (rows < high)] - low for low, high in self.domains.sides]
        return stack(
            [
                function(self.readers[side].take(places, step), self.domains.domain_of(side, places))
                for side, places in enumerate(wanted)
                if len(places)
            ]
        )
