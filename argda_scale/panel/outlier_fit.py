"""Fit the outlier score on a sample of each domain. Time and memory do not grow with the rows.

A shift moves every row, so distance from the source says little until it is set against the distances the other way.
With the domains centred, whitened and at unit length, the log odds that a target row is of no source class are

    a D - log(N + ε) - b V + c G - threshold

D is its squared distance to the nearest source row, whose class is the row's guess. N is its k-occurrence: how often it
is among the k nearest of a source row, where 1 is a fair share. V is the share of its k nearest source rows that vote
for its guess, and G the share of the target rows around it that have their commonest guess. A new class has split
votes, yet is one cluster; a border between two source classes has split votes and split guesses. All four are diffused
over the target's k-NN graph, since a class is many rows, and all but N are centred. The threshold rises with the
shift, and falls as the target as a whole shows new classes.

No label of the target is used: those of a fit are at their worst when a class is new.
"""

from functools import partial

import numpy as np
from scipy import sparse

from argda_scale.class_scores import FEW_CLASSES
from argda_scale.domains import Domains
from argda_scale.execution.executors import Runner
from argda_scale.execution.layout import Layout
from argda_scale.execution.plan import Sizing
from argda_scale.execution.samples import Draws, first_of_each
from argda_scale.execution.sums import block_means
from argda_scale.io.readers import Reader, RowRange, Span, cut
from argda_scale.neighbors.finder import Finder
from argda_scale.neighbors.links import link_rows, link_values
from argda_scale.panel.outlier_score import AXES, LIMIT, SLOPE, OutlierScore, leading, log_distances, log_lengths
from argda_scale.preprocessing.features import Features, unit_rows, whitening
from argda_scale.preprocessing.survey import Inputs, Survey

_LEAST_DEVIATION = 0.2  # of a log length, so that twice or half the usual length is never an outlier
_ANY_LENGTH = np.array([-np.inf, np.inf])
_LABELS_A_BLOCK = 2**16
SAMPLE_ROWS = 1_024  # of each domain
NEIGHBORS = 10
_DISTANCE, _LEAST_OCCURRENCE, _VOTES, _GUESSES = 2.5, 0.1, 6, 2.5  # a, ε, b and c
_THRESHOLD, _RISE = 2.2, 3.3  # with no shift and no sign of a new class, and for each unit of shift
_FALL, _MOST_FALL = 39, 3  # of the threshold, for each unit of either sign; and by the asymmetry in all
_CLUSTER_GAP = 1.2  # a new class is farther from the source than from itself, by this log of squared distances
_SCATTER = 9  # the threshold's rise, by the asymmetry past its full fall times the outliers' shortfall of that gap
_MOST_COSINE_LOST = 0.37  # by a shift alone
_LEAST_SHARE = 0.4  # of the top decile's score: the threshold stays between rows that stand far out and the rest
_LEAST_BY_COSINE = -0.6  # a usual row scores about 0, so most rows are then novel
_ALPHA, _STEPS = 0.9, 20  # of the diffusion over the graph
_RIDGE = 4  # of the within-class covariance, in mean variances
_FEW_ROWS = 3 * NEIGHBORS  # a smaller sample has no clusters to judge
_DEVIATIONS = 3.5  # the usual limit of a modified z-score
_COMMON = 0.99  # the source's values up to a deviation past this quantile are usual, however far from the median


def detector_bytes(layout: Layout) -> int:
    return 4 * min(layout.n, 3 * SAMPLE_ROWS) * (min(layout.rank, AXES) + 2)


def fitting_bytes(sizing: Sizing) -> int:
    """The samples with their copies and links, and then tiles of rows that are scored."""
    layout = sizing.layout
    rows = min(layout.n, 4 * SAMPLE_ROWS + layout.n_classes)
    samples = rows * (48 * min(layout.rank, AXES) + 64 * NEIGHBORS + 4 * min(layout.n_classes, FEW_CLASSES)) + 40 * min(
        layout.n_source, _LABELS_A_BLOCK
    )
    return detector_bytes(layout) + samples + sizing.tiles(layout.rank + 8, 4) + 2 * layout.n_target


