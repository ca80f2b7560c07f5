"""Check the shapes, columns and labels of the user's data, and encode its tables. The survey checks the values."""

import copy
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from numbers import Number
from typing import Any

import numpy as np

from argda_scale.domains import Coded
from argda_scale.errors import InputError
from argda_scale.execution.machine import release_freed_memory, require_memory
from argda_scale.io.adapters import as_reader, is_instance
from argda_scale.io.formats.base import widened
from argda_scale.io.formats.raw_table import RawTable, rows_of
from argda_scale.io.readers import MemoryReader, Reader, Vector
from argda_scale.messages import counted, doubt, fold, listing
from argda_scale.preprocessing.encoder import encode_domains, encode_new, input_columns, learning_bytes, used_columns
from argda_scale.preprocessing.features import warn_of_counts
from argda_scale.preprocessing.vectors import (
    Subset,
    blocks_of,
    by_side,
    check_sample_domain,
    check_vector,
    codes_in,
    held_if_short,
    is_missing,
    looked_up,
    rows_of_sides,
)
from argda_scale.settings import MAX_CLASSES, MAX_FEATURES, MAX_ROWS

_MANY_CLASSES = 2_000  # with more, labels that seldom repeat are taken for ids
_FRAMES = ("pandas.DataFrame", "polars.DataFrame", "polars.LazyFrame", "pyarrow.Table", "pyarrow.RecordBatch")
_HYPHEN = re.compile(r"(?<=[^\W\d])[-–](?=\w)|(?<=\w)[-–](?=[^\W\d])")  # as in T-cell, but not CD4- or 1-2
_AS_FRAME = "encode it as numbers, or give it as a data frame, whose text is encoded"


def check_matrix(matrix: Any, name: str, allow_empty: bool = False) -> Reader:
    """A numeric matrix, or a frame as a raw table. `name` is used in messages unless the source has its own."""
    if isinstance(matrix, Reader):
        name = matrix.name if matrix.name != "X" else name
    elif isinstance(matrix, str | os.PathLike):
        raise InputError(f"{name} is the path {matrix}, not an array; open the file first, or use the argda command.")
    elif is_instance(matrix, "anndata", "AnnData") or is_instance(matrix, "anndata.abc", "CSCDataset"):
        raise InputError(
            f"{name} is AnnData, or its CSC matrix on disk. Use argda_scale.annotate(reference, query), which matches "
            "genes by name; or give X, a layer or an obsm matrix, with the same columns for both domains."
        )
    elif any(is_instance(matrix, *kind.split(".")) for kind in _FRAMES):
        from argda_scale.io.formats.frames import frame_table  # late: a fit on arrays need not load Arrow

        matrix = frame_table(matrix, name)
    elif np.ma.isMaskedArray(matrix) and np.ma.is_masked(matrix):  # or the hidden values would be read
        matrix = _numeric(np.where(matrix.mask, np.nan, matrix.data), name)
    elif not hasattr(matrix, "shape") or (isinstance(matrix, np.ndarray) and matrix.dtype == object):
        matrix = _numeric(matrix, name)
    if len(matrix.shape) != 2:
        raise InputError(
            f"{name} has shape {tuple(matrix.shape)}, and must have one row a sample and one column a feature. "
            "Reshape your data to two dimensions."
        )
    source = copy.copy(widened(as_reader(matrix)))
    source.name = name
    if is_instance(matrix, "dask.dataframe", "DataFrame"):
        source.columns = tuple(matrix.columns) if all(isinstance(each, str) for each in matrix.columns) else None
        source = RawTable(source)
    if source.dtype.kind == "c":
        raise InputError(f"Complex data not supported: give {name} as real and imaginary columns.")
    if source.dtype.kind not in "biuf":
        raise InputError(f"{name} holds {source.dtype}, not numbers; {_AS_FRAME}.")
    rows, width = source.shape
    if not width or not (rows or allow_empty):
        raise InputError(
            f"{name} has 0 {'sample' if width else 'feature'}(s) (shape={(rows, width)}) while a minimum of 1 is "
            "required."
        )
    if width > MAX_FEATURES:
        raise InputError(f"{name} has {width:,} features, and the limit is {MAX_FEATURES:,}; hash or select them.")
    return source


