"""The combiner's models. Its choices are fitted to accuracy and macro-F1, and its calibration to the Brier score."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.polynomial import polynomial
from scipy import optimize
from scipy.special import expit, softmax

from argda_scale.panel import combiner, diagnostics, members
from argda_scale.panel.pooling import Panel
from bench.combiner.runs import Run
from bench.scoreboard import Scores

# The diagnostics that each model reads.
TERMS = {
    "priors": [
        *("agreement", "information", "likelihood", "plain confidence", "cut rise", "label shift", "entropy", "move"),
        *("vacancy", "purity", "collapse", "collapsed mixture", "known lead", "known rows"),
    ],
    "weight": [
        *("purity", "source entropy", "label shift", "plain information"),
        *("agreement", "kappa", "cut rise", "entropy rise", "known lead", "known rows", "known skew"),
    ],
    "correction": ["agreement", "known skew"],
    "challenger": ["log kappa", "cut rise", "cosine rise", "known lead"],
    "exponent": ["purity", "source entropy", "label shift", "agreement", "confidence", "known rows"],
    "kept": ["purity", "source entropy", "log classes", "agreement", "confidence", "known rows"],
}
_WEIGHTS, _SHARES = np.linspace(0, 1, 11), np.linspace(0, 1, 4)  # the grids on which each run is scored
_RIDGE = 0.003
_CAUTION, _LOST_CLASS = 0.7, 8  # the further cost of each point lost past the first, and that of a lost class
_USUAL_EXPONENT = 4 / 3  # of the calibration, under which the choices are scored
_LEAST_BRIER = 0.04  # a run counts by the share of the rival's Brier score that it gains, with this much added
_CALIBRATED_ROWS = 500


def final(run: Run, way: int, panel: Panel, rows: np.ndarray) -> np.ndarray:
    """The probabilities of these rows, none of which is taken for novel."""
    adapted, plain = run.votes[way].adapted[rows], run.votes[way].informed[rows]
    return panel(adapted, plain, None, np.zeros(len(adapted), np.float32))


def _cost(ours: Scores, theirs: Scores) -> float:
    found = ours.over(theirs)
    gains = np.array([found["accuracy"], found["macro-F1"]])
    return _CAUTION * np.maximum(-gains - 1, 0).sum() - gains.mean() + _LOST_CLASS * found["lost"]


@dataclass(frozen=True)
class Outcome:
    """A run's diagnostics, and its costs against the rival: by kind of priors, ARG-DA's weight and the correction."""

    run: Run
    priors: dict
    fits: list[dict]
    costs: np.ndarray

    @classmethod
    def of(cls, run: Run) -> "Outcome":
        truth = run.truth[run.scored]
        theirs = Scores.of(run.rival[run.scored], truth)

        def cost(way: int, weight: float, correction: float) -> float:
            panel = replace(run.votes[way].panel(run.pilot, None, weight, correction), exponent=_USUAL_EXPONENT)
            return _cost(Scores.of(final(run, way, panel, run.scored), truth), theirs)

        corrections = _SHARES if len(run.pilot.known) else _SHARES[:1]
        costs = [[[cost(way, weight, each) for each in corrections] for weight in _WEIGHTS] for way in (0, 1)]
        pilot = replace(run.pilot)  # a copy, whose cached arrays do not outlive this call
        priors = diagnostics.of_priors(pilot, run.pilot_votes(0).informed, run.votes[0].decisions.purity, *run.first)
        fits = [combiner.fit_diagnostics(pilot, run.pilot_votes(way)) for way in (0, 1)]
        return cls(run, priors, fits, np.broadcast_to(costs, (2, len(_WEIGHTS), len(_SHARES))))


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


def _powers(scores: np.ndarray, degree: int) -> tuple[np.ndarray, np.ndarray]:
    """Of the shares with these log odds, and their slopes along the log odds."""
    powers = polynomial.polyvander(shares := expit(scores), degree)
    return powers, powers * np.arange(degree + 1) * (1 - shares[:, None])


class _Surfaces:
    """For each run, a polynomial of these `degrees` through its `costs` on an even grid of two shares."""

    def __init__(self, costs: np.ndarray, degrees: tuple[int, int]) -> None:
        grids = (np.linspace(0, 1, size) for size in costs.shape[1:])
        first, second = (np.linalg.pinv(polynomial.polyvander(*each)) for each in zip(grids, degrees, strict=True))
        self._terms, self._degrees = first @ costs @ second.T, degrees

    def __call__(self, *scores: np.ndarray) -> list[np.ndarray]:
        """The costs at the two shares with these log odds, and their slopes along each."""
        (x, dx), (y, dy) = map(_powers, scores, self._degrees)
        return [np.einsum("nij,ni,nj->n", self._terms, *each) for each in ((x, y), (dx, y), (x, dy))]


def _split(point: np.ndarray, designs: dict[str, Design]) -> list[np.ndarray]:
    return np.split(point, np.cumsum([design.matrix.shape[1] for design in designs.values()])[:-1])


def _scores(fitted: list[np.ndarray], designs: dict[str, Design]) -> list[np.ndarray]:
    return [design.matrix @ each for design, each in zip(designs.values(), fitted, strict=True)]


def _minimum(designs: dict[str, Design], loss: Callable, intercept: float = 0) -> list[np.ndarray]:
    """Each model's coefficients. From the models' log odds, `loss` gives its value and then its slopes along each."""

    def penalised(point: np.ndarray) -> tuple[float, np.ndarray]:
        value, *slopes = loss(*_scores(_split(point, designs), designs))
        gradient = np.concatenate([each @ design.matrix for design, each in zip(designs.values(), slopes, strict=True)])
        return value + _RIDGE * point @ point, gradient + 2 * _RIDGE * point

    start = np.zeros(sum(design.matrix.shape[1] for design in designs.values()))
    start[0] = intercept
    return _split(optimize.minimize(penalised, start, jac=True, method="L-BFGS-B", options={"ftol": 1e-7}).x, designs)


class Choices:
    """The models `priors`, `weight` and `correction`, which are fitted together."""

    def __init__(self, outcomes: list[Outcome]) -> None:
        fits = [each.fits[way] for way in (0, 1) for each in outcomes]
        self.designs = {"priors": Design("priors", [each.priors for each in outcomes])}
        self.designs |= {model: Design(model, fits) for model in ("weight", "correction")}
        self._costs = _Surfaces(np.array([each.costs[way] for way in (0, 1) for each in outcomes]), (5, 2))

    def fit(self, importance: np.ndarray) -> list[np.ndarray]:
        def loss(priors: np.ndarray, *scores: np.ndarray) -> tuple:
            source = expit(2 * priors)  # a soft choice, so that it has a gradient
            costs, *slopes = self._costs(*scores)
            chances = np.tile(importance, 2) * np.r_[1 - source, source]
            towards_source = 2 * importance * source * (1 - source) * np.diff(np.split(costs, 2), axis=0)[0]
            return chances @ costs, towards_source, *(chances * slopes)

        return _minimum(self.designs, loss, -1)

    def made(self, fitted: list[np.ndarray]) -> np.ndarray:
        """For each run: the kind of priors, ARG-DA's weight, and the correction."""
        ways, *scores = _scores(fitted, self.designs)
        weights, corrections = (np.choose(ways > 0, np.split(expit(each), 2)) for each in scores)
        return np.column_stack([ways > 0, list(map(combiner.adapted_weight, weights)), corrections])


