"""Checks of the rows' values, which fitted and unseen rows both pass."""

import numpy as np

from argda_scale.errors import InputError
from argda_scale.io import sparse
from argda_scale.io.readers import Block, Reader, holds_counts
from argda_scale.io.unwritten import warn_of_absent
from argda_scale.messages import doubt
from argda_scale.preprocessing.features import as_float

_FILL_GAPS = "drop that row, fill in the value, or give the rows as a data frame or table file, whose gaps are filled."
_LARGEST = 1e150  # squares of larger values overflow


def check_values(reader: Reader, first: int, block: Block) -> None:
    """Refuse NaN and infinity, naming the first place that holds one."""
    values = block.data if sparse.issparse(block) else block
    if values.dtype.kind != "f" or not values.size:
        return
    if float(values.min()) > -_LARGEST and float(values.max()) < _LARGEST:
        return
    entries = sparse.coo_array(as_float(block, sparse.issparse(block)))
    place = np.flatnonzero(~(np.abs(entries.data) < _LARGEST))[0]
    row, column, value = first + entries.row[place], entries.col[place], entries.data[place]
    found = "NaN" if np.isnan(value) else "infinity" if np.isinf(value) else f"{value:g}, which is too large,"
    raise InputError(
        f"{reader.name} holds {found} in row {row}, column {reader.column_name(column)} (counting from 0); "
        + (_FILL_GAPS if found == "NaN" else "drop that row or fill in the value.")
    )


def warn_of_gaps(reader: Reader) -> None:
    warn_of_absent(reader.name, reader.gaps())


def warn_of_counts(rows: Reader, expected: bool | None, other: str = "the data of the model's fit") -> None:
    """Warn if just one of `rows` and `other` is raw counts of genes. `expected` is `holds_counts` of the other."""
    if expected is not None and holds_counts(rows) == (not expected):
        counts, normalised = (other, rows.name) if expected else (rows.name, other)
        doubt(
            f"{counts} holds whole numbers, as raw counts are, and {normalised} does not. Normalise both in the "
            "same way, or name layers that are alike with --features and --target-features."
        )
