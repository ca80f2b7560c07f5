"""Read a source and a target, or new rows for a model, from files: choose their columns, and match the two."""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from argda_scale.domains import Coded
from argda_scale.errors import InputError
from argda_scale.execution.machine import release_freed_memory
from argda_scale.io.adapters import as_reader
from argda_scale.io.formats.base import File, reading, require_vectors_outnumber
from argda_scale.io.formats.raw_table import MISSING, RawTable, rows_of
from argda_scale.io.formats.table_file import TableFile, drop_stale
from argda_scale.io.hints import Hints
from argda_scale.io.labels import SHEET_ERRORS, class_key, code_labels
from argda_scale.io.readers import Reader, RowRange, Vector
from argda_scale.io.row_names import Ids, RowNames
from argda_scale.io.selection import (
    BESIDE_VECTORS,
    Selection,
    Wanted,
    choose_both,
    choose_new,
    choose_source,
    choose_target,
    open_file,
    with_shared_text,
)
from argda_scale.io.staging import Staging
from argda_scale.messages import counted, listing, warn
from argda_scale.preprocessing.encoder import encode_new, input_columns, learning_bytes, used_columns
from argda_scale.preprocessing.genes import Overlap, model_genes, share_genes
from argda_scale.preprocessing.vectors import Mapped, Subset, Where, coded, held_if_short, negative, rows_of_sides


@dataclass(frozen=True)
class Loaded:
    """The rows of one file."""

    features: Reader
    labels: Coded | None
    ids: Ids | None
    labels_from: str | None  # the array, column or file
    domains: Coded | None = None  # the values of --domain, if this file has them
    rows: Vector | None = None  # the rows' numbers in a file that holds both domains
    unused: dict[str, str] = field(default_factory=dict)  # a table's columns that were not read, and why
    genes: Overlap | None = None  # how they were matched to the source's or the model's, if by name
    parts: Sequence[tuple[str, int]] = ()  # of a folder: each part's name and rows
    index: Ids | None = None  # pandas' index, if rows that may be labelled have one and no ids

    @property
    def names(self) -> RowNames:
        return RowNames(len(self.features), self.ids, self.rows, dict(self.parts), self.index)


@contextmanager
def read_domains(
    source: str | File, target: str | File | None, hints: Hints, staging: Staging
) -> Iterator[tuple[Loaded, Loaded]]:
    """Both domains, with the target's columns in the source's order. A table is raw, and `make_job` encodes it.

    Every source row has a label. Without a `target`, the rows of `source` that have none are the target.
    """
    drop_stale(staging, spare_whole=True)
    with ExitStack() as stack:
        source_file = stack.enter_context(closing(open_file(source, hints, staging)))
        if target is None:
            first, second = _divide(_read(choose_both(source_file, hints), hints, staging), source_file.path, staging)
        else:
            choice = choose_source(source_file, hints)
            target_file = open_file(target, replace(hints, is_target=True), staging, choice.columns or ())
            stack.callback(target_file.close)
            first, second = _read_pair(with_shared_text(choice, target_file, hints), target_file, hints, staging)
        drop_stale(staging, spare_whole=False)
        what = f"Encoding the columns of {source_file.path}"
        staging.require(learning_bytes(first.features, second.features), what, "save the table as .npy")
        for rows in (first.features, second.features):
            if isinstance(rows, RawTable):
                rows.chosen = bool(hints.features)
        yield first, second


def _read_pair(first: Selection, target_file: File, hints: Hints, staging: Staging) -> tuple[Loaded, Loaded]:
    second = choose_target(target_file, hints, first)
    labelled = _read(first, hints, staging, is_source=True)
    _check_source(labelled, first.file.path)
    unlabelled = _read(second, hints, staging, labelled.labels.texts if labelled.labels else None)
    files, matrices = (first.file, target_file), (labelled.features, unlabelled.features)
    widest = max(rows.shape[1] for rows in matrices)
    for file, rows in zip(files, matrices, strict=True):
        if not file.records_width:
            rows.shape = (len(rows), widest)
        elif rows.shape[1] < widest and not all(each.records_width for each in files):
            raise InputError(
                f"{file.path} has {counted(rows.shape[1], 'feature')}, and the other file's indices reach "
                f"{widest - 1:,}. If they start at 1, save both domains as svmlight, or that one with indices from 0."
            )
    headings = None if second.transposed else target_file.column_names(second.features)
    ours, theirs, genes = share_genes(*matrices, headings)
    _check_width(theirs, ours.shape[1], first.file.path)
    return replace(labelled, features=ours), replace(unlabelled, features=theirs, genes=genes)


