"""Run a function over items through dask, on threads or on a cluster, with one BLAS thread a task."""

import pickle
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Protocol

import dask.threaded

from argda_scale.blocks.machine import release_freed_memory
from argda_scale.blocks.scratch import Scratch
from argda_scale.blocks.task_settings import task_settings
from argda_scale.errors import InputError

_CONNECT_SECONDS = 30


class Executor(Protocol):
    slots: int  # tasks that can run at once

    def run(self, function: Callable[[Any], Any], items: Sequence[Any], tick: Callable[[], None]) -> list[Any]:
        """`function(item)` for each item, in order. Calls `tick` in this thread as each one ends."""

    def close(self) -> None: ...


def _run_task(function: Callable[[Any], Any], item: Any) -> Any:
    with task_settings():
        return function(item)


class Threads:
    """Dask's threaded scheduler on a pool of our own, whatever Client or callbacks the user has set."""

    def __init__(self, threads: int) -> None:
        self.slots = threads
        self._pool = ThreadPoolExecutor(threads, thread_name_prefix="argda")

    def run(self, function: Callable[[Any], Any], items: Sequence[Any], tick: Callable[[], None]) -> list[Any]:
        tasks = {("tile", index): (partial(_run_task, function, item),) for index, item in enumerate(items)}
        callbacks = [(None, None, None, lambda *_: tick(), None)]
        return list(dask.threaded.get(tasks, list(tasks), pool=self._pool, callbacks=callbacks))

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)


@lru_cache(maxsize=1)
def _read_job(path: str) -> Callable[[Any], Any]:
    with open(path, "rb") as file:
        return pickle.load(file)


def _run_on_worker(item: Any, path: str) -> Any:
    try:
        function = _read_job(path)
    except FileNotFoundError:
        raise InputError(
            f"A worker cannot see {path}; work_dir must be the same shared folder on every machine."
        ) from None
    try:
        return _run_task(function, item)
    finally:
        release_freed_memory()


class Cluster:
    """A dask.distributed cluster. A task is a row range and the path of its function in scratch."""

    def __init__(self, address: str, scratch: Scratch) -> None:
        from distributed import Client

        try:
            self._client = Client(address, set_as_default=False, timeout=_CONNECT_SECONDS)
        except (OSError, ValueError) as error:
            raise InputError(f"No dask scheduler answers at {address} ({error}); check the address.") from None
        try:
            self._client.wait_for_workers(1, timeout=_CONNECT_SECONDS)
        except TimeoutError:
            self._client.close()
            raise InputError(f"The scheduler at {address} has no workers; start some.") from None
        threads = self._client.nthreads().values()
        self.slots, self.threads_per_worker, self._scratch = sum(threads), max(threads), scratch

    def run(self, function: Callable[[Any], Any], items: Sequence[Any], tick: Callable[[], None]) -> list[Any]:
        from distributed import as_completed

        job: Path = self._scratch.new_folder("job") / "function.pickle"
        with open(job, "wb") as file:
            pickle.dump(function, file, protocol=5)
        futures = self._client.map(_run_on_worker, list(items), path=str(job), pure=False)
        results = {}
        for future in as_completed(futures, loop=self._client.loop):
            results[future.key] = future.result()
            tick()
        job.unlink()
        job.parent.rmdir()
        return [results[future.key] for future in futures]

    def close(self) -> None:
        self._client.close()
