"""Point-set registration: move a model's anchors along with the drift, and choose an update's source.

Pseudo-labels alone would pass every error on to the next batch. So the anchors, whose labels are true, are moved onto
the rows of the latest batch: by a rotation with a translation (Wasserstein Procrustes), and then by a translation for
each class. These maps are too simple to follow a minority of wrong labels. A map is kept only if it brings the anchors
nearer to held-out rows. All distances are on the leading axes of the model's PCA space.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from argda_scale.domains import TARGET
from argda_scale.execution.samples import first_of_each
from argda_scale.io import sparse
from argda_scale.io.readers import STEP_VALUES, Block, cut
from argda_scale.model.drift import AXES, group_means, has_shifted, projection_step, whitening_of
from argda_scale.model.exemplars import FLOOR, Exemplars, quotas
from argda_scale.preprocessing.features import Projection, as_float

_CLASS_STEPS, _MIXED_STEPS = 6, 3  # of matching rows and solving for the map
_PULL = 0.05  # of the rotation towards the identity, as a share of an axis's mean variance
_MOST_PAIRS, _MOST_HELD, _MATCHED_AT_ONCE = 2_048, 512, 512
_FEWEST_ROWS = 20  # to hold out; and the anchors that can stand for a class alone
_SEPARATE = 0.6  # the least separation of the classes at which pseudo-labels can be built on
_NEIGHBORS = 10
_QUANTILES, _CHANGED = np.linspace(0.05, 0.95, 10), 0.05  # the latter as a share of the range that they span
_JUMP = 2  # in deviations within a class: a batch this far from the last did not get there by drift
_STALE = 0.05  # the fall in the cosine of the class means at which anchors mislead
_SIGNIFICANT, _LEAST_GAIN = 3, 0.005  # in standard errors, and as a share of the distance
_ALIKE = 1.5  # how much farther from the anchors than from each other the rows may stay, for the map to explain them


class _Pairs(NamedTuple):
    """Equally many anchors and target rows of each class, so that a change of class priors is not taken for a move."""

    old: np.ndarray
    new: np.ndarray
    by_class: list[np.ndarray]  # the places that are matched together: within a class,
    mixed: list[np.ndarray]  # and regardless of it


Move = Callable[[np.ndarray, _Pairs], np.ndarray]


def leading_axes(rows: Block, projection: Projection, domains: np.ndarray | None = None) -> np.ndarray:
    """Input rows on the leading axes of the PCA space. Without `domains`, they are in the target's units."""
    domains = np.broadcast_to(TARGET, rows.shape[0]) if domains is None else domains
    spans = cut(0, rows.shape[0], projection_step(projection))
    return np.concatenate([projection(rows[a:b], domains[a:b])[:, :AXES] for a, b in spans], dtype=float)


