"""Check the arrays that hold one value for each row."""

import warnings
from typing import Any

import numpy as np

from argda_scale.errors import InputError
from argda_scale.io import sparse
from argda_scale.io.adapters import is_instance
from argda_scale.io.readers import Reader
from argda_scale.io.unwritten import check_chunks
from argda_scale.messages import counted


def check_vector(values: Any, name: str, rows: int, matrix: str) -> np.ndarray:
    """One value for each row of `matrix`."""
    if sparse.issparse(values):
        values = values.toarray()
    elif is_instance(values, "zarr", "Array") or is_instance(values, "h5py", "Dataset"):
        check_chunks(values, name)
    elif is_instance(values, "dask.array", "Array"):  # not on whichever Client the user has open
        values = values.compute(scheduler="synchronous")
    elif is_instance(values, "polars", "Series") and str(values.dtype).endswith("Int128"):  # which NumPy lacks
        values = values.to_list()
    elif hasattr(getattr(values, "dtype", None), "pyarrow_dtype") or type(values).__module__ == "pyarrow.lib":
        values = _from_arrow(values)
    elif np.ma.isMaskedArray(values) and np.ma.is_masked(values):
        values = np.where(values.mask, np.array(None), values.data)
    vector = np.asarray(values)
    if vector.dtype.kind in "US" and isinstance(values, list | tuple):  # or a NaN would become the class "nan"
        vector = vector if all(isinstance(value, str | bytes) for value in values) else np.array(values, object)
    if vector.ndim == 2 and vector.shape[1] == 1:
        from sklearn.exceptions import DataConversionWarning  # late: `argda predict` needs no scikit-learn

        message = f"A column-vector {name} was passed when a 1d array was expected; it is read as one."
        warnings.warn(message, DataConversionWarning, stacklevel=4)
        vector = vector[:, 0]
    if vector.ndim != 1:
        raise InputError(f"{name} should be a 1d array, and has shape {vector.shape}; give one value a row.")
    if len(vector) != rows:
        raise InputError(
            f"{name} has {counted(len(vector), 'value')}, and {matrix} has {counted(rows, 'row')}; give one for each."
        )
    return vector


def _from_arrow(values: Any) -> np.ndarray:
    """NumPy would read the nulls of a dictionary column as one of its levels."""
    import pyarrow as pa

    if isinstance(values, pa.Table | pa.RecordBatch):
        return np.column_stack([_from_arrow(column) for column in values.columns])
    values = values if isinstance(values, pa.ChunkedArray | pa.Array) else pa.array(values)
    if pa.types.is_dictionary(values.type) and values.null_count:
        values = values.cast(values.type.value_type)
    return np.asarray(values)


def target_mask(sample_domain: Any, source: Reader) -> np.ndarray:
    """skada's convention: a negative id marks a target row. One id stands for all rows."""
    if np.ndim(sample_domain) == 0:
        sample_domain = np.full(len(source), sample_domain)
    domains = check_vector(sample_domain, "sample_domain", len(source), source.name)
    if domains.dtype.kind not in "iuf":
        raise InputError(f"sample_domain holds {domains.dtype}; give whole numbers, negative for target rows.")
    if np.isnan(domains.min()):
        raise InputError(f"sample_domain is NaN in row {np.isnan(domains).argmax()}; give every row a domain.")
    return domains < 0
