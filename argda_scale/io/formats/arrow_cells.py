"""Arrow arrays of any type as numbers, gaps, tokens and vectors."""

import re
import uuid
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from argda_scale.errors import InputError
from argda_scale.io import sparse
from argda_scale.io.formats.base import VECTOR_STEP, reading
from argda_scale.io.formats.raw_table import DATE_LIKE, MISSING, NOTHING_LIKE, NUMBER_LIKE, Text, token
from argda_scale.io.readers import Block, Reader
from argda_scale.messages import counted

_NUMBER = r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf(inity)?|nan)"
_CHARACTERS = 100  # of a text, which are kept as its name
_MOST_SPELLINGS = 10_000
_LISTS = ("list", "large_list", "fixed_size_list", "list_view", "large_list_view")
INDEX_NAME = re.compile(r"__(index_level_\d+|null_dask_index)__")


def is_view(dtype: pa.DataType) -> bool:
    return bool(pa.types.is_string_view(dtype) or pa.types.is_binary_view(dtype))


def uuid_texts(raw: pa.Array) -> pa.Array:
    return pa.array([each and str(uuid.UUID(bytes=each)) for each in raw.to_pylist()], pa.string())


def without_blanks(texts: pa.Array) -> pa.Array:
    """The same texts, with null for each empty one."""
    texts = pa.concat_arrays([texts])  # a copy, since pyarrow 23's if_else garbles a slice of text
    return pc.if_else(pc.equal(texts, ""), None, texts)


def plain(values: pa.Array) -> pa.Array:
    """The same values, without an extension type, run-end encoding or views."""
    dtype = values.type
    if isinstance(dtype, pa.BaseExtensionType):
        return uuid_texts(values.storage) if dtype.extension_name == "arrow.uuid" else plain(values.storage)
    if pa.types.is_run_end_encoded(dtype):
        return plain(pc.run_end_decode(values))
    if pa.types.is_dictionary(dtype):
        return pa.DictionaryArray.from_arrays(values.indices, plain(values.dictionary), safe=False)
    if is_view(dtype):
        return values.cast(pa.large_string() if dtype == pa.string_view() else pa.large_binary())
    return values


def pandas_roles(schema: pa.Schema) -> tuple[set[str], set[str]]:
    """The columns that are an index, and those that hold categories. Often only pandas' metadata records either."""
    written = schema.pandas_metadata or {}
    index = {name for name in schema.names if name in written.get("index_columns", ()) or INDEX_NAME.fullmatch(name)}
    levels = {each.get("field_name") for each in written.get("columns", ()) if each.get("pandas_type") == "categorical"}
    return index, levels | {field.name for field in schema if pa.types.is_dictionary(field.type)}


def is_number(dtype: pa.DataType) -> bool:
    tests = ("integer", "floating", "boolean", "decimal", "duration", "null")
    return any(getattr(pa.types, f"is_{test}")(dtype) for test in tests)


def floats(values: pa.Array, dtype: type = np.float64) -> np.ndarray:
    """Numbers of any type as floats. Nulls become NaN, and durations seconds."""
    if pa.types.is_duration(values.type):
        return (values.to_numpy(zero_copy_only=False) / np.timedelta64(1, "s")).astype(dtype)
    return values.cast(pa.from_numpy_dtype(dtype), safe=False).to_numpy(zero_copy_only=False)


def value_type(dtype: pa.DataType) -> pa.DataType | None:
    """The type of the numbers in a column of vectors. None for any other column."""
    dtype = getattr(dtype, "storage_type", dtype)
    if pa.types.is_struct(dtype) and [field.name for field in dtype] == ["type", "size", "indices", "values"]:
        dtype = dtype.field("values").type
    is_list = any(getattr(pa.types, f"is_{kind}")(dtype) for kind in _LISTS)
    return dtype.value_type if is_list and is_number(dtype.value_type) else None


def _lengths(lists: pa.Array) -> np.ndarray:
    return pc.list_value_length(lists).fill_null(0).to_numpy()


def vector_widths(column: pa.Array) -> np.ndarray:
    column = getattr(column, "storage", column)
    if not pa.types.is_struct(column.type):
        return _lengths(column)
    kind, size, _, values = column.flatten()
    return np.where(floats(kind) == 0, floats(size), _lengths(values)).astype(np.int64)


