"""Inputs with one value a row: `y`, `sample_domain` and `known`, matched to the rows by index and read in blocks."""

import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np

from argda_scale.domains import SOURCE, TARGET, Coded, DomainNames, Domains
from argda_scale.errors import InputError
from argda_scale.execution.samples import count_codes
from argda_scale.io import sparse
from argda_scale.io.adapters import as_reader, check_chunks, is_instance
from argda_scale.io.readers import Reader, Stacked, Vector
from argda_scale.messages import counted, listing, warn
from argda_scale.settings import MAX_CLASSES, MAX_DOMAINS

BLOCK_ROWS = 2**16
HELD_ROWS = 2**20  # a longer vector is never held whole


class _LazyVector(Reader):
    """Base class of the vectors that are computed from others, their `bases`, as they are read."""

    def __init__(self, rows: int, *bases: Any) -> None:
        self.shape, self.portable = (rows,), all(getattr(base, "portable", False) for base in bases)
        self.decode_bytes = sum(getattr(base, "decode_bytes", 0) for base in bases)
        self.dtype = self.read(0, min(rows, 1)).dtype

    def __getitem__(self, rows: Any) -> Any:
        is_row = isinstance(rows, int | np.integer)
        return self.read(int(rows), int(rows) + 1)[0] if is_row else super().__getitem__(rows)


class Mapped(_LazyVector):
    """A function of the blocks of anything that can be sliced by rows, computed when read."""

    def __init__(self, base: Any, function: Callable[[Any], np.ndarray]) -> None:
        self.base, self.function, self.chunk_rows = base, function, getattr(base, "chunk_rows", 1)
        super().__init__(len(base), base)

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.function(getattr(self.base, "iloc", self.base)[start:stop])


class Subset(_LazyVector):
    """The values of a vector in some rows, which ascend."""

    def __init__(self, base: Vector, rows: Vector) -> None:
        self.base, self.rows = base, rows
        super().__init__(len(rows), base, rows)

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.base[self.rows[start:stop]]


class Where(_LazyVector):
    """`np.flatnonzero` of a mask. It holds one count for each block of the mask."""

    def __init__(self, mask: Vector) -> None:
        self.mask, self.ends = mask, np.cumsum([0, *(np.count_nonzero(block) for _, block in blocks_of(mask))])
        super().__init__(int(self.ends[-1]), mask)

    def read(self, start: int, stop: int) -> np.ndarray:
        found = [np.empty(0, np.int64)]
        for at in range(np.searchsorted(self.ends, start, "right") - 1, np.searchsorted(self.ends, stop)):
            first, (before, after) = at * BLOCK_ROWS, self.ends[at : at + 2]
            # The domains mostly lie in runs, whose blocks need not be read.
            is_mixed = 0 < after - before < BLOCK_ROWS
            rows = np.flatnonzero(self.mask[first : first + BLOCK_ROWS]) if is_mixed else np.arange(after - before)
            found.append(first + rows[max(start - before, 0) : stop - before])
        return np.concatenate(found)


def blocks_of(vector: Vector) -> Iterator[tuple[int, np.ndarray]]:
    """Yield (first row, block)."""
    return as_reader(vector).blocks(step=BLOCK_ROWS)


def held_if_short(vector: Vector) -> Vector:
    return vector[:] if len(vector) <= HELD_ROWS else vector


def looked_up(table: np.ndarray, codes: Vector) -> Vector:
    """`table[codes]`."""
    return held_if_short(Mapped(codes, table.take))


def _joined(*vectors: Vector) -> Vector:
    """`np.concatenate`."""
    return held_if_short(Stacked(*map(as_reader, vectors)))


