"""--baseline: a table of the probabilities that the user's own model gives, put in the target's order."""

from contextlib import closing

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from argda_scale.errors import InputError
from argda_scale.io.formats.base import File, reading
from argda_scale.io.formats.table_file import TableFile
from argda_scale.io.hints import Hints
from argda_scale.io.readers import Reader, cut
from argda_scale.io.row_names import Ids, RowNames
from argda_scale.io.selection import open_file
from argda_scale.io.staging import Staging, mapped
from argda_scale.messages import counted, warn
from argda_scale.preprocessing.baseline import Probabilities, class_columns, unnamed_columns

_JOINED_ROWS, _JOIN_BYTES = 2**20, 80  # target rows that one pass matches, and the memory of each


def read_baseline(
    path: str, classes: np.ndarray, required: np.ndarray, names: RowNames, hints: Hints, staging: Staging
) -> Reader:
    """Target rows × `classes`, on disk. A class that is not `required`, as one that only known rows have, may lack."""
    hints = Hints(header=True, encoding=hints.encoding)
    with closing(open_file(path, hints, staging, list(map(str, classes.tolist())))) as file, reading(path):
        if isinstance(file, TableFile):
            at, places = class_columns(file.names, classes, required, path)
            columns = [file.names[each] for each in at]
            key = _key_column(file, names, columns)
            # pandas saves its index under no name, so a column may also show itself by its values.
            candidates = [key] if key else file.of_kind(["index", "text"], columns)[:2]
            table = Probabilities.of(file.read(columns, along=candidates), places, len(classes), path, False)
            keys = [Ids.write(name, file.vector(name), staging) for name in candidates]
        else:
            matrix = file.read(file.pick_features("target", None, (), "--baseline"))
            table, key, keys = unnamed_columns(matrix, classes, required, path), None, []
        pair = (keys[0], _own_keys(key, names)) if key else _matching_keys(path, keys, names)
        if pair and not Ids.equals(*pair):
            copy = _joined(table, *pair, staging)
        elif not (pair or names.has_one_order):
            raise InputError(
                f"{path} does not name its rows, and libraries read the target's parts in different orders; give both "
                "a column of ids, and name it with --id, or number the rows in a column 'row' as labels.csv does."
            )
        elif len(table) == names.count:
            if not pair and names.ids:
                warn(f"{path} has no column {names.ids.name!r}, so its rows are taken to be in the target's order.")
            copy = staging.dense(block for _, block in table.blocks())
        else:
            raise InputError(
                f"{path} has {counted(len(table), 'row')}, and there are {names.count:,} to label; "
                "give one for each, in their order, or add a column of their ids."
            )
    return Probabilities.of(copy, np.arange(len(classes)), len(classes), path, table.by_position)


def _key_column(file: File, names: RowNames, taken: list[str]) -> str | None:
    """The column of the ids, or else of the rows' numbers."""
    found = [own for name in (*([names.ids.name, "id"] if names.ids else []), "row") if (own := file.find(name))]
    if not found and not names.ids and (own := file.find("id")) and own not in taken:
        raise InputError(
            f"{file.path} has a column {own!r}, and the target was read without ids; "
            "name them with --id, or remove that column if the rows are in the target's order."
        )
    return next((name for name in found if name not in taken), None)


def _own_keys(column: str, names: RowNames) -> Ids:
    """The target's ids, or its row numbers if the baseline's key `column` holds those."""
    if names.ids and (column.lower() != "row" or names.ids.name.lower() == "row"):
        return names.ids
    return names.numbers_as_ids


def _matching_keys(path: str, columns: list[Ids], names: RowNames) -> tuple[Ids, Ids] | None:
    """The first of these unnamed columns that holds the target's ids, index or row numbers, paired with those."""
    for keys in columns:
        counts = keys.equals(RowNames(len(keys)).numbers_as_ids)  # as the index that pandas makes up does
        for own in filter(None, (names.ids, names.index or names.numbers_as_ids)):
            if keys.equals(own) and (not counts or own is names.ids):
                return keys, own
            if counts and len(keys) == len(own):
                if not keys.equals(own) and _is_permutation(own):
                    raise InputError(
                        f"{path} numbers its rows from 0, and the target has the same numbers in another order, so "
                        "they could be meant by name or by position. For the name, give the column one heading in "
                        "both files, and name it with --id; for the position, remove it."
                    )
            elif _share_found(own, keys) >= (0.5 if own in (names.ids, names.index) else 1):
                return keys, own
    return None


def _share_found(own: Ids, keys: Ids) -> float:
    """The share of the first block of the target's keys that a column has."""
    sample = next(own.blocks(0))
    found = np.zeros(len(sample), bool)
    for _, block in keys.spans():
        found |= pc.is_in(sample, pc.utf8_trim_whitespace(block)).to_numpy(zero_copy_only=False)
    return float(found.mean())


def _is_permutation(ids: Ids) -> bool:
    """Whether the ids are all whole numbers below their count."""
    pattern = r"^(0|[1-9]\d{0,17})$"
    return all(
        pc.all(pc.match_substring_regex(block, pattern)).as_py() and pc.max(block.cast(pa.int64())).as_py() < len(ids)
        for _, block in ids.spans()
    )


def _hashes(ids: Ids, staging: Staging) -> Reader:
    """Eight bytes on disk stand for each id, however long it is."""
    blocks = (pc.utf8_trim_whitespace(block).to_pylist() for _, block in ids.spans())
    return staging.dense(np.fromiter(map(hash, block), np.int64)[:, None] for block in blocks)


def _joined(table: Reader, keys: Ids, own: Ids, staging: Staging) -> Reader:
    """The table's row for each of the target's keys. A pass over the table finds those of a bounded span of them."""
    shape = len(own), table.shape[1]
    size = _JOIN_BYTES * min(len(own), _JOINED_ROWS) + (staging.size + 4 * shape[0] * shape[1]) * staging.in_ram
    staging.require(size, f"Matching the rows of {table.name}", "put them in the target's order")
    given, wanted = _hashes(keys, staging), _hashes(own, staging)
    with staging.create() as file:
        for start, stop in cut(0, len(own), _JOINED_ROWS):
            order = np.argsort(hashes := wanted.read(start, stop)[:, 0])
            hashes, matches = hashes[order], np.zeros(stop - start, int)
            for first, block in table.blocks():
                places = np.searchsorted(hashes[:-1], theirs := given.read(first, first + len(block))[:, 0])
                rows = order[places[hit := hashes[places] == theirs]]
                np.add.at(matches, rows, 1)
                for row, values in zip(rows.tolist(), block[hit], strict=True):  # a map's pages would be resident
                    file.seek((start + row) * values.nbytes)
                    file.write(values.data)
            for odd, fault in ((matches > 1, "several rows"), (matches == 0, "no row")):
                if odd.any():
                    name, key = own.name or "index", own.at(start + np.flatnonzero(odd)[:1])[0]
                    raise InputError(
                        f"{table.name} has {fault} for {name} {key!r} of the target; "
                        f"give it one row for each, with a {name} that no other has."
                    )
    return mapped(file.name, np.dtype(np.float32), shape)
