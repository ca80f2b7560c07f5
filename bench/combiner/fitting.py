"""The combiner's models, each fitted to the accuracy or the calibration that it leads to."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.polynomial import polynomial
from scipy import optimize
from scipy.special import expit, logit, softmax

from argda_scale.panel import combiner, diagnostics, members
from argda_scale.panel.pooling import Panel
from bench.combiner.runs import Run

# The diagnostics that each model reads.
TERMS = {
    "priors": [
        "agreement",
        "information",
        "likelihood",
        "cut rise",
        "spread",
        "label shift",
        "entropy",
        "collapse",
        "collapsed mixture",
        "known lead",
    ],
    "weight": ["purity", "cut rise", "entropy rise", "agreement", "plain information", "known lead"],
    "label shift": ["entropy rise", "cut rise", "covariate shift", "plain information", "known rows"],
    "challenger": ["log kappa", "cut rise", "cosine rise", "known lead"],
    "slope": ["plain confidence"],
    "intercept": [
        "log classes",
        "source entropy",
        "plain confidence",
        "agreement",
        "fixed priors",
        "collapse",
        "known rows",
    ],
}
WEIGHTS, _STRENGTHS = np.linspace(0, 1, 21), np.linspace(0, 1, 5)
_RIDGE, _CAUTION = 0.01, 2  # a point that a run loses to the rival counts this many more
_BINS, _SAMPLED = 5, 8  # of confidence, and the rows that stand for each


@dataclass(frozen=True)
class Outcome:
    """A run's diagnostics and its gains over the rival: by kind of priors, strength of correction, and weight."""

    run: Run
    priors: dict
    fits: list[dict]
    gains: np.ndarray

    @classmethod
    def of(cls, run: Run) -> "Outcome":
        gains = [
            [accuracies(run, pooled(run, way, each, 0), pooled(run, way, each, 1)) for each in _STRENGTHS]
            for way in (0, 1)
        ]
        priors = diagnostics.of_priors(run.pilot, run.votes[0].informed, *run.first)
        fits = [combiner.fit_diagnostics(run.pilot, votes) for votes in run.votes]
        return cls(run, priors, fits, np.array(gains) - 100 * right(run, run.voters.mean(axis=0)).mean())


def right(run: Run, proba: np.ndarray) -> np.ndarray:
    """For each row whose label was not known."""
    return np.delete(proba.argmax(axis=1) == run.truth, run.pilot.known)