def check_vector(values: Any, name: str, rows: int, matrix: str) -> Vector:
    """One value for each row of `matrix`. A long vector stays where it is, and is converted as it is read."""
    if is_instance(values, "dask.dataframe", "Series") or is_instance(values, "dask.dataframe", "DataFrame"):
        values = values.to_dask_array()
    is_stored = is_instance(values, "zarr", "Array") or is_instance(values, "h5py", "Dataset")
    if is_stored:
        check_chunks(values, name)
    shape = getattr(values, "shape", (len(values),) if type(values).__module__ == "pyarrow.lib" else ())
    if is_instance(values, "dask.array", "Array") and len(shape) == 1:
        shape = (values := as_reader(values[:, None])).shape[:1]  # which measures chunks of unknown length
    if not (shape and shape[0] > HELD_ROWS) or sparse.issparse(values):
        shape = (values := _as_array(values[:].reshape(shape) if isinstance(values, Reader) else values)).shape
    if shape[1:] == (1,):
        from sklearn.exceptions import DataConversionWarning  # late: `argda predict` needs no scikit-learn

        message = f"A column-vector {name} was passed when a 1d array was expected; it is read as one."
        warnings.warn(message, DataConversionWarning, stacklevel=4)
    elif len(shape) != 1:
        raise InputError(f"{name} should be a 1d array, and has shape {shape}; give one value a row.")
    if shape[0] != rows:
        raise InputError(
            f"{name} has {counted(shape[0], 'value')}, and {matrix} has {counted(rows, 'row')}; give one for each."
        )
    if isinstance(values, np.memmap):
        values = as_reader(values.reshape(-1, 1))
    return held_if_short(Mapped(as_reader(values) if is_stored else values, _as_vector))


def _as_vector(block: Any) -> np.ndarray:
    return _as_array(block).reshape(-1)


def _as_array(values: Any) -> np.ndarray:
    if sparse.issparse(values):
        values = values.toarray()
    elif is_instance(values, "dask.array", "Array"):  # not on whichever Client the user has open
        values = values.compute(scheduler="synchronous")
    elif is_instance(values, "polars", "Series") and str(values.dtype).endswith("Int128"):  # which NumPy lacks
        values = values.to_list()
    elif hasattr(getattr(values, "dtype", None), "pyarrow_dtype") or type(values).__module__ == "pyarrow.lib":
        values = _from_arrow(values)
    elif np.ma.isMaskedArray(values) and np.ma.is_masked(values):
        values = np.where(values.mask, np.array(None), values.data)
    array = np.asarray(values)
    if array.dtype.kind in "US" and isinstance(values, list | tuple):  # or a NaN would become the class "nan"
        return array if all(isinstance(value, str | bytes) for value in values) else np.array(values, object)
    return array


def _from_arrow(values: Any) -> np.ndarray:
    """Arrow values as an array. `np.asarray` alone would read a dictionary column's nulls as one of its levels."""
    import pyarrow as pa

    if isinstance(values, pa.Table | pa.RecordBatch):
        return np.column_stack([_from_arrow(column) for column in values.columns])
    values = values if isinstance(values, pa.ChunkedArray | pa.Array) else pa.array(values)
    if pa.types.is_dictionary(values.type) and values.null_count:
        values = values.cast(values.type.value_type)
    return np.asarray(values)


def is_missing(label: Any) -> bool:
    if isinstance(label, str | bytes):
        return not label.strip()
    return label is None or is_instance(label, "pandas.api.typing", "NAType") or label != label


def codes_in(names: np.ndarray, values: Vector) -> Vector:
    """Each value's place among the sorted `names`."""
    return held_if_short(Mapped(values, partial(_places, names)))


def _places(names: np.ndarray, block: np.ndarray) -> np.ndarray:
    return np.searchsorted(names[:-1], block.astype(names.dtype, copy=False)).astype(np.int32)


def coded(values: Vector) -> Coded:
    """The sorted names and each row's code. The search ends past HELD_ROWS names, which must then be row ids."""
    names = values[:0]
    for _, block in blocks_of(values):
        if len(names := np.union1d(names, block)) > HELD_ROWS:
            break
    return Coded(names, codes_in(names, values))


def check_sample_domain(sample_domain: Any, rows: int, matrix: str) -> Vector:
    """skada's convention: whole numbers, negative for target rows. One id stands for all rows."""
    if _is_scalar(sample_domain):
        sample_domain = np.broadcast_to(sample_domain, rows)
    ids = check_vector(sample_domain, "sample_domain", rows, matrix)
    if ids.dtype.kind not in "iuf":
        raise InputError(f"sample_domain holds {ids.dtype}; give whole numbers, negative for target rows.")
    for first, block in blocks_of(ids):
        if len(gaps := np.flatnonzero(block != block)):
            raise InputError(f"sample_domain is NaN in row {first + gaps[0]}; give every row a domain.")
    return ids


