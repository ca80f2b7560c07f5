"""The panel written out densely and literally, on top of `tests/oracle.py`: with it, the whole default path.

It takes the combiner's coefficients and the trees' seeds from the package, and shares no code with it.
"""

import itertools
import json
import math
from pathlib import Path

import numpy as np
from scipy.special import expit

import argda_scale
from bench.families import logistic_regression
from tests import oracle

MODELS = json.loads((Path(argda_scale.__file__).parent / "panel" / "coefficients.json").read_text("utf-8"))


def score(model, found):
    terms = MODELS[model]["terms"].items()
    return MODELS[model]["intercept"] + sum(slope * np.clip(found[name], *limits) for name, (slope, *limits) in terms)


def extra_trees(X, y, queries, seed):
    """Geurts, Ernst and Wehenkel's, with leaves of 2 rows or more. Nodes take their draws level by level."""
    rng, total, width = np.random.default_rng(seed), np.zeros((len(queries), y.max() + 1)), X.shape[1]
    for _ in range(48):
        draws, columns = itertools.cycle(rng.random((2**12, 2))), list(range(width))
        nodes = [(np.arange(len(y)), np.arange(len(queries)))]
        for rows, asking in nodes:
            splits, varied = [], False
            for tried in range(width * (len(set(y[rows])) > 1 and len(rows) >= 4)):
                if varied and tried >= math.isqrt(width):
                    break
                pick, place = next(draws)
                other = tried + int(pick * (width - tried))
                columns[tried], columns[other] = columns[other], columns[tried]
                values = X[rows, columns[tried]].astype(float)
                threshold, varied = values.max() - place * np.ptp(values), varied or np.ptp(values) > 0
                sides = rows[values <= threshold], rows[values > threshold]
                if min(map(len, sides)) >= 2:
                    purity = sum(np.square(np.bincount(y[side])).sum() / len(side) for side in sides)
                    splits.append((purity, sides, queries[asking, columns[tried]] <= threshold))
            if splits:
                _, sides, left = max(splits, key=lambda split: split[0])
                nodes += [(sides[0], asking[left]), (sides[1], asking[~left])]
            else:
                total[asking] += np.bincount(y[rows], minlength=total.shape[1]) / len(rows)
    return total / 48


def plain_members(X, y, target, working, unit, seed):
    """The mean of their probabilities. `working` has both domains in the PCA space."""
    source, others = working[: len(y)], working[len(y) :]
    scale = 1 if unit else np.sqrt(working.var(axis=0).sum())
    columns = [((rows - X.mean(axis=0)) / X.std(axis=0)).astype(np.float32) for rows in (X, target)]
    voters = oracle.nearest(others, source, 5)[0]
    return np.mean(
        [
            logistic_regression(10, tol=1e-8).fit(source / scale, y).predict_proba(others / scale),
            logistic_regression(0.1, tol=1e-8).fit(columns[0], y).predict_proba(columns[1]),
            np.average(oracle.one_hot(y, y.max() + 1)[voters], axis=1, weights=[1.04, 1.03, 1.02, 1.01, 1]),
            extra_trees(columns[0], y, columns[1], seed),
        ],
        axis=0,
    )


