"""The bounded sample of fitted rows from which a model labels unseen ones."""

import numpy as np

from argda_scale.basics.domains import Domains
from argda_scale.basics.samples import Draws
from argda_scale.basics.slates import one_hot, score_form, slots_for
from argda_scale.basics.spans import cut
from argda_scale.blocks.layout import Layout
from argda_scale.blocks.readers import Reader
from argda_scale.labelling.labeller import Labelling
from argda_scale.labelling.readout import shares
from argda_scale.model.limits import most_kept
from argda_scale.neighbors.scan import bucket

_VALUES = 2**23  # and twice that with slates, whose classes need more rows


def _most_rows(layout: Layout) -> tuple[int, int]:
    """Of the source, and of the target."""
    values = _VALUES * (2 if slots_for(layout.n_classes) else 1) // max(layout.score_values, layout.components)
    source, target = most_kept(layout.n_classes)
    return max(min(source, values), layout.n_classes), min(target, values)


def kept_bytes(layout: Layout) -> int:
    return min(layout.n, sum(_most_rows(layout))) * 8 * (layout.score_values + layout.components)


def keep_rows(
    draws: Draws, layout: Layout, domains: Domains, embedded: Reader, last: Labelling | None
) -> tuple[np.ndarray, np.ndarray]:
    """Embedded rows and their class scores: a one-hot sample of every source class, and a larger one of the target."""
    room, most = _most_rows(layout)
    room = room if last else most
    members, offsets = bucket(domains.labels[:, None], domains.n_classes)
    by_class = [
        rows[draws.sample(f"kept class {label}", len(rows), max(1, room // domains.n_classes))]
        for label, rows in enumerate(np.split(members, offsets[1:-1]))
    ]
    from_source = np.sort(np.concatenate(by_class))
    from_target = draws.sample("kept target", domains.n_target, most)
    rows = [
        embedded.take(wanted[start:stop])
        for wanted in (from_source, domains.target_rows(from_target))
        for start, stop in cut(0, len(wanted), layout.tile)
    ]
    width, dtype = score_form(domains.n_classes)
    scores = [one_hot(domains.labels[from_source], np.empty((0, width), dtype))]
    if last:
        kept = np.zeros(domains.n_target, bool)  # `np.isin` would copy all the row numbers, and widen them
        kept[from_target] = True
        places = np.flatnonzero(kept[last.order])
        scores.append(shares(last.scores.take(places))[np.argsort(last.order[places])])
    return np.concatenate(rows), np.concatenate(scores)
