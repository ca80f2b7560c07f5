"""numba kernels that weigh links and merge them into a symmetric graph.

An edge is packed like a link, with its weight in place of the squared distance.
"""

import math

import numpy as np

from argda_scale.basics.jit import inlined, kernel
from argda_scale.basics.lanes import pack, packed_row, packed_value
from argda_scale.neighbors.links import AFFINITY_CAP


@inlined
def _affinity(link: int, bandwidth: float) -> float:
    return math.exp(np.float32(-min(packed_value(link) / bandwidth, AFFINITY_CAP)))


@kernel
def length_sum(links: np.ndarray, negligible: float) -> tuple[float, float]:
    """The sum and count of the squared lengths over `negligible`."""
    total = count = 0.0
    for row in range(len(links)):
        for link in links[row]:
            if packed_row(link) >= 0 and packed_value(link) > negligible:
                total += packed_value(link)
                count += 1
    return total, count


@kernel
def reverse_links(
    links: np.ndarray, first: int, held: np.ndarray, start: int, whole: bool, rows: np.ndarray, turned: np.ndarray
) -> int:
    """Collect the links from `links` to rows of `held` that do not link back. Returns their number.

    `links` are the lists of the rows from `first`, and `held` those from `start`. Each is turned round into
    `turned`, with the place in `held` of the row that now owns it in `rows`. Unless the graph is `whole`, only
    links up to later rows count.
    """
    count = 0
    for offset in range(len(links)):
        row = first + offset
        lowest = start if whole else max(start, row + 1)
        for link in links[offset]:
            other = packed_row(link)
            if lowest <= other < start + len(held):
                mutual = False
                for back in held[other - start]:
                    mutual |= packed_row(back) == row
                rows[count], turned[count] = other - start, pack(packed_value(link), row)
                count += not mutual
    return count


@kernel
def row_edges(
    links: np.ndarray,
    first: int,
    turned: np.ndarray,
    order: np.ndarray,
    offsets: np.ndarray,
    bandwidth: float,
    whole: bool,
    counts: np.ndarray,
    edges: np.ndarray,
) -> int:
    """Write each row's edges, all or those to earlier rows: its own links, then `turned[order[offsets...]]`."""
    count = 0
    for offset in range(len(links)):
        row, before = first + offset, count
        for link in links[offset]:
            edges[count] = link
            count += (packed_row(link) >= 0) & (whole | (packed_row(link) < row))
        for place in range(offsets[offset], offsets[offset + 1]):
            edges[count] = turned[order[place]]
            count += 1
        counts[offset] = count - before
        for place in range(before, count):
            edges[place] = pack(_affinity(edges[place], bandwidth), packed_row(edges[place]))
    return count


@kernel
def add_degrees(counts: np.ndarray, edges: np.ndarray, first: int, degree: np.ndarray) -> None:
    place = 0
    for offset in range(len(counts)):
        for edge in edges[place : place + counts[offset]]:
            degree[first + offset] += packed_value(edge)
            degree[packed_row(edge)] += packed_value(edge)
        place += counts[offset]
