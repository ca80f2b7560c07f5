"""Run tasks through dask, on this machine's threads or on a cluster, and time the stages that they belong to.

BLAS is held at one thread meanwhile, so that sums keep their order.
A BLAS limit covers the whole process in the wheels' OpenBLAS, but only the thread that set it in MKL and in an
OpenBLAS built on OpenMP. So every thread sets its own, inside a shared one that lasts until the last thread leaves.
"""

import math
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from operator import call
from typing import Any, Protocol, TypeVar

import dask.threaded
import numpy as np
import scipy.linalg  # noqa: F401  threadpoolctl reaches only the libraries that are already loaded
import threadpoolctl

from argda_scale.execution.layout import parts
from argda_scale.execution.machine import lean_heap, peak_bytes, release_freed_memory, resident_bytes
from argda_scale.execution.plan import FOLD_BYTES
from argda_scale.io.readers import Span, cut

_lock = threading.Lock()
_shared = ExitStack()
_users = 0
Result = TypeVar("Result")
Tick = Callable[[], None]
Progress = Callable[[str, int | None, int, int], None]  # stage, round, tasks done, tasks in all
_TRIM_BYTES = 24_000_000  # growth of the process past which freed pages are handed back


@contextmanager
def task_settings() -> Iterator[None]:
    """Every thread that computes enters this. The user's own settings return afterwards."""
    # Before threadpoolctl 3.8, restoring an OpenMP OpenBLAS overwrites the thread's OpenMP limit.
    with _process_settings(), _libraries("openmp").limit(), _libraries("blas").limit(limits=1):
        yield


def one_blas_thread() -> None:
    """For a thread that ends while another is still inside `task_settings`, and so has nothing to restore."""
    _libraries("blas").limit(limits=1)


@cache
def _libraries(api: str) -> threadpoolctl.ThreadpoolController:
    return threadpoolctl.ThreadpoolController().select(user_api=api)


@contextmanager
def _process_settings() -> Iterator[None]:
    global _users
    with _lock:
        if not _users:
            limit = _for_the_process(lambda: _libraries("blas").limit(limits=1))
            _shared.callback(_for_the_process, limit.restore_original_limits)
            _shared.enter_context(lean_heap())
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _shared.close()


def _for_the_process(change: Callable[[], Any]) -> Any:
    """Make the change in a thread that then ends, so that only its process-wide part remains."""
    # From 3.8, threadpoolctl ignores every thread but the one that set a process-wide limit first.
    if release := getattr(threadpoolctl.OpenBLASController, "clear_controlling_thread", None):
        release(force=True)
    with ThreadPoolExecutor(1) as passing:
        return passing.submit(change).result()


class Executor(Protocol):
    @property
    def slots(self) -> int:
        """Tasks that can run at once."""

    def stream(self, function: Callable[[Any], Any], items: Sequence[Any], tick: Tick, ahead: int) -> Iterator[Any]:
        """`function(item)` for each item, in order. It calls `tick` in this thread for each task that has ended.

        This process holds the results of at most `ahead` tasks for each of its threads.
        """


class Threads:
    """Dask's threaded scheduler on a pool of our own, whatever Client or callbacks the user has set."""

    def __init__(self, threads: int) -> None:
        self.slots, self._settings = threads, ExitStack()
        self._settings.enter_context(task_settings())
        self._pool = ThreadPoolExecutor(threads, "argda", initializer=one_blas_thread)

    def run(self, function: Callable[[Any], Any], items: Sequence[Any], tick: Tick) -> list[Any]:
        if self.slots == 1 or len(items) == 1:
            results = []
            for item in items:
                results.append(function(item))
                tick()
            return results
        # dask starts the last key first. Items come with the longest first, or in their order on the disk.
        tasks = {f"{len(items) - index:09}": (partial(function, item),) for index, item in enumerate(items)}
        callbacks = [(None, None, None, lambda *_: tick(), None)]
        return list(dask.threaded.get(tasks, list(tasks), pool=self._pool, callbacks=callbacks))

    def stream(self, function: Callable[[Any], Any], items: Sequence[Any], tick: Tick, ahead: int) -> Iterator[Any]:
        for first, last in cut(0, len(items), max(1, ahead) * self.slots):
            yield from self.run(function, items[first:last], tick)

    def close(self) -> None:
        with self._settings:
            self._pool.shutdown(cancel_futures=True)


class Runner:
    """The core fit runs on `threads`. Passes over all rows run on the `cluster`, if there is one."""

    def __init__(
        self, threads: Threads, tile: int, progress: Progress | None = None, cluster: Executor | None = None
    ) -> None:
        self.tile, self.threads = tile, threads.slots
        self._local, self._workers, self._progress = threads, cluster or threads, progress or (lambda *_: None)
        self._stage, self._trimmed_size = "", resident_bytes()
        self.round: int | None = None
        self.seconds: dict[str, float] = {}  # by stage, in this round
        self.stages: dict[str, dict[str, Any]] = {}  # the whole fit

    @property
    def workers(self) -> int:
        """The threads that share a pass over all rows."""
        return self._workers.slots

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
        """Spans for a sum, which are the same for any threads."""
        return parts(rows, self.tile)

    def spans(self, rows: int, most: int) -> list[Span]:
        """Spans of at most `most` rows that keep the threads busy, for work whose result does not depend on the cut."""
        return cut(0, rows, max(1, min(most, math.ceil(rows / (3 * self.threads - 2)))))

    def map(self, function: Callable[[Any], Result], items: Sequence[Any]) -> list[Result]:
        """`function(item)` for each item, in order."""
        return list(self._stream(self._local, function, items, len(items)))

    def together(self, *steps: Callable[[], Any]) -> list[Any]:
        """The results of steps that start no tasks themselves, run side by side."""
        return self.map(call, steps)

    def total(self, function: Callable[[Any], np.ndarray], items: Sequence[Any], result_bytes: int) -> np.ndarray:
        """The sum of `function(item)` in item order, holding only a few results at a time."""
        results = self._stream(self._local, function, items, FOLD_BYTES // result_bytes // self.threads)
        total = np.array(next(results))
        for result in results:
            total += result
        return total

    def on_workers(self, function: Callable[[Any], Result], items: Sequence[Any], ahead: int = 16) -> Generator[Result]:
        """Like `map`, for a pass over all rows. The function and the items must pickle."""
        return self._stream(self._workers, function, items, ahead)

    def _stream(self, executor: Executor, function: Callable[[Any], Any], items: Sequence[Any], ahead: int) -> Any:
        done = 0

        def tick() -> None:
            nonlocal done
            done += 1
            self._progress(self._stage, self.round, done, len(items))

        self._trim()
        yield from executor.stream(function, items, tick, ahead)
        self._trim()
