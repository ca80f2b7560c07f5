"""Class scores, and what a propagator offers. Other stages read scores by rows, and never see their storage."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Protocol

import numpy as np

from argda_scale.class_scores import best_class
from argda_scale.domains import Domains
from argda_scale.execution import samples
from argda_scale.execution.estimates import MemoryEstimate, Sizing
from argda_scale.execution.layout import Layout
from argda_scale.execution.runner import Runner
from argda_scale.execution.store import Store
from argda_scale.io.readers import Block, Reader, Span
from argda_scale.method.graph.weights import Graph

RESIDUAL, LARGE_RESIDUAL = 1e-3, 2e-2  # relative
MAX_STEPS = 500
SLOW_ALPHA = 0.98


def residual_goal(n_target: int, slow: bool = True) -> float:
    """Where a large target's solve is `slow`, its labels settle long before the residual does.

    A quick one must go on: a few steps leave an error that differs by class, and estimated priors drift on it.
    """
    return LARGE_RESIDUAL if slow and n_target > samples.SAMPLE_ROWS else RESIDUAL


class Scores(Reader):
    """Target rows × classes, or their top k."""

    @abstractmethod
    def write(self, start: int, block: Block) -> None:
        """Store one tile."""

    def fill(self, runner: Runner, guess: Reader) -> np.ndarray:
        """Store the scores that `guess` computes, and return each row's best class."""
        return np.concatenate(runner.map(partial(self._fill, guess, runner.tile), runner.spans(len(self), 4, 1)))

    def _fill(self, guess: Reader, tile: int, span: Span) -> np.ndarray:
        labels = []
        for first, block in guess.blocks(*span, tile):
            self.write(first, block)
            labels.append(best_class(block))
        return np.concatenate(labels)


@dataclass(frozen=True)
class Spread:
    scores: Reader  # the target rows of F
    steps: int  # passes over the graph
    residual: float  # relative


class Propagator(Protocol):
    """Solves (D - αW) F = Y0, where a source row of Y0 is one-hot."""

    whole_graph: ClassVar[bool]  # whether it needs more than the lower triangle

    def __init__(self, runner: Runner, store: Store, domains: Domains) -> None:
        """`domains` are in the graph's order."""

    seeds: Scores  # the target rows of Y0, to be filled

    def spread(self, graph: Graph, alpha: float) -> Spread: ...

    @staticmethod
    def suits(layout: Layout) -> bool: ...

    @staticmethod
    def memory(sizing: Sizing, spreads: bool) -> MemoryEstimate:
        """Of the stage "propagate". Unless it `spreads`, the seeds are the final scores."""