def nearest_state(
    exemplars: Exemplars,
    projection: Projection,
    sample: Block,
    domains: np.ndarray,
    apart: bool,
    rng: np.random.Generator,
) -> Exemplars:
    """The exemplars, rolled back to the earlier state that a `sample` of the next batch is nearest to.

    If the batch is nearer to the older rows than to the latest ones, the latest go. If it is nearer still to the
    anchors as they were first given, only those stay. With `apart`, each batch has a scale of its own.
    """

    def placed(rows: Block, domains: np.ndarray | None = None) -> np.ndarray:
        shift, scale = projection.features.shift, projection.features.scale
        if apart and shift is not None and scale is not None:
            if sparse.issparse(rows) or rows.dtype == np.float16:  # whose squares would overflow
                rows = as_float(rows, keep_sparse=False)
            rows = (rows - rows.mean(axis=0)) / np.where((spread := rows.std(axis=0)) > 0, spread, 1)
            rows, domains = rows * scale[TARGET] + shift[TARGET], None
        return leading_axes(rows, projection, domains)

    if sample.shape[0] < _FEWEST_ROWS:
        return exemplars
    labels, anchor, older = exemplars.labels, exemplars.anchor, exemplars.older
    points = leading_axes(exemplars.rows, projection)
    white = whitening_of(points[anchor], labels[anchor])
    held = rng.permutation(placed(sample, domains))[:_MOST_HELD].clip(-1e15, 1e15) @ white
    gaps = partial(_gaps, held, white)
    # Every state is shown by equally many rows of a class, since more rows would be nearer.
    latest, anchors = (np.bincount(labels[rows], minlength=labels.max() + 1) for rows in (exemplars.latest, anchor))
    limits = np.minimum(np.where(latest, latest, FLOOR), np.minimum(anchors, -(-_MOST_PAIRS // len(anchors))))
    limits[_MOST_PAIRS:] = 0

    def state(*kinds: np.ndarray) -> np.ndarray:
        rows = np.concatenate([np.flatnonzero(kind) for kind in kinds])
        return rows[first_of_each(labels[rows], limits)]

    kept, rows = exemplars, state(exemplars.latest, older, anchor)
    if _nearer(gaps(points[previous := state(older, anchor)]), gaps(points[rows])):
        kept, rows = replace(exemplars, latest=older).subset(anchor | older), previous
    first, origins = exemplars.subset(anchor), points[anchor]
    if exemplars.origins is not None:
        first, origins = replace(first, rows=exemplars.origins, origins=None), placed(exemplars.origins)
    shown = first_of_each(first.labels, limits)
    if not _nearer(gaps(origins[shown]), current := gaps(points[rows])):
        return kept
    # A class may have drifted into the first place of another. Where the labels differ, only a jump leads back.
    old, new = (_squared_distances(held, each @ white).argmin(axis=1) for each in (origins[shown], points[rows]))
    jumped = np.square(current).mean() - np.square(gaps(origins[shown])).mean() > _JUMP**2
    returned = jumped or np.mean(first.labels[shown][old] == labels[rows][new]) > 0.5
    return replace(first, latest=~first.anchor) if returned else kept


def column_order(rows: np.ndarray, sample: np.ndarray) -> np.ndarray:
    """The order of the columns of `sample` in which their quantiles best match those of `rows`.

    Only the columns whose quantiles have clearly changed may move.
    """
    old, new = (np.quantile(each, _QUANTILES, axis=0).T for each in (rows, sample))
    order, changes = np.arange(len(old)), np.abs(new - old).mean(axis=1)
    spreads = np.minimum(old[:, -1] - old[:, 0], new[:, -1] - new[:, 0])
    moved = np.argsort(-changes, kind="stable")[:_MATCHED_AT_ONCE]
    moved = moved[changes[moved] > _CHANGED * spreads[moved]]
    order[moved] = moved[linear_sum_assignment(_squared_distances(old[moved], new[moved]))[1]]
    return order


def misfit(points: np.ndarray, exemplars: Exemplars) -> float:
    """How unlike the latest batch's class means are to the remembered ones, even after a common translation.

    It is the squared distance between the two, over the scatter between classes: 2 - 2 cos θ for a rotation by θ.
    """
    labels, n_classes, found = exemplars.labels, exemplars.labels.max() + 1, []
    anchors = exemplars.anchor & ~exemplars.latest
    after, n, n_noise = _class_means(points[exemplars.latest], labels[exemplars.latest], n_classes)
    for rows in (anchors, exemplars.older):
        before, m, m_noise = _class_means(points[rows], labels[rows], n_classes)
        if not (weights := m * n / np.maximum(m + n, 1)).any():
            continue
        steps, noise = after - before, np.average(m_noise + n_noise, weights=weights)
        found.append((np.average(np.square(steps).sum(axis=1), weights=weights) - noise) / _scatter(before, m))
        if np.count_nonzero(weights) > 1:
            found.append((_scatter(steps, weights) - noise) / _scatter(before, weights))
    return float(min(found, default=0))


def _scatter(means: np.ndarray, weights: np.ndarray) -> float:
    deviations = means - np.average(means, axis=0, weights=weights)
    return float(np.average(np.square(deviations).sum(axis=1), weights=weights)) or np.finfo(float).eps


def registered(exemplars: Exemplars, projection: Projection, rng: np.random.Generator) -> tuple[Exemplars, np.ndarray]:
    """The exemplars, moved if a map explains the drift, and whether each is to be in the next update's source."""
    labels, latest, features = exemplars.labels, exemplars.latest, projection.features
    earlier = exemplars.anchor & ~latest  # the known rows of the fitted target are in place already
    # Older rows lag behind the drift, so they only fill up a small batch, or a class that it lacks.
    recent, sizes = np.flatnonzero(~exemplars.anchor), np.bincount(labels[exemplars.anchor])
    total = max(int(latest.sum()), 2 * FLOOR * len(sizes))
    everything = exemplars.anchor | latest
    everything[recent[first_of_each(labels[recent], quotas(sizes / sizes.sum(), total))]] = True
    anchors = everything & _filled(labels, exemplars.anchor)
    if not earlier.any():
        return exemplars, everything
    points = leading_axes(exemplars.rows, projection)
    white = whitening_of(points[earlier], labels[earlier])
    if _separation(points[earlier] @ white, labels[earlier], rng) < _SEPARATE:
        return exemplars, anchors  # unlabelled rows do not show where overlapping classes have gone

    rows = rng.permutation(np.flatnonzero(latest))
    held, fitted = np.split(rows, [min(len(rows) // 2, _MOST_HELD)])
    trial, whole = (_paired(labels, np.flatnonzero(earlier), each[:_MOST_PAIRS]) for each in (fitted, rows))
    if min(len(held), len(trial.new)) < _FEWEST_ROWS:
        return exemplars, everything
    # Rows that lie at the anchors of a class that has none of them are mislabelled, and no sign of a move.
    absent = earlier & (np.bincount(labels[trial.new], minlength=labels.max() + 1) == 0)[labels]
    absent[absent] = first_of_each(labels[absent], np.full(labels.max() + 1, np.bincount(labels[trial.new]).max()))

    def gaps(rows: np.ndarray) -> np.ndarray:
        return _gaps(points[held] @ white, white, np.r_[rows, points[absent][:_MOST_PAIRS]])

    # A step cannot be taken back through a kernel, and would make sparse rows dense. Such anchors would hold the
    # labels back once they are left behind, so they rest until the data returns to them.
    if features.keep_sparse or features.kernel:
        cosines = _cosines(points @ white, labels, earlier, latest)
        if np.isnan(exemplars.cosines).any():
            exemplars = replace(exemplars, cosines=cosines)
        if (cosines < exemplars.cosines - _STALE).any():
            return exemplars, everything & _filled(labels, ~earlier)
    elif moves := _helpful([_rigid, partial(_by_class, labels, white)], points, trial, gaps):
        moved = points
        for move in moves:
            moved = np.where(latest[:, None], points, move(moved, whole))
        return _displaced(exemplars, projection, moved - points), everything
    apart = _nearer(gaps(points[trial.new]), gaps(points[trial.old]))
    if apart or has_shifted(points[earlier], labels[earlier], points[latest], rng):
        return exemplars, everything
    return exemplars, anchors  # they cover the target, so pseudo-labels could add only their errors


def _helpful(
    moves: list[Move], points: np.ndarray, pairs: _Pairs, gaps: Callable[[np.ndarray], np.ndarray]
) -> list[Move]:
    """The moves that each bring the anchors nearer to the held-out rows. None, if the anchors end up far even so."""
    kept: list[Move] = []
    left = gaps(points[pairs.old])
    for move in moves:
        moved = move(points, pairs)
        moved[pairs.new] = points[pairs.new]
        if _nearer(reached := gaps(moved[pairs.old]), left):
            kept, points, left = [*kept, move], moved, reached
    return kept if left[:, 0].mean() <= _ALIKE * gaps(points[pairs.new])[:, 0].mean() else []


def _filled(labels: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """The mask `chosen`, with all the rows of each class that has too few in it."""
    return chosen | (np.bincount(labels[chosen], minlength=labels.max() + 1) < _FEWEST_ROWS)[labels]


def _separation(rows: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> float:
    """The accuracy of the nearest other row, or of the nearest class mean if that is better: 0 by chance, 1 at best."""
    asked, counts, hits = rng.permutation(len(rows))[:_MOST_HELD], np.bincount(labels), np.zeros(2)
    means = group_means(rows, labels, counts)
    for places in np.array_split(asked, 1 + len(asked) * len(rows) // STEP_VALUES):
        distances = _squared_distances(rows[places], rows)
        distances[np.arange(len(places)), places] = np.inf
        answers = labels[distances.argmin(axis=1)], _squared_distances(rows[places], means).argmin(axis=1)
        hits += np.equal(answers, labels[places]).sum(axis=1)
    chance = np.square(counts / len(labels)).sum()
    return float((hits.max() / len(asked) - chance) / (1 - chance or 1))


def _cosines(points: np.ndarray, labels: np.ndarray, old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Two cosines of the `old` and `new` rows' class means: each set about its own centre, and both about the new."""
    before, m, m_noise = _class_means(points[old], labels[old], labels.max() + 1)
    after, n, n_noise = _class_means(points[new], labels[new], labels.max() + 1)
    weights = m * n / np.maximum(m + n, 1)
    centres = [np.average(means, axis=0, weights=weights) for means in (before, after)]
    after -= centres[1]

    def size(means: np.ndarray, noise: np.ndarray) -> float:  # less the sampling error, but for a quarter at least
        return max(weights @ (np.square(means).sum(axis=1) - noise), weights @ np.square(means).sum(axis=1) / 4)

    def cosine(means: np.ndarray) -> float:
        return weights @ (means * after).sum(axis=1) / (np.sqrt(size(means, m_noise) * size(after, n_noise)) or 1)

    return np.array([cosine(before - centre) for centre in centres]).clip(max=1)


def _class_means(rows: np.ndarray, labels: np.ndarray, n_classes: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The class means, their counts of rows, and their squared sampling errors."""
    counts = np.bincount(labels, minlength=n_classes)
    means = group_means(rows, labels, counts)
    variance = np.square(rows - means[labels]).sum() / max(len(rows) - np.count_nonzero(counts), 1)
    return means, counts, variance / np.maximum(counts, 1)


def _paired(labels: np.ndarray, old: np.ndarray, new: np.ndarray) -> _Pairs:
    sizes = np.minimum(*(np.bincount(labels[rows], minlength=labels.max() + 1) for rows in (old, new)))
    old, new = (rows[first_of_each(labels[rows], sizes)] for rows in (old, new))
    old, new = (rows[np.argsort(labels[rows], kind="stable")] for rows in (old, new))

    def dealt(places: np.ndarray) -> list[np.ndarray]:
        hands = -(-len(places) // _MATCHED_AT_ONCE)
        return [places[hand::hands] for hand in range(hands)]

    classes = np.split(np.arange(len(old)), np.cumsum(sizes[sizes > 0]))
    return _Pairs(old, new, [hand for places in classes for hand in dealt(places)], dealt(np.arange(len(old))))


def _matched(old: np.ndarray, new: np.ndarray, groups: list[np.ndarray]) -> np.ndarray:
    """The place in `new` of each old row's partner, by optimal transport within each group."""
    partners = np.empty(len(old), int)
    for places in groups:
        partners[places] = places[linear_sum_assignment(_squared_distances(old[places], new[places]))[1]]
    return partners


def _squared_distances(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.maximum(np.square(left).sum(axis=1)[:, None] + np.square(right).sum(axis=1) - 2 * left @ right.T, 0)


def _gaps(held: np.ndarray, white: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The distances from each held-out row to its nearest `rows`, ascending. `held` is whitened already."""
    return np.sqrt(np.sort(_squared_distances(held, rows @ white), axis=1)[:, :_NEIGHBORS])


def _nearer(gaps: np.ndarray, than: np.ndarray) -> bool:
    """Whether the first gaps are significantly smaller, by a paired test."""
    gains = (than - gaps).mean(axis=1)
    return bool(gains.mean() > max(_SIGNIFICANT * gains.std() / np.sqrt(len(gains)), _LEAST_GAIN * than.mean()))


def _rigid(points: np.ndarray, pairs: _Pairs) -> np.ndarray:
    """Rotate and translate the points. Pseudo-labels lag behind the drift, so only the first matchings use them."""
    centred, centre = points - points[pairs.old].mean(axis=0), points[pairs.new].mean(axis=0)
    old, new = centred[pairs.old], points[pairs.new] - centre
    rotation = np.eye(points.shape[1])
    pull = _PULL * np.square(old).sum(axis=0).mean() * rotation
    for groups in _CLASS_STEPS * [pairs.by_class] + _MIXED_STEPS * [pairs.mixed]:
        left, _, right = np.linalg.svd(old.T @ new[_matched(old @ rotation, new, groups)] + pull)
        rotation = left @ right
    return centred @ rotation + centre


def _by_class(labels: np.ndarray, white: np.ndarray, points: np.ndarray, pairs: _Pairs) -> np.ndarray:
    """Translate each class, by a shift that is shrunk as far as chance could have made it (James-Stein)."""
    old, new, classes = points[pairs.old] @ white, points[pairs.new] @ white, labels[pairs.old]
    shifts, _, noise = _class_means(new - old, classes, labels.max() + 1)
    for _ in range(_MIXED_STEPS):
        shifts = _class_means(new[_matched(old + shifts[classes], new, pairs.mixed)] - old, classes, len(shifts))[0]
    kept = np.maximum(1 - noise / np.maximum(np.square(shifts).sum(axis=1), np.finfo(float).eps), 0)
    return points + (kept[:, None] * shifts @ np.linalg.inv(white))[labels]


def _displaced(exemplars: Exemplars, projection: Projection, steps: np.ndarray) -> Exemplars:
    """The exemplars, moved by these `steps` on the leading axes, which are taken back to the input's units."""
    features, rows = projection.features, exemplars.rows.copy()
    back = projection.basis[:, : steps.shape[1]].T
    for span in (slice(*span) for span in cut(0, len(rows), projection_step(projection))):
        step = steps[span].astype(back.dtype) @ back * np.float64(projection.spread)
        if features.unit:
            step *= np.linalg.norm(features.standardized(rows[span], TARGET), axis=1, keepdims=True)
        rows[span] += step if features.scale is None else step * features.scale[TARGET]
    return replace(exemplars.with_origins(), rows=rows)
