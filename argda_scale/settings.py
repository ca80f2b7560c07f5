"""A fit's parameters as given, and checked: the method's, which decide the result, and the resources, which do not."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

MAX_CLASSES = 50_000
MAX_DOMAINS = 2_000
MAX_FEATURES = 5_000_000
MAX_NEIGHBORS = 256
MAX_RANK = 4_096
MAX_LANDMARKS = 8_192
MAX_ROWS = 2**31 - 1


@dataclass(kw_only=True, eq=False, repr=False)
class Parameters:
    """The constructor of `ARGDA`, which documents each. The command line uses this alone, and spares scikit-learn."""

    n_components: int | None = None
    max_rank: int = 256
    n_neighbors: int = 8
    n_votes: int = 5
    regularization: float = 0.003
    compactness: float = 0.5
    repulsion: float = 0.25
    alpha: float | None = None
    balance: float = 0.8
    class_prior: Sequence[float] | Mapping[Any, float] | str | None = "auto"
    class_weight: Mapping[Any, float] | str | None = None
    safeguard: bool = True
    unknown: str | int | None = None
    attention: bool = True
    feel: bool | str = "auto"
    propagate: bool = True
    soft: bool = True
    base_estimator: Any = "auto"
    standardize: str | None = "auto"
    normalize: bool | str = "auto"
    kernel: str | None = None
    kernel_params: Mapping[str, float] | None = None
    n_landmarks: int = 1024
    max_iter: int = 10
    tol: float | None = None
    neighbors: str = "auto"
    n_probes: int | None = None
    eigen_solver: str = "auto"
    memory: str | int | None = None
    n_jobs: int | None = None
    work_dir: str | os.PathLike[str] | None = None
    scheduler: Any = None
    verbose: bool = False
    progress: bool = False
    callback: Callable[[dict[str, Any], np.ndarray], None] | None = None
    random_state: int | None = 0


@dataclass(frozen=True)
class SizeSettings:
    max_rank: int
    n_components: int | None
    n_neighbors: int
    kernel: str | None
    n_landmarks: int


@dataclass(frozen=True)
class PreparationSettings:
    standardize: str | None
    normalize: bool | str
    kernel: str | None
    kernel_params: Mapping[str, float] | None


@dataclass(frozen=True)
class SearchSettings:
    neighbors: str
    n_probes: int | None


@dataclass(frozen=True)
class EmbeddingSettings:
    regularization: float
    compactness: float
    repulsion: float
    attention: bool
    feel: bool | str
    soft: bool
    eigen_solver: str
    base_estimator: Any

    @property
    def paper(self) -> bool:
        """Whether the fit takes the paper's steps: a start from 1-NN, two stages a round, and its repulsion."""
        return self.base_estimator == "paper"


@dataclass(frozen=True)
class LabelSettings:
    base_estimator: Any
    n_votes: int
    soft: bool
    propagate: bool
    attention: bool
    alpha: float | None
    balance: float
    class_prior: tuple[float, ...] | str | None


@dataclass(frozen=True)
class Method:
    """Validated settings that decide the labels, by the stage that reads them. `ARGDA` documents each."""

    sizes: SizeSettings
    preparation: PreparationSettings
    search: SearchSettings
    embedding: EmbeddingSettings
    labelling: LabelSettings
    class_weight: tuple[float, ...] | str | None
    safeguard: bool
    unknown: str | int | None
    max_iter: int
    tol: float | None
    random_state: int


@dataclass(frozen=True)
class Resources:
    """Validated settings that decide where the work runs, what stays in RAM, and who hears of each round."""

    memory: int | None
    n_jobs: int
    work_dir: str | None
    scheduler: Any  # an address, a Client or a cluster
    verbose: bool
    callback: Callable[[dict[str, Any], np.ndarray], None] | None
