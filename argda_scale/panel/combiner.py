"""The combiner: linear models that turn diagnostics into the panel's choices. `bench/combiner.py` fits them.

| model | gives |
|---|---|
| priors | the log odds that the source's class priors suit the target better than estimated ones |
| weight | those of ARG-DA's weight against the plain members |
| challenger | those of another labelling's weight against the panel's: the user's own model, or a candidate of `tune` |
| slope, intercept | the calibration of confidence |
"""

import json
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from argda_scale.basics.slates import best_class, values_in
from argda_scale.labelling.decisions import Decisions
from argda_scale.panel.calibration import Calibration
from argda_scale.panel.classifiers import Ensemble
from argda_scale.panel.diagnostics import Diagnostics, Pilot, of_change, of_fit
from argda_scale.panel.pooling import Panel, under_priors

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


class Votes(NamedTuple):
    """The members' probabilities for the pilot's target rows, and what else the combiner needs of the fit."""

    adapted: np.ndarray
    sharpening: float
    decisions: Decisions
    alone: np.ndarray  # of the plain members, trained on the source alone
    informed: np.ndarray  # and on the known rows too
    user: np.ndarray | None
    ratios: np.ndarray  # as in `Panel`
    n_known: int

    def unaided(self, pilot: Pilot, labels: np.ndarray) -> np.ndarray:
        """`labels`, but for the known rows those that the pilot fit gave without seeing them."""
        labels = labels.copy()
        labels[pilot.known] = self.decisions.unaided or []
        return labels


def weight_diagnostics(pilot: Pilot, votes: Votes) -> Diagnostics:
    plain, labels = under_priors(votes.informed, votes.ratios), best_class(votes.adapted)
    return {
        **of_fit(pilot, plain, labels, votes.decisions.purity, votes.n_known),
        **of_change(pilot, best_class(plain), labels),
        "known lead": pilot.lead(votes.unaided(pilot, labels), best_class(votes.alone)),
        "fixed priors": float(votes.decisions.shares_from != "estimated"),
    }


def challenger_diagnostics(pilot: Pilot, votes: Votes, ours: np.ndarray, theirs: np.ndarray) -> Diagnostics:
    """Of the labels `theirs` against the panel's."""
    plain = under_priors(votes.informed, votes.ratios)
    return {
        **of_change(pilot, ours, theirs),
        "information rise": pilot.belief(theirs, plain)[0] - pilot.belief(ours, plain)[0],
        "known lead": pilot.lead(theirs, votes.unaided(pilot, ours)),
    }


def calibration_diagnostics(pilot: Pilot, votes: Votes, pooled: np.ndarray) -> Diagnostics:
    adapted, plain = best_class(votes.adapted), under_priors(votes.informed, votes.ratios)
    return of_fit(pilot, plain, best_class(pooled), votes.decisions.purity, votes.n_known) | {
        "confidence": float(values_in(pooled).max(axis=1).mean()),
        "adapted agreement": float(np.mean(adapted == best_class(plain))),
        "collapse": pilot.collapse(adapted),
        "fixed priors": float(votes.decisions.shares_from != "estimated"),
    }


def combine(pilot: Pilot, votes: Votes, plain: Ensemble) -> Panel:
    calibration = Calibration(len(votes.ratios), np.flatnonzero(votes.ratios == 0).tolist())
    say = weight("weight", weight_diagnostics(pilot, votes))
    panel = Panel(plain, votes.ratios, votes.sharpening, say, 0.0, calibration)
    if votes.user is not None:
        ours, theirs = best_class(panel.pooled(votes.adapted, votes.informed)), best_class(votes.user)
        panel = replace(panel, user_weight=weight("challenger", challenger_diagnostics(pilot, votes, ours, theirs)))
    found = calibration_diagnostics(pilot, votes, panel.pooled(votes.adapted, votes.informed, votes.user))
    slope, intercept = float(np.exp(score("slope", found))), score("intercept", found)
    return replace(panel, calibration=replace(calibration, slope=slope, intercept=intercept))
