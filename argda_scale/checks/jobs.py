"""From the estimator's parameters and the user's data to a job that the engine can plan and run."""

from collections.abc import Mapping
from typing import Any

from argda_scale.basics.domains import Domains
from argda_scale.checks.parameters import check_parameters, method_of, portable_settings, resources_of
from argda_scale.checks.validation import check_domains
from argda_scale.engine.job import Job


def make_job(params: Mapping[str, Any], X: Any, y: Any, X_target: Any = None, *, sample_domain: Any = None) -> Job:
    """`params` are all of `ARGDA`'s. The data is as `ARGDA.fit` takes it, or readers. No feature is read yet."""
    check_parameters(params)
    resources = resources_of(params)
    source, classes, labels, target = check_domains(X, y, X_target, sample_domain)
    method = method_of(params, classes)
    return Job(
        source,
        target,
        Domains(labels, len(target), len(classes)),
        classes,
        method,
        resources,
        portable_settings(params, classes),
    )
