"""Warnings about calls of `fit` that run, but are seldom what the user meant."""

import inspect
import traceback
import warnings
from typing import Any

import numpy as np

from argda_scale.blocks.adapters import is_instance
from argda_scale.errors import AdaptationWarning


def warn_of_skipped_steps(estimator: Any) -> None:
    """For a fit with `X_target`. A pipeline tells its steps nothing of itself, so it is sought among the callers."""
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if frame.f_globals.get("__name__") != "sklearn.pipeline":
            continue
        pipeline = frame.f_locals.get("self")
        if not is_instance(pipeline, "sklearn.pipeline", "Pipeline") or pipeline is None:
            continue
        first = _first_step(pipeline)
        if not isinstance(first, type(estimator)) and "X_target" not in (pipeline.transform_input or ()):
            warnings.warn(
                f"X_target does not pass through the pipeline's earlier steps, such as {type(first).__name__}, and "
                "X does. Unless you transformed it yourself, make the pipeline with transform_input=['X_target'], "
                "which needs scikit-learn's metadata routing and set_fit_request(X_target=True).",
                AdaptationWarning,
                stacklevel=3,
            )
            return


def _first_step(pipeline: Any) -> Any:
    first = next(step for _, step in pipeline.steps if step not in (None, "passthrough"))
    return _first_step(first) if is_instance(first, "sklearn.pipeline", "Pipeline") else first


def warn_of_no_target(classes: np.ndarray) -> None:
    message = "There are no target rows, so nothing is adapted; give X_target or sample_domain."
    if {-1, "-1"} & set(classes.tolist()):
        message += " The label -1 became a class. If it marks the target, give sample_domain=np.where(y == -1, -1, 1)."
    warnings.warn(message, AdaptationWarning, stacklevel=3)