def fit_detector(draws: Draws, domains: Domains, rows: Reader, lengths: np.ndarray) -> OutlierScore:
    """From the PCA space of all `rows`, and the `usual_lengths`."""
    chosen = domains.source_sample(draws, "outliers", SAMPLE_ROWS)
    places = draws.sample("outliers target", domains.n_target, SAMPLE_ROWS)
    taken = np.concatenate([chosen, domains.target_rows(places)])
    parts = [leading(rows.take(taken[start:stop])) for start, stop in cut(0, len(taken), SAMPLE_ROWS // 4)]
    source, target = np.split(np.concatenate(parts), [len(chosen)])
    return fit_outlier_score(source, domains.labels[chosen], target, lengths)


def novel_rows(runner: Runner, draws: Draws, domains: Domains, rows: Reader) -> np.ndarray:
    """Marks the target rows of no known class for the rounds. Their lengths count only afterwards."""
    detector = fit_detector(draws, domains, rows, _ANY_LENGTH)
    task = partial(_novel_in_span, detector, RowRange(rows, *domains.target), runner.tile)
    novel = np.concatenate(runner.map(task, runner.parts(domains.n_target)))
    novel[domains.known] = False
    return novel


def _novel_in_span(detector: OutlierScore, rows: Reader, tile: int, span: Span) -> np.ndarray:
    return np.concatenate([detector(block, np.zeros(len(block))) > LIMIT for _, block in rows.blocks(*span, tile)])


def usual_lengths(features: Features, inputs: Inputs, seen: Survey) -> np.ndarray:
    """The least and the greatest log length that is usual in either domain's sample."""
    source, target = (
        log_lengths(features, features.standardized(rows, inputs.domains.domain_of(side, places)))
        if len(places)
        else np.empty(0)
        for side, (rows, places) in enumerate(zip([*seen.samples, None], seen.rows, strict=False))
    )
    return np.array([-upper_limit(-source, -target, _LEAST_DEVIATION), upper_limit(source, target, _LEAST_DEVIATION)])


def fit_outlier_score(source: np.ndarray, labels: np.ndarray, target: np.ndarray, lengths: np.ndarray) -> OutlierScore:
    """From rows of the PCA space, and the least and the greatest usual log length.

    The source's `labels` have every class number. The target may be empty.
    """
    source, target = leading(source), leading(target)
    kept = _distinct(np.column_stack([source, labels]))
    source, labels, target = source[kept], labels[kept], target[_distinct(target)]
    means = block_means(source, labels, labels.max() + 1)
    anchors = source[: 2 * SAMPLE_ROWS]  # with thousands of classes, some of them still show what is far
    within = log_distances(_neighbors(anchors, 1))
    across = log_distances(Finder(anchors)(target, 1)) if len(target) else np.empty(0)
    radius = np.sqrt(np.square(source - means[labels], dtype=np.float64).sum(axis=1).mean())  # of a class: never far
    farthest = np.log(max(upper_limit(np.exp(within), np.exp(across)), radius))
    levels = SLOPE * (across - farthest)
    if min(len(source), len(target)) >= _FEW_ROWS:
        levels = np.logaddexp(levels, _log_odds(*_aligned(source, labels, means, target), labels))
    levels = np.concatenate([np.full(len(anchors), -np.inf), levels]).astype(np.float32)
    return OutlierScore(np.concatenate([anchors, target]), levels, np.array([farthest, *lengths]))


def upper_limit(source: np.ndarray, target: np.ndarray, least_deviation: float = 0) -> float:
    """The greatest value that is usual in either domain. Medians set it, so that outliers in the target cannot."""
    limits = []
    for values in filter(len, (source, target)):
        deviation = max(1.4826 * np.median(np.abs(values - (median := np.median(values)))), least_deviation)
        limits.append(median + _DEVIATIONS * deviation)
        if values is source:  # which may have a long tail of its own
            limits.append(np.quantile(source, _COMMON) + deviation)
    return float(max(limits))


def _distinct(rows: np.ndarray) -> np.ndarray:
    """Places in a fixed random order, but for those of duplicates, which would be each other's only neighbours."""
    places = {row.tobytes(): place for place, row in enumerate(rows)}
    return np.random.default_rng(0).permutation(np.fromiter(places.values(), int))


def _log_odds(near: np.ndarray, far: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Of each target row in `far`, by the formula above. The `labels` are of the source's rows in `near`."""
    links = Finder(near)(far, NEIGHBORS)
    distances, voters = link_values(links)[:, 0], labels[link_rows(links)]
    guesses = voters[:, 0]
    in_source = np.bincount(labels)
    in_target = np.bincount(guesses, minlength=len(in_source))
    weights = (in_target / in_source)[labels]  # so that label shift is no novelty
    voted = link_rows(Finder(far)(near, NEIGHBORS))
    votes = np.bincount(voted.ravel(), np.repeat(weights, NEIGHBORS), len(far)) / NEIGHBORS
    graph = _graph(around := _neighbors(far, NEIGHBORS))
    asked = np.arange(NEIGHBORS) < in_source[guesses, None]  # a rare class cannot fill all k places
    for_guess = (voters == guesses[:, None]).mean(axis=1, where=asked)
    evidence = _diffused(graph, _DISTANCE * distances - _VOTES * for_guess)
    commonest = np.argsort(-in_target, kind="stable")[:FEW_CLASSES]
    evidence += _GUESSES * _diffused(graph, (guesses[:, None] == commonest).astype(np.float32)).max(axis=1)
    odds = evidence - evidence.mean() - np.log(_diffused(graph, votes) + _LEAST_OCCURRENCE)

    # A larger sample has nearer neighbours, so the domains are compared on as many rows of each class.
    matched = near[first_of_each(labels, in_target)]
    if len(matched) < _FEW_ROWS:
        return odds - _THRESHOLD
    within, across = link_values(_neighbors(matched, 1)), _squares(far, matched)
    back = _squares(matched, far[first_of_each(guesses, in_source)])

    # The asymmetry of the Chamfer distance: a shift lengthens both ways, and a new class only that from the target.
    asymmetry = max(across.mean() - back.mean(), 0)
    rise = _RISE * max(back.mean() - within.mean(), 0)
    threshold = max(_THRESHOLD + rise - min(_FALL * asymmetry, _MOST_FALL), _LEAST_SHARE * np.quantile(odds, 0.9))

    # Noise that scatters some rows is asymmetric too, but it leaves them nearly as far from each other.
    top = odds >= np.quantile(odds, 0.8)
    gap = np.log((distances[top].mean() + 1e-6) / (link_values(around)[top, : NEIGHBORS // 2].mean() + 1e-6))
    threshold += _SCATTER * max(asymmetry - _MOST_FALL / _FALL, 0) * max(_CLUSTER_GAP - gap, 0)

    # With no class in common both ways are alike again. But a shift lowers the cosines to the source's rows and to its
    # centroids in step, and clusters that are none of its classes lower the second far more.
    centroids = unit_rows(block_means(near, labels, len(in_source)))
    usual, found = (
        _cosine(_squares(unit_rows(_diffused(walk, rows)), centroids))
        for walk, rows in ((_graph(_neighbors(matched, NEIGHBORS)), matched), (graph, far))
    )
    lost = usual * _cosine(across) / max(_cosine(within), _cosine(across)) - found
    return odds - min(threshold, max(_FALL * (_MOST_COSINE_LOST - lost), _LEAST_BY_COSINE))


def _cosine(squares: np.ndarray) -> float:
    """The median, from squared distances between unit rows. It stays above 0, so that it can divide."""
    return max(1 - float(np.median(squares)) / 2, 1e-6)


def _aligned(
    source: np.ndarray, labels: np.ndarray, means: np.ndarray, target: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Both about the source's mean, whitened by its within-class covariance, and at unit length.

    The target is first moved onto the source, by its rows' median gap to their nearest source rows' class means.
    Unlike the gap between the domains' means, that is not misled by label shift or by outliers.
    """
    within = (source - means[labels])[:, :AXES].astype(np.float64)
    covariance = within.T @ within / len(within)
    whiten, centre = whitening(covariance, _RIDGE * covariance.diagonal().mean()), source.mean(axis=0, dtype=np.float64)

    def directions(rows: np.ndarray) -> np.ndarray:
        return unit_rows((rows - centre)[:, :AXES] @ whiten).astype(np.float32)

    near = Finder(directions(source))
    starts = (near(directions(rows), 1) for rows in (target, target - target.mean(axis=0) + centre))
    links = min(starts, key=lambda links: np.median(link_values(links)))  # as they lie, or with the means matched
    return near.rows, directions(target - np.median(target - means[labels[link_rows(links)[:, 0]]], axis=0))


def _squares(queries: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Each query's squared distance to the nearest of `rows`."""
    return link_values(Finder(rows)(queries, 1))[:, 0].astype(np.float64)


def _neighbors(rows: np.ndarray, k: int) -> np.ndarray:
    """Each row's links to the `k` nearest others."""
    return Finder(rows)(rows, k, np.arange(len(rows), dtype=np.int32))


def _graph(links: np.ndarray) -> sparse.csr_array:
    """The random walk on the symmetric k-NN graph."""
    ends, n = link_rows(links).ravel(), len(links)
    graph = sparse.csr_array((np.ones(len(ends), np.float32), ends, np.arange(n + 1) * NEIGHBORS), (n, n))
    graph = graph + graph.T
    return sparse.diags_array(1 / graph.sum(axis=1)) @ graph


def _diffused(graph: sparse.csr_array, values: np.ndarray) -> np.ndarray:
    diffused = values
    for _ in range(_STEPS):
        diffused = (1 - _ALPHA) * values + _ALPHA * (graph @ diffused)
    return diffused
