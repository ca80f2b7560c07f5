"""Train the panel's plain members on a stratified sample of the source. A new one is a function and a line below."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from argda_scale.class_scores import best_class, scores_of, slots_for
from argda_scale.domains import SOURCE, Domains
from argda_scale.execution import samples
from argda_scale.execution.executors import Runner
from argda_scale.execution.layout import Layout
from argda_scale.execution.plan import MB, Cost, Sizing
from argda_scale.execution.samples import SAMPLE_VALUES, Draws, first_rows, sample_size
from argda_scale.execution.sums import group_means
from argda_scale.io.readers import Block, RowRange, cut
from argda_scale.method.logistic import NEVER, Linear, fit_logistic
from argda_scale.neighbors.ivf import partition
from argda_scale.panel import trees
from argda_scale.panel.classifiers import (
    LEADING_AXES,
    VOTES,
    Classifier,
    Columns,
    Discriminant,
    Ensemble,
    Member,
    Neighbors,
    Sample,
    leading,
    mixture,
)
from argda_scale.preprocessing.features import whitening
from argda_scale.preprocessing.pca_space import PcaSpace
from argda_scale.preprocessing.survey import Inputs

STAGE = "members"
_MOST_COLUMNS, _TABLE_COLUMNS, _SURVEYED_ROWS = 1_024, 200, 2_048
_UNIT_C, _COLUMNS_C = 10, 0.1  # scikit-learn's C, on rows of unit length and on standardised columns
_TOL = 5e-4  # of their gradients
_STEPS = 100  # of stacking
_RIDGE = 0.1  # of the discriminant, in mean variances
_KNOWN_SHARE = 0.2  # of the source's weight, which the known rows get together
_KNOWN_WEIGHTS = (2, 100)  # the least and the most that one known row weighs, in source rows
_HELD_OUT = 4_096
_LEAST_WEIGHT = 0.025  # a member with less is not worth a pass over the target
_PRIOR_ROWS = 10  # each member starts with so many held-out rows to its credit


def logistic(sample: Sample, scale: np.ndarray | float) -> Linear:
    return fit_logistic(sample.rows, sample.labels, sample.weights, sample.n_classes, scale, _TOL)


def _logistic_on_columns(sample: Sample) -> Linear:
    deviations = sample.rows.std(axis=0)
    varying = np.ptp(sample.rows, axis=0) > 0  # a column that is constant in the source says nothing
    return logistic(sample, np.sqrt(_COLUMNS_C) * varying / np.where(deviations > 0, deviations, 1))


def _neighbors(sample: Sample) -> Neighbors:
    """Votes have no weights, so a known row is repeated instead."""
    repeats = np.ones(len(sample.rows), int)
    repeats[len(repeats) - sample.n_known :] = min(sample.weights[-1], len(VOTES))
    rows = leading(sample.rows).repeat(repeats, axis=0)
    return Neighbors(rows, sample.labels.repeat(repeats), sample.n_classes, partition(rows))


def _discriminant(means: np.ndarray, sizes: np.ndarray, moments: np.ndarray, _: Sample) -> Discriminant:
    """From the whole source, since a sample holds too few rows of each of many classes."""
    priors, rank = sizes / sizes.sum(), len(moments)
    variance = np.trace(moments) - np.square(priors @ means).sum()
    whiten = whitening(moments - (means.T * priors) @ means, _RIDGE * variance / rank)
    rarity = np.where(sizes > 0, np.log(sizes.max() / np.maximum(sizes, 1)), -NEVER)
    centres = np.column_stack([means @ whiten, np.sqrt(2 * rarity)])
    return Discriminant(np.column_stack([whiten, np.zeros(rank)]), centres.astype(np.float32))


class _Recipe(NamedTuple):
    train: Callable[[Sample], Classifier]
    on_columns: bool
    size: int  # the rows of its sample


class _Sizes(NamedTuple):
    """The rows of each member's sample."""

    neighbors: int
    linear: int  # more, since they add nothing to the cost of labelling a row
    columns: int
    forest: int
    boosted: int


