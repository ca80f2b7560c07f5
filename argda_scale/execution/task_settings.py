"""Hold BLAS at one thread, so that sums keep their order, and the heap lean, while any fit or task runs.

A BLAS limit covers the whole process in the wheels' OpenBLAS, but only the thread that set it in MKL and in an
OpenBLAS built on OpenMP. So every thread sets its own, inside a shared one that lasts until the last thread leaves.
"""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import scipy.linalg  # noqa: F401  threadpoolctl reaches only the libraries that are already loaded
import threadpoolctl

from argda_scale.execution.machine import lean_heap

_lock = threading.Lock()
_shared = ExitStack()
_users = 0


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