def _other_models(run: Run) -> list[np.ndarray]:
    """What a user might bring, on the pilot's rows: the rival, logistic regression, the same after it has seen some of
    the target's labels, a model that knows more than the features show, and one that is broken.
    """
    pilot, rng, truth, rival = run.pilot, np.random.default_rng(0), run.truth[run.places], run.rival[run.places]

    def logistic(seen: np.ndarray) -> np.ndarray:
        rows, labels = np.r_[pilot.source, pilot.target[seen]], np.r_[pilot.labels, truth[seen]]
        weights = np.r_[np.ones(len(pilot.labels)), np.full(seen.sum(), 3)].astype(np.float32)
        return members.logistic(members.Sample(rows, labels, weights, rival.shape[1], 0), np.sqrt(10))(pilot.target)

    hints = np.eye(rival.shape[1])[truth] + 0.4 * rng.standard_normal(rival.shape)
    wiser = softmax(np.log(rival + 1e-3) + hints / 0.4**2, axis=1).astype(np.float32)
    linear, taught = (logistic(rng.random(len(truth)) < share) for share in (0, 0.2))
    return [rival, linear, taught, wiser, np.roll(linear, 1, axis=rng.integers(2))]


class Challenges:
    """Weighs another model's probabilities against the plain members'. Its costs are against the better of the two."""

    def __init__(self, runs: list[Run]) -> None:
        found, costs = [], []
        for run in runs:
            pilot, ours, rows = replace(run.pilot), run.pilot_votes(0).alone, run.scored[run.places]
            for theirs in _other_models(run):
                found.append(combiner.challenger_diagnostics(pilot, ours.argmax(1), theirs.argmax(1)))
                scores = [Scores.of((ours + w * (theirs - ours))[rows], run.truth[run.places][rows]) for w in _WEIGHTS]
                better = max(scores[0], scores[-1], key=lambda each: each.accuracy + each.macro_f1)
                costs.append([_cost(each, better) for each in scores])
        self.designs, self._each = {"challenger": Design("challenger", found)}, len(found) // len(runs)
        self._costs = _Surfaces(np.array(costs)[:, :, None], (5, 0))

    def fit(self, importance: np.ndarray) -> list[np.ndarray]:
        importance = np.repeat(importance, self._each) / self._each

        def loss(scores: np.ndarray) -> tuple:
            costs, slopes, _ = self._costs(scores, scores)
            return importance @ costs, importance * slopes

        return _minimum(self.designs, loss)

    def made(self, fitted: list[np.ndarray]) -> np.ndarray:
        """For each run, the cost with each of the other models."""
        return self._costs(*2 * _scores(fitted, self.designs))[0].reshape(-1, self._each)