class VectorRows(Reader):
    """A column with a vector in each cell, as a matrix. It is CSR if `nnz` counts its stored values.

    `pieces(start, stop, step)` gives those rows of the column, about `step` at a time.
    """

    def __init__(
        self, name: str, column: str, pieces: Callable[..., Iterator[pa.Array]], rows: int, dtype: type, nnz: int | None
    ) -> None:
        self.name, self.column, self.pieces, self.dtype, self.nnz = name, column, pieces, np.dtype(dtype), nnz
        self.shape = rows, max([1, *(int(vector_widths(first).max(initial=0)) for first in pieces(0, min(1, rows), 1))])

    def read(self, start: int, stop: int) -> Block:
        blocks, width = [], self.shape[1]
        with reading(self.name):
            for vectors in self.pieces(start, stop, max(1, VECTOR_STEP // self.row_values)):
                blocks.append(vector_block(vectors, width, self.dtype.type, self.name, self.column, start))
                start += len(vectors)
            if start != stop:
                raise ValueError(f"column {self.column!r} has fewer rows than the file states")
        return self.joined(blocks)


def vector_block(column: pa.Array, width: int, dtype: type, table: str, name: str, first_row: int) -> Block:
    """Vectors of `width` finite numbers as a matrix. Any other is refused, by its row in column `name` of `table`."""

    def odd_vector(row: int, fault: str) -> InputError:
        return InputError(
            f"{table}, row {first_row + row}, column {name!r}: the vector {fault}; "
            "give every row a vector of as many finite numbers."
        )

    widths = vector_widths(column)
    if len(odd := np.flatnonzero((widths != width) | (widths == 0))):
        raise odd_vector(odd[0], f"has {counted(widths[odd[0]], 'value')}, and the first has {width}")
    block = _as_matrix(column, width, dtype)
    if not np.isfinite(block.data if sparse.issparse(block) else block).all():
        entries = sparse.coo_array(block)
        raise odd_vector(entries.row[~np.isfinite(entries.data)][0], "has a gap or is infinite")
    return block


def _as_matrix(column: pa.Array, width: int, dtype: type) -> Block:
    """Lists become a dense matrix. Spark's vectors, each of which is dense or sparse, become CSR."""
    column = getattr(column, "storage", column)
    if not pa.types.is_struct(column.type):
        return floats(column.flatten(), dtype).reshape(len(column), width)
    kind, _, indices, values = column.flatten()
    ends, is_sparse = np.r_[0, np.cumsum(lengths := _lengths(values))], floats(kind) == 0
    places = np.arange(ends[-1]) - np.repeat(ends[:-1], lengths)
    places[np.repeat(is_sparse, lengths)] = indices.filter(is_sparse).flatten().to_numpy()
    block = sparse.csr_array((floats(values.flatten(), dtype), places, ends), (len(column), width))
    block.check_format()
    return block


def _matches(text: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(text, f"^({pattern})$", ignore_case=True).to_numpy(zero_copy_only=False)


class CellCoder:
    """Turns cells into floats, and notes the spelling of the first texts and of the common ones."""

    def __init__(self, decimal: str = ".") -> None:
        self.decimal = decimal
        self.spellings: dict[float, str] = {}
        self._gaps = pa.array(sorted(MISSING - {"None"}))

    def __reduce__(self) -> tuple[type, tuple[str]]:
        """A worker needs no spellings."""
        return CellCoder, (self.decimal,)

    def __call__(self, values: pa.Array) -> np.ndarray:
        values = plain(values)
        if is_number(values.type):
            return floats(values)
        if pa.types.is_temporal(values.type):
            return np.where(values.is_null().to_numpy(zero_copy_only=False), np.nan, token("", Text.DATE))
        if pa.types.is_dictionary(values.type):
            used = values.indices.dictionary_encode()  # a slice may use little of its dictionary
            return self._spread(values.dictionary.take(used.dictionary), used.indices)
        try:
            text = values.cast(pa.large_string())
        except pa.ArrowException:  # raw bytes, UUIDs, intervals
            text = pa.array([None if value is None else str(value) for value in values.to_pylist()], pa.string())
        coded = pc.utf8_trim_whitespace(text).dictionary_encode()
        return self._spread(coded.dictionary, coded.indices, distinct_text=True)

    def numbers(self, text: pa.Array) -> np.ndarray:
        """`__call__` for text that probably holds nothing but numbers and gaps, and is then read much faster."""
        pointed = self._with_points(text)
        if pc.min(pc.binary_length(pointed)).as_py() == 0:
            pointed = without_blanks(pointed)
        try:
            floats(pointed[:256])  # a cast goes on to the end after a failure, and slowly
            return floats(pointed)
        except pa.ArrowInvalid:
            return self(text)

    def _with_points(self, text: pa.Array) -> pa.Array:
        if self.decimal == ".":
            return text
        return pc.replace_substring(pc.replace_substring(text, ".", "'"), ",", ".")  # a point groups thousands

    def _spread(self, distinct: pa.Array, indices: pa.Array, distinct_text: bool = False) -> np.ndarray:
        """Convert each distinct value once, and give the rows their floats by `indices`."""
        at = indices.cast(pa.int64()).fill_null(len(distinct)).to_numpy()
        common = np.bincount(at, minlength=len(distinct) + 1) > max(1, len(at) // 1000)
        return np.append(self._texts(distinct, common) if distinct_text else self(distinct), np.nan)[at]

    def _texts(self, whole: pa.Array, common: np.ndarray) -> np.ndarray:
        text, cells = pc.utf8_slice_codeunits(whole, 0, _CHARACTERS), np.full(len(whole), np.nan)
        pointed = self._with_points(pc.replace_substring(text, "−", "-"))
        numeric = _matches(pointed, _NUMBER)
        cells[numeric] = floats(pointed.filter(numeric))
        left = np.flatnonzero(~numeric & ~pc.is_in(text, self._gaps).to_numpy(zero_copy_only=False))
        if not len(left):
            return cells
        text = pc.utf8_normalize(text.take(left), "NFKC")
        tests = [_matches(text, pattern) for pattern in (DATE_LIKE, NUMBER_LIKE, NOTHING_LIKE)]
        kinds = np.select(tests, [Text.DATE, Text.ODD_NUMBER, Text.NOTHING], Text.WORD).tolist()
        words, ends = text.to_pylist(), pc.utf8_slice_codeunits(whole.take(left), _CHARACTERS, 2**31 - 1).to_pylist()
        truth = {"true": 1.0, "false": 0.0}
        cells[left] = found = [
            truth.get(word.lower(), token(word, kind, end)) for word, kind, end in zip(words, kinds, ends, strict=True)
        ]
        for at in range(len(left)) if len(self.spellings) < _MOST_SPELLINGS else np.flatnonzero(common[left]):
            if len(self.spellings) < (1 + common[left[at]]) * _MOST_SPELLINGS:
                self.spellings.setdefault(found[at], words[at])
        return cells
