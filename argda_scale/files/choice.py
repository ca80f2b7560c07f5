"""Which contents of a file are its features, labels and ids: the flags first, then the usual names."""

import os
from dataclasses import dataclass

from argda_scale.errors import InputError
from argda_scale.files.base import File, fold, listing, warn
from argda_scale.files.layout import Layout
from argda_scale.files.tables import Table


@dataclass(frozen=True)
class Choice:
    """What to read from one file, by the file's own names."""

    file: File
    features: list[str]
    columns: list[str] | None  # the features' names as the source spells them, if they have names
    transposed: bool
    labels: str | None
    label_file: str | None
    label_flag: str
    needs_labels: bool  # the fit uses them, or a flag asked for them
    id: str | None = None


def _named_labels(file: File, named: str | None, flag: str) -> tuple[str | None, str | None]:
    """What a flag's value is: (an array or column, None), or (None, a file of its own)."""
    if named is None or (found := file.find(named)):
        return named and found, None
    if os.path.exists(named):
        return None, named
    raise file.unclear(f"has no {file.noun} {named!r}, nor is that a file", flag)


def _ignored(file: File, layout: Layout) -> dict[str, str | None]:
    """Each name that --ignore gave, and this file's spelling of it."""
    given = [name for names in layout.ignore or () for name in file.split(names)]
    return {name: file.find(name) for name in given}


def _taken(file: File, layout: Layout, *names: str | None) -> set[str]:
    """What is never a feature."""
    found = (*_ignored(file, layout).values(), *map(file.find, (layout.id or "id", *names)))
    return {name for name in found if name}


def _check_ignored(layout: Layout, *files: File) -> None:
    for names in layout.ignore or ():
        if not any(file.find(names) for file in files):
            for name in files[0].split(names):
                if not any(file.find(name) for file in files):
                    files[0].require(name, "--ignore")


def _check_apart(file: File, features: list[str], labels: str | None) -> None:
    if labels in features:
        raise InputError(f"{file.path}: {labels!r} cannot be both the labels and a feature; choose one.")


def choose_source(file: File, layout: Layout) -> Choice:
    labels, label_file = _named_labels(file, layout.labels, "--labels")
    ignored = _taken(file, layout)
    usual = [name for name in file.usual_labels("source", layout.features) if name not in ignored]
    if layout.labels is None and len(usual) == 1:
        labels = usual[0]
    if not labels and not label_file:
        if not isinstance(file, Table):  # if the features are unclear too, that comes first
            file.pick_features("source", layout.features, ignored, "--features")
        raise InputError(
            f"{file.path} has no single {file.noun} that is clearly the labels. It holds {file.describe()}; "
            "name one, or a file of labels, with --labels."
        )
    # With the labels in a file of their own, a column of labels here is still no feature.
    taken = _taken(file, layout, labels, layout.target_labels, *(usual if label_file else ()))
    features = file.pick_features("source", layout.features, taken, "--features")
    _check_apart(file, features, labels)
    transposed = bool(layout.samples_in_columns)
    columns = file.column_names(features) if isinstance(file, Table) and not transposed else None
    return Choice(file, features, columns, transposed, labels, label_file, "--labels", needs_labels=True)


def choose_target(file: File, layout: Layout, source: Choice) -> Choice:
    """The target follows the source wherever it has the same names, and no flag says otherwise."""
    _check_ignored(layout, source.file, file)
    same_file = os.path.samefile(file.path, source.file.path)
    inherited, features = source.labels, layout.target_features
    if isinstance(file, Table) and not file.has_header:
        if isinstance(source.file, Table) and len(file.names) == len(source.file.names):
            file.names, file.has_header = source.file.names, source.file.has_header
        else:
            inherited = None  # a column's number means something else in a table of another width
    if features is None and layout.features and same_file and not isinstance(file, Table):
        raise file.unclear("is both domains, and --features names only the source's array", "--target-features")
    if features is None and layout.features and all(map(file.find, file.split(layout.features))):
        features = layout.features
    turned = source.transposed if layout.target_samples_in_columns is None else layout.target_samples_in_columns
    # In a file of both domains, the source's labels are not the target's.
    apart = source.labels if same_file and not isinstance(file, Table) else None
    choice = _choose_unlabelled(
        file, layout, features, layout.target_labels, turned, source.columns, source.file.path, inherited, apart
    )
    if same_file and choice.features == source.features:
        warn(f"The target is the source itself ({listing(choice.features)} in {file.path}).")
    return choice


def choose_new(file: File, layout: Layout, columns: list[str] | None) -> Choice:
    """New rows for a model whose features have these names."""
    _check_ignored(layout, file)
    return _choose_unlabelled(file, layout, layout.features, layout.labels, bool(layout.samples_in_columns), columns)


def _choose_unlabelled(
    file: File,
    layout: Layout,
    named_features: str | None,
    named_labels: str | None,
    transposed: bool,
    columns: list[str] | None,
    source: str | None = None,
    inherited: str | None = None,
    apart: str | None = None,
) -> Choice:
    prefix = "--target-" if source else "--"
    labels, label_file = _named_labels(file, named_labels, prefix + "labels")
    reserved, features_folded = _taken(file, layout, apart), set(map(fold, columns or ()))
    usual = [
        name
        for name in file.usual_labels("target", named_features)
        if name not in reserved and fold(name) not in features_folded
    ]
    if (found := file.find(inherited)) and found != apart:
        usual = [found]
    if named_labels is None and len(usual) == 1:
        labels = usual[0]
    row_id = file.require(layout.id, "--id") if layout.id else file.find("id")
    taken = _taken(file, layout, labels, *usual)
    by_name = isinstance(file, Table) and file.has_header and not transposed
    if isinstance(file, Table) and by_name and columns and not (named_features and layout.target_features):
        features = file.match(columns, file.names if layout.features else taken, source or "the model")
    else:
        features, columns = file.pick_features("target", named_features, taken, prefix + "features"), None
    _check_apart(file, features, labels)
    needed = named_labels is not None
    return Choice(file, features, columns, transposed, labels, label_file, prefix + "labels", needed, row_id)
