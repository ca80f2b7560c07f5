"""Warnings about a few columns whose scale decides the distances."""

import warnings

import numpy as np

from argda_scale.basics.domains import SOURCE, TARGET
from argda_scale.basics.settings import PreparationSettings
from argda_scale.blocks.readers import Reader
from argda_scale.errors import AdaptationWarning
from argda_scale.preparation.features import Features, Fence
from argda_scale.preparation.inputs import Inputs
from argda_scale.preparation.survey import Survey

_MIXED_UNITS = 30  # ratio of the largest column's deviation to the median column's
_SWOLLEN = 3  # ratio of a target column's deviation to the largest in the source
_FEWEST_ROWS = 20


def warn_of_units(settings: PreparationSettings, inputs: Inputs, seen: Survey, fence: Fence | None) -> None:
    if settings.standardize or inputs.layout.stays_sparse:
        return
    variances = [Features(False, fence=fence)(sample, side).var(axis=0) for side, sample in enumerate(seen.samples)]
    message = _mixed(variances[SOURCE], inputs.readers[SOURCE])
    if not message and min(map(len, seen.rows)) >= _FEWEST_ROWS:
        message = _swollen(variances[SOURCE], variances[TARGET], inputs.readers[TARGET])
    if message:
        warnings.warn(message, AdaptationWarning, stacklevel=2)


def _mixed(variances: np.ndarray, source: Reader) -> str | None:
    varying = np.sort(variances[variances > 0])
    if len(varying) < 2 or varying[-1] <= max(varying.sum() / 2, _MIXED_UNITS**2 * varying[len(varying) // 2 - 1]):
        return None
    return (
        f"Column {source.column_name(variances.argmax())} holds {varying[-1] / varying.sum():.0%} of the variance, so "
        "it decides nearly every distance. If the columns are in different units, "
        "set standardize to 'joint' or 'domain'."
    )


def _swollen(before: np.ndarray, after: np.ndarray, target: Reader) -> str | None:
    """A scaler that was fitted on the source blows up the columns that hardly vary there."""
    if not (both := (before > 0) & (after > 0)).any():
        return None
    overall = max(1, float(np.median(after[both] / before[both])))
    columns = np.argsort(-after, kind="stable")[: np.count_nonzero(after > _SWOLLEN**2 * overall * before.max())]
    if (share := after[columns].sum() / after.sum()) < 1 / 4:
        return None
    names = ", ".join(map(target.column_name, columns[:8])) + ", ..." * (len(columns) > 8)
    return (
        f"In {target.name}, column{'s' * (len(columns) > 1)} {names} hold{'s' * (len(columns) == 1)} {share:.0%} of "
        "the variance, far more than any column of the source. If a scaler was fitted on the source alone, fit it on "
        "both domains or leave it out. Or set standardize to 'joint'."
    )