def _numeric(matrix: Any, name: str) -> np.ndarray:
    try:
        array = np.asarray(matrix)
        if array.dtype == object and not array.ndim:
            raise ValueError(f"it is of type {type(matrix).__name__}")
        return array.astype(np.float64) if array.dtype == object else array
    except ValueError as error:
        raise InputError(f"{name} is not a table of numbers ({error}); {_AS_FRAME}.") from None


def check_same_columns(expected: tuple[str, ...] | None, source: Reader, other: str) -> None:
    """Named columns must be those of `other`, in its order."""
    if expected is None or source.columns is None or tuple(source.columns) == tuple(expected):
        return
    missing, extra = sorted(set(expected) - set(source.columns)), sorted(set(source.columns) - set(expected))
    moved = [name for name, wanted in zip(source.columns, expected, strict=False) if name != wanted]
    found = f"lacks {missing[:5]} and has {extra[:5]} besides" if missing or extra else f"has {moved[:5]} out of order"
    raise InputError(f"The feature names should match those of {other}, but {source.name} {found}; align them.")


def _check_same_order(X: Any, X_target: Any) -> None:
    """Refuse two pandas frames with the same column labels, such as numbers or tuples, in different orders."""
    if all(is_instance(each, "pandas", "DataFrame") for each in (X, X_target)):
        ours, theirs = list(X.columns), list(X_target.columns)
        if ours != theirs and set(ours) == set(theirs):
            raise InputError("X_target has the columns of X out of order; align them, as by X_target[X.columns].")


def check_new_rows(X: Any, saved: Any) -> Reader:
    """Unseen rows as the `saved` model takes them: with the columns that it was fitted on, or just those in use."""
    width, names = input_columns(saved.n_features, saved.feature_names, saved.encoding)
    is_cells = is_instance(X, "anndata", "AnnData")
    rows = X if is_cells else check_matrix(X, "X")
    if not is_cells and rows.encoding is not None:  # a file's rows, which were checked and encoded as they were read
        return rows
    if is_cells or "genes_moved" in saved.file_hints:
        from argda_scale.preprocessing.genes import new_cells  # late: it loads Arrow

        rows = new_cells(rows, names and used_columns(names, saved.encoding), width, saved.file_hints)
    if names is None or rows.columns != used_columns(names, saved.encoding):
        check_same_columns(names, rows, "the fitted data")
        if rows.shape[1] != width:
            raise InputError(
                f"{rows.name} has {rows.shape[1]} features, but ARGDA is expecting {width} "
                "features as input; give the columns that it was fitted on."
            )
    warn_of_counts(rows, saved.counts)
    return encode_new(rows, saved.encoding)


def _distinct(labels: Vector, name: str, rows: Vector | None) -> set[Any]:
    """The different labels, found a block at a time. The search ends once there are too many."""
    found: set[Any] = set()
    for start, block in blocks_of(labels):
        found.update(block if block.dtype.kind in "OT" else np.unique(block))
        if any(map(is_missing, found)):
            row = start + next(place for place, label in enumerate(block) if is_missing(label))
            row = row if rows is None else rows[row : row + 1][0]
            raise InputError(
                f"The label of row {row} of {name} (counting from 0) is missing or NaN; label or drop that row."
            )
        if len(found) > MAX_CLASSES:
            break
    return found


def encode_labels(labels: Vector | Coded, name: str, rows: Vector | None = None) -> tuple[np.ndarray, Vector]:
    """The sorted classes, and each label's class number. `rows` are the labels' row numbers, for messages."""
    if not isinstance(labels, Coded):
        return (classes := _classes_of(labels, len(labels), name, rows)), codes_in(classes, labels)
    names = labels.names
    if names.dtype.kind == "U" or (names.dtype.kind == "i" and np.abs(names).max() < 2**31):
        names = names.astype(object if names.dtype.kind == "U" else np.int32)  # which results then hold for each row
    classes = _classes_of(names, len(labels), name, None)
    return classes, looked_up(codes_in(classes, names)[:], labels.codes)


