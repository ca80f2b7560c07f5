"""The combiner: linear models that turn diagnostics into the panel's choices. `bench/combiner` fits them.

| model | gives |
|---|---|
| priors | the log odds that the source's class priors suit the target better than estimated ones |
| weight | those of ARG-DA's weight against the plain members |
| label shift | those of how far the plain members are corrected to the priors that ARG-DA has estimated |
| challenger | those of the user's own model's weight against the plain members |
| slope, intercept | the calibration of confidence |
"""

import json
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from argda_scale.class_scores import best_class, class_sums
from argda_scale.method.labelling.decisions import Decisions
from argda_scale.panel.calibration import Calibration
from argda_scale.panel.classifiers import Ensemble
from argda_scale.panel.diagnostics import Diagnostics, Pilot, of_change, of_task
from argda_scale.panel.pooling import Panel, joined, tempered, under_priors

MOST_CORRECTION = 2  # past Bayes' rule, since soft probabilities understate a label shift
_FLOOR = 0.04  # keeps a ratio steady near 0
_FAR_AHEAD = 0.8
COEFFICIENTS = Path(__file__).with_name("coefficients.json")


@cache
def coefficients() -> dict[str, Any]:
    """Each model's `intercept`, and in its `terms` each diagnostic's coefficient and fitted range."""
    return json.loads(COEFFICIENTS.read_text(encoding="utf-8"))


def score(model: str, diagnostics: Diagnostics) -> float:
    """A diagnostic counts as the nearer end of its range, so that data of a new kind cannot run away with the sum."""
    fitted = coefficients()[model]
    terms = (slope * np.clip(diagnostics[name], low, high) for name, (slope, low, high) in fitted["terms"].items())
    return float(fitted["intercept"] + sum(terms))


def weight(model: str, diagnostics: Diagnostics) -> float:
    """In twentieths, so that a member with next to no say has none."""
    return round(20 / (1 + np.exp(-score(model, diagnostics)))) / 20


def adapted_weight(weight: float) -> float:
    """Where ARG-DA is far ahead, a little weight on the others only flips its close calls for the worse."""
    return 1.0 if weight >= _FAR_AHEAD else weight


def credence(diagnostics: Diagnostics) -> float:
    """A factor on the log odds of confidence. A collapsed fit is certain of every row, which says nothing."""
    return max(1 - diagnostics["collapse"], _FLOOR)


class Votes(NamedTuple):
    """The members' probabilities for the pilot's target rows, and what else the combiner needs of the fit."""

    adapted: np.ndarray
    sharpening: float
    decisions: Decisions
    alone: np.ndarray  # of the plain members, trained on the source alone
    informed: np.ndarray  # and on the known rows too
    user: np.ndarray | None
    ratios: np.ndarray  # of the priors that the user gave to the source's, and otherwise 1
    n_known: int

    def unaided(self, pilot: Pilot, labels: np.ndarray) -> np.ndarray:
        """`labels`, but for the known rows those that the pilot fit gave without seeing them."""
        labels = labels.copy()
        labels[pilot.known] = self.decisions.unaided or []
        return labels

    def corrected(self, pilot: Pilot, strength: float) -> np.ndarray:
        """`ratios`, or those of the priors that ARG-DA has estimated, to a power that grows with `strength`."""
        if self.decisions.shares_from != "estimated":
            return self.ratios
        found = class_sums(tempered(self.adapted, self.sharpening), classes := len(self.ratios)) / len(self.adapted)
        ratios = (found + _FLOOR / classes) / (pilot.source_priors + _FLOOR / classes)
        return (ratios ** (MOST_CORRECTION * strength)).astype(np.float32)


def fit_diagnostics(pilot: Pilot, votes: Votes) -> Diagnostics:
    """Of the task, and of ARG-DA's labels against the plain members'."""
    plain, labels = under_priors(votes.informed, votes.ratios), best_class(votes.adapted)
    return {
        **of_task(pilot, plain, votes.decisions.purity, votes.n_known),
        **of_change(pilot, best_class(plain), labels),
        "known lead": pilot.lead(votes.unaided(pilot, labels), best_class(votes.alone)),
        "fixed priors": float(votes.decisions.shares_from != "estimated"),
        "collapse": pilot.collapse(labels),
    }


def challenger_diagnostics(pilot: Pilot, ours: np.ndarray, theirs: np.ndarray) -> Diagnostics:
    """Of the labels `theirs` against `ours`, neither of which has seen the known rows."""
    found, chance = of_change(pilot, ours, theirs), float(pilot.priors(ours) @ pilot.priors(theirs))
    kappa = (found["agreement"] - chance + _FLOOR) / (1 - chance + _FLOOR)
    return found | {"log kappa": float(np.log(max(kappa, _FLOOR))), "known lead": pilot.lead(theirs, ours)}


def combine(pilot: Pilot, votes: Votes, plain: Ensemble) -> tuple[Panel, Diagnostics]:
    """The user's model joins the plain members first, and ARG-DA is then weighed against them all."""
    share = 0.0
    if (user := votes.user) is not None:
        share = weight("challenger", challenger_diagnostics(pilot, best_class(votes.alone), best_class(user)))
        votes = votes._replace(alone=joined(votes.alone, user, share), informed=joined(votes.informed, user, share))
    found, ruled_out = fit_diagnostics(pilot, votes), np.flatnonzero(votes.ratios == 0).tolist()
    slope, intercept = float(np.exp(score("slope", found))) * credence(found), score("intercept", found)
    say = adapted_weight(weight("weight", found))
    ratios = votes.corrected(pilot, weight("label shift", found) * (say > 0))  # with no weight, its priors have none
    calibration = Calibration(len(votes.ratios), ruled_out, slope, intercept)
    return Panel(plain, ratios, votes.sharpening, say, share, calibration), found
