"""Check an estimator's parameters, and split them into the method's and the resources'."""

import os
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from argda_scale.errors import InputError
from argda_scale.execution.machine import parse_size, thread_count
from argda_scale.io.adapters import is_instance
from argda_scale.io.urls import is_url
from argda_scale.settings import MAX_LANDMARKS, MAX_NEIGHBORS, MAX_RANK, Method, Resources

KERNELS = ("rbf", "laplacian", "poly", "polynomial", "sigmoid", "cosine", "linear", "chi2", "additive_chi2")
_SCALINGS = {"joint": "joint", "domain": "domain"}  # the engine's; "auto" is settled as a table is encoded
_UNLISTED = {"class_prior": 0, "class_weight": 1}  # the value of a class that a dict leaves out
Rule = tuple[Callable[[Any], bool], str]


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
_KERNEL_WANTED = ", ".join(wanted for _, wanted in _KERNEL_PARAMS.values())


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
    return isinstance(value, str) or hasattr(value, "scheduler_address") or is_instance(value, "distributed", "Client")


def _is_label(value: Any) -> bool:
    return (
        bool(value.strip()) if isinstance(value, str) else isinstance(value, Integral) and not isinstance(value, bool)
    )


_RULES: dict[str, Rule] = {
    "n_components": _optional(_whole(1, MAX_RANK)),
    "max_rank": _whole(1, MAX_RANK),
    "n_neighbors": _whole(1, MAX_NEIGHBORS),
    "n_votes": _whole(1, MAX_NEIGHBORS),
    "regularization": _number(lambda value: value >= 1e-6, "a number, 1e-6 or more"),  # over float32 rounding
    "compactness": _number(lambda value: value >= 0, "a number, 0 or more"),
    "repulsion": _number(lambda value: 0 <= value < 1, "a number from 0 to under 1"),
    "alpha": _optional(_number(lambda value: 0 < value < 1, "a number between 0 and 1")),
    "balance": _number(lambda value: 0 <= value <= 1, "a number from 0 to 1"),
    "safeguard": _one_of(True, False),
    "attention": _one_of(True, False),
    "feel": _one_of(True, False, "auto"),
    "propagate": _one_of(True, False),
    "soft": _one_of(True, False),
    "base_estimator": _optional((_is_base, "'auto', 'linear', 'paper' or a scikit-learn classifier")),
    "unknown": _optional((_is_label, "a text or a whole number")),
    "standardize": _one_of("auto", None, False, "joint", "domain"),
    "normalize": _one_of("auto", True, False),
    "kernel": _one_of(None, *KERNELS),
    "kernel_params": _optional((_is_kernel_params, f"a dict with any of: {_KERNEL_WANTED}")),
    "n_landmarks": _whole(1, MAX_LANDMARKS),
    "max_iter": _whole(0, 10_000),
    "tol": _optional(_number(lambda value: value >= 0, "a number, 0 or more")),
    "neighbors": _one_of("auto", "exact", "cells", "nndescent"),
    "n_probes": _optional(_whole(1, 1_024)),
    "eigen_solver": _one_of("auto", "eigh", "eigsh"),
    "n_jobs": _optional((lambda value: isinstance(value, Integral) and value != 0, "a whole number other than 0")),
    "work_dir": _optional(
        (lambda value: isinstance(value, str | os.PathLike) and not is_url(value), "a folder on a disk")
    ),
    "scheduler": _optional((_is_scheduler, "a dask scheduler's address, a Client or a cluster")),
    "progress": _one_of(True, False),
    "callback": _optional((callable, "a function of a round's record and its labels")),
}


def check_parameters(params: Mapping[str, Any]) -> None:
    for name, (test, wanted) in _RULES.items():
        if name in params and not test(params[name]):
            raise InputError(f"{name} is {params[name]!r}; give {wanted}.")


def _names(kind: Any) -> list[str]:
    """The parameters that a class of settings holds, with those of its parts."""
    return [name for part in fields(kind) for name in (_names(part.type) if is_dataclass(part.type) else [part.name])]


def _filled(kind: Any, values: Mapping[str, Any]) -> Any:
    return kind(
        *(_filled(part.type, values) if is_dataclass(part.type) else values[part.name] for part in fields(kind))
    )


def method_of(params: Mapping[str, Any], classes: np.ndarray) -> Method:
    values = {name: value.item() if isinstance(value, np.generic) else value for name, value in params.items()}
    values["class_prior"] = _per_class("class_prior", params["class_prior"], classes, "share", "auto")
    values["class_weight"] = _per_class("class_weight", params["class_weight"], classes, "weight", "balanced")
    values["random_state"] = _seed(params["random_state"])
    values["standardize"] = _SCALINGS.get(params["standardize"])
    if params["kernel_params"] is not None:
        values["kernel_params"] = {key: float(value) for key, value in params["kernel_params"].items()}
    return _filled(Method, values)


def portable_settings(params: Mapping[str, Any], classes: np.ndarray) -> dict[str, Any]:
    """The method's parameters for a saved model. A dict by label becomes a list, since JSON's keys are text."""
    settings = {name: params[name] for name in _names(Method)}
    if not isinstance(params["random_state"], Integral):  # a generator cannot be stored
        settings["random_state"] = None
    return settings | {name: _in_class_order(name, params[name], classes.tolist()) for name in _UNLISTED}


def resources_of(params: Mapping[str, Any]) -> Resources:
    memory, work_dir = params["memory"], params["work_dir"]
    if params["scheduler"] and work_dir is None:
        raise InputError("scheduler is set without work_dir; give a folder that every worker shares.")
    return Resources(
        memory=None if memory is None else parse_size(memory),
        n_jobs=thread_count(params["n_jobs"]),
        work_dir=None if work_dir is None else os.path.abspath(os.path.expanduser(work_dir)),
        scheduler=params["scheduler"] or None,
        verbose=bool(params["verbose"]),
        callback=params["callback"],
    )


def _seed(random_state: Any) -> int:
    if isinstance(random_state, Integral) and int(random_state) >= 0:
        return int(random_state)
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**31))
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31 - 1))
    raise InputError(f"random_state is {random_state!r}; give a whole number, 0 or more, or None.")


def _in_class_order(setting: str, values: Any, names: list[Any]) -> Any:
    if not hasattr(values, "keys"):
        return values
    by_label, known = dict(values), set(names)
    if unknown := [key for key in by_label if key not in known]:
        raise InputError(f"{setting} names {unknown[0]!r}, which is not a source class; use {names[:10]}.")
    return [by_label.get(name, _UNLISTED[setting]) for name in names]


def _per_class(setting: str, values: Any, classes: np.ndarray, noun: str, word: str) -> tuple[float, ...] | str | None:
    """None, the `word`, or one number for each class, scaled to sum to 1."""
    if values is None or (isinstance(values, str) and values == word):
        return values
    values = _in_class_order(setting, values, classes.tolist())
    try:
        numbers = np.array(values, np.float64)
    except (TypeError, ValueError):
        numbers = np.empty(0)
    if numbers.shape != classes.shape or not (np.isfinite(numbers).all() and numbers.min() >= 0 and numbers.any()):
        raise InputError(
            f"{setting} is {values!r:.200}; give one {noun} for each of the {len(classes):,} classes, "
            f"none negative and not all 0; or {word!r} or None."
        )
    # Rounded, so that float32 thirds give the labels of float64 thirds.
    return tuple(float(f"{number:.5g}") for number in numbers / numbers.sum())
