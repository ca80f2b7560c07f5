"""Files of rows that a person has labelled: a column of ids or of row numbers, and a column of labels."""

import re
import tempfile
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from argda_scale.errors import BusyError, InputError, NotedWarning, noting_warnings
from argda_scale.io import urls
from argda_scale.io.formats.base import LABEL_NAMES, File, as_text, reading
from argda_scale.io.formats.raw_table import MISSING
from argda_scale.io.hints import Hints
from argda_scale.io.labels import SHEET_ERRORS, code_labels, positions_in
from argda_scale.io.row_names import Ids, RowNames
from argda_scale.io.selection import open_file
from argda_scale.io.staging import Staging
from argda_scale.messages import counted, fold, listing, warn

ROW, GUESS, CONFIDENCE, LABEL = "row", "guess", "confidence", "label"  # the columns of `argda suggest`
_FILLED_BY_US = (ROW, "part", "part_row", GUESS, CONFIDENCE)
_ROW_BYTES, _ID_COPIES = 600, 6  # that matching holds for each labelled row
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([,' \u202f]\d{3})+")
_PLAIN = re.compile(r"([-+]?)0*(\d+)(?:[.,](\d*?)0*)?")
_SCIENTIFIC = re.compile(r"[-+]?\d+([.,]\d*)?e[-+]?\d{1,3}")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_DATE = re.compile(rf"(\d{{1,4}}|{_MONTH})([-/.: t]{{1,2}}(\d{{1,4}}|{_MONTH})){{1,5}}( [ap]m)?|{_MONTH}\d\d?")
_KEPT_DIGITS = 15


def read_marked(
    paths: Sequence[str], names: RowNames, classes: list[Any], heading: str | None, hints: Hints, staging: Staging
) -> dict[int, Any]:
    """Labels by target row, in the order of the files. A label is one of the `classes`, or else text.

    `heading` is that of the source's labels, which the user may have used again.
    """
    marked: dict[int, Any] = {}
    for path in paths:
        for row, label, name in _read(path, names, classes, heading, hints, staging):
            first = marked.setdefault(row, label)
            if fold(str(first)) != fold(str(label)) or (first != label and label in classes):
                raise InputError(f"{path} gives {name} the label {label!r}, and it also has {first!r}; keep one.")
    spellings: dict[str, Any] = {}
    new = set(marked.values()).difference(classes)
    return {row: spellings.setdefault(fold(label), label) if label in new else label for row, label in marked.items()}


def _read(
    path: str, names: RowNames, classes: list[Any], heading: str | None, hints: Hints, staging: Staging
) -> Iterator[tuple[int, Any, str]]:
    """Each labelled row, its label, and what a message calls the row."""
    ids = names.ids
    id_names = [name for name in (ids.name, "id") if fold(name) not in (GUESS, CONFIDENCE, LABEL)] if ids else []
    label_names = [LABEL, *filter(None, [heading]), *LABEL_NAMES]
    expected = [*id_names, "id", ROW, *label_names]
    with closing(open_file(path, replace(hints, header=True), staging, expected)) as file, reading(path):
        by_id = _first_of(file, id_names, ())
        by_row = _first_of(file, [ROW], [by_id])
        by_label = _first_of(file, label_names, [by_id, by_row])
        if not by_label and len(others := set(file.names) - {by_id, by_row, *_FILLED_BY_US}) == 1:
            (by_label,) = others
        if not (by_id or by_row) or not by_label:
            no_ids = f"{ROW!r} (the target was read without ids, which --id names)"
            key = f"{id_names[0]!r} or {ROW!r}" if ids else no_ids
            raise InputError(
                f"{path} holds {file.describe()}; give it a header line, with a column {key} and a column {LABEL!r}."
            )
        filled, labels = _labels(file, by_label, classes)
        # A list of `argda suggest` has the fit's answers in a column of their own.
        is_prediction = file.find(CONFIDENCE) and file.find(LABEL) and not file.find(GUESS)
        if is_prediction and 2 * len(labels) > names.count:
            raise InputError(
                f"{path} has the columns of labels.csv and a label in most rows, so these are a fit's own answers; "
                "give only the rows that a person checked. `argda suggest` lists rows with an empty label column."
            )
        size = len(labels) * (_ROW_BYTES + _ID_COPIES * (ids.longest if ids else 0))
        staging.require(size, f"Matching the {counted(len(labels), 'labelled row')} of {path}", "keep fewer")
        cells, numbers = (_cells(file, name, filled) if name else [""] * len(labels) for name in (by_id, by_row))
    if not labels:
        warn(f"{path} has no label yet: its column {by_label!r} is empty.")
    rows = names.rows_numbered(np.array([_number(text) for text in numbers], np.int64))
    if ids:
        rows = _match_ids(path, ids, cells, rows)
    shown = [f"the id {cell!r}" if cell.strip() else f"row {text}" for cell, text in zip(cells, numbers, strict=True)]
    if len(lacking := np.flatnonzero(rows < 0)):
        at = lacking[0]
        raise _lacking(path, names, cells[at], numbers[at], labels[at], len(lacking) - 1)
    return zip(rows.tolist(), labels, shown, strict=True)


def spare_labels(path: str) -> None:
    """Refuse to replace a file that holds labels, which may be a person's."""
    with tempfile.TemporaryDirectory() as folder, noting_warnings(), warnings.catch_warnings():
        warnings.simplefilter("ignore", NotedWarning)
        try:
            # Latin-1 reads any byte, and whether a cell is empty does not depend on the encoding.
            hints, names = Hints(header=True, encoding="latin-1"), [ROW, "id", *LABEL_NAMES]
            with closing(open_file(path, hints, Staging(Path(folder)), names)) as file, reading(path):
                columns = [name for name in map(file.find, LABEL_NAMES) if name]
                if file.find(GUESS) or file.find(ROW):  # a person may have given the column another heading
                    columns += [name for name in file.names[1:] if fold(name) not in map(fold, _FILLED_BY_US)]
                cause = "holds labels" * any(_labels(file, name, list(MISSING))[1] for name in columns)
        except InputError:
            with urls.open_binary(path) as raw:
                cause = "may hold labels" * (len(raw.read(2**16).splitlines()) > 1)
    if cause:
        raise BusyError(f"{path} {cause}, so it is never replaced; choose another name, or delete it yourself.")


def _first_of(file: File, names: Sequence[str], taken: Sequence[str | None]) -> str | None:
    return next((found for name in names if (found := file.find(name)) and found not in taken), None)


def _labels(file: File, column: str, classes: list[Any]) -> tuple[np.ndarray, list[Any]]:
    """Which rows have a label, and those labels. NA or ? is none, unless a class is so named."""
    given = code_labels(file.vector(column), f"{column!r} in {file.path}", "the heading 'label'", typed=True)
    alike = defaultdict(list)
    for name in classes:
        alike[loosely(str(name))].append(name)
    values = []
    exact = positions_in(given.names, np.array(classes, object))
    for own, at in zip(given.texts, exact.tolist(), strict=True):
        found = [classes[at]] if at >= 0 else alike[loosely(own)]
        if not found and own in SHEET_ERRORS:
            raise InputError(f"{file.path} has the label {own}, a formula's error; correct or empty that cell.")
        if len(found) > 1:
            raise InputError(f"{file.path}: the label {own!r} could be {listing(map(str, found))}; spell it as one.")
        values.append(found[0] if found else None if own in MISSING else own)
    codes = given.codes[:]
    filled = np.array([*(value is not None for value in values), False])[codes]
    return filled, [values[code] for code in codes[filled].tolist()]


def _cells(file: File, column: str, wanted: np.ndarray) -> list[str]:
    cells: list[str] = []
    seen = 0
    for block in file.vector(column):
        if (seen := seen + len(block)) <= len(wanted):
            cells.extend(as_text(value) or "" for value in block[wanted[seen - len(block) : seen]].tolist())
    if seen != len(wanted):
        raise InputError(
            f"{file.path} has {counted(len(wanted), 'label')} and {counted(seen, 'value')} in {column!r}; "
            "give one of each."
        )
    return cells


def _number(cell: str) -> int:
    text = loosely(cell)
    return int(text) if text.isdecimal() and len(text) < 19 else -1


def _match_ids(path: str, ids: Ids, cells: list[str], numbered: np.ndarray) -> np.ndarray:
    """The row of each id. The target may have been sorted since, so a row's number only restores a spoiled id."""
    spoiled: dict[str, set[str]] = defaultdict(set)  # the ids that each such cell was taken for
    rows, named = numbered.copy(), np.array([bool(cell.strip()) for cell in cells], bool)
    if len(both := np.flatnonzero(named & (numbered >= 0))):
        for at, original in zip(both.tolist(), ids.at(numbered[both]), strict=True):
            rows[at] = numbered[at] if could_become(original, cells[at]) else -1
            if rows[at] >= 0 and loosely(original) != loosely(cells[at]):
                spoiled[cells[at]].add(original)
    for exactly in (True, False):
        if not (open_ := np.flatnonzero(named & (rows < 0)).tolist()):
            break
        keys = [cells[at] if exactly else loosely(cells[at]) for at in open_]
        found = _rows_of(ids, set(keys), exactly)
        for at, key in zip(open_, keys, strict=True):
            if len(found[key]) > 1:
                raise InputError(
                    f"{path} names the id {cells[at]!r}, which fits more than one row of the target; make the "
                    f"target's ids unique, or add the row's number in a column {ROW!r}."
                )
            rows[at] = found[key][0] if found[key] else -1
    if spoiled and (moved := both[(rows[both] >= 0) & (rows[both] != numbered[both])]).size:
        raise InputError(
            f"{path} has ids that a spreadsheet changed, such as {next(iter(spoiled))!r}, and its row numbers are not "
            f"this target's, as {cells[moved[0]]!r} shows; restore the ids, and open them as text."
        )
    if vague := [cell for cell, originals in spoiled.items() if len(originals) > 1]:
        warn(
            f"{path} has ids that a spreadsheet rounded, such as {vague[0]!r}, so {ROW!r} decided unchecked. "
            "That is right only if the target's rows have kept their order."
        )
    return rows


def _rows_of(ids: Ids, keys: set[str], exactly: bool) -> dict[str, list[int]]:
    """Up to two rows for each key."""
    found: dict[str, list[int]] = defaultdict(list)
    wanted = pa.array(keys, pa.string())
    for first, block in ids.spans():
        own = block if exactly else pa.array(map(loosely, block.to_pylist()), pa.string())
        hits = pc.indices_nonzero(pc.is_in(own, wanted))
        for at, key in zip(hits.to_pylist(), own.take(hits).to_pylist(), strict=True):
            found[key] = [*found[key][:1], first + at]
    return found


def _lacking(path: str, names: RowNames, cell: str, number: str, label: Any, more: int) -> InputError:
    others = f", like {more:,} more" * bool(more)
    if cell.strip():
        remedy = "correct it, or delete its line"
        if is_lossy(cell):
            remedy = f"a spreadsheet may have changed it: keep the column {ROW!r}, or open the ids as text"
        return InputError(f"{path} names the id {cell!r}, which the target lacks{others}; {remedy}.")
    if not number.strip():
        return InputError(
            f"{path} has the label {label!r} with no id or row beside it{others}; complete that line, or delete it."
        )
    span = f"0 to {names.count - 1:,}" if names.numbers is None else "the unlabelled ones, counted from 0"
    return InputError(
        f"{path} names row {number!r}, which the target lacks{others}; its rows are {span}, as in labels.csv."
    )


def loosely(cell: str) -> str:
    """A key that is the same for spellings which differ only in spaces, case, a leading apostrophe or idle zeros."""
    text = unicodedata.normalize("NFKC", cell).strip().removeprefix("'").casefold()
    if _GROUPED.fullmatch(text):
        text = re.sub("[,' ]", "", text)
    if number := _PLAIN.fullmatch(text):
        sign, whole, fraction = number.groups()
        return sign.strip("+") + whole + (f".{fraction}" if fraction else "")
    return text


def is_lossy(cell: str) -> bool:
    """Whether this looks like a rounded number or a date, from which the original cannot be told."""
    text = loosely(cell)
    rounded = text.isdigit() and len(text) > _KEPT_DIGITS and not text[_KEPT_DIGITS:].strip("0")
    return rounded or bool(_SCIENTIFIC.fullmatch(text) or _DATE.fullmatch(text))


def could_become(original: str, cell: str) -> bool:
    """Whether a spreadsheet may have saved `original` as `cell`."""
    before, after = loosely(original), loosely(cell)
    if before == after:
        return True
    if all(_PLAIN.fullmatch(text) or _SCIENTIFIC.fullmatch(text) for text in (before, after)):
        old, new = (Decimal(text.replace(",", ".")) for text in (before, after))
        shown = Decimal(1).scaleb(int(new.as_tuple().exponent)) if "e" in after else 0
        kept = Decimal(1).scaleb(new.adjusted() + 1 - _KEPT_DIGITS)
        return old == new or abs(old - new) < max(shown, kept)
    if not (_DATE.fullmatch(before) and _DATE.fullmatch(after)):
        return False
    # Two dates of one layout are two ids. In another layout, the order of day and month cannot be told.
    layouts, parts = ({re.sub(pattern, "", text) for text in (before, after)} for pattern in (r"\w", r"\b0+"))
    return len(parts) == 1 or len(layouts) > 1 or bool(re.search(_MONTH, before)) != bool(re.search(_MONTH, after))
