"""The first pass over all rows. It checks their values, takes their fingerprint, and gathers the core's sample.

`Inputs` then gives the core's rows as one sequence, the source's first.
"""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from argda_scale.class_scores import from_dense
from argda_scale.domains import SOURCE, TARGET, Domains
from argda_scale.errors import InputError
from argda_scale.execution.executors import Runner
from argda_scale.execution.layout import Layout
from argda_scale.execution.plan import BASELINE, CORE_ROWS, Cost, Plan
from argda_scale.execution.samples import SAMPLE_VALUES, Draws
from argda_scale.execution.scratch import Scratch
from argda_scale.io.readers import (
    STEP_VALUES,
    Block,
    MappedReader,
    MemoryReader,
    Reader,
    Span,
    cut,
    stack,
)
from argda_scale.job import Job
from argda_scale.preprocessing.features import as_float, check_values, warn_of_gaps

SURVEY_ROWS = 1_000
_TASK_ROWS = 2**18
_AHEAD = 4  # tasks a thread whose rows wait to be stored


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


@dataclass(frozen=True)
class Core:
    """The bounded sample of both domains on which the model is fitted. A small job is its own core."""

    job: Job
    rows: tuple[np.ndarray, np.ndarray]  # their ascending numbers in the source, without the copies, and in the target
    largest: Cell  # of all rows, in magnitude
    digest: bytes  # of all rows and labels, and of the baseline
    user: Reader | None  # the baseline's class scores, for all target rows


def read_bytes(reader: Reader, layout: Layout) -> int:
    """What it takes to read one block."""
    return reader.decode_bytes + reader.row_bytes * min(len(reader), 2 * layout.step + reader.chunk_rows)


def is_gathered(reader: Reader, rows: int) -> bool:
    """The core fit reads its rows several times. So they are copied, unless they are all there is and quick to read."""
    return rows < len(reader) or not isinstance(reader, MemoryReader | MappedReader)


def core_read_bytes(job: Job) -> int:
    """The same of the core's rows, which are in RAM or in a mapped file."""
    layout, readers = job.layout, (job.own_source, job.target)
    return max(
        reader.row_bytes * min(len(reader), 2 * layout.step)
        + (12 * STEP_VALUES if is_gathered(reader, rows) else reader.decode_bytes)
        for reader, rows in zip(readers, layout.core_rows, strict=True)
    )


def survey_cost(job: Job, threads: int) -> Cost:
    layout, readers = job.layout, (job.own_source, job.target)
    sizes = zip(readers, (layout.core.n_source, layout.core.n_target), layout.core_rows, strict=True)
    gathered = sum(reader.row_bytes * most * is_gathered(reader, rows) for reader, most, rows in sizes)
    sampled = min(gathered, (_AHEAD + 2) * threads * layout.step * max(reader.row_bytes for reader in readers))
    working = threads * max(read_bytes(reader, layout) for reader in readers) + sampled + 48 * layout.core.n
    if job.baseline is not None:
        working = max(working, job.baseline.decode_bytes + 24 * STEP_VALUES)
    tables = {CORE_ROWS: gathered, BASELINE: 4 * layout.n_target * layout.score_values * layout.has_baseline}
    return Cost(working, 16 * layout.core.n, tables, pass_seconds=6e-9 * layout.n * layout.row_values)


def survey(runner: Runner, scratch: Scratch, plan: Plan, job: Job) -> Core:
    digest, cells, readers = hashlib.sha256(), [Cell()], []
    rows = job.domains.core_rows(Draws(job.method.random_state), job.layout.core_rows)

    def blocks(side: int, reader: Reader, wanted: np.ndarray) -> Iterator[Block]:
        task = partial(_survey_span, reader, side, job.layout.step, scratch.resumable)
        spans = cut(0, len(reader), _task_rows(reader, len(wanted), job.layout))
        items = [(span, wanted[slice(*np.searchsorted(wanted, span))]) for span in spans]
        for part in runner.on_workers(task, items, _AHEAD):
            if isinstance(part, InputError):  # in order, so that the first bad row is the one named
                raise part
            digest.update(part.digest)
            cells[0] = max(cells[0], part.largest, key=lambda cell: abs(cell.value))
            yield from part.sample

    with runner.stage("survey"):
        for side, reader in ((SOURCE, job.own_source), (TARGET, job.target)):
            warn_of_gaps(reader)
            if len(reader) and is_gathered(reader, len(rows[side])):
                sample = blocks(side, reader, rows[side])
                reader = scratch.gather(sample, len(rows[side]), CORE_ROWS in plan.resident).named_as(reader)
            else:
                list(blocks(side, reader, rows[side][:0]))
            readers.append(reader)
        user = _baseline_scores(scratch, job, BASELINE in plan.resident)
        for vector in (job.domains.labels, job.domains.ids, user) if scratch.resumable else ():
            for start, stop in cut(0, 0 if vector is None else len(vector), _TASK_ROWS // 8):
                digest.update(np.ascontiguousarray(vector[start:stop]).data)  # type: ignore[index]
    domains, (source, target) = job.domains.subset(np.r_[rows[SOURCE], job.domains.copies], rows[TARGET]), readers
    return Core(replace(job, domains=domains).with_rows(source, target), rows, cells[0], digest.digest(), user)


def _task_rows(reader: Reader, sampled: int, layout: Layout) -> int:
    """Whole chunks of the input, that hold about one block of the core's rows."""
    rows = min(_TASK_ROWS, layout.step * len(reader) // sampled if sampled else layout.tile)
    return max(1, rows // reader.chunk_rows) * reader.chunk_rows


class _Part(NamedTuple):
    digest: bytes
    sample: list[Block]
    largest: Cell


def _survey_span(
    reader: Reader, side: int, step: int, fingerprint: bool, item: tuple[Span, np.ndarray]
) -> _Part | InputError:
    (span, wanted), digest, largest, sample = item, hashlib.sha256(), Cell(), []
    for first, block in reader.blocks(*span, step):
        values = block.data if sparse.issparse(block) else block
        extreme = max(-float(values.min()), float(values.max())) if values.size else 0
        if not extreme <= abs(largest.value):  # as NaN is not
            try:
                check_values(reader, first, block)
            except InputError as error:
                return error
            largest = _largest_cell(side, first, block)
        if len(here := wanted[slice(*np.searchsorted(wanted, [first, first + block.shape[0]]))]):
            sample.append(block[here - first])
        if fingerprint:
            for array in (block.data, block.indices, block.indptr) if sparse.issparse(block) else (block,):
                digest.update(array.dtype.str.encode())
                digest.update(np.ascontiguousarray(array).data)
    return _Part(digest.digest(), [stack(sample)] if sample else [], largest)


def _largest_cell(side: int, first: int, block: Block) -> Cell:
    if sparse.issparse(block):
        block = as_float(block, True)
    places = (divmod(int(place), block.shape[1]) for place in (block.argmax(), block.argmin()))
    return max(
        (Cell(float(block[row, at]), side, first + row, at) for row, at in places), key=lambda cell: abs(cell.value)
    )


def _baseline_scores(scratch: Scratch, job: Job, in_ram: bool) -> Reader | None:
    """Read once, in this thread: it may be the user's classifier that answers."""
    if job.baseline is None:
        return None
    blocks = job.baseline.blocks(step=max(1, STEP_VALUES // len(job.classes)))
    scores = (from_dense(block.astype(np.float32, copy=False)) for _, block in blocks)
    return scratch.gather(scores, len(job.target), in_ram)
