"""The two domains' input, read as one sequence of rows: source first."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from argda_scale.blocks.layout import Span
from argda_scale.blocks.readers import Block, Reader

SOURCE = 0  # and the target is 1


@dataclass(frozen=True)
class Inputs:
    sources: tuple[Reader, Reader]
    step: int

    def blocks(self, span: Span) -> Iterator[tuple[int, int, Block]]:
        """Yield (domain, first row within the domain, block) for the rows of `span`."""
        offset = 0
        for domain, source in enumerate(self.sources):
            start, stop = max(span[0] - offset, 0), min(span[1] - offset, len(source))
            for first, block in source.blocks(start, stop, self.step):
                yield domain, first, block
            offset += len(source)

    def take(self, rows: np.ndarray) -> Iterator[tuple[int, Block]]:
        """Yield (domain, block) for these ascending rows."""
        n_source = len(self.sources[SOURCE])
        for domain, wanted in enumerate((rows[rows < n_source], rows[rows >= n_source] - n_source)):
            if len(wanted):
                yield domain, self.sources[domain].take(wanted)