def _is_scalar(value: Any) -> bool:
    """Whether this is one value for all rows. `np.ndim` would load a vector that has no `ndim`."""
    return not value.shape if hasattr(value, "shape") else isinstance(value, str) or not hasattr(value, "__len__")


def negative(values: Vector) -> Vector:
    """`values < 0`: the target's rows among domain ids, and the gaps among codes."""
    return Mapped(values, partial(np.greater, 0))


def rows_of_sides(ids: Vector) -> tuple[Vector, Vector]:
    """The numbers of the source's rows, whose ids are 0 or more, and those of the target's."""
    return held_if_short(Where(Mapped(ids, partial(np.less_equal, 0)))), held_if_short(Where(negative(ids)))


def target_rows(sample_domain: Any, rows: int) -> Vector:
    """The numbers of the rows that `sample_domain` marks as the target's."""
    return rows_of_sides(check_sample_domain(sample_domain, rows, "X"))[1]


def by_side(sample_domain: Any, rows: int) -> tuple[Coded | None, Coded | None]:
    """The domain ids of the source's rows and of the target's, among the `rows` of X."""
    if _is_scalar(sample_domain):
        return None, None
    ids = check_sample_domain(sample_domain, rows, "X")
    source, target = (coded(Subset(ids, side)) for side in rows_of_sides(ids))
    return source, target


def row_index(table: Any) -> Any:
    """The pandas index that names the rows of a frame, a Series or an AnnData object. None for anything else."""
    if is_instance(table, "pandas", "DataFrame") or is_instance(table, "pandas", "Series"):
        return table.index
    return table.obs_names if is_instance(table, "anndata", "AnnData") else None


def target_index(X: Any, X_target: Any, sample_domain: Any) -> Any:
    """The `row_index` of a fit's target rows."""
    if X_target is not None or sample_domain is None or (index := row_index(X)) is None:
        return row_index(X_target)
    return index[target_rows(aligned(sample_domain, X, "sample_domain"), len(index))[:]]


def is_default(index: Any) -> bool:
    """Whether this is the index that pandas makes up for rows without names."""
    return is_instance(index, "pandas", "RangeIndex") and (index.start, index.step) == (0, 1)


def is_reordered(index: Any, other: Any) -> bool:
    """Whether two indexes have the same names in different orders."""
    return len(index) == len(other) and not index.equals(other) and index.isin(other).all() and other.isin(index).all()


def ambiguous_order(name: str, owner: str) -> InputError:
    return InputError(
        f"{name} has the index of {owner} in another order, so its rows could be meant by index or by position. For "
        f"the index, give {name}.loc[{owner}.index]; for the position, {name}.to_numpy()."
    )


def aligned(values: Any, X: Any, name: str) -> Any:
    """A Series in the order of X's rows, if it has X's index in another order. Anything else is taken by position."""
    own, wanted = row_index(values), row_index(X)
    if own is None or wanted is None or not is_reordered(own, wanted):
        return values
    if is_default(own) or is_default(wanted) or not (own.is_unique and wanted.is_unique):
        raise ambiguous_order(name, "X")
    return values.iloc[own.get_indexer(wanted)]