def _sizes(layout: Layout) -> _Sizes:
    """Boosting serves tables with more rows than the forest takes. On many columns it costs far more than it gains."""
    width = max(min(layout.n_features, _MOST_COLUMNS), layout.score_values)
    forest = sample_size(width, samples.SAMPLE_ROWS // 2)
    boosted = min(layout.n_source, 2 * SAMPLE_VALUES // max(width, 4 * layout.n_classes), 8 * samples.SAMPLE_ROWS)
    boosted *= boosted > forest and width <= _TABLE_COLUMNS
    linear = 0 if slots_for(layout.n_classes) else 8 * sample_size(max(layout.rank, 4 * layout.n_classes))
    return _Sizes(sample_size(layout.rank), linear, sample_size(width), forest, boosted)


def _recipes(runner: Runner, inputs: Inputs, space: PcaSpace, unseen: np.ndarray) -> dict[str, _Recipe]:
    """The members to train. The discriminant learns from all source rows but the `unseen`."""
    domains, size = inputs.domains, _sizes(inputs.layout)
    if slots_for(classes := domains.n_classes):  # the others would hold rows × classes
        groups = domains.labels.copy()
        groups[unseen] = classes
        means, sizes = group_means(runner, RowRange(space.rows, *domains.source), groups, classes + 1)
        discriminant = partial(_discriminant, means[:-1], sizes[:-1], space.moments[SOURCE])
        return {
            "linear discriminant analysis": _Recipe(discriminant, False, size.neighbors),
            "5 nearest neighbours": _Recipe(_neighbors, False, size.neighbors),
        }
    scale = np.sqrt(_UNIT_C) * (space.projection.spread if space.unit else 1)  # PCA has divided by the spread
    recipes = {
        "gradient boosting": _Recipe(trees.boosted_trees, True, size.boosted),
        "extra trees": _Recipe(trees.extra_trees, True, size.forest),
        "logistic regression on the columns": _Recipe(_logistic_on_columns, True, size.columns),
        "logistic regression": _Recipe(partial(logistic, scale=scale), False, size.linear),
        "5 nearest neighbours": _Recipe(_neighbors, False, size.neighbors),
    }
    return {name: recipe for name, recipe in recipes.items() if recipe.size}


def members_cost(sizing: Sizing) -> Cost:
    layout = sizing.layout
    classes, rank, width = layout.n_classes, layout.rank, min(layout.n_features, _MOST_COLUMNS)
    usual, linear, wide, forest, large = (
        min(layout.n_source, size + samples.added_rows(size, classes) + min(size, layout.n_known))
        for size in _sizes(layout)
    )
    kept, sampled, training = 8 * usual * LEADING_AXES + 16 * (rank + width) * classes, 4 * usual * rank, 64 * rank**2
    if not slots_for(classes):
        leaves = trees.FOREST * min(forest // 2, trees.LEAF_VALUES // classes)
        leaves += bool(large) * trees.BOOSTING_ROUNDS * trees.BOOSTED_LEAVES
        kept, sampled = kept + leaves * (4 * classes + 32), sampled + 4 * (wide + forest + large) * width
        sampled += 4 * linear * rank
        copies = max(wide * (width + 4 * classes) + 4 * width**2, linear * (rank + 4 * classes))
        copies = max(copies, large * (width + 7 * classes + 48))
        training = min(sizing.threads, 3) * 4 * copies + kept
    reading = sizing.input_tasks(0) + 4 * max(usual, linear) * rank
    held = min(_HELD_OUT, layout.n_source) * (layout.n_source > _sizes(layout).neighbors)
    working = sampled + 4 * held * (rank + width + 6 * layout.score_values) + max(reading, training)
    working += sizing.group_tables
    return Cost(working, kept * (1 + bool(layout.n_known)) + 5 * MB, seconds=0.5 + 5e-5 * large)


def _choose_columns(sample: Block, n_classes: int) -> Columns:
    """Those that vary most in a standardised `sample` of the source. Past 128 classes no member reads any."""
    largest = abs(sample).max() or 1  # so that no square leaves the range of float64
    sample = sample / largest
    means = sample.mean(axis=0)
    variances = sample.power(2).mean(axis=0) - means**2 if sparse.issparse(sample) else sample.var(axis=0)
    chosen = np.sort(np.argsort(-variances, kind="stable")[: 0 if slots_for(n_classes) else _MOST_COLUMNS])
    deviations = np.sqrt(np.where(variances[chosen] > 1e-24, variances[chosen], 1))
    return Columns(chosen, largest * means[chosen], largest * deviations)


class Trained(NamedTuple):
    alone: Ensemble  # on the source alone
    informed: Ensemble  # on the known rows too
    source_accuracy: float | None  # on rows that were held out, if the source has any to spare


def train_members(runner: Runner, draws: Draws, inputs: Inputs, space: PcaSpace) -> Trained:
    """Members weigh alike, unless the source has rows to spare to tell them apart. A resumed fit trains again."""
    domains, layout = inputs.domains, inputs.layout
    own = domains.n_source - len(domains.copies)
    some = draws.sample("columns", own, max(8, sample_size(2 * layout.input_values, _SURVEYED_ROWS)))
    columns = _choose_columns(inputs.take(space.projection.features.standardized, some), domains.n_classes)
    source = _Source(draws, inputs, space, columns)
    held = source.held_out(_sizes(layout).neighbors)
    members, said = source.members(runner, _recipes(runner, inputs, space, np.r_[held, domains.copies]), held, False)
    weights, accuracy = _stacked(said, domains.labels[held])

    def ensemble(members: list[Member]) -> Ensemble:
        weighed = (replace(member, weight=weight) for member, weight in zip(members, weights, strict=True))
        return Ensemble(tuple(weighed), columns)

    alone = informed = ensemble(members)
    if len(domains.copies):
        informed = ensemble(source.members(runner, _recipes(runner, inputs, space, held), held, True)[0])
    return Trained(alone, informed, accuracy)


def _train(
    recipes: dict[str, _Recipe], found: dict[Any, Sample], held: dict[bool, np.ndarray], name: str
) -> tuple[Member, np.ndarray]:
    """With its probabilities for the `held` rows."""
    recipe = recipes[name]
    classifier, rows = recipe.train(found[recipe[1:]]), held[recipe.on_columns]
    return Member(name, classifier, recipe.on_columns, 1), classifier(rows) if len(rows) else rows


def _stacked(said: list[np.ndarray], labels: np.ndarray) -> tuple[list[float], float | None]:
    """The weights under which held-out rows are likeliest, by expectation-maximisation; and their accuracy."""
    weights = np.full(len(said), 1 / len(said))
    if not len(labels):
        return weights.tolist(), None
    likelihoods = np.column_stack([scores_of(proba, labels) for proba in said]) + 1e-6
    for _ in range(_STEPS):
        credit = weights * ((1 / (likelihoods @ weights)) @ likelihoods) + _PRIOR_ROWS
        weights = credit / credit.sum()
    weights[weights < _LEAST_WEIGHT] = 0
    weights /= weights.sum()
    return weights.tolist(), float(np.mean(best_class(mixture(*zip(weights, said, strict=True))) == labels))


@dataclass(frozen=True)
class _Source:
    draws: Draws
    inputs: Inputs
    space: PcaSpace
    columns: Columns

    @property
    def domains(self) -> Domains:
        return self.inputs.domains

    @cached_property
    def _firsts(self) -> np.ndarray:
        """Each class's first row, which is never held out, so that every member can learn every class."""
        own = self.domains.labels[: self.domains.n_source - len(self.domains.copies)]
        return first_rows(own, np.ones(self.domains.n_classes, int))

    def held_out(self, size: int) -> np.ndarray:
        """Rows beyond a sample of `size`. There are none unless the source is clearly larger than that."""
        own = self.domains.n_source - len(self.domains.copies)
        taught = np.r_[self.domains.own_sample(self.draws, size), self._firsts]
        held = np.setdiff1d(self.draws.sample("held out", own, _HELD_OUT), taught)
        return held if len(held) >= _HELD_OUT // 16 else held[:0]

    def read(self, rows: np.ndarray, on_columns: bool) -> np.ndarray:
        if not on_columns:
            return self.space.rows.take(rows)
        found = np.empty((len(rows), len(self.columns.chosen)), np.float32)
        for start, stop in cut(0, len(rows), min(self.inputs.layout.step, SAMPLE_VALUES // 2 // found.shape[1])):
            block = self.inputs.take(self.space.projection.features.standardized, rows[start:stop])
            found[start:stop] = self.columns(block)
        return found

    def sample(self, on_columns: bool, size: int, held: np.ndarray, informed: bool) -> Sample:
        domains = self.domains
        own = np.setdiff1d(domains.own_sample(self.draws, size), held)
        own = np.union1d(own, self._firsts[~np.isin(domains.labels[self._firsts], domains.labels[own])])
        known = domains.copies[: None if informed else 0]
        known = known[self.draws.stratified("known", domains.labels[known], size)] if informed else known
        labels = domains.labels[own]
        weights = len(own) * domains.source_priors[labels] / np.bincount(labels)[labels]
        favour = np.clip(_KNOWN_SHARE * len(own) / max(len(known), 1), *_KNOWN_WEIGHTS)
        rows, weights = np.r_[own, known], np.r_[weights, np.full(len(known), favour)].astype(np.float32)
        seed = int(self.draws.rng("trees").integers(2**30))
        return Sample(self.read(rows, on_columns), domains.labels[rows], weights, domains.n_classes, seed, len(known))

    def members(
        self, runner: Runner, recipes: dict[str, _Recipe], held: np.ndarray, informed: bool
    ) -> tuple[list[Member], list[np.ndarray]]:
        """The members, and their probabilities for the `held` rows. `informed` members also learn the known rows."""
        keys = list(dict.fromkeys(recipe[1:] for recipe in recipes.values()))
        drawn = runner.together(*(partial(self.sample, *key, held, informed) for key in keys))
        found = dict(zip(keys, drawn, strict=True))
        scored = held[:0] if informed else held  # only the members of the source alone are stacked
        rows = {on_columns: self.read(scored, on_columns) for on_columns in {key[0] for key in keys}}
        members, said = zip(*runner.map(partial(_train, recipes, found, rows), list(recipes)), strict=True)
        return list(members), list(said)
