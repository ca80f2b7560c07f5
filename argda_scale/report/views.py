"""A bounded sample of both domains, flattened to two dimensions before and after adaptation."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from argda_scale.blocks.readers import Reader

if TYPE_CHECKING:
    from argda_scale.engine.results import Fit

SAMPLE_ROWS = 2_000  # of each domain
_BATCH_ROWS = 128
_COLUMNS = 64  # columns come in order of importance, so the leading ones decide the picture


@dataclass(frozen=True)
class Views:
    """Sampled rows in a shuffled order, so that no domain or class is drawn over the others."""

    before: np.ndarray
    after: np.ndarray
    is_target: np.ndarray
    rows: np.ndarray  # the number of each in its own domain
    labels: np.ndarray  # -1 for a target row


def _leading_columns(reader: Reader, rows: np.ndarray) -> np.ndarray:
    """A scratch table is read a row at a time, which costs a seek for each and not a pass over the disk."""
    batches = np.array_split(rows, -(-len(rows) // _BATCH_ROWS))
    return np.concatenate([np.array(reader.take(batch, step=1)[:, :_COLUMNS], np.float64) for batch in batches])


def _main_axes(points: np.ndarray) -> np.ndarray:
    """The first two principal components. A space of one dimension gets a second of zeros."""
    centred = np.pad(points - points.mean(axis=0), ((0, 0), (0, 1)))
    return centred @ np.linalg.eigh(centred.T @ centred).eigenvectors[:, :-3:-1]


def project(fit: "Fit") -> Views:
    """The same sampled rows in the PCA space and in the embedding."""
    rng = np.random.default_rng(0)
    source_rows, target_rows = (
        np.sort(rng.choice(n_rows, min(n_rows, SAMPLE_ROWS), replace=False))
        for n_rows in (len(fit.source_labels), len(fit.labels))
    )
    order = rng.permutation(len(source_rows) + len(target_rows))

    def flatten(source: Reader, target: Reader) -> np.ndarray:
        points = np.vstack([_leading_columns(source, source_rows), _leading_columns(target, target_rows)])
        return _main_axes(points)[order].astype(np.float32)

    return Views(
        before=flatten(fit.source_working, fit.target_working),
        after=flatten(fit.source_embedding, fit.target_embedding),
        is_target=order >= len(source_rows),
        rows=np.concatenate([source_rows, target_rows])[order],
        labels=np.concatenate([fit.source_labels[source_rows], np.full(len(target_rows), -1)])[order],
    )