@contextmanager
def read_new(
    path: str,
    hints: Hints,
    staging: Staging,
    width: int,
    columns: Sequence[str] | None,
    encoding: dict[str, Any] | None = None,
) -> Iterator[Loaded]:
    """New rows, encoded, for a model that has `width` features, named `columns` if it knows their names."""
    width, columns = input_columns(width, columns, encoding)
    used = used_columns(columns, encoding) if columns else None
    left_out = tuple(set(columns or ()).difference(used or ()))
    has_text = bool(encoding and (encoding["levels"] or encoding["left_out"]))
    wanted = Wanted(list(used) if used else None, has_text, left_out=left_out)
    with closing(open_file(path, replace(hints, is_target=True), staging, used or ())) as file:
        rows = _read(choose_new(file, hints, wanted), hints, staging)
        if not file.records_width:
            if rows.features.shape[1] > width:
                warn(
                    f"{path} has indices past {width - 1:,}, the model's last, and those were dropped. If they "
                    "start at 1 and the model was not fitted on such files, save it with indices from 0."
                )
            rows.features.shape = (len(rows.features), width)
        features, genes = model_genes(rows.features, used, width)
        rows = replace(rows, features=features, genes=genes)
        if not encoding or rows.features.shape[1] != width - len(encoding["left_out"]):
            _check_width(rows.features, width, "the model")
        yield replace(rows, features=encode_new(rows.features, encoding))


def _coded_rows(values: Coded, rows: Vector) -> Coded:
    """Some rows, which all have a value, and only the names that those rows have."""
    found = coded(Subset(values.codes, rows))
    return Coded(values.names[found.names], found.codes)


def _divide(both: Loaded, path: str, staging: Staging) -> tuple[Loaded, Loaded]:
    """The rows that have a label, and those that have none."""
    assert both.labels is not None
    sides, unlabelled = rows_of_sides(both.labels.codes), negative(both.labels.codes)
    if not all(map(len, sides)):
        raise InputError(
            f"{'Every' if len(sides[0]) else 'No'} row of {path} has a label in {both.labels_from!r}; leave it "
            "empty in just the rows to label, or name a second file as the target."
        )

    def part(rows: Vector, labels: Coded | None) -> Loaded:
        features = rows_of(both.features, rows, f"the {'un' * (labels is None)}labelled part of {path}")
        labels, domains = (each and _coded_rows(each, rows) for each in (labels, both.domains))
        return replace(both, features=features, labels=labels, domains=domains, rows=rows, ids=None, index=None)

    _check_source(source := part(sides[0], both.labels), path)
    ids, index = (each and each.where(unlabelled, staging) for each in (both.ids, both.index))
    return source, replace(part(sides[1], None), labels_from=None, ids=ids, index=index)


def _check_width(rows: Reader, width: int, owner: str) -> None:
    if rows.shape[1] != width:
        remedy = (
            "its samples may be in columns (--samples-in-columns)"
            if len(rows) == width
            else "give both the same features, or choose them with --features and --ignore"
        )
        raise InputError(f"{rows.name} has {counted(rows.shape[1], 'feature')} and {owner} has {width:,}; {remedy}.")


def _read(
    choice: Selection, hints: Hints, staging: Staging, classes: Collection[str] | None = None, is_source: bool = False
) -> Loaded:
    """Read the chosen features, ids, labels and domains. For the target's rows, `classes` are the source's."""
    file, index = choice.file, None if is_source else choice.index
    key = choice.label_file and (file.find(hints.id or "id") or choice.index)
    with reading(file.path):
        along = list(dict.fromkeys(filter(None, (choice.labels, choice.domain, choice.id, index, key))))
        rows = file.read(choice.features, choice.transposed, along)
    rows.name, rows.columns = file.path, tuple(choice.columns) if choice.columns else rows.columns
    if 0 in rows.shape:
        raise InputError(f"{file.path} has no {'features' if len(rows) else 'rows'}; export it again.")
    if rows.dtype.kind not in "biuf":
        raise InputError(f"{file.path} holds {rows.dtype} values; give real numbers.")
    labels = names = domains = None
    if naming := choice.id or index:
        with reading(file.path):
            names = Ids.write(os.path.basename(naming), file.ids(naming), staging, file.typed)
        _check_count(len(names), "id", naming, rows)
    try:
        if choice.label_file:
            own = RowNames(len(rows), Ids.write(key, file.ids(key), staging) if key else None)
            labels = _read_label_file(choice.label_file, choice.label_flag, own, hints, staging, classes or ())
        elif choice.labels:
            labels = _coded(file, choice.labels, choice.label_flag, staging, classes)
        if labels is not None:
            _check_count(len(labels), "label", choice.label_file or choice.labels, rows)
    except InputError as error:
        if choice.needs_labels:
            raise
        warn(f"No accuracy is given: {error}")
        labels = None
    if choice.domain:
        domains = _coded(file, choice.domain, "--domain", staging)
        _check_count(len(domains), "domain", choice.domain, rows)
        _refuse_gaps(domains, rows.name, f"domain in {choice.domain!r}", "give every row a domain")
    release_freed_memory()
    loaded = Loaded(rows, labels, names if choice.id else None, choice.label_file or choice.labels, domains)
    return replace(loaded, unused=choice.unused(hints), parts=file.parts, index=names if index else None)


