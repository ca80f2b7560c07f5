"""How many rows a person may ask for, and the bounded sample from which they come."""

from numbers import Integral
from typing import Any

import numpy as np

from argda_scale.basics.samples import Draws
from argda_scale.errors import InputError


def open_rows(n_target: int, known: np.ndarray, seed: int, purpose: str, most: int) -> np.ndarray:
    """Ascending rows whose labels the fit did not know: all of them, or a random sample of `most`."""
    places = Draws(seed).sample(purpose, n_target - len(known), most)
    return places + np.searchsorted(known - np.arange(len(known)), places, side="right")


def check_count(n: Any, sampled: int, unlabelled: int) -> int:
    """`n`, or fewer if the target has no more unlabelled rows."""
    if not isinstance(n, Integral) or isinstance(n, bool) or int(n) < 1:
        raise InputError(f"The number of rows is {n!r}; give a whole number, 1 or more.")
    if not unlabelled:
        raise InputError("The target has no row whose label the fit did not know, so there is none to check.")
    if sampled < min(int(n), unlabelled):
        raise InputError(f"The number of rows is {n:,}, and the limit is {sampled:,} at a time; ask for fewer.")
    return min(int(n), sampled)
