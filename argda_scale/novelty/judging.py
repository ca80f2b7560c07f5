"""Judge a sample of the target by its signs, and pass every target row through the detector that results."""

from collections.abc import Callable
from functools import partial

import numpy as np

from argda_scale.basics.domains import Domains
from argda_scale.basics.samples import Draws
from argda_scale.basics.slates import FEW_CLASSES
from argda_scale.basics.spans import Span
from argda_scale.blocks.layout import Layout
from argda_scale.blocks.needs import Room
from argda_scale.blocks.readers import Reader, RowRange
from argda_scale.blocks.runner import Runner
from argda_scale.blocks.sums import block_means
from argda_scale.novelty.detector import ANCHORS_A_ROW, Detector, distances
from argda_scale.novelty.signs import AXES, BLOCK_ROWS, MOST_VOTES, Sample, Signs, nearest, read_signs
from argda_scale.preparation.working import WorkingSpace

Embed = Callable[[np.ndarray], np.ndarray]
SAMPLE_ROWS = 2_048  # of each domain
MOST_CENTRES = 2_000  # every row is compared with these. Of more class means, a sample still shows which rows are far
_MILD_GAP = 0.5
_FEW_ROWS = 20  # of a smaller sample, the spread of distances is too uncertain to call a row far


def detector_bytes(layout: Layout) -> int:
    """The detector and the target's novelty."""
    centres = min(layout.n_classes, MOST_CENTRES)
    return 4 * (SAMPLE_ROWS * (layout.components + 2) + centres * layout.rank + layout.n_target)


def judging_bytes(room: Room) -> int:
    """Both samples with their copies, the linear model's solver, and then tiles of rows with their novelty."""
    layout = room.layout
    rows = min(layout.n_source, 2 * SAMPLE_ROWS + layout.n_classes) + min(layout.n_target or layout.n, SAMPLE_ROWS)
    axes = min(layout.rank, AXES)
    modelled = layout.n_classes * (layout.n_classes <= FEW_CLASSES)
    sample = rows * (8 * layout.rank + 8 * layout.components + 24 * axes + max(12 * modelled, 20 * BLOCK_ROWS))
    solver = 24 * axes * (layout.n_classes + axes) + 32 * MOST_VOTES * SAMPLE_ROWS
    passing = room.tiles(layout.rank + layout.components + 32, 2) + 4 * layout.n_target
    return detector_bytes(layout) + max(sample + solver, passing)


def log_odds(signs: Signs) -> np.ndarray:
    """The weights are set so that about 0 is seldom passed when no class is new.

    Remoteness counts only with doubt, since a new style of a known class is remote too. Neglect is capped, so that it
    never decides alone. The larger the shift, the more of both is usual. And the more novel the whole target is than
    the rows that the source reaches, the likelier it is that some class is new.
    """
    odds = signs.doubt * (3 + 12 * signs.remoteness) + 1.4 * np.minimum(signs.neglect, 2)
    odds += 2 * signs.rivalry + 4 * signs.ambiguity
    excess = np.clip(odds.mean() - np.average(odds, weights=signs.reached), 0, 1)
    return odds + 2 * excess - 1.75 * signs.gap - 5.7


def _caution(signs: Signs) -> float:
    """The further log odds that a row needs to be set aside.

    A strong shift leaves clusters of known classes as neglected as new ones, and out of the alignment they stay so.
    """
    return 16 * max(signs.gap - _MILD_GAP, 0)


def judge(
    runner: Runner,
    draws: Draws,
    domains: Domains,
    space: WorkingSpace,
    embed: Embed,
    labels: np.ndarray,
    cautious: bool = False,
) -> tuple[Detector, np.ndarray]:
    """The detector, and the novelty of each target row, given their `labels`. A known row's is 0.

    It is `cautious` when the novel rows will be left out of the next round.
    """
    rows, chosen = space.rows, domains.source_sample(draws, "novelty", SAMPLE_ROWS)
    source = target = _distinct(rows.take(chosen), domains.labels[chosen], embed)
    if domains.n_target:
        places = draws.sample("novelty target", domains.n_target, SAMPLE_ROWS)
        target = _distinct(rows.take(domains.target_rows(places)), labels[places], embed)
    signs = read_signs(source, target, space.unit)
    levels = log_odds(signs) - cautious * _caution(signs)
    centres = block_means(source.working, source.labels, domains.n_classes)
    centres = centres[draws.sample("novelty centres", len(centres), MOST_CENTRES)]
    detector = Detector(target.embedded, levels, centres, _usual(source, target, centres, levels))
    task = partial(_judge_span, detector, RowRange(rows, *domains.target), embed, runner.tile)
    spans = runner.spans(domains.n_target, 4, 1)
    novelty = np.concatenate([np.empty(0, np.float32), *(runner.map(task, spans) if spans else ())])
    novelty[domains.known] = 0
    return detector, novelty


def _distinct(working: np.ndarray, labels: np.ndarray, embed: Embed) -> Sample:
    """Without repeats, which would be each other's only neighbours and share out one row's votes."""
    firsts = {(label, row.tobytes()): place for place, (label, row) in enumerate(zip(labels, working, strict=True))}
    kept = np.sort(list(firsts.values()))
    return Sample(working[kept], embed(working[kept]), labels[kept])


def _usual(source: Sample, target: Sample, centres: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """The median of each distance among the anchors that seem of a known class, and from there to its 95% point."""
    familiar = np.flatnonzero(levels < 0).astype(np.int32)
    if len(familiar) < _FEW_ROWS:
        return np.array([[0.0, 0.0], [np.inf, np.inf]])
    links = nearest(target.embedded[familiar], target.embedded, ANCHORS_A_ROW, familiar)
    middle, high = np.quantile(distances(target.working[familiar], centres, links), [0.5, 0.95], axis=0)
    # Far rows must not set their own standard, however many they are.
    radii = np.sqrt([rows.var(axis=0, dtype=np.float64).sum() for rows in (source.working, source.embedded)])
    return np.array([middle, np.maximum(np.minimum(high - middle, radii / 2), middle / 20) + 1e-6])


def _judge_span(detector: Detector, rows: Reader, embed: Embed, tile: int, span: Span) -> np.ndarray:
    return np.concatenate([detector(block, embed(block)) for _, block in rows.blocks(*span, tile)])
