"""The rows' lengths, which scaling to unit length hides from every later distance."""

from functools import partial

import numpy as np
from scipy import sparse

from argda_scale.basics.domains import SOURCE, TARGET
from argda_scale.basics.spans import Span
from argda_scale.blocks.readers import Block
from argda_scale.blocks.runner import Runner
from argda_scale.preparation.features import Features
from argda_scale.preparation.inputs import Inputs
from argda_scale.preparation.survey import Survey
from argda_scale.safeguard.remoteness import median_and_deviation

_LEAST_DEVIATION = 0.15  # of a log length, so that rows of equal length leave some room
_USUAL = 3  # deviations from the median
_COMMON = 0.02  # a share of the rows
_SHORTEST = 1e-300


def log_lengths(features: Features, block: Block, domain: np.ndarray | int) -> np.ndarray:
    """All 0 unless rows are scaled: the working space then shows their lengths itself."""
    if not features.unit:
        return np.zeros(block.shape[0], np.float32)
    rows = features.standardized(block, domain)
    squares = rows.power(2).sum(axis=1) if sparse.issparse(rows) else np.einsum("ij,ij->i", rows, rows)
    return (np.log(np.clip(squares, _SHORTEST, 1 / _SHORTEST)) / 2).astype(np.float32)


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
    usual[SOURCE, 1] = max(usual[SOURCE, 1], reach / _USUAL)
    return usual


def odd_lengths(usual: np.ndarray, logs: np.ndarray) -> np.ndarray:
    """The deviations by which each length is beyond what is usual on either side."""
    return np.maximum((np.abs(logs[:, None] - usual[:, 0]) / usual[:, 1]).min(axis=1) - _USUAL, 0)


def target_lengths(runner: Runner, features: Features, inputs: Inputs) -> np.ndarray:
    """One more pass over the target's input, if its rows were scaled."""
    if not features.unit:
        return np.zeros(inputs.domains.n_target, np.float32)
    first = inputs.domains.sides[TARGET][0]
    spans = [(first + start, first + stop) for start, stop in runner.parts(inputs.domains.n_target)]
    return np.concatenate(runner.map(partial(_of_span, features, inputs), spans))


def _of_span(features: Features, inputs: Inputs, span: Span) -> np.ndarray:
    return np.concatenate([logs for _, logs in inputs.mapped(partial(log_lengths, features), span)])
