"""Choose settings without target labels: fit candidates on the pilot sample, and let the combiner compare them."""

import logging
import warnings
from collections.abc import Collection
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np

from argda_scale.errors import InputError, NotedWarning, noting_warnings
from argda_scale.estimator import ARGDA
from argda_scale.execution.executors import Progress, task_settings
from argda_scale.execution.samples import SAMPLE_VALUES, Draws
from argda_scale.job import Job
from argda_scale.messages import counted
from argda_scale.panel import combiner
from argda_scale.panel.diagnostics import AXES, Pilot, of_priors
from argda_scale.panel.pilot import pilot_size
from argda_scale.pipeline import plan_job, run_job
from argda_scale.preprocessing.features import checked_rows
from argda_scale.preprocessing.inputs import make_job
from argda_scale.report.progress import watching
from argda_scale.settings import Parameters

logger = logging.getLogger(__name__)

_GIVEN = "the given settings"
# With 1, a candidate assumes the source's class priors, and with -1 it stops assuming them.
_CANDIDATES: dict[str, tuple[dict[str, Any], int]] = {
    "columns standardised jointly": ({"standardize": "joint"}, 0),
    "columns standardised by domain": ({"standardize": "domain"}, 1),
    "a linear first guess": ({"base_estimator": "linear"}, 0),
    "the neighbours' votes": ({"base_estimator": None}, 0),
    "no class balance": ({"balance": 0.0}, -1),
}
_MARGIN = 2.0  # in log odds: the diagnostics are rough, and the best of several candidates is flattered
_NO_SAY = -3.0  # the log odds of a weight under which it does not matter how ARG-DA makes its first guess
_PURITY_NOISE = 0.01  # a few links of the sample
_FEWEST_ROWS, _ROUNDS = 500, 5


@dataclass(frozen=True)
class Choice:
    settings: dict[str, Any]  # the changes to the model, for `set_params`
    reason: str
    candidates: list[dict[str, Any]]  # the name, settings and score of each, the given settings first


def tune(X: Any, y: Any, X_target: Any, **settings: Any) -> ARGDA:
    """Choose settings on a sample, without target labels, and fit an `ARGDA` with them on all the rows.

    Parameters
    ----------
    X, y, X_target
        As for `ARGDA.fit`.
    **settings
        Parameters of `ARGDA`. They are kept, unless they are "auto".

    Returns
    -------
    ARGDA
        The fitted model. Its `choice_` has the chosen `settings`, the `reason`, and the scores of the `candidates`.
    """
    model = ARGDA(**settings)
    plan_job(make_job(model.get_params(deep=False), X, y, X_target))  # refuses a job too large before any pilot fit
    with watching(model.progress) as watch:
        choice = choose(model, X, y, X_target, settings, watch.progress)
    logger.log(logging.WARNING if model.verbose else logging.INFO, "Chose %s. %s", choice.settings, choice.reason)
    model.set_params(**choice.settings).fit(X, y, X_target)
    model.choice_ = choice
    return model


def choose(
    model: Parameters, X: Any, y: Any, X_target: Any, given: Collection[str] = (), progress: Progress | None = None
) -> Choice:
    """The changes to `model`'s settings that do best on a sample, other than to those `given`. It is left as it is."""
    params = {part.name: getattr(model, part.name) for part in fields(Parameters)}
    job = make_job(params, X, y, X_target)
    if not len(job.target):
        raise InputError("There are no target rows to choose settings for; give X_target.")
    fixed = {name for name in given if not (isinstance(params[name], str) and params[name] == "auto")}
    field = {name: each for name, each in _CANDIDATES.items() if fixed.isdisjoint(each[0])}
    if params["class_prior"] is not None:  # the priors are given, or each fit chooses them itself
        field.pop("no class balance", None)
    report, sample = progress or (lambda *_: None), _Sample(params, job)
    report("tune", None, 0, len(field) + 1)
    first = sample.fit({})
    records: list[dict[str, Any]] = [{"name": _GIVEN, "settings": {}, "score": 0.0}]
    for name, (settings, assumes) in field.items():
        report("tune", None, len(records), len(field) + 1)
        lead = _lead(first, sample.fit(settings), assumes, _NO_SAY if "base_estimator" in settings else -np.inf)
        records.append({"name": name, "settings": settings, "score": lead})
    best = max(records, key=lambda record: record["score"])
    rows = counted(len(first.labels), "target row")
    margin = f"{best['score']:.2f} in log odds, where {_MARGIN:g} is clear"
    if not field:
        return Choice({}, "The given settings leave nothing to choose.", records)
    if best["score"] > _MARGIN:
        return Choice(best["settings"], f"On {rows}, {best['name']} beat {_GIVEN} by {margin}.", records)
    reason = f"On {rows}, none of {len(field)} candidates clearly beat {_GIVEN}: at best by {margin}."
    return Choice({}, reason, records)


