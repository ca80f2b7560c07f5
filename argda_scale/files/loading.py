"""A source and a target, or new rows for a model: chosen from their files, matched and read."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace

import numpy as np

from argda_scale.blocks.machine import release_freed_memory
from argda_scale.blocks.readers import Reader
from argda_scale.errors import InputError
from argda_scale.files.base import Sink, fold, listing, reading, warn
from argda_scale.files.containers import Container
from argda_scale.files.formats import open_file
from argda_scale.files.hints import Hints
from argda_scale.files.ids import Ids
from argda_scale.files.labels import Labels, LabelSink, class_key
from argda_scale.files.selection import Selection, choose_new, choose_source, choose_target
from argda_scale.files.staging import Staging
from argda_scale.files.table_file import TableFile


@dataclass(frozen=True)
class Loaded:
    """The rows of one file."""

    features: Reader
    labels: Labels | None
    ids: Ids | None
    labels_from: str | None  # the array, column or file


@contextmanager
def read_domains(source: str, target: str, hints: Hints, staging: Staging) -> Iterator[tuple[Loaded, Loaded]]:
    """Both domains, with the target's columns in the source's order. Every source row has a label."""
    with ExitStack() as stack:
        source_file = stack.enter_context(closing(open_file(source, hints, staging)))
        first = choose_source(source_file, hints)
        target_file = stack.enter_context(closing(open_file(target, hints, staging, first.columns or ())))
        second = choose_target(target_file, hints, first)
        labelled = _read(first, hints, staging)
        _check_source_labels(labelled, source)
        unlabelled = _read(second, hints, staging)
        files, matrices = (source_file, target_file), (labelled.features, unlabelled.features)
        widest = max(rows.shape[1] for rows in matrices)
        for file, rows in zip(files, matrices, strict=True):
            if not file.records_width:
                rows.shape = (len(rows), widest)
            elif rows.shape[1] < widest and not all(each.records_width for each in files):
                raise InputError(
                    f"{file.path} has {rows.shape[1]:,} features, and the other file's indices reach {widest - 1:,}. "
                    "If they start at 1, save both domains as svmlight, or that one with indices from 0."
                )
        _check_width(unlabelled.features, labelled.features.shape[1], source)
        yield labelled, unlabelled


@contextmanager
def read_new(path: str, hints: Hints, staging: Staging, width: int, columns: Sequence[str] | None) -> Iterator[Loaded]:
    """New rows for a model that has `width` features, named `columns` if it knows their names."""
    with closing(open_file(path, hints, staging, columns or ())) as file:
        rows = _read(choose_new(file, hints, list(columns) if columns else None), hints, staging)
        if not file.records_width:
            if rows.features.shape[1] > width:
                warn(
                    f"{path} has indices past {width - 1:,}, the model's last, and those were dropped. If they "
                    "start at 1 and the model was not fitted on such files, save it with indices from 0."
                )
            rows.features.shape = (len(rows.features), width)
        _check_width(rows.features, width, "the model")
        yield rows


def _check_width(rows: Reader, width: int, owner: str) -> None:
    if rows.shape[1] != width:
        remedy = (
            "its samples may be in columns (--samples-in-columns)"
            if len(rows) == width
            else "give both the same features, or choose them with --features and --ignore"
        )
        raise InputError(f"{rows.name} has {rows.shape[1]:,} features and {owner} has {width:,}; {remedy}.")


def _read(choice: Selection, hints: Hints, staging: Staging) -> Loaded:
    file, label_sink = choice.file, LabelSink()
    sinks: dict[str, list[Sink]] = defaultdict(list)
    # An array is read by itself, so that unusable labels in a target do not stop the run.
    if choice.labels and not isinstance(file, Container):
        sinks[choice.labels].append(label_sink)
    ids = Ids(os.path.basename(choice.id), staging) if choice.id else None
    if choice.id and ids is not None:
        sinks[choice.id].append(ids)
    with reading(file.path):
        rows = file.read(choice.features, sinks, choice.transposed)
    rows.name, rows.columns = file.path, tuple(choice.columns) if choice.columns else None
    if 0 in rows.shape:
        raise InputError(f"{file.path} has no {'features' if len(rows) else 'rows'}; export it again.")
    if rows.dtype.kind not in "biuf":
        raise InputError(f"{file.path} holds {rows.dtype} values; give real numbers.")
    if ids is not None:
        _check_count(len(ids), f"ids in {choice.id!r}", rows)
    labels, where = None, choice.label_file or choice.labels
    try:
        if choice.label_file:
            labels = _read_label_file(choice.label_file, choice.label_flag, len(rows), hints, staging)
        elif choice.labels:
            with reading(file.path):
                if isinstance(file, Container):
                    file.pour(choice.labels, label_sink)
                labels = label_sink.finish(f"{choice.labels!r} in {file.path}", choice.label_flag)
        if labels is not None:
            _check_count(len(labels), f"labels in {where!r}", rows)
    except InputError as error:
        if choice.needs_labels:
            raise
        warn(f"No accuracy is given: {error}")
        labels = None
    release_freed_memory()
    return Loaded(rows, labels, ids, where)


def _check_count(count: int, what: str, rows: Reader) -> None:
    if count != len(rows):
        turned = count == rows.shape[1]
        remedy = "if the samples are in columns, add --samples-in-columns" if turned else "give one for each row"
        raise InputError(f"{rows.name} has {len(rows):,} rows, but there are {count:,} {what}; {remedy}.")


def _read_label_file(path: str, flag: str, rows: int, hints: Hints, staging: Staging) -> Labels:
    sink = LabelSink()
    with closing(open_file(path, replace(hints, header=None), staging)) as file, reading(path):
        if len(names := file.label_file_contents()) != 1:
            raise InputError(
                f"{path}, given by {flag}, holds {file.describe()}; keep only the labels in it, or name them 'label'."
            )
        file.pour(names[0], sink)
        labels = sink.finish(path, flag)
    if not (isinstance(file, TableFile) and len(file.names) == 1):
        return labels
    # In a lone column, only the count tells a blank line from a missing label, and a heading from a class.
    codes, filled = labels.codes, labels.codes >= 0
    if len(codes) > rows and filled.any():
        codes = codes[filled] if filled.sum() >= rows else codes[: max(rows, np.flatnonzero(filled)[-1] + 1)]
    if len(codes) == rows + 1 and not file.has_header and (codes == codes[0]).sum() == 1:
        heading = codes[0]
        if isinstance(class_key(labels.classes[heading].item()), str):
            return Labels(np.delete(labels.classes, heading), codes[1:] - (codes[1:] > heading))
    return Labels(labels.classes, codes)


def _check_source_labels(domain: Loaded, path: str) -> None:
    assert domain.labels is not None
    if len(empty := np.flatnonzero(domain.labels.codes < 0)):
        raise InputError(
            f"{path}: row {empty[0]} (the first is 0) has no label in {domain.labels_from!r}"
            f"{f', nor have {len(empty) - 1:,} more' if len(empty) > 1 else ''}. Empty cells, NA, None, "
            "null and ? count as none; label or delete those source rows."
        )
    spellings = defaultdict(list)
    for name in domain.labels.classes.tolist():
        if isinstance(name, str) and len(name) > 1:
            spellings[fold(name).rstrip(".")].append(name)
    if alike := [" and ".join(names) for names in spellings.values() if len(names) > 1]:
        warn(f"{path}: these labels differ only in case or spacing, and count as different classes: {listing(alike)}.")
