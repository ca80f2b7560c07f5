"""Label many rows, on threads and with the compiled search. Importing this loads dask and numba."""

from collections.abc import Callable
from contextlib import closing

import numpy as np

import argda_scale.neighbors.scan  # noqa: F401  here, so that a budget can count it before the first task
from argda_scale.execution.executors import Threads
from argda_scale.io.readers import Span


def on_threads(task: Callable[[Span], np.ndarray], spans: list[Span], threads: int) -> np.ndarray:
    with closing(Threads(threads)) as executor:
        return np.concatenate(executor.run(task, spans, lambda: None))
