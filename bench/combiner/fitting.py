"""The combiner's models, each fitted to the accuracy or the calibration that it leads to."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.polynomial import polynomial
from scipy import optimize
from scipy.special import expit, logit

from argda_scale.panel import combiner, diagnostics, members
from argda_scale.panel.pooling import Panel
from bench.combiner.runs import Run

# The diagnostics that each model reads.
TERMS = {
    "priors": ["agreement", "information", "likelihood", "cut rise", "spread", "label shift", "collapse", "known lead"],
    "weight": ["purity", "cut rise", "entropy rise", "agreement", "fixed priors", "known rows", "known lead"],
    "challenger": ["cut rise", "cosine rise", "entropy rise", "information rise", "known lead"],
    "slope": ["log classes", "plain confidence"],
    "intercept": [
        "log classes",
        "plain confidence",
        "confidence",
        "adapted agreement",
        "cosine",
        "cut",
        "collapse",
        "known rows",
    ],
}
WEIGHTS = np.linspace(0, 1, 21)
_RIDGE, _CAUTION = 0.01, 2  # a point that a run loses to the rival counts this many more
_BINS, _SAMPLED = 5, 8  # of confidence, and the rows that stand for each


@dataclass(frozen=True)
class Outcome:
    """A run's diagnostics, and its gain over the rival in points for each of `WEIGHTS`, under both kinds of priors."""

    run: Run
    priors: dict
    weight: list[dict]
    gains: np.ndarray

    @classmethod
    def of(cls, run: Run) -> "Outcome":
        rival = accuracy(run, run.voters.mean(axis=0))
        gains = [[accuracy(run, pooled(votes, weight)) - rival for weight in WEIGHTS] for votes in run.votes]
        priors = diagnostics.of_priors(run.pilot, run.votes[0].informed, *run.first)
        return cls(run, priors, [combiner.weight_diagnostics(run.pilot, votes) for votes in run.votes], np.array(gains))


def scored_rows(run: Run) -> np.ndarray:
    return np.setdiff1d(np.arange(len(run.truth)), run.pilot.known)


def accuracy(run: Run, proba: np.ndarray) -> float:
    return 100 * float(np.mean((proba.argmax(axis=1) == run.truth)[scored_rows(run)]))


def pooled(votes: combiner.Votes, weight: float) -> np.ndarray:
    return Panel(None, votes.ratios, votes.sharpening, weight, 0, None).pooled(votes.adapted, votes.informed)


class Design:
    """Diagnostics, clipped to their usual range and standardised, after a column of ones."""

    def __init__(self, model: str, found: list[dict]) -> None:
        table = pd.DataFrame(found)[TERMS[model]]
        self.low, self.high = table.quantile(0.005), table.quantile(0.995)
        table = table.clip(self.low, self.high, axis=1)
        self.mean, self.deviation = table.mean(), table.std().replace(0, 1)
        self.matrix = np.column_stack([np.ones(len(table)), (table - self.mean) / self.deviation])

    def stored(self, fitted: np.ndarray) -> dict:
        """As panel/coefficients.json has a model."""
        slopes = fitted[1:] / self.deviation
        terms = {name: np.round([slopes[name], self.low[name], self.high[name]], 3).tolist() for name in slopes.index}
        return {"intercept": round(float(fitted[0] - slopes @ self.mean), 3), "terms": terms}


