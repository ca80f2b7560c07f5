"""The shard pass: the second and last pass over the target, in which each task labels one span of its rows.

A task reads its shard, embeds it, takes its class scores, pools them with the panel, and writes its own chunks of the
result, with the few sums that the verdict needs. In a job that can resume, a finished shard is a checkpoint.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice, starmap
from typing import Any, NamedTuple

import numpy as np

from argda_scale.class_scores import (
    best_class,
    class_sums,
    handed_form,
    is_top_k,
    one_hot,
    score_form,
    slots_for,
    top_k,
)
from argda_scale.domains import SOURCE, TARGET
from argda_scale.execution.executors import Runner
from argda_scale.execution.layout import BLOCK_VALUES
from argda_scale.execution.plan import RESULTS, Cost, Plan, Sizing
from argda_scale.execution.scratch import Scratch, Table
from argda_scale.io.readers import Block, Reader, Span, Vector, cut
from argda_scale.job import Job
from argda_scale.method.landmarks import Landmarks, shard_bytes
from argda_scale.model.fitted import Model
from argda_scale.panel.classifiers import PART_VALUES
from argda_scale.panel.outlier_score import LIMIT, answer_codes, log_lengths
from argda_scale.preprocessing.features import embed_rows
from argda_scale.preprocessing.survey import read_bytes

_TASK_CHUNKS, _FEWEST_TASKS = 8, 64


@dataclass(frozen=True)
class Results:
    """One row for each of the target's, in input order. Labels are class numbers."""

    shard_rows: int
    chunk_rows: int  # of the matrices
    sums: Table  # a row of `Sums` for each shard, which is written last
    labels: Table
    answers: Table  # `labels`, but for a row of no known class, which has the place of `unknown` among the answers
    baseline: Table
    confidence: Table
    novelty: Table
    proba: Table
    target_embedding: Table | None = None  # if the job asks for them
    source_embedding: Table | None = None  # with a row for each of the source's own

    @classmethod
    def unfilled(cls, scratch: Scratch, plan: Plan, job: Job, components: int) -> "Results":
        layout, n = job.layout, len(job.target)
        in_ram = not n or (RESULTS in plan.resident and not (scratch.resumable and layout.sharded))

        def table(name: str, dtype: Any, *width: int, rows: int = n) -> Table:
            chunk = layout.chunk_rows if width else layout.shard_rows
            return scratch.table(name, (rows, *width), dtype, chunk, in_ram)

        labels, (width, dtype) = table("labels", np.int32), proba_form(job)
        sides = {"target": n, "source": len(job.own_source)} if job.embeds else {}
        return cls(
            layout.shard_rows,
            layout.chunk_rows,
            scratch.table("sums", (-(-n // layout.shard_rows), 3 + layout.n_classes), np.float64, 1, in_ram),
            labels,
            labels if job.method.unknown is None else table("answers", np.int32),
            table("baseline", np.int32),
            table("confidence", np.float32),
            table("novelty", np.float32),
            table("proba", dtype, width),
            *(table(f"{side} embedding", np.float32, components, rows=rows) for side, rows in sides.items()),
        )

    def has(self, shard: Span) -> bool:
        """Whether a killed run has finished this shard, and all its files are whole."""
        number, vectors = shard[0] // self.shard_rows, (self.labels, self.answers, self.baseline, self.confidence)
        tables = *vectors, self.novelty, self.proba, self.target_embedding
        return self.sums.intact(number, number + 1) and all(table.intact(*shard) for table in tables if table)


class Sums(NamedTuple):
    """Over target rows."""

    counts: np.ndarray  # of labels that differ from the baseline's, that the panel changed, and of novel rows
    proba: np.ndarray  # of each class, over the rows that are given one

    @property
    def class_shares(self) -> list[float]:
        """The mean probabilities, which estimate the priors. The share of the labels would miss a rare class."""
        total = self.proba if self.proba.any() else np.ones(len(self.proba))
        return (total / total.sum()).tolist()


def proba_form(job: Job) -> tuple[int, type]:
    """The width and the type of the stored probabilities. Two top-k slots take the room of four classes."""
    return handed_form(len(job.classes)) if job.keeps_proba or len(job.classes) <= 4 else (2, np.int64)


def shard_cost(job: Job, sizing: Sizing) -> Cost:
    whole, values = sizing.whole, sizing.whole.score_values
    rows, pooled = min(whole.shard_rows, whole.n_target), whole.chunk_rows
    readers = job.target, *[job.own_source] * job.embeds
    reading = 24 * PART_VALUES + 8 * whole.step * (
        2 * whole.input_values + 3 * whole.width * bool(whole.settings.kernel) + whole.rank
    )
    reading += 24 * min(BLOCK_VALUES, rows * whole.input_values) * bool(job.model_before)
    pooling = 4 * pooled * (3 * whole.proba_values + 20 * values)
    held = rows * 4 * (whole.components + values + 8) + max(read_bytes(reader, whole) for reader in readers)
    tasks = min(sizing.threads, -(-whole.n_target // whole.shard_rows))
    working = max(1, tasks) * (held + max(reading, pooling, shard_bytes(whole) * whole.sharded))
    width, dtype = proba_form(job)
    row_bytes = (
        16
        + 4 * (job.method.unknown is not None)
        + width * np.dtype(dtype).itemsize
        + 2 * job.classes.itemsize * job.keeps_results
    )
    size = whole.n_target * row_bytes + 4 * whole.n * whole.components * job.embeds
    seconds = (4e-5 if slots_for(whole.n_classes) else 1.4e-5) + 2e-11 * whole.feature_values * whole.rank
    return Cost(working, tables={RESULTS: size}, pass_seconds=seconds * whole.n_target)


class Rows(NamedTuple):
    input: Block
    domain: np.ndarray | int
    pca_rows: np.ndarray  # with no domain's offset taken off


@dataclass(frozen=True)
class Side:
    """The rows of the source or of the target, as tasks read them."""

    rows: Reader
    ids: Vector | int  # each row's domain number, or one for all
    project: Reader | Callable[[Block, Any], np.ndarray]  # the rows of the PCA space, if the core has them all
    step: int  # rows at a time. It divides a shard

    def domain(self, start: int, stop: int) -> np.ndarray | int:
        return self.ids if isinstance(self.ids, int) else self.ids[start:stop]

    def tasks(self, shard_rows: int, workers: int) -> list[list[Span]]:
        """The shards of each task. Two tasks decode the chunk in which they meet, so large chunks make long tasks."""
        n, chunk = len(self.rows), self.rows.chunk_rows
        rows = min(max(chunk, min(_TASK_CHUNKS * chunk, n // _FEWEST_TASKS)), n // (2 * workers))
        return [cut(*span, shard_rows) for span in cut(0, n, shard_rows * max(1, round(rows / shard_rows)))]

    def read(self, shards: list[Span]) -> Iterator[tuple[Span, Iterator[Rows]]]:
        """Each of these consecutive shards with its blocks, which must be used up before the next shard."""
        blocks = starmap(self._rows, self.rows.blocks(shards[0][0], shards[-1][1], self.step))
        return ((shard, islice(blocks, len(range(*shard, self.step)))) for shard in shards)

    def _rows(self, first: int, block: Block) -> Rows:
        domain = self.domain(first, stop := first + block.shape[0])
        return Rows(block, domain, self.project(block, domain) if callable(self.project) else self.project[first:stop])


@dataclass(frozen=True)
class ShardPass:
    """What a task needs. Apart from the user's own model, none of it grows with the rows."""

    model: Model
    sides: tuple[Side, Side]
    scores: Any  # `Landmarks`, or the target's own if the core has all its rows
    plain: Any  # the `Ensemble` that is the baseline, unless there is one of the next two
    user: Reader | None
    before: Callable[[Block, Any], np.ndarray] | None  # the job's `model_before`
    known: tuple[np.ndarray, np.ndarray]  # rows, and their labels
    classes: np.ndarray
    unknown: Any
    results: Results

    def run(self, runner: Runner, shard_rows: int) -> Sums:
        """Label the shards that no killed run has finished, and embed the source if the job asks for that."""
        source, target = (side.tasks(shard_rows, runner.workers) for side in self.sides)
        list(runner.on_workers(self.label, [shards for shards in target if not all(map(self.results.has, shards))]))
        if self.results.source_embedding is not None:
            list(runner.on_workers(self.embed_source, source))
        total = sum((block.sum(axis=0) for _, block in self.results.sums.blocks()), np.zeros(3 + len(self.classes)))
        return Sums(total[:3].astype(int), total[3:])

    def embed_source(self, shards: list[Span]) -> None:
        assert self.results.source_embedding is not None
        for shard, blocks in self.sides[SOURCE].read(shards):
            embedded = [self._embed(block) for block in blocks]
            self.results.source_embedding.write(shard[0], np.concatenate(embedded))

    def label(self, shards: list[Span]) -> None:
        for shard, blocks in self.sides[TARGET].read(shards):
            sums = np.concatenate(self._label(shard, blocks))
            self.results.sums.write(shard[0] // self.results.shard_rows, sums[None])

    def _label(self, shard: Span, blocks: Iterator[Rows]) -> Sums:
        embedded, plain, baseline, novelty = self._apply_members(shard[1] - shard[0], blocks)
        scores = self.scores.propagate(embedded) if isinstance(self.scores, Landmarks) else self.scores[slice(*shard)]
        if self.results.target_embedding is not None:
            self.results.target_embedding.write(shard[0], embedded)
        del embedded
        model, results, first = self.model, self.results, shard[0]
        known, within = np.full(len(scores), -1, np.int32), slice(*np.searchsorted(self.known[0], shard))
        known[self.known[0][within] - first] = self.known[1][within]
        novelty[known >= 0] = 0
        labels, confidence = np.empty((2, len(scores)), np.int32), np.empty(len(scores), np.float32)
        total = np.zeros(len(self.classes))
        for start, stop in cut(0, len(scores), results.chunk_rows):
            rows, user = slice(start, stop), None if self.user is None else self.user[first + start : first + stop]
            adapted = model.adapted(scores[rows], self.sides[TARGET].domain(first + start, first + stop))
            proba, pinned = model.pooled(adapted, plain[rows], user, novelty[rows]), known[rows] >= 0
            proba[pinned] = one_hot(known[rows][pinned], proba)
            results.proba.write(
                first + start, top_k(proba, results.proba.shape[1]) if is_top_k(results.proba) else proba
            )
            (labels[0, rows], confidence[rows]), labels[1, rows] = model.decide(proba), model.decide(adapted)[0]
            total += class_sums(proba if self.unknown is None else proba[novelty[rows] <= LIMIT], len(total))
            if user is not None:
                baseline[rows] = best_class(user)
        (pooled, alone), confidence[known >= 0] = np.where(known >= 0, known, labels), 1
        answers = answer_codes(pooled, novelty, self.classes, self.unknown)
        tables = results.labels, results.answers, results.baseline, results.confidence, results.novelty
        for table, values in dict(zip(tables, (pooled, answers, baseline, confidence, novelty), strict=True)).items():
            table.write(first, values)
        return Sums(np.count_nonzero([answers != baseline, pooled != alone, novelty > LIMIT], axis=1), total)

    def _apply_members(self, n: int, blocks: Iterator[Rows]) -> tuple[np.ndarray, ...]:
        """All that needs the input: the embedding, the plain members' scores, the baseline's labels, the novelty."""
        model, (width, dtype), features = self.model, score_form(len(self.classes)), self.model.projection.features
        embeds = isinstance(self.scores, Landmarks) or self.results.target_embedding is not None
        embedded, scores = np.empty((n * embeds, model.mapping.shape[1]), np.float32), np.zeros((n, width), dtype)
        baseline, novelty, stop = np.empty(n, np.int32), np.empty(n, np.float32), 0
        members = model.panel.plain if model.panel and model.panel.weight < 1 else None
        assert model.detector is not None
        for block in blocks:
            rows = slice(stop, stop := stop + len(block.pca_rows))
            standardized = features.sparing_zeros(block.input).standardized(block.input, block.domain)
            if members:
                scores[rows] = members(block.pca_rows, standardized)
            if self.before:
                baseline[rows] = self.before(block.input, block.domain)
            elif self.user is None:
                alone = scores[rows] if members is self.plain else self.plain(block.pca_rows, standardized)
                baseline[rows] = best_class(alone, model.class_weights)
            novelty[rows] = model.detector(self._moved(block), log_lengths(features, standardized))
            if embeds:
                embedded[rows] = self._embed(block)
        return embedded, scores, baseline, novelty

    def _moved(self, block: Rows) -> np.ndarray:
        return block.pca_rows if self.model.offsets is None else block.pca_rows - self.model.offsets[block.domain]

    def _embed(self, block: Rows) -> np.ndarray:
        return embed_rows(self.model.mapping, self.model.projection.features.unit, self._moved(block))
