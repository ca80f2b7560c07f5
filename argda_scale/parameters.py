"""Check an estimator's parameters, and split them into the method's and the resources'."""

import os
from collections.abc import Mapping
from dataclasses import fields
from numbers import Integral
from typing import Any

import numpy as np

from argda_scale.errors import InputError
from argda_scale.execution.machine import parse_size, thread_count
from argda_scale.settings import Method, Parameters, Resources

_SCALINGS = {"joint": "joint", "domain": "domain"}  # the engine's; "auto" is settled as a table is encoded
_UNLISTED = {"class_prior": 0, "class_weight": 1}  # the value of a class that a dict leaves out


def check_parameters(params: Mapping[str, Any]) -> None:
    for part in fields(Parameters):
        if part.metadata and part.name in params and not part.metadata["test"](params[part.name]):
            raise InputError(f"{part.name} is {params[part.name]!r}; give {part.metadata['wanted']}.")


def method_of(params: Mapping[str, Any], classes: np.ndarray) -> Method:
    values = {part.name: params[part.name] for part in fields(Method)}
    values = {name: value.item() if isinstance(value, np.generic) else value for name, value in values.items()}
    values["class_prior"] = _per_class("class_prior", params["class_prior"], classes, "share", "auto")
    values["class_weight"] = _per_class("class_weight", params["class_weight"], classes, "weight", "balanced")
    values["random_state"] = _seed(params["random_state"])
    values["standardize"] = _SCALINGS.get(params["standardize"])
    if params["kernel_params"] is not None:
        values["kernel_params"] = {key: float(value) for key, value in params["kernel_params"].items()}
    return Method(**values)


def portable_settings(params: Mapping[str, Any], classes: np.ndarray) -> dict[str, Any]:
    """The method's parameters for a saved model. A dict by label becomes a list, since JSON's keys are text."""
    settings = {part.name: params[part.name] for part in fields(Method)}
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
