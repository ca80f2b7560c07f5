"""95% intervals for the shares that an audit estimates."""

from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import betaincinv, gammaincinv, ndtri

RISK = 0.05
_FEW_EVENTS = 4


class Estimate(NamedTuple):
    """A share of rows or a difference of two, and its 95% interval."""

    estimate: float
    low: float
    high: float


def risk_of_a_look(size: int, expected: Any) -> Any:
    """The level of a one-sided test on an audit of `size` rows, in which `expected` events would occur by chance.

    The test may be repeated after every row, and still errs in under 5% of audits (alpha spending). Most of that risk
    is spent at each full hundred rows, where audits usually end.
    """
    at_hundreds = 0.5 * (100 / size) ** 1.25 * (size % 100 == 0)
    return RISK * np.maximum(at_hundreds, 0.4 / np.maximum(expected, 1) ** 0.75)


def wilson(share: float, inverse_size: float) -> tuple[float, float]:
    """The score interval of a share whose variance is p (1 - p) × `inverse_size`, with exact ends for rare events.

    After one error in 100 rows, the plain score interval rules out an error rate under 0.18%, though that rate gives an
    error in 16% of samples. So for a few events the outer end is Poisson's, as Brown, Cai and DasGupta (2001) advise.
    """
    pull = ndtri(RISK / 2) ** 2 * max(inverse_size, 0.0)

    def lower_end(rate: float) -> float:
        low = (rate + pull / 2 - np.sqrt(pull * rate * (1 - rate) + pull**2 / 4)) / (1 + pull)
        if 0 < rate < _FEW_EVENTS * inverse_size:
            low = min(low, gammaincinv(rate / inverse_size, RISK / 2) * inverse_size)
        return float(np.clip(low, 0, rate))

    return lower_end(share), max(share, 1 - lower_end(1 - share))


def tango_low(wins: float, losses: float, n: float, unseen: float, risk: float) -> float:
    """The lower end of Tango's score interval for a paired difference, with a correction for continuity.

    `unseen` is the share of the population outside the `n` rows.
    """
    z = -ndtri(risk / 2)

    def excess(gain: float) -> float:
        linear = (2 * n - wins + losses) * gain - wins - losses
        lost = (np.sqrt(max(0, linear**2 + 8 * n * losses * gain * (1 - gain))) - linear) / (4 * n)
        variance = n * max(0, 2 * lost + gain * (1 - gain))
        return wins - losses - n * gain - np.sqrt(unseen) * (0.5 + z * np.sqrt(variance))

    estimate = (wins - losses) / n
    if excess(-1) <= 0:
        return -1.0
    return float(brentq(excess, -1, estimate)) if unseen > 0 else estimate


def weighted_share_low(hits: np.ndarray, misses: np.ndarray) -> np.ndarray:
    """The lower end for hits / (hits + misses). Each is a pair of arrays: weighted counts, and their variances.

    Each count is taken as a gamma variable, as by Fay and Feuer. With equal weights and one more miss than was seen,
    this is Clopper and Pearson's bound.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        hit_scale, miss_scale = (np.maximum(variance / count, 1e-9) for count, variance in (hits, misses))
        quantile = betaincinv(hits[0] / hit_scale, misses[0] / miss_scale, RISK / 2)
        low = quantile * hit_scale / (quantile * hit_scale + (1 - quantile) * miss_scale)
        low = np.where(hits[1] + misses[1] > 0, low, hits[0] / (hits[0] + misses[0]))
    return np.where(hits[0] > 0, np.where(misses[0] > 0, low, 1), 0)