def known_by_row(known: Any, index: Any, name: str = "known") -> Any:
    """`known` with row numbers for keys, where the target's rows have this pandas `index`.

    A dict's whole numbers are row numbers. A Series' may as well be names in the index, and must not be ambiguous.
    """
    if index is None or not hasattr(known, "items") or not len(known):
        return known
    keys, labels = zip(*known.items(), strict=True)
    once = np.flatnonzero(~index.duplicated(keep=False))
    places = index[once].get_indexer(list(keys))
    rows = np.append(once, -1)[places].tolist()
    numbered = [isinstance(key, Integral) and not isinstance(key, bool) for key in keys]
    if row_index(known) is None or not all(numbered) or not known.index.isin(index).all():
        rows = [key if is_number else row for key, row, is_number in zip(keys, rows, numbered, strict=True)]
    elif min(keys) >= 0 and max(keys) < len(index):
        if tuple(index[list(keys)]) != keys:
            raise InputError(
                f"{name} is a Series whose index could mean the target's index or its row numbers, and the two differ. "
                f"For the index, give dict(zip(X_target.index.get_indexer({name}.index), {name})); for row numbers, "
                f"{name}.to_dict()."
            )
        return known
    if strange := [key for key, row in zip(keys, rows, strict=True) if row == -1 and key != -1]:
        raise InputError(f"{name} names {strange[0]!r}, which is no single row of the target's index; use row numbers.")
    return sys.modules["pandas"].Series(labels, rows, object)


def check_known(known: Any, n_target: int, name: str = "known", index: Any = None) -> tuple[np.ndarray, list[Any]]:
    """Ascending rows and their labels, from a dict or a Series by row number or by name in the target's `index`."""
    known = known_by_row(known, index, name)
    if not hasattr(known, "items"):
        raise InputError(f"{name} is a {type(known).__name__}; give a dict from target row numbers to labels.")
    labels: dict[int, Any] = {}
    for row, label in known.items():
        label = label.item() if isinstance(label, np.generic) and label.dtype.kind not in "mM" else label
        if not isinstance(row, Integral) or isinstance(row, bool) or not 0 <= int(row) < n_target:
            raise InputError(
                f"{name} names row {row!r}, and the target has {counted(n_target, 'row')}; "
                "give whole numbers that count the target's rows from 0."
            )
        if np.ndim(label) or is_missing(label):
            raise InputError(f"{name} has {label!r} for row {row}; give one label, or leave that row out.")
        if labels.setdefault(int(row), label) != label:
            raise InputError(f"{name} has two labels for row {row}, {labels[int(row)]!r} and {label!r}; keep one.")
    rows = sorted(labels)
    return np.array(rows, np.int32), [labels[row] for row in rows]


def make_domains(
    classes: np.ndarray, labels: Vector, n_target: int, named: tuple[Coded | None, Coded | None], known: Any
) -> tuple[np.ndarray, Domains]:
    """The classes, with any that `known` rows bring, and the `Domains`, with a copy of each of those rows."""
    domain_names, ids = _number_domains(named, (len(labels), n_target))
    own, (rows, values) = Domains(labels, n_target, len(classes), domain_names, ids), check_known(known, n_target)
    if not len(rows):
        return classes, own
    classes, renumbered, known_labels = _with_known_classes(classes, values)
    if ids is None:
        ids = _joined(_repeated(SOURCE, len(labels)), _repeated(TARGET, len(rows) + n_target))
    else:
        ids = _joined(own.side_ids(SOURCE), own.side_ids(TARGET)[rows], own.side_ids(TARGET))
    copies = np.arange(len(rows), dtype=np.int32) + len(labels)
    labels = _joined(looked_up(renumbered, labels), known_labels)
    return classes, Domains(labels, n_target, len(classes), domain_names, ids, copies, rows, known_labels)


