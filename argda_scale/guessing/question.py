"""What a first guess is asked, and what it answers."""

from dataclasses import dataclass

import numpy as np

from argda_scale.basics.domains import Domains
from argda_scale.basics.samples import Draws
from argda_scale.basics.settings import LabelSettings
from argda_scale.blocks.readers import Reader
from argda_scale.neighbors.index import Index


@dataclass(frozen=True)
class Question:
    """Rows are in the index's order."""

    index: Index
    domains: Domains
    settings: LabelSettings
    draws: Draws
    negligible: float
    shares: np.ndarray | None  # the target's expected class shares; None if only the votes can tell
    balance: float  # how far the guess may rely on them


@dataclass(frozen=True)
class Guess:
    scores: Reader  # target rows × classes, computed when read
    recall: float | None = None  # of its search, if it made one