def _coded(file: File, name: str, flag: str, staging: Staging, classes: Collection[str] | None = None) -> Coded:
    where, classes = f"{name!r} in {file.path}", MISSING if name in file.keys else classes
    with reading(file.path):
        return code_labels(file.vector(name), where, flag, file.typed and name not in file.keys, classes, staging)


def _refuse_gaps(values: Coded, path: str, what: str, remedy: str) -> None:
    if len(empty := Where(negative(values.codes))):
        raise InputError(
            f"{path}: row {empty[:1][0]} (the first is 0) has no {what}"
            f"{f', like {len(empty) - 1:,} more' if len(empty) > 1 else ''}. Empty cells count as none, and "
            f"in a text file without any so do NA, null and ?; {remedy}."
        )


def _check_count(count: int, what: str, where: str | None, rows: Reader) -> None:
    if count != len(rows):
        turned = count == rows.shape[1]
        remedy = "if the samples are in columns, add --samples-in-columns" if turned else "give one for each row"
        found = f"{'is' if count == 1 else 'are'} {counted(count, what)} in {where!r}"
        raise InputError(f"{rows.name} has {counted(len(rows), 'row')}, but there {found}; {remedy}.")


def _read_label_file(
    path: str, flag: str, own: RowNames, hints: Hints, staging: Staging, classes: Collection[str]
) -> Coded:
    """The labels of the rows that have these names. If the file names its rows too, the two orders must agree."""
    rows = own.count
    with closing(open_file(path, replace(hints, header=None, separator=None, sheet=None), staging)) as file:
        others = set(file.names) - {*file.of_kind(["index"]), file.find("id")}
        if len(names := file.usual_labels("source", None) or list(others)) != 1:
            raise InputError(
                f"{path}, given by {flag}, holds {file.describe()}; keep only the labels in it, or name them 'label'."
            )
        labels = _coded(file, names[0], flag, staging, classes)
        if own.ids and (key := file.find(own.ids.name) or next(iter(file.of_kind(["index"])), None)):
            given = Ids.write(key, file.ids(key), staging)
            if not given.equals(own.ids) and not given.equals(own.numbers_as_ids):
                raise InputError(
                    f"{path}, given by {flag}, names other rows than the data's, or in another order; join the two "
                    "by name into one table, or keep only the labels if they are in the data's order."
                )
    if not (isinstance(file, TableFile) and len(file.names) == 1):
        return labels
    # In a lone column, only the count tells a blank line from a missing label, and a heading from a class.
    codes, filled = as_reader(labels.codes), rows_of_sides(labels.codes)[0]
    if len(codes) > rows and len(filled):
        last = max(rows, int(filled[-1:][0]) + 1)
        codes = Subset(codes, filled) if len(filled) >= rows else RowRange(codes, 0, last)
    if len(codes) == rows + 1 and not file.has_header and (heading := int(codes[:1][0])) >= 0:
        is_alone = len(Where(Mapped(codes, partial(np.equal, heading)))) == 1
        if is_alone and isinstance(class_key(labels.names[heading].item()), str):
            below = Mapped(RowRange(codes, 1, len(codes)), partial(_without_code, heading))
            return Coded(np.delete(labels.names, heading), held_if_short(below))
    return Coded(labels.names, held_if_short(codes))


def _without_code(code: int, codes: np.ndarray) -> np.ndarray:
    return codes - (codes > code)


def _check_source(domain: Loaded, path: str) -> None:
    assert domain.labels is not None
    if others := [name for name, why in domain.unused.items() if why == BESIDE_VECTORS]:
        require_vectors_outnumber(path, domain.features.shape[1], others, "choose with --features or --ignore")
    _refuse_gaps(domain.labels, path, f"label in {domain.labels_from!r}", "label or delete those source rows")
    if markers := sorted(MISSING.intersection(domain.labels.names.tolist()) - {"None"}):
        warn(f"{path}: the labels {listing(markers)} count as classes. If they are gaps, empty those cells.")
    if errors := sorted(SHEET_ERRORS.intersection(domain.labels.texts)):
        raise InputError(f"{path} has a spreadsheet's errors among its labels, {listing(errors)}; correct those cells.")
