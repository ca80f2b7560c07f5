"""A bounded sample of both domains, flattened to two dimensions before and after adaptation."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from argda_scale.blocks.readers import STEP_VALUES, Reader

if TYPE_CHECKING:
    from argda_scale.engine.results import Fit

SAMPLE_ROWS = 2_000  # of each domain
_STRETCHES = 40
_COLUMNS = 64  # columns come in order of importance, so the leading ones decide the picture


@dataclass(frozen=True)
class Views:
    """Sampled rows in a shuffled order, so that no domain or class is drawn over the others."""

    before: np.ndarray
    after: np.ndarray
    is_target: np.ndarray
    labels: np.ndarray


def sample_rows(n_rows: int, width: int, rng: np.random.Generator) -> np.ndarray:
    """Ascending row numbers, from evenly spaced stretches: scattered rows would cost a pass over the disk."""
    stretch = max(SAMPLE_ROWS // _STRETCHES, STEP_VALUES // width)
    pool = min(n_rows, stretch * _STRETCHES)
    picks = np.sort(rng.choice(pool, min(pool, SAMPLE_ROWS), replace=False))
    return picks + (n_rows - pool) * (picks // stretch) // (_STRETCHES - 1)


def _leading_columns(source: Reader, rows: np.ndarray) -> np.ndarray:
    batches = np.array_split(rows, min(_STRETCHES, len(rows)))
    return np.concatenate([np.array(source.take(batch)[:, :_COLUMNS], np.float64) for batch in batches])


def _main_axes(points: np.ndarray) -> np.ndarray:
    """The first two principal components. A space of one dimension gets a second of zeros."""
    centred = np.pad(points - points.mean(axis=0), ((0, 0), (0, 1)))
    return centred @ np.linalg.eigh(centred.T @ centred).eigenvectors[:, :-3:-1]


def project(fit: "Fit") -> Views:
    """The same sampled rows in the working space and in the embedding."""
    rng = np.random.default_rng(0)
    width = fit.source_working.shape[1]
    source_rows = sample_rows(len(fit.source_labels), width, rng)
    target_rows = sample_rows(len(fit.labels), width, rng)
    order = rng.permutation(len(source_rows) + len(target_rows))

    def flatten(source: Reader, target: Reader) -> np.ndarray:
        points = np.vstack([_leading_columns(source, source_rows), _leading_columns(target, target_rows)])
        return _main_axes(points)[order]

    return Views(
        before=flatten(fit.source_working, fit.target_working),
        after=flatten(fit.source_embedding, fit.target_embedding),
        is_target=order >= len(source_rows),
        labels=np.concatenate([fit.source_labels[source_rows], fit.labels[target_rows]])[order],
    )
