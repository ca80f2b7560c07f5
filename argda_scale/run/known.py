"""--known: the target rows that the user has labelled, in the terms of the source's classes."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from argda_scale.basics.coded import Coded
from argda_scale.basics.wording import listing, warn
from argda_scale.files.staging import Staging
from argda_scale.run.hand_labels import Marking, read_marked
from argda_scale.run.request import Request
from argda_scale.run.row_names import RowNames
from argda_scale.tabular.labels import class_key
from argda_scale.tabular.loading import Loaded


def read_known(request: Request, source: Loaded, target: Loaded, staging: Staging) -> tuple[Coded, dict[int, Any]]:
    """The source's labels, as text if a new class is a word among numbers, and the known labels by target row."""
    labels, paths = source.labels, request.hints.known or []
    assert labels is not None
    # These flags describe the data, unless only the known file is of a kind that could need them.
    alone = not {Path(path).suffix for path in paths} & {Path(path).suffix for path in request.data_files()}
    hints = replace(request.hints, separator=None, decimal=None, sheet=request.hints.sheet if alone else None)
    classes = labels.names.tolist()
    known = read_marked(paths, Marking(RowNames.of(target), classes, source.labels_from), hints, staging)
    if not (new := sorted(set(known.values()).difference(classes))):
        return labels, known
    if strange := [label for label in new if label != str(request.settings.get("unknown"))]:
        warn(
            f"--known has labels that the source lacks, and each becomes a class: {listing(strange)}. "
            f"If one is a slip of the keys, correct it; the source's are {listing(map(str, classes))}."
        )
    numbers = {label: class_key(label) for label in new}
    if labels.names.dtype.kind in "iu" and all(type(number) is int for number in numbers.values()):
        return labels, {row: numbers.get(label, label) for row, label in known.items()}
    return Coded(np.array(labels.texts), labels.codes), {row: str(label) for row, label in known.items()}
