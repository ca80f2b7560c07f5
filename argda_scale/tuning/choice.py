"""Decide among the candidates, and say why."""

import logging
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from argda_scale.blocks.executors import task_settings
from argda_scale.blocks.workspace import Progress
from argda_scale.errors import InputError
from argda_scale.estimator import ARGDA
from argda_scale.tuning.candidates import Candidate, candidates
from argda_scale.tuning.scores import Scores, judge
from argda_scale.tuning.trials import Sample

logger = logging.getLogger(__name__)

# The scores are rough, so a rival must beat the given settings by a margin. It is widest where balancing was
# found not to suit the target, since reverse validation rewards a labelling for using every class.
_MARGIN, _NOISY_MARGIN, _SKEWED_MARGIN = 0.05, 0.02, 0.1
_UNADAPTED_HANDICAP = 0.05  # reverse validation only undoes what an unadapted classifier did


@dataclass(frozen=True)
class Choice:
    settings: dict[str, Any]  # the changes to the model, for `set_params`
    reason: str
    candidates: list[dict[str, Any]]  # the name, settings and scores of each, the given settings first


@dataclass(frozen=True)
class Contest:
    """Every candidate's result on the sample, the given settings first."""

    candidates: list[Candidate]
    labellings: list[np.ndarray]
    scores: list[Scores]
    noisy: bool  # whether the source favours a linear classifier
    skewed: bool  # whether balancing was switched off

    @property
    def margin(self) -> float:
        return _SKEWED_MARGIN if self.skewed else _NOISY_MARGIN if self.noisy else _MARGIN

    @property
    def totals(self) -> list[float]:
        pairs = zip(self.candidates, self.scores, strict=True)
        return [scores.overall(self.noisy) - _UNADAPTED_HANDICAP * (not each.adapts) for each, scores in pairs]

    @property
    def winner(self) -> int:
        best = int(np.argmax(self.totals))
        return best if self.totals[best] > self.totals[0] + self.margin else 0


def hold_contest(model: ARGDA, sample: Sample, progress: Progress | None = None) -> Contest:
    """Fit each candidate, and score it in the working space of every standardisation, so that none is at home."""
    report = progress or (lambda *_: None)
    report("tune", None, 0, 1)
    first = sample.fit({})
    noisy, balanced = first.last_round["base"] == "linear", first.last_round["balance"] > 0
    field = [Candidate("the given settings", {}), *candidates(model, noisy, balanced, sample.source_labels)]
    labellings, spaces = [first.labels], {model.standardize or None: first.working}
    for done, candidate in enumerate(field[1:], 1):
        report("tune", None, done, len(field))
        trial = sample.fit(candidate.settings)
        labellings.append(trial.labels)
        spaces.setdefault(candidate.settings.get("standardize", model.standardize or None), trial.working)
        del trial
    with task_settings():
        views = [judge(source, sample.source_labels, target, labellings) for source, target in spaces.values()]
    scores = [Scores(*row) for row in np.mean(views, axis=0).tolist()]
    return Contest(field, labellings, scores, noisy, skewed=model.balance > 0 and not balanced)


def choose(model: ARGDA, X: Any, y: Any, X_target: Any, progress: Progress | None = None) -> Choice:
    """The changes to `model`'s settings that score best on a sample. `model` is left as it is."""
    job = model._job(X, y, X_target, None, 0, 0)
    if not len(job.target):
        raise InputError("There are no target rows to choose settings for; give X_target.")
    contest = hold_contest(model, Sample(model, job), progress)
    records = [
        {"name": each.name, "settings": each.settings, "score": total, **asdict(scores)}
        for each, scores, total in zip(contest.candidates, contest.scores, contest.totals, strict=True)
    ]
    return Choice(contest.candidates[contest.winner].settings, _reason(contest), records)


def _reason(contest: Contest) -> str:
    totals, count = contest.totals, len(contest.candidates)
    measure = "reverse validation" if contest.noisy else "reverse validation and agreement among neighbours"
    basis = f"by {measure} on {len(contest.labellings[0]):,} target rows"
    if winner := contest.winner:
        name = contest.candidates[winner].name
        return f"Of {count} candidates, {name} scored best {basis}: {totals[winner]:.3f} against {totals[0]:.3f}."
    if count == 1:
        return "The given settings leave nothing to choose."
    return (
        f"The given settings scored {totals[0]:.3f} {basis}. The best of {count - 1} others scored "
        f"{max(totals[1:]):.3f}, and a change needs a lead of {contest.margin}."
    )


def tune(X: Any, y: Any, X_target: Any, **settings: Any) -> ARGDA:
    """Choose settings on a sample, without target labels, and fit an `ARGDA` with them on all the rows.

    `settings` are `ARGDA`'s; those that differ from its defaults are kept. The result's `choice_` has the
    chosen `settings`, the `reason`, and the scores of all the `candidates`.
    """
    model = ARGDA(**settings)
    model._plan(X, y, X_target)  # a job that cannot fit is refused before any trial
    choice = choose(model, X, y, X_target)
    logger.log(logging.WARNING if model.verbose else logging.INFO, "Chose %s. %s", choice.settings, choice.reason)
    model.set_params(**choice.settings).fit(X, y, X_target)
    model.choice_ = choice
    return model
