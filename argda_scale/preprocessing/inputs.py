"""The input of both sides as one sequence of rows, and the first pass over it: checks, a fingerprint and a sample."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from argda_scale.domains import Domains
from argda_scale.errors import InputError
from argda_scale.execution.layout import Layout
from argda_scale.execution.runner import Runner
from argda_scale.execution.samples import SAMPLE_VALUES, Draws
from argda_scale.io.readers import Block, Reader, Span, stack
from argda_scale.preprocessing.features import as_float
from argda_scale.preprocessing.values import check_values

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
    digest: bytes
    rows: list[np.ndarray]  # those of each side that are in the sample
    samples: list[Block]  # for each side that has rows
    largest: Cell  # in magnitude


def sample_bytes(layout: Layout) -> int:
    return 8 * min(SAMPLE_VALUES, layout.n * layout.input_values)


def survey(runner: Runner, draws: Draws, inputs: Inputs, fingerprint: bool) -> Survey:
    layout = inputs.layout
    size = max(8, min(SURVEY_ROWS, SAMPLE_VALUES // 2 // layout.input_values))
    wanted = [draws.sample(f"survey {side}", len(reader), size) for side, reader in enumerate(inputs.readers)]
    task = partial(_survey_part, inputs, wanted, fingerprint)
    parts = runner.map(task, runner.parts(layout.n))
    for part in parts:  # in order, so that the first bad row is the one named, whichever task ends first
        if isinstance(part, InputError):
            raise part
    found = [part for part in parts if not isinstance(part, InputError)]
    samples = [[block for _, blocks, _ in found for block in blocks[side]] for side in range(2)]
    digest = hashlib.sha256(b"".join(digest for digest, *_ in found)).digest()
    largest = max((cell for *_, cell in found), key=lambda cell: abs(cell.value))
    return Survey(digest, wanted, [stack(blocks) for blocks in samples if blocks], largest)


def _survey_part(
    inputs: Inputs, wanted: list[np.ndarray], fingerprint: bool, span: Span
) -> tuple[bytes, list[list[Block]], Cell] | InputError:
    digest, largest = hashlib.sha256(), Cell()
    samples: list[list[Block]] = [[], []]
    for side, first, block in inputs.blocks(span):
        try:
            check_values(inputs.readers[side], first, block)
        except InputError as error:
            return error
        values = block.data if sparse.issparse(block) else block
        if values.size and max(-float(values.min()), float(values.max())) > abs(largest.value):
            largest = _largest_cell(side, first, block)
        low, high = np.searchsorted(wanted[side], [first, first + block.shape[0]])
        if low < high:
            samples[side].append(block[wanted[side][low:high] - first])
        if fingerprint:
            for array in (block.data, block.indices, block.indptr) if sparse.issparse(block) else (block,):
                digest.update(array.dtype.str.encode())
                digest.update(np.ascontiguousarray(array).data)
    return digest.digest(), samples, largest


def _largest_cell(side: int, first: int, block: Block) -> Cell:
    block = as_float(block, sparse.issparse(block))
    row, column = divmod(int(abs(block).argmax()), block.shape[1])
    return Cell(float(block[row, column]), side, first + row, column)