class _Fitted(NamedTuple):
    labels: np.ndarray  # class numbers of the sample's target rows
    proba: np.ndarray
    pilot: Pilot  # the sample in this fit's PCA space
    trust: float  # the log odds of ARG-DA's weight
    purity: float  # of the source's neighbourhoods, on the combiner's scale
    source_purity: float  # the same as it was measured


def _lead(given: _Fitted, candidate: _Fitted, assumes: int, least_trust: float) -> float:
    """The combiner's log odds for the candidate: by its choice of priors if they differ, and else by its trust."""
    if not assumes:
        lead = max(candidate.trust, least_trust) - max(given.trust, least_trust)
        # Trust is only relative to the plain members, so a scaling must also part the source's classes.
        gain = candidate.purity - given.purity
        return min(lead, 0) if gain < -_PURITY_NOISE else lead + gain
    free, bound = (given, candidate)[::assumes]
    with task_settings():
        found = of_priors(free.pilot, free.proba, free.source_purity, free.labels, bound.labels)
    return assumes * combiner.score("priors", found)


class _Sample:
    """Rows of both domains as they were given, in RAM."""

    def __init__(self, params: dict[str, Any], job: Job) -> None:
        draws, layout = Draws(job.method.random_state), job.layout
        size = min(pilot_size(layout), max(_FEWEST_ROWS, 2 * SAMPLE_VALUES // layout.row_values))
        sources, targets = job.domains.core_rows(draws, (size, size))
        self.data = checked_rows(job.source, sources), job.domains.labels[sources], checked_rows(job.target, targets)
        # These fits are small and local, and must not displace the checkpoints of the whole one.
        self.params = params | dict.fromkeys(("work_dir", "scheduler", "callback")) | {"verbose": False}
        self.params |= {"class_prior": job.method.class_prior, "random_state": job.method.random_state}
        self.params |= {"class_weight": job.method.class_weight}  # in class order, as the sample's labels are numbers
        self.params |= {"max_iter": min(job.method.max_iter, _ROUNDS), "unknown": None, "safeguard": True}

    def fit(self, settings: dict[str, Any]) -> _Fitted:
        # What concerns the chosen settings comes again from the whole fit.
        with warnings.catch_warnings(), noting_warnings():
            warnings.simplefilter("ignore", NotedWarning)
            with run_job(make_job(self.params | settings, *self.data)) as fit:
                source, target = (
                    rows.read(0, len(rows))[:, :AXES].copy() for rows in (fit.core.source_pca, fit.core.target_pca)
                )
                domains, unit = fit.domains, fit.saved.model.projection.features.unit
                known = domains.known, domains.known_labels
                pilot = Pilot(source, domains.labels, target, unit, domains.source_priors, *known)
                assert fit.saved.assessment is not None and fit.saved.decisions is not None
                found = fit.saved.assessment["diagnostics"]
                trust = combiner.score("weight", found)
                answers = fit.labels[:], np.array(fit.proba.read(0, len(target)))
                return _Fitted(*answers, pilot, trust, found["purity"], fit.saved.decisions["purity"])
