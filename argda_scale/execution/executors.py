"""Run a function over items through dask, on threads or on a cluster, with one BLAS thread a task."""

import pickle
import queue
import time
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Protocol

import dask.threaded

from argda_scale.errors import InputError
from argda_scale.execution.machine import release_freed_memory
from argda_scale.execution.scratch import Scratch
from argda_scale.execution.task_settings import one_blas_thread, task_settings

_CONNECT_SECONDS = 30  # also how long a cluster may be without workers
_POLL_SECONDS = 1


class Executor(Protocol):
    slots: int  # tasks that can run at once

    def run(self, function: Callable[[Any], Any], items: Sequence[Any], tick: Callable[[], None]) -> list[Any]:
        """`function(item)` for each item, in order. Calls `tick` in this thread as each one ends."""

    def close(self) -> None: ...


class Threads:
    """Dask's threaded scheduler on a pool of our own, whatever Client or callbacks the user has set."""

    def __init__(self, threads: int) -> None:
        self.slots, self._settings = threads, ExitStack()
        self._settings.enter_context(task_settings())
        self._pool = ThreadPoolExecutor(threads, "argda", initializer=one_blas_thread)

    def run(self, function: Callable[[Any], Any], items: Sequence[Any], tick: Callable[[], None]) -> list[Any]:
        # dask starts the last key first. Items come with the longest first, or in their order on the disk.
        tasks = {f"{len(items) - index:09}": (partial(function, item),) for index, item in enumerate(items)}
        callbacks = [(None, None, None, lambda *_: tick(), None)]
        return list(dask.threaded.get(tasks, list(tasks), pool=self._pool, callbacks=callbacks))

    def close(self) -> None:
        with self._settings:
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
        with task_settings():
            return function(item)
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
        self._address = address
        threads = self._client.nthreads().values()
        self.slots, self.threads_per_worker, self._scratch = sum(threads), max(threads), scratch

    def run(self, function: Callable[[Any], Any], items: Sequence[Any], tick: Callable[[], None]) -> list[Any]:
        import cloudpickle  # unlike pickle, it takes a user's classifier that holds a lambda or lives in __main__
        from distributed import KilledWorker

        job: Path = self._scratch.new_folder("job") / "function.pickle"
        with open(job, "wb") as file:
            cloudpickle.dump(function, file, protocol=5)
        futures = self._client.map(_run_on_worker, list(items), path=str(job), pure=False)
        done, results = queue.SimpleQueue[Any](), {}
        for future in futures:
            future.add_done_callback(done.put)
        try:
            for _ in futures:
                future = self._next(done)
                results[future.key] = future.result()
                tick()
        except KilledWorker:
            raise ConnectionError("A task killed each worker that took it; give the workers more memory") from None
        except CancelledError:
            raise ConnectionError(f"The scheduler at {self._address} has stopped; start it again") from None
        job.unlink()
        job.parent.rmdir()
        return [results[future.key] for future in futures]

    def _next(self, done: queue.SimpleQueue[Any]) -> Any:
        """The next task to end. dask itself would wait for ever for a worker to come back."""
        staffed = time.monotonic()
        while time.monotonic() - staffed < _CONNECT_SECONDS:
            with suppress(queue.Empty):
                return done.get(timeout=_POLL_SECONDS)
            if self._client.status == "running" and self._client.nthreads():
                staffed = time.monotonic()
        raise ConnectionError(
            f"The scheduler at {self._address} has had no workers for {_CONNECT_SECONDS} s; start some. "
            "The fit resumes from its checkpoints"
        )

    def close(self) -> None:
        self._client.close()
