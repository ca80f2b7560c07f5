"""What the user says about their files. Cheap to import, so that a mistyped path is refused at once."""

import os
from dataclasses import dataclass

from argda_scale.errors import InputError
from argda_scale.io import urls


@dataclass(frozen=True)
class Hints:
    """Where the features, labels and ids are. None leaves a choice to the file, or to the source's."""

    features: str | None = None
    target_features: str | None = None
    labels: str | None = None
    target_labels: str | None = None
    id: str | None = None
    ignore: list[str] | None = None
    samples_in_columns: bool | None = None
    target_samples_in_columns: bool | None = None
    header: bool | None = None
    decimal: str | None = None
    encoding: str | None = None
    separator: str | None = None
    sheet: str | None = None
    domain: str | None = None
    known: list[str] | None = None
    is_target: bool | None = None  # set by the caller: it chooses between the two sheets that `sheet` may name
    usual_id: str | None = None  # set by the caller: a model's id column, which new rows need not have
    usual_features: str | None = None  # set by the caller: the array or vector column that it was fitted on, likewise
    usual_ignore: list[str] | None = None  # set by the caller: the columns that a model's fit ignored, likewise
    expected: tuple[str, ...] | None = None  # set by the caller: the column names by which a header may be known


def require_file(path: str) -> None:
    if not urls.exists(path):
        raise InputError(f"{path} does not exist; check the path.")
    if not (urls.is_url(path) or os.path.isfile(path) or os.path.isdir(path)):
        raise InputError(f"{path} is a pipe or a device, which cannot be read twice; save it to a file.")
