"""A source and a target, or new rows for a model: chosen from their files, matched and read."""

import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from argda_scale.domains import Coded
from argda_scale.errors import InputError
from argda_scale.execution.machine import release_freed_memory
from argda_scale.io.formats.base import File, as_text, reading
from argda_scale.io.formats.raw_table import MISSING, rows_of
from argda_scale.io.formats.registry import open_file
from argda_scale.io.formats.table_file import TableFile, drop_stale
from argda_scale.io.hints import Hints
from argda_scale.io.labels import SHEET_ERRORS, class_key, code_labels
from argda_scale.io.readers import Reader, cut
from argda_scale.io.selection import (
    Selection,
    Wanted,
    choose_both,
    choose_new,
    choose_source,
    choose_target,
    with_shared_text,
)
from argda_scale.io.staging import Staging, read_texts
from argda_scale.messages import counted, listing, warn
from argda_scale.preprocessing.encoder import encode_domains, encode_new, input_columns, learning_bytes, used_columns
from argda_scale.preprocessing.encoding import describe_columns
from argda_scale.preprocessing.genes import Overlap, model_genes, share_genes

_BLOCK_BYTES = 2**20


class Ids:
    """Takes blocks of ids of any type, and gives them back as the user's own tools show them."""

    def __init__(self, name: str, blocks: Iterable[np.ndarray], staging: Staging) -> None:
        self.name, self._staging = name, staging
        self._rows = self.longest = 0  # the latter in bytes
        with staging.create() as file:
            for text in map(_as_texts, blocks):
                ends = np.frombuffer(text.buffers()[1], np.int32)[text.offset : text.offset + len(text) + 1]
                self._rows, self.longest = self._rows + len(text), max(self.longest, int(np.diff(ends).max(initial=0)))
                for start, stop in cut(0, len(text), max(1, _BLOCK_BYTES // (self.longest + 4))):
                    staging.write_texts(file, {"id": text[start:stop]})
        self._path, self.size = file.name, os.path.getsize(file.name)

    def __len__(self) -> int:
        return self._rows

    def blocks(self) -> Iterator[pa.Array]:
        """The ids in order, about 1 MB at a time."""
        return read_texts(self._path, "id")

    def where(self, wanted: np.ndarray) -> "Ids":
        """The ids of the rows that a mask marks."""

        def kept() -> Iterator[np.ndarray]:
            first = 0
            for block in self.blocks():
                yield block.filter(wanted[first : first + len(block)]).to_numpy(zero_copy_only=False)
                first += len(block)

        return Ids(self.name, kept(), self._staging)


def _as_texts(block: np.ndarray) -> pa.Array:
    if block.dtype.kind in "iu":
        return pa.array(block.astype(block.dtype.newbyteorder("="))).cast(pa.string())
    return pa.array(
        [as_text(value) or "" for value in (block if block.dtype.kind == "f" else block.tolist())], pa.string()
    )


@dataclass(frozen=True)
class Loaded:
    """The rows of one file."""

    features: Reader
    labels: Coded | None
    ids: Ids | None
    labels_from: str | None  # the array, column or file
    domains: Coded | None = None  # the values of --domain, if this file has them
    rows: np.ndarray | None = None  # the rows' numbers in a file that holds both domains
    unused: dict[str, str] = field(default_factory=dict)  # a table's columns that were not read, and why
    genes: Overlap | None = None  # how they were matched to the source's or the model's, if by name

    def describe_columns(self) -> dict[str, Any] | None:
        """What became of a source table's columns. None if neither domain is a table."""
        if self.features.encoding is None:
            return None
        columns = describe_columns(self.features.encoding)
        return columns | {"left_out": self.unused | columns["left_out"]}


@contextmanager
def read_domains(
    source: str | File, target: str | File | None, hints: Hints, staging: Staging, standardize: Any = "auto"
) -> Iterator[tuple[Loaded, Loaded]]:
    """Both domains as plain numbers, with the target's columns in the source's order. Every source row has a label.

    Without a `target`, the rows of `source` that have no label are the target.
    """
    drop_stale(staging, spare_whole=True)
    with ExitStack() as stack:
        source_file = stack.enter_context(closing(open_file(source, hints, staging)))
        if target is None:
            first, second = _divide(_read(choose_both(source_file, hints), hints, staging), source_file.path)
        else:
            choice = choose_source(source_file, hints)
            target_file = open_file(target, replace(hints, is_target=True), staging, choice.columns or ())
            stack.callback(target_file.close)
            first, second = _read_pair(with_shared_text(choice, target_file, hints), target_file, hints, staging)
        drop_stale(staging, spare_whole=False)
        matrices = first.features, second.features
        what = f"Encoding the columns of {source_file.path}"
        staging.require(learning_bytes(*matrices), what, "save the table as .npy")
        assert first.labels is not None
        chosen, domains = bool(hints.features), [first.domains, second.domains]
        matrices = encode_domains(first.features, first.labels.codes, second.features, standardize, chosen, domains)
        release_freed_memory()
        yield replace(first, features=matrices[0]), replace(second, features=matrices[1])


def _read_pair(first: Selection, target_file: File, hints: Hints, staging: Staging) -> tuple[Loaded, Loaded]:
    second = choose_target(target_file, hints, first)
    labelled = _read(first, hints, staging)
    _check_source_labels(labelled, first.file.path)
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


def _divide(both: Loaded, path: str) -> tuple[Loaded, Loaded]:
    assert both.labels is not None
    unlabelled = both.labels.codes < 0
    if unlabelled.all() or not unlabelled.any():
        raise InputError(
            f"{'No' if unlabelled.all() else 'Every'} row of {path} has a label in {both.labels_from!r}; leave it "
            "empty in just the rows to label, or name a second file as the target."
        )

    def part(rows: np.ndarray, labels: Coded | None, ids: Ids | None) -> Loaded:
        features = rows_of(both.features, rows, f"the {'un' * (labels is None)}labelled part of {path}")
        labels, domains = (each.at(rows) if each else None for each in (labels, both.domains))
        return Loaded(features, labels, ids, both.labels_from if labels else None, domains, rows, both.unused)

    source = part(np.flatnonzero(~unlabelled), both.labels, None)
    _check_source_labels(source, path)
    return source, part(np.flatnonzero(unlabelled), None, both.ids.where(unlabelled) if both.ids else None)


def _check_width(rows: Reader, width: int, owner: str) -> None:
    if rows.shape[1] != width:
        remedy = (
            "its samples may be in columns (--samples-in-columns)"
            if len(rows) == width
            else "give both the same features, or choose them with --features and --ignore"
        )
        raise InputError(f"{rows.name} has {counted(rows.shape[1], 'feature')} and {owner} has {width:,}; {remedy}.")


def _read(choice: Selection, hints: Hints, staging: Staging, classes: Collection[str] | None = None) -> Loaded:
    """`classes` are the source's, if these are the target's rows."""
    file = choice.file
    with reading(file.path):
        along = [name for name in (choice.labels, choice.domain, choice.id) if name]
        rows = file.read(choice.features, choice.transposed, along)
    rows.name, rows.columns = file.path, tuple(choice.columns) if choice.columns else rows.columns
    if 0 in rows.shape:
        raise InputError(f"{file.path} has no {'features' if len(rows) else 'rows'}; export it again.")
    if rows.dtype.kind not in "biuf":
        raise InputError(f"{file.path} holds {rows.dtype} values; give real numbers.")
    labels = ids = domains = None
    if choice.id:
        with reading(file.path):
            ids = Ids(os.path.basename(choice.id), file.vector(choice.id), staging)
        _check_count(len(ids), "id", choice.id, rows)
    try:
        if choice.label_file:
            labels = _read_label_file(choice.label_file, choice.label_flag, len(rows), hints, staging, classes or ())
        elif choice.labels:
            labels = _coded(file, choice.labels, choice.label_flag, classes)
        if labels is not None:
            _check_count(len(labels), "label", choice.label_file or choice.labels, rows)
    except InputError as error:
        if choice.needs_labels:
            raise
        warn(f"No accuracy is given: {error}")
        labels = None
    if choice.domain:
        domains = _coded(file, choice.domain, "--domain")
        _check_count(len(domains), "domain", choice.domain, rows)
        _refuse_gaps(domains, rows.name, f"domain in {choice.domain!r}", "give every row a domain")
    release_freed_memory()
    return Loaded(rows, labels, ids, choice.label_file or choice.labels, domains, unused=choice.unused(hints))


def _coded(file: File, name: str, flag: str, classes: Collection[str] | None = None) -> Coded:
    where, classes = f"{name!r} in {file.path}", MISSING if name in file.keys else classes
    with reading(file.path):
        return code_labels(file.vector(name), where, flag, file.typed and name not in file.keys, classes)


def _refuse_gaps(values: Coded, path: str, what: str, remedy: str) -> None:
    if len(empty := np.flatnonzero(values.codes < 0)):
        raise InputError(
            f"{path}: row {empty[0]} (the first is 0) has no {what}"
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
    path: str, flag: str, rows: int, hints: Hints, staging: Staging, classes: Collection[str]
) -> Coded:
    with closing(open_file(path, replace(hints, header=None, separator=None, sheet=None), staging)) as file:
        others = set(file.names) - {*file.of_kind(["index"]), file.find("id")}
        if len(names := file.usual_labels("source", None) or list(others)) != 1:
            raise InputError(
                f"{path}, given by {flag}, holds {file.describe()}; keep only the labels in it, or name them 'label'."
            )
        labels = _coded(file, names[0], flag, classes)
    if not (isinstance(file, TableFile) and len(file.names) == 1):
        return labels
    # In a lone column, only the count tells a blank line from a missing label, and a heading from a class.
    codes, filled = labels.codes, labels.codes >= 0
    if len(codes) > rows and filled.any():
        codes = codes[filled] if filled.sum() >= rows else codes[: max(rows, np.flatnonzero(filled)[-1] + 1)]
    if len(codes) == rows + 1 and not file.has_header and (codes == codes[0]).sum() == 1:
        heading = codes[0]
        if isinstance(class_key(labels.names[heading].item()), str):
            return Coded(np.delete(labels.names, heading), codes[1:] - (codes[1:] > heading))
    return Coded(labels.names, codes)


def _check_source_labels(domain: Loaded, path: str) -> None:
    assert domain.labels is not None
    _refuse_gaps(domain.labels, path, f"label in {domain.labels_from!r}", "label or delete those source rows")
    if markers := sorted(MISSING.intersection(domain.labels.names.tolist()) - {"None"}):
        warn(f"{path}: the labels {listing(markers)} count as classes. If they are gaps, empty those cells.")
    if errors := sorted(SHEET_ERRORS.intersection(domain.labels.texts)):
        raise InputError(f"{path} has a spreadsheet's errors among its labels, {listing(errors)}; correct those cells.")
