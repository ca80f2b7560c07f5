"""Arrow's rarer layouts as the plain ones that its kernels take."""

import uuid

import pyarrow as pa
import pyarrow.compute as pc


def is_view(dtype: pa.DataType) -> bool:
    return bool(pa.types.is_string_view(dtype) or pa.types.is_binary_view(dtype))


def uuid_texts(raw: pa.Array) -> pa.Array:
    return pa.array([each and str(uuid.UUID(bytes=each)) for each in raw.to_pylist()], pa.string())


def plain(values: pa.Array) -> pa.Array:
    """The same values, in no extension type, runs or views."""
    dtype = values.type
    if isinstance(dtype, pa.BaseExtensionType):
        return uuid_texts(values.storage) if dtype.extension_name == "arrow.uuid" else plain(values.storage)
    if pa.types.is_run_end_encoded(dtype):
        return plain(pc.run_end_decode(values))
    if pa.types.is_dictionary(dtype):
        return pa.DictionaryArray.from_arrays(values.indices, plain(values.dictionary), safe=False)
    if is_view(dtype):  # which Arrow 17 cannot cast
        return pa.array(values.to_pylist(), pa.large_string() if dtype == pa.string_view() else pa.large_binary())
    return values


def holds_several(dtype: pa.DataType) -> bool:
    """Whether a cell of a plain array is a list, a struct or the like."""
    return bool(pa.types.is_nested(dtype.value_type if pa.types.is_dictionary(dtype) else dtype))
