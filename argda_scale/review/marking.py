"""Compare a person's labels with a fit's."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from argda_scale.errors import InputError

_NAMED = 5


def agreements(given: Iterable[Any], said: Iterable[Any], classes: Iterable[Any], unknown: Any) -> np.ndarray:
    """Whether each label that was `said` is right. A given label that is no class is right where `unknown` was said."""
    names = set(classes)
    pairs = zip(given, said, strict=True)
    return np.array([ours == (label if label in names else unknown) for label, ours in pairs], bool)


def mark(
    given: Sequence[Any], said: Sequence[Any], classes: Sequence[Any], unknown: Any
) -> tuple[np.ndarray, list[str]]:
    """The `agreements` of an audit's labels, and notes for the user."""
    names = set(classes)
    strange = [label for label in given if label not in names and label != unknown]
    examples = ", ".join(map(repr, list(dict.fromkeys(strange))[:_NAMED]))
    if strange and len(strange) == len(given):
        raise InputError(
            f"None of the labels ({examples}) is a class, and the classes are such as {classes[0]!r}; "
            "give labels of that type and spelling."
        )
    note = f"Labels that are no class of the fit count as rows of a new class: {len(strange):,}, such as {examples}."
    return agreements(given, said, classes, unknown), [note] * bool(strange)
