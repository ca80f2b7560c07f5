"""Run a stage's tasks over spans of rows, on threads or on a cluster, and time it."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from operator import call
from typing import Any, TypeVar

import numpy as np

from argda_scale.execution.estimates import FOLD_BYTES
from argda_scale.execution.executors import Executor, Threads
from argda_scale.execution.layout import parts
from argda_scale.execution.machine import peak_bytes, release_freed_memory, resident_bytes
from argda_scale.execution.plan import Plan
from argda_scale.io.readers import Span, cut

Result = TypeVar("Result")
Progress = Callable[[str, int | None, int, int], None]  # stage, round, tasks done, tasks in all
_TRIM_BYTES = 24_000_000  # growth of the process past which freed pages are handed back


class Runner:
    def __init__(self, executor: Executor, plan: Plan, progress: Progress | None = None) -> None:
        self.tile, self.threads, self.solves_at_once = plan.tile_rows, plan.threads, plan.solves_at_once
        self._task_bytes = plan.task_bytes
        self._executor, self._progress = executor, progress or (lambda *_: None)
        self._stage, self._trimmed_size = "", resident_bytes()
        self.slots = executor.slots
        self.round: int | None = None
        self.seconds: dict[str, float] = {}  # by stage, in this round
        self.stages: dict[str, dict[str, Any]] = {}  # the whole fit

    def start_round(self, number: int | None) -> None:
        self.round, self.seconds = number, {}

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Time a stage, and name it to the progress display."""
        self._stage, started = name, time.perf_counter()
        self._progress(name, self.round, 0, 1)
        self._trim()
        yield
        seconds = time.perf_counter() - started
        self.seconds[name] = self.seconds.get(name, 0.0) + seconds
        total = self.stages.setdefault(name, {"stage": name, "seconds": 0.0})
        total.update(seconds=total["seconds"] + seconds, peak_bytes=peak_bytes())

    def _trim(self) -> None:
        size = resident_bytes()
        if size > self._trimmed_size + _TRIM_BYTES:
            release_freed_memory()
            size = self._trimmed_size = resident_bytes()
        self._trimmed_size = min(self._trimmed_size, size)

    def parts(self, rows: int) -> list[Span]:
        """Spans for a sum, which are the same under any plan."""
        return parts(rows, self.tile)

    def spans(self, rows: int, row_bytes: int, per_slot: int = 4) -> list[Span]:
        """Spans of as many tiles as a task may hold. Only for work whose result does not depend on the cut."""
        tile = self.tile
        shared_out = round(rows / tile / (per_slot * self.slots))
        return cut(0, rows, tile * max(1, min(self._task_bytes // (tile * row_bytes), shared_out)))

    def map(self, function: Callable[[Any], Result], items: Sequence[Any], at_once: int | None = None) -> list[Result]:
        """`function(item)` for each item, in order."""
        return list(self._waves(function, items, at_once or len(items)))

    def together(self, *steps: Callable[[], Any]) -> list[Any]:
        """The results of small steps that start no tasks. They run here: side by side, unless there is a cluster."""
        return self.map(call, steps) if isinstance(self._executor, Threads) else [step() for step in steps]

    def total(self, function: Callable[[Any], np.ndarray], items: Sequence[Any], result_bytes: int) -> np.ndarray:
        """The sum of `function(item)` in item order, holding only a few results at a time."""
        results = self._waves(function, items, max(self.slots, FOLD_BYTES // result_bytes))
        total = np.array(next(results))
        for result in results:
            total += result
        return total

    def _waves(self, function: Callable[[Any], Result], items: Sequence[Any], size: int) -> Iterator[Result]:
        done = 0

        def tick() -> None:
            nonlocal done
            done += 1
            self._progress(self._stage, self.round, done, len(items))

        self._trim()
        for first, last in cut(0, len(items), max(size, 1)):
            yield from self._executor.run(function, items[first:last], tick)
        self._trim()
