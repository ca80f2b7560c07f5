"""Train the panel's plain members on a stratified sample of the source. A new one is a function and a line below."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, optimize, sparse, special
from sklearn.tree import DecisionTreeRegressor, ExtraTreeClassifier

from argda_scale.blocks import samples
from argda_scale.blocks.readers import Block, RowRange, cut
from argda_scale.blocks.samples import SAMPLE_VALUES, Draws, sample_size
from argda_scale.class_scores import best_class, scores_of, slots_for
from argda_scale.domains import SOURCE, Domains
from argda_scale.panel.classifiers import (
    LEADING_AXES,
    Classifier,
    Columns,
    Discriminant,
    Ensemble,
    Linear,
    Member,
    Neighbors,
    Trees,
    leading,
    mixture,
    softmax,
)
from argda_scale.preparation.inputs import Inputs
from argda_scale.preparation.pca_space import PcaSpace
from argda_scale.runtime.estimates import MB, Allocation, MemoryEstimate, Sizing
from argda_scale.runtime.layout import Layout
from argda_scale.runtime.runner import Runner
from argda_scale.runtime.sums import group_means

STAGE = "members"
_MOST_COLUMNS, _TABLE_COLUMNS, _SURVEYED_ROWS = 1_024, 200, 2_048
_UNIT_C, _COLUMNS_C = 10, 0.1  # scikit-learn's C, on rows of unit length and on standardised columns
_STEPS = 100  # of L-BFGS
_NEVER = -1e4  # the logit of a class without rows
_RIDGE = 0.1  # of the discriminant, in mean variances
_FOREST, _LEAF_VALUES = 48, 2**16  # its trees, and the class scores in all the leaves of one
_BOOSTING_ROUNDS, _LEARNING_RATE, _LEAVES, _SPLIT_ROWS = 100, 0.15, 32, 4_096
_KNOWN_SHARE, _KNOWN_WEIGHT = 0.2, 10  # the most that the known rows weigh together, and in source rows each
_HELD_OUT = 4_096
_PRIOR_ROWS = 10  # each member starts with so many held-out rows to its credit


class Sample(NamedTuple):
    rows: np.ndarray
    labels: np.ndarray
    weights: np.ndarray  # they undo the stratification, and favour known rows
    n_classes: int
    seed: int


def logistic(sample: Sample, scale: np.ndarray | float) -> Linear:
    """Softmax regression on the rows times `scale`, with scikit-learn's penalty at C = 1.

    Written out because it then stays in float32, and a fit that stops early is no cause for a warning.
    """
    rows, labels, weights, n_classes, _ = sample
    mean, each, total = rows.mean(axis=0), np.arange(len(rows)), weights.sum(dtype=np.float64)
    design = np.ones((len(rows), rows.shape[1] + 1), np.float32)
    np.subtract(rows, mean, out=design[:, :-1])
    design[:, :-1] *= scale
    penalty = 2 if n_classes == 2 else 1  # two columns share what is one vector of weights

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        slopes = flat.reshape(-1, n_classes).astype(np.float32)
        logs = special.log_softmax(design @ slopes, axis=1)
        value = penalty * np.square(slopes[:-1], dtype=np.float64).sum() / 2 - logs[each, labels] @ weights.astype(
            float
        )
        errors = np.exp(np.maximum(logs, -40))  # denormal numbers would slow the product
        errors[each, labels] -= 1
        gradient = design.T @ (errors * weights[:, None])
        gradient[:-1] += penalty * slopes[:-1]
        return value / total, gradient.ravel().astype(np.float64) / total

    start, options = np.zeros(design.shape[1] * n_classes), {"maxiter": _STEPS, "maxcor": 5, "gtol": 1e-4}
    found = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options=options).x.reshape(-1, n_classes)
    slopes, seen = np.reshape(scale, (-1, 1)) * found[:-1], np.bincount(labels, minlength=n_classes) > 0
    return Linear(np.vstack([slopes * seen, np.where(seen, found[-1] - mean @ slopes, _NEVER)]))


def _logistic_on_columns(sample: Sample) -> Linear:
    deviations = sample.rows.std(axis=0)
    varying = np.ptp(sample.rows, axis=0) > 0  # a column that is constant in the source says nothing
    return logistic(sample, np.sqrt(_COLUMNS_C) * varying / np.where(deviations > 0, deviations, 1))


def _neighbors(sample: Sample) -> Neighbors:
    return Neighbors(leading(sample.rows), sample.labels, sample.n_classes)


def _discriminant(means: np.ndarray, sizes: np.ndarray, moments: np.ndarray, _: Sample) -> Discriminant:
    """From the whole source, since a sample holds too few rows of each of many classes."""
    priors, rank = sizes / sizes.sum(), len(moments)
    variance = np.trace(moments) - np.square(priors @ means).sum()
    values, vectors = linalg.eigh(moments - (means.T * priors) @ means)
    whitening = vectors / np.sqrt(np.maximum(values, 0) + (_RIDGE * variance / rank if variance > 0 else 1))
    rarity = np.where(sizes > 0, np.log(sizes.max() / np.maximum(sizes, 1)), -_NEVER)
    centres = np.column_stack([means @ whitening, np.sqrt(2 * rarity)])
    return Discriminant(np.column_stack([whitening, np.zeros(rank)]), centres.astype(np.float32))


def _tree(tree: Any, scores: np.ndarray, boosted: bool) -> Trees:
    """One of scikit-learn's `tree_`, with class `scores` for each of its nodes."""
    is_leaf = tree.children_left < 0
    nodes = np.column_stack([tree.feature, tree.children_left, tree.children_right]).astype(np.int32)
    nodes[is_leaf, 0], nodes[is_leaf, 1] = -1, np.arange(is_leaf.sum())
    thresholds, leaves = tree.threshold.astype(np.float32), scores[is_leaf].astype(np.float32)
    return Trees(np.zeros(1, np.int32), nodes, thresholds, leaves, boosted)


