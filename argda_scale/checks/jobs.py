"""From the estimator's parameters and the user's data to a job that the engine can plan and run."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from argda_scale.basics.coded import Coded
from argda_scale.basics.domains import Domains
from argda_scale.blocks.readers import Reader, RowSubset, Stacked
from argda_scale.checks.baseline import check_baseline
from argda_scale.checks.known import check_known, with_known_classes
from argda_scale.checks.parameters import check_parameters, method_of, portable_settings, resources_of
from argda_scale.checks.roster import by_side, enrol
from argda_scale.checks.validation import check_domains
from argda_scale.engine.job import Baseline, Job
from argda_scale.errors import InputError
from argda_scale.novelty.answers import check_unknown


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
    """`params` are all of `ARGDA`'s. The data is as `ARGDA.fit` takes it, or readers. Only a frame is read yet.

    `named_domains` are those of the source's rows and of the target's, in place of the ids in `sample_domain`.
    """
    check_parameters(params)
    resources = resources_of(params)
    source, classes, labels, target = check_domains(
        X, y, X_target, sample_domain, params["standardize"], resources.memory
    )
    check_unknown(params["unknown"], classes)
    named = named_domains or by_side(sample_domain)
    domains = Domains(labels, len(target), len(classes), *enrol(named, (len(source), len(target))))
    own = classes
    if known is not None:
        source, classes, domains = _with_known(known, source, target, classes, domains)
    method = method_of(params, classes)
    job = Job(source, target, domains, classes, method, resources, portable_settings(params, classes))
    if baseline is None:
        return job
    if not len(target):
        raise InputError("baseline is given, and there are no target rows to compare on; give X_target.")
    stacked = (X, np.flatnonzero(np.asarray(sample_domain).ravel() < 0)) if X_target is None else (X_target,)
    return replace(job, baseline=Baseline(check_baseline(baseline, classes, own, target, *stacked)))


def _with_known(
    known: Any, source: Reader, target: Reader, classes: np.ndarray, domains: Domains
) -> tuple[Reader, np.ndarray, Domains]:
    rows, values = check_known(known, len(target))
    if not len(rows):
        return source, classes, domains
    classes, renumbered, labels = with_known_classes(classes, values)
    ids = np.repeat(np.arange(2, dtype=np.int16), domains.domain_sizes) if domains.ids is None else domains.ids
    ids = np.insert(ids, domains.n_source, ids[domains.target_rows(rows)])
    copies = np.arange(len(rows), dtype=np.int32) + domains.n_source
    all_labels = np.concatenate([renumbered[domains.labels], labels])
    domains = Domains(all_labels, len(target), len(classes), domains.roster, ids, copies, rows, labels)
    return Stacked(source, RowSubset(target, rows)), classes, domains
