"""What a fit does for the outlier score: it draws the samples, measures the rows' lengths, and declares the memory."""

from functools import partial

import numpy as np

from argda_scale.basics.domains import Domains
from argda_scale.basics.samples import Draws
from argda_scale.basics.spans import Span, cut
from argda_scale.blocks.layout import Layout
from argda_scale.blocks.needs import Room
from argda_scale.blocks.readers import Reader, RowRange
from argda_scale.blocks.runner import Runner
from argda_scale.novelty import scoring
from argda_scale.novelty.detector import AXES, LIMIT, OutlierScore, leading, log_lengths
from argda_scale.novelty.scoring import NEIGHBORS, fit_outlier_score, upper_fence
from argda_scale.preparation.features import Features
from argda_scale.preparation.inputs import Inputs
from argda_scale.preparation.survey import Survey

_LEAST_DEVIATION = 0.2  # of a log length, so that twice or half the usual length is never an outlier
_ANY_LENGTH = np.array([-np.inf, np.inf])
_LABELS_A_BLOCK = 2**16


def detector_bytes(layout: Layout) -> int:
    return 4 * min(layout.n, 3 * scoring.SAMPLE_ROWS) * (min(layout.rank, AXES) + 2)


def fitting_bytes(room: Room) -> int:
    """The samples with their copies and links, and then tiles of rows that are scored."""
    layout = room.layout
    rows = min(layout.n, 4 * scoring.SAMPLE_ROWS + layout.n_classes)
    samples = rows * (48 * min(layout.rank, AXES) + 64 * NEIGHBORS) + 40 * min(layout.n_source, _LABELS_A_BLOCK)
    return detector_bytes(layout) + samples + room.tiles(layout.rank + 8, 4) + 2 * layout.n_target


def fit_detector(draws: Draws, domains: Domains, rows: Reader, lengths: np.ndarray) -> OutlierScore:
    """From the PCA space of all `rows`, and the `usual_lengths`."""
    chosen = domains.source_sample(draws, "outliers", scoring.SAMPLE_ROWS)
    places = draws.sample("outliers target", domains.n_target, scoring.SAMPLE_ROWS)
    taken = np.concatenate([chosen, domains.target_rows(places)])
    parts = [leading(rows.take(taken[start:stop])) for start, stop in cut(0, len(taken), scoring.SAMPLE_ROWS // 4)]
    source, target = np.split(np.concatenate(parts), [len(chosen)])
    return fit_outlier_score(source, domains.labels[chosen], target, lengths)


def novel_rows(runner: Runner, draws: Draws, domains: Domains, rows: Reader) -> np.ndarray:
    """Marks the target rows of no known class for the rounds. Their lengths count only afterwards."""
    detector = fit_detector(draws, domains, rows, _ANY_LENGTH)
    task = partial(_novel_in_span, detector, RowRange(rows, *domains.target), runner.tile)
    novel = np.concatenate(runner.map(task, runner.spans(domains.n_target, 4, 1)))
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
    return np.array([-upper_fence(-source, -target, _LEAST_DEVIATION), upper_fence(source, target, _LEAST_DEVIATION)])
