"""The panel's part of the core fit: its members before ARG-DA's rounds, and its weights after them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import bdtr, bdtrc

from argda_scale.class_scores import best_class, values_in
from argda_scale.errors import InputError
from argda_scale.execution.executors import Runner
from argda_scale.execution.samples import CHECKED_ROWS, Draws
from argda_scale.io.readers import cut
from argda_scale.job import Job
from argda_scale.messages import counted, doubt
from argda_scale.method.decisions import sharpening
from argda_scale.method.labeller import Labelling
from argda_scale.panel import members
from argda_scale.panel.classifiers import Ensemble
from argda_scale.panel.combiner import Votes
from argda_scale.panel.outlier_fit import usual_lengths
from argda_scale.panel.pilot import PilotSample, draw_pilot
from argda_scale.preprocessing.baseline import check_agreement
from argda_scale.preprocessing.duplicates import Thinned
from argda_scale.preprocessing.pca_space import PcaSpace
from argda_scale.preprocessing.survey import Core, Inputs, Survey

_CLASSIFIED_ROWS = 512  # of a sample, in one task
_CAUSES = {-1: "as if they count from 1", -2: "as if they are a spreadsheet's line numbers", 1: "as if one was lost"}
_DOUBT_LEVEL, _REFUSAL_LEVEL = 0.01, 0.002


@dataclass(frozen=True)
class Unadapted:
    """The data as it is before any alignment, which the plain members and the outlier score read."""

    space: PcaSpace  # with no domain's offset taken off
    inputs: Inputs
    usual_lengths: np.ndarray

    @classmethod
    def of(cls, space: PcaSpace, inputs: Inputs, seen: Survey) -> "Unadapted":
        return cls(space, inputs, usual_lengths(space.projection.features, inputs, seen))

    def classified(self, runner: Runner, plain: Ensemble, places: np.ndarray) -> np.ndarray:
        """The probabilities of these ascending target rows."""

        def classify(rows: np.ndarray) -> np.ndarray:
            standardized = self.inputs.take(self.space.projection.features.standardized, rows)
            return plain(self.space.rows.take(rows), standardized)

        rows, step = self.inputs.domains.target_rows(places), min(self.inputs.layout.step, _CLASSIFIED_ROWS)
        return np.concatenate(runner.together(*(partial(classify, rows[a:b]) for a, b in cut(0, len(rows), step))))


class PreparedMembers(NamedTuple):
    """The members other than ARG-DA, and their probabilities for the pilot sample's target rows."""

    trained: members.Trained
    sample: PilotSample
    places: np.ndarray  # of those rows in the core's target
    alone: np.ndarray
    informed: np.ndarray
    user: np.ndarray | None  # of the user's own model


def prepare_members(runner: Runner, core: Core, unadapted: Unadapted, thinned: Thinned) -> PreparedMembers:
    job, domains = core.job, core.job.domains
    with runner.stage(members.STAGE):
        trained = members.train_members(runner, Draws(job.method.random_state), unadapted.inputs, unadapted.space)
        classify = partial(unadapted.classified, runner, trained.alone)
        known, target = core.rows[1][domains.known], core.rows[1]
        check_known_rows(
            known, domains.known_labels, target[-1] + 1, lambda rows: classify(np.searchsorted(target, rows))
        )
        sample = draw_pilot(thinned.job, thinned.space)
        alone = informed = classify(places := thinned.places(sample.targets))
        if len(domains.known):
            informed = unadapted.classified(runner, trained.informed, places)
        user = None
        if job.baseline is not None and core.user is not None:
            user = core.user.take(target[places])
            check_agreement(job.baseline, best_class(user), best_class(alone), job.classes)
    return PreparedMembers(trained, sample, places, alone, informed, user)


def votes_of(job: Job, prepared: PreparedMembers, last: Labelling) -> Votes:
    """What every member says of the pilot sample. `job` and `last` are the rounds'."""
    domains, decisions = job.domains, last.decisions
    ratios = np.array(decisions.class_shares) / domains.source_priors
    return Votes(
        adapted=last.proba(domains, prepared.sample.targets),
        sharpening=sharpening(job.method, decisions),
        decisions=decisions,
        alone=prepared.alone,
        informed=prepared.informed,
        user=prepared.user,
        ratios=(ratios if decisions.shares_from == "given" else np.ones_like(ratios)).astype(np.float32),
    )


def check_known_rows(
    rows: np.ndarray, labels: np.ndarray, n_target: int, classify: Callable[[np.ndarray], np.ndarray]
) -> None:
    """Refuse `labels` that fit other rows than their own `rows`, and doubt those that fit none.

    `labels` are class numbers. `classify` gives the probabilities of ascending target rows, from the source alone.
    """
    if not len(rows):
        return
    step = -(-len(rows) // CHECKED_ROWS)
    rows, labels = rows[::step], labels[::step]
    moved = {offset: np.clip(rows + offset, 0, n_target - 1) for offset in (0, *_CAUSES, 2)}
    asked = np.unique(list(moved.values()))
    proba = classify(asked)
    said = {offset: best_class(proba)[np.searchsorted(asked, at)] for offset, at in moved.items()}
    hits = {offset: each == labels for offset, each in said.items()}

    def by_chance(offset: int) -> float:
        """The probability of so many hits, were the labels shuffled."""
        return _at_least(hits[offset].sum(), len(rows), _chance(labels, said[offset]))

    if by_chance(0) < _DOUBT_LEVEL:
        return
    best = max(_CAUSES, key=lambda offset: hits[offset].sum())
    # In a target that is sorted by class, the neighbours on both sides fit better than a hard row does itself.
    wins, losses = np.sum(hits[best] > hits[-best]), np.sum(hits[best] < hits[-best])
    agreeing = f"{hits[0].sum()} of {counted(len(rows), 'known label')} agree with a plain classifier"
    if max(by_chance(best), _at_least(wins, wins + losses, 0.5)) < _REFUSAL_LEVEL:
        raise InputError(
            f"Only {agreeing}, but {hits[best].sum()} do with {best:+} on each row number, {_CAUSES[best]}; "
            "count the target's rows from 0."
        )
    # Suggested rows are hard ones, on which an unsure classifier may well do no better than chance.
    confidence = values_in(proba).max(axis=1)[np.searchsorted(asked, rows)].mean()
    if bdtr(hits[0].sum(), len(rows), min(1, (confidence + _chance(labels, said[0])) / 2)) < _DOUBT_LEVEL:
        doubt(
            f"Only {agreeing}, no more than by chance; check that their rows are those of this target, and that "
            "it has not been sorted since."
        )


def _chance(labels: np.ndarray, said: np.ndarray) -> float:
    return float(np.mean(labels[:, None] == said))


def _at_least(hits: int, trials: int, rate: float) -> float:
    return float(bdtrc(hits - 1, trials, rate)) if hits else 1.0