def _joined(trees: list[Trees]) -> Trees:
    roots, firsts = (np.cumsum([0, *(len(getattr(tree, part)) for tree in trees[:-1])]) for part in ("nodes", "leaves"))
    for tree, root, first in zip(trees, roots, firsts, strict=True):
        tree.nodes[:, 1:] += np.where(tree.nodes[:, :1] < 0, first, root).astype(np.int32)
    parts = (np.concatenate([getattr(tree, part) for tree in trees]) for part in ("nodes", "thresholds", "leaves"))
    nodes, thresholds, leaves = parts
    return Trees(roots.astype(np.int32), nodes, thresholds, leaves, trees[0].boosted)


def _extra_trees(sample: Sample) -> Trees:
    (rows, labels, weights, n_classes, seed), trees = sample, []
    rows, least = np.asfortranarray(rows), max(2, -(-len(rows) * n_classes // _LEAF_VALUES))
    for number in range(_FOREST):
        fitted = ExtraTreeClassifier(min_samples_leaf=least, random_state=seed + number)
        fitted.fit(rows, labels, weights, check_input=False)
        scores = np.zeros((fitted.tree_.node_count, n_classes), np.float32)
        scores[:, fitted.classes_] = fitted.tree_.value[:, 0]
        trees.append(_tree(fitted.tree_, scores, False))
    return _joined(trees)


def _boosted_trees(sample: Sample) -> Trees:
    """Gradient boosting with one tree a round for all classes, in whose leaves all rows take a Newton step.

    Two kinds of tree take turns. The best splits find sharp thresholds, but are so slow that a few rows must choose
    them. Random splits can afford all rows, and so find faint effects.
    """
    (rows, labels, weights, n_classes, seed), trees = sample, []
    each, rng = np.arange(len(rows)), np.random.default_rng(seed)
    start = np.log(np.bincount(labels, weights, n_classes) / weights.sum() + 1e-30).astype(np.float32)
    logits = np.tile(start, (len(rows), 1))
    for number in range(_BOOSTING_ROUNDS):
        errors = -(proba := softmax(logits))
        errors[each, labels] += 1
        splitter, some = ("random", np.s_[:]) if number % 2 else ("best", rng.integers(len(rows), size=_SPLIT_ROWS))
        fitted = DecisionTreeRegressor(
            splitter=splitter, max_leaf_nodes=_LEAVES, min_samples_leaf=20, max_features=1 / 3, random_state=number
        )
        reached = fitted.fit(rows[some], errors[some], weights[some], check_input=False).apply(rows, check_input=False)
        members = sparse.csc_array((weights, reached, np.arange(len(rows) + 1)), (fitted.tree_.node_count, len(rows)))
        steps = _LEARNING_RATE * (1 - 1 / n_classes) * (members @ errors) / (members @ (proba * (1 - proba)) + 1)
        logits += steps[reached]
        trees.append(_tree(fitted.tree_, steps + start * (not number), True))
    return _joined(trees)


class _Recipe(NamedTuple):
    train: Callable[[Sample], Classifier]
    on_columns: bool
    size: int  # the rows of its sample


def _sizes(layout: Layout) -> tuple[int, int, int, int]:
    """The rows of the samples: in the PCA space, on the columns, for the forest, and for boosting.

    Boosting serves tables with more rows than the forest takes. On many columns it would cost far more than it gains.
    """
    width = max(min(layout.n_features, _MOST_COLUMNS), layout.score_values)
    forest = sample_size(width, samples.SAMPLE_ROWS // 2)
    boosted = min(layout.n_source, 2 * SAMPLE_VALUES // max(width, 4 * layout.n_classes), 8 * samples.SAMPLE_ROWS)
    return (
        sample_size(layout.rank),
        sample_size(width),
        forest,
        boosted * (boosted > forest and width <= _TABLE_COLUMNS),
    )


def _recipes(runner: Runner, inputs: Inputs, space: PcaSpace, informed: bool) -> dict[str, _Recipe]:
    domains, (usual, wide, forest, large) = inputs.domains, _sizes(inputs.layout)
    if slots_for(classes := domains.n_classes):  # the others would hold rows × classes
        groups = domains.labels.copy()
        groups[domains.copies[: 0 if informed else None]] = classes
        means, sizes = group_means(runner, RowRange(space.rows, *domains.source), groups, classes + 1)
        discriminant = partial(_discriminant, means[:-1], sizes[:-1], space.moments[SOURCE])
        return {
            "linear discriminant analysis": _Recipe(discriminant, False, usual),
            "5 nearest neighbours": _Recipe(_neighbors, False, usual),
        }
    scale = np.sqrt(_UNIT_C) * (space.projection.spread if space.unit else 1)  # PCA has divided by the spread
    recipes = {
        "gradient boosting": _Recipe(_boosted_trees, True, large),
        "extra trees": _Recipe(_extra_trees, True, forest),
        "logistic regression on the columns": _Recipe(_logistic_on_columns, True, wide),
        "logistic regression": _Recipe(partial(logistic, scale=scale), False, usual),
        "5 nearest neighbours": _Recipe(_neighbors, False, usual),
    }
    return {name: recipe for name, recipe in recipes.items() if recipe.size}


def members_memory(sizing: Sizing) -> MemoryEstimate:
    layout, (usual, wide, forest, large) = sizing.layout, _sizes(sizing.layout)
    classes, rank, width = layout.n_classes, layout.rank, min(layout.n_features, _MOST_COLUMNS)
    usual, wide, forest = (min(layout.n_source, size + size // 4 + classes) for size in (usual, wide, forest))
    kept, sampled, training = 8 * usual * LEADING_AXES + 16 * (rank + width) * classes, 4 * usual * rank, 64 * rank**2
    if not slots_for(classes):
        leaves = _FOREST * min(forest // 2, _LEAF_VALUES // classes) + bool(large) * _BOOSTING_ROUNDS * _LEAVES
        kept, sampled = kept + leaves * (4 * classes + 32), sampled + 4 * (wide + forest + large) * width
        copies = max(wide * (width + 8 * classes), large * (14 * classes + 32), usual * (rank + 8 * classes))
        training = min(sizing.place.threads, 3) * 4 * copies + kept
    reading = sizing.input_tasks(0) // sizing.place.threads + 4 * usual * rank
    working = sampled + max(reading, training) + sizing.group_tables
    allocations = Allocation("members", kept * (1 + layout.has_known) + 5 * MB, STAGE, None)
    return MemoryEstimate(STAGE, working, (allocations,), seconds=1 + 1e-4 * large)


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
    source, recipes = _Source(draws, inputs, space, columns), _recipes(runner, inputs, space, informed=False)
    held = source.held_out(_sizes(layout)[0])
    members = source.members(runner, recipes, held, domains.copies[:0])
    weights, accuracy = source.stacked(members, held)

    def ensemble(members: list[Member]) -> Ensemble:
        weighed = (replace(member, weight=weight) for member, weight in zip(members, weights, strict=True))
        return Ensemble(tuple(weighed), columns)

    alone = informed = ensemble(members)
    if len(known := domains.known_sample(draws)):
        informed = ensemble(source.members(runner, _recipes(runner, inputs, space, informed=True), held, known))
    return Trained(alone, informed, accuracy)


def _train(recipes: dict[str, _Recipe], found: dict[Any, Sample], name: str) -> Classifier:
    return recipes[name].train(found[recipes[name][1:]])


@dataclass(frozen=True)
class _Source:
    draws: Draws
    inputs: Inputs
    space: PcaSpace
    columns: Columns

    @property
    def domains(self) -> Domains:
        return self.inputs.domains

    def held_out(self, size: int) -> np.ndarray:
        """Rows beyond a sample of `size`. There are none unless the source is clearly larger than that."""
        own = self.domains.n_source - len(self.domains.copies)
        held = np.setdiff1d(self.draws.sample("held out", own, _HELD_OUT), self.domains.own_sample(self.draws, size))
        return held if len(held) >= _HELD_OUT // 16 else held[:0]

    def read(self, rows: np.ndarray, on_columns: bool) -> np.ndarray:
        if not on_columns:
            return self.space.rows.take(rows)
        found = np.empty((len(rows), len(self.columns.chosen)), np.float32)
        for start, stop in cut(0, len(rows), min(self.inputs.layout.step, SAMPLE_VALUES // 2 // found.shape[1])):
            block = self.inputs.take(self.space.projection.features.standardized, rows[start:stop])
            found[start:stop] = self.columns(block)
        return found

    def sample(self, on_columns: bool, size: int, held: np.ndarray, known: np.ndarray) -> Sample:
        domains = self.domains
        own = domains.own_sample(self.draws, size)
        own = np.union1d(np.setdiff1d(own, held), own[np.unique(domains.labels[own], return_index=True)[1]])
        labels = domains.labels[own]
        weights = len(own) * domains.source_priors[labels] / np.bincount(labels)[labels]
        favour = np.clip(_KNOWN_SHARE * len(own) / max(len(known), 1), 1, _KNOWN_WEIGHT)
        rows, weights = np.r_[own, known], np.r_[weights, np.full(len(known), favour)].astype(np.float32)
        seed = int(self.draws.rng("trees").integers(2**30))
        return Sample(self.read(rows, on_columns), domains.labels[rows], weights, domains.n_classes, seed)

    def members(self, runner: Runner, recipes: dict[str, _Recipe], held: np.ndarray, known: np.ndarray) -> list[Member]:
        """Trained side by side."""
        found = {key: self.sample(*key, held, known) for key in {recipe[1:] for recipe in recipes.values()}}
        trained = runner.map(partial(_train, recipes, found), list(recipes))
        return [Member(name, each, recipes[name].on_columns, 1) for name, each in zip(recipes, trained, strict=True)]

    def stacked(self, members: list[Member], held: np.ndarray) -> tuple[list[float], float | None]:
        """The weights under which the `held` rows are likeliest, by expectation-maximisation; and their accuracy."""
        weights, labels = np.full(len(members), 1 / len(members)), self.domains.labels[held]
        if not len(held):
            return weights.tolist(), None
        rows = {on_columns: self.read(held, on_columns) for on_columns in {member.on_columns for member in members}}
        said = [member.classifier(rows[member.on_columns]) for member in members]
        likelihoods = np.column_stack([scores_of(proba, labels) for proba in said]) + 1e-6
        for _ in range(_STEPS):
            credit = weights * ((1 / (likelihoods @ weights)) @ likelihoods) + _PRIOR_ROWS
            weights = credit / credit.sum()
        return weights.tolist(), float(np.mean(best_class(mixture(*zip(weights, said, strict=True))) == labels))
