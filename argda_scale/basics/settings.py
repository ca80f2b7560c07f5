"""The settings of a fit: the method's, which decide the result, and the resources, which do not."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

MAX_CLASSES = 2_000
MAX_FEATURES = 5_000_000
MAX_NEIGHBORS = 256
MAX_RANK = 4_096
MAX_LANDMARKS = 8_192
MAX_ROWS = 2**31 - 1


@dataclass(frozen=True)
class Method:
    """Validated settings that decide the labels. `ARGDA` documents each and holds the defaults."""

    n_components: int | None
    max_rank: int
    n_neighbors: int
    n_votes: int
    regularization: float
    compactness: float
    repulsion: float
    alpha: float | None
    balance: float
    class_prior: tuple[float, ...] | None
    attention: bool
    feel: bool
    propagate: bool
    soft: bool
    base_estimator: Any
    standardize: str | None
    normalize: bool | str
    kernel: str | None
    kernel_params: Mapping[str, float] | None
    n_landmarks: int
    max_iter: int
    tol: float
    neighbors: str
    n_probes: int | None
    eigen_solver: str
    random_state: int


@dataclass(frozen=True)
class Resources:
    """Validated settings that decide where the work runs, what stays in RAM, and who hears of each round."""

    memory: int | None
    n_jobs: int
    work_dir: str | None
    scheduler: str | None
    verbose: bool
    callback: Callable[[dict[str, Any], np.ndarray], None] | None
