"""Wild cells: values far beyond all ordinary rows, such as a fill value, of which one would decide every distance."""

import warnings

import numpy as np
from scipy import sparse

from argda_scale.blocks.readers import Block
from argda_scale.errors import AdaptationWarning
from argda_scale.preparation.features import Fence, as_float
from argda_scale.preparation.inputs import Inputs
from argda_scale.preparation.survey import Survey

_ORDINARY = 0.9  # the share of a domain's rows that are taken to be sound
_WILD = 100  # times the largest value of such a row
_FEWEST_ROWS = 10  # of a domain that sets a scale of its own


def fence_wild_cells(inputs: Inputs, seen: Survey) -> Fence | None:
    """If the input has wild cells, warn, and give the fence that brings them into their columns' range."""
    keep_sparse, cell = inputs.layout.stays_sparse, seen.largest
    heights = np.concatenate([_heights(as_float(sample, keep_sparse)) for sample in seen.samples])
    ids = np.concatenate(
        [np.broadcast_to(inputs.domains.domain_of(side, rows), len(rows)) for side, rows in enumerate(seen.rows)]
    )
    by_domain = [heights[(ids == number) & (heights > 0)] for number in np.unique(ids)]
    ordinary = max(
        (np.quantile(own, _ORDINARY, method="lower") for own in by_domain if len(own) >= _FEWEST_ROWS), default=np.inf
    )
    if abs(cell.value) <= (limit := float(_WILD * ordinary)):
        return None
    reader = inputs.readers[cell.side]
    warnings.warn(
        f"{reader.name} holds {cell.value:.10g} in row {cell.row}, column {reader.column_name(cell.column)} (counting "
        f"from 0), where most rows stay within ±{ordinary:.3g}. Values beyond ±{limit:.3g} were moved to the edge of "
        "their column's range. If they stand for missing values, fill them in; if they are real, take logarithms.",
        AdaptationWarning,
        stacklevel=2,
    )
    if keep_sparse:
        return Fence(limit, np.array([[-ordinary], [ordinary]]))
    sound = np.concatenate([as_float(sample, False) for sample in seen.samples])[heights <= limit]
    return Fence(limit, np.array([sound.min(axis=0), sound.max(axis=0)]))


def _heights(block: Block) -> np.ndarray:
    heights = abs(block).max(axis=1)
    return heights.toarray().ravel() if sparse.issparse(heights) else heights
