"""The panel's part of the core fit: its members before ARG-DA's rounds, and its weights after them."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from argda_scale.class_scores import best_class
from argda_scale.execution.executors import Runner
from argda_scale.execution.samples import Draws
from argda_scale.io.readers import cut
from argda_scale.job import Job
from argda_scale.method.labelling.decisions import sharpening
from argda_scale.method.labelling.labeller import Labelling
from argda_scale.panel import members
from argda_scale.panel.classifiers import Ensemble
from argda_scale.panel.combiner import Votes
from argda_scale.panel.known_rows import check_known_rows
from argda_scale.panel.outlier_fit import usual_lengths
from argda_scale.panel.pilot import PilotSample, draw_pilot
from argda_scale.preprocessing.baseline import check_agreement
from argda_scale.preprocessing.duplicates import Thinned
from argda_scale.preprocessing.inputs import Inputs, Survey
from argda_scale.preprocessing.pca_space import PcaSpace
from argda_scale.preprocessing.survey import Core

_CLASSIFIED_ROWS = 512  # of a sample, in one task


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
    user: np.ndarray | None  # of the user's own model, if it has a vote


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
        if job.baseline and core.user is not None:
            scores = core.user.take(target[places])
            check_agreement(job.baseline.proba, best_class(scores), best_class(alone), job.classes)
            user = scores if job.baseline.votes else None
    return PreparedMembers(trained, sample, places, alone, informed, user)


def votes_of(job: Job, prepared: PreparedMembers, last: Labelling) -> Votes:
    """What every member says of the pilot sample. `job` and `last` are the rounds'."""
    domains, decisions = job.domains, last.decisions
    ratios = np.array(decisions.class_shares) / domains.source_priors
    return Votes(
        adapted=last.proba(domains, prepared.sample.targets),
        sharpening=sharpening(job.method.labelling, decisions),
        decisions=decisions,
        alone=prepared.alone,
        informed=prepared.informed,
        user=prepared.user,
        ratios=(ratios if decisions.shares_from == "given" else np.ones_like(ratios)).astype(np.float32),
        n_known=len(domains.known),
    )