def _minimum(loss: Callable, start: np.ndarray, ridge: float = _RIDGE) -> np.ndarray:
    def penalised(point: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = loss(point)
        return value + ridge * point @ point, gradient + 2 * ridge * point

    return optimize.minimize(penalised, start, jac=True, method="L-BFGS-B").x


class _Costs:
    """Smooth curves through the cost of each row of `gains`, as a function of the weight."""

    def __init__(self, gains: np.ndarray) -> None:
        self._curves = polynomial.polyfit(WEIGHTS, (_CAUTION * np.maximum(-gains - 1, 0) - gains).T, 4)

    def __call__(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """At the weights with these log odds, and the slope there."""
        weights = expit(scores)
        value, slope = (polynomial.polyval(weights, c, False) for c in (self._curves, polynomial.polyder(self._curves)))
        return value, slope * weights * (1 - weights)


def nearest_weight(scores: np.ndarray) -> np.ndarray:
    """As places in `WEIGHTS`."""
    return np.rint(expit(scores) * (len(WEIGHTS) - 1)).astype(int)


class Choices:
    """The models `priors` and `weight`, which are fitted together."""

    def __init__(self, outcomes: list[Outcome]) -> None:
        self.priors = Design("priors", [each.priors for each in outcomes])
        self.weight = Design("weight", [each.weight[way] for way in (0, 1) for each in outcomes])
        self._costs = _Costs(np.array([each.gains[way] for way in (0, 1) for each in outcomes]))

    def fit(self, importance: np.ndarray) -> list[np.ndarray]:
        first, second, both = 2 * self.priors.matrix, self.weight.matrix, np.tile(importance, 2)

        def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
            source = expit(first @ point[: first.shape[1]])
            (costs, slopes), chances = self._costs(second @ point[first.shape[1] :]), np.r_[1 - source, source]
            towards_source = importance * source * (1 - source) * np.diff(np.split(costs, 2), axis=0)[0]
            return both * chances @ costs, np.r_[first.T @ towards_source, second.T @ (both * chances * slopes)]

        start = np.r_[-1, np.zeros(first.shape[1] + second.shape[1] - 1)]
        return np.split(_minimum(loss, start), [first.shape[1]])

    def made(self, fitted: list[np.ndarray]) -> np.ndarray:
        """For each run: the kind of priors, and the place of the weight."""
        ways = (self.priors.matrix @ fitted[0] > 0).astype(int)
        return np.column_stack([ways, np.choose(ways, np.split(nearest_weight(self.weight.matrix @ fitted[1]), 2))])


def _other_models(run: Run, way: int) -> list[np.ndarray]:
    """What a user might bring, or `tune` try: plain classifiers, ARG-DA under the other priors, a model that has seen
    some of the target's labels, and one that is broken.
    """
    pilot, rng, n_classes = run.pilot, np.random.default_rng(0), run.voters.shape[2]
    seen = np.flatnonzero(rng.random(len(run.truth)) < 0.3)
    rows, labels = np.r_[pilot.source, pilot.target[seen]], np.r_[pilot.labels, run.truth[seen]]
    weights = np.r_[np.ones(len(pilot.labels)), np.full(len(seen), 3)].astype(np.float32)
    better = members.logistic(members.Sample(rows, labels, weights, n_classes, 0), np.sqrt(10))(pilot.target)
    broken = np.roll(run.voters[1], 1, axis=rng.integers(2))
    return [*run.voters[[1, 3]], pooled(run.votes[1 - way], 1), better, broken]


class Challenges:
    """The model `challenger`. Its gains are over the better of the two sides."""

    def __init__(self, runs: list[Run], made: np.ndarray) -> None:
        found, gains = [], []
        for run, (way, place) in zip(runs, made, strict=True):
            ours = pooled(votes := run.votes[way], WEIGHTS[place])
            for theirs in _other_models(run, way):
                found.append(combiner.challenger_diagnostics(run.pilot, votes, ours.argmax(1), theirs.argmax(1)))
                scores = np.array([accuracy(run, (1 - weight) * ours + weight * theirs) for weight in WEIGHTS])
                gains.append(scores - scores[[0, -1]].max())
        self.design, self.gains, self.each = Design("challenger", found), np.array(gains), len(found) // len(runs)
        self._costs = _Costs(self.gains)

    def fit(self, importance: np.ndarray) -> list[np.ndarray]:
        matrix, importance = self.design.matrix, np.repeat(importance, self.each) / self.each

        def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
            costs, slopes = self._costs(matrix @ point)
            return importance @ costs, matrix.T @ (importance * slopes)

        return [_minimum(loss, np.zeros(matrix.shape[1]))]

    def made(self, fitted: list[np.ndarray]) -> np.ndarray:
        """For each run, the gain with each of the other models."""
        places = nearest_weight(self.design.matrix @ fitted[0])
        return self.gains[np.arange(len(places)), places].reshape(-1, self.each)


class Calibrations:
    """The models `slope` and `intercept`, fitted to the calibration error."""

    def __init__(self, runs: list[Run], made: np.ndarray) -> None:
        found, confidences, accuracies = [], [], []
        for run, (way, place) in zip(runs, made, strict=True):
            proba, rows = pooled(run.votes[way], WEIGHTS[place]), scored_rows(run)
            found.append(combiner.calibration_diagnostics(run.pilot, run.votes[way], proba))
            confidence, right = proba.max(axis=1)[rows], (proba.argmax(axis=1) == run.truth)[rows]
            confidences.append(np.quantile(confidence, (np.arange(_BINS * _SAMPLED) + 0.5) / (_BINS * _SAMPLED)))
            accuracies.append([part.mean() for part in np.array_split(right[np.argsort(confidence)], _BINS)])
        self.slope, self.intercept = Design("slope", found), Design("intercept", found)
        self._guess, self._accuracies = np.array([[1 / run.voters.shape[2]] for run in runs]), np.array(accuracies)
        self._log_odds = logit(np.clip((confidences - self._guess) / (1 - self._guess), 1e-6, 1 - 1e-6))

    def _mapped(self, fitted: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """As `Calibration` maps confidence; and each bin's gap to its accuracy."""
        scaled = np.exp(self.slope.matrix @ fitted[0])[:, None] * self._log_odds
        share = expit(scaled + (self.intercept.matrix @ fitted[1])[:, None])
        said = self._guess + (1 - self._guess) * share
        return scaled, share, said.reshape(-1, _BINS, _SAMPLED).mean(axis=2) - self._accuracies

    def fit(self, importance: np.ndarray) -> list[np.ndarray]:
        split = [self.slope.matrix.shape[1]]

        def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
            scaled, share, gaps = self._mapped(np.split(point, split))
            errors = np.hypot(gaps, 0.05)  # a square near 0, where a bin's accuracy is mostly noise
            slopes = np.repeat(gaps / errors, _SAMPLED, axis=1) * (1 - self._guess) * share * (1 - share)
            parts = (self.slope, slopes * scaled), (self.intercept, slopes)
            gradient = [design.matrix.T @ (importance * each.mean(axis=1)) for design, each in parts]
            return 100 * importance @ errors.mean(axis=1), 100 * np.concatenate(gradient)

        return np.split(_minimum(loss, np.zeros(split[0] + self.intercept.matrix.shape[1]), 10 * _RIDGE), split)

    def made(self, fitted: list[np.ndarray]) -> np.ndarray:
        """For each run: the calibration error, and how far confidence is over accuracy."""
        gaps = self._mapped(fitted)[2]
        return np.column_stack([np.abs(gaps).mean(axis=1), gaps.mean(axis=1)])
