"""The core's input rows as one sequence, the source's first, and the small sample of them that sets the scaling."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from argda_scale.domains import Domains
from argda_scale.execution.executors import Runner
from argda_scale.execution.layout import Layout
from argda_scale.execution.samples import SAMPLE_VALUES, Draws
from argda_scale.io.readers import Block, Reader, Span, stack

SURVEY_ROWS = 1_000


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


class Cell(NamedTuple):
    value: float = 0
    side: int = 0
    row: int = 0
    column: int = 0


@dataclass(frozen=True)
class Survey:
    rows: list[np.ndarray]  # those of each side that are in the sample
    samples: list[Block]  # for each side that has rows
    largest: Cell  # of all the input, in magnitude


def sample_bytes(layout: Layout) -> int:
    return 8 * min(SAMPLE_VALUES, min(layout.n, 2 * SURVEY_ROWS) * layout.input_values)


def small_sample(runner: Runner, draws: Draws, inputs: Inputs, largest: Cell) -> Survey:
    size = max(8, min(SURVEY_ROWS, SAMPLE_VALUES // 2 // inputs.layout.input_values))
    wanted = [draws.sample(f"survey {side}", len(reader), size) for side, reader in enumerate(inputs.readers)]
    taking = (partial(reader.take, rows) for reader, rows in zip(inputs.readers, wanted, strict=True) if len(rows))
    return Survey(wanted, runner.together(*taking), largest)
