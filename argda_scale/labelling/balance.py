"""Fit the readout that draws the target's class shares towards the expected ones."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from argda_scale.basics import samples
from argda_scale.basics.samples import SAMPLE_VALUES, spaced_rows
from argda_scale.basics.spans import Span
from argda_scale.blocks.needs import Room
from argda_scale.blocks.readers import Reader
from argda_scale.blocks.runner import Runner
from argda_scale.labelling.readout import Readout, shares

_STEPS = 10
_FOLLOWING = 0.375


@dataclass(frozen=True)
class Balanced:
    readout: Readout
    labels: np.ndarray
    moved: float  # the share of labels that balancing changed


def balancing_bytes(room: Room) -> int:
    layout = room.layout
    return 20 * min(SAMPLE_VALUES, layout.n_target * layout.n_classes) + room.tiles(layout.n_classes, 3)


def balance(
    runner: Runner, scores: Reader, expected: np.ndarray, strength: float, aside: np.ndarray | None = None
) -> Balanced:
    """Fit one factor a class on a sample of the rows that are not set `aside`, and apply it to all."""
    sample = _sample(scores, aside)
    return _applied(runner, scores, sample, class_factors(sample, expected, strength) * (expected > 0))


def follow(
    runner: Runner, scores: Reader, source_shares: np.ndarray, strength: float, aside: np.ndarray | None
) -> Balanced:
    """The reverse, for a target with shares of its own: the scores come from the source, and lean to the source's.

    Bayes' rule would multiply by the whole ratio of the shares. A shift skews them too, so only a root is used.
    """
    sample = _sample(scores, aside)
    factors = (sample.mean(axis=0, dtype=np.float64) / source_shares) ** (_FOLLOWING * strength)
    return _applied(runner, scores, sample, factors / factors.max())


def _sample(scores: Reader, aside: np.ndarray | None) -> np.ndarray:
    rows, classes = scores.shape
    places = spaced_rows(rows, classes, samples.LARGE_SAMPLE_ROWS)
    return shares(scores.take(places if aside is None else places[~aside[places]]))


def _applied(runner: Runner, scores: Reader, sample: np.ndarray, factors: np.ndarray) -> Balanced:
    readout = Readout(factors.astype(np.float32))
    moved = float(np.mean(sample.argmax(axis=1) != (sample * readout.factors).argmax(axis=1)))
    return Balanced(readout, best_classes(runner, scores, readout), moved)


def class_factors(sample: np.ndarray, expected: np.ndarray, strength: float) -> np.ndarray:
    """u, after repeating u = (u · expected / column means of G) ^ strength, with G = shares · u by unit rows."""
    factors = np.ones(len(expected))
    if strength:
        sample = sample.astype(np.float64)
        for _ in range(_STEPS):
            # The column means of G are u times this, so u cancels, and an absent class gives no 0 / 0.
            factors = (expected / ((1 / (sample @ factors)) @ sample / len(sample))) ** strength
    return factors / factors.max()


def best_classes(runner: Runner, scores: Reader, readout: Readout) -> np.ndarray:
    return np.concatenate(runner.map(partial(_label, scores, readout, runner.tile), runner.spans(len(scores), 4, 1)))


def _label(scores: Reader, readout: Readout, tile: int, span: Span) -> np.ndarray:
    blocks = scores.blocks(*span, tile)
    return np.concatenate([readout(block).argmax(axis=1).astype(np.int32) for _, block in blocks])
