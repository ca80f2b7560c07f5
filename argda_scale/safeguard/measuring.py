"""Measure the lengths of the fitted rows, and what is usual among them."""

from functools import partial

import numpy as np

from argda_scale.basics.domains import SOURCE, TARGET
from argda_scale.basics.spans import Span
from argda_scale.blocks.runner import Runner
from argda_scale.preparation.features import Features
from argda_scale.preparation.inputs import Inputs
from argda_scale.preparation.survey import Survey
from argda_scale.safeguard.lengths import USUAL, log_lengths
from argda_scale.safeguard.remoteness import median_and_deviation

_LEAST_DEVIATION = 0.15  # of a log length, so that rows of equal length leave some room
_COMMON = 0.02  # a share of the rows


def usual_lengths(features: Features, inputs: Inputs, seen: Survey) -> np.ndarray:
    """The median and the deviation of the log lengths in each side's sample.

    A length that is common in the source is usual, however far from the median, as is that of a row of all noes.
    """
    samples = [
        log_lengths(features, rows, inputs.domains.domain_of(side, seen.rows[side]))
        for side, rows in enumerate(seen.samples)
        if rows.shape[0]
    ]
    usual = np.maximum([median_and_deviation(logs) for logs in samples], [-np.inf, _LEAST_DEVIATION])
    reach = np.quantile(np.abs(samples[SOURCE] - usual[SOURCE, 0]), 1 - _COMMON, method="lower")
    usual[SOURCE, 1] = max(usual[SOURCE, 1], reach / USUAL)
    return usual


def target_lengths(runner: Runner, features: Features, inputs: Inputs) -> np.ndarray:
    """One more pass over the target's input, if its rows were scaled."""
    if not features.unit:
        return np.zeros(inputs.domains.n_target, np.float32)
    first = inputs.domains.sides[TARGET][0]
    spans = [(first + start, first + stop) for start, stop in runner.parts(inputs.domains.n_target)]
    return np.concatenate(runner.map(partial(_of_span, features, inputs), spans))


def _of_span(features: Features, inputs: Inputs, span: Span) -> np.ndarray:
    return np.concatenate([logs for _, logs in inputs.mapped(partial(log_lengths, features), span)])
