"""numba kernels of the neighbour search."""

import numpy as np

from argda_scale.jit import inlined, kernel
from argda_scale.lanes import (
    Lanes,
    at_most,
    item,
    lane,
    load,
    lowest_bit,
    multiply_add,
    pack,
    packed_value,
    repeat,
    subtract,
)

PANEL = 16  # rows whose distances to a query are computed at once
_WIDTH = (0,) * PANEL
_FAR = np.float32(1e30)  # pads a panel; its square is infinite
_STRIDE = 48  # coordinates between two looks at whether a panel is already out of reach


@inlined
def _offer(best: np.ndarray, query: int, own: int, distances: Lanes, first_row: int, reach: float) -> float:
    """Merge a panel's rows within `reach` into the query's sorted list. Returns the new reach."""
    hits = at_most(distances, reach)
    if hits == 0:
        return reach
    links, last = best[np.uint64(query)], best.shape[1] - 1
    while hits:
        index = lowest_bit(hits)
        hits &= hits - 1
        link = pack(lane(distances, index), first_row + index)
        if first_row + index != own:
            for slot in range(last + 1):
                held = item(links, slot)
                links[np.uint64(slot)] = min(held, link)
                link = max(held, link)
    return packed_value(item(links, last))


@kernel
def scan_cells(
    queries: np.ndarray,
    own: np.ndarray,
    members: np.ndarray,
    first: np.ndarray,
    last: np.ndarray,
    rows: np.ndarray,
    bounds: np.ndarray,
    panels: np.ndarray,
    best: np.ndarray,
) -> None:
    """Offer every row of each cell to the queries that probe it, keeping each query's nearest in `best`.

    Cell c is rows `bounds[c]` to `bounds[c + 1]`, of which `rows` starts at `bounds[0]`. Its queries are
    `members[first[c]:last[c]]`, and query q skips row `own[q]`. A distance is summed from differences in
    coordinate order, so its bits do not depend on what else is in the call, and near rows do not cancel.
    """
    dims, kth = queries.shape[1], best.shape[1] - 1
    for cell in range(len(first)):
        stop = last[cell]
        if first[cell] == stop:
            continue
        size = bounds[cell + 1] - bounds[cell]
        n_panels = (size + PANEL - 1) // PANEL
        for slot in range(n_panels * PANEL):
            to, row = (slot // PANEL) * PANEL * dims + slot % PANEL, (bounds[cell] - bounds[0] + slot) * dims
            for dim in range(dims):
                panels[np.uint64(to + dim * PANEL)] = item(rows, row + dim) if slot < size else _FAR

        # Four queries against sixteen rows fill the registers of AVX2. A spare query reaches nothing.
        for member in range(first[cell], stop, 4):
            a, b = item(members, member), item(members, min(member + 1, stop - 1))
            c, d = item(members, min(member + 2, stop - 1)), item(members, min(member + 3, stop - 1))
            reach_a = packed_value(best[a, kth])
            reach_b = packed_value(best[b, kth]) if member + 1 < stop else -_FAR
            reach_c = packed_value(best[c, kth]) if member + 2 < stop else -_FAR
            reach_d = packed_value(best[d, kth]) if member + 3 < stop else -_FAR
            for panel in range(n_panels):
                sum_a = sum_b = sum_c = sum_d = repeat(0, _WIDTH)
                done, within = 0, True
                while within and done < dims:
                    for dim in range(done, min(done + _STRIDE, dims)):
                        values = load(panels, (panel * dims + dim) * PANEL, _WIDTH)
                        gap = subtract(values, repeat(item(queries, a * dims + dim), _WIDTH))
                        sum_a = multiply_add(gap, gap, sum_a)
                        gap = subtract(values, repeat(item(queries, b * dims + dim), _WIDTH))
                        sum_b = multiply_add(gap, gap, sum_b)
                        gap = subtract(values, repeat(item(queries, c * dims + dim), _WIDTH))
                        sum_c = multiply_add(gap, gap, sum_c)
                        gap = subtract(values, repeat(item(queries, d * dims + dim), _WIDTH))
                        sum_d = multiply_add(gap, gap, sum_d)
                    done += _STRIDE
                    hits = at_most(sum_a, reach_a) | at_most(sum_b, reach_b)
                    within = (hits | at_most(sum_c, reach_c) | at_most(sum_d, reach_d)) != 0
                if within:
                    row = bounds[cell] + panel * PANEL
                    reach_a = _offer(best, a, item(own, a), sum_a, row, reach_a)
                    reach_b = _offer(best, b, item(own, b), sum_b, row, reach_b)
                    reach_c = _offer(best, c, item(own, c), sum_c, row, reach_c)
                    reach_d = _offer(best, d, item(own, d), sum_d, row, reach_d)


@kernel
def bucket(cells: np.ndarray, begin: int, end: int, offsets: np.ndarray, members: np.ndarray) -> None:
    """Counting sort of the rows of `cells` by each entry in columns `begin` to `end`. Skips -1.

    `offsets` holds zeros, two more than there are cells. Cell c gets `members[offsets[c]:offsets[c + 1]]`.
    """
    for row in range(len(cells)):
        for column in range(begin, end):
            if cells[row, column] >= 0:
                offsets[cells[row, column] + 2] += 1
    for cell in range(2, len(offsets)):
        offsets[cell] += offsets[cell - 1]
    for row in range(len(cells)):
        for column in range(begin, end):
            cell = cells[row, column]
            if cell >= 0:
                members[offsets[cell + 1]] = row
                offsets[cell + 1] += 1
