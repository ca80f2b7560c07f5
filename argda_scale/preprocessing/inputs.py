"""From the estimator's parameters and the user's data to a job that the engine can plan and run."""

import inspect
import traceback
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from argda_scale.domains import Coded
from argda_scale.errors import AdaptationWarning, InputError
from argda_scale.io.adapters import is_instance
from argda_scale.job import Job
from argda_scale.parameters import check_parameters, method_of, portable_settings, resources_of
from argda_scale.preprocessing.baseline import check_baseline
from argda_scale.preprocessing.validation import check_domains
from argda_scale.preprocessing.vectors import aligned, by_side, known_by_row, make_domains, target_index, target_rows


def make_job(
    params: Mapping[str, Any],
    X: Any,
    y: Any,
    X_target: Any = None,
    *,
    sample_domain: Any = None,
    known: Any = None,
    named_domains: tuple[Coded | None, Coded | None] | None = None,
    baseline: Any = None,
) -> Job:
    """Check all of `ARGDA`'s `params`, and the data as `fit` takes it or as readers. Only a table is read here.

    `named_domains` are those of the source's rows and of the target's, in place of the ids in `sample_domain`.
    """
    check_parameters(params)
    resources = resources_of(params)
    y, sample_domain = aligned(y, X, "y"), aligned(sample_domain, X, "sample_domain")
    source, own, labels, target = check_domains(
        X, y, X_target, sample_domain, params["standardize"], resources.memory, named_domains
    )
    _check_unknown(params["unknown"], own)
    n = len(source) + len(target) * (X_target is None)  # the rows of X
    known = {} if known is None else known_by_row(known, target_index(X, X_target, sample_domain))
    classes, domains = make_domains(own, labels, len(target), named_domains or by_side(sample_domain, n), known)
    method = method_of(params, classes)
    job = Job(source, target, domains, classes, method, resources, portable_settings(params, classes))
    job = job.with_rows(source, target)
    if baseline is None:
        return job
    if not len(target):
        raise InputError("baseline is given, and there are no target rows to compare on; give X_target.")
    stacked = (X, target_rows(sample_domain, n)) if X_target is None else (X_target,)
    return replace(job, baseline=check_baseline(baseline, classes, own, target, *stacked))


def _check_unknown(unknown: Any, source_classes: np.ndarray) -> None:
    """`unknown` must differ from every class, as text too, or a file of labels could not tell them apart."""
    names = source_classes.tolist()
    if unknown is not None and (unknown in names or str(unknown) in map(str, names)):
        raise InputError(f"unknown is {unknown!r}, which is also a class of the source; give a label that none has.")


def warn_of_skipped_steps(estimator: Any) -> None:
    """Warn if `X_target` skips a pipeline's earlier steps. Only the call stack shows a step its pipeline."""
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