class Diagnostics:
    def __init__(self, working, y, unit):
        working = working / np.sqrt(working.var(axis=0).sum())
        source, target = working[: len(y)], working[len(y) :]
        self.y, self.C, self.p = y, y.max() + 1, np.bincount(y) / len(y)
        searched = [oracle.unit_rows(rows) if unit else rows for rows in (source, target)]
        self.links = oracle.nearest(searched[1], searched[1], 8, skip_self=True)[0]
        chance = (np.bincount(y)[y] - 1).mean() / (len(y) - 1)
        same = np.mean(y[oracle.nearest(searched[0], searched[0], 5, skip_self=True)[0]] == y[:, None])
        self.purity = (same - chance) / (1 - chance)
        within = oracle.scatter(source, oracle.one_hot(y, self.C)) + 0.003 * np.eye(source.shape[1])
        values, vectors = np.linalg.eigh(within)
        self.source, self.target = (rows @ vectors / np.sqrt(values) for rows in (source, target))
        self.means = np.array([self.source[y == c].mean(axis=0) for c in range(self.C)])

    def priors(self, labels):
        return oracle.one_hot(labels, self.C).mean(axis=0)

    def entropy(self, labels):
        return -sum(q * np.log(q) for q in self.priors(labels) if q) / np.log(self.C)

    def cut_rise(self, before, after):
        cuts = [np.mean(labels[self.links] != labels[:, None]) for labels in (before, after)]
        return (cuts[1] - cuts[0]) / (np.mean(before != after) + 0.04)

    def log_mean(self, values):
        return np.log(values + 0.04 / self.C).mean()

    def information(self, labels, plain):
        return self.log_mean(plain[np.arange(len(labels)), labels]) - self.log_mean(plain.mean(axis=0)[labels])

    def of_priors(self, plain, estimated, source):
        """For a target that has not collapsed into one class."""
        return dict.fromkeys(["collapse", "collapsed mixture", "known lead", "known rows"], 0) | {
            "purity": self.of_fit(plain, source)["purity"],
            "agreement": np.mean(estimated == plain.argmax(axis=1)),
            "information": self.information(source, plain),
            "likelihood": self.log_mean(plain[np.arange(len(plain)), source]) - self.log_mean(plain.max(axis=1)),
            "plain confidence": plain.max(axis=1).mean(),
            "cut rise": self.cut_rise(estimated, source),
            "label shift": self.label_shift(),
            "entropy": self.entropy(estimated),
            "vacancy": self.p @ (self.priors(estimated) < self.p / 4),
            "move": np.abs(self.priors(estimated) - self.p).sum() / 2,
        }

    def label_shift(self):
        centred = [oracle.unit_rows(rows - rows.mean(axis=0)) for rows in (self.source, self.target)]
        nearest = [(rows @ oracle.unit_rows(self.means - self.p @ self.means).T).argmax(axis=1) for rows in centred]
        return np.abs(self.priors(nearest[0]) - self.priors(nearest[1])).sum() / 2

    def of_fit(self, plain, labels):
        said, chance = plain.argmax(axis=1), self.p @ self.p
        return dict.fromkeys(["collapse", "known rows", "known lead", "known skew"], 0) | {
            "purity": np.log(1 + self.purity * (1 - chance) / chance) / -np.log(chance),
            "log classes": np.log(self.C),
            "source entropy": self.entropy(self.y),
            "label shift": self.label_shift(),
            "plain information": self.information(said, plain),
            "agreement": np.mean(labels == said),
            "kappa": 1 - np.mean(labels != said) / (1.04 - self.priors(labels) @ self.priors(said)),
            "cut rise": self.cut_rise(said, labels),
            "entropy rise": self.entropy(labels) - self.entropy(said),
        }


def calibrated(proba, priors, exponent, kept):
    """The likelihood is sharpened. Then each row is mixed with the priors, as far as leaves its label first."""
    floored = priors + 0.04 / len(priors)
    proba, shares = oracle.shares(floored * (proba / floored) ** exponent), np.linspace(0, 1, 10_001)[:, None]
    for row in proba:
        changing = shares[(shares * row + (1 - shares) * priors).argmax(axis=1) != row.argmax()]
        share = max(kept, min(changing.max(initial=0) + 1e-3, 1))
        row[:] = share * row + (1 - share) * priors
    return proba


def adapt(X, y, target, seed, **settings):
    """The final probabilities, whether the priors were estimated, and the plain members' probabilities."""
    working, _, unit = oracle.prepare(X, y, target, oracle.Settings(**settings))
    plain, measured = plain_members(X, y, target, working, unit, seed), Diagnostics(working, y, unit)
    ways = [{"class_prior": prior, "baseline_labels": tuple(plain.argmax(axis=1))} for prior in ("estimated", "source")]
    first = [oracle.adapt(X, y, target, **settings | way | {"max_iter": 0})[0].labels for way in ways]
    estimated = score("priors", measured.of_priors(plain, *first)) <= 0
    adapted = oracle.adapt(X, y, target, **settings | ways[not estimated])[-1].proba
    found = measured.of_fit(plain, adapted.argmax(axis=1))
    weight = round(20 * expit(score("weight", found))) / 20
    weight = 1 if weight >= 0.8 else weight
    pooled = weight * oracle.shares(adapted ** max(1, 0.2 / (1 - settings["alpha"])) ** 0.4) + (1 - weight) * plain
    found["confidence"] = pooled.max(axis=1).mean()
    exponent, kept = 4 ** expit(score("exponent", found)), expit(score("kept", found))
    return calibrated(pooled, measured.p, exponent, kept), estimated, plain