def _with_known_classes(classes: np.ndarray, labels: list[Any]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The sorted classes of both, the new number of each old class, and the class number of each of `labels`."""
    names = list(classes) if classes.dtype.kind in "mM" else classes.tolist()
    old = set(names)
    new = list(dict.fromkeys(label for label in labels if label not in old))
    numeric = isinstance(names[0], Real) and not isinstance(names[0], bool)
    for label in new:
        is_whole = isinstance(label, Real) and float(label).is_integer()
        if not (is_whole if numeric else isinstance(label, type(names[0]))):
            raise InputError(
                f"known has the label {label!r}, and the source's are such as {names[0]!r}; give labels of that type."
            )
    if len(names) + len(new) > MAX_CLASSES:
        raise InputError(f"known brings the classes to {len(names) + len(new):,}, and the limit is {MAX_CLASSES:,}.")
    merged = sorted(names + [type(names[0])(label) for label in new])
    number = {name: place for place, name in enumerate(merged)}
    if new:
        classes = np.array(merged, classes.dtype if classes.dtype.kind in "OT" else None)
    renumbered, known = (np.array([number[name] for name in each], np.int32) for each in (names, labels))
    return classes, renumbered, known


def _number_domains(
    named: tuple[Coded | None, Coded | None], sizes: tuple[int, int]
) -> tuple[DomainNames, Vector | None]:
    """The domains' names, and each row's domain number unless each side is one domain."""
    present = [each.names[count_codes(each.codes, len(each.names)) > 0] if each else np.empty(0) for each in named]
    if (count := sum(map(len, present))) > MAX_DOMAINS:
        warn(f"There are {count:,} domains, and over {MAX_DOMAINS:,} are pooled; check that they are not row ids.")
        return DomainNames(), None
    domain_names = DomainNames(*(names.tolist() if len(names) > 1 else [] for names in present))
    if len(domain_names.sides) == 2:
        return domain_names, None
    numbers = [
        looked_up(_look_up(domain_names, side, each.names), each.codes) if each else _repeated(side, size)
        for side, (each, size) in enumerate(zip(named, sizes, strict=True))
    ]
    return domain_names, _joined(*numbers)


def _repeated(number: int, rows: int) -> np.ndarray:
    """One domain number for all rows, which takes no memory."""
    return np.broadcast_to(np.int16(number), rows)


def _look_up(domain_names: DomainNames, side: int, names: np.ndarray) -> np.ndarray:
    numbers = domain_names.numbers(side)
    return np.array([numbers.get(name, side) for name in names.tolist()], np.int16)


def coded_domains(sample_domain: Any, rows: Reader, may_be_names: bool = True) -> Coded:
    """The domain of each of these new rows, from ids or from names. One value stands for all rows."""
    if _is_scalar(sample_domain):
        sample_domain = np.broadcast_to(sample_domain, len(rows))
    values = check_vector(sample_domain, "sample_domain", len(rows), rows.name)
    if values.dtype.kind in "OUT" and may_be_names:
        return coded(Mapped(values, partial(np.asarray, dtype=str)))
    return coded(check_sample_domain(values, len(rows), rows.name))


def numbers_by_name(domain_names: DomainNames, names: np.ndarray) -> np.ndarray:
    """The domain number for each name: that of the target's domain, or else the source's, or else the target's pool."""
    numbers = {str(name): number for side in (SOURCE, TARGET) for name, number in domain_names.numbers(side).items()}
    _warn_of_new([name for name in names.tolist() if str(name) not in numbers and domain_names.target], "target")
    return np.array([numbers.get(str(name), TARGET) for name in names.tolist()], np.int16)


def domain_numbers(domain_names: DomainNames, sample_domain: Any, rows: Reader) -> Vector:
    """The domain number of each unseen row. With no `sample_domain`, they are of the target's pool."""
    if sample_domain is None:
        if domain_names.target:
            warn(
                f"The model has {len(domain_names.target):,} target domains, and these rows name none, so they are "
                "taken as rows of all of them pooled. Give each row's domain to use its own scaling and class priors."
            )
        return _repeated(TARGET, len(rows))
    has_names = any(isinstance(name, str) for name in (*domain_names.source, *domain_names.target))
    if (named := coded_domains(sample_domain, rows, has_names)).is_text:
        return looked_up(numbers_by_name(domain_names, named.names), named.codes)
    numbers = (named.names < 0).astype(np.int16)
    for side, word in ((SOURCE, "source"), (TARGET, "target")):
        if domain_names.numbers(side):
            names = named.names[here := (named.names < 0) == side]
            numbers[here] = _look_up(domain_names, side, names)
            _warn_of_new(names[numbers[here] == side].tolist(), word)
    return looked_up(numbers, named.codes)


def _warn_of_new(names: list[Any], side: str) -> None:
    if names:
        warn(
            f"The fit saw no domain {listing(map(repr, names), 6)}, so those rows are "
            f"taken as rows of the {side}'s domains pooled. To align a new domain, fit again with its rows."
        )