def accuracies(run: Run, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """In points, as the `second` probabilities get each of `WEIGHTS`."""
    return np.array([100 * right(run, first + np.float32(weight) * (second - first)).mean() for weight in WEIGHTS])


def pooled(run: Run, way: float, strength: float, weight: float) -> np.ndarray:
    votes = run.votes[int(way)]
    panel = Panel(None, votes.corrected(run.pilot, strength), votes.sharpening, weight, 0, None)
    return panel.pooled(votes.adapted, votes.informed)


class Design:
    """Diagnostics, clipped to their usual range and standardised, after a column of ones."""

    def __init__(self, model: str, found: list[dict]) -> None:
        table = pd.DataFrame(found)[TERMS[model]]
        self.low, self.high = table.quantile(0.002), table.quantile(0.998)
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
    """A smooth surface through the costs of each run's `gains`, over the strength of correction and the weight."""

    def __init__(self, gains: np.ndarray) -> None:
        grid = (each.ravel() for each in np.meshgrid(_STRENGTHS, WEIGHTS, indexing="ij"))
        costs = (_CAUTION * np.maximum(-gains - 1, 0) - gains).reshape(len(gains), -1)
        self._surfaces = (costs @ np.linalg.pinv(polynomial.polyvander2d(*grid, (2, 4))).T).reshape(-1, 3, 5)

    def __call__(self, *scores: np.ndarray) -> tuple[np.ndarray, ...]:
        """At the strengths and the weights with these log odds, and the slope along each of the two."""
        values = [expit(each)[:, None] for each in scores]
        x, y = (each ** np.arange(size) for each, size in zip(values, (3, 5), strict=True))
        dx, dy = (powers * np.arange(powers.shape[1]) * (1 - each) for powers, each in zip((x, y), values, strict=True))
        return tuple(np.einsum("nij,ni,nj->n", self._surfaces, *pair) for pair in ((x, y), (dx, y), (x, dy)))


def _twentieths(scores: np.ndarray) -> np.ndarray:
    return np.rint(20 * expit(scores)) / 20


class Choices:
    """The models that decide the labels, which are fitted together."""

    def __init__(self, outcomes: list[Outcome]) -> None:
        both = [each.fits[way] for way in (0, 1) for each in outcomes]
        self.designs = {"priors": Design("priors", [each.priors for each in outcomes])}
        self.designs |= {model: Design(model, both) for model in ("label shift", "weight")}
        self._costs = _Costs(np.array([each.gains[way] for way in (0, 1) for each in outcomes]))

    def fit(self, importance: np.ndarray) -> list[np.ndarray]:
        first, second, third = (design.matrix for design in self.designs.values())
        ends = np.cumsum([first.shape[1], second.shape[1], third.shape[1]])

        def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
            priors, strength, weight = np.split(point, ends[:2])
            source = expit(2 * first @ priors)  # a soft choice, so that it has a gradient
            costs, *slopes = self._costs(second @ strength, third @ weight)
            chances = np.tile(importance, 2) * np.r_[1 - source, source]
            towards_source = 2 * importance * source * (1 - source) * np.diff(np.split(costs, 2), axis=0)[0]
            gradient = first.T @ towards_source, second.T @ (chances * slopes[0]), third.T @ (chances * slopes[1])
            return chances @ costs, np.concatenate(gradient)

        return np.split(_minimum(loss, np.r_[-1, np.zeros(ends[2] - 1)]), ends[:2])

    def made(self, fitted: list[np.ndarray]) -> np.ndarray:
        """For each run, what `pooled` takes: the kind of priors, the strength of correction, and the weight."""
        ways, *others = (design.matrix @ each for design, each in zip(self.designs.values(), fitted, strict=True))
        strengths, weights = (np.choose(ways > 0, np.split(_twentieths(each), 2)) for each in others)
        return np.column_stack([ways > 0, strengths * (weights > 0), list(map(combiner.adapted_weight, weights))])


def _other_models(run: Run) -> list[np.ndarray]:
    """What a user might bring: two plain classifiers, a model that has seen some of the target's labels, one that
    knows more than the features show, and one that is broken.
    """
    pilot, rng, n_classes = run.pilot, np.random.default_rng(0), run.voters.shape[2]
    seen = np.flatnonzero(rng.random(len(run.truth)) < 0.2)
    rows, labels = np.r_[pilot.source, pilot.target[seen]], np.r_[pilot.labels, run.truth[seen]]
    weights = np.r_[np.ones(len(pilot.labels)), np.full(len(seen), 3)].astype(np.float32)
    taught = members.logistic(members.Sample(rows, labels, weights, n_classes, 0), np.sqrt(10))(pilot.target)
    hints = np.eye(n_classes)[run.truth] + 0.4 * rng.standard_normal(taught.shape)
    wiser = softmax(np.log(run.voters.mean(axis=0) + 1e-3) + hints / 0.4**2, axis=1)
    broken = np.roll(run.voters[1], 1, axis=rng.integers(2))
    return [*run.voters[[1, 3]], taught, wiser.astype(np.float32), broken]


class Challenges:
    """Weighs another model's probabilities against the plain members'. Its gains are over the better of the two."""

    def __init__(self, runs: list[Run]) -> None:
        found, gains = [], []
        for run in runs:
            ours = run.votes[0].alone
            for theirs in _other_models(run):
                found.append(combiner.challenger_diagnostics(run.pilot, ours.argmax(1), theirs.argmax(1)))
                gains.append((scores := accuracies(run, ours, theirs)) - scores[[0, -1]].max())
        self.designs, self._each = {"challenger": Design("challenger", found)}, len(found) // len(runs)
        self._gains = np.array(gains)
        self._costs = _Costs(np.repeat(self._gains[:, None], len(_STRENGTHS), axis=1))

    def fit(self, importance: np.ndarray) -> list[np.ndarray]:
        matrix, importance = self.designs["challenger"].matrix, np.repeat(importance, self._each) / self._each

        def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
            costs, _, slopes = self._costs(np.zeros(len(matrix)), matrix @ point)
            return importance @ costs, matrix.T @ (importance * slopes)

        return [_minimum(loss, np.zeros(matrix.shape[1]))]

    def made(self, fitted: list[np.ndarray]) -> np.ndarray:
        """For each run, the gain with each of the other models."""
        places = np.rint(20 * expit(self.designs["challenger"].matrix @ fitted[0])).astype(int)
        return self._gains[np.arange(len(places)), places].reshape(-1, self._each)


class Calibrations:
    """The models `slope` and `intercept`, fitted to the calibration error."""

    def __init__(self, outcomes: list[Outcome], made: np.ndarray) -> None:
        runs, confidences, accuracies = [each.run for each in outcomes], [], []
        for run, choice in zip(runs, made, strict=True):
            confidence = np.delete((proba := pooled(run, *choice)).max(axis=1), run.pilot.known)
            confidences.append(np.quantile(confidence, (np.arange(_BINS * _SAMPLED) + 0.5) / (_BINS * _SAMPLED)))
            bins = np.array_split(right(run, proba)[np.argsort(confidence)], _BINS)
            accuracies.append([part.mean() for part in bins])
        found = [each.fits[int(way)] for each, way in zip(outcomes, made[:, 0], strict=True)]
        self.designs = {model: Design(model, found) for model in ("slope", "intercept")}
        self.slope, self.intercept = self.designs.values()
        self._guess, self._accuracies = np.array([[1 / run.voters.shape[2]] for run in runs]), np.array(accuracies)
        self._log_odds = logit(np.clip((confidences - self._guess) / (1 - self._guess), 1e-6, 1 - 1e-6))
        self._log_odds *= [[combiner.credence(each)] for each in found]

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
            errors = np.hypot(gaps, 0.03)  # a square near 0, where a bin's accuracy is mostly noise
            slopes = np.repeat(gaps / errors, _SAMPLED, axis=1) * (1 - self._guess) * share * (1 - share)
            parts = (self.slope, slopes * scaled), (self.intercept, slopes)
            gradient = [design.matrix.T @ (importance * each.mean(axis=1)) for design, each in parts]
            return 100 * importance @ errors.mean(axis=1), 100 * np.concatenate(gradient)

        return np.split(_minimum(loss, np.zeros(split[0] + self.intercept.matrix.shape[1]), 3 * _RIDGE), split)

    def made(self, fitted: list[np.ndarray]) -> np.ndarray:
        """For each run: the calibration error, and how far confidence is over accuracy."""
        gaps = self._mapped(fitted)[2]
        return np.column_stack([np.abs(gaps).mean(axis=1), gaps.mean(axis=1)])
