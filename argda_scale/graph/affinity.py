"""The bandwidth of the Gaussian affinities of links (Eq. 5)."""

from functools import partial

import numpy as np

from argda_scale.basics.spans import Span
from argda_scale.blocks.readers import Reader
from argda_scale.blocks.runner import Runner
from argda_scale.graph import edge_kernels


def bandwidth(runner: Runner, links: Reader, negligible: float) -> float:
    """The mean squared length of the links that are longer than `negligible`, or 1 if none is."""
    task = partial(_length_sum, links, negligible, runner.tile)
    total, count = runner.total(task, runner.parts(len(links)), 16)
    return float(total / count) if count else 1.0


def _length_sum(links: Reader, negligible: float, tile: int, span: Span) -> np.ndarray:
    return np.sum([edge_kernels.length_sum(block, negligible) for _, block in links.blocks(*span, tile)], axis=0)
