"""What a fit decides from the data. Settings never change; this is checkpointed, saved and reported."""

from dataclasses import dataclass, replace

import numpy as np

from argda_scale.class_scores import slots_for
from argda_scale.domains import Domains
from argda_scale.settings import Method

_SHORT_ALPHA = 0.8  # where neighbours often differ in class, a larger α only blurs the guess
_PURITIES, _LONGEST_ALPHAS = (0.8, 0.92), (0.9, 0.995)  # where classes overlap, a long walk forgets where it began
_UNEVEN_ROWS = 2_000  # with estimated priors α stops growing here, or common classes would flood rare ones


@dataclass(frozen=True)
class Decisions:
    """Plain values, which JSON can hold. The names of the fields are keys in saved models and in run.json."""

    unit_rows: bool
    first_guess: str
    alpha: float
    class_shares: list[float]  # those expected of the target
    balance: float
    strain: float | None = None  # the `cut_cost` of the priors, if round 0 checked them
    # "given"; the source's, "assumed" until round 0 checks them; the "source"'s after a pilot fit; or "estimated"
    shares_from: str = "assumed"
    purity: float = 1.0  # how far neighbouring source rows share a label
    unaided: list[int] | None = None  # the pilot fit's labels for known rows, whose own it did not see
    rehearsed: int | None = None  # the rounds of the warm start

    @property
    def matched_priors(self) -> np.ndarray | None:
        """The priors by which the MMD terms weigh the source's classes, unless those are the source's own."""
        return np.array(self.class_shares) if self.shares_from in ("given", "estimated") else None


def choose_alpha(settings: Method, decisions: Decisions, domains: Domains, estimated: bool = False) -> float:
    """A larger target needs a larger α, but only pure neighbourhoods can bear one."""
    rows = min(domains.n_target, _UNEVEN_ROWS) if estimated else domains.n_target
    purity = 0 if slots_for(domains.n_classes) else decisions.purity  # sweeps on top-k scores grow as 1 / (1 - α)
    longest = 1 - np.exp(np.interp(purity, _PURITIES, np.log(1 - np.array(_LONGEST_ALPHAS))))
    usual = np.clip(1 - 20 * domains.n_classes / rows, _SHORT_ALPHA, longest)
    return float(settings.alpha or (_SHORT_ALPHA if decisions.first_guess == "linear" else usual))


def sharpening(settings: Method, decisions: Decisions) -> float:
    """An inverse temperature. A larger α flattens the scores, and this makes them as sharp as with the smallest."""
    return max(1.0, (1 - _SHORT_ALPHA) / (1 - decisions.alpha)) ** 0.4 if settings.propagate else 1.0


def estimating(settings: Method, domains: Domains, decisions: Decisions, priors: np.ndarray) -> Decisions:
    """The decisions of a fit that has these priors for now, and goes on estimating them."""
    alpha = choose_alpha(settings, decisions, domains, estimated=True)
    return replace(
        decisions, shares_from="estimated", class_shares=priors.tolist(), balance=float(settings.balance), alpha=alpha
    )


def decide(settings: Method, domains: Domains, unit: bool, guess: str, purity: float) -> Decisions:
    given = isinstance(settings.class_prior, tuple)
    expected = np.array(settings.class_prior) if given else domains.source_priors
    priors, origin = (expected / expected.sum()).tolist(), "given" if given else "assumed"
    decisions = Decisions(unit, guess, 0, priors, float(settings.balance), None, origin, purity)
    return replace(decisions, alpha=choose_alpha(settings, decisions, domains))
