"""--baseline: a table of the probabilities that the user's own model gives, put in the target's order."""

from collections.abc import Iterable, Iterator
from contextlib import closing

import numpy as np
import pyarrow as pa

from argda_scale.errors import InputError
from argda_scale.io.formats.base import File, reading
from argda_scale.io.formats.registry import open_file
from argda_scale.io.formats.table_file import TableFile
from argda_scale.io.hints import Hints
from argda_scale.io.labels import positions_in
from argda_scale.io.readers import Reader
from argda_scale.io.row_names import IdColumn, RowNames
from argda_scale.io.staging import Staging, mapped
from argda_scale.messages import counted, listing, warn
from argda_scale.preprocessing.baseline import Probabilities
from argda_scale.preprocessing.loading import Ids

_MATCHING_BYTES = 80  # a row: two hashes, their order, and the places found


def read_baseline(
    path: str, classes: np.ndarray, required: np.ndarray, names: RowNames, hints: Hints, staging: Staging
) -> Reader:
    """Target rows × `classes`, on disk. A class that is not `required`, as one that only known rows have, may lack."""
    hints = Hints(header=True, encoding=hints.encoding)
    with closing(open_file(path, hints, staging, list(map(str, classes.tolist())))) as file, reading(path):
        if isinstance(file, TableFile):
            columns, places = _class_columns(file, classes, required)
            key = _key_column(file, names, columns)
            # pandas saves an index of ids under no name, so a column may also show itself by its values.
            candidates = [key] if key else file.of_kind(["index", "text"], columns)[:2] if names.ids else []
        else:
            columns, key, candidates = file.pick_features("target", None, (), "--baseline"), None, []
            places = positions_in(required, classes)
        table = file.read(columns, along=candidates)
        found = {name: Ids(name, file.vector(name), staging) for name in candidates}
        if table.shape[1] != len(places):
            raise InputError(
                f"{path} has {counted(table.shape[1], 'column')} for {counted(len(places), 'class', 'classes')}; "
                "give one for each, in the order of the sorted classes."
            )
        staging.require(_MATCHING_BYTES * len(table) * bool(found), f"Matching the rows of {path}", "leave out its ids")
        key = key or next((name for name, keys in found.items() if _holds_ids(keys, names)), None)
        checked = Probabilities(table.read, places, (len(table), len(classes)), path)
        blocks = (block for _, block in checked.blocks())
        if key is not None:
            rows = _target_rows(path, found[key], _own_keys(names, by_number=key.lower() == "row"))
            if len(rows) != names.count or (rows != np.arange(len(rows))).any():
                return _reordered(blocks, rows, (names.count, len(classes)), staging)
        elif len(table) != names.count:
            raise InputError(
                f"{path} has {counted(len(table), 'row')}, and there are {names.count:,} to label; "
                "give one for each, in their order, or add a column of their ids."
            )
        elif names.ids:
            warn(f"{path} has no column {names.ids.name!r}, so its rows are taken to be in the target's order.")
        return staging.dense(blocks)


def _class_columns(file: TableFile, classes: np.ndarray, required: np.ndarray) -> tuple[list[str], np.ndarray]:
    """The columns that are named after a class, and the place of each among the classes."""
    places = positions_in(np.array(file.names, object), classes)
    columns, places = [name for name, at in zip(file.names, places, strict=True) if at >= 0], places[places >= 0]
    if len(lacking := np.setdiff1d(positions_in(required, classes), places)):
        raise InputError(
            f"{file.path} has no column for the classes {listing(map(str, classes[lacking].tolist()))}. "
            f"It holds {file.describe()}; give it a header, and a column of probabilities named after each class."
        )
    if len(set(places.tolist())) < len(places):
        raise InputError(f"{file.path} has two columns for one class among {listing(columns)}; keep one.")
    return columns, places


def _key_column(file: File, names: RowNames, taken: list[str]) -> str | None:
    """That of the ids, or else of the rows' numbers."""
    found = [own for name in (*([names.ids.name, "id"] if names.ids else []), "row") if (own := file.find(name))]
    if not found and not names.ids and (own := file.find("id")) and own not in taken:
        raise InputError(
            f"{file.path} has a column {own!r}, and the target was read without ids; "
            "name them with --id, or remove that column if the rows are in the target's order."
        )
    return next((name for name in found if name not in taken), None)


def _own_keys(names: RowNames, by_number: bool) -> IdColumn:
    if names.ids and (not by_number or names.ids.name.lower() == "row"):
        return names.ids

    def blocks() -> Iterator[pa.Array]:
        for start in range(0, names.count, 2**16):
            yield pa.array(names.numbers_at(np.arange(start, min(start + 2**16, names.count)))).cast(pa.string())

    return IdColumn("row", 0, blocks)


def _hashes(blocks: Iterable[pa.Array]) -> np.ndarray:
    """Eight bytes stand for each id, however long it is."""
    return np.fromiter((hash(text.strip()) for block in blocks for text in block.to_pylist()), np.int64)


def _holds_ids(keys: Ids, names: RowNames) -> bool:
    """Whether a column has most of the target's ids, and does not merely count its own rows."""
    given = _hashes(keys.blocks())
    counts = np.array_equal(given, _hashes(_own_keys(RowNames(len(given)), by_number=True).blocks()))
    return not counts and 2 * int(np.isin(_hashes(_own_keys(names, False).blocks()), given).sum()) > names.count


def _target_rows(path: str, keys: Ids, own: IdColumn) -> np.ndarray:
    """For each row of the file, the target row that has its key, or -1."""
    given, wanted = _hashes(keys.blocks()), _hashes(own.blocks())
    if np.array_equal(given, wanted):
        return np.arange(len(given))
    order = np.argsort(wanted)
    rows = order[np.searchsorted(wanted, given, sorter=order).clip(max=len(wanted) - 1)]
    rows[wanted[rows] != given] = -1
    matches = np.bincount(rows[rows >= 0], minlength=len(wanted))
    for odd, fault in ((matches > 1, "several rows"), (matches == 0, "no row")):
        if odd.any():
            raise InputError(
                f"{path} has {fault} for {own.name} {own.at(np.flatnonzero(odd)[:1])[0]!r} of the target; "
                f"give it one row for each, with a {own.name} that no other has."
            )
    return rows


def _reordered(blocks: Iterable[np.ndarray], rows: np.ndarray, shape: tuple[int, int], staging: Staging) -> Reader:
    """Row by row, since the pages of a map would count as resident."""
    if staging.in_ram:
        staging.require(staging.size + 4 * shape[0] * shape[1], "Sorting the baseline in RAM", "use --work-dir")
    first = 0
    with staging.create() as file:
        for block in blocks:
            for row, values in zip(rows[first : first + len(block)].tolist(), block, strict=True):
                if row >= 0:
                    file.seek(row * values.nbytes)
                    file.write(values.data)
            first += len(block)
    return mapped(file.name, np.dtype(np.float32), shape)
