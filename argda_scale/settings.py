"""The limits on a job, and each parameter's default and rule. `ARGDA` documents the parameters."""

# `_setting` returns a dataclass field, and no shared default.
# ruff: noqa: RUF009

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

import numpy as np

from argda_scale.io.urls import is_url

MAX_CLASSES = 50_000
MAX_DOMAINS = 2_000
MAX_FEATURES = 5_000_000
MAX_NEIGHBORS = 256
MAX_RANK = 4_096
MAX_LANDMARKS = 8_192
MAX_ROWS = 2**31 - 1

Rule = tuple[Callable[[Any], bool], str]  # a test of a value, and what a refusal asks for
Callback = Callable[[dict[str, Any], np.ndarray], None]


def _whole(low: int, high: int) -> Rule:
    def test(value: Any) -> bool:
        return isinstance(value, Integral) and not isinstance(value, bool) and low <= int(value) <= high

    return test, f"a whole number from {low:,} to {high:,}"


def _number(test: Callable[[float], bool], wanted: str) -> Rule:
    return lambda value: isinstance(value, Real) and np.isfinite(float(value)) and test(float(value)), wanted


def _one_of(*choices: Any) -> Rule:
    def test(value: Any) -> bool:
        return isinstance(value, str | bool | np.bool_ | None) and value in choices

    return test, " or ".join(map(repr, choices))


def _optional(rule: Rule) -> Rule:
    return lambda value: value is None or rule[0](value), f"{rule[1]}, or None"


_KERNEL_PARAMS = {
    "gamma": _number(lambda value: value > 0, "gamma over 0"),
    "degree": _number(lambda value: value >= 1, "degree of 1 or more"),
    "coef0": _number(lambda value: True, "coef0"),
}
_KERNEL_WANTED = "a dict with any of: " + ", ".join(wanted for _, wanted in _KERNEL_PARAMS.values())


def _is_kernel_params(value: Any) -> bool:
    return isinstance(value, Mapping) and all(
        key in _KERNEL_PARAMS and _KERNEL_PARAMS[key][0](number) for key, number in value.items()
    )


def _is_base(value: Any) -> bool:
    if isinstance(value, str):
        return value in ("auto", "linear", "paper")
    from sklearn.base import BaseEstimator, is_classifier  # late: `argda predict` needs no scikit-learn

    return isinstance(value, BaseEstimator) and is_classifier(value)


def _is_scheduler(value: Any) -> bool:
    return isinstance(value, str) or hasattr(value, "scheduler_address") or hasattr(value, "scheduler_info")


def _is_label(value: Any) -> bool:
    if isinstance(value, str):
        return bool(value.strip())
    return isinstance(value, Integral) and not isinstance(value, bool)


def _setting(default: Any, rule: Rule) -> Any:
    """A field that `check_parameters` holds to the rule. None passes if it is the default."""
    test, wanted = _optional(rule) if default is None else rule
    return field(default=default, metadata={"test": test, "wanted": wanted})


_SWITCH = _one_of(True, False)
_NOT_NEGATIVE = _number(lambda value: value >= 0, "a number, 0 or more")
_KERNELS = "rbf", "laplacian", "poly", "polynomial", "sigmoid", "cosine", "linear", "chi2", "additive_chi2"
_BASE = _is_base, "'auto', 'linear', 'paper' or a scikit-learn classifier"
_JOBS = lambda value: isinstance(value, Integral) and value != 0, "a whole number other than 0"
_FOLDER = lambda value: isinstance(value, str | os.PathLike) and not is_url(value), "a folder on a disk"


@dataclass(kw_only=True, eq=False, repr=False)
class MethodParameters:
    """The parameters that decide the labels. Those without a rule are checked against the data, by `method_of`."""

    n_components: int | None = _setting(None, _whole(1, MAX_RANK))
    max_rank: int = _setting(256, _whole(1, MAX_RANK))
    n_neighbors: int = _setting(8, _whole(1, MAX_NEIGHBORS))
    n_votes: int = _setting(5, _whole(1, MAX_NEIGHBORS))
    # A smaller ridge would be lost in float32 rounding.
    regularization: float = _setting(0.003, _number(lambda value: value >= 1e-6, "a number, 1e-6 or more"))
    compactness: float = _setting(0.5, _NOT_NEGATIVE)
    repulsion: float = _setting(0.25, _number(lambda value: 0 <= value < 1, "a number from 0 to under 1"))
    alpha: float | None = _setting(None, _number(lambda value: 0 < value < 1, "a number between 0 and 1"))
    balance: float = _setting(0.8, _number(lambda value: 0 <= value <= 1, "a number from 0 to 1"))
    class_prior: Any = "auto"
    class_weight: Any = None
    safeguard: bool = _setting(True, _SWITCH)
    unknown: str | int | None = _setting(None, (_is_label, "a text or a whole number"))
    attention: bool = _setting(True, _SWITCH)
    feel: bool | str = _setting("auto", _one_of(True, False, "auto"))
    propagate: bool = _setting(True, _SWITCH)
    soft: bool = _setting(True, _SWITCH)
    base_estimator: Any = _setting("auto", _optional(_BASE))
    standardize: str | None = _setting("auto", _one_of("auto", None, False, "joint", "domain"))
    normalize: bool | str = _setting("auto", _one_of("auto", True, False))
    kernel: str | None = _setting(None, _one_of(*_KERNELS))
    kernel_params: Mapping[str, float] | None = _setting(None, (_is_kernel_params, _KERNEL_WANTED))
    n_landmarks: int = _setting(1024, _whole(1, MAX_LANDMARKS))
    max_iter: int = _setting(10, _whole(0, 10_000))
    tol: float | None = _setting(None, _NOT_NEGATIVE)
    neighbors: str = _setting("auto", _one_of("auto", "exact", "cells", "nndescent"))
    n_probes: int | None = _setting(None, _whole(1, 1_024))
    eigen_solver: str = _setting("auto", _one_of("auto", "eigh", "eigsh"))
    random_state: Any = 0


@dataclass(kw_only=True, eq=False, repr=False)
class Parameters(MethodParameters):
    """The constructor of `ARGDA`. The command line uses this class alone, and so need not load scikit-learn."""

    memory: str | int | None = None
    n_jobs: int | None = _setting(None, _JOBS)
    work_dir: str | os.PathLike[str] | None = _setting(None, _FOLDER)
    scheduler: Any = _setting(None, (_is_scheduler, "a dask scheduler's address, a Client or a cluster"))
    verbose: bool = False
    progress: bool = _setting(False, _SWITCH)
    callback: Callback | None = _setting(None, (callable, "a function of a round's record and its labels"))


class Method(MethodParameters):
    """The checked parameters of one fit, which no stage changes. The seed is a number, and class values are tuples."""

    @property
    def paper(self) -> bool:
        """Whether the fit takes the paper's steps: a start from 1-NN, two stages a round, and its repulsion."""
        return self.base_estimator == "paper"


@dataclass(frozen=True)
class Resources:
    """The checked parameters that decide where the work runs, what stays in RAM, and who hears of each round."""

    memory: int | None
    n_jobs: int
    work_dir: str | None
    scheduler: Any  # an address, a Client or a cluster
    verbose: bool
    callback: Callback | None
