"""The scoreboard when the safeguard's constants are chosen without the family that they are scored on.

python -m bench.left_out DATA [FAMILY ...]

Each task is fitted once with the source's shares and once with estimated ones, and the rules then choose among those.
"""

import argparse
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from argda_scale import ARGDA
from argda_scale.checks.jobs import make_job
from argda_scale.engine.fitting import opened, working_space
from argda_scale.engine.guarding import guard_target, train_baseline
from argda_scale.engine.loop import Rounds
from argda_scale.engine.trial import plain_shares, settle
from argda_scale.labelling.decisions import estimating, reach
from argda_scale.safeguard import confidence, retreat, share_evidence
from argda_scale.safeguard.guard import blend
from argda_scale.safeguard.measuring import target_lengths
from argda_scale.safeguard.share_evidence import ShareEvidence
from bench.scoreboard import Case, cases, cells_of, scored, summary, table

# The allowance for cutting, the least purity for the source's shares, and a full retreat's purity and survival.
LABEL_RULES = list(product((0.03, 0.05, 0.07, 0.09, 0.11), (0.5, 0.6, 0.7), (0.2, 0.3, 0.4), (0.05, 0.15, 0.25, 0.35)))
CONFIDENCE_RULES = list(product((0.05, 0.1, 0.15, 0.2, 0.25), (0.25, 0.55, 0.85, 1.15)))
SHIPPED = (
    share_evidence.ALLOWANCE,
    share_evidence.LEAST_PURITY,
    retreat.NO_TRUST,
    retreat.FAINT,
    confidence.CLASS_POWER,
    confidence.DOUBT,
)


class Fits(NamedTuple):
    case: Case  # with the target's labels as class numbers, and without its rows
    evidence: ShareEvidence
    adapted: dict[bool, np.ndarray]  # sharpened probabilities, by whether the source's shares were assumed
    plain: np.ndarray
    beyond: np.ndarray
    arrangement: tuple[float, float]  # the likeness lost and the survival, with estimated shares
    chance: float
    collapse: tuple[float, float]  # the doubt and the trust, with estimated shares


def fit_both_ways(case: Case) -> Fits:
    """Only the ways that some rule would take."""
    job, adapted, arrangement = make_job(ARGDA().get_params(), *case.task[:3]), {}, (0.0, 1.0)
    settings, domains, collapse = job.method.labelling, job.domains, (0.0, 1.0)
    with opened(job) as (runner, store):
        space, unaligned = working_space(runner, store, job)
        baseline = train_baseline(runner, job, space)
        settled = settle(runner, job, space, baseline)
        evidence, alpha = ShareEvidence(**settled.evidence), reach(settings, settled, domains)
        ways = {
            True: replace(settled, shares_from="source", class_shares=domains.source_shares.tolist(), alpha=alpha),
            False: estimating(settings, domains, settled, plain_shares(job, space, baseline)),
        }
        for assumed in {evidence.suits(*rule[:2]) for rule in LABEL_RULES}:
            rounds = Rounds(runner, store, job.layout, job.method, domains, space)
            last = rounds.run(partial(ways.get, assumed), lambda *_: None).labelling
            guarded = guard_target(runner, store, job, baseline, unaligned, space, last)
            guard, found = guarded.guard, guarded.assessment
            arrangement = arrangement if assumed else (found["likeness_lost"], found["survival"])
            collapse = collapse if assumed else (found["collapse"], guard.trust)
            proba = last.proba.read(0, domains.n_target)[np.argsort(last.order)]
            adapted[assumed] = confidence.powered(proba, guard.sharpening)
        rows = space.rows.read(*domains.target)
        beyond = guard.beyond(rows, target_lengths(runner, space.projection.features, unaligned.inputs))
        truth = case.task._make([None, None, None, np.searchsorted(job.classes, case.task.y_target)])
        return Fits(
            case._replace(task=truth),
            evidence,
            adapted,
            guard.fallback(rows),
            beyond,
            arrangement,
            found["chance"],
            collapse,
        )


def score(fits: Fits, rule: tuple[float, ...]) -> dict:
    allowance, least_purity, no_trust, faint, *calibration = rule
    assumed, classes = fits.evidence.suits(allowance, least_purity), fits.evidence.n_classes
    proba = fits.adapted[assumed]
    agreement = np.mean(proba.argmax(axis=1) == fits.plain.argmax(axis=1))
    doubt, trust = (0, 1) if assumed else fits.collapse
    evidence = retreat.Evidence(
        fits.evidence.purity, fits.chance, agreement, *((0, 1) if assumed else fits.arrangement), collapse=doubt
    )
    if (weight := evidence.weight(no_trust, faint)) < 1:
        proba = blend(proba, fits.plain, weight)
    proba = confidence.powered(proba, confidence.calibrating_power(classes, not assumed, agreement, *calibration))
    proba = confidence.faded(proba, fits.beyond, np.ones(classes, bool), trust)
    return scored(fits.case, proba.max(axis=1), proba.argmax(axis=1) == fits.case.task.y_target)


def left_out(cells: Callable[[tuple], pd.DataFrame], family: str) -> pd.DataFrame:
    """The family's cells, under the rule with the most gain and then the least calibration error on the others."""

    def on_others(column: str, rule: tuple) -> float:
        return cells(rule)[column].drop(family).mean()

    labelling = max(LABEL_RULES, key=lambda rule: on_others("gain", rule + SHIPPED[4:]))
    calibration = min(CONFIDENCE_RULES, key=lambda rule: on_others("error", labelling + rule))
    return cells(labelling + calibration).loc[[family]]


def report(all_fits: list[Fits]) -> None:
    cells = cache(lambda rule: cells_of([score(fits, rule) for fits in all_fits]))
    unseen = pd.concat([left_out(cells, family) for family in cells(SHIPPED).index.unique("family")])
    for title, found in (("As shipped:", cells(SHIPPED)), ("With each family left out:", unseen)):
        print(title, table(found), summary(found), sep="\n\n", end="\n\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("families", nargs="*", help="two or more; all if none is named")
    options = parser.parse_args()
    report([fit_both_ways(case) for case in cases(options.data, options.families)])
