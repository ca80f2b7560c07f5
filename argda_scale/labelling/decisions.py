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
    # "given"; the source's, "assumed" until round 0 checks them; the "source"'s after a trial; or "estimated"
    shares_from: str = "assumed"
    purity: float = 1.0  # how far neighbouring source rows share a label
    evidence: dict[str, float] | None = None  # of the trial
    unaided: list[int] | None = None  # the trial's labels for known rows, whose own it did not see

    @property
    def matched_shares(self) -> np.ndarray | None:
        """The shares by which the MMD terms weigh the source's classes, unless those are the source's own."""
        return np.array(self.class_shares) if self.shares_from in ("given", "estimated") else None


def reach(settings: LabelSettings, guess: str, domains: Domains) -> float:
    """α. A larger target needs a longer reach."""
    usual = _LINEAR_ALPHA if guess == "linear" else np.clip(1 - 20 * domains.n_classes / domains.n_target, 0.8, 0.995)
    return float(settings.alpha or usual)


def decide(draws: Draws, settings: LabelSettings, domains: Domains, space: WorkingSpace) -> Decisions:
    guess = choose_guess(settings.base_estimator, draws, domains, space.rows, space.unit)
    given = isinstance(settings.class_prior, tuple)
    expected = np.array(settings.class_prior) if given else domains.source_shares
    shares, alpha = (expected / expected.sum()).tolist(), reach(settings, guess, domains)
    return Decisions(space.unit, guess, alpha, shares, float(settings.balance), None, "given" if given else "assumed")
