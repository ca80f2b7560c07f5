"""What a fit decides from the data. Settings never change; this is checkpointed, saved and reported."""

from dataclasses import dataclass

import numpy as np

from argda_scale.basics.domains import Domains
from argda_scale.basics.samples import Draws
from argda_scale.basics.settings import LabelSettings
from argda_scale.guessing.guesses import choose_guess
from argda_scale.preparation.working import WorkingSpace

_LINEAR_ALPHA = 0.8  # where neighbours often differ in class, a long reach only blurs the guess


@dataclass(frozen=True)
class Decisions:
    """Plain values, which JSON can hold."""

    unit_rows: bool
    first_guess: str
    alpha: float
    class_shares: list[float]  # those expected of the target
    balance: float
    strain: float | None = None  # if the shares were checked, which round 0 does


def decide(draws: Draws, settings: LabelSettings, domains: Domains, space: WorkingSpace) -> Decisions:
    guess = choose_guess(settings.base_estimator, draws, domains, space.rows, space.unit)
    # A larger target needs a longer reach.
    reach = _LINEAR_ALPHA if guess == "linear" else np.clip(1 - 20 * domains.n_classes / domains.n_target, 0.8, 0.995)
    expected = domains.source_shares if settings.class_prior is None else np.array(settings.class_prior)
    shares = (expected / expected.sum()).tolist()
    return Decisions(space.unit, guess, float(settings.alpha or reach), shares, float(settings.balance))