def _classes_of(labels: Vector, count: int, name: str, rows: Vector | None) -> np.ndarray:
    try:
        found = sorted(_distinct(labels, name, rows))
    except TypeError:
        raise InputError(
            f"The labels of {name} mix text and numbers, or hold lists; give each row one label, all of one type."
        ) from None
    boxed_numbers = labels.dtype == object and isinstance(found[0], Number | np.bool_)
    classes = np.array(found) if boxed_numbers else np.fromiter(found, object).astype(labels.dtype)
    kind = classes.dtype.kind
    if kind == "c" or (kind == "f" and not (np.isfinite(classes) & (classes == classes.round())).all()):
        raise InputError(
            f"Unknown label type: the labels of {name} are continuous or infinite; give classes, "
            "as whole numbers or text."
        )
    if len(classes) < 2:
        raise InputError(f"{name} has only one class, {classes.tolist()[0]!r}; give rows of two or more classes.")
    if len(classes) > MAX_CLASSES:
        raise InputError(
            f"{name} has at least {len(classes):,} classes, and the limit is {MAX_CLASSES:,}; "
            "check that the labels are not ids, or merge rare classes."
        )
    if len(classes) > max(_MANY_CLASSES, count / 2):
        raise InputError(
            f"{name} has {len(classes):,} classes in {count:,} rows, and over {_MANY_CLASSES:,} classes need 2 "
            "rows each on average; check that the labels are not ids or measurements, or merge rare classes."
        )
    _doubt_spellings(classes, name)
    return classes


def _doubt_spellings(classes: np.ndarray, name: str) -> None:
    spellings = defaultdict(list)
    for label in classes.tolist():
        if isinstance(label, str) and len(label) > 1:
            spellings[fold(_HYPHEN.sub("", label)).rstrip(".")].append(label)
    if alike := [" and ".join(labels) for labels in spellings.values() if len(labels) > 1]:
        doubt(
            f"{name} has labels that differ only in case, spacing or hyphens, and count as different classes: "
            f"{listing(alike)}; if they mean the same, spell them alike."
        )


def _check_row_count(rows: int) -> None:
    if rows > MAX_ROWS:
        raise InputError(f"There are {rows:,} rows, and the limit is {MAX_ROWS:,}; sample them.")


def check_domains(
    X: Any,
    y: Any,
    X_target: Any,
    sample_domain: Any,
    standardize: Any = None,
    budget: int | None = None,
    named_domains: Sequence[Coded | None] | None = None,
) -> tuple[Reader, np.ndarray, Vector, Reader]:
    """The source, its classes, its class numbers and the target, with tables encoded as numbers.

    Labels on target rows are dropped unread. `named_domains` are as `make_job` takes them.
    """
    source, rows = check_matrix(X, "X"), None
    if y is None:
        raise InputError("ARGDA requires y to be passed, but the target y is None; give the source's labels.")
    _check_row_count(n := len(source))  # before its labels are loaded
    labels: Any = y if isinstance(y, Coded) else check_vector(y, "y", n, source.name)
    target: Reader = MemoryReader(np.empty((0, source.shape[1]), np.float32))
    sides = None if sample_domain is None else rows_of_sides(check_sample_domain(sample_domain, n, source.name))
    if sides and len(sides[1]):
        if X_target is not None:
            raise InputError("Both X_target and sample_domain give target rows; use one of them.")
        if not len(rows := sides[0]):
            raise InputError("sample_domain marks no source row; give the labelled rows ids of 0 or more.")
        target = rows_of(source, sides[1], "the target part of X")
        source, labels = rows_of(source, rows, "the source part of X"), held_if_short(Subset(labels, rows))
    elif X_target is not None:
        target = check_matrix(X_target, "X_target", allow_empty=True)
        check_same_columns(source.columns, target, source.name)
        _check_same_order(X, X_target)
        if target.shape[1] != source.shape[1]:
            raise InputError(
                f"{source.name} has {counted(source.shape[1], 'feature')} and {target.name} has {target.shape[1]:,}; "
                "give both domains the same columns."
            )
    _check_row_count(len(source) + len(target))
    classes, codes = encode_labels(labels, source.name, rows)
    what, remedy = f"Encoding the columns of {source.name}", "give it as an array of numbers"
    require_memory(learning_bytes(source, target), budget, what, remedy, "a memory budget of ")
    if named_domains is None and isinstance(source, RawTable):  # a table's gaps are counted by domain
        named_domains = [
            Coded(np.char.mod("%.15g", ids.names), ids.codes) if ids else None for ids in by_side(sample_domain, n)
        ]
    source, target = encode_domains(source, codes, target, standardize, domains=named_domains or (None, None))
    release_freed_memory()
    return source, classes, codes, target
