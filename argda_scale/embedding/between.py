"""The MMD terms among the domains of one side: Σ w o(a domain's mean of a class - the side's mean of that class).

They are taken on a bounded sample, so their cost does not grow with the rows, the domains or the classes.
"""

import numpy as np

from argda_scale.basics import samples
from argda_scale.basics.domains import Domains
from argda_scale.basics.samples import Draws, sample_size
from argda_scale.blocks.needs import Room
from argda_scale.blocks.readers import Reader
from argda_scale.blocks.sums import block_means

# The source's domains count for less: its scatter already holds their gaps, and its labels show which of them matter.
_WEIGHTS = 0.15, 0.5
_BORROWED_ROWS = 3  # a group's gap counts as if it had this many more rows, at the side's mean


def between_bytes(room: Room) -> int:
    layout = room.layout
    rows = min(layout.n, sample_size(layout.rank, samples.LARGE_SAMPLE_ROWS))
    return 28 * rows * (layout.rank + 2) * (layout.n_domains > 2)


def between_domains(draws: Draws, domains: Domains, rows: Reader, groups: np.ndarray, labelled: bool) -> np.ndarray:
    """The r × r term. The target has none until it is `labelled`."""
    total, size = np.zeros((rows.shape[1],) * 2), sample_size(rows.shape[1], samples.LARGE_SAMPLE_ROWS)
    for side, (start, stop) in enumerate(domains.sides[: 1 + labelled]):
        if not domains.roster.numbers(side):
            continue
        places = draws.sample("between domains", stop - start, size)
        sample, labels = rows.take(start + places), groups[start + places]
        classes = np.unique(labels, return_inverse=True)[1]
        cells = classes * len(domains.roster.sides) + domains.domain_of(side, places)
        _, firsts, cells, sizes = np.unique(cells, return_index=True, return_inverse=True, return_counts=True)
        gaps = block_means(sample, cells, len(sizes)) - block_means(sample, classes, classes.max() + 1)[classes[firsts]]
        gaps = gaps * np.sqrt(sizes / len(places) * sizes / (sizes + _BORROWED_ROWS))[:, None]
        total += _WEIGHTS[side] * gaps.T @ gaps
    return total