class Calibrations:
    """The models `exponent` and `kept`, fitted to the Brier score under the choices that were `made`."""

    def __init__(self, outcomes: list[Outcome], made: np.ndarray) -> None:
        self._choices, scores = [], []
        grid = [each.ravel() for each in np.meshgrid(_SHARES, _SHARES, indexing="ij")]
        for outcome, way, shares in zip(outcomes, made[:, 0].astype(int), made[:, 1:], strict=True):
            panel = (run := outcome.run).votes[way].panel(run.pilot, None, *shares)
            found = outcome.fits[way] | combiner.pooled_diagnostics(panel, run.pilot_votes(way))
            self._choices.append((run, way, panel, found))
            rows = np.flatnonzero(run.scored)[:: -(-run.scored.sum() // _CALIBRATED_ROWS)]
            tried = (final(run, way, combiner.calibrated(panel, *at, found), rows) for at in zip(*grid, strict=True))
            theirs, *ours = (Scores.of(proba, run.truth[rows]).brier for proba in (run.rival[rows], *tried))
            scores.append(100 * np.array(ours) / (theirs + _LEAST_BRIER))
        self.designs = {model: Design(model, [each[-1] for each in self._choices]) for model in ("exponent", "kept")}
        self._costs = _Surfaces(np.reshape(scores, (-1, len(_SHARES), len(_SHARES))), (3, 2))

    def fit(self, importance: np.ndarray) -> list[np.ndarray]:
        def loss(*scores: np.ndarray) -> tuple:
            costs, *slopes = importance * self._costs(*scores)
            return costs.sum(), *slopes

        return _minimum(self.designs, loss)

    def made(self, fitted: list[np.ndarray]) -> np.ndarray:
        """For each run, the two models' shares."""
        return expit(_scores(fitted, self.designs)).T

    def answers(self, made: np.ndarray) -> list[np.ndarray]:
        """Each run's final probabilities for its scored rows."""
        return [
            final(run, way, combiner.calibrated(panel, *shares, found), run.scored)
            for (run, way, panel, found), shares in zip(self._choices, made, strict=True)
        ]
