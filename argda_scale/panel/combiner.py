"""The combiner: linear models that turn diagnostics into the panel's choices. `bench/combiner` fits them.

| model | gives the log odds of |
|---|---|
| priors | the source's class priors suiting the target better than estimated ones |
| weight | ARG-DA's weight against the plain members |
| correction | the power of the correction for the label shift that known rows show, as a share of `MOST_CORRECTION` |
| challenger | the weight of the user's own model against the plain members |
| exponent | how far the calibration sharpens the probabilities, on a log scale from 1 to `MOST_EXPONENT` |
| kept | the share of the probabilities that the calibration does not give to the priors |
"""

import json
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from argda_scale.class_scores import best_class, class_sums, values_in
from argda_scale.method.decisions import Decisions
from argda_scale.panel.classifiers import Ensemble
from argda_scale.panel.diagnostics import Diagnostics, Pilot, of_change, of_task
from argda_scale.panel.pooling import Panel, joined, under_priors

MOST_EXPONENT, MOST_CORRECTION = 4, 2
_FLOOR = 0.04  # keeps a ratio steady near 0
_FAR_AHEAD = 0.8
_CHANCE = -2  # the log of a Cohen's kappa that chance can give
_PRIOR_COUNT = 5  # added to each class's known rows, both found and expected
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


def share(model: str, diagnostics: Diagnostics) -> float:
    return float(1 / (1 + np.exp(-score(model, diagnostics))))


def rounded(weight: float) -> float:
    """In twentieths, so that a member with next to no weight has none."""
    return round(20 * weight) / 20


def adapted_weight(weight: float) -> float:
    """Where ARG-DA is far ahead, a little weight on the others only flips its close calls for the worse."""
    return 1.0 if rounded(weight) >= _FAR_AHEAD else rounded(weight)


def calibrated(panel: Panel, exponent: float, kept: float, diagnostics: Diagnostics) -> Panel:
    """From the shares that those two models give. A collapsed fit is certain of every row, which says nothing."""
    return replace(panel, exponent=MOST_EXPONENT**exponent, kept=kept * max(1 - diagnostics["collapse"], _FLOOR))


class Votes(NamedTuple):
    """The members' probabilities for the pilot's target rows, and what else the combiner needs of the fit."""

    adapted: np.ndarray
    sharpening: float
    decisions: Decisions
    alone: np.ndarray  # of the plain members, trained on the source alone
    informed: np.ndarray  # and on the known rows too
    user: np.ndarray | None
    ratios: np.ndarray  # of the priors that the user gave to the source's, and otherwise 1

    def unaided(self, pilot: Pilot, labels: np.ndarray) -> np.ndarray:
        """`labels`, but for the known rows those that the pilot fit gave without seeing them."""
        labels = labels.copy()
        labels[pilot.known] = self.decisions.unaided or []
        return labels

    def corrections(self, pilot: Pilot) -> np.ndarray:
        """Each class's known rows, over those that the source's classifiers expected among the same rows.

        Unlike the known rows' own class shares, that does not need them to be a random sample.
        """
        found = np.bincount(pilot.known_labels, minlength=len(self.ratios))
        expected = class_sums(under_priors(self.alone[pilot.known], self.ratios), len(found))
        return ((found + _PRIOR_COUNT) / (expected + _PRIOR_COUNT)).astype(np.float32)

    def panel(self, pilot: Pilot, plain: Ensemble, weight: float, correction: float, user_weight: float = 0) -> Panel:
        """Before calibration. The members learn part of the label shift themselves, so `correction` scales the rest."""
        factors = self.corrections(pilot) ** np.float32(MOST_CORRECTION * correction * pilot.known_fade)
        priors = pilot.source_priors.astype(np.float32), self.ratios, factors
        return Panel(plain, *priors, self.sharpening, weight, user_weight)


def fit_diagnostics(pilot: Pilot, votes: Votes) -> Diagnostics:
    """Of the task, and of ARG-DA's labels against the plain members'."""
    plain, labels = under_priors(votes.informed, votes.ratios), best_class(votes.adapted)
    return {
        **of_task(pilot, plain, votes.decisions.purity),
        **of_change(pilot, best_class(plain), labels),
        "known lead": pilot.known_fade * pilot.lead(votes.unaided(pilot, labels), best_class(votes.alone)),
        "collapse": pilot.collapse(labels),
    }


def challenger_diagnostics(pilot: Pilot, ours: np.ndarray, theirs: np.ndarray) -> Diagnostics:
    """Of the labels `theirs` against `ours`, neither of which has seen the known rows."""
    found = of_change(pilot, ours, theirs)
    return found | {"log kappa": float(np.log(max(found["kappa"], _FLOOR))), "known lead": pilot.lead(theirs, ours)}


def pooled_diagnostics(panel: Panel, votes: Votes) -> Diagnostics:
    """Of the pooled probabilities, for their calibration."""
    return {"confidence": float(values_in(panel.pooled(votes.adapted, votes.informed)).max(axis=1).mean())}


def combine(pilot: Pilot, votes: Votes, plain: Ensemble) -> tuple[Panel, Diagnostics]:
    """The user's model joins the plain members first, and ARG-DA is then weighed against them all."""
    theirs = 0.0
    if (user := votes.user) is not None:
        found = challenger_diagnostics(pilot, best_class(votes.alone), best_class(user))
        # A model that agrees with the plain members only by chance has no vote, unless known rows speak for it.
        theirs = rounded(share("challenger", found)) * (found["log kappa"] > _CHANCE or found["known lead"] > 0)
        votes = votes._replace(alone=joined(votes.alone, user, theirs), informed=joined(votes.informed, user, theirs))
    found = fit_diagnostics(pilot, votes)
    panel = votes.panel(pilot, plain, adapted_weight(share("weight", found)), share("correction", found), theirs)
    found |= pooled_diagnostics(panel, votes)
    return calibrated(panel, share("exponent", found), share("kept", found), found), found
