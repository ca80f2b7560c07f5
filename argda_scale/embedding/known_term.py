"""The known rows' term of SP.1: the mean of o(a known row - the source's mean of its class).

Pseudo-labels show only the gaps that the embedding has already closed. A known row shows one that it may have missed.
"""

import numpy as np

from argda_scale.basics.domains import Domains
from argda_scale.basics.samples import Draws, sample_size
from argda_scale.blocks.readers import Reader

_WEIGHT = 0.1
_ROWS_A_CLASS = 3  # fewer rows share less than the whole weight, so that one wrong label cannot merge two classes


def known_term(draws: Draws, domains: Domains, rows: Reader, means: np.ndarray) -> np.ndarray:
    """The r × r term, from a bounded sample of the known rows. `means` are the groups'."""
    copies = domains.copies[draws.sample("known term", len(domains.copies), sample_size(rows.shape[1]))]
    gaps = rows.take(copies) - means[domains.labels[copies]]
    return _WEIGHT / max(len(copies), _ROWS_A_CLASS * domains.n_classes) * (gaps.T @ gaps)
