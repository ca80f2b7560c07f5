"""The tuned fit, and the account of what was chosen for it."""

import logging
from dataclasses import asdict, dataclass
from typing import Any

from argda_scale.basics.wording import counted
from argda_scale.blocks.runner import Progress
from argda_scale.checks.jobs import make_job
from argda_scale.engine.fitting import plan_job
from argda_scale.errors import InputError
from argda_scale.estimator import ARGDA
from argda_scale.report.watch import watching
from argda_scale.tuning.contest import Contest, hold_contest
from argda_scale.tuning.trials import Sample

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Choice:
    settings: dict[str, Any]  # the changes to the model, for `set_params`
    reason: str
    candidates: list[dict[str, Any]]  # the name, settings and scores of each, the given settings first


def choose(model: ARGDA, X: Any, y: Any, X_target: Any, progress: Progress | None = None) -> Choice:
    """The changes to `model`'s settings that score best on a sample. `model` is left as it is."""
    job = make_job(model.get_params(deep=False), X, y, X_target)
    if not len(job.target):
        raise InputError("There are no target rows to choose settings for; give X_target.")
    contest = hold_contest(model, Sample(model, job), progress)
    records = [
        {"name": each.name, "settings": each.settings, "score": total, **asdict(scores)}
        for each, scores, total in zip(contest.candidates, contest.scores, contest.totals, strict=True)
    ]
    return Choice(contest.candidates[contest.winner].settings, _reason(contest), records)


def _reason(contest: Contest) -> str:
    totals, winner, favourite = contest.totals, contest.winner, contest.favourite
    if len(totals) == 1:
        return "The given settings leave nothing to choose."
    measure = "reverse validation" if contest.noisy else "reverse validation and agreement among neighbours"
    basis = f"by {measure} on {counted(len(contest.labellings[0]), 'target row')}"
    skew = "The target's class shares seem far from the source's. " * contest.skewed
    name = contest.candidates[winner].name
    if winner != favourite:
        scores = f"{totals[winner]:.3f} against {totals[favourite]:.3f}"
        return f"{skew}Of {len(totals)} candidates, {name} won {basis}: {scores}."
    rival = max(total for place, total in enumerate(totals) if place != winner)
    return (
        f"{skew}None of {len(totals) - 1} other candidates clearly beat {name} {basis}: "
        f"at best {rival:.3f} against {totals[winner]:.3f}."
    )


def tune(X: Any, y: Any, X_target: Any, **settings: Any) -> ARGDA:
    """Choose settings on a sample, without target labels, and fit an `ARGDA` with them on all the rows.

    `settings` are `ARGDA`'s; those that differ from its defaults are kept. The result's `choice_` has the
    chosen `settings`, the `reason`, and the scores of all the `candidates`.
    """
    model = ARGDA(**settings)
    plan_job(make_job(model.get_params(deep=False), X, y, X_target))  # refuses a job too large before any trial
    with watching(model.progress) as watch:
        choice = choose(model, X, y, X_target, watch.progress)
    logger.log(logging.WARNING if model.verbose else logging.INFO, "Chose %s. %s", choice.settings, choice.reason)
    model.set_params(**choice.settings).fit(X, y, X_target)
    model.choice_ = choice
    return model
