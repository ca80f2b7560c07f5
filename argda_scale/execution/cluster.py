"""Run passes over the rows on a dask.distributed cluster whose workers share the scratch folder.

A pass's function holds the model, so it goes to the workers once, as a file. A task carries only its item.
"""

import pickle
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import Any

from argda_scale.errors import InputError
from argda_scale.execution.executors import Tick, task_settings
from argda_scale.execution.machine import release_freed_memory
from argda_scale.execution.scratch import Scratch

_PATIENCE = 30  # seconds to connect, and that a cluster may be without workers
_ADAPTIVE_PATIENCE = 3_600  # the same for a cluster that starts its own workers, perhaps through a queue
_POLL_SECONDS = 1
_QUEUED = 512  # tasks beyond the workers' threads. An adaptive cluster grows only for tasks that wait
_loading = threading.Lock()


@contextmanager
def connected(scheduler: Any) -> Iterator[Any]:
    """A Client for an address or a cluster. A Client of the user's own is used as it is, and stays open."""
    from distributed import Client

    if isinstance(scheduler, Client):
        if scheduler.status != "running":
            raise InputError(f"scheduler is a Client that is {scheduler.status}; give one that is running.")
        yield scheduler
        return
    try:
        client = Client(scheduler, set_as_default=False, timeout=_PATIENCE)
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"No dask scheduler answers at {scheduler} ({error}); check the address.") from None
    try:
        yield client
    finally:
        client.close()


def worker_threads(client: Any) -> int:
    """Of all workers together. A cluster that has none yet counts as one."""
    return max(1, sum(client.nthreads().values()))


@lru_cache(maxsize=1)
def _load(path: str, at_once: int) -> tuple[Callable[[Any], Any], threading.Semaphore]:
    try:
        with open(path, "rb") as file:
            return pickle.load(file), threading.Semaphore(at_once)
    except FileNotFoundError:
        raise InputError(
            f"A worker cannot see {path}; work_dir must be the same shared folder on every machine."
        ) from None


def _run_on_worker(item: Any, path: str, at_once: int) -> Any:
    with _loading:
        function, room = _load(path, at_once)
    try:
        with room, task_settings():
            return function(item)
    finally:
        release_freed_memory()


@dataclass(frozen=True)
class Cluster:
    client: Any
    scratch: Scratch
    at_once: int  # tasks that the budget has room for in one process, however many threads a worker has

    @property
    def slots(self) -> int:
        return worker_threads(self.client)

    def stream(self, function: Callable[[Any], Any], items: Sequence[Any], tick: Tick, ahead: int) -> Iterator[Any]:
        """Results wait on the workers, and are fetched one at a time."""
        import cloudpickle  # unlike pickle, it takes a user's classifier that holds a lambda or lives in __main__

        path = self.scratch.new_folder("pass") / "function.pickle"
        with open(path, "wb") as file:
            cloudpickle.dump(function, file, protocol=5)
        waiting, futures, options = iter(items), deque[Any](), {"path": str(path), "at_once": self.at_once}
        try:
            for done in range(len(items)):
                if done % (_QUEUED // 2) == 0:  # the cluster may have grown
                    batch = list(islice(waiting, max(0, _QUEUED + self.slots - len(futures))))
                    futures += self.client.map(_run_on_worker, batch, pure=False, **options)
                result = self._result(futures[0])
                futures.popleft()
                tick()
                yield result
        finally:
            if futures and self.client.status == "running":
                self.client.cancel(list(futures))
            path.unlink()

    def _result(self, future: Any) -> Any:
        """dask would wait for ever for a worker to come back, even while it fetches a result. So a thread waits."""
        from distributed import KilledWorker

        outcome, staffed = queue.SimpleQueue[tuple[Any, BaseException | None]](), time.monotonic()

        def fetch() -> None:
            try:
                outcome.put((future.result(), None))
            except BaseException as error:
                outcome.put((None, error))

        threading.Thread(target=fetch, daemon=True).start()
        patience = _ADAPTIVE_PATIENCE if getattr(self.client.cluster, "_adaptive", None) else _PATIENCE
        while time.monotonic() - staffed < patience:
            with suppress(queue.Empty):
                result, error = outcome.get(timeout=_POLL_SECONDS)
                if isinstance(error, KilledWorker):
                    raise ConnectionError("A task killed each worker that took it; give the workers more memory")
                if isinstance(error, CancelledError):
                    raise ConnectionError("The dask scheduler has stopped; start it again")
                if error:
                    raise error
                return result
            if self.client.status == "running" and self.client.nthreads():
                staffed = time.monotonic()
        raise ConnectionError(
            f"The dask scheduler has had no workers for {patience} s; start some. The fit resumes from its checkpoints"
        )
